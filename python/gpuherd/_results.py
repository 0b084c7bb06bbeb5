"""What a stored call returns, as JSON."""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_BYTES = 1 << 20
_ADVICE = "save it to a file, and return the path"


def _plain(value: Any) -> object:
    if type(value).__module__.startswith("pandas") and hasattr(value, "to_dict"):
        return _with_plain_keys(value.to_dict())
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


def _with_plain_keys(value: Any) -> Any:
    if isinstance(value, (list, tuple)):  # noqa: UP038
        return [_with_plain_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key.item() if hasattr(key, "item") else key: _with_plain_keys(item)
        for key, item in value.items()
    }


_encoder = json.JSONEncoder(default=_plain)


def _encode(value: object) -> str:
    try:
        return _encoder.encode(value)
    except TypeError:
        # Keys do not go through `default`.
        return _encoder.encode(_with_plain_keys(value))


def as_json(value: object) -> str:
    """One line of ASCII, which is empty for None."""
    text = "" if value is None else _encode(value)
    if len(text) > MOST_BYTES:
        raise ValueError(f"the result is larger than the limit of 1 MiB; {_ADVICE}")
    if "\\ud" not in text:
        return text
    # Half a surrogate pair, as in a file name that is not UTF-8, is no JSON.
    readable = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
    return json.dumps(json.loads(readable))
