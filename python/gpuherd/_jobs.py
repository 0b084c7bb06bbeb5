"""The durable queue."""

import json
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from gpuherd import _native
from gpuherd._errors import Error, JobFailed
from gpuherd._terms import job_file_text

# What `gpuherd status --json` has for a job.
Status = dict[str, Any]
# An id, a name, a range such as "3-9", a status, or several of those.
Job = int | str | Mapping[str, Any]
Jobs = Job | Iterable[Job]
_Ranges = list[tuple[int, int]]


def _ids(ranges: _Ranges) -> list[int]:
    return [job for first, last in ranges for job in range(first, last + 1)]


def _each(jobs: Jobs) -> Iterator[int | str]:
    is_one = isinstance(jobs, str | Mapping) or not isinstance(jobs, Iterable)
    for job in cast(Iterable[Job], [jobs] if is_one else jobs):
        yield job if isinstance(job, str) else int(job["id"] if isinstance(job, Mapping) else job)


def _numbers(jobs: Jobs) -> set[int]:
    return {job for job in _each(jobs) if isinstance(job, int)}


def _names(jobs: Jobs) -> list[str]:
    """With consecutive ids as ranges, since a sweep may have a million."""
    names: list[str] = []
    runs: list[list[int]] = []
    for job in _each(jobs):
        if isinstance(job, str):
            names.append(job)
        elif runs and runs[-1][1] + 1 == job:
            runs[-1][1] = job
        else:
            runs.append([job, job])
    return names + [f"{first}-{last}" if first < last else str(first) for first, last in runs]


class Queue:
    """The queue that the `gpuherd` command uses. Its jobs outlive this program.

    A method takes ids, names or ranges such as "3-9", alone or in a list, and answers in the order
    of the ids. Any thread may call it.

    With `cluster`, it is the batch of `gpuherd cluster` that has this record folder.
    """

    __module__ = "gpuherd"

    def __init__(self, *, cluster: str | os.PathLike[str] | None = None) -> None:
        self._record = None if cluster is None else os.fsencode(os.path.abspath(cluster))
        self._folder = _native.state_folder()
        self._local = threading.local()

    @property
    def _queue(self) -> _native.Queue:
        if getattr(self._local, "pid", None) != os.getpid():
            self._local.queue = (
                _native.Queue.of_batch(self._record)
                if self._record
                else _native.Queue(self._folder)
            )
            self._local.pid = os.getpid()
        queue: _native.Queue = self._local.queue
        return queue

    def _select(self, jobs: Jobs) -> _Ranges:
        names = _names(jobs)
        return self._queue.select(names) if names else []

    def _status(self, ranges: _Ranges) -> list[Status]:
        statuses: list[Status] = json.loads(self._queue.status(ranges))
        return statuses

    def submit(
        self,
        jobs: str | os.PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any]],
        *,
        resume: bool = False,
        assume_old: Iterable[str | os.PathLike[str]] = (),
    ) -> list[int]:
        """Takes what a job file holds, or one job, or a job file's path. Returns the ids.

        With `resume`, it leaves out the jobs whose work is done and still valid. `assume_old` has
        patterns of files whose changes are not to stop that.
        """
        is_one = isinstance(assume_old, str | os.PathLike)
        old = [str(pattern) for pattern in ([assume_old] if is_one else assume_old)]
        if isinstance(jobs, str | os.PathLike):
            ranges, doubts = self._queue.submit(os.fsencode(jobs), True, resume, old)
        else:
            is_one_job = isinstance(jobs, Mapping) and "jobs" not in jobs
            ranges, doubts = self._queue.submit(
                job_file_text([jobs] if is_one_job else jobs), False, resume, old
            )
        for doubt in doubts:
            warnings.warn(os.fsdecode(doubt), stacklevel=2)
        return _ids(ranges)

    def status(self, jobs: Jobs | None = None) -> list[Status]:
        """Of all jobs by default."""
        return self._status(self._queue.select([]) if jobs is None else self._select(jobs))

    def show(self, job: Job) -> Status:
        """One job's status, with its "request", its "curve" and the "history" of its attempts."""
        ranges = self._select(job)
        if (count := sum(last + 1 - first for first, last in ranges)) != 1:
            raise Error(f"show() is for one job, and {job!r} stands for {count}")
        details: Status = json.loads(self._queue.details(ranges))[0]
        return details

    def table(
        self, jobs: Jobs | None = None, sort: str | Iterable[str] = ()
    ) -> list[dict[str, Any]]:
        """The rows of `gpuherd results`, as pandas.DataFrame takes them. It does not wait."""
        ranges = self._queue.select([]) if jobs is None else self._select(jobs)
        columns = [sort] if isinstance(sort, str) else list(sort)
        rows: list[dict[str, Any]] = json.loads(self._queue.table(ranges, columns))
        return rows

    def wait(self, jobs: Jobs | None = None, timeout: float | None = None) -> list[Status]:
        """Until they have ended, in whatever way.

        By default those are all that have not yet, and all failures that no wait has told of.

        Raises TimeoutError after `timeout` seconds. Neither that nor Ctrl-C cancels the jobs.
        """
        ranges = self._queue.select_awaitable([]) if jobs is None else self._select(jobs)
        if not self._queue.wait(ranges, timeout, False):
            raise TimeoutError(f"the jobs have not ended within {timeout} seconds")
        if jobs is None and (gone := self._queue.take_removed_failure()):
            raise Error(f"job {gone} did not succeed, and was removed before a wait told of it")
        return self._status(ranges)

    def results(
        self, jobs: Jobs, timeout: float | None = None, *, return_exceptions: bool = False
    ) -> list[Any]:
        """Waits, and gives the result of each. Raises JobFailed unless all succeed.

        With `return_exceptions`, each JobFailed is in the list instead, in its job's place.
        """
        given = list(jobs) if isinstance(jobs, Iterator) else jobs
        statuses = self.wait(given, timeout)
        if missing := _numbers(given) - {status["id"] for status in statuses}:
            raise Error(f"job {min(missing)} is no longer in the queue, and nor is its result")
        results = [
            status["result"] if status["state"] == "succeeded" else JobFailed(status)
            for status in statuses
        ]
        for result in results:
            if isinstance(result, JobFailed) and not return_exceptions:
                raise result
        return results

    def logs(self, jobs: Jobs, tail: int | None = None) -> str:
        """What they have printed so far, one job after the other; or the last `tail` lines."""
        if tail is not None and tail < 0:
            raise ValueError("tail is a number of lines, and cannot be negative")
        return self._queue.read_logs(self._select(jobs), tail).decode(errors="replace")

    def cancel(self, jobs: Jobs) -> list[int]:
        """Returns those that were unfinished, once they have ended."""
        ranges = self._queue.cancel(self._select(jobs))
        self._queue.wait(ranges, None, True)
        return _ids(ranges)

    def finish(self, jobs: Jobs) -> list[int]:
        """Ends those that run, as successes with their latest results, and returns them."""
        ranges = self._queue.finish(self._select(jobs))
        self._queue.wait(ranges, None, True)
        return _ids(ranges)

    def rerun(self, jobs: Jobs, **terms: Any) -> list[int]:
        """Queues new jobs like these, with the code that they ran. Takes terms as `update` does."""
        ranges, without_code = self._queue.rerun(self._select(jobs), job_file_text(terms))
        if without_code:
            warnings.warn(
                f"job {without_code[0][0]} has no recorded code, so it runs today's files",
                stacklevel=2,
            )
        return _ids(ranges)

    def retry(self, jobs: Jobs, *, front: bool = False, **terms: Any) -> list[int]:
        """Queues those again that did not succeed, and what was skipped because of them.

        Takes new terms as `update` does.
        """
        return _ids(self._queue.change(self._select(jobs), job_file_text(terms), front, True))

    def update(self, jobs: Jobs, *, front: bool = False, **terms: Any) -> list[int]:
        """Changes those that have not started, and returns them.

        The terms are keys of a job file, such as memory="40GiB", and None takes one away.
        """
        return _ids(self._queue.change(self._select(jobs), job_file_text(terms), front, False))

    def hold(self, jobs: Jobs) -> list[int]:
        """Keeps those that wait from starting, and returns them."""
        return _ids(self._queue.set_held(self._select(jobs), True))

    def release(self, jobs: Jobs) -> list[int]:
        """Lets those start that were held, and returns them."""
        return _ids(self._queue.set_held(self._select(jobs), False))
