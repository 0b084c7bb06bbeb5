"""joblib.parallel_config(backend="gpuherd"). Further keywords are those of Executor."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib.parallel import ParallelBackendBase

from gpuherd._executor import Executor


def _run(tasks: Callable[[], object]) -> object:
    return tasks()


class Backend(ParallelBackendBase):  # type: ignore[misc]
    """Its processes stay warm from one Parallel to the next, and end with it."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        self._options = options
        self._executor: tuple[int | None, Executor] | None = None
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

    def configure(self, n_jobs: int | None = None, parallel: object = None, **_: object) -> int:
        self.parallel = parallel
        workers = self._workers(n_jobs)
        if self._executor is None or self._executor[0] != workers:
            self._executor = workers, Executor(**{"max_workers": workers, **self._options})
        return self.effective_n_jobs(n_jobs)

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
            (workers, executor), self._executor = self._executor, None
            executor.terminate_workers()
            if ensure_ready:
                self.configure(workers, self.parallel)
