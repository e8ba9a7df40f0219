"""Deciding what is taken from each pass."""

import contextlib
import logging
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from actiscope.capture.budget import Budget
from actiscope.capture.catalogue import Catalogue
from actiscope.capture.courier import Courier
from actiscope.capture.job import job_size
from actiscope.capture.sink import Sink
from actiscope.capture.watcher import Watcher
from actiscope.core.moment import Moment
from actiscope.core.view import Pane
from actiscope.core.words import Vocabulary
from actiscope.health.thresholds import Thresholds
from actiscope.live.cards import CardsInUse
from actiscope.live.checks.break_predicate import BreakPredicate, Predicate
from actiscope.live.checks.clinic import Clinic
from actiscope.live.checks.padding import Masks
from actiscope.live.checks.stopper import Stopper
from actiscope.live.outlets import Outlets
from actiscope.live.reader import PassReader
from actiscope.live.run import Collector
from actiscope.live.sink_group import SinkGroup
from actiscope.live.sketcher import Sketcher
from actiscope.live.store import Store
from actiscope.ring.rings import Rings

if TYPE_CHECKING:
    from actiscope.live.rivalry import Rivalry

# In ring slots, which is half of `memory`: room for one whole survey on its way from a GPU.
_STAGING_SLOTS = 8
_HELD = 16  # times the store's memory, for the tensors of a step that training may stop in
_CLOSING_TIMEOUT = 10.0

_log = logging.getLogger("actiscope")


class Options(NamedTuple):
    """Of watch()."""

    gradients: bool = True
    sample_rate: int | None = None
    compiled: bool = False
    vocabulary: Vocabulary = Vocabulary(None, None)
    guard: bool = False
    break_on_nonfinite: bool = False
    break_when: Predicate | None = None
    thresholds: Thresholds = Thresholds()


def _nothing() -> None:
    pass


class Sampler:
    """The watcher's Listener."""

    def __init__(
        self,
        catalogue: Catalogue,
        budget: Budget,
        rings: Rings,
        store: Store,
        rivalry: "Rivalry",
        options: Options,
    ) -> None:
        self._budget, self._store, self._rivalry = budget, store, rivalry
        self._guards = options.guard or options.break_on_nonfinite
        self.wake: Callable[[], None] = _nothing
        self.on_modules_changed: Callable[[], None] = _nothing
        self.panes: Sequence[Pane] = ()
        self.is_live = False
        self.problem: str | None = None
        self.phases_run_at: dict[str, float] = {}
        self._collectors: list[Collector] = []

        self.cards, staging = CardsInUse(), _STAGING_SLOTS * rings.host.slot_bytes
        self.courier = courier = Courier(staging, budget.meter, self.failed, self.cards.saw)
        self.outlets = outlets = Outlets(
            store,
            rings,
            budget,
            courier,
            options.gradients,
            self.changed,
            Masks(catalogue),
            lambda origin: (node := catalogue.names.get(origin)) is not None and node.attends,
        )
        self.watcher = Watcher(catalogue, budget, courier, self, compiled=options.compiled)
        self.clinic = Clinic(outlets, catalogue, store.size, options.thresholds)
        is_armed = options.break_on_nonfinite or options.break_when is not None
        self.stopper = stopper = Stopper(
            outlets, self.watcher, _HELD * store.size, is_armed=is_armed
        )
        self.clinic.is_attended = lambda: is_armed or stopper.breaks.heard_at() is not None
        if options.break_on_nonfinite:
            self.clinic.broke, self.clinic.was_finite = stopper.meet, stopper.rearm
        stopper.gave_up = self.clinic.doctor.origin.start_afresh
        self.sketcher = Sketcher(catalogue, budget.end_lulls, self.changed)
        when = options.break_when
        self._break_predicate = (
            None if when is None else BreakPredicate(when, courier, stopper.meet, self.failed)
        )

    def close(self) -> None:
        self.watcher.close()
        self.wake = _nothing
        self.stopper.close()
        self.sketcher.close()
        self._rivalry.close()
        self.courier.close(_CLOSING_TIMEOUT)
        self.clinic.close()
        self.outlets.masks.given = None

    @contextlib.contextmanager
    def collecting(self, collector: Collector) -> Iterator[None]:
        self._collectors.append(collector)
        self._budget.end_lulls()
        try:
            yield
        finally:
            collector.open = False
            self._collectors.remove(collector)
        self.courier.settle()
        self.wake()

    def changed(self) -> None:
        self.wake()
        self._rivalry.wake_guests()

    def begin(self, moment: Moment, now: float, *, trains: bool) -> Sink | None:
        self.phases_run_at[moment.phase] = now
        self.clinic.doctor.history.stepped |= moment.stepped
        is_probe = moment.phase in self.watcher.probes
        is_stepping = self.stopper.breaks.want is not None
        is_due = self._budget.survey_due(moment, now)
        survey = is_due or is_probe or is_stepping
        if survey:
            self._budget.ranks = job_size()
        self.cards.begin_pass(moment.step, survey=survey)
        focus = self._in_focus(moment) if self.is_live or self._rivalry.guests else []
        if focus and not self._rivalry.focus_due(moment, now):
            focus = []
        sinks: list[Sink] = []
        exam = None
        if survey or focus or self._collectors:
            selected = self.panes if survey else None
            reader = PassReader(self.outlets, moment, selected, focus, tuple(self._collectors))
            sinks.append(reader)
            if survey:
                sinks.append(
                    exam := self.clinic.exam(moment, reader, trains=trains, is_probe=is_probe)
                )
        is_read = bool(sinks)
        if not is_probe:
            if survey or self._guards:
                sinks.append(
                    self.clinic.non_finite_sink(moment, exam, trains=trains, is_guard=self._guards)
                )
            if self._break_predicate is not None:
                sinks.append(self._break_predicate.sink(moment))
            sinks += filter(None, [self.stopper.sink(moment, trains=trains)])
            if self.sketcher.is_wanted:
                sinks += filter(None, [self.sketcher.sink(moment)])
        if len(sinks) < 2:
            return sinks[0] if sinks else None
        # The budget is for surveys. A guard, and a step that the user waits for, are beyond it.
        charge = sinks[0].charge if survey and not is_stepping else None
        return SinkGroup(sinks, charge or (None if is_read and not survey else _free))

    def lull_until(self, moment: Moment, now: float) -> float:
        if self._collectors or self._rivalry.is_meeting or moment.phase in self.watcher.probes:
            return now
        if self.stopper.is_active or self.sketcher.is_wanted:
            return now
        return self._budget.lull_until(moment, now, focusing=self.is_live)

    def modules_changed(self, gone: Collection[str]) -> None:
        self.on_modules_changed()
        self.outlets.masks.modules_changed()
        names = self._store.forget_taps(gone) if gone else ()
        self.clinic.modules_changed(names)
        if names:
            self.courier.then(lambda: self._store.forget_samples(names))
        self.wake()

    def failed(self, error: Exception, what: str = "a hook failed:") -> None:
        is_first = self.problem is None
        self.problem = f"Training goes on, but {what} {type(error).__name__}: {error}"
        if is_first and not self.is_live:
            _log.warning("actiscope: %s", self.problem)
        self.wake()

    def warn(self, what: str, *, is_logged: bool = True) -> None:
        """Report that a recording or a writer is in trouble."""
        self.problem = f"Training goes on, but {what}"
        if is_logged:
            _log.warning("actiscope: %s", self.problem)
        self.wake()

    def output_changed(self, moment: Moment, state: str) -> None:
        self.clinic.output_changed(moment, state)

    def before_update(self, owned: Container[int], *, is_scaled: bool) -> None:
        self.outlets.masks.given = None
        if not is_scaled:
            self.clinic.before_update(owned)
        self.stopper.before_update()

    def _in_focus(self, moment: Moment) -> list[Pane]:
        reached = self._store.reached[moment.entry]
        return [
            pane
            for pane in (*(self.panes if self.is_live else ()), *self._rivalry.guest_panes)
            if pane.rewound is None
            and pane.phase == moment.phase
            and pane.turn in (None, moment.turn)
            if pane.tap in reached
        ]


def _free(_seconds: float) -> None:
    pass
