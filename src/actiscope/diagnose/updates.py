"""This module finds parameters that have gradients and still do not learn, and says why.

It works from sampled steps, for which the gradients are known both as backward left them and as
the optimizer found them, and so is what the update did to each parameter.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from actiscope.core import findings as kinds
from actiscope.core import rows
from actiscope.core.findings import NOTE, WARNING
from actiscope.core.names import OUTPUT, WEIGHT, PassInfo, gradient_of
from actiscope.diagnose.measurements import Parameter, ParameterStats, SampledUpdate, WeightChanges
from actiscope.diagnose.thresholds import Streaks, Thresholds
from actiscope.run.findings import Diagnosis, FindingLog

_SPACING = {"bfloat16": 2**-7, "float16": 2**-10}  # between neighbouring values, relative to them
_FLOAT16_LEAST = 3e-8  # anything less rounds to zero
_UNCHANGED = 0.9
_TINY, _SLOW = 3e-6, 1e-4  # update ratios
_CLIPPED, _STEADY = 0.01, 1.25  # a share of the norm; how much a clipped norm may vary
_WIPED, _WIPED_SHARE = 0.25, 0.25  # of a weight's first size; of the weights
_LASTING = 16  # updates
_OTHER_OPTIMIZERS = 40  # updates for which another optimizer may yet take its first step


class _Gradients(NamedTuple):
    """Holds the sizes of one step's gradients."""

    pass_info: PassInfo
    rms: dict[Parameter, float]
    squares: dict[Parameter, float]  # each one's squared norm
    is_scaled: bool


class _Problem(NamedTuple):
    """A problem is what one rule sees in one update. It is a finding once it has lasted."""

    parameter: Parameter | None  # None for the whole model
    message: str
    advice: str
    figures: dict[str, Any]
    level: str = WARNING
    updates: int | None = None  # that it must outlast, if not `patience`
    tensor: str | None = None


class UpdateRules:
    """Judges what the optimizers do to the parameters, in one phase."""

    def __init__(
        self, log: FindingLog, streaks: Streaks, thresholds: Thresholds, weights: WeightChanges
    ) -> None:
        self._log, self._streaks, self._limits = log, streaks, thresholds
        self._weights = weights
        self.held: set[Parameter] = set()  # by any optimizer
        # By entry: the latest sampled gradients at the end of backward, and at the update.
        self._after_backward: dict[str, _Gradients] = {}
        self._at_update: dict[str, _Gradients] = {}
        # By entry and optimizer.
        self._peak_rates: dict[object, float] = {}
        self._clipped_norms: dict[object, float] = {}
        self._has_moved: set[object] = set()
        self._reported: set[tuple[str, object]] = set()  # each ongoing finding's kind and key

    def note_gradients(self, stats: ParameterStats, *, is_at_update: bool) -> None:
        """Take in a sampled step's gradients, which must be finite."""
        rms = rows.rms_of(stats.rows) / (stats.scale or 1)
        squares = rms**2 * stats.rows[:, rows.COUNT]
        found = _Gradients(
            stats.pass_info,
            rms=dict(zip(stats.parameters, rms.tolist(), strict=True)),
            squares=dict(zip(stats.parameters, squares.tolist(), strict=True)),
            is_scaled=stats.scale is not None,
        )
        (self._at_update if is_at_update else self._after_backward)[stats.pass_info.entry] = found

    def judge(self, update: SampledUpdate, last_layer: str | None, *, has_fallen: bool) -> None:
        """Judge one update. `has_fallen` says that the loss is well below where it began."""
        self.held.update(update.held)
        if not update.held:
            return
        now, key = update.pass_info, (update.pass_info.entry, next(iter(update.held)))
        self._follow(kinds.ALL_FROZEN, key, _all_frozen(update), now)
        if not update.parameters:
            return
        # A warm-up or a decay makes small updates on purpose, so rates are judged near their peak.
        peak = self._peak_rates.get(key, math.inf if update.lr > 0 else 0)
        self._peak_rates[key] = update.lr if peak == math.inf else max(peak, update.lr)
        is_steady = update.lr > 0 and (peak == math.inf or peak / 2 <= update.lr <= peak)
        empty = _Gradients(now, {}, {}, False)
        before, after = (e.get(now.entry, empty) for e in (self._after_backward, self._at_update))
        if after.pass_info.pass_index != now.pass_index:  # they were not finite
            after = empty
        problems = {
            kinds.EPSILON: _epsilon(update),
            kinds.BAD_STATE: None if after is empty else _bad_state(update),
            kinds.DISCARDED: None if after is empty else _discarded(update, before, after),
            kinds.NOT_IN_OPTIMIZER: self._not_in_optimizer(update, before, last_layer),
            kinds.WEIGHT_DECAY: None if has_fallen else self._decay(update, after),
        }
        if is_steady:
            problems[kinds.ROUNDED] = _rounded(update, after)
            problems[kinds.CLIPPED] = self._clipping(key, update, before, after)
            problems[kinds.SMALL_UPDATES] = self._tiny(key, update, after, has_fallen)
        else:
            for kind in (kinds.ROUNDED, kinds.CLIPPED, kinds.SMALL_UPDATES):
                self._streaks.ends((kind, key))
        for kind, problem in problems.items():
            self._follow(kind, key, problem, now)

    def _follow(self, kind: str, key: object, problem: _Problem | None, now: PassInfo) -> None:
        """Report a problem once it has lasted, and end its finding when it has gone."""
        if problem is None:
            self._streaks.ends((kind, key))
            if (kind, key) in self._reported:
                self._reported.discard((kind, key))
                is_refuted = kind == kinds.NOT_IN_OPTIMIZER
                (self._log.retract if is_refuted else self._log.end)(kind, now)
            return
        streak = self._streaks.holds((kind, key), now)
        needed = self._limits.patience - 1 if problem.updates is None else problem.updates
        if streak.updates >= needed and streak.passes > min(needed, 1):
            parameter, message, advice, figures, level, _, tensor = problem
            tap, name = parameter or (streak.since.model, OUTPUT)
            found = Diagnosis(kind, tap, streak.since, now, message, advice, figures, level)
            self._log.set(kind, now, found.showing(tensor or name))
            self._reported.add((kind, key))

    def _not_in_optimizer(
        self, update: SampledUpdate, before: _Gradients, last: str | None
    ) -> _Problem | None:
        unchanged = self._weights.first_sizes.keys() - self._weights.changed - self.held
        if not (
            left_out := [each for each, rms in before.rms.items() if rms and each in unchanged]
        ):
            return None
        name, layers = left_out[0][1], list(dict.fromkeys(tap for tap, _ in left_out))
        message = f"This layer's {name} gets gradients but never changes: no optimizer has it."
        message += _and_others(layers)
        # A backbone is often left out on purpose. A new head is left out by mistake.
        is_head = last in layers and 2 * len(left_out) <= len(before.rms)
        if update.foreign:
            message += f" The optimizer also holds {update.foreign} parameters that are not in the"
            message += " model, as when a layer has been replaced."
        advice = "Create the optimizer from model.parameters(), after the model is complete."
        if not (is_head or update.foreign):
            advice += " If the layer is meant to be frozen, call requires_grad_(False) on it."
        figures = {"parameters": [".".join(each) for each in left_out]}
        level = WARNING if is_head or update.foreign else NOTE
        updates = _LASTING if update.foreign else _OTHER_OPTIMIZERS
        return _Problem(left_out[0], message, advice, figures, level, updates, gradient_of(name))

    def _decay(self, update: SampledUpdate, gradients: _Gradients) -> _Problem | None:
        weights = {p: e for p, e in update.parameters.items() if e.is_matrix or p[1] == WEIGHT}
        wiped = []
        for parameter, each in weights.items():
            first = self._weights.first_sizes.get(parameter, 0)
            # Decay wins where it is stronger than the gradient, which Adam scales to about 1.
            is_normalised = each.is_decay_decoupled and each.eps is not None
            push = 0.1 if is_normalised else 3 * gradients.rms.get(parameter, math.inf)
            if each.size < _WIPED * first and each.weight_decay * first > push:
                wiped.append(parameter)
        if not wiped or len(wiped) < _WIPED_SHARE * len(weights):
            return None
        first, each = self._weights.first_sizes[wiped[0]], weights[wiped[0]]
        message = f"With weight_decay={each.weight_decay:g}, this layer's {wiped[0][1]} has shrunk"
        message += f" from an RMS of {first:.2g} to {each.size:.2g}. This affects {len(wiped)} of"
        message += f" {len(weights)} weights."
        advice = "Lower weight_decay."
        if each.eps is not None and not each.is_decay_decoupled:
            advice = (
                f"Use AdamW, or lower weight_decay: {update.optimizer} adds it to the gradient."
            )
        figures = {"weight_decay": each.weight_decay, "rms": each.size, "at_first": first}
        return _Problem(wiped[0], message, advice, figures, updates=1)

    def _clipping(
        self, key: object, update: SampledUpdate, before: _Gradients, after: _Gradients
    ) -> _Problem | None:
        if before.pass_info.step != after.pass_info.step or not after.squares:
            return None
        given = math.sqrt(sum(before.squares.get(each, 0) for each in after.squares))
        left = math.sqrt(sum(after.squares.values()))
        # A constant norm tells clipping from dividing by the number of tokens or batches.
        earlier, self._clipped_norms[key] = self._clipped_norms.get(key, left), left
        if not (0 < left < _CLIPPED * given and earlier / _STEADY < left < earlier * _STEADY):
            return None
        is_slow = max(update.ratios_of_matrices(), default=1) < _SLOW
        if not (is_slow or (before.is_scaled and left < _CLIPPED**2 * given)):
            return None  # Adam undoes the scaling
        message = f"The gradients have a norm of {given:.2g} after backward, and only {left:.2g} at"
        message += " the update: clipping has reduced them to almost nothing."
        advice = "Raise max_norm in clip_grad_norm_, or remove the clipping."
        if before.is_scaled:
            advice = "Call scaler.unscale_(optimizer) before clipping."
        return _Problem(None, message, advice, {"norm": given, "clipped_norm": left})

    def _tiny(
        self, key: object, update: SampledUpdate, gradients: _Gradients, has_fallen: bool
    ) -> _Problem | None:
        most = max(update.ratios_of_matrices(), default=math.inf)
        if most >= _TINY or has_fallen:
            self._has_moved.add(key)
        if key in self._has_moved or not any(gradients.rms.values()):
            return None
        message = f"With lr {update.lr:.3g}, an update changes no weight matrix by more than"
        message += f" {most:.1g} of its size. About 0.001 of its size is typical."
        figures = {"lr": update.lr, "update_ratio": most}
        return _Problem(None, message, "Raise the learning rate.", figures, updates=_LASTING)


def _and_others(layers: Sequence[str]) -> str:
    return f" This affects {len(layers)} layers, up to {layers[-1]}." if layers[1:] else ""


def _all_frozen(update: SampledUpdate) -> _Problem | None:
    if update.has_trainable:
        return None
    message = "The optimizer is stepping, but every parameter of the model has requires_grad=False."
    advice = "Call requires_grad_(True) on the parameters that should train. If you load a PEFT"
    advice += " adapter, pass is_trainable=True."
    return _Problem(None, message, advice, {})


def _epsilon(update: SampledUpdate) -> _Problem | None:
    for parameter, each in update.parameters.items() if update.is_stock else ():
        if each.dtype == "float16" and each.eps is not None and each.eps < _FLOAT16_LEAST:
            message = f"This layer's {parameter[1]} is float16, in which {update.optimizer}'s"
            message += f" eps={each.eps:g} rounds to zero, so a tiny gradient gives 0 / 0."
            advice = "Keep the weights in float32 and use torch.autocast, or pass eps=1e-4."
            return _Problem(parameter, message, advice, {"eps": each.eps}, updates=0)
    return None


def _bad_state(update: SampledUpdate) -> _Problem | None:
    if not (bad := [name for name, each in update.parameters.items() if each.has_bad_state]):
        return None
    message = f"{update.optimizer}'s exp_avg_sq for this layer's {bad[0][1]} is not finite, though"
    message += " the gradient is. The affected weights cannot train any more."
    message += _and_others(list(dict.fromkeys(tap for tap, _ in bad)))
    advice = "Make a new optimizer, and clip the gradients so that their squares cannot overflow."
    return _Problem(bad[0], message, advice, {"parameters": list(map(".".join, bad))}, updates=1)


def _discarded(update: SampledUpdate, before: _Gradients, after: _Gradients) -> _Problem | None:
    is_recent = before.pass_info.step >= update.pass_info.step - 1
    if any(after.rms.values()) or not (is_recent and any(map(before.rms.get, update.held))):
        return None
    message = "backward() computes gradients, but none are left when optimizer.step() is called."
    advice = "Call zero_grad(), then backward(), then step(), in that order."
    return _Problem(None, message, advice, {})


def _rounded(update: SampledUpdate, gradients: _Gradients) -> _Problem | None:
    stuck = []
    for parameter, each in update.parameters.items() if update.is_stock else ():
        if each.dtype in _SPACING and each.unchanged >= _UNCHANGED:
            gradient = gradients.rms.get(parameter, 0)
            step = each.lr * (gradient if each.eps is None else 1)
            if gradient and step < each.size * _SPACING[each.dtype] / 2:
                stuck.append(parameter)
    if not stuck:
        return None
    matrices = [name for name, each in update.parameters.items() if each.is_matrix]
    is_most = 2 * len(set(stuck).intersection(matrices)) >= len(matrices)
    worst = max(stuck, key=lambda name: update.parameters[name].size)  # which rounds the most
    each, layers = update.parameters[worst], {tap for tap, _ in stuck}
    message = f"An update leaves {each.unchanged:.0%} of this layer's {worst[1]} unchanged: at lr"
    message += f" {each.lr:.3g}, the change is too small for {each.dtype} and rounds to nothing."
    message += f" This affects {len(layers)} layers." if len(layers) > 1 else ""
    advice = "Keep the weights in float32, and use torch.autocast for the forward pass."
    figures = {"unchanged": each.unchanged, "parameters": list(map(".".join, stuck))}
    return _Problem(worst, message, advice, figures, WARNING if is_most else NOTE)
