import shutil
import subprocess

import pytest

from fake_machine import FakeMachine
from herd import HAS_GPU, Herd
from terminal import Terminal


@pytest.fixture
def herd(tmp_path):
    """Three PoCL devices."""
    own = Herd(tmp_path)
    yield own
    own.close()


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
    if "CUDA" not in herd.call("--version").stdout:
        pytest.skip("needs a build with CUDA")
    return FakeMachine(herd)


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
