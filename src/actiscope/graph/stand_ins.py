"""Tensors from before a pass lend it their values, and keep their place in autograd's graph.

A write would otherwise add to their history for good, and the pass's backward would free it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from actiscope.capture.torch_internals import base_of
from actiscope.graph.naming import Names


def for_arguments(given: Any) -> Any:
    """Each plain tensor in them has one. That also covers what no torch function is handed."""
    made: dict[int, Tensor] = {}

    def swap(tensor: Tensor) -> Tensor:
        if not _is_plain(tensor) or (tensor.is_leaf and tensor.requires_grad):
            return tensor
        if id(tensor) not in made:
            made[id(tensor)] = _stand_in(tensor)
        return made[id(tensor)]

    return _swapped(given, swap)


class StandIns:
    """For variables and attributes that are views or have a history, as torch is handed them."""

    def __init__(self, names: Names, arguments: Any) -> None:
        self._names = names
        self._made: dict[int, Tensor] = {}
        _swapped(arguments, lambda tensor: self._made.setdefault(id(tensor), tensor))

    def swap(self, given: Any) -> Any:
        return _swapped(given, self._swap)

    def clear(self) -> None:
        self._made = {}

    def has_one(self, tensor: Tensor) -> bool:
        return id(tensor) in self._made

    def stands_in(self, tensor: Tensor) -> bool:
        return self._made.get(id(tensor)) is tensor

    def _swap(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._made:
            if not self._names.knows(tensor) or not _is_plain(tensor):
                return tensor
            # The keeper can make any other forget what a write has added.
            if tensor.is_leaf and (tensor.requires_grad or base_of(tensor) is tensor):
                return tensor
            self._made[id(tensor)] = new = _stand_in(tensor)
            self._made[id(new)] = new
            self._names.name_alike(new, tensor)
        return self._made[id(tensor)]


def _is_plain(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return type(tensor) is Tensor and is_dense and not tensor.is_inference()


def _stand_in(tensor: Tensor) -> Tensor:
    with torch.inference_mode(False), torch.enable_grad():
        # A leaf could not be written.
        new = tensor.data if tensor.is_leaf else tensor.data.requires_grad_().clone()
    vars(new).update(vars(tensor))
    return new


def _swapped(given: Any, swap: Callable[[Tensor], Tensor], levels: int = 5) -> Any:
    """A container with nothing to swap stays the same object."""
    if isinstance(given, Tensor):
        return swap(given)
    if type(given) not in (tuple, list, dict) or not levels:
        return given
    parts = list(given.values()) if isinstance(given, dict) else given
    new = [_swapped(each, swap, levels - 1) for each in parts]
    if all(a is b for a, b in zip(parts, new, strict=True)):
        return given
    return dict(zip(given, new, strict=True)) if isinstance(given, dict) else type(given)(new)
