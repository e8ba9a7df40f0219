"""Noticing passes, and starting a recording of those that are to be sampled.

Every module carries our hooks, but each thread has a gate that says whose may run. Between passes
it is open, so that a call of any module begins one. Within a pass it lets through only what is
being sampled, and the modules that have begun a pass before: those end one that was cut short.
"""

import collections
import contextlib
import sys
import weakref
from collections.abc import Callable, Collection, Container, Iterator
from time import perf_counter
from types import FrameType
from typing import Any, Protocol

import torch

from actiscope.capture import hidden, torch_cuda
from actiscope.capture import torch_internals as internals
from actiscope.capture.backward import Backward
from actiscope.capture.budget import Budget
from actiscope.capture.calls import Calls
from actiscope.capture.catalogue import Catalogue, Node
from actiscope.capture.compiled_passes import CompiledPasses
from actiscope.capture.courier import Courier
from actiscope.capture.finite_only_recording import FiniteOnlyRecording
from actiscope.capture.hook_barrier import HookBarrier, Payer
from actiscope.capture.hook_module import HookModule
from actiscope.capture.hook_tables import Gate
from actiscope.capture.output_check import OutputCheck
from actiscope.capture.passes import Pass
from actiscope.capture.probe import Probe
from actiscope.capture.recording import Recording, name_outputs
from actiscope.capture.sink import Sink
from actiscope.capture.steps import Counter, Steps
from actiscope.capture.tensors import Found
from actiscope.capture.updates import Updates
from actiscope.capture.wiring import Wiring
from actiscope.core.moment import Moment
from actiscope.core.names import EVAL, GRAD, TRAIN

# Sampled passes whose checkpoints or compiled graphs may be waiting for backward at once.
_MOST_AWAITING = 8

# Read by tap(), which has no other way to find who is watching.
watchers: list["Watcher"] = []


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """This thread's calls in the block are no passes of any scope."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(internals.replaying())
        for watcher in tuple(watchers):
            stack.callback(setattr, watcher.thread, "only", watcher.thread.only)
            watcher.thread.only = ()
        yield


class Listener(Protocol):
    """Called on the training thread."""

    def begin(self, moment: Moment, now: float, *, trains: bool) -> Sink | None:
        """Where this pass's tensors go, if it is to be sampled."""

    def lull_until(self, moment: Moment, now: float) -> float:
        """After `begin` has said no: it need not be asked about that entry before this time."""

    def modules_changed(self, gone: Collection[str]) -> None: ...

    def failed(self, error: Exception, what: str = ...) -> None: ...

    def output_changed(self, moment: Moment, state: str) -> None:
        """The model's output now holds "NaN" or "Inf", or neither. Any thread may call this one."""

    def before_update(self, owned: Container[int], *, is_scaled: bool) -> None:
        """Of the parameters with these ids. `is_scaled`: their gradients are not yet unscaled."""


class _Thread(Gate):
    current: Pass | None = None
    phase: str | None = None

    def __init__(self) -> None:
        self.lulls: dict[int, Pass] = {}  # by the id of the entry's module


class Watcher:
    def __init__(
        self,
        catalogue: Catalogue,
        budget: Budget,
        courier: Courier,
        listener: Listener,
        *,
        compiled: bool,
    ) -> None:
        self.catalogue, self._budget, self._listener = catalogue, budget, listener
        # A host that can only hear its user when the training thread lets it sets this.
        self.tick: Callable[[], None] | None = None
        self.barrier, self.steps = HookBarrier(budget, listener.failed), Steps(catalogue)
        self.updates = Updates(self.steps, self.barrier, self, listener.before_update)
        self.thread = _Thread()
        self.entries: set[Node] = set()  # the modules that have begun a pass
        self._calls = calls = Calls(self, budget, listener.lull_until)
        hooks = (calls.before, calls.after, calls.last)
        self.wiring = Wiring(
            catalogue, self.thread, hooks, self._modules_changed, compiled=compiled
        )
        self._compiled_passes = CompiledPasses(self) if compiled else None
        self.output_check = OutputCheck(courier, listener.output_changed, budget.quicken)
        self._unreviewed = 0  # surveys
        self.probes: dict[str, Probe] = {}
        self.awaiting: collections.deque[Backward] = collections.deque(maxlen=_MOST_AWAITING)

    def start(self) -> None:
        if self._compiled_passes:
            self._compiled_passes.start()
        watchers.append(self)
        self.wiring.review()
        self.updates.start()

    def close(self) -> None:
        self.barrier.closed, self.tick = True, None
        self._budget.end_lulls()
        if self in watchers:
            watchers.remove(self)
        if self._compiled_passes:
            self._compiled_passes.close()
        self.updates.close()
        self.wiring.close()
        self.end()
        self.awaiting.clear()
        self.probes = {}

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        outer, self.thread.phase = self.thread.phase, name
        try:
            yield
        finally:
            self.thread.phase = outer

    def rest(self) -> None:
        """The calling thread's program has ended, perhaps by Ctrl-C in the middle of a pass."""
        self._budget.rest()
        self.barrier.run(self.review)

    def review(self) -> None:
        self.running(sys._getframe())
        if not self.barrier.closed and self.wiring.review():
            self._budget.survey_next()

    def running(self, frame: FrameType | None) -> Pass | None:
        """This thread's pass, if `frame` is inside it. One that was cut short is ended."""
        current = self.thread.current
        if current is None or current.encloses(frame):
            return current
        self.end()
        return None

    def mark(self, value: object, name: str, hook: HookModule | None) -> Payer | None:
        """A hook that is part of the model is read as any module is, and needs no mark."""
        current = self.running(sys._getframe())
        recording = current.recording if current else None
        if not (recording or self.awaiting) or (hook and self.catalogue.find(hook)):
            return None
        if not isinstance(name, str):
            raise TypeError(f"tap(x, name) needs a string for name, not a {type(name).__name__}")
        origin = f"{name} (tap)" if name in self.catalogue.names else name
        if internals.is_replay():
            return self.rerun(origin, value, None)
        if recording is None or self.catalogue.excludes_mark(name):
            return None
        recording.mark(value, origin, hook.preset() if hook else None)
        return recording.sink

    def read_uncalled(self, moment: Moment, counter: Counter, since: int) -> Payer | None:
        """At an update: the weights of all that no pass has covered."""
        if (recording := self._record(moment, None, trains=True)) is not None:
            entries = self.steps.covered_for(counter, since)
            self._pass_by(recording, hidden.uncalled_in_step(self.catalogue, counter, entries))
            self._close(moment.entry, recording)
        return recording.sink if recording else None

    def updated(self, counter: Counter) -> None:
        if self.thread.phase in self.probes or torch_cuda.is_capturing():
            return
        for each in list(self.probes.values()):
            try:
                if each.is_due(counter):
                    each.run(self.catalogue, self.steps.optimizers(), self.phase(each.name))
            except Exception as error:
                self.probes.pop(each.name, None)
                self.running(sys._getframe())
                self._listener.failed(error, f"the probe {each.name!r} was stopped by")

    def begin(
        self,
        entry: Node,
        call: int,
        marker: weakref.ref[Any] | None = None,
        *,
        trains: bool = False,
    ) -> Pass:
        """`trains`: gradients were enabled around the compiled graph that is running."""
        if self.tick is not None:
            self.tick()
        thread = self.thread
        trains = (
            trains
            or torch.is_grad_enabled()
            or (internals.is_in_checkpoint() and getattr(entry.module(), "training", False))
        )
        phase = thread.phase or (TRAIN if trains else EVAL)
        self.updates.count_silent()
        moment = self.steps.begin_pass(entry, phase, trains)
        self.entries.add(entry)
        current = thread.current = Pass(entry, moment, call, marker)
        thread.only = self.entries
        if (recording := self._record(moment, entry, trains=trains)) is not None:
            current.recording = recording
            current.finite_only = recording if isinstance(recording, FiniteOnlyRecording) else None
            thread.only = self._gate_for(recording.sink.origins)
        return current

    def finish(self, current: Pass, output: object) -> Payer | None:
        if (recording := current.recording) is not None:
            nodes: Collection[Node] = self.catalogue.inside(current.entry)
            if (origins := recording.sink.origins) is not None:
                nodes = [each for each in self._named(origins) if each.is_inside(current.entry)]
            if recording.sink.weights:
                uncalled = hidden.uncalled_in_pass(nodes, current.entry, recording.called)
                self._pass_by(recording, uncalled)
            recording.follow(output)
        self.end()
        if recording is None:
            self._calls.begin_lull(current)
        self.output_check.look(current.moment, output)
        if self.tick is not None:
            self.tick()
        return recording.sink if recording else None

    def end(self) -> None:
        thread = self.thread
        thread.only = None
        if (current := thread.current) is not None and (recording := current.recording):
            current.recording = current.finite_only = None
            self._close(current.entry, recording)
        thread.current = None

    def rerun(self, origin: str, output: object, args: tuple[object, ...] | None) -> Payer | None:
        for backward in tuple(self.awaiting):
            if (call := backward.first_runs.claim(origin)) is not None:
                outputs = name_outputs(call, output, self.catalogue.names)
                if isinstance(output, Found):
                    backward.tickets[output.ticket] = [tap for tap, _ in outputs]
                    return backward.sink
                for tap, value in outputs:
                    if backward.sink.wants(tap, GRAD):
                        backward.expect(tap, value, args if len(outputs) == 1 else None)
                    backward.follow(value)
                return backward.sink
        return None

    def _record(self, moment: Moment, entry: Node | None, *, trains: bool) -> Recording | None:
        if torch_cuda.is_capturing():
            return None
        if (sink := self._listener.begin(moment, perf_counter(), trains=trains)) is None:
            return None
        if sink.is_survey:
            # Once for each round of the entries, of which there may be thousands.
            self._unreviewed += 1
            if self._unreviewed >= len(self.entries):
                self._unreviewed = 0
                self.wiring.review()
        backward = None
        if sink.gradients:
            has_optimizer = entry is None or self.steps.has_optimizer(entry)
            backward = Backward(sink, self.barrier, has_optimizer=has_optimizer)
        kind = FiniteOnlyRecording if sink.wants_only_flaws else Recording
        return kind(self.catalogue, sink, backward, self.barrier, trains=trains)

    def _pass_by(self, recording: Recording, uncalled: hidden.Uncalled) -> None:
        seen_through = (hidden.COMPILED, hidden.UNSEEN) if self._compiled_passes else ()
        recording.pass_by(
            (node, hidden.OUT_OF_REACH if why in seen_through else why) for node, why in uncalled
        )

    def _close(self, entry: Node | str, recording: Recording) -> None:
        if (backward := recording.backward) is not None:
            self.updates.expect(entry, backward.weights)
            if backward.first_runs:
                self.awaiting.append(backward)
        recording.close()

    def _gate_for(self, origins: Collection[str] | None) -> Collection[Node] | None:
        if origins is None:
            return None
        nodes = self._named(origins)
        for node in nodes:
            self.wiring.attach(node)
        return self.entries.union(nodes)

    def _named(self, origins: Collection[str]) -> list[Node]:
        return list(filter(None, map(self.catalogue.names.get, origins)))

    def _modules_changed(self, gone: Collection[str]) -> None:
        self.entries.intersection_update(self.catalogue)
        self._calls.modules_changed()
        self.steps.modules_changed()
        self._listener.modules_changed(gone)
