"""This module stores the statistics of every tap and parameter over time, and scalars like loss.

`History` has a `Series` for each. A recorder or logger subscribes to a `Feed` of the new rows.
"""

import functools
import itertools
import math
import struct
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.names import TRAIN, PassInfo
from actiscope.core.signals import part_names
from actiscope.core.stats import TensorStats
from actiscope.run.series import Columns, Rows, Series, SeriesKey, thinned

QUANTILES = 31  # evenly spaced, each as a share of the way from min to max
STATISTICS = ("min", "max", "mean", "std", "zeros", "nan", "inf")
OF_TAP = Columns((*STATISTICS, "silent", "dead", "grad_rms", "update_ratio"), QUANTILES)
TAP, PARAMETER, SCALAR = "tap", "parameter", "scalar"
SIGNAL = "signal"
_COLUMNS = {
    TAP: OF_TAP,
    PARAMETER: Columns(("rms", "grad_rms", "update_ratio")),
    SCALAR: Columns(("value",), 4),  # and a serial number, as one may be logged twice in a pass
}
# As the `parameter` of a scalar's key, this says that actiscope logged it. A scalar that the user
# logs under the same name replaces it.
AUTOMATIC = "automatic"

_LEAST_ROWS, _MOST_ROWS = 64, 16_384
_FEED_BYTES, _ENTRY_BYTES = 64 * 10**6, 200
_THINNED_AT_ONCE = 1 << 15  # rows, so that the arrays stay in the cache
_MOST_SPARED = 1024  # passes
_PASS_BITS = 40
_pack_scalar = struct.Struct("<2qdQ").pack

Table = dict[str, NDArray[Any]]
Numbers = NDArray[np.int64]


def signal_group(parts: int) -> str:
    """Return the group of the series whose signals have this many heads or experts."""
    return f"{SIGNAL}{parts}"


@functools.cache
def columns_of(group: str) -> Columns:
    return _COLUMNS.get(group) or Columns(("value",), int(group.removeprefix(SIGNAL)), "<f4")


class FeedEntry(NamedTuple):
    """Some rows of one series, sent when they are added or when a statistic is filled in later."""

    key: SeriesKey
    rows: bytes
    news: bytes  # the same rows, with NaN in place of each statistic that an earlier entry had


class Feed:
    """A feed queues new history rows for one reader, and drops the oldest if the reader hangs."""

    def __init__(self, *, is_sampled: bool) -> None:
        self.is_sampled = is_sampled
        self.has_lost_rows = False
        self._entries: deque[FeedEntry] = deque()
        self._added = self._lost = self._taken = 0  # bytes; each is written by one thread

    @property
    def nbytes(self) -> int:
        return self._added - self._lost - self._taken

    def add(self, entry: FeedEntry) -> None:
        self._entries.append(entry)
        self._added += len(entry.rows) + _ENTRY_BYTES
        while self.nbytes > _FEED_BYTES and (oldest := self._pop()):
            self._lost += len(oldest.rows) + _ENTRY_BYTES
            self.has_lost_rows = True

    def take(self) -> Iterator[FeedEntry]:
        for _ in range(len(self._entries)):
            if entry := self._pop():
                self._taken += len(entry.rows) + _ENTRY_BYTES
                yield entry

    def clear(self) -> None:
        for _ in self.take():
            pass

    def _pop(self) -> FeedEntry | None:
        try:
            return self._entries.popleft()
        except IndexError:
            return None


class Write(NamedTuple):
    """Statistics to write to several series at one pass.

    `numbers` identifies the series, and `values` has a row for each.
    """

    numbers: Numbers
    pass_info: PassInfo
    values: NDArray[Any]
    is_sampled: bool = False


Writes = defaultdict[tuple[str, ...], list[Write]]


class History:
    """Holds all of a run's series, thinned to fit `size` bytes. One thread writes; any may read."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.stepped = False  # whether the run has steps; until then, time is counted in passes
        self.version = 0
        self._serials = itertools.count()
        self._feeds: tuple[Feed, ...] = ()
        self.clear()

    def clear(self) -> None:
        self.taps: dict[str, dict[str, Series]] = {}  # by phase and name
        self.parameters: dict[tuple[str, str, str], Series] = {}  # by phase, tap and name
        self.signals: dict[tuple[str, str, str], Series] = {}  # likewise
        self.scalars: dict[str, Series] = {}
        self.spared: frozenset[int] = frozenset()  # the passes whose rows are never thinned
        # Each output's latest shape and format (dtype, device and note), by phase and tap.
        self.shapes: dict[tuple[str, str], tuple[int, ...]] = {}
        self.formats: dict[tuple[str, str], tuple[str, str, str | None]] = {}
        self._by_number: dict[int, Series] = {}
        self._numbers = itertools.count()
        self._width = self.last_pass = 0  # the bytes of one row of every series
        self.version += 1

    def subscribe(self, *, is_sampled: bool = False) -> Feed:
        """Return a feed of every row from now on, or only of scalars and of sampled passes."""
        self._feeds = (*self._feeds, feed := Feed(is_sampled=is_sampled))
        return feed

    def unsubscribe(self, feed: Feed) -> None:
        self._feeds = tuple(each for each in self._feeds if each is not feed)
        feed.clear()

    @property
    def main_phase(self) -> str:
        """The phase that sums up the run: training, or else the first that was measured."""
        return TRAIN if self.taps.get(TRAIN) else next(iter(list(self.taps)), TRAIN)

    def all_series(self) -> list[Series]:
        return list(self._by_number.values())

    def signals_in(self, phase: str) -> dict[str, dict[str, Series]]:
        """Return a phase's series of signals, by signal and tap."""
        found: dict[str, dict[str, Series]] = {}
        for (own, tap, signal), series in list(self.signals.items()):
            if own == phase and series.data:
                found.setdefault(signal, {})[tap] = series
        return found

    def open(self, key: SeriesKey) -> Series:
        """Return or create the series for `key`, or return the user's scalar that replaces it."""
        table: dict[Any, Series] = self.parameters if key.group == PARAMETER else self.signals
        name: Any = key[1:]
        if key.group == TAP:
            table, name = self.taps.setdefault(key.phase, {}), key.name
        elif key.group == SCALAR:
            table, name = self.scalars, key.name
        known = table.get(name)
        if known is not None and (known.key == key or key.parameter == AUTOMATIC):
            return known
        if known is not None:
            self._drop(known)
        series = table[name] = Series(key, columns_of(key.group), next(self._numbers))
        self._by_number[series.number] = series
        self._width += series.columns.width
        return series

    def merge(self, key: SeriesKey, rows: Rows) -> None:
        """Add the rows of another history, of which some may be here already."""
        if (series := self.open(key)).key != key:
            return
        if key.group == SCALAR or rows["pass_index"].min() <= series.last_pass:
            series.replace(in_order(key, np.concatenate([series.rows(), rows])))
        else:
            rows = in_order(key, rows)
            series.append(rows.tobytes(), int(rows["pass_index"][-1]), self._most_bytes(series))
        if len(series) > self._most_rows:
            series.replace(*thinned([series.data], series.columns, self._capacity, self.spared))
        self.last_pass = max(self.last_pass, series.last_pass)
        self.version += 1

    def write(self, group: str, writes: Writes) -> None:
        """Add a batch of statistics, keyed by the names of their columns, or by ("extra",).

        Statistics of one series and pass share a row, even if they come in different batches.
        """
        every = [each for own in writes.values() for each in own]
        counts = [len(each.numbers) for each in every]
        times = [(e.pass_info.step, e.pass_info.pass_index, e.is_sampled) for e in every]
        steps, passes, sampled = np.repeat(np.array(times, np.int64), counts, axis=0).T
        keys = np.concatenate([each.numbers for each in every]) << _PASS_BITS | passes
        keys, places = np.unique(keys, return_inverse=True)
        rows, start = _blank_rows(group, len(keys)), 0
        rows["step"][places], rows["pass_index"][places] = steps, passes
        for names, own in writes.items():
            values = np.concatenate([each.values for each in own])
            chosen, start = places[start : start + len(values)], start + len(values)
            for name, column in zip(
                names, [values] if names == ("extra",) else values.T, strict=True
            ):
                rows[name][chosen] = column
        is_sampled = np.zeros(len(rows), bool)
        is_sampled[places[sampled > 0]] = True
        self._add(keys >> _PASS_BITS, rows, is_sampled, columns_of(group))
        self.last_pass = max(self.last_pass, int(passes.max(initial=0)))
        self.version += 1

    def add_scalar(
        self, name: str, pass_info: PassInfo, value: float, *, is_automatic: bool
    ) -> None:
        series = self.scalars.get(name)
        if series is None or (series.key.parameter and not is_automatic):
            series = self.open(SeriesKey(SCALAR, "", name, AUTOMATIC if is_automatic else ""))
        elif is_automatic and not series.key.parameter:
            return
        row = _pack_scalar(pass_info.step, pass_info.pass_index, value, next(self._serials))
        if series.append(row, pass_info.pass_index, self._most_bytes(series)):
            self._thin([series])
        self.last_pass = max(self.last_pass, pass_info.pass_index)
        self.version += 1
        for feed in self._feeds:
            feed.add(FeedEntry(series.key, row, row))

    def withdraw_automatic(self, name: str, first_pass: int) -> None:
        """Remove a scalar's rows from that pass on, unless they are the user's own."""
        if (series := self.scalars.get(name)) is not None and series.key.parameter:
            rows = series.rows()
            series.replace(rows[rows["pass_index"] < first_pass])
            self.version += 1

    def spare(self, first: int, last: int) -> None:
        """Never thin the rows of these passes. They come on top of the history's size."""
        if first >= 0 and last < 1 << _PASS_BITS and len(self.spared) + last - first < _MOST_SPARED:
            self.spared = self.spared.union(range(first, last + 1))

    def forget(self, taps: Collection[str]) -> None:
        for phase, own in list(self.taps.items()):
            self.taps[phase] = {name: each for name, each in own.items() if name not in taps}
        self.parameters = {key: each for key, each in self.parameters.items() if key[1] not in taps}
        self.signals = {key: each for key, each in self.signals.items() if key[1] not in taps}
        for series in self.all_series():
            if series.key.group != SCALAR and series.key.name in taps:
                self._drop(series)

    @property
    def nbytes(self) -> int:
        """The most memory that the existing series will take."""
        return self._width * self._most_rows

    @property
    def unit(self) -> str:
        """The unit that `time_of` counts in."""
        return "step" if self.stepped else "pass"

    @property
    def time_column(self) -> str:
        return "step" if self.stepped else "pass_index"

    def time_of(self, pass_info: PassInfo) -> int:
        return pass_info.step if self.stepped else pass_info.time

    def table(self, series: Series, rows: Rows) -> Table:
        table = {"step": rows[self.time_column].copy()}
        table |= {name: rows[name].copy() for name in ("pass_index", *series.columns.statistics)}
        if series.columns is OF_TAP:
            table |= {name: table[name].astype(np.int64) for name in ("nan", "inf")}
            table["abs_max"] = np.maximum(-table["min"], table["max"])
        elif series.key.group.startswith(SIGNAL):
            parts = rows["extra"].T.astype(np.float64)
            table |= zip(part_names(series.key.parameter, len(parts)), parts, strict=True)
        return table

    @property
    def _capacity(self) -> int:
        return min(max(self._size // (self._width or 1), _LEAST_ROWS), _MOST_ROWS)

    @property
    def _most_rows(self) -> int:
        return self._capacity + len(self.spared)

    def _most_bytes(self, series: Series) -> int:
        return self._most_rows * series.columns.width

    def _drop(self, series: Series) -> None:
        del self._by_number[series.number]
        self._width -= series.columns.width

    def _add(
        self, numbers: Numbers, rows: Rows, is_sampled: NDArray[np.bool_], columns: Columns
    ) -> None:
        """Add rows to their series. They must be sorted by series number, and then by pass."""
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        if len(late := self._complete_last_rows(numbers, rows, is_sampled, starts, columns)):
            left = np.delete(np.arange(len(rows)), late)
            numbers, rows, is_sampled = numbers[left], rows[left], is_sampled[left]
            starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        ends, passes = np.append(starts, len(rows))[1:], rows["pass_index"]
        data, width, overfull = rows.view(np.uint8).data, columns.width, []
        most, by_number = self._most_rows * width, self._by_number
        # A tap's row begins with its pass's statistics. Other rows only add to such a row.
        begins = ~np.isnan(rows["nan"]) if columns is OF_TAP else np.ones(len(rows), bool)
        is_plain = np.logical_and.reduceat(begins, starts) if len(rows) else begins
        runs = (numbers[starts], starts, ends, passes[starts], passes[ends - 1], is_plain)
        for number, start, end, first, last, plain in zip(*(e.tolist() for e in runs), strict=True):
            if (series := by_number.get(number)) is None:
                continue
            if plain and first > series.last_pass:
                if series.append(data[start * width : end * width], last, most):
                    overfull.append(series)
                if self._feeds:
                    own = rows[start:end]
                    self._publish(series, own, own, is_sampled[start:end])
            else:
                self._add_late(series, rows[start:end], begins[start:end], is_sampled[start:end])
                overfull += [series] * (len(series) * width > most)
        if overfull:
            self._thin(overfull)

    def _complete_last_rows(
        self,
        numbers: Numbers,
        rows: Rows,
        is_sampled: NDArray[np.bool_],
        starts: NDArray[np.intp],
        columns: Columns,
    ) -> list[int]:
        """Merge in the rows that add to a series' last row, and return their positions.

        This is `_add_late` for many series at once. A slow step's gradients come a batch after its
        outputs, for each of thousands of series.
        """
        passes, width = rows["pass_index"][starts].tolist(), columns.width
        if not passes or min(passes) > self.last_pass:
            return []
        all_series = map(self._by_number.get, numbers[starts].tolist())
        runs = zip(starts.tolist(), all_series, passes, strict=True)
        late = {start: each for start, each, index in runs if each and each.last_pass == index}
        if not late:
            return []
        known = np.frombuffer(
            bytearray().join(e.data[-width:] for e in late.values()), columns.dtype
        )
        news = rows[list(late)]
        statistics, added = columns.statistics_of(known), columns.statistics_of(news)
        added[added == statistics] = math.nan
        np.copyto(statistics, added, where=~np.isnan(added))
        data = known.view(np.uint8).data
        for row, (start, series) in enumerate(late.items()):
            series.data[-width:] = data[row * width : (row + 1) * width]
            if self._feeds:
                own = slice(row, row + 1)
                self._publish(series, known[own], news[own], is_sampled[start : start + 1])
        return list(late)

    def _add_late(
        self, series: Series, news: Rows, begins: NDArray[np.bool_], is_sampled: NDArray[np.bool_]
    ) -> None:
        """Merge rows into a series that may already have rows for their passes, or later ones."""
        known, columns, passes = series.rows(), series.columns, news["pass_index"]
        places = known["pass_index"].searchsorted(passes)
        is_known = places < len(known)
        is_known[is_known] = known["pass_index"][places[is_known]] == passes[is_known]
        rows, statistics = news.copy(), columns.statistics_of(known)
        for row, place in zip(np.flatnonzero(is_known), places[is_known], strict=True):
            late = columns.statistics_of(news)[row]
            late[late == statistics[place]] = math.nan
            np.copyto(statistics[place], late, where=~np.isnan(late))
            rows[row] = known[place]
        if len(new := news[begins & ~is_known]):
            if new["pass_index"][0] > series.last_pass:
                series.append(new.tobytes(), int(new["pass_index"][-1]), self._most_bytes(series))
            else:
                series.replace(in_order(series.key, np.concatenate([known, new])))
        sent = begins | is_known
        self._publish(series, rows[sent], news[sent], is_sampled[sent])

    def _publish(
        self, series: Series, rows: Rows, news: Rows, is_sampled: NDArray[np.bool_]
    ) -> None:
        """Send rows to every feed. `news` is the same rows with only their new statistics."""
        for feed in self._feeds:
            if not feed.is_sampled:
                feed.add(FeedEntry(series.key, data := rows.tobytes(), data))
            elif is_sampled.any():
                feed.add(
                    FeedEntry(series.key, rows[is_sampled].tobytes(), news[is_sampled].tobytes())
                )

    def _thin(self, overfull: Sequence[Series]) -> None:
        """Thin series as if their rows had come one by one, since batch sizes depend on timing."""
        capacity, columns = self._capacity, overfull[0].columns
        count, size = max(_THINNED_AT_ONCE // capacity, 1), (self._most_rows + 1) * columns.width
        for start in range(0, len(overfull), count):
            some = [(each, each.data) for each in overfull[start : start + count]]
            while some:
                tables = thinned([data[:size] for _, data in some], columns, capacity, self.spared)
                before, some = some, []
                for (series, data), rows in zip(before, tables, strict=True):
                    left = rows.tobytes() + data[size:]
                    if len(left) >= size:
                        some.append((series, memoryview(left)))
                    else:
                        series.replace(np.frombuffer(left, columns.dtype))


def has_quantiles(rows: Rows) -> NDArray[np.bool_]:
    """Say which of a tap's rows have quantiles. The others have a first value above their last."""
    return np.asarray(rows["extra"][..., 0] <= rows["extra"][..., -1])


def quantiles_of(ordered: NDArray[Any], low: float, high: float) -> NDArray[np.uint16]:
    """Return a row's quantiles, from a sorted sample of its tensor's finite values."""
    if not (len(ordered) and 0 < high - low < math.inf):
        return np.zeros(QUANTILES, np.uint16)
    chosen = ordered.take(np.arange(1, QUANTILES + 1) * len(ordered) // (QUANTILES + 1))
    return ((chosen.astype(np.float64) - low) / (high - low) * 0xFFFF + 0.5).astype(np.uint16)


def stats_in_row(row: Any, size: int) -> TensorStats:
    """Return the statistics in a tap's row, given the number of values in its tensor."""
    low, high, mean, std, zeros, nan, inf = (float(row[name]) for name in STATISTICS)
    return TensorStats(low, high, mean, std, int(nan), int(inf), round(zeros * size))


def in_order(key: SeriesKey, rows: Rows) -> Rows:
    """Return rows sorted by pass, without duplicates.

    A tap or a parameter has one row for each pass: the last one given.
    """
    if key.group == SCALAR:
        rows = rows[np.unique(rows["extra"].copy().view("<u8"), return_index=True)[1]]
        return rows[np.argsort(rows["pass_index"], kind="stable")]
    backwards = rows[::-1]
    return backwards[np.unique(backwards["pass_index"], return_index=True)[1]]


def _blank_rows(group: str, count: int) -> Rows:
    rows = np.zeros(count, columns_of(group).dtype)
    columns_of(group).statistics_of(rows)[:] = math.nan
    rows["extra"][:, :1] = 0xFFFF
    return rows
