"""An ordinary slip in a kernel job gives the right numbers or an error."""

import os

import numpy as np
import pytest

from fake_machine import card
from herd import gate, sqrt_job
from kernels import grid_kernel, noise

pytestmark = pytest.mark.runs_kernels


def failure(herd, job):
    return herd.run(job, code=1)[0]["reason"]


def opencl(herd, text, **more):
    return {"entry": "f", "opencl": herd.write("k.cl", text), **more}


def slow_job(herd, output, turns, **keys):
    body = f"float v = x; for (int k = 0; k < {turns}; ++k) v = sqrt(v + k); b[x] = v;"
    args = [{"out": output, "dtype": "float32"}]
    return {"kernel": grid_kernel(herd, "PTR float* b", body), "grid": 4096, "args": args, **keys}


@pytest.mark.parametrize("as_step", [False, True])
def test_a_grid_runs_whole_unless_it_asks_to_be_split(any_backend, as_step):
    herd, n = any_backend, 1 << 21
    np.save(herd / "a.npy", a := noise(n, dtype="int32"))
    body = f"b[{n} - 1 - x] = a[x]; atomic_max(top, a[x]);"
    source = grid_kernel(herd, "PTR const int* a, PTR int* b, PTR int* top", body)
    top = {"shape": 1, "dtype": "int32"}
    args = [{"in": "a.npy"}, {"out": "b.npy"}, {"reduce": "top.npy", "op": "sum"}]
    job = {"kernel": source, "grid": n, "args": args}
    if as_step:
        arrays = {"a.npy": "a.npy", "b.npy": {"like": "a.npy"}, "top.npy": top}
        job = {"steps": [job], "arrays": arrays, "save": {"b.npy": "b.npy", "top.npy": "top.npy"}}
    else:
        args[2] |= top
    assert len(herd.run(job)[0]["shares"]) == 1
    np.testing.assert_array_equal(np.load(herd / "b.npy"), a[::-1])
    assert np.load(herd / "top.npy") == a.max()


def test_many_whole_jobs_spread_over_the_devices(herd):
    herd.env["POCL_DEVICES"] = "basic basic"
    jobs = herd.run(slow_job(herd, "b{i}.npy", 20_000, sweep={"i": {"from": 1, "to": 16}}))
    assert {device for job in jobs for device in job["shares"]} == {"cpu0", "cpu1"}


def test_a_long_run_beside_idle_devices_gets_a_hint(herd):
    herd.env["POCL_DEVICES"] = "basic basic"
    turns = 100_000
    while not (warnings := herd.run(slow_job(herd, "b.npy", turns))[0]["warnings"]):
        turns += turns // 2
    assert '"split": true' in warnings[0] and '"verify": true' in warnings[0]
    for keys in {"split": False}, {"devices": 0}:
        assert herd.run(slow_job(herd, "b.npy", turns, **keys))[0]["warnings"] == []


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("grid", [[1009], [37, 100], [5, 3, 23]])
@pytest.mark.parametrize(
    "own", ["get_global_id(d)", "get_group_id(d) * get_local_size(d) + get_local_id(d)"]
)
def test_opencl_runs_exactly_the_work_items_of_a_grid(any_backend, grid, split, own):
    herd = any_backend
    text = """kernel void f(global int* n) { atomic_inc(n); for (int d = 0; d < 3; ++d) {
        atomic_add(n + 1 + d, (int)get_global_size(d));
        atomic_add(n + 4, (int)(OWN)); } }""".replace("OWN", own)
    args = [{"reduce": "n.npy", "op": "sum", "shape": 5, "dtype": "int32"}]
    job = {"kernel": opencl(herd, text), "grid": grid, "split": split, "verify": True, "args": args}
    herd.run(job | {"backend": "opencl"})
    count = np.prod(grid)
    sizes = [count * size for size in [*grid, 1, 1][:3]]
    assert np.load(herd / "n.npy").tolist() == [count, *sizes, np.indices(grid).sum()]


def test_work_items_that_share_memory_need_a_block_that_divides_the_grid(herd):
    text = """kernel void f(global int* b) { local int s[256]; s[get_local_id(0)] = 1;
        barrier(CLK_LOCAL_MEM_FENCE); b[get_global_id(0)] = s[255]; }"""
    job = {"kernel": opencl(herd, text), "args": [{"out": "b.npy", "dtype": "int32"}]}
    herd.run(job | {"grid": 512})
    assert 'give its "block"' in failure(herd, job | {"grid": 500})


@pytest.mark.parametrize("split", [False, True])
def test_work_items_that_ask_for_the_size_of_their_group_get_a_power_of_two(herd, split):
    text = """kernel void f(global int* n, local int* s) {
        const int own = get_local_id(0); s[own] = 1;
        for (int half_ = get_local_size(0) / 2; half_ > 0; half_ /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE); if (own < half_) s[own] += s[own + half_]; }
        if (own == 0) atomic_add(n, s[0]); }"""
    args = [{"reduce": "n.npy", "op": "sum", "shape": 1, "dtype": "int32"}, {"local": 1024}]
    herd.run(
        {"kernel": opencl(herd, text), "grid": 5000, "split": split, "verify": True, "args": args}
    )
    assert np.load(herd / "n.npy") == 5000


@pytest.mark.parametrize(
    ("start", "right", "wrong"),
    [
        ("typedef float real;", "float32", "float64"),
        ("typedef REAL inner; typedef inner real;", "float64", "int64"),
        ("typedef float4 real;", "float32", "int32"),
        ("#define real ushort\n", "uint16", "float16"),
        ("typedef struct { float x, y; } real;", "float32", "float64"),
    ],
)
def test_types_are_compared_through_typedefs_and_macros(any_backend, start, right, wrong):
    herd = any_backend
    source = grid_kernel(herd, "PTR real* b", "", options="-DREAL=double")
    for ending in "cu", "cl":
        path = herd / f"k.{ending}"
        path.write_text(path.read_text().replace("KERNEL f", start + " KERNEL f"))
    job = {"kernel": source, "grid": 256}
    herd.run(job | {"args": [{"out": "b.npy", "dtype": right}]})
    assert f"array of {wrong}" in failure(herd, job | {"args": [{"out": "b.npy", "dtype": wrong}]})


@pytest.mark.parametrize(
    ("element", "right", "wrong"),
    [
        ("float3", np.zeros((256, 4), "f4"), np.zeros((256, 3), "f4")),
        ("struct P", np.zeros(256, "f4,f4,f4"), np.zeros(256, "f4,f4,f8")),
    ],
    ids=["vector", "record"],
)
def test_elements_are_compared_by_size(any_backend, element, right, wrong):
    herd = any_backend
    source = grid_kernel(herd, f"PTR {element}* a", "")
    for ending in "cu", "cl":
        path = herd / f"k.{ending}"
        path.write_text("struct P { float x, y, z; };\n" + path.read_text())
    if element == "float3" and herd.backend == "cuda":
        right, wrong = wrong, right
    job = {"kernel": source, "grid": 256, "args": [{"inout": "a.npy"}]}
    np.save(herd / "a.npy", right)
    herd.run(job)
    np.save(herd / "a.npy", wrong)
    assert "whose elements have" in failure(herd, job)


def test_a_typedef_may_stand_for_a_scalar_or_a_pointer(herd):
    text = """typedef int index; typedef global double* list;
        kernel void f(index n, list b) { b[get_global_id(0)] = n; }"""
    job = {"kernel": opencl(herd, text), "grid": 512, "split": True}
    doubles = {"out": "b.npy", "dtype": "float64"}
    herd.run(job | {"args": [{"int32": 7}, doubles]})
    assert set(np.load(herd / "b.npy")) == {7}
    assert "takes index (of int)" in failure(herd, job | {"args": [{"float32": 7}, doubles]})
    assert "double" in failure(herd, job | {"args": [{"int32": 7}, doubles | {"dtype": "int64"}]})


def test_a_raw_input_has_its_type_from_the_job_or_its_name(herd):
    for name in "x.bin", "x.F64":
        np.full(4, 16.0).tofile(herd / name)
    assert '"dtype"' in herd.refusal(sqrt_job(input="x.bin"))
    assert "name says float64" in herd.refusal(sqrt_job(input="x.F64", dtype="float32"))
    assert "name says float32" in herd.refusal(sqrt_job(input="x.F64", output="y.f32"))
    first = sqrt_job(input="x.F64", output="made.bin", name="first")
    assert '"dtype"' in herd.refusal(first, sqrt_job(input="made.bin", after="first"))
    for keys in {"input": "x.F64"}, {"input": "x.bin", "dtype": "float64"}:
        herd.run(sqrt_job(**keys))
        assert np.load(herd / "y.npy").tolist() == [4] * 4


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('#include "typo.h"', "typo.h"),
        ('#define H "{folder}/value.h"\n#include H', "does not follow the include of H"),
        ('#include /* far */ "{folder}/value.h"', "value.h"),
        ("#ifdef NEVER\n#include H\n#endif", None),
    ],
)
def test_an_include_that_is_not_followed_fails_unless_it_is_switched_off(any_backend, line, said):
    herd = any_backend
    herd.write("value.h", "")
    source = grid_kernel(herd, "PTR int* b", line.format(folder=herd.folder) + "\nb[x] = 1;")
    job = {"kernel": source, "grid": 256, "args": [{"out": "b.npy", "dtype": "int32"}]}
    (report,) = herd.run(job, code=1 if said else 0)
    assert not said or said in report["reason"]
    job["kernel"]["options"] = "-include value.h"
    assert "-include is not supported" in herd.refusal(job)


def test_constants_come_from_numbers_files_and_the_arrays_of_steps(any_backend):
    herd = any_backend
    body = "{ y[ID] += scale * table[1]; }"
    cuda = "#define ID threadIdx.x\n__constant__ float scale, table[2]; __global__ void f(float* y)"
    text = "#define ID get_global_id(0)\n"
    text += "kernel void f(global float* y, float scale, constant float* table)"
    source = opencl(herd, text + body, cuda=herd.write("k.cu", cuda + body))
    np.save(herd / "t.npy", np.float32([1, 5]))

    def call(table, y, scale=2):
        constants = {"scale": {"float32": scale}, "table": {"whole": table}}
        return {"kernel": source | {"constants": constants}, "grid": 256, "args": [y]}

    herd.run(
        call("t.npy", {"out": "y{s}.npy", "dtype": "float32"}, "{s}") | {"sweep": {"s": [2, 3]}}
    )
    assert [set(np.load(herd / f"y{s}.npy")) for s in (2, 3)] == [{10}, {15}]
    steps = [call(table, {"inout": "y"}) for table in ("t.npy", "other", "t.npy")]
    arrays = {"y": "y2.npy", "other": {"shape": 2, "dtype": "float32"}}
    herd.run({"steps": steps, "arrays": arrays, "save": {"y": "y.npy"}})
    assert set(np.load(herd / "y.npy")) == {30}


def test_a_cuda_kernels_own_variables_start_afresh_in_each_job(gpu):
    text = "__device__ int n = 5; __global__ void f(int* y) { y[atomicAdd(&n, 1) - 5] = 1; }"
    source = {"entry": "f", "cuda": gpu.write("k.cu", text)}
    for _ in range(20):
        gpu.run({"kernel": source, "grid": 256, "args": [{"out": "y.npy", "dtype": "int32"}]})
        assert np.load(gpu / "y.npy").sum() == 256


def test_steps_cannot_share_a_cuda_variable(gpu):
    text = "__device__ int n = 0; __global__ void f(int*) { ++n; }"
    text += "__global__ void g(int* y) { *y = n; }"
    sources = [{"entry": entry, "cuda": gpu.write("k.cu", text)} for entry in "fg"]
    steps = [{"kernel": source, "grid": 1, "args": [{"out": "y"}]} for source in sources]
    job = {"steps": steps, "arrays": {"y": {"shape": 1, "dtype": "int32"}}, "save": {"y": "y.npy"}}
    assert 'both use the variable "n"' in failure(gpu, job)


def test_the_refusal_of_a_cuda_kernel_says_which_driver_it_needs(herd, machine):
    machine.update(card(1), cuda={"version": 10_020})
    source = {"entry": "f", "cuda": herd.write("k.cu", "")}
    said = herd.refusal({"kernel": source, "grid": 1, "args": [{"out": "y.npy", "dtype": "int32"}]})
    assert "a driver for CUDA 10.2" in said
    assert "need compute capability" in said and "and driver " in said


def test_jobs_that_write_what_another_uses_take_turns_across_submissions(herd):
    np.save(herd / "a.npy", np.ones(1 << 18, "int32"))
    os.symlink("a.npy", herd / "link.npy")
    change = grid_kernel(herd, "PTR int* a, int k", "a[x] = 2 * a[x] + k;", "change")
    copy = grid_kernel(herd, "PTR const int* a, PTR int* b", "b[x] = a[x];", "copy")
    herd.call("pause")
    for k in range(6):
        path = "link.npy" if k % 2 else "a.npy"
        for source, args in [
            (change, [{"inout": path}, {"int32": k}]),
            (copy, [{"in": "a.npy"}, {"out": f"{k}.npy"}]),
        ]:
            job = {"kernel": source, "grid": 1 << 18, "args": args, "priority": k}
            herd.call("submit", herd.job_file([job]))
    herd.await_reason(12, "waits for job 1, which also uses")
    herd.kill_dispatcher()
    herd.call("resume")
    herd.wait("1-12")
    value = 1
    for k in range(6):
        value = 2 * value + k
        assert set(np.load(herd / f"{k}.npy")) == {value}


def test_a_job_from_inside_a_job_passes_one_that_waits_for_that_jobs_device(herd):
    inner = herd.job_file([sqrt_job(count=3)], "inner.json")
    herd.submit(f"{gate('go')}; gpuherd run {inner}", "--devices", "0")
    herd.await_start("go")
    herd.call("submit", herd.job_file([sqrt_job(count=5, devices=0)]))
    herd.open_gate("go")
    herd.wait("1-2")
    assert len(np.load(herd / "y.npy")) == 5


def test_a_job_that_is_held_keeps_no_other_from_its_files(herd):
    herd.call("pause")
    herd.call("submit", herd.job_file([sqrt_job(count=3)]))
    herd.call("hold", 1)
    herd.call("resume")
    herd.run(sqrt_job(count=5))
    herd.call("release", 1)
    herd.wait(1)
    assert len(np.load(herd / "y.npy")) == 3
