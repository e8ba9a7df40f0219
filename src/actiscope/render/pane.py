"""This module holds PaneDrawing, the base class of every view, and the helpers that views share.

A pane is drawn as pixels and a description, which has its statistics, legend, labels and tooltip
as pane_messages.py declares them. `values_to_colour` gives the array to colour, and `find_element`
finds the element under the pointer.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from actiscope.core.code import python_for, slice_text
from actiscope.core.form import Cut, Form, Span, is_numbered, spread_stride
from actiscope.core.labels import Label, Wording, labels_for, legible
from actiscope.core.layout import Layout, lay_out
from actiscope.core.plan import Plan, plain_plan
from actiscope.core.scale import LOG_RANGE, Scale, choose_scale, shade
from actiscope.core.stats import Stats, TensorStats, histogram, measure_array, stats_of
from actiscope.core.view import LAYER_KINDS, MOST_PANES, PARTS, Screen
from actiscope.core.view_choice import picture_form
from actiscope.render.jobs import DecodeTokens, Operand, PaneJob
from actiscope.render.pane_messages import (
    AxisDescription,
    ColouredToken,
    Hover,
    Legend,
    LineProfile,
    PaneDescription,
    SoundAxis,
)
from actiscope.render.picture import (
    SHADES,
    Mark,
    Painter,
    category_table,
    colour_table,
    hex_of,
    pixel_table,
    planes_of,
    prepare,
    real_values,
)
from actiscope.run.gpu_ring import GpuArray
from actiscope.run.rings import Readers, Values

_BINS = 64
_GRADIENT_STOPS = 33

_PROFILE_POINTS = 80

# The histogram and the colour limits come from at most this many values.
_HISTOGRAM_VALUES = 16_384

T = TypeVar("T")


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def axes_of(plan: Plan, sample: int) -> list[AxisDescription]:
    each_axis = zip(plan.names, plan.lengths, plan.roles, plan.at, strict=True)
    return [
        AxisDescription(name, length, role, sample if is_sample else at, is_sample)
        for axis, (name, length, role, at) in enumerate(each_axis)
        for is_sample in [axis == plan.sample_axis]
    ]


def describe_legend(
    stats: Stats, scale: Scale, table: NDArray[np.uint8], finite: NDArray[np.float64], drawn: int
) -> Legend:
    """Returns the legend: the colour bar, its histogram and the marks that are in use.

    `drawn` values were sampled from the whole array, and `finite` holds those that are finite.
    """
    under, over = stats.min < scale.low, stats.max > scale.high
    if scale.decibels:
        under, over = False, max(-stats.min, stats.max) > 10 ** (scale.high / 20)
    shares = scale.shares(finite)  # NaN if the scale spans only the least subnormal number
    counts = histogram(shares[~np.isnan(shares)], 0, 1, scale.categories or _BINS)
    stops = np.linspace(-1 if scale.diverging else 0, 1, _GRADIENT_STOPS)
    levels = shade(stops, diverging=scale.diverging, gamma=scale.gamma)
    if scale.categories:
        levels = (np.arange(scale.categories) + 0.5) / scale.categories
    gradient = [hex_of(table[round(level * (SHADES - 1))]) for level in levels]
    marks = (
        (Mark.UNDER, "clipped below", under),
        (Mark.OVER, "clipped above", over),
        (Mark.NAN, "NaN", stats.nan > 0),
        (Mark.INF, "Inf", stats.inf > 0),
    )
    inset = 0.5 if scale.categories else 0
    values = (round(scale.low + inset) + number for number in range(scale.categories))
    names = [str(bool(value) if stats.dtype == "bool" else value) for value in values]
    return Legend(
        low=scale.low + inset,
        high=scale.high - inset,
        unit="dB" if scale.decibels else "",
        log_range=LOG_RANGE if scale.log else None,
        diverging=scale.diverging,
        stepped=bool(scale.categories),
        counts=counts.tolist(),
        estimated_from=drawn if drawn < math.prod(stats.shape) else None,
        gradient=gradient,
        marks=[
            *zip(gradient, names, strict=False),
            *((hex_of(table[mark]), text) for mark, text, present in marks if present),
        ],
    )


def accuracy_notes(cut: Cut, shown: Cut) -> list[str]:
    """Returns notes that say whether the values on screen are downsampled or incomplete."""
    notes = []
    if not cut.exact:
        block = (cut.rows.step, cut.columns.step)
        size = " × ".join(map(str, (cut.tiles.step, *block) if cut.tiles.step > 1 else block))
        notes.append(f"each cell shows the largest magnitude in a {size} block")
    if not cut.covers(shown):
        notes.append("only part of the tensor was kept")
    return notes


class Hit(NamedTuple):
    """A hit is the cell under the pointer, with its value in the tensor's own dtype."""

    tile: int
    value: Any = None  # None: the snapshot does not include it
    first: tuple[int, ...] = ()  # the first and last index that the cell covers, in the form's axes
    last: tuple[int, ...] = ()
    note: str = ""
    cell: tuple[int, ...] = ()  # its index among the kept cells


def find_element(
    values: Values, cut: Cut, form: Form, layout: Layout, x: float, y: float
) -> Hit | None:
    """Returns the element that gives a pixel its colour, or None if no tile is there."""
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
        note = f"largest magnitude of these {count:,}"
    else:
        note = f"largest magnitude of {len(block):,} in this pixel" if len(block) > 1 else ""
    return Hit(spans[0].start, block[peak], first, last, note, cell)


def profiles(
    sample: Values, cell: tuple[int, ...], names: tuple[str, str]
) -> tuple[LineProfile, ...]:
    """Returns the values along a cell's row and column."""
    (plane, row, column), (_, rows, columns) = cell, sample.shape
    along = sample[plane].take(row * columns + np.arange(columns))
    down = sample[plane].take(np.arange(rows) * columns + column)
    lines = ((names[0], along, column), (names[1], down, row))
    return tuple(_profile(*each) for each in lines if len(each[1]) > 1)


def _profile(name: str, line: NDArray[Any], at: int) -> LineProfile:
    line = real_values(line).astype(np.float64)
    starts = np.unique(np.arange(_PROFILE_POINTS) * len(line) // _PROFILE_POINTS)
    lows, highs = (
        [
            float(f"{value:.4g}") if abs(value) < 1e308 else None
            for value in fold.reduceat(line, starts)
        ]
        for fold in (np.minimum, np.maximum)
    )
    return LineProfile(name, lows, highs, round((at + 0.5) / len(line), 4))


def _source(span: Span, cell: int) -> Span:
    """Returns the indices in the tensor that one cell of a possibly downsampled span covers."""
    start = span.start + cell * span.step
    return Span(start, min(start + span.step, span.stop))


_PART_NAMES = {"real": "real part", "imag": "imaginary part", "angle": "phase"}


class PaneValues(NamedTuple):
    """Holds the array that a pane colours, with its statistics."""

    values: Values  # of `cut`
    cut: Cut
    subsample: Values | None  # values sampled from the whole tensor, if `cut` is only a part
    stats: Stats  # of what is coloured, which need not be the tensor

    def sample(self, samples: Span) -> Values:
        return self.values[samples.start - self.cut.samples.start]


def values_to_colour(job: PaneJob, plan: Plan, ring: Readers, stats: Stats) -> PaneValues:
    """Returns the array to colour: the snapshot's values, less any reference, under the plan."""
    is_changed = plan.part or plan.reductions()
    if job.arranged or (plan.is_plain and job.reference is None):
        values = ring.view(job.values)
        subsample = ring.view(job.subsample) if job.subsample else None
        if is_changed:
            stats = _stats(job, values, measure_array(np.asarray(values)))
        return PaneValues(values, job.cut, subsample, stats)
    operands = (Operand(plan.shape, job.cut, job.values), *filter(None, [job.reference]))
    whole = all(each.cut == job.form.whole for each in operands)
    samples = None if whole else job.form.select(job.pane.sample).samples
    values, cut, statistics = _computed_values(ring, operands, plan, samples)
    return PaneValues(values, cut, None, _stats(job, values, statistics))


def exact_values(ring: Readers, operand: Operand, samples: Span | None) -> NDArray[Any]:
    """Returns an operand's values in the tensor's own axes: all of them, or one sample."""
    values = ring.view(operand.values)
    if samples is None:
        return np.asarray(values).reshape(operand.shape)
    sample = values[samples.start - operand.cut.samples.start]
    return np.asarray(sample).reshape(1, *operand.shape[1:])


def spread(values: Values) -> tuple[NDArray[np.float64], int]:
    """Samples evenly across the array. Returns the finite values, and how many were sampled."""
    stride = spread_stride(values.size, _HISTOGRAM_VALUES)
    if isinstance(values, GpuArray):
        drawn = values.every(stride)
    else:
        drawn = real_values(values.reshape(-1)[::stride])
    return drawn[np.isfinite(drawn)].astype(np.float64), drawn.size


@functools.lru_cache(maxsize=MOST_PANES)  # hover and zoom redraw the same values
def _computed_values(
    ring: Readers, operands: tuple[Operand, ...], plan: Plan, samples: Span | None
) -> tuple[NDArray[Any], Cut, TensorStats]:
    values, *others = (exact_values(ring, each, samples) for each in operands)
    for other in others:
        # Two equal infinities have not changed, though their difference is NaN.
        precision = np.result_type(values, other, np.float32)
        values = np.where(values == other, 0, np.subtract(values, other, dtype=precision))
    cut = plan.form.whole._replace(samples=samples or plan.form.whole.samples)
    values = np.ascontiguousarray(plan.apply(values, np)).reshape(cut.shape)
    return values, cut, measure_array(values)


def _stats(job: PaneJob, values: Values, statistics: TensorStats) -> Stats:
    return stats_of(job.info._replace(shape=values.shape, dtype=str(values.dtype)), statistics)


class PaneDrawing:
    """Draws one pane: `paint` gives its pixels, and `description` the text that goes with them.

    Each view is a subclass, whose `prepare` sets `shown`, chooses colours, and adds labels and
    notes. It may also reword `slice`, and set `sound_axis` or `tokens`.
    """

    shown: PaneValues
    scale: Scale
    table: NDArray[np.uint8]
    legend: Legend
    sound_axis: SoundAxis | None = None
    tokens: list[ColouredToken] | None = None
    zoom_crops = True  # zooming leaves part of the values out, and so out of "Copy code"

    def __init__(
        self, job: PaneJob, ring: Readers, screen: Screen, decode_tokens: DecodeTokens
    ) -> None:
        self.job, self.ring, self.screen, self._decode_tokens = job, ring, screen, decode_tokens
        pane, info = job.pane, job.info
        self.plan = plan = job.plan or plain_plan(info.shape, bool(job.form.sample_axes), ())
        worded = tuple(self.wording(axis) is not None for axis in range(len(plan.names)))
        self.form = job.sound.form if job.sound else picture_form(plan, job.view, worded)
        self.layout = layout = lay_out(self.form, pane, screen)
        statistics = job.statistics or self.once(
            lambda: measure_array(np.asarray(ring.view(job.values)))
        )
        self.stats = stats = stats_of(info, statistics)
        self.labels: list[Label] = []
        self.notes = [*filter(None, [info.note]), *job.notes]

        sample = layout.shown.samples.start
        opened = self.form.tile_index(layout.shown.tiles.start)[: len(pane.opened)]
        part = (plan, sample, () if job.sound else opened)
        is_cropped = pane.zoom > 1 and self.zoom_crops
        sight = layout.region(0) if is_cropped else plan.form.whole
        remark = "  # before the subtraction" if job.reference else ""
        self.slice = slice_text(*part)
        self.prepare()
        if "complex" in info.dtype:
            stats = self._of_part(stats)
        self.description = PaneDescription(
            slice=self.slice,
            python=python_for(job.python, info.dtype, *part, sight) + remark,
            axes=axes_of(plan, sample),
            shape=stats.shape,
            dtype=stats.dtype,
            device=stats.device,
            min=_finite(stats.min),
            max=_finite(stats.max),
            mean=_finite(stats.mean),
            std=_finite(stats.std),
            nan=stats.nan,
            inf=stats.inf,
            zeros=stats.zeros,
            counted=job.counted or job.form.whole.size,
            notes=self.notes,
            zoom=pane.zoom,
            aspect=layout.aspect(self.form),
            labels=[Label(role, round(x), round(y), text) for role, x, y, text in self.labels],
            legend=self.legend,
            sound=self.sound_axis,
            text=self.tokens,
        )

    def prepare(self) -> None:
        """Works out all but the pixels. The constructor calls it, before `paint` and `point_at`.

        Call `take_values` to set `shown`, and then `choose_colours`. Unless `shown.cut.exact`, the
        values are only the peaks of blocks.
        """
        raise NotImplementedError

    def point_at(self, x: float, y: float) -> Hover | None:
        """Returns the tooltip for a point in the pane's own pixels, if there is one."""
        raise NotImplementedError

    def paint(self, painter: Painter, shrink: float = 1.0) -> NDArray[np.uint8]:
        return self.paint_with(painter, self.layout, shrink)

    def paint_with(self, painter: Painter, layout: Layout, shrink: float) -> NDArray[np.uint8]:
        shown, size = self.shown, self.screen[:2]
        return painter.paint(
            prepare(shown.values, shown.cut, layout, size, self.scale, self.table, shrink)
        )

    def take_values(self) -> None:
        """Sets `shown`, and adds notes on how it differs from the tensor."""
        self.shown = shown = values_to_colour(self.job, self.plan, self.ring, self.stats)
        pane = self.job.pane
        wanted = self.plan.form.select(pane.sample, pane.channel, within=pane.within)
        self.notes += accuracy_notes(shown.cut, wanted)
        if count := self.plan.pattern and max(self.plan.pattern.skipped):
            self.notes.append(
                f"the first {f'{count} tokens are' if count > 1 else 'token is'} left out"
            )
        if self.job.reference is not None:
            self.notes.append(
                f"differences range from {shown.stats.min:.3g} to {shown.stats.max:.3g}"
            )

    def choose_colours(self, scale: Scale | None = None, colours: str | None = None) -> None:
        shown, pane = self.shown, self.job.pane
        finite, drawn = spread(shown.values if shown.subsample is None else shown.subsample)
        self.scale = scale = self.adjusted(scale or choose_scale(pane, shown.stats, finite))
        if scale.categories:
            self.table = category_table(scale.categories, self.screen)
        else:
            diverging = scale.diverging and colours is None
            self.table = colour_table(
                colours or pane.colours, diverging=diverging, screen=self.screen
            )
        if scale.log:
            self.notes.append(f"log scale, linear within ±{scale.reach / LOG_RANGE:.2g}")
        self.legend = describe_legend(shown.stats, scale, self.table, finite, drawn)

    def _of_part(self, of_magnitude: Stats) -> Stats:
        """Returns the statistics to show for a complex tensor, and notes what they are of."""
        job, part = self.job, self.plan.part
        if part is None or job.arranged or job.cut != job.form.whole:
            self.notes.append("statistics are of the magnitude")
            return of_magnitude
        self.notes.append(f"statistics are of the {_PART_NAMES[PARTS[part]]}")
        take = getattr(np, PARTS[part])

        def measured() -> TensorStats:
            return measure_array(np.ascontiguousarray(take(np.asarray(self.ring.view(job.values)))))

        return stats_of(job.info, self.once(measured))

    def once(self, work: Callable[[], T]) -> T:
        """Returns `work()`, cached across jobs, since hover and zoom redraw the same values."""
        job, pane = self.job, self.job.pane
        key = (job.values, job.reference, self.plan, pane.sample, pane.opened, pane.order)
        results = _results(self.ring, work.__code__, key)
        if not results:
            results.append(work())
        return cast(T, results[0])

    def adjusted(self, scale: Scale) -> Scale:
        """Lets a subclass replace the scale that was chosen."""
        return scale

    def label_axes(self) -> None:
        plan = self.plan
        rows, columns = map(self.wording, (plan.row_axis, plan.column_axis))
        name = plan.names[plan.tile_axes[0]] if plan.tile_axes else ""
        name = "" if is_numbered(name) else name
        self.labels += labels_for(self.form, self.layout, self.screen.ratio, rows, columns, name)

    def wording(self, axis: int | None) -> Wording | None:
        """Returns a function from indices along `axis` to their words, or None if it has none."""
        if axis is None or not self.job.words or not (words := self.job.words[axis]):
            return None

        def worded(indices: Sequence[int]) -> list[str]:
            chosen: list[Any] = [words[index] for index in indices]
            return (
                chosen if isinstance(words[0], str) or not chosen else self._decode_tokens(chosen)
            )

        return worded

    def hover_of(self, hit: Hit, across: int | None = None) -> Hover:
        """Returns the tooltip for a hit. If given, the plan's axis `across` is indexed as ":"."""
        tile = self.form.tile_index(hit.tile)
        if hit.value is None:
            return Hover("", "not kept", note="", tile=tile)
        first, last = (
            tuple(
                ":" if axis == across else at for axis, at in enumerate(self.plan.laid_index(end))
            )
            for end in (hit.first, hit.last)
        )
        ends = [_written(self.plan.source_index(each) or each) for each in {first: 0, last: 0}]
        source = self.plan.source_index(first)
        element = tuple(n for n in source or () if isinstance(n, int))
        return Hover(
            index=" to ".join(ends),
            value=str(hit.value),
            note=hit.note,
            tile=tile,
            element=element if element == source else None,
            where=self._where(first) if first == last else "",
        )

    def _where(self, index: tuple[int | str, ...]) -> str:
        parts = []
        for axis, (name, at) in enumerate(zip(self.plan.names, index, strict=True)):
            wording = self.wording(axis)
            word = f" “{legible(wording([at])[0], 60)}”" if wording and isinstance(at, int) else ""
            if word or not (self.plan.lengths[axis] == 1 or is_numbered(name) or at == ":"):
                parts.append(f"{name} {at}{word}")
        return " · ".join(parts)


def _written(index: tuple[int | str, ...]) -> str:
    return f"[{', '.join(map(str, index))}]"


@functools.lru_cache(maxsize=3 * len(LAYER_KINDS))
def _results(*_key: object) -> list[object]:
    return []
