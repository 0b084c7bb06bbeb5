"""Kernels on NumPy arrays."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuherd import _native
from gpuherd._errors import Error
from gpuherd._kernel_arguments import (
    Argument,
    Array,
    Lengths,
    Named,
    count_of,
    flag_of,
    lengths_of,
    read_argument,
    read_constant,
)
from gpuherd._terms import Devices, Duration, device_names, duration_text

Source = str | os.PathLike[str]
Options = str | Sequence[str]

_MOST_DISPATCHERS = 3
_PLAIN_TYPES = {np.ndarray, *(np.dtype(code).type for code in "bBhHiIlLqQefd")}


class Placement(TypedDict, total=False):
    """These mean what they do in a job file."""

    devices: Devices | None
    backend: Literal["cuda", "opencl"] | None
    priority: int
    timeout: Duration | None


class _Connection:
    """One for all threads, which is replaced when its dispatcher has gone or it is full."""

    _lock = threading.Lock()
    _current: tuple[object, _native.KernelRunner] | None = None

    @classmethod
    def get(cls, instead_of: _native.KernelRunner | None) -> _native.KernelRunner:
        with cls._lock:
            runner = cls.if_open()
            if runner is None or runner is instead_of:
                runner = _native.KernelRunner()
                cls._current = (os.getpid(), _native.state_folder()), runner
            return runner

    @classmethod
    def if_open(cls) -> _native.KernelRunner | None:
        current = cls._current
        if current is None or current[0] != (os.getpid(), _native.state_folder()):
            return None
        return None if current[1].is_full() else current[1]


def _place(task: _native.Task, placement: Placement) -> None:
    if unknown := placement.keys() - Placement.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if (devices := placement.get("devices")) is not None:
        task.set_devices(device_names(devices))
    if (backend := placement.get("backend")) is not None:
        if backend.lower() not in ("cuda", "opencl"):
            raise ValueError(f'backend must be "cuda" or "opencl", not {backend!r}')
        task.set_cuda(backend.lower() == "cuda")
    if (timeout := placement.get("timeout")) is not None:
        task.set_timeout(duration_text(timeout))
    task.set_priority(placement.get("priority", 0))


def run_task(
    make_task: Callable[[_native.KernelRunner], _native.Task],
    arrays: Sequence[Array],
    placement: Placement,
    *,
    may_leave_gaps: bool = False,
) -> _native.KernelResult:
    """Runs it again if the dispatcher dies."""
    for array in arrays:
        array.share(arrays, may_leave_gaps=may_leave_gaps)
    runner = None
    for _ in range(_MOST_DISPATCHERS):
        runner = _Connection.get(instead_of=runner)
        task = make_task(runner)
        _place(task, placement)
        if (result := runner.run(task)) is not None:
            for array in arrays:
                array.copy_back()
            return result
    raise Error("the dispatcher keeps dying while it runs this kernel")


def warn_of(result: _native.KernelResult) -> None:
    """From the line that has called the caller."""
    for warning in result.warnings:
        warnings.warn(warning, RuntimeWarning, stacklevel=3)


def _run_if_small(
    source: _native.KernelSource | None, arguments: tuple[object, ...], placement: Placement
) -> bool:
    """To look at arguments in Python takes longer than a small job. The last one is the output."""
    runner = _Connection.if_open()
    if runner is None or not _PLAIN_TYPES.issuperset(map(type, arguments)):
        return False
    task = runner.task(source)
    if placement:
        _place(task, placement)
    return runner.run_on_copies(task, arguments)


@dataclass(frozen=True)
class Step:
    """One call of a kernel."""

    source: _native.KernelSource | None
    arguments: Sequence[Argument]
    geometry: tuple[list[int], list[int], int, int, bool | None] | None = None
    constants: Mapping[str, Argument] = field(default_factory=dict)

    def all_arguments(self) -> list[Argument]:
        return [*self.arguments, *self.constants.values()]

    def task_for(
        self, runner: _native.KernelRunner, add: Callable[[Argument, _native.Task], None]
    ) -> _native.Task:
        task = runner.task(self.source)
        if self.geometry is not None:
            task.set_geometry(*self.geometry)
        for argument in self.arguments:
            add(argument, task)
        for name, constant in self.constants.items():
            add(constant, task)
            task.make_last_constant(name)
        return task


def _run(call: Step, placement: Placement, *, verify: bool = False) -> _native.KernelResult:
    def make_task(runner: _native.KernelRunner) -> _native.Task:
        def add(argument: Argument, task: _native.Task) -> None:
            if isinstance(argument, Named):
                raise TypeError(f"{argument.name!r} is no array; only steps take arrays by name")
            argument.add_to(task, runner)

        task = call.task_for(runner, add)
        task.set_verify(verify)
        return task

    arrays = [each for each in call.all_arguments() if isinstance(each, Array)]
    return run_task(make_task, arrays, placement, may_leave_gaps=call.source is not None)


def sqrt(
    x: ArrayLike, out: NDArray[Any] | None = None, **placement: Unpack[Placement]
) -> NDArray[Any]:
    """The square roots, computed on all devices. Integers give float64."""
    given = np.asarray(x)
    if given.dtype.char in "fd" and given.dtype.isnative:
        if out is None:
            out = np.empty(given.shape, given.dtype)
        is_alike = type(out) is np.ndarray and out.shape == given.shape and out.dtype == given.dtype
        if is_alike and _run_if_small(None, (given, out), placement):
            return out
    if given.dtype.kind in "biu":
        given = given.astype(np.float64)
    dtype = given.dtype.newbyteorder("=")
    if dtype not in (np.float32, np.float64):
        raise TypeError(f"sqrt takes float32, float64 or integers, not {given.dtype}")
    if out is None:
        out = np.empty(given.shape, dtype)
    output = Array.of("out", {"out": out, "shape": -1})
    if (out.shape, out.dtype.newbyteorder("=")) != (given.shape, dtype):
        raise ValueError(f"out must be {dtype} of shape {given.shape}, not {out.dtype} {out.shape}")
    if given.size:
        _run(Step(None, [Array.of("in", {"in": given, "shape": -1}), output]), placement)
    return out


def _code(source: Source | None, options: Options) -> tuple[bytes, str, list[str]]:
    words = options.split() if isinstance(options, str) else list(options)
    if isinstance(source, str) and "{" in source and "(" in source:
        return b"", source.removeprefix("\ufeff"), words
    return os.fsencode(source or ""), "", words


class Kernel:
    """Your own kernel. `cuda` and `opencl` are each a path, or the source itself.

    The other arguments mean what they do in a job file. It is compiled at its first call.
    """

    __module__ = "gpuherd"

    def __init__(
        self,
        entry: str,
        cuda: Source | None = None,
        opencl: Source | None = None,
        *,
        block: Lengths | None = None,
        shared_bytes: int = 0,
        options: Options | Mapping[str, Options] = (),
        constants: Mapping[str, object] | None = None,
    ) -> None:
        each = options if isinstance(options, Mapping) else {"cuda": options, "opencl": options}
        self._block = [] if block is None else lengths_of(block, "block")
        self._shared_bytes = min(count_of(shared_bytes, "shared_bytes"), (1 << 31) - 1)
        self._constants = dict(constants or {})
        self._read_constants()
        self._is_plain = len(self._block) <= 1 and not (self._shared_bytes or self._constants)
        self._source = _native.KernelSource(
            entry,
            _code(cuda, each.get("cuda", ())),
            _code(opencl, each.get("opencl", ())),
            self._block[0] if len(self._block) == 1 else 0,
        )

    def _read_constants(self) -> dict[str, Argument]:
        """Anew for each call, since an Array holds that call's shared memory."""
        return {name: read_constant(name, given) for name, given in self._constants.items()}

    def step(
        self,
        *arguments: object,
        out: object = None,
        grid: Lengths | None = None,
        rows_per_block: int = 0,
        split: bool | None = None,
    ) -> Step:
        """A call for `run_steps`, whose arrays go by their names: {"in": "t", "halo": 1}."""
        geometry = (
            [] if grid is None else lengths_of(grid, "grid"),
            self._block if len(self._block) > 1 else [],
            count_of(rows_per_block, "rows_per_block"),
            self._shared_bytes,
            None if split is None else flag_of(split, "split"),
        )
        given = arguments if out is None else (*arguments, {"out": out})
        return Step(self._source, [*map(read_argument, given)], geometry, self._read_constants())

    def __call__(
        self,
        *arguments: object,
        out: NDArray[Any] | None = None,
        grid: Lengths | None = None,
        rows_per_block: int = 0,
        split: bool | None = None,
        verify: bool = False,
        **placement: Unpack[Placement],
    ) -> Any:
        """Runs it, and returns the array that it has written, or a tuple of several.

        The arguments are the kernel's; without a `grid`, those before `first` and `count`. An array
        is an input unless it is given as in a job file, such as {"out": array} or
        {"in": array, "halo": 1}. `out` is one more output, after the others.
        """
        says_no_more = grid is None and split in (None, True) and not (rows_per_block or verify)
        if (
            self._is_plain
            and says_no_more
            and _run_if_small(self._source, (*arguments, out), placement)
        ):
            return out
        call = self.step(*arguments, out=out, grid=grid, rows_per_block=rows_per_block, split=split)
        arrays = [each for each in call.arguments if isinstance(each, Array)]
        outputs = [each.result for each in arrays if each.result is not None]
        if not outputs:
            raise TypeError('a kernel needs an output: pass out=array, or {"out": array}')
        warn_of(_run(call, placement, verify=verify))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
