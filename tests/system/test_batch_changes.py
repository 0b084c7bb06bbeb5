"""What a batch does about changes: to its jobs, to their files, and to the time that is left."""

import signal
import time

import numpy as np
import pytest

from herd import GPUHERD, gate, proc_status, sqrt_job, until


def test_a_job_of_a_batch_is_updated_and_retried(batch, herd):
    batch.start(
        {"name": "first", "command": "test -e mended"},
        {"command": "true", "after": "first"},
        {"command": gate("a"), "gpus": 3},
        {"command": "true"},
    )
    batch.await_states("failed", "skipped", "running", "queued")
    assert batch.call("update", 4, "--priority", 5).stdout == "updated 1 job\n"
    assert batch.jobs("show", 4)[0]["request"]["priority"] == 5
    assert "--resume" in batch.call("update", 4, "--env", "A=b", code=2).stderr
    (herd / "mended").touch()
    assert batch.call("retry", "--failed").stdout == "queued again 2 jobs\n"
    batch.await_states("queued", "queued", "running", "queued")
    herd.open_gate("a")
    assert batch.rank.wait() == 0
    first, *_, urgent = batch.jobs("status")
    assert first["attempts"] == 2 and urgent["started_at"] <= first["started_at"]


def test_an_added_sweep_gets_its_submitters_variables_also_after_a_resume(batch, herd):
    keeper = {"command": gate("a")}
    batch.start(keeper)
    script = "echo $SEED > got{i}"
    batch.call("submit", "--held", "--sweep", "i=1..2", "--", "sh", "-c", script, env={"SEED": "7"})
    batch.call("release", 2)
    batch.call("wait", 2)
    batch.rank.terminate()
    batch.rank.wait()
    batch.start(keeper, resume=True)
    batch.await_states("running", "succeeded", "queued")
    batch.call("submit", "--", "sh", "-c", "echo ${SEED:-none} > other")
    batch.call("release", 3)
    batch.call("wait", 3, 4)
    seen = [(herd / name).read_text() for name in ("got1", "got2", "other")]
    assert seen == ["7\n", "7\n", "none\n"]


def test_the_failure_of_a_job_that_a_job_has_submitted_shows_in_the_exit_status(batch, herd):
    inner = [str(GPUHERD), "submit", "--name", "inner", "--", "sh", "-c", "touch ran; exit 1"]
    result = herd.call("cluster", herd.job_file([{"command": inner, "gpus": 0}]), code=1)
    assert (herd / "ran").exists() and "inner" in result.stderr


def test_resume_runs_a_job_again_until_what_it_has_submitted_has_succeeded(batch, herd):
    inner = f"echo >> runs; {GPUHERD} submit --gpus 0 -- sh -c 'sleep 0.2; test -e mended'"
    jobs = herd.job_file([{"command": inner, "gpus": 0}, {"command": "echo >> plain"}])
    herd.call("cluster", jobs, code=1)
    (herd / "mended").touch()
    for _ in range(2):
        herd.call("cluster", "--resume", jobs)
    assert [(herd / name).read_text() for name in ("runs", "plain")] == ["\n\n", "\n"]


@pytest.mark.runs_kernels
def test_resume_runs_a_job_again_whose_script_or_input_has_changed(batch, herd):
    herd.write("make.sh", "echo old > made")
    herd.write("same.sh", "echo more >> same")
    np.save(herd / "x.npy", np.full(9, 16.0))
    jobs = [{"command": "sh make.sh"}, {"command": "sh same.sh"}, sqrt_job()]
    batch.run(*jobs)
    herd.write("make.sh", "echo new > made")
    (herd / "same.sh").touch()
    np.save(herd / "x.npy", np.full(9, 81.0))
    assert [job["resumed"] for job in batch.run(*jobs)] == [False, True, False]
    assert (herd / "made").read_text() == "new\n" and np.load(herd / "y.npy")[0] == 9
    assert all(job["resumed"] for job in batch.run(*jobs))


def test_resume_keeps_a_users_cancel_of_a_job_of_the_file(batch, herd):
    jobs = [{"command": gate("a")}, {"command": "touch unwanted", "held": True}]
    batch.start(*jobs)
    batch.call("cancel", 2)
    batch.rank.terminate()
    batch.rank.wait()
    herd.open_gate("a")
    assert [job["state"] for job in batch.run(*jobs)] == ["succeeded", "cancelled"]
    assert not (herd / "unwanted").exists()


def test_slurms_warning_reaches_a_job_as_its_grace(batch, herd):
    script = f"trap 'sleep 0.5; touch saved; exit 1' TERM; {gate('a')}"
    batch.start({"command": script, "grace": "1m"})
    herd.await_start("a")
    batch.rank.send_signal(signal.SIGUSR1)
    assert batch.rank.wait() == 128 + signal.SIGUSR1 and (herd / "saved").exists()


def test_a_job_starts_only_if_its_timeout_fits_the_time_left(batch, herd):
    herd.env.update(SLURM_JOB_ID="7", SLURM_JOB_END_TIME=str(int(time.time()) + 1800))
    batch.start(
        {"command": "touch long", "timeout": "1h"},
        {"command": gate("a"), "timeout": "10m"},
        {"command": "true"},
    )
    batch.await_states("queued", "running", "succeeded")
    until(lambda: "left" in (batch.jobs("status", 1)[0]["reason"] or ""))
    herd.open_gate("a")
    _, err = batch.rank.communicate()
    assert batch.rank.returncode == 1 and "--resume" in err and not (herd / "long").exists()


def test_a_job_takes_its_node_for_all_of_the_allocation(batch, herd):
    herd.env.update(SLURM_JOB_NODELIST="n[1-4]", SLURM_NNODES="4", SLURMD_NODENAME="n3")
    batch.run({"command": "echo $SLURM_JOB_NODELIST $SLURM_NNODES > seen"})
    assert (herd / "seen").read_text() == "n3 1\n"


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("cd sub && sh t.sh", "sub/t.sh"),
        ("sh $PWD/t.sh > out", "t.sh"),
        ("sh 'my t.sh'", "my t.sh"),
        ("python3 -m sub.mod", "sub/mod.py"),
    ],
)
def test_resume_finds_the_script_in_a_command_as_people_write_it(batch, herd, command, script):
    (herd / "sub").mkdir()
    herd.write(script, "# one")
    batch.run({"command": command})
    assert batch.run({"command": command})[0]["resumed"]
    herd.write(script, "# two")
    assert not batch.run({"command": command})[0]["resumed"]


def test_a_job_that_is_changed_and_changed_back_runs_again(batch, herd):
    for rate in (1, 2, 1):
        batch.run({"name": "train", "command": f"echo {rate} > model"})
        assert (herd / "model").read_text() == f"{rate}\n"


def test_a_config_that_is_edited_while_its_job_runs_counts_as_changed(batch, herd):
    herd.write("run.yaml", "1")
    job = {"command": f"cat run.yaml; {gate('a')}"}
    batch.start(job)
    herd.await_start("a")
    herd.write("run.yaml", "2")
    herd.open_gate("a")
    assert batch.rank.wait() == 0 and not batch.run(job)[0]["resumed"]


def test_a_rank_sleeps_while_nothing_happens(batch, herd):
    batch.start({"command": gate("a")})
    herd.await_start("a")

    def sleeps():
        return int(proc_status(batch.rank.pid, "voluntary_ctxt_switches"))

    before = sleeps()
    until(lambda: sleeps() > before + 150, seconds=30)
