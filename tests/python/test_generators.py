"""Calls never draw the same numbers from copies of one generator without an error."""

import pytest

KINDS = ["np.random.default_rng", "np.random.RandomState", "random.Random"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "calls",
    [
        "fresh.map(lambda _: rng.random(), range(2))",
        "pool.map(draw, [rng] * 2)",
        "pool.map(functools.partial(lambda own, _: own.random(), rng), range(2))",
    ],
    ids=["global", "argument", "partial"],
)
def test_the_second_call_that_draws_from_one_state_raises(check, kind, calls):
    check(f"""
    import random
    rng, draw = {kind}(1), lambda own: own.random()
    with gpuherd.Executor(1, max_tasks_per_child=1) as fresh:
        results = {calls}
        assert next(results) == {kind}(1).random()
        try:
            assert not next(results)
        except gpuherd.Error as error:
            assert "same random numbers" in str(error)
    """)


@pytest.mark.parametrize("kind", KINDS)
def test_what_gives_the_numbers_of_the_plain_loop_is_left_alone(check, kind):
    check(f"""
    import copy, random
    rng, twin, draw = {kind}(1), {kind}(1), lambda own: own.random()
    assert [call(lambda: rng.random()) for _ in range(3)] == [twin.random() for _ in range(3)]
    assert len(set(pool.map(draw, ({kind}(1) for _ in range(3000))))) == 1
    with gpuherd.Executor(1, max_tasks_per_child=1) as fresh:
        assert len(set(fresh.map(lambda _: copy.deepcopy(rng).random(), range(2)))) == 1
    """)


def test_a_generator_may_be_seeded_by_each_call_or_process_and_drawn_from_by_initializers(check):
    check("""
    import os, random
    rng = random.Random(1)
    def seeded(seed):
        rng.seed(seed)
        return rng.random()
    with gpuherd.Executor(1, max_tasks_per_child=1) as fresh:
        assert list(fresh.map(seeded, [1, 2, 2])) == list(map(seeded, [1, 2, 2]))
    start = lambda: rng.seed(os.getpid())
    with gpuherd.Executor(1, max_tasks_per_child=1, initializer=start) as fresh:
        assert len(set(fresh.map(lambda _: rng.random(), range(2)))) == 2
    with gpuherd.Executor(1, max_tasks_per_child=1, initializer=lambda: rng.random()) as fresh:
        assert len(set(fresh.map(lambda _: gpuherd.state(), range(2)))) == 1
    """)


@pytest.mark.parametrize(
    "again",
    [
        "gpuherd.Executor(1).submit(draw).result()",
        "rng.random(), call(draw)",
        "with joblib.parallel_config('gpuherd'): joblib.Parallel(1)([joblib.delayed(use)(rng)])",
    ],
    ids=["new-pool", "after-the-caller", "joblib"],
)
def test_it_raises_however_the_second_copy_comes_about(check, again):
    check(f"""
    import joblib
    rng, draw, use = np.random.default_rng(1), lambda: rng.random(), lambda own: own.random()
    call(draw)
    try:
        {again}
        assert False
    except gpuherd.Error as error:
        assert "same random numbers" in str(error)
    """)


def test_the_caller_may_seed_one_anew_and_so_may_a_call_that_has_imported_it(herd, check):
    herd.write("util.py", "import random\nrng = random.Random(1)")
    check("""
    from util import rng
    def seeded(seed):
        rng.seed(seed)
        return rng.random()
    with gpuherd.Executor(1, max_tasks_per_child=1) as fresh:
        assert list(fresh.map(seeded, [1, 2])) == list(map(seeded, [1, 2]))
    """)
    check("""
    state, found = np.random.RandomState(), set()
    for _ in range(2):
        state.seed(42)
        found.add(call(lambda own: own.random(), state))
    assert len(found) == 1
    """)


def test_a_generator_of_pytorchs_is_watched_too(check):
    pytest.importorskip("torch")
    check("""
    import torch
    own = torch.Generator().manual_seed(1)
    draw = lambda generator: torch.rand(1, generator=generator).item()
    assert call(draw, own) == draw(torch.Generator().manual_seed(1))
    assert "same random numbers" in str(pool.submit(draw, own).exception())
    """)
