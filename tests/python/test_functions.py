"""What a function of a script finds in a pool's process."""

import pytest

PROLOGUE = """
    import functools, os, gpuherd
    import numpy as np
    from work import count_run, runs_of
    pool = gpuherd.Executor(1)
    def call(function, *arguments):
        return pool.submit(function, *arguments).result()
"""


@pytest.fixture
def check(herd):
    (herd / "work.py").symlink_to(__file__.replace("python/test_functions", "support/work"))
    return lambda text: herd.run_script(PROLOGUE + text)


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


def test_the_scripts_classes_come_back_as_themselves(check):
    check("""
    import dataclasses, enum
    class Kind(enum.Enum):
        A = 1
    @dataclasses.dataclass
    class Point:
        x: int
        kind: Kind = Kind.A
        factor = 2
        def scaled(self): return Point(self.x * self.factor * unit)
    class Child(Point):
        def scaled(self): return super().scaled()
    unit, method = 1, Point.scaled
    assert list(pool.map(Point.scaled, [Point(1), Child(2)])) == [Point(2), Point(4)]
    assert call(Point, 5) == Point(5) and call(lambda: Kind.A) is Kind.A
    assert Point.scaled is method and method.__globals__ is globals()
    Point.factor, unit = 3, 10
    assert call(lambda point: point.scaled(), Point(1)) == Point(30)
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


def test_what_the_initializer_did_to_a_class_or_an_instance_stays(check):
    check("""
    class Engine:
        model, made = None, 0
        def __init__(self): Engine.made += 1
        def run(self): return self.model, engine.loaded, self.made
    engine = Engine()
    def load(): Engine.model, engine.loaded = "model", True
    with gpuherd.Executor(1, initializer=load) as warm:
        for made in (2, 3):
            assert warm.submit(Engine().run).result() == ("model", True, made)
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


def test_a_call_can_save_the_scripts_objects_and_use_its_registry(check):
    check("""
    import pickle
    MODELS = {}
    class Base:
        def __init_subclass__(cls, *, name): MODELS[name] = cls
    class Net(Base, name="net"): pass
    assert type(pickle.loads(call(pickle.dumps, Net()))) is Net
    def grow():
        class Own(Base, name="own"): pass
        return list(MODELS)
    assert call(lambda: MODELS["net"]) is Net and call(grow) == ["net", "own"]
    """)


def test_logging_and_a_managers_proxies_work_as_after_a_fork(check):
    ended = check("""
    import logging, multiprocessing
    logging.basicConfig(level=logging.INFO, format="%(levelname)s: %(message)s")
    logging.getLogger().addHandler(logging.FileHandler("log"))
    with multiprocessing.Manager() as manager:
        seen = manager.list()
        call(lambda own: (logging.info("hello"), own.append(1)), seen)
        assert list(seen) == [1] and open("log").read() == "hello\\n"
    """)
    assert ended.stderr == "INFO: hello\n"


def test_a_local_class_lives_until_its_instances_are_back(check):
    check("""
    import gc
    def make(n):
        class Local:
            tag = n
        return Local()
    futures = [(pool.submit(lambda x: x, make(n)), gc.collect())[0] for n in range(5)]
    assert [future.result().tag for future in futures] == list(range(5))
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


def test_a_process_has_the_callers_folder_path_and_arguments(check):
    check("""
    import sys
    assert call(lambda: (os.getcwd(), sys.argv)) == (os.getcwd(), sys.argv)
    os.mkdir("later")
    with open("later/added.py", "w") as module:
        module.write("def three(): return 3")
    sys.path.append(os.path.abspath("later"))
    import added
    assert call(added.three) == 3
    """)


def test_exceptions_keep_their_type_and_their_traceback(check):
    check("""
    import threading
    class Odd(Exception):
        def __init__(self, *, code):
            super().__init__(f"code {code}")
            self.code, self.lock = code, threading.Lock()
    def deep(error): raise error()
    for make, kind in [(lambda: Odd(code=3), Odd), (SystemExit, SystemExit), (KeyError, KeyError)]:
        error = pool.submit(deep, make).exception()
        assert type(error) is kind and "def deep(error): raise" in str(error.__cause__), error
    assert pool.submit(deep, lambda: Odd(code=3)).exception().code == 3
    """)


def test_functions_of_a_prompt_work_too(herd):
    text = "import gpuherd\nn = 4\nprint(gpuherd.Executor().submit(lambda: n * n).result())\n"
    herd.write("typed", text)
    typed = "import code; [code.InteractiveConsole(globals()).push(l) for l in open('typed')]"
    assert herd.run_script(typed).stdout == "16\n"
