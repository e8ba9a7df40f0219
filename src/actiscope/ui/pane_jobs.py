"""This module describes resolved panes to the renderer process.

`PaneJobs` builds each pane's job, and `StagingArea` copies the values that the renderer could not
otherwise read.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from actiscope.core.code import with_owner
from actiscope.core.snapshot import PinnedArray, RingSlotRef, Snapshot, SnapshotData
from actiscope.core.view import TRACE
from actiscope.render.jobs import Operand, PaneJob
from actiscope.render.renderer import RenderError
from actiscope.run.data import Source
from actiscope.run.ring import Lease, aligned
from actiscope.run.rings import Rings
from actiscope.ui.resolved_pane import ResolvedPane


class StagingArea:
    """Copies values that are in no ring into the host ring, for the renderer to read.

    Values that change together are copied together, so that they pin few slots.
    """

    def __init__(self, rings: Rings) -> None:
        self._rings = rings
        self._copies: dict[SnapshotData, SnapshotData] = {}

    def set(self, needed: Iterable[SnapshotData | None]) -> None:
        """Make `needed` readable by the renderer, and release all other copies."""
        outside = [k for k in dict.fromkeys(needed) if k and not self._rings.hold(k.values.place)]
        if all(kept in self._copies for kept in outside):
            self._copies = {kept: self._copies[kept] for kept in outside}
            return
        self._copies, lease = {}, None
        for kept in outside:
            blocks = filter(None, (kept.values, kept.subsample))
            size = sum(aligned(block.array.nbytes) for block in blocks)
            if lease is None or lease.room < size:
                lease = self._rings.host.claim()
            if lease is None or lease.room < size:
                raise RenderError(
                    "These tensors are too large to show together. Close a pane, or pass a "
                    "larger memory= to watch()."
                )
            subsample = kept.subsample and _copy(kept.subsample, lease)
            self._copies[kept] = SnapshotData(
                kept.cut, _copy(kept.values, lease), subsample, kept.plan
            )

    def get(self, kept: SnapshotData) -> SnapshotData:
        return self._copies.get(kept, kept)


def _copy(block: PinnedArray, lease: Lease) -> PinnedArray:
    values = np.asarray(block.array)
    copy = lease.allocate(values.shape, values.dtype)
    np.copyto(np.asarray(copy.array), values)
    return copy


class PaneJobs:
    """Builds the `PaneJob` that tells the renderer how to draw each resolved pane."""

    def __init__(self, source: Source, rings: Rings) -> None:
        self._source = source
        # References change rarely, so they are staged apart from the current snapshots.
        self._current, self._references = StagingArea(rings), StagingArea(rings)

    def clear(self) -> None:
        self.make(())

    def make(self, showing: Sequence[ResolvedPane]) -> tuple[PaneJob | None, ...]:
        self._references.set(each.reference.kept for each in showing if each.reference)
        snapshots = [one for each in showing for one in (each.snapshot, each.image) if one]
        self._current.set(kept for each in snapshots for kept in (each.kept, each.highlight))
        return tuple(map(self._job, showing))

    def _job(self, shown: ResolvedPane) -> PaneJob | None:
        if (snapshot := shown.snapshot) is None or snapshot.kept is None:
            return None
        kept, trace = self._current.get(snapshot.kept), []
        if shown.view == TRACE and shown.reference is None:
            points = self._source.data.scalar_values(shown.pane)
            trace = [each for each in points if each[0] <= snapshot.time]
        return PaneJob(
            shown.pane,
            snapshot.info,
            snapshot.statistics,
            snapshot.form,
            kept.cut,
            _place(kept.values),
            _place(kept.subsample) if kept.subsample else None,
            shown.sound,
            shown.view,
            shown.plan,
            kept.plan is not None,
            shown.words,
            _operand(shown.image, self._current),
            _operand(shown.reference, self._references),
            trace,
            shown.notes,
            with_owner(self._source.code(shown.pane), self._source.number),
            snapshot.counted,
            snapshot.token_mask if self._source.hints(shown.pane, snapshot).is_masked else None,
            _place(self._current.get(snapshot.highlight).values) if snapshot.highlight else None,
            snapshot.stepped,
        )


def _operand(snapshot: Snapshot | None, stage: StagingArea) -> Operand | None:
    if snapshot is None or snapshot.kept is None:
        return None
    return Operand(snapshot.info.shape, snapshot.kept.cut, _place(stage.get(snapshot.kept).values))


def _place(block: PinnedArray) -> RingSlotRef:
    assert block.place is not None
    return block.place
