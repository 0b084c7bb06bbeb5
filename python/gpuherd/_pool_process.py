"""A process of an Executor. Its pool is at the other end of its standard input."""

import io
import multiprocessing
import os
import sys
import types

from gpuherd import _native, _warm
from gpuherd._definitions import Reference
from gpuherd._exceptions import pack_exception
from gpuherd._generators import unless_repeated
from gpuherd._packing import ATOMS, Packed, pack_atoms, unpack
from gpuherd._receiving import Receiver, pack_result


class _PoolCalls:
    """A call is the id of its routine, and its arguments."""

    def __init__(self, source: _native.CallSource) -> None:
        self._source = source
        self._receiver = Receiver(source)

    def take(self) -> tuple[int, Packed] | None:
        while not (call := self._source.begin_call()):
            if not self._source.await_batch():
                return None
            self._receiver.forget(self._source.take_forgotten())
        return call

    def run(self, call: tuple[int, Packed]) -> Packed:
        routine, packed = call
        function = self._receiver.function_of(routine)
        arguments = unpack(packed, self._receiver.find)
        try:
            if type(arguments) is tuple:
                value = function(*arguments)
            else:
                value = function(*arguments[0], **arguments[1])
        finally:
            draws = self._receiver.take_draws()
        if draws:
            value = Reference(unless_repeated, draws, value)
        return pack_atoms(value) if type(value) in ATOMS else pack_result(value)

    def report(self, error: BaseException) -> Packed:
        if isinstance(error, NameError | AttributeError) and (
            why := self._receiver.unsent.get(str(error.name))
        ):
            error.add_note(
                f"The caller's {error.name} cannot be pickled ({why}). "
                "Have the pool's initializer set it."
            )
        return pack_exception(error)

    def answer(self, outcome: int, value: Packed) -> None:
        self._source.end_call(outcome, value)


def main() -> None:
    socket = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # Output goes out in whole lines, so that those of several processes do not mix.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", line_buffering=True, write_through=False)
    # Any start method but fork would import the caller's script, and run its top level again.
    multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")  # type: ignore[attr-defined]
    # An empty `__main__` gets the globals of the caller's script.
    starter, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    _warm.serve(_PoolCalls(_native.CallSource(socket)))
    del starter
