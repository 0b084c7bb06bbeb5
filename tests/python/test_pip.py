"""The package as pip installs it, in an environment that is not even on the PATH."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from herd import SOURCE

pytestmark = pytest.mark.runs_kernels

GLIBC = {
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
}
CHECKS = """
    import pathlib, sys, gpuherd, numpy
    from hydra_plugins import __path__ as plugins
    assert pathlib.Path(gpuherd.__file__).with_name("py.typed").exists()
    assert pathlib.Path(plugins[0], "gpuherd_launcher").exists()
    assert len(gpuherd.devices()) == 3 and gpuherd.sqrt([4.0]) == 2
    with gpuherd.Executor() as pool:
        assert pool.submit(lambda x: x + 1, numpy.ones(1 << 20)).result().sum() == 2 << 20
    queue = gpuherd.Queue()
    pythons = "/usr/bin/python3", sys.executable
    jobs = [{"call": "gpuherd:state", "python": python} for python in pythons]
    assert queue.results(queue.submit(jobs)) == [None, None]
"""


def check_installed(herd, environment):
    herd.env["PATH"] = "/usr/bin:/bin"
    herd.write("checks.py", CHECKS)
    herd.call("checks.py", program=environment / "bin/python")
    command = environment / "bin/gpuherd"
    assert command.read_bytes().startswith(b"\x7fELF")
    herd.call("stop", program=command)
    herd.call("run", SOURCE / "configs/sweep.json", program=command)
    herd.call("bind", "--plan", "--ranks", "2", program=command)


@pytest.mark.timeout(1200)
def test_pip_builds_and_installs_it(herd):
    if not os.environ.get("GPUHERD_TEST_PIP"):
        pytest.skip("takes minutes; set GPUHERD_TEST_PIP=1")
    herd.call("-m", "venv", "env", program=sys.executable)
    herd.call("install", f"git+file://{SOURCE}", program=herd / "env/bin/pip")
    check_installed(herd, herd / "env")


@pytest.mark.parametrize("version", ["3.11", "3.12"])
def test_the_wheel_needs_nothing_but_an_old_glibc(herd, version):
    wheels = os.environ.get("GPUHERD_TEST_WHEELS")
    python = shutil.which(f"python{version}")
    if not wheels or not python:
        pytest.skip(f"needs GPUHERD_TEST_WHEELS and python{version}")
    (wheel,) = Path(wheels).resolve().glob(f"*-cp{version.replace('.', '')}-*manylinux_2_28*")
    herd.call("-m", "venv", "env", program=python)
    herd.call("install", wheel, program=herd / "env/bin/pip")
    check_installed(herd, herd / "env")

    patterns = ["bin/gpuherd", "libexec/gpuherd/**/*", "lib/*/*/gpuherd/*.so"]
    files = [path for pattern in patterns for path in (herd / "env").glob(pattern)]
    programs = [path for path in files if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"]
    headers = herd.call("-p", *programs, program="objdump").stdout
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28
    assert set(re.findall(r"NEEDED +(\S+)", headers)) - {path.name for path in files} <= GLIBC
