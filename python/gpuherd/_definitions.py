"""The functions and classes that no process can import: takes them apart, and makes them again.

They travel bare. Their globals and their attributes are variables, which _shipping.py sends.
"""

import abc
import builtins
import contextlib
import enum
import functools
import importlib
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from gpuherd._code import Namespace, importable_module

CachedFunction = type(functools.cache(len))

_OF_A_NAMESPACE = "__name__", "__package__", "__path__", "__file__"
_OF_A_FUNCTION = "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"
_MADE_WITH_A_CLASS = frozenset(
    {"__dict__", "__weakref__", "__slots__", "__slotnames__", "__module__", "_abc_impl"}
    | {"__annotate_func__", "__annotations_cache__"}
)
_MADE_WITH_A_MEMBER = frozenset({"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"})

# In a process. The key of the caller's script is 0.
_namespaces: dict[int, Namespace] = {}
_made_classes: weakref.WeakSet[type] = weakref.WeakSet()


class Reference:
    """Is unpickled as what `find` returns."""

    def __init__(self, find: Callable[..., object], *arguments: object) -> None:
        self._reduced = find, arguments

    def __reduce__(self) -> Any:
        return self._reduced


def cannot_be_sent(name: str, cause: object) -> pickle.PicklingError:
    return pickle.PicklingError(f"the class {name} cannot be sent ({cause}); move it to a module")


def reference_to(space: Namespace) -> Reference:
    if module := importable_module(space):
        return Reference(_module_namespace, module.__name__)
    key = 0 if space is vars(sys.modules["__main__"]) else id(space)
    return Reference(
        _namespace, key, *((name, space[name]) for name in _OF_A_NAMESPACE if name in space)
    )


def _module_namespace(name: str) -> Namespace:
    return vars(importlib.import_module(name))


def _namespace(key: int, *basics: tuple[str, object]) -> Namespace:
    space = _namespaces.setdefault(key, {}) if key else vars(sys.modules["__main__"])
    space.update(basics, __builtins__=builtins)
    return space


def variables_of(holder: Any) -> Namespace:
    return holder if type(holder) is dict else getattr(holder, "__dict__", {})


def variable_of(holder: Any, name: str) -> object:
    return variables_of(holder)[name]


def _annotations_of(definition: Any) -> dict[str, Any]:
    try:
        return definition.__annotations__  # type: ignore[no-any-return]
    except NameError:
        # From Python 3.14 on, they may name what only a type checker knows.
        library = importlib.import_module("annotationlib")
        return library.get_annotations(definition, format=library.Format.STRING)  # type: ignore[no-any-return]


# cloudpickle would give each function its own copy of its globals and of its closure's cells.
def reduce_function(function: types.FunctionType) -> Any:
    space = reference_to(function.__globals__)
    basics = function.__code__, space, function.__name__, function.__closure__
    state = [(name, getattr(function, name)) for name in _OF_A_FUNCTION]
    state.append(("__annotations__", Reference(dict, tuple(_annotations_of(function).items()))))
    if parameters := getattr(function, "__type_params__", ()):
        state.append(("__type_params__", parameters))
    return _function, basics, (*state, *vars(function).items()), None, None, _set_attributes


def _function(code: types.CodeType, space: Namespace, name: str, cells: Any) -> object:
    return types.FunctionType(code, space, name, None, cells)


def content_of(cell: types.CellType) -> tuple[object, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def reduce_cell(cell: types.CellType) -> Any:
    state = tuple(("cell_contents", content) for content in content_of(cell))
    return _cell, (), state, None, None, _set_attributes


def _cell() -> object:
    return types.CellType()


def _set_attributes(holder: object, state: tuple[tuple[str, object], ...]) -> None:
    for name, value in state:
        setattr(holder, name, value)


def reduce_cached_function(cached: Any) -> Any:
    return _cached_function, (cached.__wrapped__, *cached.cache_parameters().items())


def _cached_function(function: Callable[..., object], *parameters: tuple[str, Any]) -> object:
    return functools.lru_cache(**dict(parameters))(function)


def is_dispatcher(value: Any) -> bool:
    """Whether functools.singledispatch has made it."""
    is_function = type(value) is types.FunctionType
    return is_function and value.__globals__ is vars(functools) and "registry" in vars(value)


def reduce_dispatcher(dispatcher: Any) -> Any:
    overloads = tuple(dispatcher.registry.items())
    return functools.singledispatch, (dispatcher.__wrapped__,), overloads, None, None, register


def register(dispatcher: Any, overloads: tuple[tuple[type, object], ...]) -> None:
    for kind, function in overloads:
        dispatcher.register(kind, function)


def reduce_cached_property(cached: "functools.cached_property[Any]") -> Any:
    state = (("attrname", cached.attrname),)
    return type(cached), (cached.func,), state, None, None, _set_attributes


def reduce_partial_method(method: "functools.partialmethod[Any]") -> Any:
    """From Python 3.14 on, its own pickle cannot be loaded."""
    return _partial_method, (method.func, method.args, method.keywords)


def _partial_method(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> object:
    return functools.partialmethod(function, *arguments, **keywords)


def bare_class(kind: type, make: Callable[..., type], arguments: tuple[Any, ...]) -> Reference:
    """`make` and `arguments` are cloudpickle's."""
    given = list(arguments)
    if issubclass(kind, enum.Enum):
        # With its aliases.
        given[3] = {name: member.value for name, member in kind.__members__.items()}
        data = kind._member_type_  # type: ignore[attr-defined]
        if data is not object and any(member != member.value for member in kind):
            raise cannot_be_sent(kind.__qualname__, "its enum members differ from their values")
    elif "__slots__" in vars(kind) and not issubclass(kind, tuple):
        given[3] = {**given[3], "__slots__": vars(kind)["__slots__"]}
    registered = abc._get_dump(kind)[0] if isinstance(kind, abc.ABCMeta) else ()  # type: ignore[attr-defined]
    others = [
        other for other in (found() for found in registered) if other and kind not in other.__mro__
    ]
    return Reference(_class, kind.__qualname__, make, given, (type(kind), *kind.__bases__), others)


def _class(
    name: str,
    make: Callable[..., type],
    arguments: list[Any],
    makers: tuple[type, ...],
    registered: list[type],
) -> type:
    try:
        with _without_hooks(makers):
            kind: Any = make(*arguments)
    except Exception as error:
        raise cannot_be_sent(name, error) from error
    kind.__qualname__ = name
    for other in registered:
        kind.register(other)
    _made_classes.add(kind)
    return kind  # type: ignore[no-any-return]


@contextlib.contextmanager
def _without_hooks(makers: tuple[type, ...]) -> Iterator[None]:
    """The class has been through them in the caller, and brings their effects."""
    hooks = {
        (kind, name): vars(kind)[name]
        for maker in makers
        for kind in maker.__mro__
        if kind in _made_classes
        for name in (
            "__init_subclass__",
            *("__new__", "__init__") * issubclass(kind, type | enum.Enum),
        )
        if name in vars(kind)
    }
    for kind, name in hooks:
        delattr(kind, name)
    try:
        yield
    finally:
        for (kind, name), hook in hooks.items():
            setattr(kind, name, hook)


def attributes_of(holder: type | enum.Enum) -> Namespace:
    """Those that a bare class or its enum member lacks."""
    if not isinstance(holder, type):
        return {
            name: value for name, value in vars(holder).items() if name not in _MADE_WITH_A_MEMBER
        }
    found = {
        name: value
        for name, value in vars(holder).items()
        if name not in _MADE_WITH_A_CLASS and type(value) is not types.MemberDescriptorType
    }
    if vars(holder).get("__annotate_func__"):
        found["__annotations__"] = _annotations_of(holder)
    if issubclass(holder, enum.Enum):
        for name in list(found):
            is_internal = name[0] == name[-1] == "_" != name[1] and name not in (
                "_missing_",
                "_boundary_",
            )
            if is_internal or name in holder.__members__ or name.startswith("__new"):
                del found[name]
    return found


def functions_in(value: Any) -> list[types.FunctionType]:
    """What a decorator or a descriptor holds."""
    if type(value) is types.FunctionType:
        held = [content for cell in value.__closure__ or () for content in content_of(cell)]
    elif isinstance(value, property):
        held = [value.fget, value.fset, value.fdel]
    elif isinstance(value, functools.cached_property | functools.partialmethod):
        held = [value.func]
    else:
        held = [value.__wrapped__] if isinstance(value, staticmethod | classmethod) else []
    held.append(getattr(value, "__dict__", {}).get("__wrapped__"))
    return [function for function in held if type(function) is types.FunctionType]
