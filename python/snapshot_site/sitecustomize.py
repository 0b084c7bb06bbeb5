"""Has Python import a project from its frozen copy, also where it is installed as editable.

A job with a snapshot has this folder first in its PYTHONPATH. It needs only Python 3.7.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_PROJECT = os.environ.get("GPUHERD_PROJECT", "")
_COPY = os.environ.get("GPUHERD_SNAPSHOT", "")


def _frozen(path: str) -> str:
    """The path itself unless it leads to frozen code. All else in the copy is a link."""
    real = os.path.realpath(path) if os.path.isabs(path) else ""
    if real != _PROJECT and not real.startswith(_PROJECT + "/"):
        return path
    own = _COPY + real[len(_PROJECT) :]
    is_there = os.path.exists(own) or os.path.exists(own + ".py")
    return own if is_there and os.path.realpath(own) == own else path


class _Redirect:
    """For the finders that build tools install, and for folders that a script adds to its path."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            find = getattr(finder, "find_spec", None)
            spec: ModuleSpec | None = find(name, path, target) if find else None
            if spec is None:
                continue
            origin = spec.origin or ""
            if not origin.endswith(".py") or "-packages/" in origin or _frozen(origin) == origin:
                return spec
            return importlib.util.spec_from_file_location(name, _frozen(origin))
        return None


def _redirect_imports() -> None:
    import importlib.util  # noqa: F401

    sys.path[:] = [_frozen(entry) for entry in sys.path]
    # setuptools' finder looks whether a package is there, and another branch may not have it.
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") and isinstance(getattr(module, "MAPPING", None), dict):
            module.MAPPING.update({key: _frozen(path) for key, path in module.MAPPING.items()})
    sys.meta_path.insert(0, _Redirect())


def _run_the_usual_one() -> None:
    own = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != own]
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if _PROJECT and _COPY:
    import _gpuherd_data_links

    _gpuherd_data_links.install()
    _redirect_imports()
_run_the_usual_one()
