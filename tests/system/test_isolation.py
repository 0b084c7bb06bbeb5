"""One job's trouble is its own, and a device is free only when its processes are gone."""

import ctypes
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from herd import gate, is_alive, proc_status, sqrt_job, until

pytestmark = pytest.mark.on_every_machine


@pytest.fixture
def hang(herd):
    """Makes a folder hang as a dead NFS mount does: a FUSE mount that nobody serves."""
    mounts = []

    def mount(folder):
        try:
            device = os.open("/dev/fuse", os.O_RDWR)
        except OSError:
            pytest.skip("needs /dev/fuse")
        mounts.append((folder, device))
        options = b"fd=%d,rootmode=40000,user_id=0,group_id=0" % device
        if ctypes.CDLL(None).mount(b"hang", bytes(folder), b"fuse", 0, options) != 0:
            pytest.skip("needs the right to mount")

    herd.configure(kill_grace="0.1s")
    yield mount
    for folder, device in mounts:
        os.close(device)
        subprocess.run(["umount", "--lazy", folder])


@pytest.mark.several_devices
@pytest.mark.runs_kernels
def test_a_hanging_output_folder_holds_up_only_its_job_also_after_a_restart(herd, hang):
    (herd / "nfs").mkdir()
    herd.call("pause")
    herd.call("submit", herd.job_file([sqrt_job(count=9, output="nfs/y.npy")]))
    hang(herd / "nfs")
    herd.call("resume")
    for _ in range(2):
        until(lambda: herd.job(1)["state"] == "running")
        herd.run({"command": "true"}, sqrt_job(count=9))
        herd.kill_dispatcher()
    herd.call("cancel", 1)
    assert herd.job(1)["state"] in ("cancelled", "lost")


@pytest.mark.parametrize("ending", ["cancel", "timeout"])
def test_a_command_in_a_hanging_folder_can_be_ended(herd, hang, ending):
    (herd / "nfs").mkdir()
    herd.call("pause")
    herd.submit("true", "--cwd", "nfs", *(["--timeout", "0.2s"] if ending == "timeout" else []))
    hang(herd / "nfs")
    herd.call("resume")
    herd.run({"command": "true", "gpus": 0})
    if ending == "cancel":
        herd.call("cancel", 1)
    assert herd.wait(1, code=1)[0]["state"] == {"cancel": "cancelled", "timeout": "failed"}[ending]


@pytest.mark.parametrize("obstacle", [os.mkdir, os.mkfifo])
def test_an_unusable_log_holds_up_no_other_job(herd, obstacle):
    herd.pid()
    obstacle(herd.home / "logs/1.log")
    herd.submit("echo one"), herd.submit("echo two")
    herd.wait(2)
    (job,) = herd.wait(1, code=None)
    assert "log" in (job["reason"] or "") + "".join(job["warnings"])


@pytest.mark.parametrize("restart", [False, True])
def test_a_job_whose_keeper_is_stopped_can_be_cancelled(herd, restart):
    herd.submit(gate("a"))
    command = herd.await_start("a")
    os.kill(proc_status(command, "PPid"), signal.SIGSTOP)
    if restart:
        herd.kill_dispatcher()
    herd.run({"command": "true", "gpus": 0})
    herd.call("cancel", 1)
    assert not is_alive(command)


def test_a_device_is_not_free_while_a_process_without_variables_survives_unseen(herd):
    herd.configure(devices=herd.ids[:1])
    herd.call("submit", "--", "env", "-i", "sh", "-c", gate("a"))
    command = herd.await_start("a")
    herd.submit(f"! grep -q 'State:.[^Z]' /proc/{command}/status")
    herd.kill_dispatcher()
    os.kill(proc_status(command, "PPid"), signal.SIGKILL)
    assert [job["state"] for job in herd.wait("1-2", code=1)] == ["lost", "succeeded"]


def test_a_command_outlives_its_deleted_record(herd):
    herd.submit(f"echo ran >> runs; {gate('a')}")
    herd.await_start("a")
    herd.kill_dispatcher()
    shutil.rmtree(herd.home / "keepers")
    assert herd.job(1)["state"] == "running"
    herd.open_gate("a")
    herd.wait(1)
    assert (herd / "runs").read_text() == "ran\n"


def test_a_job_whose_record_is_missing_is_lost_and_not_run_again(herd):
    herd.submit(f"echo ran >> runs; {gate('a')}")
    keeper = proc_status(herd.await_start("a"), "PPid")
    herd.kill_dispatcher()
    herd.open_gate("a")
    until(lambda: not is_alive(keeper))
    shutil.rmtree(herd.home / "keepers")
    assert herd.wait(1, code=1)[0]["state"] == "lost"
    assert (herd / "runs").read_text() == "ran\n"


def test_a_command_whose_record_was_emptied_does_not_start_twice(herd):
    herd.submit(f"echo ran >> runs; {gate('a')}")
    command = herd.await_start("a")
    herd.kill_dispatcher()
    for record in (herd.home / "keepers").iterdir():
        os.truncate(record, 0)
    assert herd.wait(1, code=1)[0]["state"] == "lost" and not is_alive(command)
    assert (herd / "runs").read_text() == "ran\n"


def test_a_record_that_was_still_being_made_costs_no_job(herd):
    herd.call("pause")
    herd.submit("true")
    herd.call("stop")
    # As if the dispatcher had been killed just after it had stored the start.
    with closing(sqlite3.connect(herd.home / "queue.db")) as database, database:
        database.execute("UPDATE jobs SET state = 1, attempts = 1")
        database.execute(
            "INSERT INTO attempts (job, number, state, reason, started_at, finished_at, boot, "
            "sealed, row_count, timed_out, output_tail, devices, rows_by_device, warnings) "
            "VALUES (1, 1, 1, '', 1, 0, ?, 0, 0, 0, '', '', '', '')",
            [Path("/proc/sys/kernel/random/boot_id").read_text().strip()],
        )
    (herd.home / "keepers").mkdir(exist_ok=True)
    (herd.home / "keepers/new").touch()
    herd.call("resume")
    assert herd.wait(1)[0]["attempts"] == 1


def test_a_deleted_state_folder_frees_no_device_and_is_no_success(herd):
    herd.env["GPUHERD_HOME"] = str(herd / "doomed")
    everything = ("--devices", ",".join(herd.ids), "--gpus", len(herd.ids))
    herd.submit(gate("a"), *everything)
    command = herd.await_start("a")
    (herd / "lines").write_text("true\n")
    waiting = herd.start("run", "--lines", herd / "lines")
    until(lambda: len(herd.json("status")["jobs"]) == 2)
    dispatcher = herd.pid()
    shutil.rmtree(herd / "doomed", ignore_errors=True)
    assert waiting.wait() == 2
    until(lambda: not is_alive(dispatcher))
    job = herd.submit(f"! grep -q 'State:.[^Z]' /proc/{command}/status", *everything)
    assert "earlier job 1" in herd.call("status").stderr
    herd.open_gate("a")
    herd.wait(job)


def test_a_foreground_command_ends_with_its_caller_even_without_a_dispatcher(herd):
    caller = herd.start("run", "--", "sh", "-c", gate("a"))
    command = herd.await_start("a")
    caller.send_signal(signal.SIGSTOP)
    herd.kill_dispatcher()
    caller.kill()
    until(lambda: not is_alive(command))
