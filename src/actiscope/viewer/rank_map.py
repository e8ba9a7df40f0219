"""Every rank by every layer, as the RankMap of js/src/protocol.ts."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.core.view import Screen
from actiscope.remote.ranks import Table
from actiscope.viewer.levels import BLANK, BROKEN, ZERO, band_edges, level_colours, levels_of

_ROWS, _COLUMNS = 120, 256
_LEAST_SPAN = 1.0  # in doublings, so that ordinary differences between batches stay pale


class RankMap:
    """A cell is a figure over its median across the ranks; of several, the furthest from it."""

    def __init__(self, table: Table, screen: Screen) -> None:
        self._taps, ratios = table.taps, doublings(table.values)
        self._rows = band_edges(len(ratios), _ROWS)
        self._columns = band_edges(ratios.shape[1], _COLUMNS)
        # Not finite, before zero, before any ratio, before unknown. Of two alike, the larger.
        self._weights = np.nan_to_num(abs(ratios + 1e-9), nan=-1, posinf=1e9) + np.isposinf(ratios)
        cells = self._furthest(ratios)
        finite = np.where(np.isfinite(ratios), self._weights, -1)
        tap, rank = np.unravel_index(finite.argmax(), finite.shape)
        span = max(float(finite.max()), _LEAST_SPAN)
        marks = {BLANK: np.isnan(cells), BROKEN: np.isposinf(cells), ZERO: np.isneginf(cells)}
        levels = levels_of((cells / span + 1) / 2, marks)
        self.buffers = [level_colours(screen, diverging=True), levels.tobytes()]
        is_apart, is_known = finite.max() > 1e-3, ~np.isnan(ratios).all(axis=0)
        self.content: dict[str, Any] = {
            "step": table.step,
            "bands": [
                (table.taps[a], table.taps[b - 1]) for a, b in itertools.pairwise(self._rows)
            ],
            "columns": [(a, b - 1) for a, b in itertools.pairwise(self._columns)],
            "span": span,
            "compared": (int(is_known.sum()), ratios.shape[1]),
            "furthest": (int(rank), table.taps[tap], float(ratios[tap, rank]))
            if is_apart
            else None,
        }

    def target(self, band: int, column: int) -> tuple[str, int] | None:
        """The tap and the rank that a cell shows."""
        if not (0 <= band < len(self._rows) - 1 and 0 <= column < len(self._columns) - 1):
            return None
        top, left = self._rows[band], self._columns[column]
        block = self._weights[top : self._rows[band + 1], left : self._columns[column + 1]]
        row, rank = np.unravel_index(block.argmax(), block.shape)
        return self._taps[top + row], left + int(rank)

    def _furthest(self, ratios: NDArray[np.float64]) -> NDArray[np.float64]:
        weights = self._weights
        for edges in (self._rows, self._columns):
            chosen = np.stack([a + weights[a:b].argmax(0) for a, b in itertools.pairwise(edges)])
            weights, ratios = (np.take_along_axis(each, chosen, 0).T for each in (weights, ratios))
        return ratios


def doublings(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """log2 of each over its row's median: Inf if it is not finite, and -Inf if it is zero."""
    with np.errstate(all="ignore"):
        logs = np.log2(values)
    usable = np.where(np.isfinite(logs), logs, np.nan)
    usable[np.isnan(usable).all(axis=1)] = 0
    return np.subtract(logs, np.nanmedian(usable, axis=1, keepdims=True))
