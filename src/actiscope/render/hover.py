"""The element under the pointer, in its own dtype, and its row and column."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import Cut, Form, Span
from actiscope.core.layout import Layout
from actiscope.render.picture import pixel_table, planes_of, real_values
from actiscope.ring.rings import Values

_PROFILE_POINTS = 80


class Hit(NamedTuple):
    tile: int
    value: Any = None  # None: it was not kept
    first: tuple[int, ...] = ()  # in the axes of the form: what the kept cell stands for
    last: tuple[int, ...] = ()
    note: str = ""
    cell: tuple[int, ...] = ()  # among those kept


def find(values: Values, cut: Cut, form: Form, layout: Layout, x: float, y: float) -> Hit | None:
    """The element that gives the pixel its colour."""
    ((across, left, right),) = pixel_table(layout.x, cut.columns, np.array([math.floor(x)]))
    ((down, top, bottom),) = pixel_table(layout.y, cut.rows, np.array([math.floor(y)]))
    if across < 0 or down < 0 or (tile := int(layout.places[down, across])) < 0:
        return None
    if left == right or top == bottom or not cut.tiles.start <= tile < cut.tiles.stop:
        return Hit(tile)

    lines, rows = np.divmod(np.arange(top, bottom)[:, None], cut.rows.length)
    places, columns = np.divmod(np.arange(left, right), cut.columns.length)
    planes = planes_of(layout.places[lines, places], cut.tiles)
    cells = [each[planes >= 0] for each in np.broadcast_arrays(planes, rows, columns)]
    number = layout.shown.samples.start
    sample = values[number - cut.samples.start]
    block = sample.take(np.ravel_multi_index(cells, sample.shape))

    # As in the painters: NaN wins, then magnitude, then the negative one.
    real = real_values(block).astype(np.float64)
    peak = np.lexsort((np.signbit(real), np.abs(real)))[-1]
    cell = tuple(int(each[peak]) for each in cells)
    spans = [_source(span, at) for span, at in zip(cut[1:], cell, strict=True)]
    first = form.index(number, *(span.start for span in spans))
    last = form.index(number, *(span.stop - 1 for span in spans))
    count = math.prod(span.length for span in spans)
    if count > 1:
        note = f"largest of these {count:,}"
    else:
        note = f"largest of {len(block):,} here" if len(block) > 1 else ""
    return Hit(spans[0].start, block[peak], first, last, note, cell)


def profiles(sample: Values, cell: tuple[int, ...], names: tuple[str, str]) -> list[dict[str, Any]]:
    """Along the cell's row and down its column, as Profile in js/src/protocol.ts."""
    (plane, row, column), (_, rows, columns) = cell, sample.shape
    along = sample[plane].take(row * columns + np.arange(columns))
    down = sample[plane].take(np.arange(rows) * columns + column)
    lines = ((names[0], along, column), (names[1], down, row))
    return [_profile(*each) for each in lines if len(each[1]) > 1]


def _profile(name: str, line: NDArray[Any], at: int) -> dict[str, Any]:
    line = real_values(line).astype(np.float64)
    starts = np.unique(np.arange(_PROFILE_POINTS) * len(line) // _PROFILE_POINTS)
    lows, highs = (
        [
            float(f"{value:.4g}") if abs(value) < 1e308 else None
            for value in fold.reduceat(line, starts)
        ]
        for fold in (np.minimum, np.maximum)
    )
    return {"name": name, "lows": lows, "highs": highs, "at": round((at + 0.5) / len(line), 4)}


def _source(span: Span, cell: int) -> Span:
    start = span.start + cell * span.step
    return Span(start, min(start + span.step, span.stop))
