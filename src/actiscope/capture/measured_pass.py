"""This module holds what a scope's hooks do during one forward pass of a watched model.

`MeasuredPass` hands each tensor to `OutputRows` for statistics, to `PassSnapshots` for copies, and
to `PassGradients` for gradient hooks.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from actiscope.capture import hidden_modules
from actiscope.capture import torch_internals as internals
from actiscope.capture.analysis import Measurement
from actiscope.capture.attention import FirstAttention, multihead_inputs, why_unobservable
from actiscope.capture.backward import PassGradients
from actiscope.capture.context import CaptureContext, PassState
from actiscope.capture.function_observer import FunctionObserver
from actiscope.capture.gradient_hooks import NOT_TRACKED
from actiscope.capture.modules import ModuleNode, own_parameters
from actiscope.capture.output_rows import OutputRows
from actiscope.capture.padding import Padding
from actiscope.capture.pass_snapshots import PassSnapshots
from actiscope.capture.passes import Outputs, PassCapture, name_outputs
from actiscope.capture.signals import PassSignals
from actiscope.capture.tensors import MAX_DEPTH, CompiledOutput, readable, tensors_in
from actiscope.capture.torch_internals import is_in_checkpoint
from actiscope.core.findings import Batch
from actiscope.core.names import ATTENTION, GRAD, INPUT, INPUT_GRAD, MAX_CALLS, OUTPUT, call_name
from actiscope.run.taps import Preset, Tap

_NO_POSITIONAL = "Inside torch.compile only a tensor that is passed by position is read."
_NO_INPUT_GRAD = (
    "An input's gradient is not read inside {}. Look at the gradient of the layer before."
)
_POOLED = f"A module's calls after the {MAX_CALLS}th are measured together, and are not copied."


class OperationListener(Protocol):
    """Observes the torch operations of one pass, to draw its graph."""

    def begin(self, args: tuple[object, ...], frame: FrameType) -> None: ...

    def end(self) -> None: ...


class PassEvents(Protocol):
    """The callbacks by which a `MeasuredPass` reports to its scope."""

    def returned(self, state: PassState, tap: Tap) -> None:
        """A layer has returned, in a pass that training may stop in."""

    def found_fast_path(self, node: ModuleNode, tap: Tap) -> None:
        """A layer has returned one plain tensor, so its later calls may use `add_fast`."""

    def found_new_tap(self) -> None: ...

    def finished(self, state: PassState, output: object) -> None: ...

    def closed(self, ended: "MeasuredPass") -> None: ...


class MeasuredPass(PassCapture):
    """Measures one forward pass, and takes the snapshots and gradients that are wanted of it.

    Most passes only measure each output, by `add_fast` or the first lines of `leave`. The rest of
    the class is for a pass that is also sampled, guarded or copied. That needs the inputs, before
    an in-place layer overwrites them, and hooks on the gradients.
    """

    has_begun = False
    backward: PassGradients | None = None
    signals: PassSignals | None = None
    _observer: FunctionObserver | None = None

    def __init__(
        self,
        context: CaptureContext,
        state: PassState,
        events: PassEvents,
        snapshots: PassSnapshots | None,
        *,
        has_optimizer: Callable[[ModuleNode], bool],
        may_stop: bool,
        operations: OperationListener | None,
    ) -> None:
        self._context, self.state, self._events, self.snapshots = context, state, events, snapshots
        self.may_stop, self._operations, options = may_stop, operations, context.options
        self.measurement = Measurement(
            context.analysis, len(state.nodes) + 4 if state.is_checked else 8
        )
        if state.is_undecided:
            self.measurement.of_pass = state
        self.rows = OutputRows(context, state, self.measurement)
        self._module_index = context.module_index
        self._counts = self.rows.counts
        self._taps = context.data.taps.ran
        self._guards = options.guard and state.is_checked
        self._is_plain = state.is_checked and not (snapshots or state.is_sampled or self._guards)
        if state.has_signals and isinstance(state.key, ModuleNode):
            self._prepare_signals(state.key)
        if self._is_plain:
            self.add_fast = None if self.signals else self.rows.add_fast
            return
        self._awaited: dict[str, FirstAttention] = {}  # by call
        # The names of each module's calls that have not returned.
        self._open: dict[ModuleNode, list[str]] = {}
        self._called: set[ModuleNode] = set()
        self._due: list[tuple[str, str]] = []  # the tap and kind of each expected gradient
        self._origins = snapshots.origins if snapshots else ()
        self.entered = None if state.is_sampled or self._guards or self.signals else self._origins
        self.returned = None if state.is_checked else self._origins
        measures = self._guards or (state.is_sampled and options.gradients)
        if measures or (snapshots and snapshots.gradients):
            self.backward = PassGradients(
                context,
                state,
                snapshots,
                measures,
                has_optimizer=not isinstance(state.key, ModuleNode) or has_optimizer(state.key),
            )

    def enter(self, node: ModuleNode, args: tuple[object, ...], frame: FrameType | None) -> None:
        if not self.has_begun:
            self._begin(args, frame)
        if self.signals is not None:
            self.signals.enter(node, args, frame)
        if self._is_plain or not (node.tapped and self._is_thorough_for(node.name)):
            return
        self._open.setdefault(node, []).append(name := self._name_call(node.name))
        if name != call_name(node.name, MAX_CALLS + 1):
            self._take_input(node, Tap(name, node.name, name), args, frame)

    def leave(
        self,
        node: ModuleNode,
        module: nn.Module,
        args: Sequence[object],
        output: object,
        frame: FrameType | None,
    ) -> None:
        if self.signals is not None:
            self.signals.leave(node, module, output)
        if self._is_plain or (self.state.is_checked and not self._is_thorough_for(node.name)):
            if node.tapped:
                name = self._name_call(node.name)
                if name == node.name and type(output) is Tensor and (tap := self._taps.get(name)):
                    self.rows.add(tap, node, args, output, frame)
                    if node is not self.state.key:
                        self._events.found_fast_path(node, tap)
                else:
                    self._measure_any(node, module, name, args, output, frame)
            if not self._is_plain:
                self._called.add(node)
            return
        self._called.add(node)
        is_entry = node is self.state.key
        if not (node.tapped and (is_entry or self._is_thorough_for(node.name))):
            return
        name = calls.pop() if (calls := self._open.get(node)) else self._name_call(node.name)
        if (awaited := self._awaited.pop(name, None)) is not None:
            self._observing().stop(awaited)
            awaited.end()
        # Parameters are read after the call, by which time a lazy module has made its own.
        parameters = own_parameters(module)
        call = Tap(name, node.name, name, tuple(parameters), node.preset, node.activation)
        outputs = self._take_thoroughly(call, node, args, output, frame)
        if parameters and name == node.name:
            self._take_weights(node, call, parameters)
        if self.backward is not None and self.snapshots is not None:
            for _, value in outputs:
                self.backward.follow(value)

    def mark(self, value: object, origin: str, preset: Preset | None) -> None:
        name = self._name_call(origin)
        call = Tap(name, origin, name, (), preset)
        if self._is_plain or not self._is_thorough_for(origin):
            if self.state.is_checked:
                self._measure(self._outputs_of(call, value), None, (), None)
            return
        self._take_thoroughly(call, None, (), value, None)
        if self.snapshots is not None:
            for kind in (INPUT, INPUT_GRAD):
                self.snapshots.take(
                    (call,), kind, "A tensor marked by tap() has no input.", self.measurement
                )

    def finish(self, output: object) -> None:
        if self.signals is not None and isinstance(self.state.key, ModuleNode):
            self.signals.finish(self.state.key, output)
        if self.snapshots is not None and isinstance(entry := self.state.key, ModuleNode):
            nodes = self.state.nodes
            if self._origins is not None:
                named = filter(None, map(self._module_index.names.get, self._origins))
                nodes = [each for each in named if each.is_inside(entry)]
            self.take_uncalled_weights(hidden_modules.uncalled_in_pass(nodes, entry, self._called))
        # Before the other hooks, so that a pass is known to be training when its gradients come.
        self._events.finished(self.state, output)
        if self.backward is not None:
            for _, tensor in tensors_in(output):
                self.backward.follow(tensor, is_last=True)

    def take_uncalled_weights(self, uncalled: Iterable[tuple[ModuleNode, str | None]]) -> None:
        """Take the weights of modules whose hooks did not run.

        `uncalled` pairs each module with the reason why it may have run unseen, or None.
        """
        taps = self._context.data.taps
        is_stored = self.snapshots is not None and self.snapshots.keeping
        seen_through = (
            (hidden_modules.COMPILED, hidden_modules.UNSEEN)
            if self._context.options.compiled
            else ()
        )
        reasons: dict[str, str | None] = {}
        for node, why in uncalled:
            if (
                node.tapped
                and self._is_thorough_for(node.name)
                and (module := node.module()) is not None
            ):
                parameters = own_parameters(module)
                tap = Tap(node.name, node.name, node.name, tuple(parameters), node.preset)
                taps.reached[self.state.pass_info.entry].add(tap.name)
                if why or parameters:
                    taps.uncalled[tap.name] = tap
                reasons[tap.name] = hidden_modules.OUT_OF_REACH if why in seen_through else why
                self._take_weights(node, tap, parameters)
        if is_stored and reasons:  # only in such a pass was every module's hook enabled
            self.measurement.then(functools.partial(self._note_hidden, reasons))

    def close(self) -> None:
        if self._operations is not None:
            self._operations.end()
        if self._observer is not None:
            self._observer.close()
        if self.backward is not None:
            self.backward.end_forward()
        if self.snapshots is not None:
            self.snapshots.end_forward(self._due, self.measurement)
        self._events.closed(self)

    def _prepare_signals(self, entry: ModuleNode) -> None:
        sources = self._context.signal_sources
        searches = entry not in sources.searched and torch.is_grad_enabled()
        if internals.without_modes(sources.has_any, entry) or searches:
            table, observer = self.measurement.table, self._observing()
            self.signals = PassSignals(self._context, table, observer, searches=searches)
            self.entered = None

    def _observing(self) -> FunctionObserver:
        self._observer = self._observer or FunctionObserver(self._context.boundary)
        return self._observer

    def _note_hidden(self, reasons: Mapping[str, str | None]) -> None:
        known = self._context.data.taps.hidden[self.state.pass_info.phase]
        for name, why in reasons.items():
            if why is None:
                known.pop(name, None)
            else:
                known[name] = why

    def _is_thorough_for(self, origin: str) -> bool:
        """Whether more than the statistics of its output is wanted of a module or mark."""
        if self._guards or self.state.samples(origin):
            return True
        if self._origins is not None:
            return origin in self._origins
        return self.snapshots is not None and self.snapshots.may_want(origin)

    def _begin(self, args: tuple[object, ...], frame: FrameType | None) -> None:
        """Measure the model's arguments, read their padding mask and, under guard, copy them."""
        self.has_begun, context = True, self._context
        keywords = internals.keywords_of(frame) if frame else {}
        self.rows.add_inputs((*args, *keywords.values()) if keywords else args)
        may_have_mask = keywords or len(args) > 1 or context.masks.given is not None
        if may_have_mask and (mask := context.masks.of_call(args, frame)) is not None:
            self.rows.padding = padding = Padding()
            internals.without_modes(padding.read, mask, self.measurement)
            if self.snapshots is not None:
                self.snapshots.padding = padding
            if self.signals is not None:
                self.signals.padding = padding
        if self._guards:
            self.state.batch = Batch(
                *internals.without_modes(_copied, (args, keywords), MAX_DEPTH + 1)
            )
        if self._operations is not None and frame is not None:
            self._operations.begin(args, frame)

    def _measure_any(
        self,
        node: ModuleNode,
        module: nn.Module,
        name: str,
        args: Sequence[object],
        output: object,
        frame: FrameType | None,
    ) -> None:
        call = self._taps.get(name) or Tap(
            name, node.name, name, tuple(own_parameters(module)), node.preset, node.activation
        )
        self._measure(self._outputs_of(call, output), node, args, frame)

    def _outputs_of(self, call: Tap, output: object) -> Outputs:
        """Return a tap for each tensor in an output, and add the new taps to the index."""
        outputs = name_outputs(call, output, self._module_index.names)
        for position, (tap, value) in enumerate(outputs):
            # Reusing the same Tap object makes lists of taps quick to compare.
            if (known := self._taps.get(tap.name)) == tap and known is not None:
                outputs[position] = known, value
            else:
                self._taps[tap.name] = tap
                self._events.found_new_tap()
            self._context.data.taps.reached[self.state.pass_info.entry].add(tap.name)
        if self._counts.get(call.origin, 0) > MAX_CALLS:
            self.rows.has_pooled_calls = True
        return outputs

    def _measure(
        self,
        outputs: Outputs,
        node: ModuleNode | None,
        args: Sequence[object],
        frame: FrameType | None,
    ) -> None:
        for tap, value in outputs:
            if not isinstance(value, str):
                self.rows.add(tap, node, args, value, frame)

    def _take_input(
        self, node: ModuleNode, call: Tap, args: tuple[object, ...], frame: FrameType | None
    ) -> None:
        snapshots, backward = self.snapshots, self.backward
        if snapshots is not None and snapshots.attends and snapshots.wants(call, ATTENTION):
            self._listen(node, call, args, frame, snapshots)
        if not (found := [("", args[0])] if args and isinstance(args[0], Tensor) else None):
            found = tensors_in(args) or tensors_in(frame and internals.keywords_of(frame))
        value = (
            found[0][1]
            if found
            else "This layer was called with no tensor."
            if frame
            else _NO_POSITIONAL
        )
        if (samples := self.rows.samples) is not None and found and self.state.samples(node.name):
            with internals.without_function_modes():
                samples.functions.search_before(found[0][1])
        if snapshots is not None:
            snapshots.take((call,), INPUT, value, self.measurement)
        if backward is not None and backward.wants(call, INPUT_GRAD):
            if frame is None:
                value = _NO_INPUT_GRAD.format("torch.compile")
            elif self.state.trains and internals.is_in_checkpoint():
                value = _NO_INPUT_GRAD.format("a reentrant checkpoint")
            if backward.expect(call, value, None, self.measurement, INPUT_GRAD):
                self._due.append((call.name, INPUT_GRAD))

    def _take_thoroughly(
        self,
        call: Tap,
        node: ModuleNode | None,
        args: Sequence[object],
        output: object,
        frame: FrameType | None,
    ) -> Outputs:
        """Measure, sample and copy the outputs of one call, and hook their gradients, as wanted."""
        state, snapshots, measurement = self.state, self.snapshots, self.measurement
        outputs, is_pooled = self._outputs_of(call, output), self._counts[call.origin] > MAX_CALLS
        for tap, value in outputs:
            if not isinstance(value, str) and (state.is_checked or node is state.key):
                self.rows.add(tap, node, args, value, frame)
                if state.samples(tap.origin):
                    self.rows.sample(tap, node, value)
            if snapshots is not None:
                is_new = node is None or not node.passes_on
                snapshots.take(
                    (tap,), OUTPUT, _POOLED if is_pooled else value, measurement, is_new=is_new
                )
                if is_pooled:
                    snapshots.note_pooled(tap)
        if state.is_sampled and not torch.is_grad_enabled() and state.trains:
            self._context.data.taps.ran_without_gradients[call.origin] = is_in_checkpoint()
        if self.may_stop:
            self._events.returned(state, call)
        if self.backward is not None and not is_pooled:
            self._expect_gradients(
                self.backward,
                call,
                outputs,
                output,
                None if node is None or node.children else args,
            )
        return outputs

    def _expect_gradients(
        self,
        backward: PassGradients,
        call: Tap,
        outputs: Outputs,
        output: object,
        inputs: Sequence[object] | None,
    ) -> None:
        if type(output) is CompiledOutput:
            backward.first_runs.add(call)
            backward.tickets[output.ticket] = [tap for tap, _ in outputs]
            for (tap, _), is_tracked in zip(outputs, output.tracked, strict=False):
                if is_tracked:
                    self._due.append((tap.name, GRAD))
                elif self.snapshots is not None:
                    self.snapshots.take((tap,), GRAD, NOT_TRACKED, self.measurement)
            return
        if will_rerun := self.state.trains and internals.is_in_checkpoint():
            backward.first_runs.add(call)
        backward.follow_changed_views()
        for tap, value in outputs:
            if backward.wants(tap, GRAD) and (
                will_rerun
                or backward.expect(
                    tap, value, inputs if len(outputs) == 1 else None, self.measurement
                )
            ):
                self._due.append((tap.name, GRAD))

    def _take_weights(self, node: ModuleNode, tap: Tap, parameters: dict[str, Tensor]) -> None:
        if self.snapshots is None:
            return
        for kind, value in parameters.items():
            self.snapshots.take((tap,), kind, value, self.measurement)
        may_train = self.state.trains or self.state.is_undecided
        if (
            parameters
            and may_train
            and self.backward is not None
            and self.backward.weights is not None
        ):
            self._due += [(tap.name, kind) for kind in self.backward.weights.expect(node, tap)]

    def _listen(
        self,
        node: ModuleNode,
        call: Tap,
        args: tuple[object, ...],
        frame: FrameType | None,
        snapshots: PassSnapshots,
    ) -> None:
        """Arrange for `snapshots` to get this call's attention, or the reason why it cannot."""
        module = node.module()
        deliver: Callable[[Any], None] = functools.partial(
            snapshots.attention, call, self.measurement
        )
        if frame is None or module is None:
            deliver("Attention is not recomputed inside torch.compile.")
        elif type(module).forward is nn.MultiheadAttention.forward:
            deliver(
                internals.without_modes(
                    multihead_inputs, module, args, internals.keywords_of(frame)
                )
            )
        elif reason := why_unobservable(module):
            deliver(reason)
        else:
            awaited = self._awaited[call.name] = FirstAttention(deliver)
            self._observing().start(awaited, awaited.observe, frame)


def _copied(value: Any, depth: int) -> Any:
    """Return `value` with its readable tensors cloned, down to `depth` levels of containers."""
    if isinstance(value, Tensor):
        return value if isinstance(readable(value), str) else value.detach().clone()
    if depth and type(value) in (tuple, list):
        return type(value)(_copied(each, depth - 1) for each in value)
    if depth and isinstance(value, Mapping):
        return {key: _copied(each, depth - 1) for key, each in value.items()}
    return value
