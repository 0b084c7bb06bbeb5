#!/usr/bin/env python3
"""Stands in for ssh: runs the command on this machine, with the variables in the file HOST.json.

With FLAKY_SSH, a seed, the link delays its bytes and breaks anywhere. What was on its way to the
host at the break still arrives, after the next link may have begun.

If the file `hold` is there, one link breaks with its first message on the way. That arrives once
there is a file `deliver`, and the file `answer` then has what the agent began to say.
"""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

*_, host, command = sys.argv
folder = Path(sys.argv[0]).parent
env = {**os.environ, **json.loads((folder / f"{host}.json").read_text())}
if (folder / "hold").exists():
    (folder / "hold").unlink()
    if os.fork() == 0:
        os.setsid()
        agent = subprocess.Popen(["sh", "-c", command], env=env, stdin=-1, stdout=-1, bufsize=0)
        os.write(1, agent.stdout.readline())
        message = os.read(0, 4096)
        socket.socket(fileno=0).shutdown(socket.SHUT_RDWR)
        while folder.exists() and not (folder / "deliver").exists():
            time.sleep(0.02)
        agent.stdin.write(message)
        (folder / "heard").write_bytes(agent.stdout.read(1))
        (folder / "heard").rename(folder / "answer")
    sys.exit()
if "FLAKY_SSH" not in os.environ:
    os.execvpe("sh", ["sh", "-c", command], env)

with open(folder / "links", "a") as links:
    links.write(".")
    chance = random.Random(f"{os.environ['FLAKY_SSH']} {links.tell()}")
agent = subprocess.Popen(["sh", "-c", command], env=env, stdin=-1, stdout=-1, bufsize=0)
left = chance.randrange(1000, 150_000)
lateness = chance.uniform(0, 0.6)


def copy(source, target, is_to_host):
    global left
    while left > 0 and (data := os.read(source, 4096)):
        time.sleep(chance.choice([0, 0, 0, 0.02]))
        left -= len(data)
        if left <= 0 and not is_to_host:
            data = data[: len(data) // 2]
        elif left <= 0:
            link.shutdown(socket.SHUT_RDWR)
            time.sleep(lateness)
        with contextlib.suppress(OSError):
            os.write(target, data)
    ended.set()


link, ended = socket.socket(fileno=0), threading.Event()
for ends in ((0, agent.stdin.fileno(), True), (agent.stdout.fileno(), 1, False)):
    threading.Thread(target=copy, args=ends, daemon=True).start()
ended.wait()
with contextlib.suppress(OSError):
    link.shutdown(socket.SHUT_RDWR)
time.sleep(lateness + 0.1)
