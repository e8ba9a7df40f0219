"""Where each element of a tensor falls on a screen."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from actiscope.core import mosaic
from actiscope.core.form import TILES, Cut, Form, Span
from actiscope.core.mosaic import Level, Levels, Order, Spacing
from actiscope.core.pixel_axis import Axis
from actiscope.core.view import Pane, Screen

# All in CSS pixels.
_MARGIN_LEFT, _MARGIN_TOP, _MARGIN_END = 40, 20, 8
_CHART_MARGIN, WORD_MARGIN = 56, 76
_STRETCHED_CELL = 56  # a matrix fills the screen, but a cell is not stretched past this
_LARGEST_CELL = 96  # zoom stops here
_WIDEST_TILE = 4  # a thinner tile than 4:1 is stretched
_TABLE_SIDE, _LARGEST_KERNEL = 16, 7  # tiles; cells
ENVELOPE_GAP, ENVELOPE_HEIGHT = 18, 40  # under spectrograms; the gap holds the times


@dataclass(frozen=True)
class Layout:
    x: Axis
    y: Axis
    shown: Cut  # all that the pane shows when fitted
    levels: Levels  # of the tile axes that have not been opened
    labelled: int | None  # the level that has room for a label above every box
    most_zoom: float
    order: Order | None = None
    plane: tuple[int, int] = (0, 1)  # where several planes make a tile: which one, of how many

    @functools.cached_property
    def places(self) -> NDArray[np.int32]:
        """The tile at each place, by line and then across; -1 in a hole."""
        places = mosaic.places(self.levels, self.shown.tiles.start, self.order)
        plane, planes = self.plane
        return np.where(places < 0, -1, places * planes + plane) if planes != 1 else places

    def aspect(self, form: Form) -> float:
        """Width over height, at which cells would be square and nothing left bare."""
        if form.stacked or form.chart:
            return (self.x.high - self.x.low) / (self.y.high - self.y.low)
        return self.x.count * self.x.length / (self.y.count * self.y.length)

    def region(self, slack: float = 0.5) -> Cut:
        """What is in sight, with room to drag before the next pass arrives."""
        (across, columns), (down, rows) = self.x.in_sight(slack), self.y.in_sight(slack)
        seen = self.places[down.start : down.stop, across.start : across.stop]
        first = int(seen.min(where=seen >= 0, initial=self.shown.tiles.stop))
        tiles = Span(first, int(seen.max()) + 1).within(self.shown.tiles)
        return Cut(self.shown.samples, tiles, rows, columns)


def lay_out(form: Form, pane: Pane, screen: Screen) -> Layout:
    shown = form.select(pane.sample, pane.channel, within=pane.within)
    _, tiles, rows, columns = shown.shape
    closed = slice(len(pane.opened), None)
    counts, flows = form.tile_axes[closed] or (1,), form.flows[closed] or (TILES,)
    ratio = screen.ratio
    margin = WORD_MARGIN if form.worded[0] else _CHART_MARGIN if form.chart else _MARGIN_LEFT
    foot = WORD_MARGIN - 16 if form.worded[1] else _MARGIN_END
    left, top = round(margin * ratio), round(_MARGIN_TOP * ratio)
    width = max(screen.width - left - round(_MARGIN_END * ratio), 1)
    height = max(screen.height - top - round(foot * ratio), 1)

    levels: Levels = (Level(tiles, tiles, 1),)
    spacing = mosaic.spacings((1,), ratio)[-1]
    if form.stacked:
        height = max(height - round((ENVELOPE_GAP + ENVELOPE_HEIGHT) * ratio), 1)
        spacing = _spacing_for(levels, height / tiles, height / tiles, ratio)
        gap = spacing.gaps[0][1]
        fit_x, fit_y = width / columns, ((height + gap) / tiles - gap) / rows
    elif form.chart:
        fit_x, fit_y = width / columns, height
    elif not (form.tile_axes or form.square):
        fit_x, fit_y = _fit_matrix(rows, columns, width, height, ratio)
    else:
        levels, spacing, fit_x, fit_y = _fit_grid(
            counts, flows, rows, columns, width, height, ratio
        )

    # The finer direction zooms first, until the cells are square.
    finest = fit_x if form.chart else min(fit_x, fit_y)
    cell_x = _crisp(max(fit_x, finest * pane.zoom), columns)
    cell_y = _crisp(max(fit_y, finest * pane.zoom), rows)
    if form.stacked or form.chart:
        # Seconds and hertz have no common scale, so both directions zoom alike.
        cell_x, cell_y = fit_x * pane.zoom, fit_y * (1 if form.chart else pane.zoom)
    elif tiles > 1 and pane.zoom > 1:
        spacing = _spacing_for(levels, cell_x * columns, cell_y * rows, ratio)
    x = _axis(levels, spacing, 0, columns, cell_x, left, left + width)
    y = _axis(levels, spacing, 1, rows, cell_y, top, top + height)
    return Layout(
        _place(x, pane.centre[0]),
        _place(replace(y, reversed=pane.rows_up or form.stacked), pane.centre[1]),
        shown,
        levels,
        labelled=spacing.labelled if tiles > 1 else None,
        most_zoom=max(_LARGEST_CELL * ratio / finest, 2),
    )


def _axis(
    levels: Levels, spacing: Spacing, side: int, length: int, cell: float, low: int, high: int
) -> Axis:
    """`side` is 0 for across and 1 for down."""
    gaps = [gap[side] for gap in spacing.gaps]
    boxes = tuple(
        (mosaic.tiles_within(levels[depth:])[side], float(gaps[depth - 1] - gaps[depth]))
        for depth in range(1, len(levels))
    )
    count = mosaic.tiles_within(levels)[side]
    return Axis(count, length, cell, gaps[-1], 0, low, high, boxes=boxes)


def _fit_matrix(
    rows: int, columns: int, width: float, height: float, ratio: float
) -> tuple[float, float]:
    cell_x, cell_y = (min(cell, _LARGEST_CELL * ratio) for cell in (width / columns, height / rows))
    stretch = _STRETCHED_CELL * ratio
    return min(cell_x, max(cell_y, stretch)), min(cell_y, max(cell_x, stretch))


@functools.lru_cache(maxsize=64)
def _fit_grid(
    counts: tuple[int, ...],
    flows: tuple[str, ...],
    rows: int,
    columns: int,
    width: int,
    height: int,
    ratio: float,
) -> tuple[Levels, Spacing, float, float]:
    """The outermost boxes are wrapped so as to make the tiles largest."""
    aspect = min(max(columns / rows, 1 / _WIDEST_TILE), _WIDEST_TILE)
    outer, *inner = mosaic.levels_of(counts, flows)
    across = np.array([outer.across])
    if flows[0] == TILES:
        # The best choice lies near the square root; the bound keeps a million tiles cheap.
        across = np.arange(1, min(outer.count, 64 * math.isqrt(outer.count)) + 1)
    down = np.ceil(outer.count / across)
    wide, high = mosaic.tiles_within(inner)
    for spacing in mosaic.spacings(counts, ratio):
        (gap_x, gap_y), (in_x, in_y) = spacing.gaps[0], mosaic.gaps_within(inner, spacing.gaps[1:])
        widths = np.minimum(
            ((width + gap_x) / across - gap_x - in_x) / wide,
            ((height + gap_y) / down - gap_y - in_y) / high * aspect,
        )
        # Of the nearly best, take the fullest grid: 4 × 4 rather than 5 × 4 with holes.
        near = widths >= widths.max() - 0.1 * abs(widths.max())
        best = int(np.lexsort((-widths, across * down, ~near))[0])
        levels = (Level(outer.count, int(down[best]), int(across[best])), *inner)
        tile_width = float(widths[best])
        if mosaic.suits(spacing, levels, tile_width, tile_width / aspect):
            break
    is_table = flows == (TILES, TILES) and min(counts) >= _TABLE_SIDE
    if is_table and max(rows, columns) <= _LARGEST_KERNEL and spacing.labelled != 1:
        # A convolution's kernels read best as what they are: a table of outputs by inputs.
        cell_x, cell_y = _fit_matrix(counts[0] * rows, counts[1] * columns, width, height, ratio)
        flat = (Level(math.prod(counts), *counts),)
        spacing = _spacing_for(flat, cell_x * columns, cell_y * rows, ratio, labels=False)
        (gap_x, gap_y), levels = spacing.gaps[0], _as_table(counts)
        spacing = Spacing(spacing.gaps * 2, None, (0, 0))
        return levels, spacing, cell_x - gap_x / columns, cell_y - gap_y / rows
    return levels, spacing, tile_width / columns, tile_width / aspect / rows


def _as_table(counts: tuple[int, ...]) -> Levels:
    return Level(counts[0], counts[0], 1), Level(counts[1], 1, counts[1])


def _spacing_for(
    levels: Levels, width: float, height: float, ratio: float, labels: bool = True
) -> Spacing:
    among = mosaic.spacings(tuple(level.count for level in levels), ratio, labels)
    return next(each for each in among if mosaic.suits(each, levels, width, height))


def _crisp(cell: float, length: int) -> float:
    """Shrink a little, so that cells, or at least tiles, are all the same number of pixels."""
    if cell >= 8:
        return math.floor(cell)
    tile = cell * length
    return math.floor(tile + 1e-9) / length if tile >= 8 else cell


def _place(axis: Axis, centre: float) -> Axis:
    """Centre a picture that fits; keep a larger one from leaving an edge bare."""
    middle, extent = (axis.low + axis.high) / 2, axis.extent
    if extent <= axis.high - axis.low:
        return replace(axis, origin=math.floor(middle - extent / 2))
    origin = round(middle - centre * extent)
    return replace(axis, origin=min(max(origin, axis.high - extent), axis.low))
