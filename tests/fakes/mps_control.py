#!/usr/bin/env python3
"""Stands in for nvidia-cuda-mps-control, and answers as that of driver 580 does.

Its daemon is also its server. A process becomes a client by leaving a file named by its pid in the
folder `clients`, and a line in the server's log. Beside this script, `journal` gets the commands
that change something, and a file `refuse` names a command that is to fail.
"""

import fcntl
import os
import signal
import sys
import time
from pathlib import Path

here = Path(sys.argv[0]).parent
folder = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent"))
pid_file = folder / "nvidia-cuda-mps-control.pid"
words = sys.argv[1:] or sys.stdin.read().split()


def lives(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def note(*what):
    with open(here / "journal", "a") as journal:
        print(*what, file=journal)


if (here / "refuse").exists() and (here / "refuse").read_text() == words[0]:
    sys.exit("a fake refusal")
if words == ["-d"]:
    (folder / "clients").mkdir()
    (folder / "server.log").touch()
    if (daemon := os.fork()) == 0:
        os.setsid()
        os.closerange(0, 3)
        signal.pause()
    pid_file.write_text(str(daemon))
    note("start", daemon, folder, os.environ.get("CUDA_VISIBLE_DEVICES"))
    sys.exit()
if not pid_file.exists() or not lives(server := int(pid_file.read_text())):
    sys.exit("Cannot find MPS control daemon process")

try:
    fcntl.flock(os.open(pid_file, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    sys.exit("Cannot send command to MPS control daemon process")
time.sleep(0.01)

if words == ["ps"]:
    print("PID       ID        SERVER         DEVICE                    NAMESPACE      COMMAND")
    for number, client in enumerate(filter(lives, os.listdir(folder / "clients"))):
        print(f"{client:9} {number:<9} {server:<14} GPU-11111111-1111-1111    4026531836     sh")
elif words[0] == "get_server_status":
    print("FAULT" if (folder / "fault").exists() else "ACTIVE")
elif words[0] == "terminate_client":
    note("terminate", words[2], "alive" if lives(words[2]) else "dead")
    print(0)
elif words == ["quit"]:
    note("quit", server)
    pid_file.unlink()
    os.kill(server, signal.SIGTERM)
else:
    print("Invalid command")
