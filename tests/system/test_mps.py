"""Jobs under a fake MPS server, on a fake card of 96 GiB."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from campus import add_piped_host
from fake_machine import OUT_OF_MEMORY, card, take_memory
from herd import GIB, PACKAGE, children_of, gate, running, until
from mps import CONTROL, JOIN_IN_PYTHON, FakeMps, client

UUID = "GPU-11111111-1111-1111-1111-111111111111"
SHARED = ["--mps", "--memory", "4GiB"]


@pytest.fixture
def mps(machine, herd):
    machine.update(card(1))
    fake = FakeMps(herd)
    yield fake
    herd.call("stop", "--cancel")
    fake.await_end_of_servers()


def start_two(herd, mps, *options):
    """Returns their pids, once the warden must have listed them."""
    herd.submit_sweep(
        f"{client()}; {gate('go')}; echo $GPUHERD_ATTEMPT > $GPUHERD_RESULT", 2, *options
    )
    pids = [mps.await_attempt(job)[0] for job in (1, 2)]
    (warden,) = wardens_of(herd)
    until(lambda: sum("pidfd" in link for link in links_of(warden)) >= 2)
    return pids


def links_of(pid):
    return subprocess.run(
        ["ls", "-l", f"/proc/{pid}/fd"], capture_output=True, text=True
    ).stdout.splitlines()


def wardens_of(herd):
    dispatcher = herd.json("status")["dispatcher"]["pid"]
    return running("warden", children_of(dispatcher))


def assert_both_run_again_outside(herd, mps, cause):
    assert [mps.await_attempt(job, 2)[1] for job in (1, 2)] == [None, None]
    herd.open_gate("go")
    assert [job["result"] for job in herd.wait("1-2")] == [2, 2]
    assert "shared an MPS server that was damaged: " + cause in herd.call("show", 2).stdout


def test_jobs_share_one_server_are_capped_and_outlive_their_dispatcher(herd, mps):
    show = "echo $CUDA_VISIBLE_DEVICES $CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
    script = f"{client()}; {show}; {gate('go')}"
    for job in (1, 2):
        herd.submit(script, *SHARED)
        mps.await_attempt(job)
        herd.kill_dispatcher()
    herd.open_gate("go")
    assert [(job["attempts"], job["warnings"]) for job in herd.wait("1-2")] == [(1, [])] * 2
    assert herd.call("logs", 2).stdout == f"{UUID} {UUID}=4096M\n"
    ((_, folder, visible),) = mps.journal("start")
    assert visible == UUID and mps.attempts(1)[0][1] == mps.attempts(2)[0][1] == Path(folder)
    mps.await_end_of_servers()


def test_a_learned_claim_is_no_cap_and_a_job_that_outgrows_it_gives_way(herd, mps):
    show = "echo ${CUDA_MPS_PINNED_DEVICE_MEM_LIMIT:-none}"
    herd.submit(f"{client(20, load=100)}; {gate('a')}", "--mps", "--name", "sweep")
    grows = f"{show}; [ $GPUHERD_ATTEMPT = 2 ] || {{ {client(80)}; {gate('b')}; }}"
    herd.submit(grows, "--mps", "--name", "sweep")
    herd.await_reason(2, "was stopped for using 80 GiB")
    herd.open_gate("a")
    assert [job["attempts"] for job in herd.wait("1-2")] == [1, 2]
    assert herd.call("logs", 2).stdout.count("none\n") == 2
    assert [state for _, state in mps.journal("terminate")] == ["alive"]


def test_load_is_no_bound_under_mps(herd, mps):
    herd.submit_sweep(f"{client(20, load=100)}; {gate('g{i}')}", 4, "--mps")
    herd.await_start("g3")
    assert herd.devices()[0]["reserved_bytes"] == 3 * (24 * GIB + GIB // 4)


@pytest.mark.parametrize("cause", ["cancel", "timeout", "preemption"])
def test_a_client_is_terminated_before_it_gets_a_signal(herd, mps, cause):
    herd.submit(f"{client()}; {gate('go')}", *SHARED)
    options = {"timeout": ["--timeout", "1s"], "preemption": ["--preemptible"]}.get(cause, [])
    herd.submit(f"{client()}; {gate('go')}", "--mps", "--memory", "90GiB", *options)
    pid, _ = mps.await_attempt(2)
    if cause == "cancel":
        refusal = herd.call("suspend", 2, code=1)
        assert "it is a client of MPS" in refusal.stdout + refusal.stderr
        herd.call("cancel", 2)
    if cause == "preemption":
        herd.call("run", "--priority", 1, "--memory", "50GiB", "--", "true")
    until(lambda: not os.path.exists(f"/proc/{pid}"))
    herd.open_gate("go")
    assert mps.journal("terminate") == [[str(pid), "alive"]]
    assert herd.wait(1)[0]["attempts"] == 1


def test_a_killed_client_spoils_all_that_shared_its_server(herd, mps):
    first, second = start_two(herd, mps, *SHARED)
    os.kill(first, signal.SIGKILL)
    assert_both_run_again_outside(herd, mps, "")
    assert mps.journal("terminate") == [[str(second), "alive"]]
    job = herd.submit(client(), *SHARED)
    herd.wait(job)
    assert mps.attempts(job)[0][1] not in (None, mps.attempts(1)[0][1])


def test_a_job_that_crashes_by_itself_fails_alone_in_the_end(herd, mps):
    herd.submit(f"{client()}; {gate('go')}", *SHARED)
    mps.await_attempt(1)
    crasher = herd.submit(f"{client()}; sleep 0.5; kill -SEGV $$", *SHARED)
    (failed,) = herd.wait(crasher, code=1)
    assert (failed["attempts"], failed["reason"]) == (2, "was killed by SIGSEGV")
    herd.open_gate("go")
    assert herd.wait(1)[0]["attempts"] == 2


def test_a_death_that_its_own_script_ignores_is_seen(herd, mps):
    if tuple(map(int, os.uname().release.split(".")[:2])) < (6, 15):
        pytest.skip("needs Linux 6.15")
    herd.submit(f"{client()}; {gate('go')}", *SHARED)
    mps.await_attempt(1)
    inner = herd.write("inner.sh", f"{client()}; sleep 0.5; kill -KILL $$")
    assert herd.wait(herd.submit(f"bash {inner} || true", *SHARED))[0]["attempts"] == 2
    mps.await_attempt(1, 2)


def test_an_ordinary_failure_spoils_nothing(herd, mps):
    herd.submit(f"{client()}; {gate('go')}", *SHARED)
    job = herd.submit(f"{client()}; sleep 0.3; exit 3", *SHARED)
    assert herd.wait(job, code=1)[0]["attempts"] == 1
    herd.open_gate("go")
    assert herd.wait(1)[0]["attempts"] == 1


def test_a_success_just_after_a_fault_is_not_kept(herd, mps):
    fault = "echo Server is handling a fatal GPU error. >> $CUDA_MPS_PIPE_DIRECTORY/server.log"
    script = (
        f"{client()}; echo $GPUHERD_ATTEMPT > $GPUHERD_RESULT; [ $GPUHERD_ATTEMPT = 2 ] || {fault}"
    )
    assert herd.wait(herd.submit(script, *SHARED))[0]["result"] == 2


def test_a_fault_that_only_the_servers_status_shows_is_seen(herd, mps):
    herd.submit(f"{client()}; {gate('go')}", *SHARED)
    _, folder = mps.await_attempt(1)
    herd.wait(
        herd.submit(f"{client()}; sleep 0.3; touch {folder}/fault && exit 1 || true", *SHARED),
        code=None,
    )
    assert mps.await_attempt(1, 2)[1] is None


@pytest.mark.parametrize("victim", ["warden", "keeper"])
def test_a_death_of_what_watches_them_spoils_them_and_leaves_no_server(herd, mps, victim):
    first, _ = start_two(herd, mps, *SHARED)
    keeper = int(Path(f"/proc/{first}/stat").read_text().split()[3])
    os.kill(wardens_of(herd)[0] if victim == "warden" else keeper, signal.SIGKILL)
    assert mps.await_attempt(2, 2)[1] is None
    mps.await_end_of_servers()


def test_a_client_that_cannot_be_terminated_spoils_the_others(herd, mps):
    start_two(herd, mps, *SHARED)
    mps.refuse("terminate_client")
    herd.call("cancel", 1)
    assert mps.await_attempt(2, 2)[1] is None and herd.job(1)["state"] == "cancelled"


def test_a_job_that_hits_its_cap_gets_a_larger_one(herd, mps):
    script = f"case $CUDA_MPS_PINNED_DEVICE_MEM_LIMIT in *=16384M) ;; *) {OUT_OF_MEMORY}; esac"
    assert herd.wait(herd.submit(script, *SHARED))[0]["attempts"] == 3


def test_without_a_server_jobs_take_turns_and_say_so(herd, mps):
    def warning(script, **variables):
        (job,) = herd.wait(herd.submit(script, *SHARED, env=variables))
        return job["warnings"][0].removeprefix("shares its card in turns, without MPS: ")

    mps.refuse("-d")
    assert warning("true").endswith("a fake refusal")
    until(lambda: not wardens_of(herd))
    mps.refuse("")
    assert warning(f"{take_memory(1)}; sleep 2") == "a process of it has not become a client"
    mps.await_end_of_servers()
    herd.call("stop")
    herd.call("status", env={"PATH": "/nonexistent"})
    assert warning("true") == f"{CONTROL} is not in the dispatcher's PATH"
    assert "has one GPU" in herd.call("submit", "--mps", "--gpus", 2, "--", "true", code=2).stderr


def test_a_job_that_a_client_submits_is_no_client(herd, mps):
    inner = herd.write("inner.sh", f'{client()}; [ -z "${{CUDA_MPS_PINNED_DEVICE_MEM_LIMIT:-}}" ]')
    herd.wait(herd.submit(f"{client()}; gpuherd run --memory 1GiB -- bash {inner}", *SHARED))
    assert mps.attempts(2)[0][1] is None


def test_under_an_administrators_server_spoiled_jobs_get_the_card_alone(herd, mps):
    (folder := herd / "theirs").mkdir()
    herd.env.update(CUDA_MPS_PIPE_DIRECTORY=str(folder), CUDA_MPS_LOG_DIRECTORY=str(folder))
    control = [mps.folder / CONTROL]
    subprocess.run([*control, "-d"], env=herd.env, check=True)
    try:
        first, second = start_two(herd, mps, "--memory", "4GiB")
        os.kill(first, signal.SIGKILL)
        again, _ = mps.await_attempt(1, 2)
        assert mps.journal("terminate") == [[str(second), "alive"]]
        assert herd.devices()[0]["reserved_bytes"] == 96 * GIB
        os.kill(again, signal.SIGKILL)
        herd.open_gate("go")
        assert [job["state"] for job in herd.wait("1-2", code=1)] == ["failed", "succeeded"]
        assert not mps.journal("quit")
    finally:
        subprocess.run(control, input=b"quit", env=herd.env, check=True)
        (mps.folder / "journal").write_text("")


def test_calls_share_a_server_and_a_warm_process_leaves_a_damaged_one(herd, mps):
    herd.write(
        "work.py", JOIN_IN_PYTHON + "    def where():\n        return [join(), os.getpid()]\n"
    )
    words = [*SHARED, "--group", "g", "--call", "work.py:where"]
    first, second = (herd.wait(int(herd.call("submit", *words).stdout))[0]["result"] for _ in "ab")
    assert first == second and first[0]
    with open(f"{mps.journal('start')[0][1]}/server.log", "a") as log:
        print("a fatal GPU error", file=log)
    until(lambda: herd.devices()[0]["warm_processes"] == 0)
    third = herd.wait(int(herd.call("submit", *words).stdout))[0]
    assert third["attempts"] == 1 and third["result"][0] and third["result"] != first


def test_a_pool_keeps_no_answer_from_a_damaged_server(herd, mps):
    ran = herd.run_script(
        JOIN_IN_PYTHON
        + """
    import gpuherd, signal
    def work(number):
        is_client = join()
        pathlib.Path(f"began.{number}").touch()
        while not os.path.exists(f"began.{1 - number}"):
            time.sleep(0.01)
        time.sleep(0.4)
        if number == 0:
            pathlib.Path("doomed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSEGV)
        while is_client and not os.path.exists("doomed"):
            time.sleep(0.01)
        time.sleep(0.05)
        return is_client
    with gpuherd.Executor(2, mps=True, memory="4GiB", retries=0) as pool:
        crasher, bystander = pool.submit(work, 0), pool.submit(work, 1)
        assert bystander.result() is False
        assert isinstance(crasher.exception(), gpuherd.WorkerLost)
    """
    )
    assert "going on without MPS" in ran.stderr


def test_a_pools_timeout_goes_through_the_server(herd, mps):
    herd.run_script(
        JOIN_IN_PYTHON
        + """
    import gpuherd
    with gpuherd.Executor(1, mps=True, timeout=1, retries=0) as pool:
        late = pool.submit(lambda: (join(), time.sleep(60)))
        assert isinstance(late.exception(), gpuherd.CallTimeout)
        assert pool.submit(join).result()
    """
    )
    assert [state for _, state in mps.journal("terminate")] == ["alive"]


def test_another_host_packs_under_a_server_of_its_own(herd, mps):
    (herd / "far/contexts").mkdir(parents=True)
    (herd / "far/machine.json").write_text(json.dumps({"cuda": {"cards": [card(2)]}}))
    (herd / "piped").mkdir()
    (herd / "piped/.profile").write_text(f"PATH={mps.folder}:$PATH")
    far = add_piped_host(herd, "far", FAKE_MACHINE=str(herd / "far/machine.json"))
    herd.env["FAKE_MACHINE"] = far["FAKE_MACHINE"]
    try:
        uncapped = '[ -z "$CUDA_MPS_PINNED_DEVICE_MEM_LIMIT" ] || exit'
        script = f"{uncapped}; {client(20, load=100)}; {gate('go')}"
        herd.submit_sweep(script, 4, "--mps", "--hosts", "far")
        pid, folder = mps.await_attempt(3)
        assert folder and herd.job(4)["state"] == "queued"
        os.kill(pid, signal.SIGKILL)
        mps.await_attempt(1, 2)
        herd.open_gate("go")
        assert {job["host"] for job in herd.wait("1-4")} == {"far"}
    finally:
        herd.call("stop", "--cancel")
        herd.call("stop", "--cancel", env=far)


def test_many_clients_are_cancelled_at_once_although_the_daemon_takes_one_at_a_time(herd, mps):
    herd.submit_sweep(f"{client()}; {gate('go')}", 7, *SHARED)
    pids = [mps.await_attempt(job)[0] for job in range(1, 8)]
    herd.call("cancel", "1-6")
    herd.open_gate("go")
    assert herd.wait(7)[0]["attempts"] == 1
    assert sorted(mps.journal("terminate")) == sorted([str(pid), "alive"] for pid in pids[:6])


def test_a_pools_call_that_hits_its_cap_gets_a_larger_one(herd, mps):
    herd.run_script("""
    import os, gpuherd
    def take(gib):
        cap = os.environ.get("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "=98304M").split("=")[1]
        if int(cap[:-1]) < gib * 1024:
            raise RuntimeError("CUDA out of memory")
        return cap
    with gpuherd.Executor(1, mps=True, memory="4GiB", initializer=take, initargs=[5]) as pool:
        assert list(pool.map(take, [1, 10, 1, 95])) == ["8192M", "16384M", "16384M", "98304M"]
        assert "out of memory" in str(pool.submit(take, 200).exception())
    """)


def test_a_cap_of_the_users_own_is_not_raised_for_ever(herd, mps):
    herd.run_script("""
    import os, gpuherd
    def take():
        raise RuntimeError("CUDA out of memory")
    os.environ["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = "0=4096M"
    with gpuherd.Executor(1, mps=True, memory="40GiB") as pool:
        assert "out of memory" in str(pool.submit(take).exception())
    """)


def test_a_pool_whose_cap_cannot_grow_beside_its_own_job_ends(herd, mps):
    script = herd.write(
        "pool.py",
        """
    import gpuherd
    def take():
        raise RuntimeError("CUDA out of memory")
    with gpuherd.Executor(1, mps=True, memory="40GiB") as pool:
        assert pool.submit(take).exception()
    """,
    )
    herd.wait(herd.submit(f"PYTHONPATH={PACKAGE} {sys.executable} {script}", "--memory", "30GiB"))


def test_a_job_that_needs_nearly_the_whole_card_goes_without_a_cap_at_last(herd, mps):
    script = f'[ -z "${{CUDA_MPS_PINNED_DEVICE_MEM_LIMIT:-}}" ] || {{ {OUT_OF_MEMORY}; }}'
    (job,) = herd.wait(herd.submit(script, "--mps", "--memory", "50GiB"))
    assert job["attempts"] == 3 and "without MPS" in job["warnings"][0]


def test_a_stopped_warden_holds_up_no_job(herd, mps):
    start_two(herd, mps, *SHARED)
    os.kill(wardens_of(herd)[0], signal.SIGSTOP)
    herd.open_gate("go")
    assert [job["attempts"] for job in herd.wait("1-2")] == [1, 1]
