"""What the processes of pools and of durable calls have in common. It needs only Python itself."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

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


class CudaWatch:
    """After some errors, such as an illegal address, all CUDA calls of a process fail."""

    # A call that makes a context takes longer, and to look for the driver after each would be slow.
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
