"""What drivers show on desktops, shared servers and other vendors' machines, on the fake ones."""

import getpass
import shutil

import pytest

from fake_machine import (
    CL_NAME,
    CL_TYPE,
    amd_gpu,
    at_bus,
    card,
    mig_instance,
    opencl_gpu,
    two_sockets,
    words,
)
from herd import GIB, gate, sqrt_job, until

MIB = 1 << 20
INTEL, CL_UNIFIED_MEMORY = 0x8086, 0x1035
DEVICES = ["--", "printenv", "GPUHERD_DEVICES"]
RANK = {"MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "1"}


def other_program(herd, name):
    return herd.start(99, program=name, executable=shutil.which("sleep")).pid


def gpu_ids(herd, **options):
    return [d["id"] for d in herd.json("devices", **options)["devices"] if d["kind"] != "cpu"]


@pytest.mark.parametrize(
    "name, lists, size",
    [
        ("/usr/libexec/gnome-remote-desktop-daemon", ["compute", "graphics"], 500 * MIB),
        ("nvidia-cuda-mps-server", ["compute"], 27 * MIB),
    ],
)
def test_an_idle_service_leaves_a_card_free(herd, machine, name, lists, size):
    machine.update(card(1, **dict.fromkeys(lists, [[other_program(herd, name), size]])))
    herd.submit("touch done")
    herd.await_files("done")


def test_memory_without_a_process_only_takes_room(herd, machine):
    """As under WSL2, and on a GH200."""
    machine.update(card(1, unlisted=40 * GIB))
    large = herd.submit("true", "--memory", "60GiB")
    herd.submit("touch done")
    herd.await_files("done")
    assert "other programs hold 40 GiB" in herd.job(large)["reason"]


@pytest.mark.parametrize("case", ["usual", "MPS client", "GB10", "driver 535"])
def test_a_job_waits_for_a_program_and_names_it(herd, machine, case):
    pid = other_program(herd, "trainer")
    server = [other_program(herd, "nvidia-cuda-mps-server"), 27 * MIB]
    lists = (
        {"compute": [server], "mps": [[pid, GIB]]}
        if case == "MPS client"
        else {"compute": [server, [pid, GIB]]}
    )
    version = "535.86.10" if case == "driver 535" else "580.65.06"
    machine.update(card(1, integrated=int(case == "GB10"), **lists), nvml={"version": version})
    herd.submit("touch done")
    assert until(lambda: "in use" in (reason := herd.job(1)["reason"] or "") and reason) == (
        f"needs a device; 0000:01:00.0 is in use by {getpass.getuser()}'s trainer, pid {pid}; "
        "--memory lets a job share it"
    )
    machine.cards[0].update(compute=[], mps=[])
    machine.update()
    herd.await_files("done")


def test_an_empty_card_comes_before_one_that_is_full_but_not_in_use(herd, machine):
    machine.update(card(1, sms=99, unlisted=90 * GIB), card(2))
    assert herd.call("run", *DEVICES).stdout == "0000:02:00.0\n"


def test_a_renderer_at_work_uses_its_card(herd, machine):
    machine.update(card(1, graphics=[[other_program(herd, "render"), 20 * GIB]], load=100))
    assert "'s render, pid" in herd.job(herd.submit("true"))["reason"]


def test_a_setting_says_which_programs_do_not_count(herd, machine):
    herd.configure(ignored_programs=["jupyter*"])
    machine.update(card(1, compute=[[other_program(herd, "jupyter-lab"), 9 * GIB]]))
    herd.submit("touch done")
    herd.await_files("done")


def test_a_card_that_our_own_job_strays_onto_is_in_use(herd, machine):
    machine.update(card(1), card(2))
    herd.submit(gate("a"), "--devices", 1)
    machine.cards[0]["compute"] = [[herd.await_start("a"), GIB]]
    machine.update()
    until(lambda: herd.job(1)["warnings"])
    assert "in use by job 1" in herd.job(herd.submit("true"))["reason"]


@pytest.mark.parametrize("nvml_error", [0, 9])
def test_an_exclusive_card_takes_one_process(herd, machine, nvml_error):
    machine.update(card(1, mode=3), nvml={"error": nvml_error})
    herd.submit(gate("a"), "--memory", "1GiB")
    herd.await_start("a")
    herd.call("submit", herd.job_file([{"command": "true", "memory": "1GiB"}, sqrt_job(count=1)]))
    assert [herd.job(job)["reason"] for job in (2, 3)] == [
        "needs 1 GiB; 0000:01:00.0 runs 1 job in exclusive mode",
        "needs a device; 0000:01:00.0 is taken",
    ]


def test_an_exclusive_card_is_shared_through_mps(herd, machine):
    server = other_program(herd, "nvidia-cuda-mps-server")
    machine.update(card(1, mode=3, compute=[[server, 27 * MIB]]))
    for name in "ab":
        herd.submit(gate(name), "--memory", "1GiB")
    herd.await_files("a.started", "b.started")


def test_mig_instances_are_listed_with_the_whole_cards_beside_them(herd, machine):
    machine.update(card(1, instances=[mig_instance(1, n) for n in range(3)]), card(2))
    assert gpu_ids(herd) == [*(f"0000:01:00.0/{n}" for n in range(3)), "0000:02:00.0"]
    uuids = [device["uuid"] for device in herd.devices()]
    for index, uuid in enumerate(uuids):
        shown = herd.call("run", "--devices", index, "--", "printenv", "CUDA_VISIBLE_DEVICES")
        assert shown.stdout == uuid + "\n"
    mask = {"CUDA_VISIBLE_DEVICES": ",".join(uuids[1:3])}
    assert gpu_ids(herd, env=mask) == ["0000:01:00.0/1", "0000:01:00.0/2"]


def test_an_integrated_gpu_and_an_emulator_get_programs_only_when_asked_for(herd, machine):
    extension, address = at_bus(0, 2)
    integrated = opencl_gpu(INTEL, extension, {**address, CL_UNIFIED_MEMORY: words(1)})
    emulator = opencl_gpu(0x1172, "", {CL_TYPE: words(8, 0), CL_NAME: "FPGA Emulation Device"})
    machine.update(card(1), opencl={"devices": [integrated, emulator]})
    jobs = herd.run(*[{"command": "sleep 0.1"}] * 3)
    assert [job["devices"] for job in jobs] == [["0000:01:00.0"]] * 3
    assert herd.call("bind", *DEVICES, env=RANK).stdout == "0000:01:00.0\n"
    assert herd.call("run", "--devices", 0, *DEVICES).stdout == "0000:00:02.0\n"
    assert herd.call("run", "--devices", "all", "--gpus", 3, *DEVICES).stdout.count(",") == 2


def test_both_families_of_intel_cards_are_listed(herd, machine):
    cards = [{**opencl_gpu(INTEL, *at_bus(3 + n)), "family": n} for n in (0, 1)]
    machine.update(opencl={"devices": cards})
    assert gpu_ids(herd) == ["0000:03:00.0", "0000:04:00.0"]
    assert herd.call("run", "--devices", 1, "--", "printenv", "ZE_AFFINITY_MASK").stdout == "1\n"


@pytest.mark.parametrize("buses", [(1, 2, 3, 4), (2, 2, 2, 2)], ids=["apart", "MI300A"])
def test_every_mask_of_amds_is_kept(herd, machine, buses):
    machine.update(opencl={"devices": [amd_gpu(bus) for bus in buses]})
    herd.pid()
    names = [
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
    ]
    for mask in [*({name: "2"} for name in names), {names[0]: "1,2", names[1]: "1"}]:
        for command in ("run", "bind"):
            assert (
                herd.call(command, "--", "printenv", names[0], env={**mask, **RANK}).stdout == "2\n"
            )
    assert gpu_ids(herd, env={"HIP_VISIBLE_DEVICES": ""}) == []
    assert (
        herd.call("run", "--gpus", 0, "--", "printenv", names[0], env={names[0]: "1"}).stdout
        == "1\n"
    )


def test_cards_that_differ_only_in_a_domain_they_do_not_tell_are_not_pinned(herd, machine):
    machine.update(opencl={"devices": [amd_gpu(2), amd_gpu(2), amd_gpu(3)]})
    chips = [
        {"0000:02:00.0": "1002:74a0"},
        {"0001:02:00.0": "1002:74a0", "0001:03:00.0": "1002:74a0"},
    ]
    env = {"HWLOC_XMLFILE": str(two_sockets(herd, chips))}
    ranks = herd.json("bind", "--plan", "--ranks", 3, env=env)["ranks"]
    assert [rank["numa_nodes"] for rank in ranks] == [[0, 1], [0, 1], [1]]


@pytest.mark.parametrize("chip", ["1a03:2000", "102b:0536", "1002:515e", "8086:4680"])
def test_a_console_chip_gets_no_rank(herd, chip):
    topology = two_sockets(herd, [{"0000:00:02.0": chip}, {"0000:80:00.0": "10de:0001"}])
    ranks = herd.json("bind", "--plan", "--ranks", 2, "--topology", topology)["ranks"]
    assert [rank["devices"] for rank in ranks] == [["0000:80:00.0"]] * 2
