"""Programs and queues of an earlier release."""

import os
from pathlib import Path

import numpy as np
import pytest

from herd import BUILD, SOURCE, gate, sqrt_job

PROJECT = f"""cmake_minimum_required(VERSION 3.22)
project(user CXX)
find_package(gpuherd 0.1 REQUIRED)
add_executable(first {SOURCE}/tests/system/first_release_program.cpp)
target_link_libraries(first gpuherd::client gpuherd::binding)
add_executable(queue {SOURCE}/examples/queue.cpp)
target_link_libraries(queue gpuherd::client)
"""


def stored_facts(status):
    for job in status["jobs"]:
        if job["state"] == "running":
            del job["seconds"]
    return [{**job, "reason": job["state"] == "queued" or job["reason"]} for job in status["jobs"]]


@pytest.mark.runs_kernels
def test_programs_of_the_first_release_and_of_the_manual_build_and_run(herd):
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("needs the build folder")
    herd.call("--install", BUILD, "--prefix", herd / "prefix", program="cmake")
    (herd / "CMakeLists.txt").write_text(PROJECT)
    herd.call("-GNinja", "-B", "user", f"-DCMAKE_PREFIX_PATH={herd / 'prefix'}", program="cmake")
    herd.call("--build", "user", program="cmake")
    jobs = herd.job_file([{"name": "good", "command": "true"}, {"name": "bad", "command": "false"}])
    assert herd.call(jobs, program=herd / "user/queue", code=1).stdout.splitlines() == [
        "1 good succeeded",
        "2 bad failed",
    ]
    assert herd.call(jobs, program=herd / "user/first").stdout == "3 1 cpu0\n"


@pytest.mark.runs_kernels
def test_an_earlier_releases_queue_commands_and_clients_carry_on(herd):
    if "GPUHERD_TEST_RELEASE" not in os.environ:
        pytest.skip("set GPUHERD_TEST_RELEASE to the build folder of an earlier release")
    programs = Path(os.environ["GPUHERD_TEST_RELEASE"]) / "bin"
    old = {"program": programs / "gpuherd"}
    herd.run(sqrt_job(count=17), {"command": "echo oh; exit 3", "retries": 1}, code=1, **old)
    herd.submit("true", "--after", 2, **old)
    for name in "abc":
        herd.submit(f"echo {name} >> runs; {gate(name)}; exit 5", **old)
        herd.await_start(name)
    herd.submit("echo $KEPT", env={"KEPT": "kept"}, **old)
    herd.call(
        "submit", "--after", 7, herd.job_file([sqrt_job(input="y.npy", output="z.npy")]), **old
    )
    before = stored_facts(herd.json("status", **old))
    herd.call("stop")

    for job, earlier in zip(stored_facts(herd.json("status")), before, strict=True):
        assert {key: job[key] for key in earlier} == earlier
    assert stored_facts(herd.json("status", **old)) == before
    herd.call("cancel", 6, **old)
    for name in "ab":
        herd.open_gate(name)
    ends = [job["exit_code"] or job["state"] for job in herd.wait("4-8", code=1)]
    assert ends == [5, 5, "cancelled", "succeeded", "succeeded"]
    assert sorted((herd / "runs").read_text().split()) == ["a", "b", "c"]
    assert herd.call("logs", 7, **old).stdout == "kept\n" and np.load(herd / "z.npy")[16] == 2
    assert [job["id"] for job in herd.json("retry", 2, **old)["jobs"]] == [2, 3]
    assert herd.call("run", "--", "echo", "old", **old).stdout == "old\n"
