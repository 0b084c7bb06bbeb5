"""Drivers that fail or hang at first, and limits that the machine sets."""

import subprocess

import pytest

from fake_machine import amd_gpu, card, mig_instance, take_memory
from herd import GIB, GPUHERD, gate, is_alive, until

PYTORCH = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total "
    "capacity of 79.19 GiB. "
    + "".join(f"Process {pid} has 6.02 GiB memory in use. " for pid in range(4000, 4015))
    + "See the documentation for more."
)


@pytest.mark.parametrize("fault", [{"error": 802}, {"fault": "hang"}])
def test_a_driver_that_failed_is_asked_again_for_the_next_job(herd, machine, fault):
    herd.configure(probe_timeout="1s")
    machine.update(card(1), cuda=fault)
    assert "the dispatcher has no devices" in herd.call("submit", "--", "true", code=2).stderr
    machine.drivers["cuda"] = {"cards": machine.cards}
    machine.update()
    assert herd.jobs("run", "--", "true")[0]["devices"] == ["0000:01:00.0"]


@pytest.mark.parametrize("by_hand", [False, True])
def test_stored_jobs_start_by_themselves_once_the_driver_answers(herd, machine, by_hand):
    machine.update(card(1))
    herd.submit(gate("a"), "--gpus", 0)
    running = herd.await_start("a")
    herd.call("pause")
    herd.submit("touch ran")
    herd.call("stop")
    machine.update(cuda={"error": 802})
    server = herd.start("serve") if by_hand else None
    until(lambda: not by_hand or (herd.home / "socket").exists())
    herd.call("resume")
    assert herd.devices() == []

    machine.update(cuda={"error": 0})
    herd.await_files("ran")
    assert is_alive(running) and (not by_hand or herd.pid() == server.pid)
    herd.open_gate("a")
    herd.wait("1-2")


def test_no_card_counts_as_free_until_nvml_has_answered(herd, machine):
    machine.update(card(1), nvml={"fault": "crash"})
    job = herd.submit("touch ran")
    herd.call("run", "--gpus", 0, "--", "true")
    until(lambda: "the monitor was killed" in (herd.home / "dispatcher.log").read_text())
    assert herd.job(job)["reason"] == "NVML has not answered yet"
    machine.update(nvml={"fault": ""})
    herd.await_files("ran")


def test_the_arbiter_waits_for_nvml_too(lab):
    lab.fake.update(nvml={"fault": "crash"})
    user, *_ = lab.open(1)
    user.env["FAKE_MACHINE"] = str(user / "own.json")
    (user / "own.json").write_text((lab.folder / "machine.json").read_text().replace("crash", ""))
    user.await_reason(user.submit("touch ran"), "NVML has not answered")
    lab.fake.update(nvml={"fault": ""})
    user.await_files("ran")


def test_an_nvml_that_could_not_start_is_tried_again(herd, machine):
    machine.update(card(1, load=7), nvml={"error": 9})
    assert herd.devices()[0]["load_percent"] is None
    machine.update(nvml={"error": 0})
    until(lambda: herd.devices()[0]["load_percent"] == 7)


@pytest.mark.parametrize(
    "after",
    [
        "",
        "\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.",
        "\n  File launch.py, line 1, in run" * 200 + "\nChildFailedError:\n" + "=" * 60,
    ],
    ids=["neighbours", "hydra", "torchrun"],
)
def test_a_full_gpu_is_recognized_wherever_the_log_has_it(herd, after):
    herd.write("log", "step\n" * 50_000 + PYTORCH + after)
    (job,) = herd.run({"command": "cat log; exit 1"}, code=1)
    assert job["reason"] == "ran out of GPU memory: exited with code 1"


def test_several_gpus_are_never_mig_instances(herd, machine):
    machine.update(card(1, instances=[mig_instance(1, n) for n in range(3)]), card(2), card(3))
    assert herd.jobs("run", "--gpus", 2, "--", "true")[0]["devices"] == [
        "0000:02:00.0",
        "0000:03:00.0",
    ]
    assert "only one MIG instance" in herd.call("run", "--gpus", 3, "--", "true", code=2).stderr
    said = herd.call("bind", "--gpus", 2, "--", "true", env={"MPI_LOCALRANKID": "0"}, code=2).stderr
    assert "only one MIG instance" in said


def test_an_amd_card_goes_by_its_marketing_name(herd, machine):
    named = {**amd_gpu(3), 0x102B: "gfx908:sramecc+:xnack-", 0x4038: "AMD Instinct MI100"}
    machine.update(opencl={"devices": [amd_gpu(2), named]})
    for model in ("MI100", "gfx908"):
        assert herd.jobs("run", "--model", model, "--", "true")[0]["devices"] == ["0000:03:00.0"]


def start_dispatcher_after(herd, mounts):
    """In a mount namespace of its own, where that script has changed what /sys and /proc show."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    herd.start("--mount", "sh", "-ec", f"{mounts}; exec {GPUHERD} serve", program="unshare")
    until((herd.home / "socket").exists)
    herd.submit(f"{take_memory(2)}; {gate('a')}")
    herd.await_start("a")
    until(lambda: herd.job(1)["peak_memory_bytes"])


@pytest.mark.parametrize("version, code", [("570.86.10", 1), ("575.51.03", 1), ("580.65.06", 0)])
def test_suspend_refuses_where_the_driver_could_not_restore(herd, machine, version, code):
    machine.update(card(1), nvml={"version": version})
    cards = "/sys/bus/pci/drivers/nvidia/0000:0"
    start_dispatcher_after(
        herd, f"mount -t tmpfs none /sys/bus; mkdir -p {cards}1:00.0 {cards}2:00.0"
    )
    said = herd.call("suspend", 1, code=code).stderr
    assert ("only some of the machine's cards" in said) == bool(code)
    assert (herd / "contexts/calls").exists() != bool(code)


def test_suspend_heeds_the_memory_limit_of_cgroup_v1(herd, machine):
    machine.update(card(1))
    herd.write("cgroup", "5:cpu,cpuacct:/\n4:memory:/slurm/job\n0::/\n")
    group = "/sys/fs/cgroup/memory/slurm"
    start_dispatcher_after(
        herd,
        f"mount -t tmpfs none /sys/fs/cgroup; mkdir -p {group}/job; "
        f"echo {3 * GIB} > {group}/memory.limit_in_bytes; "
        f"echo total_rss {2 * GIB} > {group}/memory.stat; mount --bind cgroup /proc/$$/cgroup",
    )
    assert "the host has only 1 GiB free" in herd.call("suspend", 1, code=1).stderr


def test_a_card_that_answers_late_is_still_its_adopted_jobs(herd, machine):
    machine.update(card(1))
    herd.submit(gate("a"))
    herd.await_start("a")
    herd.submit("test -e a")
    herd.kill_dispatcher()
    machine.update(cuda={"error": 802})
    assert herd.devices() == []
    machine.update(cuda={"error": 0})
    until(lambda: [device["jobs"] for device in herd.devices()] == [[1]])
    herd.await_reason(2, "needs a device")
    herd.open_gate("a")
    herd.wait("1-2")
