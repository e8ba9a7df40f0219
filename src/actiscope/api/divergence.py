"""How far one tensor is from another, and how far rounding alone would take it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from actiscope.core.text import shape_text

# By the coarser of the two dtypes: above what rounding does to a sound model.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-5, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_CHUNK = 1 << 20


class Difference(NamedTuple):
    tap: str
    relative: float  # ‖b − a‖ / ‖a‖; infinite if the shapes, or the places of NaN and Inf, differ
    largest: float  # of |b − a|
    note: str


def tolerance_for(dtypes: Iterable[torch.dtype]) -> float:
    return max((_TOLERANCES.get(each.to_real(), 0) for each in dtypes), default=0)


def difference_of(name: str, a: Tensor, b: Tensor) -> Difference:
    if a.shape != b.shape:
        shapes = f"shapes {shape_text(a.shape)} and {shape_text(b.shape)}"
        return Difference(name, math.inf, math.inf, shapes)
    dtype = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
    error = size = largest = 0.0
    odd = 0
    for parts in zip(a.reshape(-1).split(_CHUNK), b.reshape(-1).split(_CHUNK), strict=True):
        x, y = (part.to(dtype) for part in parts)
        finite = x.isfinite() & y.isfinite()
        odd += int((~finite & (x != y) & ~(x.isnan() & y.isnan())).sum())
        gaps = torch.where(finite, (y - x).abs(), 0)
        error = math.hypot(error, float(gaps.norm()))
        size = math.hypot(size, float(torch.where(finite, x.abs(), 0).norm()))
        largest = max(largest, float(gaps.max()))
    if odd:
        return Difference(name, math.inf, math.inf, f"NaN or Inf differs in {odd:,} places")
    return Difference(name, error / size if size else math.inf if error else 0.0, largest, "")
