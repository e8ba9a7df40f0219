"""One direction of a mosaic, whose cells are numbered as `tile * length + element`.

`Axis.blocks` is the one mapping from pixels to those cells: both painters and the hover follow it.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import Span


@dataclass(frozen=True, slots=True)
class Axis:
    """`count` tiles of `length` cells, in device pixels."""

    count: int
    length: int
    cell: float
    gap: float
    origin: float
    low: float  # nothing is drawn outside low to high
    high: float
    reversed: bool = False  # each tile's cells count from its far end; the tiles themselves do not
    boxes: tuple[tuple[int, float], ...] = ()  # after every so many tiles, this much more gap

    @property
    def pitch(self) -> float:
        return self.length * self.cell + self.gap

    @property
    def extent(self) -> float:
        return float(self._offset(self.count - 1) + self.length * self.cell)

    def blocks(self, pixels: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The cells, start to stop, that each pixel shows; none in a gap.

        A pixel shows every cell whose centre lies in it, so no cell is ever left out. Where
        there is none, it shows the cell under its own centre.
        """
        start, stop = self._centres_before(pixels), self._centres_before(pixels + 1)
        tile, cells = self._within_tile(pixels + 0.5)
        borrows = (start == stop) & (cells >= 0) & (cells < self.length)
        start = np.where(borrows, tile * self.length + np.floor(cells), start).astype(np.int64)
        stop = np.where(borrows, start + 1, stop)
        stop = np.where((pixels + 1 > self.low) & (pixels < self.high), stop, start)
        return self._turned(start, stop) if self.reversed else (start, stop)

    def _turned(
        self, start: NDArray[np.int64], stop: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """A block across tiles would fall in two, so it takes in the whole of them."""
        first, end = start // self.length * self.length, -(-stop // self.length) * self.length
        alone = (end - first == self.length) | (start == stop)
        return np.where(alone, first + end - stop, first), np.where(alone, first + end - start, end)

    def _centres_before(self, edges: NDArray[np.int64]) -> NDArray[np.int64]:
        tile, cells = self._within_tile(edges)
        inside = np.clip(np.ceil(cells - 0.5), 0, self.length)
        return np.asarray(tile * self.length + inside, np.int64)

    def _offset(self, tile: Any) -> Any:
        return tile * self.pitch + sum(tile // every * extra for every, extra in self.boxes)

    def _within_tile(self, pixels: Any) -> tuple[Any, Any]:
        """The last tile to begin before each point, and how many cells further the point is."""
        rest, tile, outer = pixels - self.origin, 0, self.count
        for every, _ in (*self.boxes, (1, 0)):
            span = self._offset(every)
            box = np.minimum(np.maximum(rest // span, 0), outer // every - 1)
            rest, tile, outer = rest - box * span, tile + box * every, every
        return tile, rest / self.cell

    def locate(self, pixel: float) -> tuple[int, float]:
        """The tile nearest a point, and the position within it, in cells."""
        tile, cells = self._within_tile(pixel)
        return int(tile), min(max(float(cells), 0), self.length)

    def pixel(self, tile: int, cells: float = 0) -> float:
        return float(self.origin + self._offset(tile) + cells * self.cell)

    def centre_of(self, tile: int, element: float) -> float:
        return self.pixel(tile, self.length - element - 0.5 if self.reversed else element + 0.5)

    def centre_after(self, shift: float) -> float:
        """The pane's centre once the picture has been dragged by `shift` pixels."""
        return ((self.low + self.high) / 2 - self.origin - shift) / self.extent

    def in_sight(self, slack: float = 0) -> tuple[Span, Span]:
        """The tiles in sight, and the elements of them; `slack` adds that many screens around."""
        extra = slack * (self.high - self.low)
        (first, start), (last, stop) = self.locate(self.low - extra), self.locate(self.high + extra)
        whole = Span(0, self.length)
        elements = Span(int(start), math.ceil(stop)).within(whole) if first == last else whole
        if self.reversed:
            elements = Span(self.length - elements.stop, self.length - elements.start)
        return Span(first, last + 1), elements

    def centres_in_sight(self) -> list[tuple[int, int, float]]:
        """The tile, the element and the pixel of each. Only for cells that are not tiny."""
        start, stop = self.blocks(np.arange(math.ceil(self.low), math.floor(self.high)))
        cells = (divmod(cell, self.length) for cell in np.unique(start[stop > start]).tolist())
        found = ((tile, element, self.centre_of(tile, element)) for tile, element in cells)
        return [each for each in found if self.low <= each[2] <= self.high]

    def scaled(self, factor: float) -> "Axis":
        lengths = {name: getattr(self, name) * factor for name in _LENGTHS}
        boxes = tuple((every, extra * factor) for every, extra in self.boxes)
        return replace(self, **lengths, boxes=boxes)


_LENGTHS = ("cell", "gap", "origin", "low", "high")
