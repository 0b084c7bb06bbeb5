"""Changing queued jobs, and the terms that hold them back."""

import os
import signal

import pytest

from fake_machine import card
from herd import GIB, gate, until


def states(herd, *jobs):
    return [job["state"] for job in herd.jobs("status", *jobs)]


def request(herd, job):
    return herd.jobs("show", job)[0]["request"]


def test_update_keeps_the_id_and_the_dependents_and_survives_a_restart(herd, machine):
    machine.update(card(1))
    herd.submit(gate("a"), "--memory", "60GiB")
    herd.await_start("a")
    large = herd.submit("echo $A", "--memory", "50GiB", "--timeout", "1h")
    follower = herd.submit("true", "--after", large, "--gpus", 0)
    herd.call("pause")
    herd.call("update", large, "--memory", "20GiB", "--timeout", "none", "--env", "A=new")
    herd.kill_dispatcher()
    herd.call("resume")
    herd.wait(large, follower)
    assert herd.call("logs", large).stdout == "new\n"
    changed = request(herd, large)
    assert (changed["memory_bytes"], changed["timeout_seconds"]) == (20 * GIB, None)


def test_an_update_that_cannot_be_changes_nothing(herd):
    herd.submit(gate("a"))
    herd.await_start("a")
    herd.submit("true", "--held")
    herd.submit("true", "--after", 2)
    assert "wait for itself" in herd.call("update", 2, "--after", 3, code=2).stderr
    assert "nothing was changed" in herd.call("update", "2-3", "--gpus", 9, code=2).stderr
    assert "--gpus takes" in herd.call("update", 2, "--gpus", "two", code=2).stderr
    assert "1 running" in herd.call("update", 1, "--priority", 1, code=2).stderr
    assert [request(herd, job)["gpus"] for job in (2, 3)] == [1, 1]
    assert "left as they are: 1 running" in herd.call("update", "1-2", "--retries", 1).stderr


def test_status_lists_waiting_jobs_in_their_order_with_an_estimate(herd):
    one_device = ["--devices", herd.ids[0], "--name", "step"]
    herd.wait(herd.submit("sleep 1", *one_device))
    herd.submit("sleep 0; " + gate("a"), *one_device)
    herd.await_start("a")
    for priority in (0, 0, 5):
        herd.submit("sleep 1", *one_device, "--priority", priority)
    herd.call("update", 4, "--front")
    lines = [line.split() for line in herd.call("status").stdout.splitlines()]
    assert [words[0] for words in lines if words[2:3] == ["queued"]] == ["4", "5", "3"]
    jobs = herd.jobs("status", "3-5")
    assert [job["place"] for job in jobs] == [3, 1, 2]
    assert jobs[0]["expected_start"] > jobs[2]["expected_start"] + 0.9
    herd.open_gate("a")
    assert [job["id"] for job in sorted(herd.wait("3-5"), key=lambda job: job["started_at"])] == [
        4,
        5,
        3,
    ]


def test_held_jobs_stay_held_across_a_restart(herd):
    herd.call("pause")
    herd.call("submit", herd.job_file([{"command": "true", "held": True}, {"command": "true"}]))
    herd.submit("true")
    assert herd.call("hold", 2).stdout == "held 1 job\n"
    herd.kill_dispatcher()
    herd.call("resume")
    herd.wait(3)
    assert [(job["state"], job["held"]) for job in herd.jobs("status", "1-2")] == [
        ("queued", True)
    ] * 2
    assert herd.call("release", "--all").stdout == "released 2 jobs\n"
    herd.wait("1-2")


def test_retry_takes_new_terms_and_brings_the_dependents_along(herd):
    job = herd.submit("test $A = 1")
    follower = herd.submit("true", "--after", job)
    herd.wait(job, follower, code=1)
    herd.call("retry", job, "--env", "A=1", "--devices", herd.ids[2])
    assert herd.wait(job, follower)[0]["devices"] == [herd.ids[2]]
    assert request(herd, follower)["env"] == {}
    assert [attempt["state"] for attempt in herd.jobs("show", job)[0]["history"]] == [
        "failed",
        "succeeded",
    ]


def test_a_group_gathers_jobs_of_all_submissions(herd):
    herd.wait(herd.submit("false", "--group", "exp"), code=1)
    herd.call("submit", herd.job_file([{"command": gate("a"), "group": "exp"}]))
    strict = herd.submit("true", "--after", "exp")
    lenient = herd.submit("test -e a", "--after-any", "exp")
    assert [job["id"] for job in herd.jobs("status", "exp")] == [1, 2]
    herd.await_start("a")
    herd.open_gate("a")
    herd.wait(lenient)
    assert states(herd, strict) == ["skipped"]
    in_file = herd.run(
        {"command": "true", "group": "exp"}, {"command": "true", "after": "exp"}, code=1
    )
    assert in_file[1]["state"] == "skipped"


def test_max_running_holds_across_a_restart_and_can_be_raised(herd):
    herd.call("submit", "--sweep", "i=1..3", "--max-running", 1, "--", "sh", "-c", gate("g{i}"))
    herd.await_start("g1")
    herd.kill_dispatcher()
    herd.wait(herd.submit("true"))
    assert states(herd, "1-3") == ["running", "queued", "queued"]
    assert "max_running" in herd.job(3)["reason"]
    herd.call("update", "2-3", "--max-running", 2)
    herd.await_start("g2")
    assert states(herd, 3) == ["queued"]


def test_max_failures_cancels_the_rest_of_its_sweep(herd):
    sweep = {"sweep": {"i": {"from": 1, "to": 9}}, "max_running": 1, "max_failures": 2}
    jobs = herd.run({"command": "test {i} = 2", "retries": 1, **sweep}, {"command": "true"}, code=1)
    expected = ["failed", "succeeded", "failed", *["cancelled"] * 6, "succeeded"]
    assert [job["state"] for job in jobs] == expected
    assert "max_failures" in jobs[3]["reason"]


def test_grace_is_the_time_that_a_job_has_to_save_its_work(herd):
    herd.configure(kill_grace="100ms")
    script = "trap 'sleep 1; touch {0}.saved; exit' TERM; " + gate("{0}")
    herd.submit(script.format("a"), "--grace", "30s")
    herd.submit(script.format("b"))
    herd.await_files("a.started", "b.started")
    herd.call("cancel", "--all")
    assert (herd / "a.saved").exists() and not (herd / "b.saved").exists()


def test_model_chooses_cards_by_a_part_of_their_name(herd, machine):
    machine.update(card(1, "NVIDIA A100-SXM4", sms=99), card(2, "NVIDIA A10"))
    assert herd.jobs("run", "--model", "a10", "--", "true")[0]["devices"] == ["0000:02:00.0"]
    assert "A100" in herd.call("submit", "--model", "H100", "--", "true", code=2).stderr


def test_cores_and_ram_are_booked_also_across_a_restart(herd):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two cores")
    herd.submit(gate("a"), "--cpus", len(cpus) - 1)
    first = herd.await_start("a")
    herd.kill_dispatcher()
    herd.submit(gate("b"), "--cpus", 1)
    second = herd.await_start("b")
    assert sorted([*os.sched_getaffinity(first), *os.sched_getaffinity(second)]) == cpus
    third = herd.submit("echo $OMP_NUM_THREADS", "--cpus", 1)
    assert "needs 1 core" in herd.job(third)["reason"]
    herd.open_gate("b")
    herd.wait(third)
    assert herd.call("logs", third).stdout == "1\n"
    herd.call("submit", "--cpus", len(cpus) + 1, "--", "true", code=2)
    herd.call("submit", "--ram", "900TiB", "--", "true", code=2)


def test_pause_says_that_it_is_for_devices(herd):
    herd.submit("true", "--held", "--name", "train")
    assert "paused the device 1; to keep the job 1" in herd.call("pause", 1).stderr
    assert "`gpuherd hold train`" in herd.call("pause", "train", code=2).stderr


def lines_of(herd, name, count):
    path = herd / name
    until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return sorted(path.read_text().splitlines())


def test_on_end_runs_once_for_a_sweep_or_once_for_each_job(herd):
    sweep = {"command": "exit {i}", "sweep": {"i": [0, 3]}}
    whole = "echo $GPUHERD_JOB_ID $GPUHERD_STATE $GPUHERD_SUMMARY >> whole"
    each = "echo {i} {id} $GPUHERD_STATE $GPUHERD_EXIT_CODE >> each"
    herd.run({**sweep, "on_end": whole}, {**sweep, "on_end": each, "retries": 1}, code=1)
    assert lines_of(herd, "each", 2) == ["0 3 succeeded 0", "3 4 failed 3"]
    assert lines_of(herd, "whole", 1) == ["1-2 failed 1 succeeded, 1 failed"]


def test_on_end_survives_a_restart_and_does_not_run_twice(herd):
    job = herd.submit(gate("a"), "--on-end", f"echo ran >> hook; {gate('h')}")
    herd.await_start("a")
    herd.kill_dispatcher()
    herd.open_gate("a")
    herd.wait(job)
    herd.await_start("h")
    herd.kill_dispatcher()
    herd.wait(herd.submit("true", "--on-end", "echo later >> hook"))
    assert lines_of(herd, "hook", 2) == ["later", "ran"]
    herd.open_gate("h")


def test_a_slow_or_failing_on_end_holds_up_nothing(herd):
    job = herd.submit("true", "--on-end", gate("h"), "--gpus", 3)
    hook = herd.await_start("h")
    herd.wait(job, herd.submit("true", "--after", job, "--gpus", 3))
    os.kill(hook, signal.SIGKILL)
    (warning,) = until(lambda: herd.job(job)["warnings"])
    assert warning.startswith("on_end") and states(herd, job) == ["succeeded"]


def test_a_part_of_a_sweep_is_looked_for_among_all_jobs_of_its_name_or_group(herd):
    herd.call("run", "--name", "train", "--sweep", "seed=1..3", "--", "true", "{seed}")
    again = ["--sweep", "lr=1,2", "--sweep", "seed=1..2", "--group", "exp", "--held"]
    herd.call("submit", "--name", "train", *again, "--", "true", "{lr}", "{seed}")
    for name, ids in {
        "train[seed=1]": [1, 4, 6],
        "exp[seed=2]": [5, 7],
        "train[seed=3]": [3],
    }.items():
        assert [job["id"] for job in herd.jobs("status", name)] == ids
    herd.call("update", 5, "--group", "none")
    assert [job["id"] for job in herd.jobs("status", "exp[seed=2]")] == [7]


def test_a_job_at_the_front_is_the_first_that_max_running_lets_through(herd):
    limits = ["--max-running", 1, "--held"]
    herd.call("submit", "--sweep", "i=1..3", *limits, "--", "sh", "-c", "echo {i} >> order")
    herd.call("update", 3, "--front")
    herd.call("release", "--all")
    herd.wait("1-3")
    assert (herd / "order").read_text() == "3\n1\n2\n"


def test_a_new_max_failures_counts_the_failures_so_far(herd):
    herd.call("submit", "--sweep", "i=1..3", "--held", "--", "false", "{i}")
    herd.call("release", "1-2")
    herd.wait("1-2", code=1)
    herd.call("update", 3, "--max-failures", 2)
    assert herd.wait(3, code=1)[0]["state"] == "cancelled"


def test_update_refuses_a_placeholder_and_a_cycle_through_a_cancelled_job(herd):
    herd.call("submit", "--sweep", "seed=1", "--held", "--", "true", "{seed}")
    for option in (["--log", "{seed:02d}.txt"], ["--env", "S={seed}"], ["--on-end", "x {seed}"]):
        assert "{seed} is filled in only" in herd.call("update", 1, *option, code=2).stderr
    herd.call("update", 1, "--log", "{id}.txt", "--on-end", "echo ${seed} {other}")
    herd.call("cancel", herd.submit("true", "--after", 1))
    assert "wait for itself" in herd.call("update", 1, "--after-any", 2, code=2).stderr


def test_the_on_end_of_a_sweep_outlasts_clean_and_changes_to_some_of_its_jobs(herd):
    hook = ["--on-end", "echo $GPUHERD_SUMMARY >> whole", "--held"]
    herd.call("submit", "--sweep", "i=1,0,0", *hook, "--", "sh", "-c", gate("a") + "; exit {i}")
    herd.call("release", 1)
    herd.await_start("a")
    herd.call("update", 1, "--on-end", "true", code=2)
    herd.call("update", 2, "--on-end", "echo {id} >> each")
    herd.open_gate("a")
    herd.wait(1, code=1)
    herd.call("clean")
    herd.call("release", "--all")
    assert lines_of(herd, "whole", 1) == ["2 succeeded, 1 failed"]
    assert lines_of(herd, "each", 1) == ["2"]


def test_max_failures_lets_running_jobs_finish(herd):
    script = f"test {{i}} = 1 && {{ {gate('a')}; }}"
    limits = ["--max-running", 2, "--max-failures", 1]
    herd.call("submit", "--sweep", "i=1..3", *limits, "--", "sh", "-c", script)
    herd.wait("2-3", code=1)
    herd.open_gate("a")
    assert [job["state"] for job in herd.wait("1-3", code=1)] == [
        "succeeded",
        "failed",
        "cancelled",
    ]


def test_the_order_of_waiting_jobs_follows_max_running(herd):
    step = ["--name", "step", "--devices", ",".join(herd.ids[:2])]
    herd.call("run", *step, "--", "sleep", 0.1)
    herd.call("pause")
    for limit in (1, "none"):
        herd.call("submit", *step, "--sweep", "i=1..3", "--max-running", limit, "--", "true", "{i}")
    assert [job["place"] for job in herd.jobs("status", "2-7")] == [1, 3, 5, 2, 4, 6]
