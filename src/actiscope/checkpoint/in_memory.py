"""This module presents a live model or state dict as `Contents`, as if it were read from a file.

`to_torch` goes the other way, and converts any stored tensor into a torch tensor.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actiscope.capture import torch_internals as internals
from actiscope.capture.tensors import dtype_name, numpy_compatible, readable
from actiscope.checkpoint.contents import Contents, OpaqueObject, StateDict, put
from actiscope.checkpoint.limits import CheckpointError, check_levels
from actiscope.checkpoint.stored import (
    SLAB,
    Array,
    DenseTensor,
    StoredTensor,
    in_chunks,
    numpy_dtype,
)

# Up to this total size a report copies the tensors, so that it stays valid while training goes on.
MOST_COPIED_BYTES = 10**9


@dataclass(eq=False)
class _TensorInMemory(StoredTensor):
    """Wraps a live torch tensor as a stored tensor. Reading fails if it has since been modified.

    `place` identifies its memory, and is equal for tied weights.
    """

    tensor: Tensor
    place: Hashable

    def __post_init__(self) -> None:
        self._version = internals.changes_to(self.tensor)

    @property
    def identity(self) -> Hashable:
        return self.place

    def keep_copy(self) -> None:
        self.tensor = self.tensor.to("cpu", copy=True)
        self._version = internals.changes_to(self.tensor)

    def chunks(self, *, in_order: bool = False) -> Iterator[Array]:
        for slab in self._checked().reshape(-1).split(SLAB):
            yield from in_chunks(_array(slab))

    def _read(self) -> Array:
        return _array(self._checked())

    def _checked(self) -> Tensor:
        if internals.changes_to(self.tensor) != self._version:
            raise CheckpointError(
                "The model has changed since it was inspected, and was too large to copy. "
                "Call inspect() again."
            )
        return self.tensor


def _array(tensor: Tensor) -> Array:
    copy = tensor.to("cpu", numpy_compatible(tensor.dtype), copy=True)
    return copy.resolve_conj().resolve_neg().numpy()


def to_torch(stored: StoredTensor) -> Tensor:
    """Returns the values as a torch tensor of the stored dtype, or dequantized if quantized."""
    values = stored.whole()
    own = getattr(torch, stored.dtype, None)
    if values.dtype.kind in "biuc" or values.dtype.name in ("float16", "float32", "float64"):
        tensor = torch.from_numpy(values)
        is_widened = own and own.is_floating_point and stored.note != "dequantized"
        return tensor.to(own) if is_widened else tensor
    return torch.from_numpy(values.view(f"u{values.itemsize}")).view(own)  # type: ignore[arg-type]


def difference(before: Tensor, after: Tensor) -> Tensor:
    """Returns after − before, in a float dtype in which it neither wraps round nor is rounded."""

    def widened(tensor: Tensor) -> Tensor:
        if tensor.is_complex():
            return tensor
        is_narrow = tensor.element_size() < 4 or tensor.dtype == torch.float32
        return tensor.to(torch.float32 if is_narrow else torch.float64)

    return widened(after) - widened(before)


def contents_of(subject: nn.Module | Mapping[Any, Any]) -> Contents:
    builder = _ContentsBuilder()
    tree = builder.tree(subject, 0)
    if sum(each.nbytes for each in builder.held.values()) <= MOST_COPIED_BYTES:
        for each in builder.held.values():
            each.keep_copy()
    return Contents("in memory", tree)


def _bitsandbytes_state(module: nn.Module) -> dict[str, Tensor]:
    """Returns the scales that bitsandbytes keeps outside the buffers, named as it saves them."""
    weight = dict(module.named_parameters(recurse=False)).get("weight")
    if weight is not None and (state := getattr(weight, "quant_state", None)) is not None:
        scales = {f"weight.{name}": each for name, each in state.as_dict(packed=True).items()}
        return scales | {"weight": weight.data.view(torch.uint8)}  # it may be disguised as floats
    holders = (weight, vars(module).get("state")) if hasattr(weight, "SCB") else ()
    rows = [e.SCB for e in holders if e is not None and getattr(e, "SCB", None) is not None]
    return {"SCB": rows[0]} if rows else {}


class _ContentsBuilder:
    """Converts a module or nested containers into a `Contents` tree, wrapping each tensor once.

    `held` has the tensors whose values can be read, and `absent` the others.
    """

    def __init__(self) -> None:
        self.held: dict[Hashable, _TensorInMemory] = {}
        self.absent: dict[int, StoredTensor] = {}

    def tree(self, value: Any, level: int) -> Any:
        check_levels(level)
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, nn.Module):
            return self._module(value)
        if isinstance(value, Mapping):
            items: dict[str, Any] = {}
            for key, each in value.items():
                put(items, str(key), self.tree(each, level + 1))
            return StateDict(items) if internals.is_state_dict(value) else items
        if isinstance(value, list | tuple):
            return [self.tree(each, level + 1) for each in value]
        if isinstance(value, np.ndarray | np.generic) and numpy_dtype(value.dtype.name) is not None:
            return DenseTensor.of(np.asarray(value, value.dtype.name))
        if value is None or isinstance(value, str | int | float):
            return value
        return OpaqueObject(f"{type(value).__module__}.{type(value).__qualname__}")

    def _module(self, module: nn.Module) -> StateDict:
        """Collects a module's parameters and buffers.

        It avoids `state_dict()`, which runs hooks and, under FSDP, a collective.
        """
        model = StateDict()
        model.buffers = set()
        for path, each in module.named_modules(remove_duplicate=False):
            prefix = f"{path}." if path else ""
            model.classes[path] = type(each).__name__
            own = {"recurse": False, "remove_duplicate": False}
            buffers = dict(each.named_buffers(**own))
            for name, tensor in (*each.named_parameters(**own), *buffers.items()):
                model[prefix + name] = self._tensor(tensor)
            model.buffers.update(prefix + name for name in buffers)
            for name, tensor in _bitsandbytes_state(each).items():
                model[prefix + name] = self._tensor(tensor)
            if internals.has_packed_weights(each):
                for name in ("weight", "bias"):
                    if isinstance(packed := getattr(each, name, lambda: None)(), Tensor):
                        model[prefix + name] = self._tensor(packed)
        return model

    def _tensor(self, tensor: Tensor) -> StoredTensor:
        dtype = dtype_name(tensor.dtype)
        if nn.parameter.is_lazy(tensor) or tensor.is_nested:
            shape: tuple[int, ...] = (0,)
        else:
            shape = tuple(tensor.shape)
        if isinstance(found := readable(tensor), str):
            if id(tensor) not in self.absent:
                size = 0 if 0 in shape else tensor.numel() * tensor.element_size()
                self.absent[id(tensor)] = StoredTensor(shape, dtype, unreadable=found, nbytes=size)
            return self.absent[id(tensor)]
        plain = found.tensor
        axes = tuple(sorted(zip(plain.stride(), plain.shape, strict=True)))
        place = (plain.device, plain.data_ptr(), dtype, axes, plain.is_neg(), plain.is_conj())
        nbytes = plain.numel() * tensor.element_size()
        held = _TensorInMemory(
            tuple(plain.shape), dtype, plain, place, nbytes=nbytes, note=found.note
        )
        return self.held.setdefault((place, plain.stride()), held)
