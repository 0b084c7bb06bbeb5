"""Has Python take the links by which a frozen copy has its folders of data for those folders.

A recursive walk would otherwise pass them by in silence. It needs only Python 3.7.
"""

from __future__ import annotations

import os
import shutil
import tarfile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_PATHS = (str, bytes, os.PathLike)
_scandir, _islink, _rmtree = os.scandir, os.path.islink, shutil.rmtree
_gettarinfo = tarfile.TarFile.gettarinfo


def _is_data_link(path: Any) -> bool:
    """Such a link climbs to the top of the copy, and leaves it by a link of its own."""
    try:
        target = os.fsdecode(os.readlink(path))
    except (OSError, TypeError):
        return False
    way_out, _, real = target.lstrip("./").partition("/")
    is_ours = target.startswith("../") and way_out.startswith("gpuherd-")
    return is_ours and os.path.isdir(path) and not _islink("/" + real)


class _Folder:
    """The entry of such a link."""

    def __init__(self, entry: os.DirEntry[Any]) -> None:
        self._entry = entry

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self._entry.path

    def is_symlink(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:  # noqa: ARG002
        return True

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:  # noqa: ARG002
        return self._entry.stat()


class _Listing:
    def __init__(self, entries: Any) -> None:
        self._entries = entries
        self.close = entries.close

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        entry = next(self._entries)
        return _Folder(entry) if entry.is_symlink() and _is_data_link(entry.path) else entry


class _Scan:
    """No function, since pathlib before 3.11 would make a method of that."""

    def __call__(self, path: Any = None) -> Any:
        entries = _scandir(path)
        folder = "" if isinstance(path, int) else os.fsdecode(os.path.realpath(path or "."))
        is_in_copy = (folder + "/").startswith(os.environ.get("GPUHERD_SNAPSHOT", "\0") + "/")
        return _Listing(entries) if is_in_copy else entries


def islink(path: Any) -> bool:
    return _islink(path) and not _is_data_link(path)


def rmtree(path: Any, *arguments: Any, **options: Any) -> None:
    """Only the link goes, and gpuherd puts the old folder aside when the job has ended."""
    link = os.fsdecode(path).rstrip("/") if isinstance(path, _PATHS) else ""
    if link and options.get("dir_fd") is None and _is_data_link(link):
        os.unlink(link)
    else:
        _rmtree(path, *arguments, **options)


def gettarinfo(
    self: tarfile.TarFile, name: Any = None, arcname: Any = None, fileobj: Any = None
) -> Any:
    if fileobj is None and _is_data_link(name):
        return _gettarinfo(
            self, os.path.realpath(name), os.fspath(name) if arcname is None else arcname
        )
    return _gettarinfo(self, name, arcname, fileobj)


def install() -> None:
    tarfile.TarFile.gettarinfo = gettarinfo  # type: ignore[method-assign]
    rmtree.__dict__.update(_rmtree.__dict__)
    scandir = _Scan()
    os.supports_fd.add(scandir)
    os.scandir, os.path.islink, shutil.rmtree = scandir, islink, rmtree  # type: ignore[assignment]
