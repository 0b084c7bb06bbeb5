"""A user's project in git, beside a herd's own folder."""

import subprocess
import textwrap

from herd import gate

FROZEN = ("--snapshot", "--held")


class Project:
    def __init__(self, herd, root=None):
        self.herd = herd
        self.root = root or herd / "project"
        self.root.mkdir(parents=True)

    def __truediv__(self, name):
        return self.root / name

    def write(self, name, text):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_text(textwrap.dedent(text))

    def read(self, name):
        return (self / name).read_text()

    def git(self, *words):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.run(
            ["git", *author, *words], cwd=self.root, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(self, **files):
        """An underscore in a name stands for its last dot."""
        if not (self / ".git").exists():
            self.git("init", "--initial-branch=main")
        for name, text in files.items():
            self.write(".".join(name.rsplit("_", 1)), text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=change")
        return self.git("rev-parse", "HEAD")

    def call(self, *words, **options):
        return self.herd.call(*words, **{"cwd": self.root, **options})

    def jobs(self, *words, **options):
        return self.herd.jobs(*words, **{"cwd": self.root, **options})

    def submit(self, script, *options):
        return self.herd.submit(script, *options, cwd=self.root)

    def run(self, script, *options, code=0):
        """In the background, so that it has a log. Returns its report."""
        return self.herd.wait(self.submit(script, *options), code=code)[0]

    def release(self, job, code=0):
        """Returns its log."""
        self.call("release", job)
        self.herd.wait(job, code=code)
        return self.call("logs", job).stdout


def outside_gate(herd):
    return f"(cd {herd.folder}; {gate('a')})"
