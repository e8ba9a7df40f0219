"""This module has the rules for which snapshots of earlier passes a live run keeps.

`SnapshotGroups` saves snapshots in the store, and drops them again by age or by thinning.
`EarlierSnapshots` uses it for the passes that the user can rewind to, and `ProbeRuns` for a probe.
"""

import itertools
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np

from actiscope.core.form import Span, spread_stride
from actiscope.core.names import OUTPUT
from actiscope.core.snapshot import PinnedArray, Snapshot, SnapshotData
from actiscope.run.snapshots import Address, SavedSnapshot, SnapshotStore, Subject, probe_runs

_PICTURES, _PASSES, _EVIDENCE = 0.45, 0.45, 0.1  # shares of the memory
_MOST_GROUPS, _WHOLE_PASSES, _LEAST_PASSES, _LEAST_PROBE_RUNS = 256, 32, 4, 8
_SUBSAMPLE_VALUES = 512
_OVERHEAD = 1000  # bytes of Python objects for each snapshot
_LEAST_SECONDS = 10.0  # the time that the kept pictures span, however large they are

Group = Sequence[tuple[Subject, SavedSnapshot]]


class SnapshotGroups:
    """Saves numbered groups of snapshots in a store, and drops each group as a whole.

    One thread at a time may change it.
    """

    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self._groups: dict[int, tuple[Group, int]] = {}  # oldest first, each with its bytes
        self.nbytes = 0
        self.stride = 1  # `thin` keeps the numbers that are multiples of this

    def __len__(self) -> int:
        return len(self._groups)

    def add(self, number: int, group: Group, nbytes: int = 0) -> None:
        """Save a group, in place of any that has the same number."""
        for subject, saved in group:
            self._store.save(subject, saved)
        self.drop(number)
        self._groups[number] = group, nbytes
        self.nbytes += nbytes

    def drop(self, number: int) -> None:
        group, nbytes = self._groups.pop(number, ((), 0))
        self.nbytes -= nbytes
        for subject, saved in group:
            self._store.drop(subject, saved)

    def keep_only(self, numbers: Container[int]) -> None:
        for number in [each for each in list(self._groups) if each not in numbers]:
            self.drop(number)

    def clear(self) -> None:
        self.keep_only(())

    def drop_oldest(self, most: int, room: float) -> None:
        """Drop the oldest groups until the rest fit `most` and `room` bytes."""
        while self._groups and (len(self) > most or self.nbytes > room):
            self.drop(next(iter(self._groups)))

    def thin(self, most: int, room: float) -> None:
        """Drop every other group until the rest fit, or one is left. They still span the run."""
        while True:
            self.keep_only({each for each in list(self._groups) if each % self.stride == 0})
            if len(self) <= 1 or (len(self) <= most and self.nbytes <= room):
                return
            self.stride *= 2


def _as_group(snapshots: Mapping[Address, Snapshot]) -> Group:
    return [(at[:3], SavedSnapshot.of(each)) for at, each in snapshots.items()]


class EarlierSnapshots:
    """Saves snapshots of earlier passes, in the memory that the latest ones are not using.

    There are three sets: recent snapshots of what was on screen ("pictures"), passes with all their
    layers spread over the run, and the tensor behind each finding ("evidence"). The viewer's thread
    adds pictures, and the analysis thread adds the rest.
    """

    def __init__(self, store: SnapshotStore, room: Callable[[], int]) -> None:
        self._store, self._room = store, room
        self._pictures, self._passes, self._evidence = (SnapshotGroups(store) for _ in range(3))
        self._picture_numbers, self._pass_numbers = itertools.count(), itertools.count()
        self._next_picture_at = 0.0
        self._last_passes: dict[Subject, int] = {}
        self.evidence: list[tuple[Address, Snapshot]] = []

    @property
    def nbytes(self) -> int:
        return self._pictures.nbytes + self._passes.nbytes + self._evidence.nbytes

    def clear(self) -> None:
        self.evidence = []
        for groups in (self._pictures, self._passes, self._evidence):
            groups.clear()

    def add_pictures(self, shown: Sequence[tuple[Subject, Snapshot]]) -> None:
        new = {
            Address(*subject, snapshot.turn): snapshot
            for subject, snapshot in shown
            if snapshot.kept and self._last_passes.get(subject) != snapshot.pass_index
        }
        if not new or (now := perf_counter()) < self._next_picture_at:
            return
        size, room = _bytes_of(new.values()), int(self._room() * _PICTURES)
        if 2 * size <= room:
            self._last_passes = {subject: snapshot.pass_index for subject, snapshot in shown}
            self._next_picture_at = (
                max(self._next_picture_at, now - 1) + _LEAST_SECONDS * size / room
            )
            copies = {at: copied_from_ring(each) for at, each in new.items()}
            self._pictures.add(next(self._picture_numbers), _as_group(copies), size)
        self._pictures.drop_oldest(_MOST_GROUPS, room)

    def add_pass(self, phase: str, since: int) -> None:
        """Save the store's latest pass, just before the next one replaces it."""
        number, passes, room = next(self._pass_numbers), self._passes, self._room() * _PASSES
        if number % passes.stride == 0 and (found := self._part_of_pass(phase, since, room)):
            passes.add(number, _as_group(found[0]), found[1])
        if len(passes) > _MOST_GROUPS or passes.nbytes > room:
            passes.thin(_MOST_GROUPS, room)
        if passes.nbytes > room:
            passes.clear()
            passes.stride *= 2

    def add_evidence(self, address: Address, snapshot: Snapshot) -> None:
        size = _bytes_of([snapshot])
        if snapshot.kept and self._evidence.nbytes + size <= self._room() * _EVIDENCE:
            self._evidence.add(len(self.evidence), _as_group({address: snapshot}), size)
            self.evidence = [*self.evidence, (address, snapshot)]

    def _part_of_pass(
        self, phase: str, since: int, room: float
    ) -> tuple[dict[Address, Snapshot], int] | None:
        """Return all of a small pass, or else each output's first sample, and the bytes.

        Returns None if neither fits.
        """
        snapshots = self._store.of_phase(phase, since)
        size = _distinct_bytes(snapshots.values()) + _OVERHEAD * len(snapshots)
        if _WHOLE_PASSES * size <= room:
            return snapshots, size
        outputs = {at: each for at, each in snapshots.items() if at.kind == OUTPUT}
        parts, size = {}, 0
        for each in set(outputs.values()):
            parts[each] = _first_sample(each)
            if (size := size + _bytes_of([parts[each]])) * _LEAST_PASSES > room:
                return None
        return {at: parts[each] for at, each in outputs.items()}, size


class ProbeRuns:
    """Saves the runs of one probe within `size` bytes: the latest, and others over all training."""

    def __init__(self, store: SnapshotStore, phase: str, size: int) -> None:
        self._store, self._phase, self._size = store, phase, size
        self._runs, self._numbers = SnapshotGroups(store), itertools.count()
        self._next_pass = self._latest_bytes = 0
        store.set_aside(phase, size // _LEAST_PROBE_RUNS)

    @property
    def nbytes(self) -> int:
        """The size of all but the latest run, which the store counts."""
        return max(self._runs.nbytes - self._latest_bytes, 0)

    def clear(self) -> None:
        self._runs.clear()

    def add_latest(self) -> None:
        if not (snapshots := self._store.of_phase(self._phase, self._next_pass)):
            return
        # A run may have several passes. They share the last one's index, so as to rewind together.
        last = max(snapshots.values(), key=lambda each: each.pass_index)
        when = (last.pass_index, last.step, last.stepped, 0)
        group = [
            (at[:3], SavedSnapshot(*when, each, is_series=True))
            for at, each in snapshots.items()
            if at.turn == 0
        ]
        group.append((probe_runs(self._phase), SavedSnapshot(*when, _not_kept, is_series=True)))
        self._next_pass, nbytes = last.pass_index + 1, _distinct_bytes(snapshots.values())
        self._runs.thin(_MOST_GROUPS - 1, self._size - nbytes)
        self._runs.add(next(self._numbers), group, nbytes)
        self._latest_bytes = nbytes


def _not_kept(_pane: object, _limit: object) -> str:
    return "This run of the probe did not keep this tensor."


def _distinct_bytes(snapshots: Collection[Snapshot]) -> int:
    return sum(kept.nbytes for kept in {each.kept for each in snapshots} if kept)


def _bytes_of(snapshots: Collection[Snapshot]) -> int:
    return sum(each.kept.nbytes + _OVERHEAD for each in snapshots if each.kept)


def _first_sample(snapshot: Snapshot) -> Snapshot:
    """Cut a snapshot of a whole batch down to its first sample."""
    if snapshot.kept is None or not snapshot.is_whole or snapshot.form.samples == 1:
        return snapshot
    values = np.asarray(snapshot.kept.values.array)
    cut = snapshot.kept.cut._replace(samples=Span(0, 1))
    subsample = values.reshape(-1)[:: spread_stride(values.size, _SUBSAMPLE_VALUES)].copy()
    kept = SnapshotData(cut, PinnedArray(values[:1].copy()), PinnedArray(subsample))
    return replace(snapshot, statistics=snapshot.measured(), kept=kept)


def copied_from_ring(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot with its values copied out of the ring, so that it pins no slot."""
    if (kept := snapshot.kept) is None or kept.values.place is None:
        return snapshot
    subsample = kept.subsample and PinnedArray(np.asarray(kept.subsample.array).copy())
    values = PinnedArray(np.asarray(kept.values.array).copy())
    return replace(snapshot, kept=replace(kept, values=values, subsample=subsample))
