"""How well one job is spread over devices."""

from harness import Bench, Figures, in_turns, named, require


def simulated(bench: Bench) -> Figures:
    return bench.figures("bench-simulated")


def on_pocl(bench: Bench) -> Figures:
    bench.env["CUDA_VISIBLE_DEVICES"] = ""
    bench.restart("basic basic")
    runs = in_turns(
        3,
        lambda: named("one ", bench.library("mandelbrot-small", "opencl", "cpu0")),
        lambda: named("two ", bench.library("mandelbrot-small", "opencl")),
    )
    require(runs["one checksum"] == runs["two checksum"], "the pictures differ")
    return {
        "Mandelbrot on one single-threaded device, ms": runs["one ms"],
        "Mandelbrot on two, ms": runs["two ms"],
        "speed-up (target 1.8)": runs["one ms"] / runs["two ms"],
    }
