"""Suspension and preemption on fake cards, whose driver keeps a state for each process."""

import os
import signal
import time
from pathlib import Path

import pytest

from fake_machine import card, take_memory
from herd import LONG_GRACE, gate, is_alive, until

WORK = f"{take_memory(2)}; {gate('a')}"


@pytest.fixture
def one_card(herd, machine):
    machine.update(card(1))
    return herd


def is_stopped(pid):
    """A shell in vfork waits for its stopped child, with its own signal still pending."""
    status = Path(f"/proc/{pid}/status").read_text()
    pending = int(status.partition("ShdPnd:")[2].split()[0], 16)
    return "State:\tT" in status or bool(pending >> (signal.SIGSTOP - 1) & 1)


def calls(herd):
    path = herd / "contexts/calls"
    return path.read_text().split() if path.exists() else []


def test_a_suspended_job_frees_its_card_and_its_timeout_stands_still(one_card):
    herd = one_card
    herd.submit(WORK, "--timeout", "10s")
    pid = herd.await_start("a")
    started = time.monotonic()
    assert herd.call("suspend", 1).stdout == "suspended 1 job\n"
    job = herd.job(1)
    assert (job["state"], job["suspended"]) == ("running", True) and "release" in job["reason"]
    assert is_stopped(pid) and herd.devices()[0]["jobs"] == []
    herd.submit(gate("b"))
    herd.await_start("b")
    herd.call("release", 1)
    assert "0000:01:00.0 is taken" in herd.job(1)["reason"] and is_stopped(pid)
    until(lambda: time.monotonic() > started + 10.5)
    herd.open_gate("a")
    herd.open_gate("b")
    assert herd.wait(1)[0]["attempts"] == 1
    assert calls(herd) == ["Lock", "Checkpoint", "Restore", "Unlock"]


def test_a_suspended_job_can_be_cancelled(one_card):
    one_card.submit(WORK)
    pid = one_card.await_start("a")
    one_card.call("suspend", 1)
    one_card.call("stop", "--drain")
    one_card.call("cancel", 1)
    assert one_card.job(1)["state"] == "cancelled" and not is_alive(pid)
    one_card.call("run", "--", "true")


@pytest.mark.parametrize("step", ["Lock", "Checkpoint", None, "Restore", "Unlock"])
def test_a_kill_of_the_dispatcher_at_any_stage_changes_nothing(one_card, step):
    herd = one_card
    hold = herd / f"contexts/hold-{step}"
    hold.touch()
    herd.submit(WORK, "--preemptible")
    herd.await_start("a")
    herd.submit(gate("b"), "--priority", 1)
    if step in (None, "Restore", "Unlock"):
        herd.await_start("b")
    if step in ("Restore", "Unlock"):
        herd.open_gate("b")
    until(lambda: step is None or step in calls(herd))
    herd.kill_dispatcher()
    if step in ("Lock", "Checkpoint"):
        assert herd.job(2)["state"] == "queued" and not herd.job(1)["suspended"]
    hold.unlink()
    herd.pid()
    herd.await_start("b")
    herd.open_gate("b")
    herd.wait(2)
    herd.open_gate("a")
    assert herd.wait(1)[0]["attempts"] == 1
    assert calls(herd) == ["Lock", "Checkpoint", "Restore", "Unlock"]


def test_suspend_is_refused_with_the_reason(herd, machine):
    machine.update(*(card(bus, memory=1 << 50) for bus in (1, 2, 3, 4)))
    (herd / "contexts/fail-Checkpoint").touch()
    for name, prefix, options, reason in [
        ("wide", "true", ["--gpus", 2], "it has several GPUs"),
        ("none", "true", ["--gpus", 0], "it has no GPU"),
        ("large", take_memory(100_000), [], "the host has only"),
        ("fails", take_memory(1), [], "cuCheckpointProcessCheckpoint failed with error 801"),
    ]:
        job = herd.submit(f"{prefix}; {gate(name)}", *options)
        pid = herd.await_start(name)
        until(lambda job=job, prefix=prefix: prefix == "true" or herd.job(job)["peak_memory_bytes"])
        assert reason in herd.call("suspend", job, code=1).stderr
        assert not is_stopped(pid) and not herd.job(job)["held"]
        herd.open_gate(name)
        herd.wait(job)
    assert calls(herd) == ["Lock", "Checkpoint", "Unlock"]
    assert "gpuherd hold" in herd.call("suspend", 1, code=2).stderr


def test_a_driver_that_hangs_has_a_time_limit(one_card):
    one_card.configure(checkpoint_timeout="2s")
    (one_card / "contexts/hold-Checkpoint").touch()
    one_card.submit(WORK)
    one_card.await_start("a")
    assert "the driver took more than 2" in one_card.call("suspend", 1, code=1).stderr
    one_card.open_gate("a")
    one_card.wait(1)


@pytest.mark.parametrize("is_preemptible", [False, True])
def test_a_job_that_cannot_be_restored_fails_or_starts_over(one_card, is_preemptible):
    (one_card / "contexts/fail-Restore").touch()
    one_card.submit(WORK, *["--preemptible"] * is_preemptible)
    one_card.await_start("a")
    one_card.call("suspend", 1)
    one_card.call("release", 1)
    until(lambda: one_card.jobs("show", 1)[0]["history"][0]["state"] == "failed")
    one_card.open_gate("a")
    one_card.wait(1, code=0 if is_preemptible else 1)
    assert "could not be brought back" in one_card.jobs("show", 1)[0]["history"][0]["reason"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_without_suspension_a_preemptible_job_gets_its_grace_and_uses_no_retry(herd, is_killed):
    saves = f"trap '{gate('saving')}; exit 0' TERM; echo $GPUHERD_ATTEMPT >> attempts; {gate('a')}"
    herd.submit(saves, "--preemptible", "--gpus", 3, "--grace", LONG_GRACE)
    herd.await_start("a")
    herd.submit("true", "--priority", 1)
    herd.await_start("saving")
    if is_killed:
        herd.kill_dispatcher()
    assert herd.job(2)["state"] == "queued"
    herd.open_gate("saving")
    herd.wait(2)
    herd.open_gate("a")
    herd.wait(1)
    assert (herd / "attempts").read_text() == "1\n2\n"
    assert herd.jobs("show", 1)[0]["history"][0]["reason"] == "gave way to other work"


def test_only_an_opted_in_job_of_lower_priority_gives_way_and_not_twice_in_a_row(herd, machine):
    machine.update(card(1), card(2))
    herd.configure(least_run="1h")
    herd.submit(gate("plain"))
    herd.submit(WORK, "--preemptible")
    herd.await_start("plain"), herd.await_start("a")
    equal = herd.submit("true")
    assert herd.job(equal)["reason"] == "needs a device; all are taken"
    herd.call("run", "--priority", 1, "--", "true")
    until(lambda: calls(herd) == ["Lock", "Checkpoint", "Restore", "Unlock"])
    second = herd.submit("true", "--priority", 1)
    assert herd.job(second)["state"] == "queued"
    assert [job["reason"] for job in herd.jobs("status", "1-2")] == [None, None]


def test_a_job_comes_back_on_cores_that_are_free(one_card):
    herd = one_card
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    herd.submit(WORK, "--cpus", 1)
    pid = herd.await_start("a")
    herd.call("suspend", 1)
    herd.submit(gate("b"), "--cpus", 1, "--gpus", 0)
    other = herd.await_start("b")
    assert os.sched_getaffinity(other) == os.sched_getaffinity(pid)
    herd.call("release", "--all")
    until(lambda: "Unlock" in calls(herd))
    assert os.sched_getaffinity(other).isdisjoint(os.sched_getaffinity(pid))


def test_a_call_is_suspended_in_its_process(one_card):
    herd = one_card
    source = """
        import os, pathlib, time
        def work():
            pathlib.Path(f"contexts/{os.getpid()}").write_text("1 1000000000")
            pathlib.Path("a.started").touch()
            while not os.path.exists("a"):
                time.sleep(0.02)
            return 7
    """
    herd.call("submit", "--preemptible", "--call", herd.write("work.py", source) + ":work")
    herd.await_files("a.started")
    herd.call("run", "--priority", 1, "--", "touch", "a")
    assert [(job["result"], job["attempts"]) for job in herd.wait(1)] == [(7, 1)]
    assert calls(herd) == ["Lock", "Checkpoint", "Restore", "Unlock"]


def test_a_job_that_waits_for_a_suspended_ones_ram_leaves_it_the_cores(one_card):
    herd = one_card
    ram = ["--ram", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") * 2 // 3]
    herd.submit(WORK, "--cpus", 1, *ram)
    herd.await_start("a")
    herd.call("suspend", 1)
    herd.submit("true", "--priority", 1, "--cpus", len(os.sched_getaffinity(0)), *ram)
    herd.call("release", 1)
    herd.open_gate("a")
    herd.wait(1, 2)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_job_comes_back_only_to_room_for_all_that_it_holds(one_card, request, is_shared):
    herd = one_card
    if is_shared:
        request.getfixturevalue("arbiter")
    herd.submit(f"{take_memory(2)}; {gate('a')}", "--memory", "1GiB")
    until(lambda: herd.job(1)["peak_memory_bytes"])
    herd.call("suspend", 1)
    herd.submit(gate("b"), "--memory", "95GiB")
    herd.await_start("b")
    herd.call("release", 1)
    assert "needs 2 GiB" in herd.job(1)["reason"]
    herd.open_gate("b")
    herd.open_gate("a")
    herd.wait(1)


def test_a_foreground_command_does_not_start_over_on_input_that_it_has_used(herd):
    run = herd.start("run", "--preemptible", "--gpus", 3, "--", "sh", "-c", gate("a"))
    herd.await_start("a")
    herd.call("run", "--priority", 1, "--", "true")
    assert "gave way to other work" in run.communicate()[1] and run.returncode != 0
    assert herd.job(1)["attempts"] == 1


def test_a_suspended_job_stays_away_while_the_dispatcher_lacks_its_card(herd, machine):
    machine.update(card(1), card(2))
    herd.submit(WORK, "--devices", 0)
    pid = herd.await_start("a")
    herd.call("suspend", 1)
    herd.kill_dispatcher()
    herd.configure(devices=[1])
    until(lambda: herd.job(1)["suspended"])
    herd.call("release", 1)
    herd.call("run", "--", "true")
    assert is_stopped(pid) and "Restore" not in calls(herd)
    herd.kill_dispatcher()
    herd.configure()
    herd.open_gate("a")
    assert herd.wait(1)[0]["attempts"] == 1
