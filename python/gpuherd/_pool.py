"""Between an Executor and the compiled pool: sends calls as there is room, and delivers answers."""

import atexit
import codecs
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol

from gpuherd import _native
from gpuherd._errors import CallTimeout, Error, WorkerLost
from gpuherd._exceptions import unpack_exception
from gpuherd._packing import Packed, unpack
from gpuherd._shipping import Shipment, Shipper

# A call's id, its outcome, and a payload. With FAILED_HERE, an exception in place of that.
Answer = tuple[int, int, Any]
FAILED_HERE = -1


class Recipient(Protocol):
    def deliver(self, answer: Answer) -> None: ...


def value_of(answer: Answer) -> Any:
    """Or raises what the call has."""
    _, outcome, packed = answer
    if outcome == _native.RETURNED:
        return unpack(packed)
    if outcome == _native.RAISED:
        raise unpack_exception(packed)
    if outcome == FAILED_HERE:
        raise packed
    raise (CallTimeout if outcome == _native.TIMED_OUT else WorkerLost)(os.fsdecode(packed))


class PoolClient:
    def __init__(
        self,
        native: _native.ProcessPool,
        shipper: Shipper,
        shared_folder: str | None,
    ) -> None:
        """A pool on other hosts has a `shared_folder`, which each of them has to prove."""
        self._shared_folder = shared_folder
        self._native = native
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._room = threading.Condition()
        self._awaiting_room = 0
        self._shipper: Shipper | None = shipper
        self._start: _native.Constant | None = None
        self._recipients: dict[int, Recipient] = {}
        self._last_id = _native.INITIALIZER
        self._is_closed = False
        self._breakage: Answer | None = None
        self._decoders: dict[tuple[int, bool], codecs.IncrementalDecoder] = {}
        # Python takes a thread for ended once a `join` of it has been interrupted.
        self._has_ended = threading.Event()
        self._collector = threading.Thread(target=self._collect, name="gpuherd", daemon=True)
        self._collector.start()
        _open_pools.add(self)

    def is_own(self) -> bool:
        return os.getpid() == self._pid

    def ship(self, function: Callable[..., object]) -> Shipment:
        shipper = self._shipper
        self.check_open()
        assert shipper
        return shipper.ship(function)

    def check_open(self) -> None:
        if not self.is_own():
            raise Error("an Executor cannot be used in a forked process; make another there")
        if self._breakage:
            raise self._why_broken(self._breakage)
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def await_room(self, deadline: float | None = None) -> None:
        # A callback runs on the thread that would tell of room.
        if self._native.has_room() or threading.current_thread() is self._collector:
            return
        with self._room:
            self._awaiting_room += 1
            try:
                left = None if deadline is None else deadline - time.monotonic()
                if not self._room.wait_for(self._native.has_room, left):
                    raise TimeoutError
            finally:
                self._awaiting_room -= 1

    def add(self, shipment: Shipment, arguments: list[Packed], recipient: Recipient) -> range:
        """Returns the ids of the calls."""
        routine = shipment.routine()
        if self._shared_folder:
            self._check_for_other_hosts(routine, arguments)
        with self._lock:
            self.check_open()
            if shipment.start is not self._start and shipment.start:
                self._start = shipment.start
                self._native.set_initializer(self._start, shipment.pack(()))
            ids = range(self._last_id + 1, self._last_id + 1 + len(arguments))
            self._last_id += len(arguments)
            self._recipients.update(dict.fromkeys(ids, recipient))
            self._native.submit(routine, dict(zip(ids, arguments, strict=True)))
        return ids

    def _check_for_other_hosts(self, routine: _native.Constant, arguments: list[Packed]) -> None:
        if os.getcwd() != self._shared_folder:
            raise Error(f"a pool on other hosts stays in {self._shared_folder}; make a new one")
        pieces = (piece for packed in arguments if type(packed) is tuple for piece in packed[1])
        if routine.has_shared_array or any(piece.is_shared for piece in pieces):
            raise Error("other hosts cannot share an array from gpuherd.empty; pass a copy")

    def cancel(self, call: int) -> bool:
        """Whether it had not begun. Its recipient then hears nothing."""
        with self._lock:
            return bool(self._native.cancel(call, call) and self._recipients.pop(call, None))

    def abandon(self, calls: range, *, interrupt: bool) -> None:
        """Nobody hears of them any more. Those that have begun run on, unless interrupted."""
        if not calls or not self.is_own():
            return
        with self._lock:
            for call in calls:
                self._recipients.pop(call, None)
            self._native.cancel(calls[0], calls[-1])
            if interrupt:
                self._native.interrupt(calls[0], calls[-1])

    def is_running(self, call: int) -> bool:
        return self._native.is_running(call)

    def close(self, *, cancel: bool = False) -> None:
        if not self.is_own():
            return
        cancelled: list[tuple[int, Recipient]] = []
        with self._lock:
            self._is_closed = True
            if cancel:
                # From the last, or the processes would begin each before its turn here.
                waiting = reversed(list(self._recipients.items()))
                cancelled = [(call, recipient) for call, recipient in waiting if self.cancel(call)]
            self._native.close()
        for call, recipient in reversed(cancelled):
            recipient.deliver((call, FAILED_HERE, CancelledError()))

    def terminate(self) -> None:
        if self.is_own():
            self.close(cancel=True)
            self._native.terminate()

    def join(self) -> None:
        if not self.is_own() or threading.current_thread() is self._collector:
            return
        try:
            self._has_ended.wait()
        except KeyboardInterrupt:
            self.terminate()
            raise

    def _deliver(self, answers: Iterable[Answer]) -> None:
        take = self._recipients.pop
        for answer in answers:
            recipient = take(answer[0], None)
            if recipient is not None:
                recipient.deliver(answer)
            elif answer[0] == _native.INITIALIZER:
                self._breakage = answer
                self._fail_the_rest()

    def _collect(self) -> None:
        is_last = False
        while not is_last:
            try:
                output, answers, notices, is_last = self._native.take_news()
                self._pass_on(output, answers, notices)
                del output, answers
            except BaseException as error:
                # Such as SystemExit from a callback. Nobody must be left waiting.
                self._breakage = self._breakage or (0, _native.LOST, repr(error).encode())
                self._native.terminate()
        self._fail_the_rest()
        self._shipper = self._start = None
        _native.free_spare_memory()
        _open_pools.discard(self)
        self._has_ended.set()

    def _pass_on(
        self, output: list[tuple[int, bool, bytes]], answers: list[Answer], notices: list[bytes]
    ) -> None:
        for process, is_error, data in output:
            self._show(process, is_error, data)
        for notice in notices:
            self._show(0, True, b"gpuherd: " + notice + b"\n")
        if self._awaiting_room:
            with self._room:
                self._room.notify_all()
        self._deliver(answers)

    def _show(self, process: int, is_error: bool, data: bytes) -> None:
        decoder = self._decoders.pop((process, is_error), None)
        decoder = decoder or codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(data)
        if decoder.getstate()[0]:
            self._decoders[process, is_error] = decoder
        stream = sys.stderr if is_error else sys.stdout
        # A stream that is closed or missing must not stop the answers.
        with contextlib.suppress(Exception):
            stream.write(text)
            stream.flush()

    def _fail_the_rest(self) -> None:
        with self._lock:
            self._is_closed = True
            calls = list(self._recipients)
        breakage = self._breakage
        error = self._why_broken(breakage) if breakage else WorkerLost("the pool was terminated")
        self._deliver((call, FAILED_HERE, error) for call in calls)

    @staticmethod
    def _why_broken(breakage: Answer) -> BrokenProcessPool:
        _, outcome, packed = breakage
        if outcome != _native.RAISED:
            return BrokenProcessPool(f"the pool cannot run: {os.fsdecode(packed)}")
        cause = unpack_exception(packed)
        error = BrokenProcessPool(f"the pool's initializer failed: {type(cause).__name__}: {cause}")
        error.__cause__ = cause
        return error


_open_pools: set[PoolClient] = set()


@atexit.register
def _finish_open_pools() -> None:
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    pools = list(_open_pools)
    for pool in pools:
        if was_interrupted:
            pool.terminate()
        else:
            pool.close()
    for pool in pools:
        pool.join()
