import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from batch import Batch
from campus import Campus, why_impossible
from fake_machine import FakeMachine, card
from herd import GPUHERD, HAS_GPU, PACKAGE, SOURCE, Herd, until
from lab import Lab
from project import Project
from terminal import Terminal

sys.path.insert(0, str(PACKAGE))

CARDS = {"three-cards": 3, "four-cards": 4}

POOL_PROLOGUE = """
    import functools, os, gpuherd
    import numpy as np
    from work import count_run, runs_of
    pool = gpuherd.Executor(1)
    def call(function, *arguments):
        return pool.submit(function, *arguments).result()
"""


def pytest_configure():
    """A script's `&` ignores Ctrl-C, and every program that a test starts would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    """Commands take another path where NVML watches the cards, and users take that one."""
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "on_every_machine" in marks:
        fake = [] if "runs_kernels" in marks else ["four-cards"]
        real = ["gpu"] if HAS_GPU and "several_devices" not in marks else []
        metafunc.parametrize("herd", ["cpu", *fake, *real], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        machine = given.get("herd", given.get("any_backend", "cpu"))
        if "gpu" in item.fixturenames or machine in ("gpu", "cuda", "opencl-gpu"):
            item.add_marker("real_gpu")


@functools.cache
def is_built_with_cuda():
    return "CUDA" in subprocess.run([GPUHERD, "--version"], capture_output=True, text=True).stdout


def usual_machine(request):
    """Users have NVIDIA cards. The fake ones run no kernel, and some fixtures bring their own."""
    has_own = {"machine", "gpu", "any_backend", "lab"} & set(request.fixturenames)
    marks = {mark.name for mark in request.node.iter_markers()}
    needs_cpu = has_own or marks & {"runs_kernels", "on_cpu_devices"} or not is_built_with_cuda()
    return "cpu" if needs_cpu else "three-cards"


def fake_machine_for(herd):
    if not is_built_with_cuda():
        pytest.skip("needs a build with CUDA")
    return FakeMachine(herd)


@pytest.fixture
def herd(request, tmp_path):
    """Three fake NVIDIA cards under NVML's eyes, or three PoCL devices where those will not do."""
    own = Herd(tmp_path)
    kind = getattr(request, "param", None) or usual_machine(request)
    if kind in CARDS:
        buses = range(1, CARDS[kind] + 1)
        own.cards = [card(bus) for bus in buses]
        fake_machine_for(own).update(*own.cards)
        own.ids = [f"0000:0{bus}:00.0" for bus in buses]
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
def project(herd):
    own = Project(herd)
    own.commit(train_sh="echo first", config_yaml="lr: 1\n", _gitignore="data/\nlocal.py\n")
    return own


@pytest.fixture
def check(herd):
    """Runs a script that has a `pool` of one process, and `call` to run a function there."""
    (herd / "work.py").symlink_to(SOURCE / "tests/support/work.py")
    return lambda text: herd.run_script(POOL_PROLOGUE + text)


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
def campus(request):
    if why := why_impossible() or ("" if is_built_with_cuda() else "needs a build with CUDA"):
        pytest.skip(why)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        own = Campus(Path(folder), slurm=request.node.get_closest_marker("slurm") is not None)
        yield own
        own.close()


@pytest.fixture
def batch(herd):
    if not Path(f"{GPUHERD}-cluster").exists():
        pytest.skip("needs a build with MPI")
    yield Batch(herd)
    assert not (herd.home / "socket").exists(), "a command has started the everyday dispatcher"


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


@pytest.fixture(params=["same", "other"], ids=lambda name: f"on-the-{name}-file-system")
def anywhere(request, herd):
    root = request.getfixturevalue("small_disk") / "project" if request.param == "other" else None
    own = Project(herd, root)
    own.commit(train_sh="echo first", config_yaml="lr: 1\n", _gitignore="data/\n")
    return own
