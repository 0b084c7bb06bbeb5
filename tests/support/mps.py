"""A fake MPS, and jobs that use it."""

import shutil
from pathlib import Path

from fake_machine import take_memory
from herd import SOURCE, until

CONTROL = "nvidia-cuda-mps-control"
# What CUDA does when it starts in that shell.
JOIN = (
    'if [ -d "$CUDA_MPS_PIPE_DIRECTORY/clients" ]; then'
    " touch $CUDA_MPS_PIPE_DIRECTORY/clients/$$ $(dirname $FAKE_MACHINE)/contexts/$$.client;"
    " echo Client $$ connected >> $CUDA_MPS_PIPE_DIRECTORY/server.log; fi"
)
# The same for a process of Python's.
JOIN_IN_PYTHON = """
    import os, pathlib, time
    def join():
        if folder := os.environ.get("CUDA_MPS_PIPE_DIRECTORY"):
            pathlib.Path(folder, "clients", str(os.getpid())).touch()
            with open(f"{folder}/server.log", "a") as log:
                print("Client connected", file=log)
        return bool(folder)
"""


def client(gib=1, load=0):
    """It notes in `seen.ID` the pid of each attempt, and its server."""
    note = 'echo $$ "${CUDA_MPS_PIPE_DIRECTORY:-none}" >> seen.$GPUHERD_JOB_ID'
    return f"{JOIN}; {take_memory(gib, load)}; {note}"


class FakeMps:
    def __init__(self, herd):
        self.herd = herd
        self.folder = herd / "mps-programs"
        self.folder.mkdir()
        shutil.copy(SOURCE / "tests/fakes/mps_control.py", self.folder / CONTROL)
        (self.folder / "journal").touch()
        herd.env["PATH"] = f"{self.folder}:{herd.env['PATH']}"

    def journal(self, verb):
        lines = map(str.split, (self.folder / "journal").read_text().splitlines())
        return [words[1:] for words in lines if words[0] == verb]

    def refuse(self, command):
        (self.folder / "refuse").write_text(command)

    def attempts(self, job):
        """The pid and the server's folder of each."""
        path = self.herd / f"seen.{job}"
        lines = map(str.split, path.read_text().splitlines() if path.exists() else [])
        return [(int(pid), None if folder == "none" else Path(folder)) for pid, folder in lines]

    def await_attempt(self, job, number=1):
        until(lambda: len(self.attempts(job)) >= number)
        return self.attempts(job)[number - 1]

    def await_end_of_servers(self):
        for daemon, folder, _ in self.journal("start"):
            until(lambda folder=folder: not Path(folder).exists())
            assert [daemon] in self.journal("quit")
