"""The classes of a script, in a pool's process."""

import sys

import pytest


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
