"""Allocations of a real Slurm as hosts."""

import os

import pytest

from herd import gate, until

pytestmark = pytest.mark.slurm


def add(campus, *options, most=1, time="10m"):
    words = ["--slurm", "big", "--time", time, "--max", most, "--", *(options or ["--gres=gpu:2"])]
    return campus.call("hosts", "add", *words, code=None)


def allocations(campus):
    return campus.tool("squeue", "-h", "-o%A").split()


def test_allocations_come_by_demand_and_go_with_their_entry(campus):
    add(campus, "--gres=gpu:1", most=3)
    assert "an allocation has 1" in campus.call("submit", "--gpus=2", "--", "true", code=2).stderr
    assert "9m 45s for a job" in campus.call("submit", "--timeout=1h", "--", "true", code=2).stderr
    assert "only 3 can" in campus.call("submit", "--nodes=4", "--", "true", code=2).stderr
    campus.submit_sweep(f"mkdir $(hostname).$CUDA_VISIBLE_DEVICES; {gate('go')}", 2)
    until(lambda: len(list(campus.folder.glob("n?.?"))) == 2)
    names = {f"big/{number}" for number in allocations(campus)}
    campus.open_gate("go")
    assert {job["host"] for job in campus.wait()} == names and len(names) == 2
    campus.call("hosts", "remove", "big")
    until(lambda: campus.hosts() == {} and allocations(campus) == [])
    until(lambda: os.listdir(campus.home / "allocations") == [])


def test_refusals_have_their_reasons(campus):
    assert "partition" in add(campus, "-p", "none").stderr and campus.hosts() == {}
    add(campus, "--comment=$(touch made)")
    job = campus.submit("true")
    campus.await_reason(job, "Slurm has given it no GPU")
    assert not (campus / "made").exists()


def test_a_preempted_job_gets_its_grace_and_runs_again_without_a_retry(campus):
    add(campus)
    save = "trap 'sleep 0.3; touch saved; exit 0' TERM"
    job = campus.submit(f"[ -e saved ] && exit; {save}; {gate('go')}")
    campus.await_start("go")
    campus.tool("scancel", *allocations(campus))
    assert campus.wait(job)[0]["attempts"] == 2
    assert "its allocation has ended" in campus.call("show", job).stdout


def test_outcomes_are_found_after_the_dispatcher_and_the_allocation_have_gone(campus):
    add(campus)
    job = campus.submit(f"echo ran >> runs; {gate('go')}; echo end; echo 7 > $GPUHERD_RESULT")
    campus.await_start("go")
    campus.kill_dispatcher()
    campus.open_gate("go")
    number, node = campus.tool("squeue", "-h", "-o%A %N").split()
    inside = f"GPUHERD_HOME={campus.home}/allocations/{number}"
    # What ends at the same moment as its allocation may have been cut short.
    campus.tool("env", inside, "sh", "-c", "gpuherd wait && sleep 0.5", host=node)
    campus.tool("scancel", *allocations(campus))
    until(lambda: allocations(campus) == [])
    assert campus.wait(job)[0]["result"] == 7 and campus.call("logs", job).stdout == "end\n"
    assert (campus / "runs").read_text() == "ran\n"


def test_one_job_spans_ssh_and_slurm(campus):
    campus.call("hosts", "add", "n1")
    add(campus, "-p", "last", "--gres=gpu:2")
    ran = campus.call("run", "--nodes", 2, "--", "hostname")
    assert sorted(ran.stdout.splitlines()) == [f"[big/{allocations(campus)[0]}] n3", "[n1] n1"]


def test_the_users_own_allocation_gives_its_other_nodes(campus):
    script = "gpuherd hosts add --slurm own && gpuherd run --nodes 3 -- hostname > seen"
    words = ["--wait", "-N3", "--gres=gpu:2", "-o", "batch.log", "--wrap", script]
    campus.tool("sbatch", *words)
    assert sorted((campus / "seen").read_text().splitlines()) == [
        "[local] n1",
        "[own/n2] n2",
        "[own/n3] n3",
    ]
