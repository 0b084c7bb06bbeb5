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


def test_plain_data_that_the_script_assigns_in_installed_modules_travels(check):
    check("""
    import json, string, sys, threading, warnings
    def look():
        return "«a»".strip(string.punctuation), json.dumps([1, 2]), getattr(string, "extra", 0)
    plain = call(look)
    def patch(): string.punctuation += "«»"
    with warnings.catch_warnings(record=True, action="always") as seen:
        patch()
        json.encoder.JSONEncoder.item_separator = " ,"
        string.extra = {"a": [1.5, None]}
        sys.stderr = errors = open("errors", "w", buffering=1)
        for number in (1, 2):
            string.extra["a"].append(number)
            assert call(look) == look() and all(a != b for a, b in zip(look(), plain))
        sys.stderr = sys.__stderr__
        assert gpuherd.Executor(1).submit(look).result() == look() and not seen
        string.extra["a"].append(threading.Lock())
        string.punctuation = json.encoder.JSONEncoder.item_separator = threading.Lock()
        assert call(look) == plain and len(seen) == 3
    """)


PATCHES = {
    "datetime.datetime": "type('Frozen', (datetime.datetime,), {})",
    "textwrap.TextWrapper": "closing_over(Unloadable())",
    "textwrap.TextWrapper.wrap": "lambda self, text: lock.locked()",
    "builtins.print": "functools.partial(print, file=log)",
    "textwrap.fill": "functools.wraps(textwrap.fill)(lambda text: lock.locked())",
    "warnings.formatwarning": "lambda *parts: log.name",
    "math.sqrt": "lambda x: -sqrt(x)",
}


@pytest.mark.parametrize("place", PATCHES)
def test_any_other_patch_stays_behind_with_one_warning(check, place):
    check(f"""
    import builtins, datetime, math, textwrap, threading, warnings
    from math import sqrt
    log, lock = open("log", "w"), threading.Lock()
    class Unloadable:
        def __reduce__(self): return int, ("x",)
    def closing_over(bar):
        class Wrapper(textwrap.TextWrapper):
            def wrap(self, text): return bar
        return Wrapper
    def look(fill):
        print("x"), warnings.warn("x")
        return datetime.datetime.__name__, fill("a"), math.sqrt(4), sqrt(4)
    with warnings.catch_warnings(record=True, action="always") as seen:
        {place} = {PATCHES[place]}
        for _ in range(2):
            assert call(look, textwrap.fill) == ("datetime", "a", 2, 2)
    (warning,) = seen
    assert warning.category is RuntimeWarning
    assert "{place}," in str(warning.message) and "initializer" in str(warning.message)
    with warnings.catch_warnings(action="error"):
        assert gpuherd.Executor(1).submit(abs, -1).result() == 1
    """)


def test_a_patch_that_the_initializer_makes_gives_no_warning(check):
    check("""
    import textwrap, warnings
    def patch(): textwrap.fill = lambda text: "patched"
    with warnings.catch_warnings(record=True, action="always") as seen:
        assert call(lambda: textwrap.fill("a")) == "a"
        patch()
        with gpuherd.Executor(1, initializer=lambda: patch()) as own:
            assert own.submit(lambda: textwrap.fill("a")).result() == "patched"
    assert not seen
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
        "string.hexdigits = 'late'",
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


def test_a_patch_leaves_the_initializers_own(check):
    check("""
    import string
    def start(): string.digits = "own"
    with gpuherd.Executor(1, initializer=start) as own:
        for value in ("first", "second", len):
            string.digits = value
            assert own.submit(lambda: string.digits).result() == "own"
    """)
