"""The colour table: a map's shades, then the marks that no shade resembles."""

import functools
from enum import IntEnum
from typing import Literal

import cmap
import numpy as np
from numpy.typing import NDArray

from actiscope.core.view import Screen

# So many that neighbours differ by at most 1/255: painters may round to either.
SHADES = 2048

Colour = tuple[int, int, int]


class Mark(IntEnum):
    UNDER = SHADES
    OVER = SHADES + 1
    NAN = SHADES + 2
    INF = SHADES + 3
    NOT_KEPT = SHADES + 4
    BACKGROUND = SHADES + 5


_NAN, _INF = (255, 0, 255), (0, 255, 0)
_CYAN, _AMBER, _RED, _WHITE = (0, 235, 255), (255, 200, 0), (255, 40, 20), (255, 255, 255)

# Much of an activation can lie above a hook's 0 dB, so that mark carries on from the map's end.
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
    "ink": (["#5b87bd"] * 2, _CYAN, _AMBER),  # reads on a light page and on a dark one
}
# Paul Tol's "muted" scheme, made for colour-blind readers, with its grey for zero.
_CATEGORIES = "dddddd 332288 ddcc77 117733 cc6677 88ccee 882255 44aa99 999933 aa4499"


def colour_table(colours: str, *, diverging: bool, screen: Screen) -> NDArray[np.uint8]:
    """RGBA rows, indexed by shade or by Mark. A diverging map's zero resembles the page."""
    if diverging:
        colours = "diverging on dark" if screen.dark else "diverging on light"
    elif colours not in _MAPS:
        colours = "viridis"
    return _table(colours, screen.background)


@functools.lru_cache(maxsize=16)
def category_table(count: int, screen: Screen) -> NDArray[np.uint8]:
    table = _table("gray", screen.background).copy()
    colours = np.frombuffer(bytes.fromhex(_CATEGORIES), np.uint8).reshape(-1, 3)
    table[:SHADES, :3] = colours[np.arange(SHADES) * count // SHADES]
    return table


def hex_of(colour: NDArray[np.uint8]) -> str:
    return f"#{colour[:3].tobytes().hex()}"


def inks_on(colours: NDArray[np.uint8]) -> list[Literal["dark", "light"]]:
    """Whichever has the greater contrast, by WCAG's luminance."""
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
