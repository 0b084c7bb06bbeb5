"""Batches of 256 images from host memory through ResNet-50 in half precision."""

import statistics
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

import gpuherd
from resnet import load

BATCHES = 90
FIRST_TIMED = 20


def infer(batch: Any, model: Any = None) -> tuple[float, float]:
    import torch

    with torch.no_grad():
        scores = (model or gpuherd.state())(torch.from_numpy(batch).cuda())
        return scores.float().mean().item(), time.monotonic()


def timed(answers: Iterable[tuple[float, float]]) -> tuple[Any, float]:
    results, ends = zip(*answers, strict=True)
    return results, 1e3 * (ends[-1] - ends[FIRST_TIMED]) / (len(ends) - 1 - FIRST_TIMED)


def main() -> None:
    chance = np.random.default_rng(0)
    distinct = [chance.random((256, 3, 224, 224), np.float32).astype(np.half) for _ in range(3)]
    batches = distinct * (BATCHES // len(distinct))
    times: dict[str, list[float]] = {"loop": [], "pool": []}
    with gpuherd.Executor(1, initializer=load, memory="8GiB") as pool:
        ready = pool.submit(int)
        model = load()
        ready.result()
        for _ in range(2):
            expected, loop = timed(map(partial(infer, model=model), batches))
            results, pooled = timed(pool.map(infer, batches))
            if results != expected:
                raise SystemExit("the pool's results differ from the loop's")
            times["loop"].append(loop)
            times["pool"].append(pooled)
    for way, samples in times.items():
        print(f"{way}: a batch, ms\t{statistics.median(samples)}")


if __name__ == "__main__":
    main()
