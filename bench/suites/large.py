"""Very large requests, and what other clients notice of them."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Bench, Figures, Word, mebibytes, named, require, time_ms

JOBS = 1_000_000
CHAIN = 10_000


def beside(bench: Bench, *request: Word) -> Figures:
    """Times `status`, and a job from its `run` to its end, again and again during the request."""
    status, job = [], []
    with ThreadPoolExecutor() as pool:
        whole = pool.submit(time_ms, lambda: bench.call("gpuherd", *request))
        while not whole.done():
            status.append(time_ms(lambda: bench.call("gpuherd", "status")))
            job.append(time_ms(lambda: bench.call("gpuherd", "run", "--gpus", 0, "--", "true")))
            time.sleep(0.02)
    return {
        "s": whole.result() / 1e3,
        "slowest status, ms": max(status),
        "slowest job, ms": max(job),
    }


def million(bench: Bench) -> Figures:
    bench.env["CUDA_VISIBLE_DEVICES"] = ""
    bench.restart("basic", history_jobs=2 * JOBS)
    bench.call("gpuherd", "pause", "cpu0")
    sweep = bench.job_file(
        {"name": "many", "command": ["true", "{i}"], "sweep": {"i": {"from": 1, "to": JOBS}}}
    )
    figures = named("submit: ", beside(bench, "submit", sweep))
    figures |= named("cancel: ", beside(bench, "cancel", "many"))
    figures |= named("retry: ", beside(bench, "retry", "many"))
    bench.call("gpuherd", "cancel", "many")
    figures |= named("clean: ", beside(bench, "clean", "many"))
    require(all(job["name"] == "true" for job in bench.status()["jobs"]), "jobs are left")
    return figures | chain(bench)


def chain(bench: Bench) -> Figures:
    bench.call("gpuherd", "stop")
    shutil.rmtree(bench.folder / "home")
    bench.call("gpuherd", "pause")
    step = "gpuherd submit --name step"
    script = f"{step} -- true; for i in $(seq {CHAIN - 1}); do {step} --after step -- true; done"
    seconds = time_ms(lambda: bench.call("sh", "-ec", script)) / 1e3
    pid = json.loads(bench.call("gpuherd", "status", "--json", 1))["dispatcher"]["pid"]
    return {
        f"{CHAIN:,} of submit --name step --after step, s": seconds,
        "the dispatcher's peak memory then, MiB": mebibytes(pid, "VmHWM"),
    }


def crashes(bench: Bench) -> Figures:
    bench.env["TMPDIR"] = "/dev/shm"
    return bench.figures("bench-crashes")
