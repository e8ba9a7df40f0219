"""From each survey to the history and the findings."""

import math
from collections.abc import Callable, Collection

import numpy as np

from actiscope.core.findings import NONFINITE
from actiscope.health.casebook import Case, Casebook, Streaks
from actiscope.health.gradients import Gradients
from actiscope.health.history import History
from actiscope.health.magnitudes import Magnitudes
from actiscope.health.modes import judge_modes
from actiscope.health.origin import Origin, Place
from actiscope.health.thresholds import Thresholds
from actiscope.health.units import Units
from actiscope.health.visit import Visit

# Between two surveys of a layer: a factor in its RMS, and a change in its share of silent channels.
_JUMP, _SILENT_JUMP = 4.0, 0.2


class _Ward:
    """What is remembered of one phase."""

    def __init__(self, book: Casebook, thresholds: Thresholds) -> None:
        self.streaks = Streaks()
        self.units = Units(book, self.streaks, thresholds)
        self.magnitudes = Magnitudes(book, thresholds)
        self.gradients = Gradients(book, self.streaks, thresholds)
        self.latest: dict[tuple[str, int], tuple[float, float]] = {}  # by tap and turn


class Doctor:
    """Threads: the one that files samples calls it. Any may read its history and its book."""

    def __init__(
        self,
        size: int,
        thresholds: Thresholds,
        place_of: Callable[[str], Place],
        opened: Callable[[Case], None],
        jumped: Callable[[str], None],
    ) -> None:
        """`size` is the history's memory. `jumped` is given a phase that needs a closer look."""
        self._thresholds, self._jumped = thresholds, jumped
        self.history = History(size)
        self.book = Casebook(self.history, opened)
        self.origin = Origin(self.book, place_of)
        self._wards: dict[str, _Ward] = {}
        self._trained: set[str] = set()  # entries

    @np.errstate(all="ignore")
    def forward(self, visit: Visit) -> None:
        moment, has_jumped = visit.moment, False
        if (ward := self._wards.get(moment.phase)) is None:
            ward = self._wards[moment.phase] = _Ward(self.book, self._thresholds)
        ward.streaks.advance(moment, sum(visit.weights.values()))
        for layer in visit.layers:
            self.history.add_layer(moment, layer, ward.units.count_dead(layer))
            now = (layer.rms, layer.silent_share)
            rms, silent = ward.latest.get(key := (layer.name, moment.turn), now)
            has_jumped |= max(rms, now[0]) > _JUMP * min(rms, now[0])
            has_jumped |= abs(now[1] - silent) > _SILENT_JUMP
            ward.latest[key] = now
        self.history.add_weights(visit)
        if visit.trains:
            self._trained.add(moment.entry)

        is_broken = self.book.ongoing(NONFINITE, moment) is not None
        if not is_broken:
            ward.magnitudes.judge(visit)
        if not (is_broken or any(layer.signs.figures.nan for layer in visit.layers)):
            ward.units.judge(
                visit,
                is_fading=any(moment.entry in w.gradients.fading for w in self._wards.values()),
                only_collapse=not visit.trains and moment.entry in self._trained,
            )
        if has_jumped or ward.streaks.has_new:
            self._jumped(moment.phase)

    def backward(self, visit: Visit) -> None:
        """Each time that more of its gradients have come."""
        self.history.add_gradients(visit)
        ward, gradients = self._wards.get(visit.moment.phase), visit.weight_gradients.values()
        if ward and gradients and all(isinstance(g, str) or math.isfinite(g) for g in gradients):
            ward.magnitudes.judge_gradients(visit)
            is_blocked = ward.units.blocks.get(visit.moment.entry, False)
            ward.gradients.judge(visit, is_blocked=is_blocked)
            if ward.streaks.has_new:
                self._jumped(visit.moment.phase)

    def updated(self, visit: Visit) -> None:
        self.history.add_updates(visit)
        judge_modes(self.book, visit)

    def forget(self, taps: Collection[str]) -> None:
        self.history.forget(taps)
        self.book.forget(taps)
        self._wards = {}
