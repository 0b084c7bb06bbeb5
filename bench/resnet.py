"""Shards of 1,024 images through ResNet-50 in half precision: resnet.py loop|pool|calls"""

import statistics
import sys
import time
from typing import Any

import gpuherd

SHARDS = range(60)
# Those before it include loading the model and cuDNN's choice of kernels.
FIRST_TIMED = 10


def load() -> Any:
    import torch
    import torchvision

    torch.manual_seed(0)
    return torchvision.models.resnet50().cuda().half().eval()


def shard(i: int, model: Any = None) -> tuple[float, float]:
    """Its result, and when it was done."""
    import torch

    model = model or gpuherd.state()
    torch.manual_seed(i)
    with torch.no_grad():
        batches = (torch.randn(256, 3, 224, 224, device="cuda", dtype=torch.half) for _ in range(4))
        return sum(model(batch).float().mean().item() for batch in batches), time.monotonic()


def run(way: str) -> list[Any]:
    if way == "loop":
        model = load()
        return [shard(i, model) for i in SHARDS]
    if way == "pool":
        with gpuherd.Executor(1, initializer=load) as pool:
            return list(pool.map(shard, SHARDS))
    queue = gpuherd.Queue()
    job = {"call": f"{__file__}:shard", "init": f"{__file__}:load", "python": sys.executable}
    return queue.results(queue.submit({**job, "devices": "0", "sweep": {"i": SHARDS}}))


if __name__ == "__main__":
    results, ends = zip(*run(sys.argv[1]), strict=True)
    each = (ends[-1] - ends[FIRST_TIMED]) / (len(ends) - 1 - FIRST_TIMED)
    print(f"{sys.argv[1]}: a shard, ms\t{1e3 * each}")
    print(f"{sys.argv[1]}: the mean result\t{statistics.fmean(results)}")
