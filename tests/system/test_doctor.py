import ctypes
import json
import os
import signal
import socket
import struct

import pytest

from campus import add_piped_host
from fake_machine import card
from herd import gate


def findings(herd, *options, code=0, **more):
    report = herd.json("doctor", *options, code=code, **more)
    assert report["can_work"] == (code == 0)
    return {(f["host"], f["check"]) if f["host"] else f["check"]: f for f in report["findings"]}


@pytest.mark.on_every_machine
@pytest.mark.runs_kernels
def test_a_machine_that_works_passes_and_keeps_no_job(herd):
    found = findings(herd, "--long")
    devices = [device["id"] for device in herd.devices()]
    assert all("gives exact results" in found[device]["text"] for device in devices)
    if len(devices) > 1:
        assert "halos arrive intact among 2 devices" in found[" and ".join(devices[:2])]["text"]
        assert "it is exact" in found["split kernel"]["text"]
    assert found["packed sweep"]["state"] == found["commands"]["state"] == "ok"
    assert herd.jobs("status") == []
    text = json.dumps(list(found.values()))
    assert str(herd.folder) not in text and socket.gethostname() not in text.split()


@pytest.mark.runs_kernels
def test_a_busy_device_is_left_alone_and_a_host_is_visited(herd):
    herd.submit(gate("a"), "--gpus", 3)
    herd.await_start("a")
    far = add_piped_host(herd, "secret-name", POCL_DEVICES="basic basic basic basic")
    try:
        found = findings(herd)
        assert found[herd.devices()[0]["id"]]["text"] == "not tried, as it is busy"
        assert found["secret-name", "state folder"]["text"].startswith(far["GPUHERD_HOME"])
        assert "secret" not in herd.call("doctor", "--long").stdout
    finally:
        herd.call("stop", "--cancel")
        herd.call("stop", "--cancel", env=far)


def test_the_long_report_has_no_part_of_a_folder_with_spaces(herd):
    home = {"GPUHERD_HOME": str(herd / "my secret project")}
    try:
        assert "secret" in herd.call("doctor", env=home, code=None).stdout
        assert "secret" not in herd.call("doctor", "--long", env=home, code=None).stdout
    finally:
        herd.call("stop", env=home)


def test_it_says_what_an_nvidia_machine_lacks(herd, machine):
    machine.update(card(1), card(2, persistence=0), nvml={"version": "550.54.14"})
    found = findings(herd, "--long", code=1)
    assert found["driver"]["text"].startswith("NVIDIA 550.54.14, for CUDA up to")
    assert "it is off on 1 card" in found["persistence mode"]["text"]
    assert "it needs driver 570" in found["suspension"]["text"]
    assert found["MPS"]["state"] == "note"
    # The fake driver makes no contexts.
    assert found["0000:01:00.0"]["state"] == "fault"
    assert found["packed sweep"]["text"].startswith("not tried")
    assert found["ranks"]["text"] == "each of 2 sees just a card of its own"


def test_a_mask_and_a_paused_queue_are_named(herd, machine):
    machine.update(card(1), card(2))
    herd.call("pause")
    found = findings(herd, env={"CUDA_VISIBLE_DEVICES": "1"})
    assert found["mask"]["text"].startswith("CUDA_VISIBLE_DEVICES=1 hides 1 of 2 GPUs")
    assert "gpuherd resume" in found["queue"]["text"]
    assert findings(herd, env={"CUDA_VISIBLE_DEVICES": ""}, code=1)["mask"]["state"] == "fault"


def test_a_broken_driver_and_a_dead_arbiter_are_faults(herd, machine):
    machine.update(card(1), cuda={"error": 803})
    (herd / "arbiter").mkdir(exist_ok=True)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(herd / "arbiter/socket"))
    found = findings(herd, code=1, env={"GPUHERD_ARBITER": str(herd / "arbiter")})
    assert found["arbiter"]["state"] == "fault" and "is down" in found["arbiter"]["text"]
    assert "fault  driver" in herd.call("doctor", code=1).stdout


def forbid_pidfds():
    """A seccomp filter that answers pidfd_open as Linux 4.18 does."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 434), (6, 0, 0, 0x50000 | 38), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(38, 1, 0, 0, 0) == 0
    assert prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0


def test_a_kernel_that_is_too_old_is_named_in_one_line(herd):
    for command in (["status"], ["devices"], ["run", "--", "true"]):
        (line,) = herd.call(*command, code=2, preexec_fn=forbid_pidfds).stderr.splitlines()
        assert "needs Linux 5.3 or later" in line
    assert findings(herd, code=1, preexec_fn=forbid_pidfds)["system"]["state"] == "fault"


def test_a_machine_without_a_device_to_use_fails(herd, machine):
    machine.update(card(1))
    herd.call("status")
    machine.cards[0] = card(2)
    machine.update()
    found = findings(herd, code=1, env={"POCL_DEVICES": "none"})
    assert "the dispatcher does not use it" in found["0000:02:00.0"]["text"]
    assert found["devices"]["state"] == "fault"


def test_a_dispatcher_that_is_stopped_is_a_fault(herd):
    herd.configure(probe_timeout="5s")
    dispatcher = herd.pid()
    os.kill(dispatcher, signal.SIGSTOP)
    try:
        assert "does not answer" in findings(herd, code=1)["queue"]["text"]
    finally:
        os.kill(dispatcher, signal.SIGCONT)
