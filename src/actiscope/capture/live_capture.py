"""This module coordinates the capture of one scope.

`LiveCapture` decides what each pass measures, samples and copies, and connects the hooks to the
analysis thread, the rules and the snapshot store.
"""

import contextlib
import functools
import itertools
import logging
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from actiscope.capture import devices, hidden_modules, kernels, private_names
from actiscope.capture import torch_internals as internals
from actiscope.capture.analysis import AnalysisThread, Measurement
from actiscope.capture.breakpoints import BreakpointHandler, BreakPredicate
from actiscope.capture.compiler_internals import has_compiled_anything
from actiscope.capture.context import CaptureContext, CaptureOptions, PassState
from actiscope.capture.cropping import make_room
from actiscope.capture.devices import GpusInUse
from actiscope.capture.hooks import ErrorBoundary
from actiscope.capture.job import job_size, own_rank
from actiscope.capture.measured_pass import MeasuredPass, OperationListener
from actiscope.capture.modules import LayerTree, ModuleIndex, ModuleNode, own_parameters
from actiscope.capture.output_rows import OutputRows, PassLayout
from actiscope.capture.padding import PaddingMasks
from actiscope.capture.pass_snapshots import PassSnapshots, SnapshotPlan
from actiscope.capture.phases import EvalModePasses, hook_outputs
from actiscope.capture.probe import Probe
from actiscope.capture.schedule import ALL, GROUP_SIZE, CostMeter, FrameClock, Schedule, Stride
from actiscope.capture.signal_sources import SignalSources
from actiscope.capture.signals import PassSignals
from actiscope.capture.steps import StepCounter, Steps
from actiscope.capture.training_steps import TrainingSteps
from actiscope.capture.watcher import Watcher
from actiscope.capture.whole_tensors import Collector, HeldTensors
from actiscope.core import rows
from actiscope.core.findings import WARNING, since, tap_text
from actiscope.core.names import EVAL, TRAIN, PassInfo, is_weight_gradient, without_number
from actiscope.core.rows import Floats
from actiscope.core.threads import JobQueue
from actiscope.core.view import Pane
from actiscope.diagnose.health import HealthMonitor
from actiscope.diagnose.measurements import ForwardStats
from actiscope.diagnose.nonfinite import ModulePosition
from actiscope.run.breaks import Breaks, Halt
from actiscope.run.coverage import Coverage
from actiscope.run.data import RunData
from actiscope.run.findings import Diagnosis, FindingLog
from actiscope.run.history import History
from actiscope.run.retention import EarlierSnapshots
from actiscope.run.rings import Rings
from actiscope.run.snapshots import Address, SnapshotStore
from actiscope.run.taps import Tap, TapIndex

_HISTORY, _EARLIER_SNAPSHOTS, _HELD = 1 / 20, 1 / 4, 10  # as multiples of the memory limit
_HIGH_COST = 0.1
_CLOSING_TIMEOUT = 10.0

_log = logging.getLogger("actiscope")


class CaptureListener(Protocol):
    """Tells a capture what the scope's viewers want, and is notified of changes."""

    panes: Sequence[Pane]  # those that are selected, whether or not anyone is looking
    is_live: bool

    def wants_of(
        self, pass_info: PassInfo, is_undecided: bool
    ) -> tuple[Sequence[Pane], OperationListener | None]:
        """Return the panes whose tensors a pass is to copy, and any listener for its operations."""

    def changed(self) -> None: ...


class LiveCapture:
    """Captures one scope: it owns the hooks and the analysis thread, which fill its `data`."""

    def __init__(
        self,
        module_index: ModuleIndex,
        options: CaptureOptions,
        rings: Rings,
        memory: int,
        listener: CaptureListener,
        tick: Callable[[], None] | None,
    ) -> None:
        """`memory` is the limit in bytes given to `watch`. `tick` is as in `Watcher`."""
        private_names.require(private_names.WATCHING)
        self._module_index, self._options, self._listener = module_index, options, listener
        self.problem: str | None = None
        self.cells = 0  # that have ended
        self.was_given_weights = False  # the last copied pass ran under functional_call
        self.probes: dict[str, Probe] = {}
        self._collectors: list[Collector] = []
        self._room = memory - rings.host.size  # for the history and all snapshots
        self.history = History(int(memory * _HISTORY))
        self.finding_log = FindingLog(self.history, self._opened)
        self._taps = taps = TapIndex(options.sample_rate)
        self._list_modules()
        expected = sum(1 + len(each.parameters) for each in taps.modules.values())
        size = self._room - int(memory * _HISTORY)
        self.store = store = SnapshotStore(size, expected * (1 + options.gradients))
        self._tree, jobs = LayerTree(module_index, taps), JobQueue()
        self.data = data = RunData(
            self.history,
            self.finding_log,
            module_index.title,
            taps,
            store,
            options.vocabulary,
            Breaks(jobs.changed),
            self._tree.branches,
            jobs,
        )
        self.earlier_snapshots = EarlierSnapshots(store, self._spare_bytes)
        self.coverage = Coverage()
        self._health = HealthMonitor(
            self.history, self.finding_log, options.thresholds, self._position, job_size
        )
        self.boundary = boundary = ErrorBoundary(self.failed)
        self.watcher = Watcher(
            module_index,
            boundary,
            self._begin,
            self._modules_changed,
            compiled=options.compiled,
            skips_passes=bool((options.every or 1) > 1 or options.budget),
            tick=tick,
        )
        self.analysis = AnalysisThread(self._commit, self._analysis_failed)
        self.context = context = CaptureContext(
            options=options,
            module_index=module_index,
            boundary=boundary,
            analysis=self.analysis,
            health=self._health,
            data=data,
            coverage=self.coverage,
            rings=rings,
            masks=PaddingMasks(module_index),
            signal_sources=SignalSources(module_index),
            frames=FrameClock(),
            changed=listener.changed,
            found_nonfinite=self._found_nonfinite,
        )
        self.steps, self.meter, self.gpus = Steps(module_index), CostMeter(boundary), GpusInUse()
        held = HeldTensors(_HELD * memory, store, lambda: context.pane_bytes(len(listener.panes)))
        self.breakpoints = BreakpointHandler(context, self.watcher, self.meter, held)
        self.training = TrainingSteps(context, self.steps, self.breakpoints, self)
        self._eval_mode = EvalModePasses(self.steps, self.training)
        self.stride = Stride(options.every, options.budget)
        self._schedules: dict[Hashable, Schedule] = {}  # by entry, phase and turn
        self._layouts: dict[Hashable, PassLayout] = {}  # of each entry's latest pass
        when = options.break_when
        self._predicate = BreakPredicate(when, self.breakpoints, self.failed) if when else None
        self._groups: dict[Hashable, list[frozenset[str]]] = {}
        self._uncovered: dict[Hashable, Sequence[ModuleNode]] = {}
        self._last_kept: dict[str, tuple[Hashable, int]] = {}  # by phase: a kind of pass, and when
        self._kept_before: set[Hashable] = set()  # entries and phases, in this cell
        self._ever_kept: set[Hashable] = set()  # kinds of pass
        self._noted: dict[tuple[str, str], PassLayout] = {}  # the last layout whose taps were noted
        self._unreviewed, self._has_warned_of_cost = 0, False
        roots = [root for reference in module_index.roots if (root := reference()) is not None]
        tensors = [t for root in roots for t in itertools.chain(root.parameters(), root.buffers())]
        self.gpus.saw({devices.gpu_index(each) for each in tensors}, in_pass=False)
        self._may_use_cpu = not tensors or any(each.is_cpu or each.is_meta for each in tensors)

    def start(self) -> None:
        if self._may_use_cpu:
            kernels.load_for_cpu()
        if lost := private_names.what_is_lost():
            _log.warning("actiscope: %s", lost)
        self.watcher.start()
        self.training.start()

    def close(self) -> None:
        self.boundary.run(self._end_run)
        self.watcher.close()
        self.training.close()
        self.breakpoints.close()
        self.probes = {}
        self.analysis.close(_CLOSING_TIMEOUT)
        self.earlier_snapshots.clear()
        self.context.masks.given = None

    def settle(self, timeout: float | None = None) -> None:
        """Wait until every finished pass and step is in the history, the findings and the store."""
        self.boundary.run(self._end_run)
        self.analysis.wait(timeout)

    def cell_ended(self) -> None:
        """Reset the schedules after the user's code has ended, perhaps by Ctrl-C during a pass."""
        self.boundary.run(self.review)
        self.cells += 1
        self._restart()
        self.meter.rest()
        self.context.frames.hurry()
        self.breakpoints.cell_ended()
        self._tree.forget()

    def review(self) -> None:
        self.watcher.review()

    @contextlib.contextmanager
    def collecting(self, collector: Collector) -> Iterator[None]:
        self._collectors.append(collector)
        try:
            yield
        finally:
            collector.open = False
            self._collectors.remove(collector)
        self.analysis.wait()
        self._listener.changed()

    def log(self, scalars: Mapping[str, Tensor | float]) -> None:
        """Add the user's own numbers to the history, at the latest pass."""
        if self.analysis.is_behind or devices.is_capturing():
            return
        measurement, pass_info = Measurement(self.analysis, len(scalars)), self.steps.last
        with internals.without_function_modes():
            found = {
                n: measurement.table.add(e) if isinstance(e, Tensor) else e
                for n, e in scalars.items()
            }

        def analyse(table: Floats) -> None:
            for name, each in found.items():
                if not isinstance(each, str):
                    value = rows.value_of(table[each]) if isinstance(each, int) else each
                    self.history.add_scalar(name, pass_info, value, is_automatic=False)

        measurement.analyses.append((analyse,))
        measurement.submit()

    def coverage_text(self) -> str:
        left_out = {n.name: "left out by include= or exclude=" for n in self._module_index.left_out}
        for reasons in list(self._taps.hidden.values()):
            left_out |= {
                name: hidden_modules.SHORT_REASONS[why]
                for name, why in list(reasons.items())
                if why in hidden_modules.SHORT_REASONS
            }
        return self.coverage.text(self.stride.text, left_out, gradients=self._options.gradients)

    @property
    def nbytes(self) -> int:
        return self.store.nbytes + self.history.nbytes + self.earlier_snapshots.nbytes

    def failed(self, error: Exception, what: str = "a hook failed:") -> None:
        is_first = self.problem is None
        self.problem = f"Training goes on, but {what} {type(error).__name__}: {error}"
        if is_first and not self._listener.is_live:
            _log.warning("actiscope: %s", self.problem)
        self._listener.changed()

    def warn(self, what: str, *, is_logged: bool = True) -> None:
        """Report a problem with a recording or a writer."""
        self.problem = f"Training goes on, but {what}"
        if is_logged:
            _log.warning("actiscope: %s", self.problem)
        self._listener.changed()

    # On the training thread.

    def _begin(
        self, entry: ModuleNode, is_in_graph: bool, has_gradients: bool
    ) -> MeasuredPass | None:
        """Give a new pass its step and phase, and return what captures it, if anything does."""
        self.meter.tick()
        if self.training.silent:
            self.training.count_silent_updates()
        self.training.follow_trainer()
        module, named = entry.module(), self.watcher.thread.phase
        is_training = getattr(module, "training", True)
        trains = (
            has_gradients
            or torch.is_grad_enabled()
            or (is_training and internals.is_in_checkpoint())
        )
        is_undecided = trains and not is_training and named is None and not is_in_graph
        phase = named or (TRAIN if trains and not is_undecided else EVAL)
        pass_info = self.steps.begin_pass(
            entry, phase, trains and not is_undecided, may_train=trains
        )
        nodes, thread = self._module_index.inside(entry), self.training.local.thread
        state = PassState(entry, nodes, pass_info, trains and not is_undecided, thread)
        if not is_training:
            state.is_in_train_mode = False
        if is_undecided:
            phase = self._eval_mode.begin(state, must_decide=self.breakpoints.is_active)
        elif trains:
            self._eval_mode.trained.add(entry)
        return self._plan(state, phase)

    def stand_in(self, pass_info: PassInfo, counter: StepCounter, since: int) -> PassState | None:
        """Make a pass for the modules that an update covers but no pass since `since` has."""
        covered = self.steps.covered_for(counter, since)
        for root in counter.roots if not covered and has_compiled_anything() else ():
            self.watcher.installer.attach_to_wrapper(root)
        if (nodes := self._uncovered.get(key := (counter, covered))) is None:
            if len(self._uncovered) > GROUP_SIZE:  # as when each step calls other parts
                self._forget_layout()
            nodes = self._uncovered[key] = hidden_modules.uncovered(
                self._module_index, counter, covered
            )
        state = PassState(key, nodes, pass_info, True, self.training.local.thread)
        if (measured_pass := self._plan(state, TRAIN)) is None:
            return None
        if measured_pass.snapshots is not None:
            measured_pass.take_uncalled_weights(
                hidden_modules.uncalled_in_step(nodes, counter, covered)
            )
        measured_pass.close()
        return state

    def _plan(self, state: PassState, phase: str) -> MeasuredPass | None:
        """Decide what a pass measures, samples and copies. `phase` is known or expected."""
        pass_info, options = state.pass_info, self._options
        if options.follows_phase:
            self.data.phases_run_at[pass_info.phase] = self.meter.last_pass_at
        if pass_info.stepped:
            self.history.stepped = True
        self.gpus.begin_pass(pass_info.step)
        if devices.is_capturing():
            return None
        if self.analysis.is_behind and not (self._collectors or self.breakpoints.is_active):
            self.coverage.dropped += 1
            self.coverage.passes.add(is_measured=False, is_sampled=False)
            return None
        key, is_probe = (pass_info.entry, phase, pass_info.turn), phase in self.probes
        breakpoints, is_due = self.breakpoints, True
        if self.stride.is_set:
            is_due = self.stride.is_due(key, pass_info, self.meter.measuring)
        state.is_judged = is_due or is_probe
        state.is_checked = state.is_judged or options.guard or self._predicate is not None
        sampled = kept = held = snapshots = None
        if is_probe or (is_due and options.every):
            sampled = kept = ALL
            state.has_signals = True
        elif is_due:
            schedule = self._schedules.get(key) or self._schedules.setdefault(
                key, Schedule(pass_info.step)
            )
            sampled, kept = schedule.pick(pass_info.step, len(state.nodes))
            state.has_signals = schedule.pick_signals()
        if sampled is not None:
            self._begin_sampling(state, sampled)
        self.coverage.passes.add(is_measured=state.is_judged, is_sampled=state.is_sampled)
        if not is_probe and (breakpoints.follows_passes or breakpoints.breaks.requested):
            held = breakpoints.begin_pass(state)
            kept = ALL if kept is None and breakpoints.breaks.requested else kept
        panes, operations = self._listener.wants_of(pass_info, state.is_undecided)
        if kept is not None or panes or held or self._collectors:
            plan = None if kept is None else self._snapshot_plan(state, key, phase, kept)
            collectors = tuple(self._collectors)
            snapshots = PassSnapshots(self.context, state, phase, plan, panes, collectors, held)
        return MeasuredPass(
            self.context,
            state,
            self,
            snapshots,
            has_optimizer=self.steps.has_optimizer,
            may_stop=held is not None,
            operations=None if is_probe else operations,
        )

    def _begin_sampling(self, state: PassState, group: int) -> None:
        if group <= 0:
            # Once for each round of the entries, of which there may be thousands.
            self._unreviewed += 1
            if self._unreviewed >= len(self.watcher.entries):
                self._unreviewed = 0
                self.watcher.installer.review()
                self.training.parameters.forget()
                if isinstance(state.key, ModuleNode):
                    state.nodes = self._module_index.inside(state.key)
            if self.coverage.passes.ran > 2 * len(self.watcher.entries):
                kernels.test_on_gpus()
        self.breakpoints.note_thread()
        state.is_sampled, state.group = True, self._group(state, group)

    def _snapshot_plan(
        self, state: PassState, key: Hashable, phase: str, group: int
    ) -> SnapshotPlan:
        index = state.pass_info.pass_index
        is_first = (state.pass_info.entry, phase) not in self._kept_before
        self._kept_before.add((state.pass_info.entry, phase))
        if key not in self._ever_kept:
            self._ever_kept.add(key)
            spared = {state.pass_info.entry, *(pane.tap or "" for pane in self._listener.panes)}
            self.analysis.after_copies(functools.partial(make_room, self.store, phase, spared))
        first_key, since = self._last_kept.setdefault(phase, (key, index))
        if key == first_key and group <= 0 and since < index and phase not in self.probes:
            self._last_kept[phase] = key, index
            self.analysis.after_copies(
                functools.partial(self.earlier_snapshots.add_pass, phase, since)
            )
        is_fixed = (
            self._options.every is not None or phase in self.probes or self.breakpoints.is_active
        )
        self.was_given_weights = internals.is_in_functional_call()
        return SnapshotPlan(
            self._listener.panes,
            self._group(state, group),
            # Otherwise they are read from the model when they are asked for.
            weights=is_fixed
            or self.was_given_weights
            or not isinstance(state.key, ModuleNode)
            or (phase == TRAIN and not is_first),
            # The function mode that observes attention would make compiled code recompile.
            attention=(is_first or not is_fixed) and not has_compiled_anything(),
        )

    def _group(self, state: PassState, group: int) -> frozenset[str] | None:
        if group == ALL or len(state.nodes) <= GROUP_SIZE:
            return None
        if (groups := self._groups.get(state.key)) is None:
            names = [node.name for node in state.nodes]
            starts = range(0, len(names), GROUP_SIZE)
            groups = [frozenset([names[0], *names[n : n + GROUP_SIZE]]) for n in starts]
            self._groups[state.key] = groups
        return groups[group % len(groups)]

    def returned(self, state: PassState, tap: Tap) -> None:
        self.breakpoints.layer_returned(state.pass_info, tap.name)

    def found_fast_path(self, node: ModuleNode, tap: Tap) -> None:
        if node not in self.watcher.entries:
            self.watcher.fast_path_taps[id(node.module())] = tap

    def found_new_tap(self) -> None:
        self.watcher.fast_path_taps.clear()

    def finished(self, state: PassState, output: object) -> None:
        if state.trains or state.is_undecided:
            hook_outputs(state, output, self._eval_mode)

    def closed(self, ended: MeasuredPass) -> None:
        state, measurement, backward = ended.state, ended.measurement, ended.backward
        if state.is_undecided and not isinstance(state.graph, weakref.ref):
            state.is_undecided = False  # it has nothing that a backward pass could reach
        if state.trains and isinstance(state.key, ModuleNode):
            self.training.add_pass(state)
        if backward is not None:
            if backward.weights:
                self.training.await_gradients(state, backward.weights)
            if backward.first_runs:
                self.watcher.awaiting.append(backward)
        if state.is_sampled:
            self.training.parameters.add_sampled_weights(state, measurement)
            self.gpus.saw(measurement.table.gpus, in_pass=True)
        if ended.has_begun:  # otherwise it only stands in for a pass that no hook saw
            outputs = ended.rows
            layout = self._layouts[state.key] = outputs.layout(self._layouts.get(state.key))
            measurement.analyses.append(
                (self._analyse_pass, state, layout, outputs if outputs.has_more else None)
            )
            if ended.signals is not None:
                measurement.analyses.append((self._analyse_signals, state, ended.signals))
        if ended.snapshots is not None:
            measurement.then(lambda: self.data.add_phase(state.pass_info.phase))
        measurement.submit()
        if ended.may_stop:
            self.breakpoints.forward_ended()

    def updated(self, counter: StepCounter) -> None:
        if self.watcher.tick is not None:
            self.watcher.tick()
        if not self.probes or self.watcher.thread.phase in self.probes:
            return
        for each in list(self.probes.values()):
            try:
                if each.is_due(counter):
                    each.run(
                        self._module_index, self.steps.optimizers(), self.watcher.phase(each.name)
                    )
            except Exception as error:
                self.probes.pop(each.name, None)
                self.watcher.end_if_cut_short()
                self.failed(error, f"the probe {each.name!r} was stopped by")

    def _end_run(self) -> None:
        """Count the updates and losses that would otherwise wait for a later pass or update."""
        self.training.count_silent_updates()
        if not self.steps.is_stepped:
            self.analysis.call(self._health.losses.flush)

    def _restart(self) -> None:
        self.stride.restart()
        self._schedules = {}
        self._kept_before = set()

    def _forget_layout(self) -> None:
        self._groups, self._uncovered, self._layouts = {}, {}, {}
        self.training.modules_changed()

    def _list_modules(self) -> None:
        modules = [
            Tap(node.name, node.name, node.name, tuple(own_parameters(module)), node.preset)
            for node in self._module_index
            if node.tapped and (module := node.module()) is not None
        ]
        self._taps.set_modules(modules, {node.name for node in self._module_index if node.attends})

    def _modules_changed(self, gone: Collection[str]) -> None:
        self.steps.modules_changed()
        self._forget_layout()
        self._restart()
        self.context.masks.modules_changed()
        self.context.signal_sources.forget()
        self._list_modules()
        self.data.title = self._module_index.title
        if gone:
            names = self._taps.forget(gone)
            measurement = Measurement(self.analysis, 0)
            measurement.then(functools.partial(self.store.forget, names))
            measurement.analyses.append((lambda _rows: self._forget(names),))
            measurement.submit()
        self._listener.changed()

    # On the analysis thread.

    def _analyse_pass(
        self, state: PassState, layout: PassLayout, more: OutputRows | None, table: Floats
    ) -> None:
        pass_info, (taps, numbers, shapes, dtypes) = state.pass_info, layout.columns
        outputs, inputs = layout.selections
        stats = ForwardStats(
            pass_info, state.trains, taps, shapes, dtypes, table[outputs], table[inputs]
        )
        stats.sample_axis = self.context.masks.sample_axis
        stats.is_in_train_mode = state.is_in_train_mode
        if not state.is_judged or state.batch:
            stats.has_all_layers = state.is_checked
            stats.is_judged = state.is_judged
            stats.batch = state.batch
        if more is not None:
            numbers = more.complete(stats, numbers, table)
        is_probe = pass_info.phase in self.probes
        failure = self._health.forward(stats, checks_nan=not is_probe)
        if self._options.break_on_nonfinite and not is_probe:
            self._found_nonfinite(failure)
        if (
            state.is_judged
            and self._noted.get(key := (pass_info.phase, pass_info.entry)) is not layout
        ):
            self._noted[key] = layout
            self.coverage.layers.update(tap.origin for tap in stats.taps)
            self.data.add_phase(pass_info.phase)
            self._taps.note_run(pass_info, [tap.name for tap in stats.taps])
            for tap, dtype, row in zip(stats.taps, stats.dtypes, numbers, strict=True):
                self.history.formats[pass_info.phase, tap.name] = (
                    dtype,
                    *layout.device_and_note(row),
                )
        if self._predicate is not None and not is_probe:
            self._predicate.ask(stats, list(map(layout.device_and_note, numbers)))

    def _analyse_signals(self, state: PassState, measured: PassSignals, table: Floats) -> None:
        found, pass_info = measured.read(table), state.pass_info
        self.coverage.add_signals(found, measured.not_covered)
        trains = state.trains and pass_info.phase not in self.probes
        self._health.signals(pass_info, found, measured.experts, trains=trains)

    def _forget(self, names: Collection[str]) -> None:
        self._health.forget(names)
        self._noted = {}
        self.coverage.layers.difference_update(names)

    def _commit(self) -> None:
        self._health.commit()
        self._warn_if_costly()

    def _warn_if_costly(self) -> None:
        """Warn once if measuring on a GPU takes much host time.

        A small model on a GPU is bound by kernel launches, and we add one for each layer.
        """
        options, cost = self._options, self.meter.cost
        if self._has_warned_of_cost or options.every or options.budget or self.meter.windows < 2:
            return
        if self.analysis.has_used_device and (cost or 0) > _HIGH_COST and not kernels.is_testing():
            self._has_warned_of_cost = True
            text = f"measuring every step takes {cost:.0%} more time on the host. To pay less, pass"
            text += " every=10 or budget=0.05 to watch()."
            _log.warning(
                "actiscope: %s", " ".join(filter(None, (text, kernels.why_plain_on_gpus())))
            )

    def _analysis_failed(self, error: Exception) -> None:
        self.failed(error, "some statistics were lost:")

    def _position(self, call: str) -> ModulePosition:
        name = call if call in self._module_index.names else without_number(call)
        if (node := self._module_index.names.get(name)) is None:
            return ModulePosition(None, 0, False)
        is_stock = type(node.module()).__module__.startswith("torch.nn.")
        depth = len(list(node.ancestors()))
        return ModulePosition(node.parent.name if node.parent else None, depth, is_stock)

    def _opened(self, new: Diagnosis) -> None:
        """Keep the snapshot behind a new finding, and log a warning that no viewer will show."""
        seen, measurement = new.seen, self.analysis.current
        home = self._taps.home(new.tap, new.tensor)
        if (
            measurement is not None
            and (picture := measurement.snapshots.get((home, new.tensor))) is not None
        ):
            turn = 0 if is_weight_gradient(new.tensor) else seen.turn
            if (snapshot := picture()).pass_index == seen.pass_index:
                self.earlier_snapshots.add_evidence(
                    Address(home, new.tensor, seen.phase, turn), snapshot
                )
        log = self.finding_log
        will_be_shown = self.breakpoints.is_armed or self.data.breaks.hosts
        if new.level == WARNING and not will_be_shown and log.is_root_cause(new):
            whose = f", rank {own_rank()}," if job_size() > 1 else ""
            _log.warning("actiscope%s %s %s", whose, log.finding(new), new.advice)
        self._listener.changed()

    def _found_nonfinite(self, found: Diagnosis | None) -> None:
        """Break on a NaN or Inf, if that was asked for. None, for a finite pass, re-arms it."""
        if not self._options.break_on_nonfinite:
            return
        if found is None:
            self.breakpoints.rearm()
        elif not self.finding_log.is_muted(*found.key):
            finding = self.finding_log.finding(found)
            text = f"Stopped at {tap_text(found.tap)}, {since(finding)}. {found.message}"
            halt = Halt(text, finding.step, finding.phase, found.tap, found.tensor, found.index)
            self.breakpoints.meet(halt._replace(finding=finding))

    def _spare_bytes(self) -> int:
        """Return the memory that earlier snapshots may use."""
        unused = self._room - self.store.nbytes - self.history.nbytes
        return max(
            min(unused, max(int(self._room * _EARLIER_SNAPSHOTS), min(self._room // 2, 10**7))), 0
        )
