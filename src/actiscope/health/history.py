"""Every tap's figures over time, and the user's own scalars, in bounded memory."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.moment import Moment
from actiscope.health.series import Columns, Key, Rows, Series, thinned
from actiscope.health.visit import Layer, Visit

QUANTILES = 31  # evenly spaced, each as a share of the way from min to max
OF_TAP = Columns(
    (
        *("min", "max", "mean", "std", "zeros", "nan", "inf"),
        *("silent", "dead", "grad_rms", "update_ratio"),
    ),
    QUANTILES,
)
TAP, PARAMETER, SCALAR = "tap", "parameter", "scalar"
COLUMNS = {
    TAP: OF_TAP,
    PARAMETER: Columns(("rms", "grad_rms", "update_ratio")),
    SCALAR: Columns(("value",), 4),  # and a serial number, as one may be logged twice in a pass
}
_LONGEST_FEED = 250_000  # entries, of about 300 bytes; a reader that has hung loses the oldest
_LEAST_ROWS, _MOST_ROWS = 64, 2048

Table = dict[str, NDArray[Any]]


class Entry(NamedTuple):
    """A row as it is added, and again whenever one of its figures comes late."""

    key: Key
    row: bytes
    amended: str | None


class History:
    def __init__(self, size: int) -> None:
        self._size, self._count = size, 0
        self.taps: dict[str, dict[str, Series]] = {}  # by phase and name
        self.parameters: dict[tuple[str, str, str], Series] = {}  # by phase, tap and name
        self.scalars: dict[str, Series] = {}
        self.shapes: dict[tuple[str, str], tuple[int, ...]] = {}  # the latest, by phase and tap
        self.stepped = False  # until it is, passes stand in for steps
        self.version = self.last_pass = 0
        self._serials = itertools.count()
        self._feeds: tuple[deque[Entry], ...] = ()

    def subscribe(self) -> deque[Entry]:
        """Every row from now on, before any is thinned."""
        feed: deque[Entry] = deque(maxlen=_LONGEST_FEED)
        self._feeds = (*self._feeds, feed)
        return feed

    def unsubscribe(self, feed: deque[Entry]) -> None:
        self._feeds = tuple(each for each in self._feeds if each is not feed)

    def all_series(self) -> list[Series]:
        taps = [each for own in list(self.taps.values()) for each in list(own.values())]
        return [*taps, *list(self.parameters.values()), *list(self.scalars.values())]

    def open(self, key: Key) -> Series:
        table: dict[Any, Series] = self.scalars if key.group == SCALAR else self.parameters
        if key.group == TAP:
            table = self.taps.setdefault(key.phase, {})
        name: Any = key[1:] if key.group == PARAMETER else key.name
        if name not in table:
            self._count += 1
            table.setdefault(name, Series(key, COLUMNS[key.group]))
        return table[name]

    def merge(self, key: Key, rows: Rows) -> None:
        """Those of another history, of which some may be here already."""
        series = self.open(key)
        rows = in_order(key, np.concatenate([series.rows(), rows]))
        if len(rows) > self._capacity:
            rows = thinned(rows, series.columns, self._capacity)
        series.data = bytearray(rows.tobytes())
        self.last_pass = max(self.last_pass, int(rows["pass_index"][-1]))
        self.version += 1

    @property
    def nbytes(self) -> int:
        """At most."""
        return self._count * self._capacity * OF_TAP.dtype.itemsize

    @property
    def unit(self) -> str:
        """What `time_of` counts."""
        return "step" if self.stepped else "pass"

    @property
    def time_column(self) -> str:
        return "step" if self.stepped else "pass_index"

    def time_of(self, moment: Moment) -> int:
        return moment.step if self.stepped else moment.time

    def add_layer(self, moment: Moment, layer: Layer, dead: float) -> None:
        taps, signs = self.taps.setdefault(moment.phase, {}), layer.signs
        series = taps.get(layer.name) or self.open(Key(TAP, moment.phase, layer.name))
        *moments, nan, inf, zeros = signs.figures
        figures = (*moments, zeros / math.prod(signs.shape), nan, inf, layer.silent_share, dead)
        self._add(series, moment, *figures, math.nan, math.nan, _quantiles(layer))
        self.shapes[moment.phase, layer.name] = signs.shape

    def add_weights(self, visit: Visit) -> None:
        for parameter, rms in visit.weights.items():
            if (series := self.parameters.get(key := (visit.moment.phase, *parameter))) is None:
                series = self.open(Key(PARAMETER, *key))
            self._add(series, visit.moment, rms, math.nan, math.nan, b"")

    def add_gradients(self, visit: Visit) -> None:
        phase, at = visit.moment.phase, visit.moment.pass_index
        taps = self.taps.get(phase, {})
        for tap, rms in visit.gradients.items():
            if series := taps.get(tap):
                self._amend(series, at, "grad_rms", rms)
        for parameter, found in visit.weight_gradients.items():
            if (series := self.parameters.get((phase, *parameter))) and not isinstance(found, str):
                self._amend(series, at, "grad_rms", found)
        self.version += 1

    def add_updates(self, visit: Visit) -> None:
        """A tap's own ratio is that of its weight, or else of its first parameter."""
        phase, at, taps = visit.moment.phase, visit.moment.pass_index, set()
        for (tap, name), ratio in visit.update_ratios.items():
            if series := self.parameters.get((phase, tap, name)):
                self._amend(series, at, "update_ratio", ratio)
            if (tap not in taps or name == "weight") and (own := self.taps.get(phase, {}).get(tap)):
                self._amend(own, at, "update_ratio", ratio)
            taps.add(tap)
        self.version += 1

    def open_scalar(self, name: str) -> None:
        if name not in self.scalars:
            self.open(Key(SCALAR, "", name))

    def add_scalar(self, name: str, moment: Moment, value: float) -> None:
        self._add(self.scalars[name], moment, value, next(self._serials).to_bytes(8, "little"))

    def forget(self, taps: Collection[str]) -> None:
        for phase, own in list(self.taps.items()):
            self.taps[phase] = {name: each for name, each in own.items() if name not in taps}
        self.parameters = {key: each for key, each in self.parameters.items() if key[1] not in taps}
        self._count = sum(map(len, self.taps.values())) + len(self.parameters) + len(self.scalars)

    def clear(self) -> None:
        self.taps, self.parameters, self.scalars, self.shapes = {}, {}, {}, {}
        self._count = self.last_pass = 0
        self.version += 1

    def table(self, series: Series, rows: Rows) -> Table:
        table = {"step": rows[self.time_column].copy()}
        table |= {name: rows[name].copy() for name in ("pass_index", *series.columns.figures)}
        if series.columns is OF_TAP:
            table |= {name: table[name].astype(np.int64) for name in ("nan", "inf")}
            table["abs_max"] = np.maximum(-table["min"], table["max"])
        return table

    @property
    def _capacity(self) -> int:
        rows = self._size // (max(self._count, 1) * OF_TAP.dtype.itemsize)
        return min(max(rows, _LEAST_ROWS), _MOST_ROWS)

    def _add(self, series: Series, moment: Moment, *figures: float | bytes) -> None:
        self.stepped |= moment.stepped
        self.last_pass = max(self.last_pass, moment.pass_index)
        row = series.columns.pack(moment.step, moment.pass_index, *figures)
        series.add(row, self._capacity)
        self.version += 1
        for feed in self._feeds:
            feed.append(Entry(series.key, row, None))

    def _amend(self, series: Series, pass_index: int, figure: str, value: float) -> None:
        if figure == "grad_rms" and math.isnan(value):
            value = math.inf  # NaN stands for a gradient that was not seen
        if (row := series.amend(pass_index, figure, value)) is not None:
            for feed in self._feeds:
                feed.append(Entry(series.key, row, figure))


def in_order(key: Key, rows: Rows) -> Rows:
    """By pass, and each once. A tap or a parameter has one row in a pass: the last given."""
    if key.group == SCALAR:
        rows = rows[np.unique(rows["extra"].copy().view("<u8"), return_index=True)[1]]
        return rows[np.argsort(rows["pass_index"], kind="stable")]
    backwards = rows[::-1]
    return backwards[np.unique(backwards["pass_index"], return_index=True)[1]]


def _quantiles(layer: Layer) -> bytes:
    values, (low, high, *_) = layer.ordered, layer.signs.figures
    if not (len(values) and 0 < high - low < math.inf):
        return b""
    chosen = values.take(_places(len(values))).astype(np.float64)
    return bytes(((chosen - low) * (0xFFFF / (high - low)) + 0.5).astype("<u2").data)


@functools.lru_cache(maxsize=1024)
def _places(count: int) -> NDArray[np.intp]:
    return np.arange(1, QUANTILES + 1) * count // (QUANTILES + 1)
