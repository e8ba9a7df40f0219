"""Prepare once, paint twice: turn kept values and a layout into tables that a painter follows."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import Cut, Span
from actiscope.core.layout import Layout
from actiscope.core.pixel_axis import Axis
from actiscope.core.scale import Scale, shade, to_decibels, to_log
from actiscope.render.palette import SHADES, Mark
from actiscope.ring.card_array import CardArray
from actiscope.ring.rings import Values

_FLOAT32_MAX = float(np.finfo(np.float32).max)
NOT_KEPT, BARE = -1, -2


@dataclass(frozen=True, slots=True)
class Ramp:
    """A Scale in the units of the planes: position = (value, or its dB, - origin) * slope."""

    origin: float
    slope: float
    floor: float  # values, or magnitudes in dB, beyond these two are marked as clipped
    ceiling: float
    diverging: bool
    decibels: bool
    log: bool
    gamma: float


@dataclass(frozen=True, slots=True)
class Picture:
    """Everything a painter needs. A pixel takes the colour of its block's peak.

    `xs` and `ys` hold a row per pixel: its tile (-1 in a gap), and the start and stop of its block
    in the mosaic of `planes`. An empty block was not kept.
    """

    planes: NDArray[np.float32] | CardArray  # tiles × rows × columns
    shift: int  # on a GPU only: the painter is to multiply each peak by two to this power
    places: NDArray[np.int32]  # the plane at each place in the mosaic, NOT_KEPT or BARE
    xs: NDArray[np.int32]
    ys: NDArray[np.int32]
    ramp: Ramp
    table: NDArray[np.uint8]


class Painter(Protocol):
    def paint(self, picture: Picture) -> NDArray[np.uint8]:
        """RGBA rows of len(picture.ys) × len(picture.xs)."""


def prepare(
    values: Values,
    cut: Cut,
    layout: Layout,
    size: tuple[int, int],
    scale: Scale,
    table: NDArray[np.uint8],
    shrink: float = 1.0,
) -> Picture:
    """`values` are those of `cut`, which holds the sample on show. `size` is width, height."""
    planes, shift = values[layout.shown.samples.start - cut.samples.start], _shift_for(scale)
    gain = math.ldexp(1, shift)
    if not isinstance(planes, CardArray):
        planes, shift = _as_float32(planes, gain), 0
    width, height = (max(round(side * shrink), 1) for side in size)
    return Picture(
        planes=planes,
        shift=shift,
        places=planes_of(layout.places, cut.tiles),
        xs=pixel_table(layout.x.scaled(width / size[0]), cut.columns, np.arange(width)),
        ys=pixel_table(layout.y.scaled(height / size[1]), cut.rows, np.arange(height)),
        ramp=_ramp(scale, gain),
        table=table,
    )


def planes_of(tiles: NDArray[np.int32], kept: Span) -> NDArray[np.int32]:
    inside = (tiles >= kept.start) & (tiles < kept.stop)
    planes = np.where(inside, (tiles - kept.start) // kept.step, NOT_KEPT)
    return np.where(tiles < 0, BARE, planes).astype(np.int32)


def pixel_table(axis: Axis, kept: Span, pixels: NDArray[np.int64]) -> NDArray[np.int32]:
    """Each pixel's block, moved from the tensor's own cells to the cells that were kept."""
    start, stop = axis.blocks(pixels)
    tile, first = np.divmod(start, axis.length)
    last_tile, last = np.divmod(stop - 1, axis.length)

    def kept_cell(element: NDArray[np.int64], end: int) -> NDArray[np.int64]:
        inside = np.maximum((element - kept.start) // kept.step + end, 0)
        return np.where(element < kept.stop, inside, kept.length)

    columns = (
        np.where(stop > start, tile, -1),
        tile * kept.length + kept_cell(first, 0),
        last_tile * kept.length + kept_cell(last, 1),
    )
    return np.stack(columns, axis=1).astype(np.int32)


def peak_keys(values: NDArray[np.float32]) -> NDArray[np.uint32]:
    """Integers that order floats by magnitude, then Inf, then NaN: the sign bit rotated last."""
    bits = values.view(np.uint32)
    keys = np.asarray(bits >> 31, np.uint32)
    keys += bits
    keys += bits
    return keys


def from_peak_keys(keys: NDArray[np.uint32]) -> NDArray[np.float32]:
    return ((keys >> 1) | (keys << 31)).view(np.float32)


def entries_of(values: NDArray[np.float32], ramp: Ramp) -> NDArray[np.int16]:
    """In the colour table."""
    if ramp.decibels:
        values = np.abs(values)
    position = ((to_decibels(values) if ramp.decibels else values) - ramp.origin) * ramp.slope
    position = position.clip(-1 if ramp.diverging else 0, 1)
    position = to_log(position) if ramp.log else position
    level = shade(position, diverging=ramp.diverging, gamma=ramp.gamma)
    entries: NDArray[np.int16] = (level * (SHADES - 1) + 0.5).astype(np.int16)
    entries[values < np.float32(ramp.floor)] = Mark.UNDER
    entries[values > np.float32(ramp.ceiling)] = Mark.OVER
    entries[np.isinf(values)] = Mark.INF
    entries[np.isnan(values)] = Mark.NAN
    return entries


def colours_of(values: NDArray[Any], scale: Scale, table: NDArray[np.uint8]) -> NDArray[np.uint8]:
    gain = math.ldexp(1, _shift_for(scale))
    return table[entries_of(_as_float32(values, gain), _ramp(scale, gain))]


def real_values(values: NDArray[Any]) -> NDArray[Any]:
    return np.abs(values) if values.dtype.kind == "c" else values


def _shift_for(scale: Scale) -> int:
    """Values near either end of float32's range are moved by a power of two, which is exact."""
    _, exponent = math.frexp(scale.reach)
    return 0 if abs(exponent) < 60 else min(max(-exponent, -1020), 1020)


def _as_float32(values: NDArray[Any], gain: float) -> NDArray[np.float32]:
    values = real_values(values)
    if gain != 1 or values.dtype == np.float64:
        wide = values.astype(np.float64)
        # A finite value must not come out marked as Inf.
        values = np.where(np.isinf(wide), wide, np.clip(wide * gain, -_FLOAT32_MAX, _FLOAT32_MAX))
    return np.ascontiguousarray(values, np.float32)


def _ramp(scale: Scale, gain: float) -> Ramp:
    low, high = scale.low * gain, scale.high * gain
    origin = 0.0 if scale.diverging else low
    floor, ceiling = low, high
    if scale.decibels:
        # Silence is what the bottom of a dB range is for, so it carries no mark.
        floor, ceiling = 0.0, 10 ** (high / 20)
    slope = 1 / (high - origin)
    flags = (scale.diverging, scale.decibels, scale.log)
    return Ramp(origin, slope, floor, ceiling, *flags, scale.gamma)
