"""Telling quickly that a CPU tensor is finite."""

import math
import weakref

import torch
from torch import Tensor, nn

from actiscope.capture import torch_cuda
from actiscope.capture.tensors import FLOATS, MAX_BROADCAST, in_memory_order
from actiscope.capture.torch_internals import changes_to, is_plain_bytes, undisturbed

_TYPES = (Tensor, nn.Parameter)


def is_plain_float(value: object) -> bool:
    """On the CPU, and with values that any operation can read. Call it undisturbed."""
    return (
        isinstance(value, Tensor)
        and type(value) in _TYPES
        and value.dtype in FLOATS
        and is_plain_bytes(value)
        and 0 < value.numel() <= MAX_BROADCAST
        and value.data_ptr() != value.storage_offset() * value.itemsize
        and torch_cuda.card_index(value) is None
    )


def looks_finite(tensor: Tensor) -> bool:
    """It may be finite all the same, since a sum can overflow. Call it undisturbed."""
    if tensor.dtype is torch.float16:
        return all(map(math.isfinite, in_memory_order(tensor).aminmax()))
    return math.isfinite(tensor.sum().item())


def is_known_finite(value: object) -> bool:
    return undisturbed(_is_known_finite, value)


def _is_known_finite(value: Tensor) -> bool:
    return is_plain_float(value) and looks_finite(value.detach() if value.requires_grad else value)


class Cleared:
    """The last tensor to be found finite, since one layer's output is the next one's input."""

    __slots__ = ("_tensor", "_version")

    def __init__(self) -> None:
        self._tensor: weakref.ref[Tensor] | None = None
        self._version = 0

    def add(self, tensor: Tensor) -> None:
        """Call it undisturbed."""
        if not tensor.is_inference():
            self._tensor, self._version = weakref.ref(tensor), changes_to(tensor)

    def check(self, tensor: Tensor) -> bool:
        """Call it undisturbed."""
        last = self._tensor
        if last is not None and last() is tensor and changes_to(tensor) == self._version:
            return True
        if is_finite := _is_known_finite(tensor):
            self.add(tensor)
        return is_finite
