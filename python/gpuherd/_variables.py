"""Finds the variables that code can reach: globals, and attributes of classes and own modules."""

import enum
import itertools
import pickle
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any

from gpuherd import _definitions
from gpuherd._code import (
    Namespace,
    assigned_places,
    importable_module,
    imported_by,
    is_found_by_name,
    is_own,
    is_the_programs,
    may_be_patch,
    names_in,
    seeds_a_generator,
)
from gpuherd._definitions import Reference
from gpuherd._graph import Root, Snapshot
from gpuherd._packing import ATOMS, PROTOCOL
from gpuherd._patches import Assignments, Place, places_assigned_by
from gpuherd._receiving import Binding, Sent, about_to_patch

# With these, code reaches attributes that it does not name.
_REFLECTION = frozenset({"getattr", "vars", "dir", "globals", "__dict__"})
_CODE = (types.FunctionType, types.ModuleType, type, staticmethod, classmethod, property)
_OF_A_FUNCTION = "__code__", "__defaults__", "__kwdefaults__"
_LARGEST_INLINE = 256
_ABSENT = object()

# For each own module: its spec, which a reload replaces, and the number of that reload.
_loads: dict[str, tuple[ModuleSpec | None, int]] = {}
_reloads = itertools.count(1)


def _reload_number(module: types.ModuleType) -> int:
    if _loads.setdefault(module.__name__, (module.__spec__, 0))[0] is not module.__spec__:
        # In the order of their reloads, which move them to the end.
        for name, other in list(sys.modules.items()):
            if name in _loads and _loads[name][0] is not other.__spec__:
                _loads[name] = other.__spec__, next(_reloads)
    return _loads[module.__name__][1]


def _is_defined_at(value: Any, module: str, name: str) -> bool:
    if not callable(value) or type(value) is types.MethodType:
        return False
    place = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    return place == (module, name) and not may_be_patch(value)


def _may_be_decorated_original(value: Any) -> bool:
    return may_be_patch(value) and not is_the_programs(getattr(value, "__globals__", {}))


class _Imported:
    """A holder that a process has too, and of whose attributes only some need to be sent."""

    def __init__(self, root: Root, holder: Any, module: str, prefix: str) -> None:
        self.root = root
        self.attributes: Namespace = _definitions.variables_of(holder)
        self.module = module
        self.prefix = prefix  # of the qualified names of what is defined in it


def _has_come_with_import(imported: _Imported, name: str, value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return sys.modules.get(value.__name__) is not value or value.__name__.endswith(f".{name}")
    if (
        imported.prefix
        and hasattr(type(value), "__get__")
        and type(value) is not types.FunctionType
    ):
        functions = _definitions.functions_in(value)
        return all(function.__module__ != "__main__" for function in functions)
    return _is_defined_at(value, imported.module, imported.prefix + name)


class Variables:
    def __init__(self, snapshot: Snapshot, assignments: Assignments) -> None:
        self._snapshot = snapshot
        self._assignments = assignments
        self._assigned = assignments.now()
        self._followed: dict[int, object] = {}
        self._mentioned: set[str] = set()
        self._imported: list[_Imported] = []
        self._packages: list[types.ModuleType] = []
        self._bound: set[tuple[Root, str]] = set()
        self._read: list[tuple[Namespace, str, object]] = []
        self._modules = len(sys.modules)
        self._code: list[Binding] = []
        self._data: list[Binding] = []
        self.holders: dict[int, None] = {}  # their constants
        self.restored: list[tuple[int, str]] = []  # to what their imports have made
        self.reloads: list[tuple[int, str]] = []
        self.seeds = False
        self.has_own_code = False
        self._patches: list[Binding] = []
        assigned_places.update(place.key for place in self._assigned)

    def bindings(self) -> list[Binding]:
        """To unpickle an object may take code, and data that its methods name."""
        return self._code + self._data[::-1] + self._patches

    def has_only_globals(self) -> bool:
        return not (self._imported or self._snapshot.kept)

    def have_their_values(self) -> bool:
        return (
            len(sys.modules) == self._modules
            and all(values.get(name, _ABSENT) is value for values, name, value in self._read)
            and self._assignments.now() == self._assigned
        )

    def places_assigned(self) -> set[tuple[str, str]]:
        """By the program's functions among the code that has been reached."""
        self.follow_code()
        return {
            place.key
            for item in self._followed.values()
            if type(item) is types.FunctionType and is_the_programs(item.__globals__)
            for place in places_assigned_by(item)
        }

    def bind_patches(self, left_out: set[tuple[str, str]]) -> None:
        """Whatever the code names, since a library itself may read them."""
        code, data, holders = self._code, self._data, self.holders
        self._code, self._data, self.holders = [], [], {}
        places = {place.key: place for place in self._assigned if place.is_installed()}
        for key, place in places.items():
            if key in left_out:
                self._holder_of(place)
            else:
                self._bind_patch(place)
        # They come last, or an import might run one before its globals are there.
        self._patches = self._code + self._data
        self._code, self._data, self.holders = code, data, self.holders | holders

    def _holder_of(self, place: Place) -> Root:
        holder = Reference(about_to_patch, place.holder, place.name)
        return self._holder(("patched", *place.key), holder)

    def _bind_patch(self, place: Place) -> None:
        attributes, name = _definitions.variables_of(place.holder), place.name
        value = attributes.get(name, _ABSENT)
        self._read.append((attributes, name, value))
        is_original = value is _ABSENT or _is_defined_at(value, *place.key)
        # Until then, a process need not import the library.
        if is_original and ("patched", *place.key) not in self._snapshot.graph.lasting:
            return
        holder = self._holder_of(place)
        # It crashes if it is imported once the class is another.
        if place.module == "datetime" and "pandas" in sys.modules:
            self._holder("pandas", sys.modules["pandas"])
        if not is_original and self._bind_if_possible(holder, name, value):
            return
        if is_original or _may_be_decorated_original(value):
            self.restored.append((self._snapshot.versions[holder].constant.id, name))
        elif callable(value):
            # A call that uses it fails, with the reason.
            self._bind(holder, attributes, name)
        else:
            self._add(self._code, holder, name, None, [type(value).__name__])

    def follow_code(self) -> None:
        code = self._snapshot.code
        while code:
            while code:
                if id(item := code.pop()) not in self._followed:
                    self._followed[id(item)] = item
                    self._follow(item)
            self._bind_mentioned()

    def _follow(self, item: Any) -> None:
        if isinstance(item, type):
            self._follow_class(item)
        elif not isinstance(item, types.ModuleType):
            self._follow_function(item)
        elif is_own(item):
            self._imported.append(
                _Imported(self._holder(item.__name__, item), item, item.__name__, "")
            )
            if number := _reload_number(item):
                self.reloads.append((number, item.__name__))
        elif "__path__" in vars(item):
            self._packages.append(item)

    def _follow_function(self, function: types.FunctionType) -> None:
        space = function.__globals__
        module = importable_module(space)
        if _definitions.is_dispatcher(function):
            self._follow_overloads(function)
        elif module:
            self._snapshot.code += _definitions.functions_in(function)
        if module and not is_own(module):
            return
        names = names_in(function.__code__)
        self._mentioned |= names.mentioned
        self.seeds |= seeds_a_generator(function.__code__, space)
        self.has_own_code = True
        if names.imports:
            self._snapshot.code += imported_by(names, space)
        if module is None:
            self._bind_globals(space, names.globals)
            return
        self._snapshot.code.append(module)
        if is_found_by_name(function):
            # Its file may have been edited since, and a default may be one of the variables.
            holder = self._holder((function.__module__, function.__qualname__), function)
            own = {name: getattr(function, name) for name in _OF_A_FUNCTION} | vars(function)
            for name, value in own.items():
                if value is not None and name != "__wrapped__":
                    self._bind_if_possible(holder, name, value)

    def _bind_globals(self, space: Namespace, names: tuple[str, ...]) -> None:
        holder = self._namespace(space)
        wanted = set(names)
        if not wanted.isdisjoint(("globals", "eval", "exec")):
            wanted.update(name for name in space if not name.startswith("_"))
        # In the order of their definitions, so that a model is older than its optimizer, and a
        # change to that leaves the weights in a process as they are.
        for name in (*filter(wanted.__contains__, list(space)), *names):
            self._bind(holder, space, name)

    def _follow_overloads(self, dispatcher: Any) -> None:
        overloads = tuple(dispatcher.registry.items())
        self._snapshot.code += [
            function for _, function in overloads if isinstance(function, types.FunctionType)
        ]
        added = tuple(
            pair for pair in overloads if getattr(pair[1], "__module__", "") == "__main__"
        )
        if added:
            self._holder((dispatcher, added), Reference(_definitions.register, dispatcher, added))

    def _follow_class(self, kind: type) -> None:
        if kind in self._snapshot.graph.classes:
            self._follow_sent_class(kind)
        elif is_own(sys.modules.get(kind.__module__)) and is_found_by_name(kind):
            holder = self._holder((kind.__module__, kind.__qualname__), kind)
            self._snapshot.code += [sys.modules[kind.__module__], type(kind), *kind.__bases__]
            if not issubclass(kind, enum.Enum):
                self._imported.append(
                    _Imported(holder, kind, kind.__module__, f"{kind.__qualname__}.")
                )
            for value in vars(kind).values():
                is_function = type(value) is types.FunctionType
                self._snapshot.code += [value] if is_function else _definitions.functions_in(value)

    def _follow_sent_class(self, kind: type) -> None:
        self._snapshot.kept.append(kind)
        members = list(kind) if issubclass(kind, enum.Enum) else []
        holders: list[Any] = [kind, *members]
        for holder in holders:
            root, (constant, _) = self._snapshot.keep_for_a_while(holder)
            self.holders[constant] = None
            attributes = _definitions.attributes_of(holder)
            for name in {**root.variables, **attributes}:
                self._bind(root, attributes, name)
        # So that a call can pickle or save its instances.
        script = vars(sys.modules["__main__"])
        if script.get(kind.__qualname__) is kind:
            self._bind(self._namespace(script), script, kind.__qualname__)

    def _bind_mentioned(self) -> None:
        for imported in self._imported:
            attributes = imported.attributes
            takes_all = not self._mentioned.isdisjoint(_REFLECTION)
            for name, value in list({**imported.root.variables, **attributes}.items()):
                is_wanted = takes_all or name in self._mentioned or type(value) in ATOMS
                if is_wanted and name[:2] != "__" and (imported.root, name) not in self._bound:
                    self._bind_imported(imported, name)
        # As after `import sklearn.svm`, where the code names only `sklearn`.
        for package in self._packages:
            for name in self._mentioned & vars(package).keys():
                part = vars(package)[name]
                if sys.modules.get(f"{package.__name__}.{name}", self) is part:
                    self._holder(f"{package.__name__}.{name}", part)

    def _bind_imported(self, imported: _Imported, name: str) -> None:
        holder = imported.root
        if name not in imported.attributes:
            return self._bind(holder, {}, name)
        self._bound.add((holder, name))
        value = imported.attributes[name]
        if _has_come_with_import(imported, name, value):
            if name in holder.variables:
                self.restored.append((self._snapshot.versions[holder].constant.id, name))
            is_code = isinstance(value, types.ModuleType | types.FunctionType | type)
            self._snapshot.code += [value] if is_code else _definitions.functions_in(value)
        elif not self._bind_if_possible(holder, name, value):
            self._add(self._code, holder, name, None, [type(value).__name__])
            self._open(imported, name, value)
        return None

    def _open(self, imported: _Imported, name: str, value: object) -> None:
        """The process keeps its own object, and gets those attributes that can be pickled."""
        kind = type(value)
        is_plain = kind is types.SimpleNamespace or is_own(sys.modules.get(kind.__module__))
        is_table = (
            isinstance(value, dict) and kind is dict and all(type(key) is str for key in value)
        )
        if (is_table or (is_plain and kind.__dictoffset__)) and id(value) not in self._followed:
            self._followed[id(value)] = value
            found = Reference(_definitions.variable_of, imported.root.value, name)
            holder = self._holder((imported.root, name), found)
            self._imported.append(_Imported(holder, value, "", ""))
            self._snapshot.code.append(kind)

    def _namespace(self, space: Namespace) -> Root:
        graph = self._snapshot.graph
        known = graph.lasting.get(id(space))
        if known and known not in self._snapshot.versions:
            # Or what the caller has dropped would stay alive until it is named again.
            for name, root in list(known.variables.items()):
                if root and not root.is_initializers and not graph.place_of(space.get(name)):
                    known.variables[name] = None
        return self._holder(id(space), known.value if known else _definitions.reference_to(space))

    def _holder(self, key: Any, value: object) -> Root:
        lasting = self._snapshot.graph.lasting
        is_known = type(value) is Reference and key in lasting
        root, (constant, _) = self._snapshot.root_of(lasting[key].value if is_known else value)
        lasting[key] = root
        self.holders[constant] = None
        return root

    def _bind(self, holder: Root, values: Namespace, name: str) -> None:
        if (holder, name) in self._bound:
            return
        self._bound.add((holder, name))
        self._read.append((values, name, values.get(name, _ABSENT)))
        if name in values:
            try:
                self._bind_value(holder, name, values[name])
            except Exception as error:
                # The initializer may set it, or the call never read it.
                self._add(self._code, holder, name, None, f"{type(error).__name__}: {error}")
        elif name in holder.variables:
            self._add(self._code, holder, name, None, None)

    def _bind_if_possible(self, holder: Root, name: str, value: object) -> bool:
        """If not, a process has what its import has made, such as a lock or a connection."""
        try:
            self._bind_value(holder, name, value)
        except Exception:
            return False
        return True

    def _bind_value(self, holder: Root, name: str, value: object) -> None:
        if type(value) in ATOMS and sys.getsizeof(value) <= _LARGEST_INLINE:
            return self._add(self._code, holder, name, None, pickle.dumps(value, PROTOCOL))
        root, address = self._snapshot.root_of(value)
        return self._add(
            self._code if isinstance(value, _CODE) else self._data, holder, name, root, address
        )

    def _add(
        self, bindings: list[Binding], holder: Root, name: str, root: Root | None, sent: Sent
    ) -> None:
        earlier = holder.variables.get(name)
        if earlier and earlier is not root and earlier.is_initializers:
            self._snapshot.graph.has_outdated_initializer = True
        holder.variables[name] = root
        bindings.append((self._snapshot.versions[holder].constant.id, name, sent))
