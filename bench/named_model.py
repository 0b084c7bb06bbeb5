"""1,000 calls of a function that names a model of 100 MB, through a pool and in a plain loop."""

import time
from collections.abc import Callable, Iterable

import numpy as np

import gpuherd

CALLS = 1000
loads = 0


class Model:
    def __init__(self) -> None:
        self.layers = list(map(np.random.default_rng(0).random, [125_000] * 100))

    def __setstate__(self, state: dict[str, object]) -> None:
        global loads
        loads += 1
        vars(self).update(state)


model = Model()


def predict(item: int) -> float:
    return float(model.layers[item % 100][item])


def report(way: str, run: Callable[[], Iterable[float]]) -> None:
    start = time.perf_counter()
    results = list(run())
    print(f"a named model, {way}, ms\t{1e3 * (time.perf_counter() - start)}")
    assert results == list(map(predict, range(CALLS)))


with gpuherd.Executor(1) as pool:
    pool.submit(abs, 0).result()
    report("by map", lambda: pool.map(predict, range(CALLS)))
    report("by submit", lambda: [pool.submit(predict, item).result() for item in range(CALLS)])
    print(f"a named model, times sent\t{pool.submit(lambda: loads).result()}")
