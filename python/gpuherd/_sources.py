"""The code of a stored call: loads it, and sees when it has changed."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

# File times come from a clock that lags by up to this.
_CLOCK_TICK_NS = 10_000_000
# Each is looked at before every call.
_MOST_READS = 1000


def _version_of(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_ino, status.st_size


def _is_own(path: str) -> bool:
    others = os.path.dirname(os.__file__) + "/", "/proc/", "/sys/"
    return "-packages/" not in path and not path.startswith(others)


def _file_of(module: object) -> str:
    # Not getattr, which would make lazy modules load.
    path = object.__getattribute__(module, "__dict__").get("__file__")
    return path if isinstance(path, str) and os.path.isabs(path) else ""


def _modules() -> list[ModuleType]:
    return [module for module in list(sys.modules.values()) if issubclass(type(module), type(sys))]


class Sources:
    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._versions: dict[str, tuple[int, int, int] | None] = {}
        self._modules_seen = len(sys.modules)
        self._known = {_file_of(module) for module in _modules()}
        self._looked_at = time.time_ns()

    def load(self, source: str) -> ModuleType:
        """A module by its name, or a file as if it were imported from its own folder."""
        is_file = source.endswith(".py") or "/" in source
        path = os.path.abspath(os.path.join(self._folder, os.path.expanduser(source)))
        folder = os.path.dirname(os.path.realpath(path)) if is_file else self._folder
        if folder not in sys.path:
            sys.path.insert(0, folder)
        if is_file:
            return self._load_file(path)
        module = importlib.import_module(source)
        self._watch(_file_of(module))
        return module

    def _load_file(self, path: str) -> ModuleType:
        self._versions.setdefault(path, _version_of(path))
        self._known.add(path)
        name = os.path.splitext(os.path.basename(path))[0]
        while name in sys.modules:
            if os.path.realpath(_file_of(sys.modules[name])) == os.path.realpath(path):
                return sys.modules[name]
            name += "_"
        # Not by import, whose cache misses an edit within the same second.
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = path
        module.__spec__ = importlib.util.spec_from_file_location(name, path)
        exec(code, module.__dict__)
        return module

    def _watch(self, path: str) -> None:
        if not path or path in self._versions:
            return
        version = _version_of(path)
        # It may have been written after it was read.
        is_doubtful = version and self._looked_at - _CLOCK_TICK_NS <= version[0] <= time.time_ns()
        self._versions[path] = (0, 0, 0) if is_doubtful else version

    def watch_reads_of(self, start: Callable[[], None]) -> None:
        """What the imports and `init` read stays in the process, as weights and configs do."""
        read: dict[str, tuple[int, int, int] | None] = {}
        is_over = False

        def hear(event: str, details: tuple[Any, ...]) -> None:
            if is_over or event != "open" or len(read) >= _MOST_READS:
                return
            name, _, flags = details
            if not isinstance(name, int) and flags & os.O_ACCMODE == os.O_RDONLY:
                path = os.path.abspath(os.fsdecode(name))
                if _is_own(path) and not path.endswith((".py", ".pyc")) and os.path.isfile(path):
                    read.setdefault(path, _version_of(path))

        sys.addaudithook(hear)
        try:
            start()
        finally:
            is_over = True
        # The others were its own scratch files.
        self._versions.update({path: then for path, then in read.items() if os.path.exists(path)})

    def note_imports(self) -> None:
        """Watches the user's own modules. Installed packages have too many files for that."""
        if len(sys.modules) == self._modules_seen:
            return
        self._modules_seen = len(sys.modules)
        for path in {_file_of(module) for module in _modules()} - self._known:
            self._known.add(path)
            if _is_own(path):
                self._watch(path)

    def have_changed(self) -> bool:
        self._looked_at = time.time_ns()
        return any(_version_of(path) != version for path, version in self._versions.items())


def function_in(module: ModuleType, name: str) -> Callable[..., object]:
    function: object = functools.reduce(getattr, name.split("."), module)
    if not callable(function):
        raise TypeError(f"{name} in {module.__name__} is no function")
    return function
