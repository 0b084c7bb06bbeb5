"""Memory that is learned, that runs out, and that is outgrown, on a fake card of 96 GiB."""

import pytest

from fake_machine import card, take_memory
from herd import GIB, gate, until

OUT_OF_MEMORY = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate'; exit 1"


@pytest.fixture(autouse=True)
def one_card(machine):
    machine.update(card(1))


def states(herd):
    return [job["state"] for job in herd.jobs("status")]


def teach(herd, gib, name="sweep"):
    job = herd.submit(f"{take_memory(gib)}; {gate('first')}", "--name", name, "--memory", "auto")
    until(lambda: herd.job(job)["peak_memory_bytes"])
    herd.open_gate("first")
    herd.wait(job)


def test_the_first_of_a_name_runs_alone_and_the_rest_are_packed_by_its_peak(herd):
    herd.submit_sweep(f"{take_memory(20)}; {gate('g{i}')}", 6, "--memory", "auto")
    until(lambda: herd.job(1)["peak_memory_bytes"] == 20 * GIB)
    assert states(herd) == ["running", *["queued"] * 5]
    herd.open_gate("g1")
    herd.await_start("g4")
    for _ in ("before a restart", "after it"):
        assert states(herd) == ["succeeded", *["running"] * 3, "queued", "queued"]
        assert herd.devices()[0]["reserved_bytes"] == 3 * (24 * GIB + GIB // 4)
        assert herd.job(5)["reason"].startswith("needs 24.2 GiB")
        herd.kill_dispatcher()
    herd.open_gate("g2")
    herd.wait(2)
    herd.await_start("g5")
    assert herd.jobs("show", 6)[0]["request"]["memory_auto"]


def test_one_that_runs_out_gets_more_up_to_the_card_alone_and_uses_no_retry(herd):
    teach(herd, 20)
    note = "gpuherd status --json | grep -o 'reserved_bytes[^,]*' | tr -dc '0-9\n' >> claims"
    job = herd.submit(f"{note}; {OUT_OF_MEMORY}", "--name", "sweep", "--memory", "auto")
    (failed,) = herd.wait(job, code=1)
    assert failed["reason"] == "ran out of GPU memory: exited with code 1"
    assert [int(claim) / GIB for claim in (herd / "claims").read_text().split()] == [
        24.25,
        48.5,
        96,
    ]


def test_other_names_and_other_failures_are_left_alone(herd):
    teach(herd, 20)
    job = herd.submit("echo out of coffee; exit 1", "--name", "sweep", "--memory", "auto")
    assert [(j["reason"], j["attempts"]) for j in herd.wait(job, code=1)] == [
        ("exited with code 1", 1)
    ]
    job = herd.submit(OUT_OF_MEMORY, "--memory", "1GiB")
    assert [(j["reason"][:21], j["attempts"]) for j in herd.wait(job, code=1)] == [
        ("ran out of GPU memory", 1)
    ]
    herd.submit(gate("a"), "--name", "other", "--memory", "auto")
    herd.await_start("a")
    assert herd.devices()[0]["reserved_bytes"] == 96 * GIB


def test_under_the_setting_a_job_that_outgrows_a_shared_card_is_stopped(herd):
    herd.configure(enforce_memory=True)
    teach(herd, 1)
    greedy = herd.submit(f"{take_memory(30)}; {gate('a')}", "--memory", "10GiB")
    until(lambda: herd.job(greedy)["peak_memory_bytes"])
    assert herd.job(greedy)["state"] == "running"
    neighbour = herd.submit(gate("b"), "--memory", "10GiB")
    (stopped,) = herd.wait(greedy, code=1)
    assert (
        stopped["reason"] == "was stopped for using 30 GiB of a shared GPU, with a claim of 10 GiB"
    )
    learner = herd.submit(f"{take_memory(8)}; {gate('c')}", "--name", "sweep", "--memory", "auto")
    until(lambda: herd.devices()[0]["reserved_bytes"] == 26 * GIB)
    herd.open_gate("c")
    assert herd.wait(learner)[0]["attempts"] == 2 and herd.job(neighbour)["state"] == "running"


def test_a_doubled_claim_survives_a_restart(herd):
    teach(herd, 5)
    note = "gpuherd status --json | grep -o 'reserved_bytes[^,]*' | tr -dc '0-9\n' >> claims"
    script = f"{note}; [ $GPUHERD_ATTEMPT = 2 ] || {{ {gate('a')}; {OUT_OF_MEMORY}; }}"
    job = herd.submit(script, "--name", "sweep", "--memory", "auto")
    herd.await_start("a")
    herd.call("pause")
    herd.open_gate("a")
    until(lambda: herd.job(job)["state"] == "queued")
    herd.kill_dispatcher()
    herd.call("resume")
    herd.wait(job)
    first, second = map(int, (herd / "claims").read_text().split())
    assert second == 2 * first
