"""The caller's folder, environment, logging and tracebacks, in a pool's process."""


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


def test_the_global_generators_are_each_processes_own_by_any_name(herd, check):
    herd.write("helper.py", "from random import random\ndef draw(): return random()")
    check("""
    import helper, random
    from random import uniform
    from numpy.random import rand
    from scipy.stats import norm
    frozen, wrapped = norm(1, 2), np.random.Generator(np.random.get_bit_generator())
    def draw():
        return uniform(0, 1), rand(), norm.rvs(), frozen.rvs(), wrapped.random(), helper.draw()
    def seeded(seed):
        random.seed(seed), np.random.seed(seed)
        return draw()
    assert list(pool.map(seeded, range(3))) == list(map(seeded, range(3)))
    with gpuherd.Executor(1, max_tasks_per_child=1) as fresh:
        one, other = (fresh.submit(draw).result() for _ in range(2))
    assert not set(one) & set(other)
    assert call(lambda: norm(1, 2)).random_state is frozen.random_state
    own = random.Random(1), np.random.RandomState(1)
    assert call(lambda: [each.random() for each in own]) == [each.random() for each in own]
    """)


def test_the_environment_is_each_processes_own_by_any_name(check):
    check("""
    from os import environ
    def look():
        environ["RATE"] = "3"
        return os.getenv("RATE"), environ.get("GPUHERD_JOB_ID") == os.environ["GPUHERD_JOB_ID"]
    assert call(look) == ("3", True)
    """)


def test_all_processes_go_through_a_set_in_one_order(herd, check):
    herd.env["PYTHONHASHSEED"] = "random"
    check("""
    labels = set(map(str, range(50)))
    def order(_): return tuple(labels), tuple(labels - {"7"}), hash("dog")
    with gpuherd.Executor(2, max_tasks_per_child=1) as fresh:
        assert set(fresh.map(order, range(4))) == {call(order, 0)}
    """)
    herd.env["PYTHONHASHSEED"] = "7"
    check("""
    assert call(hash, "dog") == hash("dog")
    other = gpuherd.Executor(1, env={"PYTHONHASHSEED": 8})
    assert other.submit(hash, "dog").result() != hash("dog")
    """)


def test_options_of_printing_and_of_decimals_travel(check):
    check("""
    import decimal, sys, pandas as pd
    def look():
        try: rounded = str(decimal.Decimal(2) / 3)
        except decimal.Inexact: rounded = "trapped"
        return str(np.arange(2000.)), str(pd.Series(["x" * 80])), str(pd.Series([0.5])), rounded
    seen = []
    def compare():
        assert call(look) == look() not in seen
        seen.append(look())
    compare()
    with np.printoptions(threshold=sys.maxsize): compare()
    with pd.option_context("display.max_colwidth", None): compare()
    with decimal.localcontext(prec=50, rounding=decimal.ROUND_DOWN) as context:
        compare()
        context.traps[decimal.Inexact] = True
        compare()
    show = lambda number: f"{number} {unit}"
    for unit in "ab":
        with np.printoptions(formatter={"float": show}): compare()
        with pd.option_context("display.float_format", show): compare()
    assert call(look) == seen[0]
    assert not gpuherd.Executor(1).submit(lambda: "pandas" in sys.modules).result()
    """)


def test_the_callers_defaults_leave_the_initializers_options(herd):
    herd.run_script("""
    import gpuherd
    def start():
        import decimal, numpy
        decimal.getcontext().prec = 50
        numpy.set_printoptions(threshold=5, formatter={"int": hex})
    def look():
        import decimal, numpy
        context, options = decimal.getcontext(), numpy.get_printoptions()
        own = context.prec, options["threshold"], options["formatter"]
        assert own == (50, 5, {"int": hex})
        return context.capitals, options["precision"]
    with gpuherd.Executor(1, initializer=start) as pool:
        assert pool.submit(look).result() == (1, 8)
        import decimal, numpy
        assert pool.submit(look).result() == (1, 8)
        with decimal.localcontext(capitals=0), numpy.printoptions(precision=2):
            assert pool.submit(look).result() == (0, 2)
        assert pool.submit(look).result() == (1, 8)
    """)


def test_warnings_filters_travel(herd, check):
    herd.write(
        "old.py",
        """
        import warnings
        class Loud(UserWarning): pass
        warnings.warn("imported", DeprecationWarning)
        warnings.simplefilter("always", Loud)
    """,
    )
    check("""
    import warnings, old
    class Own(UserWarning): pass
    def raises(kind):
        try: warnings.warn("hello", kind)
        except kind: return True
        return False
    def look():
        return [raises(kind) for kind in (Own, old.Loud, RuntimeWarning, DeprecationWarning)]
    with warnings.catch_warnings(action="error"):
        assert call(look) == [True] * 4
    warnings.simplefilter("error", Own)
    warnings.filterwarnings("error", "hel", RuntimeWarning)
    assert call(look) == [True, False, True, False]
    strict = gpuherd.Executor(1, initializer=warnings.simplefilter, initargs=["error"])
    by_env = gpuherd.Executor(1, env={"PYTHONWARNINGS": "error"})
    for _ in range(2):
        assert strict.submit(look).result() == by_env.submit(look).result() == [True] * 4
        warnings.resetwarnings()
    """)


def test_a_library_that_the_caller_imports_later_keeps_the_initializers_settings(herd):
    herd.run_script("""
    import gpuherd
    def start():
        import numpy, sklearn
        numpy.seterr(divide="raise"), sklearn.set_config(assume_finite=True)
    def look():
        import numpy, sklearn
        return numpy.geterr()["divide"], sklearn.get_config()["assume_finite"]
    with gpuherd.Executor(1, initializer=start) as pool:
        assert pool.submit(look).result() == ("raise", True)
        assert look() == ("warn", False)
        assert pool.submit(look).result() == ("raise", True)
    """)
