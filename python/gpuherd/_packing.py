"""Objects to payloads and back: a pickle, with large arrays beside it in shared memory."""

import functools
import io
import marshal
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any

import cloudpickle

from gpuherd import _native

# A pickle alone, or with its pieces. An empty pickle means that it is the first piece.
Packed = bytes | tuple[bytes, list[_native.Piece]]

# From here on, shared memory is faster than the socket.
LARGE = 64 << 10
# From here on, a mapping is cheaper than a copy.
_WORTH_MAPPING = 1 << 20

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
PROTOCOL = 5


def size_of(packed: Packed) -> int:
    if isinstance(packed, bytes):
        return len(packed)
    return len(packed[0]) + sum(len(piece) for piece in packed[1] if not piece.is_shared)


def pack_atoms(value: object) -> Packed:
    """The quick way, for what is known to hold only ATOMS."""
    data = pickle.dumps(value, PROTOCOL)
    return data if len(data) < LARGE else (b"", [_native.copy_to_shared_memory(data)])


def unpack(packed: Packed, *, leave_unchanged: bool = False) -> Any:
    """With `leave_unchanged`, to write to the arrays does not change the payload."""
    if isinstance(packed, bytes):
        return pickle.loads(packed)
    data, pieces = packed
    buffers = pieces if data else pieces[1:]
    return pickle.loads(
        data or pieces[0], buffers=map(_private, buffers) if leave_unchanged else buffers
    )


def _private(piece: _native.Piece) -> _native.Piece | bytearray:
    if piece.is_shared:
        return piece
    return piece.copy_on_write() if len(piece) >= _WORTH_MAPPING else bytearray(piece)


def is_same(one: Packed, other: Packed) -> bool:
    if isinstance(one, bytes) or isinstance(other, bytes):
        return one == other
    return (
        one[0] == other[0]
        and len(one[1]) == len(other[1])
        and all(map(_native.Piece.is_same_memory, one[1], other[1]))
    )


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """For one object."""

    def __init__(self, *, shares_memory: bool = True) -> None:
        self._file = io.BytesIO()
        buffers: list[memoryview] = []
        self._buffers = buffers

        # No method, which would tie this object, and all that it has pickled, into a cycle.
        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if view.nbytes < LARGE and not isinstance(view.obj, _native.Piece):
                return True
            buffers.append(view)
            return False

        super().__init__(
            self._file, PROTOCOL, buffer_callback=stays_inside if shares_memory else None
        )

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def pack(self, value: object, earlier: Packed | None = None) -> Packed:
        """Pieces of `earlier` are used again where they hold the same bytes."""
        data = self.dumps(value)
        if len(data) >= LARGE:
            self._buffers.insert(0, memoryview(data))
            data = b""
        if not self._buffers:
            return data
        old = earlier[1] if isinstance(earlier, tuple) else []
        return data, [_piece_for(view, old[at : at + 1]) for at, view in enumerate(self._buffers)]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind.__name__ in ("ndarray", "memmap") and kind.__module__ == "numpy":
            return _reduce_array(value)
        # cloudpickle drops the file's name, which tracebacks and `inspect` need.
        if kind is types.CodeType:
            return marshal.loads, (_marshalled(value, value.co_filename),)
        if kind.__name__ == "Tensor" and kind.__module__ == "torch":
            return _reduce_tensor(value)
        return super().reducer_override(value)


def _piece_for(view: memoryview, candidates: Sequence[_native.Piece]) -> _native.Piece:
    if isinstance(view.obj, _native.Piece):
        return view.obj
    for piece in candidates:
        if not piece.is_shared and piece.equals(view):
            return piece
    return _native.copy_to_shared_memory(view)


def _reduce_array(array: Any) -> Any:
    if array.base is not None:
        from gpuherd._arrays import reduce_shared

        if (reduced := reduce_shared(array)) is not NotImplemented:
            return reduced
    if array.nbytes >= LARGE and not array.flags.forc:
        return array.copy().__reduce_ex__(PROTOCOL)
    return NotImplemented


# marshal may write the same code in different ways, which would look like a change.
@functools.lru_cache(maxsize=4096)
def _marshalled(code: types.CodeType, _file: str) -> bytes:
    return marshal.dumps(code)


# PyTorch's own way copies the whole storage of a slice, and does so several times.
def _reduce_tensor(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    if not is_dense or tensor.device.type != "cpu" or tensor.__dict__ or tensor.is_complex():
        return NotImplemented
    # NumPy lacks some types, such as bfloat16.
    same_size = getattr(torch, f"int{8 * tensor.element_size()}")
    # In the order of its memory, which so stays channels-last.
    axes = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
    array = tensor.detach().resolve_neg().permute(axes).view(same_size).numpy()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return _view_tensor, (array, axes, dtype, tensor.requires_grad)


def _view_tensor(array: Any, axes: list[int], dtype: str, requires_grad: bool) -> Any:
    import torch

    array = array.transpose([axes.index(axis) for axis in range(len(axes))])
    return torch.from_numpy(array).view(getattr(torch, dtype)).requires_grad_(requires_grad)
