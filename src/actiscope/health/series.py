"""Rows of figures over time, of which the older are thinned so that their extremes remain."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.void]

LATE_ROWS = 8  # a gradient comes no more than so many rows after its pass


class Key(NamedTuple):
    """What a series is of."""

    group: str  # one of history.py's
    phase: str
    name: str
    parameter: str = ""


class Columns:
    """A row is a step, a pass, these figures, and so many 16-bit numbers."""

    def __init__(self, figures: Sequence[str], extra: int = 0) -> None:
        self.figures = tuple(figures)
        times = [("step", "<i8"), ("pass_index", "<i8")]
        self.dtype = np.dtype([*times, *((n, "<f8") for n in figures), ("extra", "<u2", (extra,))])
        self.pack = struct.Struct(f"<2q{len(figures)}d{2 * extra}s").pack
        self.offsets = {name: 16 + 8 * place for place, name in enumerate(figures)}


class Series:
    """One thread writes and any may read: each change of `data` is a single operation."""

    __slots__ = ("columns", "data", "key")

    def __init__(self, key: Key, columns: Columns) -> None:
        self.key, self.columns, self.data = key, columns, bytearray()

    def add(self, row: bytes, capacity: int) -> None:
        self.data += row
        if len(self.data) > capacity * len(row):
            self.data = bytearray(thinned(self.rows(), self.columns, capacity).tobytes())

    def amend(self, pass_index: int, figure: str, value: float) -> bytes | None:
        """Returns the row, if there is one and it has changed."""
        data, size = self.data, self.columns.dtype.itemsize
        for start in range(len(data) - size, -1, -size)[:LATE_ROWS]:
            if struct.unpack_from("<q", data, start + 8)[0] == pass_index:
                before = data[start : start + size]
                struct.pack_into("<d", data, start + self.columns.offsets[figure], value)
                return None if (row := data[start : start + size]) == before else bytes(row)
        return None

    @property
    def last_pass(self) -> int:
        row = self.data[-self.columns.dtype.itemsize :]
        return int(struct.unpack_from("<q", row, 8)[0]) if row else -1

    def rows(self) -> Rows:
        return np.frombuffer(bytes(self.data), self.columns.dtype)


def thinned(rows: Rows, columns: Columns, capacity: int) -> Rows:
    """The newest quarter stays. In each of some equal stretches of the rest, so does every row
    that has a figure's least or greatest value, or its first that is not finite.
    """
    old, recent = np.split(rows, [len(rows) - capacity // 4])
    figures = np.stack([old[name] for name in columns.figures], axis=1)
    passes = np.maximum.accumulate(old["pass_index"]) - old["pass_index"][0]
    stretches = capacity // 4
    while True:
        kept = _extremes(figures, passes * stretches // (passes[-1] + 1))
        if len(kept) <= capacity // 2 or stretches == 1:
            return np.concatenate([old[kept], recent])
        stretches = max(stretches * 2 // 3, 1)


def _extremes(figures: NDArray[np.float64], stretch: NDArray[Any]) -> NDArray[np.intp]:
    starts = np.flatnonzero(np.diff(stretch, prepend=-1))
    lengths = np.diff(starts, append=len(stretch))
    is_finite = np.isfinite(figures)
    finite = np.where(is_finite, figures, np.nan)
    wanted = [
        finite == np.repeat(pick.reduceat(finite, starts), lengths, axis=0)
        for pick in (np.fmin, np.fmax)
    ]
    numbers = np.where(np.hstack([*wanted, ~is_finite]), np.arange(len(figures))[:, None], 1 << 62)
    firsts = np.unique(np.minimum.reduceat(numbers, starts))
    return np.asarray(np.union1d(firsts[firsts < len(figures)], [0]), np.intp)
