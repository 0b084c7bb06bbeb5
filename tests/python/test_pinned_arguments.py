"""A pool's process with a (fake) CUDA context gets its large arrays in pinned memory."""

import pytest

from fake_machine import card

HEAD = """
    import ctypes, os, time, numpy as np, gpuherd
    def make_context():
        ctypes.CDLL("libcuda.so.1")
        os.environ["FAKE_CONTEXT"] = "1"
    def is_pinned(array):
        flags, address = ctypes.c_uint(), ctypes.c_void_p(array.ctypes.data)
        return ctypes.CDLL("libcuda.so.1").cuMemHostGetFlags(ctypes.byref(flags), address) == 0
    batches = [np.full((1 << 18) + 9 * number, number, np.int64) for number in range(12)]
"""


@pytest.fixture(autouse=True)
def one_card(machine):
    machine.update(card(1))


def test_they_are_pinned_only_beside_a_context_and_stay_whole_when_kept(herd):
    herd.run_script(
        HEAD
        + """
    kept = []
    def look(batch):
        kept.append(batch)
        return is_pinned(batch), [(int(old.min()), int(old.max())) for old in kept]
    for initializer in (None, make_context):
        with gpuherd.Executor(1, initializer=initializer) as pool:
            pinned, seen = zip(*pool.map(look, batches))
        assert seen[-1] == [(number, number) for number in range(12)]
        assert sum(pinned) >= 6 if initializer else not any(pinned), pinned
    """
    )


def test_a_retry_gets_its_arguments_as_they_were(herd):
    herd.run_script(
        HEAD
        + """
    def spoil(batch):
        number = int(batch[0])
        batch += 100
        if number == 7 and not os.path.exists("died"):
            open("died", "w").write(str(is_pinned(batch)))
            os._exit(1)
        return batch
    with gpuherd.Executor(1, initializer=make_context, retries=1) as pool:
        for batch, result in zip(batches, pool.map(spoil, batches)):
            assert np.array_equal(result, batch + 100)
    assert open("died").read() == "True"
    """
    )
