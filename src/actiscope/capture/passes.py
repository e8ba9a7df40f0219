"""This module keeps track of a running pass, and names the tensors that it produces.

`PassCapture` receives the module calls of a pass. `RunningPass` checks the call stack to tell
whether the pass is still running, since an exception or Ctrl-C skips the hook that ends it. No
frame is kept, since that would keep its tensors alive.
"""

import inspect
import weakref
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from torch import Tensor, nn

from actiscope.capture.compiler_internals import is_under_compile
from actiscope.capture.modules import ModuleIndex, ModuleNode
from actiscope.capture.tensors import CompiledOutput, tensors_in
from actiscope.capture.torch_internals import MODULE_CALL, module_of
from actiscope.core.names import call_name
from actiscope.run.taps import Preset, Tap

Outputs = list[tuple[Tap, Tensor | str]]  # a string says why there is no tensor

IN_GRAPH = 0  # in place of a frame, for a pass that began inside a compiled graph


class PassCapture:
    """Receives the module calls of one pass, and numbers them. A subclass takes their tensors."""

    # The names of the modules for which it needs `enter`, and `leave`; None for all.
    entered: Collection[str] | None = ()
    returned: Collection[str] | None = None
    # A fast path for `leave`, if this pass has one. Its tap is from `Watcher.fast_path_taps`.
    add_fast: Callable[[Tap, Sequence[object], Tensor], bool] | None = None

    def __init__(self, module_index: ModuleIndex, counts: dict[str, int]) -> None:
        """`counts` is filled with the number of times that each module has been called."""
        self._module_index, self._counts = module_index, counts

    def enter(self, node: ModuleNode, args: tuple[object, ...], frame: FrameType | None) -> None:
        """Called as a module's call begins. `frame` is the call's, or None in a compiled graph."""

    def leave(
        self,
        node: ModuleNode,
        module: nn.Module,
        args: Sequence[object],
        output: object,
        frame: FrameType | None,
    ) -> None:
        name = self._name_call(node.name)
        self._take_outputs(Tap(name, node.name, name), output)

    def mark(self, value: object, origin: str, preset: Preset | None) -> None:
        name = self._name_call(origin)
        self._take_outputs(Tap(name, origin, name, (), preset), value)

    def finish(self, output: object) -> None:
        """Called when the pass returns. An exception skips this."""

    def close(self) -> None:
        """Called when the pass ends, whether or not it returned."""

    def _take_outputs(self, call: Tap, output: object) -> None:
        raise NotImplementedError

    def _name_call(self, origin: str) -> str:
        count = self._counts[origin] = self._counts.get(origin, 0) + 1
        return origin if count == 1 else call_name(origin, count)


def name_outputs(call: Tap, output: object, taken: Container[str]) -> Outputs:
    """Return a tap for each tensor in an output. The first has the name of the call."""
    if isinstance(output, Tensor):
        return [(call, output)]
    named: Outputs = []
    for position, (path, value) in enumerate(tensors_in(output)):
        name = call.name + path if position else call.name
        if position and name in taken:
            name += " (output)"
        named.append((call._replace(name=name) if position else call, value))
    if not named and isinstance(output, CompiledOutput):
        return [(call, "This layer returned no tensor that can be read inside torch.compile.")]
    return named or [(call, f"This layer returned a {type(output).__name__} with no tensor in it.")]


@dataclass(slots=True)
class RunningPass:
    """A running pass is an outermost call into the model that has not returned."""

    entry: ModuleNode
    call: int  # the id of its frame
    marker: weakref.ref["_FrameMarker"] | None = None  # if that is the frame of a forward()
    capture: PassCapture | None = None

    def may_enclose(self, frame: FrameType | None) -> bool:
        """A quicker `encloses`, to run for each layer. A later frame with the same id fools it."""
        if (call := self.call) == IN_GRAPH:
            return True
        while frame is not None and id(frame) != call:
            frame = frame.f_back
        return frame is not None

    def encloses(self, frame: FrameType | None) -> bool:
        """Whether `frame` is running inside this pass."""
        if (call := self.call) == IN_GRAPH:
            return is_under_compile()
        while frame is not None:
            if id(frame) == call:
                if self.marker is not None:
                    return frame.f_trace is not None and frame.f_trace is self.marker()
                return frame.f_code is MODULE_CALL and self.entry.is_called_as(module_of(frame))
            frame = frame.f_back
        return False


class _FrameMarker:
    """A trace function that does nothing, set on a frame so as to live exactly as long as it."""

    def __call__(self, *_: object) -> None:
        pass


def mark_frame(frame: FrameType, on_return: Callable[[Any], object]) -> weakref.ref[_FrameMarker]:
    """Arrange for `on_return` to be called when `frame` is freed, without keeping it alive."""
    frame.f_trace = marker = _FrameMarker()
    return weakref.ref(marker, on_return)


class ForwardCallFinder:
    """Finds the direct `model.forward(x)` around a module's call, since that runs no hook."""

    def __init__(self) -> None:
        self._callers: dict[ModuleNode, dict[CodeType, list[ModuleNode]]] = {}

    def around(
        self, node: ModuleNode, frame: FrameType | None
    ) -> tuple[ModuleNode, FrameType] | None:
        """Return the outermost ancestor of `node` whose `forward` is running, with its frame."""
        if (callers := self._callers.get(node)) is None:
            callers = self._callers[node] = _forwards_above(node)
        found = None
        while frame is not None and callers:
            # A frame that a debugger is tracing is left to it.
            if (code := frame.f_code) in callers and frame.f_trace is None:
                caller = frame.f_locals.get(code.co_varnames[0])
                for ancestor in callers[code]:
                    if ancestor.module() is caller:
                        found = ancestor, frame
            frame = frame.f_back
        return found


def _forwards_above(node: ModuleNode) -> dict[CodeType, list[ModuleNode]]:
    callers: dict[CodeType, list[ModuleNode]] = {}
    for ancestor in node.ancestors():
        forward = inspect.getattr_static(type(ancestor.module()), "forward", None)
        if inspect.isfunction(forward) and forward is not nn.Module.forward:
            body = inspect.unwrap(forward)
            if inspect.isfunction(body) and body.__code__.co_argcount:
                callers.setdefault(body.__code__, []).append(ancestor)
    return callers
