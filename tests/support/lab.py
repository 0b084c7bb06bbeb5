"""A shared machine: an arbiter and three users, each with a real uid, on the same fake cards."""

import json
import os
import shutil
import signal
import subprocess

from fake_machine import FakeMachine, card
from herd import BUILD, Herd, until

ARBITER_UID, *USER_UIDS = range(61000, 61004)
# The build folder may lie where only its owner can go.
PROGRAMS = [
    "",
    "-arbiter",
    "-checkpoint",
    "-dispatcher",
    "-keeper",
    "-monitor",
    "-top",
    "-warden",
    "-worker",
]


class Member(Herd):
    def __init__(self, lab, uid):
        (lab.folder / str(uid)).mkdir()
        super().__init__(lab.folder / str(uid))
        self.lab, self.uid = lab, uid
        self.env.update(
            PATH=f"{lab.folder / 'bin'}:/usr/bin:/bin",
            HOME=str(self.folder),
            GPUHERD_ARBITER=str(lab.arbiter),
            LD_LIBRARY_PATH=str(lab.folder / "lib"),
            FAKE_MACHINE=str(lab.folder / "machine.json"),
        )
        subprocess.run(["chown", "-R", f"{uid}:{uid}", self.folder], check=True)

    def start(self, *words, program=None, **options):
        program = program or str(self.lab.folder / "bin/gpuherd")
        identity = {"user": self.uid, "group": self.uid, "extra_groups": []}
        return super().start(*words, program=program, **identity, **options)

    def machine(self):
        return self.json("status", "--all-users")

    def holders(self):
        """(uid, name) for each device."""
        return [
            [(holder["uid"], holder["name"]) for holder in device["holders"]]
            for device in self.machine()["devices"]
        ]


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.arbiter = folder / "arbiter"
        self.process = None
        folder.chmod(0o755)
        (folder / "bin").mkdir()
        for name in PROGRAMS:
            shutil.copy(BUILD / f"bin/gpuherd{name}", folder / "bin")
        self.fake = FakeMachine(Herd(folder))
        for library in (folder / "lib").iterdir():
            library.unlink()
            shutil.copy(BUILD / "fakes/libfake_drivers.so", library)
        for name in ("contexts", "shared"):
            (folder / name).mkdir(exist_ok=True)
            (folder / name).chmod(0o777)
        self.keeper = Member(self, ARBITER_UID)
        self.users = [Member(self, uid) for uid in USER_UIDS]
        self.arbiter.mkdir()
        os.chown(self.arbiter, ARBITER_UID, ARBITER_UID)

    def open(self, cards, **settings):
        """With no cards, the CPU devices are shared."""
        self.fake.update(*(card(bus + 1) for bus in range(cards)))
        (self.arbiter / "settings.json").write_text(json.dumps(settings))
        self.start_arbiter()
        return self.users

    def start_arbiter(self):
        self.process = self.keeper.start("arbiter")
        until(lambda: self.keeper.call("usage", code=None).returncode == 0)

    def kill_arbiter(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        self.process.communicate()
        self.keeper.children.remove(self.process)

    def close(self):
        for member in [*self.users, self.keeper]:
            member.close()
