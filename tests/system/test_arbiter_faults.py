"""Crashes of the arbiter and of dispatchers, and clients that misbehave."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from fake_machine import take_memory
from herd import BUILD, KILLS, gate, until
from wire import encode, frame, receive

JOIN, STATE, GET_MACHINE = range(3)
REFUSAL, WELCOME = range(2)
UNKNOWN = 3
PROTOCOL = 2


def connect(lab):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(60)
    client.connect(str(lab.arbiter / "socket"))
    return client


def refusal_of(client):
    while (reply := receive(client))[0] != REFUSAL:
        pass
    return reply.decode(errors="replace")


def test_jobs_go_on_without_the_arbiter_and_the_next_one_knows_their_cards(lab):
    first, second, third = lab.open(2)
    for user in (first, second):
        user.submit(gate("a"), "--name", "long")
        user.await_start("a")
    until(lambda: all(len(h) == 1 and h[0][1] == "long" for h in third.holders()))
    lab.kill_arbiter()
    first.kill_dispatcher()
    second.open_gate("a")
    second.wait()
    third.submit(gate("b"))
    third.submit("true")
    third.await_reason(1, "is down; no job gets a device")
    third.call("run", "--gpus", 0, "--", "true")
    lab.start_arbiter()
    third.await_start("b")
    third.await_reason(2, f"shared with user {first.uid}")
    assert "already running" in lab.keeper.call("arbiter", code=2).stderr
    # Its dispatcher is still down.
    first.open_gate("a")
    third.wait(2)


@pytest.mark.timeout(180 + KILLS)
def test_no_job_is_lost_or_repeated_and_no_card_granted_twice_while_all_are_killed(lab):
    users = lab.open(3)
    script = (
        f"card={lab.folder}/shared/$GPUHERD_DEVICES; mkdir $card || exit; "
        "echo $GPUHERD_JOB_ID >> runs; sleep 0.0$(($GPUHERD_JOB_ID % 9)); rmdir $card"
    )
    chance = random.Random(16)
    for _ in range(KILLS):
        for user in users:
            user.submit_sweep(script, 2)
        time.sleep(chance.uniform(0, 0.15))
        victim = chance.choice([None, *users])
        if victim:
            victim.kill_dispatcher()
        else:
            lab.kill_arbiter()
            lab.process = lab.keeper.start("arbiter")
    waits = [user.start("wait") for user in users]
    for user, wait in zip(users, waits, strict=True):
        wait.communicate()
        assert Counter(job["state"] for job in user.jobs("status")) == {"succeeded": 2 * KILLS}
        assert sorted(map(int, (user / "runs").read_text().split())) == [*range(1, 2 * KILLS + 1)]
    until(lambda: users[0].holders() == [[], [], []])
    assert not list((lab.arbiter / "state/grants").iterdir())


def test_a_stopped_dispatcher_loses_the_grant_that_it_does_not_take(lab):
    holder, sleeper, other = lab.open(1)
    holder.submit(gate("a"))
    holder.await_start("a")
    sleeper.await_reason(sleeper.submit(gate("b")), "is taken")
    pid = sleeper.pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        holder.open_gate("a")
        holder.wait()
        other.submit(gate("c"))
        other.await_start("c")
    finally:
        os.kill(pid, signal.SIGCONT)
    sleeper.await_reason(1, f"shared with user {other.uid}")
    other.open_gate("c")
    sleeper.await_start("b")
    assert "did not take a grant in time" in (sleeper.home / "dispatcher.log").read_text()


def test_nobody_else_can_suspend_or_rename_a_grant(lab):
    user, other, _ = lab.open(1)
    user.submit(gate("a"), "--name", "mine")
    user.await_start("a")
    until(lambda: user.holders() == [[(user.uid, "mine")]])
    (grant,) = (int(pipe.name) for pipe in (lab.arbiter / "state/grants").iterdir())
    with connect(lab) as client:
        client.sendall(frame(JOIN, PROTOCOL) + frame(STATE, 0, [], [(grant, "stolen", 0, 1, 1, 1)]))
        assert receive(client)[0] == WELCOME
        no_such_grant = encode([(grant, UNKNOWN)])
        while no_such_grant not in receive(client):
            pass
    other.await_reason(other.submit("true"), "is taken")
    assert user.holders() == [[(user.uid, "mine")]]
    assert other.call(lab.arbiter / "state/grants", program="ls", code=None).returncode != 0


def test_garbage_and_floods_cost_only_their_own_connections(lab):
    user, *_ = lab.open(1)
    wish_twice = ([0, 0], 0, 2)
    for message, complaint in [
        (b"\xff" * 9, "larger than the limit"),
        (frame(99), ""),
        (frame(STATE), "has not joined"),
        (frame(JOIN), "another version"),
        (frame(JOIN, PROTOCOL) + frame(STATE, 0, [wish_twice]), "wrong device"),
        (frame(JOIN, PROTOCOL) + frame(STATE, 0, [([0],)] * 17), "past the limits"),
    ]:
        with connect(lab) as client:
            client.sendall(message)
            assert complaint in refusal_of(client)

    silent = [connect(lab) for _ in range(32)]
    with connect(lab) as one_too_many:
        assert "32 connections" in refusal_of(one_too_many)
    for flooder in silent[:8]:
        flooder.setblocking(False)
        with suppress(BlockingIOError):
            flooder.send(frame(GET_MACHINE) * 100_000)
    user.run(*[{"command": "true"}] * 20)
    assert user.machine()["users"][0]["uid"] == user.uid
    for client in silent:
        client.close()


def test_a_grants_pipe_never_has_anything_with_which_its_holder_could_lock_it(lab):
    """splice() keeps a pipe locked while it waits to pass on what is in there."""
    user, *_ = lab.open(1)
    user.submit(f"{take_memory(1)}; {gate('a')}", "--memory", "2GiB")
    user.await_start("a")
    user.call("suspend", 1)
    (path,) = (lab.arbiter / "state/grants").iterdir()
    pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    full, unread = socket.socketpair()
    full.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            full.send(bytes(4096))
    full.setblocking(True)
    os.set_blocking(pipe, True)
    script = f"import os; os.splice({pipe}, {full.fileno()}, 1)"
    with full, unread:
        splicer = subprocess.Popen([sys.executable, "-c", script], pass_fds=[pipe, full.fileno()])
        os.close(pipe)
        try:
            until(lambda: "pipe" in Path(f"/proc/{splicer.pid}/wchan").read_text())
            user.call("release", 1)
            until(lambda: not user.job(1)["suspended"])
            assert "pipe" in Path(f"/proc/{splicer.pid}/wchan").read_text()
            user.call("usage")
        finally:
            splicer.kill()
            splicer.wait()


def test_a_step_of_the_clock_is_charged_to_nobody_and_costs_no_history(herd):
    shift = herd / "shift"
    preload = {"LD_PRELOAD": str(BUILD / "fakes/libfake_clock.so"), "FAKE_CLOCK": str(shift)}
    if "sanitize" in os.environ.get("CXXFLAGS", ""):
        pytest.skip("a sanitizer must be the first library")
    herd.start("arbiter", env=preload)
    until(lambda: herd.call("usage", code=None).returncode == 0)
    herd.run({"name": "before", "command": "sleep 0.2"})
    herd.submit(gate("a"))
    herd.await_start("a")
    for days in (1000, 0):
        herd.call("usage")
        (herd / "part").write_text(str(days * 86400))
        (herd / "part").replace(shift)
        (user,) = herd.json("usage")["users"]
    assert user["gpu_hours"] < 0.1 and "before" in [entry["name"] for entry in user["names"]]
