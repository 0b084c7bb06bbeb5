"""Takes a function to a pool's processes, with all that it refers to."""

import functools
import itertools
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any

from gpuherd import _native
from gpuherd._code import is_found_by_name
from gpuherd._definitions import CachedFunction, is_dispatcher
from gpuherd._graph import Graph, GraphPacker, Snapshot
from gpuherd._packing import ATOMS, Packed, is_same, pack_atoms
from gpuherd._patches import Assignments
from gpuherd._receiving import Routine, nothing
from gpuherd._settings import CallersSettings, Held
from gpuherd._variables import Variables
from gpuherd._views import MOST_ATTEMPTS, Views

_MOST_LABELS = 32


def _cells_of(value: Any) -> tuple[types.CellType, ...]:
    """Those that travel."""
    if type(value) is not types.FunctionType or not value.__closure__:
        return ()
    return () if is_found_by_name(value) or is_dispatcher(value) else value.__closure__


class Shipper:
    """What a pool's shipments have in common."""

    def __init__(
        self,
        initializer: Callable[..., object] | None,
        initargs: tuple[Any, ...],
        *,
        trusts_libraries: bool,
    ) -> None:
        self.lock = threading.RLock()
        self.graph = Graph()
        self.trusts_libraries = trusts_libraries  # to share a generator only where that is right
        self.settings = CallersSettings()
        self.assignments = Assignments()
        self._initializer = (
            functools.partial(initializer, *initargs) if initializer else functools.partial(nothing)
        )
        self._start: Shipment | None = None
        self._last: Shipment | None = None
        self._latest: dict[Hashable, tuple[Packed, _native.Constant]] = {}

    def ship(self, function: Callable[..., object]) -> "Shipment":
        with self.lock:
            if self._last and self._last.is_still_true_of(function):
                return self._last
            # At the first call, so that both find the same values.
            start = self._start or self._ship_initializer()
            shipment = Shipment(self, function)
            if self.graph.has_outdated_initializer:
                start = self._ship_initializer()
            shipment.start = start.routine()
            self._last = shipment if shipment.is_fixed() else None
            return shipment

    def _ship_initializer(self) -> "Shipment":
        function = self._initializer.func
        shared = function, getattr(function, "__self__", None), *self._initializer.args
        self._start = Shipment(self, self._initializer, shared)
        self._start.mark_as_initializers()
        self.graph.has_outdated_initializer = False
        return self._start

    def earlier(self, label: Hashable) -> Packed | None:
        return self._latest[label][0] if label in self._latest else None

    def constant(
        self, label: Hashable, packed: Packed, needs: list[_native.Constant]
    ) -> _native.Constant:
        """The last one with that label, if it has the same content."""
        latest = self._latest.pop(label, None)
        if latest is None or not is_same(latest[0], packed):
            latest = packed, _native.Constant(packed, needs)
        self._latest[label] = latest
        if len(self._latest) > _MOST_LABELS:
            del self._latest[next(iter(self._latest))]
        return latest[1]


class Shipment:
    """A function as it is at one `submit` or `map`, and what its arguments add to that."""

    def __init__(
        self, shipper: Shipper, function: Callable[..., object], shared: tuple[Any, ...] = ()
    ) -> None:
        """Later calls that name one of `shared` find the same object."""
        self._shipper = shipper
        self._function = function
        self._is_initializer = bool(shared)
        self._label = getattr(function, "__code__", None) or type(function), self._is_initializer
        # What a partial or a method is bound to is an argument, and each call gets its own.
        self._is_kept = type(function) is types.FunctionType or isinstance(
            function, type | CachedFunction
        )
        self._shared = (function,) if self._is_kept else shared
        self._code_of_arguments: dict[int, object] = {}
        self._settings = shipper.settings.now(with_logging=self._is_initializer)
        self._routine: tuple[object, _native.Constant] | None = None
        self.kept: list[object] = []
        self.has_shared_argument = False
        self.start: _native.Constant | None = None  # the initializer's routine
        self._copied: _native.Constant | None = None
        self._take_snapshot()
        if not self._is_kept:
            label = "function", self._label
            self._copied = shipper.constant(label, self._pack(function, shipper.earlier(label)), [])
            self.has_shared_argument = False

    def _take_snapshot(self, attempt: int = 1) -> None:
        self._snapshot = snapshot = Snapshot(self._shipper.graph)
        snapshot.kept = self.kept
        self._variables = Variables(snapshot, self._shipper.assignments)
        for value in self._shared:
            # On their own, so that one that changes does not have the others sent again.
            for cell in _cells_of(value):
                snapshot.keep_for_a_while(cell)
            if type(value) not in ATOMS:
                self._address = snapshot.keep_for_a_while(value)[1]
        self._held = {
            key: snapshot.keep_for_a_while(setting.value)[1]
            for key, setting in self._settings.items()
            if type(setting) is Held
        }
        snapshot.code += self._code_of_arguments.values()
        # An initializer that wraps a function must not find it wrapped already.
        self._variables.bind_patches(
            self._variables.places_assigned() if self._is_initializer else set()
        )
        self._settle(attempt)

    def _settle(self, attempt: int = 1) -> None:
        snapshot = self._snapshot
        self._variables.follow_code()
        snapshot.graph.note_use(snapshot.recent)
        snapshot.recent = []
        if snapshot.is_torn or (snapshot.views.is_torn and attempt < MOST_ATTEMPTS):
            self._take_snapshot(attempt + 1)

    def is_fixed(self) -> bool:
        """Whether it holds nothing that can change, other than by an assignment to a global."""
        is_plain = self._is_kept and self._variables.has_only_globals()
        return is_plain and all(version.stamp for version in self._snapshot.versions.values())

    def is_still_true_of(self, function: object) -> bool:
        """For one that is fixed. This is much quicker than to make another."""
        return (
            function is self._function
            and not (self._code_of_arguments or self.kept)
            and self._variables.have_their_values()
            and self._snapshot.has_its_stamps()
            and self._shipper.settings.now(with_logging=False) == self._settings
        )

    def pack(self, arguments: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> Packed:
        if not keywords:
            for argument in arguments:
                if type(argument) not in ATOMS:
                    break
            else:
                return pack_atoms(arguments)
        with self._shipper.lock:
            return self._pack([arguments, keywords] if keywords else arguments, None)

    def _pack(self, value: object, earlier: Packed | None) -> Packed:
        whole: dict[int, Any] = {}
        attempts = itertools.count(1)
        while True:
            snapshot, views = self._snapshot, Views(whole, self._snapshot.views)
            packer = GraphPacker(snapshot, views)
            packed = packer.pack(value, earlier)
            before = len(snapshot.versions)
            news = [item for item in packer.code if id(item) not in self._code_of_arguments]
            if news:
                self._code_of_arguments.update((id(item), item) for item in news)
                snapshot.code += news
                self._settle()
            # Else its code names roots with which it may share a part.
            is_settled = snapshot is self._snapshot and len(snapshot.versions) == before
            if is_settled and (not views.is_torn or next(attempts) == MOST_ATTEMPTS):
                self.has_shared_argument |= packer.shares_parts
                return packed

    def mark_as_initializers(self) -> None:
        for root, version in self._snapshot.versions.items():
            root.is_initializers = version.stamp is None

    def routine(self) -> _native.Constant:
        """For the calls that have been packed so far."""
        state = self._snapshot, len(self._snapshot.versions), len(self._code_of_arguments)
        if self._routine is None or self._routine[0] != state:
            with self._shipper.lock:
                self._routine = state, self._make_routine()
        return self._routine[1]

    def _make_routine(self) -> _native.Constant:
        versions, variables = self._snapshot.versions.values(), self._variables
        needs = [version.constant for version in versions]
        needs += filter(None, (self._copied, self.start))
        plain = self._settings
        if self._held:
            plain = {key: value for key, value in plain.items() if key not in self._held}
        routine: Routine = (
            self.start.id if self.start else 0,
            self._copied.id if self._copied else self._address,
            plain,
            self._held,
            sorted(variables.reloads),
            variables.restored,
            list(variables.holders),
            variables.bindings(),
            [version.constant.id for version in versions if version.stamp is None],
            [need.id for need in needs],
            variables.seeds,
            variables.has_own_code or not self._shipper.trusts_libraries,
        )
        return self._shipper.constant(("routine", self._label), pack_atoms(routine), needs)
