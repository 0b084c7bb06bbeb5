"""Twenty minutes of every kind of work at once, to see whether anything grows."""

import os
import random
import signal
import socket
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from harness import KERNELS, Bench, Figures, mebibytes, require

SECONDS = 1200
SAMPLE_SECONDS = 5


class Load:
    """Each method is one client's round, and checks its results."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.chance = random.Random(1)

    def sweep(self) -> None:
        jobs: list[dict[str, object]] = [
            {
                "name": "steps",
                "command": "echo {i}; [ $(({i} % 10)) != 0 -o $GPUHERD_ATTEMPT = 2 ]",
                "sweep": {"i": {"from": 1, "to": 50}},
                "memory": "64MiB",
                "retries": 1,
            },
            {"command": "true", "after": "steps", "gpus": 2},
        ]
        self.bench.call("gpuherd", "run", self.bench.job_file(*jobs, name="sweep.json"))

    def endings(self) -> None:
        job = self.bench.call("gpuherd", "submit", "--gpus=0", "--", "sleep", 600).strip()
        require(self.bench.call("gpuherd", "run", "--", "echo", job).strip() == job, "echo")
        self.bench.call("gpuherd", "cancel", job)
        self.bench.call("sh", "-c", "gpuherd run --timeout 50ms -- sleep 600; test $? = 124")

    def kernels(self) -> None:
        count = self.chance.randrange(4_000_000)
        jobs: list[dict[str, object]] = [
            {"name": "roots", "kernel": "sqrt", "count": count, "output": "x.npy"},
            {
                "kernel": {"entry": "axpy", "opencl": str(KERNELS / "axpy.cl")},
                "args": [{"float32": 1}, {"in": "x.npy"}, {"in": "x.npy"}, {"out": "z.npy"}],
                "after": "roots",
            },
        ]
        self.bench.call("gpuherd", "run", self.bench.job_file(*jobs, name="kernels.json"))
        expected = 2 * np.sqrt(np.arange(count, dtype="float32"))
        require(np.array_equal(np.load(self.bench.folder / "z.npy"), expected), "axpy")

    def buffers(self) -> None:
        require(self.bench.call("example-square-roots") == "12\n", "the library's example")

    def onlookers(self) -> None:
        self.bench.call("gpuherd", "status")
        self.bench.call("gpuherd", "trace", "-o", "trace.json")
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(self.bench.folder / "home/socket"))
            client.send(self.chance.randbytes(self.chance.randrange(1, 40)))
        time.sleep(1)

    def worker_deaths(self) -> None:
        time.sleep(20)
        if pid := self.chance.choice(self.bench.status()["devices"])["worker_pid"]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def sample(bench: Bench, dispatcher: int) -> Figures:
    children = subprocess.run(["pgrep", "-P", str(dispatcher)], capture_output=True).stdout.split()
    files = [path for path in (bench.folder / "home").iterdir() if path.name.startswith("queue.db")]
    return {
        "the dispatcher's memory, MiB": mebibytes(dispatcher, "VmRSS"),
        "the dispatcher's descriptors": len(os.listdir(f"/proc/{dispatcher}/fd")),
        "its child processes": len(children),
        "their memory, MiB": sum(usage_of(int(child))[0] for child in children),
        "their descriptors": sum(usage_of(int(child))[1] for child in children),
        "the queue on disk, MiB": sum(path.stat().st_size for path in files) / 2**20,
    }


def usage_of(pid: int) -> tuple[float, int]:
    try:
        return mebibytes(pid, "VmRSS"), len(list(Path(f"/proc/{pid}/fd").iterdir()))
    except (OSError, StopIteration):
        return 0, 0  # It has just ended.


def mixed_load(bench: Bench) -> Figures:
    bench.env["CUDA_VISIBLE_DEVICES"] = ""
    # A short history, so that it is full within the first quarter.
    bench.restart("pthread pthread basic", history_jobs=2000)
    dispatcher = bench.status()["dispatcher"]["pid"]
    load = Load(bench)
    end = time.monotonic() + SECONDS
    rounds: Counter[str] = Counter()

    def repeat(client: Callable[[], None]) -> None:
        while time.monotonic() < end:
            client()
            rounds[client.__name__] += 1

    clients = (
        load.sweep,
        load.endings,
        load.kernels,
        load.buffers,
        load.onlookers,
        load.worker_deaths,
    )
    samples = []
    with ThreadPoolExecutor(len(clients)) as pool:
        running = [pool.submit(repeat, client) for client in clients]
        try:
            while time.monotonic() < end and not any(future.done() for future in running):
                samples.append(sample(bench, dispatcher))
                time.sleep(SAMPLE_SECONDS)
        finally:
            end = 0
        for future in running:
            future.result()
    require(bench.status()["dispatcher"]["pid"] == dispatcher, "the dispatcher was replaced")

    figures: Figures = {f"rounds of {name}": count for name, count in sorted(rounds.items())}
    quarter = len(samples) // 4
    for name in samples[0]:
        for number in range(4):
            part = samples[number * quarter : (number + 1) * quarter]
            figures[f"{name}: quarter {number + 1}"] = statistics.median(one[name] for one in part)
    return figures
