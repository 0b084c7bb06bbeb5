"""joblib.parallel_config(backend="gpuherd"). Further keywords are those of Executor."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib.parallel import ParallelBackendBase

from gpuherd._executor import Executor

# Parallel passes these to every back end.
_OF_OTHER_BACKENDS = frozenset(
    {"max_nbytes", "temp_folder", "mmap_mode", "prefer", "require", "verbose", "context"}
    | {"idle_worker_timeout"}
)


def _are_the_same(one: object, other: object) -> bool:
    """Without comparing arrays, as `initargs` may hold."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(
            _are_the_same(one[key], other[key]) for key in one
        )
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return len(one) == len(other) and all(map(_are_the_same, one, other))
    return one is other or (
        isinstance(one, str | int | float) and type(one) is type(other) and one == other
    )


def _run(tasks: Callable[[], object]) -> object:
    return tasks()


class _LimitedExecutor(Executor):
    # scikit-learn passes one generator to several tasks on purpose.
    _trusts_libraries = True

    def __init__(self, limits: dict[str, str], **options: Any) -> None:
        self._limits = limits
        super().__init__(**options)

    def _variables(self) -> dict[str, str]:
        return self._limits


class Backend(ParallelBackendBase):  # type: ignore[misc]
    """Its processes stay warm from one Parallel to the next, and end with it."""

    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    def __init__(
        self,
        nesting_level: int | None = None,
        inner_max_num_threads: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._own_options = self._options = options
        self._executor: tuple[tuple[int, dict[str, str]], Executor] | None = None
        self._devices: int | None = None

    def _workers(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        if self._devices is None:
            with Executor(**self._options) as executor:
                self._devices = executor.max_workers
        return max(1, self._devices + 1 + (n_jobs or -1))

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        # With 1, joblib would run the tasks in this process, on a card that it was not given.
        return max(2, self._workers(n_jobs))

    def configure(self, n_jobs: int | None = None, parallel: object = None, **given: Any) -> int:
        self.parallel = parallel
        options = {name: value for name, value in given.items() if name not in _OF_OTHER_BACKENDS}
        if not _are_the_same({**self._own_options, **options}, self._options):
            self._options, self._devices, self._executor = (
                {**self._own_options, **options},
                None,
                None,
            )
        self._start(self._workers(n_jobs))
        return self.effective_n_jobs(n_jobs)

    def _start(self, workers: int) -> None:
        # The same limits on the threads of BLAS and OpenMP that loky's processes get.
        limits = self._prepare_worker_env(workers)
        if self._executor is None or self._executor[0] != (workers, limits):
            options = {"max_workers": workers, **self._options}
            self._executor = (workers, limits), _LimitedExecutor(limits, **options)

    def submit(
        self, func: Callable[[], object], callback: Callable[[Future[object]], None] | None = None
    ) -> Future[object]:
        assert self._executor, "joblib configures a back end before it submits"
        future = self._executor[1].submit(_run, func)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[object]) -> object:
        return out.result()

    def terminate(self) -> None:
        # Parallel refers to this, and the cycle would keep the processes after their use.
        self.parallel = None

    def abort_everything(self, ensure_ready: bool = True) -> None:
        if self._executor:
            ((workers, _), executor), self._executor = self._executor, None
            executor.terminate_workers()
            if ensure_ready:
                self._start(workers)
