"""How well one job is spread over devices."""

from harness import Bench, Figures, require


def simulated(bench: Bench) -> Figures:
    return bench.figures("bench-simulated")


def on_pocl(bench: Bench) -> Figures:
    bench.env["CUDA_VISIBLE_DEVICES"] = ""
    bench.restart("basic basic")
    one = bench.library("mandelbrot-small", "opencl", "cpu0")
    two = bench.library("mandelbrot-small", "opencl")
    require(one["checksum"] == two["checksum"], "the pictures differ")
    return {
        "Mandelbrot on one single-threaded device, ms": one["ms"],
        "Mandelbrot on two, ms": two["ms"],
        "speed-up (target 1.8)": one["ms"] / two["ms"],
    }
