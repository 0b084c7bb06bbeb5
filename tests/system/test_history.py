"""What was acknowledged stays true, and history makes room."""

import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from herd import LONG_GRACE, gate, is_alive, no_room_at_all, until


def fill(disk):
    with suppress(OSError), open(disk / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def sweep(size, command="true {i}", **keys):
    return {"command": command, "sweep": {"i": {"from": 1, "to": size}}, **keys}


def test_a_cancel_that_cannot_be_stored_is_not_confirmed(herd):
    herd.call("pause")
    herd.submit("true")
    with no_room_at_all(herd.pid()):
        assert "a restart would undo it" in herd.call("cancel", 1, code=2).stderr
    herd.call("cancel", 1)
    herd.kill_dispatcher()
    assert herd.job(1)["state"] == "cancelled"


def test_a_submission_that_fills_the_disk_halfway_stores_nothing(herd, small_disk):
    herd.env["GPUHERD_HOME"] = str(small_disk)
    herd.call("pause")
    refused = herd.call("submit", herd.job_file([sweep(50_000)]), code=2)
    assert "disk is full" in refused.stderr and herd.json("status")["jobs"] == []
    until(lambda: herd.call("submit", "--", "true", code=None).returncode == 0)
    herd.kill_dispatcher()
    assert len(herd.json("status")["jobs"]) == 1


def test_clean_clears_a_full_disk_and_gives_the_room_back(herd, small_disk):
    herd.env["GPUHERD_HOME"] = str(small_disk)
    herd.call("pause")
    herd.call("submit", herd.job_file([sweep(2500)]))
    herd.call("cancel", "--all")
    herd.call("stop")
    before = (small_disk / "queue.db").stat().st_size
    herd.pid()
    fill(small_disk)
    assert herd.json("clean") == {"removed": 2500}
    assert (small_disk / "queue.db").stat().st_size < before / 2
    herd.submit("true")


def test_wait_does_not_take_a_trimmed_failure_for_a_success(herd):
    herd.configure(history_jobs=5)
    herd.wait(herd.submit("false"), code=1)
    herd.run(sweep(20))
    until(lambda: herd.call("status", 1, code=None).returncode == 2)
    assert "did not succeed" in herd.call("wait", "1-21", code=2).stderr
    herd.wait("2-21")


def test_a_waiting_client_does_not_keep_other_jobs_in_the_history(herd):
    herd.configure(history_jobs=5)
    herd.start("run", "--", "sh", "-c", gate("a"))
    herd.await_start("a")
    herd.run(*[{"command": "true"}] * 40)
    until(lambda: len(herd.json("status")["jobs"]) <= 7)


def test_after_stop_the_database_alone_has_every_job_and_attempt(herd):
    herd.submit("test $GPUHERD_ATTEMPT = 2", "--retries", 1, "--devices", herd.ids[1])
    herd.submit("true", "--after", 1)
    herd.wait(2)
    herd.call("stop")
    (herd.home / "queue.db-wal").unlink(missing_ok=True)
    with closing(sqlite3.connect(herd.home / "queue.db")) as database:
        query = "SELECT exit_code, devices FROM attempts WHERE job = 1 ORDER BY number"
        assert database.execute(query).fetchall() == [
            (1, herd.ids[1].encode()),
            (0, herd.ids[1].encode()),
        ]
        assert database.execute("SELECT count(*) FROM environments").fetchone() == (1,)


def test_a_chain_by_name_runs_in_order_and_is_retried_whole(herd):
    herd.call("pause")
    herd.submit("test -e mended", "--name", "step")
    for step in range(30):
        herd.submit(f"echo {step} >> runs", "--name", "step", "--after", "step")
    herd.call("resume")
    assert {job["state"] for job in herd.wait("2-31", code=1)} == {"skipped"}
    (herd / "mended").touch()
    herd.call("retry", 1)
    herd.kill_dispatcher()
    herd.wait("1-31")
    assert (herd / "runs").read_text().split() == [str(step) for step in range(30)]


def test_wait_does_not_take_a_cleaned_failure_for_a_success(herd):
    herd.run(sweep(3, "test {i} != 2", name="x"), code=1)
    herd.call("clean", 2)
    for jobs in ("1-3", "x"):
        assert "job 2 did not succeed" in herd.call("wait", jobs, code=2).stderr
    herd.wait(1, 3)


def test_a_trimmed_success_is_not_blamed_for_another_jobs_failure(herd):
    herd.configure(history_jobs=3)
    herd.call("pause", herd.ids[0])
    herd.wait(herd.submit("true"))
    herd.submit("touch ran", "--after", 1, "--devices", herd.ids[0])
    herd.wait(herd.submit("false"), code=1)
    herd.run(sweep(9))
    until(lambda: herd.call("status", 3, code=None).returncode == 2)
    herd.kill_dispatcher()
    herd.call("resume")
    herd.await_files("ran")


def test_stop_empties_the_write_ahead_log_of_an_earlier_dispatcher_too(herd):
    herd.wait(herd.submit("true"))
    herd.kill_dispatcher()
    herd.pid()
    herd.call("stop")
    (herd.home / "queue.db-wal").unlink(missing_ok=True)
    assert herd.job(1)["state"] == "succeeded"


def test_clean_clears_a_full_disk_of_jobs_whose_cancel_is_not_stored(herd, small_disk):
    subprocess.run(["mount", "-o", "remount,size=40m", small_disk], check=True)
    herd.env["GPUHERD_HOME"] = str(small_disk)
    herd.call("pause")
    herd.call("submit", herd.job_file([sweep(20_000)]))
    herd.call("stop")
    herd.pid()
    fill(small_disk)
    herd.call("cancel", "--all", code=2)
    assert herd.json("clean") == {"removed": 20_000}
    herd.submit("true")
    herd.kill_dispatcher()
    assert len(herd.json("status")["jobs"]) == 1


def test_a_command_that_cannot_be_stored_as_started_shows_as_queued(herd):
    herd.submit(gate("a"))
    herd.submit("echo ran >> runs", "--after", 1)
    herd.await_start("a")
    with no_room_at_all(herd.pid()):
        herd.open_gate("a")
        herd.wait(1)
        assert herd.call("status").stdout.endswith("1 queued, 1 succeeded\n")
        assert herd.job(2)["state"] == "queued"
    assert herd.wait(2)[0]["attempts"] == 1 and (herd / "runs").read_text() == "ran\n"


def test_a_dispatcher_whose_queue_is_deleted_leaves_and_old_logs_do_not_come_back(herd):
    herd.wait(herd.submit("echo old"))
    dispatcher = herd.pid()
    (herd.home / "queue.db").unlink()
    until(lambda: not is_alive(dispatcher))
    herd.wait(herd.submit("echo new"))
    assert herd.call("logs", 1).stdout == "new\n"


def test_requests_during_a_large_retry_see_all_of_it(herd):
    herd.call("pause")
    herd.call("submit", herd.job_file([sweep(30_000, name="big")]))
    for request in (["submit", "--after", "big", "--", "true"], ["cancel", "big"]):
        herd.call("cancel", "--all")
        retry = herd.start("retry", "big")
        until(lambda: herd.job(30_000)["state"] == "queued")
        herd.call(*request)
        assert retry.wait() == 0
        states = (herd.job(1)["state"], herd.job(30_001)["state"])
        assert states == (("queued",) * 2 if "submit" in request else ("cancelled",) * 2)


def test_cancel_does_not_wait_for_a_job_that_was_retried_meanwhile(herd):
    herd.configure(kill_grace=LONG_GRACE)
    herd.submit(gate("a"))
    herd.submit(f"trap '' TERM; {gate('b')}")
    herd.await_start("a"), herd.await_start("b")
    cancel = herd.start("cancel", "1-2")
    herd.wait(1, code=1)
    herd.call("retry", 1)
    herd.open_gate("b")
    assert cancel.wait() == 0 and herd.job(1)["state"] == "running"
    herd.open_gate("a")


@pytest.mark.parametrize("how", ["--cancel", "--drain"])
def test_stop_ends_commands_that_run_without_a_dispatcher_and_starts_no_other(herd, how):
    herd.configure(devices=herd.ids[:1])
    herd.submit(gate("a"))
    command = herd.await_start("a")
    herd.submit("true")
    herd.kill_dispatcher()
    stop = herd.start("stop", how)
    if how == "--drain":
        until(lambda: (herd.home / "dispatcher.log").read_text().count("serving") == 2)
        herd.open_gate("a")
    assert "1 job queued" in stop.communicate()[0] and not is_alive(command)
