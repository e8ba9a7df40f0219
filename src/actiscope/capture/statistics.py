"""Exact statistics of a whole tensor, in float64, with little memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from actiscope.capture.tensors import in_memory_order

# On the CPU a chunk stays in cache, and is too small for torch to share between threads, which
# stall at every operation on a busy machine. Each chunk on a GPU costs a few syncs.
_CPU_CHUNK, _DEVICE_CHUNK = (1 << 15) - 64, 1 << 22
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


def measure(tensor: Tensor) -> Figures:
    count = nan = inf = zeros = 0
    least, most, mean, squares = math.inf, -math.inf, 0.0, 0.0
    for chunk in _chunks(in_memory_order(tensor), _CPU_CHUNK if tensor.is_cpu else _DEVICE_CHUNK):
        wide = _widen(chunk)
        narrow = chunk if chunk.dtype == torch.float32 else wide
        low, high = map(float, narrow.aminmax())
        if not (math.isfinite(low) and math.isfinite(high)):
            chunk_nan, size = int(wide.isnan().count_nonzero()), wide.numel()
            narrow = wide = wide[wide.isfinite()]
            nan, inf = nan + chunk_nan, inf + size - wide.numel() - chunk_nan
            if not wide.numel():
                continue
            low, high = map(float, wide.aminmax())
        size = wide.numel()
        if low <= 0 <= high:
            zeros += size - int(narrow.bool().count_nonzero())
        least, most = min(least, low), max(most, high)

        # Chan's rule for merging the moments of two parts.
        chunk_mean, chunk_squares = (low, 0.0) if low == high else _moments(wide)
        shift, count = chunk_mean - mean, count + size
        squares += chunk_squares + shift * (size * (count - size) / count) * shift
        mean += shift * (size / count)
    if not count:
        return Figures(math.nan, math.nan, math.nan, math.nan, nan, inf, 0)
    return Figures(least, most, mean, math.sqrt(squares / count), nan, inf, zeros)


def _chunks(tensor: Tensor, size: int) -> Iterator[Tensor]:
    if tensor.numel() <= size:
        yield tensor if tensor.dim() == 1 else tensor.reshape(-1)
    elif len(tensor) == 1:
        yield from _chunks(tensor[0], size)
    else:
        for part in tensor.split(max(size * len(tensor) // tensor.numel(), 1)):
            yield from _chunks(part, size)


def _widen(chunk: Tensor) -> Tensor:
    if not (chunk.is_cpu or chunk.is_cuda):
        chunk = chunk.cpu()  # Apple's GPUs have no float64
    return chunk.to(torch.complex128).abs() if chunk.is_complex() else chunk.double()


def _moments(values: Tensor) -> tuple[float, float]:
    """The mean, and the sum of squares about it."""
    total, raw = float(values.sum()), _sum_of_squares(values)
    mean = total / values.numel()
    squares = raw - total * mean
    if not raw < squares * _MOST_CANCELLATION:
        squares = _sum_of_squares(values - mean)
    return mean, squares


def _sum_of_squares(values: Tensor) -> float:
    # Not dot, which is quicker but goes to BLAS and its threads.
    length = float(torch.linalg.vector_norm(values))
    return length * length
