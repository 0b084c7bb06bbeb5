"""The caller's logging, which a forked process would have too."""

import logging
import sys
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
