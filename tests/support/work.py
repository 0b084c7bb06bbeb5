"""Functions for a pool's processes, which so need not import a test module and all that it does."""

import os
import signal
import time
from pathlib import Path


def same(value):
    return value


def device():
    return os.environ["GPUHERD_DEVICES"]


def count_run(name):
    """Returns how often that has been done."""
    with open(f"{name}.runs", "a") as runs:
        runs.write("x")
    return runs_of(name)


def runs_of(name):
    return Path(f"{name}.runs").stat().st_size


def held_at(name):
    """Like herd.gate."""
    Path(f"{name}.pid").write_text(str(os.getpid()))
    Path(f"{name}.started").touch()
    while not Path(name).exists():
        time.sleep(0.01)
    return device()


def die(times, name="die", how=signal.SIGKILL):
    if count_run(name) <= times:
        os.kill(os.getpid(), how)
    return "lived"


def fill(array, value):
    array[...] = value


def mapped_from(array):
    address = array.ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        first, last = (int(end, 16) for end in line.split()[0].split("-"))
        if first <= address < last:
            return line.split(maxsplit=5)[3:]


def fail_on(broken, how, value=None):
    """Fails at once on that device, as on a broken card, and takes a moment elsewhere."""
    count_run(device())
    if device() != broken:
        time.sleep(0.02)
        return value
    if how == "crash":
        os._exit(1)
    raise RuntimeError("CUDA error")
