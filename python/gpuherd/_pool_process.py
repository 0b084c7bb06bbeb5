"""A process of an Executor. Its pool is at the other end of its standard input."""

import atexit
import io
import multiprocessing
import os
import sys
import threading
import time
import types

from gpuherd import _native
from gpuherd._exceptions import pack_exception
from gpuherd._packing import ATOMS, Packed, pack_atoms, unpack
from gpuherd._receiving import Receiver, pack_result
from gpuherd._warm import CudaWatch, flush_streams

_SECONDS_OF_IDLING = 5
_LEAST_SHARE_OF_A_CORE = 0.01


class _Process:
    def __init__(self, source: _native.CallSource) -> None:
        self._source = source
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
            arguments = unpack(packed, self._receiver.find)
            if type(arguments) is tuple:
                value = function(*arguments)
            else:
                value = function(*arguments[0], **arguments[1])
            is_atom = type(value) in ATOMS
            return _native.RETURNED, pack_atoms(value) if is_atom else pack_result(value)
        except BaseException as error:
            if isinstance(error, NameError | AttributeError) and (
                why := self._receiver.unsent.get(str(error.name))
            ):
                error.add_note(
                    f"The caller's {error.name} cannot be pickled ({why}). "
                    "Have the pool's initializer set it."
                )
            return _native.RAISED, pack_exception(error)


def _exit_once_idle() -> None:
    """Python waits for the threads that calls have left, and the card is needed."""
    before = -1.0
    while time.process_time() - before > _SECONDS_OF_IDLING * _LEAST_SHARE_OF_A_CORE:
        before = time.process_time()
        time.sleep(_SECONDS_OF_IDLING)
    # Else they have ended, and the exit handlers are running.
    if any(
        not thread.daemon and thread is not threading.main_thread()
        for thread in threading.enumerate()
    ):
        atexit._run_exitfuncs()
        flush_streams()
        os._exit(0)


def main() -> None:
    socket = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # Whole lines, so that those of several processes do not mix.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", line_buffering=True, write_through=False)
    # Any other way would need the script's classes from a file, and run its top level again.
    multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")  # type: ignore[attr-defined]
    # It gets the globals of the caller's script.
    starter, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    _Process(_native.CallSource(socket)).serve()
    del starter
    threading.Thread(target=_exit_once_idle, daemon=True).start()
