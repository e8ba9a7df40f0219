"""Exact statistics of a whole tensor, on its own device, with little memory."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from actiscope.capture.tensors import in_memory_order, numpy_compatible
from actiscope.core.figures import CHUNK, Figures, Part, merge, summarise

_DEVICE_CHUNK = 1 << 22  # each costs one sync


def measure(tensor: Tensor) -> Figures:
    tensor = in_memory_order(tensor.resolve_conj().resolve_neg())
    if tensor.is_cuda:
        return merge(map(summarise_on_device, _chunks(tensor, _DEVICE_CHUNK)))
    # Not every other device has float64, so their values come to the host.
    pieces = [tensor] if tensor.is_cpu else map(Tensor.cpu, _chunks(tensor, _DEVICE_CHUNK))
    chunks = (chunk for piece in pieces for chunk in _chunks(piece, CHUNK))
    return merge(summarise(chunk.to(numpy_compatible(chunk.dtype)).numpy()) for chunk in chunks)


def summarise_on_device(chunk: Tensor) -> Part:
    values = chunk.to(torch.complex128).abs() if chunk.is_complex() else chunk.double()
    finite = values.isfinite()
    size = finite.sum(dtype=torch.float64)
    mean = values.where(finite, 0).sum() / size
    results = (
        values.where(finite, math.inf).amin(),
        values.where(finite, -math.inf).amax(),
        mean,
        (values - mean).where(finite, 0).square().sum(),
        size,
        values.isnan().sum(dtype=torch.float64),
        (values == 0).sum(dtype=torch.float64),
    )
    low, high, centre, squares, *counts = torch.stack(results).tolist()
    kept, nan, zeros = map(int, counts)
    return Part(kept, low, high, centre, squares, nan, chunk.numel() - kept - nan, zeros)


def _chunks(tensor: Tensor, size: int) -> Iterator[Tensor]:
    if tensor.numel() <= size:
        yield tensor if tensor.dim() == 1 else tensor.reshape(-1)
    elif len(tensor) == 1:
        yield from _chunks(tensor[0], size)
    else:
        for part in tensor.split(max(size * len(tensor) // tensor.numel(), 1)):
            yield from _chunks(part, size)
