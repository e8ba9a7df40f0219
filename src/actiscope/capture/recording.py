"""One sampled pass: which tensor goes by which name. Its hooks exist only while it runs."""

import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils.hooks import unserializable_hook

from actiscope.capture import torch_internals as internals
from actiscope.capture.catalogue import Catalogue, Node
from actiscope.capture.guard import Guard
from actiscope.capture.tensors import TRANSFORMED, tensors_in
from actiscope.core.names import ACTIVATION_KINDS, GRAD, INPUT, OUTPUT

MAX_CALLS = 16  # of one module in one pass; a recurrent cell can be called thousands of times

# Read by tap(), which has no other way to find who is watching.
open_recordings: list["Recording"] = []


class Tap(NamedTuple):
    name: str
    origin: str  # the module or mark, under whose name its parameters are found
    call: str  # the call, under whose name its input is found
    parameters: tuple[str, ...] = ()


class Sink(Protocol):
    """Takes the tensors of one pass. It must copy what it keeps."""

    origins: Collection[str] | None  # the only modules and marks that it wants; None for all

    def wants(self, tap: Tap, kind: str) -> bool: ...

    def ran(self, tap: Tap) -> None: ...

    def take(self, taps: Sequence[Tap], kind: str, value: Tensor | str) -> None:
        """A string is the reason there is no tensor."""

    def end_forward(self, gradients_due: Collection[str]) -> None: ...

    def charge(self, seconds: float) -> None: ...


class Recording:
    def __init__(
        self, catalogue: Catalogue, sink: Sink, guard: Guard, still_running: Callable[[], bool]
    ) -> None:
        self._catalogue, self.sink, self._guard = catalogue, sink, guard
        self._still_running = still_running
        self._thread = threading.get_ident()
        self._counts: Counter[str] = Counter()
        self._open_calls: defaultdict[str, list[Tap | None]] = defaultdict(list)
        # By tensor id: the taps that share its gradient, as a block does with its last layer.
        self._hooked: dict[int, tuple[weakref.ref[Tensor], int, list[Tap]]] = {}
        self._gradients_due: set[str] = set()
        self._handles: list[Any] = []

    def open(self, entry: Node) -> None:
        open_recordings.append(self)
        # Hooking only the layer in focus leaves all the others on torch's fast path. Not the
        # entry, though: after an error, torch is looping over its hooks when the pass closes.
        nodes = [self._catalogue.names.get(origin) for origin in self.sink.origins or ()]
        if not nodes or any(node and (node is entry or node.fusable) for node in nodes):
            self._handles.append(register_module_forward_pre_hook(self._before))
            self._handles.append(register_module_forward_hook(self._after))
            return
        for node in filter(None, nodes):
            if (module := node.module()) is not None:
                hooks = internals.HiddenHooks(module, self._before, self._after, enclosing=False)
                self._handles.append(hooks)

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()
        if self in open_recordings:
            open_recordings.remove(self)
            self._hooked.clear()
            self.sink.end_forward(self._gradients_due)

    def mark(self, value: object, name: str) -> None:
        if threading.get_ident() == self._thread:
            self._guard.run(self._read_mark, self.sink, value, name)

    def _before(self, module: nn.Module, args: tuple[object, ...]) -> None:
        if not torch.compiler.is_compiling() and self._concerns(module):
            self._guard.run(self._enter, self.sink, module, args)

    def _after(self, module: nn.Module, args: tuple[object, ...], output: object) -> None:
        if not torch.compiler.is_compiling() and self._concerns(module):
            self._guard.run(self._leave, self.sink, module, args, output)

    def _concerns(self, module: nn.Module) -> bool:
        node = self._catalogue.find(module)
        wanted = node is None or (node.tapped and self._covers(node.name))
        return wanted and threading.get_ident() == self._thread

    def _covers(self, origin: str) -> bool:
        return self.sink.origins is None or origin in self.sink.origins

    def _is_current(self) -> bool:
        # Ctrl-C skips every post-hook, and so leaves a pass open.
        if not self._still_running():
            self.close()
            return False
        return not internals.is_replay()

    def _enter(self, module: nn.Module, args: tuple[object, ...]) -> None:
        if self._is_current():
            self.read_input(module, args)

    def read_input(self, module: nn.Module, args: tuple[object, ...]) -> None:
        node = self._catalogue.find(module)
        if node is None or not node.tapped or not self._covers(node.name):
            return
        call = self._name_call(node.name)
        self._open_calls[node.name].append(call)
        # Now, before an in-place module overwrites it.
        if call is not None and self.sink.wants(call, INPUT):
            found = tensors_in(args) or tensors_in(internals.keywords_of_current_call())
            value = found[0][1] if found else "It was called with no tensor."
            self.sink.take([call], INPUT, value)

    def _leave(self, module: nn.Module, args: tuple[object, ...], output: object) -> None:
        node = self._catalogue.find(module)
        if node is None or not self._is_current() or not self._open_calls[node.name]:
            return
        if (call := self._open_calls[node.name].pop()) is None:
            return
        parameters = {
            f"{name} (parameter)" if name in ACTIVATION_KINDS else name: value
            for name, value in internals.own_parameters(module).items()
        }
        is_leaf = next(module.children(), None) is None
        inputs = [tensor for _, tensor in tensors_in(args)] if is_leaf else None
        self._read_output(call._replace(parameters=tuple(parameters)), output, inputs)
        # After the call, when a lazy module has made them.
        for kind, value in parameters.items() if call.name == node.name else ():
            if self.sink.wants(call, kind):
                self.sink.take([call], kind, value)

    def _read_mark(self, value: object, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"tap(x, name) needs a string for name, not a {type(name).__name__}")
        origin = f"{name} (tap)" if name in self._catalogue.names else name
        wanted = self._covers(origin) and not self._catalogue.excludes_mark(name)
        if wanted and self._is_current() and (call := self._name_call(origin)):
            self._read_output(call, value, None)
            if self.sink.wants(call, INPUT):
                self.sink.take([call], INPUT, "A tensor marked by tap() has no input.")

    def _name_call(self, origin: str) -> Tap | None:
        count = self._counts[origin] = self._counts[origin] + 1
        name = origin if count == 1 else f"{origin}#{count}"
        return Tap(name, origin, name) if count <= MAX_CALLS else None

    def _read_output(self, call: Tap, output: object, leaf_inputs: list[Tensor] | None) -> None:
        nothing = [("", f"It returned a {type(output).__name__} with no tensor in it.")]
        found: Sequence[tuple[str, Tensor | str]] = tensors_in(output) or nothing
        for position, (path, value) in enumerate(found):
            name = call.name + path if position else call.name
            if position and name in self._catalogue.names:
                name += " (output)"
            tap = call._replace(name=name)
            self.sink.ran(tap)
            if self.sink.wants(tap, OUTPUT):
                self.sink.take([tap], OUTPUT, value)
            if self.sink.wants(tap, GRAD):
                tracked = value if isinstance(value, str) else _tracked(value)
                if isinstance(tracked, str):
                    self.sink.take([tap], GRAD, tracked)
                else:
                    self._await_gradient(tap, tracked, leaf_inputs)

    def _await_gradient(self, tap: Tap, tensor: Tensor, leaf_inputs: list[Tensor] | None) -> None:
        self._gradients_due.add(tap.name)
        with internals.Undisturbed():
            version, known = internals.version_of(tensor), self._hooked.get(id(tensor))
            if known is not None and known[0]() is tensor and known[1] == version:
                known[2].append(tap)
                return
            taps = [tap]
            self._hooked[id(tensor)] = (weakref.ref(tensor), version, taps)
            hook = _gradient_hook(self._guard, self.sink, taps, tensor.shape)
            _holder_of_gradient(tensor, leaf_inputs).register_hook(hook)


def _tracked(tensor: Tensor) -> Tensor | str:
    """The tensor if a gradient can reach it, or the reason none can."""
    if internals.is_transformed(tensor):
        return TRANSFORMED
    with internals.Undisturbed():
        if tensor.grad_fn is not None:
            return tensor
    if not torch.is_grad_enabled():
        return "Gradients were turned off when it ran."
    return "It has no gradient: nothing trainable comes before it."


def _holder_of_gradient(tensor: Tensor, leaf_inputs: list[Tensor] | None) -> Tensor:
    """A hook on a view never fires if the view is then changed in place.

    Linear returns one for a 3-D input. Where nothing else can use the base, hook that instead.
    """
    base = internals.base_of(tensor)
    if base is tensor or not leaf_inputs or base.grad_fn is None:
        return tensor
    private = all(internals.base_of(each) is not base for each in leaf_inputs)
    same = base.numel() == tensor.numel() and base.dtype == tensor.dtype
    return base if private and same and base.is_contiguous() and tensor.is_contiguous() else tensor


def _gradient_hook(
    guard: Guard, sink: Sink, taps: list[Tap], shape: torch.Size
) -> Callable[[Tensor | None], None]:
    """The hook must hold no tensor: a cycle through the graph is never collected."""

    def read(gradient: Tensor | None) -> None:
        if gradient is None or internals.is_transformed(gradient):
            return
        if gradient.shape != shape:
            with internals.Undisturbed():
                gradient = gradient.detach().reshape(shape)
        sink.take(taps, GRAD, gradient)

    def hook(gradient: Tensor | None) -> None:
        if not torch.compiler.is_compiling():
            guard.run(read, sink, gradient)

    unserializable_hook(hook)
    return hook
