"""A series holds rows of statistics over time. Older rows are thinned, keeping their extremes."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.void]


class SeriesKey(NamedTuple):
    """Identifies a series: the tap, parameter or scalar that it describes, and the phase."""

    group: str  # TAP, PARAMETER, SCALAR or a `signal_group`, from history.py
    phase: str
    name: str
    parameter: str = ""  # or the name of a signal


class Columns:
    """The layout of a row: a step, a pass, some float64 statistics, and `extra` other numbers."""

    def __init__(self, statistics: Sequence[str], extra: int = 0, extra_type: str = "<u2") -> None:
        self.statistics = tuple(statistics)
        times = [("step", "<i8"), ("pass_index", "<i8")]
        self.dtype = np.dtype(
            [*times, *((n, "<f8") for n in statistics), ("extra", extra_type, (extra,))]
        )
        self.width = self.dtype.itemsize

    def statistics_of(self, rows: Rows) -> NDArray[np.float64]:
        """Return a view of the statistics in contiguous rows, as a matrix."""
        shape = (len(rows), len(self.statistics))
        return np.ndarray(shape, "<f8", rows, 16 if len(rows) else 0, (self.width, 8))


class Series:
    """The rows of one tap, parameter or scalar, in the order of their passes.

    One thread writes, and any may read. The buffer is never resized, since readers have views.
    """

    __slots__ = ("_state", "columns", "key", "last_pass", "number")

    def __init__(self, key: SeriesKey, columns: Columns, number: int) -> None:
        self.key, self.columns, self.number, self.last_pass = key, columns, number, -1
        self._state = bytearray(), 0  # the buffer, and how many of its bytes are rows

    def __len__(self) -> int:
        return self._state[1] // self.columns.width

    def __bool__(self) -> bool:
        """Return True even for an empty series, which `__len__` would make false."""
        return True

    @property
    def data(self) -> memoryview:
        buffer, used = self._state
        return memoryview(buffer)[:used]

    def rows(self) -> Rows:
        """Return a view of the rows. A statistic that arrives late may still be written into it."""
        return np.frombuffer(self.data, self.columns.dtype)

    def rows_until(self, pass_index: int | None) -> Rows:
        """Return the rows up to and including a pass, or all of them with None."""
        rows = self.rows()
        if pass_index is None:
            return rows
        return rows[: rows["pass_index"].searchsorted(pass_index, "right")]

    def append(self, data: bytes | memoryview, last_pass: int, most_bytes: int) -> bool:
        """Add rows, and say whether there are now over `most_bytes` of them."""
        buffer, used = self._state
        if (end := used + len(data)) > len(buffer):
            larger = bytearray(max(min(2 * end, most_bytes), end))
            larger[:used] = memoryview(buffer)[:used]
            buffer = larger
        buffer[used:end] = data
        self._state, self.last_pass = (buffer, end), last_pass
        return end > most_bytes

    def replace(self, rows: Rows) -> None:
        self._state = bytearray(rows.tobytes()), rows.nbytes
        self.last_pass = int(rows["pass_index"][-1]) if len(rows) else -1


def thinned(
    tables: Sequence[bytes | memoryview], columns: Columns, capacity: int, spared: Collection[int]
) -> list[Rows]:
    """Return fewer rows for each of several series that have more than `capacity`.

    The newest quarter of `capacity` stays. The rest of a series is cut into equal stretches of
    time, and each keeps the rows with each statistic's minimum, maximum and first value that is
    not finite. Some evenly spaced rows stay too, and so do those of the passes in `spared`. All
    series are done at once, as there may be thousands.
    """
    rows = np.frombuffer(b"".join(tables), columns.dtype)
    lengths = np.array([len(each) // columns.width for each in tables])
    ends, owner = np.cumsum(lengths), np.repeat(np.arange(len(tables)), lengths)
    old_ends = ends - capacity // 4
    is_kept = np.arange(len(rows)) >= old_ends[owner]
    old = np.flatnonzero(~is_kept)
    passes, firsts = rows["pass_index"], rows["pass_index"][ends - lengths]
    spans = np.maximum(passes[old_ends - 1] - firsts, 0) + 1
    progress = ((passes[old] - firsts[owner[old]]) / spans[owner[old]]).clip(0, 1 - 1e-9)

    def starts_of(stretches: int) -> NDArray[np.intp]:
        stretch = owner[old] * stretches + (progress * stretches).astype(np.int64)
        return np.flatnonzero(np.diff(stretch, prepend=-1))

    statistics = np.ascontiguousarray(columns.statistics_of(rows)[old].T)
    starts = starts_of(max(3 * capacity // (16 * len(statistics)), 1))
    for name, values in zip(columns.statistics, statistics, strict=True):
        if name == "value" or not np.isnan(values).all():
            is_kept[old[_extremes(values, name, starts)]] = True
    # For even spacing, prefer rows with the most statistics, as only sampled passes have some.
    known = np.count_nonzero(~np.isnan(statistics), axis=0)
    starts = starts_of(max(capacity // 8, 1))
    is_kept[old[_firsts(known == _spread(np.maximum, known, starts), starts)]] = True
    is_kept[ends - lengths] = True
    if spared:
        is_kept |= np.isin(passes, list(spared))
    kept = np.frombuffer(rows, (np.uint8, columns.width))[is_kept].view(columns.dtype)[:, 0]
    return np.split(kept, np.cumsum(is_kept)[ends[:-1] - 1])


def _extremes(values: NDArray[np.float64], name: str, starts: NDArray[np.intp]) -> NDArray[np.intp]:
    is_finite = np.isfinite(values)
    finite = np.where(is_finite, values, np.nan)
    marks = [finite == _spread(pick, finite, starts) for pick in (np.fmin, np.fmax)]
    # Only in a logged value is NaN a fault. In other columns it means "not measured".
    if name in ("nan", "inf"):
        marks.append(values > 0)
    else:
        marks.append(~is_finite if name == "value" else np.isinf(values))
    return np.concatenate([_firsts(each, starts) for each in marks])


def _spread(pick: np.ufunc, values: NDArray[Any], starts: NDArray[np.intp]) -> NDArray[Any]:
    """Return, for each value, what `pick` reduces its stretch to."""
    return np.repeat(pick.reduceat(values, starts), np.diff(starts, append=len(values)))


def _firsts(is_marked: NDArray[np.bool_], starts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the first marked position at or after each start."""
    marked = np.flatnonzero(is_marked)
    places = np.searchsorted(marked, starts)
    return marked[places[places < len(marked)]]
