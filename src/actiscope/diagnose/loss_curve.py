"""This module judges the course of one optimizer's loss: its start, its progress and its end."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from actiscope.core import findings as kinds
from actiscope.core.findings import NOTE, WARNING
from actiscope.core.names import PassInfo
from actiscope.diagnose.losses import OptimizerUpdate
from actiscope.diagnose.measurements import (
    BINARY,
    CROSS_ENTROPY,
    SQUARED,
    Loss,
    LossGraph,
    SampledUpdate,
)
from actiscope.run.findings import Diagnosis, FindingLog

_RECENT, _INTERVAL = 24, 8  # steps that are averaged, and between two looks at that average
# A start is too high at this many times chance, and this much above it.
_HIGH_FACTOR, _HIGH_MARGIN = 4, 8
_LARGE_TARGETS, _WILD_TARGETS = 1e3, 1e6  # as squared errors

_CHANCE = (-0.015, 0.25)  # nats from the loss of a uniform guess
# A loss has had time to fall once the weights have moved this much, and each class has had this
# many examples. With few classes, healthy runs can sit at chance for hundreds of steps.
_ENOUGH_MOVEMENT, _ENOUGH_EXAMPLES, _MANY_CLASSES = 0.3, 200, 5
_LEAST_STEPS, _SOME_STEPS, _MANY_STEPS = 40, 200, 500
_SLOW = 1e-4  # an update ratio that explains a loss which has not moved

# Update ratios: one that no loss survives, and one that is blamed if harm follows soon.
_WILD, _LARGE, _BLAMED_FOR = 2.0, 0.3, 100
_JUMP, _WARM_UP = 10, 20  # a rise over the highest rate so far, and the steps that may have one
_RISE, _GEOMETRIC = 5, 1.5
_LEAST_PREDICTIONS = 8  # in a batch; with fewer, a low loss may be luck
_FAINT_INPUT = 5e-3  # as a std
_LOW, _LEAST_VOCABULARY, _EARLY = 0.1, 32, 500

_SYMPTOMS = (kinds.DEAD_UNITS, kinds.SATURATED, kinds.EXPLODING, kinds.COLLAPSED)


class _LargeChange(NamedTuple):
    """This is a large update or a jump in lr. It is reported only if training then worsens."""

    pass_info: PassInfo
    steps: int  # how many came before it
    text: str
    figures: dict[str, float]
    loss: float  # the highest just before it


class LossCurve:
    """Follows the loss of one optimizer's steps, and reports what goes wrong with it."""

    def __init__(
        self, log: FindingLog, first: PassInfo, input_std: float | None, output_rms: float
    ) -> None:
        """`input_std` is that of the model's first floating-point input, if it has one.

        `output_rms` is that of its last layer with weights.
        """
        self._log, self._first, self._now = log, first, first
        self._graph = LossGraph()
        self._count, self._start = 0, math.nan
        self._recent: deque[float] = deque(maxlen=_RECENT)
        self._per_step = 1  # backward passes
        self._unit: float | None = None  # what a step's loss is divided by, to be per prediction
        self._rate = self._highest_rate = 0.0
        self._rose_at = 0  # the count at which the rate last reached a new height
        self.update_ratio = math.nan  # the weight matrices' median, at the last sampled step
        self._movement = 0.0  # the sum of that over all steps
        self._change: _LargeChange | None = None
        self._updates: int | None = None  # as in `OptimizerUpdate`
        self._is_alone = True  # no other optimizer works against it, as a GAN's does
        self._has_left_chance = self._has_learnt = False
        self._best = math.inf  # the least loss of two steps in a row
        self._relapse: tuple[PassInfo, int] | None = None  # when it was first back at chance
        self._input_std, self._output_rms = input_std, output_rms
        self._first_large: _LargeChange | None = None

    @property
    def has_fallen(self) -> bool:
        """Whether the loss is known to be well below where it began."""
        return self._has_fallen_by(2)

    @property
    def has_converged(self) -> bool:
        return self._has_fallen_by(_RISE)

    def _has_fallen_by(self, factor: float) -> bool:
        limit = self._start / factor
        return bool(self._recent) and limit > 0 and statistics.fmean(self._recent) < limit

    def close(self) -> None:
        """End the findings about this optimizer, which another has replaced."""
        for kind in (
            kinds.LARGE_UPDATES,
            kinds.DIVERGING,
            kinds.AT_CHANCE,
            kinds.UNSTABLE,
            kinds.LOSS_SPIKE,
        ):
            self._log.end(kind, self._first)

    def sampled_update(self, update: SampledUpdate) -> None:
        if not (ratios := update.ratios_of_matrices()):
            return
        # The lower median, since half of them may have begun at zero, as LoRA's do.
        self.update_ratio = ratio = statistics.median_low(ratios)
        if ratio >= _LARGE and self._change is None and not self._has_learnt:
            text = f"With lr {update.lr:.3g}, one update changed the weights by {ratio:.2g} times"
            text += " their size."
            figures, loss = {"lr": update.lr, "update_ratio": ratio}, max(self._recent, default=0)
            self._change = _LargeChange(update.pass_info, self._count, text, figures, loss)
            self._first_large = self._first_large or self._change

    def step(self, update: OptimizerUpdate, losses: Sequence[Loss]) -> None:
        """Take in one update, with the losses of the backward passes that it used."""
        self._now, value = update.pass_info, 0.0
        for each in losses:
            value += each.value
            self._graph = each.graph or self._graph
        if self._updates is not None and update.updates != self._updates + 1:
            self._is_alone = False
        self._updates, self._rate = update.updates, max(update.rates, default=0.0)
        if self._rate > self._highest_rate:
            self._note_higher_rate()
        if not math.isfinite(value):
            self._judge_change()
            return
        self._recent.append(value)
        self._count, self._per_step = self._count + 1, len(losses)
        self._movement += self.update_ratio if self.update_ratio > 0 else 0
        if self._count == 1:
            self._start = value
            self._judge_start()
        if self._change is not None:
            self._judge_change()
        if value < self._best and self._count > 1:
            self._best = min(self._best, max(value, self._recent[-2]))
        if self._count % _INTERVAL == 0:
            self._judge_rise()
            if self._unit is not None and self._is_alone:
                self._judge_progress(
                    statistics.fmean(self._recent) / self._unit, self._best / self._unit
                )

    @property
    def _chance(self) -> float:
        return math.log(max(self._graph.classes, 1))

    def _report(
        self,
        kind: str,
        since: PassInfo,
        message: str,
        advice: str,
        level: str = WARNING,
        **figures: float,
    ) -> None:
        # The finding is kept under the first pass's model, even if later ones call another.
        since = since._replace(entry=self._first.entry, phase=self._first.phase)
        found = Diagnosis(kind, since.model, since, self._now, message, advice, figures, level)
        self._log.set(kind, since, found)

    def _note_higher_rate(self) -> None:
        before, self._highest_rate, self._rose_at = self._highest_rate, self._rate, self._count
        if self._count >= _WARM_UP and 0 < _JUMP * before <= self._rate:
            text = f"The learning rate jumped from {before:.3g} to {self._rate:.3g}."
            figures = {"lr": self._rate, "lr_before": before}
            self._change = _LargeChange(self._now, self._count, text, figures, max(self._recent))

    def _judge_start(self) -> None:
        graph, chance, start = self._graph, self._chance, self._start
        mean = start / self._per_step  # or less, if each was divided for accumulation
        if graph.kind in (CROSS_ENTROPY, BINARY) and chance and start > 0 and not graph.is_negated:
            units = (1, self._per_step, self._per_step * graph.predictions)
            unit = min(units, key=lambda each: abs(math.log(start / each / chance)))
            self._unit = unit if 0.75 < start / unit / chance < 1.5 else None
        if not graph.is_mean or graph.is_negated:
            return
        if graph.kind == CROSS_ENTROPY and mean > max(_HIGH_FACTOR * chance, chance + _HIGH_MARGIN):
            message = f"The cross-entropy starts at {mean:.3g}, where guessing among"
            message += f" {graph.classes:,} classes gives {chance:.3g}: the logits are too large."
            advice = (
                "Initialise the last layer, or the embedding that is tied to it, with std=0.02."
            )
            self._report(kinds.INITIAL_LOSS, self._now, message, advice, loss=mean, chance=chance)
        if graph.kind == SQUARED and _LARGE_TARGETS <= mean <= 4 * self._output_rms**2:
            message = f"The squared error starts at {mean:.3g}, since the output has an RMS of"
            message += f" {self._output_rms:.3g}."
            advice, rms = "Use smaller initial weights.", self._output_rms
            self._report(kinds.INITIAL_LOSS, self._now, message, advice, loss=mean, rms=rms)
        elif graph.kind == SQUARED and mean >= _LARGE_TARGETS:
            message = f"The squared error starts at {mean:.3g}, so the targets are about"
            message += f" {math.sqrt(mean):.3g} away from the output."
            advice = "Standardise the targets: subtract their mean and divide by their std."
            level = WARNING if mean >= _WILD_TARGETS else NOTE
            self._report(kinds.TARGETS, self._now, message, advice, level, loss=mean)

    def _judge_change(self) -> None:
        """Report a large update, if it is beyond doubt or the run has come to harm since."""
        if (change := self._change) is None or not self._recent:
            return
        age, start, latest = self._count - change.steps, self._start, self._recent[-1]
        last_few = statistics.median(list(self._recent)[-_INTERVAL:])
        is_sure = change.figures.get("update_ratio", 0) >= _WILD or "lr_before" in change.figures
        symptoms = filter(None, (self._log.ongoing(each, self._first) for each in _SYMPTOMS))
        harm = None
        if start > 0 and latest > (3 if is_sure else 1000) * max(start, change.loss):
            harm = f"The loss then rose to {latest:.3g}, from {start:.3g} at the start."
        elif age >= _RECENT and start > 0 and last_few > 1.5 * max(start, change.loss):
            harm = f"After {age} more steps the loss is {last_few:.3g}. It started at {start:.3g}."
        elif any(each.level == WARNING for each in symptoms) and not self.has_fallen:
            harm = "Since then, some layers have died, saturated, exploded or collapsed."
        if harm is not None:
            advice = "Lower the learning rate, at least tenfold."
            if "lr_before" in change.figures:
                advice = "Look at the scheduler, or whatever else sets the learning rate."
            message, since = f"{change.text} {harm}", change.pass_info
            self._report(kinds.LARGE_UPDATES, since, message, advice, WARNING, **change.figures)
        if harm is not None or age > _BLAMED_FOR:
            self._change = None

    def _judge_rise(self) -> None:
        graph, start, last = self._graph, self._start, list(self._recent)[-_INTERVAL:]
        usual, is_classifier = statistics.median(last), graph.kind in (CROSS_ENTROPY, BINARY)
        if graph.kind == BINARY and usual < 0 and not graph.is_negated:
            message = f"The binary cross-entropy is {usual:.3g}, and it can be negative only for"
            message += " targets outside 0 to 1."
            advice = "Make every target 0 or 1, or a probability between them."
            self._report(kinds.TARGETS, self._first, message, advice, loss=usual)
            return
        is_growing = all(0 < _GEOMETRIC * a < b for a, b in itertools.pairwise(last))
        # A sum may be over more predictions now, and a resumed run may begin with a lucky batch.
        most = 1 if graph.is_mean or self._unit == 1 else graph.predictions
        is_bad = is_classifier and abs(usual) > 2 * self._chance * self._per_step * most
        if abs(usual) > _RISE * abs(start) > 0 and (is_growing or (is_bad and self._is_alone)):
            message = f"The loss has gone from {start:.3g} to {usual:.3g}."
            advice = "Lower the learning rate, or clip the gradients."
            if graph.is_negated or (is_classifier and usual < 0):
                message += f" It is a {graph.kind} with its sign changed, so it has no lower limit."
                advice = "Remove the minus sign: an optimizer minimises the loss."
            self._report(kinds.DIVERGING, self._now, message, advice, loss=usual, at_first=start)
        elif abs(usual) < abs(start) and self._log.diagnoses:
            self._log.end(kinds.DIVERGING, self._first)
            if self.has_fallen:
                self._log.end(kinds.LARGE_UPDATES, self._first)

    def _judge_relapse(self, loss: float, best: float) -> None:
        """Judge a loss that has been well below chance, and is not now."""
        since, count = self._relapse = self._relapse or (self._now, self._count)
        if self._count >= count + _RECENT:
            message = f"The loss was down to {best:.2g}, and is back at {loss:.3g}, where guessing"
            message += f" gives {self._chance:.3g}."
            advice = (
                "If the data is sorted by class, shuffle it. Otherwise lower the learning rate."
            )
            self._report(kinds.AT_CHANCE, since, message, advice, loss=loss, best=best)

    def _judge_progress(self, loss: float, best: float) -> None:
        """Judge a classifier's recent `loss` and its `best`, which are per prediction."""
        graph, chance, count = self._graph, self._chance, self._count
        if loss < chance + _CHANCE[0]:
            self._has_learnt |= loss < chance / 2
            self._has_left_chance |= count >= _RECENT
            (self._log.end if self._relapse else self._log.retract)(kinds.AT_CHANCE, self._first)
            self._relapse = None
        elif best < chance / 2 and graph.predictions >= _LEAST_PREDICTIONS:
            self._judge_relapse(loss, best)
        elif loss < chance + _CHANCE[1] and count >= _LEAST_STEPS and not self._has_left_chance:
            self._report_chance(loss)
        is_vocabulary = self._input_std is None and graph.classes >= _LEAST_VOCABULARY
        if is_vocabulary and count <= _EARLY and loss < _LOW * chance:
            message = f"The loss is down to {loss:.2g} after {count} steps, from {chance:.3g}."
            message += " A loss can fall this fast when the model can see its targets."
            advice = "Shift the targets by one token, and check that attention is causal."
            self._report(kinds.LOSS_TOO_LOW, self._now, message, advice, NOTE, loss=loss)

    def _report_chance(self, loss: float) -> None:
        graph, count = self._graph, self._count
        examples = count * self._per_step * graph.predictions / graph.classes
        has_had_time = self._movement >= _ENOUGH_MOVEMENT and examples >= _ENOUGH_EXAMPLES
        is_slow = self.update_ratio < _SLOW and count - self._rose_at >= _LEAST_STEPS
        message = f"After {count:,} steps the loss is still {loss:.3g}, and guessing among"
        message += f" {graph.classes:,} classes gives {self._chance:.3g}."
        if self._input_std and self._input_std < _FAINT_INPUT:
            message += f" The input has a std of only {self._input_std:.2g}."
            advice, is_sure = "Standardise the input, and check that it is not scaled twice.", True
        elif self._first_large is not None and has_had_time:
            message += f" {self._first_large.text}"
            advice, is_sure = "Lower the learning rate.", graph.classes >= _MANY_CLASSES
        elif is_slow:
            message += f" With lr {self._rate:.3g}, an update changes the weights by"
            message += f" {self.update_ratio:.1g} of their size."
            advice, is_sure = "Raise the learning rate.", count >= _SOME_STEPS
        elif has_had_time:
            message += " The weights have changed enough that the loss should have fallen by now."
            advice = "Check that each label belongs to its input: shuffle the two together."
            is_sure = graph.classes >= _MANY_CLASSES or count >= _MANY_STEPS
        else:
            return
        level = WARNING if is_sure else NOTE
        self._report(
            kinds.AT_CHANCE, self._first, message, advice, level, loss=loss, chance=self._chance
        )
