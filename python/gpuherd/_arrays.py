"""NumPy arrays in shared memory, and on their way to another process."""

import math
import mmap
import operator
import pickle
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuherd import _native
from gpuherd._definitions import Reference
from gpuherd._mapped_files import MappedFile
from gpuherd._packing import LARGE, PROTOCOL
from gpuherd._views import Views


def empty(shape: SupportsIndex | Sequence[SupportsIndex], dtype: DTypeLike = float) -> NDArray[Any]:
    """Like numpy.empty, but in memory that calls and kernels use without a copy.

    What a call writes to it, the caller sees.
    """
    element = np.dtype(dtype)
    if element.hasobject:
        raise TypeError(f"an array of {element} holds pointers, which no other process could use")
    given: Any = shape
    lengths = tuple(map(operator.index, given if np.iterable(given) else [given]))
    if any(length < 0 for length in lengths):
        raise ValueError("negative dimensions are not allowed")
    size = math.prod(lengths) * element.itemsize
    if size >= 1 << 63:
        raise ValueError(f"an array of shape {lengths} is too big")
    return np.ndarray(lengths, element, _native.allocate_array(size))


def _reach_of(array: NDArray[Any]) -> tuple[int, int]:
    """How many bytes it spans before its first element, and in all."""
    reaches = [(length - 1) * step for length, step in zip(array.shape, array.strides, strict=True)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + array.itemsize


def shared_part(array: NDArray[Any]) -> tuple[_native.Piece, int] | None:
    """For a view of an array from `empty`: the memory that it spans, and its offset there."""
    if array.size == 0:
        return None
    before, span = _reach_of(array)
    piece = _native.find_array(array.ctypes.data - before, span)
    return None if piece is None else (piece, before)


def _mapped_part(array: NDArray[Any], kept: list[object] | None) -> tuple[object, int] | None:
    """The same for a view of a numpy.memmap, if its file has all that it holds."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
    if not is_mapped or whole.mode == "c" or array.size == 0:
        return None
    file = MappedFile.of(whole)
    if kept is not None and not any(other is whole for other in kept[-8:]):
        kept.append(whole)
    elif kept is None and not file.has_its_name():
        return None
    before, span = _reach_of(array)
    start = whole.offset + array.ctypes.data - before - whole.ctypes.data
    return Reference(file.map, "r" if whole.mode == "r" else "r+", start, span), before


def reduce_array(array: NDArray[Any], views: Views, kept: list[object] | None) -> Any:
    """For pickle: in memory that another process can map, as a view of its base, or as a copy."""
    memory: object
    base = array.base
    if base is not None and (shared := shared_part(array)):
        memory, offset = pickle.PickleBuffer(shared[0]), shared[1]
    elif base is not None and (mapped := _mapped_part(array, kept)):
        memory, offset = mapped
    elif (
        type(base) is np.ndarray
        and _can_view(array, base)
        and views.stays_view(base, covers_it=array.nbytes >= base.nbytes)
    ):
        memory, offset = base, array.ctypes.data - base.ctypes.data
    else:
        views.note_base(array)
        if array.nbytes >= LARGE and not array.flags.forc:
            return array.copy().__reduce_ex__(PROTOCOL)
        return NotImplemented
    layout = array.shape, array.dtype, offset, array.strides, array.flags.writeable
    return _view, (type(array), memory, *layout)


def _can_view(array: NDArray[Any], base: NDArray[Any]) -> bool:
    is_numeric = base.dtype.kind in "biufc" and array.size > 0
    return is_numeric and base.flags.forc and base.flags.writeable >= array.flags.writeable


def _view(
    kind: Any, memory: Any, shape: Any, dtype: Any, offset: int, strides: Any, is_writeable: bool
) -> Any:
    array: Any = np.ndarray.__new__(kind, shape, dtype, memory, offset, strides)
    if kind is np.memmap:
        array.__array_finalize__(memory)
    array.flags.writeable = is_writeable
    return array
