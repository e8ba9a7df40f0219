"""Hooks for the gradients of outputs."""

import weakref
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.hooks import unserializable_hook

from actiscope.capture import torch_internals as internals
from actiscope.capture.tensors import TRANSFORMED

Name = TypeVar("Name")


class GradientHooks(Generic[Name]):
    """One pass's. A hook holds no tensor: a cycle through the graph is never collected."""

    def __init__(self, deliver: Callable[[list[Name], Tensor, torch.Size], None]) -> None:
        """`deliver` gets the names, the gradient, and the shape that it should be given."""
        self._deliver = deliver
        # By tensor id. A block shares its output, and so its gradient, with its last layer.
        self._hooked: dict[int, tuple[weakref.ref[Tensor], int, list[Name]]] = {}

    def add(self, name: Name, tensor: Tensor, inputs: Sequence[Tensor] | None) -> str | None:
        """Returns the reason, if no gradient can come.

        `inputs` are those of a module with no children, of which this is the only output.
        """
        if internals.is_transformed(tensor):
            return TRANSFORMED
        if tensor.grad_fn is None:
            return _why_untracked(tensor)
        version, known = internals.version_of(tensor), self._hooked.get(id(tensor))
        if known is not None and known[0]() is tensor and known[1] == version:
            known[2].append(name)
            return None
        names, shape, deliver, arrived = [name], tensor.shape, self._deliver, False
        self._hooked[id(tensor)] = (weakref.ref(tensor), version, names)

        def on_tensor(gradient: Tensor | None) -> None:
            nonlocal arrived
            if not torch.compiler.is_compiling() and gradient is not None:
                arrived = True
                deliver(names, gradient, shape)

        def on_base(gradient: Tensor | None) -> None:
            nonlocal arrived
            if not arrived:
                on_tensor(gradient)
            arrived = False

        tensor.register_hook(unserializable_hook(on_tensor))
        # A hook on a view never fires if the view is then changed in place, as when ReLU follows
        # a Linear with a 3-D input. The same gradient still reaches its base.
        if inputs and _is_only_view(tensor, inputs):
            internals.base_of(tensor).register_hook(unserializable_hook(on_base))
        return None

    def forget_tensors(self) -> None:
        self._hooked.clear()


def _why_untracked(tensor: Tensor) -> str:
    if not torch.is_grad_enabled():
        return "Gradients were turned off when it ran."
    if tensor.requires_grad:
        return "It is a leaf of the graph, whose gradient goes to its own .grad and is not shown."
    return "It has no gradient: it is detached, or nothing trainable comes before it."


def _is_only_view(tensor: Tensor, inputs: Sequence[Tensor]) -> bool:
    """Whether it is all of a tensor that the module made, in the same order."""
    base = internals.base_of(tensor)
    if base is tensor or base.grad_fn is None or base.dtype != tensor.dtype:
        return False
    same = base.numel() == tensor.numel() and base.is_contiguous() and tensor.is_contiguous()
    return same and all(internals.base_of(each) is not base for each in inputs)
