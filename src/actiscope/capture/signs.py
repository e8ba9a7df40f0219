"""Taking a tensor's signs on its own device. Call all of this undisturbed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actiscope.capture.parcel import Parcel
from actiscope.capture.tensors import dtype_name
from actiscope.core.figures import Figures
from actiscope.core.form import spread_stride, unravel
from actiscope.core.signs import Channels, Flaw, Signs

_SKETCH_VALUES, _SKETCH_SAMPLES = 512, 16
_MOST_CHANNELS = 16_384  # more are a vocabulary
_SCRATCH_VALUES = 1 << 24
_STANDS_OUT = 4  # times the mean peak; below any useful threshold for outliers
# Outside these, squares may have left float32's range.
_SAFE_NORMS = (1e-12, 1e18)


def take_signs(
    tensor: Tensor,
    channel_axis: int | None,
    real: Tensor | None,
    figures: Callable[[], Figures],
    parcel: Parcel,
    sample_axis: int,
) -> Callable[[], Signs]:
    """`real` broadcasts to the tensor, and is False for padding."""
    shape, dtype = tuple(tensor.shape), dtype_name(tensor.dtype)
    is_turned = sample_axis and len(shape) == 3
    sketch = _sketch(tensor.transpose(0, 1) if is_turned else tensor)
    if real is not None:
        spread = real.expand(shape)
        sketch.masked_fill_(~_sketch(spread.transpose(0, 1) if is_turned else spread), math.nan)
    sketched = parcel.fetch(sketch)
    if channel_axis is None or shape[channel_axis] > _MOST_CHANNELS:
        return lambda: Signs(shape, dtype, figures(), None, sketched())
    channels = _channels(tensor, channel_axis, real, parcel)
    return lambda: Signs(shape, dtype, figures(), channels(), sketched(), real is not None)


def _sketch(tensor: Tensor) -> Tensor:
    """A copy. Striding an axis at a time needs no indices, and suits any memory layout."""
    if tensor.dim() < 2:
        step = -(-tensor.numel() // _SKETCH_VALUES)
        return tensor.reshape(-1, 1)[::step].clone()
    samples = tensor[:: -(-len(tensor) // _SKETCH_SAMPLES)]
    places = _SKETCH_VALUES // len(samples)
    stride = spread_stride(samples.numel() // len(samples), places)
    if tensor.is_contiguous():
        return samples.flatten(1)[:, ::stride].clone()
    flat = torch.arange(0, samples[0].numel(), stride, device=tensor.device)
    return samples[(slice(None), *unravel(flat, tensor.shape[1:]))]


def _channels(
    tensor: Tensor, axis: int, real: Tensor | None, parcel: Parcel
) -> Callable[[], Channels]:
    others = [each for each in range(tensor.dim()) if each != axis]
    if real is None:
        highs, lows = _ends(tensor, others)
    else:  # padding counts as zero, which neither fires nor stands out
        rows = max(_SCRATCH_VALUES * len(tensor) // tensor.numel(), 1)
        parts = zip(tensor.split(rows), real.split(rows), strict=True)
        ends = [_ends(part.where(is_real, 0), others) for part, is_real in parts]
        highs = torch.stack([high for high, _ in ends]).amax(0)
        lows = torch.stack([low for _, low in ends]).amin(0)
    high, low = parcel.fetch(highs), parcel.fetch(lows)
    if parcel.card is None:
        sizes = np.maximum(high(), -low())
        with np.errstate(all="ignore"):
            if not sizes.max() > _STANDS_OUT * sizes.sum(dtype=np.float64) / sizes.size:
                return lambda: Channels(axis, high(), low(), None)
    channel = torch.maximum(highs, -lows).argmax().view(1)
    line = tensor.index_select(axis, channel).abs()
    place = (line if real is None else line.where(real, 0)).argmax().view(1)
    found, shape = parcel.fetch(torch.cat([channel, place])), tuple(line.shape)

    def channels() -> Channels:
        index = list(unravel(int(found()[1]), shape))
        index[axis] = int(found()[0])
        return Channels(axis, high(), low(), tuple(index))

    return channels


def _ends(tensor: Tensor, over: list[int]) -> tuple[Tensor, Tensor]:
    if len(over) == 1 or over[0] != 0 or len(tensor) == 1 or not tensor.is_cpu:
        return tensor.amax(over), tensor.amin(over)
    # Across the batch first: a CPU is slow to reduce many short rows.
    rest = [axis - 1 for axis in over[1:]]
    return tensor.amax(0).amax(rest), tensor.amin(0).amin(rest)


def quick_rms(tensor: Tensor) -> float | None:
    """Of a CPU tensor; None if that takes more care."""
    if tensor.dtype not in (torch.float32, torch.float64) or tensor.numel() > 1 << 20:
        return None
    norm = float(torch.linalg.vector_norm(tensor))
    return norm / math.sqrt(tensor.numel()) if _SAFE_NORMS[0] < norm < _SAFE_NORMS[1] else None


def count_flaws(tensor: Tensor, sample_axis: int) -> Tensor:
    """With nothing read back: its greatest value, then each sample's count of NaN and Inf."""
    tensor = tensor.reshape(1) if tensor.dim() == 0 else tensor.movedim(sample_axis, 0)
    tensor = tensor.unsqueeze(1)
    rest, rows = list(range(1, tensor.dim())), _SCRATCH_VALUES * len(tensor) // tensor.numel()
    dtype = torch.float64 if tensor.dtype is torch.float64 else torch.float32
    counts = [
        torch.linalg.vector_norm(part - part, 0, rest, dtype=dtype)
        for part in tensor.split(max(rows, 1))
    ]
    return torch.cat([tensor.max().to(dtype).view(1), *counts])


def flaw_of(counted: NDArray[Any], size: int, dtype: torch.dtype) -> Flaw | None:
    most, counts = counted[0], counted[1:]
    if not counts.any():
        return None
    worst = "NaN" if math.isnan(most) else "Inf" if most == math.inf else "-Inf"
    elements, sample = int(counts.sum(dtype=np.float64)), int(counts.nonzero()[0][0])
    return Flaw(elements, size, dtype_name(dtype), worst, sample, None)


def flaw_on_host(tensor: Tensor, sample_axis: int) -> Flaw | None:
    flaw = flaw_of(count_flaws(tensor, sample_axis).cpu().numpy(), tensor.numel(), tensor.dtype)
    if flaw is None or not tensor.dim():
        return flaw
    sample = tensor.select(sample_axis, flaw.sample)
    place = int((~sample.isfinite()).reshape(-1).byte().argmax())
    index = list(unravel(place, sample.shape))
    index.insert(sample_axis, flaw.sample)
    return flaw._replace(first=tuple(index))
