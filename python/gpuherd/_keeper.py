"""A stored call's keeper, as its process sees it. call_process.hpp declares the two messages."""

from __future__ import annotations

import os
import struct

_DESCRIPTOR = 3
# A frame begins with its own length, and then that of the struct in it.
_HEADER = struct.Struct("=II")


def _with_length(text: bytes) -> bytes:
    """A length has seven bits in each byte, and the eighth says that more follow."""
    length, prefix = len(text), bytearray()
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix) + text


def _texts_in(body: bytes) -> list[bytes]:
    texts = []
    at = length = shift = 0
    while at < len(body):
        byte = body[at]
        at += 1
        length |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            texts.append(body[at : at + length])
            at += length
            length = shift = 0
    return texts


class Keeper:
    def __init__(self) -> None:
        requests = self._answers = _DESCRIPTOR
        if os.environ.pop("GPUHERD_CALLS_ON_STDIO", None):
            # In a container. The calls' prints go to the log by standard error.
            requests, self._answers = os.dup(0), os.dup(1)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(2, 1)
        os.set_inheritable(requests, False)
        self._requests = open(requests, "rb", closefd=False)  # noqa: SIM115

    def receive(self) -> list[bytes] | None:
        """The fields of a CallRequest, or None once the keeper has hung up."""
        header = self._requests.read(_HEADER.size)
        if len(header) < _HEADER.size:
            return None
        _, length = _HEADER.unpack(header)
        body = self._requests.read(length)
        return _texts_in(body) if len(body) == length else None

    def send(self, kind: int, text: str) -> None:
        """Sends a CallAnswer."""
        body = bytes([kind]) + _with_length(text.encode(errors="backslashreplace"))
        frame = memoryview(_HEADER.pack(len(body) + 4, len(body)) + body)
        while frame:
            frame = frame[os.write(self._answers, frame) :]
