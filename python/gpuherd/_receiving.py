"""In a pool's process: gives variables the values that _shipping.py has sent."""

import contextlib
import functools
import importlib
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from gpuherd import _native
from gpuherd._code import is_found_by_name, is_own
from gpuherd._definitions import cannot_be_sent, variables_of
from gpuherd._generators import Copy, Draw, new_copies
from gpuherd._logging import repeating_imports
from gpuherd._packing import Address, Packed, Packer, pack_alone, unpack
from gpuherd._settings import ProcessSettings, Settings
from gpuherd._views import Views
from gpuherd._warm import set_state

# A small pickle, an address, why the value cannot be pickled, or None if it has been deleted. Or,
# where a process may keep what its import has made, the name of the type that this must have.
Sent = bytes | Address | str | None | list[str]
# The constant of a namespace, a module or a class, and one of its variables.
Binding = tuple[int, str, Sent]


class _Routine(NamedTuple):
    start: int  # the initializer's routine; 0 if this is it
    function: Address | int  # a constant alone is unpickled for each call
    settings: Settings
    held_settings: Settings  # their addresses
    reloads: list[tuple[int, str]]
    restored: list[tuple[int, str]]
    holders: list[int]
    bindings: list[Binding]
    changeable: list[int]
    constants: list[int]
    seeds: bool  # whether its code seeds a generator
    watches_generators: bool


# Which is quicker to pickle.
Routine = tuple[
    int,
    Address | int,
    Settings,
    Settings,
    list[tuple[int, str]],
    list[tuple[int, str]],
    list[int],
    list[Binding],
    list[int],
    list[int],
    bool,
    bool,
]

# In the caller: the classes that it has sent, by their constants.
own_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
# In a process: the other way round.
_constants_of_classes: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
# Each `object()` by its id in the caller. It has nothing but its identity, so that is kept.
sentinels: dict[int, object] = {}
# In a process: the definitions that the caller has replaced, and may put back.
_imported: dict[tuple[int, str], tuple[object, object]] = {}

_ABSENT = object()
# Each is looked at after every call. A program that has more gives each call its own.
_MOST_WATCHED = 16


class _Root(NamedTuple):
    packed: Packed
    parts: tuple[Any, ...]
    generators: list[Copy]


class _Unsent:
    """In the place of a class's attribute, where a base's would otherwise be found."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __get__(self, instance: object, kind: type) -> None:
        raise self._error


class Receiver:
    def __init__(self, source: _native.CallSource) -> None:
        self._source = source
        self._settings = ProcessSettings()
        self._roots: dict[int, _Root] = {}
        self._current = 0
        self._function: Address | int = 0
        self._kept_function: Callable[..., object] | None = None
        # What was last sent for the variables of each holder. A call may have assigned them since.
        self._bound: dict[int, dict[str, Sent]] = {}
        self._reloads: dict[str, int] = {}
        self._start = 0
        self._start_roots: dict[int, _Root] = {}
        self._start_changeable: set[int] = set()
        # The variables that the initializer has assigned, by the ids of their holders.
        self._initializers: dict[int, tuple[object, set[str]]] = {}
        self._first_in_initializer: set[int] = set()
        self.unsent: dict[str, str] = {}
        self._watched: _Routine | None = None
        self._generators: list[Copy] | None = None  # of its constants

    def forget(self, constants: list[int]) -> None:
        for forgotten in constants:
            self._roots.pop(forgotten, None)
            self._bound.pop(forgotten, None)

    def _unpack(self, packed: Packed) -> Any:
        return unpack(packed, self.find)

    def find(self, address: Address) -> Any:
        constant, at = address
        root = self._roots.get(constant) or self._start_roots.get(constant)
        if root is None:
            packed = self._source.constant(constant)
            others = len(new_copies)
            parts = self._unpack(packed)[1]
            root = self._roots[constant] = _Root(packed, parts, new_copies[others:])
            del new_copies[others:]
            self._generators = None
        return root.parts[at]

    def take_draws(self) -> list[Draw]:
        """Those of the call that has just run."""
        if self._watched and self._generators is None:
            roots = [*map(self._roots.get, self._watched.constants), *self._start_roots.values()]
            found = (copy for root in roots if root for copy in root.generators)
            self._generators = list(dict.fromkeys(found))[:_MOST_WATCHED]
        if not (new_copies or self._generators):
            return []
        copies = [*new_copies, *(self._generators or ())]
        new_copies.clear()
        if not self._watched:
            return []
        seeds = self._watched.seeds
        return [draw for copy in copies if (draw := copy.take_draw(may_be_seeded=seeds))]

    def function_of(self, constant: int) -> Callable[..., object]:
        if constant != self._current:
            self._current = 0
            routine = self._routine(constant)
            self._watched = self._generators = None
            if routine.start == 0:
                return lambda: self._initialize(constant, routine)
            if routine.start != self._start:
                self._renew_start(routine.start)
            self._prepare(routine)
            self._current = constant
            self._watched = routine if routine.watches_generators else None
        return self._kept_function or self._load_function()

    def _routine(self, constant: int) -> _Routine:
        return _Routine(*unpack(self._source.constant(constant)))

    def _load_function(self) -> Callable[..., object]:
        if isinstance(self._function, int):
            return cast(Callable[..., object], self._unpack(self._source.constant(self._function)))
        return cast(Callable[..., object], self.find(self._function))

    def _prepare(self, routine: _Routine) -> None:
        self._settings.apply(routine.settings)
        with repeating_imports():
            self._bind_all(routine)
            held = {key: self.find(address) for key, address in routine.held_settings.items()}
            self._function = routine.function
            is_kept = not isinstance(self._function, int)
            self._kept_function = self._load_function() if is_kept else None
        self._settings.apply(held)

    def _bind_all(self, routine: _Routine) -> None:
        for number, name in routine.reloads:
            if number > self._reloads.get(name, 0):
                self._reload(name)
                self._reloads[name] = number
        for constant, name in routine.restored:
            if self._bound.get(constant, {}).pop(name, _ABSENT) is not _ABSENT:
                self._restore(self.find((constant, 0)), name)
        if not self._bound.keys() >= set(routine.holders):
            self._load_holders(routine.holders)
        for constant, name, sent in routine.bindings:
            if self._bound[constant].get(name, _ABSENT) != sent:
                self._bind(self.find((constant, 0)), name, sent)
                self._bound[constant][name] = sent

    def _load_holders(self, constants: list[int]) -> None:
        with self._variables_shielded():
            for constant in constants:
                if constant not in self._bound:
                    holder = self.find((constant, 0))
                    self._bound[constant] = {}
                    if isinstance(holder, type) and not is_found_by_name(holder):
                        _constants_of_classes[holder] = constant

    @contextlib.contextmanager
    def _variables_shielded(self) -> Iterator[None]:
        """What an import does to another module is already in the values that the caller sends."""
        before = [
            (vars(holder), name, vars(holder)[name])
            for constant, names in self._bound.items()
            if isinstance(holder := self.find((constant, 0)), types.ModuleType)
            for name in names.keys() & vars(holder).keys()
        ]
        for variables, name, value in before:
            if type(value) in (list, dict, set):
                variables[name] = value.copy()
        try:
            yield
        finally:
            for variables, name, value in before:
                variables[name] = value

    def _restore(self, holder: Any, name: str) -> None:
        if (id(holder), name) not in _imported or self._is_initializers(holder, name):
            return
        if (own := _imported[id(holder), name][1]) is not _ABSENT:
            setattr(holder, name, own)
        elif name in vars(holder):
            delattr(holder, name)

    def _is_initializers(self, holder: object, name: str) -> bool:
        return name in self._initializers.get(id(holder), (None, ()))[1]

    def _bind(self, holder: Any, name: str, sent: Sent) -> None:
        if self._is_initializers(holder, name):
            return
        own = variables_of(holder).get(name, _ABSENT)
        if isinstance(sent, list):
            if type(own).__name__ == sent[0]:
                return
            sent = f"it is a {sent[0]}"
        if isinstance(sent, bytes | tuple):
            value = pickle.loads(sent) if isinstance(sent, bytes) else self.find(sent)
        elif sent and isinstance(holder, type):
            value = _Unsent(cannot_be_sent(holder.__qualname__, f"for its {name}, {sent}"))
        else:
            self.unsent[name] = sent or ""
            if own is not _ABSENT:
                holder.pop(name) if type(holder) is dict else delattr(holder, name)
            return
        # What the initializer has done to a module that the caller lacked then is not known.
        if value is None and own is not _ABSENT and id(holder) in self._first_in_initializer:
            return
        if type(holder) is dict:
            holder[name] = value
        elif not _is_equal_atom(own, value):
            if (
                own is not _ABSENT
                and (callable(own) or hasattr(own, "__get__"))
                and not (isinstance(holder, type) and holder in _constants_of_classes)
            ):
                _imported.setdefault((id(holder), name), (holder, own))
            setattr(holder, name, value)

    def _reload(self, name: str) -> None:
        if (module := sys.modules.get(name)) is None:
            return
        names = self._initializers.get(id(module), (None, ()))[1]
        assigned = {name: value for name, value in vars(module).items() if name in names}
        for key in [key for key, own in _imported.items() if own[0] is module]:
            del _imported[key]
        importlib.invalidate_caches()
        vars(importlib.reload(module)).update(assigned)
        for constant in [
            constant for constant in self._bound if self.find((constant, 0)) is module
        ]:
            del self._bound[constant]

    def _initialize(self, constant: int, routine: _Routine) -> None:
        self._prepare(routine)
        initializer = self._load_function()
        holders = [self.find((holder, 0)) for holder in routine.holders]
        before = [dict(variables_of(holder)) for holder in holders]
        # What it returned the last time may fill the GPU.
        set_state(None)
        modules = set(sys.modules)
        set_state(initializer())
        for root in self._roots.values():
            for copy in root.generators:
                copy.pass_over_change()
        imported = (sys.modules.get(name) for name in sys.modules.keys() - modules)
        self._first_in_initializer.update(map(id, filter(is_own, imported)))
        for holder, found in zip(holders, before, strict=True):
            now = variables_of(holder).items()
            assigned = {name for name, value in now if found.get(name, _ABSENT) is not value}
            self._initializers.setdefault(id(holder), (holder, set()))[1].update(assigned)
        self._note_start(constant, routine)

    def _note_start(self, constant: int, routine: _Routine) -> None:
        self._start = constant
        self._start_roots = {
            key: self._roots[key] for key in routine.constants if key in self._roots
        }
        self._start_changeable = set(routine.changeable) & self._start_roots.keys()

    def _renew_start(self, constant: int) -> None:
        """An object that the initializer has worked on may have been replaced by the caller's."""
        routine = self._routine(constant)
        if any(map(self._has_changed_here, self._start_changeable - set(routine.changeable))):
            self._initialize(constant, routine)
        else:
            self._note_start(constant, routine)

    def _has_changed_here(self, constant: int) -> bool:
        root = self._start_roots[constant]
        try:
            as_sent = self._unpack(root.packed)[0]
            return inline_pickle(root.parts[0]) != inline_pickle(as_sent)
        except Exception:
            return True


def _is_equal_atom(one: object, other: object) -> bool:
    """A library may guard an attribute against being set, and it is then never changed either."""
    return type(one) is type(other) and type(one) in (str, int, bool, type(None)) and one == other


class _ResultPacker(Packer):
    def reducer_override(self, value: Any) -> Any:
        # A copy of the caller's class would replace its methods there.
        if isinstance(value, type) and (own := _constants_of_classes.get(value)):
            return _own_class, (own, value.__qualname__)
        if type(value) is object:
            known = (key for key, own_value in sentinels.items() if own_value is value)
            return (sentinel, (key,)) if (key := next(known, None)) else NotImplemented
        return super().reducer_override(value)


def pack_result(value: object) -> Packed:
    return pack_alone(_ResultPacker, value)


def inline_pickle(value: object) -> bytes:
    return _ResultPacker(Views({}), shares_memory=False).dumps(value)


def nothing() -> None:
    """In the place of an initializer."""


def sentinel(callers_id: int) -> object:
    return sentinels.setdefault(callers_id, object())


def about_to_patch(holder: object, name: str) -> object:
    """This comes before the imports of the program's modules, which may patch it themselves."""
    _imported.setdefault((id(holder), name), (holder, variables_of(holder).get(name, _ABSENT)))
    return holder


def original(module: str, qualified: str) -> object:
    """What the import has put there."""
    *path, name = qualified.split(".")
    holder = functools.reduce(getattr, path, importlib.import_module(module))
    return (
        _imported[id(holder), name][1] if (id(holder), name) in _imported else getattr(holder, name)
    )


def _own_class(constant: int, name: str) -> type:
    if (kind := own_classes.get(constant)) is None:
        raise pickle.UnpicklingError(f"the result holds a {name}, and that class is gone here")
    return kind
