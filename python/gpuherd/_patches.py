"""Finds the attributes of modules and classes that the program's own code may assign."""

import ast
import contextlib
import dis
import functools
import itertools
import pathlib
import sys
import types
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple

from gpuherd._code import Namespace, importable_module, is_found_by_name, is_own, is_the_programs
from gpuherd._packing import ATOMS

# A global and its attributes, or a dot with the name of a module and its attributes.
_Path = tuple[str, ...]

_ANY_NAME = "*"
_SETTERS = frozenset({"setattr", "patch"})
_WITHOUT_EFFECT = frozenset({"EXTENDED_ARG", "PUSH_NULL"})
# These only say where a process's own output goes.
_NEVER_SENT = "sys", "warnings", "builtins.print", "builtins._"


class Place(NamedTuple):
    holder: Any
    name: str
    module: str
    qualified: str

    @property
    def key(self) -> tuple[str, str]:
        return self.module, self.qualified

    def is_installed(self) -> bool:
        return not is_own(sys.modules[self.module])


class _Operand(NamedTuple):
    path: _Path = ()
    text: str = ""
    is_assigned: bool = False


def _local_imports(steps: list[dis.Instruction]) -> dict[str, _Path]:
    found: dict[str, _Path] = {}
    module = ""
    for before, step in itertools.pairwise(steps):
        if before.opname == "IMPORT_NAME":
            module = before.argval
        is_stored = step.opname.startswith(("STORE_FAST", "STORE_DEREF"))
        if not (is_stored and before.opname.startswith("IMPORT_")):
            continue
        first, *rest = module.split(".")
        if before.opname == "IMPORT_NAME":
            rest = []
        elif rest[-1:] != [before.argval]:  # else it is `import a.b as c`
            rest.append(before.argval)
        found[step.argval if isinstance(step.argval, str) else step.argval[0]] = f".{first}", *rest
    return found


def _operands_of(code: types.CodeType) -> list[_Operand]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _WITHOUT_EFFECT]
    imported = _local_imports(steps)
    found = [_Operand()]
    for before, step in itertools.pairwise(steps):
        name, last = step.argval, found[-1]
        is_open = last.path and not last.is_assigned
        if step.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
            found.append(_Operand((name,)))
        elif "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF":
            name = name if isinstance(name, str) else name[-1]
            found.append(_Operand(imported.get(name, (f"<{name}>",))))
        elif is_open and step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
            # A copy is for `+=`.
            is_assigned = step.opname == "STORE_ATTR" or before.opname == "COPY"
            found[-1] = _Operand((*last.path, name), is_assigned=is_assigned)
        elif step.opname != "COPY":
            is_text = step.opname == "LOAD_CONST" and isinstance(name, str)
            found.append(_Operand(text=name if is_text else ""))
    return found


def _assigned_in(code: types.CodeType) -> Iterator[_Path]:
    """By `a.b = …`, by `setattr` and by `mock.patch`."""
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _assigned_in(constant)
    # To disassemble is slow.
    if dis.opmap["STORE_ATTR"] not in code.co_code[::2] and _SETTERS.isdisjoint(code.co_names):
        return
    operands = [*_operands_of(code), _Operand(), _Operand()]
    for own, first, second in zip(operands, operands[1:], operands[2:], strict=False):
        is_setter = not _SETTERS.isdisjoint(own.path[-2:])
        if own.is_assigned:
            yield own.path
        elif is_setter and first.path:
            yield *first.path, second.text or _ANY_NAME
        elif is_setter and "." in first.text:
            module, *rest = first.text.split(".")
            yield f".{module}", *rest


@functools.lru_cache(maxsize=1 << 12)
def _paths_in(code: types.CodeType) -> tuple[_Path, ...]:
    return tuple(path for path in dict.fromkeys(_assigned_in(code)) if path[0][0] != "<")


@functools.cache
def _paths_in_module(name: str, file: str, _load: int) -> tuple[_Path, ...]:
    try:
        with warnings.catch_warnings(action="ignore"):
            code = SourceFileLoader(name, file).get_code(name)
    except (OSError, SyntaxError, ImportError, ValueError):
        return ()
    return _paths_in(code) if code else ()


def _is_holder(value: object) -> bool:
    return issubclass(type(value), types.ModuleType | type)


def _place_of(holder: Any, name: str) -> Place | None:
    """None unless a process imports the holder."""
    if isinstance(holder, type):
        place = Place(holder, name, holder.__module__, f"{holder.__qualname__}.{name}")
        return place if is_found_by_name(holder) else None
    is_sent = holder.__name__ not in _NEVER_SENT and f"{holder.__name__}.{name}" not in _NEVER_SENT
    is_imported = is_sent and importable_module(vars(holder))
    return Place(holder, name, holder.__name__, name) if is_imported else None


def _names_that_may_be_set(holder: object) -> list[str]:
    """For a name that is worked out. A library's own objects must not be replaced by copies."""

    def may_be_set(value: Any) -> bool:
        if type(value) is not types.FunctionType:
            is_built_in = type(value) is type and value.__module__ == "builtins"
            return is_built_in or type(value) in ATOMS or type(value) in (tuple, list)
        return is_the_programs(value.__globals__)

    return [name for name, value in vars(holder).items() if name[0] != "_" and may_be_set(value)]


def _places_at(paths: Iterable[_Path], space: Namespace) -> Iterator[Place]:
    for first, *steps, name in paths:
        holder = sys.modules.get(first[1:]) if first[0] == "." else space.get(first)
        for step in steps:
            holder = vars(holder).get(step) if _is_holder(holder) else None
        if _is_holder(holder):
            names = _names_that_may_be_set(holder) if name == _ANY_NAME else [name]
            yield from filter(None, (_place_of(holder, own) for own in names))


def places_assigned_by(function: types.FunctionType) -> Iterator[Place]:
    return _places_at(_paths_in(function.__code__), function.__globals__)


class Assignments:
    """Where the script and the program's modules may have patched a module or a class."""

    def __init__(self) -> None:
        self._script = vars(sys.modules["__main__"])
        self._paths: dict[_Path, None] = {}
        self._cells = 0
        self._modules = 0
        self._of_modules: list[Place] = []
        for frame in sys._current_frames().values():
            while frame:
                if frame.f_globals is self._script and frame.f_code.co_name == "<module>":
                    self._note(frame.f_code)
                frame = frame.f_back  # type: ignore[assignment]

    def _note(self, code: types.CodeType) -> None:
        self._paths.update(dict.fromkeys(_paths_in(code)))

    def _note_cell(self, text: str) -> None:
        with (
            contextlib.suppress(SyntaxError, ValueError, OSError),
            warnings.catch_warnings(action="ignore"),
        ):
            code = compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            self._note(code)
            # As for `%%time` and `%run`.
            is_magic = not {"run_cell_magic", "run_line_magic"}.isdisjoint(code.co_names)
            for own in code.co_consts if is_magic else ():
                if isinstance(own, str):
                    self._note_cell(pathlib.Path(own).read_text() if own.endswith(".py") else own)

    def _note_cells(self) -> None:
        # IPython keeps a notebook's cells there.
        cells = self._script.get("_ih", ())
        while self._cells < len(cells):
            self._note_cell(cells[self._cells])
            self._cells += 1

    def _note_modules(self) -> None:
        self._modules = len(sys.modules)
        self._of_modules = []
        for module in filter(is_own, list(sys.modules.values())):
            if type(module) is not types.ModuleType:
                continue  # It is lazy, and has not run.
            paths = _paths_in_module(module.__name__, module.__file__, id(module.__spec__))
            self._of_modules += filter(Place.is_installed, _places_at(paths, vars(module)))

    def now(self) -> list[Place]:
        self._note_cells()
        if len(sys.modules) != self._modules:
            self._note_modules()
        return [*_places_at(self._paths, self._script), *self._of_modules]
