"""NumPy arrays in shared memory."""

import math
import operator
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


def shared_part(array: NDArray[Any]) -> tuple[_native.Piece, int] | None:
    """For a view of an array from `empty`: the memory that it spans, and its offset there."""
    if array.size == 0:
        return None
    reaches = [(length - 1) * step for length, step in zip(array.shape, array.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = sum(map(abs, reaches)) + array.itemsize
    piece = _native.find_array(array.ctypes.data - before, span)
    return None if piece is None else (piece, before)
