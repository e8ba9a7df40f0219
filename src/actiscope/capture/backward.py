"""The gradients of one sampled pass, which come after it has ended."""

from collections.abc import Sequence

import torch
from torch import Tensor

from actiscope.capture import scalers
from actiscope.capture import torch_internals as internals
from actiscope.capture.gradients import GradientHooks, Wanted
from actiscope.capture.hook_barrier import HookBarrier
from actiscope.capture.reruns import FirstRuns
from actiscope.capture.sink import Sink, Tap
from actiscope.capture.weights import WeightGradients
from actiscope.core.names import GRAD, INPUT_GRAD


class Backward:
    """It lives for as long as the graph does, whose hooks refer to it.

    A gradient penalty runs backward with create_graph=True, and then backward again from inside
    the model. Neither replaces a gradient that the loss has given.
    """

    def __init__(self, sink: Sink, barrier: HookBarrier, *, has_optimizer: bool) -> None:
        self.sink, self._barrier, self._has_optimizer = sink, barrier, has_optimizer
        self.weights, self.first_runs = WeightGradients(sink), FirstRuns()
        self.tickets: dict[int, list[Tap]] = {}  # of the outputs inside compiled graphs
        self._hooks = GradientHooks()
        self._end_is_awaited = self._is_penalty = False
        self._penalty_start = -1  # the number of the node where its first backward began
        self._of_the_loss: set[tuple[str, str]] = set()  # each hook's first tap and kind
        self._scalings = scalers.of_this_thread()
        self._scaled_before = self._scalings.count

    def expect(
        self, tap: Tap, value: Tensor | str, inputs: Sequence[object] | None, kind: str = GRAD
    ) -> bool:
        """Whether its gradient may come. If not, the sink is told why."""
        reason = value if isinstance(value, str) else self._hook([(tap, kind)], value, inputs)
        if reason is not None:
            self.sink.take((tap,), kind, reason)
        return reason is None

    def follow(self, output: Tensor | str, *, is_last: bool = False) -> None:
        """With no update to read the weights' gradients at, the end of backward has to do."""
        if (is_last or (not self._has_optimizer and self.weights)) and not isinstance(output, str):
            self._hook([], output, None)

    def forget_tensors(self) -> None:
        self._hooks.forget_tensors()

    def _hook(self, wanted: Wanted, tensor: Tensor, inputs: Sequence[object] | None) -> str | None:
        with internals.without_function_modes():
            if wanted and wanted[0][1] == INPUT_GRAD and _is_tracked_leaf(tensor):
                self._hooks.add_to_leaf(wanted, tensor, self._deliver_to_leaf)
                return None
            return self._hooks.add(wanted, tensor, inputs, self.deliver)

    @internals.never_compiled
    def deliver(self, wanted: Wanted, gradient: Tensor, shape: torch.Size | None) -> None:
        self._barrier.run(self._take, wanted, gradient, shape)

    @internals.never_compiled
    def _deliver_to_leaf(self, wanted: Wanted, gradient: Tensor, shape: torch.Size | None) -> None:
        if self._end_is_awaited:  # or it is another pass's, of the same input
            self.deliver(wanted, gradient, shape)

    def _take(self, wanted: Wanted, gradient: Tensor, shape: torch.Size | None) -> Sink:
        if not self._end_is_awaited:
            self._begin()
        if not wanted or internals.is_transformed(gradient):
            return self.sink
        name = (wanted[0][0].name, wanted[0][1])
        if not self._is_penalty:
            self._of_the_loss.add(name)
        elif name in self._of_the_loss:
            return self.sink
        if shape is not None:
            gradient = internals.undisturbed(lambda: gradient.detach().reshape(shape))
        for kind in (GRAD, INPUT_GRAD):
            if taps := [tap for tap, its_kind in wanted if its_kind == kind]:
                self.sink.take(taps, kind, gradient)
        return self.sink

    def _begin(self) -> None:
        self._end_is_awaited = internals.after_backward(self._ended)
        start = internals.running_node_number()
        if creates_graph := torch.is_grad_enabled():
            self._penalty_start = max(self._penalty_start, start or 0)
        self._is_penalty = creates_graph or (start is not None and start < self._penalty_start)
        scale = self._scalings.scale_since(self._scaled_before)
        self.sink.begin_backward(scale, is_penalty=self._is_penalty)

    @internals.never_compiled
    def _ended(self) -> None:
        self._barrier.run(self._finish)

    def _finish(self) -> Sink:
        self._end_is_awaited = False
        self.forget_tensors()
        if not self._has_optimizer:
            self.weights.read(None)
        self.sink.end_backward(has_optimizer=self._has_optimizer)
        self.sink.flush()
        return self.sink


def _is_tracked_leaf(tensor: Tensor) -> bool:
    return (
        not internals.is_transformed(tensor)
        and tensor.grad_fn is None
        and tensor.requires_grad
        and torch.is_grad_enabled()
    )
