"""Batches over hosts that are namespaces of this machine, and the cost of `bind`."""

import json
import sys
import time
from typing import Any

from harness import PROGRAMS, SOURCE, Bench, Figures, median_ms, require
from suites.memory import offer_nvidia_opencl

sys.path.append(str(SOURCE / "tests/support"))
from hosts import Hosts  # noqa: E402

DEVICES = [1, 2, 3, 4]
# Notes each rank's own CPU time. Its dispatcher is no child of it, and does not count.
TIMED = 'TIMEFORMAT="%U %S"; { time "$@" 2>&3; } 3>&2 2>"cpu.$OMPI_COMM_WORLD_RANK"'


def run_batch(bench: Bench, hosts: Hosts, size: int, command: list[str]) -> tuple[float, float]:
    """Seconds from the first start to the last end, and of the whole launcher."""
    file = bench.job_file({"command": command, "sweep": {"i": {"from": 1, "to": size}}})
    words = hosts.launch("openmpi", 1, f"bash timed {PROGRAMS}/gpuherd cluster --json {file}")
    start = time.perf_counter()
    jobs: Any = json.loads(bench.call(*words))["jobs"]
    whole = time.perf_counter() - start
    require(len(jobs) == size, "the batch is incomplete")
    return max(job["finished_at"] for job in jobs) - min(job["started_at"] for job in jobs), whole


def four_hosts(bench: Bench) -> Figures:
    bench.env["CUDA_VISIBLE_DEVICES"] = ""
    (bench.folder / "timed").write_text(TIMED)
    hosts = Hosts(bench.folder, DEVICES)
    try:
        hosts.create()
        work, whole = run_batch(bench, hosts, 2000, ["sleep", "0.05"])
        empty, _ = run_batch(bench, hosts, 20_000, ["true"])
        head_seconds = sum(map(float, (bench.folder / "cpu.0").read_text().split()))
    finally:
        hosts.remove()
    ideal = 2000 * 0.05 / sum(DEVICES)
    return {
        "2,000 jobs of 50 ms: first start to last end / ideal (target 1.10)": work / ideal,
        "2,000 jobs of 50 ms: the whole mpirun / ideal": whole / ideal,
        "empty jobs, all hosts sharing this machine's cores, jobs/s": 20_000 / empty,
        "rank 0, CPU per job, us": 1e6 * head_seconds / 20_000,
        "rank 0 saturates at, jobs/s": 20_000 / head_seconds,
    }


def bind(bench: Bench) -> Figures:
    offer_nvidia_opencl(bench)
    bench.env.update(MPI_LOCALRANKID="0", MPI_LOCALNRANKS="1")
    return {
        "gpuherd bind -- true, ms (target 100)": median_ms(
            11, lambda: bench.call("gpuherd", "bind", "--", "true")
        )
    }
