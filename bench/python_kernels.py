"""Round trips of small kernel jobs from Python. Usage: KERNEL_FOLDER"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gpuherd
from harness import require

TRIPS = 20_000


def report(name: str, work: Callable[[], object]) -> None:
    times = np.empty(TRIPS)
    for trip in range(TRIPS):
        start = time.perf_counter()
        work()
        times[trip] = time.perf_counter() - start
    print(f"{name}, median, us\t{1e6 * np.median(times)}")
    print(f"{name}, p99, us\t{1e6 * np.percentile(times, 99)}")


def main() -> None:
    x = np.random.default_rng().random(1024, np.float32)
    y = np.empty_like(x)
    report("round trip", lambda: gpuherd.sqrt(x, out=y))
    require((y == np.sqrt(x)).all(), "square roots from Python")
    axpy = gpuherd.Kernel("axpy", *(Path(sys.argv[1], f"axpy.{end}") for end in ("cu", "cl")))
    one = np.float32(1)
    report("round trip of a user's kernel", lambda: axpy(one, x, x, out=y))
    require((y == 2 * x).all(), "axpy from Python")


if __name__ == "__main__":
    main()
