"""What is going wrong, where, and since when."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actiscope.core.names import in_phase

NONFINITE, EXPLODING, NEAR_OVERFLOW = "nonfinite", "exploding", "near_overflow"
DEAD_UNITS, SATURATED, COLLAPSED = "dead_units", "saturated", "collapsed"
VANISHING, NO_GRADIENT, OUTLIERS = "vanishing_gradient", "no_gradient", "outlier_channels"
EVAL_MODE = "eval_mode"
NOTE, WARNING, OVER = "note", "warning", "over"
# What every screen calls each kind.
TITLES = {
    NONFINITE: "NaN or Inf",
    DEAD_UNITS: "Dead units",
    SATURATED: "Saturated",
    EXPLODING: "Exploding",
    VANISHING: "Vanishing gradient",
    NO_GRADIENT: "No gradient",
    COLLAPSED: "Collapsed",
    OUTLIERS: "Outlier channels",
    NEAR_OVERFLOW: "Near overflow",
    EVAL_MODE: "Eval mode",
}
KINDS = tuple(TITLES)


def headline(kind: str, tap: str) -> str:
    """A newer release's recording may have a kind that has no title here."""
    return f"{TITLES.get(kind, kind)} at {tap}"


class Batch(NamedTuple):
    """What the model was called with. Its tensors are copies, on their own devices."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One cause, at the tap where it begins.

    `level` is "warning", or "note" for what is true but may be harmless. `step` is the first at
    which it was seen, and `ongoing` says whether it still is. `unit` is what `step` counts: "step",
    or "pass" in a run with no optimizer. `tensor` is the tap's kind that shows it, and `index` an
    element of that, if it is about particular ones.
    """

    kind: str
    level: str
    tap: str
    step: int
    unit: str
    phase: str
    message: str
    advice: str
    figures: Mapping[str, Any] = field(hash=False)
    ongoing: bool
    pass_index: int
    tensor: str
    index: tuple[int, ...] | None
    batch: Batch | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.level}: {self.kind} at {self.tap}, {since(self)}. {self.message}"


def level_now(finding: Finding) -> str:
    """What decides its colour."""
    return finding.level if finding.ongoing else OVER


def since(finding: Finding) -> str:
    return in_phase(f"{finding.unit} {finding.step:,}", finding.phase)


class Breakpoint(Exception):  # noqa: N818
    """`break_on` was met, and nobody was there to resume. The weights have not been updated."""

    def __init__(
        self,
        message: str,
        tap: str | None = None,
        step: int | None = None,
        finding: Finding | None = None,
    ) -> None:
        super().__init__(message)
        self.finding = finding
        self.tap, self.step = tap, step
