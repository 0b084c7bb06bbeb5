"""Objects to payloads and back: a pickle, with large arrays beside it in shared memory."""

import contextlib
import functools
import importlib
import io
import marshal
import mmap
import operator
import pickle
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle

from gpuherd import _native
from gpuherd._views import MOST_ATTEMPTS, Views

# A pickle alone, or with its pieces. An empty pickle means that it is the first piece.
Packed = bytes | tuple[bytes, list[_native.Piece]]
# A constant, and a place among its parts.
Address = tuple[int, int]

# From here on, shared memory is faster than the socket.
LARGE = 64 << 10
# From here on, a mapping is cheaper than a copy.
_WORTH_MAPPING = 1 << 20
# Below this, the allocator has memory at hand that needs no page faults.
_WORTH_HUGE_PAGES = 32 << 20
# It follows the pickle's end.
_HAS_ADDRESSES = ord("@")

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
PROTOCOL = 5
_OF_TORCH = frozenset({"Tensor", "Parameter", "UntypedStorage"})
# Each process has its own, which `seed` sets. By the names of their types.
_GLOBAL_GENERATORS = {
    "Random": ("random", "_inst"),
    "RandomState": ("numpy.random.mtrand", "_rand"),
    "MT19937": ("numpy.random.mtrand", "_rand._bit_generator"),
    "Generator": ("torch", "default_generator"),
}


def size_of(packed: Packed) -> int:
    if isinstance(packed, bytes):
        return len(packed)
    return len(packed[0]) + sum(len(piece) for piece in packed[1] if not piece.is_shared)


def pack_atoms(value: object) -> Packed:
    """The quick way, for what is known to hold only ATOMS."""
    data = pickle.dumps(value, PROTOCOL)
    return data if len(data) < LARGE else (b"", [_native.copy_to_shared_memory(data)])


def unpack(packed: Packed, find: Callable[[Address], object] | None = None) -> Any:
    """In a process, which gives `find`, large arrays are copied only as they are written to."""
    if isinstance(packed, bytes):
        if packed[-1] != _HAS_ADDRESSES:
            return pickle.loads(packed)
        data, buffers = packed, None
    else:
        pieces = packed[1] if packed[0] else packed[1][1:]
        data = packed[0] or memoryview(packed[1][0])  # type: ignore[assignment]
        buffers = map(_copy_on_write if find else _copy, pieces)
    if find is None or data[-1] != _HAS_ADDRESSES:
        return pickle.loads(data, buffers=buffers)
    unpickler = _Unpickler(io.BytesIO(data), buffers=buffers)
    unpickler.find = find
    return unpickler.load()


class _Unpickler(pickle.Unpickler):
    find: Callable[[Address], object]

    def persistent_load(self, address: Address) -> object:
        return self.find(address)


def _copy_on_write(piece: _native.Piece) -> _native.Piece | bytearray | mmap.mmap:
    is_large = len(piece) >= _WORTH_MAPPING and not piece.is_shared
    return piece.copy_on_write() if is_large else _copy(piece)


def _copy(piece: _native.Piece) -> _native.Piece | bytearray | mmap.mmap:
    """Shared memory is used again, also while a forked child still reads it."""
    if piece.is_shared:
        return piece
    if len(piece) < _WORTH_HUGE_PAGES:
        return bytearray(piece)
    memory = mmap.mmap(-1, len(piece), mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    piece.copy_to(memory)
    return memory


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

    def __init__(self, views: Views, *, shares_memory: bool = True) -> None:
        self._views = views
        self.has_addresses = False
        # What must go on existing here until the payload has been unpacked.
        self.kept: list[object] | None = None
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
        if self.has_addresses:
            self._file.write(bytes([_HAS_ADDRESSES]))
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
            return _module("_arrays").reduce_array(value, self._views, self.kept)
        # cloudpickle drops the file's name, which tracebacks and `inspect` need.
        if kind is types.CodeType:
            return marshal.loads, (_marshalled(value, value.co_filename),)
        if kind.__name__ in _OF_TORCH and kind.__module__.partition(".")[0] == "torch":
            return _module("_tensors").reduce_torch(value, self._views)
        # Each look at it makes more of it.
        if kind.__module__ == "unittest.mock" and "Mock" in kind.__name__:
            raise pickle.PicklingError(f"a {kind.__name__} cannot be pickled")
        if kind.__name__ in _GLOBAL_GENERATORS and (place := place_of_global_generator(value)):
            return object_at, place
        return super().reducer_override(value)


def place_of_global_generator(value: object) -> tuple[str, str] | None:
    place = _GLOBAL_GENERATORS.get(type(value).__name__)
    return place if place and place[0] in sys.modules and object_at(*place) is value else None


def object_at(module: str, path: str) -> object:
    return operator.attrgetter(path)(importlib.import_module(module))


@functools.cache
def _module(name: str) -> Any:
    """One that imports NumPy or PyTorch, which most programs and processes never need."""
    return importlib.import_module(f"gpuherd.{name}")


def pack_alone(kind: type[Packer], value: object) -> Packed:
    whole: dict[int, Any] = {}
    for _ in range(MOST_ATTEMPTS):
        views = Views(whole)
        packed = kind(views).pack(value)
        if not views.is_torn:
            break
    return packed


def _piece_for(view: memoryview, candidates: Sequence[_native.Piece]) -> _native.Piece:
    if isinstance(view.obj, _native.Piece):
        return view.obj
    for piece in candidates:
        if not piece.is_shared and piece.equals(view):
            return piece
    return _native.copy_to_shared_memory(view)


# marshal may write the same code in different ways, which would look like a change.
@functools.lru_cache(maxsize=4096)
def _marshalled(code: types.CodeType, _file: str) -> bytes:
    return marshal.dumps(code)
