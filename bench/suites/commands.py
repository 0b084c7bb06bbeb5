"""Short commands on two devices, beside xargs, task-spooler and GNU parallel."""

import json
import shutil
from collections.abc import Callable
from functools import partial

from harness import Bench, Figures, in_turns, mebibytes, time_ms

RUNS = 2000


def sweep(bench: Bench, size: int) -> str:
    return bench.job_file(
        {"command": ["/bin/true", "{i}"], "sweep": {"i": {"from": 1, "to": size}}}
    )


def latency_ms(bench: Bench, command: str) -> float:
    """Python's own way of starting a process would be half of the figure."""
    bench.call("hyperfine", "-N", "--warmup=5", "--runs=100", "--export-json=times.json", command)
    return 1e3 * float(
        json.loads((bench.folder / "times.json").read_text())["results"][0]["median"]
    )


def throughput(bench: Bench) -> Figures:
    (bench.folder / "numbers").write_text("".join(f"{i}\n" for i in range(RUNS)))
    spool = "for i in $(cat numbers); do tsp -n /bin/true $i; done; tsp -w; tsp -C"

    def batch(name: str, *words: str) -> Callable[[], Figures]:
        return lambda: {f"2,000 runs: {name}, ms": time_ms(lambda: bench.call(*words))}

    def single(name: str, command: str) -> Callable[[], Figures]:
        return lambda: {f"one run: {name}, ms": latency_ms(bench, command)}

    xargs = batch("xargs -P2", "xargs", "-a", "numbers", "-P2", "-n1", "/bin/true")
    parallel = batch("GNU parallel", "parallel", "-j2", "-a", "numbers", "/bin/true")
    return (
        in_turns(9, single("tsp -f", "tsp -f true"), single("gpuherd", "gpuherd run -- true"))
        | in_turns(9, xargs, batch("gpuherd", "gpuherd", "run", sweep(bench, RUNS)))
        | in_turns(1, batch("task-spooler", "sh", "-c", spool), parallel)
    )


def without_fsync(bench: Bench) -> Figures:
    bench.restart("pthread pthread", fsync=False)
    jobs = sweep(bench, RUNS)

    def ratio() -> Figures:
        xargs = time_ms(lambda: bench.call("xargs", "-a", "numbers", "-P2", "-n1", "/bin/true"))
        own = time_ms(lambda: bench.call("gpuherd", "run", jobs))
        return {"2,000 runs without fsync: gpuherd / xargs (target 1.25)": own / xargs}

    return in_turns(9, ratio)


def scale(bench: Bench, size: int) -> Figures:
    bench.call("gpuherd", "stop")
    shutil.rmtree(bench.folder / "home")
    bench.call("gpuherd", "pause")
    jobs = sweep(bench, size)
    accept = time_ms(lambda: bench.call("gpuherd", "submit", jobs))
    status = latency_ms(bench, "gpuherd status")
    return {
        f"{size:,} jobs: submit, ms": accept,
        f"{size:,} jobs: status, ms": status,
        f"{size:,} jobs: the dispatcher's peak memory, MiB": mebibytes(
            bench.status()["dispatcher"]["pid"], "VmHWM"
        ),
    }


def beside_peers(bench: Bench) -> Figures:
    missing = [tool for tool in ("tsp", "parallel", "hyperfine") if not shutil.which(tool)]
    if missing:
        raise SystemExit(
            f"{', '.join(missing)} not found: apt-get install task-spooler parallel hyperfine"
        )
    folder = str(bench.folder)
    bench.env.update(
        CUDA_VISIBLE_DEVICES="", TS_SOCKET=f"{folder}/tsp", TS_SLOTS="2", TMPDIR=folder
    )
    bench.restart("pthread pthread")
    try:
        figures = throughput(bench)
    finally:
        bench.call("tsp", "-K")
    figures |= without_fsync(bench)
    figures |= in_turns(7, *(partial(scale, bench, size) for size in (100, 10_000, 100_000)))
    return figures | {
        "2,000 runs: gpuherd / xargs (target 2)": figures["2,000 runs: gpuherd, ms"]
        / figures["2,000 runs: xargs -P2, ms"],
        "one run: gpuherd / tsp (target 2)": figures["one run: gpuherd, ms"]
        / figures["one run: tsp -f, ms"],
        "submit: 100,000 / 10,000 (target 10)": figures["100,000 jobs: submit, ms"]
        / figures["10,000 jobs: submit, ms"],
    }
