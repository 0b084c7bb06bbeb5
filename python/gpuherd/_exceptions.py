"""Takes an exception from a pool's process to the caller, with its type and its traceback."""

import linecache
import re
import traceback
from typing import Any

from gpuherd._errors import Error
from gpuherd._packing import Packed, pack_atoms, unpack
from gpuherd._receiving import inline_pickle


class RemoteTraceback(Exception):
    __module__ = "gpuherd"


def _rebuild(kind: type[BaseException], arguments: tuple[Any, ...], members: Any) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(members)
    return error


def _inline(value: object) -> bytes | None:
    try:
        return inline_pickle(value)
    except Exception:
        return None


def pack_exception(error: BaseException) -> Packed:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == "gpuherd":
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    # Many exceptions cannot be pickled, or not be made again from their `args`.
    parts = (
        type(error),
        tuple(part if _inline(part) else repr(part) for part in error.args),
        {name: member for name, member in vars(error).items() if _inline(member)},
    )
    return pack_atoms((text, _inline(error), _inline(parts)))


def _with_source(frame: re.Match[str]) -> str:
    """A notebook's cells are known only in the caller."""
    source = linecache.getline(frame[1], int(frame[2])).strip()
    return f"{frame[0]}    {source}\n" if source else frame[0]


def unpack_exception(packed: Packed) -> BaseException:
    text, whole, parts = unpack(packed)
    error: BaseException
    try:
        error = unpack(whole)
    except Exception:
        try:
            error = _rebuild(*unpack(parts))
        except Exception:
            error = Error(text.rstrip().rpartition("\n")[2])
    text = re.sub(r'(?m)^  File "(.*)", line (\d+), in .*\n(?!    )', _with_source, text)
    error.__cause__ = RemoteTraceback(f'\n"""\n{text}"""')
    return error
