"""This module measures what follows a forward pass: its backward passes and the update.

`TrainingSteps` takes the loss, the parameters' gradients, the updated weights and the learning
rates, and attributes them to the forward passes that they came from.
"""

import math
import numbers
import threading
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

from torch import Tensor
from torch.optim import Optimizer

from actiscope.capture import devices, step_hooks, trainers
from actiscope.capture.analysis import Measurement
from actiscope.capture.breakpoints import BreakpointHandler
from actiscope.capture.context import BackwardCall, CaptureContext, PassState, TrainingThread
from actiscope.capture.loss_graph import read_loss
from actiscope.capture.loss_rows import GradientMark, LossRows, first_leaf
from actiscope.capture.modules import ModuleNode
from actiscope.capture.parameter_rows import ParameterRows, WeightsBeforeUpdate
from actiscope.capture.pass_snapshots import WeightGradients
from actiscope.capture.step_hooks import OptimizerHooks, SilentUpdates
from actiscope.capture.steps import StepCounter, Steps
from actiscope.capture.torch_internals import without_function_modes
from actiscope.core import rows
from actiscope.core.names import UNSEEN_PASS, PassInfo
from actiscope.core.rows import Floats
from actiscope.diagnose.losses import MOST_GROUPS, OptimizerUpdate
from actiscope.diagnose.measurements import Loss

_MOST_WAITING = 4096  # bounds `_waiting`, for a model that no optimizer ever updates


class StepEvents(Protocol):
    """The callbacks that `TrainingSteps` needs from its scope."""

    def review(self) -> None:
        """Look for modules that have been added or replaced."""

    def stand_in(self, pass_info: PassInfo, counter: StepCounter, since: int) -> PassState | None:
        """Make a pass for the modules that an update covers and no pass since `since` has."""

    def updated(self, counter: StepCounter) -> None: ...


class _RunningUpdate(NamedTuple):
    """Holds what has been gathered for an update that has begun and not ended."""

    passes: Sequence[PassState]
    copies: Sequence[WeightsBeforeUpdate] = ()  # of the weights as they were
    measurement: Measurement | None = None  # with its gradients, if that has yet to be submitted
    is_repeat: bool = False  # its closure has been called before


_NO_UPDATE = _RunningUpdate(())


class _TrainingLocal(threading.local):
    """Holds each thread's `TrainingThread`."""

    def __init__(self) -> None:
        self.thread = TrainingThread()


class TrainingSteps:
    """Observes backward passes and updates, and measures the loss and the model's parameters."""

    def __init__(
        self,
        context: CaptureContext,
        steps: Steps,
        breakpoints: BreakpointHandler,
        events: StepEvents,
    ) -> None:
        self._context, self._steps, self._breakpoints = context, steps, breakpoints
        self._events = events
        self.boundary, self.parameters = context.boundary, ParameterRows(context)
        self._updates, self.local = OptimizerHooks(context.boundary, self), _TrainingLocal()
        self.silent: dict[ModuleNode, SilentUpdates] = {}  # by root, until its optimizer is seen
        # Each entry's latest pass with gradients, and the latest of those that was sampled.
        self._trained: dict[Hashable, PassState] = {}
        self._sampled: dict[Hashable, PassState] = {}
        # The weights' gradients that snapshots wait for: for the store, and for the screen alone.
        self._waiting: dict[tuple[str, bool], WeightGradients] = {}
        self._updating: dict[StepCounter, _RunningUpdate] = {}
        self._reads_gradients = context.options.gradients or context.options.guard
        self._parameter_count = 0  # the rows of the last backward pass
        self._dropped = 0  # backward passes and updates, while the analysis was behind
        self._graph_due: PassState | None = None  # a sampled pass whose loss has not been read
        self._counted = -math.inf  # the last step that is in the coverage
        self._follows_trainer = True  # until the user gives a step
        self._trainers_step: int | None = None  # as last read

    def start(self) -> None:
        module_index = self._context.module_index
        self.silent = {
            root: SilentUpdates(module_index, root, self._steps.inferred_counter(root))
            for root in module_index.outermost()
        }
        step_hooks.listen(self)
        self._updates.start()

    def close(self) -> None:
        self._updates.close()
        step_hooks.stop_listening(self)
        self._drop_silent(list(self.silent))
        self._trained, self._sampled, self._waiting, self._updating = {}, {}, {}, {}
        self._graph_due = None

    def set_step(self, step: int) -> None:
        self._follows_trainer = False
        self._go_to_step(step)

    def follow_trainer(self) -> None:
        """Take the global step of a Trainer that is running, if that has moved.

        It moves only some time after an update, so one that has not moved may be behind ours.
        """
        step = trainers.global_step() if self._follows_trainer else None
        if step is not None and step != self._trainers_step:
            self._trainers_step = step
            if step != self._steps.step or not self._steps.is_stepped:
                self._go_to_step(step)

    def _go_to_step(self, step: int) -> None:
        self.count_silent_updates()
        if step != self._steps.step:
            self._counted = step - 1
        self._steps.set_step(step)

    def modules_changed(self) -> None:
        self.parameters.forget()
        nodes = set(self._context.module_index)
        for table in (self._trained, self._sampled):
            for key in table.keys() - nodes:
                table.pop(key, None)

    def add_pass(self, state: PassState) -> None:
        """Note a pass that has gradients."""
        self._trained[state.key] = state
        if state.is_sampled:
            self._sampled[state.key] = self._graph_due = state

    def await_gradients(self, state: PassState, gradients: WeightGradients) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting[state.pass_info.entry, gradients.snapshots.keeping is not None] = (
                gradients
            )

    def count_silent_updates(self) -> None:
        for silent in list(self.silent.values()) if self.silent else ():
            if silent.has_updated():
                self.local.thread.updates += 1
                states = self._updating.pop(silent.counter, _NO_UPDATE).passes
                silent.counter.since = self._steps.passes
                measurement = Measurement(self._context.analysis, 0)
                self._finish_update(silent.counter, states, [], measurement)

    # Backward.

    def backward_began(self, tensors: object, gradients: object, scale: Tensor | None) -> None:
        if self.silent:
            self.count_silent_updates()
        thread, analysis = self.local.thread, self._context.analysis
        if analysis.is_behind or devices.is_capturing():
            self._dropped += analysis.is_behind
            return
        measurement = Measurement(analysis, self._parameter_count + 2)
        loss = LossRows(measurement.table, tensors, gradients, scale, thread.marks, thread.updates)
        graph, due, self._graph_due = None, self._graph_due, None
        root = tensors[0] if isinstance(tensors, tuple | list) and len(tensors) == 1 else tensors
        if due is not None and gradients is None and isinstance(root, Tensor):
            with without_function_modes():
                graph = read_loss(root, due.output_nodes, is_scaled=scale is not None)
        thread.backward = BackwardCall(measurement, tensors, loss, graph)

    def backward_ended(self, has_succeeded: bool) -> None:
        thread = self.local.thread
        call, thread.backward = thread.backward, None
        if call is None:
            return
        measurement, reached = call.measurement, call.reached
        if not has_succeeded:
            measurement.analyses.clear()
            measurement.submit()
            return
        if thread.unhooked:
            reached = thread.unhooked | reached
        if self.silent:
            reached = reached | self._reached_silently(measurement)
        states, has_optimizer = tuple(reached.values()), True
        tensors, call.tensors = call.tensors, ()  # the graph's hooks may still refer to the call
        if call.loss.terms:
            penalised = () if states else self._passes_holding(first_leaf(tensors))
            entries = [each.pass_info.entry for each in penalised]
            counts = thread.updates, thread.idle_updates
            measurement.analyses.insert(
                0, (self._analyse_loss, call, *counts, states, entries, self._steps.last)
            )
            for each in penalised:
                if each.pass_info.entry not in thread.marks:
                    self._mark(each, self.parameters.mark_unmeasured(each, measurement))
        # Gradients are measured here, before clipping can spread a NaN to all of them.
        for state in states:
            is_final = not (
                isinstance(state.key, ModuleNode) and self._steps.has_optimizer(state.key)
            )
            has_optimizer &= not is_final
            if state.is_checked and self._reads_gradients:
                state = self._prefer_sampled(state) if is_final else state
                mark = self.parameters.add_gradients(
                    state, None, measurement, call.loss.scale, is_final=is_final
                )
            else:
                mark = self.parameters.mark_unmeasured(state, measurement)
            self._mark(state, mark)
        self._parameter_count = measurement.table.count
        measurement.submit()
        if self._breakpoints.follows_passes and states and self._breakpoints.is_active:
            self._breakpoints.backward_ended(has_optimizer=has_optimizer)

    def _mark(self, state: PassState, mark: GradientMark | None) -> None:
        marks, entry = self.local.thread.marks, state.pass_info.entry.removeprefix(UNSEEN_PASS)
        if mark is None:
            marks.pop(entry, None)
        else:
            marks[entry] = mark

    def _reached_silently(self, measurement: Measurement) -> dict[Hashable, PassState]:
        """Return the stand-in passes that this backward pass reached, in models with no optimizer.

        With no optimizer to be seen, the end of backward stands for the start of an update.
        """
        reached: dict[Hashable, PassState] = {}
        for silent in list(self.silent.values()):
            if not silent.was_reached():
                continue
            counter = silent.counter
            since = counter.since
            states = self._updating.get(counter, _NO_UPDATE).passes
            # Only once in a step, or each batch of an accumulation would count as a pass.
            if not any(each.pass_info.entry.startswith(UNSEEN_PASS) for each in states):
                states = self._passes_of(counter)
                counter.since = since
            self._updating[counter] = _RunningUpdate(states)
            for state in (each for each in states if each.pass_info.entry.startswith(UNSEEN_PASS)):
                reached[state.key] = state
                for is_kept in (False, True):
                    if gradients := self._waiting.pop((counter.name, is_kept), None):
                        gradients.read(measurement, None)
                        gradients.snapshots.flush(measurement)
        return reached

    def _passes_holding(self, leaf: Tensor | None) -> list[PassState]:
        """Return the latest pass of each entry that has `leaf` as a parameter.

        A penalty on the weights alone has a backward pass that reaches no output.
        """
        return [
            state
            for state in list(self._trained.values())
            if leaf is not None and self.parameters.holds(state, leaf)
        ]

    def _analyse_loss(
        self,
        call: BackwardCall,
        updates: int,
        idle_updates: int,
        states: Sequence[PassState],
        penalised: Sequence[str],
        pass_info: PassInfo,
        table: Floats,
    ) -> None:
        """Give the loss to the rules, on the analysis thread.

        `pass_info` is that of the latest pass, in case the loss is not known to reach any.
        """
        measured, entries, batch = call.loss, set(penalised), None
        for state in states:
            if not entries or state.pass_info.pass_index > pass_info.pass_index:
                pass_info, batch = state.pass_info, state.batch
            entries.add(state.pass_info.entry.removeprefix(UNSEEN_PASS))
        scale = None if measured.scale is None else table.item(measured.scale, rows.MEAN)
        loss = Loss(
            pass_info,
            measured.value(table) / (scale or 1),
            scale,
            entries,
            updates,
            cleared=measured.cleared(table),
            kept=measured.kept(table),
            idle_updates=idle_updates,
            input_needs_gradient=any(each.input_needs_gradient for each in states),
            graph=call.graph,
        )
        if failure := self._context.health.loss(loss, is_of_model=bool(states), batch=batch):
            self._context.found_nonfinite(failure)

    # Updates.

    def counter_of(self, optimizer: Optimizer) -> StepCounter | None:
        self.follow_trainer()  # a compiled model's pass may not have been seen
        self.local.thread.updates += 1
        # A new optimizer may be for a new head.
        if (counter := self._steps.counter_of(optimizer, self._events.review)) is not None:
            if self._updating and (left := self._updating.pop(counter, _NO_UPDATE).measurement):
                left.submit()  # left by an update that raised
            if self.silent:
                self._drop_silent(counter.roots, counter)
        elif self.silent:
            self.local.thread.idle_updates += _has_no_gradients(optimizer)
        return counter

    def will_update(self, counter: StepCounter) -> None:
        context = self._context
        context.masks.given = None
        if devices.is_capturing():
            return
        states = self._passes_of(counter)
        _, copies, measurement, _ = self._updating.get(counter, _NO_UPDATE)
        if measurement is not None:  # a closure has been called again
            measurement.submit()
        for state in states if context.options.gradients and counter not in self._updating else ():
            if state.is_sampled:
                copies = [*copies, self.parameters.copy_before_update(state, counter)]
        self._updating[counter] = _RunningUpdate(states, copies, None, counter in self._updating)
        if self._breakpoints.follows_passes and self._breakpoints.is_active:
            self._breakpoints.before_update()

    def gradients_ready(self, counter: StepCounter) -> None:
        if (known := self._updating.get(counter)) is None or self._context.analysis.is_behind:
            return
        measurement = Measurement(self._context.analysis, 2 * counter.size + 2)
        for state in known.passes if self._reads_gradients else ():
            if state.is_checked:
                self.parameters.add_gradients(state, counter, measurement, None, is_final=True)
        # Only an accumulation can lose gradients. A closure that is called again means to.
        if (
            not known.is_repeat
            and known.passes
            and known.passes[0].is_sampled
            and self._steps.last.turn
        ):
            marks = self.local.thread.marks
            untouched = [entry for entry, mark in list(marks.items()) if mark.is_untouched()]
            measurement.analyses.append((self._note_untouched, untouched))
        if self._waiting:
            self._copy_gradients(counter, measurement)
        if self._breakpoints.follows_passes or measurement.callbacks:
            measurement.submit()
        else:  # one measurement for both sides of the update costs less
            self._updating[counter] = _RunningUpdate(known.passes, known.copies, measurement)

    def updated(self, optimizer: Optimizer, counter: StepCounter) -> None:
        states, copies, measurement, _ = self._updating.pop(counter, _NO_UPDATE)
        if measurement is None and (self._context.analysis.is_behind or devices.is_capturing()):
            self._dropped += self._context.analysis.is_behind
            self._steps.count_update(counter)
            self._count_step(counter, ())
            return
        measurement = measurement or Measurement(self._context.analysis, counter.size + 2)
        rates: list[float | int] = []
        for state in states:
            if state.is_checked:
                self.parameters.add_updated_weights(state, counter, measurement)
        for before in copies:
            self.parameters.add_update(before, optimizer, counter, measurement)
        # A rate that is a tensor is given as its row's number.
        for group in optimizer.param_groups[:MOST_GROUPS]:
            if type(rate := group.get("lr")) is float:
                rates.append(rate)
            elif isinstance(rate, Tensor) and rate.numel() == 1:
                with without_function_modes():
                    rates.append(
                        row if isinstance(row := measurement.table.add(rate), int) else math.nan
                    )
            else:
                rates.append(float(rate) if isinstance(rate, numbers.Real) else math.nan)
        self._finish_update(counter, states, rates, measurement)
        self._events.updated(counter)

    def _finish_update(
        self,
        counter: StepCounter,
        states: Sequence[PassState],
        rates: Sequence[float | int],
        measurement: Measurement,
    ) -> None:
        self._steps.count_update(counter)
        self.local.thread.unhooked.clear()
        self._count_step(counter, states)
        last = states[0].pass_info if len(states) == 1 else self._steps.last
        update = OptimizerUpdate(
            PassInfo(last.entry, last.pass_index, counter.step - 1, True, last.phase, 0),
            counter.lineage,
            counter.label,
            counter.names,
            rates,
            self._dropped + self._context.coverage.dropped,
            self.local.thread.updates,
            counter.updates == 1,
        )
        measurement.analyses.append((self._analyse_update, update))
        self._context.data.history.stepped = True
        measurement.submit()

    def _analyse_update(self, update: OptimizerUpdate, table: Floats) -> None:
        """Give an update to the rules. A rate that is an int is the number of a tensor's row."""
        rates = [rows.value_of(table[e]) if isinstance(e, int) else e for e in update.rates]
        self._context.health.update(update._replace(rates=rates))

    def _note_untouched(self, entries: Sequence[str], _table: Floats) -> None:
        self._context.health.loop.untouched(entries)

    def _count_step(self, counter: StepCounter, states: Sequence[PassState]) -> None:
        """Add a step to the coverage, only once even if several optimizers share it."""
        if counter.step - 1 > self._counted:
            self._counted = counter.step - 1
            is_measured = is_sampled = False
            for each in states:
                is_measured = is_measured or each.is_judged
                is_sampled = is_sampled or each.is_sampled
            self._context.coverage.steps.add(is_measured=is_measured, is_sampled=is_sampled)

    def _passes_of(self, counter: StepCounter) -> list[PassState]:
        """Return a pass for each part of the model that an update covers."""
        since = counter.since
        states = [
            self._prefer_sampled(state, since)
            for key, state in list(self._trained.items())
            if key in counter.owns and state.pass_info.pass_index >= since
        ]
        if (pass_info := self._steps.begin_update(counter)) is not None:
            states += filter(None, [self._events.stand_in(pass_info, counter, since)])
        return states

    def _prefer_sampled(self, latest: PassState, since: int | None = None) -> PassState:
        """Return this step's sampled pass, whose row then has all statistics; else `latest`."""
        sampled = self._sampled.get(latest.key, latest)
        since = latest.pass_info.pass_index if since is None else since
        return (
            sampled
            if sampled.pass_info.pass_index >= since
            and sampled.pass_info.step == latest.pass_info.step
            else latest
        )

    def _copy_gradients(self, counter: StepCounter, measurement: Measurement) -> None:
        others_own = self._steps.owned_by_others(counter)
        for key, gradients in list(self._waiting.items()):
            if not gradients.snapshots.state.trains:
                if gradients.snapshots.state.has_phase():
                    self._waiting.pop(key, None)
            elif counter not in gradients.served:
                gradients.served.add(counter)
                gradients.read(measurement, counter.parameters or (), others_own)
                gradients.snapshots.flush(measurement)
                if not gradients:
                    self._waiting.pop(key, None)

    def _drop_silent(
        self, roots: Sequence[ModuleNode], successor: StepCounter | None = None
    ) -> None:
        for root in roots:
            if (silent := self.silent.pop(root, None)) is not None:
                silent.close()
                self._updating.pop(silent.counter, None)
                if successor is not None and not successor.updates:
                    successor.since = max(successor.since, silent.counter.since)


def _has_no_gradients(optimizer: Optimizer) -> bool:
    with without_function_modes():
        return all(
            each.grad is None for group in optimizer.param_groups for each in group["params"]
        )
