"""A shared machine: fair shares, the arbiter's cost, and on a GPU preemption and learned memory."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from harness import Bench, Figures, in_turns, require, time_ms
from suites.commands import RUNS, sweep

TRAIN = [sys.executable, str(Path(__file__).parents[1] / "train.py")]


@contextmanager
def arbiter(bench: Bench) -> Iterator[None]:
    socket = Path(bench.env["GPUHERD_ARBITER"]) / "socket"
    with subprocess.Popen(["gpuherd", "arbiter"], env=bench.env, stderr=subprocess.DEVNULL) as own:
        try:
            await_file(socket)
            yield
        finally:
            own.terminate()
    socket.unlink()


def await_file(path: Path) -> None:
    deadline = time.monotonic() + 120
    while not path.exists():
        require(time.monotonic() < deadline, f"{path.name} appears")
        time.sleep(0.005)


def simulated(bench: Bench) -> Figures:
    return bench.figures("bench-simulated", "lab")


def short_commands(bench: Bench) -> Figures:
    bench.env["CUDA_VISIBLE_DEVICES"] = ""
    bench.restart("pthread pthread")
    jobs = sweep(bench, RUNS)

    def batch(name: str) -> Figures:
        bench.call("gpuherd", "run", "--", "true")
        return {name: time_ms(lambda: bench.call("gpuherd", "run", jobs))}

    def shared() -> Figures:
        with arbiter(bench):
            return batch("2,000 runs with the arbiter, ms")

    figures = in_turns(15, partial(batch, "2,000 runs without, ms"), shared)
    ratio = figures["2,000 runs with the arbiter, ms"] / figures["2,000 runs without, ms"]
    return figures | {"with / without (target 1.15)": ratio}


def jobs_of(bench: Bench, *words: str) -> list[Any]:
    return list(json.loads(bench.call("gpuherd", *words, "--json"))["jobs"])


def preemption(bench: Bench) -> Figures:
    """On one card. The bare checkpoint is the driver's two calls, from a process that is ready."""
    run = [*TRAIN, "--gib=16", "--steps=4000"]
    bare = json.loads(bench.call(*run, "--time-checkpoint"))
    (bench.folder / "started").unlink()
    job = bench.call("gpuherd", "submit", "--devices=0", "--preemptible", "--", *run).strip()
    await_file(bench.folder / "started")
    (urgent,) = json.loads(
        bench.call("gpuherd", "run", "--json", "--devices=0", "--priority=1", "--", "true")
    )["jobs"]
    (long,) = jobs_of(bench, "wait", job)
    require(long["attempts"] == 1 and not long["warnings"], "the run was suspended")
    require(long["finished_at"] > urgent["finished_at"], "the urgent job came in between")
    undisturbed = json.loads(bench.call(*run))
    require(json.loads(bench.call("gpuherd", "logs", job)) == undisturbed, "the same result")
    wait = urgent["started_at"] - urgent["submitted_at"]
    return {
        "the bare checkpoint, s": bare["seconds"],
        "the urgent job's start, s": wait,
        "the difference, s (target 1)": wait - bare["seconds"],
    }
