"""The file of a numpy.memmap, whose name may have gone to another file since."""

import contextlib
import mmap
import os
import weakref
from typing import Any, NamedTuple

import numpy as np

_known: "weakref.WeakKeyDictionary[mmap.mmap, MappedFile]" = weakref.WeakKeyDictionary()


def _identity(file: str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _descriptor_behind(address: int) -> str:
    """An mmap keeps a descriptor of its file open, and does not tell which."""
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            span, _, _, _, inode, *name = line.rstrip(b"\n").split(maxsplit=5)
            if address < int(span.partition(b"-")[2], 16):
                break
    candidates = []
    for number in os.listdir("/proc/self/fd"):
        path = f"/proc/{os.getpid()}/fd/{number}"
        with contextlib.suppress(OSError):
            if [os.readlink(os.fsencode(path))] == name:
                # Some file systems show another inode in the maps.
                candidates.append((os.stat(path).st_ino == int(inode), path))
    if not candidates:
        raise OSError("the file of a memmap is no longer open; pass numpy.array() of it")
    return max(candidates)[1]


class MappedFile(NamedTuple):
    name: str
    process: int
    identity: tuple[int, int] | None

    @staticmethod
    def of(whole: Any) -> "MappedFile":
        if whole.base not in _known or _known[whole.base].process != os.getpid():
            descriptor = _descriptor_behind(whole.ctypes.data)
            name = os.readlink(descriptor)
            _known[whole.base] = MappedFile(name, os.getpid(), _identity(descriptor))
        return _known[whole.base]

    def has_its_name(self) -> bool:
        return _identity(self.name) == self.identity

    def map(self, mode: Any, offset: int, size: int) -> Any:
        folder = f"/proc/{self.process}/fd"
        others = [] if self.has_its_name() else [f"{folder}/{n}" for n in os.listdir(folder)]
        for path in [self.name, *others]:
            if _identity(path) == self.identity:
                with open(path, mode + "b") as file:
                    if _identity(file.fileno()) == self.identity:
                        return np.memmap(file, np.uint8, mode, offset, (size,))
        raise FileNotFoundError(f"{self.name} is no longer the file that a memmap was made of")
