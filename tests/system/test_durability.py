import os
import random
import resource
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from herd import KILLS, gate, is_alive, no_room_at_all, proc_status, sqrt_job, until

pytestmark = pytest.mark.on_every_machine


@pytest.mark.several_devices
def test_a_running_command_is_adopted_with_its_device_and_exit_code(herd):
    herd.configure(devices=herd.ids[:2])
    for name in "ab":
        herd.submit(f"echo {name} >> runs; {gate(name)}; exit 5", "--devices", "ab".index(name))
    herd.submit("test -e a", "--devices", 0)
    herd.await_start("a")
    ends_unwatched = herd.await_start("b")
    herd.kill_dispatcher()
    herd.open_gate("b")
    until(lambda: not is_alive(ends_unwatched))
    assert herd.wait(2, code=1)[0]["exit_code"] == 5
    herd.kill_dispatcher()
    assert (herd.job(1)["state"], herd.job(3)["state"]) == ("running", "queued")
    herd.open_gate("a")
    assert [job["exit_code"] for job in herd.wait("1-3", code=1)] == [5, 5, 0]
    assert sorted((herd / "runs").read_text().split()) == ["a", "b"]


def test_waiting_clients_carry_on_and_adopted_commands_can_be_cancelled(herd):
    herd.configure(devices=herd.ids[:1])
    running = herd.start("run", "--", "sh", "-c", gate("a"))
    pid = herd.await_start("a")
    queued = herd.start("run", "--", "echo", "second")
    until(lambda: len(herd.json("status")["jobs"]) == 2)
    herd.kill_dispatcher()
    herd.call("cancel", 1)
    assert not is_alive(pid) and running.wait() != 0
    assert queued.communicate()[0] == "second\n"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_job_whose_keeper_dies_is_lost_and_not_run_again(herd, how):
    herd.call("submit", "--retries", 3, "--", "env", "-i", "sh", "-c", gate("a"))
    pid = herd.await_start("a")
    os.kill(proc_status(pid, "PPid"), how)
    (job,) = herd.wait(1, code=1)
    assert (job["state"], job["attempts"]) == ("lost", 1) and not is_alive(pid)


@pytest.mark.parametrize("rebooted, state", [(False, "succeeded"), (True, "lost")])
def test_a_record_without_a_start_is_believed_only_within_one_boot(herd, rebooted, state):
    with_boot_id = 'mount --bind boot_id /proc/sys/kernel/random/boot_id && exec "$@"'
    (herd / "boot_id").write_text("another\n")
    in_other_boot = ["--mount", "sh", "-c", with_boot_id, "sh"]
    if rebooted and herd.call(*in_other_boot, "true", program="unshare", code=None).returncode:
        pytest.skip("needs the right to mount")
    herd.submit(gate("a"))
    command = herd.await_start("a")
    keeper = proc_status(command, "PPid")
    herd.kill_dispatcher()
    for pid in (keeper, command):
        os.kill(pid, signal.SIGKILL)
    until(lambda: not is_alive(keeper))
    # As after a power cut, before the start had reached the disk.
    for record in (herd.home / "keepers").iterdir():
        record.write_bytes(bytes(4096))
    herd.open_gate("a")
    if rebooted:
        herd.call(*in_other_boot, "gpuherd", "status", program="unshare")
    assert herd.wait(1, code=None)[0]["state"] == state


def test_a_job_does_not_start_the_dispatcher_that_would_end_with_it(herd):
    herd.submit(f"{gate('a')}; touch asking; gpuherd status")
    keeper = proc_status(herd.await_start("a"), "PPid")
    herd.kill_dispatcher()
    herd.open_gate("a")
    until((herd / "asking").exists)
    time.sleep(0.5)  # Long enough for it to start one, if it would.
    assert proc_status(herd.pid(), "PPid") != keeper
    herd.wait(1)


def test_clean_spares_the_jobs_that_a_client_waits_on(herd):
    run = herd.start("run", "--json", herd.job_file([{"command": "false"}, {"command": gate("a")}]))
    herd.await_start("a")
    herd.wait(1, code=1)
    assert herd.json("clean") == {"removed": 0}
    herd.open_gate("a")
    assert '"failed"' in run.communicate()[0] and run.returncode == 1


@pytest.mark.several_devices
@pytest.mark.runs_kernels
def test_many_kernel_jobs_fit_into_few_descriptors(herd):
    herd.call("--nofile=64", "gpuherd", "status", program="prlimit")
    jobs = herd.run(sqrt_job(count=1000, output="{i}.npy", sweep={"i": {"from": 1, "to": 300}}))
    assert [job["state"] for job in jobs] == ["succeeded"] * 300


@pytest.mark.several_devices
@pytest.mark.runs_kernels
def test_a_kernel_job_runs_again_and_leaves_no_temporary_file(herd):
    herd.call("submit", herd.job_file([sqrt_job(count=2e8, output="out/y.npy")]))
    herd.await_rows()
    herd.kill_dispatcher()
    herd.wait(1)
    assert os.listdir(herd / "out") == ["y.npy"]
    assert np.load(herd / "out/y.npy", mmap_mode="r")[[4, 9_000_000]].tolist() == [2, 3000]


def test_stop_leaves_commands_running_and_drain_waits_for_them(herd):
    herd.submit(gate("a"))
    herd.submit("true", "--after", 1)
    pid = herd.await_start("a")
    assert "commands go on" in herd.call("stop").stdout and is_alive(pid)
    assert herd.call("stop").stdout == "no dispatcher is running\n"
    herd.call("status")
    drain = herd.start("stop", "--drain")
    until(lambda: herd.json("status")["dispatcher"]["paused"])
    herd.open_gate("a")
    assert "1 job queued" in drain.communicate()[0]
    assert herd.job(1)["state"] == "succeeded"


@pytest.mark.parametrize(
    "damage, message", [("newer", "from a newer gpuherd"), ("garbage", "is damaged")]
)
def test_a_queue_that_cannot_be_read_is_left_untouched(herd, damage, message):
    herd.run({"command": "true"})
    herd.call("stop")
    path = herd.home / "queue.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    if damage == "garbage":
        path.write_bytes(b"garbage" * 1000)
    before = path.read_bytes()
    assert message in herd.call("status", code=2).stderr
    assert path.read_bytes() == before


def test_a_damaged_job_costs_no_other(herd):
    herd.call("pause")
    herd.submit("true"), herd.submit("true")
    herd.call("stop")
    with closing(sqlite3.connect(herd.home / "queue.db")) as database, database:
        database.execute("UPDATE specs SET spec = x'ff' WHERE id = 1")
    herd.call("resume")
    herd.wait(2)
    assert "damaged" in herd.job(1)["reason"]
    herd.call("cancel", 1)
    herd.call("retry", "1-2")


def test_a_full_disk_under_the_queue_only_delays_jobs(herd, small_disk):
    herd.env["GPUHERD_HOME"] = str(small_disk)
    herd.submit(gate("a"))
    herd.submit("echo ran >> runs", "--after", 1)
    herd.await_start("a")
    with pytest.raises(OSError), open(small_disk / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    assert "disk is full" in herd.call("submit", "--", "true", code=2).stderr
    with no_room_at_all(herd.pid()):
        herd.open_gate("a")
        herd.wait(1)
        assert "cannot" in herd.call("status").stderr and not (herd / "runs").exists()
    (small_disk / "filler").unlink()
    herd.wait(2)
    assert (herd / "runs").read_text() == "ran\n"


def test_too_few_descriptors_only_delay_jobs(herd):
    pid = herd.pid()
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(
        pid, resource.RLIMIT_NOFILE, (len(os.listdir(f"/proc/{pid}/fd")) + 2, limits[1])
    )
    job = herd.submit("true")
    until(lambda: "Too many open files" in (herd.job(job)["reason"] or ""))
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert herd.wait(job)[0]["attempts"] == 1


def test_every_job_runs_exactly_once_while_the_dispatcher_is_killed(herd):
    chance = random.Random(2)
    # A second job on a card finds its folder there, and fails.
    command = "mkdir $GPUHERD_DEVICES && echo $GPUHERD_JOB_ID >> runs"
    command += " && sleep 0.0{i} && rmdir $GPUHERD_DEVICES"
    commands = {"command": command, "sweep": {"i": {"from": 0, "to": 5}}}
    accepted = []
    with_kernels = range(0, KILLS, 5) if herd.ids[0] == "cpu0" else []
    for kill in range(KILLS):
        jobs = [commands]
        if kill in with_kernels:
            np.save(herd / f"{kill}.npy", np.full(1000, 16.0))
            jobs.append(sqrt_job(input=f"{kill}.npy", output=f"{kill}.npy"))
        pid = herd.json("status", *accepted[-1:])["dispatcher"]["pid"]
        submit = herd.start("submit", herd.job_file(jobs))
        time.sleep(chance.choice([0.005, 0.05, 0.4]) * chance.random())
        os.kill(pid, signal.SIGKILL)
        ids = submit.communicate()[0].split()
        assert len(ids) == 5 + len(jobs)
        accepted += ids[:6]
    assert len(herd.wait(f"1-{10 * KILLS}")) == len(accepted) + len(with_kernels)
    assert Counter((herd / "runs").read_text().split()) == Counter(accepted)
    assert all((np.load(herd / f"{kill}.npy") == 4).all() for kill in with_kernels)
    assert not list(herd.folder.glob(".gpuherd*"))
    print(f"{KILLS} kills, {len(accepted)} commands, each run once")
