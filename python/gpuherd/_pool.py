"""Between an Executor and the compiled pool: sends calls as there is room, and delivers answers."""

import atexit
import codecs
import collections
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol

from gpuherd import _native
from gpuherd._constants import Constants
from gpuherd._errors import CallTimeout, Error, WorkerLost
from gpuherd._exceptions import unpack_exception
from gpuherd._inherited import logging_setup
from gpuherd._packing import Packed, size_of, unpack
from gpuherd._pool_process import initialize
from gpuherd._shipping import Shipment

# A call's id, its outcome, and a payload. With FAILED_HERE, an exception in place of that.
Answer = tuple[int, int, Any]
FAILED_HERE = -1

_CALLS_AT_ONCE = 512
_BYTES_AT_ONCE = 1 << 20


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


class _Held:
    """Calls of one function whose arguments have not been packed yet."""

    def __init__(
        self,
        shipment: Shipment,
        calls: Iterator[tuple[int, tuple[Any, ...]]],
        keywords: dict[str, Any] | None,
    ) -> None:
        self.shipment = shipment
        self.calls = calls
        self.keywords = keywords


class Pool:
    def __init__(
        self,
        native: _native.Pool,
        initializer: Callable[..., object] | None,
        initargs: tuple[Any, ...],
    ) -> None:
        self._native = native
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._constants = Constants()
        self._initializer: tuple[Any, ...] | None = (initializer, initargs)
        self._held: collections.deque[_Held] = collections.deque()
        self._recipients: dict[int, Recipient] = {}
        self._last_id = self._last_sent = _native.INITIALIZER
        self._is_closed = False
        self._is_sending = False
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
        self.check_open()
        with self._lock:
            # Only now, so that it finds the globals that the first call finds.
            if self._initializer is not None:
                start = Shipment(self._constants, initialize)
                arguments = start.pack((sys.argv, logging_setup(), *self._initializer), None)
                start.hand_over_globals()
                self._native.set_initializer(start.routine(), arguments)
                self._initializer = None
            return Shipment(self._constants, function)

    def check_open(self) -> None:
        if not self.is_own():
            raise Error("an Executor cannot be used in a forked process; make another there")
        if self._breakage:
            raise self._why_broken(self._breakage)
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def add(
        self,
        shipment: Shipment,
        arguments: list[tuple[Any, ...]],
        keywords: dict[str, Any] | None,
        recipient: Recipient,
    ) -> range:
        """Returns the ids of the calls."""
        with self._lock:
            self.check_open()
            ids = range(self._last_id + 1, self._last_id + 1 + len(arguments))
            self._last_id += len(arguments)
            self._recipients.update(dict.fromkeys(ids, recipient))
            self._held.append(_Held(shipment, zip(ids, arguments, strict=True), keywords))
        self._send_held()
        return ids

    def _send_held(self) -> None:
        failures: list[Answer] = []
        try:
            with self._lock:
                # A finalizer or a __reduce__ may lead here again.
                if not self._is_sending:
                    self._send_while_room(failures)
        finally:
            self._deliver(failures)

    def _send_while_room(self, failures: list[Answer]) -> None:
        self._is_sending = True
        try:
            while self._held and self._native.has_room():
                self._send_some(self._held[0], failures)
        finally:
            self._is_sending = False
        if self._is_closed and not self._held:
            self._native.close()

    def _send_some(self, held: _Held, failures: list[Answer]) -> None:
        packed: dict[int, Packed] = {}
        size = 0
        try:
            for call, arguments in held.calls:
                self._last_sent = call
                if call not in self._recipients:
                    continue
                try:
                    packed[call] = held.shipment.pack(arguments, held.keywords)
                except BaseException as error:
                    failures.append((call, FAILED_HERE, error))
                    if isinstance(error, Exception):
                        continue
                    raise
                size += size_of(packed[call])
                if len(packed) == _CALLS_AT_ONCE or size >= _BYTES_AT_ONCE:
                    return
            self._held.popleft()
        finally:
            self._native.submit(held.shipment.routine(), packed)

    def cancel(self, call: int) -> bool:
        """Whether it had not begun. Its recipient then hears nothing."""
        with self._lock:
            if call <= self._last_sent and not self._native.cancel(call, call):
                return False
            return self._recipients.pop(call, None) is not None

    def abandon(self, calls: range) -> None:
        """Those that have begun run on, and nobody hears of them."""
        if not calls or not self.is_own():
            return
        with self._lock:
            for call in calls:
                self._recipients.pop(call, None)
            self._native.cancel(calls[0], calls[-1])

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
                self._held.clear()
        for call, recipient in reversed(cancelled):
            recipient.deliver((call, FAILED_HERE, CancelledError()))
        self._send_held()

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
                output, answers, notice, is_last = self._native.take_news()
                self._pass_on(output, answers, notice)
                del output, answers
            except BaseException as error:
                # Such as SystemExit from a callback. Nobody must be left waiting.
                self._breakage = self._breakage or (0, _native.LOST, repr(error).encode())
                self._native.terminate()
        self._fail_the_rest()
        self._constants = Constants()
        _native.free_spare_memory()
        _open_pools.discard(self)
        self._has_ended.set()

    def _pass_on(
        self, output: list[tuple[int, bool, bytes]], answers: list[Answer], notice: bytes
    ) -> None:
        for process, is_error, data in output:
            self._show(process, is_error, data)
        if notice:
            self._show(0, True, b"gpuherd: waiting: " + notice + b"\n")
        self._deliver(answers)
        if self._held:
            self._send_held()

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
            self._held.clear()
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


_open_pools: set[Pool] = set()


@atexit.register
def _finish_open_pools() -> None:
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    pools = list(_open_pools)
    for pool in pools:
        pool.terminate() if was_interrupted else pool.close()
    for pool in pools:
        pool.join()
