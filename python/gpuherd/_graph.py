"""The caller's objects as one graph, cut into constants that a process is sent once, and keeps.

Each object that can change is a part of one root, the oldest that holds it. Any other pickle has
only its address: the root's constant, and its place among the parts. So what is shared stays
shared, and a root is sent again only if its own pickle has changed.
"""

import enum
import functools
import itertools
import math
import os
import pickle
import types
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

from gpuherd import _definitions, _native, _receiving
from gpuherd._code import is_at_assigned_place, is_found_by_name, is_replaced
from gpuherd._definitions import CachedFunction, Reference
from gpuherd._generators import is_generator, reduce_generator
from gpuherd._packing import ATOMS, PROTOCOL, Address, Packed, Packer, is_same, object_at, size_of
from gpuherd._views import Views

_MOST_RECENT = 4096
_MOST_RECENT_CLASSES = 256
_MOST_RECENT_BYTES = 1 << 30
# Nobody can tell whether two objects share these.
_NO_PARTS = ATOMS | {
    tuple,
    frozenset,
    types.CodeType,
    types.BuiltinFunctionType,
    Reference,
    pickle.PickleBuffer,
}
_CONTAINERS = frozenset({list, dict, set})


class Version(NamedTuple):
    constant: _native.Constant
    packed: Packed
    parts: list[object]  # the root's value first
    needs: list["weakref.ref[Root]"]
    code: list[object]  # the functions, classes and modules that its pickle refers to
    stamp: object
    writes: int

    def has_at(self, at: int, key: int) -> bool:
        """Whether that part is the object with this id."""
        return at < len(self.parts) and id(self.parts[at]) == key


class Root:
    _ages = itertools.count()

    def __init__(self, value: object) -> None:
        self.age = next(self._ages)
        self.value = value
        self.version: Version | None = None
        # If it is a namespace, a module or a class: the roots of its variables' values.
        self.variables: dict[str, Root | None] = {}
        self.is_initializers = False

    def size(self) -> int:
        roots = self, *self.variables.values()
        return sum(size_of(root.version.packed) for root in roots if root and root.version)


class _Recent:
    def __init__(self, most: int) -> None:
        self._most = most
        self._sizes: dict[Root, int] = {}
        self._bytes = 0

    def add(self, roots: list[Root]) -> None:
        for root in roots:
            size = root.size()
            self._bytes += size - self._sizes.pop(root, 0)
            self._sizes[root] = size
        while len(self._sizes) > len(roots) and (
            len(self._sizes) > self._most or self._bytes > _MOST_RECENT_BYTES
        ):
            self._bytes -= self._sizes.pop(next(iter(self._sizes)))


class Graph:
    """A pool's roots. One lives while a variable has it, or while it is among the recent ones."""

    def __init__(self) -> None:
        self.places: dict[int, tuple[weakref.ref[Root], int]] = {}
        self._most_places = 1 << 12
        self._recent = _Recent(_MOST_RECENT)
        self._recent_classes = _Recent(_MOST_RECENT_CLASSES)
        self.lasting: dict[Hashable, Root] = {}
        # A class must be the same in a process for as long as it exists here.
        self.classes: weakref.WeakKeyDictionary[type, _native.Constant] = (
            weakref.WeakKeyDictionary()
        )
        self.whole_arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.has_outdated_initializer = False

    def place_of(self, value: object) -> tuple[Root, int] | None:
        if (place := self.places.get(id(value))) is None:
            return None
        root, at = place[0](), place[1]
        return (root, at) if root and root.version and root.version.has_at(at, id(value)) else None

    def note_parts(self, root: Root, parts: list[object]) -> None:
        places = zip(itertools.repeat(weakref.ref(root)), itertools.count())
        self.places.update(zip(map(id, parts), places, strict=False))
        if len(self.places) > self._most_places:
            self.places = {key: place for key, place in self.places.items() if _holds(key, *place)}
            self._most_places = max(1 << 12, 2 * len(self.places))

    def note_use(self, roots: list[Root]) -> None:
        self._recent.add([root for root in roots if not isinstance(root.value, type)])
        self._recent_classes.add([root for root in roots if isinstance(root.value, type)])


def _holds(key: int, found: "weakref.ref[Root]", at: int) -> bool:
    root = found()
    return bool(root and root.version and root.version.has_at(at, key))


def _stamp_of(value: Any) -> object:
    """Its pickle stays the same while this does. None if only pickling can tell."""
    kind = type(value)
    if kind is types.FunctionType:
        if value.__module__ != "__main__" and is_found_by_name(value):
            return "by name"
        has_state = value.__closure__ or value.__defaults__ or value.__kwdefaults__ or vars(value)
        return None if has_state else value.__code__
    if isinstance(value, type):
        return is_found_by_name(value)
    if isinstance(value, types.ModuleType):
        return value.__spec__
    return True if kind in _NO_PARTS and kind not in (tuple, frozenset) else None


def _is_value_type(kind: Any) -> bool:
    """As dates and the types of NumPy's and PyTorch's elements are."""
    has_own_hash = kind.__hash__ is not object.__hash__
    return has_own_hash or (kind.__module__, kind.__name__) == ("torch", "dtype")


def _can_change(value: object) -> bool:
    kind: Any = type(value)
    if kind.__hash__ is None:
        return True
    if kind is types.FunctionType:
        return not is_found_by_name(value)
    if isinstance(value, types.ModuleType | enum.Enum):
        return False
    is_plain = kind.__dictoffset__ or hasattr(kind, "__slots__") or kind is types.CellType
    return bool(is_plain) or not _is_value_type(kind)


def _is_only_a_name(value: object) -> bool:
    """As the pickle of a compiled function is. A patch may have taken that name."""
    return isinstance(value.__reduce_ex__(PROTOCOL), str)


class Snapshot:
    """The versions of roots at one moment."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.versions: dict[Root, Version] = {}
        self.views = Views(graph.whole_arrays)
        self.code: list[object] = []  # to be followed
        self.recent: list[Root] = []
        self.kept: list[object] = []  # needed here until the calls have been answered
        # An older root has taken a part from one that is already among the versions.
        self.is_torn = False

    def root_of(self, value: object) -> tuple[Root, Address]:
        """The value becomes a root unless it is a part of one."""
        while (place := self._checked_place_of(value)) is None:
            root = Root(value)
            self.check(root)
        return place[0], (self.versions[place[0]].constant.id, place[1])

    def _checked_place_of(self, value: object, before: float = math.inf) -> tuple[Root, int] | None:
        """Among the roots that are older than that."""
        while (place := self.graph.place_of(value)) and place[0].age < before:
            if place[0] in self.versions:
                return place
            self.check(place[0])
        return None

    def has_its_stamps(self) -> bool:
        return all(_stamp_of(root.value) is own.stamp for root, own in self.versions.items())

    def keep_for_a_while(self, value: object) -> tuple[Root, Address]:
        found = self.root_of(value)
        self.recent.append(found[0])
        return found

    def check(self, root: Root) -> None:
        """Adds its version, unless an older root has come to hold its value."""
        earlier, stamp = root.version, _stamp_of(root.value)
        for needed in (found() for found in earlier.needs) if earlier else ():
            if needed and needed.version and needed not in self.versions:
                self.check(needed)
        is_fixed = earlier and stamp is not None and stamp is earlier.stamp and not earlier.needs
        version = earlier if earlier and is_fixed else self._pack(root, stamp)
        if self._checked_place_of(root.value, before=root.age):
            root.version = None
            self.graph.has_outdated_initializer |= root.is_initializers
            return
        root.version = self.versions[root] = version
        self.graph.note_parts(root, version.parts)
        self.code += version.code
        if earlier and root.is_initializers and version.constant is not earlier.constant:
            self.graph.has_outdated_initializer = True

    def _pack(self, root: Root, stamp: object) -> Version:
        earlier, value = root.version, root.value
        while True:
            packer = GraphPacker(self, self.views, root)
            packed = packer.pack((value, _Parts(packer.parts)), earlier and earlier.packed)
            if not packer.has_checked_others:
                break
        needs = [self.versions[needed].constant for needed in packer.needs]
        if packer.is_bare_class:
            assert isinstance(value, type)
            constant = self.graph.classes.setdefault(value, _native.Constant(packed, needs))
            _receiving.own_classes[constant.id] = value
        elif earlier and is_same(earlier.packed, packed) and _has_same_content(earlier, packer):
            constant = earlier.constant
        else:
            constant = _native.Constant(packed, needs)
        older = [weakref.ref(needed) for needed in packer.needs]
        return Version(constant, packed, packer.parts, older, packer.code, stamp, packer.writes)


def _has_same_content(earlier: Version, packer: "GraphPacker") -> bool:
    """Equal values that have been put back are news, since a call may have changed its own."""
    if earlier.writes != packer.writes:
        return False
    value = packer.parts[0]
    if type(value) is not types.CellType or len(earlier.parts) < 2:
        return True
    content = _definitions.content_of(value)[0]
    return earlier.parts[1] is content or packer.parts[1] is not content


class _Parts:
    """Comes last in a root's pickle, when they are all known."""

    def __init__(self, parts: list[object]) -> None:
        self._parts = parts

    def __reduce__(self) -> Any:
        return tuple, (tuple(self._parts),)


class GraphPacker(Packer):
    """Packs a root, or else arguments, which own no parts."""

    def __init__(self, snapshot: Snapshot, views: Views, root: Root | None = None) -> None:
        super().__init__(views)
        self._snapshot = snapshot
        self._root = root
        self._places = snapshot.graph.places
        self._own = weakref.ref(root) if root else None, 0
        self.writes = 0  # to its tensors, which count them
        self.shares_parts = False
        self._seen = {id(root.value)} if root else set()
        self.parts: list[object] = [root.value] if root else []
        self.needs: dict[Root, None] = {}
        self.code: list[object] = []
        self.kept = snapshot.kept
        self.has_checked_others = False
        self.is_bare_class = False

    def persistent_id(self, value: Any) -> Address | None:
        kind = type(value)
        if kind in _NO_PARTS or (key := id(value)) in self._seen or kind is _Parts:
            return None
        # The quick way for most of the parts of a large root.
        if kind in _CONTAINERS and self._places.get(key, self._own)[0] is self._own[0]:
            self._seen.add(key)
            self.parts.append(value)
            return None
        if isinstance(value, type):
            return self._address_of_class(value)
        if self.is_bare_class or not _can_change(value):
            self._seen.add(key)
            return None
        if address := self._address_of_part(value):
            self.has_addresses = self.shares_parts = True
            return address
        if self._root:
            self._seen.add(id(value))
            self.parts.append(value)
        return None

    def _address_of_class(self, kind: type) -> Address | None:
        is_named = kind.__module__ == "builtins" or is_found_by_name(kind) or is_replaced(kind)
        if is_named or not self._bare(kind):
            self._seen.add(id(kind))
            return None
        self.code.append(kind)
        root, address = self._snapshot.keep_for_a_while(kind)
        self.needs[root] = None
        self.has_addresses = True
        return address

    def _bare(self, kind: type) -> Any:
        if kind in self._snapshot.graph.classes and not (self._root and self._root.value is kind):
            return True
        reduced = super().reducer_override(kind)
        return None if reduced is NotImplemented or len(reduced) == 2 else reduced

    def _address_of_part(self, value: object) -> Address | None:
        snapshot = self._snapshot
        while place := snapshot.graph.place_of(value):
            owner, at = place
            version = snapshot.versions.get(owner)
            if self._root and owner.age >= self._root.age:
                snapshot.is_torn |= version is not None
            elif version and version.has_at(at, id(value)):
                self.needs[owner] = None
                return version.constant.id, at
            elif self._root and version is None:
                snapshot.check(owner)
                self.has_checked_others = True
                continue
            break
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, type) and is_replaced(value):
            return _receiving.original, (value.__module__, value.__qualname__)
        if _definitions.is_dispatcher(value) and not is_found_by_name(value):
            return _definitions.reduce_dispatcher(value)
        if kind is types.FunctionType:
            if value.__globals__.get("__package__") != __package__:
                self.code.append(value)
            return (
                NotImplemented if is_found_by_name(value) else _definitions.reduce_function(value)
            )
        if isinstance(value, type):
            if value.__module__ != "builtins":
                self.code.append(value)
            if self._root and value is self._root.value and (reduced := self._bare(value)):
                self.is_bare_class = True
                return _definitions.bare_class(value, *reduced[:2]).__reduce__()
        elif isinstance(value, types.ModuleType):
            self.code.append(value)
        elif kind is types.CellType:
            return _definitions.reduce_cell(value)
        elif kind is CachedFunction and is_found_by_name(value):
            self.code += _definitions.functions_in(value)
        elif kind is CachedFunction:
            return _definitions.reduce_cached_function(value)
        elif kind is functools.cached_property:
            return _definitions.reduce_cached_property(value)
        elif kind is functools.partialmethod:
            return _definitions.reduce_partial_method(value)
        elif kind.__name__ in ("Tensor", "Parameter") and kind.__module__.startswith("torch"):
            self.writes += 0 if value.is_inference() else value._version
        elif callable(value) and is_at_assigned_place(value) and _is_only_a_name(value):
            return _receiving.original, (value.__module__, value.__qualname__)
        elif value is os.environ:
            return object_at, ("os", "environ")
        elif kind is object:
            _receiving.sentinels[id(value)] = value
            return _receiving.sentinel, (id(value),)
        reduced = super().reducer_override(value)
        return (
            reduce_generator(value)
            if reduced is NotImplemented and is_generator(value)
            else reduced
        )
