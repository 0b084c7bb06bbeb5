"""The warm process of durable calls. It needs only Python 3.9, and none of the compiled package.

Its keeper may be of another version, so this stays as it is. Each call is a line on descriptor 3:

    JOB_ID ATTEMPT JOB_KEY FUNCTION KWARGS

The process answers with lines that begin with one of these words:

    ready            `init` has returned; sent once
    returned JSON    JSON is empty for None
    raised TEXT      the call has failed
    broken TEXT      the same, and the process leaves
    stale            the source has changed; the call has not begun, and the process leaves
"""

from __future__ import annotations

import io
import json
import os
import sys
import time

from gpuherd._results import as_json
from gpuherd._sources import Sources, function_in
from gpuherd._threads import Threads
from gpuherd._warm import CudaWatch, flush_streams, set_state, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

_KEEPER = 3
_JOB_VARIABLES = b"GPUHERD_JOB_ID", b"GPUHERD_ATTEMPT", b"GPUHERD_JOB_KEY"
_LONGEST_TEXT = 500
_FILES = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})


def _tell(kind: str, text: str = "") -> None:
    flush_streams()
    line = memoryview(f"{kind} {text}\n".encode(errors="backslashreplace"))
    while line:
        line = line[os.write(_KEEPER, line) :]


def _report(error: BaseException) -> str:
    """Prints the user's part of the traceback, and returns one line for the job's reason."""
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") in ("gpuherd", "importlib"):
        frames = frames.tb_next
    flush_streams()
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
    """A script's end would, and the next job may read them."""
    for file in [value for value in values if type(value) in _FILES]:
        if not file.closed:  # type: ignore[attr-defined]
            file.flush()  # type: ignore[attr-defined]


class _Surroundings:
    """What `init` has left, and each call finds again."""

    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._streams = sys.stdout, sys.stderr
        self._variables = dict(os.environb)

    def restore(self, job: dict[bytes, bytes]) -> None:
        # By its name, which another folder may have taken.
        os.chdir(self._folder)
        sys.stdout, sys.stderr = self._streams
        # Through its interface, this would take longer than all the rest of a short call.
        if os.environb._data != self._variables:  # type: ignore[attr-defined]
            os.environb.clear()
            os.environb.update(self._variables)
        self._variables.update(job)
        for name, value in job.items():
            os.environb[name] = value


class _Process:
    def __init__(self, source: str, init: str) -> None:
        self._pid = os.getpid()
        self._cuda = CudaWatch()
        self.sources = Sources()
        self._module = self.sources.load(source)
        init_source, _, name = init.rpartition(":")
        set_state(_call(function_in(self.sources.load(init_source), name), {}) if init else None)
        self._cuda.fault_after(float("inf"))
        self._surroundings = _Surroundings()
        self._threads = Threads()

    def answer(self, job: dict[bytes, bytes], name: str, keywords: bytes) -> tuple[str, str]:
        began = time.monotonic()
        try:
            self._surroundings.restore(job)
            self._threads.begin_call()
            value = _call_as_main(function_in(self._module, name), json.loads(keywords))
            self._threads.await_those_of_call()
            _flush_files([state(), *vars(self._module).values()])
            text = as_json(value)
            kind = "returned"
        except BaseException as error:
            kind, text = "raised", _report(error)
        flush_streams()
        # A child that the call has forked must not answer too.
        if os.getpid() != self._pid:
            os._exit(0 if kind == "returned" else 1)
        self.sources.note_imports()
        if fault := self._cuda.fault_after(time.monotonic() - began):
            return "broken", text if kind == "raised" else fault
        return kind, text


def serve(source: str, init: str) -> None:
    os.set_inheritable(_KEEPER, False)
    sys.argv = [source]
    try:
        process = _Process(source, init)
    except BaseException as error:
        return _tell("broken", "its process could not start: " + _report(error))
    _tell("ready")
    with open(_KEEPER, "rb", closefd=False) as keeper:
        for calls_before, line in enumerate(keeper):
            if calls_before > 0 and process.sources.have_changed():
                return _tell("stale")
            *job, name, keywords = line.split(b" ", 4)
            kind, text = process.answer(dict(zip(_JOB_VARIABLES, job)), name.decode(), keywords)  # noqa: B905
            _tell(kind, text)
            if kind == "broken":
                return None
    return None
