"""Kernels with a grid, and steps whose arrays stay on the devices."""

import filecmp
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from harness import KERNELS, SOURCE, Bench, Figures, in_turns, median_ms, named, require
from suites.memory import CUPY

PERIODIC = {"cube": "a periodic 3-D stencil", "flow": "the lattice Boltzmann example"}


def _write_plate(bench: Bench, side: int) -> None:
    np.save(bench.folder / "start.npy", np.random.default_rng().random((side, side), np.float32))


def _stencil_ms(
    bench: Bench, kernel: dict[str, object], side: int, output: str, repeats: int, **keys: object
) -> float:
    """A hundred steps, from start.npy to a file."""
    arguments = [{"in": "t", "halo": 1}, {"out": "u"}, {"int32": side}]
    step = {"kernel": kernel | {"block": [32, 8]}, "grid": [side, side], "args": arguments}
    jobs = bench.job_file(
        {
            "arrays": {"t": "start.npy", "u": {"like": "t"}},
            "steps": [step, {"swap": ["t", "u"]}],
            "repeat": 100,
            "save": {"t": output},
            **keys,
        }
    )
    clear = partial((bench.folder / output).unlink, missing_ok=True)
    return median_ms(repeats, lambda: bench.call("gpuherd", "run", jobs), clear)


def _beside_by_hand(bench: Bench, part: str) -> tuple[Figures, Figures]:
    by_hand, own = bench.figures("bench-cuda-by-hand", part), bench.library(part, "cuda", "0")
    for name in own:
        require("checksum" not in name or own[name] == by_hand[name], f"{part}: {own}, {by_hand}")
    return by_hand, own


def on_gpu(bench: Bench) -> Figures:
    # CuPy does not flush its file either.
    bench.restart(fsync=False)
    _write_plate(bench, 8192)
    heat: dict[str, object] = {"entry": "heat", "cuda": str(KERNELS / "heat.cu")}
    own = _stencil_ms(bench, heat, 8192, "own.npy", 7, devices=0)
    cupy = bench.figures(sys.executable, CUPY, "heat", KERNELS)["ms"]
    ends = (np.load(bench.folder / name) for name in ("own.npy", "cupy.npy"))
    require(np.array_equal(*ends), "the plates differ")
    figures = {
        "100 steps on 8,192², file to file: gpuherd, ms": own,
        "100 steps on 8,192², file to file: CuPy, ms": cupy,
        "100 steps: gpuherd / CuPy (target 1.0)": own / cupy,
    }

    def compare(what: str, unit: str, own: float, by_hand: float, target: float) -> None:
        figures[f"{what}: gpuherd, {unit}"] = own
        figures[f"{what}: by hand, {unit}"] = by_hand
        figures[f"{what}: gpuherd / by hand (target {target})"] = own / by_hand

    by_hand, ours = _beside_by_hand(bench, "heat")
    for side, target in ((8192, 1.05), (512, 1.2)):
        compare(
            f"a further step on {side:,}²", "us", ours[f"{side} us"], by_hand[f"{side} us"], target
        )
    by_hand, ours = _beside_by_hand(bench, "periodic")
    for name, what in PERIODIC.items():
        compare(f"a further step of {what}", "us", ours[f"{name} us"], by_hand[f"{name} us"], 1.05)
    by_hand, ours = _beside_by_hand(bench, "matmul")
    compare("matrix product of 8,192²", "ms", ours["ms"], by_hand["ms"], 1.05)
    return figures


def on_pocl(bench: Bench) -> Figures:
    bench.env["CUDA_VISIBLE_DEVICES"] = ""
    bench.restart("basic basic")
    _write_plate(bench, 512)
    kernel: dict[str, object] = {
        "entry": "costly",
        "opencl": str(SOURCE / "bench/costly_stencil.cl"),
    }

    def measure(name: str, devices: str) -> Figures:
        return {name: _stencil_ms(bench, kernel, 512, f"{name}.npy", 1, devices=devices)}

    runs = in_turns(3, partial(measure, "one", "cpu0"), partial(measure, "two", "all"))
    same = filecmp.cmp(bench.folder / "one.npy", bench.folder / "two.npy", shallow=False)
    require(same, "the plates differ")

    def further_steps(name: str, *devices: str) -> Figures:
        return named(name, bench.library("periodic-small", "opencl", *devices))

    def side_by_side() -> Figures:
        """The limit: two cores may share their units, or the way to memory."""
        with ThreadPoolExecutor() as threads:
            other = threads.submit(further_steps, "", "cpu1")
            own = further_steps("beside ", "cpu0")
            other.result()
        return own

    alone, together = partial(further_steps, "one ", "cpu0"), partial(further_steps, "two ")
    runs |= in_turns(3, alone, together, side_by_side)
    periodic = {}
    for name, what in PERIODIC.items():
        require(runs[f"one {name} checksum"] == runs[f"two {name} checksum"], f"{what} differs")
        one, two = runs[f"one {name} us"], runs[f"two {name} us"]
        periodic[f"a further step of {what}: on one, us"] = one
        periodic[f"a further step of {what}: speed-up (target 1.7)"] = one / two
        periodic[f"a further step of {what}: limit"] = 2 * one / runs[f"beside {name} us"]
    return periodic | {
        "a costly stencil on one single-threaded device, ms": runs["one"],
        "on two, ms": runs["two"],
        "speed-up (target 1.8)": runs["one"] / runs["two"],
    }
