"""Results while a job runs, `finish`, and what else a job is given."""

import pytest

from herd import gate, until

LINES = (
    """printf '{"loss": 4}\\n{"loss": 2}\\n{"lo' > $GPUHERD_RESULT; printf 'old\\nbar 1\\rbar 2'"""
)
CALL = """
    import os, time
    def train():
        with open(os.environ["GPUHERD_RESULT"], "a") as file:
            file.write('{"loss": 4}\\n{"loss": 2}\\n')
        open("a.pid", "w").write("0")
        open("a.started", "w")
        while not os.path.exists("a"):
            time.sleep(0.01)
        return {"loss": 1}
"""
CURVE = [{"loss": 4}, {"loss": 2}]


def test_the_last_whole_line_shows_while_the_job_runs(herd):
    job = herd.submit(f"{LINES}; {gate('a')}")
    herd.await_start("a")
    assert herd.job(job)["result"] == {"loss": 2} and herd.jobs("show", job)[0]["curve"] == CURVE
    assert herd.call("results", "--csv").stdout.splitlines()[1].startswith("1,sh,running,2,")
    until(lambda: " bar 2\n" in herd.call("status").stdout)
    assert "loss=2" in herd.call("status").stdout


@pytest.mark.parametrize("sort", ["command", "call"])
def test_finish_ends_a_job_as_a_success_with_its_latest_result(herd, sort):
    herd.write("work.py", CALL)
    words = (
        ["--call", "work.py:train"]
        if sort == "call"
        else ["--", "sh", "-c", f"{LINES}; {gate('a')}"]
    )
    herd.call("submit", "--retries", 1, *words)
    follower = herd.submit("true", "--after", 1)
    herd.await_start("a")
    herd.kill_dispatcher()
    (job,) = herd.jobs("finish", 1)
    assert (job["state"], job["finished_early"], job["result"]) == ("succeeded", True, {"loss": 2})
    assert (
        not herd.wait(follower)[0]["finished_early"] and herd.jobs("show", 1)[0]["curve"] == CURVE
    )
    assert "running" in herd.call("finish", 1, code=2).stderr
    assert "finished_early" in herd.call("results", "--csv", "1-2").stdout
    assert "finished_early" not in herd.call("results", 2).stdout


def test_a_call_has_a_curve_of_its_own_and_its_value_is_the_result(herd):
    herd.write("work.py", CALL + "    def quiet(): pass\n")
    herd.open_gate("a")
    for function in ("train", "quiet"):
        herd.call("run", "--group", "g", "--call", f"work.py:{function}")
    found = [(job["result"], job["curve"]) for job in herd.jobs("show", "g")]
    assert found == [({"loss": 1}, CURVE), (None, [])]
    herd.call("clean")
    assert not list((herd.home / "logs").iterdir())


def test_a_batch_has_live_results_and_can_be_finished(batch, herd):
    file = herd.job_file([{"command": f"{LINES}; {gate('a')}"}])
    process = herd.start("cluster", file)
    herd.await_start("a")
    until(
        lambda: herd.call("results", "--cluster", file, "--csv", code=None).stdout.count(
            "running,2,"
        )
    )
    herd.call("finish", "--cluster", file, 1)
    assert process.wait() == 0
    (job,) = herd.jobs("show", "--cluster", file, 1)
    assert job["finished_early"] and job["curve"] == CURVE


def test_jobs_that_run_together_have_ports_of_their_own(herd):
    listen = """
        import os, socket, time
        names = ["GPUHERD_PORT", "MASTER_PORT"][: os.environ["GPUHERD_DEVICES"].count(",") + 1]
        servers = [socket.create_server(("127.0.0.1", int(os.environ[name]))) for name in names]
        print(*(os.environ[name] for name in names))
        while not os.path.exists("a"):
            time.sleep(0.01)
    """
    herd.write("listen.py", listen)
    jobs = [
        herd.submit("python3 listen.py", "--gpus", gpus, "--memory", "1GiB") for gpus in (1, 2, 2)
    ]
    ports = [
        port
        for job in jobs
        for port in until(lambda job=job: herd.call("logs", job).stdout).split()
    ]
    herd.open_gate("a")
    herd.wait(*jobs)
    assert len(set(ports)) == 5
    own = herd.call("run", "--gpus", 2, "--env", "MASTER_PORT=1", "--", "printenv", "MASTER_PORT")
    assert own.stdout == "1\n"


def test_a_failed_sweep_prints_a_repeated_error_once(herd):
    script = "echo at {i}; [ {i} = 7 ] && echo Rare$((1))Error || echo Usual$((1))Error; exit 1"
    text = herd.call("run", "--sweep", "i=1..40", "--", "sh", "-c", script, code=1).stdout
    assert (text.count("Usual1Error"), text.count("Rare1Error")) == (1, 1)
    assert "and 38 more jobs like it: 2-6, 8-40" in text


def test_a_pools_jobs_show_their_script(herd, check):
    check("    call(abs, 1)")
    assert herd.job(1)["description"] == "a process of the pool in script.py"
