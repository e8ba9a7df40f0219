"""One sampled pass: which tensor goes by which name."""

import functools
from collections.abc import Container, Iterable, Sequence
from types import FrameType

from torch import Tensor, nn

from actiscope.capture import torch_internals as internals
from actiscope.capture.attention import multihead_scores
from actiscope.capture.backward import Backward
from actiscope.capture.catalogue import Catalogue, Node
from actiscope.capture.eavesdropper import Eavesdropper, why_not_inside
from actiscope.capture.gradients import NOT_TRACKED
from actiscope.capture.hook_barrier import HookBarrier
from actiscope.capture.sink import Sink, Tap
from actiscope.capture.tensors import Found, tensors_in
from actiscope.capture.weights import own_parameters
from actiscope.core.names import ATTENTION, GRAD, INPUT, INPUT_GRAD, OUTPUT, call_name
from actiscope.core.source import Preset

MAX_CALLS = 16  # of one module in one pass; a recurrent cell can be called thousands of times
_NO_POSITIONAL = "Inside torch.compile only a tensor that is passed by position is read."
_NO_INPUT_GRAD = "It is not read inside {}. Look at the gradient of the layer before."


class Recording:
    def __init__(
        self,
        catalogue: Catalogue,
        sink: Sink,
        backward: Backward | None,
        barrier: HookBarrier,
        *,
        trains: bool,
    ) -> None:
        """`backward` is None if no gradient is wanted."""
        self._catalogue, self.sink, self.backward = catalogue, sink, backward
        self._barrier, self._trains = barrier, trains
        self._counts: dict[str, int] = {}
        # The names of each module's calls that have not returned; None for one that is not wanted.
        self.called: dict[Node, list[str | None]] = {}
        self._due: list[tuple[str, str]] = []
        self._eavesdropper: Eavesdropper | None = None

    def enter(self, node: Node, args: tuple[object, ...], frame: FrameType | None) -> None:
        """`frame` is the call's, or None inside a compiled graph."""
        name = self._name_call(node.name) if node.tapped else None
        self.called.setdefault(node, []).append(name)
        sink = self.sink
        sink.entered(name, args, frame)
        if name is None or not sink.inputs:
            return
        call = Tap(name, node.name, name)
        if sink.attends and sink.wants(call, ATTENTION):
            self._listen(node, call, args, frame)
        wants_gradient = self.backward is not None and sink.wants(call, INPUT_GRAD)
        if not (wants_gradient or sink.wants(call, INPUT)):
            return
        if not (found := [("", args[0])] if args and isinstance(args[0], Tensor) else None):
            found = tensors_in(args) or tensors_in(frame and internals.keywords_of(frame))
        why_none = "It was called with no tensor." if frame else _NO_POSITIONAL
        value = found[0][1] if found else why_none
        # Now, before an in-place module overwrites it.
        sink.take((call,), INPUT, value)
        if wants_gradient and self.backward is not None:
            if frame is None:
                value = _NO_INPUT_GRAD.format("torch.compile")
            elif self._trains and internals.is_in_checkpoint():
                value = _NO_INPUT_GRAD.format("a reentrant checkpoint")
            if self.backward.expect(call, value, None, INPUT_GRAD):
                self._due.append((name, INPUT_GRAD))

    def leave(self, node: Node, module: nn.Module, args: Sequence[object], output: object) -> None:
        if not (calls := self.called.get(node)) or (name := calls.pop()) is None:
            return
        if self._eavesdropper is not None:
            self._eavesdropper.stop(name)
        # After the call, when a lazy module has made them.
        parameters = own_parameters(module) if self.sink.weights else {}
        call = Tap(name, node.name, name, tuple(parameters), node.preset)
        outputs = self._read_outputs(call, output, None if node.children else args)
        if parameters and name == node.name:
            self._read_weights(node, call, parameters)
        if self.backward is not None and self.sink.weights:
            for _, value in outputs:
                self.backward.follow(value)

    def mark(self, value: object, origin: str, preset: Preset | None) -> None:
        if (name := self._name_call(origin)) is not None:
            call = Tap(name, origin, name, (), preset)
            self._read_outputs(call, value, None)
            for kind in (INPUT, INPUT_GRAD):
                self.sink.take((call,), kind, "A tensor marked by tap() has no input.")

    def pass_by(self, uncalled: Iterable[tuple[Node, str | None]]) -> None:
        """Each with the reason why it may have run all the same. They still have weights."""
        for node, why_hidden in uncalled:
            if node.tapped and self._covers(node.name) and (module := node.module()) is not None:
                parameters = own_parameters(module)
                tap = Tap(node.name, node.name, node.name, tuple(parameters), node.preset)
                self.sink.did_not_run(tap, why_hidden)
                self._read_weights(node, tap, parameters)

    def follow(self, output: object) -> None:
        """The pass's own output, whether or not it is wanted."""
        if self.backward is not None:
            for _, tensor in tensors_in(output):
                self.backward.follow(tensor, is_last=True)

    def close(self) -> None:
        if self._eavesdropper is not None:
            self._eavesdropper.close()
        if self.backward is not None:
            self.backward.forget_tensors()
        self.sink.end_forward(self._due)

    def _listen(
        self, node: Node, call: Tap, args: tuple[object, ...], frame: FrameType | None
    ) -> None:
        module, heard = node.module(), functools.partial(self.sink.attention, call)
        if frame is None or module is None:
            heard("Attention is not recomputed inside torch.compile.")
        elif type(module).forward is nn.MultiheadAttention.forward:
            heard(
                internals.undisturbed(multihead_scores, module, args, internals.keywords_of(frame))
            )
        elif reason := why_not_inside(module):
            heard(reason)
        else:
            self._eavesdropper = self._eavesdropper or Eavesdropper(self._barrier, self.sink)
            self._eavesdropper.start(call.name, heard, frame)

    def _covers(self, origin: str) -> bool:
        return self.sink.origins is None or origin in self.sink.origins

    def _name_call(self, origin: str) -> str | None:
        if not self._covers(origin):
            return None
        count = self._counts[origin] = self._counts.get(origin, 0) + 1
        return call_name(origin, count) if count <= MAX_CALLS else None

    def _read_outputs(
        self, call: Tap, output: object, inputs: Sequence[object] | None
    ) -> list[tuple[Tap, Tensor | str]]:
        sink, backward = self.sink, self.backward
        outputs = name_outputs(call, output, self._catalogue.names)
        for tap, value in outputs:
            sink.ran(tap)
            sink.take((tap,), OUTPUT, value)
        if backward is None:
            return outputs
        if type(output) is Found:
            backward.first_runs.add(call)
            self._await_from_graph(backward, [tap for tap, _ in outputs], output)
            return outputs
        if will_rerun := self._trains and internals.is_in_checkpoint():
            backward.first_runs.add(call)
        for tap, value in outputs:
            if sink.wants(tap, GRAD) and (
                will_rerun or backward.expect(tap, value, inputs if len(outputs) == 1 else None)
            ):
                self._due.append((tap.name, GRAD))
        return outputs

    def _await_from_graph(self, backward: Backward, taps: list[Tap], found: Found) -> None:
        backward.tickets[found.ticket] = taps
        for tap, is_tracked in zip(taps, found.tracked, strict=False):
            if is_tracked:
                self._due.append((tap.name, GRAD))
            else:
                self.sink.take((tap,), GRAD, NOT_TRACKED)

    def _read_weights(self, node: Node, tap: Tap, parameters: dict[str, Tensor]) -> None:
        for kind, value in parameters.items():
            self.sink.take((tap,), kind, value)
        if parameters and self._trains and self.backward is not None:
            self._due += [(tap.name, kind) for kind in self.backward.weights.expect(node, tap)]


def name_outputs(
    call: Tap, output: object, taken: Container[str]
) -> list[tuple[Tap, Tensor | str]]:
    if isinstance(output, Tensor):
        return [(call, output)]
    named: list[tuple[Tap, Tensor | str]] = []
    for position, (path, value) in enumerate(tensors_in(output)):
        name = call.name + path if position else call.name
        if position and name in taken:
            name += " (output)"
        named.append((call._replace(name=name), value))
    if not named and isinstance(output, Found):
        return [(call, "It returned no tensor that can be read inside torch.compile.")]
    return named or [(call, f"It returned a {type(output).__name__} with no tensor in it.")]
