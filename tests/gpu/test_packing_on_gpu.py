"""A shared real card. No client of MPS is ever killed here, since that can hang the card."""

import shutil
import sys

import pytest

from herd import GIB, until

BUSY = """
    import os, sys, time, cupy
    values, deadline = cupy.zeros(1 << 20), time.monotonic() + 60
    print(cupy.cuda.Device().mem_info[0] >> 30, flush=True)
    open("busy." + os.environ["GPUHERD_JOB_ID"], "w").close()
    while not os.path.exists("go") and time.monotonic() < deadline:
        values += 1
        assert values.min() == values.max()
"""


@pytest.fixture
def mps(gpu):
    pytest.importorskip("cupy")
    if not shutil.which("nvidia-cuda-mps-control"):
        pytest.skip("needs MPS")
    yield gpu
    (gpu / "go").touch()


def test_a_capped_client_is_cancelled_in_mid_work_and_its_neighbour_goes_on(mps):
    for _ in (1, 2):
        mps.call(
            "submit", "--mps", "--memory", "4GiB", "--", sys.executable, mps.write("busy.py", BUSY)
        )
    mps.await_files("busy.1", "busy.2")
    mps.kill_dispatcher()
    mps.call("cancel", 1)
    (mps / "go").touch()
    assert [(job["attempts"], job["warnings"]) for job in mps.wait(2)] == [(1, [])]
    assert mps.call("logs", 2).stdout == "3\n"
    until(lambda: not list((mps / "home/mps").glob("server-*")))


def test_a_pool_runs_under_mps_and_an_idle_client_times_out(mps):
    ran = mps.run_script("""
        import time, cupy, gpuherd
        def free(_):
            return int(cupy.ones(4).sum()), cupy.cuda.Device().mem_info[0] >> 30
        keys = dict(mps=True, memory="4GiB", timeout=3, retries=0)
        with gpuherd.Executor(2, initializer=free, initargs=[0], **keys) as pool:
            assert set(pool.map(free, range(50))) == {(4, 3)}
            assert isinstance(pool.submit(time.sleep, 30).exception(), gpuherd.CallTimeout)
            assert set(pool.map(free, range(50))) == {(4, 3)}
    """)
    assert "without MPS" not in ran.stderr


def test_a_client_grows_past_its_learned_claim(mps):
    grow = "import sys, time, cupy; kept = cupy.ones(int(sys.argv[1]) << 30, 'u1'); time.sleep(1)"
    for gib in (1, 8):
        words = ["--mps", "--name", "grow", "--", sys.executable, "-c", grow, gib]
        (job,) = mps.wait(mps.call("submit", *words).stdout.strip())
    assert job["attempts"] == 1 and job["warnings"][0].startswith("exceeded its claim")


def test_stored_calls_run_under_mps_and_an_arbiter(mps, arbiter):
    mps.write(
        "work.py", "import cupy\ndef free():\n    return cupy.cuda.Device().mem_info[0] >> 30"
    )
    for _ in (1, 2):
        mps.call("submit", "--name", "asks", "--mps", "--memory", "4GiB", "--call", "work.py:free")
    assert [(job["result"], job["warnings"]) for job in mps.wait(1, 2)] == [(3, [])] * 2
    assert "asks" in mps.call("usage").stdout


def test_the_arbiter_tells_a_busy_holder_from_an_idle_one(gpu, arbiter):
    pytest.importorskip("cupy")
    busy = "import cupy\nvalues = cupy.zeros(1 << 27)\nwhile True: values.sum().item()"
    idle = "import cupy, time\ncupy.zeros(1)\ntime.sleep(200)"
    for script in (busy, idle):
        gpu.call("submit", "--devices", 0, "--memory", "4GiB", "--", sys.executable, "-c", script)

    def are_told_apart():
        holders = gpu.json("status", "--all-users")["devices"][0]["holders"]
        loads = sorted(holder["load_percent"] or 0 for holder in holders)
        return len(loads) == 2 and loads[0] < 10 and loads[1] > 50

    until(are_told_apart)


def test_jax_keeps_to_a_small_claim(gpu):
    pytest.importorskip("jax")
    script = "import time, jax; jax.numpy.ones(9).sum().item(); time.sleep(1)"
    job = gpu.call("submit", "--memory", "4GiB", "--", sys.executable, "-c", script).stdout.strip()
    assert 0 < gpu.wait(job)[0]["peak_memory_bytes"] < 4 * GIB
