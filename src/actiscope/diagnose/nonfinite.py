"""This module traces a NaN or Inf to the batch, a layer, the loss, backward or the update."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from actiscope.core import rows
from actiscope.core.findings import EXPLODING, NONFINITE, Batch, tap_text
from actiscope.core.names import GRAD, INPUT_GRAD, OUTPUT, UNSEEN_PASS, PassInfo, gradient_of
from actiscope.core.rows import Floats
from actiscope.core.text import listed
from actiscope.diagnose.measurements import (
    FailureContext,
    ForwardStats,
    Location,
    Loss,
    OutputGradients,
    Parameter,
    ParameterOrder,
    ParameterStats,
)
from actiscope.run.findings import Diagnosis, FindingLog

_GUARD = "To find the exact layer, run again with watch(model, guard=True)."
_UNMEASURED = "To find the layer, run again with guard=True, or without every= and budget=."
_HIDDEN = "Under torch.compile, run again with compiled=True to find the layer."
_FLOAT16 = "The values overflowed float16. Use bfloat16, or run this layer in float32."
_DERIVATIVE = (
    "Look there for an operation with an infinite derivative, such as sqrt, log or a norm at 0."
)
_OTHER_RANKS = (
    "Ranks share their gradients, so first watch every rank, and see whether one has NaN or Inf in"
    " its batch, outputs or loss. If none has, look in these layers for an infinite derivative,"
    " such as that of sqrt at 0."
)
_LEAST_SCALE = 1.0  # once a GradScaler's scale is this low, scaling is not the cause of an Inf
_MOST_NAMED = 4


class ModulePosition(NamedTuple):
    """A module's position in the model's tree, and whether it is one of torch's own layers."""

    parent: str | None
    depth: int
    is_stock: bool  # one of torch's own layers, whose derivative is finite wherever it is


class NonFiniteRules:
    """Detects NaN and Inf, in all phases, and reports where they began.

    A NaN spreads, from an output to the loss, the gradients and the weights. So once training has
    met one, whatever follows belongs to the same incident, until a step's gradients are finite.
    Each method returns what it found, even if that is not new, since a breakpoint needs it.
    """

    def __init__(
        self,
        log: FindingLog,
        position_of: Callable[[str], ModulePosition],
        job_size: Callable[[], int],
    ) -> None:
        self._log, self._position_of, self._job_size = log, position_of, job_size
        self._masks: set[str] = set()  # taps whose -Inf has done no harm
        self._cause: Diagnosis | None = None  # a finding whose NaN may still be in the gradients
        self._step_is_clean = True
        self._bad_weights: set[Parameter] = set()
        self._has_skipped = False  # whether any pass since the last fully measured one was not
        self._next_pass = 0
        self._may_overflow = False  # under a GradScaler, which will skip the step
        self._backward_was_clean = False
        # Whether an output's gradient has failed and no parameter's has, as when a ReLU drops it.
        self._is_contained = False

    def start_afresh(self) -> None:
        """Forget the current incident, because the step that it arose in was abandoned."""
        self._cause = None

    def count_pass(self, index: int) -> None:
        """Note each pass that arrives, since a gap means that some were dropped."""
        self._has_skipped |= index > self._next_pass
        self._next_pass = max(self._next_pass, index + 1)

    def forward(self, stats: ForwardStats, *, is_finite: bool) -> Diagnosis | None:
        now, had_skipped = stats.pass_info, self._has_skipped
        if stats.trains:
            self._has_skipped = not stats.has_all_layers
        first = None if is_finite else self._first_failure(stats)
        if first is None:
            self._recover(now, "forward")
            return None
        found = self._diagnose_forward(stats, first, had_skipped=had_skipped)
        known = self._log.ongoing(NONFINITE, now)
        is_inherited = found.figures["origin"] != "layer" or not found.figures["inputs_finite"]
        if known is None and not (is_inherited and self._cause):
            known = self._log.report_incident(found)
        elif known is None and stats.trains and self._cause:
            self._log.report(self._cause)
        if stats.trains:
            self._cause, self._step_is_clean = known or self._cause, False
        return found

    def loss(self, loss: Loss, batch: Batch | None) -> Diagnosis | None:
        self._may_overflow, self._backward_was_clean = (loss.scale or 0) > _LEAST_SCALE, False
        if math.isfinite(loss.value):
            return None
        has_seen_outputs = not loss.pass_info.entry.startswith(UNSEEN_PASS)
        value = "NaN" if math.isnan(loss.value) else "Inf" if loss.value > 0 else "-Inf"
        figures = _figures("loss", "backward", value) | {"inputs_finite": has_seen_outputs or None}
        message = f"The loss is {value}, though the model's output was finite."
        advice = "Look at the targets, and at any division, log or root in the loss."
        if not has_seen_outputs:
            message, advice = f"The loss is {value}. No output could be checked.", _HIDDEN
        now = loss.pass_info
        advice = self._after_explosion(now, advice, figures)
        found = Diagnosis(NONFINITE, now.model, now, now, message, advice, figures, batch=batch)
        return self._in_training(found)

    def output_gradients(self, stats: OutputGradients) -> Diagnosis | None:
        failed = np.flatnonzero(rows.has_nonfinite(stats.rows))
        if not stats.has_all_layers or (stats.scale or 0) > _LEAST_SCALE:
            return None
        self._is_contained = bool(len(failed))
        if not len(failed):
            return None
        return self._in_training(self._cause or self._diagnose_backward(stats, int(failed[0])))

    def gradients(
        self, stats: ParameterStats, order: ParameterOrder | None, *, is_at_update: bool
    ) -> Diagnosis | None:
        """Check the parameters' gradients, at the end of backward or as the update finds them.

        `order` is None if they are all finite.
        """
        if order is None:
            self.finite_gradients(stats.pass_info)
            return None
        was_clean, self._backward_was_clean = self._backward_was_clean, False
        self._is_contained = False
        if self._may_overflow:
            return None
        is_late = is_at_update and was_clean
        return self._in_training(
            self._cause or self._diagnose_gradients(stats, order, is_late=is_late)
        )

    def finite_gradients(self, now: PassInfo) -> None:
        self._backward_was_clean, self._cause = True, None
        self._recover(now, "backward")

    def weights(self, stats: ParameterStats, *, is_update: bool) -> Diagnosis | None:
        """Check the weights as an update has left them, or as a sampled pass has found them."""
        failed = np.flatnonzero(rows.has_nonfinite(stats.rows)).tolist()
        if not (failed or self._bad_weights):
            return None
        new = [each for each in failed if stats.parameters[each] not in self._bad_weights]
        self._bad_weights.difference_update(stats.parameters)
        self._bad_weights.update(stats.parameters[each] for each in failed)
        if not failed:
            self._recover(stats.pass_info, "update")
        if not (self._bad_weights or is_update):  # a checkpoint has been loaded
            self._log.end(NONFINITE, self._cause.since if self._cause else stats.pass_info)
            self._cause = None
        if not (new and is_update and self._backward_was_clean) or self._cause:
            return None
        (tap, name), now = stats.parameters[new[0]], stats.pass_info
        figures = _figures("update", "update", stats.rows[new[0]]) | {"inputs_finite": True}
        message = f"After the update, this layer's {name} has {_amount(stats.rows[new[0]])},"
        message += " though every gradient was finite."
        message += f" This affects {len(new)} parameters." if len(new) > 1 else ""
        advice = "Look at the learning rate and the optimizer's state. In float16, Adam's default"
        advice += " eps rounds to 0."
        found = Diagnosis(NONFINITE, tap, now, now, message, advice, figures, tensor=name)
        return self._in_training(found)

    def step_ended(self) -> None:
        """End the incident if this step found nothing, even if no gradient was read."""
        if self._step_is_clean and self._cause is not None:
            self._recover(self._cause.since, "backward")
            self._cause = None
        self._step_is_clean = True

    def _in_training(self, found: Diagnosis) -> Diagnosis:
        """Report a failure as part of the current incident or as a new one; return its cause."""
        self._step_is_clean = False
        if self._cause is None:
            self._cause = self._log.ongoing(NONFINITE, found.since)
        if self._cause is None:
            self._cause = self._log.report_incident(found)
            return self._cause
        self._log.report(self._cause)
        return self._cause

    def _recover(self, now: PassInfo, direction: str) -> None:
        if not self._log.diagnoses or (direction == "backward" and self._is_contained):
            return
        known = self._log.ongoing(NONFINITE, now)
        if known is not None and known.figures["direction"] == direction:
            self._log.end(NONFINITE, now)

    def _first_failure(self, stats: ForwardStats) -> int | None:
        """Return the position of the first output that failed. -Inf alone is taken for a mask."""
        counts, taps = stats.rows[:, rows.NAN :], stats.taps
        nonfinite = np.flatnonzero(counts.any(axis=1)).tolist()
        nonfinite = [n for n in nonfinite if not self._log.is_muted(NONFINITE, taps[n].name)]
        first = next((each for each in nonfinite if counts[each, :2].any()), None)
        if first is None:
            self._masks.update(taps[each].name for each in nonfinite)
            return None
        context = stats.contexts.get(first, FailureContext())
        if context.inputs_finite and not context.has_minus_inf:
            return first
        # An earlier -Inf may be the cause, as when log(0) goes into a Linear.
        return next(n for n in nonfinite if n == first or taps[n].name not in self._masks)

    def _diagnose_forward(self, stats: ForwardStats, first: int, *, had_skipped: bool) -> Diagnosis:
        now, tap, row = stats.pass_info, stats.taps[first], stats.rows[first]
        name = tap.name
        inputs_finite, weight, location, _ = stats.contexts.get(first, FailureContext())
        known = (each for owner, each in sorted(self._bad_weights) if owner == tap.origin)
        weight = weight or (None if location and location.element else next(known, None))
        is_batch = stats.input_rows[:, rows.NAN : rows.NEGATIVE_INF].any()
        origin, message = "layer", f"The output has {_amount(row, location)}."
        parent = self._position_of(tap.call).parent or "the code that calls it"
        if is_batch and not inputs_finite and not weight:
            origin, inputs_finite = "batch", False
            message += " It came in with the batch."
            advice = "Look at that sample in the data, and at how it was prepared."
        elif not stats.has_all_layers:
            origin, advice = "unknown", _UNMEASURED
            message += " The layers inside this module were not measured in this pass."
        elif weight and had_skipped:
            origin, advice, name, location = "unknown", _UNMEASURED, now.entry, None
            message = "The model's weights have NaN or Inf, which began in a step that was not"
            message += " measured."
        elif weight:
            origin, advice = "weights", "Check how that parameter was loaded or last changed."
            message += f" This layer's {weight} already had NaN or Inf."
        elif inputs_finite is False:
            message += " This layer's input already had NaN or Inf, so the problem began earlier,"
            message += f" in {parent}."
            advice = "Look there for a division, log, sqrt or exp. To narrow it down, mark"
            advice += " tensors there with actiscope.tap()."
        else:
            if inputs_finite:
                message += " This layer's inputs were finite."
            else:
                message += " Every earlier output was finite, so the problem began here or in"
                message += f" {parent}."
            advice = "Look in this layer for 0 / 0, the log or root of a negative number, or the"
            advice += " exp of a large one."
            advice = _FLOAT16 if stats.dtypes[first] == "float16" else advice
        figures = _figures(origin, "forward", row, location)
        figures |= {"inputs_finite": inputs_finite, "weights_finite": not weight}
        advice = self._after_explosion(now, advice, figures)
        found = Diagnosis(NONFINITE, name, now, now, message, advice, figures, batch=stats.batch)
        return found.showing(OUTPUT, location.element if location else None)

    def _after_explosion(self, now: PassInfo, advice: str, figures: dict[str, Any]) -> str:
        """Return `advice`, or that of an explosion that led here, which `figures` then names."""
        if (explosion := self._log.ongoing(EXPLODING, now)) is None:
            return advice
        figures["exploded_at"] = explosion.tap
        where = tap_text(explosion.tap)
        return f"Values were exploding before this, at {where}. {explosion.advice}"

    def _diagnose_backward(self, stats: OutputGradients, first: int) -> Diagnosis:
        """Diagnose the first bad gradient, which is of some layers' output and others' input."""
        now, row, location = stats.pass_info, stats.rows[first], stats.locations.get(first)
        makers = [each.tap for each in stats.users[first] if each.kind == GRAD]
        users = {e.call: self._position_of(e.call) for e in stats.users[first] if e.kind != GRAD}
        may_overflow = not row[rows.NAN] and stats.dtypes[first] == "float16"
        suspects = [tap for tap, place in users.items() if may_overflow or not place.is_stock]
        figures = _figures("backward", "backward", row, location) | {"inputs_finite": True}
        if suspects or not makers:
            tap = max(suspects, key=lambda each: users[each].depth, default=next(iter(users)))
            kind = INPUT_GRAD
            message = "In backward, the gradient of this layer's input has"
            message += f" {_amount(row, location)}."
            message += " The gradient of its output was finite." if suspects else ""
        else:
            tap, kind, figures["inputs_finite"] = makers[0], GRAD, False
            outermost = self._position_of(makers[-1]).parent
            where = "the loss" if now.entry in makers or outermost is None else outermost
            tap = makers[-1] if where == "the loss" else tap
            message = "In backward, the gradient of this layer's output has"
            message += f" {_amount(row, location)}. It began after this layer, in {where}."
        advice = "Use a GradScaler, or bfloat16." if may_overflow else _DERIVATIVE
        found = Diagnosis(NONFINITE, tap, now, now, message, advice, figures, batch=stats.batch)
        return found.showing(kind, location.element if location else None)

    def _diagnose_gradients(
        self, stats: ParameterStats, order: ParameterOrder, *, is_late: bool
    ) -> Diagnosis:
        """Diagnose parameters' gradients. Backward runs in reverse, so blame the last bad layer."""
        is_bad = rows.has_nonfinite(stats.rows)
        bad = [each for each in order.positions.tolist() if is_bad[each]]
        ran = [each for each in bad if order.has_run(stats.parameters[each][0])]
        last = (ran or bad)[-1]
        (tap, name), now = stats.parameters[last], stats.pass_info
        figures = _figures("backward", "backward", stats.rows[last])
        figures["inputs_finite"] = bool(order.taps) or None
        message = f"The gradient of this layer's {name} has {_amount(stats.rows[last])}."
        advice = "Look at what is done with this parameter, in forward() or in the loss."
        if len(bad) > 1:
            message = f"The gradients of {len(bad)} parameters are not finite,"
            message += f" from {stats.parameters[bad[0]][0]} to here."
        if is_late:
            message += " They were finite at the end of backward."
            advice = "Look at what is done to the gradients before the update, such as clipping."
        elif not ran:
            message += " No output could be checked, so it may have begun anywhere."
            advice = _HIDDEN
        elif len(bad) > 1 or order.positions[0] == last:
            later = (stats.parameters[each][0] for each in order.positions.tolist())
            after = _next_layer(tap, [each for each in later if order.has_run(each)])
            figures["between"] = (tap, after)
            # Gradients are read after they are averaged, which spreads any rank's NaN to all.
            has_other_ranks = self._job_size() > 1
            where = "on another rank, or in backward" if has_other_ranks else "in backward,"
            message += f" It began {where} between here and {after or 'the loss'}"
            inside = [each for each in order.between(tap, after) if each != now.entry]
            message += f", where {listed(inside)} ran." if 0 < len(inside) <= _MOST_NAMED else "."
            advice = f"{_OTHER_RANKS if has_other_ranks else _DERIVATIVE} {_GUARD}"
        else:
            message += " The outputs and all other gradients were finite."
        advice = self._after_explosion(now, advice, figures)
        found = Diagnosis(NONFINITE, tap, now, now, message, advice, figures, batch=stats.batch)
        return found.showing(gradient_of(name))


def _next_layer(tap: str, layers: Sequence[str]) -> str | None:
    return next((each for each in layers[layers.index(tap) :] if each != tap), None)


def _worst(row: Floats) -> str:
    return "NaN" if row[rows.NAN] else "Inf" if row[rows.POSITIVE_INF] else "-Inf"


def _counts(row: Floats) -> tuple[int, int] | None:
    """Return how many of how many values are not finite, unless only a norm was taken."""
    if math.isnan(row[rows.ZEROS]):
        return None
    count = int(row[rows.NAN :].sum())
    return count, count + int(row[rows.COUNT])


def _figures(
    origin: str, direction: str, found: Floats | str, location: Location | None = None
) -> dict[str, Any]:
    """Return a finding's `figures`. `found` is a tensor's row, or a scalar's value as text."""
    value, counts = (found, (1, 1)) if isinstance(found, str) else (_worst(found), _counts(found))
    count, size = counts or (None, None)
    sample = location.sample if location else None
    figures = {"origin": origin, "direction": direction, "value": value}
    return figures | {"count": count, "size": size, "sample": sample}


def _amount(row: Floats, location: Location | None = None) -> str:
    if (counts := _counts(row)) is None:
        return _worst(row)
    amount = f"{_worst(row)}: {counts[0]:,} of {counts[1]:,} values are not finite"
    return f"{amount}, first in sample {location.sample}" if location and counts[1] > 1 else amount
