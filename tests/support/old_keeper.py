"""Stands in for the keeper of an earlier release: old_keeper.py RECORD FINAL_RECORD

It holds the record's lock. When its input ends or SIGUSR1 comes, it writes what the real keeper
wrote at its command's end, and leaves.
"""

import fcntl
import os
import signal
import struct
import sys
from pathlib import Path

from wire import encode, with_length


def with_own_pid(record: bytes) -> bytes:
    """A record is a byte for its dismissal, and a struct whose first field is the pid."""
    fields = record[5 : 5 + int.from_bytes(record[1:5], "little")]
    pid_bytes = next(at for at, byte in enumerate(fields) if byte < 0x80) + 1
    patched = record[:1] + with_length(encode(2 * os.getpid()) + fields[pid_bytes:])
    return patched.ljust(len(record), b"\0")


def main(record: Path, final: Path) -> None:
    file = os.open(record, os.O_RDWR)
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 1, 0))
    os.pwrite(file, with_own_pid(record.read_bytes()), 0)
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    try:
        print("locked", flush=True)
        sys.stdin.read()
    finally:
        os.pwrite(file, with_own_pid(final.read_bytes()), 0)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
