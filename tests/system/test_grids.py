"""Kernels that were written for one GPU."""

import os
import signal

import numpy as np
import pytest

from herd import until
from kernels import grid_kernel, noise, run_example

pytestmark = pytest.mark.runs_kernels

ARRAYS = "PTR const float* a, PTR float* b"
A_TO_B = [{"in": "a.npy"}, {"out": "b.npy"}]
# Enough for several chunks on any device.
ROWS, WIDTH = 2048, 512


def failure(herd, job):
    return herd.run(job, code=1)[0]["reason"]


def on_rows(herd, body, args=A_TO_B, parameters=ARRAYS, **keys):
    """A job on a.npy, in which i is the thread's element."""
    np.save(herd / "a.npy", noise(ROWS, WIDTH))
    start = f"const long n = {ROWS}, w = {WIDTH}, i = y * w + x;"
    source = grid_kernel(herd, parameters, start + body)
    return {"kernel": source, "grid": [WIDTH, ROWS], "split": True, "args": args, **keys}


def test_the_matrix_product_example(any_backend):
    load = run_example(any_backend, "matmul")
    a, b = (load(f"noise{seed}").reshape(600, 600).astype(float) for seed in (1, 2))
    assert a.std() > 0.28
    np.testing.assert_allclose(load("product"), a @ b, rtol=1e-5)


def test_the_histogram_example(any_backend):
    load = run_example(any_backend, "histogram")
    np.testing.assert_array_equal(load("histogram"), np.histogram(load("noise"), 64, (0, 1))[0])


@pytest.mark.parametrize(
    ("grid", "block"),
    [([300_001], [96]), ([301, 1003], [8, 4]), ([13, 21, 1001], [4, 2, 3]), ([70_400, 1, 1], None)],
)
def test_ids_and_sizes_are_those_of_the_whole_grid(any_backend, grid, block):
    herd = any_backend
    w, h, d = [*grid, 1, 1][:3]
    body = f"""if (x < {w} && y < {h} && z < {d}) for (int axis = 0; axis < 3; ++axis) {{
        PTR int* own = ids + 12 * ((z * {h} + y) * {w} + x) + 4 * axis;
        own[0] = get_global_id(axis); own[1] = get_group_id(axis);
        own[2] = get_global_size(axis); own[3] = get_num_groups(axis); }}"""
    shape = [*(length for length in grid[::-1] if length > 1), 3, 4]
    source = grid_kernel(herd, "PTR int* const ids", body, block=block)
    args = [{"out": "ids.npy", "shape": shape, "dtype": "int32"}]
    herd.run({"kernel": source, "grid": grid, "split": True, "args": args})
    ids = np.load(herd / "ids.npy").reshape(d, h, w, 3, 4)
    for axis, (threads, each) in enumerate(zip((w, h, d), [*(block or [256]), 1, 1], strict=False)):
        own, blocks = np.indices((d, h, w))[2 - axis], -(-threads // each)
        for column, expected in enumerate([own, own // each, blocks * each, blocks]):
            np.testing.assert_array_equal(ids[..., axis, column], expected)


def test_a_small_launch_far_into_the_grid_knows_its_place(any_backend):
    body = "b[x] = get_group_id(0) > 200000 ? get_num_groups(0) >> 16 : -1;"
    source = grid_kernel(any_backend, "PTR int* b", body, block=1)
    args = [{"out": "b.npy", "dtype": "int32"}]
    any_backend.run({"kernel": source, "grid": 1 << 18, "split": True, "args": args})
    expected = np.where(np.arange(1 << 18) > 200000, 4, -1)
    np.testing.assert_array_equal(np.load(any_backend / "b.npy"), expected)


def test_a_halo_and_inout_in_place_and_elsewhere(any_backend):
    herd = any_backend
    body = "b[i] += (y > 1 ? a[i - 2 * w] : 0) + (y < n - 2 ? a[i + 2 * w] : 0); c[i] *= 2;"
    args = [{"in": "a.npy", "halo": 2}, {"inout": "b.npy"}, {"inout": "a.npy", "to": "c.npy"}]
    np.save(herd / "b.npy", np.ones((ROWS, WIDTH), ">f4"))
    herd.run(on_rows(herd, body, args, ARRAYS + ", PTR float* c", verify=True))
    a = np.load(herd / "a.npy")
    padded = np.pad(a, [(2, 2), (0, 0)])
    np.testing.assert_array_equal(np.load(herd / "b.npy"), 1 + (padded[:-4] + padded[4:]))
    np.testing.assert_array_equal(np.load(herd / "c.npy"), 2 * a)


def test_rows_per_block_a_view_and_a_part_of_a_raw_file(any_backend):
    herd = any_backend
    values = noise(1_200_000, dtype="int32")
    (herd / "a.bin").write_bytes(b"P5 head" + values.tobytes() + b"tail")
    body = "atomic_add(&b[get_group_id(0)], a[3 * x] + a[3 * x + 1] + a[3 * x + 2]);"
    source = grid_kernel(herd, "PTR const int* a, PTR int* b", body, block=100)
    part = {"in": "a.bin", "dtype": "int32", "offset": 7, "shape": [1_200_000]}
    sums = {"out": "b.npy", "shape": [4000], "rows_per_block": 1}
    herd.run({"kernel": source, "grid": 400_000, "rows_per_block": 300, "args": [part, sums]})
    np.testing.assert_array_equal(np.load(herd / "b.npy"), values.reshape(4000, 300).sum(axis=1))


def test_each_reduction_starts_at_its_identity(any_backend):
    herd = any_backend
    args = [{"in": "a.npy"}] + [
        {"reduce": f"{op}.npy", "op": op, "shape": [3], "dtype": "int32"}
        for op in ("sum", "min", "max")
    ]
    parameters = "PTR const float* a, PTR int* s, PTR int* low, PTR int* high"
    body = "int v = a[i]; atomic_add(s, v); atomic_min(low, v + 5); atomic_max(high, -v - 5);"
    herd.run(on_rows(herd, body, args, parameters, verify=True))
    total, limits = np.load(herd / "a.npy").astype(int).sum(), np.iinfo("int32")
    assert np.load(herd / "sum.npy").tolist() == [total, 0, 0]
    assert np.load(herd / "min.npy").tolist() == [5, limits.max, limits.max]
    assert np.load(herd / "max.npy").tolist() == [-5, limits.min, limits.min]


def test_tiles_that_are_run_again_count_once(herd):
    slow = "float v = a[i]; for (int k = 0; k < 600; ++k) v = sqrt(v + k);"
    args = [{"inout": "a.npy"}, {"reduce": "n.npy", "op": "sum", "shape": 1, "dtype": "int32"}]
    body = slow + "a[i] += 1; atomic_add(total, v > 0);"
    job = on_rows(herd, body, args, "PTR float* a, PTR int* total")
    before = np.load(herd / "a.npy")
    herd.call("submit", herd.job_file([job]))
    herd.await_rows()
    for device in herd.devices():
        os.kill(device["worker_pid"], signal.SIGKILL)
    assert herd.job(1)["state"] == "running"
    assert len(herd.wait(1)[0]["shares"]) > 1
    np.testing.assert_array_equal(np.load(herd / "a.npy"), before + 1)
    assert np.load(herd / "n.npy").tolist() == [ROWS * WIDTH]


def test_a_grid_stride_loop_is_refused_unless_it_is_unsplit(any_backend):
    herd = any_backend
    job = on_rows(herd, "for (long k = x; k < n * w; k += get_global_size(0)) b[k] = -a[k];")
    job["grid"] = 1024
    said = herd.refusal(job)
    for part in ("argument 1 has 2,048 rows", '"whole"', '"rows_per_block"', '"split": false'):
        assert part in said
    assert len(herd.run({**job, "split": False})[0]["shares"]) == 1
    np.testing.assert_array_equal(np.load(herd / "b.npy"), -np.load(herd / "a.npy"))


@pytest.mark.parametrize(
    "read",
    [
        "y > 0 ? a[i - w] : 0",
        "y < n - 1 ? fmax(a[i], a[i + w]) : 0",
        "y < n - 1 ? fmin(a[i], a[i + w]) : 0",
        "a[(i + 1) % (n * w)] > 0",
        "y > 0 && a[i - w] > 1 && a[i - w] < 99",
        "a[x]",
        "a[(n - 1 - y) * w + x]",
    ],
)
def test_a_read_past_the_rows_fails_and_suggests_a_halo(any_backend, read):
    assert '"halo"' in failure(any_backend, on_rows(any_backend, f"b[i] = {read};"))
    assert not (any_backend / "b.npy").exists()


@pytest.mark.parametrize("distance", [1, 3000, 100_000, 600_000, 1_100_000, 3_000_000])
@pytest.mark.parametrize("access", ["b[x] = a[far]", "b[far] = a[x]"])
def test_no_distance_escapes_the_guards(any_backend, distance, access):
    herd, n = any_backend, 1 << 22
    np.save(herd / "a.npy", noise(n))
    # This leaves large windows behind.
    job = {"grid": n, "split": True, "args": A_TO_B}
    herd.run({"kernel": grid_kernel(herd, ARRAYS, "b[x] = 1;"), **job})
    source = grid_kernel(herd, ARRAYS, f"long far = x + {distance}; if (far < {n}) {access};")
    assert '"halo"' in failure(herd, {"kernel": source, **job})


def test_a_grid_of_few_block_rows_is_given_all_of_its_inputs(any_backend):
    herd = any_backend
    np.save(herd / "a.npy", noise(4, 1 << 21))
    source = grid_kernel(herd, ARRAYS, "b[(y << 21) + x] = a[((3 - y) << 21) + x];", block=[256, 1])
    herd.run({"kernel": source, "grid": [1 << 21, 4], "split": True, "args": A_TO_B})
    np.testing.assert_array_equal(np.load(herd / "b.npy"), np.load(herd / "a.npy")[::-1])


def test_an_opencl_entry_may_have_a_prototype_and_a_caller(herd):
    text = """kernel void f(global int* const b, constant int* a);
        kernel void g(global int* b, constant int* a) { if (b) f(b, a); }
        kernel __attribute__((reqd_work_group_size(64, 1, 1))) void
        f(global int* const b /* ) { */, constant int* a) { b[get_global_id(0)] = *a; }"""
    np.save(herd / "a.npy", np.int32([7]))
    source = {"entry": "f", "opencl": herd.write("k.cl", text)}
    job = {"grid": 6400, "args": [{"out": "b.npy", "dtype": "int32"}, {"whole": "a.npy"}]}
    assert 'requires a "block" of [64, 1, 1]' in failure(herd, {"kernel": source, **job})
    herd.run({"kernel": {**source, "block": 64}, "split": True, "verify": True, **job})
    assert np.load(herd / "b.npy").tolist() == [7] * 6400


def test_a_type_of_the_users_own_may_end_in_digits(herd):
    text = """typedef ulong uint64; typedef double float64;
        kernel void f(float64 v, global float64* b, uint64 first, uint64 count) { *b = v; }"""
    args = [{"float64": 2.5}, {"out": "b.npy", "shape": 1, "dtype": "float64"}]
    herd.run({"kernel": {"entry": "f", "opencl": herd.write("k.cl", text)}, "args": args})
    assert np.load(herd / "b.npy").tolist() == [2.5]


def test_a_halo_that_is_too_small_names_its_array(any_backend):
    args = [{"in": "a.npy"}, {"in": "a.npy", "halo": 1}, {"out": "b.npy"}]
    body = "b[i] = c[i] + (y > 1 ? a[i - 2 * w] : 0);"
    job = on_rows(any_backend, body, args, "PTR const float* c, " + ARRAYS)
    assert 'rows of argument 2, whose "halo" is only 1,' in failure(any_backend, job)


@pytest.mark.parametrize(
    ("args", "body", "said"),
    [
        (A_TO_B, "if (y > 0) b[i - w] = a[i];", "rows of argument 2 that belong to other blocks"),
        (A_TO_B, "a[i] = b[i] = 1;", "wrote to argument 1, which it may only read"),
        (
            [{"inout": "a.npy", "halo": 1}, {"out": "b.npy"}],
            "if (y > 0) a[i - w] = 1;",
            'wrote to the "halo" of argument 1',
        ),
    ],
)
def test_a_write_to_other_rows_fails(any_backend, args, body, said):
    job = on_rows(any_backend, body, args, "PTR float* a, PTR float* b")
    assert said in failure(any_backend, job)


@pytest.mark.parametrize("distance", ["1", "w", "-w"])
def test_a_near_read_that_the_probe_misses_finds_the_true_neighbour(any_backend, distance):
    herd = any_backend
    is_read = "y > 64 && y < n - 64 && (y < n / 2 - 64 || y > n / 2 + 64)"
    job = on_rows(herd, f"b[i] = {is_read} ? a[i + {distance}] : 1;")
    herd.run({**job, "split": False})
    whole = np.load(herd / "b.npy")
    herd.run(job)
    np.testing.assert_array_equal(np.load(herd / "b.npy"), whole)


def test_a_game_of_life_without_its_halo_fails_on_an_empty_board(any_backend):
    herd = any_backend
    job = on_rows(herd, "b[i] = y > 0 && x > 0 && a[i - w] + a[i - w - 1] + a[i - 1] == 2;")
    np.save(herd / "a.npy", np.zeros((ROWS, WIDTH), "float32"))
    assert '"halo"' in failure(herd, job)


def test_verify_names_the_first_difference(any_backend):
    herd = any_backend
    # Far from the blocks that are probed, and too near to fault.
    body = "b[i] = y > 64 && y < 900 && x == 7 ? a[i - w] : 1;"
    said = failure(herd, on_rows(herd, body, verify=True))
    assert '"verify" found that argument 2 differs first at row' in said
    assert "element 7" in said
    assert not (herd / "b.npy").exists()


RECORD = np.dtype([("id", "u2"), ("größe", "f4", (2,)), ("in", [("ok", "?")])], align=True)


@pytest.mark.parametrize(
    ("dtype", "element", "size"),
    [("c8", "float", 8), (">c16", "double", 16), ("?", "uchar", 1), ("V2", "ushort", 2)]
    + [(RECORD, "uchar", RECORD.itemsize)],
)
def test_other_types_pass_through(any_backend, dtype, element, size):
    herd = any_backend
    is_complex = np.dtype(dtype).kind == "c"
    raw = noise(9001 * size, dtype="u1") % (2 if dtype == "?" else 99)
    a = (noise(9001) * (1 + 2j)).astype(dtype) if is_complex else raw.view(dtype)
    np.save(herd / "a.npy", a)
    body = f"const int n = {size} / sizeof *a;"
    body += "if (x < 9001) for (int k = 0; k < n; ++k) b[n * x + k] = a[n * x + k];"
    source = grid_kernel(herd, f"PTR const {element}* a, PTR {element}* b", body)
    herd.run({"kernel": source, "grid": 9001, "split": True, "args": A_TO_B, "verify": True})
    b = np.load(herd / "b.npy")
    assert b.dtype == a.dtype.newbyteorder("=")
    assert b.tobytes() == (a.astype(b.dtype) if is_complex else a).tobytes()


def test_vector_scalars_must_have_the_size_of_their_parameters(any_backend):
    herd = any_backend
    source = grid_kernel(herd, "uint2 v, float2 c, PTR float* b", "b[x] = v.x * v.y + c.x * c.y;")
    rest = [{"complex64": [0.5, 3]}, {"out": "b.npy", "dtype": "float32"}]
    job = {"kernel": source, "grid": 256, "args": [{"uint32": [6, 7]}, *rest]}
    herd.run(job)
    np.testing.assert_array_equal(np.load(herd / "b.npy"), np.full(256, 43.5))
    assert "a scalar" in failure(herd, {**job, "args": [{"uint32": 6}, *rest]})


def test_a_kernel_with_first_and_count_may_reduce_and_work_in_place(any_backend):
    herd = any_backend
    np.save(herd / "a.npy", np.arange(1_000_003, dtype="int32") % 7)
    parameters = "PTR int* a, PTR int* total, ulong first, ulong count"
    source = grid_kernel(herd, parameters, "if (x < count) atomic_add(total, ++a[x]);")
    args = [{"inout": "a.npy"}, {"reduce": "n.npy", "op": "sum", "shape": [], "dtype": "int32"}]
    herd.run({"kernel": source, "args": args, "verify": True})
    np.testing.assert_array_equal(np.load(herd / "a.npy"), np.arange(1_000_003) % 7 + 1)
    assert np.load(herd / "n.npy") == np.load(herd / "a.npy").sum()


def test_an_array_may_be_larger_than_a_device_unless_it_is_unsplit(herd):
    herd.env["POCL_MEMORY_LIMIT"] = "1"
    rows = 300_000
    with open(herd / "a.bin", "wb") as file:
        file.truncate(rows * 4096)
        file.seek(rows * 4096 - 4096)
        file.write(b"\7")
    source = grid_kernel(herd, "PTR const uchar* a, PTR uchar* b", "b[x] = a[4096 * x];", block=100)
    args = [
        {"in": "a.bin", "dtype": "uint8", "shape": [rows, 4096]},
        {"out": "b.npy", "shape": rows},
    ]
    job = {"kernel": source, "grid": rows, "args": args}
    said = herd.refusal(job)
    assert all(part in said for part in ("need 1.1 GiB on one device", '"split": true', '"verify"'))
    herd.run({**job, "split": True})
    assert np.flatnonzero(np.load(herd / "b.npy")).tolist() == [rows - 1]


def test_a_cheap_run_does_not_keep_an_expensive_one_on_one_device(herd):
    body = "float v = x; for (int k = 0; k < n; ++k) v = sqrt(v + k); b[x] = v;"
    source = grid_kernel(herd, "int n, PTR float* b", body)

    def shares(steps):
        args = [{"int32": steps}, {"out": "b.npy", "dtype": "float32"}]
        return herd.run({"kernel": source, "grid": 65536, "split": True, "args": args})[0]["shares"]

    # So that all have compiled it.
    until(lambda: len(shares(500)) == 3)
    for _ in range(5):
        shares(1)
    assert len(shares(4000)) > 1


@pytest.mark.parametrize(
    ("keys", "read", "said"),
    [
        ({"halo": 1}, "a[(i + w) % (n * w)]", '"wrap"'),
        ({"halo": 1, "wrap": True}, "a[(i + 2 * w) % (n * w)]", '"halo" is only 1'),
        ({"halo": 1, "wrap": True}, "y == 0 ? a[(n - 2) * w + x] : 0", '"halo" is only 1'),
        ({"halo": 1, "first_row": 2}, "a[i]", '"halo" is only 1'),
    ],
)
def test_wraps_and_ghost_layers_are_guarded_like_halos(any_backend, keys, read, said):
    args = [{"in": "a.npy", **keys}, {"out": "b.npy"}]
    assert said in failure(any_backend, on_rows(any_backend, f"b[i] = {read};", args))


@pytest.mark.parametrize("rows", [200, 4000], ids=["planes-close", "planes-pages-apart"])
@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("b[i] = a[i] + (y > 1 && p == 2 ? a[i - 2 * w] : 0);", '"halo" is only 1'),
        ("b[i] = p == 1 ? a[(p * n + (y + n / 2) % n) * w + x] : 0;", '"halo"'),
        ("if (p == 1 && y > 0) b[i - w] = 1;", "belong to other blocks"),
    ],
)
def test_each_plane_is_guarded(any_backend, rows, body, said):
    herd = any_backend
    np.save(herd / "a.npy", noise(3, rows, 1024))
    loop = f"const long n = {rows}, w = 1024; for (int p = 0; p < 3; ++p)"
    source = grid_kernel(herd, ARRAYS, loop + f"{{ long i = (p * n + y) * w + x; {body} }}")
    source["block"] = [64, 4]
    args = [{"in": "a.npy", "axis": 1, "halo": 1}, {"out": "b.npy", "axis": 1}]
    job = {"kernel": source, "grid": [1024, rows], "args": args, "verify": True}
    assert said in failure(herd, job)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"wrap": True}, '"wrap" needs a "halo"'),
        ({"axis": 2}, 'has the shape (2048, 512), and so no "axis" 2'),
        ({"axis": 1}, "argument 1 has 512 rows"),
        ({"first_row": 2048}, 'its "first_row" is 2048'),
        ({"axis": 1, "shape": [ROWS * WIDTH, 1]}, "the limit is 65,536"),
        ({"start": 0}, '"start"'),
    ],
)
def test_a_wrong_way_to_cut_is_refused(herd, keys, said):
    assert said in herd.refusal(on_rows(herd, "", [{"in": "a.npy", **keys}, {"out": "b.npy"}]))


@pytest.mark.parametrize(
    ("op", "body", "is_right"),
    [
        ("sum", "atomic_max(n, (int)a[i]);", False),
        ("sum", "*n = 1;", False),
        ("max", "atomic_add(n, 1);", False),
        ("sum", "if (i % 999 == 0) n[i / 999] = 1;", True),
    ],
)
@pytest.mark.parametrize("has_grid", [True, False])
def test_a_wrong_op_fails(any_backend, op, body, is_right, has_grid):
    herd = any_backend
    args = [{"in": "a.npy"}, {"reduce": "n.npy", "op": op, "shape": 2000, "dtype": "int32"}]
    parameters = "PTR const float* a, PTR int* n"
    job = on_rows(herd, "", args)
    if has_grid:
        start = f"long i = y * {WIDTH} + x;"
    else:
        del job["grid"]
        job["args"][0]["shape"] = ROWS * WIDTH
        parameters += ", ulong first, ulong count"
        start = "long i = first + x; a -= first;"
    job["kernel"] = grid_kernel(herd, parameters, start + body)
    (report,) = herd.run(job, code=0 if is_right else 1)
    assert is_right or f'the "op" of argument 2 is "{op}"' in report["reason"]


@pytest.mark.parametrize("size", [1000, 100_000])
@pytest.mark.parametrize("keys", [{"split": True}, {"verify": True}])
def test_a_thread_beyond_the_grid_that_reads_beyond_an_array_fails(any_backend, size, keys):
    herd = any_backend
    np.save(herd / "a.npy", np.ones(size, "int32"))
    source = grid_kernel(herd, "PTR const int* a, PTR int* n", "atomic_add(n, a[x]);", block=256)
    args = [{"in": "a.npy"}, {"reduce": "n.npy", "op": "sum", "shape": 1, "dtype": "int32"}]
    said = failure(herd, {"kernel": source, "grid": size, "args": args, **keys})
    assert "rounded up to whole blocks" in said or "past an array's end" in said


def test_a_reduction_may_have_a_start_which_a_sum_counts_once(any_backend):
    herd = any_backend
    big = 2**63 + 1
    args = [
        {"in": "a.npy"},
        {"reduce": "n.npy", "op": "sum", "start": 1000, "shape": 2, "dtype": "int32"},
        {"reduce": "top.npy", "op": "max", "start": 0, "shape": 1, "dtype": "float32"},
        {"reduce": "low.npy", "op": "min", "start": big, "shape": 1, "dtype": "uint64"},
    ]
    parameters = "PTR const float* a, PTR int* sum, PTR float* top, PTR ulong* low"
    body = "atomic_add(sum, 1); atomic_max((PTR uint*)top, ((PTR const uint*)a)[i]);"
    (job,) = herd.run(on_rows(herd, body, args, parameters, verify=True))
    assert job["warnings"] == []
    assert np.load(herd / "n.npy").tolist() == [1000 + ROWS * WIDTH, 1000]
    assert np.load(herd / "top.npy") == np.load(herd / "a.npy").max()
    assert np.load(herd / "low.npy").tolist() == [big]

    del args[2]["start"]
    (warning,) = herd.run(on_rows(herd, body, args, parameters))[0]["warnings"]
    assert "argument 3 has 1 element still at minus infinity" in warning and '"start"' in warning
    args[1]["start"] = 0.5
    assert "not a value of int32" in herd.refusal(on_rows(herd, body, args, parameters))
