"""A stored call never reports stale work."""

import pytest

WORK = """
    import concurrent.futures, os, threading, time, gpuherd
    helpers = concurrent.futures.ThreadPoolExecutor(1)

    def load(): return open("weights").read().strip()
    def score(i=0): return [gpuherd.state(), os.getpid()]

    def save(fails):
        time.sleep(0.3)
        if fails: raise OSError("no room")
        open("saved", "w").close()
    def in_thread(fails=False): threading.Thread(target=save, args=[fails]).start()
    def in_executor(): helpers.submit(save, False)

    def fail():
        with open("loads", "a") as loads: loads.write("x")
        return load()
"""
SCORE = {"call": "work.py:score", "init": "work.py:load", "devices": "0"}


@pytest.fixture(autouse=True)
def work(herd):
    herd.write("work.py", WORK)


def test_a_warm_process_serves_one_submission_or_one_group(herd):
    herd.write("weights", "old")
    first, second = (job["result"] for job in herd.run({**SCORE, "sweep": {"i": [1, 2]}}))
    herd.write("weights", "new")
    assert first == second and herd.run(SCORE)[0]["result"][0] == "new"
    grouped = [herd.run({**SCORE, "group": "g"})[0]["result"] for _ in range(2)]
    assert grouped[0] == grouped[1]
    herd.run({"command": "echo newer > weights", "gpus": 0})
    assert herd.run({**SCORE, "group": "g"})[0]["result"][0] == "newer"


def test_an_init_that_exits_has_failed(herd):
    assert "SystemExit" in herd.run({**SCORE, "init": "sys:exit"}, code=1)[0]["reason"]


def test_the_next_job_finds_what_a_call_has_written_to_an_open_file(herd):
    herd.write("rows.py", 'rows = open("rows", "w")\ndef add(): rows.write("row")')
    herd.run({"call": "rows.py:add"})
    assert (herd / "rows").read_text() == "row"


def test_no_process_serves_a_call_whose_dependencies_ended_after_it_began(herd):
    herd.write("weights", "old")
    train = {"name": "train", "command": "echo new > weights", "gpus": 0, "after": "before"}
    later = {**SCORE, "after": "train", "sweep": {"i": [1, 2]}}
    before, _, *after = (
        job["result"] for job in herd.run({**SCORE, "name": "before"}, train, later)
    )
    assert (before[0], after[0][0]) == ("old", "new") and after[0] == after[1]


@pytest.mark.parametrize("function", ["in_thread", "in_executor"])
def test_a_call_is_done_when_its_threads_are(herd, function):
    check = {"command": "test -e saved", "after": "a"}
    assert herd.run({"name": "a", "call": f"work.py:{function}"}, check)[1]["exit_code"] == 0


def test_a_call_fails_with_its_thread(herd):
    (job,) = herd.run({"call": "work.py:in_thread", "kwargs": {"fails": True}}, code=1)
    assert "OSError: no room" in job["reason"]


def test_an_init_that_keeps_failing_is_not_run_for_each_job_until_they_are_retried(herd):
    sweep = {"call": "work.py:score", "init": "work.py:fail", "sweep": {"i": list(range(40))}}
    jobs = herd.run(sweep, code=1)
    assert all(job["state"] == "failed" and "'weights'" in job["reason"] for job in jobs)
    assert 3 <= len((herd / "loads").read_text()) < 12
    herd.write("weights", "there")
    herd.call("retry", "--failed")
    assert {job["result"][0] for job in herd.wait("1-40")} == {"there"}
