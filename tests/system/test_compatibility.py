"""What earlier releases stored must open whole. Add cases here; never change one."""

import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from herd import GPUHERD, SOURCE, until

STORED_BOOT = "00000000-0000-0000-0000-000000000000"
STORED_FOLDER = b"/tmp/examples"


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


def unpack(fixture, folder):
    for line in (SOURCE / "tests/system" / fixture).read_text().splitlines():
        if line.startswith("#"):
            continue
        name, *contents = line.split()
        (folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if name.endswith("/"):
            (folder / name).mkdir(exist_ok=True)
        else:
            size, *digits = contents
            (folder / name).write_bytes(bytes.fromhex("".join(digits)).ljust(int(size), b"\0"))


def start_old_keeper(herd, job):
    (final,) = (herd.home / f"later/{job}").iterdir()
    words = [SOURCE / "tests/support/old_keeper.py", herd.home / "keepers" / final.name, final]
    keeper = herd.start(*words, program=sys.executable, stdin=subprocess.PIPE)
    assert keeper.stdout.readline() == "locked\n"
    return keeper


@pytest.mark.on_cpu_devices
@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_commands_of_an_earlier_releases_keepers_carry_on(herd, release):
    unpack(f"keepers-{release}.hex", herd.home)
    script = (SOURCE / f"tests/system/keepers-{release}.sql").read_text()
    # A command that was started before the machine booted would be lost.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    script = script.replace(STORED_BOOT.encode().hex().upper(), boot.encode().hex().upper())
    with closing(sqlite3.connect(herd.home / "queue.db")) as database:
        database.executescript(script)
    running, cancelled = start_old_keeper(herd, 2), start_old_keeper(herd, 3)

    (ended,) = herd.wait("ended", code=1)
    assert (ended["state"], ended["exit_code"], ended["output_tail"]) == ("failed", 3, "ended")
    status = herd.json("status")
    assert [job["state"] for job in status["jobs"]] == ["failed", "running", "running", "queued"]
    assert sorted(job for device in status["devices"] for job in device["jobs"]) == [2, 3]

    herd.call("cancel", "cancelled")
    assert cancelled.wait() == 0 and herd.job(3)["state"] == "cancelled"
    running.stdin.close()
    assert [job["attempts"] for job in herd.wait("running", "next")] == [1, 1]
    assert [herd.call("logs", job).stdout for job in (2, 4)] == ["running\n", "next\n"]


@pytest.fixture
def old_batch(herd):
    """The job file, with its record beside it."""
    if not Path(f"{GPUHERD}-cluster").exists():
        pytest.skip("needs a build with MPI")
    # The stored paths of the logs carry their lengths, so the folder's must stay the same.
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as folder:
        assert len(folder) == len(STORED_FOLDER)
        unpack("batch-0.2.0.hex", Path(folder))
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            file.write_bytes(file.read_bytes().replace(STORED_FOLDER, folder.encode()))
        yield f"{folder}/jobs.json"


def test_a_batch_of_the_second_release_can_be_read(herd, old_batch):
    record = ["--cluster", f"{old_batch}.run"]
    jobs = herd.jobs("status", *record)
    assert [(job["id"], job["name"], job["state"], job["held"]) for job in jobs] == [
        (1, "train[seed=1]", "succeeded", False),
        (2, "train[seed=2]", "succeeded", False),
        (3, "broken", "failed", False),
        (4, "long", "lost", False),
        (5, "held", "queued", True),
        (6, "added", "succeeded", False),
        (7, "waiting", "queued", False),
        (8, "dropped", "cancelled", False),
    ]
    assert (jobs[2]["exit_code"], jobs[2]["output_tail"], jobs[2]["host"]) == (3, "oh", "node1")
    assert "echo oh; exit 3" in herd.call("show", *record, "broken").stdout
    rows = herd.call("results", *record, "train").stdout.splitlines()[1:]
    assert [row.split()[3:5] for row in rows] == [["1", "10"], ["2", "20"]]
    logs = [herd.call("logs", *record, job).stdout for job in (2, "long", "added")]
    assert logs == ["seed 2\n", "begun\n", "added\n"]


def test_a_batch_of_the_second_release_resumes(herd, old_batch):
    record = ["--cluster", f"{old_batch}.run"]

    def states():
        status = herd.call("status", "--json", *record, code=None)
        jobs = json.loads(status.stdout)["jobs"] if status.returncode == 0 else []
        return {job["name"]: job["state"] for job in jobs}

    rank = herd.start("cluster", "--json", "--resume", old_batch)
    until(lambda: states().get("waiting") == "succeeded")
    (held,) = herd.jobs("status", *record, "held")
    assert (held["state"], held["held"]) == ("queued", True)
    herd.call("release", *record, "held")
    jobs = {job["name"]: job for job in json.loads(rank.communicate()[0])["jobs"]}

    assert rank.returncode == 1
    assert jobs.pop("dropped", {"state": "cancelled"})["state"] == "cancelled"
    assert {name: (job["state"], job["resumed"], job["result"]) for name, job in jobs.items()} == {
        "train[seed=1]": ("succeeded", True, 10),
        "train[seed=2]": ("succeeded", True, 20),
        "broken": ("failed", False, None),
        "long": ("succeeded", False, None),
        "held": ("succeeded", False, None),
        "added": ("succeeded", True, None),
        "waiting": ("succeeded", False, None),
    }
    logs = [herd.call("logs", *record, name).stdout for name in ("added", "waiting")]
    assert logs == ["added\n", "waiting\n"]
