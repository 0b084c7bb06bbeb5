"""What code names, and where it comes from."""

import dis
import functools
import os
import re
import sys
import types
from typing import Any, NamedTuple

import cloudpickle

Namespace = dict[str, Any]

_ON_GLOBALS = frozenset(
    {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
)
_FIND_MODULES = frozenset({"import_module", "__import__", "modules"})
_NOT_OWN = os.path.dirname(os.__file__) + "/", os.path.dirname(__file__) + "/"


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
    return found is definition


def imported_by(names: Names, namespace: Namespace) -> list[types.ModuleType]:
    """Of the modules that the code imports itself, the program's own that are loaded here."""
    package = (namespace.get("__package__") or "").split(".")
    starts = [package[:depth] for depth in range(len(package) + 1)]
    candidates = (
        ".".join(filter(None, [*start, name])) for name in names.imports for start in starts
    )
    return [sys.modules[name] for name in candidates if is_own(sys.modules.get(name))]
