"""The arguments of a kernel, as Python gives them and as a task takes them."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from gpuherd import _native
from gpuherd._arrays import empty, shared_part

Lengths = SupportsIndex | Sequence[SupportsIndex]

_KEYS_OF_SPLIT = {"shape", "rows_per_block", "first_row", "axis"}
_KEYS_BESIDE = {
    "in": _KEYS_OF_SPLIT | {"halo", "wrap"},
    "out": _KEYS_OF_SPLIT,
    "inout": _KEYS_OF_SPLIT | {"halo", "wrap", "to"},
    "whole": {"shape"},
    "reduce": {"shape", "op", "start"},
}


def count_of(given: Any, what: str) -> int:
    if not isinstance(given, SupportsIndex):
        raise TypeError(f"{what} takes whole numbers, not {given!r}")
    count = operator.index(given)
    if not 0 <= count < 1 << 60:
        raise ValueError(f"{what} cannot be {count}")
    return count


def lengths_of(given: Any, what: str) -> list[int]:
    return [count_of(length, what) for length in (given if np.iterable(given) else [given])]


def refuse_unknown(keys: Iterable[str], known: Iterable[str], what: str) -> None:
    if unknown := set(keys) - set(known):
        raise TypeError(f"{what} takes no {min(unknown)!r}, only {', '.join(sorted(known))}")


def _type_name(dtype: np.dtype[Any]) -> str:
    if dtype.hasobject:
        raise TypeError(f"an array of {dtype} holds pointers, which no kernel could use")
    return "record" if dtype.type in (np.void, np.record) else dtype.name


def flag_of(given: object, what: str) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise TypeError(f"{what} is True or False, not {given!r}")
    return bool(given)


def _number_text(given: object) -> str:
    if not isinstance(given, int | float | np.integer | np.floating):
        raise TypeError(f"start must be a number, not {given!r}")
    return str(int(given)) if isinstance(given, int | np.integer) else repr(float(given))


def _use_of(keys: Mapping[str, Any]) -> _native.ArrayUse:
    if "reduce" in keys and "op" not in keys:
        raise TypeError('a "reduce" needs its "op": "sum", "min" or "max"')
    return _native.ArrayUse(
        halo=count_of(keys.get("halo", 0), "halo"),
        wrap=flag_of(keys.get("wrap", False), "wrap"),
        rows_per_block=count_of(keys.get("rows_per_block", 0), "rows_per_block"),
        first_row=count_of(keys["first_row"], "first_row") if "first_row" in keys else None,
        axis=min(count_of(keys.get("axis", 0), "axis"), (1 << 32) - 1),
        op=keys.get("op", "sum"),
        start=_number_text(keys["start"]) if "start" in keys else None,
    )


@dataclass
class Scalar:
    value: NDArray[Any] | np.generic
    is_step: bool = False

    def add_to(self, task: _native.Task, _runner: _native.KernelRunner) -> None:
        task.add_scalar(_type_name(self.value.dtype), self.value.tobytes(), self.is_step)


@dataclass
class Local:
    size: int

    def add_to(self, task: _native.Task, _runner: _native.KernelRunner) -> None:
        task.add_local(min(self.size, (1 << 32) - 1))


@dataclass
class Named:
    """An array of a step."""

    role: str
    name: str
    keys: Mapping[str, Any]

    def add_at(self, position: int, task: _native.Task) -> None:
        shape = lengths_of(self.keys["shape"], "shape") if "shape" in self.keys else None
        task.add_named(self.role, position, _use_of(self.keys), shape)


class Array:
    """What a kernel reads from and writes to, with the shared memory that stands in for them."""

    def __init__(
        self,
        role: str,
        source: NDArray[Any] | None,
        result: NDArray[Any] | None,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        keys: Mapping[str, Any] | None = None,
    ) -> None:
        self.role, self.source, self.result = role, source, result
        self._shared_source, self._shared_result = source, result
        self._type = _type_name(dtype)
        self._shape = list(shape)
        self._may_leave_gaps = False
        self._has_ghosts = "first_row" in (keys or {})
        self._rows = shape[0] if shape else 1
        self._width = math.prod(shape[1:]) * (dtype.itemsize if self._type == "record" else 1)
        self._use = _use_of(keys or {})

    @classmethod
    def of(cls, role: str, keys: Mapping[str, Any]) -> "Array":
        given = np.asarray(keys[role])
        result = None if role in ("in", "whole") else keys.get("to", keys[role])
        if result is not None or role == "out":
            if not (isinstance(result, np.ndarray) and result.flags.writeable):
                raise TypeError("a kernel's output must be a NumPy array that can be written to")
            if (result.shape, result.dtype) != (given.shape, given.dtype):
                raise ValueError(f'"to" must be {given.dtype} of shape {given.shape}')
        # Of a broadcast, so that nothing is copied to find the shape.
        shape = np.broadcast_to(0, given.size).reshape(keys.get("shape", given.shape)).shape
        source = None if role in ("out", "reduce") else given
        return cls(role, source, result, shape, given.dtype, keys)

    def share(self, arrays: Sequence["Array"], *, may_leave_gaps: bool) -> None:
        if self.source is not None and not _lies_in_shared_memory(self.source):
            self._shared_source = _stand_in_for(self.source)
            np.copyto(self._shared_source, self.source)
        if (result := self.result) is None:
            return
        # A tile may be run again, so it must not write to what any reads.
        others = [each.source for each in arrays]
        others += [each.result for each in arrays if each is not self]
        overlaps = any(other is not None and np.may_share_memory(result, other) for other in others)
        if overlaps or not _lies_in_shared_memory(result):
            self._shared_result = _stand_in_for(result)
            self._may_leave_gaps = may_leave_gaps

    def add_to(self, task: _native.Task, runner: _native.KernelRunner) -> None:
        # Shared memory is reused, and may hold another array's values. With the caller's own, the
        # worker sees whether the kernel would have used them.
        if self._may_leave_gaps and (stand_in := self._shared_result) is not None:
            needs_values = self.role == "out" and (self._has_ghosts or task.may_read_next())
            stand_in[...] = self.result if needs_values else np.zeros((), stand_in.dtype)
        # Kept, since the task refers to them only by number.
        source, result = self._pieces = (
            _piece_of(self._shared_source),
            _piece_of(self._shared_result),
        )
        layout = self._type, self._rows, self._width, self._shape
        runner.add_array(task, self.role, source, result, *layout, self._use)

    def copy_back(self) -> None:
        if self.result is not None and self._shared_result is not self.result:
            self.result[...] = self._shared_result


Argument = Scalar | Local | Named | Array


def _lies_in_shared_memory(array: NDArray[Any]) -> bool:
    is_plain = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    return is_plain and shared_part(array) is not None


def _stand_in_for(array: NDArray[Any]) -> NDArray[Any]:
    return empty(
        array.shape, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    )


def _piece_of(array: NDArray[Any] | None) -> _native.Piece | None:
    if array is None:
        return None
    part = shared_part(array)
    # An array without elements lies nowhere.
    return part[0] if part else _native.allocate_array(0)


def _typed(name: str, value: Any) -> Scalar:
    dtype = np.dtype(name)
    if isinstance(value, str) and value == "{step}":
        return Scalar(dtype.type(0), is_step=True)
    values = np.array(value, dtype)
    if dtype.kind in "iu" and not np.array_equal(values, value):
        raise ValueError(f"{value!r} is no {name}")
    return Scalar(values)


def read_constant(name: str, given: object) -> Argument:
    """A bare array is a table too."""
    constant = read_argument({"whole": given} if isinstance(given, np.ndarray) else given)
    if isinstance(constant, Local) or getattr(constant, "role", "whole") != "whole":
        raise TypeError(f'the constant {name!r} must be a scalar, or {{"whole": array}}')
    return constant


def read_argument(given: object) -> Argument:
    if isinstance(given, np.generic):
        return Scalar(given)
    if isinstance(given, np.ndarray):
        return Array.of("in", {"in": given})
    if isinstance(given, Mapping):
        if role := next((key for key in given if key in _KEYS_BESIDE), None):
            refuse_unknown(given, {role, *_KEYS_BESIDE[role]}, f'an array that is "{role}"')
            is_name = isinstance(given[role], str)
            return Named(role, given[role], given) if is_name else Array.of(role, given)
        if len(given) == 1:
            ((key, value),) = given.items()
            return Local(count_of(value, key)) if key == "local" else _typed(key, value)
    raise TypeError(
        f"a kernel takes no {type(given).__name__}: give a number its type, as in "
        'np.float32(2.5), and an array as it is or as {"in": x}, {"out": x} or {"whole": x}'
    )
