"""Boxes within boxes: which tile goes where, and how much room is left between them."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import COLUMNS, ROWS

# In CSS pixels.
_LABELLED_BOX, _LABEL_GAP, _DIGIT = 26, (4, 16), 6
_BOX_GAP, _SPACED_BOX = 6, 10
_TILE_GAPS = ((12, 2), (5, 1), (0, 0))  # a tile larger than this gets that gap
_THINNEST_BOX = 4  # past this many across for each one down, a box has holes instead


class Level(NamedTuple):
    """One tile axis: its `count` boxes fill a grid, row by row."""

    count: int  # type: ignore[assignment]
    down: int
    across: int


class Spacing(NamedTuple):
    gaps: tuple[tuple[int, int], ...]  # across and down, between the boxes of each level
    labelled: int | None  # the level that has room for a label above every box
    smallest: tuple[float, ...]  # the size that each level's boxes must have, to be spaced so


Levels = tuple[Level, ...]
Order = tuple[int, NDArray[np.intp]]  # a level, and its indices in the order that they are shown


def levels_of(counts: Sequence[int], flows: Sequence[str]) -> Levels:
    """From the inside out, each is turned so as to keep its box nearest to square."""
    levels: Levels = ()
    for count, flow in zip(reversed(counts), reversed(flows), strict=True):
        level, (across, down) = _level_of(count, flow), tiles_within(levels)
        if flow not in (ROWS, COLUMNS) and across > down:
            level = Level(count, math.ceil(count / level.down), level.down)
        levels = (level, *levels)
    return levels


def _level_of(count: int, flow: str) -> Level:
    if flow in (ROWS, COLUMNS):
        return Level(count, count, 1) if flow == ROWS else Level(count, 1, count)
    root = math.isqrt(count)
    down = next(each for each in range(root, 0, -1) if count % each == 0)
    if count > _THINNEST_BOX * down * down:
        down = root
    return Level(count, down, math.ceil(count / down))


def tiles_within(levels: Sequence[Level]) -> tuple[int, int]:
    """Across and down."""
    return math.prod(each.across for each in levels), math.prod(each.down for each in levels)


def gaps_within(levels: Sequence[Level], gaps: Sequence[tuple[int, int]]) -> tuple[int, int]:
    across = down = 0
    for level, (x, y) in zip(reversed(levels), reversed(gaps), strict=True):
        across, down = level.across * (across + x) - x, level.down * (down + y) - y
    return across, down


@functools.lru_cache(maxsize=64)
def spacings(counts: tuple[int, ...], ratio: float, labels: bool = True) -> list[Spacing]:
    """The most generous first. The last suits any size."""
    return list(_spacings(counts, ratio, labels))


def _spacings(counts: tuple[int, ...], ratio: float, labels: bool) -> Iterator[Spacing]:
    depth = len(counts)
    for labelled in [*range(depth - 1, -1, -1), None] if labels else [None]:
        for least, tile_gap in _TILE_GAPS:
            for spaced in range(depth - 1, -1, -1):  # the levels before this one stand apart
                gap, gaps, smallest = (tile_gap, tile_gap), [], [0.0] * depth
                smallest[-1] = least
                for level in reversed(range(depth)):
                    if level < spaced:
                        more = _BOX_GAP * (2 if level + 1 == labelled else 1)
                        gap = (gap[0] + more, gap[1] + _BOX_GAP)
                        smallest[level] = max(_SPACED_BOX, 1.5 * gap[0])
                    if level == labelled:
                        gap = (max(gap[0], _LABEL_GAP[0]), max(gap[1], _LABEL_GAP[1]))
                        text = sum(len(str(count - 1)) + 1 for count in counts[: level + 1])
                        smallest[level] = max(_LABELLED_BOX, _DIGIT * (text - 1))
                    gaps.append((round(gap[0] * ratio), round(gap[1] * ratio)))
                if labelled is None or spaced >= labelled:
                    yield Spacing(
                        tuple(reversed(gaps)), labelled, tuple(ratio * s for s in smallest)
                    )


def suits(spacing: Spacing, levels: Levels, width: float, height: float) -> bool:
    """For tiles of this size."""
    for depth, smallest in enumerate(spacing.smallest):
        across, down = tiles_within(levels[depth + 1 :])
        x, y = gaps_within(levels[depth + 1 :], spacing.gaps[depth + 1 :])
        if min(across * width + x, 2 * (down * height + y)) <= smallest:
            return False
    return min(width, height) > 0


def places(levels: Levels, first: int, order: Order | None = None) -> NDArray[np.int32]:
    """The tile at each place in the mosaic, or -1 in a hole."""
    table = np.zeros((1, 1), np.int32)
    for depth, level in enumerate(levels):
        local = np.full(level.down * level.across, -1, np.int32)
        local[: level.count] = order[1] if order and order[0] == depth else np.arange(level.count)
        outer, inner = table[:, None, :, None], local.reshape(1, level.down, 1, level.across)
        table = np.where((outer < 0) | (inner < 0), -1, outer * level.count + inner)
        table = table.reshape(table.shape[0] * level.down, -1)
    return np.where(table < 0, -1, table + first).astype(np.int32)
