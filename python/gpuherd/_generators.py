"""Sees when calls draw the same random numbers, from copies of one generator of the caller's."""

import hashlib
import itertools
import os
import pickle
import sys
import weakref
from typing import Any

from gpuherd._errors import Error

# A generator's number, the state from which a copy has begun to draw, and which copy that is.
Draw = tuple[int, bytes, bytes]

_KINDS = frozenset(
    {
        ("random", "Random"),
        ("numpy.random.mtrand", "RandomState"),
        ("numpy.random._generator", "Generator"),
        ("torch._C", "Generator"),
    }
)
# Each is looked at after every call. A program that has more gives each call its own.
_MOST_WATCHED = 64
_MOST_STATES = 1024

_numbers = itertools.count()
_originals: "weakref.WeakValueDictionary[int, _Original]" = weakref.WeakValueDictionary()
_copies: list["_Copy"] = []


def is_generator(value: object) -> bool:
    return (type(value).__module__, type(value).__name__) in _KINDS


class _Holder:
    """NumPy's generators take no weak references."""

    def __init__(self, generator: Any) -> None:
        self.generator = generator

    def is_in_use(self) -> bool:
        return sys.getrefcount(self.generator) > 2


class _Original(_Holder):
    def __init__(self, generator: Any) -> None:
        super().__init__(generator)
        self.number = next(_numbers)
        self.copies: dict[bytes, bytes] = {}  # by the states from which they have drawn
        _originals[self.number] = self


class Originals:
    """In the caller: the generators that a pool has sent."""

    def __init__(self) -> None:
        self._known: dict[int, _Original] = {}
        self._most = _MOST_STATES

    def reduce(self, generator: Any) -> Any:
        if id(generator) not in self._known:
            if len(self._known) > self._most:
                self._known = {key: own for key, own in self._known.items() if own.is_in_use()}
                self._most = max(_MOST_STATES, 2 * len(self._known))
            self._known[id(generator)] = _Original(generator)
        make, arguments, *state = generator.__reduce__()
        return make, arguments, (self._known[id(generator)].number, *state), None, None, _watch


def unless_repeated(draws: list[Draw], value: object) -> object:
    """In the caller, as a result is unpickled."""
    for number, state, copy in draws:
        if (original := _originals.get(number)) is None:
            continue
        if len(original.copies) > _MOST_STATES:
            del original.copies[next(iter(original.copies))]
        if original.copies.setdefault(state, copy) != copy:
            raise Error(
                "this call has drawn the same random numbers as another, since each had a copy of "
                f"one {type(original.generator).__name__}; pass each call a generator of its own, "
                "as from `rng.spawn(n)`, or make one from a seed in the call"
            )
    return value


class _Copy(_Holder):
    def __init__(self, generator: Any, number: int) -> None:
        super().__init__(generator)
        self.number = number
        self.state = self._state_now()
        self.draw: Draw | None = None

    def _state_now(self) -> bytes:
        if type(self.generator).__module__ == "torch._C":
            return bytes(self.generator.get_state().tolist())
        return pickle.dumps(self.generator)

    def has_drawn(self, *, counts: bool) -> bool:
        before, self.state = self.state, self._state_now()
        if before == self.state or not counts:
            return False
        self.draw = self.draw or (self.number, hashlib.sha256(before).digest(), os.urandom(16))
        return True


def _watch(generator: Any, sent: tuple[Any, ...]) -> None:
    number, *state = sent
    if state and state[0] is not None:
        generator.__setstate__(state[0])
    if len(_copies) < _MOST_WATCHED:
        _copies.append(_Copy(generator, number))


def take_draws(*, counts: bool) -> list[Draw]:
    """In a process: those since this was last asked. A change that is no draw does not count."""
    if not _copies:
        return []
    draws = [copy.draw for copy in _copies if copy.has_drawn(counts=counts) and copy.draw]
    _copies[:] = filter(_Copy.is_in_use, _copies)
    return draws
