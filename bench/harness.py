"""What the benchmark suites share."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[1]
PROGRAMS = SOURCE / "build/bin"
KERNELS = SOURCE / "configs/kernels"

Figures = dict[str, float]
Word = str | int | Path


def time_ms(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - start)


def median_ms(
    repeats: int, work: Callable[[], object], prepare: Callable[[], object] = lambda: None
) -> float:
    """After one run to warm up. Preparing is not timed."""
    times = []
    for _ in range(repeats + 1):
        prepare()
        times.append(time_ms(work))
    return statistics.median(times[1:])


def in_turns(rounds: int, *measurements: Callable[[], Figures]) -> Figures:
    """Medians over rounds, so that a machine whose speed drifts treats all alike."""
    samples: dict[str, list[float]] = {}
    for _ in range(rounds):
        for measure in measurements:
            for name, value in measure().items():
                samples.setdefault(name, []).append(value)
    return {name: statistics.median(values) for name, values in samples.items()}


def named(prefix: str, figures: Figures) -> Figures:
    return {prefix + name: value for name, value in figures.items()}


def mebibytes(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def require(condition: object, what: str) -> None:
    if not condition:
        raise SystemExit(f"wrong result: {what}")


class Bench:
    """A scratch folder with a dispatcher of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.env = {
            **os.environ,
            "GPUHERD_HOME": str(folder / "home"),
            "GPUHERD_ARBITER": str(folder / "arbiter"),
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
        }
        (folder / "home").mkdir()

    def call(self, *words: Word) -> str:
        result = subprocess.run(
            [str(word) for word in words],
            env=self.env,
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        require(result.returncode == 0, f"{words}: {result.stdout}{result.stderr}")
        return result.stdout

    def figures(self, *words: Word) -> Figures:
        return {
            name: float(value)
            for name, value in (line.split("\t") for line in self.call(*words).splitlines())
        }

    def library(self, part: str, backend: str, *devices: str) -> Figures:
        return self.figures("bench-through-library", part, backend, KERNELS, *devices)

    def restart(self, pocl_devices: str = "pthread", **settings: object) -> None:
        self.call("gpuherd", "stop", "--cancel")
        self.env["POCL_DEVICES"] = pocl_devices
        (self.folder / "home/settings.json").write_text(json.dumps(settings))

    def job_file(self, *jobs: dict[str, object], name: str = "jobs.json") -> str:
        (self.folder / name).write_text(json.dumps(jobs))
        return name

    def status(self) -> Any:
        return json.loads(self.call("gpuherd", "status", "--json"))
