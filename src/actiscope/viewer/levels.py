"""A heat map as the browser takes it: a byte for each cell, and a colour for each level."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from actiscope.core.view import Screen
from actiscope.render.palette import SHADES, colour_table

# A cell's byte is one of these, or a level between its legend's ends.
BLANK, BROKEN, ZERO, FIRST_LEVEL = 0, 1, 2, 3
LEVELS = 256 - FIRST_LEVEL


def band_edges(count: int, most: int) -> list[int]:
    """Where each band of neighbours begins, and where the last one ends."""
    bands = min(count, most)
    return [-(-number * count // bands) for number in range(bands + 1)]


def levels_of(
    places: NDArray[np.float64], marks: Mapping[int, NDArray[np.bool_]]
) -> NDArray[np.uint8]:
    """`places` run from 0 to 1 along the legend. The first mark that holds takes a cell instead."""
    levels = np.nan_to_num(places).clip(0, 1) * (LEVELS - 1) + FIRST_LEVEL + 0.5
    return np.select(list(marks.values()), list(marks), levels).astype(np.uint8)


def level_colours(screen: Screen, *, diverging: bool) -> bytes:
    table = colour_table("viridis", diverging=diverging, screen=screen)
    return bytes(table[np.linspace(0, SHADES - 1, LEVELS).round().astype(int)].data)
