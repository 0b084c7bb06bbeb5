"""Describes machines to the fake drivers in tests/fakes."""

import json
import struct

from herd import BUILD, GIB

CL_TYPE, CL_VENDOR_ID, CL_UNITS, CL_SINGLE_FP, CL_MEMORY = 0x1000, 0x1001, 0x1002, 0x101B, 0x101F
CL_AVAILABLE, CL_COMPILER, CL_NAME, CL_EXTENSIONS = 0x1027, 0x1028, 0x102B, 0x1030


def card(bus, name="Card", capability=(9, 0), **more):
    major, minor = capability
    basics = {"uuid": 0x10 + bus, "memory": 96 * GIB, "sms": 10, "khz": 1_000_000}
    return {"bus": bus, "name": name, "major": major, "minor": minor, **basics, **more}


def words(*numbers):
    return list(struct.pack(f"<{len(numbers)}I", *numbers))


def opencl_gpu(vendor, extension="", answers=(), exact=True):
    return {
        CL_TYPE: words(4, 0),
        CL_VENDOR_ID: words(vendor),
        CL_UNITS: words(1000),
        CL_SINGLE_FP: words(0xFF if exact else 0x06, 0),
        CL_MEMORY: words(GIB, 0),
        CL_AVAILABLE: words(1),
        CL_COMPILER: words(1),
        CL_NAME: "Fake GPU",
        CL_EXTENSIONS: extension,
        **dict(answers),
    }


def at_bus(bus, device=0):
    """The arguments of opencl_gpu for a card that tells its PCI address."""
    return "cl_khr_pci_bus_info", {0x410F: words(0, bus, device, 0)}


def amd_gpu(bus):
    """It tells no PCI domain and no UUID."""
    topology = {0x4037: [1] + [0] * 20 + [bus, 0, 0]}
    return {**opencl_gpu(0x1002, "cl_amd_device_attribute_query", topology), "amd": True}


def mig_instance(bus, number):
    return card(bus, "Card MIG 1g.10gb", uuid=0xA0 + number, memory=10 * GIB)


OUT_OF_MEMORY = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate'; exit 1"


def take_memory(gib, load=0):
    """A shell command by which that shell has this much on the job's first card."""
    bus = "$((0x$(echo $GPUHERD_DEVICES | cut -d: -f2)))"
    return f"echo {bus} {int(gib * GIB)} {load} > $(dirname $FAKE_MACHINE)/contexts/$$"


class FakeMachine:
    def __init__(self, herd):
        self.herd = herd
        self.cards = []
        self.drivers = {"cuda": {"cards": self.cards}, "nvml": {}, "opencl": {"devices": []}}
        herd.use_fake_drivers()
        (herd / "contexts").mkdir(exist_ok=True)
        (herd / "vendors/fake.icd").write_text(f"{BUILD}/fakes/libfake_opencl_driver.so\n")
        self.update()

    def update(self, *cards, **drivers):
        self.cards.extend(cards)
        for name, settings in drivers.items():
            self.drivers[name].update(settings)
        (self.herd / "machine.part").write_text(json.dumps(self.drivers))
        (self.herd / "machine.part").replace(self.herd / "machine.json")

    def raise_xid(self, index, code):
        """NVML sees it only if the monitor has sampled that card before."""
        self.cards[index].setdefault("xids", []).append(code)
        self.update()

    def raise_ecc_error(self, index):
        self.cards[index]["ecc_errors"] = self.cards[index].get("ecc_errors", 0) + 1
        self.update()

    def set_off_the_bus(self, index, is_off=True):
        self.cards[index]["lost"] = is_off
        self.update()


NVIDIA_AND_ASPEED = [
    {"0000:10:00.0": "10de:0001", "0000:11:00.0": "10de:0001", "0000:01:00.0": "1a03:2000"},
    {"0000:80:00.0": "10de:0001", "0000:81:00.0": "10de:0001", "0000:02:00.0": "1a03:2000"},
]


def two_sockets(herd, chips=NVIDIA_AND_ASPEED, cores=4):
    """Writes an hwloc topology: per socket some cores, and display chips by their addresses."""

    def place(kind, index, cpus, nodes, inside=""):
        versions = ["", "complete_"] + ["allowed_"] * (kind == "Machine")
        sets = " ".join(f'{v}cpuset="{cpus:#x}" {v}nodeset="{nodes:#x}"' for v in versions)
        return f'<object type="{kind}" os_index="{index}" {sets}>{inside}</object>'

    def pci(address, ids):
        kind = f"0300 [{ids}] [0000:0000] 00"
        return f'<object type="PCIDev" pci_busid="{address}" pci_type="{kind}"/>'

    packages = ""
    for node, devices in enumerate(chips):
        cpus, own = (2**cores - 1) << cores * node, 1 << node
        inside = place("NUMANode", node, cpus, own)
        for cpu in range(cores * node, cores * (node + 1)):
            inside += place("Core", cpu, 1 << cpu, own, place("PU", cpu, 1 << cpu, own))
        inside += "".join(pci(*device) for device in devices.items())
        packages += place("Package", node, cpus, own, inside)
    machine = place("Machine", 0, 4**cores - 1, 3, packages)
    header = '<?xml version="1.0" encoding="UTF-8"?>\n'
    (herd / "two.xml").write_text(f'{header}<topology version="2.0">{machine}</topology>')
    return herd / "two.xml"
