"""A process of an Executor. Its pool is at the other end of its standard input."""

import io
import os
import sys
import time
import types
from collections.abc import Callable
from typing import Any

from gpuherd import _native
from gpuherd._exceptions import pack_exception
from gpuherd._inherited import LoggingSetup, set_up_logging
from gpuherd._packing import ATOMS, Packed, pack_atoms, unpack
from gpuherd._receiving import Receiver, ResultPacker
from gpuherd._warm import CudaWatch, flush_streams, set_state


def initialize(
    argv: list[str],
    logging: LoggingSetup,
    initializer: Callable[..., object] | None,
    arguments: tuple[Any, ...],
) -> None:
    sys.argv = argv
    set_up_logging(logging)
    set_state(initializer(*arguments) if initializer else None)


class _Process:
    def __init__(self, source: _native.CallSource, may_retry: bool) -> None:
        self._source = source
        self._may_retry = may_retry
        self._receiver = Receiver(source)
        self._cuda = CudaWatch()
        self._pid = os.getpid()

    def serve(self) -> None:
        source = self._source
        while source.await_batch():
            self._receiver.forget(source.take_forgotten())
            while call := source.begin_call():
                began = time.monotonic()
                outcome, value = self._run(*call)
                # A child that the call has forked must not answer too.
                if os.getpid() != self._pid:
                    os._exit(0 if outcome == _native.RETURNED else 1)
                if fault := self._cuda.fault_after(time.monotonic() - began):
                    is_own = outcome == _native.RAISED
                    value = value if is_own else pack_exception(RuntimeError(fault))
                    outcome = _native.BROKE_CONTEXT
                flush_streams()
                # Before the answer, which then gives the arguments' memory back.
                del call
                source.end_call(outcome, value)
                del value
                if outcome == _native.BROKE_CONTEXT:
                    return

    def _run(self, routine: int, packed: Packed) -> tuple[int, Packed]:
        try:
            function = self._receiver.function_of(routine)
            arguments = unpack(packed, leave_unchanged=self._may_retry)
            if type(arguments) is tuple:
                value = function(*arguments)
            else:
                value = function(*arguments[0], **arguments[1])
            is_atom = type(value) in ATOMS
            return _native.RETURNED, pack_atoms(value) if is_atom else ResultPacker().pack(value)
        except BaseException as error:
            if isinstance(error, NameError) and (why := self._receiver.unsent.get(str(error.name))):
                error.add_note(
                    f"The caller's {error.name} cannot be pickled ({why}). "
                    "Have the pool's initializer set it."
                )
            return _native.RAISED, pack_exception(error)


def main() -> None:
    socket = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # Whole lines, so that those of several processes do not mix.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", line_buffering=True, write_through=False)
    may_retry = os.environ.pop("GPUHERD_POOL_RETRIES") != "0"
    # It gets the globals of the caller's script.
    starter, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    _Process(_native.CallSource(socket), may_retry).serve()
    del starter
