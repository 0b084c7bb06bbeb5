"""The results of Executor.map, in order, without a Future for each."""

import collections
import contextlib
import itertools
import queue
import time
from collections.abc import Callable, Iterator
from typing import Any

from gpuherd._pool import Answer, Pool, value_of


class Mapping:
    def __init__(
        self,
        pool: Pool,
        function: Callable[..., object],
        arguments: Iterator[tuple[Any, ...]],
        timeout: float | None,
        buffersize: int | None,
    ) -> None:
        self._pool = pool
        self._shipment = pool.ship(function)
        self._arguments: Iterator[tuple[Any, ...]] | None = arguments
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._buffersize = buffersize
        self._arrived: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._early: dict[int, Answer] = {}
        self._unread: collections.deque[range] = collections.deque()
        self._count = 0  # of calls that have been submitted and not yielded
        self._input_error: Exception | None = None
        self._bar: Any = None

    def start(self, progress: bool | str, total: int | None) -> Iterator[Any]:
        first = self._take(self._buffersize)
        if self._input_error and self._buffersize is None:
            raise self._input_error
        if progress:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                total=len(first) if self._arguments is None else total,
                desc=None if progress is True else progress,
                unit="call",
            )
        self._submit(first)
        return self._results()

    def deliver(self, answer: Answer) -> None:
        if self._bar is not None:
            with contextlib.suppress(OSError, ValueError):
                self._bar.update()
                if self._bar.n == self._bar.total:
                    self._bar.close()
        self._arrived.put(answer)

    def _take(self, count: int | None) -> list[tuple[Any, ...]]:
        taken: list[tuple[Any, ...]] = []
        try:
            taken.extend(itertools.islice(self._arguments or (), count))
        except Exception as error:
            # It is raised after the results of what came before it.
            self._input_error = error
        if len(taken) != count:
            self._arguments = None
        return taken

    def _submit(self, arguments: list[tuple[Any, ...]]) -> None:
        if arguments:
            self._unread.append(self._pool.add(self._shipment, arguments, None, self))
            self._count += len(arguments)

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
        try:
            while self._unread:
                for call in self._unread[0]:
                    yield value_of(self._await(call))
                    self._count -= 1
                    if self._arguments is not None and self._count + step <= (
                        self._buffersize or 0
                    ):
                        self._submit(self._take(step))
                self._unread.popleft()
            if self._input_error:
                raise self._input_error
        finally:
            for calls in reversed(self._unread):
                self._pool.abandon(calls)
            if self._bar is not None:
                self._bar.close()
