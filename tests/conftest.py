import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from fake_machine import FakeMachine, card
from herd import HAS_GPU, PACKAGE, Herd, until
from lab import Lab
from terminal import Terminal

sys.path.insert(0, str(PACKAGE))


def pytest_configure():
    """A script's `&` ignores Ctrl-C, and every program that a test starts would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    """Commands take another path where NVML watches the cards, and users take that one."""
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "on_every_machine" in marks and "runs_kernels" not in marks:
        real = ["gpu"] if HAS_GPU and "several_devices" not in marks else []
        metafunc.parametrize("herd", ["cpu", "four-cards", *real], indirect=True)


def fake_machine_for(herd):
    if "CUDA" not in herd.call("--version").stdout:
        pytest.skip("needs a build with CUDA")
    return FakeMachine(herd)


@pytest.fixture
def herd(request, tmp_path):
    """Three PoCL devices, unless the test is run on every machine."""
    own = Herd(tmp_path)
    kind = getattr(request, "param", "cpu")
    if kind == "four-cards":
        fake_machine_for(own).update(*(card(bus) for bus in (1, 2, 3, 4)))
        own.ids = [f"0000:0{bus}:00.0" for bus in (1, 2, 3, 4)]
    if kind == "gpu":
        own.use_gpu()
        own.ids = [d["id"] for d in own.json("devices")["devices"] if d["kind"] == "gpu"]
    yield own
    own.close()


@pytest.fixture
def inside(herd, monkeypatch):
    """The herd, as the queue of this very process."""
    for name in os.environ.keys() - herd.env.keys():
        monkeypatch.delenv(name)
    for name, value in herd.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(herd.folder)
    return herd


@pytest.fixture
def gpu(herd):
    if not HAS_GPU:
        pytest.skip("needs an NVIDIA GPU")
    herd.use_gpu()
    return herd


@pytest.fixture(params=["cpu", "cuda", "opencl-gpu"])
def any_backend(request, herd):
    if request.param != "cpu":
        if not HAS_GPU:
            pytest.skip("needs an NVIDIA GPU")
        herd.use_gpu(cuda=request.param == "cuda")
    return herd


@pytest.fixture
def machine(herd):
    return fake_machine_for(herd)


@pytest.fixture
def lab(herd):
    if os.geteuid() != 0:
        pytest.skip("needs root, to be several users")
    fake_machine_for(herd)
    with tempfile.TemporaryDirectory() as folder:
        own = Lab(Path(folder))
        yield own
        own.close()


@pytest.fixture
def arbiter(herd):
    """One that the herd's own user runs."""
    process = herd.start("arbiter")
    until(lambda: herd.call("usage", code=None).returncode == 0)
    return process


@pytest.fixture
def small_disk(herd):
    """A file system of 4 MiB."""
    folder = herd / "small"
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "none", folder]
    ).returncode:
        pytest.skip("needs the right to mount")
    yield folder
    herd.close()
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def terminal(herd):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    own = Terminal(herd)
    yield own
    own.close()
