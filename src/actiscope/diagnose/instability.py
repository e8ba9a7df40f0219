"""This module warns that a transformer is becoming unstable, and names the layer that grows most.

A loss that stalls or rises means little by itself, as the data may have changed. It counts here
only together with large updates, or with growth inside the model.
"""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from actiscope.core import signals
from actiscope.core.findings import UNSTABLE
from actiscope.core.names import PassInfo
from actiscope.core.signals import Signal
from actiscope.run.findings import Diagnosis, FindingLog

_SMOOTHING, _LEAST_STEPS = 20, 30
_RISEN = 1.1  # the smoothed loss, over its best
_OF_START, _ERRORS = 0.02, 4  # a rise must be this share of the first loss, and of standard errors
_GROWN, _GROWN_FAR = 2, 10  # how much a layer must have grown, with large updates and without
_LARGE, _LARGEST = 0.02, 0.3  # update ratios, of which about 0.001 is usual
_UNSLOWED = 0.9  # of its earlier slope; a rate that rises more slowly is nearing its peak
_MARKS, _MARK_SPACING = 64, 1.03  # enough to reach back to half the rate
_NAMES = {signals.ATTENTION_LOGIT: "largest attention logit", signals.RESIDUAL_RMS: "output's RMS"}

Sizes = Mapping[tuple[str, str], float]  # by signal and tap


class _EarlierStep(NamedTuple):
    """Describes the run at an earlier step, to compare the present with."""

    step: int
    loss: float  # the best smoothed loss so far
    error: float  # the standard error of that mean
    rate: float
    sizes: Sizes


class InstabilityRules:
    """Follows one optimizer's loss and learning rate, with the signals of what it updates."""

    def __init__(self, log: FindingLog) -> None:
        self._log, self._losses = log, deque[float](maxlen=_SMOOTHING)
        self._start, self._steps = math.nan, 0
        self._sizes: deque[Sizes] = deque(maxlen=4)  # of the latest passes with signals
        self._best: _EarlierStep | None = None
        self._peak_rates = deque[float](maxlen=_SMOOTHING + 2)  # the highest so far, at each step
        self._marks: deque[_EarlierStep] = deque(maxlen=_MARKS)  # along the rate's way up
        self._sampled_ratio = self._sampled_rate = math.nan

    def signals(self, found: Sequence[Signal]) -> None:
        sizes = (each for each in found if each.name in _NAMES and 0 < each.value < math.inf)
        if latest := {(each.name, each.tap): each.value for each in sizes}:
            self._sizes.append({**self._sizes[-1], **latest} if self._sizes else latest)

    def sampled_update(self, ratio: float, rate: float) -> None:
        """Take in the median update ratio of the weight matrices, and the rate that gave it."""
        self._sampled_ratio, self._sampled_rate = ratio, rate or math.nan

    def step(self, now: PassInfo, loss: float, rate: float) -> None:
        if not (self._sizes and math.isfinite(loss)):
            return
        peaks = self._peak_rates
        peaks.append(max(peaks[-1], rate) if peaks else rate)
        self._losses.append(loss)
        self._start, self._steps = self._start if self._steps else loss, self._steps + 1
        smoothed, best = statistics.fmean(self._losses), self._best
        if best is None or smoothed < best.loss or self._steps <= _SMOOTHING // 2:
            best = self._best = _EarlierStep(
                self._steps, smoothed, self._error(), rate, self._sizes[0]
            )
            if peaks[-1] == peaks[0]:
                self._log.end(UNSTABLE, now)
        if rate > (_MARK_SPACING * self._marks[-1].rate if self._marks else 0):
            self._marks.append(best._replace(step=self._steps, rate=rate, sizes=self._sizes[-1]))
        if best.loss <= 0 or self._log.ongoing(UNSTABLE, now):
            return
        # Between sampled steps, an update is taken to grow with the rate.
        ratio = self._sampled_ratio * rate / self._sampled_rate
        # Not at first, when an adaptive optimizer's updates are large in any run.
        is_rising = len(peaks) == peaks.maxlen and (
            peaks[-1] - peaks[-2] > _UNSLOWED * (peaks[1] - peaks[0])
        )
        found = self._overshoot(now, smoothed, rate, ratio) if is_rising else None
        if found := found or self._rise(now, best, smoothed, ratio):
            self._log.report(found)

    def _overshoot(self, now: PassInfo, loss: float, rate: float, ratio: float) -> Diagnosis | None:
        """Judge a rate that is still rising: it is too high once doubling it has gained nothing."""
        if not ratio >= _LARGE:
            return None
        marks = (each for each in reversed(self._marks) if each.step <= self._steps - _SMOOTHING)
        then = next((each for each in marks if each.rate <= rate / 2), self._marks[0])
        has_stalled = then.rate <= rate / 2 and loss >= then.loss
        has_stalled &= self._steps >= _LEAST_STEPS
        if not (has_stalled or self._sampled_ratio >= _LARGEST) or self._growth(then)[0] <= 1:
            return None
        text = f"The learning rate has risen from {then.rate:.3g} to {rate:.3g} since then, and an"
        text += f" update now changes the weights by about {ratio:.0%}."
        if has_stalled:
            text += f" The smoothed loss has not improved: it was {then.loss:.3g}, and is now"
            text += f" {loss:.3g}."
        advice = f"Stop the learning rate from rising past about {rate / 4:.2g}."
        return self._diagnosis(now, then, text, advice, loss=loss, lr=rate, update_ratio=ratio)

    def _rise(
        self, now: PassInfo, best: _EarlierStep, loss: float, ratio: float
    ) -> Diagnosis | None:
        least = max((_RISEN - 1) * best.loss, _OF_START * self._start, _ERRORS * best.error)
        if loss < best.loss + least or self._growth(best)[0] < (
            _GROWN if ratio >= _LARGE else _GROWN_FAR
        ):
            return None
        text = f"Meanwhile the smoothed loss has risen from {best.loss:.3g} to {loss:.3g}."
        advice = "Lower the learning rate, or clip the gradients."
        return self._diagnosis(now, best, text, advice, loss=loss, best=best.loss)

    def _diagnosis(
        self, now: PassInfo, then: _EarlierStep, text: str, advice: str, **figures: float
    ) -> Diagnosis:
        growth, (signal, tap) = self._growth(then)
        before, after = then.sizes[signal, tap], self._sizes[-1][signal, tap]
        message = f"Since about step {now.time - self._steps + then.step:,}, this layer's"
        message += f" {_NAMES[signal]} has gone from {before:.3g} to {after:.3g}, which is the"
        message += f" largest growth in any layer. {text}"
        return Diagnosis(UNSTABLE, tap, now, now, message, advice, figures | {"growth": growth})

    def _growth(self, then: _EarlierStep) -> tuple[float, tuple[str, str]]:
        """Return the greatest factor by which a size has grown since then, and whose it is."""
        return max((self._sizes[-1][key] / size, key) for key, size in then.sizes.items())

    def _error(self) -> float:
        """Return the smoothed loss's standard error, from differences, which leave out a trend."""
        steps = [abs(b - a) for a, b in itertools.pairwise(self._losses)]
        return statistics.fmean(steps or [0]) / math.sqrt(len(self._losses))
