"""The variables that a function of a script finds in a pool's process."""

import pytest


def test_an_initializer_sets_globals_for_the_calls(check):
    check("""
    import sqlite3
    model, cache, database = None, {}, sqlite3.connect(":memory:")
    def load(factor):
        global model, unknown_here, database
        model, unknown_here, database = factor, 10, "own"
        cache["weights"] = 100
        return 1000
    def work(x):
        return x * model + unknown_here + cache["weights"] + gpuherd.state(), database
    with gpuherd.Executor(initializer=load, initargs=[2]) as warm:
        assert list(warm.map(work, [1, 2])) == [(1112, "own"), (1114, "own")]
        model = "something else"
        assert warm.submit(lambda: work(3)).result() == (1116, "own")
    """)


def test_a_call_sees_the_values_of_the_time_of_its_submit(check):
    check("""
    scale, table = 1, np.zeros(1_000_000)
    def helper(): return scale
    def work(): return helper() + table[-1]
    assert call(work) == 1
    scale = 2
    table += 10
    assert call(work) == 12
    def helper(): return -scale
    assert call(work) == 8
    assert [f.result() for f in [pool.submit(lambda: i) for i in range(3)]] == [0, 1, 2]
    """)


def test_what_a_process_has_loaded_stays_loaded(check):
    check("""
    lazy = None
    @functools.cache
    def cached(): return count_run("cached")
    def work():
        global lazy
        lazy = lazy or count_run("lazy")
        return lazy, cached()
    assert [call(work), call(lambda: work()), call(work)] == [(1, 1)] * 3
    """)


@pytest.mark.parametrize("captured", ["closure", "global"])
def test_a_large_captured_object_is_sent_once(check, captured):
    check(f"""
    class Large:
        def __init__(self): self.words = [str(n) for n in range(100_000)]
        def __setstate__(self, state):
            count_run("loaded")
            vars(self).update(state)
    def closure(large): return [call(lambda: large.words[i[0]]) for i in ([n] for n in range(5))]
    def global_(_): return [call(lambda: large.words[i]) for i in range(5)]
    large = Large()
    assert {captured.replace("global", "global_")}(large) == list("01234")
    assert runs_of("loaded") == 1
    """)


def test_each_call_gets_its_own_copy_of_what_a_partial_or_a_method_holds(check):
    check("""
    def add(array, n):
        array += n
        return array[-1]
    assert list(pool.map(functools.partial(add, np.zeros(1_000_000)), [1, 2, 3])) == [1, 2, 3]
    assert list(pool.map([7].pop, [0, 0])) == [7, 7]
    """)


def test_recursion_and_shared_variables_survive(check):
    check("""
    def even(n): return n == 0 or odd(n - 1)
    def odd(n): return n != 0 and even(n - 1)
    def make():
        first = second = []
        def count(n):
            first.append(n)
            return count(n - 1) if n else len(second)
        return count
    assert call(even, 10) and call(make(), 3) == 4
    """)


@pytest.mark.parametrize("size", [1, 100_000])
def test_closures_behave_the_same_whatever_their_size(check, size):
    check(f"""
    def counter(start=0):
        state = np.full({size}, start)
        def count():
            state[0] += 1
            return state[0]
        return count
    def through_an_alias():
        weights = np.zeros({size})
        optimizer = dict(weights=weights)
        return lambda: (optimizer["weights"].fill(1), weights[0])[1]
    apply = lambda function: function()
    assert list(pool.map(apply, map(counter, range(16)), buffersize=2)) == list(range(1, 17))
    assert list(pool.map(apply, [counter()] * 3)) == [1, 1, 1]
    assert [call(counter()) for _ in range(3)] == [1, 1, 1]
    assert call(through_an_alias()) == 1
    """)


def test_the_callers_changes_do_not_undo_the_initializers(check):
    check("""
    class Settings(dict):
        def describe(self): return self["device"], phase
    settings, phase = Settings(), None
    def load(): settings["device"] = "cuda"
    with gpuherd.Executor(1, initializer=load) as warm:
        for phase in range(3):
            settings["epoch"] = phase
            assert warm.submit(lambda: settings.describe()).result() == ("cuda", phase)
    """)


def test_sentinels_and_second_names_keep_their_identity(check):
    check("""
    MISSING = object()
    first = second = []
    def work(value=MISSING): return value is MISSING, first is second, value
    assert call(work) == call(work, MISSING) == (True, True, MISSING)
    """)


def test_a_global_may_be_defined_late_and_deleted(check):
    check("""
    def work(): return late
    assert isinstance(pool.submit(work).exception(), NameError)
    late = 1
    assert call(work) == 1
    del late
    assert isinstance(pool.submit(work).exception(), NameError)
    """)


def test_a_global_that_cannot_be_pickled_is_named(check):
    check("""
    import threading
    lock = threading.Lock()
    error = pool.submit(lambda: lock).exception()
    assert isinstance(error, NameError) and "lock cannot be pickled" in error.__notes__[0]
    """)


def test_what_globals_closures_and_arguments_share_stays_shared(check):
    check("""
    model = {"w": np.zeros(3)}
    optimizer, row = [model["w"]], model["w"][1:]
    def counter():
        count = 0
        def bump():
            nonlocal count
            count += 1
        return bump, lambda: count
    bump, read = counter()
    def train(weights):
        optimizer[0] += 1
        bump()
        return model["w"].sum(), row.sum(), weights is model["w"], read()
    assert call(train, optimizer[0]) == (3, 2, True, 1)
    optimizer.append("a change that leaves the weights as they are")
    assert call(train, optimizer[0]) == (6, 4, True, 2)
    """)


def test_the_callers_assignment_replaces_a_calls(check):
    check("""
    total = 0
    def add():
        global total
        total += 1
        return total
    assert [call(add), call(add)] == [1, 2]
    total = 10
    assert call(add) == 11
    """)


def test_what_the_initializer_only_reads_follows_the_caller_without_running_it_again(check):
    check("""
    settings = {"rate": 1}
    def load(): count_run("load"), settings["rate"]
    with gpuherd.Executor(1, initializer=load) as warm:
        for settings["rate"] in range(3):
            assert warm.submit(lambda: settings["rate"]).result() == settings["rate"]
    assert runs_of("load") == 1
    """)


def test_globals_that_code_looks_up_by_name_travel(check):
    check("""
    for rate in (1, 2):
        assert call(lambda: (globals()["ra" + "te"], eval("rate"))) == (rate, rate)
    """)


def test_map_sees_what_a_generator_does_to_an_argument_that_is_also_a_global(check):
    check("""
    settings = {}
    def trials():
        for settings["rate"] in (1, 2, 3): yield settings
    assert list(pool.map(lambda own: own["rate"] + settings["rate"], trials())) == [2, 4, 6]
    """)
