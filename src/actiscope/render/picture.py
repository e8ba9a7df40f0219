"""This module prepares a Picture, the input that the NumPy and GPU painters share.

A Picture holds the values, the block of them that each pixel covers, and a colour table. The table
has a colour map's shades followed by the marks. A pixel shows its block's peak: NaN if there is
one, or else the value of largest magnitude.
"""

import functools
import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, Protocol

import cmap
import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import Cut, Span
from actiscope.core.layout import Layout, PixelAxis
from actiscope.core.scale import Scale, shade, to_decibels, to_log
from actiscope.core.view import Screen
from actiscope.run.gpu_ring import GpuArray
from actiscope.run.rings import Values

# Enough that neighbouring shades differ by at most 1/255, so a painter may round either way.
SHADES = 2048

Colour = tuple[int, int, int]

_FLOAT32_MAX = float(np.finfo(np.float32).max)
NOT_KEPT, BARE = -1, -2


class Mark(IntEnum):
    """A mark is a colour-table entry after the shades, such as NaN's or a clipped value's."""

    UNDER = SHADES
    OVER = SHADES + 1
    NAN = SHADES + 2
    INF = SHADES + 3
    NOT_KEPT = SHADES + 4
    BACKGROUND = SHADES + 5


_NAN, _INF = (255, 0, 255), (0, 255, 0)
_CYAN, _AMBER, _RED, _WHITE = (0, 235, 255), (255, 200, 0), (255, 40, 20), (255, 255, 255)

# Much of an activation can lie above a hook's 0 dB, so inferno's mark for that continues the map.
_IVORY = (255, 255, 228)

# The published maps with a dark centre tint zero, and stay nearly black for a long way around it.
_ICE_AND_EMBER = ["#d3e6ff", "#66a9f2", "#2a5fa6", "#111111", "#a63c2c", "#f27d5e", "#ffdccf"]

# Name: what cmap takes, the mark for values clipped below, and for those clipped above.
_MAPS: dict[str, tuple[str | list[str], Colour, Colour]] = {
    "diverging on light": ("colorbrewer:RdBu_r", _CYAN, _AMBER),
    "diverging on dark": (_ICE_AND_EMBER, _CYAN, _AMBER),
    "viridis": ("bids:viridis", _WHITE, _RED),
    "inferno": ("bids:inferno", (40, 110, 255), _IVORY),
    "gray": ("matlab:gray", (40, 110, 255), _RED),
    "cyclic": ("crameri:romaO", _CYAN, _AMBER),
    "one of three": ("matlab:gray", (0, 0, 0), _WHITE),  # a mark would pass for a colour
    "ink": (["#5b87bd"] * 2, _CYAN, _AMBER),  # legible on light and dark pages
}
# Paul Tol's "muted" scheme, made for colour-blind readers, with its grey for zero.
_CATEGORIES = "dddddd 332288 ddcc77 117733 cc6677 88ccee 882255 44aa99 999933 aa4499"


def colour_table(colours: str, *, diverging: bool, screen: Screen) -> NDArray[np.uint8]:
    """Returns RGBA rows, indexed by shade or by Mark. A diverging map's zero resembles the page."""
    if diverging:
        colours = "diverging on dark" if screen.dark else "diverging on light"
    elif colours not in _MAPS:
        colours = "viridis"
    return _table(colours, screen.background)


@functools.lru_cache(maxsize=16)
def category_table(count: int, screen: Screen) -> NDArray[np.uint8]:
    """Returns a colour table whose shades are `count` bands of distinct colours."""
    table = _table("gray", screen.background).copy()
    colours = np.frombuffer(bytes.fromhex(_CATEGORIES), np.uint8).reshape(-1, 3)
    table[:SHADES, :3] = colours[np.arange(SHADES) * count // SHADES]
    return table


def blank_image(screen: Screen, shrink: float) -> NDArray[np.uint8]:
    """Returns RGBA pixels in the background colour, at `shrink` times the screen's size."""
    height, width = (max(round(side * shrink), 1) for side in (screen.height, screen.width))
    return np.full((height, width, 4), (*screen.background, 255), np.uint8)


def hex_of(colour: NDArray[np.uint8]) -> str:
    return f"#{colour[:3].tobytes().hex()}"


def inks_on(colours: NDArray[np.uint8]) -> list[Literal["dark", "light"]]:
    """Returns the text colour with the greater contrast on each colour, by WCAG's luminance."""
    luminance = (colours[:, :3] / 255) ** 2.2 @ (0.2126, 0.7152, 0.0722)
    return ["dark" if each > 0.18 else "light" for each in luminance]


@functools.lru_cache(maxsize=16)
def _table(name: str, background: Colour) -> NDArray[np.uint8]:
    colours, under, over = _MAPS[name]
    not_kept = (np.array(background) * 3 + 2 * 128) // 5
    table = np.full((len(Mark) + SHADES, 4), 255, np.uint8)
    table[:SHADES, :3] = np.round(cmap.Colormap(colours).lut(SHADES)[:, :3] * 255)
    table[SHADES:, :3] = np.array([under, over, _NAN, _INF, not_kept, background])
    return table


@dataclass(frozen=True, slots=True)
class Ramp:
    """A ramp is a Scale in the form that painters apply to the values of a Picture.

    A value's position on the colour bar is (value - origin) * slope, in dB if `decibels` is set.
    """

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
    """A picture is everything a painter needs. Each pixel takes the colour of its block's peak.

    `xs` and `ys` hold a row per pixel: its tile (-1 in a gap), and the start and stop of its block
    in the grid of `planes`. An empty block means that the snapshot lacks those values.
    """

    planes: NDArray[np.float32] | GpuArray  # tiles × rows × columns
    shift: int  # on a GPU only: the painter is to multiply each peak by two to this power
    places: NDArray[np.int32]  # the plane at each place in the grid, NOT_KEPT or BARE
    xs: NDArray[np.int32]
    ys: NDArray[np.int32]
    ramp: Ramp
    table: NDArray[np.uint8]


class Painter(Protocol):
    """A painter turns a Picture into pixels."""

    def paint(self, picture: Picture) -> NDArray[np.uint8]:
        """Returns RGBA pixels, len(picture.ys) high and len(picture.xs) wide."""


def prepare(
    values: Values,
    cut: Cut,
    layout: Layout,
    size: tuple[int, int],
    scale: Scale,
    table: NDArray[np.uint8],
    shrink: float = 1.0,
) -> Picture:
    """Builds the Picture of the displayed sample.

    `values` are those of `cut`, which must include that sample. `size` is (width, height).
    """
    planes, shift = values[layout.shown.samples.start - cut.samples.start], _shift_for(scale)
    gain = math.ldexp(1, shift)
    if not isinstance(planes, GpuArray):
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
    """Maps each tile to its index among the kept planes, or NOT_KEPT. An empty place is BARE."""
    inside = (tiles >= kept.start) & (tiles < kept.stop)
    planes = np.where(inside, (tiles - kept.start) // kept.step, NOT_KEPT)
    return np.where(tiles < 0, BARE, planes).astype(np.int32)


def pixel_table(axis: PixelAxis, kept: Span, pixels: NDArray[np.int64]) -> NDArray[np.int32]:
    """Returns each pixel's tile, and the start and stop of its block among the kept cells."""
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
    """Returns integers that order floats by magnitude, then Inf, then NaN.

    A key is the float's bits, rotated so that the sign bit comes last.
    """
    bits = values.view(np.uint32)
    keys = np.asarray(bits >> 31, np.uint32)
    keys += bits
    keys += bits
    return keys


def from_peak_keys(keys: NDArray[np.uint32]) -> NDArray[np.float32]:
    return ((keys >> 1) | (keys << 31)).view(np.float32)


def entries_of(values: NDArray[np.float32], ramp: Ramp) -> NDArray[np.int16]:
    """Returns each value's index in the colour table."""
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
    """Returns the magnitudes of complex values, and other values unchanged."""
    return np.abs(values) if values.dtype.kind == "c" else values


def _shift_for(scale: Scale) -> int:
    """Returns the power of two that moves values away from the ends of float32's range.

    Scaling by a power of two is exact.
    """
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
        # Values below a dB range are ordinary silence, so they are not marked as clipped.
        floor, ceiling = 0.0, 10 ** (high / 20)
    slope = 1 / (high - origin)
    flags = (scale.diverging, scale.decibels, scale.log)
    return Ramp(origin, slope, floor, ceiling, *flags, scale.gamma)
