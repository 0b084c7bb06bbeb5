"""Hosts behind a real sshd, which are namespaces of this machine. Needs root."""

import importlib
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import PROGRAMS, SOURCE, Bench, Figures, time_ms

sys.path.append(str(SOURCE / "tests/support"))
CARDS = {"login": 1, "n1": 2, "n2": 3, "n3": 4}


def calls(campus: Any, peer: str) -> Figures:
    script = SOURCE / "bench/remote_calls.py"
    lines = campus.tool(sys.executable, script, peer, env={"PYTHONPATH": str(PROGRAMS / "python")})
    return {name: float(value) for name, value in (line.split("\t") for line in lines.splitlines())}


def start_ray(campus: Any) -> None:
    ray = Path(sys.executable).with_name("ray")
    campus.env["RAY_TMPDIR"] = "/var/tmp"
    campus.tool(ray, "get-auth-token", "--generate")
    usual = ["start", "--num-cpus=1", "--object-store-memory=1500000000", "--disable-usage-stats"]
    campus.tool(ray, *usual, "--head", "--node-ip-address=10.77.0.1", "--include-dashboard=false")
    campus.tool(ray, *usual, "--address=10.77.0.1:6379", '--resources={"n1":1}', host="n1")


def measure(campus: Any) -> Figures:
    for name, count in CARDS.items():
        campus.give_cards(name, count)
    first = "gpuherd hosts add n1 && gpuherd run --hosts n1 -- true"
    figures = {
        "from `hosts add` to a first result, ms (target 2,000)": time_ms(
            lambda: campus.tool("sh", "-c", first)
        )
    }
    campus.call("hosts", "add", "n2", "n3")
    jobs = campus.jobs(
        "run",
        campus.job_file([{"command": ["sleep", "0.05"], "sweep": {"i": {"from": 1, "to": 2000}}}]),
    )
    work = max(job["finished_at"] for job in jobs) - min(job["started_at"] for job in jobs)
    figures["2,000 jobs of 50 ms / ideal (target 1.08)"] = work / (
        2000 * 0.05 / sum(CARDS.values())
    )
    figures |= calls(campus, "gpuherd") | calls(campus, "ssh")
    start_ray(campus)
    figures |= calls(campus, "Ray")
    for name, peer, target in [
        ("empty call, us", "Ray", 0.5),
        ("256 MiB there and back, ms", "ssh", 1.2),
    ]:
        figures[f"{name.partition(',')[0]}: gpuherd / {peer} (target {target})"] = (
            figures[f"gpuherd: {name}"] / figures[f"{peer}: {name}"]
        )
    return figures


def over_ssh(_: Bench) -> Figures:
    if not Path(sys.executable).with_name("ray").exists():
        raise SystemExit(f"the peer is missing: {sys.executable} -m pip install ray")
    # It is the tests' own, and has no types.
    make = importlib.import_module("campus").Campus
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        campus = make(Path(folder))
        try:
            return measure(campus)
        finally:
            campus.close()


def simulated(bench: Bench) -> Figures:
    return bench.figures("bench-nodes")
