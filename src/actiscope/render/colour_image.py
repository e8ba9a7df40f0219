"""This module draws RGB images, from a tensor's three channels or its principal components."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import Span
from actiscope.core.scale import Scale
from actiscope.core.stats import measure_array, stats_of
from actiscope.render.pane import PaneDrawing, PaneValues, find_element
from actiscope.render.pane_messages import Hover
from actiscope.render.picture import Mark, Painter

_SPREADS = 2.5  # a component's colour ends this many standard deviations from its mean
_LARGEST_SOLVE = 1024  # a larger problem is solved on at most this many evenly spaced positions


class ColourImage(PaneDrawing):
    """Draws three channels as the red, green and blue of one image."""

    def prepare(self) -> None:
        self.take_values()
        stats, pane = self.shown.stats, self.job.pane
        low, high = (0.0, 1.0) if math.isnan(stats.min) else (stats.min, stats.max)
        if stats.dtype == "uint8":
            low, high = 0, 255
        elif low == high or (low >= 0 and 0.5 < high <= 1):
            low, high = min(low, 0), max(high, 1)
        self.finish(Scale(*(pane.limits or (low, high)), gamma=pane.gamma), "as RGB")

    def finish(self, scale: Scale, how: str) -> None:
        self.choose_colours(scale, "one of three")
        self.slice += f" {how}"
        self.label_axes()

    def point_at(self, x: float, y: float) -> Hover | None:
        shown = self.shown
        form = replace(self.plan.form, tile_axes=(*self.plan.form.tile_axes[:-1], 3))
        layouts = (replace(self.layout, plane=(plane, 3)) for plane in range(3))
        hits = [find_element(shown.values, shown.cut, form, each, x, y) for each in layouts]
        if (red := hits[0]) is None:
            return None
        hover = self.hover_of(red._replace(tile=red.tile // 3), self.plan.tile_axes[-1])
        if red.value is not None:
            hover.value = "  ".join(str(hit.value) for hit in hits if hit)
        return hover

    def paint(self, painter: Painter, shrink: float = 1.0) -> NDArray[np.uint8]:
        layouts = (replace(self.layout, plane=(plane, 3)) for plane in range(3))
        planes = [self.paint_with(painter, layout, shrink) for layout in layouts]
        pixels = np.dstack([*(each[..., n] for n, each in enumerate(planes)), planes[0][..., 3]])
        for mark, count in ((Mark.INF, self.shown.stats.inf), (Mark.NAN, self.shown.stats.nan)):
            for plane in planes if count else ():
                pixels[(plane == self.table[mark]).all(axis=-1)] = self.table[mark]
        return pixels


class Components(ColourImage):
    """Draws the top three principal components of a sample's channels as red, green and blue."""

    zoom_crops = False

    def prepare(self) -> None:
        self.take_values()
        job, samples = self.job, self.layout.shown.samples
        scores, share = self.once(lambda: components(np.asarray(self.shown.sample(samples))))
        info = job.info._replace(shape=scores.shape, dtype="float32")
        cut = self.shown.cut._replace(samples=samples, tiles=Span(0, 3))
        self.shown = PaneValues(scores[None], cut, None, stats_of(info, measure_array(scores)))
        self.notes.append(
            f"the components explain {share:.0%} of the variance; units are standard deviations"
        )
        scale = Scale(*(job.pane.limits or (-_SPREADS, _SPREADS)), gamma=job.pane.gamma)
        self.finish(scale, "top three principal components")


def components(planes: NDArray[Any]) -> tuple[NDArray[np.float32], float]:
    """Returns the top three principal components of `planes`, and their share of the variance.

    Each component is a plane of standardised scores, with NaN wherever an input is not finite.
    """
    points = planes.reshape(len(planes), -1).T.astype(np.float64)
    sound = np.isfinite(points).all(axis=1)
    scores, share = np.zeros((len(points), 3), np.float32), 0.0
    scores[~sound] = np.nan
    points = points[sound] / (np.abs(points[sound]).max(initial=0) or 1)
    points -= points.mean(axis=0) if len(points) else 0
    if total := np.square(points).sum():
        if len(planes) <= min(len(points), _LARGEST_SOLVE):
            loadings = np.linalg.eigh(points.T @ points)[1][:, :-4:-1]
        else:
            some = points[:: math.ceil(len(points) / _LARGEST_SOLVE)]
            loadings = np.linalg.qr(some.T @ np.linalg.eigh(some @ some.T)[1][:, :-4:-1])[0]
        found = points @ loadings
        squares = np.square(found).sum(axis=0)
        # An eigenvector's sign is arbitrary, so fix it by skew or the colours would flicker.
        # A component that is only rounding noise is zeroed.
        signs = np.where((found**3).sum(axis=0) < 0, -1, 1) * (squares > 1e-12 * total)
        scores[sound, : found.shape[1]] = found * signs / (found.std(axis=0) + 1e-300)
        share = float(squares.sum() / total)
    return np.ascontiguousarray(scores.T).reshape(3, *planes.shape[1:]), share
