"""What a pane can go back to: a reel if it has one, or else the tape and the history."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from actiscope.core.names import GRAD, OUTPUT
from actiscope.core.sample import Sample
from actiscope.core.source import Stops
from actiscope.core.view import Pane
from actiscope.health.history import History
from actiscope.health.series import Rows, Series
from actiscope.live.reels import Reels
from actiscope.live.store import Store
from actiscope.live.tape import Subject, Tape


class Rewind:
    def __init__(self, store: Store, reels: Reels, tape: Tape, history: History) -> None:
        self._store, self._reels, self._tape, self._history = store, reels, tape, history
        self._rows = functools.lru_cache(maxsize=8)(_rows_of)

    def subject(self, pane: Pane) -> Subject:
        return self._store.home(pane.tap or "", pane.kind), pane.kind, pane.phase or ""

    def stops(self, pane: Pane) -> Stops:
        if reel := self._reels.stops(pane):
            texts = dict(reel)
            return Stops(list(texts), texts.__getitem__, texts)
        pictured, rows = self._tape.passes(self.subject(pane)), self._surveys(pane)
        passes: NDArray[np.int64] = np.fromiter(pictured, np.int64, len(pictured))
        passes = np.union1d(passes, passes if rows is None else rows["pass_index"])

        def text(index: int) -> str:
            if not self._history.stepped:
                return f"pass {index:,}"
            known = None if rows is None else rows["step"][rows["pass_index"] == index]
            return f"step {known[0] if known is not None and len(known) else pictured[index]:,}"

        return Stops(passes.tolist(), text, pictured)

    def stop_of(self, pane: Pane) -> int | None:
        passes = () if pane.rewound is None else self.stops(pane).passes
        return passes[pane.position_among(passes)] if passes else None

    def samples(self, pane: Pane, latest: Sequence[Sample]) -> Sequence[Sample] | str | None:
        """For a pane that is rewound; None if there is nothing to go back to."""
        if self._reels.stops(pane):
            earlier = self._reels.sample(pane)
            return [earlier] if isinstance(earlier, Sample) else earlier
        if same := [each for each in latest if each.pass_index == pane.rewound]:
            return [*same, *self._tape.samples(self.subject(pane), same[0].pass_index)]
        if (stop := self.stop_of(pane)) is None:
            return None
        found = self._tape.samples(self.subject(pane), stop)
        found += [each for each in latest if each.pass_index == stop]
        return (
            found
            or f"No picture of {self.stops(pane).text(stop)} was kept.{self._recall(pane, stop)}"
        )

    def _surveys(self, pane: Pane) -> Rows | None:
        series = self._history.taps.get(pane.phase or "", {}).get(pane.tap or "")
        return self._rows(series, self._history.version) if series else None

    def _recall(self, pane: Pane, stop: int) -> str:
        if (rows := self._surveys(pane)) is None or not len(
            rows := rows[rows["pass_index"] == stop]
        ):
            return ""
        row = rows[0]
        if pane.kind == GRAD and not np.isnan(row["grad_rms"]):
            return f" Its RMS was {row['grad_rms']:.3g}."
        if pane.kind != OUTPUT:
            return ""
        text = f" It ran from {row['min']:.3g} to {row['max']:.3g}, with mean {row['mean']:.3g}"
        text += f" and std {row['std']:.3g}; {row['zeros']:.0%} were zero"
        flaws = int(row["nan"] + row["inf"])
        return f"{text}, and {flaws:,} not finite." if flaws else f"{text}."


def _rows_of(series: Series, *_version: int) -> Rows:
    return series.rows()
