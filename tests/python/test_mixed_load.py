"""Pools, calls and commands compete for the devices, while things are cancelled and killed."""

import contextlib
import os
import random
import signal

import pytest

import gpuherd
from herd import KILLS, is_alive, sqrt_job, until

# Each process locks a file for its device, and keeps the lock until it ends.
ALONE = """
    import fcntl, os

    def lock():
        global held
        held = open(os.environ["GPUHERD_DEVICES"], "w")
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            open("overbooked", "w")
        print(os.getpid(), os.getppid(), file=open("started", "a"))

    def same(n):
        return n
"""


def kill_the_latest(herd, which):
    started = (herd / "started").read_text().split("\n")
    if len(started) > 1 and is_alive(pid := int(started[-2].split()[which])):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.on_every_machine
@pytest.mark.several_devices
def test_no_device_is_booked_twice_and_all_work_ends(inside, monkeypatch):
    monkeypatch.syspath_prepend((inside / inside.write("alone.py", ALONE)).parent)
    alone = __import__("alone")
    (inside / "started").touch()
    chance, queue, futures, expected = random.Random(13), gpuherd.Queue(), [], {}

    def submit_calls():
        job = {"call": "alone:same", "init": "alone:lock", "env": {"KIND": chance.randrange(2)}}
        job |= {"priority": chance.randrange(3), "sweep": {"n": range(30)}}
        expected.update(zip(queue.submit(job), range(30), strict=True))

    command = {"command": 'flock -n "$GPUHERD_DEVICES" true || touch overbooked', "priority": 1}
    with gpuherd.Executor(initializer=alone.lock, retries=100, priority=1) as pool:
        acts = [
            submit_calls,
            submit_calls,
            lambda: futures.extend(pool.submit(alone.same, n) for n in range(30)),
            lambda: queue.submit(command),
            lambda: inside.ids[0] != "cpu0" or queue.submit(sqrt_job(count=9)),
            lambda: queue.cancel(chance.sample(list(expected), 10)),
            lambda: queue.wait(chance.choice(list(expected))),
            lambda: [inside.call(verb, inside.ids[0]) for verb in ("pause", "resume")],
            lambda: kill_the_latest(inside, chance.randrange(2)),
            inside.kill_dispatcher,
        ]
        submit_calls()
        for _ in range(4 * KILLS):
            chance.choice(acts)()
        assert [future.result() for future in futures] == [n % 30 for n in range(len(futures))]
    queue.wait()
    ended = queue.status(list(expected))
    assert all(job["result"] == expected[job["id"]] for job in ended if job["state"] == "succeeded")
    assert sum(job["state"] in ("failed", "lost") for job in ended) <= KILLS
    assert not (inside / "overbooked").exists()
    inside.call("pause")
    until(lambda: not any(device["reserved_bytes"] for device in inside.devices()))
