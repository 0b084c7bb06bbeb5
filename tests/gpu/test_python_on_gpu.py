"""Pools and calls with PyTorch on a real NVIDIA GPU."""

import importlib
import importlib.util
import os
import signal

import pytest

import gpuherd
from herd import GIB, is_alive, until

NETWORK = """
    import os, time, pathlib, torch, gpuherd

    def load():
        torch.manual_seed(0)
        return torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(8))).cuda()

    def shard(i):
        x = torch.randn(4096, 2048, generator=torch.Generator().manual_seed(i)).cuda()
        with torch.no_grad():
            value = gpuherd.state()(x).abs().sum().item()
        if i in (10, 30) and not os.path.exists(f"at{i}"):
            pathlib.Path(f"at{i}.pid").write_text(str(os.getpid()))
            pathlib.Path(f"at{i}.started").touch()
            while not os.path.exists(f"at{i}"):
                time.sleep(0.01)
        return value

    def assert_on_device(waits=True):
        beyond = torch.zeros(1, device="cuda")[torch.tensor([5], device="cuda")]
        return beyond.item() if waits else None

    def run_out_of_memory():
        torch.empty(1 << 40, device="cuda")

    def pid():
        return os.getpid()
"""


@pytest.fixture
def network(gpu, inside, monkeypatch):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    monkeypatch.syspath_prepend((gpu / gpu.write("network.py", NETWORK)).parent)
    return importlib.import_module("network")


def kill_a_process_and_then_the_dispatcher(herd):
    victim = herd.await_start("at10")
    until(lambda: any(device["our_bytes"] > GIB // 2 for device in herd.devices()))
    os.kill(victim, signal.SIGKILL)
    until(lambda: not is_alive(victim))
    herd.open_gate("at10")
    herd.await_start("at30")
    herd.kill_dispatcher()
    herd.open_gate("at30")


def test_a_batch_comes_through_a_killed_process_and_a_killed_dispatcher(gpu, network):
    with gpuherd.Executor(initializer=network.load, retries=1) as pool:
        results = pool.map(network.shard, range(50))
        kill_a_process_and_then_the_dispatcher(gpu)
        pooled = list(results)
        assert pooled == list(pool.map(network.shard, range(50))) and len(set(pooled)) == 50

    for path in gpu.folder.glob("at[13]0*"):
        path.unlink()
    queue = gpuherd.Queue()
    job = {"call": "network.py:shard", "init": "network.py:load", "retries": 1}
    ids = queue.submit({**job, "sweep": {"i": range(50)}})
    kill_a_process_and_then_the_dispatcher(gpu)
    assert queue.results(ids) == pooled
    assert [job["attempts"] for job in queue.status(ids)] == [1] * 10 + [2] + [1] * 39


def test_only_a_broken_context_costs_the_process(gpu, network):
    with gpuherd.Executor(1, initializer=network.load) as pool:
        first = pool.submit(os.getpid).result()
        assert "out of memory" in str(pool.submit(network.run_out_of_memory).exception())
        assert pool.submit(os.getpid).result() == first
        assert "device-side assert" in str(pool.submit(network.assert_on_device).exception())
        assert "CUDA context" in str(pool.submit(network.assert_on_device, False).exception())
        assert pool.submit(network.shard, 1).result() > 0

    jobs = gpu.run(
        *(
            {"call": f"network.py:{name}", "init": "network.py:load", "devices": "0"}
            for name in ("pid", "run_out_of_memory", "pid", "assert_on_device", "pid")
        ),
        code=1,
    )
    assert jobs[0]["result"] == jobs[2]["result"] != jobs[4]["result"] is not None
