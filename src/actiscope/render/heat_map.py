"""This module draws the views that give each element a colour.

HeatMap is the plain view, Overlay blends it with the model's input image, and TokenText puts the
colours behind tokens. Padding tokens are greyed, and so are the elements that have no connection
to an element being followed in a trace.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from actiscope.core.form import (
    BATCH,
    CHANNEL,
    TOKEN,
    Names,
    Span,
    find_axis,
    form_of,
    guess_by_shape,
    is_numbered,
)
from actiscope.core.labels import Label
from actiscope.core.layout import Layout, PixelAxis
from actiscope.core.plan import Plan
from actiscope.core.scale import Scale, choose_scale, to_decibels
from actiscope.core.snapshot import RingSlotRef
from actiscope.core.view import MAGNITUDE, PARTS, PHASE
from actiscope.render.pane import (
    PaneDrawing,
    exact_values,
    find_element,
    profiles,
    spread,
    values_to_colour,
)
from actiscope.render.pane_messages import Hover
from actiscope.render.picture import (
    Mark,
    Painter,
    colour_table,
    colours_of,
    hex_of,
    inks_on,
    prepare,
    real_values,
)

Flags = NDArray[np.bool_]

_FAINT = 4  # a sample gets its own scale if the shared one reaches this many times as far
_PI = float(np.float32(math.pi))  # float32's pi, which is slightly above the true value
_DIGIT_WIDTH, _LINE_HEIGHT = 6, 14  # CSS pixels
_MOST_NUMBERS, _MOST_TOKENS = 700, 2048


class PaddingMask(NamedTuple):
    """A padding mask says which rows and columns of the displayed sample are not padding (True)."""

    rows: Flags
    columns: Flags


def padding_mask_of(plan: Plan, token_mask: Flags, sample: int) -> PaddingMask | None:
    """Returns a sample's padding mask, from the batch × tokens `token_mask`.

    Returns None if `token_mask` does not fit the plan's axes, or no row or column is padding.
    """
    batch = find_axis(plan.names, BATCH)
    if batch is None or batch != plan.sample_axis or plan.lengths[batch] != len(token_mask):
        return None
    own = token_mask[sample]
    rows, columns = (
        own
        if axis is not None and plan.names[axis] in TOKEN and plan.lengths[axis] == len(own)
        else np.ones(1 if axis is None else plan.lengths[axis], bool)
        for axis in (plan.row_axis, plan.column_axis)
    )
    return None if rows.all() and columns.all() else PaddingMask(rows, columns)


def grey_padding(
    pixels: NDArray[np.uint8],
    mask: PaddingMask,
    layout: Layout,
    size: tuple[int, int],
    table: NDArray[np.uint8],
) -> NDArray[np.uint8]:
    """Greys the pixels that show only padding. NaN and Inf keep their colours."""
    (height, width), (across, down) = pixels.shape[:2], size
    lines, padded_rows = _padding_along(layout.y.scaled(height / down), mask.rows, height)
    places, padded_columns = _padding_along(layout.x.scaled(width / across), mask.columns, width)
    tiles = np.pad(layout.places >= 0, (0, 1))[lines[:, None], places]
    return greyed(pixels, (padded_rows[:, None] | padded_columns) & tiles, table)


def greyed(pixels: NDArray[np.uint8], chosen: Flags, table: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Returns a copy of `pixels` with the chosen ones greyed, except those of NaN and Inf."""
    is_marked = np.isin(
        pixels.view(np.uint32)[..., 0], table[Mark.NAN : Mark.INF + 1].view(np.uint32)
    )
    chosen, result = chosen & ~is_marked, pixels.copy()
    result[chosen, :3] = 104 + (pixels[chosen, :3].sum(axis=1, keepdims=True) >> 4)
    return result


def _padding_along(axis: PixelAxis, mask: Flags, pixels: int) -> tuple[NDArray[np.int64], Flags]:
    """Returns each pixel's tile (-1 in a gap), and whether the pixel shows only padding."""
    start, stop = axis.blocks(np.arange(pixels))
    before = np.concatenate([[0], np.cumsum(mask)])
    counts = [cell // len(mask) * before[-1] + before[cell % len(mask)] for cell in (start, stop)]
    return np.where(stop > start, start // len(mask), -1), counts[0] == counts[1]


class HeatMap(PaneDrawing):
    """Draws each element as a coloured cell, with its value written in if the cell is large."""

    def prepare(self) -> None:
        self.take_values()
        self._order()
        if self.job.view == PHASE:
            self.choose_colours(Scale(-_PI, _PI), "cyclic")
        else:
            self.choose_colours()
        if self.job.view in (MAGNITUDE, *PARTS):
            self.slice = f"{self.job.view} of {self.slice}"
        self.label_axes()
        self._write_numbers()
        sample, token_mask = self.layout.shown.samples.start, self.job.token_mask
        self._padding = (
            None if token_mask is None else padding_mask_of(self.plan, token_mask, sample)
        )
        if self._padding is not None:
            self.notes.append("padding is grey")
        # A mask's std, or a complex part of it, does not say which elements it covers.
        self._highlight = None if self.plan.having("std") or self.plan.part else self.job.highlight
        if self._highlight is not None:
            self.notes.append("grey elements are not connected to the chosen one")

    def paint(self, painter: Painter, shrink: float = 1.0) -> NDArray[np.uint8]:
        pixels = super().paint(painter, shrink)
        if self._highlight is not None:
            return greyed(pixels, self._masked_pixels(self._highlight, painter, shrink), self.table)
        if self._padding is None:
            return pixels
        return grey_padding(pixels, self._padding, self.layout, self.screen[:2], self.table)

    def adjusted(self, scale: Scale) -> Scale:
        """Returns the scale that all samples share, or this sample's own if it would look blank.

        That is common for gradients.
        """
        shown, samples = self.shown, self.layout.shown.samples
        if self.form.samples > 1 and shown.cut.covers(self.form.whole._replace(samples=samples)):
            own = choose_scale(self.job.pane, shown.stats, spread(shown.sample(samples))[0])
            if _FAINT * own.reach <= scale.reach and self.job.view != PHASE:
                self.notes.append("this sample's values are small, so it has its own colour limits")
                return own
        return scale

    def point_at(self, x: float, y: float) -> Hover | None:
        shown, plan = self.shown, self.plan
        if (hit := find_element(shown.values, shown.cut, self.form, self.layout, x, y)) is None:
            return None
        hover = self.hover_of(hit)
        if hit.value is not None:
            if self.scale.decibels:
                level = f"{to_decibels(np.array(abs(complex(hit.value)))):.1f} dB"
                hover.note = ", ".join(filter(None, (level, hit.note)))
            across = _along(plan.names, plan.column_axis, "row")
            down = _along(plan.names, plan.row_axis, "column")
            sample = shown.sample(self.layout.shown.samples)
            hover.profiles = profiles(sample, hit.cell, (across, down))
        return hover

    def _masked_pixels(
        self, highlight: RingSlotRef, painter: Painter, shrink: float
    ) -> NDArray[np.bool_]:
        """Returns which pixels cover only zeros of the mask `highlight`.

        The mask is painted like any values, so a single nonzero element is never lost.
        """
        job = self.job._replace(values=highlight, subsample=None, reference=None)
        shown = values_to_colour(job, self.plan, self.ring, self.stats)
        table = np.full_like(self.table, 255)
        table[0] = 0
        flags = (np.asarray(shown.values) != 0).astype(np.float32)
        picture = prepare(
            flags, shown.cut, self.layout, self.screen[:2], Scale(0, 1), table, shrink
        )
        return np.asarray(painter.paint(picture)[..., 0] == 0)

    def _order(self) -> None:
        """Sorts the tiles by energy or by their count of zeros, if the pane asks for that."""
        order, opened, form = self.job.pane.order, len(self.job.pane.opened), self.form
        names = tuple(self.plan.names[axis] for axis in self.plan.tile_axes)[opened:]
        if order == "index" or not names:
            return
        cut = self.shown.cut
        if cut != form.whole._replace(samples=cut.samples):
            self.notes.append(f"too little of the tensor was kept to order by {order}")
            return
        level = find_axis(names, CHANNEL) or 0
        scores = self.once(lambda: _scores(real_values(np.asarray(self.shown.values)), order))
        scores = np.moveaxis(scores.reshape(form.tile_axes), opened + level, 0)
        totals = scores.reshape(len(scores), -1).sum(axis=1, dtype=np.float64)
        ranked = np.argsort(-np.nan_to_num(totals, nan=np.inf), kind="stable")
        self.layout = replace(self.layout, order=(level, ranked))
        self.notes.append(
            "largest sum of squares first" if order == "energy" else "most zeros first"
        )

    def _write_numbers(self) -> None:
        layout, cut, ratio = self.layout, self.shown.cut, self.screen.ratio
        letters = int(layout.x.cell / ratio / _DIGIT_WIDTH) - 1
        is_whole = self.shown.values.dtype.kind in "biu"
        has_room = letters >= (2 if is_whole else 6) and layout.y.cell >= _LINE_HEIGHT * ratio
        if not (has_room and cut.exact):
            return
        across, down = layout.x.centres_in_sight(), layout.y.centres_in_sight()
        if len(across) * len(down) > _MOST_NUMBERS:
            return
        cells = [
            (x, y, tile - cut.tiles.start, row - cut.rows.start, column - cut.columns.start)
            for line, row, y in down
            for place, column, x in across
            if layout.x.low + layout.x.cell / 3 < x < layout.x.high - layout.x.cell / 3
            for tile in [int(layout.places[line, place])]
            if _holds(cut.tiles, tile) and _holds(cut.rows, row) and _holds(cut.columns, column)
        ]
        if not cells:
            return
        sample = self.shown.sample(layout.shown.samples)
        values = sample.take(np.ravel_multi_index([*zip(*cells, strict=True)][2:], sample.shape))
        texts = [_short(value, letters) for value in real_values(values).tolist()]
        if max(map(len, texts)) <= letters + 1:
            inks = inks_on(colours_of(values, self.scale, self.table))
            written = zip(inks, cells, texts, strict=True)
            self.labels += [Label(ink, x, y, text) for ink, (x, y, *_), text in written]


class Overlay(HeatMap):
    """Draws heat maps blended with a greyscale copy of the model's input image.

    Each map is stretched over the whole image, whatever padding and strides did to its edges.
    """

    def prepare(self) -> None:
        super().prepare()
        self.notes.append("blended with the input image")

    def paint(self, painter: Painter, shrink: float = 1.0) -> NDArray[np.uint8]:
        heat, layout = super().paint(painter, shrink), self.layout
        gray = self._gray(*(math.ceil(a.length * a.cell) for a in (layout.x, layout.y)))
        x, y = (
            replace(axis, length=length, cell=axis.cell * axis.length / length)
            for axis, length in ((layout.x, gray.shape[1]), (layout.y, gray.shape[0]))
        )
        whole = form_of(gray.shape, batched=False).whole
        same = replace(layout, x=x, y=y, shown=whole, plane=(0, 0))
        table = colour_table("one of three", diverging=False, screen=self.screen)
        under = painter.paint(
            prepare(gray[None, None], whole, same, self.screen[:2], Scale(0, 1), table, shrink)
        )
        blend = ((heat.astype(np.uint16) * 9 + under.astype(np.uint16) * 7) >> 4).astype(np.uint8)
        marks = self.table[Mark.UNDER : Mark.BACKGROUND].view(np.uint32)
        return np.where(np.isin(heat.view(np.uint32), marks), heat, blend)

    def _gray(self, width: int, height: int) -> NDArray[np.float32]:
        image = self.job.image
        assert image is not None
        samples = form_of(image.shape, batched=True).select(self.job.pane.sample).samples
        values = np.nan_to_num(exact_values(self.ring, image, samples)[0], posinf=0, neginf=0)
        channel = guess_by_shape(image.shape, batched=True).index("channel") - 1
        gray = np.moveaxis(values, channel, 0)[:3].mean(axis=0, dtype=np.float32)
        gray = (gray - gray.min()) / (np.ptp(gray) or 1)
        size = min(width, gray.shape[1]), min(height, gray.shape[0])
        return np.asarray(PIL.Image.fromarray(gray).resize(size, PIL.Image.Resampling.BOX))


class TokenText(HeatMap):
    """Draws one value per token, and describes each token with its colour.

    A browser writes the tokens over the picture. Other hosts show them as labels.
    """

    zoom_crops = False

    def prepare(self) -> None:
        super().prepare()
        wording, (start, stop, _) = self.wording(self.plan.column_axis), self.shown.cut.columns
        if wording is None or not self.shown.cut.exact:
            return
        indices = range(start, min(stop, start + _MOST_TOKENS))
        if len(indices) < stop - start:
            self.notes.append(f"only the first {_MOST_TOKENS:,} tokens are written")
        values = np.asarray(self.shown.sample(self.layout.shown.samples)).ravel()[: len(indices)]
        colours = colours_of(values, self.scale, self.table)
        columns = (indices, wording(indices), map(str, values), map(hex_of, colours))
        self.tokens = list(zip(*columns, inks_on(colours), strict=True))


def _scores(values: NDArray[Any], order: str) -> NDArray[Any]:
    """Returns each tile's energy or count of zeros, over all the samples in the snapshot."""
    if order == "energy":
        return np.asarray(np.einsum("stij,stij->t", values, values, dtype=np.float64))
    return np.asarray(np.count_nonzero(values == 0, axis=(0, 2, 3)))


def _holds(span: Span, index: int) -> bool:
    return span.start <= index < span.stop


def _along(names: Names, axis: int | None, otherwise: str) -> str:
    return otherwise if axis is None or is_numbered(names[axis]) else names[axis]


def _short(value: Any, letters: int) -> str:
    """Formats a number, with fewer significant digits if it does not fit in `letters`."""
    if isinstance(value, int):
        return str(int(value))
    texts = (f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e") for digits in (4, 3, 2))
    return next(
        (text for text in texts if len(text) <= letters), f"{value:.0e}".replace("e-0", "e-")
    )
