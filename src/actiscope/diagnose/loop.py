"""This module finds mistakes in the training loop: a missing call, or a rate that has run out."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from actiscope.core.findings import DISCARDED, NO_STEP, NO_ZERO_GRAD, NOTE, SMALL_UPDATES, WARNING
from actiscope.core.names import PassInfo
from actiscope.diagnose.loss_curve import LossCurve
from actiscope.diagnose.losses import OptimizerUpdate
from actiscope.diagnose.measurements import Loss, Parameter, WeightChanges
from actiscope.run.findings import Diagnosis, FindingLog

# Backward passes with no update: of gradients that were thrown away, and of gradients that add up.
# The last is more than any accumulation.
_MOST_WASTED, _MANY_ACCUMULATED, _MOST_ACCUMULATED = 32, 48, 1100
_LEAST_LOST = 2  # batches in a step; sharpness-aware training discards one on purpose
_UPDATES_SEEN = 8  # of which half must have used old gradients
# A rate has run out at this share of its peak, for so many updates and this share of the run. A
# schedule that decays to zero spends less of the run there.
_RUN_OUT, _LEAST_RUN_OUT, _SHARE_RUN_OUT = 1e-4, 20, 0.25
_SUDDEN = 500  # a factor by which no schedule lowers the rate in one step, except to zero


@dataclass(slots=True)
class _PendingBackward:
    """Counts the backward passes of one model since its weights last changed."""

    first: Loss
    latest: Loss
    passes: int = 0
    cleared: int = 0  # how many of them found the earlier gradients gone
    lost: int = 0  # how many of those cleared gradients were of another batch, meant for an update
    weights: WeightChanges = field(default_factory=WeightChanges)
    is_untouched: bool = False  # the update finds the gradients just as backward left them
    was_cleared: bool = False  # the gradients were cleared before the first pass, or since
    kept: Parameter | None = None  # a parameter whose old gradient the first pass found


@dataclass(slots=True)
class _Rate:
    """Follows the highest learning rate among one optimizer's groups."""

    run_out_since: PassInfo
    updates: int = 0
    peak: float = 0.0
    last: float = 0.0
    run_out_for: int = 0  # updates


class LoopRules:
    """Detects a missing `step()`, a missing `zero_grad()` and a learning rate of nothing."""

    def __init__(self, log: FindingLog) -> None:
        self._log = log
        self._waiting: dict[str, _PendingBackward] = {}  # this and the next three are by entry
        # The recent updates, with None for each that used no old gradients.
        self._stale: dict[str, deque[PassInfo | None]] = {}
        self._losing: dict[str, PassInfo] = {}  # since when accumulated gradients have been lost
        self._updated: set[str] = set()
        self._rates: dict[int, _Rate] = {}  # by lineage

    def backward(self, loss: Loss) -> None:
        for entry in loss.entries:
            if (waiting := self._waiting.get(entry)) is None:
                waiting = self._waiting[entry] = _PendingBackward(loss, loss)
            # A GradScaler skips updates while it looks for its scale.
            if waiting.passes and entry in loss.cleared and loss.scale == waiting.latest.scale:
                waiting.cleared += 1
                is_new_batch = loss.pass_info.pass_index > waiting.latest.pass_info.pass_index
                # An adversarial attack, or another optimizer's turn, discards its gradients.
                before = waiting.latest
                is_meant = loss.updates == before.updates and not before.input_needs_gradient
                waiting.lost += is_new_batch and is_meant
            waiting.passes, waiting.latest = waiting.passes + 1, loss
        for entry in loss.cleared:
            if (waiting := self._waiting.get(entry)) is not None:
                waiting.was_cleared = True
        for entry, parameter in loss.kept.items():
            if (waiting := self._waiting.get(entry)) is not None and waiting.passes == 1:
                waiting.kept = parameter

    def untouched(self, entries: Collection[str]) -> None:
        """Note, just before a sampled update, the models whose gradients are as backward left them.

        Code that clears gradients on purpose keeps copies, and puts their sum back before this.
        """
        for entry in entries:
            if (waiting := self._waiting.get(entry)) is not None:
                waiting.is_untouched = True

    def update(
        self, update: OptimizerUpdate, held: Collection[Parameter], curve: LossCurve | None
    ) -> None:
        """Take in an update. `held` has the parameters that its optimizer is known to have."""
        for entry in [each for each in self._waiting if each in update.entries]:
            waiting = self._waiting.pop(entry)
            if entry not in self._updated or waiting.passes >= _MOST_WASTED:
                self._updated.add(entry)
                self._log.retract(NO_STEP, waiting.first.pass_info._replace(entry=entry))
            if waiting.is_untouched:
                self._judge_accumulation(entry, waiting)
            is_stale = waiting.kept is not None and not waiting.was_cleared and waiting.kept in held
            if is_stale or entry in self._stale:
                self._judge_clearing(entry, waiting, is_stale=is_stale)
        if update.rates:
            self._judge_rate(update, max(update.rates), curve)

    def weights(
        self,
        pass_info: PassInfo,
        sizes: Mapping[Parameter, float],
        reduction: object,
        *,
        is_in_train_mode: bool,
    ) -> None:
        """Take in the sizes of a model's weights, which show updates that no hook does."""
        if (waiting := self._waiting.get(pass_info.entry)) is None:
            return
        is_first = waiting.weights.first_sizes.keys().isdisjoint(sizes)
        waiting.weights.add(sizes, reduction)
        if waiting.weights.changed:
            del self._waiting[pass_info.entry]
            self._updated.add(pass_info.entry)
            self._log.retract(NO_STEP, pass_info)
        elif is_in_train_mode and not is_first:  # saliency maps run backward in eval mode
            self._judge_waiting(waiting, pass_info)

    def _judge_waiting(self, waiting: _PendingBackward, now: PassInfo) -> None:
        first, latest, level = waiting.first, waiting.latest, WARNING
        others, idle = latest.updates - first.updates, latest.idle_updates - first.idle_updates
        is_new = now.entry not in self._updated
        message = f"No weight has changed in {waiting.passes:,} backward passes."
        advice = "Call optimizer.step() after backward()."
        if idle >= _MOST_WASTED // 4 and idle == others:
            message += " An optimizer is stepping, but it has none of this model's parameters."
            advice = "Build the model first, and then create the optimizer from its parameters()."
        elif others:  # it passes gradients on to another model, as a perceptual loss does
            return
        elif waiting.cleared >= (_MOST_WASTED if is_new else _MOST_ACCUMULATED):
            message += " The gradients are being cleared without having been used."
        elif is_new and waiting.passes >= _MANY_ACCUMULATED and not waiting.cleared:
            message += " That is fine if you accumulate gradients over so many batches."
            level = WARNING if waiting.passes >= _MOST_ACCUMULATED else NOTE
        else:
            return
        since, figures = first.pass_info._replace(entry=now.entry), {"passes": waiting.passes}
        found = Diagnosis(NO_STEP, now.model, since, now, message, advice, figures, level)
        self._log.set(NO_STEP, now, found)

    def _judge_accumulation(self, entry: str, waiting: _PendingBackward) -> None:
        now = waiting.latest.pass_info._replace(entry=entry)
        if waiting.lost < _LEAST_LOST:
            if self._losing.pop(entry, None):
                self._log.end(DISCARDED, now)
        elif (since := self._losing.setdefault(entry, now)) is not now:
            message = f"Of the {waiting.passes} batches in a step, {waiting.lost} have their"
            message += " gradients cleared before the update."
            advice = "To accumulate gradients, call zero_grad() only after optimizer.step()."
            figures = {"batches": waiting.passes, "lost": waiting.lost}
            found = Diagnosis(DISCARDED, now.model, since, now, message, advice, figures)
            self._log.set(DISCARDED, now, found)

    def _judge_clearing(self, entry: str, waiting: _PendingBackward, *, is_stale: bool) -> None:
        now = waiting.first.pass_info._replace(entry=entry)
        recent = self._stale.setdefault(entry, deque(maxlen=_UPDATES_SEEN))
        recent.append(now if is_stale else None)
        stale = [each for each in recent if each is not None]
        if not stale:
            del self._stale[entry]
            self._log.end(NO_ZERO_GRAD, now)
        elif 2 * len(stale) >= _UPDATES_SEEN:
            message = "The gradients are not cleared after an update, so the next update includes"
            message += " them again."
            advice = "Call optimizer.zero_grad() after every optimizer.step()."
            figures = {"steps": len(stale)}
            found = Diagnosis(NO_ZERO_GRAD, now.model, stale[0], now, message, advice, figures)
            self._log.set(NO_ZERO_GRAD, now, found)

    def _judge_rate(self, update: OptimizerUpdate, value: float, curve: LossCurve | None) -> None:
        if (rate := self._rates.get(update.lineage)) is None:
            rate = self._rates[update.lineage] = _Rate(update.pass_info)
        # A search for the rate ends by dropping it at once, or with a new optimizer.
        if update.is_first or 0 < _SUDDEN * value < rate.last:
            rate.peak = 0
        rate.updates, rate.last = rate.updates + 1, value
        if not value <= _RUN_OUT * rate.peak:
            if rate.run_out_for >= _LEAST_RUN_OUT:
                self._log.end(SMALL_UPDATES, rate.run_out_since)
            rate.peak, rate.run_out_for = max(rate.peak, value), 0
            return
        rate.run_out_for, now = rate.run_out_for + 1, update.pass_info
        if rate.run_out_for == 1:
            rate.run_out_since = now
        if rate.run_out_for >= max(_LEAST_RUN_OUT, _SHARE_RUN_OUT * rate.updates):
            message = f"The learning rate has been {'under' if value else 'exactly'}"
            message += f" {_RUN_OUT * rate.peak if value else 0:.2g} for {rate.run_out_for:,} steps"
            message += f", after a peak of {rate.peak:.3g}." if rate.peak else "."
            advice = "Set lr above zero, or call scheduler.step() if a warm-up should raise it."
            if rate.peak:
                advice = "Check the scheduler's settings, and whether it should be stepped once"
                advice += " per epoch instead of once per batch."
            level = NOTE if curve is not None and curve.has_converged else WARNING
            since, figures = rate.run_out_since, {"lr": value, "peak_lr": rate.peak}
            found = Diagnosis(
                SMALL_UPDATES, since.model, since, now, message, advice, figures, level
            )
            self._log.set(SMALL_UPDATES, since, found)
