"""Every tap's figures over time, and the user's own scalars, in bounded memory."""

import functools
import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.core.moment import Moment
from actiscope.health.series import Columns, Series
from actiscope.health.visit import Layer, Visit

QUANTILES = 31  # evenly spaced, each as a share of the way from min to max
OF_TAP = Columns(
    (
        *("min", "max", "mean", "std", "zeros", "nan", "inf"),
        *("silent", "dead", "grad_rms", "update_ratio"),
    ),
    QUANTILES,
)
_OF_PARAMETER = Columns(("rms", "grad_rms", "update_ratio"))
_OF_SCALAR = Columns(("value",))
_LEAST_ROWS, _MOST_ROWS = 64, 2048

Table = dict[str, NDArray[Any]]


class History:
    def __init__(self, size: int) -> None:
        self._size, self._count = size, 0
        self.taps: dict[str, dict[str, Series]] = {}  # by phase and name
        self.parameters: dict[tuple[str, str, str], Series] = {}  # by phase, tap and name
        self.scalars: dict[str, Series] = {}
        self.shapes: dict[tuple[str, str], tuple[int, ...]] = {}  # the latest, by phase and tap
        self.stepped = False  # until it is, passes stand in for steps
        self.version = self.last_pass = 0

    @property
    def nbytes(self) -> int:
        """At most."""
        return self._count * self._capacity * OF_TAP.dtype.itemsize

    def time_of(self, moment: Moment) -> int:
        return moment.step if self.stepped else moment.time

    def add_layer(self, moment: Moment, layer: Layer, dead: float) -> None:
        taps, signs = self.taps.setdefault(moment.phase, {}), layer.signs
        series = taps.get(layer.name) or taps.setdefault(layer.name, self._new(OF_TAP))
        *moments, nan, inf, zeros = signs.figures
        figures = (*moments, zeros / math.prod(signs.shape), nan, inf, layer.silent_share, dead)
        self._add(series, moment, *figures, math.nan, math.nan, _quantiles(layer))
        self.shapes[moment.phase, layer.name] = signs.shape

    def add_weights(self, visit: Visit) -> None:
        for parameter, rms in visit.weights.items():
            if (series := self.parameters.get(key := (visit.moment.phase, *parameter))) is None:
                series = self.parameters[key] = self._new(_OF_PARAMETER)
            self._add(series, visit.moment, rms, math.nan, math.nan, b"")

    def add_gradients(self, visit: Visit) -> None:
        phase, at = visit.moment.phase, visit.moment.pass_index
        taps = self.taps.get(phase, {})
        for tap, rms in visit.gradients.items():
            if series := taps.get(tap):
                series.amend(at, "grad_rms", rms)
        for parameter, found in visit.weight_gradients.items():
            if (series := self.parameters.get((phase, *parameter))) and not isinstance(found, str):
                series.amend(at, "grad_rms", found)
        self.version += 1

    def add_updates(self, visit: Visit) -> None:
        """A tap's own ratio is that of its weight, or else of its first parameter."""
        phase, at, taps = visit.moment.phase, visit.moment.pass_index, set()
        for (tap, name), ratio in visit.update_ratios.items():
            if series := self.parameters.get((phase, tap, name)):
                series.amend(at, "update_ratio", ratio)
            if (tap not in taps or name == "weight") and (own := self.taps.get(phase, {}).get(tap)):
                own.amend(at, "update_ratio", ratio)
            taps.add(tap)
        self.version += 1

    def open_scalar(self, name: str) -> None:
        if name not in self.scalars:
            self.scalars[name] = self._new(_OF_SCALAR)

    def add_scalar(self, name: str, moment: Moment, value: float) -> None:
        self._add(self.scalars[name], moment, value, b"")

    def forget(self, taps: Collection[str]) -> None:
        for phase, own in list(self.taps.items()):
            self.taps[phase] = {name: each for name, each in own.items() if name not in taps}
        self.parameters = {key: each for key, each in self.parameters.items() if key[1] not in taps}
        self._count = sum(map(len, self.taps.values())) + len(self.parameters) + len(self.scalars)

    def table(self, series: Series) -> Table:
        rows = series.rows()
        table = {"step": rows["step" if self.stepped else "pass_index"].copy()}
        table |= {name: rows[name].copy() for name in ("pass_index", *series.columns.figures)}
        if series.columns is OF_TAP:
            table |= {name: table[name].astype(np.int64) for name in ("nan", "inf")}
            table["abs_max"] = np.maximum(-table["min"], table["max"])
        return table

    @property
    def _capacity(self) -> int:
        rows = self._size // (max(self._count, 1) * OF_TAP.dtype.itemsize)
        return min(max(rows, _LEAST_ROWS), _MOST_ROWS)

    def _new(self, columns: Columns) -> Series:
        self._count += 1
        return Series(columns)

    def _add(self, series: Series, moment: Moment, *figures: float | bytes) -> None:
        self.stepped |= moment.stepped
        self.last_pass = max(self.last_pass, moment.pass_index)
        series.add(series.columns.pack(moment.step, moment.pass_index, *figures), self._capacity)
        self.version += 1


def _quantiles(layer: Layer) -> bytes:
    values, (low, high, *_) = layer.ordered, layer.signs.figures
    if not (len(values) and 0 < high - low < math.inf):
        return b""
    chosen = values.take(_places(len(values))).astype(np.float64)
    return bytes(((chosen - low) * (0xFFFF / (high - low)) + 0.5).astype("<u2").data)


@functools.lru_cache(maxsize=1024)
def _places(count: int) -> NDArray[np.intp]:
    return np.arange(1, QUANTILES + 1) * count // (QUANTILES + 1)
