"""An Executor with processes on other hosts."""

import textwrap

import pytest

from herd import until

PROLOGUE = """
import os, pathlib, socket, time
import gpuherd, numpy as np, pytest
def where(_=None):
    return socket.gethostname() + " " + os.environ["CUDA_VISIBLE_DEVICES"]
def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


@pytest.fixture
def hosts(campus):
    campus.call("hosts", "add", "n1", "n2")
    return campus


def run(campus, text):
    return campus.run_script(PROLOGUE + textwrap.dedent(text))


def test_it_has_a_process_on_each_card_and_keeps_the_rule(hosts):
    hosts.give_cards("login", 1)
    hosts.call("stop")
    ran = run(
        hosts,
        """
        SCALE = np.arange(100_000)
        def meet(n):
            pathlib.Path(f"at {where()}").touch()
            while len(list(pathlib.Path().glob("at *"))) < 5:
                time.sleep(0.01)
            return where(), gpuherd.state()
        with gpuherd.Executor(hosts="all", initializer=lambda: 7) as pool:
            places = ["login 0", "n1 0", "n1 1", "n2 0", "n2 1"]
            assert sorted(pool.map(meet, range(5))) == [(place, 7) for place in places]
        with gpuherd.Executor(1, hosts="n2") as pool:
            scaled = lambda n: (SCALE * n)[-1]
            assert list(pool.map(scaled, range(500))) == [99_999 * n for n in range(500)]
            SCALE[-1] = 1
            assert pool.submit(scaled, 3).result() == 3
            large = np.random.default_rng(0).random(3_000_000)
            assert (pool.submit(np.negative, large).result() == -large).all()
            pool.submit(print, "far").result()
            with pytest.raises(ZeroDivisionError):
                pool.submit(lambda: 1 / 0).result()
            with pytest.raises(gpuherd.Error, match="cannot share an array"):
                pool.submit(np.sum, gpuherd.empty(9, "f4")).result()
            with pytest.raises(gpuherd.WorkerLost, match="code 3"):
                pool.submit(os._exit, 3).result()
            assert pool.submit(where).result().startswith("n2")
            os.chdir("/")
            with pytest.raises(gpuherd.Error, match="stays in"):
                pool.submit(where)
    """,
    )
    assert ran.stdout == "far\n" and list(hosts.folder.glob(".gpuherd-proof*")) == []


def test_a_lost_host_costs_one_attempt_of_its_running_call(hosts):
    script = hosts.start_script(
        PROLOGUE
        + textwrap.dedent("""
        def work():
            if where().startswith("n1"):
                open("started", "w").close()
                await_file("never")
            return where()
        with gpuherd.Executor(1, hosts=["n1", "n2"], retries=1) as pool:
            print(pool.submit(work).result()[:2])
    """)
    )
    hosts.await_files("started")
    hosts.set_cable("n1", False)
    out, err = script.communicate()
    assert out == "n2\n" and "cannot use n1" in err


def test_it_gives_way_on_a_host_and_passes_over_one_that_is_busy(hosts):
    hosts.submit("sleep 999", "--gpus", 2, host="n1")
    script = hosts.start_script(
        PROLOGUE
        + textwrap.dedent("""
        with gpuherd.Executor(1, hosts="all", gpus=2) as pool:
            print(pool.submit(where).result(), flush=True)
            await_file("go")
            pool.submit(time.sleep, 999)
            await_file("never")
            os.kill(os.getpid(), 9)
    """)
    )
    assert script.stdout.readline() == "n2 0,1\n"
    hosts.call("run", "--", "true", host="n2")
    hosts.open_gate("go")
    until(lambda: hosts.jobs("status", host="n2")[-1]["state"] == "running")
    hosts.open_gate("never")
    until(lambda: hosts.jobs("status", host="n2")[-1]["state"] != "running")


def test_a_timeout_ends_the_call_on_its_host(hosts):
    run(
        hosts,
        """
        with gpuherd.Executor(1, hosts="n1", timeout=0.3) as pool:
            with pytest.raises(gpuherd.CallTimeout):
                pool.submit(time.sleep, 999).result()
            assert pool.submit(abs, -1).result() == 1
    """,
    )
    assert "running" not in [job["state"] for job in hosts.jobs("status", host="n1")]


def test_a_host_that_does_not_share_the_folder_is_not_used(hosts):
    hosts.project()
    run(
        hosts,
        """
        with pytest.raises(gpuherd.Error, match="n3 is none"):
            gpuherd.Executor(hosts="n3")
        with pytest.raises(Exception, match="project is not shared"):
            gpuherd.Executor(hosts="all").submit(where).result()
    """,
    )
