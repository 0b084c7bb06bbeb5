"""What a call costs through one pool of two warm processes: python_calls.py PEER

Ray and Dask open ports, so bench/run.py starts this in a network namespace.
"""

import concurrent.futures
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Pool = tuple[Callable[[Any], Any], Callable[[range], list[Any]]]


def same(value: Any) -> Any:
    return value


@contextmanager
def through(executor: concurrent.futures.Executor) -> Iterator[Pool]:
    with executor:
        yield (
            lambda value: executor.submit(same, value).result(),
            lambda values: list(executor.map(same, values)),
        )


def gpuherd_pool() -> Any:
    import gpuherd

    return through(gpuherd.Executor(2))


def process_pool() -> Any:
    return through(concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")))


@contextmanager
def dask_pool() -> Iterator[Pool]:
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:

        def call(value: Any) -> Any:
            sent = value if isinstance(value, int) else client.scatter(value, hash=False)
            return client.submit(same, sent, pure=False).result()

        yield call, lambda values: client.gather(client.map(same, values, pure=False))


@contextmanager
def ray_actors() -> Iterator[Pool]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    class Actor:
        def same(self, value: Any) -> Any:
            return value

    ray.init(
        num_cpus=2,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        object_store_memory=3 << 30,
    )
    actors = [ray.remote(Actor).remote() for _ in range(2)]
    yield (
        lambda value: ray.get(actors[0].same.remote(value)),
        lambda values: ray.get([actors[value % 2].same.remote(value) for value in values]),
    )
    ray.shutdown()


# With the length of a map. The peers' rates do not depend on it, and they would take minutes.
PEERS: dict[str, tuple[Callable[[], Any], int]] = {
    "gpuherd": (gpuherd_pool, 200_000),
    "ProcessPoolExecutor": (process_pool, 10_000),
    "Ray": (ray_actors, 5_000),
    "Dask": (dask_pool, 1_000),
}


def median_seconds(repeats: int, work: Callable[[], object]) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(peer: str) -> Iterator[tuple[str, float]]:
    make, calls = PEERS[peer]
    start = time.perf_counter()
    with make() as (call, call_many):
        assert call(1) == 1
        yield "import to first result, ms", 1e3 * (time.perf_counter() - start)
        assert call_many(range(calls)) == list(range(calls))
        yield "round trip, us", 1e6 * median_seconds(calls // 10, lambda: call(0))
        yield "map, calls a second", calls / median_seconds(3, lambda: call_many(range(calls)))

        import numpy as np

        array = np.random.default_rng(0).random(1 << 25)
        assert np.array_equal(call(array), array)
        yield "256 MiB there and back, ms", 1e3 * median_seconds(5, lambda: call(array))


if __name__ == "__main__":
    for name, value in measure(sys.argv[1]):
        print(f"{sys.argv[1]}: {name}\t{value}")
