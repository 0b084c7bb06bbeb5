"""The objects that a pool's processes are sent once, and keep."""

import weakref
from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import NamedTuple

from gpuherd import _native
from gpuherd._packing import ATOMS, Packed, is_same, size_of

_MOST_RECENT = 256
_MOST_RECENT_BYTES = 1 << 30


class Kept(NamedTuple):
    constant: _native.Constant
    packed: Packed
    value: object  # held, so that no other object takes its id
    code: Sequence[type | FunctionType] = ()  # of the script, which its pickle refers to


def renewed(earlier: Kept | None, value: object, packed: Packed) -> Kept:
    """An equal object is not enough, since a process may have changed its copy of the first."""
    is_unchanged = earlier and (earlier.value is value or type(value) in ATOMS)
    if earlier and is_unchanged and is_same(earlier.packed, packed):
        return earlier
    return Kept(_native.Constant(packed, []), packed, value)


class Constants:
    """Each has a label, which says whose place a new one takes. For one thread at a time."""

    def __init__(self) -> None:
        # Globals and classes, which the processes hold on to anyway. None for a deleted global.
        self.lasting: dict[Hashable, Kept | None] = {}
        # The initializer's globals, by their ids. A new copy would undo what it has done to them.
        self.handed_over: dict[int, Kept] = {}
        # By the ids of their objects, so that two names of one object get one constant.
        self.by_identity: dict[int, Kept] = {}
        # Functions whose pickles cannot change.
        self.fixed: weakref.WeakKeyDictionary[object, Kept] = weakref.WeakKeyDictionary()
        self.recent: dict[Hashable, Kept] = {}
        self._bytes = 0

    def note_lasting(self, label: Hashable, kept: Kept | None) -> None:
        earlier, self.lasting[label] = self.lasting.get(label), kept
        if earlier and self.by_identity.get(id(earlier.value)) is earlier:
            del self.by_identity[id(earlier.value)]

    def note_use(self, label: Hashable, kept: Kept) -> None:
        self._forget(label)
        self.recent[label] = kept
        self._bytes += size_of(kept.packed)

    def forget_old(self, still_used: int) -> None:
        while len(self.recent) > still_used and (
            len(self.recent) > _MOST_RECENT or self._bytes > _MOST_RECENT_BYTES
        ):
            self._forget(next(iter(self.recent)))

    def _forget(self, label: Hashable) -> None:
        if kept := self.recent.pop(label, None):
            self._bytes -= size_of(kept.packed)
