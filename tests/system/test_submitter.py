"""A job's devices and limits are its submitter's, whoever started the dispatcher."""

import os
import signal

import pytest

from fake_machine import card
from herd import BUILD, sqrt_job

SHOW = [
    "sh",
    "-c",
    "echo $(ulimit -Ss) $(ulimit -St) $(ulimit -Hn) $(nice) $(taskset -pc $$ | cut -d: -f2)",
]


def test_limits_niceness_and_cpus_are_the_submitters(herd):
    first, last = (str(pick(os.sched_getaffinity(0))) for pick in (min, max))
    herd.call(
        "-c",
        first,
        "prlimit",
        "--stack=1048576:",
        "--cpu=100:",
        "gpuherd",
        "status",
        program="taskset",
    )
    confined = ["nice", "-n", "7", "taskset", "-c", last, "prlimit", "--nofile=99:99", "--cpu=50:"]
    for program, *words in (confined, ["env"]):
        result = herd.call(*words, "gpuherd", "run", "--", *SHOW, program=program)
        assert (result.stdout, result.stderr) == (
            herd.call(*words, *SHOW, program=program).stdout,
            "",
        )


def test_what_the_system_forbids_is_said(herd):
    as_user = ["setpriv", "--bounding-set=-sys_nice,-sys_resource"] if os.geteuid() == 0 else []
    herd.call(
        "-n",
        5,
        "prlimit",
        "--nofile=200",
        "--nice=0",
        *as_user,
        "gpuherd",
        "status",
        program="nice",
    )
    said = herd.call("--nice=0", "gpuherd", "run", "--", "true", program="prlimit").stderr
    assert "did not get its submitter's niceness, ulimit -n" in said


def test_the_first_callers_mask_does_not_stick_and_renumbers_nothing(herd, machine):
    machine.update(card(1), card(2), card(3))
    mask = {"CUDA_VISIBLE_DEVICES": "2"}
    show = ["--", "printenv", "GPUHERD_DEVICES"]
    assert herd.call("run", *show, env=mask).stdout == "0000:03:00.0\n"
    assert herd.call("run", "--devices", 0, *show).stdout == "0000:01:00.0\n"
    assert herd.call("run", "--devices", 2, *show, env=mask).stdout == "0000:03:00.0\n"
    masked = herd.json("devices", env=mask)["devices"][0]
    assert (masked["index"], masked["fastest"]) == (2, True)
    rank = {**mask, "MPI_LOCALRANKID": "0"}
    assert herd.call("bind", "--devices", 2, *show, env=rank).stdout == "0000:03:00.0\n"


def test_a_first_caller_without_gpus_gets_the_cpu_and_later_ones_do_not(herd, machine):
    machine.update(card(1))
    (job,) = herd.run(sqrt_job(count=1), env={"CUDA_VISIBLE_DEVICES": ""})
    assert job["devices"][0].startswith("cpu")
    jobs = herd.run(*[{"command": "sleep 0.1"}] * 3)
    assert [job["devices"] for job in jobs] == [["0000:01:00.0"]] * 3


def test_each_batch_job_has_a_queue_of_its_own(herd):
    folders = set()
    for job in [{}, {"PBS_JOBID": "1.pbs"}, *({"LSB_JOBID": "1", "LSB_JOBINDEX": n} for n in "12")]:
        env = {"GPUHERD_HOME": "", "XDG_STATE_HOME": str(herd / "state"), **job}
        folders.add(herd.json("status", env=env)["dispatcher"]["folder"])
        herd.call("stop", env=env)
    assert len(folders) == 4


def test_a_caller_in_another_device_cgroup_is_refused(herd):
    herd.env["LD_PRELOAD"] = str(BUILD / "fakes/libfake_device_cgroup.so")
    herd.env["ASAN_OPTIONS"] = herd.env.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    first, second = ({"FAKE_DENIED_NODE": f"/dev/nvidia{n}"} for n in (0, 1))
    herd.call("run", "--", "true", env=first)
    for other in (second, {}):
        assert "device cgroup" in herd.call("submit", "--", "true", env=other, code=2).stderr
    assert len(herd.json("status", env=second)["jobs"]) == 1


@pytest.mark.parametrize("when", ["connecting", "waiting"])
def test_a_client_says_that_the_dispatcher_does_not_answer(herd, when):
    pid = herd.pid()
    if when == "waiting":
        client = herd.start("run", "--", "sh", "-c", f"kill -STOP {pid}")
    else:
        os.kill(pid, signal.SIGSTOP)
        client = herd.start("wait")
    said = client.stderr.readline()
    os.kill(pid, signal.SIGCONT)
    assert f"(pid {pid}) does not answer" in said and client.wait() == 0
