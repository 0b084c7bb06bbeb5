"""Commands on the cards of the fake drivers."""

import os

from fake_machine import card, opencl_gpu
from herd import GIB, gate, until

SHOW = ["--", "sh", "-c", "echo $GPUHERD_DEVICES $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"]


def test_a_command_gets_the_fastest_card_by_its_index_in_pci_order(herd, machine):
    machine.update(card(9, sms=99), card(1), card(5))
    assert herd.call("run", *SHOW).stdout == "0000:09:00.0 2 PCI_BUS_ID\n"
    assert herd.call("run", "--gpus", "0", *SHOW).stdout == "PCI_BUS_ID\n"


def test_a_command_stays_inside_its_submitters_mask(herd, machine):
    machine.update(card(9, sms=99), card(1), card(5))
    herd.call("status")
    # Without CUDA_DEVICE_ORDER, 1 is the second fastest.
    mask = {"CUDA_VISIBLE_DEVICES": "1"}
    assert herd.call("run", *SHOW, env=mask).stdout == "0000:01:00.0 0 PCI_BUS_ID\n"
    assert "mask" in herd.call("run", "--devices", "09:00.0", *SHOW, env=mask, code=2).stderr
    assert "mask" in herd.call("run", *SHOW, env={"CUDA_VISIBLE_DEVICES": ""}, code=2).stderr
    herd.call("stop")
    assert (
        herd.call("run", *SHOW, env={"CUDA_VISIBLE_DEVICES": "2"}).stdout
        == "0000:05:00.0 1 PCI_BUS_ID\n"
    )


def test_an_amd_card_gets_masks_that_agree_and_that_ray_accepts(herd, machine):
    machine.update(opencl={"devices": [opencl_gpu(0x1002), opencl_gpu(0x1002)]})
    variables = herd.call("run", "--devices", "gpu1", "--", "env").stdout.splitlines()
    assert [line for line in variables if "VISIBLE_DEVICES" in line] == [
        "ROCR_VISIBLE_DEVICES=1",
        "HIP_VISIBLE_DEVICES=0",
    ]


def test_a_job_waits_for_a_foreign_program_but_not_for_a_display(herd, machine):
    machine.update(card(0x3B, compute=[[os.getpid(), 21 * GIB]], graphics=[[1, GIB]]))
    large, alone = herd.submit("true", "--memory", "82GiB"), herd.submit("true")
    herd.call("run", "--memory", "70GiB", "--", "true")
    assert herd.job(large)["reason"].startswith("needs 82 GiB; 0000:3b:00.0 has 74 GiB free")
    assert f"pid {os.getpid()}" in herd.job(alone)["reason"]
    machine.cards[0]["compute"] = []
    machine.update()
    herd.wait(large, alone)


def test_peak_memory_is_recorded_and_trespass_flagged(herd, machine):
    machine.update(card(1), card(2))
    job = herd.submit(gate("a"), "--memory", "10GiB", "--devices", "0")
    pid = herd.await_start("a")
    machine.cards[0]["compute"], machine.cards[1]["compute"] = [[pid, 12 * GIB]], [[pid, GIB]]
    machine.update()
    until(lambda: len(herd.job(job)["warnings"]) == 2)
    herd.open_gate("a")
    (report,) = herd.wait(job)
    assert report["peak_memory_bytes"] == 12 * GIB
    assert report["warnings"] == [
        "exceeded its claim of 10 GiB: it used 12 GiB",
        "used 0000:02:00.0, which it was not given",
    ]


def test_without_nvml_the_reservations_count(herd, machine):
    machine.update(card(1, compute=[[os.getpid(), 90 * GIB]]), nvml={"error": 9})
    for name in "abc":
        herd.submit(gate(name), "--memory", "40GiB")
    herd.await_start("b")
    assert herd.job(3)["reason"] == "needs 40 GiB; 0000:01:00.0 has 16 GiB free"


def test_several_gpus_are_those_joined_by_nvlink(herd, machine):
    machine.update(card(1), card(2, bridge=1), card(3), card(4, bridge=1))
    assert herd.call("run", "--gpus", "2", *SHOW).stdout.split()[1] == "1,3"


def test_queued_jobs_find_their_card_again_or_say_that_it_is_gone(herd, machine):
    machine.update(card(1), card(2))
    herd.call("pause")
    moved, gone = (herd.submit("true", "--devices", index) for index in (0, 1))
    herd.call("stop")
    machine.cards[0]["bus"] = 7
    del machine.cards[1]
    machine.update()
    herd.call("resume")
    assert herd.wait(moved)[0]["devices"] == ["0000:07:00.0"]
    assert "GPU-12121212" in herd.job(gone)["reason"] and "is gone" in herd.job(gone)["reason"]


def test_jobs_on_buffers_stay_inside_their_clients_mask(herd, machine):
    machine.update(card(1))
    herd.call("status")
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert "mask" in herd.call(program="example-square-roots", env=hidden, code=1).stderr
