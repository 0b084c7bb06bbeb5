"""What was acknowledged stays true, and history makes room."""

import sqlite3
from contextlib import closing, suppress

from herd import gate, until


def fill(disk):
    with suppress(OSError), open(disk / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def sweep(size, command="true {i}", **keys):
    return {"command": command, "sweep": {"i": {"from": 1, "to": size}}, **keys}


def test_a_cancel_that_cannot_be_stored_is_not_confirmed(herd, small_disk):
    herd.env["GPUHERD_HOME"] = str(small_disk)
    herd.call("pause")
    herd.submit("true")
    fill(small_disk)
    assert "a restart would undo it" in herd.call("cancel", 1, code=2).stderr
    (small_disk / "filler").unlink()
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
    herd.call("submit", herd.job_file([sweep(3000)]))
    herd.call("cancel", "--all")
    herd.call("stop")
    before = (small_disk / "queue.db").stat().st_size
    herd.pid()
    fill(small_disk)
    assert herd.json("clean") == {"removed": 3000}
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
    herd.run(sweep(40))
    until(lambda: len(herd.json("status")["jobs"]) <= 7)


def test_after_stop_the_database_alone_has_every_job_and_attempt(herd):
    herd.submit("test $GPUHERD_ATTEMPT = 2", "--retries", 1, "--devices", "cpu1")
    herd.submit("true", "--after", 1)
    herd.wait(2)
    herd.call("stop")
    (herd.home / "queue.db-wal").unlink(missing_ok=True)
    with closing(sqlite3.connect(herd.home / "queue.db")) as database:
        query = "SELECT exit_code, devices FROM attempts WHERE job = 1 ORDER BY number"
        assert database.execute(query).fetchall() == [(1, b"cpu1"), (0, b"cpu1")]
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
