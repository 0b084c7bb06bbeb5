"""Sweeps of small PyTorch runs on one card, beside the best that can be had by hand."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness import PROGRAMS, SOURCE, Bench, Figures, require
from stepping import RUNS, open_board

STEPPING = [sys.executable, str(SOURCE / "bench/stepping.py")]
# The numbers of runs that are tried by hand.
DEPTHS = {"mlp": (8, 12, 16), "resnet18": (4, 8, 16), "resnet50": (1, 2, 4)}


@contextmanager
def new_board(bench: Bench, working: int) -> Iterator[memoryview]:
    (bench.folder / "board").unlink(missing_ok=True)
    (bench.folder / "board").write_bytes(bytes(4 * (2 + RUNS)))
    board = open_board(bench.folder)
    board[0] = working
    try:
        yield board
    finally:
        board[0] = -1


def steps_a_second(board: memoryview, seconds: float) -> float:
    time.sleep(0.3)
    before, start = sum(board[2:]), time.perf_counter()
    time.sleep(seconds)
    return (sum(board[2:]) - before) / (time.perf_counter() - start)


def by_hand(bench: Bench, env: dict[str, str]) -> Figures:
    best = dict.fromkeys(DEPTHS, 0.0)
    with new_board(bench, 0) as board:
        runs = []
        for number in range(RUNS - 1):
            models = [model for model, depths in DEPTHS.items() if number < max(depths)]
            words = [*STEPPING, str(number), *models]
            runs.append(subprocess.Popen(words, cwd=bench.folder, env=env, stdout=subprocess.PIPE))
        require(all(run.stdout and run.stdout.readline() for run in runs), "a run has failed")
        for board[1], (model, depths) in enumerate(DEPTHS.items()):
            for board[0] in depths:
                best[model] = max(best[model], steps_a_second(board, 1.2))
    for run in runs:
        run.wait()
    return best


@contextmanager
def mps_by_hand(bench: Bench) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        env = {**bench.env, "CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        subprocess.run(["nvidia-cuda-mps-control", "-d"], env=env, check=True)
        try:
            yield env
        finally:
            subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", env=env, check=True)


def packed(bench: Bench, model: str, options: list[str]) -> Figures:
    def jobs() -> list[dict[str, object]]:
        return [job for job in bench.status()["jobs"] if job["id"] >= first]

    with new_board(bench, RUNS) as board:
        start = time.monotonic()
        terms = [*options, "--devices=0", f"--name={model}{options[0]}", f"--sweep=i=0..{RUNS - 1}"]
        first = int(
            bench.call("gpuherd", "submit", *terms, "--", *STEPPING, "{i}", model).split()[0]
        )
        while True:
            time.sleep(0.25)
            now = jobs()
            depth = sum(job["state"] == "running" for job in now)
            require(time.monotonic() < start + 70, f"{model} is not packed: {now}")
            if all(board[2 : 2 + depth]) and (depth > 1 or "idle time" in str(now[1]["reason"])):
                break
        seconds = time.monotonic() - start
        rate = steps_a_second(board, 2)
    bench.call("gpuherd", "wait", f"{first}-{first + RUNS - 1}")
    require(all(job["attempts"] == 1 and not job["warnings"] for job in jobs()), f"{jobs()}")
    bits = {bench.call("gpuherd", "logs", first + number) for number in range(depth)}
    require(len(bits) == 1, f"packed runs differ from the one that ran alone: {bits}")
    return {
        "steps a second": rate,
        "runs on the card": depth,
        "until packed, s (target 60)": seconds,
    }


def sweeps(bench: Bench, options: list[str], best: Figures) -> Figures:
    figures: Figures = {}
    for model, rate in best.items():
        own = packed(bench, model, options)
        own |= {"by hand": rate, "ratio (target 0.9)": own["steps a second"] / rate}
        figures |= {f"{model}: {name}": value for name, value in own.items()}
    return figures


def in_turns(bench: Bench) -> Figures:
    bench.env["OMP_NUM_THREADS"] = "1"
    return sweeps(bench, ["--memory", "auto"], by_hand(bench, bench.env))


def under_mps(bench: Bench) -> Figures:
    bench.env["OMP_NUM_THREADS"] = "1"
    with mps_by_hand(bench) as env:
        best = by_hand(bench, env)
    return sweeps(bench, ["--mps"], best)


def feeding(bench: Bench) -> Figures:
    bench.env["PYTHONPATH"] = str(PROGRAMS / "python")
    figures = bench.figures(sys.executable, SOURCE / "bench/feeding.py")
    ratio = figures["pool: a batch, ms"] / figures["loop: a batch, ms"]
    return figures | {"pool / loop (target 0.9)": ratio}
