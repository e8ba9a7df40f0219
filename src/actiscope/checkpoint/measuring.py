"""The statistics of stored tensors, in one pass over their bytes and in constant memory."""

import itertools
import math
import os
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from actiscope.checkpoint.progress import progress
from actiscope.checkpoint.scanning import Scan, scan
from actiscope.checkpoint.stored import CHUNK, Array, Stored
from actiscope.core.figures import Figures, Part, merge
from actiscope.core.form import spread_stride

BINS = 32
MOST_BINNED = 1 << 16  # of a larger tensor, so many elements stand for all in its histogram
_MOST_THREADS = 4  # more would mostly wait for the GIL
_AHEAD = 64  # tensors, whose samples wait in memory


class Measures(NamedTuple):
    figures: Figures
    abs_mean: float
    l2: float
    histogram: tuple[int, ...]  # of equal bins from min to max


def measure_all(tensors: Iterable[Stored]) -> dict[Hashable, Measures]:
    """By identity."""
    distinct = list({each.identity: each for each in tensors if not each.unreadable}.values())
    total = sum(each.explicit for each in distinct)
    found = {}
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        with progress(total=total, desc="Measuring", unit=" values", unit_scale=True) as bar:
            for first in range(0, len(distinct), _AHEAD):
                started = [(each, _scans(each, pool)) for each in distinct[first : first + _AHEAD]]
                for tensor, scans in started:
                    found[tensor.identity] = _measures(tensor, list(scans))
                    bar.update(tensor.explicit)
    finally:
        pool.shutdown(cancel_futures=True)
    return found


def _scans(tensor: Stored, pool: ThreadPoolExecutor) -> Iterator[Scan]:
    """A large tensor's begin at once, and any other's when it is asked for."""
    every = itertools.repeat(spread_stride(tensor.explicit, MOST_BINNED))
    if tensor.size < CHUNK or not (slabs := tensor.slabs()):
        return map(scan, [tensor], every)
    return pool.map(scan, slabs, every, itertools.accumulate((e.size for e in slabs), initial=0))


def _measures(tensor: Stored, scans: list[Scan]) -> Measures:
    implied = tensor.size - tensor.explicit
    parts = [part for each in scans for part in each.parts]
    figures = merge([*parts, Part(implied, 0.0, 0.0, 0.0, 0.0, 0, 0, implied)])
    if not (finite := tensor.size - figures.nan - figures.inf):
        return Measures(figures, math.nan, math.nan, ())
    l2 = math.hypot(figures.mean, figures.std) * math.sqrt(finite)
    histogram: tuple[int, ...] = (finite,)
    if 0 < figures.max - figures.min < math.inf:
        sample = np.concatenate([values for each in scans for values in each.sample])
        histogram = _histogram(tensor, sample[np.isfinite(sample)], figures)
    return Measures(figures, sum(each.magnitude for each in scans) / finite, l2, histogram)


@np.errstate(all="ignore")
def _histogram(tensor: Stored, sample: Array, figures: Figures) -> tuple[int, ...]:
    def bins(values: Array) -> Array:
        places = (values.astype(np.float64) - figures.min) / (figures.max - figures.min) * BINS
        return np.minimum(places.astype(np.intp), BINS - 1)

    counts = np.bincount(bins(sample), minlength=BINS) * spread_stride(tensor.explicit, MOST_BINNED)
    if implied := tensor.size - tensor.explicit:
        counts[bins(np.zeros(1))] += implied
    counts[[0, -1]] = np.maximum(counts[[0, -1]], 1)  # the extremes are known to be there
    return tuple(counts.tolist())
