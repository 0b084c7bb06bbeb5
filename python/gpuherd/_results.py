"""What a durable call returns, as JSON."""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_BYTES = 1 << 20
_ADVICE = "save it to a file, and return the path"


def _plain(value: Any) -> object:
    if hasattr(value, "tolist"):
        count = value.numel() if hasattr(value, "numel") else getattr(value, "size", 0)
        if count > MOST_BYTES:
            raise ValueError(f"the result is larger than the limit of 1 MiB; {_ADVICE}")
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"the result holds a {type(value).__name__}, which JSON cannot; {_ADVICE}")


_encode = json.JSONEncoder(default=_plain).encode


def as_json(value: object) -> tuple[str, str]:
    """One line of ASCII, which is empty for None, and a warning or an empty text."""
    text = "" if value is None else _encode(value)
    if len(text) > MOST_BYTES:
        raise ValueError(f"the result is larger than the limit of 1 MiB; {_ADVICE}")
    if "NaN" not in text and "Infinity" not in text and "\\ud" not in text:
        return text, ""
    not_finite: list[str] = []
    plain = json.loads(text, parse_constant=not_finite.append)
    # Half a surrogate pair, as in a file name that is not UTF-8, is no JSON either.
    readable = json.dumps(plain, ensure_ascii=False).encode(errors="replace")
    warning = f"returned {not_finite[0]}, which its result has as null" if not_finite else ""
    return json.dumps(json.loads(readable)), warning
