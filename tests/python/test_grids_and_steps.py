import numpy as np
import pytest

import gpuherd
from kernels import CONFIGS, diffused, noise, sources

pytestmark = pytest.mark.runs_kernels


def kernel_of(parameters, body, **more):
    texts = sources(parameters, body)
    return gpuherd.Kernel("f", cuda=texts["cu"], opencl=texts["cl"], **more)


def example(name, **more):
    return gpuherd.Kernel(
        name, *(CONFIGS / f"kernels/{name}.{end}" for end in ("cu", "cl")), **more
    )


@pytest.fixture
def placement(any_backend, inside):
    return {"backend": any_backend.backend}


def test_a_grid_with_a_halo_a_table_and_a_reduction(placement):
    a, b, n = noise(300, 300), noise(90_000), np.int32(300)
    product = example("matmul", block=(16, 16))(
        n,
        a,
        {"whole": b},
        out=np.empty_like(a),
        grid=(300, 300),
        split=True,
        verify=True,
        **placement,
    )
    np.testing.assert_allclose(product, a @ b.reshape(300, 300), rtol=1e-5)

    t, u = noise(1000, 1000), np.empty((1000, 1000), "f4")
    example("heat")({"in": t, "halo": 1}, {"out": u}, {"int32": 1000}, grid=t.shape, **placement)
    np.testing.assert_array_equal(u, diffused(t, 1))
    with pytest.raises(gpuherd.Error, match='"halo"'):
        example("heat")(t, {"out": u}, {"int32": 1000}, grid=t.shape, split=True, **placement)

    x = b / 101
    counts = {"reduce": np.ones(64, "u4"), "op": "sum"}
    arguments = x, {"uint32": x.size}, counts, {"uint32": 64}, {"local": 256}
    counted = example("histogram", shared_bytes=256)(
        *arguments, grid=x.size, split=True, **placement
    )
    np.testing.assert_array_equal(counted, np.histogram(x, 64, (0, 1))[0])


@pytest.mark.parametrize("make", [np.empty, gpuherd.empty])
def test_inout_on_records_and_complex_numbers(placement, make):
    body = "if (x < 500000) { r[2 * x + 1] += v.x * v.y; c[2 * x + 1] = -c[2 * x + 1]; }"
    change = kernel_of("PTR int* r, PTR float* c, int2 v", body, block=128)
    records, numbers = make(500_000, [("id", "f4"), ("n", "i4")]), make(500_000, "c8")
    records["id"], records["n"], numbers[:] = 0.5, np.arange(500_000), 1 + 2j
    other = np.empty_like(numbers)
    arguments = {"inout": records}, {"inout": numbers, "to": other}, {"int32": [2, 3]}
    assert change(*arguments, grid=500_000, split=True, **placement)[0] is records
    assert records.tolist() == [(0.5, n + 6) for n in range(500_000)]
    assert (set(numbers), set(other)) == ({1 + 2j}, {1 - 2j})


def test_steps(placement):
    t = noise(700, 700)
    step = example("heat").step({"in": "t", "halo": 1}, {"out": "u"}, np.int32(700), grid=t.shape)
    job = {"arrays": {"t": t, "u": {"like": "t"}}, "repeat": 5, **placement}
    saved = gpuherd.run_steps([step, {"swap": ["t", "u"]}], save=["t", "u"], **job)
    assert saved.repeats == 5
    np.testing.assert_array_equal(saved["u"], diffused(t, 4))
    np.testing.assert_array_equal(saved["t"], diffused(t, 5))
    gpuherd.run_steps([step, {"swap": ["t", "u"]}], save={"t": t}, **job)
    np.testing.assert_array_equal(t, saved["t"])


def test_until_and_the_number_of_the_step(placement):
    count_down = kernel_of("PTR float* left, float step", "*left = 10 - step;", block=1)
    saved = gpuherd.run_steps(
        [count_down.step({"out": "left"}, {"float32": "{step}"}, grid=1)],
        arrays={"left": {"shape": 1, "dtype": "float32"}},
        repeat=99,
        until={"array": "left", "below": 3},
        save="left",
        **placement,
    )
    assert (saved.repeats, saved.reached_until, saved["left"][0]) == (9, True, 2)


@pytest.mark.parametrize("start", [1, -1])
def test_an_until_that_is_not_reached_in_magnitude_warns(placement, start):
    step = kernel_of("PTR float* e", "e[x] /= 2;").step({"inout": "e"}, grid=256)
    job = {"arrays": {"e": np.full(256, start, "f4")}, "save": "e", **placement}
    with pytest.warns(RuntimeWarning, match='"e" was not yet below 0.01 after 3') as caught:
        gpuherd.run_steps([step], repeat=3, until={"array": "e", "below": 0.01}, **job)
    assert caught[0].filename == __file__
    assert (
        gpuherd.run_steps([step], repeat=9, until={"array": "e", "below": 0.01}, **job).repeats == 7
    )


def test_a_maximum_that_stays_at_its_start_warns_in_a_call_and_in_a_step(placement):
    peak = kernel_of("PTR float* top", "atomic_max((PTR uint*)top, 0x40000000u);")
    top = np.zeros(1, "f4")
    with pytest.warns(RuntimeWarning, match='minus infinity.*"start"'):
        peak({"reduce": top, "op": "max"}, grid=256, **placement)
    assert peak({"reduce": top, "op": "max", "start": 0}, grid=256, **placement) == 2
    with pytest.warns(RuntimeWarning, match='"top" has 1 element still at minus infinity'):
        step = peak.step({"reduce": "top", "op": "max"}, grid=256)
        gpuherd.run_steps([step], arrays={"top": top}, save="top", **placement)


@pytest.mark.parametrize("make", [np.empty, gpuherd.empty])
@pytest.mark.parametrize("size", [256, 1 << 20])
@pytest.mark.parametrize("has_grid", [True, False])
def test_a_kernel_that_reads_the_values_of_its_output_is_refused(placement, make, size, has_grid):
    parameters = "PTR const float* a, PTR float* b" + ("" if has_grid else ", ulong f, ulong n")
    keys = {"grid": size if has_grid else None, **placement}
    a, b = np.ones(size, "f4"), make(size, "f4")
    adds = kernel_of(parameters, "b[x] += a[x];")
    for _ in range(3):
        b[:] = 0
        assert set(adds(a, out=b, **keys)) == {1}
    with pytest.raises(gpuherd.Error, match='reads argument 2.*"inout"'):
        adds(a, out=b, **keys)
    assert set(b) == {1}
    with pytest.raises(gpuherd.Error, match='"inout"'):
        kernel_of(parameters, "b[x] = fmax(b[x], 0.0f);")(a, out=b, **keys)
    reads_back = kernel_of(parameters, "if (x > 0) { b[x] = 2; b[x] += a[x]; }")
    assert reads_back(a, out=b, **keys)[:2].tolist() == [0, 3]


@pytest.mark.parametrize("make", [np.empty, gpuherd.empty])
@pytest.mark.parametrize("split", [False, True])
def test_the_ghost_rows_of_an_output_keep_their_values(placement, make, split):
    b = make((2, 1003), "i4")
    b[:] = 7
    inner = kernel_of("PTR int* b", "if (x % 2) b[x + 1] = b[1004 + x] = 1;", block=10)
    inner({"out": b, "axis": 1, "first_row": 1}, grid=1000, split=split, verify=True, **placement)
    assert b.tolist() == 2 * [[7, *500 * [0, 1], 7, 7]]


def test_constants_in_a_call_and_in_steps(placement):
    body = "{ int i = ID; y[i] += scale * table[i % 4]; }"
    texts = {
        "cuda": "#define ID blockIdx.x * 256 + threadIdx.x\n__constant__ float scale, table[8];"
        "__global__ void f(float* y)" + body,
        "opencl": "#define ID get_global_id(0)\n"
        "kernel void f(global float* y, float scale, constant float* table)" + body,
    }
    table = np.float32([1, 2, 3, 4])

    def kernel(scale, table=table):
        return gpuherd.Kernel("f", **texts, constants={"scale": scale, "table": {"whole": table}})

    def run(kernel):
        return kernel(
            {"inout": np.zeros(4096, "f4")}, grid=4096, split=True, verify=True, **placement
        )

    for scale in 2, 3:
        np.testing.assert_array_equal(run(kernel(np.float32(scale))), np.tile(scale * table, 1024))
    steps = [
        each.step({"inout": "y"}, grid=4096, split=True)
        for each in (kernel({"float32": "{step}"}), kernel(np.float32(100), "other"))
    ]
    arrays = {"y": {"shape": 4096, "dtype": "f4"}, "other": table[::-1]}
    saved = gpuherd.run_steps(steps, arrays=arrays, repeat=4, save="y", **placement)
    np.testing.assert_array_equal(saved["y"], np.tile(6 * table + 400 * table[::-1], 1024))
    with pytest.raises(gpuherd.Error, match='the constant "table" is.* float64'):
        run(kernel(np.float32(1), table.astype(float)))
    with pytest.raises(gpuherd.Error, match='"constants"|3 parameters'):
        run(gpuherd.Kernel("f", **texts))


def test_a_source_that_is_given_as_text_has_its_includes_followed(placement, inside):
    for value in 1, 2:
        inside.write("value.h", f"#define VALUE {value}\n")
        fill = kernel_of("PTR int* b", '#include "value.h"\nb[x] = VALUE;')
        assert set(fill(out=np.zeros(256, "i4"), grid=256, **placement)) == {value}


def test_mistakes_are_named(inside):
    heat, t = example("heat"), noise(8, 8)
    with pytest.raises(TypeError, match="takes no 'hallo'"):
        heat({"in": t, "hallo": 1}, out=t, grid=(8, 8))
    with pytest.raises(TypeError, match="only steps take arrays by name"):
        heat({"in": "t"}, out=t, grid=(8, 8))
    with pytest.raises(ValueError, match="none called 'u'"):
        gpuherd.run_steps([heat.step({"out": "u"}, grid=8)], arrays={"t": t}, save="t")
