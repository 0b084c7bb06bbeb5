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


class FakeMachine:
    def __init__(self, herd):
        self.herd = herd
        self.cards = []
        self.drivers = {"cuda": {"cards": self.cards}, "nvml": {}, "opencl": {"devices": []}}
        libraries = herd / "lib"
        libraries.mkdir()
        for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
            (libraries / name).symlink_to(BUILD / "fakes/libfake_drivers.so")
        (herd / "vendors/fake.icd").write_text(f"{BUILD}/fakes/libfake_opencl_driver.so\n")
        herd.env.update(LD_LIBRARY_PATH=str(libraries), FAKE_MACHINE=str(herd / "machine.json"))
        herd.env.pop("CUDA_VISIBLE_DEVICES", None)
        self.update()

    def update(self, *cards, **drivers):
        self.cards.extend(cards)
        for name, settings in drivers.items():
            self.drivers[name].update(settings)
        (self.herd / "machine.part").write_text(json.dumps(self.drivers))
        (self.herd / "machine.part").replace(self.herd / "machine.json")
