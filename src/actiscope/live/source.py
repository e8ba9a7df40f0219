"""A model in training, as a Source."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from actiscope.capture.budget import Budget
from actiscope.capture.catalogue import Catalogue
from actiscope.capture.courier import Courier
from actiscope.capture.fixed_input import FixedInput
from actiscope.capture.hidden import WORTH_A_NOTE
from actiscope.capture.probe import Probe
from actiscope.capture.sink import Sink
from actiscope.capture.steps import Moment
from actiscope.capture.watcher import Watcher
from actiscope.capture.weights import own_parameters
from actiscope.core.names import (
    ACTIVATION_KINDS,
    ATTENTION,
    MAX_TURNS,
    OUTPUT,
    TRAIN,
    USUAL_KINDS,
    WEIGHT,
    gradient_of,
    is_gradient,
    is_weight_gradient,
)
from actiscope.core.sample import Sample
from actiscope.core.source import About, Placement, Preset, Status, Stop
from actiscope.core.view import Pane
from actiscope.core.words import Vocabulary
from actiscope.live.cards import CardsInUse
from actiscope.live.excerpt import NOT_ON_SCREEN
from actiscope.live.guessing import Guesser
from actiscope.live.outlets import Outlets
from actiscope.live.reader import PassReader
from actiscope.live.reels import Reels
from actiscope.live.rivalry import Rivalry
from actiscope.live.run import Collector
from actiscope.live.store import Store
from actiscope.ring.rings import Rings

# In ring slots, which is half of `memory`: room for one whole survey on its way from a GPU.
_STAGING_SLOTS = 8
_CLOSING_TIMEOUT = 10.0
_PHASE_PATIENCE = 1.0  # seconds; a loop that alternates between phases must not flicker

_NO_PROBE = "The probe cannot run: it needs a torch.optim optimizer, stepped outside torch.compile."

_log = logging.getLogger("actiscope")


def _nothing() -> None:
    pass


class LiveSource:
    def __init__(
        self,
        catalogue: Catalogue,
        budget: Budget,
        rings: Rings,
        size: int,
        *,
        gradients: bool,
        sample_rate: int | None,
        compiled: bool,
        vocabulary: Vocabulary,
    ) -> None:
        """`size` is the memory for surveyed values, besides the ring."""
        self.catalogue, self._budget, self._gradients = catalogue, budget, gradients
        self._sample_rate, self.vocabulary = sample_rate, vocabulary
        self._modules = _parameters_by_module(catalogue)
        expected = sum((1 + gradients) * (1 + len(each)) for each in self._modules.values())
        self._store = Store(size, expected)
        self._guesser = Guesser(catalogue, self._store, vocabulary)
        self._reels = Reels(self._store, rings.host.slot_bytes // 2)
        self.rivalry = Rivalry(self, budget)
        self._cards, staging = CardsInUse(), _STAGING_SLOTS * rings.host.slot_bytes
        self._courier = Courier(staging, budget.meter, self.failed, self._cards.saw)
        for reference in catalogue.roots:
            if (root := reference()) is not None:
                for tensor in itertools.chain(root.parameters(), root.buffers()):
                    self._courier.card_of(tensor)
        self._wake: Callable[[], None] = _nothing
        self._panes: Sequence[Pane] = ()
        self._resolved: tuple[object, Pane] = (None, Pane())  # replace() is slow
        self._live = False
        self._collectors: list[Collector] = []
        self._problem: str | None = None
        self.follows_phase = False  # whether the default leaves "train" once training has stopped
        self._phases_run_at: dict[str, float] = {}
        self.watcher = Watcher(catalogue, budget, self._courier, self, compiled=compiled)
        self._outlets = Outlets(
            self._store,
            rings,
            budget,
            self._courier,
            gradients,
            self._changed,
            self.watcher.updates.loss_scale,
            self._attends,
        )

    def close(self) -> None:
        self.watcher.close()
        self._wake = _nothing
        self.rivalry.close()
        self._courier.close(_CLOSING_TIMEOUT)
        self._reels.clear()
        self._store.drop_values()

    def settle(self) -> None:
        """Wait for the samples that are still on their way from a GPU."""
        self._courier.settle()

    @contextlib.contextmanager
    def collecting(self, collector: Collector) -> Iterator[None]:
        self._collectors.append(collector)
        self._reels.capture(collector)
        self._budget.end_lulls()
        try:
            yield
        finally:
            collector.open = False
            self._collectors.remove(collector)
        self.settle()
        self._wake()

    def add_fixed_input(
        self, name: str, function: Callable[[], object], every: int, size: int
    ) -> None:
        self._reels.open(name, size)

        def ended() -> None:
            self._courier.then(lambda: self._reels.add_frame(name))
            self._courier.then(self._changed)

        self.watcher.fixed_inputs[name] = FixedInput(name, function, every, ended)

    def add(self, probe: Probe) -> None:
        """As one more root, or with a new preset if it is one already."""
        self.catalogue.add(probe)
        self.watcher.wiring.rewire()

    def lost_values_of(self, sample: Sample) -> bool:
        return any(each is sample for each in list(self._store.measured.values()))

    def taps_run(self) -> list[str]:
        return list(self._store.taps)

    def has_run(self, tap: str) -> bool:
        return tap in self._store.taps

    def names(self) -> list[str]:
        """Every name that may be asked for, whether or not it has run."""
        return list({**self._store.taps, **self._modules})

    # The watcher's Listener.

    def begin(self, moment: Moment, now: float) -> Sink | None:
        self._phases_run_at[moment.phase] = now
        survey = self._budget.survey_due(moment, now) or moment.phase in self.watcher.fixed_inputs
        self._cards.begin_pass(moment.step, survey=survey)
        focus = self._in_focus(moment) if self._live or self.rivalry.guests else []
        if focus and not self.rivalry.focus_due(moment, now):
            focus = []
        if not (survey or focus or self._collectors):
            return None
        selected = self._panes if survey else None
        return PassReader(self._outlets, moment, selected, focus, tuple(self._collectors))

    def lull_until(self, moment: Moment, now: float) -> float:
        if self._collectors or self.rivalry.is_meeting or moment.phase in self.watcher.fixed_inputs:
            return now
        return self._budget.lull_until(moment, now, focusing=self._live)

    def modules_changed(self, gone: Collection[str]) -> None:
        self._modules = _parameters_by_module(self.catalogue)
        if gone:
            names = self._store.forget_taps(gone)
            self._courier.then(lambda: self._store.forget_samples(names))
        self._wake()

    def failed(self, error: Exception, what: str = "a hook failed:") -> None:
        is_first = self._problem is None
        self._problem = f"Training goes on, but {what} {type(error).__name__}: {error}"
        if is_first and not self._live:
            _log.warning("actiscope: %s", self._problem)
        self._wake()

    def _in_focus(self, moment: Moment) -> list[Pane]:
        reached = self._store.reached[moment.entry]
        return [
            pane
            for pane in (*(self._panes if self._live else ()), *self.rivalry.guest_panes)
            if pane.rewound is None
            and pane.phase == moment.phase
            and pane.turn in (None, moment.turn)
            if pane.tap in reached
        ]

    def _changed(self) -> None:
        self._wake()
        self.rivalry.wake_guests()

    def _attends(self, origin: str) -> bool:
        return (node := self.catalogue.names.get(origin)) is not None and node.attends

    # The viewer's Source.

    def taps(self) -> Sequence[str]:
        return self._store.listing or list(self._modules)

    def kinds(self, tap: str) -> Sequence[str]:
        attention = [ATTENTION] if self._attends(self._store.origin_of(tap)) else []
        return [*USUAL_KINDS, *attention, *self.parameters(tap)]

    def parameters(self, tap: str) -> Sequence[str]:
        known = self._store.taps.get(tap)
        names = known.parameters if known else self._modules.get(tap, ())
        return [kind for name in names for kind in (name, gradient_of(name))]

    def preset(self, tap: str | None) -> Preset:
        known = self._store.taps.get(tap or "") or self.catalogue.names.get(tap or "")
        own = (known and known.preset) or Preset()
        return own._replace(sample_rate=own.sample_rate or self._sample_rate)

    def phases(self) -> Sequence[str]:
        return self._store.phases

    def turns(self, pane: Pane) -> int:
        found = [self.samples(replace(pane, turn=turn)) for turn in range(MAX_TURNS)]
        samples = [each[0] for each in found if not isinstance(each, str)]
        # Turns left over from before the first update, or from no optimizer, mean nothing.
        if not any(sample.stepped for sample in samples):
            return 1
        return max(sample.turn for sample in samples if sample.stepped) + 1

    def resolve(self, pane: Pane) -> Pane:
        tap, kind = pane.tap if pane.tap is not None else self._first_layer(), pane.kind
        if tap is None:
            # Under torch.compile, weights may be all that there is to see.
            uncalled = list(self._store.uncalled.values())
            if (tap := next((each.name for each in uncalled if each.parameters), None)) is None:
                return pane
            kind = WEIGHT if kind in ACTIVATION_KINDS else kind
        parameters = self.parameters(tap)
        # "Weights" follows the user from layer to layer, whatever each one calls them.
        if kind not in ACTIVATION_KINDS and kind not in parameters:
            name = WEIGHT if WEIGHT in parameters or not parameters else parameters[0]
            kind = gradient_of(name) if is_weight_gradient(kind) else name
        phase = pane.phase or self._usual_phase(tap, kind)
        if (last := self._resolved)[0] != (asked := (pane, tap, kind, phase)):
            last = self._resolved = asked, replace(pane, tap=tap, kind=kind, phase=phase)
        return last[1]

    def _first_layer(self) -> str | None:
        # A parametrization runs before its layer does, but what it returns is a weight.
        return min(self.taps_run(), key=lambda tap: "parametrizations." in tap, default=None)

    def _usual_phase(self, tap: str, kind: str) -> str | None:
        phases = sorted(self.phases(), key=lambda phase: phase != TRAIN)
        if self.follows_phase and (run_at := dict(self._phases_run_at)):
            recently = max(run_at.values()) - _PHASE_PATIENCE
            phases.sort(key=lambda phase: run_at.get(phase, recently) < recently)
        # A target network never runs in training.
        kind = OUTPUT if kind in ACTIVATION_KINDS else kind
        seen = (each for each in phases if self._store.find(tap, kind, each, None))
        return next(seen, phases[0] if phases else None)

    def samples(self, pane: Pane) -> Sequence[Sample] | str:
        if pane.tap is None or pane.phase is None or not self._store.listing:
            return "No forward pass yet."
        if pane.kind not in ACTIVATION_KINDS and not self.parameters(pane.tap):
            return "It has no weights of its own."
        if is_gradient(pane.kind) and not self._gradients:
            return "Gradients are not watched: watch() was given gradients=False."
        if pane.rewound is not None and self._reels.stops(pane):
            earlier = self._reels.sample(pane)
            return [earlier] if isinstance(earlier, Sample) else earlier
        if found := self._store.find(pane.tap, pane.kind, pane.phase, pane.turn):
            if isinstance(found, list) and not found[0].is_whole and self._reels.captured:
                return [*self._reels.captured_sample(pane, found[0].identity.pass_index), *found]
            return found
        return self._why_none(pane.tap, pane.kind, pane.phase, pane.turn)

    def _why_none(self, tap: str, kind: str, phase: str, turn: int | None) -> str:
        store = self._store
        if kind in ACTIVATION_KINDS:
            if hidden := store.hidden.get(phase, {}).get(store.origin_of(tap)):
                return hidden
            if tap not in store.taps:
                has_weights = " Its weights can be shown." if tap in store.uncalled else ""
                return f"It has not been called.{has_weights}"
            if not store.find(tap, OUTPUT, phase, None):
                return f"It has not run in the {phase} phase yet."
        if kind == ATTENTION:
            return NOT_ON_SCREEN
        if turn and not is_weight_gradient(kind) and not store.find(tap, OUTPUT, phase, turn):
            return "It has not run that many times in one step."
        return "No backward pass has reached it yet." if is_gradient(kind) else "Not sampled yet."

    def about(self, pane: Pane, sample: Sample) -> About:
        return self._guesser.about(pane.tap or "", pane.kind, sample)

    def stops(self, pane: Pane) -> Sequence[Stop]:
        return self._reels.stops(pane)

    def trace(self, pane: Pane) -> Sequence[tuple[int, float]]:
        return self._store.traces.of(
            (self._store.home(pane.tap or "", pane.kind), pane.kind, pane.phase)
        )

    def rivals(self, pane: Pane) -> Mapping[str, tuple["LiveSource", str]]:
        return self.rivalry.rivals(pane.tap) if pane.tap else {}

    def python(self, pane: Pane) -> str:
        if pane.rewound is not None and (position := self._reels.position_in_run(pane)) is not None:
            return f"run[{pane.tap!r}][{position}]"
        arguments = [repr(pane.tap), *([repr(pane.kind)] if pane.kind != OUTPUT else [])]
        extras = {"turn": pane.turn, "pass_index": self._reels.stop_of(pane)}
        arguments += [f"phase={pane.phase!r}"] if len(self.phases()) > 1 else []
        arguments += [f"{name}={value}" for name, value in extras.items() if value is not None]
        return f"scope.tensor({', '.join(arguments)})"

    def look_at(self, panes: Sequence[Pane], *, live: bool) -> None:
        panes = [*panes, *self.rivalry.arrange(panes if live else (), lambda: self._wake())]
        if len(panes) > 1 or self._store.on_screen:
            homes = {(self._store.home(p.tap or "", p.kind), p.kind) for p in panes}
            self._store.on_screen = homes if len(homes) > 1 else ()
            taps, entries = {pane.tap for pane in panes}, list(self._store.reached.values())
            self.rivalry.spans_entries = live and not any(taps <= each for each in entries)
        if list(map(_choice, panes)) != list(map(_choice, self._panes)):
            self._budget.hurry_focus()
        elif live and not self._live:
            self._budget.end_lulls()
        self._panes, self._live = panes, live

    def status(self) -> Status:
        budget, courier = self._budget, self._courier
        kept = self._store.nbytes + courier.nbytes + self._reels.nbytes
        phase = next((pane.phase for pane in self._panes if pane.phase), TRAIN)
        reasons = set(self._store.hidden.get(phase, {}).values())
        hidden = next((each for each in WORTH_A_NOTE if each in reasons), None)
        if self.watcher.fixed_inputs and self.watcher.steps.is_inferred:
            hidden = _NO_PROBE
        return Status(budget.cost, budget.on_credit, self._problem or courier.problem, kept, hidden)

    def placement(self) -> Placement:
        return self._cards.placement

    def on_change(self, wake: Callable[[], None]) -> None:
        self._wake = wake


def _parameters_by_module(catalogue: Catalogue) -> dict[str, tuple[str, ...]]:
    return {
        node.name: tuple(own_parameters(module))
        for node in catalogue
        if node.tapped and (module := node.module()) is not None
    }


def _choice(pane: Pane) -> tuple[object, ...]:
    return pane.subject, pane.part
