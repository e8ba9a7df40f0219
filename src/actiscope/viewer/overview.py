"""The whole model at a glance, as the Overview of js/src/protocol.ts."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.names import GRAD, OUTPUT
from actiscope.core.view import Screen
from actiscope.health import charts
from actiscope.health.charts import Floats, TimeAxis
from actiscope.health.monitor import Monitor
from actiscope.health.series import Series
from actiscope.render.palette import SHADES, colour_table

# A cell's byte is one of these, or a level between its legend's ends.
BLANK, BROKEN, ZERO, FIRST_LEVEL = 0, 1, 2, 3
_LEVELS = 256 - FIRST_LEVEL
_ROWS, _COLUMNS, _BINS, _SMALL_BINS, _SPARKS = 120, 200, 40, 16, 24
_CARRIED = 3  # columns for which a survey is let stand unremarked
_MOST_LISTED, _MOST_SCALARS = 100, 8


class Asked(NamedTuple):
    figure: str
    is_log: bool  # the time axis
    tap: str | None
    phase: str
    screen: Screen


class Chart:
    """What is on the time axis, as it was when this was made."""

    @np.errstate(all="ignore")
    def __init__(self, monitor: Monitor, asked: Asked) -> None:
        self.asked, self._history = asked, monitor.history
        history = monitor.history
        self._taps = taps = dict(history.taps.get(asked.phase, {}))
        self._names = names = [name for name, series in taps.items() if _has(series, asked.figure)]
        self.axis = axis = TimeAxis.over(history.last_pass, _COLUMNS, asked.is_log)
        self.content: dict[str, Any] = {"chart": None}
        self.buffers: list[bytes] = []
        if not names:
            return
        self._grid = grid = charts.grid_of(
            [taps[each] for each in names], asked.figure, axis, _ROWS
        )
        levels, legend = _levels(grid.values, asked.figure)
        firsts = -(-np.arange(len(levels) + 1) * len(names) // len(levels))
        own = series if (series := taps.get(asked.tap or "")) and series.data else None
        self._spread = spread = charts.distribution_of(own, axis, _BINS) if own else None
        scalars = list(history.scalars.items())[:_MOST_SCALARS]
        self.content["chart"] = {
            "figure": asked.figure,
            "columns": axis.columns,
            "bands": [(names[a], names[b - 1], int(b - a)) for a, b in itertools.pairwise(firsts)],
            "band": self._band(asked.tap),
            "legend": legend,
            "gaps": _gaps(grid.is_surveyed, axis),
            "times": self._times([taps[names[0]], taps[names[-1]], *(s for _, s in scalars)]),
            "unit": "step" if history.stepped else "pass",
            "spread": spread and (asked.tap, spread.low, spread.high, spread.is_log),
            "scalars": [self._scalar(name, series) for name, series in scalars if series.data],
            "findings": [
                (band, self.column_of(each.since.pass_index), each.level)
                for each in list(monitor.book.cases.values())
                if each.since.phase == asked.phase and not monitor.book.is_muted(*each.key)
                if (band := self._band(each.tap)) is not None
            ],
        }
        table = colour_table("viridis", diverging=asked.figure == "mean", screen=asked.screen)
        colours = table[np.linspace(0, SHADES - 1, _LEVELS).round().astype(int)]
        self.buffers = [
            colours.tobytes(),
            levels.tobytes(),
            _inks(spread.shares) if spread else b"",
        ]

    def column_of(self, pass_index: int) -> int:
        return int(self.axis.column_of(np.array([pass_index]))[0])

    def target(self, band: int | None, column: int) -> tuple[str, str, int] | None:
        """The tap, the kind and the pass of a cell. With no band, of the tap that is selected."""
        if not (self.content["chart"] and 0 <= column < self.axis.columns):
            return None
        kind = GRAD if self.asked.figure == "grad_rms" else OUTPUT
        if band is None:
            index = int(self._spread.passes[column]) if self._spread else -1
            return (self.asked.tap, OUTPUT, index) if self.asked.tap and index >= 0 else None
        if not 0 <= band < len(self._grid.taps) or (tap := self._grid.taps[band, column]) < 0:
            return None
        return self._names[tap], kind, int(self._grid.passes[band, column])

    @np.errstate(all="ignore")
    def rows(self, names: list[str]) -> dict[str, Any]:
        axis = TimeAxis.over(self.axis.last, _SPARKS, self.asked.is_log)
        listed = (name for name in names[:_MOST_LISTED] if (s := self._taps.get(name)) and s.data)
        return {name: self._row(name, axis) for name in listed}

    def _row(self, name: str, axis: TimeAxis) -> dict[str, Any]:
        series = self._taps[name]
        rows = series.rows()
        last, recent = rows[-1], rows[-8:]
        figures = {each: charts.figure_of(recent, each) for each in charts.FIGURES}
        if len(recent) > 1:  # these two come after their pass
            for late in ("grad_rms", "update_ratio"):
                figures[late][-1] = next(
                    iter(figures[late][~np.isnan(figures[late])][::-1]), np.nan
                )
        edges = np.linspace(last["min"], last["max"], _SMALL_BINS + 1)
        is_spread = last["min"] < last["max"]
        return {
            "time": int(last["step" if self._history.stepped else "pass_index"]),
            "shape": self._history.shapes[self.asked.phase, name],
            "figures": {each: _plain(values[-1:])[0] for each, values in figures.items()},
            "histogram": _plain(charts.shares_between(last, edges)) if is_spread else [],
            "spark": _plain(charts.grid_of([series], self.asked.figure, axis, 1).values[0]),
        }

    def _band(self, tap: str | None) -> int | None:
        if tap not in self._names or tap is None:
            return None
        return self._names.index(tap) * len(self._grid.values) // len(self._names)

    def _times(self, some: list[Series]) -> list[int]:
        """The step at each column, between those that are known."""
        rows = [series.rows() for series in some]
        passes = np.concatenate([each["pass_index"] for each in rows])
        steps = np.concatenate([each["step"] for each in rows]) if self._history.stepped else passes
        order, axis = np.argsort(passes, kind="stable"), self.axis
        shares = np.arange(axis.columns) / axis.columns
        starts = (
            np.expm1(shares * math.log(axis.last + 2)) if axis.is_log else shares * (axis.last + 1)
        )
        found = np.interp(starts + 1e-6, passes[order], steps[order])
        return list(map(int, found))

    def _scalar(self, name: str, series: Series) -> dict[str, Any]:
        lows, highs, broken = charts.envelope_of(series, self.axis)
        latest = series.rows()["value"][-1]
        about = {"name": name, "latest": f"{latest:.4g}", "broken": np.flatnonzero(broken).tolist()}
        return about | {"lows": _plain(lows), "highs": _plain(highs)}


def _has(series: Series, figure: str) -> bool:
    """Only some layers have units that can die, or weights to update."""
    if figure not in ("dead", "update_ratio"):
        return bool(series.data)
    return not np.isnan(series.rows()[figure]).all()


def _gaps(is_surveyed: NDArray[np.bool_], axis: TimeAxis) -> list[tuple[int, int]]:
    """The runs of columns whose passes no survey has seen."""
    surveyed = np.append(np.flatnonzero(is_surveyed), axis.columns)
    # On a log axis, each of the first passes has several columns.
    first_columns = axis.column_of(np.arange(min(axis.last + 1, 4 * axis.columns)))
    gaps = []
    for start, stop in itertools.pairwise(surveyed.tolist()):
        later = first_columns[first_columns > start]
        start = max(start + _CARRIED, int(later[0]) if len(later) else 0)
        is_last_pass = (
            stop == axis.columns and is_surveyed[axis.column_of(np.array([axis.last]))[0]]
        )
        if start < stop and not is_last_pass:
            gaps.append((start, stop))
    return gaps


def _plain(values: Floats) -> list[float | str | None]:
    """For JSON, which has neither NaN nor Inf."""
    return [
        None if math.isnan(each) else "broken" if math.isinf(each) else float(f"{each:.4g}")
        for each in values.tolist()
    ]


def _levels(values: Floats, figure: str) -> tuple[NDArray[np.uint8], tuple[float, float, bool]]:
    """With their legend: its ends, and whether it is logarithmic."""
    finite, is_log = values[np.isfinite(values)], figure not in ("mean", "zeros", "dead")
    low, high = 0.0, 1.0
    if figure == "mean":
        high = float(np.abs(finite).max(initial=0)) or 1.0
        low = -high
    elif is_log:
        positive = finite[finite > 0]
        low, high = (float(positive.min()), float(positive.max())) if len(positive) else (1.0, 1.0)
        high = max(high, 2 * low)
    places = (
        np.log(values / low) / math.log(high / low) if is_log else (values - low) / (high - low)
    )
    levels = np.nan_to_num(places).clip(0, 1) * (_LEVELS - 1) + FIRST_LEVEL + 0.5
    marks = [np.isnan(values), np.isinf(values), (values == 0) & is_log]
    return np.select(marks, [BLANK, BROKEN, ZERO], levels).astype(np.uint8), (low, high, is_log)


def _inks(shares: Floats) -> bytes:
    """By the root of each share, so that thin tails show."""
    roots = np.sqrt(np.nan_to_num(shares, posinf=0).clip(0))
    levels = roots / (roots.max(axis=0) + 1e-30) * (_LEVELS - 1) + FIRST_LEVEL
    return (
        np.select([np.isinf(shares), roots == 0], [BROKEN, BLANK], levels)
        .astype(np.uint8)
        .tobytes()
    )
