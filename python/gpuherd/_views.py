"""Keeps an array or a tensor a view of its base, where the base travels too."""

from collections.abc import MutableMapping
from typing import Any

# An object may make its arrays anew whenever it is pickled, and then no attempt is the last.
MOST_ATTEMPTS = 8


class Views:
    def __init__(self, whole: MutableMapping[int, Any], others: "Views | None" = None) -> None:
        """`whole` has the bases of views that are known to travel, and is added to."""
        self._whole = whole
        self._present: dict[int, Any] = {}
        self._present_elsewhere = others._present if others else {}
        self._apart: dict[int, Any] = {}
        # A view has been copied before its base was met, so all must be packed again.
        self.is_torn = False

    def note_base(self, base: object) -> None:
        self._present[id(base)] = base
        if self._apart.pop(id(base), None) is not None:
            self._whole[id(base)] = base
            self.is_torn = True

    def stays_view(self, base: object, *, covers_it: bool) -> bool:
        key = id(base)
        if covers_it or key in self._present_elsewhere:
            return True
        if key in self._present or key in self._whole:
            self._whole[key] = base
            return True
        self._apart[key] = base
        return False
