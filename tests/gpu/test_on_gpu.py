"""What only a real NVIDIA GPU can show. Needs 20 GiB of disk, and PyTorch for some tests."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from herd import BUILD, GIB, SOURCE, assert_same_bits, proc_status, random_bits, sqrt_job, until


def smi(query):
    text = subprocess.check_output(
        ["nvidia-smi", query, "--format=csv,noheader,nounits"], text=True
    )
    return [line.split(", ") for line in text.splitlines()]


def test_the_device_list_agrees_with_nvidia_smi(gpu):
    cards = [device for device in gpu.json("devices")["devices"] if device["kind"] == "gpu"]
    rows = smi(
        "--query-gpu=pci.bus_id,uuid,name,compute_cap,clocks.max.sm,memory.total,memory.reserved"
    )
    for card, (pci, uuid, name, capability, mhz, total, reserved) in zip(cards, rows, strict=True):
        assert (card["pci"], card["uuid"], card["name"]) == (pci[4:].lower(), uuid, name)
        assert (card["compute_capability"], card["clock_khz"]) == (capability, 1000 * int(mhz))
        assert card["memory_bytes"] >> 20 == pytest.approx(int(total) - int(reserved), abs=2)
        assert card["backends"] == ["cuda", "opencl"]


@pytest.mark.parametrize("backend", ["cuda", "opencl"])
def test_all_float32_patterns(gpu, backend):
    """As sixteen files of 1 GiB, after one of random bits."""
    piece = 1 << 28
    for start in [None, *range(0, 1 << 32, piece)]:
        values = (
            random_bits(piece)
            if start is None
            else (np.arange(piece, dtype="u4") + np.uint32(start)).view("f4")
        )
        np.save(gpu / "x.npy", values)
        gpu.run(sqrt_job(backend=backend))
        parts = zip(
            np.split(np.load(gpu / "y.npy", mmap_mode="r"), 64), np.split(values, 64), strict=True
        )
        with ThreadPoolExecutor() as pool:
            list(
                pool.map(
                    lambda part: assert_same_bits(np.asarray(part[0]), np.sqrt(part[1])), parts
                )
            )
        (gpu / "x.npy").unlink(), (gpu / "y.npy").unlink()


def test_more_than_four_billion_elements_in_little_memory(gpu):
    count = (1 << 32) + 100_003
    gpu.run(sqrt_job(count=count))
    roots = np.load(gpu / "y.npy", mmap_mode="r")

    def check(start):
        numbers = np.arange(start, min(start + (1 << 22), count)).astype("float32")
        assert_same_bits(np.asarray(roots[start : start + (1 << 22)]), np.sqrt(numbers))

    with ThreadPoolExecutor() as pool:
        list(pool.map(check, range(0, count, 1 << 22)))
    (gpu / "y.npy").unlink()
    peak = proc_status(gpu.devices()[0]["worker_pid"], "VmHWM") << 10
    print(f"{count} elements; the worker's peak memory was {peak >> 20} MiB")
    assert roots.shape == (count,) and peak < GIB


def test_compute_sanitizer_finds_nothing(gpu):
    tests = "--gtest_filter=*/Cuda:-*TooMuchMemory*"
    result = gpu.call(
        "--error-exitcode=9", BUILD / "bin/gpuherd-tests", tests, program="compute-sanitizer"
    )
    assert "ERROR SUMMARY: 0 errors" in result.stdout and "SKIPPED" not in result.stdout


def test_the_gpu_and_the_cpu_share_a_job(gpu):
    gpu.configure(devices="all")
    np.save(gpu / "x.npy", values := random_bits(1 << 28))
    # A job does not wait for a device that is still starting.
    until(lambda: len(gpu.run(sqrt_job())[0]["shares"]) == 2, 30)
    assert_same_bits(np.load(gpu / "y.npy"), np.sqrt(values))


WITH_LIBRARIES = """
#include <cstdint>
#include <cooperative_groups.h>
#include <cub/cub.cuh>
#include <cuda_fp16.h>
#include <curand_kernel.h>
__global__ void f(std::int64_t* sum, __half* noise, std::uint64_t first, std::uint64_t count) {
  const std::uint64_t i = blockIdx.x * 1ULL * blockDim.x + threadIdx.x;
  using Reduce = cub::BlockReduce<std::int64_t, 192>;
  __shared__ Reduce::TempStorage storage;
  const std::int64_t total = Reduce(storage).Sum(first + i);
  if (cooperative_groups::this_thread_block().thread_rank() == 0) sum[i] = total;
  curandStatePhilox4_32_10_t state;
  curand_init(1, first + i, 0, &state);
  noise[i] = curand_uniform(&state);
}
"""


def test_a_kernel_with_the_toolkits_libraries_and_blocks_of_192(gpu):
    rows = 192 * 156_250
    (gpu / "k.cu").write_text(WITH_LIBRARIES)
    outputs = [{"out": f"{t}.npy", "dtype": t, "shape": [rows]} for t in ("int64", "float16")]
    gpu.run({"kernel": {"entry": "f", "cuda": "k.cu", "block": 192}, "args": outputs})
    expected = np.arange(rows).reshape(-1, 192).sum(axis=1)
    np.testing.assert_array_equal(np.load(gpu / "int64.npy")[::192], expected)
    assert np.load(gpu / "float16.npy").mean(dtype=float) == pytest.approx(0.5, abs=1e-3)


TRAIN = """
import os, sys, time, torch
seed = int(sys.argv[1])
torch.manual_seed(seed)
ballast = torch.empty(14 << 30, dtype=torch.uint8, device="cuda")
x = torch.randn(4096, 32, device="cuda")
model = torch.nn.Linear(32, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(200):
    optimizer.zero_grad()
    (loss := (model(x) - x.sum(1, keepdim=True)).square().mean()).backward()
    optimizer.step()
open(f"{seed}.trained", "w").close()
while not os.path.exists("finish"):
    time.sleep(0.05)
print(loss.item(), file=open(f"{seed}.loss", "a"))
"""
HOLD = """
import sys, torch
ballast = torch.empty(int(sys.argv[1]), dtype=torch.uint8, device="cuda")
print(flush=True)
input()
"""


def test_a_pytorch_sweep_packs_waits_and_survives(gpu):
    pytest.importorskip("torch")
    gpu.configure(devices=["0"])
    gpu.run(sqrt_job(count=1))
    memory = gpu.devices()[0]["memory_bytes"]
    foreign = gpu.start(
        "-c", HOLD, memory - 10 * GIB, program=sys.executable, stdin=subprocess.PIPE
    )
    foreign.stdout.readline()
    sweep = {
        "command": [sys.executable, "-c", TRAIN, "{s}"],
        "sweep": {"s": {"from": 1, "to": 8}},
        "memory": "16GiB",
    }
    gpu.call("submit", gpu.job_file([sweep]))
    print(reason := gpu.job(2)["reason"])
    assert "needs 16 GiB" in reason and "other programs hold" in reason
    alone = gpu.submit("true")
    print(reason := gpu.job(alone)["reason"])
    assert "is in use by" in reason
    gpu.call("cancel", alone)
    foreign.communicate("\n")

    at_once = memory // (16 * GIB)
    until(lambda: len(list(gpu.folder.glob("*.trained"))) == at_once, 120)
    until(lambda: (gpu.job(2)["peak_memory_bytes"] or 0) > 14 * GIB)
    gpu.kill_dispatcher()
    assert [job["state"] for job in gpu.json("status")["jobs"]].count("running") == at_once
    gpu.open_gate("finish")
    jobs = gpu.wait("2-9")
    print(gpu.call("status", "2-9").stdout)
    assert all(job["attempts"] == 1 and not job["warnings"] for job in jobs)
    assert all(float((gpu / f"{seed}.loss").read_text()) < 1e-3 for seed in range(1, 9))
    gpu.run(sqrt_job(count=1))
    assert (
        gpu.call(
            "run", "--", "nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"
        ).stdout
        == ""
    )


def test_an_experiment_with_pytorch_from_its_table_to_its_metrics(gpu):
    gpu.write(
        "fill.py",
        """
        import json, os, sys, time, torch
        ones = torch.ones(int(sys.argv[1]) << 28, device="cuda")
        time.sleep(3)
        with open(os.environ["GPUHERD_RESULT"], "w") as result:
            json.dump({"sum": ones.sum().item(), "cores": len(os.sched_getaffinity(0))}, result)
        """,
    )
    (gpu / "runs.csv").write_text("gib;memory\n1;3GiB\n2;4GiB\n")
    uuid, name = smi("--query-gpu=uuid,name")[0]
    terms = ["--each", "runs.csv", "--memory", "{memory}", "--cpus", 1, "--held"]
    gpu.call("submit", *terms, "--", sys.executable, "fill.py", "{gib}")
    gpu.call("update", "1-2", "--cpus", 2, "--model", name.split()[1], "--devices", uuid)
    gpu.call("release", "--all")
    until(lambda: gpu.call("metrics").stdout.count(f'job_info{{gpu="0",UUID="{uuid}"') == 2)
    for gib, job in enumerate(gpu.wait("1-2"), 1):
        assert job["result"] == {"sum": gib << 28, "cores": 2}
        assert gib * GIB < job["peak_memory_bytes"] < (gib + 1) * GIB


def test_a_pytorch_run_is_suspended_to_the_same_result_and_its_peak_is_learned(gpu):
    pytest.importorskip("torch")
    train = ["--", sys.executable, SOURCE / "bench/train.py", "--gib=2", "--steps=8000"]
    terms = ["--devices", 0, "--name", "train", "--memory", "auto", "--preemptible"]
    gpu.start("arbiter")
    until(lambda: gpu.call("usage", code=None).returncode == 0)
    gpu.call("submit", *terms, *train)
    gpu.await_files("started")
    gpu.call("suspend", 1)
    listed = gpu.call("--query-compute-apps=pid", "--format=csv,noheader", program="nvidia-smi")
    assert listed.stdout.strip() == ""
    gpu.call("release", 1)
    gpu.wait(1)
    gpu.call("submit", *terms, *train)
    until(lambda: 2 * GIB < gpu.devices()[0]["reserved_bytes"] < 8 * GIB)
    assert [job["attempts"] for job in gpu.wait(1, 2)] == [1, 1]
    assert gpu.call("logs", 1).stdout == gpu.call("logs", 2).stdout

    too_much = "import torch; torch.empty(1 << 40, device='cuda')"
    job = gpu.call("submit", "--", sys.executable, "-c", too_much).stdout.strip()
    assert gpu.wait(job, code=1)[0]["reason"].startswith("ran out of GPU memory")
