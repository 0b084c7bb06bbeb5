"""Sees when calls draw the same random numbers, from copies of one generator of the caller's."""

import hashlib
import itertools
import os
import pickle
import sys
import types
import weakref
from typing import Any

from gpuherd._code import is_the_programs, seeds_a_generator
from gpuherd._errors import Error
from gpuherd._packing import place_of_global_generator

# A generator's number, what its process had made of it before the first draw, and which copy it is.
Draw = tuple[int, bytes, bytes]

# Whether it has a method that seeds it anew.
_CAN_BE_SEEDED = {
    ("random", "Random"): True,
    ("numpy.random.mtrand", "RandomState"): True,
    ("numpy.random._generator", "Generator"): False,
    ("torch._C", "Generator"): True,
}
_FEWEST_PRUNED = 1024

_numbers = itertools.count()
_by_number: "weakref.WeakValueDictionary[int, _Original]" = weakref.WeakValueDictionary()
# In a process: those that have been unpickled since this was last emptied.
new_copies: list["Copy"] = []


def _kind_of(value: object) -> tuple[str, str]:
    return type(value).__module__, type(value).__name__


def is_generator(value: object) -> bool:
    return _kind_of(value) in _CAN_BE_SEEDED


def _does_caller_seed() -> bool:
    frame: types.FrameType | None = sys._getframe()
    while frame:
        if is_the_programs(frame.f_globals) and seeds_a_generator(frame.f_code, frame.f_globals):
            return True
        frame = frame.f_back
    return False


class _Original:
    def __init__(self, generator: Any) -> None:
        self.generator = generator
        self.number = next(_numbers)
        # The same numbers may then be meant.
        self.may_be_seeded = _CAN_BE_SEEDED[_kind_of(generator)] and _does_caller_seed()
        self.copies: dict[bytes, bytes] = {}  # that have drawn
        _by_number[self.number] = self

    def is_in_use(self) -> bool:
        # NumPy's generators take no weak references.
        return sys.getrefcount(self.generator) > 2


class _Originals:
    """In the caller: the generators that any of its pools has sent."""

    def __init__(self) -> None:
        self._known: dict[int, _Original] = {}
        self._most = _FEWEST_PRUNED

    def number_of(self, generator: object) -> int:
        if id(generator) not in self._known:
            if len(self._known) > self._most:
                self._known = {
                    key: own for key, own in self._known.copy().items() if own.is_in_use()
                }
                self._most = max(_FEWEST_PRUNED, 2 * len(self._known))
            self._known[id(generator)] = _Original(generator)
        return self._known[id(generator)].number


_originals = _Originals()


def reduce_generator(generator: Any) -> Any:
    make, arguments, *state = generator.__reduce__()
    if any(map(place_of_global_generator, arguments)):
        return NotImplemented
    return make, arguments, (_originals.number_of(generator), *state), None, None, _watch


def unless_repeated(draws: list[Draw], value: object) -> object:
    """In the caller, as a result is unpickled."""
    for number, start, copy in draws:
        original = _by_number.get(number)
        if (
            original
            and not original.may_be_seeded
            and original.copies.setdefault(start, copy) != copy
        ):
            raise Error(
                "this call has drawn the same random numbers as another, since each had a copy of "
                f"one {type(original.generator).__name__}; pass each call a new generator, "
                "as from `rng.spawn(n)`, or make one from a seed in the call"
            )
    return value


class Copy:
    def __init__(self, generator: Any, number: int) -> None:
        self._generator = generator
        self._number = number
        self._state = self._as_sent = self._state_now()
        self._draw: Draw | None = None

    def _state_now(self) -> bytes:
        if type(self._generator).__module__ == "torch._C":
            return bytes(self._generator.get_state().tolist())
        return pickle.dumps(self._generator)

    def pass_over_change(self) -> None:
        self._state = self._state_now()

    def take_draw(self, *, may_be_seeded: bool) -> Draw | None:
        """None unless it has drawn since it was last looked at."""
        before, self._state = self._state, self._state_now()
        if before == self._state or (may_be_seeded and _CAN_BE_SEEDED[_kind_of(self._generator)]):
            return None
        if self._draw is None:
            start = b"" if before == self._as_sent else hashlib.sha256(before).digest()
            self._draw = self._number, start, os.urandom(16)
        return self._draw


def _watch(generator: Any, sent: tuple[Any, ...]) -> None:
    number, *state = sent
    if state and state[0] is not None:
        generator.__setstate__(state[0])
    new_copies.append(Copy(generator, number))
