"""Where the globals of a function come from."""

import dis
import functools
import sys
import types
from typing import Any

import cloudpickle

Namespace = dict[str, Any]

# The key of the namespace of a script or a notebook.
MAIN = 0

_ON_GLOBALS = frozenset({"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"})


def key_of(namespace: Namespace) -> int:
    return MAIN if namespace is vars(sys.modules["__main__"]) else id(namespace)


def importable_module(namespace: Namespace) -> str:
    """Its name, if a process can import the module with this namespace. Else empty."""
    name = namespace.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    if module is None or vars(module) is not namespace or module.__spec__ is None:
        return ""
    by_value = cloudpickle.list_registry_pickle_by_value()
    return "" if any(f"{name}.".startswith(f"{other}.") for other in by_value) else module.__name__


@functools.lru_cache(maxsize=4096)
def global_names(code: types.CodeType) -> tuple[str, ...]:
    """Also those that do not exist yet, or no longer."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname in _ON_GLOBALS]
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            names += global_names(inner)
    return tuple(dict.fromkeys(names))
