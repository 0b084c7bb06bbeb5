"""A pool on four cards, of which one may be broken."""

import contextlib
import os
import time
from concurrent.futures.process import BrokenProcessPool

import pytest

import gpuherd
from herd import until
from work import count_run, device, fail_on, held_at, runs_of, same

pytestmark = pytest.mark.parametrize("herd", ["four-cards"], indirect=True)


def await_notice(capsys, words):
    printed = []
    until(lambda: printed.append(capsys.readouterr().err) or words in "".join(printed))


@pytest.mark.parametrize("how, retries", [("raise", 0), ("crash", 0), ("crash", 1)])
def test_a_card_on_which_calls_fail_is_set_aside(inside, capsys, how, retries):
    broken = inside.ids[0]
    with gpuherd.Executor(retries=retries) as pool:
        futures = [pool.submit(fail_on, broken, how, n) for n in range(3000)]
        await_notice(capsys, f"no longer using {broken}: a pool's calls fail there")
        spoiled = runs_of(broken)
        futures = [future for future in reversed(futures) if not future.cancel()]
        assert list(pool.map(fail_on, [broken] * 50, [how] * 50, range(50))) == list(range(50))
    lost = sum(future.exception() is not None for future in futures)
    assert runs_of(broken) == spoiled <= 10
    assert lost == (spoiled - 1 if how == "raise" else 0)


def test_a_card_that_fails_at_once_does_not_take_the_calls_while_the_others_are_busy(inside):
    broken = inside.ids[0]

    def call():
        fail_on(broken, "raise")
        return held_at("gate")

    with gpuherd.Executor() as pool:
        futures = [pool.submit(call) for _ in range(100)]
        inside.await_files(*(f"{card}.runs" for card in inside.ids))
        until(lambda: runs_of(broken) >= 4)
        inside.open_gate("gate")
    assert sum(future.exception() is not None for future in futures) <= 10


@pytest.mark.parametrize("how", ["raise", "crash"])
@pytest.mark.parametrize("calls", [1, 100])
def test_a_card_on_which_the_initializer_fails_is_set_aside(inside, capsys, how, calls):
    broken = inside.ids[0]
    with gpuherd.Executor(initializer=fail_on, initargs=[broken, how]) as pool:
        assert list(pool.map(same, range(calls))) == list(range(calls))
        if (inside / f"{broken}.runs").exists():
            await_notice(capsys, f"no longer using {broken}: a pool's initializer fails there")
            assert runs_of(broken) == 1
        assert broken not in set(pool.map(lambda _: device(), range(100)))


@pytest.mark.parametrize("processes, calls, most_runs", [(4, 100, 4), (4, 1, 2), (1, 100, 1)])
def test_an_initializer_that_fails_everywhere_blames_no_card(
    inside, capsys, processes, calls, most_runs
):
    with (
        gpuherd.Executor(processes, initializer=lambda: count_run("start") / 0) as pool,
        pytest.raises(BrokenProcessPool, match="ZeroDivisionError"),
    ):
        list(pool.map(same, range(calls)))
    assert runs_of("start") <= most_runs and "no longer" not in capsys.readouterr().err


def test_a_failed_initializer_does_not_wait_for_a_card_that_is_taken(inside):
    for card in inside.ids[1:]:
        inside.submit("sleep 600", "--devices", card)
    with gpuherd.Executor(initializer=lambda: 1 / 0) as pool:
        assert "ZeroDivisionError" in str(pool.submit(same, 1).exception())


@pytest.mark.parametrize("bad", [range(400), range(0, 400, 2), range(40), range(40, 400)], ids=str)
def test_calls_that_raise_by_their_arguments_run_once_and_blame_no_card(inside, capsys, bad):
    def call(n):
        count_run("call")
        if n in bad:
            raise ValueError(n)
        time.sleep(0.005)

    with gpuherd.Executor(retries=1) as pool:
        futures = [pool.submit(call, n) for n in range(400)]
    assert [n for n, future in enumerate(futures) if future.exception()] == list(bad)
    assert runs_of("call") == 400 and "no longer" not in capsys.readouterr().err


def test_calls_that_crash_everywhere_get_only_their_retries(inside, capsys):
    with gpuherd.Executor(retries=1) as pool:
        futures = [pool.submit(lambda: os._exit(count_run("call"))) for _ in range(6)]
    assert all(isinstance(future.exception(), gpuherd.WorkerLost) for future in futures)
    assert runs_of("call") == 12 and "no longer" not in capsys.readouterr().err


def test_exceptions_do_not_wait_for_a_card_that_is_busy_with_other_work(inside):
    with gpuherd.Executor(2) as pool:
        pool.submit(held_at, "a")
        inside.await_start("a")
        with contextlib.ExitStack() as stack:
            stack.callback(inside.open_gate, "a")
            futures = [pool.submit(int, "x") for _ in range(50)]
            assert all(isinstance(future.exception(60), ValueError) for future in futures)


def test_a_retry_goes_to_another_card(inside):
    def call():
        if count_run("call") == 1:
            with open("first", "w") as file:
                file.write(device())
            os._exit(1)
        return device()

    with gpuherd.Executor(retries=1) as pool:
        assert pool.submit(call).result() != (inside / "first").read_text()
