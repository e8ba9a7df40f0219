"""This module runs and records one forward and backward pass, then undoes its side effects.

Tensors from before the pass are replaced by substitutes with the same values and no link to the
user's autograd graph. Otherwise an in-place write would permanently add to their history, and the
traced backward pass would free that history.
"""

import contextlib
import functools
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from actiscope.capture import compiler_internals
from actiscope.capture import torch_internals as internals
from actiscope.capture.isolation import isolated
from actiscope.capture.saved_objects import attributes_of
from actiscope.capture.saved_tensors import SavedTensors
from actiscope.capture.tensors import tensors_in
from actiscope.capture.torch_internals import base_of
from actiscope.capture.watcher import unwatched
from actiscope.graph import naming
from actiscope.graph.dims import name_axes
from actiscope.graph.failures import note_failure
from actiscope.graph.flow import Flow, tensors_of
from actiscope.graph.memory import MemoryCounter, MemoryOwners
from actiscope.graph.naming import UserNames
from actiscope.graph.recorder import (
    DispatchListener,
    FunctionListener,
    OpRecorder,
    TooLongError,
    call_traced,
)
from actiscope.graph.saved_values import SavedValues
from actiscope.graph.torch_internals import has_reentrant_checkpoint, refused_saving_hooks


def _with_substitutes(given: Any) -> Any:
    """Returns the arguments with substitutes for plain tensors, except leaves that require grad.

    Replacing them before the call also covers uses that do not go through a torch function.
    """
    made: dict[int, Tensor] = {}

    def swap(tensor: Tensor) -> Tensor:
        if not _is_plain(tensor) or (tensor.is_leaf and tensor.requires_grad):
            return tensor
        if id(tensor) not in made:
            made[id(tensor)] = _substitute(tensor)
        return made[id(tensor)]

    return _swapped(given, swap)


class Substitutes:
    """Replaces tensors from before the pass with substitutes as they reach torch functions.

    It handles the named variables and module attributes that are views or have autograd history.
    """

    def __init__(self, names: UserNames, arguments: Any) -> None:
        self._names = names
        self._made: dict[int, Tensor] = {}
        _swapped(arguments, lambda tensor: self._made.setdefault(id(tensor), tensor))

    def swap(self, given: Any) -> Any:
        return _swapped(given, self._swap)

    def clear(self) -> None:
        self._made = {}

    def has_one(self, tensor: Tensor) -> bool:
        """Returns whether the tensor has a substitute, or is one."""
        return id(tensor) in self._made

    def is_substitute(self, tensor: Tensor) -> bool:
        """Returns whether the tensor is itself a substitute. The call's arguments count as such."""
        return self._made.get(id(tensor)) is tensor

    def _swap(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._made:
            if not self._names.knows(tensor) or not _is_plain(tensor):
                return tensor
            # These need no substitute: SavedValues removes any history that a write adds.
            if tensor.is_leaf and (tensor.requires_grad or base_of(tensor) is tensor):
                return tensor
            self._made[id(tensor)] = new = _substitute(tensor)
            self._made[id(new)] = new
            self._names.name_alike(new, tensor)
        return self._made[id(tensor)]


def _is_plain(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return type(tensor) is Tensor and is_dense and not tensor.is_inference()


def _substitute(tensor: Tensor) -> Tensor:
    with torch.inference_mode(False), torch.enable_grad():
        # Cloned, because a leaf that requires grad cannot be written in place.
        new = tensor.data if tensor.is_leaf else tensor.data.requires_grad_().clone()
    vars(new).update(vars(tensor))
    return new


def _swapped(given: Any, swap: Callable[[Tensor], Tensor], levels: int = 5) -> Any:
    """Applies `swap` to each tensor in nested containers. An unchanged container is not copied."""
    if isinstance(given, Tensor):
        return swap(given)
    if type(given) not in (tuple, list, dict) or not levels:
        return given
    parts = list(given.values()) if isinstance(given, dict) else given
    new = [_swapped(each, swap, levels - 1) for each in parts]
    if all(a is b for a, b in zip(parts, new, strict=True)):
        return given
    return dict(zip(given, new, strict=True)) if isinstance(given, dict) else type(given)(new)


class TraceResult(NamedTuple):
    """A trace result holds a traced call's graph, memory counts, and output or exception.

    `nbytes` is the size of the saved values and gradients.
    """

    flow: Flow
    memory_counter: MemoryCounter
    owners: MemoryOwners
    output: Any
    error: Exception | None
    nbytes: int


class _PassEnded(BaseException):
    """Stops the traced code at `backward()` or an optimizer step, before it updates the model."""


def run(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], limit: int
) -> TraceResult:
    """Traces one call, saving up to `limit` bytes of values and gradients.

    If the code refuses saved-tensor hooks, as torch.func does, it is run again without them.
    """
    outcome = _TracedPass(limit).run(function, args, kwargs, counts_saved=True)
    if refused_saving_hooks(outcome.error):
        outcome = _TracedPass(limit).run(function, args, kwargs, counts_saved=False)
    name_axes(outcome.flow)
    return outcome


class _TracedPass(FunctionListener):
    """Runs one call and its backward pass under the recorder, then undoes their side effects."""

    def __init__(self, limit: int) -> None:
        self._undo = contextlib.ExitStack()
        self._names = naming.UserNames()
        self._counter = MemoryCounter()
        self._saved = SavedValues(limit, self._undo, self._counter)
        super().__init__(OpRecorder(self._names, self._saved, _is_outside))
        self._counter.recorder, self._dispatch = self.recorder, DispatchListener(self)
        self._given_to_numpy = SavedTensors(self._undo)
        self._output: Any = None

    def run(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        counts_saved: bool,
    ) -> TraceResult:
        args, kwargs = _with_substitutes((args, kwargs))
        self._substitutes = Substitutes(self._names, (args, kwargs))
        variables = naming.named_arguments(function, args, kwargs)
        variables += naming.variables_of(function)
        models = _models(function, variables)
        # Stateful arguments, such as a key-value cache whose length must be restored too.
        given = filter(_has_state, (*args, *kwargs.values()))
        error, trains = None, torch.is_grad_enabled()
        with self._undo as undo:
            undo.callback(self._names.release)
            undo.callback(self.recorder.close)
            undo.callback(self._saved.close)
            undo.callback(self._substitutes.clear)
            stop = functools.partial(_end_at_a_step, threading.get_ident())
            undo.enter_context(register_optimizer_step_pre_hook(stop))
            undo.enter_context(unwatched())
            undo.enter_context(compiler_internals.uncompiled())
            # Naming comes first, since reading a module's attributes is slow while it is isolated.
            for name, model in models:
                self._names.add_model(model, name)
            undo.enter_context(isolated([model for _, model in models], "trace", given))
            undo.enter_context(torch.set_grad_enabled(trains))
            self._names.add_variables(variables)
            try:
                with contextlib.suppress(_PassEnded), contextlib.ExitStack() as at_the_end:
                    at_the_end.callback(self._end_without_backward)
                    self._forward(function, args, kwargs, counts_saved=counts_saved)
                    self._backward_from_output()
            except Exception as raised:
                error = raised
                if not (self._saved.is_backward or isinstance(raised, TooLongError)):
                    note_failure(self.recorder, raised)
                self.recorder.release_frames()
                traceback.clear_frames(raised.__traceback__)  # frames hold the pass's tensors
            owners = MemoryOwners(self._names.modules, self._saved.leaves, self._saved.is_backward)
        flow = self.recorder.flow
        return TraceResult(flow, self._counter, owners, self._output, error, self._saved.nbytes)

    def intercept(self, func: Any, args: Any, kwargs: dict[str, Any], caller: FrameType) -> Any:
        if self.is_inside:
            return func(*args, **kwargs)
        if func is not Tensor.requires_grad_ or self._substitutes.has_one(args[0]):
            args, kwargs = internals.without_modes(self._substitutes.swap, (args, kwargs))
        if func is Tensor.backward or func is torch.autograd.backward:
            seeds = kwargs.get("gradient", kwargs.get("grad_tensors"))
            self._output = args[0]
            self.call(self._backward, (tensors_of(args[0]), tensors_of(seeds) or None, ""), {})
            raise _PassEnded
        if getattr(func, "__name__", None) in ("batch_norm", "instance_norm"):
            for statistics in tensors_of(args[1:]):  # running statistics are updated in place
                internals.without_modes(self._protect, statistics)
        if func is Tensor.numpy or func is Tensor.__array__:
            internals.without_modes(self._protect_from_numpy, args[0])
        if func is Tensor.requires_grad_:
            self._save_requires_grad(args[0])
        if isinstance(generator := kwargs.get("generator"), torch.Generator):
            self._undo.callback(generator.set_state, internals.without_modes(generator.get_state))
        return super().intercept(func, args, kwargs, caller)

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # Under a dispatch mode, torch takes slower code paths that save different tensors.
        with internals.without_dispatch_mode(self._dispatch):
            return super().call(func, args, kwargs)

    def assigning(self, name: str, tensor: Tensor, value: Any, caller: FrameType) -> None:
        if name in ("data", "grad") and tensor.is_leaf and not nn.parameter.is_lazy(tensor):
            self._undo.callback(setattr, tensor, name, getattr(tensor, name))
        if name == "requires_grad":
            self._save_requires_grad(tensor)
        super().assigning(name, tensor, value, caller)

    def _save_requires_grad(self, tensor: Tensor) -> None:
        """Arranges for the tensor's `requires_grad` to be restored when the trace ends.

        A GAN's step may unfreeze a model only after backward, which is where the trace stops.
        """
        self._undo.callback(_require, weakref.ref(tensor), tensor.requires_grad)

    def _protect(self, tensor: Tensor) -> None:
        if not tensor.requires_grad:
            self._saved.will_write(tensor, self.recorder.storages.of(tensor, is_outside=True))

    def _protect_from_numpy(self, tensor: Tensor) -> None:
        """Saves a tensor from before the pass, since a write by NumPy cannot be observed."""
        if (store := self.recorder.storages.of(tensor, is_outside=True)) and store.is_outside:
            self._given_to_numpy.save(tensor, copy=True)

    def _forward(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        counts_saved: bool,
    ) -> None:
        with contextlib.ExitStack() as stack:
            if counts_saved:
                pack, unpack = self._counter.pack, self._counter.unpack
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(pack, unpack))
            stack.enter_context(self._dispatch)
            stack.enter_context(self)
            self._output = call_traced(function, args, kwargs)

    def _backward_from_output(self) -> None:
        """Runs backward from the first scalar output, or else from the sum of the first output."""
        found = self._substitutes.swap([each for _, each in tensors_in(self._output)])
        self._note_outputs(found)
        tracked = [each for each in found if each.requires_grad and each.is_floating_point()]
        root = min(tracked, key=lambda each: each.numel() != 1, default=None)
        if root is not None and torch.is_grad_enabled():
            how = "" if root.numel() == 1 else "the sum of "
            self._backward([root], [torch.ones_like(root)], how)

    def _end_without_backward(self) -> None:
        if not self._saved.is_backward:
            self._counter.end_forward()

    def _note_outputs(self, tensors: Sequence[Tensor]) -> None:
        site = self.recorder.site(None)
        self.recorder.release_frames()
        values = (internals.without_modes(self.recorder.value_of, each, site) for each in tensors)
        self.recorder.flow.outputs = list(dict.fromkeys([*self.recorder.flow.outputs, *values]))

    def _backward(self, roots: list[Tensor], seeds: list[Tensor] | None, how: str) -> None:
        self._note_outputs(roots)
        self._counter.end_forward()
        site, flow, saved_values = self.recorder.site(None), self.recorder.flow, self._saved
        flow.loss = how + internals.without_modes(self.recorder.value_of, roots[0], site).name
        saved_values.is_backward = True
        leaves = list({id(each): each for each in saved_values.leaves.values()}.values())
        # Retain the graph if it includes the user's own history, which they may still need.
        keep = any(not (each.is_leaf or self._substitutes.is_substitute(each)) for each in leaves)
        if not has_reentrant_checkpoint(roots):
            # Unlike backward(), this runs no hook that updates a weight or waits for other ranks.
            ends: Any = [*(x for x in leaves if x.is_leaf and x.requires_grad), *saved_values.ends]
            torch.autograd.grad(roots, ends or roots, seeds, retain_graph=keep, allow_unused=True)
            return
        for leaf in (each for each in leaves if each.is_leaf):
            self._undo.callback(setattr, leaf, "grad", leaf.grad)
            self._undo.enter_context(internals.without_accumulation_hooks(leaf))
            leaf.grad = None
        saved_values.leaves_accumulate = True
        torch.autograd.backward(roots, seeds, retain_graph=keep)


def _end_at_a_step(thread: int, _optimizer: object, args: Any, kwargs: dict[str, Any]) -> None:
    """Ends the trace at an optimizer step, unless the step has a closure still to run."""
    if threading.get_ident() == thread and not any(map(callable, (*args, *kwargs.values()))):
        raise _PassEnded


def _require(reference: weakref.ref[Tensor], requires_grad: bool) -> None:
    if (tensor := reference()) is not None and tensor.is_leaf:
        tensor.requires_grad = requires_grad


def _has_state(argument: object) -> bool:
    return bool(attributes_of(argument)) and not isinstance(argument, Tensor)


def _is_outside(frame: FrameType) -> bool:
    return frame.f_code is call_traced.__code__


def _models(
    function: Callable[..., Any], variables: list[tuple[str, object]]
) -> list[tuple[str | None, nn.Module]]:
    """Returns the modules that the call uses, each with the prefix for its submodules' names.

    The prefix is None for the module being called, or for a sole model that has submodules.
    """
    while isinstance(function, functools.partial):
        function = function.func
    named = {id(each): (n, each) for n, each in variables[::-1] if isinstance(each, nn.Module)}
    own = getattr(function, "__self__", function)
    if isinstance(own, nn.Module):
        return [(None, own), *named.values()]
    # The largest first, since one module may contain another.
    found = sorted(named.values(), key=lambda each: -len(list(each[1].modules())))
    is_alone = sum(next(each.parameters(), None) is not None for _, each in found) == 1
    return [
        (None if is_alone and next(each.children(), None) is not None and not n else name, each)
        for n, (name, each) in enumerate(found)
    ]
