"""This module saves a traced pass's values and gradients, and what is needed to undo its writes."""

import contextlib
import functools

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from actiscope.capture import torch_internals as internals
from actiscope.capture.tensors import measure, readable
from actiscope.graph.flow import PARAMETER, Held, Op, Value
from actiscope.graph.memory import MemoryCounter
from actiscope.graph.recorder import Geometry, OpObserver, TrackedStorage, geometry_of, has_storage
from actiscope.graph.torch_internals import position_in_node

_UNREACHED = "The backward pass did not reach this tensor."
_HIDDEN = "Its gradient is hidden inside an autograd.Function or a reentrant checkpoint."
_VIEW_CHANGED = "It is a view of a tensor that was then changed in place, so autograd skipped it."


class SavedValues(OpObserver):
    """Copies each tensor and gradient to the CPU, or keeps only statistics past `limit` bytes.

    Before a write to a tensor from before the pass, it adds callbacks to `undo` that restore it.
    """

    def __init__(self, limit: int, undo: contextlib.ExitStack, counter: MemoryCounter) -> None:
        self._undo, self._counter = undo, counter
        # Weights get at most half of the limit: they come first, and could use all of it.
        self._limit, self._room_for_weights, self.nbytes = limit, limit // 2, 0
        self.is_backward = self.leaves_accumulate = False
        self.leaves: dict[Value, Tensor] = {}  # also inputs that have an earlier history
        self.ends: list[GradientEdge] = []  # those inputs' edges, from before any write
        self._hooked: set[Value] = set()
        self._views: dict[TrackedStorage, list[Value]] = {}  # a write would bypass their hooks
        self._stores: dict[Value, TrackedStorage] = {}
        self._saved: set[tuple[TrackedStorage, Geometry]] = set()

    def close(self) -> None:
        self.leaves, self.ends, self._views, self._stores, self._saved = {}, [], {}, {}, set()

    def appeared(self, tensor: Tensor, value: Value, store: TrackedStorage | None) -> None:
        self._counter.appeared(value, store)
        if value.maker and internals.is_inside_autograd_function():
            value.grad = _HIDDEN
        whole = store.copy if store else None
        if whole is not None and whole.dtype == tensor.dtype and internals.is_as_stored(tensor):
            value.data = whole.as_strided(*geometry_of(tensor)) if value.size else "It is empty."
        else:
            value.data = copy = self._copy(tensor, value)
            if store and isinstance(copy, Tensor) and _is_all_of(copy, tensor):
                store.copy = copy
        if store is None:
            return
        self._stores[value] = store
        if value.maker and all(self._stores.get(v) is not store for v in value.maker.operands):
            self._hook_base(tensor, value)

    def used(self, tensor: Tensor, value: Value) -> None:
        """Adds a gradient hook to a tensor when it is first used.

        Creation is too early: an autograd.Function's output gets its history only afterwards.
        """
        if value in self._hooked or not tensor.requires_grad or internals.is_transformed(tensor):
            return
        self._hook(tensor, value, None)
        if tensor.is_leaf or value.maker is None:
            self.leaves[value] = tensor
            if not tensor.is_leaf:
                self.ends.append(get_gradient_edge(tensor))
        elif internals.base_of(tensor) is not tensor and value in self._stores:
            self._views.setdefault(self._stores[value], []).append(value)

    def will_write(self, tensor: Tensor, store: TrackedStorage | None) -> None:
        if store is None:
            return
        for value in self._views.pop(store, ()):
            value.grad = _VIEW_CHANGED
        if store.is_outside and (key := (store, geometry_of(tensor))) not in self._saved:
            self._saved.add(key)
            base = internals.base_of(tensor)
            self._undo.enter_context(internals.version_put_back(base))
            self._undo.callback(_restore_values, tensor.data, tensor.detach().clone())
            self._undo.callback(_restore_geometry, tensor, tensor.data)
            if not base.requires_grad and not base.is_inference():
                self._undo.callback(_detach_in_place, base)

    def wrote(self, tensor: Tensor, value: Value) -> None:
        self._hook_base(tensor, value)

    def ran(self, op: Op) -> None:
        self._counter.ran(op)

    def _hook_base(self, tensor: Tensor, value: Value) -> None:
        """Captures a view's gradient with a hook on its base.

        After a write to the view or to its base, the gradient bypasses the view's own hook.
        """
        base = internals.base_of(tensor)
        is_view = base is not tensor and base.dtype == tensor.dtype and has_storage(base)
        if is_view and tensor.requires_grad and base.grad_fn:
            self._hook(base, value, (geometry_of(base), geometry_of(tensor)))

    def _hook(self, tensor: Tensor, value: Value, part: tuple[Geometry, Geometry] | None) -> None:
        self._hooked.add(value)
        value.grad = _UNREACHED
        hook = functools.partial(internals.without_modes, self._gradient, value, part)
        if (node := tensor.grad_fn) is None or value.maker is None:
            handle = tensor.register_hook(hook)
        else:  # a tensor's own hooks crash torch, on a view whose base has been written
            position = position_in_node(tensor)
            handle = node.register_prehook(lambda grads: hook(grads[position]))
        self._undo.callback(handle.remove)

    def _gradient(
        self, value: Value, part: tuple[Geometry, Geometry] | None, grad: Tensor | None
    ) -> None:
        if not self.is_backward or grad is None:
            return
        self._counter.gradient(value, grad)
        if value.grad is _VIEW_CHANGED:
            return
        if part is not None:
            base, own = part
            laid = grad.new_empty_strided(base.shape, base.strides).copy_(grad.detach())
            grad = laid.as_strided(own.shape, own.strides, own.offset - base.offset)
        earlier = value.grad
        # Nothing else will write to a weight's gradient, so it need not be copied.
        is_ours = value.role == PARAMETER and not self.leaves_accumulate
        value.grad = self._copy(grad, value, is_ours=is_ours)
        if isinstance(earlier, Tensor) and isinstance(value.grad, Tensor):
            value.grad = earlier + value.grad  # from each reentrant checkpoint that uses it

    def _copy(self, tensor: Tensor, value: Value, *, is_ours: bool = False) -> Held:
        if isinstance(found := readable(tensor), str):
            return found
        if tensor.is_nested or found.tensor.shape != value.shape:
            return f"It is {found.note}, which a trace does not keep."
        size, is_weight = found.tensor.nbytes, value.role == PARAMETER
        if self.nbytes + size > self._limit or (is_weight and size > self._room_for_weights):
            return measure(found.tensor)
        self.nbytes += size
        self._room_for_weights -= size * is_weight
        return found.tensor.resolve_conj().resolve_neg().to("cpu", copy=not is_ours)


def _is_all_of(copy: Tensor, tensor: Tensor) -> bool:
    """Returns whether `copy` reproduces the whole of the tensor's storage."""
    is_alike = copy.dtype == tensor.dtype and copy.stride() == tensor.stride()
    return (
        is_alike
        and internals.is_as_stored(tensor)
        and copy.nbytes == tensor.untyped_storage().nbytes()
    )


def _restore_geometry(tensor: Tensor, before: Tensor) -> None:
    """Restores a tensor's shape, strides and offset after an operation such as `unsqueeze_`."""
    if geometry_of(tensor) != geometry_of(before):
        tensor.data = before


def _detach_in_place(tensor: Tensor) -> None:
    if not tensor.is_leaf:
        tensor.detach_()


def _restore_values(tensor: Tensor, before: Tensor) -> None:
    with torch.inference_mode(tensor.is_inference()):
        tensor.copy_(before)
