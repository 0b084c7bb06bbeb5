"""A pool beside other jobs."""

import os
import signal
import sys

import numpy as np
import pytest

import gpuherd
from fake_machine import card
from herd import GIB, PACKAGE, gate, is_alive, no_room_at_all, until
from work import device, held_at, same


def states(herd):
    return [job["state"] for job in herd.json("status")["jobs"]]


def test_it_starts_with_the_first_free_device_and_grows(inside):
    inside.submit(gate("other"), "--gpus", 2)
    inside.await_start("other")
    with gpuherd.Executor() as pool:
        results = pool.map(held_at, "abc")
        inside.await_start("a")
        until(lambda: sorted(states(inside)) == ["queued"] * 2 + ["running"] * 2)
        inside.open_gate("other")
        inside.await_start("b"), inside.await_start("c")
        for name in "abc":
            inside.open_gate(name)
        assert sorted(results) == inside.ids


def test_with_memory_processes_share_a_device(inside):
    with gpuherd.Executor(2, memory="1GiB", devices=inside.ids[1], name="embed") as pool:
        results = pool.map(held_at, "ab")
        inside.await_start("a"), inside.await_start("b")
        assert inside.devices()[1]["reserved_bytes"] == 2 * GIB
        assert "embed" in inside.call("status").stdout
        inside.open_gate("a"), inside.open_gate("b")
        assert list(results) == [inside.ids[1], inside.ids[1]]


def test_a_pool_takes_the_keys_of_a_job(inside):
    keys = {"cpus": 1, "ram": "64MiB", "grace": 3, "group": "trial", "env": {"FLAVOUR": 7}}
    with gpuherd.Executor(1, **keys) as pool:
        assert pool.submit(os.getenv, "FLAVOUR").result() == "7"
        assert len(pool.submit(os.sched_getaffinity, 0).result()) < max(2, os.cpu_count())
        request = inside.jobs("show", "trial")[0]["request"]
    assert (request["cpus"], request["ram_bytes"], request["grace_seconds"]) == (1, 64 << 20, 3)

    with gpuherd.Executor(gpus=0, cpus=len(os.sched_getaffinity(0))) as pool:
        assert pool.max_workers == 1


def test_a_pool_refuses_a_key_that_it_cannot_take(inside):
    with pytest.raises(gpuherd.Error, match='"Z900" in its name'):
        gpuherd.Executor(model="Z900")
    with pytest.raises(ValueError, match=r"^20 bytes of RAM is less than 1MiB[^\n]*$"):
        gpuherd.Executor(ram=20)
    with pytest.raises(ValueError, match="gpuherd sets CUDA_VISIBLE_DEVICES"):
        gpuherd.Executor(env={"CUDA_VISIBLE_DEVICES": "0"})
    with pytest.raises(TypeError, match="unexpected keyword argument 'log'"):
        gpuherd.Executor(log="out.txt")


def test_a_process_may_have_several_devices_or_none(inside):
    with gpuherd.Executor(gpus=2) as pairs, gpuherd.Executor(gpus=0) as plain:
        assert pairs.max_workers == 1 and pairs.submit(device).result().count(",") == 1
        assert plain.submit(device).result() == ""


@pytest.mark.on_every_machine
def test_an_idle_process_gives_its_device_to_a_job_and_comes_back(inside):
    with gpuherd.Executor(devices=inside.ids[0]) as pool:
        first = pool.submit(os.getpid).result()
        inside.call("run", "--priority", -5, "--devices", inside.ids[0], "--", "true")
        assert not is_alive(first) and pool.submit(os.getpid).result() != first


@pytest.mark.runs_kernels
def test_an_idle_process_gives_way_to_a_kernel_and_to_a_drain(inside):
    with gpuherd.Executor(devices="cpu0") as pool:
        pool.submit(same, 1).result()
        assert gpuherd.sqrt(np.float32(4), devices="cpu0") == 2
        pid = pool.submit(os.getpid).result()
        inside.call("stop", "--drain")
        assert not is_alive(pid)


def test_a_busy_pool_gives_way_between_calls_and_only_to_what_outranks_it(inside):
    with gpuherd.Executor(devices=inside.ids[0]) as pool:
        pids = pool.map(lambda _: os.getpid(), iter(int, 1), buffersize=1000)
        first = next(pids)
        later = inside.submit("touch later", "--devices", inside.ids[0])
        inside.submit("touch urgent", "--devices", inside.ids[0], "--priority", 1)
        # Its new process is behind both.
        next(pid for pid in pids if pid != first)
        pids.close()
    urgent, later = inside.job(later + 1), inside.job(later)
    assert urgent["finished_at"] <= later["started_at"] and later["state"] == "succeeded"


def test_jobs_that_it_no_longer_needs_leave_the_queue(inside):
    with gpuherd.Executor(3, devices=inside.ids[0]) as pool:
        pids = set(pool.map(lambda _: os.getpid(), range(3)))
        until(lambda: sorted(states(inside)) == ["cancelled", "cancelled", "running"])
        assert set(pool.map(lambda _: os.getpid(), range(3))) == pids


def test_it_waits_for_another_program_and_says_so(herd, machine):
    machine.update(card(1, compute=[[1, 8 * GIB]]))
    program = herd.start_script("""
        import gpuherd
        print(gpuherd.Executor().submit(abs, -1).result())
    """)
    assert "waiting: job 1: needs a device; 0000:01:00.0 is in use" in program.stderr.readline()
    machine.cards[0]["compute"] = []
    machine.update()
    assert program.communicate()[0] == "1\n"


@pytest.mark.parametrize("gpus, code, words", [(0, 0, "1"), (3, 1, "--gpus 0")])
def test_inside_a_job_it_runs_or_says_why_it_never_could(herd, gpus, code, words):
    herd.write("s.py", "import gpuherd; print(gpuherd.Executor().submit(abs, -1).result())")
    options = ["--gpus", gpus, "--env", f"PYTHONPATH={PACKAGE}"]
    ended = herd.call("run", *options, "--", "python3", "s.py", code=code)
    assert words in ended.stdout + ended.stderr


@pytest.mark.parametrize("under_arbiter", [False, True])
def test_the_callers_own_context_does_not_keep_its_pool_off_the_card(herd, machine, under_arbiter):
    machine.update(card(1))
    if under_arbiter:
        herd.start("arbiter")
        until(lambda: herd.call("usage", code=None).returncode == 0)
    script = """
        import gpuherd, os, pathlib
        contexts = pathlib.Path(os.environ["FAKE_MACHINE"]).with_name("contexts")
        (contexts / str(os.getpid())).write_text(f"1 {500 << 20}")
        assert gpuherd.Queue().submit({"command": "true"}) and gpuherd.devices()
        print(gpuherd.Executor().submit(abs, -7).result())
    """
    assert herd.run_script(script).stdout == "7\n"


@pytest.mark.parametrize("hindrance", ["thread", "stop"])
def test_an_idle_process_gives_its_card_back_whatever_is_in_the_way(herd, hindrance):
    script = f"""
        import gpuherd, threading, time
        pool = gpuherd.Executor(1, devices=0)
        nap = 600 if {hindrance == "thread"} else 0
        pool.submit(lambda: threading.Thread(target=time.sleep, args=[nap]).start()).result()
        open("idle", "w").close()
        input()
        print(pool.submit(abs, -1).result())
    """
    options = {"program": sys.executable, "env": {"PYTHONPATH": str(PACKAGE)}, "stdin": -1}
    owner = herd.start(herd.write("owner.py", script), **options)
    until((herd / "idle").exists)
    if hindrance == "stop":
        owner.send_signal(signal.SIGSTOP)
    herd.wait(herd.submit("true", "--devices", 0))
    owner.send_signal(signal.SIGCONT)
    assert owner.communicate("\n")[0] == "1\n" and herd.job(1)["state"] == "succeeded"


def test_a_pool_waits_for_room_on_the_queues_disk(inside):
    with gpuherd.Executor(1) as pool:
        with no_room_at_all(inside.pid()):
            future = pool.submit(abs, -1)
            with pytest.raises(TimeoutError):
                future.result(1)
        assert future.result() == 1


def test_an_update_cannot_break_a_pool(inside):
    inside.call("pause")
    with gpuherd.Executor(1, name="pool") as pool:
        future = pool.submit(abs, -1)
        until(lambda: states(inside))
        refusal = inside.call("update", "pool", "--log", "log", code=None).stderr
        inside.call("update", "pool", "--priority", 3)
        inside.call("resume")
    assert "a Python pool" in refusal and future.result() == 1


@pytest.mark.runs_kernels
def test_processes_that_hold_all_devices_run_their_kernels_on_their_own(herd):
    script = """
        import glob, os, time, numpy, gpuherd
        def root(i):
            open(f"in{i}", "w").close()
            while len(glob.glob("in?")) < 3:
                time.sleep(0.05)
            return float(gpuherd.sqrt(numpy.full(4, 9.0))[0])
        with gpuherd.Executor(3) as pool:
            print([future.result() for future in [pool.submit(root, i) for i in range(3)]])
    """
    assert herd.run_script(script).stdout == "[3.0, 3.0, 3.0]\n"
