"""NumPy arrays in shared memory."""

import math
import operator
import os
import pickle
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuherd import _native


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


def _mapped_part(array: NDArray[Any]) -> tuple["_MappedFile", int] | None:
    """The same for a view of a numpy.memmap, if its file has all that it holds."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole, np.memmap) or whole.mode == "c" or array.size == 0:
        return None
    if not whole.filename or not os.path.isfile(whole.filename):
        return None
    before, span = _reach_of(array)
    start = whole.offset + array.ctypes.data - before - whole.ctypes.data
    return _MappedFile(whole.filename, "r" if whole.mode == "r" else "r+", start, span), before


class _MappedFile:
    def __init__(self, path: str, mode: str, offset: int, size: int) -> None:
        self._arguments = path, np.uint8, mode, offset, (size,)

    def __reduce__(self) -> Any:
        return np.memmap, self._arguments


def reduce_shared(array: NDArray[Any]) -> Any:
    """For pickle: an array that another process can map, or else NotImplemented."""
    memory: object
    if shared := shared_part(array):
        memory, offset = pickle.PickleBuffer(shared[0]), shared[1]
    elif mapped := _mapped_part(array):
        memory, offset = mapped
    else:
        return NotImplemented
    layout = array.shape, array.dtype, offset, array.strides, array.flags.writeable
    return _view, (type(array), memory, *layout)


def _view(
    kind: Any, memory: Any, shape: Any, dtype: Any, offset: int, strides: Any, is_writeable: bool
) -> Any:
    array: Any = np.ndarray.__new__(kind, shape, dtype, memory, offset, strides)
    if kind is np.memmap:
        array.__array_finalize__(memory)
    array.flags.writeable = is_writeable
    return array
