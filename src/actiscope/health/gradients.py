"""Parameters whose gradient fades with depth, or never comes."""

import itertools
import math

from actiscope.core.findings import NO_GRADIENT, NOTE, VANISHING, WARNING
from actiscope.core.moment import Moment
from actiscope.core.names import gradient_of
from actiscope.health.casebook import Case, Casebook, Streaks
from actiscope.health.thresholds import Thresholds
from actiscope.health.visit import TURNED_OFF, UNCALLED, UNREACHED, Parameter, Visit

_ZERO = "zero"
_MOST_IN_ONE_HOP = 1 / 3  # of the whole fall; more is one layer's doing, as with a zero start
_CAUSES = {
    UNREACHED: (
        "backward does not reach it",
        "Look after it for a .detach(), .data, .item() or new tensor, or an output that is unused.",
    ),
    UNCALLED: (
        "no survey has seen it called",
        "Call it in forward(), or remove it. If it runs now and then, this goes once it learns.",
    ),
    TURNED_OFF: (
        "it runs with gradients off",
        "If it is meant to be frozen, say so with requires_grad_(False).",
    ),
    _ZERO: (
        "its gradient is always exactly zero",
        "Look after it for a factor of zero, or a step such as round() or sign().",
    ),
}


class Gradients:
    """One phase's."""

    def __init__(self, book: Casebook, streaks: Streaks, thresholds: Thresholds) -> None:
        self._book, self._streaks, self._limits = book, streaks, thresholds
        self._reached: set[Parameter] = set()  # ever, by a gradient that was not zero
        self._first_sizes: dict[Parameter, float] = {}
        self._cut_off: dict[Parameter, Case] = {}
        self.fading: set[str] = set()  # entries

    def judge(self, visit: Visit, *, is_blocked: bool) -> None:
        """`is_blocked`: dead, saturated or collapsed layers explain any lack of gradient."""
        self._judge_fading(visit)
        self._judge_absence(visit, is_blocked)

    def _judge_fading(self, visit: Visit) -> None:
        moment, key = visit.moment, (VANISHING, visit.moment.entry)
        strongest: dict[str, tuple[float, str]] = {}
        for (tap, name), rms in visit.weight_gradients.items():
            if not isinstance(rms, str):
                if not math.isfinite(rms):
                    return
                strongest[tap] = max(strongest.get(tap, (0.0, name)), (rms, name))
        chain = [(tap, *found) for tap, found in strongest.items() if found[0]]
        if not chain:
            return
        top = max(range(len(chain)), key=lambda position: chain[position][1])
        (tap, first, name), most = chain[0], chain[top][1]
        levels = [math.log(rms) for _, rms, _ in chain[: top + 1]]
        hop = max((after - before for before, after in itertools.pairwise(levels)), default=0)
        is_gradual = hop <= _MOST_IN_ONE_HOP * (levels[-1] - levels[0])
        if first / most > self._limits.vanishing_gradient or not is_gradual:
            self._streaks.ends(key)
            self._book.end(VANISHING, moment)
            self.fading.discard(moment.entry)
            return
        self.fading.add(moment.entry)
        streak = self._streaks.holds(key, moment)
        if streak.surveys >= self._limits.patience and not self._book.ongoing(VANISHING, moment):
            starved = sum(rms / most <= self._limits.vanishing_gradient for _, rms, _ in chain)
            message = f"Its {name}'s gradient has an RMS of {first:.2g}, against {most:.2g} at"
            message += f" {chain[top][0]}. It fades over {top} layers, and starves {starved}."
            advice = "Add residual connections or normalisation, or use ReLU with He's weights."
            figures = {"grad_rms": first, "ratio": first / most, "layers": starved}
            case = Case(VANISHING, tap, streak.since, moment, message, advice, figures)
            self._book.report(case.showing(gradient_of(name)))

    def _judge_absence(self, visit: Visit, is_blocked: bool) -> None:
        moment, found = visit.moment, visit.weight_gradients
        for parameter, rms in found.items():
            # One that has moved has had a gradient, in some step that was not surveyed.
            size = visit.weights.get(parameter, 0.0)
            has_moved = abs(self._first_sizes.setdefault(parameter, size) - size) > 0
            if parameter not in self._reached and (has_moved if isinstance(rms, str) else rms != 0):
                self._reached.add(parameter)
                if (case := self._cut_off.pop(parameter, None)) is not None:
                    self._book.withdraw(case)  # it was only slow to come, as an expert's can be
                    self._cut_off = {p: c for p, c in self._cut_off.items() if c is not case}
        live_taps = {tap for tap, _ in self._reached}
        causes: dict[Parameter, str] = {}  # empty between one run and the next
        since = moment
        for parameter, rms in found.items():
            if parameter in self._reached or parameter in self._cut_off:
                causes[parameter] = ""
                continue
            cause, key = rms if isinstance(rms, str) else _ZERO, (NO_GRADIENT, parameter)
            if cause == _ZERO and (is_blocked or parameter[0] in live_taps):
                self._streaks.ends(key)
                continue
            streak = self._streaks.holds(key, moment)
            # A zero start passes its gradient back one layer at each update.
            patience = self._limits.patience * (2 if cause == _ZERO else 1)
            if streak.updates >= max(patience - 1, 1):
                causes[parameter], since = cause, streak.since
        for cause, run in itertools.groupby(causes, key=causes.__getitem__):
            if cause:
                self._report(cause, list(run), since, moment)

    def _report(self, cause: str, parameters: list[Parameter], since: Moment, seen: Moment) -> None:
        """Neighbours share a cause, which lies after the last of them."""
        tap, (why, advice) = parameters[-1][0], _CAUSES[cause]
        name = next(name for owner, name in parameters if owner == tap)
        names = [f"{owner}.{each}" for owner, each in parameters]
        message = f"Its {name} is trainable, but {why}."
        if (layers := len({owner for owner, _ in parameters})) > 1:
            message += f" So it is with {layers} layers, from {parameters[0][0]} on."
        level = NOTE if cause == TURNED_OFF else WARNING
        figures = {"parameters": names}
        case = Case(NO_GRADIENT, tap, since, seen, message, advice, figures, level)
        self._book.report(case := case.showing(gradient_of(name)))
        self._cut_off |= dict.fromkeys(parameters, case)
