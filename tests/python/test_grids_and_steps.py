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
        n, a, {"whole": b}, out=np.empty_like(a), grid=(300, 300), verify=True, **placement
    )
    np.testing.assert_allclose(product, a @ b.reshape(300, 300), rtol=1e-5)

    t, u = noise(1000, 1000), np.empty((1000, 1000), "f4")
    example("heat")({"in": t, "halo": 1}, {"out": u}, {"int32": 1000}, grid=t.shape, **placement)
    np.testing.assert_array_equal(u, diffused(t, 1))
    with pytest.raises(gpuherd.Error, match='"halo"'):
        example("heat")(t, {"out": u}, {"int32": 1000}, grid=t.shape, **placement)

    x = b / 101
    counts = {"reduce": np.ones(64, "u4"), "op": "sum"}
    arguments = x, {"uint32": x.size}, counts, {"uint32": 64}, {"local": 256}
    counted = example("histogram", shared_bytes=256)(*arguments, grid=x.size, **placement)
    np.testing.assert_array_equal(counted, np.histogram(x, 64, (0, 1))[0])


@pytest.mark.parametrize("make", [np.empty, gpuherd.empty])
def test_inout_on_records_and_complex_numbers(placement, make):
    body = "if (x < 500000) { r[2 * x + 1] += v.x * v.y; c[2 * x + 1] = -c[2 * x + 1]; }"
    change = kernel_of("PTR int* r, PTR float* c, int2 v", body, block=128)
    records, numbers = make(500_000, [("id", "f4"), ("n", "i4")]), make(500_000, "c8")
    records["id"], records["n"], numbers[:] = 0.5, np.arange(500_000), 1 + 2j
    other = np.empty_like(numbers)
    arguments = {"inout": records}, {"inout": numbers, "to": other}, {"int32": [2, 3]}
    assert change(*arguments, grid=500_000, **placement)[0] is records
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


def test_mistakes_are_named(inside):
    heat, t = example("heat"), noise(8, 8)
    with pytest.raises(TypeError, match="takes no 'hallo'"):
        heat({"in": t, "hallo": 1}, out=t, grid=(8, 8))
    with pytest.raises(TypeError, match="only steps take arrays by name"):
        heat({"in": "t"}, out=t, grid=(8, 8))
    with pytest.raises(ValueError, match="none called 'u'"):
        gpuherd.run_steps([heat.step({"out": "u"}, grid=8)], arrays={"t": t}, save="t")
