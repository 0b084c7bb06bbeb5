"""The warm process of stored calls. It needs only Python 3.9, and no compiled module."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys

from gpuherd import _warm
from gpuherd._keeper import Keeper
from gpuherd._on_import import after_import_of
from gpuherd._results import as_json
from gpuherd._sources import Sources, function_in
from gpuherd._threads import Threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

# The answer of a process whose source has changed. It leaves without beginning the call.
_STALE = _warm.BROKEN + 1
_JOB_VARIABLES = b"GPUHERD_JOB_ID", b"GPUHERD_ATTEMPT", b"GPUHERD_JOB_KEY", b"GPUHERD_RESULT"
_LONGEST_TEXT = 500
_FILES = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})


def _report(error: BaseException) -> str:
    """Prints the user's part of the traceback, and returns one line for the job's reason."""
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") in ("gpuherd", "importlib"):
        frames = frames.tb_next
    _warm.flush_streams()
    traceback.print_exception(type(error), error, frames)
    lines = traceback.format_exception_only(type(error), error)
    summary = next((line for line in lines if not line.startswith(" ")), lines[0])
    return summary.partition("\n")[0][:_LONGEST_TEXT]


def _call(function: Callable[..., object], keywords: dict[str, Any]) -> object:
    value = function(**keywords)
    if type(value).__name__ != "coroutine":
        return value
    import asyncio

    return asyncio.run(value)  # type: ignore[arg-type]


def _call_as_main(function: Callable[..., object], keywords: dict[str, Any]) -> object:
    try:
        return _call(function, keywords)
    except SystemExit as end:
        if end.code not in (0, None):
            raise
        return None


def _flush_files(values: Iterable[object]) -> None:
    """The next job may read these files, and no end of a script flushes them."""
    for file in [value for value in values if type(value) in _FILES]:
        if not file.closed:  # type: ignore[attr-defined]
            file.flush()  # type: ignore[attr-defined]


def _is_importing() -> bool:
    import traceback

    return any("<frozen importlib" in at.f_code.co_filename for at, _ in traceback.walk_stack(None))


class _CallsHandlers:
    """Those that a call gives the root logger. The next call's basicConfig would do nothing."""

    def __init__(self) -> None:
        self._added: list[tuple[Any, int]] = []
        after_import_of("logging", self._watch)

    def _watch(self, logging: Any) -> None:
        self._root = root = logging.root

        def add(hdlr: object) -> None:
            # An import does not run again for the next call.
            if hdlr not in root.handlers and not _is_importing():
                self._added.append((hdlr, root.level))
            type(root).addHandler(root, hdlr)

        root.addHandler = add

    def remove(self) -> None:
        while self._added:
            handler, level = self._added.pop()
            # It is not closed, since a later call may add the same one.
            self._root.removeHandler(handler)
            with contextlib.suppress(OSError, ValueError):
                handler.flush()
            self._root.setLevel(level)


class _Surroundings:
    """What `init` has left, and each call finds again."""

    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._streams = sys.stdout, sys.stderr
        self._variables = dict(os.environb)
        self._handlers = _CallsHandlers()

    def restore(self, job: dict[bytes, bytes]) -> None:
        # The folder is entered by name, because another may have replaced it.
        os.chdir(self._folder)
        sys.stdout, sys.stderr = self._streams
        self._handlers.remove()
        # To compare the variables one by one would take longer than the rest of a short call.
        if os.environb._data != self._variables:  # type: ignore[attr-defined]
            os.environb.clear()
            os.environb.update(self._variables)
        self._variables.update(job)
        for name, value in job.items():
            os.environb[name] = value


class _StoredCalls:
    """A call is the fields of the keeper's request. The first has none, and stands for `init`."""

    def __init__(self, source: str, init: str) -> None:
        self._source = source
        self._init = init
        self._keeper = Keeper()
        self._sources = Sources()
        self._answers = 0

    def take(self) -> list[bytes] | None:
        if self._answers == 0:
            return []
        request = self._keeper.receive()
        # The first call always runs, or a file that keeps changing would never be called.
        if request and self._answers > 1 and self._sources.have_changed():
            self._keeper.send(_STALE, "")
            return None
        return request

    def run(self, call: list[bytes]) -> str:
        if not call:
            self._sources.watch_reads_of(self._start)
            return ""
        *job, name, keywords = call
        self._surroundings.restore(dict(zip(_JOB_VARIABLES, job)))  # noqa: B905
        self._threads.begin_call()
        value = _call_as_main(function_in(self._module, name.decode()), json.loads(keywords))
        self._threads.await_those_of_call()
        _flush_files([_warm.state(), *vars(self._module).values()])
        return as_json(value)

    def _start(self) -> None:
        self._module = self._sources.load(self._source)
        source, _, name = self._init.rpartition(":")
        _warm.set_state(_call(function_in(self._sources.load(source), name), {}) if name else None)
        self._surroundings = _Surroundings()
        self._threads = Threads()

    def report(self, error: BaseException) -> str:
        summary = _report(error)
        return summary if self._answers else f"its process could not start: {summary}"

    def answer(self, outcome: int, value: str) -> None:
        self._sources.note_imports()
        self._answers += 1
        self._keeper.send(outcome, value)


def main(source: str, init: str) -> None:
    sys.argv = [source]
    _warm.serve(_StoredCalls(source, init))
