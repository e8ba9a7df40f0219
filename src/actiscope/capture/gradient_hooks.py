"""This module registers the tensor hooks that deliver the gradients of a pass's tensors.

`GradientHooks` also handles views that are later changed in place. `CheckpointedCalls` handles
reentrant checkpoints, which have no autograd graph until backward runs them again.
"""

import bisect
import functools
import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from actiscope.capture import torch_internals as internals
from actiscope.capture.tensors import TRANSFORMED, tensors_in
from actiscope.capture.torch_internals import (
    is_in_checkpoint,
    next_node_number,
    running_node_number,
)
from actiscope.run.taps import Tap

NOT_TRACKED = "This tensor has no gradient: it is detached, or nothing trainable comes before it."
TURNED_OFF = "Gradients were turned off when this layer ran."
_MOST_VIEWS, _MOST_CHANGES = 8, 4  # views followed at a time, and in-place changes to each

# The taps and kinds that share one gradient, since one layer's output is the next one's input.
Wanted = list[tuple[Tap, str]]
# Receives the gradient, and the shape to give it if that is not its own.
Deliver = Callable[[Wanted, Tensor, torch.Size | None], None]
_Send = Callable[[Tensor, torch.Size | None], None]


class GradientHooks:
    """Registers and tracks the gradient hooks of one pass.

    A hook holds no tensor, because a reference cycle through the autograd graph is never collected.
    """

    def __init__(self) -> None:
        # By tensor id. A block shares its output, and so its gradient, with its last layer.
        self._hooked: dict[int, tuple[weakref.ref[Tensor], int, Wanted]] = {}
        # For each view of a whole tensor: the base, its version, its node's number, and the hook.
        self.views: list[tuple[weakref.ref[Tensor], int, int, _GradientHook]] = []

    def follow_changed_views(self) -> None:
        """Hook the in-place operations that have been done to views since they were hooked.

        A hook on a view never fires once the view is changed in place. The gradient is then read
        from the in-place operation's node, which computes it for the base as it was before.
        """
        for each in list(self.views):
            reference, version, before, hook = each
            base = reference()
            if base is not None and internals.version_of(base) == version:
                continue
            self.views.remove(each)
            node = None if base is None else base.grad_fn
            for _ in range(_MOST_CHANGES):
                earlier = (
                    node.next_functions[0][0] if node is not None and node.next_functions else None
                )
                if earlier is None:
                    break
                if node is not None and internals.node_number(earlier) == before:
                    node.register_hook(hook.on_change)
                    break
                node = earlier

    def add(
        self, wanted: Wanted, tensor: Tensor, inputs: Sequence[object] | None, deliver: Deliver
    ) -> str | None:
        """Hook a tensor. Return None, or the reason why no gradient can come."""
        if internals.is_transformed(tensor):
            return TRANSFORMED
        if tensor.grad_fn is None:
            return _why_untracked(tensor)
        version, known = internals.version_of(tensor), self._hooked.get(id(tensor))
        if known is not None and known[0]() is tensor and known[1] == version:
            known[2].extend(wanted)
            return None
        self._hooked[id(tensor)] = (weakref.ref(tensor), version, wanted)
        hook = hook_output(tensor, inputs, functools.partial(deliver, wanted))
        if wanted and hook.shape is None and _is_whole_view(tensor):
            base, hook.shape = internals.base_of(tensor), tensor.shape
            self.views.append(
                (weakref.ref(base), version, internals.node_number(base.grad_fn), hook)
            )
            del self.views[:-_MOST_VIEWS]
        return None

    def add_to_leaf(self, wanted: Wanted, tensor: Tensor, deliver: Deliver) -> None:
        """Hook a leaf tensor, which may outlive the pass.

        The hook refers to `deliver` weakly, and is removed when the pass's graph is freed.
        """
        method = weakref.WeakMethod(deliver)

        def send(gradient: Tensor, shape: torch.Size | None) -> None:
            if (alive := method()) is not None:
                alive(wanted, gradient, shape)

        handle = tensor.register_hook(_GradientHook(send).on_tensor)
        weakref.finalize(self, handle.remove).atexit = False

    def forget_tensors(self) -> None:
        self._hooked.clear()
        self.views.clear()


def hook_output(tensor: Tensor, inputs: Sequence[object] | None, send: _Send) -> "_GradientHook":
    """Hook an output so that `send` receives its gradient, and return the hook.

    Give `inputs` only if this is the single output of a module with no children.
    """
    hook = _GradientHook(send)
    tensor.register_hook(hook.on_tensor)
    # A hook on a view never fires if the view is then changed in place, as when ReLU follows
    # a Linear with a 3-D input. The same gradient still reaches its base.
    if inputs and _is_view_of_new_tensor(tensor, inputs):
        hook.shape = tensor.shape
        internals.base_of(tensor).register_hook(hook.on_base)
    return hook


class _GradientHook:
    """Sends on one tensor's gradient, from the tensor, its base or an in-place operation.

    Compiled autograd traces into these methods, so they do nothing while dynamo is compiling.
    """

    __slots__ = ("_arrived", "_send", "shape")

    def __init__(self, send: _Send) -> None:
        self._send, self._arrived = send, False
        self.shape: torch.Size | None = None

    @internals.tensor_hook
    def on_tensor(self, gradient: Tensor | None) -> None:
        if not torch.compiler.is_dynamo_compiling() and gradient is not None:
            self._arrived = True
            self._send(gradient, None)

    @internals.never_compiled
    def on_change(self, gradients: Sequence[Tensor | None], _given: object) -> None:
        if not torch.compiler.is_dynamo_compiling() and gradients[0] is not None:
            self._send(gradients[0], self.shape)

    @internals.tensor_hook
    def on_base(self, gradient: Tensor | None) -> None:
        if not torch.compiler.is_dynamo_compiling():
            if not self._arrived and gradient is not None:
                self._send(gradient, self.shape)
            self._arrived = False


def _why_untracked(tensor: Tensor) -> str:
    if not torch.is_grad_enabled():
        return TURNED_OFF
    if tensor.requires_grad:
        return "This is a leaf of the graph, whose gradient goes to its own .grad and is not shown."
    return NOT_TRACKED


def _is_view_of_new_tensor(tensor: Tensor, inputs: Sequence[object]) -> bool:
    """Whether the tensor is a view, in the same order, of a whole tensor that the module made."""
    base = internals.base_of(tensor)
    return _is_whole_view(tensor) and all(
        internals.base_of(each) is not base for _, each in tensors_in(inputs)
    )


def _is_whole_view(tensor: Tensor) -> bool:
    base = internals.base_of(tensor)
    if base is tensor or base.grad_fn is None or base.dtype != tensor.dtype or tensor.is_nested:
        return False
    is_foreign = internals.has_own_dispatch(tensor) and not internals.is_being_traced(tensor)
    if is_foreign or tensor.layout != torch.strided:
        return False
    return base.numel() == tensor.numel() and base.is_contiguous() and tensor.is_contiguous()


class CheckpointedCalls:
    """Remembers the calls that one training pass made inside reentrant checkpoints.

    A rerun is matched to its first call by the sequence number of the checkpoint's autograd node,
    which was created just before that call.
    """

    def __init__(self) -> None:
        self._began = self._ended = next_node_number() - is_in_checkpoint()
        self._calls: dict[str, list[tuple[int, Tap]]] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add(self, call: Tap) -> None:
        self._ended = next_node_number()
        self._calls.setdefault(call.origin, []).append((self._ended, call))

    def claim(self, origin: str) -> Tap | None:
        """Remove and return the call that backward is repeating, if it belongs to this pass."""
        checkpoint, calls = running_node_number(), self._calls.get(origin)
        if not calls or checkpoint is None or not self._began <= checkpoint < self._ended:
            return None
        position = bisect.bisect_right(calls, checkpoint, key=lambda call: call[0])
        return calls.pop(position)[1] if position < len(calls) else None
