"""Exact statistics in float64, a chunk at a time."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CHUNK = 1 << 16  # stays in cache
# BLAS shares a longer product between threads, which stall on a machine that is busy training.
_DOT_LENGTH = 8192
# Raw moments lose digits when the mean dwarfs the spread; past this ratio, centre first.
_MOST_CANCELLATION = 1e3


class Figures(NamedTuple):
    min: float
    max: float
    mean: float
    std: float
    nan: int
    inf: int
    zeros: int


class Part(NamedTuple):
    """A summary of one chunk. All but `nan` and `inf` are of its finite values."""

    size: int
    min: float
    max: float
    mean: float
    squares: float  # about the mean
    nan: int
    inf: int
    zeros: int


def only_value(mean: float, nan: float, inf: float) -> float:
    """Of a tensor with one element, from its figures. Inf may be of either sign."""
    return math.nan if nan else math.inf if inf else mean


def exact_value(array: NDArray[Any]) -> float:
    """Of an array with one element. A complex one gives its magnitude, as its figures do."""
    value = array.item()
    return float(abs(value) if isinstance(value, complex) else value)


def measure_array(array: NDArray[Any]) -> Figures:
    flat = array.reshape(-1)
    return merge(summarise(flat[start : start + CHUNK]) for start in range(0, flat.size, CHUNK))


@np.errstate(all="ignore")
def merge(parts: Iterable[Part]) -> Figures:
    size = nan = inf = zeros = 0
    least, most, mean, squares = math.inf, -math.inf, 0.0, 0.0
    for part in parts:
        nan, inf, zeros = nan + part.nan, inf + part.inf, zeros + part.zeros
        if part.size:
            least, most = min(least, part.min), max(most, part.max)
            # Chan's rule for merging moments.
            shift, size = part.mean - mean, size + part.size
            squares += part.squares + shift * (part.size * (size - part.size) / size) * shift
            mean += shift * (part.size / size)
    if not size:
        return Figures(math.nan, math.nan, math.nan, math.nan, nan, inf, 0)
    return Figures(least, most, mean, math.sqrt(squares / size), nan, inf, zeros)


def summarise(chunk: NDArray[Any]) -> Part:
    """The caller silences NumPy's warnings about NaN and overflow, as `merge` does."""
    if chunk.dtype.kind == "c":
        chunk = np.abs(chunk.astype(np.complex128))
    elif chunk.dtype != np.float32:
        chunk = chunk.astype(np.float64, copy=False)
    low, high, nan, inf = float(chunk.min()), float(chunk.max()), 0, 0
    if not (math.isfinite(low) and math.isfinite(high)):
        nan, inf = (int(np.count_nonzero(test(chunk))) for test in (np.isnan, np.isinf))
        chunk = chunk[np.isfinite(chunk)]
        low, high = float(chunk.min(initial=math.inf)), float(chunk.max(initial=-math.inf))
    zeros = int(np.count_nonzero(chunk == 0)) if low <= 0 <= high else 0
    mean, squares = _moments(chunk.astype(np.float64, copy=False)) if low < high else (low, 0.0)
    return Part(chunk.size, low, high, mean, squares, nan, inf, zeros)


def _moments(values: NDArray[np.float64]) -> tuple[float, float]:
    total, raw = float(values.sum()), _sum_of_squares(values)
    mean = total / values.size
    squares = raw - total * mean
    return mean, squares if raw < squares * _MOST_CANCELLATION else _sum_of_squares(values - mean)


def _sum_of_squares(values: NDArray[np.float64]) -> float:
    runs = (values[start : start + _DOT_LENGTH] for start in range(0, values.size, _DOT_LENGTH))
    return sum(float(run.dot(run)) for run in runs)
