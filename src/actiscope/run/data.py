"""This module has `RunData`, which is all that is known of a run, and `Source`, which fills it.

A live model, a recording and a run in another process each have a `Source`, and so do the tensors
of `show` and `trace`. The viewer reads the `RunData`, and does not know which of them it is.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.code import tensor_call
from actiscope.core.names import (
    ACTIVATION_KINDS,
    GRAD,
    OUTPUT,
    STILL,
    TRAIN,
    WEIGHT,
    first_layer,
    kind_among,
)
from actiscope.core.snapshot import Snapshot
from actiscope.core.source import Status, TensorHints, Vocabulary
from actiscope.core.stats import scalar_from_stats
from actiscope.core.text import time_text
from actiscope.core.threads import JobQueue
from actiscope.core.view import Pane
from actiscope.run.breaks import Breaks, NoBreaks
from actiscope.run.findings import FindingLog
from actiscope.run.history import History
from actiscope.run.series import Rows
from actiscope.run.snapshots import (
    Found,
    Point,
    SavedSnapshot,
    SnapshotStore,
    Subject,
    loaded,
    probe_runs,
)
from actiscope.run.taps import Branch, TapIndex

_MOST_STOPS = 256  # passes without a picture; more would crowd out those that have one
_MOST_OF_A_PASS = 3  # snapshots of one tensor in one pass that are read, to choose the best
_PHASE_TIMEOUT = 1.0  # seconds; a loop that alternates between phases must not flicker


class Timeline(NamedTuple):
    """A timeline lists the passes that a pane can be rewound to, in order."""

    passes: Sequence[int]
    text: Callable[[int], str]  # gives a pass's label
    pictured: Container[int]  # those with a snapshot; the others have only statistics
    is_series: bool = False  # they are from a probe or a capture() block, made to be replayed


@dataclass(eq=False)
class RunData:
    """Holds a run's taps, history, findings and snapshots. Any thread may read it."""

    history: History
    finding_log: FindingLog
    title: str = ""
    taps: TapIndex = field(default_factory=TapIndex)
    store: SnapshotStore = field(default_factory=SnapshotStore)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    breaks: Breaks = field(default_factory=NoBreaks)
    tree: Callable[[], Sequence[Branch]] = tuple  # returns the same object until the tree changes
    viewer_jobs: JobQueue = field(default_factory=JobQueue)
    phases: Sequence[str] = ()  # in the order that they first ran
    ending: str | None = None  # a sentence on how the run ended, once it is known to have
    # When each phase last ran. It is filled only if the default phase is to follow the model.
    phases_run_at: dict[str, float] = field(default_factory=dict)
    _resolved: tuple[object, Pane] = (None, Pane())  # a cache, as replace() is slow

    @classmethod
    def of_tensors(cls) -> "RunData":
        """Return the data for tensors that belong to no pass, and so have no history."""
        history = History(0)
        return cls(history, FindingLog(history), phases=(STILL,))

    @property
    def has_passes(self) -> bool:
        """False for tensors that belong to no pass, such as that of `show`."""
        return STILL not in self.phases

    @property
    def state_text(self) -> str:
        """A sentence on how the run ended, for a page or a report that is read later."""
        return self.ending or "actiscope was still watching when this was written."

    def add_phase(self, phase: str) -> None:
        if phase not in self.phases:
            self.phases = (*self.phases, phase)

    def kinds(self, tap: str) -> Sequence[str]:
        return self.taps.kinds(tap) if self.has_passes else [OUTPUT]

    def subject(self, pane: Pane) -> Subject:
        """Return what a resolved pane's snapshots are stored under."""
        return self.taps.home(pane.tap or "", pane.kind), pane.kind, pane.phase or ""

    def resolve(self, pane: Pane) -> Pane:
        """Return the pane with its tap and phase filled in, as far as they are known."""
        taps, kind = self.taps, pane.kind
        tap = pane.tap if pane.tap is not None else first_layer(list(taps.ran))
        if tap is None and not self.store.is_live:
            # A copy of a run lists all modules as uncalled until its first pass.
            tap = first_layer(taps.listing)
        if tap is None:
            # Under torch.compile, weights may be all that there is to see.
            uncalled = list(taps.uncalled.values())
            if (tap := next((each.name for each in uncalled if each.parameters), None)) is None:
                return pane
            kind = WEIGHT if kind in ACTIVATION_KINDS else kind
        kind = kind_among(kind, taps.parameter_kinds(tap))
        phase = pane.phase or self._default_phase(tap, kind)
        if (last := self._resolved)[0] != (asked := (pane, tap, kind, phase)):
            last = self._resolved = asked, replace(pane, tap=tap, kind=kind, phase=phase)
        return last[1]

    def find(self, pane: Pane) -> Found | None:
        """Return a resolved pane's snapshots, or a reason why there are none if one is known."""
        subject = self.subject(pane)
        if pane.rewound is None:
            return self.store.newest(subject, pane) or None
        saved, is_series = self.rewindable(pane)
        if is_series:
            passes = sorted({each.pass_index for each in saved})
            stop = passes[pane.position_among(passes)]
            first = next(each for each in saved if each.pass_index == stop)
            return loaded([first], pane) or str(first.load(pane))
        newest = self.store.newest(subject, pane) if self.store.is_live else None
        latest = newest if isinstance(newest, list) else []
        is_latest = any(each.pass_index == pane.rewound for each in latest)
        if (index := pane.rewound if is_latest else self.rewound_pass(pane)) is None:
            return self.store.newest(subject, pane) or None
        saved = [each for each in saved if each.pass_index == index and each.content]
        found = [each for each in latest if each.pass_index == index]
        found += loaded(saved[:_MOST_OF_A_PASS], pane)
        return sorted(found, key=lambda each: not each.is_whole) or self._no_picture(pane, index)

    def timeline(self, pane: Pane) -> Timeline:
        saved, is_series = self.rewindable(pane)
        pictured = {each.pass_index: each for each in saved if each.has_values}
        rows = None if is_series else self._rows(pane)
        passes: NDArray[np.int64] = np.fromiter(pictured, np.int64, len(pictured))
        if rows is not None:
            measured = rows["pass_index"]
            chosen = measured[:0] if pane.rewound is None else measured[measured == pane.rewound]
            # A power of two, so that the stops stay where they are as the run grows.
            stride = 1 << (max(len(measured) - 1, 0) // _MOST_STOPS).bit_length()
            passes = np.concatenate([passes, measured[::stride], measured[-1:], chosen])

        def text(index: int) -> str:
            own = pictured.get(index)
            if own is not None and (is_series or not (own.content or own.stepped)):
                return time_text(own.time, stepped=own.stepped)
            if not self.history.stepped:
                return time_text(index, stepped=False)
            steps = [] if rows is None else rows["step"][rows["pass_index"] == index].tolist()
            step = steps[0] if steps else own.step if own else None
            return time_text(index if step is None else step, stepped=step is not None)

        return Timeline(sorted(set(passes.tolist())), text, pictured, is_series)

    def rewound_pass(self, pane: Pane) -> int | None:
        """Return the earlier pass that a pane shows, or None for the latest."""
        passes = () if pane.rewound is None else self.timeline(pane).passes
        return passes[pane.position_among(passes)] if passes else None

    def scalar_values(self, pane: Pane) -> Sequence[Point]:
        """Return the values over time of a tensor that has only one."""
        subject = self.subject(pane)
        if self.store.is_live:
            return self.store.traces.of(subject)
        points: dict[int, float] = {}
        if pane.kind == OUTPUT and (rows := self._rows(pane)) is not None:
            columns = rows[[self.history.time_column, "mean", "nan", "inf"]].tolist()
            points = {time: scalar_from_stats(*rest) for time, *rest in columns}
        saved = reversed(self.store.saved(subject))
        points |= {each.time: each.only_value for each in saved if each.only_value is not None}
        return sorted(points.items())

    def _default_phase(self, tap: str, kind: str) -> str | None:
        phases = sorted(self.phases, key=lambda phase: phase != TRAIN)
        if run_at := dict(self.phases_run_at):
            recently = max(run_at.values()) - _PHASE_TIMEOUT
            phases.sort(key=lambda phase: run_at.get(phase, recently) < recently)
        # A target network never runs in training.
        kind = OUTPUT if kind in ACTIVATION_KINDS else kind
        seen = (
            phase
            for phase in phases
            if (kind == OUTPUT and tap in self.history.taps.get(phase, ()))
            or self.store.has((self.taps.home(tap, kind), kind, phase))
        )
        return next(seen, phases[0] if phases else None)

    def rewindable(self, pane: Pane) -> tuple[list[SavedSnapshot], bool]:
        """Return a pane's saved snapshots and whether they are a series, which hides the others."""
        saved = self.store.saved(self.subject(pane), None if self.store.is_live else pane.turn)
        series = [each for each in saved if each.is_series]
        if runs := self.store.saved(probe_runs(pane.phase or "")):
            passes = {each.pass_index for each in runs}
            series = [*(each for each in series if each.pass_index in passes), *runs]
        return series or saved, bool(series)

    def _rows(self, pane: Pane) -> Rows | None:
        series = self.history.taps.get(pane.phase or "", {}).get(pane.tap or "")
        return None if series is None else series.rows()

    def _no_picture(self, pane: Pane, index: int) -> str:
        """Describe a pass that has no snapshot, from its statistics."""
        when = self.timeline(pane).text(index)
        text = f"No picture of {when} was kept, since only some passes are saved."
        if (rows := self._rows(pane)) is None or not len(rows := rows[rows["pass_index"] == index]):
            return text
        row = rows[0]
        if pane.kind == GRAD and not np.isnan(row["grad_rms"]):
            return f"{text} Its RMS was {row['grad_rms']:.3g}."
        if pane.kind != OUTPUT:
            return text
        text += f" The values ranged from {row['min']:.3g} to {row['max']:.3g}, with mean"
        text += f" {row['mean']:.3g} and std {row['std']:.3g}; {row['zeros']:.0%} were zero"
        nonfinite = int(row["nan"] + row["inf"])
        return f"{text}, and {nonfinite:,} were NaN or Inf." if nonfinite else f"{text}."


class Source:
    """A source fills a `RunData`, and answers the few questions that depend on where it comes from.

    Every method may be called from the viewer's thread while the data is being written.
    """

    data: RunData
    number = 0  # by which `actiscope.displayed` finds what this is the source of

    def snapshots(self, pane: Pane) -> Found:
        """Return a resolved pane's snapshots, newest first, or the reason why there are none."""
        raise NotImplementedError

    def hints(self, pane: Pane, snapshot: Snapshot) -> TensorHints:
        raise NotImplementedError

    def status(self) -> Status:
        raise NotImplementedError

    def code(self, pane: Pane) -> str:
        """Return a Python expression for the pane's whole tensor, in terms of `OWNER`."""
        data = self.data
        return tensor_call(pane, len(data.phases) > 1, data.rewound_pass(pane))

    def other_models(self, pane: Pane) -> Mapping[str, tuple["Source", str]]:
        """Return the source and tap that match this pane in each compared model, by its name."""
        return {}

    def select(self, panes: Sequence[Pane], *, live: bool) -> None:
        """Set which panes are selected. `live` says whether anyone is watching them update."""

    def remember(self, shown: Sequence[tuple[Pane, Snapshot]]) -> None:
        """Offer the snapshots that are on screen, which the source may save for rewinding."""
