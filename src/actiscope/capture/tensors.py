"""This module finds the tensors in a value, and gets at their numbers safely.

`tensors_in` searches nested outputs. `readable` turns any tensor into a plain, dense one, or says
why it cannot. `as_scalar` checks a user's number, and `measure` computes the exact statistics of a
whole tensor with little memory.
"""

import dataclasses
import functools
import itertools
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from actiscope.capture import devices
from actiscope.capture import torch_internals as internals
from actiscope.capture.torch_internals import without_modes
from actiscope.core.stats import CHUNK, TensorStats, merge, summarise
from actiscope.core.text import shape_text

MAX_TENSORS = 16  # of one output
MAX_DEPTH, _MAX_ITEMS = 4, 64
FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_MAX_DENSIFIED, MAX_BROADCAST = 1 << 24, 1 << 28
_OPAQUE = re.compile(r"bits.*|float4.*|u?int[1-7]")
_PACKED_WEIGHTS = (torch.uint8, torch.int32)
_WIDER = {
    torch.bfloat16: torch.float32,
    **{getattr(torch, name): torch.complex64 for name in dir(torch) if name.endswith("complex32")},
    **{getattr(torch, name): torch.float32 for name in dir(torch) if name.startswith("float8_")},
}

TRANSFORMED = "This tensor is inside a torch.func transform, where values cannot be read."

_DEVICE_CHUNK = 1 << 22


class CompiledOutput(NamedTuple):
    """Holds the tensors of a module's output, as an operator in a compiled graph reports them."""

    tensors: list[tuple[str, Tensor]]
    tracked: Sequence[int]  # whether each will have a gradient
    ticket: int  # an id that their gradients will arrive with


def tensors_in(value: object, most: int = MAX_TENSORS) -> list[tuple[str, Tensor]]:
    """Return up to `most` tensors in a value, each with its path, such as "[1]" or ".logits"."""
    if isinstance(value, Tensor):
        return [("", value)]
    if isinstance(value, CompiledOutput):
        return value.tensors
    return list(itertools.islice(_walk(value, "", MAX_DEPTH, max(most, _MAX_ITEMS)), most))


def _walk(value: object, path: str, depth: int, items: int) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    elif depth:
        for step, part in itertools.islice(_parts(value), items):
            yield from _walk(part, path + step, depth - 1, items)


def _parts(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield f".{key}" if isinstance(key, str) else f"[{key}]", part
    elif isinstance(value, tuple | list):
        fields = getattr(value, "_fields", None)
        for position, part in enumerate(value):
            yield f".{fields[position]}" if fields else f"[{position}]", part
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield f".{field.name}", getattr(value, field.name, None)
    elif not isinstance(value, nn.Module | ModuleType | type):
        # Such as a distribution. Its properties are left alone: they could compute anything.
        for name, part in list(getattr(value, "__dict__", {}).items()):
            if isinstance(part, Tensor) and not name.startswith("_"):
                yield f".{name}", part


class Readable(NamedTuple):
    """Holds a tensor in a form whose values can be read, with a note if that form differs."""

    tensor: Tensor  # plain, dense and detached
    note: str | None = None  # how it differs from the original, if it does


def readable(tensor: Tensor) -> Readable | str:
    """Return a plain, dense and detached form of a tensor, or the reason why there is none."""
    if internals.is_transformed(tensor):
        return TRANSFORMED
    if tensor.is_nested:
        if (values := internals.packed_values(tensor)) is None:
            return "This is a nested tensor with gaps, which cannot be shown."
        return _noted(values, "a nested tensor's parts, end to end")
    if internals.has_own_dispatch(tensor):
        if (shard := internals.local_shard(tensor)) is None:
            return f"This tensor is a {type(tensor).__name__}, which cannot be read safely."
        return _noted(shard, _describe_shard(tensor))
    if reason := _why_no_values(tensor):
        return reason
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        if devices.stream_of(tensor) is not None:
            return "This tensor is sparse and on a GPU, so reading it would make training wait."
        if tensor.numel() > _MAX_DENSIFIED:
            return f"This tensor is sparse, with more than {_MAX_DENSIFIED:,} elements."
        return Readable(tensor.to_dense())
    if tensor.is_quantized:
        return Readable(tensor.dequantize())
    if tensor.numel() > MAX_BROADCAST and 0 in tensor.stride():
        return f"This tensor is a broadcast view, with more than {MAX_BROADCAST:,} elements."
    if internals.has_lost_storage(tensor):
        return "This tensor's memory had been freed, as a sharded model does between calls."
    return Readable(tensor)


def readable_weight(tensor: Tensor) -> Readable | str:
    """Like `readable`, but give a reason in place of weights that are packed.

    Unpacking would take eight times the memory, in a model that was packed to save memory.
    """
    if (state := getattr(tensor, "quant_state", None)) is not None:
        shape = list(getattr(state, "shape", None) or ())
        return (
            f"This parameter holds {shape} weights packed into 4 bits each, which are not unpacked."
        )
    if tensor.dtype in _PACKED_WEIGHTS:
        name = dtype_name(tensor.dtype)
        return f"This parameter is stored as {name}, as packed weights are, and is not unpacked."
    if tensor.dtype == torch.int8:
        return _noted(tensor, "stored integers, before any scale")
    return readable(tensor)


def _describe_shard(tensor: Any) -> str | None:
    """Describe the part of a DTensor that this rank holds; None if every rank has all of it."""
    placements, notes = getattr(tensor, "placements", None), []
    if placements is None:
        return "this rank's part"
    if axes := sorted({each.dim for each in placements if hasattr(each, "dim")}):
        along = f"{'axes' if axes[1:] else 'axis'} {' and '.join(map(str, axes))}"
        notes.append(f"a shard of {shape_text(tuple(tensor.shape))}, along {along}")
    if terms := [each.reduce_op for each in placements if each.is_partial()]:
        notes.append(
            f"this rank's term of a {'mean' if terms[0] == 'avg' else terms[0]} over the ranks"
        )
    return "; ".join(notes) or None


def _noted(tensor: Tensor, note: str | None) -> Readable | str:
    found = readable(tensor)
    return found if isinstance(found, str) else Readable(found.tensor, note)


def _why_no_values(tensor: Tensor) -> str | None:
    if nn.parameter.is_lazy(tensor):
        return "This parameter is lazy, and has no values until its module is called."
    if tensor.is_meta:
        return "This tensor is on the meta device, so it has no values."
    if tensor.numel() == 0:
        return f"This tensor is empty: its shape is {list(tensor.shape)}."
    if _OPAQUE.fullmatch(name := dtype_name(tensor.dtype)):
        return f"This tensor's dtype is {name}, whose values torch itself cannot read."
    return None


def in_memory_order(tensor: Tensor) -> Tensor:
    """Return a view with the values in memory order, which is flat if that is possible.

    Reading a channels_last tensor in logical order is five times slower.
    """
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return tensor.view(-1) if tensor.is_contiguous() else tensor


def checksum(tensor: Tensor) -> Tensor | None:
    """Return one number that is a cheap sign of NaN, Inf or change; None for some dtypes."""
    if tensor.dtype in (torch.float32, torch.float64, torch.bfloat16):
        return tensor.sum()
    if tensor.dtype == torch.float16:
        return torch.stack(tensor.aminmax()).float().abs().sum()  # a true sum overflows
    return None


def numpy_compatible(dtype: torch.dtype) -> torch.dtype:
    """The dtype itself or, if NumPy lacks it, one that holds all its values exactly."""
    return _WIDER.get(dtype, dtype)


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def as_scalar(name: str, value: object, taker: str) -> Tensor | float:
    """Return a user's value as one real number, or raise an error that names `taker`.

    A tensor stays a tensor, detached, since reading it would wait for its GPU.
    """
    if isinstance(value, Tensor):
        found = without_modes(readable, value)
        if isinstance(found, str):
            raise ValueError(f"{name} cannot be logged. {found}")
        value = found.tensor
        if value.numel() == 1 and not value.is_complex():
            return value
    elif isinstance(value, np.ndarray | np.generic):
        if value.size == 1 and value.dtype.kind in "biuf":
            return float(value.item())
    elif isinstance(value, numbers.Real):
        return float(value)
    else:
        raise TypeError(f"{taker} takes numbers, and {name} is a {type(value).__name__}.")
    raise ValueError(
        f"{taker} takes one real number, and {name} is {list(value.shape)} {value.dtype}."
    )


def measure(tensor: Tensor) -> TensorStats:
    """Return the exact statistics of a whole tensor, computed in chunks on the host.

    The values are copied to the host since not every device has float64.
    """
    tensor = in_memory_order(tensor.resolve_conj().resolve_neg())
    pieces = [tensor] if tensor.is_cpu else map(Tensor.cpu, chunks_of(tensor, _DEVICE_CHUNK))
    chunks = (chunk for piece in pieces for chunk in chunks_of(piece, CHUNK))
    # A copy, since numpy() forbids a storage ever to be resized, as FSDP does.
    dtype = numpy_compatible(tensor.dtype)
    return merge(summarise(chunk.to(dtype, copy=True).numpy()) for chunk in chunks)


def chunks_of(tensor: Tensor, size: int) -> Iterator[Tensor]:
    """Yield a tensor's values as flat chunks of at most `size`."""
    if tensor.numel() <= size:
        yield tensor if tensor.dim() == 1 else tensor.reshape(-1)
    elif len(tensor) == 1:
        yield from chunks_of(tensor[0], size)
    else:
        for part in tensor.split(max(size * len(tensor) // tensor.numel(), 1)):
            yield from chunks_of(part, size)
