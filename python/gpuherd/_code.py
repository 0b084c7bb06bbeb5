"""What code names, and where it comes from."""

import ast
import contextlib
import dis
import functools
import os
import re
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle

Namespace = dict[str, Any]

_ON_GLOBALS = frozenset(
    {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
)
_HOLDERS = types.ModuleType, type
_FIND_MODULES = frozenset({"import_module", "__import__", "modules"})
_NOT_OWN = os.path.dirname(os.__file__) + "/", os.path.dirname(__file__) + "/"

# The attributes of modules and classes that the script assigns, by module and qualified name.
assigned_places: set[tuple[str, str]] = set()


class Names(NamedTuple):
    globals: tuple[str, ...]  # also those that do not exist yet, or no longer
    imports: tuple[str, ...]
    mentioned: frozenset[str]  # all that might be the names of attributes


@functools.lru_cache(maxsize=1 << 14)
def names_in(code: types.CodeType) -> Names:
    steps = list(dis.get_instructions(code))
    found = [step.argval for step in steps if step.opname in _ON_GLOBALS]
    imports = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    if not _FIND_MODULES.isdisjoint(code.co_names):
        imports += [text for text in code.co_consts if isinstance(text, str)]
    mentioned = {*code.co_names, *".".join(imports).split(".")}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = names_in(constant)
            found += inner.globals
            imports += inner.imports
            mentioned |= inner.mentioned
        elif isinstance(constant, str) and constant.isidentifier():
            mentioned.add(constant)
        elif isinstance(constant, str) and "query" in code.co_names:
            # As pandas finds them.
            found += re.findall(r"@(\w+)", constant)
    return Names(tuple(dict.fromkeys(found)), tuple(imports), frozenset(mentioned))


def importable_module(namespace: Namespace) -> types.ModuleType | None:
    """The module with this namespace, if a process can import it."""
    name = namespace.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    if module is None or vars(module) is not namespace or namespace.get("__spec__") is None:
        return None
    by_value = cloudpickle.list_registry_pickle_by_value()
    return None if any(f"{name}.".startswith(f"{other}.") for other in by_value) else module


@functools.cache
def _is_own_file(path: object) -> bool:
    is_source = isinstance(path, str) and path.endswith(".py")
    return is_source and "-packages/" not in str(path) and not str(path).startswith(_NOT_OWN)


def is_own(module: object) -> bool:
    """Whether it is a module of the program's, as opposed to an installed one or the script."""
    space = getattr(module, "__dict__", {})
    return _is_own_file(space.get("__file__")) and importable_module(space) is not None


def is_found_by_name(definition: Any) -> bool:
    """Whether a process gets this function or class by importing its module."""
    module = sys.modules.get(getattr(definition, "__module__", None) or "__main__")
    found: object = module and importable_module(vars(module))
    for name in definition.__qualname__.split(".") if found else ():
        found = getattr(found, name, None)
    return found is definition and not (may_be_patch(definition) and is_own(module))


def is_at_assigned_place(definition: Any) -> bool:
    if not assigned_places:
        return False
    place = getattr(definition, "__module__", None), getattr(definition, "__qualname__", None)
    return type(place[0]) is type(place[1]) is str and place in assigned_places


def may_be_patch(definition: Any) -> bool:
    """With functools.wraps, a patch has the name of what it replaces."""
    return is_at_assigned_place(definition) and hasattr(definition, "__wrapped__")


def imported_by(names: Names, namespace: Namespace) -> list[types.ModuleType]:
    """Of the modules that the code imports itself, the program's own that are loaded here."""
    package = (namespace.get("__package__") or "").split(".")
    starts = [package[:depth] for depth in range(len(package) + 1)]
    candidates = (
        ".".join(filter(None, [*start, name])) for name in names.imports for start in starts
    )
    return [sys.modules[name] for name in candidates if is_own(sys.modules.get(name))]


def attributes_stored_by(code: types.CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}


def _assigned_in(code: types.CodeType) -> Iterator[tuple[str, ...]]:
    """Each `a.b.c` that it assigns, where `a` is a global."""
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _assigned_in(constant)
    path: tuple[str, ...] = ()
    is_copied = False  # as for `+=`
    # To disassemble is slow.
    for step in dis.get_instructions(code) if dis.opmap["STORE_ATTR"] in code.co_code[::2] else ():
        if step.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
            path, is_copied = (step.argval,), False
        elif path and step.opname == "LOAD_ATTR" and not is_copied:
            path += (step.argval,)
        elif path and step.opname in ("LOAD_ATTR", "STORE_ATTR"):
            yield *path, step.argval
            path = ()
        elif step.opname == "COPY":
            is_copied = True
        elif step.opname != "EXTENDED_ARG":
            path = ()


class Assignments:
    """Where the script's code may have patched a module or a class."""

    def __init__(self) -> None:
        self._script = vars(sys.modules["__main__"])
        self._paths: dict[str, dict[tuple[str, ...], None]] = {}
        self._cells = 0
        for frame in sys._current_frames().values():
            while frame:
                if frame.f_globals is self._script and frame.f_code.co_name == "<module>":
                    self._note(frame.f_code)
                frame = frame.f_back  # type: ignore[assignment]

    def _note(self, code: types.CodeType) -> None:
        for first, *rest in _assigned_in(code):
            self._paths.setdefault(first, {})[tuple(rest)] = None

    def now(self) -> list[tuple[Any, str]]:
        """Each module or class, with the name of its attribute."""
        # IPython keeps a notebook's cells there.
        cells = self._script.get("_ih", ())
        while self._cells < len(cells):
            with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
                self._note(compile(cells[self._cells], "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
            self._cells += 1
        found = []
        for first, paths in self._paths.items():
            for *steps, name in paths if _is_holder(self._script.get(first)) else ():
                holder = self._script[first]
                for step in steps:
                    holder = vars(holder).get(step) if _is_holder(holder) else None
                # What sys has, such as the streams and the hooks, is each process's own.
                if _is_holder(holder) and holder is not sys:
                    found.append((holder, name))
        return found


def _is_holder(value: object) -> bool:
    return issubclass(type(value), _HOLDERS)
