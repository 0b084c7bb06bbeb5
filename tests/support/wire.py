"""The protocol as docs/dev/protocol.md gives it, written apart from the product's own codec."""

import os
import socket
from contextlib import contextmanager


def encode(value):
    """A tuple is a struct, and bytes are taken as they are."""
    if isinstance(value, int):
        return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + encode(value >> 7)
    if isinstance(value, str):
        return encode(len(value.encode())) + value.encode()
    if isinstance(value, list):
        return encode(len(value)) + b"".join(map(encode, value))
    if isinstance(value, tuple):
        return with_length(b"".join(map(encode, value)))
    return value


def with_length(body):
    return len(body).to_bytes(4, "little") + body


def variant(position, *members):
    return encode(position) + encode(members)


def frame(position, *members):
    return with_length(variant(position, *members))


def receive(peer):
    """One message without its length; nothing if the peer has left."""
    length = int.from_bytes(peer.recv(4, socket.MSG_WAITALL), "little")
    return peer.recv(length, socket.MSG_WAITALL) if length else b""


@contextmanager
def socket_of(herd):
    """A path to it that is short enough, wherever the folder is."""
    folder = os.open(herd.home, os.O_PATH)
    yield f"/proc/self/fd/{folder}/socket"
    os.close(folder)


def connect(herd):
    client = socket.socket(socket.AF_UNIX)
    with socket_of(herd) as path:
        client.connect(path)
    return client
