"""This module has the `SnapshotStore`, which holds every snapshot of a run.

The store has two parts. The *latest* snapshot of each tensor is replaced as training goes on, and
a `MemoryQuota` divides memory between those. *Saved* snapshots are of any pass: the rules in
retention.py put them there and take them away, and so does a replica as its pictures arrive.

Threads share it with no lock: snapshots never change, and each write is a single dict operation.
"""

import itertools
import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from actiscope.core.names import MAX_TURNS, is_weight_gradient
from actiscope.core.snapshot import Snapshot
from actiscope.core.stats import scalar_from_array, scalar_from_stats
from actiscope.core.view import Pane

_MOST_POINTS, _MOST_TRACES = 2048, 256

Point = tuple[int, float]
Subject = tuple[str, str, str]  # an Address without its turn
# Snapshots, newest and then fullest first, or the reason why there are none.
Found = Sequence[Snapshot] | str
# Reads a snapshot of what a pane needs: within that many bytes or, with None, as suits the screen.
Load = Callable[[Pane, int | None], Snapshot | str]

# Shares are planned to fill only this much, so that a tensor that is seen later still finds room.
_PLANNED = 0.85
# Until sizes are known, this much is held back to give every expected tensor a little, and one
# tensor may take only a part of the rest.
_HELD_BACK, _MOST_OF_FREE = 0.1, 1 / 16


class ScalarValues:
    """Keeps the values that one-element tensors have had over time, thinned to a bounded number."""

    def __init__(self) -> None:
        self._traces: dict[Hashable, list[Point]] = {}

    def of(self, key: Hashable) -> Sequence[Point]:
        return list(self._traces.get(key, ()))

    def add(self, key: Hashable, snapshot: Snapshot) -> None:
        if key not in self._traces and len(self._traces) >= _MOST_TRACES:
            return
        points, point = self._traces.setdefault(key, []), (snapshot.time, _value(snapshot))
        if points and point[0] < points[-1][0]:
            points.clear()  # steps have taken over from passes, or a new optimizer has
        if not points or point != points[-1]:
            points.append(point)
        if len(points) > _MOST_POINTS:
            self._traces[key] = _thinned(points)


def _value(snapshot: Snapshot) -> float:
    statistics, kept = snapshot.statistics, snapshot.kept
    # Only the value itself, which may have to come from a GPU, has an infinity's sign.
    if kept is not None and (statistics is None or statistics.inf):
        return scalar_from_array(np.asarray(kept.values.array))
    if statistics is None:
        return math.nan
    return scalar_from_stats(statistics.mean, statistics.nan, statistics.inf)


def _thinned(points: list[Point]) -> list[Point]:
    """Keep the minimum and maximum of each of some equal stretches of time. NaN counts as both."""
    times, values = np.array(points).T
    stretch = (times - times[0]) * (_MOST_POINTS // 4) // (times[-1] - times[0] + 1)
    parts = np.split(np.arange(len(points)), np.flatnonzero(np.diff(stretch)) + 1)
    ends = {int(part[pick(values[part])]) for part in parts for pick in (np.argmin, np.argmax)}
    return [points[each] for each in sorted(ends | {0, len(points) - 1})]


class MemoryQuota:
    """Divides memory between tensors: small ones are kept whole, and large ones share the rest."""

    def __init__(self, total: int, expected: int) -> None:
        """`expected` is roughly how many tensors there will be."""
        self._total = self._free = total
        self._held: dict[Hashable, int] = {}
        self._asked: dict[Hashable, int] = {}
        self._held_back = int(total * _HELD_BACK)
        self._expected = max(expected, 1)
        self._level, self._stale = total, False

    @property
    def nbytes(self) -> int:
        return self._total - self._free

    def plan(self) -> None:
        """Work out the shares again. Call this before a pass that keeps many tensors."""
        if self._stale:
            self._stale = False
            self._level = largest_cap(list(self._asked.values()), int(self._total * _PLANNED))

    def excess(self) -> tuple[list[Hashable], int]:
        """Return the keys that hold more than their share, if memory is short, and that share."""
        if self._free >= self._total * (1 - _PLANNED):
            return [], self._level
        self.plan()
        return [key for key, held in list(self._held.items()) if held > self._level], self._level

    def note_shrunk(self, key: Hashable, held: int) -> None:
        self.record(key, self._asked.get(key, held), held)

    def held_by(self, key: Hashable) -> int:
        return self._held.get(key, 0)

    def limit(self, key: Hashable, promised: int = 0) -> int:
        """Return the most bytes for `key`. `promised` bytes are taken but not yet recorded."""
        free = max(self._free - promised, 0)
        if (held := self._held.get(key)) is not None:
            return min(self._level, held + free // 2)
        # A pass leaves most of what is held back, for passes of other kinds that may follow.
        least = min(free, self._held_back) // (2 * self._expected)
        share = least + int(max(free - self._held_back, 0) * _MOST_OF_FREE)
        return min(self._level, share, free // 2)

    def first_claim(self, key: Hashable, parts: int, promised: int = 0) -> int:
        """Return the limit for one of the few tensors that come first, such as the selected one."""
        spare = min(self._free - promised + self.held_by(key), int(self._total * (1 - _PLANNED)))
        return max(spare // parts, self.limit(key, promised))

    def record(self, key: Hashable, asked: int, held: int) -> None:
        self._free += self.held_by(key) - held
        self._held[key] = held
        if self._asked.get(key) != asked:
            self._asked[key], self._stale = asked, True

    def forget(self, key: Hashable) -> None:
        self._free += self._held.pop(key, 0)
        self._asked.pop(key, None)
        self._stale = True


def largest_cap(sizes: Iterable[int], total: int) -> int:
    """Return the largest cap on each size under which all the sizes fit in `total`."""
    ordered, left = sorted(sizes), total
    for position, size in enumerate(ordered):
        share = left // (len(ordered) - position)
        if size > share:
            return share
        left -= size
    return total


class Address(NamedTuple):
    """An address identifies a tensor across passes. It is the key that snapshots are stored by."""

    tap: str
    kind: str
    phase: str
    turn: int


@dataclass(frozen=True, slots=True, eq=False)
class SavedSnapshot:
    """A saved snapshot says which pass a snapshot is from, without its having to be in memory."""

    pass_index: int
    step: int
    stepped: bool
    turn: int
    # The snapshot, or how to read it from a file or a whole tensor. None if another process has it.
    content: Snapshot | Load | None
    has_values: bool = True
    is_of_penalty: bool = False
    is_series: bool = False  # it is from a probe or a capture() block, which are made for replaying
    only_value: float | None = None  # if the tensor is a scalar and has to be read

    @classmethod
    def of(cls, snapshot: Snapshot) -> "SavedSnapshot":
        return cls(snapshot.pass_index, snapshot.step, snapshot.stepped, snapshot.turn, snapshot)

    @property
    def time(self) -> int:
        return self.step if self.stepped else self.pass_index

    def load(self, pane: Pane, limit: int | None = None) -> Snapshot | str | None:
        return self.content(pane, limit) if callable(self.content) else self.content


Timed = TypeVar("Timed", Snapshot, SavedSnapshot)


def probe_runs(phase: str) -> Subject:
    """Return the subject under which each run of a probe is listed, whichever layers it reached."""
    return "", "", phase


def loaded(saved: Iterable[SavedSnapshot], pane: Pane) -> list[Snapshot]:
    """Return those of some saved snapshots that can be read."""
    return [snapshot for each in saved if isinstance(snapshot := each.load(pane), Snapshot)]


class SnapshotStore:
    """Holds a run's snapshots, and finds those of a tensor."""

    def __init__(self, size: int | None = None, expected: int = 0) -> None:
        """`size` is the bytes for the latest snapshots, of which a pass brings about `expected`.

        A run that is not live gives no size. Its newest saved snapshots stand in for the latest.
        """
        self.size, self._expected, self.is_live = size or 0, expected, size is not None
        self._shared = MemoryQuota(self.size, expected)
        self._probe_quotas: dict[str, MemoryQuota] = {}
        # The latest snapshots are in three tables.
        self.kept: dict[Address, Snapshot | str] = {}  # a string says why there is none
        self.in_ring: dict[Address, Snapshot] = {}  # of what is on screen
        self.held: dict[Address, SavedSnapshot] = {}  # whole tensors, while training is stopped
        self.on_screen: Collection[tuple[str, str]] = ()
        self.traces = ScalarValues()
        self._saved: dict[Subject, dict[SavedSnapshot, None]] = {}
        self._versions: dict[Subject, int] = {}
        self._changes = itertools.count()
        self._sorted: dict[Subject, tuple[int, list[SavedSnapshot]]] = {}

    @property
    def nbytes(self) -> int:
        """The size of the latest snapshots. Whatever saves a snapshot counts that itself."""
        return sum(each.nbytes for each in (self._shared, *list(self._probe_quotas.values())))

    def quota(self, phase: str) -> MemoryQuota:
        return self._probe_quotas.get(phase, self._shared)

    def set_aside(self, phase: str, size: int) -> None:
        """Give a probe's phase memory of its own, beyond the store's."""
        self._probe_quotas[phase] = MemoryQuota(size, self._expected)

    def file(self, addresses: Sequence[Address], found: Snapshot | str, asked: int = 0) -> None:
        """Store one snapshot, or the reason why there is none, under several addresses.

        `asked` is the size of the whole tensor, or 0 if it is already counted under another
        address.
        """
        held = found.kept.nbytes if asked and not isinstance(found, str) and found.kept else 0
        for address in addresses:
            self.kept[address] = found
            self.quota(address.phase).record(address, asked, held)
            asked = held = 0
            if isinstance(found, str):
                self.in_ring.pop(address, None)
            elif found.is_scalar:
                self.traces.add(address[:3], found)

    def publish(self, shown: dict[Address, Snapshot]) -> None:
        """Replace what is on screen. A pane that this pass did not reach keeps what it has."""
        for address, found in shown.items():
            if found.is_scalar:
                self.traces.add(address[:3], found)
        if len(self.on_screen) > len(shown):
            others = set(self.on_screen) - {address[:2] for address in shown}
            shown = {at: e for at, e in list(self.in_ring.items()) if at[:2] in others} | shown
        self.in_ring = shown

    def save(self, subject: Subject, saved: SavedSnapshot) -> None:
        self._saved.setdefault(subject, {})[saved] = None
        self._versions[subject] = next(self._changes)

    def drop(self, subject: Subject, saved: SavedSnapshot) -> None:
        self._saved[subject].pop(saved, None)
        self._versions[subject] = next(self._changes)
        self._sorted.pop(subject, None)  # which would keep the snapshot alive

    def forget(self, taps: Collection[str]) -> None:
        """Drop the latest snapshots of these taps."""
        for table in (self.kept, self.in_ring):
            for address in [each for each in list(table) if each.tap in taps]:
                table.pop(address, None)
                self.quota(address.phase).forget(address)

    def drop_values(self) -> None:
        """Drop the values of the latest snapshots, and keep only their statistics."""
        merged = dict(self.kept)
        for address, newer in list(self.in_ring.items()):
            other = merged.get(address)
            if not isinstance(other, Snapshot) or other.pass_index < newer.pass_index:
                merged[address] = newer
        bare = {
            each: each.without_values()
            for each in set(merged.values())
            if isinstance(each, Snapshot)
        }
        self.in_ring = {}
        self.kept = {
            at: each if isinstance(each, str) else bare[each] for at, each in merged.items()
        }

    def latest(self, subject: Subject, turn: int | None = None) -> list[Snapshot] | str | None:
        """Return the latest snapshots that the capture has stored, or a reason if one is known."""
        addresses = _addresses(subject, turn)
        tables = (self.in_ring, self.kept)
        found = [each for table in tables for each in map(table.get, addresses) if each]
        snapshots = [each for each in found if isinstance(each, Snapshot)]
        snapshots.sort(key=lambda snapshot: -snapshot.pass_index)
        reasons = (each for each in found if isinstance(each, str))
        return _preferring_the_loss(snapshots) or next(reasons, None)

    def saved(self, subject: Subject, turn: int | None = None) -> list[SavedSnapshot]:
        """Return the saved snapshots, newest first. Within a pass, those with values come first."""
        if (version := self._versions.get(subject)) is None:
            return []
        if (known := self._sorted.get(subject)) is None or known[0] != version:
            ordered = sorted(self._saved[subject], key=_AGE)[::-1]
            known = self._sorted[subject] = version, ordered
        if turn is None or is_weight_gradient(subject[1]):
            return known[1]
        return [each for each in known[1] if each.turn == turn]

    def newest(self, subject: Subject, pane: Pane) -> list[Snapshot] | str | None:
        """Return the newest snapshots in either part of the store, or a reason if one is known."""
        if not self.is_live:
            here = [each for each in self.saved(subject, pane.turn) if each.content]
            first, others = _preferring_the_loss(here)[:1], (e for e in here if e.has_values)
            second = itertools.islice((each for each in others if each not in first), 1)
            return loaded([*first, *second], pane)
        found = self.latest(subject, pane.turn)
        snapshots, whole = found if isinstance(found, list) else [], list[SavedSnapshot]()
        held = self.held
        if held and (address := self.best_held(subject, pane.turn)) and address in held:
            whole.append(held[address])
        if snapshots and not snapshots[0].is_whole:
            index = snapshots[0].pass_index
            recent = itertools.takewhile(lambda e: e.pass_index >= index, self.saved(subject))
            whole += [each for each in recent if each.is_series and each.pass_index == index]
        return list(dict.fromkeys([*loaded(whole, pane), *snapshots])) or found

    def best_held(self, subject: Subject, turn: int | None) -> Address | None:
        """Return the address of a tensor's newest held copy, preferring a gradient of the loss."""
        held = self.held
        found = (each for each in _addresses(subject, turn) if each in held)
        return min(
            found, key=lambda at: (held[at].is_of_penalty, -held[at].pass_index), default=None
        )

    def has(self, subject: Subject) -> bool:
        """Return whether there is a snapshot to show, or a reason why there is none."""
        return bool(self.latest(subject) if self.is_live else self.saved(subject))

    def turns(self, subject: Subject) -> int:
        """Return how many passes of one step are kept apart."""
        latest = (self.latest(subject, turn) for turn in range(MAX_TURNS))
        newest = [each[0] for each in latest if isinstance(each, list)]
        found = newest if self.is_live else self.saved(subject)
        # Turns left over from before the first update, or from no optimizer, mean nothing.
        return min(max((each.turn for each in found if each.stepped), default=0) + 1, MAX_TURNS)

    def has_gradient_of_loss(self, subject: Subject) -> bool:
        return isinstance(found := self.latest(subject), list) and not found[0].is_of_penalty

    def of_phase(self, phase: str, since: int) -> dict[Address, Snapshot]:
        """Return the latest snapshots of a phase, from that pass on."""
        return {
            at: each
            for at, each in list(self.kept.items())
            if at.phase == phase and not isinstance(each, str) and each.pass_index >= since
        }

    def all_latest(self) -> Iterator[tuple[Address, Snapshot]]:
        for table in (self.in_ring, self.kept):
            yield from ((at, each) for at, each in list(table.items()) if not isinstance(each, str))

    def all_saved(self) -> Iterator[tuple[Address, SavedSnapshot]]:
        """Yield every saved snapshot, and then the whole tensors that are held."""
        for subject, saved in list(self._saved.items()):
            yield from ((Address(*subject, each.turn), each) for each in list(saved))
        yield from self.held.items()


_AGE = operator.attrgetter("pass_index", "has_values")


def _addresses(subject: Subject, turn: int | None) -> list[Address]:
    """Return the addresses to search. A weight's gradient belongs to all the turns of its step."""
    turns = range(MAX_TURNS) if turn is None or is_weight_gradient(subject[1]) else [turn]
    return [Address(*subject, each) for each in turns]


def _preferring_the_loss(newest_first: list[Timed]) -> list[Timed]:
    """Leave out the gradients of a gradient penalty, if there is a recent one of the loss."""
    if not (newest_first and newest_first[0].is_of_penalty):
        return newest_first
    since = newest_first[0].step - 1
    return [e for e in newest_first if e.step >= since and not e.is_of_penalty] or newest_first
