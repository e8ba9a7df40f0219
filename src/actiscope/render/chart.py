"""This module draws the chart views: a line, bars, the largest values, and a scalar over time.

Charts are drawn with NumPy on every route, and do not use the painter.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import Cut
from actiscope.core.labels import Label, legible, ticks
from actiscope.core.rows import Floats
from actiscope.core.scale import LOG_RANGE, Scale, choose_scale
from actiscope.core.stats import measure_array, stats_of
from actiscope.core.view import BARS, TOP
from actiscope.render.pane import Hit, PaneDrawing, PaneValues, find_element
from actiscope.render.pane_messages import Hover
from actiscope.render.picture import Mark, Painter, blank_image

# In CSS pixels.
_TICK_SPACING, _STEP_SPACING, _STROKE, _SPACED_BAR = 34, 70, 1.5, 4
_RANK_HEIGHT, _NAME_WIDTH, _VALUE_WIDTH, _LETTER = 22, 200, 60, 5.6
_MOST_RANKS = 20


class LineChart(PaneDrawing):
    """Draws one row of values as a line or as bars.

    Each pixel column spans the least to the greatest value in it, so no spike is lost.
    """

    def prepare(self) -> None:
        self.take_values()
        cut, samples = self.shown.cut, self.layout.shown.samples
        self._plot(np.asarray(self.shown.sample(samples)), cut._replace(samples=samples))
        cells = cut.columns.start + (np.arange(len(self._values)) + 0.5) * cut.columns.step
        self._xs = self.layout.x.origin + cells * self.layout.x.cell
        self.label_axes()
        self._label_heights()

    def point_at(self, x: float, y: float) -> Hover | None:
        hit = find_element(self.shown.values, self.shown.cut, self.form, self.layout, x, y)
        return hit and self.hover_of(hit)

    def paint(self, painter: Painter, shrink: float = 1.0) -> NDArray[np.uint8]:
        x, y = self.layout.x.scaled(shrink), self.layout.y.scaled(shrink)
        pixels, xs = blank_image(self.screen, shrink), self._xs * shrink
        plot = pixels[int(y.low) : int(y.high), int(x.low) : int(x.high)]
        if not plot.size:
            return pixels
        height, edges = len(plot), np.arange(plot.shape[1] + 1.0) + int(x.low)
        for share, _ in self._ticks:
            row = min(int((1 - share) * height), height - 1)
            plot[row] = _mixed(plot[row], self.table[Mark.NOT_KEPT], 0.4)

        shares, stroke = self.scale.shares(self._values), _STROKE * self.screen.ratio * shrink
        lows, highs = _columns(xs, shares, edges)
        broken = [_flagged(xs, test(self._values), edges) for test in (np.isinf, np.isnan)]
        if self.job.view == BARS:
            half = x.cell * self.shown.cut.columns.step * (0.4 if x.cell > _SPACED_BAR else 0.5)
            ends = _bars(xs, shares, edges, half)
            zero = 0 if self.scale.decibels else float(self.scale.shares(np.zeros(1)).clip(0, 1)[0])
            lows, highs = np.fmin(lows, ends), np.fmax(highs, ends)
            lows, highs, stroke = np.minimum(lows, zero), np.maximum(highs, zero), 1
        else:
            ends = np.interp(edges, xs, shares, np.nan, np.nan)
            lows = np.fmin(lows, np.fmin(ends[:-1], ends[1:]))
            highs = np.fmax(highs, np.fmax(ends[:-1], ends[1:]))
        top, bottom = ((1 - end.clip(0, 1)) * (height - stroke) for end in (highs, lows))
        rows = np.arange(height, dtype=np.float32)[:, None]
        cover = np.minimum(rows + 1, bottom + stroke) - np.maximum(rows, top)
        inked = cover > 0
        plot[inked] = _mixed(plot[inked], self.table[0], np.minimum(cover[inked], 1)[:, None])
        plot[:3, highs > 1 + 1e-9] = self.table[Mark.OVER]
        plot[-3:, (lows < -1e-9) & (not self.scale.decibels)] = self.table[Mark.UNDER]
        plot[:, broken[0]], plot[:, broken[1]] = self.table[Mark.INF], self.table[Mark.NAN]
        return pixels

    def _plot(self, values: NDArray[Any], cut: Cut) -> None:
        """Sets the values to plot, with a scale that fits them unless the pane sets its own."""
        pane, info = self.job.pane, self.job.info._replace(shape=values.shape)
        stats = stats_of(info, measure_array(values))
        # The peaks of blocks would give a false histogram.
        subsample = None if cut.exact else self.shown.subsample
        self.shown = PaneValues(values.reshape(cut.shape), cut, subsample, stats)
        self._values = values.reshape(-1).astype(np.float64)
        low, high = (0.0, 1.0) if math.isnan(stats.min) else (stats.min, stats.max)
        if self.job.view == BARS or (self.job.view == TOP and low > 0) or low == high:
            low, high = min(low, 0), max(high, 0)
        scale = Scale(low, high if high > low else 1)
        if pane.limits or pane.log or pane.decibels:
            scale = choose_scale(replace(pane, gamma=1.0), stats, np.empty(0))
        self.choose_colours(scale, "ink")

    def _label_heights(self) -> None:
        scale, y = self.scale, self.layout.y
        count = max((y.high - y.low) / (_TICK_SPACING * self.screen.ratio), 1)
        if scale.log:
            top = math.floor(math.log10(scale.reach))
            powers = [10.0 ** (top - n) for n in range(round(math.log10(LOG_RANGE)))]
            values = [0.0, *powers, *(-each for each in powers)]
            shares = scale.shares(np.array(values))
        else:
            span = scale.high / 2 - scale.low / 2
            values = ticks(scale.low, scale.high, max(span / count * 2, 1e-300, scale.reach * 1e-7))
            shares = (np.array(values) / 2 - scale.low / 2) / span
        self._ticks = [(s, v) for s, v in zip(shares, values, strict=True) if -1e-9 < s < 1 + 1e-9]
        self.labels += [
            Label("row", self.layout.x.low, y.high - share * (y.high - y.low), f"{value:.8g}")
            for share, value in self._ticks
        ]


class ScalarChart(LineChart):
    """Draws a scalar's history as a line over steps, with its value in large text."""

    zoom_crops = False

    def prepare(self) -> None:
        self.take_values()
        x, y, info = self.layout.x, self.layout.y, self.job.info
        value = np.asarray(self.shown.values).ravel()[0]
        points = np.array(self.job.trace or [(info.step, value)], np.float64)
        self._steps, cut = points[:, 0], self.shown.cut
        self._plot(points[:, 1], cut._replace(columns=cut.columns._replace(stop=len(points))))
        first, last = self._steps[0], max(self._steps[-1], self._steps[0] + 1)
        per_step = (x.high - x.low - 2) / (last - first)
        self._xs = x.low + 1 + (self._steps - first) * per_step
        self._label_heights()
        least = max(_STEP_SPACING * self.screen.ratio / per_step, 1)
        for step in ticks(first, last - least / 3, least) if len(points) > 1 else ():
            self.labels.append(
                Label("column", x.low + (step - first) * per_step, y.low, f"{step:,.0f}")
            )
        middle = y.low + 28 * self.screen.ratio if len(points) > 1 else (y.low + y.high) / 2
        self.labels.append(Label("large", (x.low + x.high) / 2, middle, str(value)))
        if len(points) > 1:
            self.notes.append("only the sampled passes are plotted")

    def point_at(self, x: float, y: float) -> Hover | None:
        nearest = int(np.abs(self._xs - x).argmin())
        value, step = self._values[nearest], self._steps[nearest]
        # Statistics do not record an Inf's sign, so a point taken from them is +Inf for either.
        text = "±inf" if value == math.inf else f"{value:.7g}"
        return Hover(f"at {step:,.0f}", text, note="", tile=())


class TopValues(LineChart):
    """Draws the largest values as labelled horizontal bars, largest first."""

    zoom_crops = False

    def prepare(self) -> None:
        self.take_values()
        samples, ratio = self.layout.shown.samples, self.screen.ratio
        self._plot(np.asarray(self.shown.sample(samples)), self.shown.cut._replace(samples=samples))
        self._pitch, self._top = _RANK_HEIGHT * ratio, 10 * ratio
        count = int((self.screen.height - self._top) // self._pitch)
        count = min(max(count, 1), _MOST_RANKS, len(self._values))
        best = np.sort(np.argpartition(self._values, -count)[-count:])
        keys = np.nan_to_num(self._values[best], nan=np.inf, posinf=np.inf, neginf=-np.inf)
        self._best = best[np.argsort(-keys, kind="stable")].tolist()
        left = min(_NAME_WIDTH * ratio, 0.35 * self.screen.width)
        width = max(self.screen.width - left - _VALUE_WIDTH * ratio, 1)
        shares = self.scale.shares(self._values[self._best]).clip(0, 1)
        if self.shown.stats.min < 0 and (least := np.nanmin(shares, initial=1)) < 1:
            # Zero means nothing to a logit, so bars begin just short of the least one shown.
            shares = 0.05 + 0.95 * (shares - least) / (1 - least)
        self._left, self._ends = left, left + width * np.nan_to_num(shares, nan=1)

        wording = self.wording(self.plan.column_axis)
        names = wording(self._best) if wording else list(map(str, self._best))
        for rank, (index, name, end) in enumerate(zip(self._best, names, self._ends, strict=True)):
            y, text = self._top + (rank + 0.5) * self._pitch, f"{self._values[index]:.4g}"
            right = end + (len(text) * _LETTER + 12) * ratio
            name = legible(name, max(int(left / ratio / _LETTER) - 2, 2))
            self.labels += [Label("row", left, y, name), Label("row", right, y, text)]
        self.slice += f" top {count} of {len(self._values):,}"

    def point_at(self, x: float, y: float) -> Hover | None:
        if not 0 <= (rank := int((y - self._top) // self._pitch)) < len(self._best):
            return None
        index = self.form.index(self.layout.shown.samples.start, 0, 0, self._best[rank])
        return self.hover_of(
            Hit(0, np.asarray(self.shown.values).flat[self._best[rank]], index, index)
        )

    def paint(self, painter: Painter, shrink: float = 1.0) -> NDArray[np.uint8]:
        pixels = blank_image(self.screen, shrink)
        for rank, (index, end) in enumerate(zip(self._best, self._ends, strict=True)):
            top, bottom = (
                round((self._top + (rank + s) * self._pitch) * shrink) for s in (0.15, 0.85)
            )
            left, right = round(self._left * shrink), round(end * shrink)
            value = self._values[index]
            entry = Mark.NAN if math.isnan(value) else Mark.INF if math.isinf(value) else 0
            pixels[top:bottom, left : max(right, left + 1)] = self.table[entry]
        return pixels


def _columns(xs: Floats, values: Floats, edges: Floats) -> tuple[Floats, Floats]:
    """Returns the least and greatest value between each two edges, or NaN where there is none."""
    at = np.searchsorted(xs, edges)
    lows, highs = np.full((2, len(edges) - 1), np.nan)
    if (filled := at[1:] > at[:-1]).any():
        seen, starts = values[: at[-1]], at[:-1][filled]
        lows[filled], highs[filled] = np.fmin.reduceat(seen, starts), np.fmax.reduceat(seen, starts)
    return lows, highs


def _flagged(xs: Floats, flags: NDArray[np.bool_], edges: Floats) -> NDArray[np.bool_]:
    """Returns whether each pixel column contains a flagged point."""
    return np.diff(np.searchsorted(xs[flags], edges)) > 0


def _bars(xs: Floats, values: Floats, edges: Floats, half_width: float) -> Floats:
    """Returns the value of the bar that covers each pixel column, or NaN between bars."""
    middles = edges[:-1] + 0.5
    nearest = np.searchsorted(xs, middles - half_width).clip(max=len(xs) - 1)
    return np.where(np.abs(xs[nearest] - middles) <= half_width, values[nearest], np.nan)


def _mixed(under: NDArray[np.uint8], over: NDArray[np.uint8], share: Any) -> NDArray[np.uint8]:
    return np.asarray(under + (over.astype(np.float32) - under) * share + 0.5, np.uint8)
