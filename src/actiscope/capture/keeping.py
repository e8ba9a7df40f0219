"""Cutting a tensor down, on its own device, to what there is room to keep."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from actiscope.capture.tensors import dtype_name, in_memory_order, numpy_compatible
from actiscope.core.form import Cut, Form, plan_cut, spread_stride
from actiscope.core.sample import Block, Kept

Allocate = Callable[[tuple[int, ...], DTypeLike], Block]

_SKETCH_VALUES = 16_384
_WITHOUT_AMAX = (torch.uint16, torch.uint32, torch.uint64)


def on_heap(shape: tuple[int, ...], dtype: DTypeLike) -> Block:
    return Block(np.empty(shape, dtype))


def whole_bytes(tensor: Tensor) -> int:
    return tensor.numel() * numpy_compatible(tensor.dtype).itemsize


def keep(tensor: Tensor, form: Form, wanted: Cut, limit: int, allocate: Allocate) -> Kept | None:
    """As much around `wanted` as fits in `limit` bytes; None if that is next to nothing."""
    if whole_bytes(tensor) <= limit:
        return Kept(form.whole, _copy(tensor, form.whole.shape, allocate), None)
    room = limit // numpy_compatible(tensor.dtype).itemsize
    if room < 16:
        return None
    sketch = _spread(tensor, min(_SKETCH_VALUES, room // 8))
    cut = plan_cut(form, wanted, room - len(sketch))

    sample = tensor[cut.samples.start] if form.sample_axes else tensor
    part = sample.reshape(form.whole.shape[1:])[tuple(slice(s.start, s.stop) for s in cut[1:])]
    if not cut.exact:
        part = _peaks(part, [span.step for span in cut[1:]])
    return Kept(cut, _copy(part, cut.shape, allocate), _copy(sketch, (len(sketch),), allocate))


def _copy(tensor: Tensor, shape: tuple[int, ...], allocate: Allocate) -> Block:
    name = dtype_name(numpy_compatible(tensor.dtype))
    block = allocate(shape, name)
    torch.from_numpy(block.array.reshape(tensor.shape)).copy_(tensor)
    return block


def _spread(tensor: Tensor, count: int) -> Tensor:
    tensor, size = in_memory_order(tensor), tensor.numel()
    stride = spread_stride(size, count)
    if tensor.dim() == 1:
        return tensor[::stride]
    index = np.unravel_index(np.arange(0, size, stride), tensor.shape)
    return tensor[tuple(map(torch.from_numpy, index))]


def _peaks(part: Tensor, steps: list[int]) -> Tensor:
    """The value of largest magnitude in each block. NaN wins, since amax passes it on."""
    if part.dtype != torch.bfloat16:
        part = part.to(numpy_compatible(part.dtype))
    if part.is_complex():
        part = part.abs()
    dtype = part.dtype
    highs = lows = part.double() if dtype in _WITHOUT_AMAX else part
    for axis, step in enumerate(steps):
        if step > 1:
            highs, lows = _fold(highs, axis, step, torch.amax), _fold(lows, axis, step, torch.amin)
    highs, lows = highs.cpu(), lows.cpu()
    return torch.where(-lows.double() >= highs.double(), lows, highs).to(dtype)


def _fold(part: Tensor, axis: int, step: int, reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    blocks, rest = divmod(part.shape[axis], step)
    even, tail = part.split([blocks * step, rest], axis)
    folded = reduce(even.unflatten(axis, (blocks, step)), axis + 1)
    return torch.cat([folded, reduce(tail, axis).unsqueeze(axis)], axis) if rest else folded
