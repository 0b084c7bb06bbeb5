import os
import signal

import numpy as np
import pytest

from herd import random_bits, sqrt_job, until
from kernels import run_example

pytestmark = pytest.mark.runs_kernels


def kernel(herd, name, parameters, body, **more):
    """Writes it in both languages. PTR marks a pointer, and i is the thread."""
    for ending, start, pointer, index in [
        (
            "cu",
            "typedef unsigned long ulong;\n__global__ void",
            "",
            "blockIdx.x * blockDim.x + threadIdx.x",
        ),
        ("cl", "\nkernel void", "global", "get_global_id(0)"),
    ]:
        text = (
            f"{start} f({parameters}, ulong first, ulong count) {{ ulong i = {index};\n{body} }}\n"
        )
        (herd / f"{name}.{ending}").write_text(
            '#include "extra.h"\n' + text.replace("PTR", pointer)
        )
    (herd / "extra.h").touch()
    return {"entry": "f", "cuda": f"{name}.cu", "opencl": f"{name}.cl", **more}


def out(name, rows, dtype="float32"):
    return {"out": f"{name}.npy", "dtype": dtype, "shape": [rows]}


def test_the_axpy_example(any_backend):
    load = run_example(any_backend, "axpy")
    for a in (2.5, -1):
        np.testing.assert_allclose(
            load(f"z{a}"), a * load("x").astype(float) + load("y"), rtol=2e-7
        )


def test_the_mandelbrot_example(any_backend):
    steps = run_example(any_backend, "mandelbrot")("mandelbrot").reshape(768, 1024)
    rows, columns = np.indices(steps.shape, "float32")[:, ::5, ::3]
    scale = np.float32(3.2) / np.float32(1024)
    cx, cy = columns * scale - np.float32(2.3), (rows - 384) * scale
    x, y, expected = np.zeros_like(cx), np.zeros_like(cx), np.zeros(cx.shape, int)
    for _ in range(256):
        inside = x * x + y * y <= 4
        expected += inside
        x, y = np.where(inside, x * x - y * y + cx, x), np.where(inside, (x + x) * y + cy, y)
    np.testing.assert_array_equal(steps[::5, ::3], expected)


def test_the_nearest_neighbours_example(any_backend):
    load = run_example(any_backend, "nearest")
    assert len(np.unique(load("points20000"), axis=0)) == 20000
    distances = np.linalg.norm(
        load("points20000")[:, None].astype(float) - load("points500"), axis=2
    )
    np.testing.assert_array_equal(load("nearest"), distances.argmin(axis=1))
    np.testing.assert_allclose(load("distance"), distances.min(axis=1), rtol=1e-5)


def test_every_type_of_scalar_and_wide_rows(any_backend):
    herd = any_backend
    scalars = {
        "int8": -8,
        "uint8": 200,
        "int16": -300,
        "uint16": 60000,
        "int32": -7e8,
        "uint32": 4e9,
        "int64": -(2**40),
        "uint64": 2**50,
        "float32": 0.5,
        "float64": 0.25,
    }
    types = [
        "char",
        "unsigned char",
        "short",
        "unsigned short",
        "int",
        "unsigned",
        "long",
        "ulong",
        "float",
        "double",
    ]
    parameters = ", ".join(f"{name} s{n}" for n, name in enumerate(types))
    total = " + ".join(f"(double)s{n}" for n in range(len(types)))
    x = random_bits(5001 * 700, ">i2").reshape(5001, 700)
    np.save(herd / "x.npy", x)
    body = "if (i < count) for (int j = 0; j < 700; ++j)"
    body += f" y[700 * i + j] = SIGN * x[700 * i + j] + {total};"
    source = kernel(
        herd,
        "k",
        parameters + ", PTR const short* x, PTR double* y",
        body,
        block=64,
        options="-DSIGN=-1",
    )
    arguments = [{name: value} for name, value in scalars.items()]
    herd.run(
        {
            "kernel": source,
            "args": [*arguments, {"in": "x.npy"}, {"out": "y.npy", "dtype": "float64"}],
        }
    )
    np.testing.assert_array_equal(np.load(herd / "y.npy"), sum(scalars.values()) - x.astype(float))


def test_a_job_runs_its_source_as_submitted_and_no_header_goes_stale(any_backend):
    herd = any_backend
    source = kernel(herd, "k", "PTR int* y", "if (i < count) y[i] = VALUE;")
    herd.call("pause")
    for value in (1, 2):
        (herd / "extra.h").write_text(f"#define VALUE {value}\n")
        herd.call("submit", herd.job_file([{"kernel": source, "args": [out(value, 3, "int32")]}]))
    (herd / "extra.h").unlink()
    herd.call("resume")
    herd.wait("1-2")
    assert [list(np.load(herd / f"{value}.npy")) for value in (1, 2)] == [[1] * 3, [2] * 3]


def test_mistakes_fail_their_own_job_and_no_other(any_backend):
    herd = any_backend
    trap = "\n#ifdef __CUDACC__\n__trap();\n#else\n*(global volatile int*)8 = 1;\n#endif\n"
    cases = {
        "typo": ("PTR float* y", "y[i] = oops;", "typo.c"),
        "type": ("PTR int* y", "", "argument 1 is an array of float32"),
        "arity": ("int n, PTR float* y", "", "has 4 parameters"),
        "overrun": ("PTR float* y", "y[i] = 1;", "out of bounds"),
        "wild": ("PTR float* y", "y[i + (1UL << 40)] = 1;", "3 tries"),
        "trap": ("PTR float* y", trap, "3 tries"),
        "endless": ("PTR volatile float* y", "while (y[0] == 0) {}", "timed out"),
    }
    good = kernel(herd, "good", "PTR float* y", "if (i < count) y[i] = (first + i) % 7;")
    jobs = []
    for name, (parameters, body, _) in cases.items():
        timeout = "1s" if name == "endless" else None
        jobs.append(
            {
                "kernel": kernel(herd, name, parameters, body),
                "args": [out(name, 1001)],
                "timeout": timeout,
            }
        )
        jobs.append({"kernel": good, "args": [out(f"{name}-good", 2_000_001)]})
    herd.env["POCL_DEVICES"] = "pthread"
    reports = herd.run(*jobs, sqrt_job(count=1e7), code=1)
    for report, (name, (_, _, message)) in zip(reports[::2], cases.items(), strict=False):
        assert report["state"] == "failed" and message in report["reason"], name
        assert not (herd / f"{name}.npy").exists()
        np.testing.assert_array_equal(np.load(herd / f"{name}-good.npy"), np.arange(2_000_001) % 7)
    assert reports[-1]["state"] == "succeeded"
    assert [device["reason"] for device in herd.devices()] == [None]


def test_jobs_that_could_never_run_are_refused(herd):
    source = kernel(herd, "k", "PTR float* x, PTR float* y", "")
    np.save(herd / "x.npy", np.ones((3, 2), order="F"))
    assert (
        "can run CUDA kernels"
        in herd.call(
            "run",
            herd.job_file(
                [{"kernel": {**source, "opencl": None}, "backend": None, "args": [out("y", 1)]}]
            ),
            code=2,
        ).stderr
    )
    assert "Fortran" in herd.refusal(
        {"kernel": source, "args": [{"in": "x.npy"}, {"out": "y.npy"}]}
    )
    assert '"shape"' in herd.refusal({"kernel": source, "args": [{"out": "y.npy"}]})
    assert "equal rows" in herd.refusal({"kernel": source, "args": [out("a", 1), out("b", 2)]})


SUM_OF_BLOCK = """
#ifdef __CUDACC__
  __shared__ int part[BLOCK]; const int t = threadIdx.x;
#define WAIT __syncthreads()
#else
  local int part[BLOCK]; const int t = get_local_id(0);
#define WAIT barrier(CLK_LOCAL_MEM_FENCE)
#endif
  part[t] = i < count ? x[i] : 0;
  WAIT;
  int sum = 0;
  for (int j = 0; j < BLOCK; j += 31) sum += part[j];
  if (i < count) y[i] = sum;
"""


@pytest.mark.parametrize("block, stated", [(192, True), (250, True), (256, False)])
def test_tiles_begin_at_whole_blocks(any_backend, block, stated):
    herd = any_backend
    np.save(herd / "x.npy", x := random_bits(block * 20_011, "int16").astype("int32"))
    more = {"options": f"-DBLOCK={block}", "block": block if stated else None}
    source = kernel(herd, "k", "PTR const int* x, PTR int* y", SUM_OF_BLOCK, **more)
    herd.run({"kernel": source, "args": [{"in": "x.npy"}, {"out": "y.npy"}]})
    expected = x.reshape(-1, block)[:, ::31].sum(axis=1).repeat(block)
    np.testing.assert_array_equal(np.load(herd / "y.npy"), expected)


def test_a_block_that_only_the_source_states_is_kept_whole_too(herd):
    (herd / "k.cl").write_text(
        "kernel __attribute__((reqd_work_group_size(96, 1, 1))) void f(global int* y, ulong first,"
        "ulong count) { if (get_global_id(0) < count) y[get_global_id(0)] = first % 96; }"
    )
    herd.run({"kernel": {"entry": "f", "opencl": "k.cl"}, "args": [out("y", 3_000_000, "int32")]})
    assert not np.load(herd / "y.npy").any()


@pytest.mark.parametrize("written, argument", [("x[i]", 1), ("table[3]", 2), ("y[i]", None)])
def test_a_write_to_an_input_fails_the_job(any_backend, written, argument):
    herd = any_backend
    np.save(herd / "x.npy", np.ones(100_000, "float32"))
    parameters = "PTR float* x, PTR float* table, PTR float* y"
    source = kernel(herd, "k", parameters, f"if (i < count) {written} = x[i] + table[0];")
    arguments = [{"in": "x.npy"}, {"whole": "x.npy"}, {"out": "y.npy"}]
    (job,) = herd.run({"kernel": source, "args": arguments}, code=1 if argument else 0)
    assert (herd / "y.npy").exists() == (argument is None)
    assert not argument or f"wrote to argument {argument}" in job["reason"]


@pytest.mark.parametrize("how, state", [("rewritten", "failed"), ("replaced", "succeeded")])
def test_an_input_that_changes_during_its_job_fails_it(herd, how, state):
    herd.configure(devices=["cpu0"])
    np.save(herd / "x.npy", np.ones(1000, "float32"))
    worker = until(lambda: herd.devices()[0]["worker_pid"])
    os.kill(worker, signal.SIGSTOP)
    herd.call("submit", herd.job_file([sqrt_job(output="out/y.npy")]))
    herd.await_files("out")  # It is made once the input is open.
    if how == "replaced":
        (herd / "x.npy").unlink()
    np.save(herd / "x.npy", np.full(1000, 9, "float32"))
    os.kill(worker, signal.SIGCONT)
    (job,) = herd.wait(1, code=None)
    assert job["state"] == state
    if state == "failed":
        assert "x.npy was changed" in job["reason"] and not os.listdir(herd / "out")
    else:
        assert (np.load(herd / "out/y.npy") == 1).all()
