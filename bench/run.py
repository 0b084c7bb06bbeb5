#!/usr/bin/env python3
"""Measures gpuherd beside its peers and the hardware's ceilings. Run scripts/test first."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import Bench, Figures
from suites import (
    balance,
    cluster,
    code,
    commands,
    files,
    hosts,
    large,
    memory,
    packing,
    python,
    sharing,
    soak,
    steps,
    tables,
)

SUITES: dict[str, Callable[[Bench], Figures]] = {
    "memory": memory.square_roots,
    "small": memory.small_jobs,
    "files": files.square_roots,
    "kernels": memory.mandelbrot,
    "steps": steps.on_gpu,
    "bind": cluster.bind,
    "resnet": python.resnet,
    "preemption": sharing.preemption,
    "auto": packing.in_turns,
    "mps": packing.under_mps,
    "feeding": packing.feeding,
    "python": python.beside_peers,
    "simulated": balance.simulated,
    "balance": balance.on_pocl,
    "team": steps.on_pocl,
    "commands": commands.beside_peers,
    "code": code.recording,
    "lab": sharing.simulated,
    "arbiter": sharing.short_commands,
    "tables": tables.in_and_out,
    "million": large.million,
    "crashes": large.crashes,
    "cluster": cluster.four_hosts,
    "hosts": hosts.over_ssh,
    "nodes": hosts.simulated,
    "soak": soak.mixed_load,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="+", choices=SUITES, help="the first eleven need an NVIDIA GPU"
    )
    parser.add_argument("--json", type=Path, help="add the figures to this file")
    parser.add_argument("--scratch", type=Path, help="a folder with 25 GiB free, for `files`")
    options = parser.parse_args()
    results = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    for suite in options.suites:
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            bench = Bench(Path(folder))
            try:
                results[suite] = {
                    name: round(value, 3) for name, value in SUITES[suite](bench).items()
                }
            finally:
                bench.restart()
        print(
            suite,
            *(f"  {name:<66}{value:>14,.3f}" for name, value in results[suite].items()),
            sep="\n",
            flush=True,
        )
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
