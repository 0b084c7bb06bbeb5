"""Work on arrays in memory, on an NVIDIA GPU."""

import sys
import time
from functools import partial
from pathlib import Path

from harness import KERNELS, PROGRAMS, SOURCE, Bench, Figures, in_turns, mebibytes, named, require

CUPY = SOURCE / "bench/with_cupy.py"
FROM_PYTHON = SOURCE / "bench/python_kernels.py"


def offer_nvidia_opencl(bench: Bench) -> None:
    """Containers often have the driver without the file that announces it."""
    vendors = bench.folder / "vendors"
    vendors.mkdir()
    (vendors / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    (vendors / "pocl.icd").write_text(Path("/etc/OpenCL/vendors/pocl.icd").read_text())
    bench.env["OCL_ICD_VENDORS"] = str(vendors)


def cpu_ticks(pids: list[int]) -> int:
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(own[11]) + int(own[12]) for own in fields)


def idle_cost(bench: Bench) -> Figures:
    status = bench.status()
    pids = [status["dispatcher"]["pid"], *(device["worker_pid"] for device in status["devices"])]
    time.sleep(3)
    before = cpu_ticks(pids)
    time.sleep(5)
    return {
        "idle: CPU of dispatcher and workers in 5 s, ms": 10 * (cpu_ticks(pids) - before),
        "idle: dispatcher, MiB": mebibytes(pids[0], "VmRSS"),
    }


def square_roots(bench: Bench) -> Figures:
    offer_nvidia_opencl(bench)
    figures = bench.figures("bench-cuda-by-hand", "sqrt")

    def own(backend: str) -> Figures:
        return named(f"gpuherd, {backend}: ", bench.library("large", backend))

    by_hand_again = partial(bench.figures, "bench-cuda-by-hand", "sqrt-on-gpu")
    figures |= in_turns(3, by_hand_again, partial(own, "cuda")) | own("opencl")
    bench.restart()
    figures |= bench.figures(sys.executable, CUPY, "sqrt")
    by_hand = min(value for name, value in figures.items() if name.startswith("1 GiB: by hand"))
    cuda = figures["gpuherd, cuda: 1 GiB, ms"]
    return figures | {
        "resident: square root / copy (target 0.98)": figures["resident: square root, GB/s"]
        / figures["resident: device-to-device copy, GB/s"],
        "1 GiB: gpuherd / best by hand (target 1.03)": cuda / by_hand,
        "1 GiB: OpenCL / CUDA (target 2)": figures["gpuherd, opencl: 1 GiB, ms"] / cuda,
    }


def small_jobs(bench: Bench) -> Figures:
    offer_nvidia_opencl(bench)
    bench.env["PYTHONPATH"] = str(PROGRAMS / "python")
    figures = bench.figures("bench-cuda-by-hand", "small")
    sources = SOURCE / "kernels/square_root.cl", KERNELS / "axpy.cl"
    figures |= bench.figures("bench-opencl-by-hand", *sources)
    figures |= named("CUDA: ", bench.library("small", "cuda"))
    figures |= named("Python: ", bench.figures(sys.executable, FROM_PYTHON, KERNELS))
    figures |= idle_cost(bench)
    bench.restart()
    figures |= named("OpenCL: ", bench.library("small", "opencl"))

    def ratio(own: str, peer: str) -> float:
        return figures[own] / figures[peer]

    trip, users = "round trip, median, us", "a user's kernel pipelined, jobs/s"
    return figures | {
        "round trip / by hand (target 1.5)": ratio(f"CUDA: {trip}", f"by hand: {trip}"),
        "from Python / by hand (target 2)": ratio(f"Python: {trip}", f"by hand: {trip}"),
        "a user's kernel / by hand (target 1)": ratio(f"CUDA: {users}", f"by hand: {users}"),
        "a user's OpenCL kernel / by hand (target 0.9)": ratio(
            f"OpenCL: {users}", f"OpenCL by hand: {users}"
        ),
        "OpenCL / by hand (target 0.8)": ratio(
            "OpenCL: pipelined, jobs/s", "pipelined: OpenCL by hand, jobs/s"
        ),
    }


def mandelbrot(bench: Bench) -> Figures:
    offer_nvidia_opencl(bench)
    bench.restart(devices="all")
    on_gpu = partial(bench.library, "mandelbrot", "opencl", "0")
    on_both = partial(bench.library, "mandelbrot", "opencl")
    pairs = [(on_gpu(), on_both()) for _ in range(5)]
    alone, together = (
        sorted(side, key=lambda run: run["ms"])[2] for side in zip(*pairs, strict=True)
    )
    runs = {
        "by hand": bench.figures("bench-cuda-by-hand", "mandelbrot"),
        "gpuherd": bench.library("mandelbrot", "cuda", "0"),
        "gpuherd, OpenCL on the GPU": alone,
        "gpuherd, OpenCL on GPU and CPU": together,
        "gpuherd, OpenCL on the CPU": bench.library("mandelbrot-once", "opencl", "cpu0"),
        "CuPy RawKernel": bench.figures(sys.executable, CUPY, "mandelbrot", KERNELS),
    }
    require(len({run["checksum"] for run in runs.values()}) == 1, f"the pictures differ: {runs}")
    figures = {f"{name}, ms": run["ms"] for name, run in runs.items()}
    return figures | {
        "gpuherd / by hand (target 1.05)": runs["gpuherd"]["ms"] / runs["by hand"]["ms"]
    }
