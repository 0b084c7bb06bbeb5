import concurrent.futures
import operator
import os
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, ParamSpec, TypeVar, Unpack

from gpuherd import _native
from gpuherd._map import Mapping
from gpuherd._pool import FAILED_HERE, Answer, PoolClient, value_of
from gpuherd._shipping import Shipper
from gpuherd._terms import PoolKeys, device_names, job_file_text

P = ParamSpec("P")
T = TypeVar("T")


class _Future(concurrent.futures.Future[T]):
    """It asks the pool whether its call has begun, so no message is needed to say so."""

    def __init__(self, pool: PoolClient) -> None:
        super().__init__()
        self._pool = pool
        self.call = 0
        self.kept: list[object] = []

    def running(self) -> bool:
        return not self.done() and self._pool.is_running(self.call)

    def cancel(self) -> bool:
        if not self.done() and self._pool.cancel(self.call):
            self._note_cancelled()
        return self.cancelled()

    def _note_cancelled(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()

    def deliver(self, answer: Answer) -> None:
        if answer[1] == FAILED_HERE and type(answer[2]) is concurrent.futures.CancelledError:
            return self._note_cancelled()
        try:
            value = value_of(answer)
        except BaseException as error:
            # Without these frames, which would tie the future into a cycle.
            return self.set_exception(error.with_traceback(None))
        finally:
            self.kept = []
        return self.set_result(value)


def _at_least_one(name: str, count: int | None) -> int | None:
    if count is not None and operator.index(count) <= 0:
        raise ValueError(f"{name} must be greater than 0")
    return count and operator.index(count)


def _program() -> str:
    return os.path.basename(getattr(sys.modules["__main__"], "__file__", None) or "python")


def _default_name() -> str:
    return "pool-" + _program().removesuffix(".py")


def _start(
    terms: dict[str, object],
    variables: dict[str, object],
    processes: int | None,
    calls_each: int | None,
) -> _native.ProcessPool:
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    script = os.path.join(os.path.dirname(__file__), "_start_pool_process.py")
    path = os.pathsep.join(path for path in sys.path if isinstance(path, str))
    # With a seed of its own, each process would go through a set of strings in another order.
    seed = os.environ.get("PYTHONHASHSEED", "")
    seed = seed if seed.isdigit() else "0"
    variables = {"PYTHONHASHSEED": seed, **variables, "GPUHERD_POOL_PATH": path}
    job = {"command": [sys.executable, *flags, "-P", script, _program()], **terms, "env": variables}
    relay = [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "_start_relay.py")]
    words = list(map(os.fsencode, relay))
    return _native.ProcessPool.start(job_file_text([job]), processes, calls_each, words)


class Executor(concurrent.futures.Executor):
    """Like ProcessPoolExecutor, but each process is a job of the queue, with GPUs of its own.

    By default there is a process for each device. With `memory`, such as "8GiB", processes share
    cards with each other and with other jobs. `initializer` runs once in each, and a call gets what
    it has returned from `gpuherd.state()`. A call whose process dies, or that takes longer than
    `timeout`, is run again up to `retries` times. The other keys of a job, such as `gpus`, `cpus`
    and `env`, hold for each process. `mp_context` is ignored.
    """

    __module__ = "gpuherd"
    _trusts_libraries = False

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        name: str | None = None,
        max_tasks_per_child: int | None = None,
        mp_context: object = None,
        **keys: Unpack[PoolKeys],
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if unknown := sorted(keys.keys() - PoolKeys.__annotations__.keys()):
            raise TypeError(
                f"Executor got an unexpected keyword argument {unknown[0]!r}; "
                f"of a job's keys it takes {', '.join(PoolKeys.__annotations__)}"
            )
        arguments = tuple(initargs)
        native = _start(
            {"name": _default_name() if name is None else name, **keys},
            {**self._variables(), **(keys.get("env") or {})},
            _at_least_one("max_workers", max_workers),
            _at_least_one("max_tasks_per_child", max_tasks_per_child),
        )
        # Dask and others read it under this name.
        self._max_workers = native.most_processes
        is_local = device_names(keys.get("hosts") or "local") == ["local"]
        shipper = Shipper(initializer, arguments, trusts_libraries=self._trusts_libraries)
        self._pool = PoolClient(native, shipper, None if is_local else os.getcwd())
        weakref.finalize(self, self._pool.close).atexit = False  # type: ignore[misc]

    def _variables(self) -> dict[str, str]:
        """Those that a process must have before it imports anything."""
        return {}

    @property
    def max_workers(self) -> int:
        return self._max_workers

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        self._pool.check_open()
        self._pool.await_room()
        self._pool.check_open()
        future: _Future[T] = _Future(self._pool)
        try:
            shipment = self._pool.ship(fn)
            arguments = shipment.pack(args, kwargs)
        except Exception as error:
            future.set_exception(error)
            return future
        future.kept = shipment.kept
        future.call = self._pool.add(shipment, [arguments], future)[0]
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool | str = False,
    ) -> Iterator[T]:
        """The results in order. Small calls are batched as needed, so `chunksize` is ignored.

        With `buffersize`, the iterables are read only that far ahead of the results. `progress`
        shows a bar, with that label if it is a string.
        """
        _at_least_one("chunksize", chunksize)
        sizes = [len(items) for items in iterables if isinstance(items, Sized)]
        total = min(sizes, default=0) if len(sizes) == len(iterables) else None
        arguments = zip(*iterables, strict=False)
        mapping = Mapping(
            self._pool, fn, arguments, timeout, _at_least_one("buffersize", buffersize)
        )
        return (
            _keeping(self, mapping.start(progress, total))
            if buffersize
            else mapping.start(progress, total)
        )

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.close(cancel=cancel_futures)
        if wait:
            self._pool.join()

    def terminate_workers(self) -> None:
        """Shuts down at once. Calls that are running raise WorkerLost, and others are cancelled."""
        self._pool.terminate()
        self._pool.join()

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self.terminate_workers()
        else:
            self.shutdown()


def _keeping(executor: Executor, results: Iterator[T]) -> Iterator[T]:
    """An executor that nothing refers to shuts down, and these results still need it."""
    yield from results
