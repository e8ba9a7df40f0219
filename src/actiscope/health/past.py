"""What the history can say of a tap's earlier passes, with or without a picture of them."""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from actiscope.core.figures import only_value
from actiscope.core.names import GRAD, OUTPUT
from actiscope.core.source import Stops
from actiscope.core.view import Pane
from actiscope.health.history import History
from actiscope.health.series import Rows, Series


class Past:
    def __init__(self, history: History) -> None:
        self._history = history
        self._rows = functools.lru_cache(maxsize=8)(_rows_of)

    def stops(self, pane: Pane, pictured: Mapping[int, int]) -> Stops:
        """`pictured` has the step of each pass that there is a picture of."""
        rows = self._surveys(pane)
        passes: NDArray[np.int64] = np.fromiter(pictured, np.int64, len(pictured))
        passes = np.union1d(passes, passes if rows is None else rows["pass_index"])

        def text(index: int) -> str:
            if not self._history.stepped:
                return f"pass {index:,}"
            known = None if rows is None else rows["step"][rows["pass_index"] == index]
            return f"step {known[0] if known is not None and len(known) else pictured[index]:,}"

        return Stops(passes.tolist(), text, pictured)

    def in_place_of_picture(self, pane: Pane, stops: Stops, stop: int) -> str:
        return f"No picture of {stops.text(stop)} was kept.{self._recall(pane, stop)}"

    def trace(self, pane: Pane) -> list[tuple[int, float]]:
        """For a tap whose output is one number."""
        if pane.kind != OUTPUT or (rows := self._surveys(pane)) is None:
            return []
        time = self._history.time_column
        return [
            (at, only_value(*rest)) for at, *rest in rows[[time, "mean", "nan", "inf"]].tolist()
        ]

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
