"""What code names, and where it comes from."""

import dis
import functools
import itertools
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
_SEEDING = frozenset({"seed", "manual_seed", "setstate", "set_state"})
_FIND_MODULES = frozenset({"import_module", "__import__", "modules"})
_NOT_OWN = os.path.dirname(os.__file__) + "/", os.path.dirname(__file__) + "/"

# The attributes of modules and classes that the program assigns, by module and qualified name.
assigned_places: set[tuple[str, str]] = set()


class Names(NamedTuple):
    globals: tuple[str, ...]  # also those that do not exist yet, or no longer
    imports: tuple[str, ...]
    mentioned: frozenset[str]  # all that might be the names of attributes
    seeded: frozenset[str]  # those that have a `seed` or the like
    seeds: bool  # whether it surely calls that


@functools.lru_cache(maxsize=1 << 14)
def names_in(code: types.CodeType) -> Names:
    steps = list(dis.get_instructions(code))
    found = [step.argval for step in steps if step.opname in _ON_GLOBALS]
    imports = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    if not _FIND_MODULES.isdisjoint(code.co_names):
        imports += [text for text in code.co_consts if isinstance(text, str)]
    mentioned = {*code.co_names, *".".join(imports).split(".")}
    uses = [
        (str(before.argval), step)
        for before, step in itertools.pairwise(steps)
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        and step.argval in _SEEDING
        and before.argval not in ("random", "torch", "cuda")
        # `Generator().manual_seed(1)` makes one.
        and not before.opname.startswith("CALL")
    ]
    seeded = {name for name, _ in uses}
    # `args.seed` is no call.
    seeds = any(step.opname == "LOAD_METHOD" or "NULL" in step.argrepr for _, step in uses)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = names_in(constant)
            found += inner.globals
            imports += inner.imports
            mentioned |= inner.mentioned
            seeded |= inner.seeded
            seeds |= inner.seeds
        elif isinstance(constant, str) and constant.isidentifier():
            mentioned.add(constant)
        elif isinstance(constant, str) and "query" in code.co_names:
            # As pandas finds them.
            found += re.findall(r"@(\w+)", constant)
    return Names(
        tuple(dict.fromkeys(found)), tuple(imports), frozenset(mentioned), frozenset(seeded), seeds
    )


def seeds_a_generator(code: types.CodeType, namespace: Namespace) -> bool:
    """Other than a global one."""
    names = names_in(code)
    # The call of an imported object's method is compiled as any attribute is.
    kinds = (type(namespace.get(name)) for name in names.seeded)
    return names.seeds or any(hasattr(kind, own) for kind in kinds for own in _SEEDING)


def _variables_of(module: object) -> Namespace:
    # Not getattr, which would make a lazy module load.
    is_module = issubclass(type(module), types.ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def importable_module(namespace: Namespace) -> types.ModuleType | None:
    """The module with this namespace, if a process can import it."""
    name = namespace.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    if (
        module is None
        or _variables_of(module) is not namespace
        or namespace.get("__spec__") is None
    ):
        return None
    by_value = cloudpickle.list_registry_pickle_by_value()
    return None if any(f"{name}.".startswith(f"{other}.") for other in by_value) else module


@functools.cache
def _is_own_file(path: object) -> bool:
    is_source = isinstance(path, str) and path.endswith(".py")
    return is_source and "-packages/" not in str(path) and not str(path).startswith(_NOT_OWN)


def is_own(module: object) -> bool:
    """Whether it is a module of the program's, as opposed to an installed one or the script."""
    space = _variables_of(module)
    return _is_own_file(space.get("__file__")) and importable_module(space) is not None


def is_the_programs(namespace: Namespace) -> bool:
    """Whether these are the globals of the script or of an own module."""
    return not (module := importable_module(namespace)) or is_own(module)


def is_found_by_name(definition: Any) -> bool:
    """Whether a process gets this function or class by importing its module."""
    module = sys.modules.get(getattr(definition, "__module__", None) or "__main__")
    found: object = module and importable_module(vars(module))
    for name in definition.__qualname__.split(".") if found else ():
        found = getattr(found, name, None)
    return found is definition and not may_be_patch(definition)


def is_at_assigned_place(definition: Any) -> bool:
    if not assigned_places:
        return False
    place = getattr(definition, "__module__", None), getattr(definition, "__qualname__", None)
    return type(place[0]) is type(place[1]) is str and place in assigned_places


def may_be_patch(definition: Any) -> bool:
    """With functools.wraps, a patch has the name of what it replaces."""
    return is_at_assigned_place(definition) and hasattr(definition, "__wrapped__")


def is_replaced(definition: type) -> bool:
    """Whether it is a library's class, and a patch has taken its name."""
    if not is_at_assigned_place(definition) or may_be_patch(definition):
        return False
    return not (is_found_by_name(definition) or is_own(sys.modules.get(definition.__module__)))


def imported_by(names: Names, namespace: Namespace) -> list[types.ModuleType]:
    """Of the modules that the code imports itself, the program's own that are loaded here."""
    package = (namespace.get("__package__") or "").split(".")
    starts = [package[:depth] for depth in range(len(package) + 1)]
    candidates = (
        ".".join(filter(None, [*start, name])) for name in names.imports for start in starts
    )
    return [sys.modules[name] for name in candidates if is_own(sys.modules.get(name))]
