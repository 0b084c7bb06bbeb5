"""Square roots from file to file, on an NVIDIA GPU: to the disk, and to the page cache."""

import os
import sys

import numpy as np

from harness import Bench, Figures, mebibytes, median_ms, require
from suites.memory import offer_nvidia_opencl

GIB_OF_FLOATS = 1 << 28
NUMPY_SCRIPT = "import numpy as np; np.sqrt(np.fromfile('x.f32', 'float32')).tofile('y.f32')"


def square_roots(bench: Bench) -> Figures:
    offer_nvidia_opencl(bench)
    x = np.random.default_rng().random(GIB_OF_FLOATS, np.float32)
    expected = np.sqrt(x)
    output = bench.folder / "y.f32"

    def write_input(gibibytes: int) -> None:
        with open(bench.folder / "x.f32", "wb") as file:
            for _ in range(gibibytes):
                x.tofile(file)
        os.sync()

    def clear() -> None:
        output.unlink(missing_ok=True)

    def clear_and_stop() -> None:
        clear()
        bench.call("gpuherd", "stop")

    def gpuherd(repeats: int, cold: bool = False, **keys: object) -> float:
        jobs = bench.job_file({"kernel": "sqrt", "input": "x.f32", "output": "y.f32", **keys})
        time = median_ms(
            repeats, lambda: bench.call("gpuherd", "run", jobs), clear_and_stop if cold else clear
        )
        for part in np.memmap(output, "float32", "r").reshape(-1, GIB_OF_FLOATS):
            require((part == expected).all(), "square roots from file to file")
        return time

    def peak_memory() -> float:
        return mebibytes(bench.status()["devices"][0]["worker_pid"], "VmHWM")

    write_input(1)
    copy_and_flush = ("sh", "-c", "cp x.f32 y.f32 && sync y.f32")
    figures = {
        "1 GiB: cp and sync, ms": median_ms(3, lambda: bench.call(*copy_and_flush), clear),
        "1 GiB: gpuherd with fsync, ms": gpuherd(3),
    }
    bench.restart(fsync=False)
    figures |= {
        "1 GiB: cp, ms": median_ms(7, lambda: bench.call("cp", "x.f32", "y.f32"), clear),
        "1 GiB: gpuherd, ms": gpuherd(7),
        "1 GiB: the worker's peak memory, MiB": peak_memory(),
        "1 GiB: gpuherd, OpenCL, ms": gpuherd(5, backend="opencl"),
        "1 GiB: NumPy script, ms": median_ms(
            1, lambda: bench.call(sys.executable, "-c", NUMPY_SCRIPT), clear
        ),
        "1 GiB: gpuherd from a cold start, ms": gpuherd(3, cold=True),
    }
    bench.restart(devices="all", fsync=False)
    figures["1 GiB: gpuherd, GPU and CPU together, ms"] = gpuherd(5)
    figures["1 GiB: gpuherd, CPU alone, ms"] = gpuherd(5, devices="cpu0")
    bench.restart(fsync=False)
    write_input(10)
    figures["10 GiB: gpuherd, ms"] = gpuherd(3)
    figures["10 GiB: the worker's peak memory, MiB"] = peak_memory()
    return figures | {
        "1 GiB: gpuherd / cp (target 0.55)": figures["1 GiB: gpuherd, ms"]
        / figures["1 GiB: cp, ms"],
        "10 GiB / 1 GiB (target 11)": figures["10 GiB: gpuherd, ms"]
        / figures["1 GiB: gpuherd, ms"],
    }
