"""Batches, launchers and leftovers on a real NVIDIA GPU, as the manual shows them."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from herd import GPUHERD, SOURCE, assert_same_bits, gate, random_bits, sqrt_job, until

MPIRUN = ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo"]
EXAMPLES = [
    path for path in sorted((SOURCE / "configs").glob("*.json")) if "schema" not in path.name
]
# It sleeps while the GPU works, and so uses no CPU.
LONG_KERNEL = """
import ctypes
driver = ctypes.CDLL("libcuda.so.1")
driver.cuInit(0)
driver.cuDevicePrimaryCtxSetFlags_v2(0, 4)
import torch
torch.cuda._sleep(50_000_000_000)
torch.cuda.synchronize()
open("done", "w").close()
"""


def mpirun(herd, ranks, *words, **options):
    if not shutil.which("mpirun.openmpi") or not Path(f"{GPUHERD}-cluster").exists():
        pytest.skip("needs Open MPI")
    return herd.start(*MPIRUN, "-n", ranks, "gpuherd", *words, program="mpirun.openmpi", **options)


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, out + err
    return out


@pytest.mark.parametrize("ranks", [0, 1, 2])
def test_the_square_root_and_commands_from_a_job_file_alone_and_as_a_batch(gpu, ranks):
    values = random_bits(1 << 24)
    np.save(gpu / "x.npy", values)
    sweep = {"command": "echo {i} $GPUHERD_DEVICES >> ran", "sweep": {"i": {"from": 1, "to": 20}}}
    jobs = gpu.job_file([sqrt_job(name="roots"), {**sweep, "after": "roots"}])
    run = (
        mpirun(gpu, ranks, "cluster", jobs, "--json") if ranks else gpu.start("run", "--json", jobs)
    )
    roots, *commands = json.JSONDecoder().raw_decode(finish(run))[0]["jobs"]
    assert_same_bits(np.load(gpu / "y.npy"), np.sqrt(values))
    assert all(":" in device for job in (roots, *commands) for device in job["devices"])
    assert len((gpu / "ran").read_text().splitlines()) == 20


def test_a_batch_is_watched_and_changed(gpu):
    jobs = gpu.job_file([{"name": "train", "command": gate("a")}])
    batch = mpirun(gpu, 1, "cluster", "--resume", jobs)
    gpu.await_start("a")
    record = ["--cluster", "jobs.json.run"]
    until(lambda: gpu.call("status", *record, code=None).returncode == 0)
    gpu.call("submit", *record, "--sweep", "seed=4..6", "--", "echo", "{seed}")
    gpu.open_gate("a")
    finish(batch)
    assert gpu.call("results", *record, "--csv").stdout.count("succeeded") == 4


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_job_files_run(gpu, example):
    shutil.copytree(SOURCE / "configs", gpu / "configs")
    gpu.call("run", gpu / "configs" / example.name)


def test_bind_gives_each_rank_a_card_that_it_can_use(gpu):
    pytest.importorskip("torch")
    rank = "int(os.environ.get('LOCAL_RANK', 0))"
    use = (
        f"import os, torch; torch.cuda.set_device({rank}); print(torch.ones(2).cuda().sum().item())"
    )
    bind = ["bind", "--", sys.executable, "-c", use]
    assert finish(mpirun(gpu, 2, *bind)).split() == ["2.0", "2.0"]
    torchrun = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--no-python"]
    assert gpu.call(*torchrun, GPUHERD, *bind, program=sys.executable).stdout == "2.0\n"


def test_a_full_gpu_is_recognized_under_torchrun(gpu):
    pytest.importorskip("torch")
    gpu.write("big.py", "import torch; torch.empty(1 << 40, device='cuda')")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "big.py"]
    (job,) = gpu.run({"command": torchrun}, code=1)
    assert job["reason"].startswith("ran out of GPU memory")


def test_a_job_lasts_while_what_it_has_left_works_on_the_gpu_and_no_longer(gpu):
    pytest.importorskip("torch")
    gpu.write("busy.py", LONG_KERNEL)
    gpu.write("idle.py", "import time, torch; x = torch.ones(1).cuda(); time.sleep(170)")
    busy, idle = gpu.run(
        *({"command": ["sh", "-c", f"{sys.executable} {name}.py &"]} for name in ("busy", "idle"))
    )
    assert (gpu / "done").exists() and busy["warnings"] == [] and busy["seconds"] > 22
    assert "after it had idled" in idle["warnings"][0]
