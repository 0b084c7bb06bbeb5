"""The same work as a user of CuPy would write it. A part of run.py."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from harness import Figures, median_ms, require


def roots(values: Any) -> Any:
    return cupy.sqrt(cupy.asarray(values)).get()


def pinned(count: int, dtype: str) -> Any:
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(4 * count), dtype, count)


def square_roots() -> Figures:
    x = np.random.default_rng().random(1 << 28, np.float32)
    small = x[:1024]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        require((pool.submit(roots, small).result() == np.sqrt(small)).all(), "CuPy in a pool")
        figures = {
            "1 GiB: CuPy behind a process pool, ms": median_ms(
                1, lambda: pool.submit(roots, x).result()
            ),
            "1,024 floats: CuPy behind a process pool, us": 1e3
            * median_ms(1000, lambda: pool.submit(roots, small).result()),
        }
    pinned_x, pinned_y = pinned(x.size, "float32"), pinned(x.size, "float32")
    pinned_x[:] = x
    figures["1 GiB: CuPy, ms"] = median_ms(3, lambda: roots(x))
    figures["1 GiB: CuPy on pinned arrays, ms"] = median_ms(
        5, lambda: cupy.sqrt(cupy.asarray(pinned_x)).get(out=pinned_y)
    )
    require((pinned_y == np.sqrt(x)).all(), "CuPy")
    return figures


def mandelbrot(kernels: Path) -> Figures:
    width, height, most_steps = 8192, 6144, 16_384
    kernel = cupy.RawKernel('extern "C"\n' + (kernels / "mandelbrot.cu").read_text(), "mandelbrot")
    steps, out = cupy.empty(width * height, "uint32"), pinned(width * height, "uint32")

    def draw() -> None:
        sizes = map(np.uint32, (width, height, most_steps))
        kernel((steps.size // 256,), (256,), (*sizes, steps, np.uint64(0), np.uint64(steps.size)))
        steps.get(out=out)

    return {"ms": median_ms(7, draw), "checksum": (out * (1 + np.arange(out.size) % 7)).sum()}


def heat(kernels: Path) -> Figures:
    """From start.npy to cupy.npy, in the current folder."""
    kernel = cupy.RawKernel('extern "C"\n' + (kernels / "heat.cu").read_text(), "heat")

    def diffuse() -> None:
        t = cupy.asarray(np.load("start.npy"))
        u, n = cupy.empty_like(t), len(t)
        for _ in range(100):
            kernel((n // 32, n // 8), (32, 8), (t, u, np.int32(n)))
            t, u = u, t
        np.save("cupy.npy", t.get())

    return {"ms": median_ms(7, diffuse, lambda: Path("cupy.npy").unlink(missing_ok=True))}


if __name__ == "__main__":
    with_kernel = {"mandelbrot": mandelbrot, "heat": heat}.get(sys.argv[1])
    measured = with_kernel(Path(sys.argv[2])) if with_kernel else square_roots()
    for name, value in measured.items():
        print(f"{name}\t{value}")
