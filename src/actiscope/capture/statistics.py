"""Exact statistics of a whole tensor, with little memory."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actiscope.capture.tensors import in_memory_order, numpy_compatible
from actiscope.core.figures import CHUNK, Figures, Part, merge, summarise

# Its scratch memory is 48 MB in float32, and float32 counts this far exactly.
_DEVICE_CHUNK = 1 << 22
_NATIVE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def measure(tensor: Tensor) -> Figures:
    """On the host. Not every other device has float64, so their values come here."""
    tensor = _plain(tensor)
    pieces = [tensor] if tensor.is_cpu else map(Tensor.cpu, chunks_of(tensor, _DEVICE_CHUNK))
    chunks = (chunk for piece in pieces for chunk in chunks_of(piece, CHUNK))
    # A copy, since numpy() forbids a storage ever to be resized, as FSDP does.
    dtype = numpy_compatible(tensor.dtype)
    return merge(summarise(chunk.to(dtype, copy=True).numpy()) for chunk in chunks)


def tally(tensor: Tensor) -> tuple[Tensor, list[int]]:
    """On the tensor's device, with nothing read back: the arguments of `figures_of_tally`."""
    moments: list[Tensor] = []
    counts: list[Tensor] = []
    sizes = []
    for chunk in chunks_of(_plain(tensor), _DEVICE_CHUNK):
        _tally_chunk(chunk, moments, counts)
        sizes.append(len(chunk))
    groups = (torch.stack(each).view(len(sizes), -1) for each in (moments, counts))
    return torch.cat([group.double() for group in groups], dim=1), sizes


def _tally_chunk(chunk: Tensor, moments: list[Tensor], counts: list[Tensor]) -> None:
    """Twelve launches. Masks would take twice as many, and several times the memory traffic."""
    if chunk.dtype not in _NATIVE:
        chunk = chunk.to(torch.complex128).abs() if chunk.is_complex() else chunk.double()
    scratch, filled = torch.empty_like(chunk), torch.empty_like(chunk, dtype=torch.float64)

    def replacing(nan: float, inf: float) -> Tensor:
        return torch.nan_to_num(chunk, nan, inf, inf, out=scratch)

    # The least finite value stands in for NaN and Inf; the host takes those copies out again.
    least = replacing(math.inf, math.inf).amin()
    torch.maximum(replacing(-math.inf, -math.inf), least, out=filled)
    moments += torch.aminmax(filled)
    moments += torch.var_mean(filled.sub_(least), correction=0)

    def nonzero(values: Tensor) -> Tensor:
        counter = torch.float64 if values.dtype == torch.float64 else torch.float32
        count: Tensor = torch.linalg.vector_norm(values, 0, dtype=counter)
        return count

    counts += [nonzero(chunk), nonzero(replacing(0, 1)), nonzero(replacing(0, 0))]


def figures_of_tally(rows: NDArray[np.float64], sizes: list[int]) -> Figures:
    return merge(_part(row, size) for row, size in zip(rows.tolist(), sizes, strict=True))


def _part(row: list[float], total: int) -> Part:
    least, most, variance, above_least = row[:4]
    nonzero, without_nan, without_either = map(int, row[4:])
    size = total - (nonzero - without_either)
    squares = variance * total
    if 0 < size < total:
        # Chan's rule, backwards, for the copies of `least`.
        above_least *= total / size
        squares = max(squares - above_least * (size * (total - size) / total) * above_least, 0.0)
    if math.isnan(squares):  # float64 overflowed
        squares = math.inf
    nan, inf = nonzero - without_nan, without_nan - without_either
    return Part(size, least, most, least + above_least, squares, nan, inf, total - nonzero)


def _plain(tensor: Tensor) -> Tensor:
    return in_memory_order(tensor.resolve_conj().resolve_neg())


def chunks_of(tensor: Tensor, size: int) -> Iterator[Tensor]:
    if tensor.numel() <= size:
        yield tensor if tensor.dim() == 1 else tensor.reshape(-1)
    elif len(tensor) == 1:
        yield from chunks_of(tensor[0], size)
    else:
        for part in tensor.split(max(size * len(tensor) // tensor.numel(), 1)):
            yield from chunks_of(part, size)
