"""Python's values as a job file has them."""

import datetime
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from gpuherd._results import as_list, check_unique

Duration = float | str | datetime.timedelta
Devices = str | int | Iterable[str | int]


class PoolKeys(TypedDict, total=False):
    """The job keys that an Executor takes. None stands for a key's default."""

    # Generated from the job keys by scripts/update_key_references.py.
    env: Mapping[str, object] | None
    gpus: int | None
    memory: str | int | None
    mps: bool | None
    cpus: int | None
    ram: str | int | None
    grace: Duration | None
    hosts: Devices | None
    devices: Devices | None
    model: str | None
    priority: int | None
    retries: int | None
    timeout: Duration | None
    group: str | None
    # End of the generated part.


def duration_text(duration: Duration) -> str:
    if isinstance(duration, datetime.timedelta):
        duration = duration.total_seconds()
    return duration if isinstance(duration, str) else f"{duration:f}"


def device_names(devices: Devices) -> list[str]:
    given = [devices] if isinstance(devices, str | int) else devices
    return [name for device in given for name in str(device).split(",")]


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.timedelta):
        return duration_text(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        # A pandas DataFrame, for "each".
        check_unique(value.columns, "the DataFrame", "rename its columns")
        return value.astype(object).where(value.notna(), None).to_dict("records")
    if hasattr(value, "tolist"):
        return as_list(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    advice = '; name a function as "file.py:function"' if callable(value) else ""
    raise TypeError(f"a job cannot hold a {type(value).__name__}{advice}")


def job_file_text(jobs: object) -> bytes:
    """With a line for each key, since an error shows its line."""
    return json.dumps(jobs, default=_plain, allow_nan=False, indent=1).encode()
