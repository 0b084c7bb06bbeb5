"""What earlier releases stored must open whole. Add cases here; never change one."""

import os
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from herd import SOURCE


@pytest.mark.runs_kernels
def test_a_queue_of_format_1_opens_whole(herd):
    with closing(sqlite3.connect(herd.home / "queue.db")) as database:
        database.executescript((SOURCE / "tests/system/queue-format-1.sql").read_text())
    status = herd.json("status")
    assert status["dispatcher"]["paused"]
    assert [(job["name"], job["state"], job["attempts"]) for job in status["jobs"]] == [
        ("roots", "succeeded", 1),
        ("broken", "failed", 2),
        ("step[i=1]", "queued", 0),
        ("step[i=2]", "queued", 0),
        ("axpy", "queued", 0),
    ]
    roots, broken = status["jobs"][:2]
    assert roots["shares"] == {"cpu0": 1000}
    assert (broken["exit_code"], broken["output_tail"]) == (3, "oh\noh")

    herd.call("resume")
    *steps, axpy = herd.wait("3-5", code=1)
    assert [job["devices"] for job in steps] == [["cpu1"], ["cpu1"]]
    assert herd.call("logs", 4).stdout == "2 inherited own / 0027\n"
    assert "/nonexistent/x.npy" in axpy["reason"] and axpy["started_at"] >= steps[1]["finished_at"]
    assert herd.submit("true") == 6


def test_the_sql_is_no_newer_than_the_oldest_sqlite():
    later = r"ON CONFLICT DO|RETURNING|STRICT|DROP COLUMN|MATERIALIZED|NULLS (FIRST|LAST)|IIF\(|->>"
    sources = list((SOURCE / "dispatcher/store").glob("*.cpp"))
    assert sources and not [path.name for path in sources if re.search(later, path.read_text())]


def test_the_queue_works_with_an_old_sqlite(herd):
    folder = os.environ.get("GPUHERD_TEST_SQLITE")
    if not folder:
        pytest.skip("set GPUHERD_TEST_SQLITE to a folder with an old libsqlite3.so.0")
    herd.env["LD_PRELOAD"] = f"{folder}/libsqlite3.so.0"
    herd.run({"command": "test {i} = 1", "sweep": {"i": [1, 2]}, "retries": 1}, code=1)
    assert folder in Path(f"/proc/{herd.pid()}/maps").read_text()
    herd.call("stop")
    assert herd.call("status").stdout.endswith("1 succeeded, 1 failed\n")
    assert herd.json("clean") == {"removed": 2}


def test_a_queue_of_format_5_opens_whole(herd):
    with closing(sqlite3.connect(herd.home / "queue.db")) as database:
        database.executescript((SOURCE / "tests/system/queue-format-5.sql").read_text())
    assert [(job["name"], job["state"], job["result"]) for job in herd.jobs("status")] == [
        ("train[s=1]", "succeeded", 1),
        ("train[s=2]", "succeeded", 2),
        ("sleep", "failed", None),
        ("fit", "failed", None),
        ("fit", "failed", None),
        ("later", "queued", None),
    ]
    assert [job["id"] for job in herd.jobs("status", "fit", "sleep")] == [3, 5]
    herd.call("release", "later")
    assert [job["id"] for job in herd.wait(6) + herd.wait()] == [6]
    assert herd.call("logs", 6).stdout == "+m={a:1,b:2} {id}\n"
    herd.call("submit", "--name", "fit", "--cwd", "/", "--", "test", "-e", "/absent")
    assert [job["id"] for job in herd.wait("fit", code=1)] == [7]


@pytest.mark.runs_kernels
def test_kernel_jobs_of_format_5_keep_their_raw_types_and_whole_work_groups(herd):
    script = (SOURCE / "tests/system/queue-format-5-kernels.sql").read_text()
    # The stored paths carry their lengths, so the folder's must stay the same.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        old, new = (path.encode().hex().upper() for path in ("/tmp/tmpformat_5", folder))
        # A kernel is known by a digest of its source and that file's path.
        lines = (
            line if '"kernels"' in line else line.replace(old, new) for line in script.splitlines()
        )
        with closing(sqlite3.connect(herd.home / "queue.db")) as database:
            database.executescript("\n".join(lines))
        np.float32([1, 4, 9, 16]).tofile(f"{folder}/r.bin")
        np.float64([25, 36]).tofile(f"{folder}/d.f32")
        herd.call("release", 1, 2, 3)
        herd.wait(1, 2, 3)
        assert np.fromfile(f"{folder}/r.out", np.float32).tolist() == [1, 2, 3, 4]
        assert np.fromfile(f"{folder}/d.out", np.float64).tolist() == [5, 6]
        assert np.load(f"{folder}/g.npy").tolist() == [256] * 3

