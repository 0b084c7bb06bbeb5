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
from gpuherd._packing import Packer, unpack

# The key of the namespace of a script or a notebook.
MAIN = 0

# In the caller: the classes that it has sent, by their ids.
own_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()

_KEPT_BETWEEN_CALLS = (
    types.FunctionType,
    types.BuiltinFunctionType,
    type,
    type(functools.cache(len)),
)


class _Installed(NamedTuple):
    constant: int | str
    value: object


class Receiver:
    current: "Receiver"

    def __init__(self, source: _native.CallSource) -> None:
        Receiver.current = self
        self._source = source
        self._loaded: dict[int, Any] = {}
        self._installed: dict[tuple[int, str], _Installed] = {}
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
            path, bindings, self._function, _ = self.load(routine)
            sys.path.extend(entry for entry in path if entry not in sys.path)
            for binding in bindings:
                self._bind(*binding)
            self._routine = routine
        function: Callable[..., object] | None = self._loaded.get(self._function)
        if function is None:
            function = self._load_anew(self._function)
            # What a partial or a method is bound to is an argument, and each call gets its own.
            if isinstance(function, _KEPT_BETWEEN_CALLS) and not _is_bound(function):
                self._loaded[self._function] = function
        return function

    def _bind(self, key: int, name: str, constant: int | str) -> None:
        """Sets a global to the caller's value, unless this process has given it one itself."""
        space = self.namespaces.setdefault(key, {})
        installed = self._installed.get((key, name))
        if installed and installed.constant == constant:
            return
        if name in space and (installed is None or space[name] is not installed.value):
            return
        if isinstance(constant, str):
            space.pop(name, None)
            self.unsent[name] = constant
        else:
            space[name] = self._load_anew(constant)
        self._installed[key, name] = _Installed(constant, space.get(name, self))


def _is_bound(function: object) -> bool:
    return not isinstance(getattr(function, "__self__", None), types.ModuleType | None)


class ResultPacker(Packer):
    def reducer_override(self, value: Any) -> Any:
        # A copy of the caller's class would replace its methods there.
        if isinstance(value, type) and (own := Receiver.current.class_ids.get(value)):
            return own_class, (own,)
        return super().reducer_override(value)


def constant(number: int) -> object:
    return Receiver.current.load(number)


def callers_class(number: int, callers_id: int) -> type:
    kind: type = Receiver.current.load(number)
    Receiver.current.class_ids[kind] = callers_id
    return kind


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
