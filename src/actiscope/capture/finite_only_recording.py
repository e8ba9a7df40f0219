"""A pass that is only checked for NaN and Inf, which may be every pass of a run."""

import contextlib
import weakref
from collections.abc import Sequence
from types import FrameType

import torch
from torch import Tensor, nn

from actiscope.capture import torch_internals as internals
from actiscope.capture.backward import Backward
from actiscope.capture.catalogue import Catalogue, Node
from actiscope.capture.finite import Cleared, is_known_finite
from actiscope.capture.gradients import Wanted
from actiscope.capture.hook_barrier import HookBarrier
from actiscope.capture.recording import Recording
from actiscope.capture.sink import Sink, Tap
from actiscope.core.names import GRAD, INPUT_GRAD


class FiniteOnlyRecording(Recording):
    """An inner module is heard of only as it returns. A finite output then takes a short way, and
    for any other the whole call is recorded after all.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        sink: Sink,
        backward: Backward | None,
        barrier: HookBarrier,
        *,
        trains: bool,
    ) -> None:
        super().__init__(catalogue, sink, backward, barrier, trains=trains)
        self._cleared = Cleared()
        self._gradients: dict[int, tuple[weakref.ref[Tensor], int, _Check]] = {}

    def returned(
        self,
        node: Node,
        module: nn.Module,
        args: tuple[object, ...],
        output: object,
        call: FrameType,
    ) -> None:
        if node.tapped and not internals.undisturbed(self._passes, node, args, output):
            # What has been overwritten no longer says how it came in.
            self.enter(node, args[1:] if args and args[0] is output else args, call)
            self.leave(node, module, args, output)

    def close(self) -> None:
        self._gradients = {}
        super().close()

    def _passes(self, node: Node, args: Sequence[object], output: object) -> bool:
        if not (isinstance(output, Tensor) and self._cleared.check(output)):
            return False
        if self._trains and output.grad_fn is None and not torch.is_grad_enabled():
            return False  # a checkpoint will run it again
        name = self._name_call(node.name)
        if name is not None and output.grad_fn is not None and self.backward is not None:
            self._expect(self.backward, output, (name, node.name, GRAD))
            given = args[0] if args else None
            if type(given) is Tensor and given is not output and given.grad_fn is not None:
                self._expect(self.backward, given, (name, node.name, INPUT_GRAD))
        return True

    def _expect(self, backward: Backward, tensor: Tensor, user: tuple[str, str, str]) -> None:
        version, known = internals.version_of(tensor), self._gradients.get(id(tensor))
        if known is not None and known[0]() is tensor and known[1] == version:
            known[2].users.append(user)
        else:
            check = _Check(backward, user)
            self._gradients[id(tensor)] = weakref.ref(tensor), version, check
            internals.hook_gradient(tensor, check.on_gradient)


class _Check:
    __slots__ = ("_backward", "users")

    def __init__(self, backward: Backward, user: tuple[str, str, str]) -> None:
        self._backward, self.users = backward, [user]

    @internals.tensor_hook
    def on_gradient(self, gradient: Tensor | None) -> None:
        if torch.compiler.is_dynamo_compiling() or gradient is None:
            return
        with contextlib.suppress(Exception):  # the long way meets it again, behind the barrier
            if is_known_finite(gradient):
                return
        wanted: Wanted = [(Tap(name, origin, name), kind) for name, origin, kind in self.users]
        self._backward.deliver(wanted, gradient, None)
