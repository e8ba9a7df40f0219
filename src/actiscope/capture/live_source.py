"""This module presents a watched model to viewers.

`LiveSource` is the `Source` on top of a `LiveCapture`. `ModelComparison` has two models copied at
the same steps, so that their tensors can be subtracted.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import NamedTuple, Protocol

from torch import Tensor

from actiscope.capture import kernels, private_names
from actiscope.capture.axis_guesses import AxisGuesser
from actiscope.capture.context import CaptureOptions
from actiscope.capture.copies import NOT_ON_SCREEN
from actiscope.capture.current_weights import CurrentWeights
from actiscope.capture.hidden_modules import STATUS_REASONS
from actiscope.capture.hooks import hold_in
from actiscope.capture.live_capture import LiveCapture
from actiscope.capture.measured_pass import OperationListener
from actiscope.capture.modules import HookModule, ModuleIndex
from actiscope.capture.probe import Probe
from actiscope.capture.schedule import FrameClock
from actiscope.capture.whole_tensors import Collector
from actiscope.core.names import (
    ACTIVATION_KINDS,
    ATTENTION,
    EVAL,
    OUTPUT,
    TRAIN,
    PassInfo,
    free_name,
    is_gradient,
    is_weight_gradient,
)
from actiscope.core.snapshot import Snapshot
from actiscope.core.source import GraphProvider, Status, TensorHints
from actiscope.core.view import KEPT, Pane
from actiscope.run.data import Source
from actiscope.run.retention import ProbeRuns
from actiscope.run.rings import Rings
from actiscope.run.snapshots import Found

_open: list[weakref.ref["ModelComparison"]] = []  # one for each open scope

_COVERAGE_INTERVAL = 1.0  # seconds; each new text is a message to every viewer
_NO_PROBE = "The probe cannot run: it needs a torch.optim optimizer, stepped outside torch.compile."


@dataclass(slots=True)
class _SharedStep:
    """Picks the steps at which several models copy their tensors.

    It picks one step ahead, since one model's pass may be over when the other's begins.
    """

    step: int = -1

    def is_now(self, step: int, is_due: Callable[[], bool]) -> bool:
        if step < self.step - 1:  # this model is behind, and no step will be common
            return is_due()
        if step > self.step and is_due():
            self.step = step + 1
        return step == self.step


class _ComparingScope(NamedTuple):
    """Holds what another scope needs from this one in order to compare their tensors."""

    panes: Sequence[Pane]
    shared_step: _SharedStep
    wake: Callable[[], None]


class ModelComparison:
    """Finds a tap's counterparts in other models, and has them copied at the same steps.

    Each `LiveSource` has one. `comparing_scopes` are the scopes that subtract this source's
    tensors from their own.
    """

    def __init__(self, source: "LiveSource", frames: FrameClock) -> None:
        self._source, self._frames = source, frames
        self._shared_step = _SharedStep()
        self._compared_with: list[ModelComparison] = []
        # Replaced and never mutated, since two threads use it.
        self.comparing_scopes: dict[ModelComparison, _ComparingScope] = {}
        self.spans_entries = False  # whether no one pass reaches all that is on screen
        _open.append(weakref.ref(self))

    @property
    def shares_steps(self) -> bool:
        """Whether the tensors on screen come from several passes, which must share a step."""
        return self.spans_entries or bool(self._compared_with or self.comparing_scopes)

    @property
    def their_panes(self) -> list[Pane]:
        return [pane for scope in list(self.comparing_scopes.values()) for pane in scope.panes]

    def close(self) -> None:
        self.arrange((), lambda: None)
        self.comparing_scopes = {}
        _open[:] = [each for each in _open if each() not in (self, None)]

    def wake_comparing_scopes(self) -> None:
        for scope in self.comparing_scopes.values():
            scope.wake()

    def is_frame_due(self, pass_info: PassInfo) -> bool:
        if not (self.shares_steps and pass_info.stepped):
            return self._frames.is_due()
        shared_step = next(
            (scope.shared_step for scope in list(self.comparing_scopes.values())), self._shared_step
        )
        return shared_step.is_now(pass_info.step, self._frames.is_due)

    def other_models(self, tap: str) -> dict[str, tuple["LiveSource", str]]:
        """Return the source and name of the same tap in each other model, by the model's title."""
        found: dict[str, tuple[LiveSource, str]] = {}
        root, inner = self._source.module_index.split(tap)
        for comparison in filter(None, (each() for each in _open)):
            source = comparison._source
            for other, title in source.module_index.titles.items():
                name = source.module_index.join(other, inner)
                if (comparison is not self or other != root) and name in source.data.taps.ran:
                    found[free_name(title, {*found, KEPT})] = source, name
        return found

    def arrange(self, panes: Sequence[Pane], wake: Callable[[], None]) -> list[Pane]:
        """Have the tensors that the panes subtract copied too. Return those in this scope."""
        wanted: dict[ModelComparison, list[Pane]] = {}
        for pane in panes:
            if (
                pane.tap
                and pane.minus
                and (other_model := self.other_models(pane.tap).get(pane.minus))
            ):
                wanted.setdefault(other_model[0].comparison, []).append(
                    replace(pane, tap=other_model[1])
                )
        own = wanted.pop(self, [])
        for other in self._compared_with:
            if other not in wanted:
                other.comparing_scopes = {
                    key: each for key, each in other.comparing_scopes.items() if key is not self
                }
        for other, its_panes in wanted.items():
            other.comparing_scopes = other.comparing_scopes | {
                self: _ComparingScope(its_panes, self._shared_step, wake)
            }
        self._compared_with = list(wanted)
        return own


class GraphCapture(GraphProvider, Protocol):
    """Records the operations of one training step when a viewer asks for the model's graph."""

    is_wanted: bool

    def listener_for(self, pass_info: PassInfo) -> OperationListener | None: ...

    def rest(self) -> None: ...

    def close(self) -> None: ...


class LiveSource(Source):
    """Serves a watched model's snapshots and status to viewers, and captures what they select.

    It is the `CaptureListener` of its own `LiveCapture`, and so says which tensors are on
    screen.
    """

    def __init__(
        self,
        module_index: ModuleIndex,
        rings: Rings,
        memory: int,
        options: CaptureOptions,
        graph_capture: Callable[[ModuleIndex, Callable[[], None]], GraphCapture],
        tick: Callable[[], None] | None = None,
    ) -> None:
        """`graph_capture` is given the modules, and a function to call when it has a new graph.

        `tick` is as in `Watcher`.
        """
        self.module_index = module_index
        self.panes: Sequence[Pane] = ()
        self.is_live = False
        self.logged_names: set[str] = set()
        self.capture = capture = LiveCapture(module_index, options, rings, memory, self, tick)
        self.data, self.watcher, self._context = capture.data, capture.watcher, capture.context
        self._taps, self._store = self.data.taps, self.data.store
        self.comparison = ModelComparison(self, self._context.frames)
        self.weights = CurrentWeights(capture)
        self.live_graph = graph_capture(module_index, self.changed)
        self._guesser = AxisGuesser(module_index, self.data, self._context.masks)
        self._probe_runs: dict[str, ProbeRuns] = {}
        self._collector: Collector | None = None  # of the last capture() block
        self._coverage = (0.0, "")  # the time at which the text expires, and the text
        self._selections: dict[object, tuple[Sequence[Pane], bool]] = {None: ((), False)}
        self._selections_lock = threading.Lock()  # between viewers only

    def close(self) -> None:
        self.capture.boundary.run(self.weights.refresh_all)
        self.capture.close()
        self.live_graph.close()
        self.comparison.close()
        while self._probe_runs:
            self._probe_runs.popitem()[1].clear()
        if self._collector is not None:
            self._collector.leave_store()
        self._collector = None
        self._store.drop_values()

    def settle(self, timeout: float | None = None) -> None:
        """Wait until every finished step is in the history, the findings and the store."""
        self.capture.settle(timeout)
        self._coverage = (0.0, "")

    def settle_with_weights(self, timeout: float | None = None) -> None:
        """Wait as `settle` does, and also copy every parameter as it is now."""
        self.settle(timeout)
        self.capture.boundary.run(self.weights.refresh_all)
        self.capture.analysis.wait(timeout)

    def rest(self) -> None:
        """Tell the capture and the graph that a cell has ended."""
        self.capture.cell_ended()
        self.live_graph.rest()

    def coverage(self, *, is_exact: bool = False) -> str:
        if is_exact or perf_counter() > self._coverage[0]:
            self._coverage = perf_counter() + _COVERAGE_INTERVAL, self.capture.coverage_text()
        return self._coverage[1]

    @contextlib.contextmanager
    def collecting(
        self, modules: Collection[str], globs: Sequence[str], kind: str, limit: int
    ) -> Iterator[Collector]:
        """Collect whole tensors in the block. They replace the last block's in the store."""
        if self._collector is not None:
            self.capture.analysis.after_copies(self._collector.leave_store)
        screen_limit = self._context.rings.host.slot_bytes // 2
        collector = Collector(modules, globs, kind, limit, self.settle, self._store, screen_limit)
        self._collector = collector
        with self.capture.collecting(collector):
            yield collector

    def held(self, pane: Pane) -> Tensor | None:
        """Return a pane's whole tensor, if training has stopped in that step."""
        return self.capture.breakpoints.held.tensor(self.data.subject(pane), pane.turn)

    def add_probe(self, name: str, function: Callable[[], object], every: int, size: int) -> None:
        if name in self._probe_runs:
            self.capture.analysis.after_copies(self._probe_runs[name].clear)
        runs = self._probe_runs[name] = ProbeRuns(self._store, name, size)

        ended = functools.partial(self.capture.analysis.after_copies, runs.add_latest, self.changed)
        # The function usually refers to the model, which we must not keep alive. So the model
        # holds the function, and the probe has a weak reference to this wrapper.
        held = functools.partial(function)
        self.watcher.review()
        for root in self.module_index.outermost():
            module = root.module()
            owners = self.module_index.parts_with_weights(root) if module is None else [module]
            hold_in(owners, (id(self), name), held)
        self.capture.probes[name] = Probe(name, weakref.ref(held), every, ended)

    def add(self, hook: HookModule) -> None:
        """Watch a hook module as one more root, or update its preset if it is one already."""
        self.module_index.add(hook)
        self.watcher.installer.rewire()

    def plain(self, name: str) -> str:
        """Return a tap's name without the prefixes that the model's wrappers add."""
        is_alias = isinstance(name, str) and name not in self._taps.ran
        return self.module_index.aliases.get(name, name) if is_alias else name

    def why_missing(self, name: str) -> str | None:
        """Return why there is no tap with this name, or None if there is one."""
        if self._taps.get(name) is None:
            self.watcher.review()
        if (reason := self._taps.why_missing(name)) is None:
            return None
        if name in self.module_index.names:
            return f"{name!r} was left out by include= or exclude=."
        return reason if self._taps.ran else f"{reason} Other taps are known after the first pass."

    # The CaptureListener protocol.

    def changed(self) -> None:
        self.data.viewer_jobs.changed()
        self.comparison.wake_comparing_scopes()

    def wants_of(
        self, pass_info: PassInfo, is_undecided: bool
    ) -> tuple[Sequence[Pane], OperationListener | None]:
        listener = self.live_graph.listener_for(pass_info) if self.live_graph.is_wanted else None
        if not (self.is_live or self.comparison.comparing_scopes):
            return (), listener
        phases = (TRAIN, EVAL) if is_undecided else (pass_info.phase,)
        reached = self._taps.reached[pass_info.entry]
        panes = [
            pane
            for pane in (*(self.panes if self.is_live else ()), *self.comparison.their_panes)
            if pane.rewound is None and pane.phase in phases and pane.turn in (None, pass_info.turn)
            if pane.tap in reached
        ]
        return panes if panes and self.comparison.is_frame_due(pass_info) else (), listener

    # The viewer's Source.

    def snapshots(self, pane: Pane) -> Found:
        taps = self._taps
        if pane.tap is None or pane.phase is None or not (taps.ran or taps.uncalled):
            return "No forward pass yet."
        if pane.kind not in ACTIVATION_KINDS and not taps.parameter_kinds(pane.tap):
            return "This layer has no weights of its own."
        if is_gradient(pane.kind) and not self._context.options.gradients:
            return "Gradients are not watched: watch() was given gradients=False."
        if pane.kind not in ACTIVATION_KINDS:
            self.weights.refresh(pane, is_asked=False)
        return self.data.find(pane) or self._why_none(pane.tap, pane.kind, pane.phase, pane.turn)

    def _why_none(self, tap: str, kind: str, phase: str, turn: int | None) -> str:
        taps, store = self._taps, self._store
        if kind in ACTIVATION_KINDS:
            if hidden := taps.hidden.get(phase, {}).get(taps.origin_of(tap)):
                return hidden
            if tap not in taps.ran:
                has_weights = " Its weights can be shown." if tap in taps.uncalled else ""
                return f"This layer has not run in any pass that was measured.{has_weights}"
            if not store.has((tap, OUTPUT, phase)):
                return f"This layer has not yet been copied in the {phase} phase."
        if kind == ATTENTION:
            return NOT_ON_SCREEN
        if turn and not is_weight_gradient(kind) and not store.latest((tap, OUTPUT, phase), turn):
            return "This layer has not run that many times in one step."
        return (
            "No backward pass has reached this layer yet."
            if is_gradient(kind)
            else "This tensor has not been copied yet."
        )

    def hints(self, pane: Pane, snapshot: Snapshot) -> TensorHints:
        return self._guesser.hints(pane.tap or "", pane.kind, snapshot)

    def other_models(self, pane: Pane) -> Mapping[str, tuple["LiveSource", str]]:
        return self.comparison.other_models(pane.tap) if pane.tap else {}

    def select(self, panes: Sequence[Pane], *, live: bool, remote_viewer: object = None) -> None:
        """Set the panes that one viewer has selected, and whether anyone is watching them.

        `remote_viewer` identifies a viewer in another process. While any viewer is live, only the
        live ones count.
        """
        with self._selections_lock:
            self._selections[remote_viewer] = panes, live
            self._merge_selections()

    def deselect(self, remote_viewer: object) -> None:
        with self._selections_lock:
            self._selections.pop(remote_viewer, None)
            self._merge_selections()

    def _merge_selections(self) -> None:
        selections = list(reversed(self._selections.values()))
        live = any(is_live for _, is_live in selections)
        panes = [pane for own, is_live in selections if is_live == live for pane in own]
        panes = [
            *panes,
            *self.comparison.arrange(panes if live else (), self.data.viewer_jobs.changed),
        ]
        if len(panes) > 1 or self._store.on_screen:
            homes = {(self._taps.home(p.tap or "", p.kind), p.kind) for p in panes}
            self._store.on_screen = homes if len(homes) > 1 else ()
            taps, entries = {pane.tap for pane in panes}, list(self._taps.reached.values())
            self.comparison.spans_entries = live and not any(taps <= each for each in entries)
        if live > self.is_live or list(map(_choice, panes)) != list(map(_choice, self.panes)):
            self._context.frames.hurry()
        self.panes, self.is_live = panes, live

    def remember(self, shown: Sequence[tuple[Pane, Snapshot]]) -> None:
        self.capture.earlier_snapshots.add_pictures(
            [
                (self.data.subject(pane), snapshot)
                for pane, snapshot in shown
                if pane.rewound is None and pane.phase not in self.capture.probes
            ]
        )

    def status(self) -> Status:
        capture = self.capture
        phase = next((pane.phase for pane in self.panes if pane.phase), TRAIN)
        reasons = set(self._taps.hidden.get(phase, {}).values())
        hidden = next((each for each in STATUS_REASONS if each in reasons), None)
        if self.capture.probes and capture.steps.is_inferred:
            hidden = _NO_PROBE
        size = capture.nbytes + sum(each.nbytes for each in list(self._probe_runs.values()))
        size += collector.nbytes if (collector := self._collector) else 0
        problem = capture.problem or kernels.problem or private_names.what_is_lost()
        cost, placement = capture.meter.cost, capture.gpus.placement
        return Status(cost, problem, size, hidden, self.coverage(), placement)


def _choice(pane: Pane) -> tuple[object, ...]:
    return pane.subject, pane.part
