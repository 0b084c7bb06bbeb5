"""Random descriptions that are right must give the same bits split and whole."""

import numpy as np
import pytest

import gpuherd
from kernels import sources

pytestmark = pytest.mark.runs_kernels

# Each thread has `each` rows of every plane, and shares their elements with those beside it. It
# wraps around the rows from `low` to `high`, or else stops there.
PARAMETERS = """PTR const uint* a, PTR uint* b, PTR uint* total, int planes, int rows, int width,
    int first, int each, int reach, int low, int high, int wraps, int axis,
    int gx, int gy, int gz, int step"""
BODY = """
    if (x >= gx || y >= gy || z >= gz) return;
    const long thread = axis == 0 ? x : axis == 1 ? y : z;
    const long lane = axis == 0 ? 0 : axis == 1 ? x : y * gx + x;
    const long lanes = axis == 0 ? 1 : axis == 1 ? gx : gy * gx;
    for (int row = first + thread * each; row < first + (thread + 1) * each; ++row) {
      int up = row - reach, down = row + reach;
      const int n = high - low;
      if (wraps) { up = low + (up - low + n * reach) % n; down = low + (down - low) % n; }
      else { up = up < low ? low : up; down = down >= high ? high - 1 : down; }
      for (int p = 0; p < planes; ++p) for (long e = lane; e < width; e += lanes) {
        const long own = ((long)p * rows + row) * width + e;
        const long other = (long)((p + 1) % planes) * rows;
        b[own] = 3 * b[own] + 5 * a[(other + up) * width + e] + step + a[own]
            + 7 * a[(other + down) * width + width - 1 - e];
        if (e == 0) atomic_add(total, b[own]);
      }
    }"""
# Few, since PoCL compiles for each.
BLOCKS = [(5,), (4, 3), (2, 2, 2)]


def any_of(random, *choices):
    return choices[random.integers(len(choices))]


def random_shape(random):
    shape = [int(random.integers(1, 12)) for _ in range(3)]
    # Some have planes that lie pages apart.
    shape[random.integers(3)] = int(random.integers(70, 400))
    shape[2] *= any_of(random, 1, 1, 150) if shape[2] < 12 else 1
    return tuple(shape)


def random_call(random, shape, a, b, total):
    """A kernel, its arguments without the last, and the other keys."""
    axis = any_of(random, *(axis for axis in range(3) if shape[axis] >= 8))
    rows, block = shape[axis], any_of(random, *BLOCKS)
    each = any_of(random, 1, 1, 2, 3)
    has_ghosts = rows % each > 0 or random.random() < 0.5
    first, trailing = random.integers(0, 3, 2).tolist() if has_ghosts else (0, 0)
    threads = (rows - first - trailing) // each
    reach, wraps = int(random.integers(0, 8)), bool(random.integers(2))
    period = any_of(random, (0, rows), (first, first + threads * each))
    grid = [*random.integers(1, 7, len(block) - 1).tolist(), threads]

    cut = {"axis": axis} | ({"first_row": first} if has_ghosts else {})
    halo = {"halo": reach, "wrap": wraps} if reach else {}
    numbers = [np.prod(shape[:axis]), rows, np.prod(shape[axis + 1 :]), first, each, reach]
    numbers += [*period, wraps, len(grid) - 1, *[*grid, 1, 1][:3]]
    arguments = [
        any_of(random, *3 * [{"in": a, **cut, **halo}], {"whole": a}),
        {"inout": b, **cut},
        {"reduce": total, "op": "sum", "start": 11},
        *map(np.int32, numbers),
    ]
    texts = sources(PARAMETERS, BODY)
    kernel = gpuherd.Kernel("f", cuda=texts["cu"], opencl=texts["cl"], block=block)
    return kernel, arguments, {"grid": grid, "rows_per_block": each * block[-1]}


def noise(random, shape):
    return random.integers(1 << 32, size=shape, dtype="uint32")


@pytest.fixture
def placement(any_backend, inside):
    return {"backend": any_backend.backend}


def test_single_calls(placement):
    for seed in range(60):
        random = np.random.default_rng(seed)
        shape = random_shape(random)
        a, start, total = noise(random, shape), noise(random, shape), np.zeros(1, "uint32")
        b = start.copy()
        kernel, arguments, keys = random_call(random, shape, a, b, total)
        results = []
        for split in False, True:
            b[...] = start
            # `verify` has even a small job cut.
            kernel(*arguments, np.int32(0), split=split, verify=split, **keys, **placement)
            results.append((b.copy(), total[0]))
        np.testing.assert_equal(*results, f"seed {seed}")
        assert (b != start).any()


def test_programs_of_steps(placement, any_backend):
    exchanged = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        shape = random_shape(random)
        arrays = {name: noise(random, shape) for name in "abc"} | {"n": np.zeros(1, "uint32")}
        whole, split = [], []
        for _ in range(random.integers(1, 5)):
            one, other = random.permutation(list("abc"))[:2].tolist()
            kernel, arguments, keys = random_call(random, shape, one, other, "n")
            swap = [{"swap": [one, other]}] if random.random() < 0.5 else []
            for steps, splits in (whole, False), (split, random.random() < 0.85):
                steps += [kernel.step(*arguments, {"int32": "{step}"}, split=splits, **keys), *swap]
        job = {"arrays": arrays, "save": list(arrays), "repeat": 3, **placement}
        saved = gpuherd.run_steps(split, verify=seed % 4 == 0, **job)
        np.testing.assert_equal(dict(saved), dict(gpuherd.run_steps(whole, **job)), f"seed {seed}")
        exchanged += saved.exchanged_bytes
    assert exchanged > 0 or len(any_backend.devices()) == 1
