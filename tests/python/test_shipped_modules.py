"""A script's own modules, in a pool's process."""

import pytest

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


def test_a_call_runs_the_code_that_the_caller_has_loaded(herd, check):
    herd.write("model.py", "def score(): return 1")
    check("""
    import importlib, model, pathlib, sys
    sys.dont_write_bytecode = True
    edit = pathlib.Path("model.py").write_text
    # The edits differ in size, or Python's own cache would miss the second.
    edit("def other(): return 100\\ndef score(): return 2")
    assert call(model.score) == 1
    old = model.score
    edit("def new(): return 30\\ndef score(): return new()")
    importlib.reload(model)
    assert (scores := (call(model.score), call(old))) == (30, 1), scores
    """)


def test_what_the_script_assigns_in_installed_modules_travels_and_so_does_its_end(check):
    check("""
    import builtins, fractions, json, math, statistics, string, sys, textwrap, threading
    def look():
        return (
            "«a»".strip(string.punctuation), json.dumps({"b": 1, "a": 2}), math.sqrt(4),
            round(1.25), np.mean([1, 2]), textwrap.wrap("a b"),
            fractions.Fraction(1, 3).limit_denominator(),
            statistics.median([1, 2]), json.encoder.JSONEncoder.item_separator,
        )
    plain = call(look)
    saved = dumps, sqrt, mean, wrap, limit, median = (
        json.dumps, math.sqrt, np.mean, textwrap.TextWrapper.wrap,
        fractions.Fraction.limit_denominator, statistics.median,
    )
    def patch():
        string.punctuation += "«»"
        math.sqrt = lambda x: sqrt(x) + offset
    patch()
    json.dumps = functools.wraps(dumps)(lambda x, **keys: dumps(x, sort_keys=True, **keys))
    json.encoder.JSONEncoder.item_separator = " ,"
    builtins.round = functools.partial(round, ndigits=1)
    np.mean = lambda values: -mean(values)
    textwrap.TextWrapper.wrap = lambda self, text: [*wrap(self, text), "end"]
    fractions.Fraction.limit_denominator = functools.partialmethod(limit, 2)
    statistics.median = statistics.median_low
    sys.stderr = open("errors", "w", buffering=1)
    for offset in (1, 2):
        assert call(look) == look() and all(a != b for a, b in zip(look(), plain))
    sys.stderr = sys.__stderr__
    assert gpuherd.Executor(1).submit(look).result() == look()
    (
        json.dumps, math.sqrt, np.mean, textwrap.TextWrapper.wrap,
        fractions.Fraction.limit_denominator, statistics.median,
    ) = saved
    assert call(look) == look()
    string.digits = threading.Lock()
    assert "cannot be pickled" in pool.submit(lambda: string.digits).exception().__notes__[0]
    """)


def test_a_patch_travels_from_a_notebooks_earlier_cell(herd):
    pytest.importorskip("IPython")
    herd.run_script("""
    from IPython.core.interactiveshell import InteractiveShell
    shell = InteractiveShell.instance(ipython_dir=".")
    for cell in (
        "import gpuherd, string",
        "%time pass\\nstring.digits = 'early'",
        "pool, look = gpuherd.Executor(1), lambda: (string.digits, string.hexdigits)",
        "assert pool.submit(look).result() == look()",
        "%%time\\nstring.hexdigits = 'late'",
        "assert pool.submit(look).result() == ('early', 'late')",
    ):
        shell.run_cell(cell, store_history=True).raise_error()
    """)


def test_a_patch_with_the_name_of_an_own_function_travels(herd, check):
    herd.write("lib.py", "def one(): return 1\ndef twice(): return 2 * one()")
    check("""
    import lib
    one = lib.one
    lib.one = functools.wraps(one)(lambda: one() + 10)
    assert call(lib.twice) == 22
    """)


def test_a_patch_waits_for_the_imports_and_leaves_the_initializers_own(herd, check):
    herd.write("early.py", "import json\nTEXT = json.dumps(1)")
    check("""
    import early, json, string
    dumps = json.dumps
    def start(): string.digits = "own"
    with gpuherd.Executor(1, initializer=start) as own:
        json.dumps = lambda value: dumps([value])
        look = lambda: (early.TEXT, json.dumps(1), string.digits)
        assert own.submit(look).result() == ("1", "[1]", "own")
    """)


@pytest.mark.parametrize(
    "start",
    [
        "setattr(string, 'digits', 'x'); setattr(math, 'sqrt', lambda x: -sqrt(x))",
        "for name, value in [('digits', 'x')]: setattr(string, name, value)\n"
        "for name in ['sqrt']: setattr(math, name, lambda x: -sqrt(x))",
        "mock.patch('string.digits', 'x').start()\n"
        "mock.patch.object(math, 'sqrt', lambda x: -sqrt(x)).start()",
        "def apply():\n import string as s, math; s.digits = 'x'\n"
        " math.sqrt = lambda x: s and -sqrt(x)\n"
        "apply()",
    ],
    ids=["setattr", "any-name", "mock", "local-import"],
)
@pytest.mark.parametrize("use", ["inline", "import helper", "import helper; look = helper.look"])
def test_a_patch_travels_however_the_program_makes_it(herd, start, use):
    head = "import math, string\nfrom math import sqrt\nfrom unittest import mock\n"
    head += "def look(): return string.digits, math.sqrt(4)\n"
    herd.write("helper.py", head + start)
    herd.run_script(
        f"import gpuherd\n{head}{start if use == 'inline' else use}\n"
        "assert gpuherd.Executor(1).submit(look).result() == look() == ('x', -2)"
    )


def test_a_patch_ends_with_its_block_and_one_that_cannot_travel_fails_its_users(check):
    check("""
    import datetime, json, textwrap
    from unittest import mock
    real = datetime.datetime
    class Frozen(real):
        @classmethod
        def now(cls): return real(2000, 1, 1)
    year = lambda: datetime.datetime.now().year
    with mock.patch("datetime.datetime", Frozen):
        assert call(year) == 2000
    assert call(year) == year() > 2000
    with mock.patch("textwrap.fill", return_value="mocked"):
        assert call(abs, -1) == 1
        error = pool.submit(lambda: textwrap.fill("a")).exception()
        assert "fill cannot be pickled" in error.__notes__[0]
    assert call(lambda: textwrap.fill("a")) == "a"
    """)


def test_a_patch_is_made_once_and_the_initializer_finds_the_others(check):
    check("""
    import builtins, math, textwrap
    builtins.print = functools.partial(print, file=open("log", "w"))
    math.floor = lambda x: 7
    def patch():
        fill = textwrap.fill
        textwrap.fill = lambda text: fill(text) + "!"
        return math.floor(1)
    patch()
    with gpuherd.Executor(1, initializer=patch) as own:
        look = lambda: (textwrap.fill("a"), gpuherd.state(), print())
        assert own.submit(look).result() == ("a!", 7, None)
    """)


def test_patches_that_a_call_does_not_depend_on_leave_it_alone(herd, check):
    herd.write("optional.py", "import not_installed")
    check("""
    import datetime, importlib.util, sys, pandas
    from unittest import mock
    from tqdm import tqdm
    spec = importlib.util.find_spec("optional")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    sys.modules["optional"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["optional"])
    tqdm.__init__ = functools.partialmethod(tqdm.__init__, disable=True)
    class Frozen(datetime.datetime): ...
    with mock.patch("time.process_time"), mock.patch("datetime.datetime", Frozen):
        add = lambda own: (sum(tqdm(own)), tqdm().disable)
        assert call(add, pandas.Series([1, 2])) == (3, True)
    """)
