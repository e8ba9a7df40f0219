"""This module says which findings follow from which, so that each cause can be listed first.

It reads only the findings, so a recording's are grouped as a live run's are.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from actiscope.core import findings as kinds
from actiscope.core.findings import WARNING, Finding, headline

_DELAY = 2  # steps by which a cause may be seen later than its effect
_LONGEST_GAP = 100  # steps after which a cause that has ended explains nothing new

_NO_PROGRESS = (kinds.AT_CHANCE, kinds.SMALL_UPDATES)
_DAMAGE = (
    *(kinds.DEAD_UNITS, kinds.SATURATED, kinds.COLLAPSED, kinds.VANISHING, kinds.OUTLIERS),
    *_NO_PROGRESS,
)
_OVERFLOW = (kinds.NEAR_OVERFLOW, kinds.NONFINITE, kinds.BAD_STATE)
_COLLAPSE = (kinds.ENTROPY_COLLAPSE, kinds.TOKEN_COLLAPSE)
_EXPLOSION = (
    *(kinds.DIVERGING, kinds.EXPLODING, kinds.NORM_STATISTICS, kinds.LOSS_SPIKE),
    *(*_COLLAPSE, *_OVERFLOW, *_DAMAGE),
)
_INSTABILITY = (kinds.LARGE_UPDATES, kinds.UNSTABLE, kinds.ATTENTION_LOGITS, *_EXPLOSION)

# What each kind can lead to. The likelier of two causes is listed first, and none leads to a kind
# that is listed before it.
EFFECTS: Mapping[str, Sequence[str]] = {
    kinds.EPSILON: _INSTABILITY,
    kinds.NO_STEP: (kinds.NOT_IN_OPTIMIZER, kinds.SYMMETRIC, kinds.NO_GRADIENT, *_DAMAGE),
    kinds.DISCARDED: (kinds.SYMMETRIC, kinds.NO_GRADIENT, kinds.WEIGHT_DECAY, *_DAMAGE),
    kinds.NO_ZERO_GRAD: _INSTABILITY,
    kinds.LOSS_INPUT: (kinds.NO_GRADIENT, kinds.LOSS_TOO_LOW, kinds.INITIAL_LOSS, *_INSTABILITY),
    kinds.BROADCAST: (kinds.TARGETS, *_INSTABILITY),
    kinds.INPUT_SCALE: (kinds.INITIAL_SCALE, kinds.INITIAL_LOSS, *_INSTABILITY),
    kinds.TARGETS: _INSTABILITY,
    kinds.INITIAL_SCALE: (kinds.INITIAL_LOSS, *_INSTABILITY),
    kinds.INITIAL_LOSS: _INSTABILITY,
    kinds.EVAL_MODE: (kinds.NORM_STATISTICS,),
    kinds.EVAL_INPUT: (kinds.NORM_STATISTICS,),
    kinds.SAME_BATCH: (kinds.LOSS_TOO_LOW,),
    kinds.ALL_FROZEN: _NO_PROGRESS,
    kinds.BATCH_AXIS: _NO_PROGRESS,
    kinds.HIGH_DROPOUT: _NO_PROGRESS,
    kinds.NOT_IN_OPTIMIZER: _NO_PROGRESS,
    kinds.ROUNDED: _NO_PROGRESS,
    kinds.CLIPPED: _NO_PROGRESS,
    kinds.WEIGHT_DECAY: (kinds.LARGE_UPDATES, kinds.NO_GRADIENT, *_DAMAGE),
    kinds.SYMMETRIC: _DAMAGE,
    kinds.LARGE_UPDATES: _INSTABILITY[1:],
    kinds.UNSTABLE: (kinds.ATTENTION_LOGITS, *_EXPLOSION),
    kinds.ATTENTION_LOGITS: _EXPLOSION,
    kinds.EXPLODING: (kinds.DIVERGING, *_OVERFLOW, *_DAMAGE),
    kinds.DIVERGING: (*_OVERFLOW, *_DAMAGE),
    kinds.NEAR_OVERFLOW: (kinds.NONFINITE, kinds.OUTLIERS),
    kinds.NONFINITE: (kinds.BAD_STATE, kinds.OUTLIERS),
    kinds.NO_GRADIENT: _NO_PROGRESS,
    kinds.TOKEN_COLLAPSE: (kinds.COLLAPSED, kinds.VANISHING, *_NO_PROGRESS),
    kinds.ROUTER_COLLAPSE: (kinds.NO_GRADIENT,),
    kinds.COLLAPSED: _NO_PROGRESS,
    kinds.DEAD_UNITS: _NO_PROGRESS,
    kinds.SATURATED: (kinds.VANISHING, *_NO_PROGRESS),
    kinds.VANISHING: _NO_PROGRESS,
    kinds.SMALL_UPDATES: (kinds.AT_CHANCE,),
}
_RANKS = {kind: rank for rank, kind in enumerate(EFFECTS)}


def causes_first(findings: Sequence[Finding], models: Sequence[str]) -> list[Finding]:
    """Return the findings with each one's `cause` set, and each cause just before its effects.

    `findings` are in order of importance, and `models` has the model that each is about.
    """
    by_rank = sorted(range(len(findings)), key=lambda n: _RANKS.get(findings[n].kind, len(_RANKS)))
    roots: dict[int, int] = {}
    for effect in by_rank:
        own = findings[effect]
        causes = (n for n in roots if models[n] == models[effect] and _explains(findings[n], own))
        roots[effect] = roots.get(next(causes, effect), effect)
    ordered = sorted(range(len(findings)), key=lambda n: (roots[n], roots[n] != n))
    return [
        findings[n] if roots[n] == n else _following(findings[n], findings[roots[n]])
        for n in ordered
    ]


def _explains(cause: Finding, effect: Finding) -> bool:
    if effect.kind not in EFFECTS.get(cause.kind, ()) or cause.step > effect.step + _DELAY:
        return False
    if effect.level == WARNING and cause.level != WARNING:  # a note must not hide a warning
        return False
    if effect.kind == kinds.NONFINITE and not _may_be_overflow(effect):
        return False
    return cause.ongoing or effect.step <= cause.step + _LONGEST_GAP


def _may_be_overflow(nonfinite: Finding) -> bool:
    """Whether a NaN may come from large values, and not from the data or from a log of zero."""
    figures = nonfinite.figures
    is_large = "exploded_at" in figures or figures.get("value") == "Inf"
    return figures.get("origin") in ("update", "weights") or (
        is_large and figures.get("origin") != "batch"
    )


def _following(effect: Finding, cause: Finding) -> Finding:
    advice = f"This most likely follows from “{headline(cause.kind, cause.tap)}”. Fix that first."
    return replace(effect, cause=cause, advice=advice)
