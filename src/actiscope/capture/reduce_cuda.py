"""This module reduces a CUDA tensor to a row of statistics, in one Triton launch and one read.

Each of a launch's programs writes a partial row. One more launch merges those of many tensors, just
before they are copied to the host, so no atomic operation is needed. Rows are as `core/rows.py`
describes them. Only `kernels.py` imports this, once it has passed a test in another process.

A tensor is read in its own dtype. Float64 values are read three times. So are those of a program
that meets NaN, +Inf, a stray -Inf, or values whose squares float32 cannot sum.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from actiscope.core import rows

BLOCK, PROGRAMS, WARPS = 2048, 256, 8
_UNROLL = tl.constexpr(4)  # loads that each thread has in flight
# Triton 3.9 warns the user at each kernel's first launch unless fusion is chosen explicitly.
_OPTIONS = {"num_warps": WARPS, "enable_fp_fusion": True}
_WIDTH = tl.constexpr(rows.WIDTH)
_INF = tl.constexpr(float("inf"))
# A program reads its values again, in float64, if their squares may have left float32's range, or
# if cancellation would cost more than this factor.
_LEAST_SQUARES, _MOST_SQUARES = tl.constexpr(1e-24), tl.constexpr(1e36)
_MOST_CANCELLATION = tl.constexpr(16.0)
# That slow path takes one value for each thread at a time. A kernel gets as many registers as its
# most demanding branch needs, and with more of them fewer programs can run at once.
_SLOW_BLOCK = tl.constexpr(32 * WARPS)
_GROW, _SHRINK = tl.constexpr(2.0**600), tl.constexpr(2.0**-600)


@triton.jit
def _store_row(row, count, low, high, mean, rest, std, zeros, nans, positive, negative):
    tl.store(row + 0, count.to(tl.float64))
    tl.store(row + 1, low.to(tl.float64))
    tl.store(row + 2, high.to(tl.float64))
    tl.store(row + 3, mean)
    tl.store(row + 4, rest.to(tl.float64))
    tl.store(row + 5, std)
    tl.store(row + 6, zeros.to(tl.float64))
    tl.store(row + 7, nans.to(tl.float64))
    tl.store(row + 8, positive.to(tl.float64))
    tl.store(row + 9, negative.to(tl.float64))


@triton.jit
def _factor_for(low, high):
    """Return a power of two that keeps the squares of such values within float64's range."""
    peak, one = tl.maximum(-low, high), tl.full([], 1, tl.float64)
    return tl.where(peak > 1e100, one * _SHRINK, tl.where(peak < 1e-100, one * _GROW, one))


@triton.jit
def _reduce_slowly(values, size, row, first, step, block: tl.constexpr):
    """Write a program's row for any values, NaN and Inf among them."""
    lanes = tl.arange(0, _SLOW_BLOCK)
    lows = tl.full([_SLOW_BLOCK], _INF, tl.float64)
    highs = -lows
    counts = tl.zeros([_SLOW_BLOCK], tl.int32)
    zeros, nans, positive, negative = counts, counts, counts, counts
    for outer in range(first, size, step):
        for start in range(outer, tl.minimum(outer + block, size), _SLOW_BLOCK):
            is_inside = start + lanes < size
            x = tl.load(values + start + lanes, is_inside, other=0).to(tl.float64)
            is_finite = is_inside & (tl.abs(x) < _INF)
            lows = tl.minimum(lows, tl.where(is_finite, x, _INF))
            highs = tl.maximum(highs, tl.where(is_finite, x, -_INF))
            counts += is_finite.to(tl.int32)
            zeros += (is_inside & (x == 0)).to(tl.int32)
            nans += (x != x).to(tl.int32)
            positive += (x == _INF).to(tl.int32)
            negative += (x == -_INF).to(tl.int32)
    low, high, count = tl.min(lows), tl.max(highs), tl.sum(counts)
    factor = _factor_for(low, high)
    totals = tl.zeros([_SLOW_BLOCK], tl.float64)
    for outer in range(first, size, step):
        for start in range(outer, tl.minimum(outer + block, size), _SLOW_BLOCK):
            x = tl.load(values + start + lanes, start + lanes < size, other=0).to(tl.float64)
            totals += tl.where(tl.abs(x) < _INF, x * factor, 0.0)
    mean = tl.sum(totals) / tl.maximum(count, 1)
    squares = tl.zeros([_SLOW_BLOCK], tl.float64)
    for outer in range(first, size, step):
        for start in range(outer, tl.minimum(outer + block, size), _SLOW_BLOCK):
            is_inside = start + lanes < size
            x = tl.load(values + start + lanes, is_inside, other=0).to(tl.float64)
            offsets = tl.where(is_inside & (tl.abs(x) < _INF), x * factor - mean, 0.0)
            squares += offsets * offsets
    std = tl.sqrt(tl.sum(squares) / tl.maximum(count, 1))
    _store_row(
        row, count, low, high, mean / factor, tl.num_programs(0), std / factor,
        tl.sum(zeros), tl.sum(nans), tl.sum(positive), tl.sum(negative),
    )  # fmt: skip


# Triton would otherwise compile a variant for sizes of 1, of multiples of 16, and from 2**31. Each
# would stall training when it was first met, and the self-test could not afford the last.
@triton.jit(do_not_specialize=["size", "slot"])
def reduce_kernel(
    values, size: tl.int64, partials, slot, block: tl.constexpr, programs: tl.constexpr
):
    """Reduce every nth block of `values`, where n is the number of programs.

    Blocks are read from the last to the first. The end of a tensor that has just been written is
    still in the GPU's cache, and the next layer will want the start. A partial row has n in place
    of MEAN_REST, so that unused rows need not be cleared.
    """
    program, lanes = tl.program_id(0), tl.arange(0, block)
    row = partials + (slot * programs + program) * _WIDTH
    last, step = ((size - 1) // block - program) * block, tl.num_programs(0).to(tl.int64) * block
    if values.dtype.element_ty == tl.float64:
        _reduce_slowly(values, size, row, last % step, step, block)
    else:
        # Only this block can be incomplete, so the loops' loads need no mask, and are vectorised.
        inside = tl.minimum(size - last, block).to(tl.int32)
        if inside == block:
            x = tl.load(values + last + lanes).to(tl.float32)
        else:
            x = tl.load(values + last + lanes, lanes < inside).to(tl.float32)
            x = tl.where(lanes < inside, x, -_INF)
        is_kept, seen = x != -_INF, inside + last // step * block
        count, zeros = tl.sum(is_kept.to(tl.int32)).to(tl.int64), (x == 0).to(tl.int32)
        # Sums are taken around the mean of that block, since raw moments lose their digits.
        shift = tl.sum(tl.where(is_kept, x, 0.0)) / tl.maximum(count, 1).to(tl.float32)
        totals = tl.where(is_kept, x - shift, 0.0)
        squares, lows, highs = totals * totals, tl.where(is_kept, x, _INF), x
        if count == inside:
            for back in tl.range(step, last + 1, step, loop_unroll_factor=_UNROLL):
                x = tl.load(values + (last - back) + lanes).to(tl.float32)
                offsets = x - shift
                totals += offsets
                squares += offsets * offsets
                lows, highs = tl.minimum(lows, x), tl.maximum(highs, x)
                zeros += (x == 0).to(tl.int32)
            count = seen
        else:  # masked scores have -Inf at every step, so they have a loop of their own
            counts = tl.zeros([block], tl.int32)
            for back in range(step, last + 1, step):
                x = tl.load(values + (last - back) + lanes).to(tl.float32)
                is_kept = x != -_INF
                offsets = tl.where(is_kept, x - shift, 0.0)
                totals += offsets
                squares += offsets * offsets
                lows, highs = tl.minimum(lows, tl.where(is_kept, x, _INF)), tl.maximum(highs, x)
                counts += is_kept.to(tl.int32)
                zeros += (x == 0).to(tl.int32)
            count += tl.sum(counts)
        low, high = tl.min(lows), tl.max(highs)
        rest = tl.sum(totals.to(tl.float64)) / tl.maximum(count, 1)
        square = tl.sum(squares.to(tl.float64)) / tl.maximum(count, 1)
        variance, zero_count = square - rest * rest, tl.sum(zeros)
        is_usual = (square > _LEAST_SQUARES) & (square <= _MOST_CANCELLATION * variance)
        # NaN, and any Inf that was not left out, make `square` fail the first test.
        if (square < _MOST_SQUARES) & (is_usual | (low >= high)):
            mean = tl.where(low == high, low.to(tl.float64), shift.to(tl.float64) + rest)
            std = tl.where(low == high, 0.0, tl.sqrt(tl.maximum(variance, 0.0)))
            _store_row(
                row, count, low, high, mean, tl.num_programs(0), std,
                zero_count, count * 0, count * 0, seen - count,
            )  # fmt: skip
        else:
            _reduce_slowly(values, size, row, last % step, step, block)


@triton.jit
def merge_kernel(partials, merged, programs: tl.constexpr):
    """Merge the partial rows of one tensor."""
    slot, lanes = tl.program_id(0), tl.arange(0, programs)
    first = partials + slot * programs * _WIDTH
    own, is_used = first + lanes * _WIDTH, lanes < tl.load(first + 4).to(tl.int32)
    counts = tl.load(own + 0, is_used, other=0)
    has_values, count = counts > 0, tl.sum(counts)
    low = tl.min(tl.load(own + 1, has_values, other=_INF))
    high = tl.max(tl.load(own + 2, has_values, other=-_INF))
    factor, weights = _factor_for(low, high), counts / tl.maximum(count, 1.0)
    means = tl.load(own + 3, has_values, other=0) * factor
    stds = tl.load(own + 5, has_values, other=0) * factor
    mean = tl.sum(weights * means)
    variance = tl.sum(weights * (stds * stds + (means - mean) * (means - mean)))
    _store_row(
        merged + slot * _WIDTH, count, low, high, mean / factor, count * 0,
        tl.sqrt(variance) / factor,
        tl.sum(tl.load(own + 6, is_used, other=0)), tl.sum(tl.load(own + 7, is_used, other=0)),
        tl.sum(tl.load(own + 8, is_used, other=0)), tl.sum(tl.load(own + 9, is_used, other=0)),
    )  # fmt: skip


_variants: dict[tuple[object, ...], Any] = {}  # the compiled kernels


def _launch(kernel: Any, programs: int, arguments: tuple[Any, ...]) -> None:
    """Launch a kernel whose compiled variant depends only on its first argument.

    Triton's own search for the variant takes longer than the launch itself.
    """
    first = arguments[0]
    key = (id(kernel), first.get_device(), first.dtype, first.data_ptr() % 16 == 0)
    if (variant := _variants.get(key)) is None:
        _variants[key] = kernel[(programs,)](*arguments, **_OPTIONS)  # None if it is interpreted
    else:
        variant[programs, 1, 1](*arguments)


class Partials:
    """Holds the partial rows of up to `slots` tensors on one GPU, in 20 kB for each."""

    def __init__(self, device: Any, slots: int) -> None:
        self._rows = torch.empty((slots, PROGRAMS, rows.WIDTH), dtype=torch.float64, device=device)
        self._slots, self._used = slots, 0

    @property
    def is_full(self) -> bool:
        return self._used == self._slots

    def add(self, values: Tensor) -> None:
        """Reduce a float tensor that is not empty and has no gaps, on the current stream."""
        if self.is_full:  # the kernel would write past the end
            raise IndexError("there is no slot left for another tensor")
        size = values.numel()
        arguments = (values, size, self._rows, self._used, BLOCK, PROGRAMS)
        _launch(reduce_kernel, min(-(-size // BLOCK), PROGRAMS), arguments)
        self._used += 1

    def merged(self) -> Tensor:
        """Return a row for each tensor that was added, still on the GPU."""
        merged = self._rows.new_empty((self._used, rows.WIDTH))
        if self._used:
            _launch(merge_kernel, self._used, (self._rows, merged, PROGRAMS))
        return merged
