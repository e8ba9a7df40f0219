"""This module places the indices and words that label a picture's tiles, rows and columns."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from actiscope.core.form import Form
from actiscope.core.layout import Layout, PixelAxis, tiles_within

# In CSS pixels.
_ROW_SPACING, _COLUMN_SPACING, _LINE_HEIGHT, _DIGIT_WIDTH = 22, 44, 13, 7
_WORD_SPACING, _LONGEST_WORD = 9, 12
_SPARSEST = 4  # if fewer than one word in this many would fit, none is drawn

# A function that returns the words for some indices of an axis.
Wording = Callable[[Sequence[int]], Sequence[str]]


class Label(NamedTuple):
    """A label is a piece of text at a point, in device pixels.

    `role` says which way the text extends from the point. "tile": up and right. "row": left.
    "column": up. "below": down. "foot": down, turned on its side. "light" and "dark": centred, in
    that colour. "large": centred.
    """

    role: Literal["tile", "row", "column", "below", "foot", "light", "dark", "large"]
    x: float
    y: float
    text: str


def labels_for(
    form: Form,
    layout: Layout,
    ratio: float,
    rows: Wording | None = None,
    columns: Wording | None = None,
    tile_name: str = "",
) -> list[Label]:
    x, y = layout.x, layout.y
    left, top = max(x.origin, x.low), max(y.origin, y.low)
    down: list[tuple[float, str]] = []
    across: list[tuple[float, str]] = []
    labels: list[Label] = []
    if layout.labelled is not None:
        labels += _box_labels(form, layout, layout.labelled, ratio, tile_name)
    elif layout.shown.tiles.length == 1:
        down = [(at, str(row)) for at, row in _element_ticks(y, _ROW_SPACING * ratio)]
        across = [(at, str(column)) for at, column in _element_ticks(x, _COLUMN_SPACING * ratio)]
        down, across = down if form.row_axes else [], across if form.column_axes else []
    else:
        down, across = _tile_ticks(form, layout, ratio)
    if rows is not None and (words := _words(y, rows, ratio)):
        down = words
    if columns is not None:
        foot = min(y.origin + y.extent, y.high)
        words = _words(x, columns, ratio)
        # Single characters fit upright, and are hard to read on their side.
        are_long = any(len(text) > 1 for _, text in words)
        labels += [Label("foot" if are_long else "below", at, foot, text) for at, text in words]
    return [
        *labels,
        *(Label("row", left, at, text) for at, text in down),
        *(
            Label("column", at, top, text)
            for at, text in across
            if at + (len(text) / 2 - 1) * _DIGIT_WIDTH * ratio <= x.high
        ),
    ]


def legible(word: str, longest: int = _LONGEST_WORD) -> str:
    """Return `word` on one line, shortened to `longest` characters, and never blank."""
    word = word.replace("\n", "\\n").replace("\t", "\\t").strip() or "·"
    return word if len(word) <= longest else word[: longest - 1] + "…"


def ticks(first: float, last: float, at_least: float) -> list[float]:
    """Return round numbers from `first` to `last` that are at least `at_least` apart."""
    power = 10.0 ** math.floor(math.log10(at_least))
    step = next(digit * power for digit in (1, 2, 5, 10, 20) if digit * power >= at_least)
    return [number * step for number in range(math.ceil(first / step), math.floor(last / step) + 1)]


def _tile_name(form: Form, tile: int, inner_levels: int = 0) -> str:
    index = form.tile_index(tile)
    return ",".join(map(str, index[: len(index) - inner_levels]))


def _box_labels(form: Form, layout: Layout, level: int, ratio: float, name: str) -> Iterator[Label]:
    x, y, inner = layout.x, layout.y, layout.levels[level + 1 :]
    (wide, high), room = tiles_within(inner), _LINE_HEIGHT * ratio
    lines, places = (
        range(tiles.start // step * step, tiles.stop, step)
        for tiles, step in ((y.in_sight()[0], high), (x.in_sight()[0], wide))
    )
    has_room = wide * x.pitch > (len(name) + 5) * _DIGIT_WIDTH * ratio
    prefix = f"{name} " if name and has_room and len(form.tile_axes) - len(inner) == 1 else ""
    # The label of a box that is partly off screen stays at the edge.
    down = [(n, max(y.pixel(n), y.low), y.pixel(n + high - 1, y.length)) for n in lines]
    across = [(n, max(x.pixel(n), x.low), x.pixel(n + wide - 1, x.length)) for n in places]
    for (line, top, bottom), (place, left, right) in itertools.product(down, across):
        tile = int(layout.places[line, place])
        if tile >= 0 and right - left > 1.5 * room and bottom > top and left + room < x.high:
            yield Label("tile", left, top, prefix + _tile_name(form, tile, len(inner)))


def _tile_ticks(
    form: Form, layout: Layout, ratio: float
) -> tuple[list[tuple[float, str]], list[tuple[float, str]]]:
    """Return the row and column ticks for tiles that are too small to label one by one.

    The index of an outermost box is its row's tick plus its column's.
    """
    outer, *inner = layout.levels
    table = len(inner) == 1 and outer.across == inner[0].down == 1
    wide, high = (1, 1) if table else tiles_within(inner)
    down = [
        (at, _tile_name(form, int(layout.places[line * high, 0]), len(inner)))
        for at, line in _box_ticks(layout.y, high, _ROW_SPACING * ratio)
    ]
    across = _box_ticks(layout.x, wide, _COLUMN_SPACING * ratio)
    if table or outer.down == 1:
        depth = len(form.tile_axes) - (1 if table else len(layout.levels))
        named = ((at, int(layout.places[0, place * wide])) for at, place in across)
        return down if table else [], [(at, str(form.tile_index(t)[depth])) for at, t in named]
    return down, [] if layout.order or outer.across == 1 else [
        (at, f"+{place}") for at, place in across
    ]


def _words(axis: PixelAxis, wording: Wording, ratio: float) -> list[tuple[float, str]]:
    """Return the position and text of as many words as fit along the axis, in every tile."""
    spacing = _WORD_SPACING * ratio
    if axis.length * axis.cell < min(3, axis.length) * spacing or _SPARSEST * axis.cell < spacing:
        return []
    tiles, elements = axis.in_sight()
    step = math.ceil(spacing / axis.cell)
    indices = range(-(-elements.start // step) * step, elements.stop, step)
    placed = [
        (at, index)
        for tile, index in itertools.product(range(*tiles[:2]), indices)
        if axis.low <= (at := axis.centre_of(tile, index)) <= axis.high
    ]
    words = wording([index for _, index in placed])
    return [(at, legible(word)) for (at, _), word in zip(placed, words, strict=True)]


def _element_ticks(axis: PixelAxis, spacing: float) -> Iterator[tuple[float, int]]:
    for index in _round_numbers(*axis.in_sight()[1][:2], spacing / axis.cell):
        if axis.low <= (at := axis.centre_of(0, index)) <= axis.high:
            yield at, index


def _box_ticks(axis: PixelAxis, tiles: int, spacing: float) -> Iterator[tuple[float, int]]:
    start, stop, _ = axis.in_sight()[0]
    for box in _round_numbers(start // tiles, -(-stop // tiles), spacing / (tiles * axis.pitch)):
        at = (axis.pixel(box * tiles) + axis.pixel((box + 1) * tiles - 1, axis.length)) / 2
        if axis.low <= at <= axis.high:
            yield at, box


def _round_numbers(start: int, stop: int, at_least: float) -> list[int]:
    return [round(tick) for tick in ticks(start, stop - 1, max(at_least, 1))]
