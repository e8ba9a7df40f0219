"""This module judges a transformer's signals: its attention, its tokens and its routers.

Each limit is also relative to where a layer began, since a pretrained model may start with large
logits, heads that attend to one token, and tokens that are much alike.
"""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from actiscope.core import findings as kinds
from actiscope.core import signals
from actiscope.core.findings import NOTE, WARNING
from actiscope.core.names import PassInfo
from actiscope.core.signals import Signal
from actiscope.run.findings import Diagnosis, FindingLog

# In Wortsman et al., "Small-scale proxies for large-scale Transformer training instabilities",
# every run whose attention logits passed this diverged.
_FATAL_LOGIT = 1e4
_LARGE_LOGIT, _GROWN = 100, 10  # and how many times its first value a logit must be

_LOW_ENTROPY, _ENTROPY_FALL = 0.1, 5  # in nats, and how many times that it must have begun above
_ALIKE, _IDENTICAL = 0.998, 0.9999  # as cosines
_CLOSER = 5  # how many times nearer to 1 a cosine must have come, short of identical
_STARVED = 0.1  # of an even share
_LEAST_CHOICES = 20  # for each expert, before a share means anything
_GRACE = 40  # steps that a balancing loss may take to work, or a new model to tell tokens apart
_LASTING, _RECENT = 3, 8  # measurements in a row
_ATTENTION_ADVICE = (
    "Lower the learning rate, scale the scores by 1/√d, or normalise queries and keys."
)


class _Reading(NamedTuple):
    """A reading is a signal with the pass that it is from."""

    pass_info: PassInfo
    signal: Signal


class _SignalHistory:
    """Follows one signal of one layer: its first reading, its latest, and some between."""

    def __init__(self, first: _Reading) -> None:
        self.first, self.recent = first, deque[_Reading](maxlen=_RECENT)
        self.milestones = [first]  # each about a quarter further into the run than the last

    def add(self, reading: _Reading) -> None:
        self.recent.append(reading)
        if self.age_of(reading) > 1.25 * self.age_of(self.milestones[-1]):
            self.milestones.append(reading)

    @property
    def tap(self) -> str:
        return self.first.signal.tap

    @property
    def latest(self) -> _Reading:
        return self.recent[-1]

    @property
    def lasting(self) -> list[_Reading]:
        """The last few readings, or none if there are not yet that many."""
        return list(self.recent)[-_LASTING:] if len(self.recent) >= _LASTING else []

    def age_of(self, reading: _Reading) -> int:
        return reading.pass_info.time - self.first.pass_info.time


class TransformerRules:
    """Detects one model's growing attention logits, and collapsing entropy, tokens or routers."""

    def __init__(self, log: FindingLog) -> None:
        self._log = log
        self._histories: dict[tuple[str, str], _SignalHistory] = {}  # by signal and tap

    def judge(self, pass_info: PassInfo, found: Sequence[Signal], *, has_fallen: bool) -> None:
        """Judge one training pass. `has_fallen` says that the loss is well below its start."""
        histories: dict[str, list[_SignalHistory]] = {}
        for signal in (each for each in found if math.isfinite(each.value)):
            reading, key = _Reading(pass_info, signal), (signal.name, signal.tap)
            history = self._histories.get(key) or self._histories.setdefault(
                key, _SignalHistory(reading)
            )
            history.add(reading)
            histories.setdefault(signal.name, []).append(history)
        if own := histories.get(signals.ATTENTION_LOGIT):
            entropies = {e.tap: e.parts for e in found if e.name == signals.ATTENTION_ENTROPY}
            judged = (_growing_logits(each, entropies[each.tap]) for each in own)
            self._set(kinds.ATTENTION_LOGITS, pass_info, judged)
        if own := histories.get(signals.ATTENTION_ENTROPY):
            self._set(kinds.ENTROPY_COLLAPSE, pass_info, map(_collapsed_entropy, own))
        if own := histories.get(signals.TOKEN_SIMILARITY):
            self._log.set(kinds.TOKEN_COLLAPSE, pass_info, _alike_tokens(own, has_fallen))
        if own := histories.get(signals.EXPERT_SHARE):
            self._set(kinds.ROUTER_COLLAPSE, pass_info, map(_unused_experts, own))

    def _set(self, kind: str, pass_info: PassInfo, found: Iterator[Diagnosis | None]) -> None:
        """Report the first layer with a warning, or else the first with a note."""
        listed = [each for each in found if each and not self._log.is_muted(*each.key)]
        self._log.set(kind, pass_info, min(listed, key=lambda e: e.level != WARNING, default=None))


def _growing_logits(history: _SignalHistory, entropies: Sequence[float]) -> Diagnosis | None:
    now, signal = history.latest
    logit, first, age = signal.value, history.first.signal.value, history.age_of(history.latest)
    if logit < max(_LARGE_LOGIT, _GROWN * first):
        return None
    since, before = next(e for e in reversed(history.milestones) if history.age_of(e) <= age / 2)
    if logit >= _FATAL_LOGIT:
        level, outlook = WARNING, f"Runs with logits above {_FATAL_LOGIT:,.0f} seldom recover."
    elif logit * logit >= _FATAL_LOGIT * max(before.value, 1):
        level, outlook = (
            NOTE,
            f"Growing by that factor again would take it past {_FATAL_LOGIT:,.0f}.",
        )
    else:
        return None
    head = int(np.argmax(signal.parts))
    message = f"The largest attention logit of head {head} is {logit:,.0f}, and that head's"
    message += f" entropy is {entropies[head]:.2f} nats. At step {since.time:,} the layer's largest"
    message += f" was {before.value:,.0f}. {outlook}"
    figures = {"logit": logit, "at_first": first, "head": head}
    return Diagnosis(
        kinds.ATTENTION_LOGITS, history.tap, now, now, message, _ATTENTION_ADVICE, figures, level
    )


def _collapsed_entropy(history: _SignalHistory) -> Diagnosis | None:
    first = statistics.fmean(history.first.signal.parts)
    entropies = [statistics.fmean(each.signal.parts) for each in history.lasting]
    if not (entropies and max(entropies) < _LOW_ENTROPY < first / _ENTROPY_FALL):
        return None
    message = f"The mean entropy of this layer's attention has fallen from {first:.2f} to"
    message += f" {entropies[-1]:.2f} nats. Each query attends to one key, and gets almost no"
    message += " gradient with which to choose another."
    since, now = history.lasting[0].pass_info, history.latest.pass_info
    figures = {"entropy": entropies[-1], "at_first": first}
    return Diagnosis(
        kinds.ENTROPY_COLLAPSE, history.tap, since, now, message, _ATTENTION_ADVICE, figures, NOTE
    )


def _alike_tokens(blocks: Sequence[_SignalHistory], has_fallen: bool) -> Diagnosis | None:
    """Find the block from which, up to the last, all tokens of a sample are nearly the same."""
    collapsed = []
    for history in reversed(blocks):
        limit = min(max(1 - (1 - history.first.signal.value) / _CLOSER, _ALIKE), _IDENTICAL)
        if not (history.lasting and all(each.signal.value >= limit for each in history.lasting)):
            break
        collapsed.append(history)
    if not collapsed or (history := collapsed[-1]).age_of(history.latest) < _GRACE:
        return None
    similarity = history.latest.signal.value
    message = "From this block on, the tokens of a sample have a mean cosine similarity of"
    message += f" {similarity:.4f} with each other, so the model cannot tell them apart."
    advice = (
        "Check the residual connections, as in x = x + attention(x), or lower the learning rate."
    )
    # A classifier needs only one answer for a sample, and may learn to give it to every token.
    level = NOTE if has_fallen else WARNING
    # It began when the last block's tokens became alike, which may be before it was sure.
    readings = [*blocks[-1].milestones, blocks[-1].latest][::-1]
    *_, began = itertools.takewhile(lambda each: each.signal.value >= _ALIKE, readings)
    since, now = began.pass_info, history.latest.pass_info
    figures = {"similarity": similarity, "blocks": len(collapsed)}
    return Diagnosis(kinds.TOKEN_COLLAPSE, history.tap, since, now, message, advice, figures, level)


def _unused_experts(history: _SignalHistory) -> Diagnosis | None:
    experts = len(history.latest.signal.parts)
    readings = history.lasting
    if sum(each.signal.choices for each in readings) < _LEAST_CHOICES * experts:
        readings = list(history.recent)
    choices = [each.signal.choices for each in readings]
    if sum(choices) < _LEAST_CHOICES * experts or history.age_of(history.latest) < _GRACE:
        return None
    shares = np.average([each.signal.parts for each in readings], axis=0, weights=choices)
    starved = np.flatnonzero(shares < _STARVED / experts).tolist()
    if len(starved) < experts / 4:
        return None
    busiest = int(shares.argmax())
    message = f"The router sends almost nothing to {len(starved)} of its {experts} experts, and"
    message += f" {shares[busiest]:.0%} of its choices go to expert {busiest}."
    advice = "Add a load-balancing loss, or noise to the router's scores."
    since, now = readings[0].pass_info, history.latest.pass_info
    figures = {"starved": starved, "experts": experts, "largest_share": float(shares[busiest])}
    level = WARNING if len(starved) >= experts / 2 else NOTE
    return Diagnosis(
        kinds.ROUTER_COLLAPSE, history.tap, since, now, message, advice, figures, level
    )
