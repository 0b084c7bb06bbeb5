"""Jobs that use gpuherd themselves."""

import os

import pytest

from fake_machine import card
from herd import gate, sqrt_job, until


def drive(herd, script, *options, code=0):
    """Returns the output of a job that runs the script."""
    job = herd.submit(script, *options)
    herd.wait(job, code=code)
    return herd.call("logs", job).stdout


@pytest.mark.on_every_machine
def test_a_job_without_gpus_submits_runs_and_waits(herd):
    script = "gpuherd submit -- sh -c 'sleep 0.2; touch a' && gpuherd wait && test -e a"
    output = drive(herd, f"{script} && gpuherd run -- printenv GPUHERD_DEVICES", "--gpus", 0)
    assert output.splitlines()[-1] in herd.ids


def test_its_jobs_keep_to_the_first_submitters_mask(herd, machine):
    machine.update(card(1), card(2), card(3))
    herd.env["CUDA_VISIBLE_DEVICES"] = "1,2"
    inner = "gpuherd run --gpus 0 -- gpuherd run --gpus 2 -- printenv GPUHERD_DEVICES"
    assert drive(herd, inner, "--gpus", 0) == "0000:02:00.0,0000:03:00.0\n"
    own = "CUDA_VISIBLE_DEVICES=2 gpuherd run -- printenv GPUHERD_DEVICES"
    assert drive(herd, own, "--gpus", 0) == "0000:03:00.0\n"


@pytest.mark.on_every_machine
def test_more_drivers_than_cores_all_finish(herd):
    count = len(os.sched_getaffinity(0)) + 2
    command = "gpuherd submit --gpus 0 -- touch {i} && gpuherd wait && test -e {i}"
    jobs = herd.run({"command": command, "gpus": 0, "sweep": {"i": {"from": 1, "to": count}}})
    assert [job["state"] for job in jobs] == ["succeeded"] * count


def test_a_bare_wait_leaves_out_what_follows_the_caller(herd):
    jobs = herd.run({"name": "a", "command": "gpuherd wait"}, {"command": "true", "after": "a"})
    assert [job["state"] for job in jobs] == ["succeeded"] * 2


@pytest.mark.parametrize(
    "script, message",
    [
        ("gpuherd wait $GPUHERD_JOB_ID", "wait for itself"),
        ("gpuherd run --after $GPUHERD_JOB_ID -- true", "cannot end before it does"),
        ("gpuherd run -- true", "needs what it holds"),
        ("echo true | gpuherd run --lines -", "needs what it holds"),
        ("gpuherd submit -- true; gpuherd wait", "needs what it holds"),
        ("gpuherd run --gpus 0 -- gpuherd run -- true", "needs what it holds"),
    ],
)
def test_a_wait_that_could_never_end_is_refused(herd, script, message):
    herd.configure(devices=["cpu0"])
    assert message in drive(herd, script, code=1)


def test_of_two_jobs_that_wait_for_each_other_one_is_refused(herd):
    herd.submit(f"{gate('a')}; gpuherd wait 2")
    herd.submit("touch a; gpuherd wait 1")
    herd.wait("1-2", code=1)
    assert sorted(job["exit_code"] for job in herd.json("status")["jobs"]) == [1, 2]


def test_a_large_job_does_not_claim_the_card_that_a_waiting_jobs_child_needs(herd):
    herd.submit(f"{gate('a')}; gpuherd run -- true")
    herd.await_start("a")
    herd.submit("touch large", "--gpus", 3)
    herd.open_gate("a")
    until((herd / "large").exists)
    assert herd.job(1)["state"] == "succeeded"


def test_jobs_that_hold_all_cards_between_them_do_not_wait_for_ever(herd):
    all_started = "touch {i}; until [ -e 1 -a -e 2 -a -e 3 ]; do sleep 0.02; done"
    jobs = herd.run(
        {"command": f"{all_started}; gpuherd run -- true", "sweep": {"i": [1, 2, 3]}}, code=1
    )
    assert sorted(job["exit_code"] for job in jobs) == [0, 0, 2]


@pytest.mark.runs_kernels
def test_a_job_that_holds_all_devices_runs_a_kernel_job_on_them(herd):
    herd.job_file([sqrt_job(count=1000)])
    herd.call("run", "--gpus", 3, "--", "gpuherd", "run", "jobs.json")
    assert (herd / "y.npy").exists()


@pytest.mark.runs_kernels
def test_a_kernel_job_keeps_its_callers_devices_over_a_restart(herd):
    herd.job_file([sqrt_job(count=1000, held=True)])
    herd.submit(
        f"gpuherd submit jobs.json; {gate('a')}; gpuherd release 2; gpuherd wait 2", "--gpus", 3
    )
    herd.await_start("a")
    herd.kill_dispatcher()
    herd.pid()
    herd.open_gate("a")
    herd.wait(1, 2)
