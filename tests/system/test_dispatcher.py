import json
import os
import random
import resource
import shutil
import stat
import subprocess

import pytest

from herd import is_alive, until
from wire import connect, frame


def test_clients_that_start_at_once_get_the_same_dispatcher(herd):
    herd.env["GPUHERD_HOME"] = str(herd / ("long" * 40))
    clients = [herd.start("status", "--json") for _ in range(8)]
    assert (
        len({json.loads(client.communicate()[0])["dispatcher"]["pid"] for client in clients}) == 1
    )


def test_serve_runs_in_the_foreground_on_the_devices_it_is_given(herd):
    server = herd.start("serve", "--devices", f"{herd.ids[2]},0")
    until((herd.home / "socket").exists)
    assert herd.pid() == server.pid and [device["id"] for device in herd.devices()] == [
        herd.ids[0],
        herd.ids[2],
    ]
    assert "already running" in herd.call("serve", code=2).stderr
    herd.call("stop")
    assert server.wait() == 0


@pytest.mark.parametrize("why", ["idle", "folder removed"])
def test_a_dispatcher_leaves_when_nobody_needs_it(herd, why):
    herd.configure(idle_exit="200ms" if why == "idle" else "1h")
    pid = herd.pid()
    if why != "idle":
        shutil.rmtree(herd.home)
    until(lambda: not is_alive(pid))


def test_a_bad_setting_is_named(herd):
    herd.configure(jobs_per_devices=2)
    assert 'did you mean "jobs_per_device"' in herd.call("status", code=2).stderr


def test_garbage_and_idle_clients_cost_only_their_own_connections(herd):
    pid = herd.pid()
    descriptors = len(os.listdir(f"/proc/{pid}/fd"))
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    clients = [connect(herd) for _ in range(1000)]
    chance = random.Random(3)
    hello = frame(0, 1)
    for client in clients[:300]:
        body = chance.randbytes(chance.randrange(40))
        # Not 11 or 18, which are valid ways to stop it.
        kind = chance.choice([*range(11), *range(12, 18), 99])
        client.send(chance.choice([body, hello[:7], hello + frame(kind, body)]))
    herd.call("resume")
    assert herd.call("run", "--", "echo", "alive").stdout == "alive\n" and herd.pid() == pid
    for client in clients:
        client.close()
    until(lambda: len(os.listdir(f"/proc/{pid}/fd")) <= descriptors + 2)


def test_another_user_can_neither_connect_nor_read(herd):
    if os.geteuid() != 0:
        pytest.skip("needs root, to become another user")
    herd.run({"command": "echo secret"}, umask=0)
    for path in [herd.home, *herd.home.rglob("*")]:
        assert path.name == "settings.json" or stat.S_IMODE(path.stat().st_mode) & 0o77 == 0, path

    # The open folder stands for a home that the other user can find their way to.
    def as_nobody(*words):
        return subprocess.run(words, user=65534, cwd=herd.home, capture_output=True, text=True)

    assert "Permission denied" in as_nobody("cat", "logs/1.log", "queue.db").stderr
    greet = (
        "import socket; s = socket.socket(socket.AF_UNIX); s.connect('socket'); print(s.recv(1))"
    )
    assert "Permission denied" in as_nobody("/usr/bin/python3", "-c", greet).stderr
    herd.home.chmod(0o777)
    (herd.home / "socket").chmod(0o777)
    assert as_nobody("/usr/bin/python3", "-c", greet).stdout == "b''\n"


def test_the_dispatchers_log_is_set_aside_whenever_it_is_large(herd):
    herd.pid()
    log = herd.home / "dispatcher.log"
    os.truncate(log, 5 << 20)
    with connect(herd) as client:
        client.send(frame(99))
        assert b"damaged" in client.recv(1000)
    assert len(log.read_text().splitlines()) == 1
    assert (herd.home / "dispatcher.log.old").stat().st_size == 5 << 20
