"""Hosts that ssh reaches, and that share the job's folder."""

import csv
import shutil

import numpy as np

from herd import BUILD, assert_same_bits, gate, random_bits, sqrt_job, until

RESULT = 'echo "\\"$(hostname) $CUDA_VISIBLE_DEVICES\\"" > $GPUHERD_RESULT'


def test_a_sweep_uses_every_card_of_every_host_once_at_a_time(campus):
    campus.give_cards("login", 1)
    campus.call("hosts", "add", "n1", "n2")
    assert [(h["state"], len(h["devices"])) for h in campus.hosts().values()] == [("up", 2)] * 2
    card = "$(hostname).$CUDA_VISIBLE_DEVICES"
    script = f"mkdir {card} && {gate('go')} && rmdir {card} && {RESULT}"
    campus.submit_sweep(script, 12)
    until(lambda: len(list(campus.folder.glob("*.[01]"))) == 5)
    assert [d["host"] for d in campus.devices() if d["jobs"]] == [None, "n1", "n1", "n2", "n2"]
    campus.open_gate("go")
    jobs = campus.wait()
    assert {job["result"] for job in jobs} == {"login 0", "n1 0", "n1 1", "n2 0", "n2 1"}
    assert all(job["result"].startswith(job["host"] or "login") for job in jobs)
    until(lambda: campus.jobs("status", host="n1") == [])


def test_a_job_has_its_submitters_variables_and_its_log_and_result_are_live(campus):
    campus.call("hosts", "add", "n1")
    script = f'echo "$OWN $GPUHERD_JOB_ID $PWD"; echo 1 >> $GPUHERD_RESULT; {gate("go")}; '
    campus.submit("true", "--gpus", 0)
    job = campus.submit(script + "echo 2 >> $GPUHERD_RESULT; echo end", env={"OWN": "a $b"})
    follower = campus.start("logs", "-f", job)
    assert follower.stdout.readline() == f"a $b 2 {campus.folder}\n"
    until(lambda: campus.job(job)["result"] == 1)
    campus.open_gate("go")
    assert follower.communicate()[0] == "end\n"
    assert [(job["host"], job["result"]) for job in campus.wait("1-2")] == [(None, None), ("n1", 2)]
    rows = csv.DictReader(campus.call("results", "--csv", "1-2").stdout.splitlines())
    assert [row["host"] for row in rows] == ["local", "n1"]


def test_run_on_a_host_is_like_a_command(campus):
    campus.call("hosts", "add", "n1", "n2")
    ran = campus.call("run", "--hosts", "n2", "--", "sh", "-c", "hostname; exit 3", code=3)
    assert ran.stdout == "n2\n"
    assert "no host" in campus.call("run", "--hosts", "n3", "--", "true", code=2).stderr
    assert (
        "on n1 and n2, it needs 3" in campus.call("submit", "--gpus=3", "--", "true", code=2).stderr
    )


def test_retries_timeouts_and_own_logs(campus):
    campus.call("hosts", "add", "n1")
    second = "echo $GPUHERD_ATTEMPT; [ $GPUHERD_ATTEMPT = 2 ]"
    campus.submit(second, "--retries", 1, "--log", "logs/{id}.txt")
    campus.submit("sleep 99", "--timeout", "0.2s")
    first, slow = campus.wait(code=1)
    assert first["state"] == "succeeded" and "timed out" in slow["reason"]
    assert (campus / "logs/1.txt").read_text() == "1\n[gpuherd: job 1, attempt 2]\n2\n"


def test_cancel_finish_suspend_and_update(campus):
    campus.call("hosts", "add", "n1", "n2")
    for name in "abc":
        campus.submit(f"echo 5 > $GPUHERD_RESULT; {gate(name)}")
        campus.await_start(name)
    campus.call("cancel", 1)
    campus.call("finish", 2)
    campus.call("suspend", 3)
    host = campus.job(3)["host"]
    campus.submit(RESULT, "--held", "--gpus", 2)
    campus.call("update", 4, "--hosts", host)
    campus.call("release", 4)
    assert campus.wait(4)[0]["result"] == f"{host} 0,1"
    campus.call("release", 3)
    campus.open_gate("c")
    ends = [(job["state"], job["result"]) for job in campus.wait("1-3", code=1)]
    assert ends == [("cancelled", 5), ("succeeded", 5), ("succeeded", 5)]


def test_calls_keep_their_process_warm(campus):
    campus.give_cards("n1", 1)
    campus.call("hosts", "add", "n1")
    campus.write("work.py", "import os\ndef f(n):\n    return [n * n, os.getpid()]")
    results = [j["result"] for j in campus.jobs("run", "--call", "work.py:f", "--sweep", "n=1..4")]
    assert results == [[n * n, results[0][1]] for n in range(1, 5)]


def test_a_kernel_runs_on_a_host_that_shares_its_files(campus):
    campus.give_cards("n1", 0)
    (campus.own("n1") / "vendors").mkdir()
    shutil.copy("/etc/OpenCL/vendors/pocl.icd", campus.own("n1") / "vendors")
    with open(campus / ".profile", "a") as profile:
        profile.write(f"export OCL_ICD_VENDORS={campus.private}/vendors\n")
    campus.call("hosts", "add", "n1")
    np.save(campus / "x.npy", values := random_bits(5000))
    assert campus.run(sqrt_job())[0]["host"] == "n1"
    assert_same_bits(np.load(campus / "y.npy"), np.sqrt(values))


def test_the_hosts_own_queue_keeps_its_cards(campus):
    campus.call("hosts", "add", "n1", "n2")
    campus.submit(gate("own"), "--gpus", 2, host="n1")
    campus.await_start("own")
    assert {j["host"] for j in campus.jobs("run", "--sweep", "i=1..6", "--", "echo", "{i}")} == {
        "n2"
    }
    job = campus.submit(RESULT, "--hosts", "n1")
    until(lambda: "on n1: needs a device" in (campus.job(job)["reason"] or ""))
    campus.open_gate("own")
    assert campus.wait(job)[0]["attempts"] == 1


def test_a_host_that_lacks_the_program_is_passed_over_with_its_reason(campus):
    campus.call("hosts", "add", "n1", "n2")
    for name in ("login", "n2"):
        shutil.copy("/bin/echo", campus.own(name) / "train")
    env = {"PATH": f"{campus.private}:{campus.env['PATH']}"}
    jobs = campus.jobs("run", "--sweep", "i=1..6", "--", "train", "{i}", env=env)
    assert {(job["host"], job["attempts"]) for job in jobs} == {("n2", 1)}
    assert "train is not in the PATH" in campus.hosts()["n1"]["reason"]


def test_a_host_on_which_all_fails_does_not_eat_the_sweep(campus):
    campus.call("hosts", "add", "n1", "n2")
    campus.submit_sweep("sleep 0.1; [ $(hostname) = n2 ]", 24)
    assert {job["host"] for job in campus.wait()} == {"n2"}


def test_a_host_is_removed_after_its_jobs_or_at_once(campus):
    campus.call("hosts", "add", "n1", "n2")
    for name in ("n1", "n2"):
        campus.submit(gate(name), "--hosts", f"{name},n1", "--gpus", 2)
        campus.await_start(name)
    assert "draining" in campus.call("hosts", "remove", "n2").stdout
    campus.call("hosts", "add", "n2")
    campus.call("hosts", "remove", "n2", "--now")
    until(lambda: list(campus.hosts()) == ["n1"])
    campus.open_gate("n1")
    campus.open_gate("n2")
    assert [(j["host"], j["attempts"]) for j in campus.wait()] == [("n1", 1), ("n1", 2)]


def test_what_cannot_be_a_host_is_refused_with_the_cause(campus):
    def refusal(*words):
        return campus.call("hosts", "add", *words, code=2).stderr

    campus.call("hosts", "add", "n1")
    assert "the same host as n1" in refusal("10.77.0.2")
    assert "no name of a host" in refusal("a;b")
    assert "needs a person" in refusal("root@n2", "--", "-oPubkeyAuthentication=no")
    assert "does not run there" in refusal("n2", "--program", "$(touch made) x")
    campus.set_cable("n3", False)
    assert "connect to host n3" in refusal("n3")
    assert list(campus.hosts()) == ["n1"] and not (campus / "made").exists()


def test_gpuherd_is_put_on_a_host_that_has_none(campus):
    shutil.copytree(
        BUILD / "bin",
        campus.private / "bin",
        ignore=shutil.ignore_patterns(
            "bench-*", "example-*", "*test*", "*cluster*", "*.so", "__pycache__"
        ),
    )
    program = campus.private / "bin/gpuherd"
    added = campus.call("hosts", "add", "n1", program=program)
    assert "putting gpuherd on n1" in added.stderr
    campus.write("work.py", "def f():\n    return 7")
    assert campus.call("run", "--call", "work.py:f", program=program).stdout == "7\n"


def test_a_job_answers_for_the_jobs_that_it_leaves_behind(campus):
    campus.call("hosts", "add", "n1")
    job = campus.submit(f"gpuherd submit --name child -- sh -c '{gate('go')}; exit 3'")
    until(lambda: "that it has submitted" in (campus.job(job)["reason"] or ""))
    campus.open_gate("go")
    assert "has submitted child, which failed" in campus.wait(job, code=1)[0]["reason"]


def test_run_refuses_input_that_would_not_arrive(campus):
    campus.call("hosts", "add", "n1")
    ran = campus.call("run", "--hosts", "n1", "--", "sort", input="b\na\n", code=2)
    assert "gets no input" in ran.stderr
