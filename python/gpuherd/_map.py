"""The results of Executor.map, in order, without a Future for each."""

import collections
import contextlib
import itertools
import math
import queue
import time
from collections.abc import Callable, Iterator
from typing import Any

from gpuherd import _native
from gpuherd._packing import Packed, size_of, unpack
from gpuherd._pool import FAILED_HERE, Answer, PoolClient, value_of

_CALLS_AT_ONCE = 512
_BYTES_AT_ONCE = 1 << 20


class Mapping:
    def __init__(
        self,
        pool: PoolClient,
        function: Callable[..., object],
        arguments: Iterator[tuple[Any, ...]],
        timeout: float | None,
        buffersize: int | None,
    ) -> None:
        self._pool = pool
        self._function = function
        self._shipment = pool.ship(function)
        self._kept = [self._shipment.kept]
        self._is_lazy = False
        self._arguments: Iterator[tuple[Any, ...]] | None = arguments
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._buffersize = buffersize
        self._arrived: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._early: dict[int, Answer] = {}
        self._unread: collections.deque[range] = collections.deque()
        self._submitted = 0
        # It is raised after the results of what came before it.
        self._input_error: Exception | None = None
        self._bar: Any = None

    def start(self, progress: bool | str, total: int | None) -> Iterator[Any]:
        self._is_lazy = total is None
        if progress:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=total, desc=None if progress is True else progress, unit="call")
        try:
            self._submit(self._buffersize)
        except BaseException as error:
            self._end(error)
            raise
        if self._bar is not None and self._arguments is None:
            self._bar.total = self._submitted
        return self._results()

    def deliver(self, answer: Answer) -> None:
        if self._bar is not None:
            with contextlib.suppress(OSError, ValueError):
                self._bar.update()
                if self._bar.n == self._bar.total:
                    self._bar.close()
        self._arrived.put(answer)

    def _submit(self, count: int | None) -> None:
        end = math.inf if count is None else self._submitted + count
        while self._arguments is not None and self._submitted < end:
            self._pool.await_room(self._deadline)
            self._take(int(min(_CALLS_AT_ONCE, end - self._submitted)))

    def _add(self, taken: list[Packed]) -> None:
        if taken:
            self._unread.append(self._pool.add(self._shipment, taken, self))
            self._submitted += len(taken)
            taken.clear()

    def _take(self, count: int) -> None:
        """Each is packed before the next is made, which may be in the same buffer."""
        taken: list[Packed] = []
        size, is_packing, end = 0, False, self._submitted + count
        try:
            for arguments in itertools.islice(self._arguments or (), count):
                is_packing = True
                packed = self._shipment.pack(arguments)
                if self._is_lazy and self._shipment.has_shared_argument:
                    # The function names it too, and a generator may have changed it since.
                    self._add(taken)
                    self._shipment = self._pool.ship(self._function)
                    packed = self._shipment.pack(arguments)
                    self._kept += filter(None, [self._shipment.kept])
                is_packing = False
                taken.append(packed)
                size += len(packed) if type(packed) is bytes else size_of(packed)
                if size >= _BYTES_AT_ONCE:
                    break
        except Exception as error:
            if self._buffersize is None and not is_packing:
                raise
            _note_item(error, self._submitted + len(taken))
            self._input_error = error
        self._add(taken)
        if size < _BYTES_AT_ONCE and self._submitted < end:
            self._arguments = None

    def _await(self, call: int) -> Answer:
        while call not in self._early:
            left = None if self._deadline is None else max(self._deadline - time.monotonic(), 0)
            try:
                answer = self._arrived.get(timeout=left)
            except queue.Empty:
                raise TimeoutError from None
            if answer[0] == call:
                return answer
            self._early[answer[0]] = answer
        return self._early.pop(call)

    def _results(self) -> Iterator[Any]:
        # In steps, so that the pool has something to batch.
        step = max(1, (self._buffersize or 0) // 8)
        item = 0
        try:
            while self._unread:
                for call in self._unread[0]:
                    yield _value_of(self._await(call), item)
                    item += 1
                    if self._arguments is not None and item % step == 0:
                        self._submit(step)
                self._unread.popleft()
            if self._input_error:
                raise self._input_error
        except BaseException as error:
            self._end(error)
            raise
        self._end(None)

    def _end(self, error: BaseException | None) -> None:
        # From the last, or the processes would begin each before its turn here.
        for calls in reversed(self._unread):
            self._pool.abandon(calls, interrupt=isinstance(error, KeyboardInterrupt))
        if self._bar is not None:
            self._bar.close()


def _value_of(answer: Answer, item: int) -> Any:
    try:
        return unpack(answer[2]) if answer[1] == _native.RETURNED else value_of(answer)
    except Exception as error:
        # All the calls of a broken pool have one exception.
        if answer[1] != FAILED_HERE:
            _note_item(error, item)
        raise


def _note_item(error: Exception, item: int) -> None:
    error.add_note(f"It was raised for item {item} of the map, counted from 0.")
