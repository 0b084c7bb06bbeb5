"""What a stored call returns, as JSON."""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

MOST_BYTES = 1 << 20
_ADVICE = "save it to a file, and return the path"


def check_unique(labels: Iterable[object], holder: str, advice: str) -> None:
    """A dict would keep only the last value of each."""
    seen = set()
    for label in labels:
        if label in seen:
            raise ValueError(f"{holder} has {label!r} twice, and JSON would lose values; {advice}")
        seen.add(label)


def _holds_times(dtype: Any) -> bool:
    dtype = getattr(dtype, "base", dtype)
    fields = getattr(dtype, "names", None) or ()
    is_time = getattr(dtype, "kind", "") in ("M", "m")
    return is_time or any(_holds_times(dtype[name]) for name in fields)


def as_list(array: Any) -> object:
    # NumPy would give some as bare numbers, without their unit.
    if _holds_times(getattr(array, "dtype", None)):
        raise TypeError(f"JSON cannot hold a {array.dtype}; make it text, as with astype(str)")
    return array.tolist()


def _plain(value: Any) -> object:
    if type(value).__module__.startswith("pandas") and hasattr(value, "to_dict"):
        holder = f"the result's {type(value).__name__}"
        check_unique(value.index, f"the index of {holder}", "use reset_index()")
        if value.ndim > 1:
            check_unique(value.columns, holder, "rename its columns")
        return _with_plain_keys(value.to_dict())
    if hasattr(value, "tolist"):
        count = value.numel() if hasattr(value, "numel") else getattr(value, "size", 0)
        if count > MOST_BYTES:
            raise ValueError(f"the result is larger than the limit of 1 MiB; {_ADVICE}")
        return as_list(value)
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
    pairs = [(as_list(key) if hasattr(key, "tolist") else key, item) for key, item in value.items()]
    _check_keys(pairs)
    return {key: _with_plain_keys(item) for key, item in pairs}


def _check_keys(pairs: list[tuple[Any, Any]]) -> None:
    check_unique((key for key, _ in pairs), "a dict in the result", "give its keys one type")


_encoder = json.JSONEncoder(default=_plain)
# Keys that differ, such as 1 and "1", may be the same as text.
_key_checker = json.JSONDecoder(object_pairs_hook=_check_keys)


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
    if "{" in text:
        _key_checker.decode(text)
    if "\\ud" not in text:
        return text
    # Half a surrogate pair, as in a file name that is not UTF-8, is no JSON.
    readable = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
    _key_checker.decode(readable.decode())
    return json.dumps(json.loads(readable))
