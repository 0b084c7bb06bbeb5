"""An Executor in place of ProcessPoolExecutor."""

import asyncio
import concurrent.futures
import itertools
import os
import threading

import pytest

import gpuherd
from herd import until
from work import count_run, device, held_at, runs_of, same


@pytest.mark.on_every_machine
def test_each_device_gets_a_process_that_sees_only_it(inside):
    def look(name):
        with open("/proc/self/environ") as at_start:
            variables = dict(entry.split("=", 1) for entry in at_start.read().split("\0") if entry)
        return held_at(name), variables["CUDA_VISIBLE_DEVICES"]

    names = [f"call{i}" for i in range(len(inside.ids))]
    with gpuherd.Executor() as pool:
        assert pool.max_workers == len(inside.ids)
        seen = pool.map(look, names)
        for name in names:
            inside.await_start(name)
        for name in names:
            inside.open_gate(name)
        devices, masks = zip(*seen, strict=True)
    assert sorted(devices) == inside.ids
    if not devices[0].startswith("cpu"):
        assert sorted(masks) == [str(index) for index in range(len(masks))]
    assert {job["state"] for job in inside.json("status")["jobs"]} == {"succeeded"}


def test_futures_work_with_as_completed_wait_and_asyncio(inside):
    async def awaited(pool):
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, pow, 2, n) for n in range(4)))

    with gpuherd.Executor(2) as pool:
        slow, quick = pool.submit(held_at, "a"), pool.submit(int, "11", base=2)
        assert next(concurrent.futures.as_completed([slow, quick])).result() == 3
        inside.await_start("a")
        assert slow.running() and not slow.cancel()
        inside.open_gate("a")
        assert concurrent.futures.wait([slow, quick]).not_done == set()
        assert asyncio.run(awaited(pool)) == [1, 2, 4, 8]
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(same, 1)


def test_a_call_that_has_not_begun_can_be_cancelled(inside):
    with gpuherd.Executor(1) as pool:
        first = pool.submit(held_at, "a")
        second, third, fourth = (pool.submit(count_run, name) for name in "bcd")
        inside.await_start("a")
        assert not second.running() and second.cancel()
        assert concurrent.futures.wait([second], timeout=0).done == {second}
        pool.shutdown(wait=False, cancel_futures=True)
        inside.open_gate("a")
    assert first.result() and third.cancelled() and fourth.cancelled()
    assert not list(inside.folder.glob("*.runs"))


def test_calls_may_come_from_many_threads_and_from_callbacks(inside):
    chained = concurrent.futures.Future()
    with gpuherd.Executor(2) as pool, concurrent.futures.ThreadPoolExecutor(8) as threads:
        sums = threads.map(lambda n: sum(pool.map(same, range(n))), range(200))
        assert list(sums) == [n * (n - 1) // 2 for n in range(200)]
        pool.submit(same, 1).add_done_callback(lambda _: chained.set_result(pool.submit(same, 2)))
        assert chained.result().result() == 2


def test_map_keeps_the_order_and_stops_at_the_first_exception(inside):
    with gpuherd.Executor() as pool:
        assert list(pool.map(pow, range(70_000), itertools.repeat(2))) == [
            n * n for n in range(70_000)
        ]
        assert list(pool.map(same, [])) == []
        results = pool.map(lambda n: 1 // (n - 5000), range(10_000))
        assert len(list(itertools.islice(results, 5000))) == 5000
        with pytest.raises(ZeroDivisionError):
            next(results)


def test_slow_calls_that_follow_tiny_ones_are_not_left_in_one_batch(inside):
    def call(n):
        return held_at(f"slow{n}") if 5000 <= n < 5003 else None

    with gpuherd.Executor() as pool:
        results = pool.map(call, range(50_000))
        for n in range(5000, 5003):
            inside.await_start(f"slow{n}")
        for n in range(5000, 5003):
            inside.open_gate(f"slow{n}")
        assert sorted(filter(None, results)) == inside.ids


def test_a_slow_device_holds_up_only_the_call_that_it_has(inside):
    with gpuherd.Executor(2) as pool:
        slow = pool.submit(held_at, "a")
        others = {pool.submit(device).result() for _ in range(50)}
        inside.open_gate("a")
    assert len(others) == 1 and slow.result() not in others


def test_with_buffersize_an_endless_iterator_is_read_only_that_far(inside):
    numbers = itertools.count()
    results = gpuherd.Executor().map(same, numbers, buffersize=100)
    assert list(itertools.islice(results, 1000)) == list(range(1000))
    assert 1000 <= next(numbers) <= 1100
    results.close()
    until(lambda: all(job["finished_at"] for job in inside.json("status")["jobs"]))


def test_an_error_of_the_input_comes_after_the_results_before_it(inside):
    with gpuherd.Executor(1) as pool:
        results = pool.map(same, (1 // (3 - n) for n in range(9)), buffersize=2)
        assert [next(results) for _ in range(3)] == [0, 0, 1]
        with pytest.raises(ZeroDivisionError):
            next(results)


def test_maps_timeout_cancels_what_has_not_begun(inside):
    with gpuherd.Executor(1) as pool:
        with pytest.raises(TimeoutError):
            list(pool.map(lambda name: (count_run("any"), held_at(name)), "ab", timeout=0.2))
        inside.open_gate("a")
    assert not (inside / "any.runs").exists() or runs_of("any") == 1


def test_the_progress_bar_counts_the_calls(inside, capsys):
    with gpuherd.Executor() as pool:
        assert sum(pool.map(same, range(100), progress="adding")) == 4950
    assert "adding: 100%" in capsys.readouterr().err


def test_prints_reach_the_caller_before_the_result(inside, capsys):
    def talk():
        print("é" * 100_000)
        os.write(2, b"from C\n")
        print("no end of line", end="")

    with gpuherd.Executor(1) as pool:
        pool.submit(talk).result()
        assert capsys.readouterr() == ("é" * 100_000 + "\nno end of line", "from C\n")


def test_what_cannot_be_pickled_fails_only_its_own_call(inside):
    lock = threading.Lock()
    with gpuherd.Executor(1) as pool:
        futures = pool.submit(same, lock), pool.submit(lambda: lock), pool.submit(threading.Lock)
        assert all("cannot pickle" in str(future.exception()) for future in futures)
        assert pool.submit(same, 1).result() == 1


def test_max_tasks_per_child_replaces_the_process(inside):
    with gpuherd.Executor(1, max_tasks_per_child=2) as pool:
        pids = list(pool.map(lambda _: os.getpid(), range(5)))
    assert [len(list(run)) for _, run in itertools.groupby(pids)] == [2, 2, 1]


def test_the_processes_work_on_while_a_callback_blocks(inside):
    with gpuherd.Executor(1) as pool:
        pool.submit(held_at, "first").add_done_callback(lambda _: until((inside / "c.runs").exists))
        futures = [pool.submit(count_run, name) for name in "abc"]
        inside.open_gate("first")
        assert [future.result(30) for future in futures] == [1, 1, 1]


@pytest.mark.parametrize(
    "options, kind, words",
    [
        ({"max_workers": 0}, ValueError, "greater than 0"),
        ({"memory": "8 gigs"}, ValueError, "8 gigs"),
        ({"memory": 8}, ValueError, "give a unit"),
        ({"retries": -1}, ValueError, "retries"),
        ({"timeout": 0}, ValueError, "0"),
        ({"initializer": 3}, TypeError, "callable"),
        ({"gpus": 4}, gpuherd.Error, "needs 4 devices"),
        ({"devices": "cpu9"}, gpuherd.Error, "cpu9"),
        ({"memory": "9TiB"}, gpuherd.Error, "0 has"),
    ],
)
def test_bad_options_are_refused_at_once(inside, options, kind, words):
    with pytest.raises(kind, match=words):
        gpuherd.Executor(**options)


def test_an_error_of_map_says_which_item_it_was(inside):
    with gpuherd.Executor(1) as pool:
        for items, kind in [(["1", "2", "x"], ValueError), ([1, 2, threading.Lock()], TypeError)]:
            with pytest.raises(kind) as raised:
                list(pool.map(int, items))
            assert "item 2 of the map" in raised.value.__notes__[-1]


def test_an_interrupted_map_ends_its_calls_and_the_pool_goes_on(herd):
    herd.run_script("""
        import gpuherd, os, signal, time
        def work(caller):
            with open("runs", "a") as runs: runs.write("x")
            os.kill(caller, signal.SIGINT)
            time.sleep(600)
        pool = gpuherd.Executor(1)
        try: list(pool.map(work, [os.getpid()] * 5))
        except KeyboardInterrupt: assert pool.submit(abs, -1).result() == 1
    """)
    assert (herd / "runs").read_text() == "x"
