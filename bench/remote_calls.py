"""An empty call and a large array on the host n1, through gpuherd, Ray or a bare ssh."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

LARGE = np.ones(256 << 20, np.uint8)


def same(value: Any) -> Any:
    return value


def median_seconds(repeats: int, work: Callable[[], object]) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def report(call: Callable[[Any], Any]) -> None:
    print(f"{sys.argv[1]}: empty call, us\t{1e6 * median_seconds(2000, lambda: call(0))}")
    large = 1e3 * median_seconds(3, lambda: call(LARGE))
    print(f"{sys.argv[1]}: 256 MiB there and back, ms\t{large}")


def through_gpuherd() -> None:
    import gpuherd

    with gpuherd.Executor(1, hosts="n1") as pool:
        report(lambda value: pool.submit(same, value).result())


def through_ray() -> None:
    import ray

    ray.init("auto", logging_level="error")
    remote = ray.remote(resources={"n1": 1})(same)
    report(lambda value: ray.get(remote.remote(value)))


def through_ssh() -> None:
    """The other end has all of it before it answers, as a call must."""
    echo = (
        f"import sys\nwhile data := sys.stdin.buffer.read({LARGE.size}):\n"
        "    sys.stdout.buffer.write(data); sys.stdout.flush()"
    )
    words = ["ssh", "n1", f"exec python3 -c 'print(flush=True)\n{echo}'"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ssh:
        to, back = ssh.stdin, ssh.stdout
        assert to and back
        while back.readline() != b"\n":
            pass

        def copy() -> None:
            to.write(LARGE.data)
            to.flush()
            back.read(LARGE.size)

        print(f"ssh: 256 MiB there and back, ms\t{1e3 * median_seconds(3, copy)}")


if __name__ == "__main__":
    {"gpuherd": through_gpuherd, "Ray": through_ray, "ssh": through_ssh}[sys.argv[1]]()
