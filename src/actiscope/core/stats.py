"""This module defines a tensor's statistics, and computes them for NumPy arrays.

They are exact: each chunk gives a row (`rows.py`) in float64, and the rows are merged. The public
`Stats` is a `TensorInfo` and a `TensorStats` together.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core import rows
from actiscope.core.rows import Floats, merge_rows

CHUNK = 1 << 16  # stays in cache
# BLAS shares a longer product between threads, which stall on a machine that is busy training.
_DOT_LENGTH = 8192
# Raw moments lose digits when the mean dwarfs the spread; past this ratio, centre first.
_MOST_CANCELLATION = 1e3
# Outside this range the squares of float64 values could overflow or underflow.
_SAFE_SIZES = (1e-100, 1e100)

Row = Sequence[float]


class TensorStats(NamedTuple):
    """The statistics of one tensor's values. The fields mean the same as in `Stats`."""

    min: float
    max: float
    mean: float
    std: float
    nan: int
    inf: int
    zeros: int


def scalar_from_stats(mean: float, nan: float, inf: float) -> float:
    """Return a one-element tensor's value from its statistics. The sign of an Inf is lost."""
    return math.nan if nan else math.inf if inf else mean


def scalar_from_array(array: NDArray[Any]) -> float:
    """Return a one-element array's value, or its magnitude if complex, as in the statistics."""
    value = array.item()
    return float(abs(value) if isinstance(value, complex) else value)


def measure_array(array: NDArray[Any]) -> TensorStats:
    flat = array.reshape(-1)
    return merge(summarise(flat[start : start + CHUNK]) for start in range(0, flat.size, CHUNK))


@np.errstate(all="ignore")
def merge(parts: Iterable[Row]) -> TensorStats:
    """Return a tensor's statistics from the rows of its parts."""
    table = np.array(list(parts) or [row_of_zeros(0)])
    if len(table) > 1 or not table[0, rows.COUNT]:
        table = merge_rows(table, np.zeros(1, np.intp))
    return stats_of_row(table[0])


def stats_of_row(row: Floats, scale: float = 1.0) -> TensorStats:
    """Return a merged row as the `TensorStats` of the values divided by `scale`."""
    _, low, high, mean, _, std, zeros, nan, positive, negative = row.tolist()
    low, high, mean, std = (each / (scale or math.nan) for each in (low, high, mean, std))
    return TensorStats(low, high, mean, std, int(nan), int(positive + negative), int(zeros))


def row_of_zeros(count: int) -> Row:
    return count, 0.0, 0.0, 0.0, 0.0, 0.0, count, 0, 0, 0


def summarise(chunk: NDArray[Any]) -> Row:
    """Return a chunk's row. The caller must silence NumPy's warnings, as `merge` does."""
    if chunk.dtype.kind == "c":
        chunk = np.abs(chunk.astype(np.complex128))
    elif chunk.dtype != np.float32:
        chunk = chunk.astype(np.float64, copy=False)
    low, high, nonfinite = float(chunk.min()), float(chunk.max()), [0, 0, 0]
    if not (math.isfinite(low) and math.isfinite(high)):
        nonfinite = [int(test(chunk).sum()) for test in (np.isnan, np.isposinf, np.isneginf)]
        chunk = chunk[np.isfinite(chunk)]
        low, high = float(chunk.min(initial=math.inf)), float(chunk.max(initial=-math.inf))
    zeros = int(np.count_nonzero(chunk == 0)) if low <= 0 <= high else 0
    if not low < high:
        return chunk.size, low, high, low, 0.0, 0.0, zeros, *nonfinite
    values, peak, unit = chunk.astype(np.float64, copy=False), max(-low, high), 1.0
    if not _SAFE_SIZES[0] < peak < _SAFE_SIZES[1]:
        unit = math.ldexp(0.5, math.frexp(peak)[1])
        values = values / unit
    mean, squares = _moments(values)
    std = math.sqrt(squares / chunk.size)
    return chunk.size, low, high, mean * unit, 0.0, std * unit, zeros, *nonfinite


def _moments(values: NDArray[np.float64]) -> tuple[float, float]:
    total, raw = float(values.sum()), _sum_of_squares(values)
    mean = total / values.size
    squares = raw - total * mean
    return mean, squares if raw < squares * _MOST_CANCELLATION else _sum_of_squares(values - mean)


def _sum_of_squares(values: NDArray[np.float64]) -> float:
    runs = (values[start : start + _DOT_LENGTH] for start in range(0, values.size, _DOT_LENGTH))
    return sum(float(run.dot(run)) for run in runs)


def histogram(values: NDArray[Any], low: float, high: float, bins: int) -> NDArray[np.intp]:
    """Count finite values in equal bins from `low` to `high`. Those outside go in the end bins.

    Unlike `np.histogram`, it accepts a range that is narrow for the values' dtype.
    """
    places = (values.astype(np.float64).reshape(-1) - low) / (high - low) * bins
    return np.bincount(places.clip(0, bins - 1).astype(np.intp), minlength=bins)


class TensorInfo(NamedTuple):
    """A tensor's metadata: what is known of it without reading its values."""

    shape: tuple[int, ...]
    dtype: str
    device: str
    step: int
    pass_index: int
    phase: str
    note: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """This record has the statistics of a whole tensor, and says when it was seen.

    A complex tensor is described by its magnitudes.

    Attributes:
        shape: The tensor's shape. `dtype` and `device` are text.
        min: The smallest finite value, or NaN if no value is finite. `max`, `mean` and `std` are
            likewise of the finite values, and `std` is the population's.
        nan: The number of NaN values. `inf` and `zeros` are counts too.
        step: The step in which the tensor was seen. `pass_index` and `phase` give its pass and its
            phase.
        note: Anything else that you need to read the numbers correctly, such as that they describe
            a shard; or None.
    """

    shape: tuple[int, ...]
    dtype: str
    device: str
    min: float
    max: float
    mean: float
    std: float
    nan: int
    inf: int
    zeros: int
    step: int
    pass_index: int
    phase: str
    note: str | None = None


def stats_of(info: TensorInfo, statistics: TensorStats) -> Stats:
    return Stats(**info._asdict(), **statistics._asdict())
