"""Layers that have stopped responding: dead, saturated, or the same for every sample."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.core.findings import COLLAPSED, DEAD_UNITS, NOTE, SATURATED, WARNING
from actiscope.core.moment import Moment
from actiscope.core.signs import Response
from actiscope.health.casebook import Case, Casebook, Streak, Streaks
from actiscope.health.thresholds import Thresholds
from actiscope.health.visit import Layer, Visit, variety

_LEAST_VALUES = 64  # that a channel must have been silent for, however small the batches
_RISE = 0.2  # a layer that was always this sparse may have been trained to be
_LINEAR_PARTS = {Response.SIGMOID: (0.01, 0.99), Response.TANH: (-0.99, 0.99)}
_VARIED = 1e-2


@dataclass(slots=True)
class _Silence:
    runs: NDArray[np.int32]  # each channel's surveys in a row
    first_share: float
    surveys: int = 0
    needed: int = 1
    dead: float = 0.0
    all_since: Moment | None = None  # in the present streak


class Units:
    """One phase's."""

    def __init__(self, book: Casebook, streaks: Streaks, thresholds: Thresholds) -> None:
        self._book, self._streaks, self._limits = book, streaks, thresholds
        self._silences: dict[str, _Silence] = {}
        self.blocks: dict[str, bool] = {}  # by entry: whether one of these stops the gradient

    def count_dead(self, layer: Layer) -> float:
        """The share of its channels that have been silent for the last few surveys."""
        if (silent := layer.silent) is None:
            return math.nan
        silence = self._silences.get(layer.name)
        if silence is None or silence.runs.shape != silent.shape:
            runs = np.zeros(silent.shape, np.int32)
            silence = self._silences[layer.name] = _Silence(runs, layer.silent_share)
        silence.runs += 1
        silence.runs *= silent
        silence.surveys += 1
        values = math.prod(layer.signs.shape) // silent.size
        silence.needed = math.ceil(max(self._limits.patience, _LEAST_VALUES / values))
        dead = np.count_nonzero(silence.runs >= min(silence.needed, silence.surveys))
        silence.dead = dead / silent.size
        return silence.dead

    def judge(self, visit: Visit, *, is_fading: bool, only_collapse: bool) -> None:
        """`is_fading`: the gradient vanishes with depth, and the signal with it."""
        layers, limits = visit.layers, self._limits
        silent = [n for n, each in enumerate(layers) if each.silent_share >= limits.dead_units]
        shares = {n: _saturation(e) for n, e in enumerate(layers) if e.response in _LINEAR_PARTS}
        flat = {n: share for n, share in shares.items() if share >= limits.saturated}
        start = _start_of_collapse(visit, limits.collapsed)
        self.blocks[visit.moment.entry] = bool(silent or flat or start is not None)
        if start is not None:
            # A constant input kills and saturates what follows; and so the other way round.
            silent, flat = (
                [n for n in silent if n <= start],
                {n: share for n, share in flat.items() if n <= start},
            )
            if silent or flat or (is_fading and not _is_abrupt(visit, start)):
                start = None
        self._judge_collapse(visit, start)
        if not only_collapse:
            self._judge_deadness(visit, [layers[n] for n in silent])
            self._judge_saturation(visit, flat)

    def _judge_deadness(self, visit: Visit, silent: list[Layer]) -> None:
        moment, dead = visit.moment, []
        for layer in visit.layers:
            if layer.silent is None:
                continue
            silence, key = self._silences[layer.name], (DEAD_UNITS, layer.name)
            if not any(layer is each for each in silent):
                self._streaks.ends(key)
                silence.all_since = None
                continue
            streak = self._streaks.holds(key, moment)
            if layer.silent_share == 1:
                silence.all_since = silence.all_since or moment
            if silence.surveys >= silence.needed and silence.dead >= self._limits.dead_units:
                dead.append(self._dead_case(layer, silence, streak, moment))
        if not dead:
            if not silent:
                self._book.end(DEAD_UNITS, moment)
            return
        dead = [each for each in dead if not self._book.is_muted(*each.key)] or dead
        # The first to die altogether, or else the first in the model.
        case = min(dead, key=lambda each: each.figures.get("all_silent_at_pass", math.inf))
        known = self._book.ongoing(DEAD_UNITS, moment)
        if known is None or (known.level == NOTE and case.level == WARNING):
            self._book.report(case)
        elif (
            "all_silent_at_pass" in case.figures
            and "all_silent_at_pass" not in known.figures
            and case.level == WARNING
        ):
            self._book.withdraw(known)
            self._book.report(case)

    def _dead_case(self, layer: Layer, silence: _Silence, streak: Streak, moment: Moment) -> Case:
        count, since, start = len(silence.runs), streak.since, silence.first_share
        figures: dict[str, Any] = {"dead": silence.dead, "channels": count, "at_first": start}
        message = f"{silence.dead:.0%} of its {count:,} channels have not fired"
        message += f" in {silence.needed} surveyed batches; {start:.0%} were silent in the first."
        if layer.is_followed_by_relu:
            message += " They are never positive, and a ReLU follows."
        if silence.all_since is not None:
            figures["all_silent_at_pass"] = silence.all_since.pass_index
            message += " In some batches none fired."
            if streak.surveys <= 2 * silence.needed:
                since = silence.all_since
        has_died = silence.dead >= start + _RISE or silence.all_since is not None
        level = WARNING if has_died and self._persists(streak) else NOTE
        advice = "Lower the learning rate or warm it up; or try LeakyReLU, or normalise before it."
        return Case(DEAD_UNITS, layer.name, since, moment, message, advice, figures, level)

    def _judge_saturation(self, visit: Visit, flat: dict[int, float]) -> None:
        moment, cases = visit.moment, []
        for position, layer in enumerate(visit.layers):
            if position not in flat:
                if layer.response in _LINEAR_PARTS:
                    self._streaks.ends((SATURATED, layer.name))
                continue
            streak = self._streaks.holds((SATURATED, layer.name), moment)
            if streak.surveys >= self._limits.patience:
                # A confident classifier ends in a saturated sigmoid.
                is_inner = any(each.has_weights for each in visit.layers[position + 1 :])
                case = Case(
                    SATURATED,
                    layer.name,
                    streak.since,
                    moment,
                    f"About {flat[position]:.0%} of its values are within 0.01 of its limits, "
                    "where it passes almost no gradient.",
                    "Scale down its input: normalise the data, or use smaller initial weights.",
                    {"saturated": flat[position]},
                    WARNING if is_inner and self._persists(streak) else NOTE,
                )
                cases.append(case)
        known = self._book.ongoing(SATURATED, moment)
        if not flat:
            self._book.end(SATURATED, moment)
        elif cases and (known is None or known.level == NOTE):
            self._book.report(min(cases, key=lambda case: case.level != WARNING))

    def _judge_collapse(self, visit: Visit, start: int | None) -> None:
        moment, key = visit.moment, (COLLAPSED, visit.moment.entry)
        if start is None:
            self._streaks.ends(key)
            self._book.end(COLLAPSED, moment)
            return
        layer = visit.layers[start]
        spread = variety(layer.signs) or 0.0
        streak = self._streaks.holds(key, moment, spread)
        if self._persists(streak) and self._book.ongoing(COLLAPSED, moment) is None:
            is_zero = layer.signs.figures.zeros == math.prod(layer.signs.shape)
            what = "all zeros" if is_zero else "the same for every sample"
            message = f"Its output is {what}, and from here to the model's output no sample"
            message += f" differs from another, after {streak.updates} updates."
            advice = "Look at its weights: all zeros, or all alike, never come apart."
            figures = {"variety": spread, "updates": streak.updates}
            case = Case(COLLAPSED, layer.name, streak.since, moment, message, advice, figures)
            self._book.report(case)

    def _persists(self, streak: Streak) -> bool:
        return streak.updates >= max(self._limits.patience - 1, 1)


def _saturation(layer: Layer) -> float:
    assert layer.response is not None
    start, stop = layer.ordered.searchsorted(_LINEAR_PARTS[layer.response])
    return float(1 - (stop - start) / len(layer.ordered)) if len(layer.ordered) else 0.0


def _start_of_collapse(visit: Visit, limit: float) -> int | None:
    """Only if it reaches the output: a position embedding is rightly the same for all."""
    layers, start = visit.layers, None
    # The entry's first tensor is its output. Any after that may be a cache or a constant.
    names = [each.name for each in layers]
    end = names.index(visit.moment.entry) if visit.moment.entry in names else len(layers) - 1
    for position in range(end, -1, -1):
        if (spread := variety(layers[position].signs)) is not None:
            if spread > limit:
                break
            start = position
    if start is None or visit.input is None or (variety(visit.input) or 0) < _VARIED:
        return None
    is_learnt = any(each.has_weights for each in layers[start:])
    return start if is_learnt else None


def _is_abrupt(visit: Visit, start: int) -> bool:
    before = (variety(each.signs) for each in reversed(visit.layers[:start]))
    return next((each for each in before if each is not None), 1.0) > _VARIED
