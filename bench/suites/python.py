"""Python functions, beside ProcessPoolExecutor, Ray's actors and Dask."""

import importlib.util
import json
import math
import sys
from functools import partial

from harness import PROGRAMS, SOURCE, Bench, Figures, in_turns, require, time_ms

DURABLE_CALLS = 20_000
ON_LOOPBACK = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up; exec "$@"',
    "-",
]


def through(bench: Bench, peer: str) -> Figures:
    bench.restart("pthread pthread")
    return bench.figures(*ON_LOOPBACK, sys.executable, SOURCE / "bench/python_calls.py", peer)


def durable(bench: Bench) -> Figures:
    bench.restart("pthread pthread")
    bench.call("gpuherd", "clean")
    (bench.folder / "empty.py").write_text("def same(i):\n    return i\n")
    sweep = {"i": {"from": 1, "to": DURABLE_CALLS}}
    jobs = bench.job_file({"call": "empty.py:same", "python": sys.executable, "sweep": sweep})
    milliseconds = time_ms(lambda: bench.call("gpuherd", "run", jobs))
    results = [
        job["result"] for job in json.loads(bench.call("gpuherd", "status", "--json"))["jobs"]
    ]
    require(results == list(range(1, DURABLE_CALLS + 1)), "the results of durable calls")
    return {"durable calls a second (target 5,000)": 1e3 * DURABLE_CALLS / milliseconds}


def named_model(bench: Bench) -> Figures:
    bench.restart("pthread pthread")
    return bench.figures(sys.executable, SOURCE / "bench/named_model.py")


def beside_peers(bench: Bench) -> Figures:
    if not all(map(importlib.util.find_spec, ("ray", "distributed"))):
        raise SystemExit(f"the peers are missing: {sys.executable} -m pip install ray distributed")
    bench.env.update(CUDA_VISIBLE_DEVICES="", PYTHONPATH=str(PROGRAMS / "python"))
    peers = ("gpuherd", "ProcessPoolExecutor", "Ray", "Dask")
    figures = in_turns(
        3,
        *(partial(through, bench, peer) for peer in peers),
        partial(durable, bench),
        partial(named_model, bench),
    )
    for name, peer, target in [
        ("round trip, us", "ProcessPoolExecutor", "at most 0.5"),
        ("map, calls a second", "ProcessPoolExecutor", "at least 30"),
        ("256 MiB there and back, ms", "Ray", "at most 0.5"),
        ("import to first result, ms", "Ray", "at most 0.25"),
    ]:
        ratio = figures[f"gpuherd: {name}"] / figures[f"{peer}: {name}"]
        figures[f"{name.partition(',')[0]}: gpuherd / {peer} (target {target})"] = ratio
    return figures


def resnet(bench: Bench) -> Figures:
    def run(way: str) -> Figures:
        bench.restart()
        return bench.figures(sys.executable, SOURCE / "bench/resnet.py", way)

    bench.env["PYTHONPATH"] = str(PROGRAMS / "python")
    figures = in_turns(2, *(partial(run, way) for way in ("loop", "pool", "calls")))
    expected = figures.pop("loop: the mean result")
    for way, target in (("pool", 1.01), ("calls", 1.10)):
        require(math.isclose(figures.pop(f"{way}: the mean result"), expected, rel_tol=1e-3), way)
        ratio = figures[f"{way}: a shard, ms"] / figures["loop: a shard, ms"]
        figures[f"{way} / loop (target {target})"] = ratio
    return figures
