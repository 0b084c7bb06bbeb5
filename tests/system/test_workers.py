import contextlib
import os
import random
import signal
import time

import numpy as np
import pytest

from fake_machine import card, two_sockets
from herd import KILLS, assert_same_bits, is_alive, proc_status, random_bits, sqrt_job, until

pytestmark = pytest.mark.runs_kernels


def test_no_worker_outlives_its_dispatcher(herd):
    herd.run(sqrt_job(count=1e7))
    workers = [device["worker_pid"] for device in herd.devices()]
    os.kill(workers[0], signal.SIGSTOP)
    herd.kill_dispatcher()
    until(lambda: not any(map(is_alive, workers)))


def test_the_dispatcher_loads_no_driver_and_sleeps_when_idle(herd):
    herd.configure(hang_timeout="1s")
    herd.run(sqrt_job(count=1e7), {"command": "true", "gpus": 0})
    pid = herd.pid()
    with open(f"/proc/{pid}/maps") as maps:
        assert not [line for line in maps if "OpenCL" in line or "libcuda" in line]

    def sleeps_for_a_second():
        before = proc_status(pid, "voluntary_ctxt_switches")
        time.sleep(1)
        return proc_status(pid, "voluntary_ctxt_switches") == before

    until(sleeps_for_a_second, 10)


def test_a_hung_worker_is_replaced(any_backend):
    herd = any_backend
    herd.configure(hang_timeout="2s", devices=["0"])
    herd.run(sqrt_job(count=1))
    hung = herd.devices()[0]["worker_pid"]
    os.kill(hung, signal.SIGSTOP)
    herd.run(sqrt_job(count=1e6))
    assert_same_bits(np.load(herd / "y.npy"), np.sqrt(np.arange(1e6, dtype="float32")))
    assert not is_alive(hung)


def test_a_command_gets_its_card_free_of_the_workers_context(herd):
    herd.configure(devices=["cpu1"])
    herd.run(sqrt_job(count=1))
    warm = herd.devices()[0]["worker_pid"]
    herd.call("run", "--memory", "1G", "--", "test", "-e", f"/proc/{warm}")
    herd.call("run", "--", "test", "!", "-e", f"/proc/{warm}")


def test_outputs_stay_exact_while_workers_are_killed_and_stopped(herd):
    herd.configure(hang_timeout="1s")
    chance = random.Random(1)
    sizes = [1000, 300_000, 2_000_000, 20_000_000]
    for size in sizes:
        np.save(herd / f"{size}.npy", random_bits(size))
    expected = {size: np.sqrt(random_bits(size)) for size in sizes}
    batch = herd.job_file(
        [sqrt_job(input="{n}.npy", output="out/{n}-{i}.npy", sweep={"i": [1, 2, 3], "n": sizes})]
    )
    workers_hit = set()
    outputs = 0
    while len(workers_hit) < KILLS:
        run = herd.start("run", batch)
        while run.poll() is None:
            time.sleep(chance.uniform(0, 0.3))
            busy = [
                d["worker_pid"]
                for d in herd.json("status")["devices"]
                if d["jobs"] and d["worker_pid"]
            ]
            if busy and len(workers_hit) < KILLS:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(
                        victim := chance.choice(busy),
                        chance.choice([signal.SIGKILL] * 4 + [signal.SIGSTOP]),
                    )
                    workers_hit.add(victim)
        assert run.returncode == 0, run.communicate()
        assert len(paths := list((herd / "out").iterdir())) == 12
        for path in paths:
            assert_same_bits(np.load(path), expected[int(path.name.split("-")[0])])
            path.unlink()
            outputs += 1
        herd.call("clean")
    print(f"{len(workers_hit)} workers killed or stopped, {outputs} outputs exact")


def test_each_worker_moves_next_to_its_gpu_within_the_allowed_cores(herd, machine):
    if not os.sched_getaffinity(0) >= {0, 1}:
        pytest.skip("needs CPUs 0 and 1")
    machine.update(card(0x10), card(0x80))
    herd.env.update(HWLOC_XMLFILE=str(two_sockets(herd, cores=1)), HWLOC_THISSYSTEM="1")

    def cores():
        return [os.sched_getaffinity(device["worker_pid"]) for device in herd.devices()]

    until(lambda: cores() == [{0}, {1}], 10)
    herd.call("stop")
    herd.start("-c", 0, "gpuherd", "serve", program="taskset")
    herd.await_files("home/socket")
    assert cores() == [{0}, {0}]
