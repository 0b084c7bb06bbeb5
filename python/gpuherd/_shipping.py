"""Takes a function to a pool's processes, with all that it refers to.

The function, each global, each class and each large captured object is a constant of its own. A
process is sent a constant once, and a new one is made only when the object's pickle has changed.
"""

import collections
import functools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import cloudpickle

from gpuherd import _native, _receiving
from gpuherd._packing import ATOMS, LARGE, Packed, Packer, is_same, pack_atoms, size_of

Namespace = dict[str, Any]

_MOST_RECENT = 256
_MOST_RECENT_BYTES = 1 << 30
_CachedFunction = type(functools.cache(len))


class _Kept(NamedTuple):
    constant: _native.Constant
    packed: Packed


class _Fixed(NamedTuple):
    """Of an object whose pickle cannot change."""

    kept: _Kept
    globals: list[str]


class _Reference:
    """Is unpickled as what `find` returns."""

    def __init__(self, find: Callable[..., object], *arguments: object) -> None:
        self._reduced = find, arguments

    def __reduce__(self) -> Any:
        return self._reduced


def _importable_module(namespace: Namespace) -> str:
    name = namespace.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    if module is None or vars(module) is not namespace or module.__spec__ is None:
        return ""
    by_value = cloudpickle.list_registry_pickle_by_value()
    return "" if any(f"{name}.".startswith(f"{other}.") for other in by_value) else module.__name__


def _key_of(namespace: Namespace) -> int:
    return _receiving.MAIN if namespace is vars(sys.modules["__main__"]) else id(namespace)


def _is_fixed(value: object) -> bool:
    if not isinstance(value, types.FunctionType):
        return False
    return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__ or value.__dict__)


def _boxed(value: object) -> object:
    """A class is always a constant of its own, to which this then refers."""
    return _Reference(operator.getitem, [value], 0) if isinstance(value, type) else value


class Shipper:
    """What a pool's processes may have been sent. For one thread at a time."""

    def __init__(self) -> None:
        # Globals and classes, which the processes hold on to anyway.
        self.lasting: dict[Hashable, _Kept] = {}
        self.recent: dict[Hashable, _Kept] = {}
        self.fixed: weakref.WeakKeyDictionary[object, _Fixed] = weakref.WeakKeyDictionary()
        self._sizes: dict[Hashable, int] = {}
        self._bytes = 0

    def note_use(self, label: Hashable, kept: _Kept) -> None:
        self.recent.pop(label, None)
        self.recent[label] = kept
        size = size_of(kept.packed)
        self._bytes += size - self._sizes.get(label, 0)
        self._sizes[label] = size

    def forget_old(self, still_used: int) -> None:
        while len(self.recent) > still_used and (
            len(self.recent) > _MOST_RECENT or self._bytes > _MOST_RECENT_BYTES
        ):
            oldest = next(iter(self.recent))
            del self.recent[oldest]
            self._bytes -= self._sizes.pop(oldest)


class Shipment:
    """A function as it is at one `submit` or `map`, and what its arguments add to that."""

    def __init__(self, shipper: Shipper, function: Callable[..., object]) -> None:
        self._shipper = shipper
        self._needs: dict[Hashable, _Kept] = {}
        self._being_packed: set[int] = set()
        self._classes: dict[int, tuple[type, int]] = {}
        self._wanted: collections.deque[tuple[Namespace, str]] = collections.deque()
        self._globals: dict[tuple[int, str], tuple[int, int | str]] = {}
        self._label = getattr(function, "__code__", None) or type(function)
        self._function = self._keep_recent(("function", self._label), _boxed(function))
        self._routine: tuple[int, _native.Constant] | None = None
        self.routine()
        shipper.forget_old(len(self._needs) + 1)

    def pack(self, arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> Packed:
        if keywords:
            return _ShipmentPacker(self).pack([arguments, keywords])
        for argument in arguments:
            if type(argument) not in ATOMS:
                return _ShipmentPacker(self).pack(arguments)
        return pack_atoms(arguments)

    def routine(self) -> _native.Constant:
        """For the calls that have been packed so far."""
        while self._wanted:
            self._keep_global(*self._wanted.popleft())
        size = len(self._needs) + len(self._globals)
        if self._routine is None or self._routine[0] != size:
            # Modules and functions first, since to unpickle an instance may call them.
            ordered = sorted(self._globals.items(), key=lambda item: item[1][0])
            bindings = [(*place, constant) for place, (_, constant) in ordered]
            needs = [kept.constant for kept in self._needs.values()]
            path = [entry for entry in sys.path if isinstance(entry, str)]
            packed = pack_atoms((path, bindings, self._function, [need.id for need in needs]))
            label = ("routine", self._label)
            kept = self._shipper.recent.get(label)
            if kept is None or not is_same(kept.packed, packed):
                kept = _Kept(_native.Constant(packed, needs), packed)
            self._shipper.note_use(label, kept)
            self._routine = size, kept.constant
        return self._routine[1]

    def _keep(self, value: object, earlier: _Kept | None) -> _Kept:
        is_fixed = _is_fixed(value)
        if is_fixed and (fixed := self._shipper.fixed.get(value)):
            self.want(value.__globals__, fixed.globals)  # type: ignore[attr-defined]
            return fixed.kept
        packer = _ShipmentPacker(self, value)
        self._being_packed.add(id(value))
        try:
            packed = packer.pack(value, earlier.packed if earlier else b"")
        finally:
            self._being_packed.discard(id(value))
        if earlier is None or not is_same(earlier.packed, packed):
            earlier = _Kept(_native.Constant(packed, []), packed)
        if is_fixed and not packer.refers_to_others:
            self._shipper.fixed[value] = _Fixed(earlier, packer.globals)
        return earlier

    def _keep_recent(self, label: Hashable, value: object) -> int:
        kept = self._needs[label] = self._keep(value, self._shipper.recent.get(label))
        self._shipper.note_use(label, kept)
        return kept.constant.id

    def _keep_lasting(self, label: Hashable, value: object) -> int:
        lasting = self._shipper.lasting
        self._needs[label] = lasting[label] = self._keep(value, lasting.get(label))
        return lasting[label].constant.id

    def _keep_global(self, namespace: Namespace, name: str) -> None:
        place = _key_of(namespace), name
        if place in self._globals or name not in namespace:
            return
        value = namespace[name]
        is_basic = type(value) in ATOMS or isinstance(value, types.ModuleType | types.FunctionType)
        order = 0 if is_basic else 1 if isinstance(value, type) else 2
        try:
            self._globals[place] = order, self._keep_lasting(place, _boxed(value))
        except Exception as error:
            # The initializer may set it, or the call never read it.
            self._globals[place] = order, f"{type(error).__name__}: {error}"

    def want(self, namespace: Namespace, names: list[str]) -> None:
        self._wanted.extend((namespace, name) for name in names)

    def known_class(self, kind: type) -> int | None:
        known = self._classes.get(id(kind))
        return known and known[1]

    def keep_class(self, kind: type) -> int | None:
        """None where classes refer to each other, and one must hold the other."""
        if id(kind) in self._being_packed:
            return None
        _receiving.own_classes[id(kind)] = kind
        self._classes[id(kind)] = kind, self._keep_lasting(id(kind), kind)
        return self.known_class(kind)

    def captured(self, value: object) -> object:
        """What stands for a closure's variable. Small ones stay, and so may share parts."""
        is_small = type(value) in ATOMS and sys.getsizeof(value) < LARGE
        if is_small or isinstance(value, type | types.FunctionType | types.ModuleType):
            return value
        if id(value) in self._being_packed:
            return value
        label = ("captured", id(value))
        if label not in self._needs:
            kept = self._keep(value, self._shipper.recent.get(label))
            if size_of(kept.packed) < LARGE:
                return value
            self._needs[label] = kept
            self._shipper.note_use(label, kept)
        return _Reference(_receiving.constant, self._needs[label].constant.id)


class _ShipmentPacker(Packer):
    def __init__(self, shipment: Shipment, root: object = None) -> None:
        super().__init__()
        self._shipment = shipment
        self._root = root
        self.globals: list[str] = []
        self.refers_to_others = False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._reduce_class(value)
        if type(value) is _CachedFunction:
            return self._reduce_cached(value)
        reduced = super().reducer_override(value)
        if type(value) is types.FunctionType and reduced is not NotImplemented:
            return self._reduce_function(value, reduced)
        return reduced

    def _reduce_class(self, kind: type) -> Any:
        constant = self._shipment.known_class(kind)
        if constant is None:
            reduced = super().reducer_override(kind)
            is_by_value = reduced is not NotImplemented and len(reduced) > 2
            if not is_by_value or (constant := self._shipment.keep_class(kind)) is None:
                return reduced
        self.refers_to_others = True
        return _receiving.callers_class, (constant, id(kind))

    def _reduce_cached(self, cached: Any) -> Any:
        function = cached.__wrapped__
        is_found_by_name = _importable_module(getattr(function, "__globals__", {}))
        if is_found_by_name and "<locals>" not in function.__qualname__:
            return NotImplemented
        return _receiving.cached, (function, cached.cache_parameters())

    # cloudpickle would give each function a copy of its globals, so that none saw what the
    # initializer has set.
    def _reduce_function(self, function: types.FunctionType, reduced: tuple[Any, ...]) -> Any:
        make, (code, basics, *others), (attributes, slots), *rest = reduced
        names = list(slots["__globals__"])
        slots["__globals__"] = {}
        if module := _importable_module(function.__globals__):
            namespace = _Reference(_receiving.module_namespace, module)
        else:
            namespace = _Reference(_receiving.namespace, _key_of(function.__globals__), basics)
            self._shipment.want(function.__globals__, names)
            self.globals = names
        if function is not self._root:
            self.refers_to_others = True
        if function.__closure__:
            slots["__closure__"] = tuple(map(self._reduce_cell, function.__closure__))
        return make, (code, namespace, *others), (attributes, slots), *rest

    def _reduce_cell(self, cell: types.CellType) -> types.CellType:
        try:
            value = cell.cell_contents
        except ValueError:
            return cell
        return types.CellType(self._shipment.captured(value))
