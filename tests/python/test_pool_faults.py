"""A pool whose processes, dispatcher or program go."""

import ctypes
import os
import resource
import signal
import sys
import time
from concurrent.futures.process import BrokenProcessPool

import pytest

import gpuherd
from herd import is_alive, until
from work import count_run, die, held_at, runs_of, same

HOLDS_ALL = """
    import os, time, gpuherd
    def hold(name):
        with open(name + ".pid", "w") as file:
            file.write(str(os.getpid()))
        open(name + ".started", "w").close()
        time.sleep(600)
    with gpuherd.Executor(4) as pool:
        futures = [pool.submit(hold, name) for name in "abcd"]
        futures[0].result()
"""


@pytest.mark.on_every_machine
def test_a_crash_costs_one_attempt_of_one_call(inside):
    with gpuherd.Executor(1) as pool:
        crashed, other = pool.submit(die, 1, how=signal.SIGSEGV), pool.submit(same, 1)
        with pytest.raises(gpuherd.WorkerLost, match="SIGSEGV"):
            crashed.result()
        with pytest.raises(gpuherd.WorkerLost, match="exited with code 0"):
            pool.submit(os._exit, 0).result()
        assert other.result() == 1
    with gpuherd.Executor(retries=2) as pool:
        assert pool.submit(die, 2, "twice").result() == "lived"
        assert isinstance(pool.submit(die, 9, "always").exception(), gpuherd.WorkerLost)
        assert isinstance(pool.submit(lambda: count_run("raises") / 0).exception(), ArithmeticError)
    assert (runs_of("always"), runs_of("raises")) == (3, 1)


def test_a_crash_in_a_batch_repeats_no_other_call(inside):
    def call(n):
        with open("ran", "a") as ran:
            ran.write(f"{n}\n")
        return die(1, f"die{n}") and n if n % 3000 == 2999 else n

    with gpuherd.Executor(2, retries=1) as pool:
        assert list(pool.map(call, range(10_000))) == list(range(10_000))
    ran = sorted(map(int, (inside / "ran").read_text().split()))
    assert ran == sorted([*range(10_000), 2999, 5999, 8999])


def test_a_process_that_is_killed_while_idle_costs_nothing(inside):
    with gpuherd.Executor(1) as pool:
        for _ in range(5):
            pid = pool.submit(os.getpid).result()
            os.kill(pid, signal.SIGSTOP)
            future = pool.submit(same, 1)
            os.kill(pid, signal.SIGKILL)
            assert future.result() == 1


def test_a_call_that_takes_too_long_is_ended_and_the_initializer_does_not_count(inside):
    def start():
        count_run("start")  # imports its module here, which on a busy machine outlasts the timeout
        time.sleep(2.1)

    def call(n):
        if n == 3000:
            count_run("hang")
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(600)

    with gpuherd.Executor(1, initializer=start, timeout=2) as pool:
        results = pool.map(call, range(6000))
        assert [next(results) for _ in range(3000)] == [None] * 3000
        with pytest.raises(gpuherd.CallTimeout, match="timed out after 2"):
            next(results)
    assert runs_of("hang") == 1


@pytest.mark.parametrize("herd", ["four-cards"], indirect=True)
def test_a_process_whose_cuda_context_is_broken_is_replaced(inside):
    def fault(times):
        ctypes.CDLL("libcuda.so.1")
        time.sleep(0.02)
        if count_run("fault") <= times:
            os.environ["FAKE_ILLEGAL_ADDRESS"] = "1"
        return os.getpid()

    with gpuherd.Executor(1, retries=1) as pool:
        first = pool.submit(os.getpid).result()
        assert pool.submit(fault, 1).result() != first
        with pytest.raises(RuntimeError, match="broken its CUDA context"):
            pool.submit(fault, 9).result()
        assert pool.submit(fault, 0).result()


@pytest.mark.parametrize(
    "initializer, words",
    [
        (lambda: {}["weights"], "initializer failed: KeyError: 'weights'"),
        (os.abort, "SIGABRT"),
        (lambda: die(99), "SIGKILL"),
    ],
)
def test_a_failing_initializer_breaks_the_pool(inside, initializer, words):
    with gpuherd.Executor(2, initializer=initializer) as pool:
        with pytest.raises(BrokenProcessPool, match=words) as broken:
            list(pool.map(same, range(100_000)))
        with pytest.raises(BrokenProcessPool, match=words):
            pool.submit(same, 1)
    assert "KeyError" not in words or "<lambda>" in str(broken.value.__cause__.__cause__)


@pytest.mark.on_every_machine
@pytest.mark.parametrize("how", ["killed", "stopped"])
def test_the_pool_outlives_its_dispatcher(inside, how):
    with gpuherd.Executor(1, retries=1) as pool:
        running = pool.submit(held_at, "a")
        pid = inside.await_start("a")
        inside.kill_dispatcher() if how == "killed" else inside.call("stop")
        inside.open_gate("a")
        assert running.result() and pool.submit(os.getpid).result() == pid
        assert pool.submit(die, 1).result() == "lived"
    assert [job["state"] for job in inside.wait("1-2", code=1)] == ["failed", "succeeded"]


def test_processes_that_never_get_to_a_call_are_not_replaced_for_ever(inside):
    no_descriptors = [resource.RLIMIT_NOFILE, (4, 4)]
    with gpuherd.Executor(1, initializer=resource.setrlimit, initargs=no_descriptors) as pool:
        assert isinstance(pool.submit(len, b"x" * 100_000).exception(), BrokenProcessPool)


def test_a_callback_that_exits_leaves_nobody_waiting(inside):
    with gpuherd.Executor(1) as pool:
        pool.submit(held_at, "a").add_done_callback(sys.exit)
        waiting = pool.submit(held_at, "never")
        inside.open_gate("a")
        assert "SystemExit" in str(waiting.exception())


def test_a_pool_shuts_down_without_a_dispatcher_and_starts_none(inside):
    with gpuherd.Executor(1) as pool:
        pid = pool.submit(os.getpid).result()
        inside.call("stop")
    assert not is_alive(pid) and not (inside.home / "socket").exists()


@pytest.mark.parametrize("ending", ["interrupted", "killed", "killed with its dispatcher"])
def test_nothing_is_left_when_the_program_ends(herd, ending):
    program = herd.start_script(HOLDS_ALL)
    pids = [herd.await_start(name) for name in "abc"]
    until(lambda: len(herd.json("status")["jobs"]) == 4)
    if "dispatcher" in ending:
        herd.call("stop")
    program.send_signal(signal.SIGINT if ending == "interrupted" else signal.SIGKILL)
    assert program.wait() < 0
    until(lambda: not any(map(is_alive, pids)))
    # A new dispatcher gives the program 30 seconds to come back for a job that has not started.
    ended = [job["id"] for job in herd.json("status")["jobs"] if job["devices"]]
    jobs = herd.wait(*(ended if "dispatcher" in ending else ["1-4"]), code=1)
    assert {job["state"] for job in jobs} == {"cancelled"}
    assert not (herd / "d.started").exists()


def test_a_program_exits_cleanly_after_ctrl_c_with_threads_still_waiting(herd):
    herd.submit("sleep 600", "--gpus", 0)
    herd.run_script("""
        import os, signal, threading, time, gpuherd
        threading.Thread(target=gpuherd.Queue().wait, args=[1], daemon=True).start()
        class SlowToGo:
            def __del__(self, sleep=time.sleep): sleep(0.3)
        lingers = SlowToGo()
        try:
            with gpuherd.Executor() as pool:
                pool.submit(time.sleep, 600)
                threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        except KeyboardInterrupt:
            pass
    """)
    assert herd.wait(2, code=1)[0]["state"] == "cancelled"


def test_a_program_that_ends_without_a_shutdown_gets_its_calls_done(herd):
    herd.run_script("""
        import os, pathlib, gpuherd
        pool = gpuherd.Executor()
        for name in "abcdef":
            pool.submit(pathlib.Path(name).touch)
        if os.fork() == 0:
            raise SystemExit
        os.wait()
    """)
    assert all((herd / name).exists() for name in "abcdef")


def test_to_cancel_its_jobs_shrinks_the_pool_and_then_breaks_it(inside):
    with gpuherd.Executor(2, name="mine") as pool:
        first, second = pool.submit(held_at, "a"), pool.submit(held_at, "b")
        inside.await_start("a"), inside.await_start("b")
        waiting = pool.submit(same, 1)
        inside.call("cancel", "mine")
        for future in (first, second):
            with pytest.raises(gpuherd.WorkerLost, match="cancelled as job"):
                future.result()
        assert isinstance(waiting.exception(), BrokenProcessPool)
    assert len(inside.json("status")["jobs"]) == 2
