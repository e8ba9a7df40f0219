"""Cutting a tensor down, on its own device, to what there is room to keep."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from actiscope.capture.tensors import dtype_name, in_memory_order, numpy_compatible
from actiscope.core.form import Cut, Form, plan_cut, spread_stride, unravel
from actiscope.core.plan import plan_for
from actiscope.core.sample import Block, Kept
from actiscope.core.view import SPECTROGRAM, Pane

Allocate = Callable[[tuple[int, ...], DTypeLike], Block]

_SKETCH_VALUES = 16_384
_WITH_SKETCH = 1.15  # it takes at most an eighth of the room
_WITHOUT_AMAX = (torch.uint16, torch.uint32, torch.uint64)


def on_heap(shape: tuple[int, ...], dtype: DTypeLike) -> Block:
    return Block(np.empty(shape, dtype))


def copy_now(tensor: Tensor, block: Block) -> None:
    torch.from_numpy(np.asarray(block.array).reshape(tensor.shape)).copy_(tensor)


def whole_bytes(tensor: Tensor) -> int:
    return tensor.numel() * numpy_compatible(tensor.dtype).itemsize


def keep(
    tensor: Tensor,
    form: Form,
    wanted: Cut,
    limit: int,
    allocate: Allocate,
    copy: Callable[[Tensor, Block], None] = copy_now,
) -> Kept | None:
    """As much around `wanted` as fits in `limit` bytes; None if that is next to nothing."""

    def stored(values: Tensor, shape: tuple[int, ...]) -> Block:
        block = allocate(shape, dtype_name(numpy_compatible(values.dtype)))
        copy(values, block)
        return block

    if whole_bytes(tensor) <= limit:
        return Kept(form.whole, stored(tensor, form.whole.shape), None)
    room = limit // numpy_compatible(tensor.dtype).itemsize
    if room < 16:
        return None
    sketch = _spread(tensor, min(_SKETCH_VALUES, room // 8))
    cut = plan_cut(form, wanted, room - len(sketch))

    sample = tensor[cut.samples.start] if form.sample_axes else tensor
    part = sample.reshape(form.whole.shape[1:])[tuple(slice(s.start, s.stop) for s in cut[1:])]
    if not cut.exact:
        part = _peaks(part, [span.step for span in cut[1:]])
    return Kept(cut, stored(part, cut.shape), stored(sketch, (len(sketch),)))


def keep_for(
    pane: Pane,
    tensor: Tensor,
    form: Form,
    limit: int,
    allocate: Allocate,
    copy: Callable[[Tensor, Block], None] = copy_now,
) -> Kept | None:
    """If the pane's picture cannot be made from what fits, it is made here, and that is cut."""
    plan, wanted = None, form.select(pane.sample)
    # A view that was chosen for a tensor of another rank says nothing of this one.
    is_apt = pane.view != SPECTROGRAM and (len(pane.dims) == tensor.dim() or pane.view is None)
    if whole_bytes(tensor) > limit and is_apt:
        with contextlib.suppress(ValueError):  # the viewer will say that the pattern does not fit
            plan = plan_for(pane, tuple(tensor.shape), bool(form.sample_axes))
    if plan is not None:
        sample_fits = _WITH_SKETCH * whole_bytes(tensor) // form.samples <= limit
        if not plan.is_plain and plan.needs_only_the_sample and sample_fits:
            return keep(tensor, form, wanted, limit, allocate, copy)
        tensor, form = plan.apply(tensor.resolve_conj(), torch), plan.form
        wanted = form.select(pane.sample, pane.channel, pane.region, pane.within)
    kept = keep(tensor, form, wanted, limit, allocate, copy)
    return replace(kept, plan=plan) if kept and plan and not plan.is_plain else kept


def _spread(tensor: Tensor, count: int) -> Tensor:
    tensor, size = in_memory_order(tensor.resolve_neg()), tensor.numel()
    stride = spread_stride(size, count)
    if tensor.dim() == 1:
        return tensor[::stride]
    index = unravel(torch.arange(0, size, stride, device=tensor.device), tensor.shape)
    if tensor.is_complex():
        return tensor[index]
    # CUDA cannot index every dtype, but it can index the same bits as signed integers.
    return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))[index].view(tensor.dtype)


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
    if highs.is_floating_point():
        return torch.where(-lows >= highs, lows, highs).to(dtype)
    if highs.is_mps:  # which has no float64
        highs, lows = highs.cpu(), lows.cpu()
    return torch.where(-lows.double() >= highs.double(), lows, highs).to(dtype)


def _fold(part: Tensor, axis: int, step: int, reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    blocks, rest = divmod(part.shape[axis], step)
    even, tail = part.split([blocks * step, rest], axis)
    folded = reduce(even.unflatten(axis, (blocks, step)), axis + 1)
    return torch.cat([folded, reduce(tail, axis).unsqueeze(axis)], axis) if rest else folded
