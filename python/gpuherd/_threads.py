"""A stored call is done when its threads are, as a script is. It needs only Python itself."""

from __future__ import annotations

import sys
import threading
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SECONDS_BETWEEN_LOOKS = 0.005


def _is_busy(thread: Any) -> bool | None:
    """None unless it is an executor's thread, which waits for more work and never ends."""
    if hasattr(thread, "pending_work_items"):
        return bool(thread.pending_work_items)
    pools = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", {})
    if thread not in pools:
        return None
    if not pools[thread].empty():
        return True
    frame = sys._current_frames().get(thread.ident)
    return frame is not None and (
        frame.f_code.co_name != "_worker" or "work_item" in frame.f_locals
    )


class Threads:
    def __init__(self) -> None:
        self._earlier: set[threading.Thread] = set()
        self._failure: BaseException | None = None
        self._report = threading.excepthook
        threading.excepthook = self._note_failure

    def _note_failure(self, failure: threading.ExceptHookArgs) -> None:
        is_of_call = (
            failure.thread and not failure.thread.daemon and failure.thread not in self._earlier
        )
        if is_of_call and failure.exc_type is not SystemExit and self._failure is None:
            self._failure = failure.exc_value
        else:
            self._report(failure)

    def begin_call(self) -> None:
        self._earlier = set(threading.enumerate())
        self._failure = None

    def await_those_of_call(self) -> None:
        """Raises what the first of them has, if one has failed."""
        while any(map(self._works_for_call, threading.enumerate())):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        if self._failure:
            raise self._failure

    def _works_for_call(self, thread: threading.Thread) -> bool:
        if thread.daemon:
            return False
        is_busy = _is_busy(thread)
        return thread not in self._earlier if is_busy is None else is_busy
