"""Acts on a library only once it is imported, since to import it just in case would be slow."""

from __future__ import annotations

import importlib.util
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Watcher:
    def __init__(self, name: str) -> None:
        self._name = name
        self._is_looking = False
        self.actions: list[Callable[[ModuleType], object]] = []

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            while module.__name__ == name and self.actions:
                self.actions.pop(0)(module)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


_watchers: dict[str, _Watcher] = {}


def after_import_of(name: str, action: Callable[[ModuleType], object]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
        return
    if name not in _watchers:
        sys.meta_path.insert(0, _watchers.setdefault(name, _Watcher(name)))
    _watchers[name].actions.append(action)
