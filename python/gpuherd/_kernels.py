"""Kernels on NumPy arrays."""

import math
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuherd import _native
from gpuherd._arrays import empty, shared_part
from gpuherd._errors import Error
from gpuherd._terms import Devices, Duration, device_names, duration_text

Source = str | os.PathLike[str]
Options = str | Sequence[str]

_ROLES = ("in", "out", "whole")
_MOST_DISPATCHERS = 3
_WORTH_SHARING = 16 << 20


class Placement(TypedDict, total=False):
    """These mean what they do in a job file."""

    devices: Devices | None
    backend: Literal["cuda", "opencl"] | None
    priority: int
    timeout: Duration | None


class _Connection:
    """One for all threads, which is replaced when its dispatcher has gone."""

    _lock = threading.Lock()
    _current: tuple[object, _native.KernelRunner] | None = None

    @classmethod
    def get(cls, instead_of: _native.KernelRunner | None) -> _native.KernelRunner:
        key = os.getpid(), _native.state_folder()
        with cls._lock:
            if cls._current is None or cls._current[0] != key or cls._current[1] is instead_of:
                cls._current = key, _native.KernelRunner()
            return cls._current[1]


class _Array:
    """An argument, and the shared memory that stands in for it unless it lies there already."""

    def __init__(self, role: str, given: Any, *, has_rows: bool = True) -> None:
        if role == "out" and not (isinstance(given, np.ndarray) and given.flags.writeable):
            raise TypeError("a kernel's output must be a NumPy array that can be written to")
        self.role = role
        self.given: NDArray[Any] = np.asarray(given)
        self.shared = self.given
        self._has_rows = has_rows and role != "whole" and self.given.ndim > 0

    def share(self, others: list["_Array"]) -> None:
        given = self.given
        is_plain = given.flags.c_contiguous and given.flags.aligned and given.dtype.isnative
        # A tile may be run again, so it must not write to what any reads.
        overlaps = self.role == "out" and any(
            np.may_share_memory(given, other.given) for other in others if other is not self
        )
        if is_plain and not overlaps and shared_part(given):
            return
        self.shared = empty(given.shape, given.dtype.newbyteorder("="))
        if self.role != "out":
            np.copyto(self.shared, given)

    def add_to(self, task: _native.Task, runner: _native.KernelRunner) -> None:
        array = self.shared
        part = shared_part(array)
        # An array without elements lies nowhere.
        self._memory = part[0] if part else _native.allocate_array(0)
        rows, width = (
            (len(array), math.prod(array.shape[1:])) if self._has_rows else (array.size, 1)
        )
        runner.add_array(task, self.role, self._memory, array.dtype.name, rows, width)

    def copy_back(self) -> None:
        if self.role == "out" and self.shared is not self.given:
            np.copyto(self.given, self.shared)


def _argument(given: object) -> _Array | np.generic:
    if isinstance(given, np.generic):
        return given
    if isinstance(given, np.ndarray):
        return _Array("in", given)
    if isinstance(given, Mapping) and len(given) == 1:
        ((key, value),) = given.items()
        if key in _ROLES:
            return _Array(key, value)
        scalar: np.generic = np.dtype(key).type(value)
        if isinstance(scalar, np.integer) and scalar != value:
            raise ValueError(f"{value!r} is no {key}")
        return scalar
    raise TypeError(
        f"a kernel takes no {type(given).__name__}: give a number its type, as in "
        'np.float32(2.5), and an array as it is or as {"in": x}, {"out": x} or {"whole": x}'
    )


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


def _run(
    source: _native.KernelSource | None, arguments: list[_Array | np.generic], placement: Placement
) -> None:
    arrays = [argument for argument in arguments if isinstance(argument, _Array)]
    for array in arrays:
        array.share(arrays)
    runner = None
    for _ in range(_MOST_DISPATCHERS):
        runner = _Connection.get(instead_of=runner)
        task = runner.task(source)
        _place(task, placement)
        for argument in arguments:
            if isinstance(argument, _Array):
                argument.add_to(task, runner)
            else:
                bits = int.from_bytes(argument.tobytes()[:8], "little")
                task.add_scalar(argument.dtype.name, bits)
        if runner.run(task):
            for array in arrays:
                array.copy_back()
            return
    raise Error("the dispatcher keeps dying while it runs this kernel")


def sqrt(
    x: ArrayLike, out: NDArray[Any] | None = None, **placement: Unpack[Placement]
) -> NDArray[Any]:
    """The square roots, computed on all devices. Integers give float64."""
    given = np.asarray(x)
    if given.dtype.kind in "biu":
        given = given.astype(np.float64)
    dtype = given.dtype.newbyteorder("=")
    if dtype not in (np.float32, np.float64):
        raise TypeError(f"sqrt takes float32, float64 or integers, not {given.dtype}")
    if out is None:
        # Each shared array takes a descriptor, and programs keep small results by the thousand.
        out = (empty if given.nbytes >= _WORTH_SHARING else np.empty)(given.shape, dtype)
    output = _Array("out", out, has_rows=False)
    if (out.shape, out.dtype.newbyteorder("=")) != (given.shape, dtype):
        raise ValueError(f"out must be {dtype} of shape {given.shape}, not {out.dtype} {out.shape}")
    if given.size:
        _run(None, [_Array("in", given, has_rows=False), output], placement)
    return out


def _code(source: Source | None, options: Options) -> tuple[bytes, str, list[str]]:
    words = options.split() if isinstance(options, str) else list(options)
    if isinstance(source, str) and "{" in source and "(" in source:
        return b"", source, words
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
        block: int | None = None,
        options: Options | Mapping[str, Options] = (),
    ) -> None:
        each = options if isinstance(options, Mapping) else {"cuda": options, "opencl": options}
        self._source = _native.KernelSource(
            entry,
            _code(cuda, each.get("cuda", ())),
            _code(opencl, each.get("opencl", ())),
            block or 0,
        )

    def __call__(
        self, *arguments: object, out: NDArray[Any] | None = None, **placement: Unpack[Placement]
    ) -> Any:
        """Runs it on all devices, and returns its output, or a tuple of several.

        The arguments are the kernel's before `first` and `count`. An array is an input unless it is
        given as {"out": array} or {"whole": array}. `out` is one more output, after the others.
        """
        given = [*map(_argument, arguments), *([] if out is None else [_Array("out", out)])]
        outputs = [each.given for each in given if isinstance(each, _Array) and each.role == "out"]
        if not outputs:
            raise TypeError('a kernel needs an output: pass out=array, or {"out": array}')
        _run(self._source, given, placement)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
