"""What a function of a script finds in a pool's process."""

import sys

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
    with multiprocessing.get_context("fork").Manager() as manager:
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


LIBRARY = """
    import dataclasses, threading
    import config

    MISSING, lock, loaded = object(), threading.Lock(), None

    class Guarded:
        def __init__(self): self.lock, self.rate = threading.Lock(), 1
    guarded = Guarded()

    @dataclasses.dataclass
    class Model:
        width = 8
        def describe(self): return self.width, config.RATE, helper()

    def helper(): return "own"
    def load():
        global loaded
        loaded = "weights"
    def look(value=MISSING):
        import late
        with lock: return value is MISSING, loaded, guarded.rate, late.SIZES
"""


def test_what_the_program_has_set_in_its_own_modules_travels(herd, check):
    herd.write("library.py", LIBRARY)
    herd.write("config.py", "RATE = 0.1")
    herd.write("late.py", "SIZES = []")
    check("""
    import config, late, library
    assert call(library.Model().describe) == (8, 0.1, "own")
    config.RATE, library.Model.width, library.helper = 0.001, 16, lambda: "patched"
    assert call(library.Model().describe) == (16, 0.001, "patched")
    library.guarded.rate = 2
    late.SIZES.append(3)
    with gpuherd.Executor(1, initializer=library.load) as warm:
        assert warm.submit(library.look).result() == (True, "weights", 2, [3])
    """)


def test_a_patch_of_an_own_module_travels_and_so_does_its_end(herd, check):
    herd.write(
        "lib.py",
        """
        import functools, math as backend, threading
        table = {"lock": threading.Lock(), "rate": 1}
        def one(): return 1
        def two(): return 2
        class Kind:
            @classmethod
            def make(cls): return "own"
        @functools.singledispatch
        def show(value): return "any"
    """,
    )
    check("""
    import cmath, importlib, lib
    from unittest import mock
    def look():
        rate = importlib.import_module("lib").table["rate"]
        return lib.one(), lib.two(), lib.Kind.make(), lib.backend.sqrt(4), rate, lib.show(1)
    with mock.patch.multiple(lib, one=lib.two, backend=cmath), mock.patch.dict(lib.table, rate=9):
        with mock.patch.object(lib.Kind, "make", staticmethod(lambda: "patched")):
            assert repr(call(look)) == repr(look())
    lib.show.register(int, lambda value: "int")
    assert repr(call(look)) == repr(look()) and call(lib.show, "") == "any"
    """)


def test_a_later_import_in_a_process_does_not_do_again_what_it_did_in_the_caller(herd, check):
    herd.write("lib.py", "RATE, ITEMS = 1, []")
    herd.write("plugin.py", "import lib\nlib.RATE = 2\nlib.ITEMS.append(0)\ndef own(): pass")
    check("""
    import lib, plugin
    lib.RATE = 3
    assert call(lambda: (lib.RATE, lib.ITEMS)) == (3, [0])
    assert call(lambda: (lib.RATE, lib.ITEMS, plugin.own())) == (3, [0], None)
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


def test_a_call_runs_the_code_that_the_caller_has_loaded(herd, check):
    herd.write("model.py", "def score(): return 1")
    check("""
    import importlib, model, pathlib, sys
    sys.dont_write_bytecode = True
    edit = pathlib.Path("model.py").write_text
    edit("def other(): return 1000\\ndef score(): return 2")
    assert call(model.score) == 1
    old = model.score
    edit("def new(): return 30\\ndef score(): return new()")
    importlib.reload(model)
    assert (call(model.score), call(old)) == (30, 1)
    """)


def test_classes_of_every_sort_arrive_whole(check):
    check("""
    import abc, collections, dataclasses, enum, typing
    class Size(enum.Enum):
        SMALL = 4, 512
        TINY = SMALL
        def __init__(self, layers, width): self.width = width
    class Mode(enum.IntFlag):
        READ, WRITE, BOTH = 1, 2, 3
    class Base(abc.ABC):
        batch = 32
        @abc.abstractmethod
        def run(self): ...
        @functools.cached_property
        def steps(self): return 12
    class Own(Base):
        batch = 32
        def run(self): return self.steps
    Base.register(int)
    @dataclasses.dataclass(slots=True, frozen=True)
    class Slim: x: int
    class Pair(typing.NamedTuple):
        a: int
        b: int = 2
    T = typing.TypeVar("T")
    class Box(typing.Generic[T]):
        item: T
    class Keys(typing.TypedDict):
        a: int
    class Counting(type):
        made = []
        def __init__(cls, *details): Counting.made.append(cls.__name__)
    class Counted(metaclass=Counting): pass
    def work(slim: Slim) -> int:
        Base.batch = 256
        hints = typing.get_type_hints(Pair), work.__annotations__["slim"], Box[int].__args__
        return (Size.TINY.width, Size["TINY"], Mode.BOTH & Mode.READ, Own.batch, Own().run(), slim,
                isinstance(1, Base), Base.__abstractmethods__, Pair(1), hints, Keys(a=1),
                Counted.made)
    assert call(work, Slim(1)) == work(Slim(1))
    """)


def test_a_class_that_cannot_be_sent_is_named(check):
    check("""
    import enum, threading
    class Base: lock = None
    class Guarded(Base): lock = threading.Lock()
    class Coded(bytes, enum.Enum):
        def __new__(cls, code):
            member = bytes.__new__(cls, [code])
            member._value_ = code
            return member
        A = 3
    futures = {"Guarded": pool.submit(lambda: Guarded.lock), "Coded": pool.submit(len, Coded.A)}
    for name, future in futures.items():
        said = str(future.exception())
        assert f"class {name} cannot be sent" in said and "move it to a module" in said, said
    """)


def test_classes_that_were_sent_do_not_pile_up(check):
    check("""
    import gc
    def trial():
        class Local: pass
        call(id, Local())
    def count():
        gc.collect()
        return sum(kind.__name__ == "Local" for kind in object.__subclasses__())
    for _ in range(600): trial()
    assert count() <= 256 and call(count) <= 300
    """)


def test_a_call_follows_the_callers_folder_and_environment(check):
    check("""
    look = lambda: (os.getcwd(), os.getenv("RATE"), os.getenv("CUDA_VISIBLE_DEVICES"))
    mask = call(look)[2]
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    os.environ.update(RATE="2", CUDA_VISIBLE_DEVICES="7")
    assert call(look) == (os.getcwd(), "2", mask)
    del os.environ["RATE"]
    assert call(look)[1] is None
    """)


def test_a_call_can_fork_workers_for_the_scripts_objects(check):
    check("""
    import multiprocessing
    class Data:
        def get(self, n): return n + offset
    def load():
        with multiprocessing.Pool(1) as workers: return workers.map(Data().get, [1, 2])
    offset = 10
    assert call(load) == [11, 12]
    """)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14 on")
def test_annotations_may_name_what_does_not_exist(check):
    check("""
    class Node:
        next: Node
        other: Unknown
    def work(x: Unknown) -> int: return list(Node.__annotations__), list(work.__annotations__)
    assert call(work, 1) == (["next", "other"], ["x", "return"])
    """)
