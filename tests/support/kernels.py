"""Kernels for tests, written once for both languages."""

import json
import shutil

import numpy as np

from herd import SOURCE

CONFIGS = SOURCE / "configs"

_PRELUDES = {
    "cu": """
        typedef unsigned long ulong; typedef unsigned uint; typedef unsigned char uchar;
        typedef unsigned short ushort;
        #define KERNEL __global__ void
        #define PTR
        #define ON(v, d) (d == 0 ? v.x : d == 1 ? v.y : v.z)
        #define get_group_id(d) ON(blockIdx, d)
        #define get_num_groups(d) ON(gridDim, d)
        #define get_global_id(d) ((ulong)ON(blockIdx, d) * ON(blockDim, d) + ON(threadIdx, d))
        #define get_global_size(d) ((ulong)ON(gridDim, d) * ON(blockDim, d))
        #define atomic_add atomicAdd
        #define atomic_min atomicMin
        #define atomic_max atomicMax
        """,
    "cl": "#define KERNEL kernel void\n#define PTR global\n",
}


def sources(parameters, body):
    """By file ending. PTR marks a pointer; x, y and z are the thread."""
    ids = "long x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);"
    text = f"KERNEL f({parameters}) {{ {ids}\n{body} }}\n"
    return {ending: prelude + text for ending, prelude in _PRELUDES.items()}


def grid_kernel(herd, parameters, body, name="k", **more):
    for ending, text in sources(parameters, body).items():
        (herd / f"{name}.{ending}").write_text(text)
    return {"entry": "f", "cuda": f"{name}.cu", "opencl": f"{name}.cl", **more}


def run_example(herd, name, **changes):
    """Returns a function that loads its outputs, and has its `jobs`. The last one is changed."""

    def load(output):
        return np.load(herd / f"out/{output}.npy")

    shutil.copytree(CONFIGS / "kernels", herd / "kernels")
    *earlier, last = json.loads((CONFIGS / f"{name}.json").read_text())["jobs"]
    load.jobs = herd.run(*earlier, last | changes)
    return load


def diffused(plate, steps):
    """What configs/kernels/heat does."""
    t = plate.copy()
    for _ in range(steps):
        near = t[1:-1, 1:-1] + t[1:-1, :-2] + t[1:-1, 2:] + t[:-2, 1:-1] + t[2:, 1:-1]
        t[1:-1, 1:-1] = np.float32(0.2) * near
    return t


def noise(*shape, dtype="float32"):
    return (np.random.default_rng(shape).random(shape) * 100).astype(dtype)
