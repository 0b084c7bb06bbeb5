"""A cluster's batch through its record folder. test_cluster.py has it on several hosts."""

import os
import shutil
import signal

import pytest

from batch import RECORD
from herd import SOURCE, gate, is_alive, sqrt_job, until


def test_a_running_batch_is_watched_changed_and_added_to(batch, herd):
    script = f"echo hello {{i}}; {gate('g{i}')}; echo '{{\"x\": {{i}}}}' > $GPUHERD_RESULT"
    batch.start({"name": "a", "command": script, "sweep": {"i": [1, 2, 3, 4]}, "max_running": 2})
    second = herd.await_start("g2")
    batch.await_states("running", "running", "queued", "queued")
    assert "max_running" in batch.jobs("status", 3)[0]["reason"]
    until(lambda: sum(len(d["jobs"]) for d in herd.json("status", *RECORD)["devices"]) == 2)
    until(lambda: batch.call("logs", "a[i=2]").stdout == "hello 2\n")

    assert batch.call("hold", 3).stdout == "held 1 job\n"
    assert batch.call("cancel", 2).stdout == "cancelled 1 job\n" and not is_alive(second)
    assert batch.call("submit", "--after", 1, "--", "sh", "-c", "echo $GPUHERD_JOB_ID").stdout == (
        "5\n"
    )
    assert batch.call("submit", "--after", "a", "--", "true").stdout == "6\n"
    assert "no node has" in batch.call("submit", "--gpus", 9, "--", "true", code=2).stderr
    assert "no job called" in batch.call("submit", "--after", "b", "--", "true", code=2).stderr
    for name in ("g1", "g3", "g4"):
        herd.open_gate(name)
    batch.await_states("succeeded", "cancelled", "queued", "succeeded", "succeeded", "skipped")
    batch.call("release", 3)
    batch.call("wait", 3)
    assert batch.rank.wait() == 1

    assert batch.call("logs", "--tail", 1, 5).stdout == "5\n"
    results = batch.jobs("results", "a", "--sort", "-x")
    assert [job["result"] for job in results] == [{"x": 4}, {"x": 3}, {"x": 1}, None]
    assert batch.jobs("show", 1)[0]["history"][0]["host"] == os.uname().nodename
    assert "has ended" in batch.call("submit", "--", "true", code=2).stderr
    batch.call("wait", code=1)


def test_a_batch_at_its_time_limit_prints_its_summary_and_resumes_with_what_was_added(batch, herd):
    jobs = [
        {"name": "quick", "command": "echo once >> runs"},
        {"name": "slow", "command": gate("a"), "after": "quick"},
    ]
    batch.start(*jobs)
    slow = herd.await_start("a")
    batch.call("submit", "--after", "slow", "--", "touch", "added")
    batch.call("submit", "--held", "--", "touch", "unwanted")
    batch.call("cancel", 4)
    batch.rank.terminate()
    out, err = batch.rank.communicate()
    assert batch.rank.returncode == 128 + signal.SIGTERM and "--resume" in err
    assert "1 queued, 1 succeeded, 1 cancelled, 1 lost" in out and not is_alive(slow)
    assert [job["state"] for job in batch.jobs("wait", "2-3", code=1)] == ["lost", "queued"]

    herd.open_gate("a")
    first, *_ = batch.run(*jobs)
    assert first["resumed"] and first["seconds"] > 0 and (herd / "runs").read_text() == "once\n"
    assert (herd / "added").exists() and not (herd / "unwanted").exists()
    assert len(herd.jobs("cluster", "jobs.json")) == 2


def test_readers_notice_a_batch_that_was_killed(batch, herd):
    batch.start({"command": gate("a")})
    batch.await_states("running")
    batch.rank.kill()
    batch.rank.wait()
    assert "nothing was changed" in batch.call("submit", "--", "true", code=2).stderr
    assert batch.jobs("wait", code=1)[0]["state"] == "lost"


@pytest.mark.runs_kernels
def test_resume_makes_a_lost_output_again_and_what_followed_a_failure(batch, herd):
    jobs = [
        sqrt_job(count=5, name="root"),
        sqrt_job(count=6, output="z.npy"),
        {"name": "flaky", "command": "test -e mended"},
        {"name": "sum", "command": "true", "after_any": "flaky"},
        {"command": "true", "after": "sum"},
        {"command": "true", "after": "root"},
    ]
    batch.run(*jobs, code=1)
    (herd / "y.npy").unlink()
    (herd / "mended").touch()
    assert [job["resumed"] for job in batch.run(*jobs)] == [False, True, *[False] * 4]
    assert (herd / "y.npy").exists()


def test_a_job_that_had_to_run_again_still_has_to_after_another_time_limit(batch, herd):
    jobs = [
        {"name": "flaky", "command": "test -e mended"},
        {"command": f"test ! -e mended || {{ {gate('a')}; }}", "after_any": "flaky"},
    ]
    batch.run(*jobs, code=1)
    (herd / "mended").touch()
    batch.start(*jobs, resume=True)
    herd.await_start("a")
    batch.rank.terminate()
    batch.rank.wait()
    herd.open_gate("a")
    assert [job["resumed"] for job in batch.run(*jobs)] == [True, False]


def test_a_job_that_is_submitted_again_runs_and_takes_over_its_name(batch, herd):
    train = {"name": "train", "command": ["test", "-e", "mended"], "group": "exp"}
    batch.start(train, {"command": gate("a")})
    batch.await_states("failed", "running")
    (herd / "mended").touch()
    batch.call("submit", "--name", "train", "--group", "exp", "--", *train["command"])
    assert batch.call("wait", "train").stderr == ""
    batch.call("submit", "--after", "train", "--", "true")
    batch.call("submit", "--after", "exp", "--", "true")
    batch.await_states("failed", "running", "succeeded", "succeeded", "skipped")

    batch.rank.terminate()
    batch.rank.wait()
    (herd / "mended").unlink()
    herd.open_gate("a")
    again = batch.run(train, {"command": gate("a")}, code=1)
    assert [job["resumed"] for job in again] == [False, False, True, True, False]


def test_holds_and_releases_outlast_a_resume(batch, herd):
    jobs = [{"name": "a", "command": gate("a"), "held": True}, {"command": "true", "after": "a"}]
    batch.start(*jobs)
    batch.call("hold", 2)
    batch.call("release", 1)
    herd.await_start("a")
    batch.rank.terminate()
    batch.rank.wait()
    herd.open_gate("a")
    batch.start(*jobs, resume=True)
    batch.await_states("succeeded", "queued")
    assert batch.jobs("status", 2)[0]["held"]


def test_a_new_addition_overwrites_no_other_and_is_not_taken_for_a_cancelled_job(batch, herd):
    keeper = {"command": gate("a")}
    batch.start(keeper)
    for name in ("x", "y"):
        batch.call("submit", "--held", "--", "touch", name)
    batch.call("cancel", 2)
    batch.rank.terminate()
    batch.rank.wait()
    min((herd / "jobs.json.run/added").iterdir()).unlink()
    batch.start(keeper, resume=True)
    batch.await_states("running", "queued")
    batch.call("submit", "--", "touch", "x")
    batch.call("wait", 3)
    assert len(list((herd / "jobs.json.run/added").iterdir())) == 2


def test_a_reader_outlasts_a_file_that_is_gone_for_a_moment(batch, herd):
    batch.start({"command": "echo begun; " + gate("a")})
    reader = herd.start("logs", *RECORD, "--follow", 1)
    assert reader.stdout.readline() == "begun\n"
    pulse = herd / "jobs.json.run/pulse"
    for _ in range(2):
        pulse.unlink()
        until(pulse.exists)
    herd.open_gate("a")
    assert reader.wait() == 0


def test_a_record_of_the_first_release_resumes(batch, herd):
    (herd / "jobs.json.run").mkdir()
    shutil.copy(SOURCE / "tests/system/outcomes-format-1.tsv", herd / "jobs.json.run/outcomes.tsv")
    assert "--resume" in batch.call("status", code=2).stderr
    jobs = batch.run(
        {"name": "a", "command": "true {i}", "sweep": {"i": [1, 2]}, "cwd": "/"},
        {"name": "b", "command": ["true"], "after": "a", "env": {"A": "b"}, "cwd": "/"},
        {"name": "c", "command": "false", "cwd": "/"},
        code=1,
    )
    assert [job["resumed"] for job in jobs] == [True, True, True, False]


def test_the_terms_of_a_job_hold_in_a_batch_and_no_on_end_runs_twice(batch, herd):
    jobs = [
        {"command": "exit {i}", "sweep": {"i": [1, 0]}, "max_running": 1, "max_failures": 1},
        {"command": "nproc", "cpus": 1, "ram": "2MiB", "log": "logs/{id}.txt", "group": "g"},
        {"command": "true {i}", "sweep": {"i": [1, 2]}, "after": "g"},
    ]
    # On a device, the next job might run to show whether that is broken.
    jobs[0]["gpus"] = 0
    jobs[1]["on_end"] = "echo {id} $GPUHERD_STATE >> hooks; false"
    jobs[2]["on_end"] = "echo $GPUHERD_JOB_ID $GPUHERD_SUMMARY >> hooks"
    reports = batch.run(*jobs, code=1)
    assert [job["state"] for job in reports[:2]] == ["failed", "cancelled"]
    assert reports[2]["warnings"] == ["on_end exited with code 1"]
    assert (herd / "logs/3.txt").read_text() == batch.call("logs", "g").stdout == "1\n"
    batch.run(*jobs, code=1)
    assert sorted((herd / "hooks").read_text().splitlines()) == ["3 succeeded", "4-5 2 succeeded"]
    refusal = herd.call("cluster", herd.job_file([{"command": "true", "model": "H100"}]), code=2)
    assert "no node has" in refusal.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="needs the right to give a file away")
def test_rank_0_takes_no_request_of_another_user_and_survives_garbage(batch, herd):
    batch.start({"command": gate("a")})
    requests = herd / "jobs.json.run/requests"
    batch.rank.send_signal(signal.SIGSTOP)
    client = herd.start("submit", *RECORD, "--", "touch", "ran")
    (request,) = until(lambda: list(requests.glob("*.request")))
    os.chown(request, 12345, 12345)
    request.with_suffix(".garbage.request").write_bytes(b"\xff" * 99)
    batch.rank.send_signal(signal.SIGCONT)
    assert "does not belong" in client.communicate()[1]
    herd.open_gate("a")
    assert batch.rank.wait() == 0 and not (herd / "ran").exists()


def test_top_and_python_see_a_batch(batch, herd, terminal):
    batch.start({"name": "watched", "command": "echo in the log; " + gate("a")})
    batch.await_states("running")
    terminal.open("gpuherd top --cluster jobs.json")
    terminal.shows("watched")
    terminal.type("Enter")
    terminal.shows("in the log")
    script = """
        import gpuherd
        queue = gpuherd.Queue(cluster="jobs.json.run")
        ids = queue.submit({"command": "echo {n} > $GPUHERD_RESULT", "sweep": {"n": [4, 5]}})
        print(queue.results(ids), queue.cancel("watched"))
    """
    assert herd.run_script(script).stdout == "[4, 5] [1]\n"


def test_a_batch_keeps_hydras_variable_and_a_bad_result(batch, herd):
    herd.env["HYDRA_FULL_ERROR"] = "1"
    good = {"command": 'test "$HYDRA_FULL_ERROR" = 1 && test {id} = 1'}
    first, second = batch.run(good, {"command": "echo no JSON > $GPUHERD_RESULT"}, code=1)
    assert first["state"] == "succeeded"
    assert (herd / second["reason"].rpartition("kept as ")[2]).read_text() == "no JSON\n"


def test_an_earlier_failure_of_another_command_counts_for_its_name(batch):
    batch.start({"name": "shard", "command": "false"}, {"command": gate("a")})
    batch.await_states("failed", "running")
    batch.call("submit", "--name", "shard", "--", "true")
    assert "still counts" in batch.call("wait", "shard", code=1).stderr
