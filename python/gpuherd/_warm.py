"""The life cycle of a warm process, for pools and for stored calls. It needs only Python 3.9."""

from __future__ import annotations

import atexit
import os
import sys
import threading

# A patch of the caller's may replace these in their module.
from time import monotonic, process_time, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol, TypeVar

    Call = TypeVar("Call")
    Value = TypeVar("Value")

    class Calls(Protocol[Call, Value]):
        """Where a process gets its calls from. The first of them is its initializer."""

        def take(self) -> Call | None:
            """Waits for the next call. None means that the process is to leave."""

        def run(self, call: Call) -> Value: ...

        def report(self, error: BaseException) -> Value: ...

        def answer(self, outcome: int, value: Value) -> None: ...


# How a call has ended, numbered as in the keeper and the pool. After BROKEN, the process leaves.
RETURNED, RAISED, BROKEN = range(3)

_SECONDS_OF_IDLING = 5
_LEAST_SHARE_OF_A_CORE = 0.01

_state: list[Any] = []


def state() -> Any:
    """What this process's initializer has returned; None if it has none."""
    if not _state:
        raise RuntimeError(
            "gpuherd.state() is for the calls of an Executor and for call jobs, "
            "once their initializer has returned"
        )
    return _state[0]


def set_state(value: object) -> None:
    _state[:] = [value]


def flush_streams() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        return  # The call has closed or replaced them.


def serve(calls: Calls[Call, Value]) -> None:
    """Runs the initializer and then the calls, until there are no more or the process is broken."""
    pid = os.getpid()
    cuda = _CudaWatch()
    is_ready = False
    while (call := calls.take()) is not None:
        began = monotonic()
        try:
            outcome, value = RETURNED, calls.run(call)
        except BaseException as error:
            outcome, value = RAISED if is_ready else BROKEN, calls.report(error)
        # A child that the call has forked must not answer too.
        if os.getpid() != pid:
            flush_streams()
            os._exit(0 if outcome == RETURNED else 1)
        if fault := cuda.fault_after(monotonic() - began if is_ready else float("inf")):
            if outcome == RETURNED:
                value = calls.report(RuntimeError(fault))
            outcome = BROKEN
        flush_streams()
        # The answer gives the arguments' shared memory back, so nothing may still refer to it.
        del call
        calls.answer(outcome, value)
        del value
        if outcome == BROKEN:
            break
        is_ready = True
    threading.Thread(target=_exit_once_idle, daemon=True).start()


def _exit_once_idle() -> None:
    """Python would wait for ever for an idle thread that a call has left, and keep the card."""
    before = -1.0
    while process_time() - before > _SECONDS_OF_IDLING * _LEAST_SHARE_OF_A_CORE:
        before = process_time()
        sleep(_SECONDS_OF_IDLING)
    # Without such a thread, the exit handlers are running already.
    if any(
        not thread.daemon and thread is not threading.main_thread()
        for thread in threading.enumerate()
    ):
        atexit._run_exitfuncs()
        flush_streams()
        os._exit(0)


class _CudaWatch:
    """After some errors, such as an illegal address, all CUDA calls of a process fail."""

    # To look for the driver is slow, and no call that is shorter than this has made a context.
    _SECONDS_TO_MAKE_CONTEXT = 0.01
    # Success, and the ways to have no context.
    _HARMLESS = frozenset({0, 3, 4, 100, 201, 709})

    def __init__(self) -> None:
        self._synchronize: Callable[[], int] | None = None

    def fault_after(self, seconds: float) -> str:
        """Waits for the kernels of a call that took so long. Empty if the context still works."""
        if self._synchronize is None and seconds >= self._SECONDS_TO_MAKE_CONTEXT:
            self._find_driver()
        if self._synchronize is None or (code := self._synchronize()) in self._HARMLESS:
            return ""
        return f"the call has broken its CUDA context (CUDA error {code})"

    def _find_driver(self) -> None:
        import ctypes

        try:
            self._synchronize = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuCtxSynchronize
        except OSError:
            return
