"""Durable calls. Their interpreter has no gpuherd of its own."""

import json
import os
import signal

import pytest

from fake_machine import card
from herd import GIB, LONG_GRACE, SOURCE, gate, is_alive, sqrt_job, until

WORK = """
    import ctypes, os, pathlib, sys, time
    import gpuherd
    from work import *

    def load():
        count_run("load")
        return 100

    def add(i, more=0):
        print("job", os.environ["GPUHERD_JOB_ID"], "has", i)
        return gpuherd.state() + i + more

    def pid(**_):
        return os.getpid()

    def evaluate(text):
        return eval(text)

    def write_unflushed():
        global file
        file = open("unflushed", "w")
        file.write("all")
        return os.getpid(), os.getppid()

    def hold(name):
        count_run(name)
        held_at(name)
        return "x" * 100_000
"""


@pytest.fixture(autouse=True)
def source(herd):
    (herd / "work.py").symlink_to(SOURCE / "tests/support/work.py")
    herd.write("calls.py", WORK)


def call(herd, function, *options, code=0, **keywords):
    words = ["--call", f"calls.py:{function}", "--kwargs", json.dumps(keywords), *options]
    words += ["--group", "warm"]
    return herd.json("run", *words, "--devices", herd.ids[0], code=code)["jobs"][0]


def submit(herd, function, *options, **keywords):
    words = ["--call", f"calls.py:{function}", "--kwargs", json.dumps(keywords), *options]
    words += ["--group", "warm"]
    return int(herd.call("submit", *words, "--devices", herd.ids[0]).stdout)


def pid(herd, *options):
    return call(herd, "pid", *options)["result"]


@pytest.mark.on_every_machine
def test_a_sweep_runs_init_once_per_process_and_each_job_has_its_log_and_result(herd):
    sweep = {"i": {"from": 1, "to": 200}}
    jobs = herd.run(
        {"call": "calls:add", "init": "calls.py:load", "kwargs": {"more": 1000}, "sweep": sweep}
    )
    assert [job["result"] for job in jobs] == list(range(1101, 1301))
    assert (herd / "load.runs").stat().st_size == len({job["devices"][0] for job in jobs})
    assert herd.call("logs", "add[i=77]").stdout == "job 77 has 77\n"
    herd.call("stop")
    assert herd.job(200)["result"] == 1300


def test_run_shows_the_log_and_prints_the_result(herd):
    options = ["--call", "calls.py:add", "--init", "calls.py:load", "--kwargs"]
    ended = herd.call("run", *options, '{"i": 1}')
    assert ended.stdout == "101\n" and "job 1 has 1\n" in ended.stderr
    ended = herd.call("run", *options, '{"i": "a"}', code=1)
    assert 'calls.py", line 12, in add' in ended.stderr and "gpuherd: TypeError" in ended.stderr


def test_keywords_keep_their_types_and_text(herd):
    herd.write("echo.py", "def echo(**keywords):\n    return keywords")
    given = {"text": "é\n\"'$(x) \x1b 😀", "big": 2**70, "deep": [{"a": None}, 1.5, True]}
    job = {"call": "echo.py:echo", "kwargs": {**given, "path": "{i}.txt"}, "sweep": {"i": [7]}}
    herd.job_file({"defaults": {"kwargs": {"big": 0, "seed": 3}}, "jobs": [job]})
    (ended,) = herd.json("run", "jobs.json")["jobs"]
    assert ended["result"] == {**given, "path": "7.txt", "i": 7, "seed": 3}
    assert herd.json("check", "jobs.json")["jobs"][0]["kwargs"] == ended["result"]


@pytest.mark.parametrize(
    "text, result, reason",
    [
        ("__import__('numpy').arange(2), pathlib.Path('a')", [[0, 1], "a"], None),
        ("{'loss': float('nan')}", {"loss": None}, None),
        ("'\\udcff'", "?", None),
        ("[{__import__('numpy').int64(1): 2}]", [{"1": 2}], None),
        ("sys.exit(0)", None, None),
        ("__import__('asyncio').sleep(0, 5)", 5, None),
        ("sys.exit(3)", None, "SystemExit: 3"),
        ("{1}", None, "holds a set"),
        ("'x' * 2**20", None, "limit of 1 MiB"),
        ("os._exit(0)", None, "exited with code 0 before the call returned"),
        ("os.abort()", None, "SIGABRT"),
    ],
)
def test_a_call_succeeds_only_with_its_result(herd, text, result, reason):
    job = call(herd, "evaluate", code=None, text=text)
    assert job["state"] == ("failed" if reason else "succeeded")
    assert job["result"] == result and (reason or "") in (job["reason"] or "")
    assert job["warnings"] == []


def test_many_large_results_can_be_listed(herd):
    job = {"call": "calls.py:evaluate", "sweep": {"text": [f"'{i}' * 10**6" for i in range(10)]}}
    assert [job["result"] for job in herd.run(job)] == [str(i) * 10**6 for i in range(10)]


def test_an_exception_keeps_the_process_and_a_crash_costs_one_attempt(herd):
    first = pid(herd)
    assert call(herd, "evaluate", code=1, text="1 / 0")["reason"].startswith("ZeroDivisionError")
    assert pid(herd) == first
    job = call(herd, "die", "--retries", 1, times=1)
    assert (job["attempts"], job["result"]) == (2, "lived") and pid(herd) != first


@pytest.mark.parametrize(
    "options, words",
    [
        (["--call", "calls.py:missing"], "has no attribute 'missing'"),
        (["--call", "missing.py:f"], "No such file"),
        (["--call", "calls.py:pid", "--init", "calls.py:add"], "could not start: TypeError"),
        (["--call", "calls.py:pid", "--python", "python0"], "python0: command not found"),
        (["--call", "calls.py:add", "--kwargs", '{"i": 1}'], "NoneType"),
    ],
)
def test_a_call_that_cannot_run_says_why(herd, options, words):
    assert words in herd.json("run", *options, code=None)["jobs"][0]["reason"]


@pytest.mark.parametrize(
    "job, words",
    [
        ({"call": "calls.py"}, "file.py:function"),
        ({"call": "calls.py:pid()"}, "without arguments"),
        ({"call": "a:b", "kwargs": [1]}, "an object"),
        ({"call": "a:b", "shell": "sh"}, '"shell" is for commands'),
        ({"command": "true", "init": "a:b"}, '"init" is for calls'),
    ],
)
def test_a_bad_call_is_refused(herd, job, words):
    assert words in herd.refusal(job)


@pytest.mark.parametrize("version", ["0.0.1+1", None])
def test_an_interpreter_with_another_gpuherd_is_refused(herd, version):
    (herd / "site/gpuherd").mkdir(parents=True)
    herd.write("site/gpuherd/__init__.py", "")
    if version:
        herd.write("site/gpuherd/_version.py", f"EXACT_VERSION = {version!r}")
    job = call(herd, "pid", "--env", f"PYTHONPATH={herd / 'site'}", code=1)
    assert f"has gpuherd {version or 'of an earlier release'}" in job["output_tail"]


def test_long_keywords_arrive_whole(herd):
    job = {"call": "calls.py:evaluate", "kwargs": {"text": f"len('{'x' * 500_000}')"}}
    assert herd.run(job)[0]["result"] == 500_000


def test_a_process_is_not_reused_for_another_environment(herd):
    first = pid(herd)
    assert pid(herd, "--name", "other", "--priority", 3, "--timeout", "1m") == first
    (herd / "folder").mkdir()
    (herd / "folder/calls.py").symlink_to(herd / "calls.py")
    for options in [["--env", "A=1"], ["--init", "calls.py:load"], ["--cwd", "folder"]]:
        first = pid(herd)
        assert pid(herd, *options) != first and not is_alive(first)
    first = pid(herd)
    herd.env["A"] = "1"
    assert pid(herd) != first


@pytest.mark.parametrize("edited", ["main.py", "helper.py"])
def test_a_process_is_not_reused_after_its_source_has_changed(herd, edited):
    herd.write("main.py", "import helper\nN = 1\ndef total():\n    return N + helper.N")
    herd.write("helper.py", "N = 1")
    herd.env["PYTHONDONTWRITEBYTECODE"] = "1"
    assert herd.call("run", "--call", "main.py:total").stdout == "2\n"
    herd.write(edited, (herd / edited).read_text().replace("N = 1", "N = 2"))
    (job,) = herd.json("run", "--call", "main.py:total")["jobs"]
    assert (job["result"], job["attempts"]) == (3, 1)


@pytest.mark.on_every_machine
def test_a_warm_process_makes_way_for_a_command(herd):
    first = pid(herd)
    assert herd.devices()[0]["warm_processes"] == 1 and "1 kept warm" in herd.call("status").stdout
    herd.call("run", "--devices", herd.ids[0], "--", "test", "!", "-e", f"/proc/{first}")


@pytest.mark.parametrize(
    "cause",
    [
        pytest.param("kernel", marks=pytest.mark.runs_kernels),
        "time",
        "pause",
        "stop",
        "killed keeper",
    ],
)
def test_a_warm_process_goes(herd, cause):
    herd.configure(keep_warm="0.1s" if cause == "time" else "1h")
    process, keeper = call(herd, "write_unflushed")["result"]
    if cause == "kernel":
        herd.run(sqrt_job(count=4, devices="cpu0"))
    elif cause == "killed keeper":
        os.kill(keeper, signal.SIGKILL)
    elif cause != "time":
        herd.call(cause)
    until(lambda: not is_alive(process))
    until(lambda: herd.devices()[0]["reserved_bytes"] == 0)
    assert cause == "killed keeper" or (herd / "unflushed").read_text() == "all"


def test_a_call_leaves_its_folder_variables_and_streams_to_no_other(herd):
    mess = "os.chdir('/'), os.environ.update(A='1'), setattr(sys, 'stdout', open(os.devnull, 'w'))"
    call(herd, "evaluate", text=mess)
    job = call(herd, "evaluate", text="os.getcwd(), os.getenv('A'), print('seen')")
    assert job["result"] == [str(herd.folder), None, None]
    assert herd.call("logs", job["id"]).stdout == "seen\n"


def test_a_calls_sweep_may_hold_any_json(herd):
    herd.write("echo.py", "def echo(layers, again):\n    return layers, again")
    values = [[64, 64], None, {"a": "{b}"}]
    jobs = herd.run(
        {"call": "echo:echo", "kwargs": {"again": "{layers}"}, "sweep": {"layers": values}}
    )
    assert [job["result"] for job in jobs] == [[value, value] for value in values]
    assert jobs[0]["name"] == "echo[layers=[64, 64]]"


def test_a_call_is_cancelled_while_a_stale_process_leaves(herd):
    herd.configure(kill_grace=LONG_GRACE)
    call(herd, "evaluate", text="bool(__import__('atexit').register(held_at, 'exit'))")
    herd.write("calls.py", WORK)
    job = submit(herd, "count_run", name="cancelled")
    herd.await_start("exit")
    herd.call("cancel", "--no-wait", job)
    herd.open_gate("exit")
    assert herd.wait(job, code=1)[0]["state"] == "cancelled"
    assert not (herd / "cancelled.runs").exists()


def test_a_warm_process_that_has_died_costs_no_attempt(herd):
    first = pid(herd)
    os.kill(first, signal.SIGKILL)
    until(lambda: not is_alive(first))
    assert call(herd, "pid")["attempts"] == 1


def test_cancel_and_timeout_end_the_call_but_init_does_not_count(herd):
    job = submit(herd, "hold", name="a")
    process = herd.await_start("a")
    herd.call("cancel", job)
    assert herd.job(job)["state"] == "cancelled" and not is_alive(process)
    herd.write("slow.py", "import time\ndef load():\n    time.sleep(1.1)")
    assert call(herd, "hold", "--init", "slow.py:load", "--timeout", 1, code=124, name="b")[
        "reason"
    ].startswith("timed out after 1")
    assert (herd / "b.started").exists()


@pytest.mark.on_every_machine
@pytest.mark.parametrize("ends", ["meanwhile", "later"])
def test_a_call_outlives_the_dispatcher_with_its_result(herd, ends):
    pid(herd)
    job = submit(herd, "hold", name="a")
    process = herd.await_start("a")
    after = herd.submit(f"test ! -e /proc/{process}", "--devices", herd.ids[0])
    herd.kill_dispatcher()
    if ends == "later":
        assert herd.job(job)["state"] == "running"
    herd.open_gate("a")
    if ends == "meanwhile":
        until(lambda: not is_alive(process))
    assert herd.wait(job, after)[0]["result"] == "x" * 100_000
    assert (herd / "a.runs").stat().st_size == 1


def test_the_device_of_a_warm_process_that_is_slow_to_leave_stays_taken(herd):
    herd.configure(kill_grace="1s")
    process = call(
        herd, "evaluate", text="__import__('atexit').register(held_at, 'exit') and os.getpid()"
    )["result"]
    herd.kill_dispatcher()
    herd.await_start("exit")
    herd.call("run", "--devices", herd.ids[0], "--", "test", "!", "-e", f"/proc/{process}")


def test_a_call_whose_keeper_is_killed_is_lost_with_its_process(herd):
    keeper = call(herd, "evaluate", text="os.getppid()")["result"]
    job = submit(herd, "hold", name="a")
    process = herd.await_start("a")
    os.kill(keeper, signal.SIGKILL)
    assert herd.wait(job, code=1)[0]["state"] == "lost" and not is_alive(process)


def test_no_call_runs_twice_however_often_the_dispatcher_is_killed(herd):
    herd.write("note.py", "def note(i):\n    print(i, file=open('ran', 'a'))\n    return i")
    herd.job_file([{"call": "note.py:note", "sweep": {"i": {"from": 1, "to": 5000}}}])
    herd.call("submit", "jobs.json")
    for lines in range(300, 3000, 300):
        dispatcher = herd.pid()
        until(
            lambda n=lines: (herd / "ran").exists() and (herd / "ran").read_text().count("\n") > n
        )
        os.kill(dispatcher, signal.SIGKILL)
        until(lambda gone=dispatcher: not is_alive(gone))
    assert [job["result"] for job in herd.wait("note")] == list(range(1, 5001))
    assert sorted(map(int, (herd / "ran").read_text().split())) == list(range(1, 5001))


def test_a_warm_processes_memory_is_ours_and_a_broken_context_ends_it(herd, machine):
    machine.update(card(1))
    herd.ids = ["0"]
    first = pid(herd)
    machine.cards[0]["compute"] = [[first, 8 * GIB]]
    machine.update()
    until(lambda: herd.devices()[0]["our_bytes"] == 8 * GIB)
    assert pid(herd) == first
    machine.cards[0]["compute"] = []
    machine.update()
    fault = "ctypes.CDLL('libcuda.so.1'), time.sleep(0.02), os.putenv('FAKE_ILLEGAL_ADDRESS', '1')"
    assert "CUDA context" in call(herd, "evaluate", code=1, text=f"len([{fault}])")["reason"]
    assert not is_alive(first)


def test_calls_without_devices_make_way_for_commands_too(herd):
    sweep = {"i": {"from": 1, "to": 200}}
    jobs = herd.run({"call": "calls.py:pid", "gpus": 0, "sweep": sweep})
    assert len({job["result"] for job in jobs}) <= len(os.sched_getaffinity(0))
    herd.submit(gate("a"), "--gpus", 0)
    herd.await_start("a")


def test_a_process_is_not_reused_after_a_file_has_changed_that_it_read_at_its_start(herd):
    herd.write(
        "main.py",
        "import os\nRATE = open('rate').read()\ndef rate():\n    return RATE, os.getpid()",
    )
    herd.write("rate", "1")

    def call():
        return herd.jobs("run", "--group", "rates", "--call", "main.py:rate")[0]["result"]

    call()
    assert call() == call()
    herd.write("rate", "2")
    assert call()[0] == "2"
