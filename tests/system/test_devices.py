import pytest

from fake_machine import card, opencl_gpu, words
from herd import sqrt_job, until

NVIDIA, AMD = 0x10DE, 0x1002


def listed(herd, kind="gpu", **options):
    return [
        device for device in herd.json("devices", **options)["devices"] if device["kind"] == kind
    ]


@pytest.mark.on_cpu_devices
def test_devices_without_an_address_are_normal_and_need_no_dispatcher(herd):
    devices = listed(herd, "cpu")
    assert [(d["index"], d["id"], d["pci"], d["uuid"], d["backends"]) for d in devices] == [
        (i, f"cpu{i}", None, None, ["opencl"]) for i in range(3)
    ]
    assert herd.call("devices").stdout.count("fastest") == 1
    assert not (herd.home / "socket").exists()


def test_cores_and_ranking_of_real_cards(herd, machine):
    machine.update(
        card(4, "Tesla C2050", (2, 0), sms=14, khz=1_150_000),
        card(3, "Tesla C1060", (1, 3), sms=30, khz=1_300_000),
        card(2, "nForce 980a", (1, 1), sms=1, khz=1_200_000, memory=131_399_680),
        card(1, "Emulator", (9999, 9999)),
    )
    assert [
        (d["name"], d["cores"], round(d["peak_gflops"]), d["fastest"]) for d in listed(herd)
    ] == [
        ("nForce 980a", 8, 19, False),
        ("Tesla C1060", 240, 624, False),
        ("Tesla C2050", 448, 1030, True),
    ]
    assert "131,399,680 bytes" in herd.call("devices", "--long").stdout
    machine.update(card(9, "GTX 1080 Ti", (6, 1), sms=28, khz=1_582_000))
    assert [(d["cores"], d["fastest"]) for d in listed(herd)[2:]] == [(448, False), (3584, True)]


def test_pci_order_masks_and_a_prohibited_card(herd, machine):
    machine.update(card(130, "K40c", (3, 5)), card(5, "K40c", (3, 5)), card(200, mode=2))
    devices = listed(herd)
    assert [d["id"] for d in devices] == ["0000:05:00.0", "0000:82:00.0", "0000:c8:00.0"]
    assert (
        not devices[2]["usable"]
        and not devices[2]["fastest"]
        and "prohibited" in devices[2]["reason"]
    )
    assert [d["id"] for d in listed(herd, env={"CUDA_VISIBLE_DEVICES": "0"})] == ["0000:82:00.0"]
    assert len(herd.devices()) == 2


def test_every_way_that_opencl_gives_an_address(herd, machine):
    devices = [
        opencl_gpu(NVIDIA, "cl_nv_device_attribute_query", {0x4008: words(5), 0x4009: words(0)}),
        opencl_gpu(
            NVIDIA,
            "cl_nv_device_attribute_query",
            {0x4008: words(0), 0x4009: words(6), 0x400A: words(1)},
        ),
        opencl_gpu(AMD, "cl_amd_device_attribute_query", {0x4037: [1] + [0] * 20 + [130, 0, 1]}),
        opencl_gpu(
            AMD,
            "cl_khr_pci_bus_info cl_khr_device_uuid",
            {0x410F: words(0x10000, 1, 2, 3), 0x106A: [0] * 16},
        ),
        opencl_gpu(AMD, "", {0x410F: words(9, 9, 9, 0)}),
    ]
    machine.update(card(5), opencl={"devices": devices})
    assert [(d["id"], d["backends"], bool(d["uuid"])) for d in listed(herd)] == [
        ("0000:05:00.0", ["cuda", "opencl"], True),
        ("0000:82:00.1", ["opencl"], False),
        ("0001:00:06.0", ["opencl"], False),
        ("10000:01:02.3", ["opencl"], False),
        ("gpu0", ["opencl"], False),
    ]


@pytest.mark.parametrize("fault, message", [("hang", "did not answer"), ("crash", "SIGSEGV")])
def test_a_bad_driver_costs_only_its_own_devices(herd, machine, fault, message):
    herd.configure(probe_timeout="3s")
    machine.update(card(5), opencl={"fault": fault})
    (herd / "vendors/absent.icd").write_text("libabsent.so\n")
    result = herd.call("devices")
    assert message in result.stderr and "libabsent.so" in result.stderr
    assert "0000:05:00.0" in result.stdout and "cpu2" in result.stdout


def test_a_broken_gpu_driver_is_reported_instead_of_using_the_cpu(herd, machine):
    assert "using the CPU" in herd.call("status").stderr
    herd.call("stop")
    machine.update(cuda={"error": 803})
    assert "CUDA error 803" in herd.refusal(sqrt_job(count=1))
    herd.call("stop")
    herd.configure(devices="all")
    assert herd.run(sqrt_job(count=1))[0]["state"] == "succeeded"


def test_an_inexact_device_says_so_and_is_not_mixed_in(herd, machine):
    herd.configure(devices="all")
    machine.update(opencl={"devices": [opencl_gpu(AMD, exact=False)]})
    assert "not correctly rounded" in herd.call("devices").stdout
    assert "gpu0" not in herd.run(sqrt_job(count=5e6))[0]["shares"]
    assert (
        "leaving" not in (log := (herd.home / "dispatcher.log").read_text()) and "gpu0" not in log
    )


def test_a_device_that_keeps_failing_is_set_aside_and_the_others_do_the_job(herd, machine):
    herd.configure(devices="all")
    machine.update(card(5))
    herd.call("submit", herd.job_file([sqrt_job(count=1, devices=["0000:05:00.0"])]))
    until(lambda: "the driver lacks" in (herd.devices()[0]["reason"] or ""))
    assert "set aside" in until(lambda: herd.job(1)["reason"])
    assert herd.run(sqrt_job(count=1, output="z.npy"))[0]["devices"][0].startswith("cpu")
    until(lambda: "4 failures" in (herd.devices()[0]["reason"] or ""))


@pytest.mark.runs_kernels
def test_an_unknown_device_is_refused_with_those_that_exist(herd):
    message = herd.refusal({"command": "true"}, sqrt_job(count=1, devices=["0000:3b:00.0"]))
    assert "0000:3b:00.0" in message and "cpu0" in message and "cpu2" in message
    assert herd.json("status")["jobs"] == []
