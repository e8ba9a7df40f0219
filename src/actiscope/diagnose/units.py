"""This module finds layers that are dead, saturated, or give the same output for every sample.

A rectifier is a ReLU, GELU or SiLU. A channel is silent in a pass if its rectifier gives about zero
for all of it, and dead if it stays silent. A layer whose output is the same for every sample has
collapsed.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.core import rows
from actiscope.core.findings import COLLAPSED, DEAD_UNITS, NOTE, SATURATED, WARNING
from actiscope.core.names import PassInfo
from actiscope.diagnose.measurements import ForwardStats, LayerStats, variety
from actiscope.diagnose.thresholds import Streak, Streaks, Thresholds
from actiscope.run.findings import Diagnosis, FindingLog
from actiscope.run.taps import Activation, Tap

_LEAST_VALUES = 64  # that a channel must have been silent for, however small the batches
_RISE = 0.2  # the growth in dead channels for a warning; a layer may be trained to be sparse
_VARIED = 1e-2

# A rectifier is silent where its output is from -0.001 to 0, and so its input below these.
_FLAT_TAIL = 1e-3
_SILENT_INPUTS = {Activation.RELU: 0.0, Activation.GELU: -3.5, Activation.SILU: -9.2}
# Outside these, a sigmoid or tanh is within 0.01 of its limits.
_LINEAR_OUTPUTS = {Activation.SIGMOID: (0.01, 0.99), Activation.TANH: (-0.99, 0.99)}
_LINEAR_INPUTS = {Activation.SIGMOID: (-4.595, 4.595), Activation.TANH: (-2.647, 2.647)}


@dataclass(slots=True)
class _Silence:
    """Tracks the silent channels of one layer that is a rectifier or feeds one."""

    runs: NDArray[np.int32]  # for each channel, the sampled passes in a row that it was silent in
    first_share: float
    share: float = 0.0  # of its channels, in the latest sampled pass
    dead: float = 0.0
    sampled: int = 0
    needed: int = 1
    all_run: int = 0  # passes in a row, sampled or not, in which no channel fired
    all_since: PassInfo | None = None  # the first such pass of the present streak


class UnitRules:
    """Detects dead, saturated and collapsed layers, in one phase.

    Channels are seen only on sampled passes. A layer that is wholly silent shows in its extremes,
    and so on every pass.
    """

    def __init__(self, log: FindingLog, streaks: Streaks, thresholds: Thresholds) -> None:
        self._log, self._streaks, self._limits = log, streaks, thresholds
        self._followed_by: dict[str, Activation] = {}
        self._silences: dict[str, _Silence] = {}
        self._ranges: dict[str, tuple[object, list[tuple[int, float, float]]]] = {}  # by entry
        self._quiet: dict[str, set[str]] = {}  # by entry, the layers that were wholly silent last
        self._flat: set[str] = set()  # the taps that are saturated
        self._collapsed: set[str] = set()  # entries
        self._blocked: dict[str, bool] = {}

    def is_blocked(self, entry: str) -> bool:
        """Whether a dead, saturated or collapsed layer explains any lack of gradient."""
        return self._blocked.get(entry, False)

    def count_dead(
        self, stats: ForwardStats, layers: Mapping[int, LayerStats]
    ) -> dict[int, tuple[float, float]]:
        """Return the shares of silent and of dead channels, for the rectifiers among `layers`."""
        if not stats.followed_by.items() <= self._followed_by.items():
            self._followed_by |= stats.followed_by
            self._ranges = {}
        shares: dict[int, tuple[float, float]] = {}
        for position, layer in layers.items():
            if layer.channels is None or (bounds := self._silent_range(layer.tap)) is None:
                continue
            silent = (layer.channels.lows >= bounds[0]) & (layer.channels.highs <= bounds[1])
            share, silence = np.count_nonzero(silent) / silent.size, self._silences.get(layer.name)
            if silence is None or silence.runs.shape != silent.shape:
                silence = _Silence(np.zeros(silent.shape, np.int32), share)
                self._silences[layer.name], self._ranges = silence, {}
            silence.runs = (silence.runs + 1) * silent
            silence.sampled, silence.share = silence.sampled + 1, share
            values = math.prod(layer.shape) // silent.size
            silence.needed = math.ceil(max(self._limits.patience, _LEAST_VALUES / values))
            dead = np.count_nonzero(silence.runs >= min(silence.needed, silence.sampled))
            # A wholly silent layer is seen on every pass, so it need not wait for more samples.
            is_all = share == 1 and silence.all_run >= silence.needed
            silence.dead = 1.0 if is_all else dead / silent.size
            shares[position] = share, silence.dead
        return shares

    def judge(
        self,
        stats: ForwardStats,
        layers: Mapping[int, LayerStats],
        *,
        is_vanishing: bool,
        only_collapse: bool,
    ) -> None:
        """Judge one pass, of which `layers` were sampled.

        `is_vanishing` says that the gradient vanishes with depth, and the signal with it.
        """
        entry, limits = stats.pass_info.entry, self._limits
        was_quiet, quiet = self._quiet.get(entry), self._wholly_silent(stats, layers)
        if not (layers or quiet or was_quiet):
            return
        self._quiet[entry] = quiet
        silent, silences = [], self._silences
        for position, _, _ in self._rectifiers(stats):
            silence = silences[name := stats.taps[position].name]
            silence.all_run = silence.all_run + 1 if name in quiet else 0
            if silence.all_run or silence.share >= limits.dead_units:
                silent.append(position)
        shares = {n: share for n, e in layers.items() if (share := self._saturation(e)) is not None}
        flat = {n: share for n, share in shares.items() if share >= limits.saturated}
        start = None
        if can_tell := _reaches_the_output(stats, layers):
            start = _start_of_collapse(stats, layers, limits.collapsed)
            (self._collapsed.discard if start is None else self._collapsed.add)(entry)
        elif entry in self._collapsed and self._log.ongoing(DEAD_UNITS, stats.pass_info) is None:
            return  # only a sampled pass can tell whether what is silent is a cause or an effect
        self._flat -= {layers[n].name for n in shares}
        self._flat |= {layers[n].name for n in flat}
        is_flat = bool(self._flat) and any(tap.name in self._flat for tap in stats.taps)
        self._blocked[entry] = bool(silent) or is_flat or entry in self._collapsed
        if start is not None:
            # A collapse makes later layers dead or saturated, and the reverse. Blame the first.
            silent = [n for n in silent if n <= start]
            flat = {n: share for n, share in flat.items() if n <= start}
            if silent or flat or (is_vanishing and not _is_abrupt(layers, start)):
                start = None
                self._collapsed.discard(entry)
        if can_tell:
            self._judge_collapse(stats.pass_info, None if start is None else layers[start])
        if not only_collapse:
            self._judge_deadness(stats, set(silent))
            self._judge_saturation(stats, shares, flat)

    def _silent_range(self, tap: Tap) -> tuple[float, float] | None:
        if tap.activation in _SILENT_INPUTS:
            return -_FLAT_TAIL, 0.0
        if (function := self._followed_by.get(tap.name)) and function in _SILENT_INPUTS:
            return -math.inf, _SILENT_INPUTS[function]
        return None

    def _rectifiers(self, stats: ForwardStats) -> list[tuple[int, float, float]]:
        """Return each rectifier's position, with the range of values in which it is silent."""
        known = self._ranges.get(stats.pass_info.entry)
        if known is None or known[0] != stats.taps:
            found = [
                (position, *bounds)
                for position, tap in enumerate(stats.taps)
                if tap.name in self._silences and (bounds := self._silent_range(tap))
            ]
            known = self._ranges[stats.pass_info.entry] = stats.taps, found
        return known[1]

    def _wholly_silent(self, stats: ForwardStats, layers: Mapping[int, LayerStats]) -> set[str]:
        at, quiet = stats.rows.item, set()
        for position, low, high in self._rectifiers(stats):
            name = stats.taps[position].name
            if position in layers:  # which leaves padding out
                if self._silences[name].share == 1:
                    quiet.add(name)
            elif at(position, rows.MAX) <= high and at(position, rows.MIN) >= low:
                quiet.add(name)
        return quiet

    def _judge_deadness(self, stats: ForwardStats, silent: set[int]) -> None:
        now, known = stats.pass_info, self._log.ongoing(DEAD_UNITS, stats.pass_info)
        dead = []
        for position, _, _ in self._rectifiers(stats):
            name = stats.taps[position].name
            silence, key = self._silences[name], (DEAD_UNITS, name)
            if position not in silent:
                self._streaks.ends(key)
                silence.all_since = None
                if known is not None and known.tap == name:
                    self._log.end(DEAD_UNITS, now)
                    known = None
                continue
            streak = self._streaks.holds(key, now)
            if silence.all_run:
                silence.all_since = silence.all_since or now
            is_dead = silence.sampled >= silence.needed and silence.dead >= self._limits.dead_units
            if is_dead or silence.all_run >= silence.needed:
                dead.append((name, silence, streak))
        self._log.set_true_at(DEAD_UNITS, now, (name for name, _, _ in dead))
        # Nothing could replace a warning about a layer that has fallen wholly silent.
        if not dead or (known and known.level == WARNING and "all_silent_at_pass" in known.figures):
            return
        found = [self._dead_layer(*each, now) for each in dead]
        found = [each for each in found if not self._log.is_muted(*each.key)] or found
        # The first to die altogether, or else the first in the model.
        new = min(found, key=lambda each: each.figures.get("all_silent_at_pass", math.inf))
        if known is None or (known.level == NOTE and new.level == WARNING):
            self._log.report(new)
        elif "all_silent_at_pass" in new.figures and new.level == WARNING:
            self._log.withdraw(known)
            self._log.report(new)

    def _dead_layer(self, name: str, silence: _Silence, streak: Streak, now: PassInfo) -> Diagnosis:
        count, since, start = len(silence.runs), streak.since, silence.first_share
        is_all = silence.all_run >= silence.needed
        dead = 1.0 if is_all else silence.dead
        figures: dict[str, Any] = {"dead": dead, "channels": count, "at_first": start}
        message = f"{dead:.0%} of this layer's {count:,} channels were inactive in every one of"
        message += f" {silence.needed} batches that were checked, compared with"
        message += f" {start:.0%} in the first batch."
        if function := self._followed_by.get(name):
            limit = _SILENT_INPUTS[function]
            below = f"above {limit}" if limit else "positive"
            message += f" They are never {below}, so the {function.value} that follows gives"
            message += " about zero."
        if silence.all_since is not None:
            figures["all_silent_at_pass"] = silence.all_since.pass_index
            message += "" if is_all else " In some batches, no channel was active."
            if streak.passes <= 2 * silence.needed:
                since = silence.all_since
        has_died = dead >= start + _RISE or silence.all_since is not None
        level = WARNING if has_died and self._persists(streak) else NOTE
        advice = "Lower the learning rate, or use LeakyReLU."
        return Diagnosis(DEAD_UNITS, name, since, now, message, advice, figures, level)

    def _saturation(self, layer: LayerStats) -> float | None:
        """Return the fraction of values that saturate its sigmoid or tanh, if it has one."""
        own, function = layer.tap.activation, self._followed_by.get(layer.name)
        bounds = (own and _LINEAR_OUTPUTS.get(own)) or (function and _LINEAR_INPUTS.get(function))
        if not bounds:
            return None
        start, stop = layer.ordered.searchsorted(bounds)
        return float(1 - (stop - start) / len(layer.ordered)) if len(layer.ordered) else 0.0

    def _judge_saturation(
        self, stats: ForwardStats, shares: Mapping[int, float], flat: Mapping[int, float]
    ) -> None:
        now, found = stats.pass_info, []
        known = self._log.ongoing(SATURATED, now)
        for position in shares:
            tap = stats.taps[position]
            if position not in flat:
                self._streaks.ends((SATURATED, tap.name))
                if known is not None and known.tap == tap.name:
                    self._log.end(SATURATED, now)
                    known = None
                continue
            streak = self._streaks.holds((SATURATED, tap.name), now)
            if streak.passes >= self._limits.patience:
                # A confident classifier ends in a saturated sigmoid.
                later = stats.taps[position + 1 :]
                is_inner = any(each.parameters and each.name != now.entry for each in later)
                message = f"About {flat[position]:.0%} of this layer's outputs"
                if tap.activation in _LINEAR_OUTPUTS:
                    message += " are within 0.01 of the function's limits,"
                else:
                    function = self._followed_by[tap.name].value
                    message += f" push the {function} that follows to within 0.01 of its limits,"
                message += " where it passes almost no gradient."
                advice = "Scale down its input: normalise the data, or use smaller"
                advice += " initial weights."
                level = WARNING if is_inner and self._persists(streak) else NOTE
                since, figures = streak.since, {"saturated": flat[position]}
                new = Diagnosis(SATURATED, tap.name, since, now, message, advice, figures, level)
                found.append(new)
        if shares:
            self._log.set_true_at(SATURATED, now, (each.tap for each in found))
        if found and (known is None or known.level == NOTE):
            self._log.report(min(found, key=lambda each: each.level != WARNING))

    def _judge_collapse(self, now: PassInfo, layer: LayerStats | None) -> None:
        key = (COLLAPSED, now.entry)
        if layer is None:
            self._streaks.ends(key)
            self._log.end(COLLAPSED, now)
            return
        spread = _variety(layer) or 0.0
        streak = self._streaks.holds(key, now, spread)
        if self._persists(streak) and self._log.ongoing(COLLAPSED, now) is None:
            is_zero = layer.figures.zeros == math.prod(layer.shape)
            what = "all zeros" if is_zero else "the same for every sample"
            message = f"After {streak.updates} updates, this layer's output is still {what}. From"
            message += " here to the model's output, no sample differs from another."
            advice = "Initialise the layer's weights at random. Weights that start all zero or"
            advice += " all equal get the same gradient, and stay equal."
            since, figures = streak.since, {"variety": spread, "updates": streak.updates}
            self._log.report(Diagnosis(COLLAPSED, layer.name, since, now, message, advice, figures))

    def _persists(self, streak: Streak) -> bool:
        return streak.updates >= max(self._limits.patience - 1, 1)


def _variety(layer: LayerStats) -> float | None:
    return variety(layer.details.values) if layer.details else None


def _reaches_the_output(stats: ForwardStats, layers: Mapping[int, LayerStats]) -> bool:
    """Whether the last layers were sampled. A very large model is sampled a part at a time."""
    return bool(layers) and not layers.keys().isdisjoint([max(stats.output_position - 1, 0)])


def _start_of_collapse(
    stats: ForwardStats, layers: Mapping[int, LayerStats], limit: float
) -> int | None:
    """Return the position of the layer from which all samples give the same output, or None.

    A collapse counts only if it reaches the model's output, since a position embedding is rightly
    the same for every sample.
    """
    start, end = None, stats.output_position
    for position in sorted((each for each in layers if each <= end), reverse=True):
        if (spread := _variety(layers[position])) is not None:
            if spread > limit:
                break
            start = position
    if start is None or stats.input_values is None or (variety(stats.input_values) or 0) < _VARIED:
        return None
    return start if any(tap.parameters for tap in stats.taps[start:]) else None


def _is_abrupt(layers: Mapping[int, LayerStats], start: int) -> bool:
    before = (_variety(layers[each]) for each in sorted(layers, reverse=True) if each < start)
    return next((each for each in before if each is not None), 1.0) > _VARIED
