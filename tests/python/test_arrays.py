"""Arrays on their way through shared memory."""

import operator
import os
import time
from pathlib import Path

import numpy as np
import pytest

import gpuherd
from herd import PACKAGE
from work import count_run, die, fill, held_at, mapped_from, same

MIB = 1 << 20


def shared_descriptors():
    links = [link for link in Path("/proc/self/fd").iterdir() if link.is_symlink()]
    return {link for link in links if "gpuherd-buffer" in str(link.resolve())}


def shared_bytes():
    return sum(512 * link.stat().st_blocks for link in shared_descriptors())


@pytest.fixture
def pool(inside):
    with gpuherd.Executor(1) as own:
        yield own


def test_arrays_of_every_layout_arrive_equal_and_as_copies(pool):
    base = np.random.default_rng(1).random((600, 400))
    records = np.ones(50_000, [("a", "i2"), ("b", ">f8")])
    frozen = base.copy()
    frozen.flags.writeable = False
    for array in [
        *(base, base.T, base[::-2, 1::3], base[:2], base[:0], records, frozen),
        *(base.astype("M8[s]"), base.astype(object), np.ma.masked_less(base, 0.5)),
    ]:
        back = pool.submit(same, {"x": [array]}).result()["x"][0]
        assert type(back) is type(array) and back.dtype == array.dtype
        assert np.array_equal(back, array) and back.flags.writeable == array.flags.writeable
    pool.submit(fill, base, 0).result()
    assert base.all()
    assert pool.submit(same, b"x" * 5 * MIB).result() == b"x" * 5 * MIB


def test_memory_is_reused_but_not_while_anything_refers_to_it(pool):
    arrays = [np.full(MIB, n) for n in range(20)]
    assert "gpuherd-buffer" in pool.submit(mapped_from, arrays[0]).result()[-1]
    pool.submit(lambda array: setattr(os, "kept", array), arrays[7]).result()
    results = list(pool.map(same, arrays))
    assert all(map(np.array_equal, results, arrays))
    assert pool.submit(lambda: set(os.kept)).result() == {7}
    before = shared_bytes()
    for array in arrays * 5:
        pool.submit(same, array).result()
    assert shared_bytes() <= before + 32 * MIB


@pytest.mark.runs_kernels
@pytest.mark.parametrize("size", [MIB // 8, 5 * MIB])
def test_results_are_private_memory_and_outlive_their_pool(inside, size):
    with gpuherd.Executor(1) as pool:
        results = list(pool.map(np.full, [size] * 3, range(3)))
    assert [set(result[::1000]) for result in results] == [{0}, {1}, {2}]
    for array in (results[0], gpuherd.sqrt(np.ones(size, "float32"))):
        assert "gpuherd-buffer" not in str(mapped_from(array))


def test_results_of_processes_that_have_gone_hold_no_descriptors(inside):
    before = shared_descriptors()
    with gpuherd.Executor(1, max_tasks_per_child=1) as pool:
        results = list(pool.map(np.ones, [MIB] * 4))
    assert shared_descriptors() <= before and all(result.all() for result in results)


def test_a_submit_takes_its_arguments_at_once_and_waits_for_room(inside):
    array = np.ones(4 * MIB)
    before, peak, futures = shared_bytes(), 0, []
    with gpuherd.Executor(1, initializer=time.sleep, initargs=[1]) as pool:
        for n in range(30):
            array[:] = n
            futures.append(pool.submit(operator.getitem, array, -1))
            peak = max(peak, shared_bytes())
    assert [future.result() for future in futures] == list(range(30))
    assert peak <= before + 400 * MIB


def test_map_takes_each_item_before_the_next_is_made(pool):
    def refilled(buffer):
        for n in range(5):
            buffer[:] = n
            yield buffer

    assert list(pool.map(np.sum, refilled(np.empty(2)))) == [0, 2, 4, 6, 8]


def test_an_array_from_empty_is_the_same_memory_everywhere(pool):
    array = gpuherd.empty((4, 6), "int32")
    array[:] = 0
    list(pool.map(fill, [array[0], array[1:, ::-2], array.T[0, 3:]], [1, 2, 3]))
    assert array.tolist() == [[1] * 6, [0, 2] * 3, [0, 2] * 3, [3, 2, 0, 2, 0, 2]]
    pool.submit(same, array).result()[:] = 4
    pool.submit(lambda: array.__iadd__(1).size).result()
    assert (array == 5).all()

    made_there = pool.submit(gpuherd.empty, 3).result()
    pool.submit(fill, made_there, 6).result()
    assert made_there.tolist() == [6, 6, 6]


def test_a_memmap_is_shared_through_its_file(pool):
    table = np.lib.format.open_memmap("table.npy", "w+", "int16", (3, 4))
    list(pool.map(fill, [table[0], np.asarray(table)[1:, ::-2]], [1, 2]))
    pool.submit(lambda: (table[2].__iadd__(1), table.flush())[1]).result()
    assert np.load("table.npy").tolist() == [[1] * 4, [0, 2, 0, 2], [1, 3, 1, 3]]
    assert not pool.submit(same, np.load("table.npy", "r")).result().flags.writeable
    private = np.load("table.npy", "c")
    private[:] = 9
    assert pool.submit(np.min, private).result() == 9


def test_a_memmap_is_the_file_that_the_caller_has_open(pool):
    np.save("old.npy", np.ones(10))
    np.save("new.npy", np.full(10, 5.0))
    pool.submit(held_at, "a")
    before = pool.submit(np.sum, np.load("old.npy", "r"))
    table = np.load("old.npy", "r+")
    os.replace("new.npy", "old.npy")
    after = pool.submit(np.sum, np.load("old.npy", "r"))
    Path("a").touch()
    assert (before.result(), after.result()) == (10, 50)
    pool.submit(fill, table, 2).result()
    assert table.sum() == 20 and np.load("old.npy").sum() == 50


def test_arrays_from_empty_give_their_descriptors_back(pool):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    before = pool.submit(descriptors).result(), descriptors()
    for _ in range(200):
        pool.submit(fill, gpuherd.empty(10), 1).result()
    assert pool.submit(descriptors).result() <= before[0] + 2 and descriptors() <= before[1] + 2


def test_a_retry_gets_the_arguments_as_they_were(inside):
    def add(array):
        array += 1
        die(1)
        return array.max(), count_run("added")

    with gpuherd.Executor(1, retries=1) as pool:
        assert pool.submit(add, np.zeros(MIB)).result() == (1, 1)


@pytest.mark.parametrize(
    "arguments, kind",
    [
        ((-1,), ValueError),
        ((3, object), TypeError),
        ((1 << 50,), gpuherd.Error),
        ((1.5,), TypeError),
    ],
)
def test_empty_refuses_what_it_cannot_make(arguments, kind):
    with pytest.raises(kind):
        gpuherd.empty(*arguments)


def test_a_full_dev_shm_does_not_matter(herd):
    if herd.call("--mount", "true", program="unshare", code=None).returncode:
        pytest.skip("needs the right to mount")
    herd.call("status")
    herd.write(
        "s.py",
        "import gpuherd, numpy\n"
        "print(gpuherd.Executor().submit(numpy.negative, numpy.ones(1 << 23)).result().sum())",
    )
    script = f"mount -t tmpfs -o size=4k none /dev/shm; PYTHONPATH={PACKAGE} python3 s.py"
    assert herd.call("--mount", "sh", "-ec", script, program="unshare").stdout == "-8388608.0\n"


def test_tensors_travel_like_arrays(pool):
    torch = pytest.importorskip("torch")
    base = torch.randn(600, 500)
    for tensor in [
        *(base, base.T, base[5], base[0, 0], base[:0], base.bfloat16(), base > 0),
        *(base.clone().requires_grad_(), torch.nn.Parameter(base), base.to(torch.complex64)),
    ]:
        back = pool.submit(same, tensor).result()
        assert (type(back), back.dtype) == (type(tensor), tensor.dtype)
        assert torch.equal(back, tensor) and back.requires_grad == tensor.requires_grad
    assert "gpuherd-buffer" in pool.submit(lambda x: mapped_from(x.numpy()), base).result()[-1]
    images = torch.randn(2, 3, 90, 90).to(memory_format=torch.channels_last)
    assert pool.submit(same, images).result().stride() == images.stride()
    shared = torch.from_numpy(gpuherd.empty(5, "float32"))
    pool.submit(fill, shared, 3).result()
    assert shared.tolist() == [3] * 5
