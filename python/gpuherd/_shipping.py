"""Takes a function to a pool's processes, with all that it refers to.

The function, each global, each class and each large captured object is a constant of its own. A
new constant is made only when the object has been replaced, or its pickle has changed.
"""

import collections
import functools
import operator
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any

from gpuherd import _native, _receiving
from gpuherd._constants import Constants, Kept, renewed
from gpuherd._inherited import authentication_key
from gpuherd._namespaces import Namespace, global_names, importable_module, key_of
from gpuherd._packing import ATOMS, LARGE, Packed, Packer, is_same, pack_atoms, size_of

_CachedFunction = type(functools.cache(len))
# In the order in which globals are set: after numbers, modules and functions, and after classes.
_OTHERS = 2
# Nobody can tell whether two objects share these.
_UNCHANGING = (
    *ATOMS,
    *(tuple, frozenset, type),
    *(types.ModuleType, types.CodeType, types.FunctionType, types.BuiltinFunctionType),
)


class _Reference:
    """Is unpickled as what `find` returns."""

    def __init__(self, find: Callable[..., object], *arguments: object) -> None:
        self._reduced = find, arguments

    def __reduce__(self) -> Any:
        return self._reduced


def _is_fixed(function: types.FunctionType) -> bool:
    return not any(
        (function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function))
    )


def _content_of(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _can_change(part: object) -> bool:
    kind = type(part)
    is_dtype = kind.__module__.startswith("numpy") and "dtype" in kind.__name__.lower()
    return not is_dtype and not issubclass(kind, _UNCHANGING)


class Shipment:
    """A function as it is at one `submit` or `map`, and what its arguments add to that."""

    def __init__(self, constants: Constants, function: Callable[..., object]) -> None:
        self._constants = constants
        self._needs: dict[Hashable, Kept] = {}
        self._classes: dict[int, int] = {}  # their constants by their ids; 0 while being packed
        self._wanted: collections.deque[types.FunctionType] = collections.deque()
        self._globals: dict[tuple[int, str], tuple[int, int | str]] = {}
        self._label = getattr(function, "__code__", None) or type(function)
        label = "function", self._label
        self._function = self._use(label, self._keep(function, constants.recent.get(label)))
        self._routine: tuple[int, _native.Constant] | None = None
        self.routine()
        constants.forget_old(len(self._needs) + 1)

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
            function = self._wanted.popleft()
            for name in global_names(function.__code__):
                self._keep_global(function.__globals__, name)
        size = len(self._needs) + len(self._globals)
        if self._routine is None or self._routine[0] != size:
            self._routine = size, self._make_routine()
        return self._routine[1]

    def _make_routine(self) -> _native.Constant:
        # Modules and functions first, since to unpickle an instance may call them.
        ordered = sorted(self._globals.items(), key=lambda item: item[1][0])
        bindings = [(*place, constant) for place, (_, constant) in ordered]
        needs = [kept.constant for kept in self._needs.values()]
        path = [entry for entry in sys.path if isinstance(entry, str)]
        ids = [need.id for need in needs]
        packed = pack_atoms(
            (path, authentication_key(), self._classes, bindings, self._function, ids)
        )
        label = "routine", self._label
        kept = self._constants.recent.get(label)
        if kept is None or not is_same(kept.packed, packed):
            kept = Kept(_native.Constant(packed, needs), packed, None)
        self._constants.note_use(label, kept)
        return kept.constant

    def _use(self, label: Hashable, kept: Kept) -> int:
        self._needs[label] = kept
        self._constants.note_use(label, kept)
        return kept.constant.id

    def _use_for_long(self, label: Hashable, kept: Kept) -> int:
        self._needs[label] = kept
        self._constants.note_lasting(label, kept)
        return kept.constant.id

    def _keep(self, value: object, earlier: Kept | None) -> Kept:
        if isinstance(value, types.FunctionType):
            return self._keep_function(value, earlier)
        # A class is always a constant of its own, to which this then refers.
        given = _Reference(operator.getitem, [value], 0) if isinstance(value, type) else value
        packer = _ShipmentPacker(self)
        kept = renewed(earlier, value, packer.pack(given, earlier and earlier.packed))
        return kept if kept is earlier else kept._replace(code=packer.code)

    def _keep_as_it_was(self, kept: Kept) -> Kept:
        """Its classes and functions still see the caller's changes."""
        for code in kept.code:
            self.keep_class(code) if isinstance(code, type) else self.want_globals_of(code)
        return kept

    def _keep_function(self, function: types.FunctionType, earlier: Kept | None) -> Kept:
        is_fixed = _is_fixed(function)
        if is_fixed and (kept := self._constants.fixed.get(function)):
            self.want_globals_of(function)
            return kept
        packer = _ShipmentPacker(self, function)
        kept = renewed(earlier, function, packer.pack(function, earlier and earlier.packed))
        if is_fixed and packer.code == [function]:
            # Without the function itself, which would keep its own entry alive.
            self._constants.fixed[function] = kept._replace(value=None)
        return kept

    def _keep_global(self, namespace: Namespace, name: str) -> None:
        place = key_of(namespace), name
        lasting = self._constants.lasting
        if place in self._globals or (name not in namespace and place not in lasting):
            return
        if name not in namespace:
            self._globals[place] = 0, ""
            return self._constants.note_lasting(place, None)
        value = namespace[name]
        is_basic = type(value) in ATOMS or isinstance(value, types.ModuleType | types.FunctionType)
        order = 0 if is_basic else 1 if isinstance(value, type) else _OTHERS
        try:
            kept = self._constants.handed_over.get(id(value))
            earlier = self._constants.by_identity.get(id(value)) or lasting.get(place)
            kept = self._keep_as_it_was(kept) if kept else self._keep(value, earlier)
            self._globals[place] = order, self._use_for_long(place, kept)
            if order == _OTHERS:
                self._constants.by_identity[id(value)] = kept
        except Exception as error:
            # The initializer may set it, or the call never read it.
            self._globals[place] = order, f"{type(error).__name__}: {error}"

    def hand_over_globals(self) -> None:
        """From now on, what the caller does to those objects is no longer sent."""
        self.routine()
        self._constants.handed_over.update(self._constants.by_identity)

    def want_globals_of(self, function: types.FunctionType) -> None:
        if not importable_module(function.__globals__):
            self._wanted.append(function)

    def has_class(self, kind: type) -> bool:
        return bool(self._classes.get(id(kind)))

    def keep_class(self, kind: type) -> bool:
        """False for one that is being packed, which must then be pickled where it stands."""
        if id(kind) in self._classes:
            return False
        self._classes[id(kind)] = 0
        earlier = self._constants.lasting.get(id(kind))
        try:
            packed = _ShipmentPacker(self).pack(kind, earlier and earlier.packed)
        finally:
            del self._classes[id(kind)]
        _receiving.own_classes[id(kind)] = kind
        self._classes[id(kind)] = self._use_for_long(id(kind), renewed(earlier, kind, packed))
        return True

    def set_apart(self, function: types.FunctionType) -> dict[int, int]:
        """Makes constants of the large objects that a closure holds, and returns them by id.

        One that shares a part with another stays in the closure, so that they still share it.
        """
        packed: dict[int, tuple[object, Packed, _ShipmentPacker]] = {}
        for value in map(_content_of, function.__closure__ or ()):
            is_small = type(value) in ATOMS and sys.getsizeof(value) < LARGE
            if not is_small and not isinstance(value, type | types.ModuleType):
                earlier = self._constants.recent.get(id(value))
                packer = _ShipmentPacker(self)
                packed[id(value)] = value, packer.pack(value, earlier and earlier.packed), packer
        large = [key for key, (_, payload, _) in packed.items() if size_of(payload) >= LARGE]
        if large and len(packed) > 1:
            parts = {key: packer.memo.copy() for key, (_, _, packer) in packed.items()}
            large = [key for key in large if not _shares_a_part(key, parts)]
        return {
            key: self._use(key, renewed(self._constants.recent.get(key), *packed[key][:2]))
            for key in large
        }


def _shares_a_part(key: int, parts: dict[int, dict[int, tuple[int, object]]]) -> bool:
    own = parts[key]
    shared = (own.keys() & others.keys() for others in parts.values() if others is not own)
    return any(_can_change(own[part][1]) for common in shared for part in common)


class _ShipmentPacker(Packer):
    def __init__(self, shipment: Shipment, function: object = None) -> None:
        """`function` is given if that is the whole of what it will pack."""
        super().__init__()
        self._shipment = shipment
        self._function = function
        # The classes and functions that it has met, and that no process can import.
        self.code: list[type | types.FunctionType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._reduce_class(value)
        if type(value) is object:
            _receiving.sentinels[id(value)] = value
            return _receiving.sentinel, (id(value),)
        if type(value) is _CachedFunction:
            return self._reduce_cached(value)
        reduced = super().reducer_override(value)
        if type(value) is types.FunctionType and reduced is not NotImplemented:
            return self._reduce_function(value, reduced)
        return reduced

    def _reduce_class(self, kind: type) -> Any:
        if not self._shipment.has_class(kind):
            reduced = super().reducer_override(kind)
            if reduced is NotImplemented or len(reduced) == 2:
                return reduced
            if not self._shipment.keep_class(kind):
                # pickle notes this at a class's first instance, and that is no change.
                reduced[2][0].pop("__slotnames__", None)
                return reduced
        self.code.append(kind)
        return _receiving.callers_class, (id(kind),)

    def _reduce_cached(self, cached: Any) -> Any:
        function = cached.__wrapped__
        is_found_by_name = importable_module(getattr(function, "__globals__", {}))
        if is_found_by_name and "<locals>" not in function.__qualname__:
            return NotImplemented
        return _receiving.cached, (function, cached.cache_parameters())

    # cloudpickle would give each function a copy of its globals, so that none saw what the
    # initializer has set.
    def _reduce_function(self, function: types.FunctionType, reduced: tuple[Any, ...]) -> Any:
        make, (code, basics, *others), (attributes, slots), *rest = reduced
        slots["__globals__"] = {}
        self._shipment.want_globals_of(function)
        if module := importable_module(function.__globals__):
            namespace = _Reference(_receiving.module_namespace, module)
        else:
            namespace = _Reference(_receiving.namespace, key_of(function.__globals__), basics)
        self.code.append(function)
        if function is self._function and function.__closure__:
            apart = self._shipment.set_apart(function)
            slots["__closure__"] = tuple(_cell_for(cell, apart) for cell in function.__closure__)
        return make, (code, namespace, *others), (attributes, slots), *rest


def _cell_for(cell: types.CellType, apart: dict[int, int]) -> types.CellType:
    constant = apart.get(id(_content_of(cell)))
    return types.CellType(_Reference(_receiving.constant, constant)) if constant else cell
