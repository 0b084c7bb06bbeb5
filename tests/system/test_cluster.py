import json
import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from herd import BUILD, GPUHERD, gate, is_alive, running, signal_all, sqrt_job, until
from hosts import Hosts


class Cluster:
    def __init__(self, herd, hosts, launcher):
        self.herd, self.hosts, self.launcher = herd, hosts, launcher
        (herd / "tmp").mkdir()

    def start(self, jobs, *options, ranks_per_host=1, as_json=True):
        (self.herd / "jobs.json").write_text(json.dumps(jobs))
        flags = " ".join([*options, *["--json"] * as_json])
        command = f"env TMPDIR={self.herd / 'tmp'} {GPUHERD} cluster jobs.json {flags}"
        program, *words = self.hosts.launch(self.launcher, ranks_per_host, command)
        return self.herd.start(*words, program=program, stdin=subprocess.DEVNULL)

    def run(self, jobs, *options, code=0, **keywords):
        process = self.start(jobs, *options, **keywords)
        out, err = process.communicate()
        assert process.returncode == code, out + err
        self.expect_nothing_left()
        return json.JSONDecoder().raw_decode(out)[0]["jobs"] if code < 2 else err

    def ranks(self):
        return running("gpuherd-cluster", self.hosts.pids())

    def expect_nothing_left(self):
        until(lambda: not any(map(is_alive, self.hosts.pids())))
        assert not list((self.herd / "tmp").iterdir())


@pytest.fixture(params=["openmpi", "mpich"])
def cluster(request, herd):
    """Three hosts, with one, two and three devices."""
    if not shutil.which(f"mpirun.{request.param}") or not Path(f"{GPUHERD}-cluster").exists():
        pytest.skip(f"needs {request.param}")
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    hosts = Hosts(herd.folder, [1, 2, 3])
    for count, name in enumerate(hosts.names, 1):
        cards = herd.cards[:count]
        (herd / f"{name}.json").write_text(json.dumps({"cuda": {"cards": cards}}))
    try:
        hosts.create()
    except (OSError, subprocess.CalledProcessError):
        hosts.remove()
        pytest.skip("needs the right to make network namespaces")
    yield Cluster(herd, hosts, request.param)
    signal_all(hosts.pids(), signal.SIGKILL)
    hosts.remove()


@pytest.mark.runs_kernels
def test_a_batch_spreads_over_all_hosts_and_books_no_device_twice(cluster, herd):
    hold = "d=$(hostname).$GPUHERD_DEVICES; mkdir $d && sleep 0.05 && rmdir $d"
    hold += " && echo $GPUHERD_JOB_ID $(hostname)"
    jobs = cluster.run(
        [
            {"name": "many", "command": hold, "sweep": {"i": {"from": 1, "to": 120}}},
            {"name": "wide", "command": "env", "gpus": 3, "after": "many"},
            {"name": "flaky", "command": "test $GPUHERD_ATTEMPT = 3", "retries": 2, "gpus": 0},
            sqrt_job(name="first", count=17, output="x.npy", after="flaky"),
            sqrt_job(after="first"),
            {"name": "bad", "command": "echo the cause; false", "priority": 1},
            {"command": "true", "after": "bad"},
        ],
        ranks_per_host=2,
        code=1,
    )
    many, (wide, flaky, _, _, bad, skipped) = jobs[:120], jobs[120:]
    assert all(Path(job["log"]).read_text() == f"{job['id']} {job['host']}\n" for job in many)
    per_host = Counter(job["host"] for job in many)
    assert 0 < per_host[cluster.hosts.names[0]] < per_host[cluster.hosts.names[2]]
    assert wide["host"] == cluster.hosts.names[2] and wide["started_at"] >= max(
        job["finished_at"] for job in many
    )
    assert not [
        line
        for line in Path(wide["log"]).read_text().splitlines()
        if line.startswith(("OMPI_", "PMI", "MPI_"))
    ]
    assert flaky["attempts"] == 3 and np.load(herd / "y.npy")[16] == 2
    assert (bad["output_tail"], skipped["state"]) == ("the cause", "skipped")
    assert bad["started_at"] < many[60]["started_at"]


def test_after_a_killed_rank_resume_runs_only_the_rest_and_what_changed(cluster, herd):
    jobs = [
        {"name": "quick", "command": "echo quick{i} >> runs", "sweep": {"i": [1, 2, 3]}},
        {"name": "edited", "command": "echo edited >> runs"},
        {"name": "follower", "command": "echo follower >> runs", "after": "edited"},
        {"name": "slow", "command": gate("a"), "gpus": 3, "after": ["quick", "follower"]},
    ]
    launcher = cluster.start(jobs)
    slow = herd.await_start("a")
    os.kill(cluster.ranks()[-1], signal.SIGKILL)
    assert launcher.wait() != 0
    cluster.expect_nothing_left()
    assert not is_alive(slow)

    herd.open_gate("a")
    (herd / "runs").write_text("")
    with open(herd / "jobs.json.run/outcomes.tsv", "a") as record:
        record.write("a line that was cut o")
    jobs[1]["command"] += " # changed"
    reports = cluster.run([{"command": "echo new >> runs"}, *jobs], "--resume")
    assert sorted((herd / "runs").read_text().split()) == ["edited", "follower", "new"]
    assert [job["resumed"] for job in reports] == [False, True, True, True, False, False, False]
    assert all(job["host"] and Path(job["log"]).exists() for job in reports)


def test_a_job_that_no_node_can_run_is_refused(cluster):
    assert "no node has" in cluster.run([{"command": "true", "gpus": 4}], code=2)


def test_jobs_get_the_installation_of_mpi_and_no_half_of_a_rank(herd):
    if not shutil.which("mpirun.mpich") or not Path(f"{GPUHERD}-cluster").exists():
        pytest.skip("needs mpich")
    slurm = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    launch = ["-launcher", "fork", "-hosts", "localhost", "-n", 1, "gpuherd", "cluster", "--json"]
    result = herd.call(
        *launch,
        herd.job_file([{"command": "env"}]),
        program="mpirun.mpich",
        env={**slurm, "OPAL_PREFIX": "/usr"},
    )
    lines = Path(json.loads(result.stdout)["jobs"][0]["log"]).read_text().splitlines()
    assert "OPAL_PREFIX=/usr" in lines and not {line.split("=")[0] for line in lines} & set(slurm)


def test_a_job_that_a_job_submits_to_its_node_is_waited_for(cluster, herd):
    inner = f"{GPUHERD} submit --gpus 0 -- sh -c 'sleep 0.3; touch inner'"
    jobs = cluster.run([{"command": f"GPUHERD_HOME=$GPUHERD_JOB_QUEUE {inner}"}])
    assert len(jobs) == 1 and (herd / "inner").exists()


def test_a_node_whose_cards_are_filled_by_others_gives_its_jobs_back(cluster, herd):
    """The first job takes all of the largest host behind rank 0's back, until the batch is done."""
    filler = f"GPUHERD_HOME=$GPUHERD_JOB_QUEUE {GPUHERD} submit --gpus 3 -- sh -c '{gate('a')}'"
    jobs = cluster.run(
        [
            {"name": "fill", "command": filler, "gpus": 3},
            {"name": "many", "command": "true {i}", "sweep": {"i": [*range(6)]}, "after": "fill"},
            {"command": "touch a", "gpus": 0, "after": "many"},
        ]
    )
    assert {job["host"] for job in jobs[1:7]} <= set(cluster.hosts.names[:2])
    assert {job["attempts"] for job in jobs} == {1}


def test_calls_run_warm_on_the_nodes_and_resume_keeps_their_results(herd, cluster):
    herd.write("work.py", "import os\ndef square(n):\n    return n * n, os.getpid()")
    jobs = [{"call": "work.py:square", "sweep": {"n": {"from": 1, "to": 60}}}]
    results = [job["result"] for job in cluster.run(jobs)]
    assert [square for square, _ in results] == [n * n for n in range(1, 61)]
    assert len({pid for _, pid in results}) <= 6
    jobs[0]["sweep"]["n"]["to"] = 61
    *resumed, new = cluster.run(jobs, "--resume")
    assert [job["result"] for job in resumed] == results and new["result"][0] == 61 * 61


def test_a_login_node_cancels_and_adds_and_a_time_limit_leaves_a_plain_summary(cluster, herd):
    """This process is in none of the hosts' networks."""
    record = ["--cluster", "jobs.json.run"]
    wide = {"command": gate("a"), "gpus": 3}
    launcher = cluster.start([wide, {"command": gate("b"), "gpus": 2}], as_json=False)
    herd.await_files("a.started", "b.started")
    until(lambda: all(job["devices"] for job in herd.jobs("status", *record)))
    assert herd.jobs("cancel", *record, 1)[0]["host"] == cluster.hosts.names[2]
    herd.call("submit", *record, "--gpus", 3, "--", "hostname")
    herd.call("wait", *record, 3)
    assert herd.call("logs", *record, 3).stdout == cluster.hosts.names[2] + "\n"

    signal_all(cluster.ranks(), signal.SIGTERM)
    out = launcher.communicate()[0]
    assert "1 succeeded, 1 cancelled, 1 lost" in out and "\x1b" not in out
    cluster.expect_nothing_left()


@pytest.mark.parametrize("cluster", ["openmpi"], indirect=True)
def test_a_report_that_crosses_the_end_of_the_batch_does_not_hang_it(cluster, herd):
    late_report = BUILD / "bin/test-late-report"
    assert herd.start(program=late_report).wait(60) == 0
    program, *words = cluster.hosts.launch(cluster.launcher, 1, late_report)
    assert herd.start(*words, program=program, stdin=subprocess.DEVNULL).wait(60) == 0


@pytest.mark.parametrize("cluster", ["openmpi"], indirect=True)
def test_a_batch_goes_on_without_a_dead_rank_where_the_launcher_lets_it(cluster, herd):
    herd.env["OMPI_MCA_orte_enable_recovery"] = "1"
    jobs = [
        {"name": "wide", "command": gate("a"), "gpus": 3},
        {"command": "true", "after_any": "wide"},
    ]
    launcher = cluster.start(jobs)
    herd.await_start("a")
    os.kill(cluster.ranks()[-1], signal.SIGKILL)
    out, err = launcher.communicate()
    wide, other = json.JSONDecoder().raw_decode(out)[0]["jobs"]
    assert (wide["state"], other["state"]) == ("lost", "succeeded") and "without it" in err


@pytest.mark.parametrize("cluster", ["openmpi"], indirect=True)
def test_no_rank_leaves_before_the_jobs_of_all_have_had_their_grace(cluster, herd):
    script = f"trap 'sleep 5; touch saved; exit 1' TERM; {gate('a')}"
    launcher = cluster.start([{"command": script, "gpus": 3, "grace": "1m"}])
    herd.await_start("a")
    os.kill(cluster.ranks()[0], signal.SIGUSR1)
    launcher.communicate()
    assert (herd / "saved").exists()
    cluster.expect_nothing_left()


def test_resume_is_refused_once_a_file_has_changed_that_a_script_may_have_read(cluster, herd):
    (herd / "data").mkdir()
    herd.write("data/1.txt", "old")
    jobs = [{"command": ["sh", herd.write("work.sh", "cat data/$1.txt"), "1"]}]
    cluster.run(jobs)
    assert cluster.run(jobs, "--resume")[0]["resumed"]
    time.sleep(0.05)
    herd.write("data/1.txt", "new")
    launcher = cluster.start(jobs, "--resume")
    assert "data/1.txt has changed since" in launcher.communicate()[1]
    assert cluster.run(jobs, "--resume", "--assume-old", "data")[0]["resumed"]
