"""A PyTorch job outgrows its claim on a real card, beside one that keeps to its own."""

import sys

import pytest

from herd import GIB, until

TAKE = """
    import os, sys, time, torch
    name, size = sys.argv[1], int(sys.argv[2])
    def await_file(path):
        while not os.path.exists(path):
            time.sleep(0.001)
    torch.ones(1, device="cuda").item()
    open(name + ".ready", "w").close()
    await_file(name + ".take")
    data = torch.full([size], 7, dtype=torch.uint8, device="cuda")
    open(name + ".taken", "w").close()
    await_file(name + ".end")
    print(data.min().item(), data.max().item())
"""


@pytest.fixture
def crowded(gpu):
    """Job 1 claims all but 3 GiB, and will take nearly that. Job 2 claims 2, and will take 8."""
    pytest.importorskip("torch")
    gpu.configure(devices=["0"])
    claim = until(lambda: gpu.devices()[0]["memory_bytes"]) // GIB - 3
    take = [sys.executable, gpu.write("take.py", TAKE)]
    gpu.call("submit", "--memory", f"{claim}GiB", "--", *take, "honest", (claim - 2) * GIB)
    gpu.call("submit", "--memory", "2GiB", "--", *take, "greedy", 8 * GIB)
    gpu.await_files("honest.ready", "greedy.ready")
    return gpu


def finish(gpu):
    """Returns how many attempts each has had."""
    gpu.await_files("honest.taken")
    for name in ("honest.end", "greedy.end"):
        gpu.open_gate(name)
    jobs = gpu.wait(1, 2)
    assert all(gpu.call("logs", job).stdout.endswith("7 7\n") for job in (1, 2))
    return [job["attempts"] for job in jobs]


def test_the_one_that_outgrows_its_claim_is_suspended_and_comes_back_whole(crowded):
    crowded.open_gate("greedy.take")
    crowded.await_reason(2, "suspended, and needs")
    assert "of a shared GPU, with a claim of 2 GiB" in crowded.job(2)["reason"]
    crowded.open_gate("honest.take")
    assert finish(crowded) == [1, 1]


def test_the_one_that_it_spoils_before_that_uses_no_retry(crowded):
    (crowded / "honest.take").symlink_to("greedy.taken")
    crowded.open_gate("greedy.take")
    assert finish(crowded)[0] == 2
    shown = " ".join(crowded.call("show", 1).stdout.split())
    assert "others had taken memory that was booked for it" in shown
