"""In a pool's process: puts together again what _shipping.py has taken apart.

The functions here are what those pickles call.
"""

import functools
import importlib
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from gpuherd import _native
from gpuherd._inherited import set_authentication_key
from gpuherd._namespaces import MAIN
from gpuherd._packing import Packer, unpack

# In the caller: the classes that it has sent, by their ids. Its pools keep them alive.
own_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()

# Each `object()` by its id in the caller. It has nothing but its identity, so that is kept.
sentinels: dict[int, object] = {}

_KEPT_BETWEEN_CALLS = (
    types.FunctionType,
    types.BuiltinFunctionType,
    type,
    type(functools.cache(len)),
)


_ABSENT = object()


class _Installed(NamedTuple):
    constant: int | str
    value: object


class _Class(NamedTuple):
    constant: int
    kind: type
    attributes: dict[str, object]  # as they came


class Receiver:
    current: "Receiver"

    def __init__(self, source: _native.CallSource) -> None:
        Receiver.current = self
        self._source = source
        self._loaded: dict[int, Any] = {}
        self._installed: dict[tuple[int, str], _Installed] = {}
        self._classes: dict[int, _Class] = {}
        self._current_classes: dict[int, int] = {}
        self._classes_loading = 0
        self._routine = 0
        self._function = 0
        self.namespaces: dict[int, dict[str, Any]] = {MAIN: vars(sys.modules["__main__"])}
        self.class_ids: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
        self.unsent: dict[str, str] = {}

    def forget(self, constants: list[int]) -> None:
        for forgotten in constants:
            self._loaded.pop(forgotten, None)

    def load(self, constant: int) -> Any:
        if constant not in self._loaded:
            self._loaded[constant] = self._load_anew(constant)
        return self._loaded[constant]

    def _load_anew(self, constant: int) -> Any:
        return unpack(self._source.constant(constant), leave_unchanged=True)

    def function_of(self, routine: int) -> Callable[..., object]:
        if routine != self._routine:
            self._routine = 0
            path, secret, self._current_classes, bindings, self._function, _ = self.load(routine)
            set_authentication_key(secret)
            sys.path.extend(entry for entry in path if entry not in sys.path)
            for binding in bindings:
                self._bind(*binding)
            for key in self._current_classes:
                self.class_of(key)
            self._routine = routine
        function: Callable[..., object] | None = self._loaded.get(self._function)
        if function is None:
            function = self._load_anew(self._function)
            # What a partial or a method is bound to is an argument, and each call gets its own.
            if isinstance(function, _KEPT_BETWEEN_CALLS) and not _is_bound(function):
                self._loaded[self._function] = function
        return function

    def class_of(self, key: int) -> type:
        """Brings it up to date, but for the attributes that this process has set itself."""
        constant, known = self._current_classes[key], self._classes.get(key)
        if known and known.constant == constant:
            return known.kind
        before, came = (dict(vars(known.kind)), known.attributes) if known else ({}, {})
        # cloudpickle gives the same class again, with its attributes set anew.
        self._classes_loading += 1
        try:
            kind: type = self._load_anew(constant)
        finally:
            self._classes_loading -= 1
        self._spare_subclasses(kind)
        # So that the call can pickle or save its instances.
        if kind.__module__ == "__main__" and kind.__qualname__.isidentifier():
            self._install(MAIN, kind.__qualname__, constant, lambda: kind)
        self._classes[key] = _Class(constant, kind, dict(vars(kind)))
        self.class_ids[kind] = key
        for name, value in before.items():
            if value is not came.get(name, _ABSENT):
                setattr(kind, name, value)
        return kind

    def _spare_subclasses(self, kind: type) -> None:
        """The caller's subclasses have been through __init_subclass__, and bring its effects."""
        if hook := vars(kind).get("__init_subclass__"):

            def unless_loading(subclass: type, /, **options: object) -> None:
                if not self._classes_loading:
                    hook.__get__(None, subclass)(**options)

            kind.__init_subclass__ = classmethod(unless_loading)  # type: ignore[assignment]

    def _bind(self, key: int, name: str, constant: int | str) -> None:
        """A text says why the value has not been sent, and is empty if it has been deleted."""
        if isinstance(constant, str):
            self.unsent[name] = constant
            self._install(key, name, constant, lambda: _ABSENT)
        else:
            self._install(key, name, constant, lambda: self.load(constant))

    def _install(
        self, key: int, name: str, constant: int | str, load: Callable[[], object]
    ) -> None:
        """Sets a global to the caller's value, unless this process has given it one itself."""
        space = self.namespaces.setdefault(key, {})
        installed = self._installed.get((key, name), _Installed(0, _ABSENT))
        if (
            installed.constant == constant
            or space.get(name, installed.value) is not installed.value
        ):
            return
        space[name] = value = load()
        if value is _ABSENT:
            del space[name]
        self._installed[key, name] = _Installed(constant, value)


def _is_bound(function: object) -> bool:
    return not isinstance(getattr(function, "__self__", None), types.ModuleType | None)


class ResultPacker(Packer):
    def reducer_override(self, value: Any) -> Any:
        # A copy of the caller's class would replace its methods there.
        if isinstance(value, type) and (own := Receiver.current.class_ids.get(value)):
            return own_class, (own,)
        if type(value) is object:
            known = (key for key, own_value in sentinels.items() if own_value is value)
            return (sentinel, (key,)) if (key := next(known, None)) else NotImplemented
        return super().reducer_override(value)


def constant(number: int) -> object:
    return Receiver.current.load(number)


def callers_class(callers_id: int) -> type:
    return Receiver.current.class_of(callers_id)


def sentinel(callers_id: int) -> object:
    return sentinels.setdefault(callers_id, object())


def own_class(callers_id: int) -> type:
    return own_classes[callers_id]


def namespace(key: int, basics: dict[str, Any]) -> dict[str, Any]:
    space = Receiver.current.namespaces.setdefault(key, {})
    space.update(basics)
    return space


def module_namespace(name: str) -> dict[str, Any]:
    return vars(importlib.import_module(name))


def cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)
