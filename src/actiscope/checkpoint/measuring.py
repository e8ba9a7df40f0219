"""The statistics of stored tensors, in one pass over their bytes and in constant memory."""

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from actiscope.checkpoint.progress import progress
from actiscope.checkpoint.stored import Array, Stored
from actiscope.core.figures import Figures, Part, merge, summarise

BINS = 32
MOST_BINNED = 1 << 16  # of a larger tensor, so many elements stand for all in its histogram


class Measures(NamedTuple):
    figures: Figures
    abs_mean: float
    l2: float
    histogram: tuple[int, ...]  # of equal bins from min to max


def measure_all(tensors: Iterable[Stored]) -> dict[Hashable, Measures]:
    """By identity."""
    distinct = {each.identity: each for each in tensors if not each.unreadable}
    total = sum(each.explicit for each in distinct.values())
    with progress(total=total, desc="Measuring", unit=" values", unit_scale=True) as bar:
        return {key: _Tally(each, bar).measures() for key, each in distinct.items()}


def widened(chunk: Array) -> Array:
    """float32 holds every narrower float exactly. Complex values count by magnitude."""
    if chunk.dtype.kind == "c":
        return np.abs(chunk.astype(np.complex128))
    is_narrow = chunk.dtype == np.float32 or chunk.itemsize <= 2
    return chunk.astype(np.float32 if is_narrow else np.float64, copy=False)


class _Tally:
    def __init__(self, tensor: Stored, bar: Any) -> None:
        self._tensor, self._bar = tensor, bar
        self._every = _stride(tensor)
        self._magnitude = 0.0
        self._sample: list[Array] = []

    def measures(self) -> Measures:
        figures = merge(self._parts())
        if not (finite := self._tensor.size - figures.nan - figures.inf):
            return Measures(figures, math.nan, math.nan, ())
        l2 = math.hypot(figures.mean, figures.std) * math.sqrt(finite)
        return Measures(figures, self._magnitude / finite, l2, self._histogram(figures, finite))

    def _parts(self) -> Iterator[Part]:
        done = 0
        for chunk in map(widened, self._tensor.chunks()):
            yield (part := summarise(chunk))
            self._sample.append(chunk[-done % self._every :: self._every].copy())
            self._magnitude += _magnitude(chunk, part)
            done += chunk.size
            self._bar.update(chunk.size)
        if implied := self._tensor.size - done:
            yield Part(implied, 0.0, 0.0, 0.0, 0.0, 0, 0, implied)

    @np.errstate(all="ignore")
    def _histogram(self, figures: Figures, finite: int) -> tuple[int, ...]:
        if not 0 < (span := figures.max - figures.min) < math.inf:
            return (finite,)

        def bins(values: Array) -> Array:
            places = (values.astype(np.float64) - figures.min) / span * BINS
            return np.minimum(places.astype(np.intp), BINS - 1)

        sample = np.concatenate(self._sample)
        if finite < self._tensor.size:
            sample = sample[np.isfinite(sample)]
        counts = np.bincount(bins(sample), minlength=BINS) * self._every
        if implied := self._tensor.size - self._tensor.explicit:
            counts[bins(np.zeros(1))] += implied
        counts[[0, -1]] = np.maximum(counts[[0, -1]], 1)  # the extremes are known to be there
        return tuple(counts.tolist())


def _stride(tensor: Stored) -> int:
    """It shares no factor with a row's length, or it would take only some of the columns."""
    every = max(-(-tensor.explicit // MOST_BINNED), 1)
    while math.gcd(every, tensor.explicit) > 1:
        every += 1
    return every


def _magnitude(chunk: Array, part: Part) -> float:
    if not part.size:
        return 0.0
    if part.min >= 0 or part.max <= 0:
        return abs(part.mean) * part.size
    if part.size < chunk.size:
        chunk = chunk[np.isfinite(chunk)]
    total = float(np.abs(chunk).sum())  # pairwise, so float32 is good to a millionth
    return total if total < math.inf else float(np.abs(chunk).sum(dtype=np.float64))
