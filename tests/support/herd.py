"""A gpuherd of a test's own: its folder, its dispatcher and its devices."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUHERD_TEST_BUILD", SOURCE / "build"))
GPUHERD = str(BUILD / "bin/gpuherd")
PACKAGE = BUILD / "bin/python"
HAS_GPU = shutil.which("nvidia-smi") is not None
GIB = 1 << 30
# How often the stress tests kill; the figures in the docs come from 1000.
KILLS = int(os.environ.get("GPUHERD_TEST_KILLS", "25"))
# Longer than a test may take. No longer, because the clean-up after a failure waits for it.
LONG_GRACE = "200s"


def until(condition, seconds=60):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def running(program, pids):
    """Those of the processes that run this program. Any of them may end meanwhile."""
    found = []
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            if program in Path(f"/proc/{pid}/comm").read_text() and is_alive(pid):
                found.append(int(pid))
    return found


def signal_all(pids, number):
    """The end of one of them may end the others."""
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def proc_status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field + ":"))


@contextmanager
def no_room_at_all(dispatcher):
    """On a disk that is merely full, the queue still has the room of its write-ahead log."""
    before = resource.prlimit(dispatcher, resource.RLIMIT_FSIZE)
    resource.prlimit(dispatcher, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(dispatcher, resource.RLIMIT_FSIZE, before)


def random_bits(count, dtype="float32"):
    return np.frombuffer(
        np.random.default_rng(count).bytes(count * np.dtype(dtype).itemsize), dtype
    )


def assert_same_bits(actual, expected):
    """Any NaN stands for any other."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{expected.dtype.itemsize}"
    same = (actual.view(bits) == expected.view(bits)) | (np.isnan(actual) & np.isnan(expected))
    assert same.all()


def sqrt_job(**keys):
    return {
        "kernel": "sqrt",
        "input": None if "count" in keys else "x.npy",
        "output": "y.npy",
        **keys,
    }


def gate(name):
    """A shell command that makes NAME.started, then waits for the file NAME."""
    return f"echo $$ > {name}.pid; touch {name}.started; until [ -e {name} ]; do sleep 0.02; done"


class Herd:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.home.mkdir()
        self.children = []
        self.cards = []
        self.backend = "opencl"
        self.avoids_cuda = False
        (folder / "vendors").mkdir()
        pocl = os.environ.get("GPUHERD_TEST_POCL", "/etc/OpenCL/vendors/pocl.icd")
        shutil.copy(pocl, folder / "vendors/pocl.icd")
        self.env = {
            **os.environ,
            "PATH": f"{BUILD / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "GPUHERD_HOME": str(self.home),
            "GPUHERD_ARBITER": str(folder / "arbiter"),
            "OCL_ICD_VENDORS": str(folder / "vendors"),
            "POCL_DEVICES": "pthread pthread basic",
        }
        self.env.pop("OCL_ICD_FILENAMES", None)
        self.ids = ["cpu0", "cpu1", "cpu2"]
        if HAS_GPU:
            self.use_fake_drivers()
        self.configure()

    def use_fake_drivers(self):
        """They have no cards until a FakeMachine gives them some."""
        libraries = self / "lib"
        if not libraries.exists():
            libraries.mkdir()
            for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
                (libraries / name).symlink_to(BUILD / "fakes/libfake_drivers.so")
        (self / "machine.json").write_text("{}")
        self.env.update(LD_LIBRARY_PATH=str(libraries), FAKE_MACHINE=str(self / "machine.json"))
        for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
            self.env.pop(name, None)

    def use_gpu(self, cuda=True):
        self.env["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
        self.env["POCL_DEVICES"] = "pthread"
        (self / "vendors/nvidia.icd").write_text("libnvidia-opencl.so.1\n")
        self.backend = "cuda" if cuda else "opencl"
        self.avoids_cuda = not cuda

    def __truediv__(self, name):
        return self.folder / name

    def configure(self, **settings):
        (self.home / "settings.json").write_text(json.dumps({"idle_exit": "2m", **settings}))

    def start(self, *words, env=None, program=GPUHERD, **options):
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.folder,
            **options,
        }
        words = [word if isinstance(word, bytes) else str(word) for word in words]
        process = subprocess.Popen(
            [program, *words], env={**self.env, **(env or {})}, errors="surrogateescape", **options
        )
        self.children.append(process)
        return process

    def call(self, *words, code=0, input="", **options):
        process = self.start(*words, stdin=subprocess.PIPE, **options)
        out, err = process.communicate(input)
        self.children.remove(process)
        assert code in (None, process.returncode), f"{process.returncode}: {out}{err}"
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def write(self, name, text):
        (self / name).write_text(textwrap.dedent(text))
        return name

    def start_script(self, text, *words, **options):
        script = self.write("script.py", text)
        env = {"PYTHONPATH": str(PACKAGE)}
        return self.start(script, *words, program=sys.executable, env=env, **options)

    def run_script(self, text, *words, code=0):
        """As a user's program, whose functions are in __main__."""
        script = self.write("script.py", text)
        env = {"PYTHONPATH": str(PACKAGE)}
        return self.call(script, *words, program=sys.executable, env=env, code=code)

    def json(self, command, *words, **options):
        return json.loads(self.call(command, "--json", *words, **options).stdout)

    def jobs(self, *words, **options):
        return self.json(*words, **options)["jobs"]

    def job_file(self, jobs, name="jobs.json"):
        if self.avoids_cuda:
            jobs = {"defaults": {"backend": "opencl"}, "jobs": jobs}
        (self / name).write_text(json.dumps(jobs))
        return name

    def run(self, *jobs, **options):
        return self.json("run", self.job_file(list(jobs)), **options)["jobs"]

    def refusal(self, *jobs):
        return self.call("run", self.job_file(list(jobs)), code=2).stderr

    def submit(self, script, *options, **keywords):
        return int(self.call("submit", *options, "--", "sh", "-c", script, **keywords).stdout)

    def submit_sweep(self, script, count, *options):
        """Over {i}, from 1."""
        sweep = {"name": "sweep", "command": script, "sweep": {"i": {"from": 1, "to": count}}}
        self.call("submit", *options, self.job_file([sweep]))

    def wait(self, *jobs, code=0):
        return self.json("wait", *jobs, code=code)["jobs"]

    def await_reason(self, job, text):
        until(lambda: text in (self.job(job)["reason"] or ""))

    def job(self, job):
        return self.json("status", job)["jobs"][0]

    def devices(self):
        return self.json("status")["devices"]

    def pid(self):
        return self.json("status")["dispatcher"]["pid"]

    def kill_dispatcher(self):
        pid = self.pid()
        os.kill(pid, signal.SIGKILL)
        until(lambda: not is_alive(pid))

    def await_start(self, name):
        """Returns the pid of the gate's shell."""
        until((self / f"{name}.started").exists)
        return int((self / f"{name}.pid").read_text())

    def await_files(self, *names):
        """Unlike any request, this cannot wake a dispatcher that is stuck."""
        until(lambda: all((self / name).exists() for name in names))

    def open_gate(self, name):
        (self / name).touch()

    def await_rows(self):
        """Until some rows of a kernel job are done. Returns the status that shows it."""

        def status_with_rows():
            status = self.json("status")
            running = [job for job in status["jobs"] if job["state"] == "running"]
            return any(job["shares"] for job in running) and status

        return until(status_with_rows)

    def close(self):
        for child in self.children:
            child.kill()
            child.wait()
        self.call("stop", "--cancel", code=None)
