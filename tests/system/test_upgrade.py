"""What happens when a dispatcher meets another version, and how one takes over from the other."""

import os
import socket
from pathlib import Path

import numpy as np
import pytest

from herd import BUILD, SOURCE, gate, sqrt_job
from wire import connect, frame, receive, socket_of

HELLO, SELECT, STOP = 0, 3, 11
WELCOME, REFUSED, STOPPED = 0, 1, 7

PROJECT = f"""cmake_minimum_required(VERSION 3.22)
project(user CXX)
find_package(gpuherd REQUIRED)
add_executable(queue {SOURCE}/examples/queue.cpp)
target_link_libraries(queue gpuherd::client)
"""


def stored_facts(status):
    for job in status["jobs"]:
        if job["state"] == "running":
            del job["seconds"]
    return [{**job, "reason": job["state"] == "queued" or job["reason"]} for job in status["jobs"]]


@pytest.mark.runs_kernels
def test_the_manuals_program_builds_against_the_installed_library(herd):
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


def test_a_dispatcher_of_another_version_gets_no_job_and_can_be_stopped(herd):
    with socket.socket(socket.AF_UNIX) as listener:
        with socket_of(herd) as path:
            listener.bind(path)
        listener.listen()

        def greet(protocol):
            peer = listener.accept()[0]
            assert receive(peer)[0] == HELLO
            peer.send(frame(WELCOME, protocol, "0.0.1"))
            return peer

        for protocol in (1, 99):
            client = herd.start("submit", "--", "true")
            with greet(protocol) as peer:
                assert receive(peer) == b""
            advice = client.communicate()[1]
            assert client.returncode == 2
            assert "dispatcher is gpuherd 0.0.1" in advice and "`gpuherd stop`" in advice

        client = herd.start("stop")
        with greet(1) as peer:
            assert receive(peer)[0] == STOP
            peer.send(frame(STOPPED))
        assert client.communicate()[0] == "the dispatcher has stopped\n"
    assert herd.submit("true") == 1


def test_a_client_of_another_version_can_only_stop_the_dispatcher(herd):
    herd.pid()
    for request, answer in [(frame(SELECT, [], 0), REFUSED), (frame(STOP, 0), STOPPED)]:
        with connect(herd) as client:
            client.send(frame(HELLO, 1, ([],)))
            assert receive(client)[0] == WELCOME
            client.send(request)
            reply = receive(client)
            assert reply[0] == answer and (answer == STOPPED or b"`gpuherd stop`" in reply)


@pytest.mark.runs_kernels
def test_an_earlier_releases_queue_and_commands_carry_on(herd):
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
    assert "`gpuherd stop`" in herd.call("status", **old, code=2).stderr
    herd.call("cancel", 6)
    for name in "ab":
        herd.open_gate(name)
    ends = [job["exit_code"] or job["state"] for job in herd.wait("4-8", code=1)]
    assert ends == [5, 5, "cancelled", "succeeded", "succeeded"]
    assert sorted((herd / "runs").read_text().split()) == ["a", "b", "c"]
    assert herd.call("logs", 7).stdout == "kept\n" and np.load(herd / "z.npy")[16] == 2
    assert [job["id"] for job in herd.json("retry", 2)["jobs"]] == [2, 3]
    assert herd.call("stop", **old).stdout.startswith("the dispatcher has stopped")
