from concurrent.futures.process import BrokenProcessPool
from typing import Any


class Error(Exception):
    """gpuherd has refused something, or could not do it."""

    __module__ = "gpuherd"


class WorkerLost(Error, BrokenProcessPool):
    """The call's process died on its last attempt. The pool goes on."""

    __module__ = "gpuherd"


class CallTimeout(WorkerLost, TimeoutError):
    """The call's last attempt took longer than the pool's `timeout`, so its process was killed."""

    __module__ = "gpuherd"


class JobFailed(Error):
    """A job has no result, since it did not succeed. `job` is its status."""

    __module__ = "gpuherd"

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        reason = f": {self.job['reason']}" if self.job["reason"] else ""
        return f"job {self.job['id']} ({self.job['name']}) is {self.job['state']}{reason}"
