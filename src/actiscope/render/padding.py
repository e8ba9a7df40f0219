"""Greying elements: the tokens that are padding, and what a followed element does not reach."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core import axes
from actiscope.core.layout import Layout
from actiscope.core.pixel_axis import Axis
from actiscope.core.plan import Plan
from actiscope.render.palette import Mark

Flags = NDArray[np.bool_]


class Real(NamedTuple):
    """Of the sample on show. Each is False for padding."""

    rows: Flags
    columns: Flags


def real_cells(plan: Plan, real: Flags, sample: int) -> Real | None:
    """None if the mask does not fit the plan's axes, or nothing in sight is padding."""
    batch = axes.find(plan.names, axes.BATCH)
    if batch is None or batch != plan.sample_axis or plan.lengths[batch] != len(real):
        return None
    own = real[sample]
    rows, columns = (
        own
        if axis is not None and plan.names[axis] in axes.TOKEN and plan.lengths[axis] == len(own)
        else np.ones(1 if axis is None else plan.lengths[axis], bool)
        for axis in (plan.row_axis, plan.column_axis)
    )
    return None if rows.all() and columns.all() else Real(rows, columns)


def grey(
    pixels: NDArray[np.uint8],
    real: Real,
    layout: Layout,
    size: tuple[int, int],
    table: NDArray[np.uint8],
) -> NDArray[np.uint8]:
    """A pixel that shows any real element is left, and so are NaN and Inf."""
    (height, width), (across, down) = pixels.shape[:2], size
    lines, padded_rows = _along(layout.y.scaled(height / down), real.rows, height)
    places, padded_columns = _along(layout.x.scaled(width / across), real.columns, width)
    tiles = np.pad(layout.places >= 0, (0, 1))[lines[:, None], places]
    return greyed(pixels, (padded_rows[:, None] | padded_columns) & tiles, table)


def greyed(pixels: NDArray[np.uint8], chosen: Flags, table: NDArray[np.uint8]) -> NDArray[np.uint8]:
    is_marked = np.isin(
        pixels.view(np.uint32)[..., 0], table[Mark.NAN : Mark.INF + 1].view(np.uint32)
    )
    chosen, result = chosen & ~is_marked, pixels.copy()
    result[chosen, :3] = 104 + (pixels[chosen, :3].sum(axis=1, keepdims=True) >> 4)
    return result


def _along(axis: Axis, real: Flags, pixels: int) -> tuple[NDArray[np.int64], Flags]:
    """Each pixel's tile, or -1; and whether all that it shows is padding."""
    start, stop = axis.blocks(np.arange(pixels))
    before = np.concatenate([[0], np.cumsum(real)])
    counts = [cell // len(real) * before[-1] + before[cell % len(real)] for cell in (start, stop)]
    return np.where(stop > start, start // len(real), -1), counts[0] == counts[1]
