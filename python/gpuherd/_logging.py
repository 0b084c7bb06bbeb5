"""The caller's logging and warnings filters, which a forked process would have too."""

import contextlib
import functools
import logging
import pickle
import sys
import warnings
from collections.abc import Iterator
from typing import Any

# Its stream or file, its level and its formatter.
_Handler = tuple[str, str | None, int, logging.Formatter | None]
# For each logger's name: its level, whether it propagates, and its handlers.
LoggingSetup = dict[str, tuple[int, bool, list[_Handler]]]


def _describe(handler: Any) -> _Handler | None:
    formatter = handler.formatter if type(handler.formatter) is logging.Formatter else None
    if isinstance(handler, logging.FileHandler):
        return "file", handler.baseFilename, handler.level, formatter
    if type(handler) is logging.StreamHandler and handler.stream in (sys.stdout, sys.stderr):
        stream = "stdout" if handler.stream is sys.stdout else "stderr"
        return stream, None, handler.level, formatter
    return None


def logging_setup() -> LoggingSetup:
    """Of the root and the script's own logger. Libraries set up theirs when they are imported."""
    loggers = {name: logging.getLogger(name) for name in ("", "__main__")}
    return {
        name: (logger.level, logger.propagate, list(filter(None, map(_describe, logger.handlers))))
        for name, logger in loggers.items()
    }


def set_up_logging(setup: LoggingSetup) -> None:
    for name, (level, propagates, handlers) in setup.items():
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.propagate = propagates
        # A module that has been imported by now may have done the same.
        for stream, path, own_level, formatter in [] if logger.handlers else handlers:
            handler: logging.Handler
            if path:
                handler = logging.FileHandler(path, delay=True)
            else:
                handler = logging.StreamHandler(getattr(sys, stream))
            handler.setLevel(own_level)
            handler.setFormatter(formatter)
            logger.addHandler(handler)


def _name_of(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


def pack_filters(filters: list[Any]) -> bytes:
    """With the names of their categories, whose libraries a process may never need."""
    named = [
        (action, text, _name_of(kind), module, line)
        for action, text, kinds, module, line in filters
        for kind in (kinds if isinstance(kinds, tuple) else [kinds])
        if isinstance(kind, type)
    ]
    return pickle.dumps((sys.warnoptions, named))


class _ByName(type):
    def __subclasscheck__(cls, other: type) -> bool:
        return _name_of(cls) in map(_name_of, other.__mro__)


@functools.cache
def _category(module: str, name: str) -> type:
    return _ByName(name, (Warning,), {"__module__": module})


class ProcessFilters:
    def __init__(self) -> None:
        self._callers: list[Any] = list(warnings.filters)

    def set(self, packed: bytes) -> None:
        """Those that this process has added stay in front, as do those of its `env`."""
        options, named = pickle.loads(packed)
        filters = [(*sent[:2], _category(*sent[2]), *sent[3:]) for sent in named]
        own = [own for own in warnings.filters if own not in self._callers]
        self._callers = filters
        # This also forgets which warnings have been shown.
        warnings.resetwarnings()
        warnings.filters[:] = own + filters  # type: ignore[index]
        if added := [option for option in sys.warnoptions if option not in options]:
            warnings._processoptions(added)  # type: ignore[attr-defined]


@contextlib.contextmanager
def repeating_imports() -> Iterator[None]:
    """The caller has had their warnings, and has their filters in the right order."""
    filters: Any = warnings.filters
    before, filters[:] = filters[:], [("ignore", None, Warning, None, 0)]
    try:
        yield
    finally:
        filters[:] = before
