"""Runs Python functions, commands and kernels on all the GPUs of a machine.

with gpuherd.Executor(initializer=load, memory="8GiB") as pool:
    vectors = list(pool.map(embed, shards))
"""

import importlib

from gpuherd._on_import import after_import_of
from gpuherd._warm import state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuherd._arrays import empty
    from gpuherd._devices import devices
    from gpuherd._errors import CallTimeout, Error, JobFailed, WorkerLost
    from gpuherd._executor import Executor
    from gpuherd._jobs import Queue
    from gpuherd._kernels import Kernel, sqrt
    from gpuherd._native import __version__ as __version__
    from gpuherd._steps import run_steps

__all__ = [
    "CallTimeout",
    "Error",
    "Executor",
    "JobFailed",
    "Kernel",
    "Queue",
    "WorkerLost",
    "devices",
    "empty",
    "run_steps",
    "sqrt",
    "state",
]

# Each is loaded at its first use. A call's process needs none, and may lack what they import.
_HOMES = {
    "CallTimeout": "_errors",
    "Error": "_errors",
    "Executor": "_executor",
    "JobFailed": "_errors",
    "Kernel": "_kernels",
    "Queue": "_jobs",
    "WorkerLost": "_errors",
    "__version__": "_native",
    "devices": "_devices",
    "empty": "_arrays",
    "run_steps": "_steps",
    "sqrt": "_kernels",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'gpuherd' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"gpuherd.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*_HOMES, "state"]


def _make_joblib_backend(*arguments: object, **options: object) -> object:
    return importlib.import_module("gpuherd._joblib").Backend(*arguments, **options)


after_import_of(
    "joblib", lambda joblib: joblib.register_parallel_backend("gpuherd", _make_joblib_backend)
)
