"""This module defines findings, the training problems that actiscope reports, and their kinds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actiscope.core import signals
from actiscope.core.names import in_phase

NONFINITE, EXPLODING, NEAR_OVERFLOW = "nonfinite", "exploding", "near_overflow"
DEAD_UNITS, SATURATED, COLLAPSED = "dead_units", "saturated", "collapsed"
VANISHING, NO_GRADIENT, OUTLIERS = "vanishing_gradient", "no_gradient", "outlier_channels"
EVAL_MODE, TRAIN_MODE, NORM_STATISTICS = "eval_mode", "train_mode", "norm_statistics"
NO_STEP, NO_ZERO_GRAD, NOT_IN_OPTIMIZER = "no_step", "no_zero_grad", "not_in_optimizer"
DISCARDED, CLIPPED, ROUNDED = "gradient_discarded", "overclipped", "updates_round_away"
SMALL_UPDATES, LARGE_UPDATES = "small_updates", "large_updates"
WEIGHT_DECAY, EPSILON, BAD_STATE = "weight_decay", "optimizer_eps", "nonfinite_state"
LOSS_INPUT, BROADCAST, INITIAL_LOSS = "loss_input", "loss_broadcast", "initial_loss"
AT_CHANCE, DIVERGING, LOSS_TOO_LOW = "loss_at_chance", "loss_diverging", "loss_too_low"
INPUT_SCALE, TARGETS, EVAL_INPUT = "input_scale", "targets", "eval_input"
SAME_BATCH, INITIAL_SCALE, SYMMETRIC = "same_batch", "initial_scale", "symmetric"
BATCH_AXIS, HIGH_DROPOUT, ALL_FROZEN = "batch_axis", "high_dropout", "all_frozen"
ATTENTION_LOGITS, ENTROPY_COLLAPSE = "attention_logits", "entropy_collapse"
TOKEN_COLLAPSE, ROUTER_COLLAPSE = "token_collapse", "router_collapse"
UNSTABLE, LOSS_SPIKE = "unstable", "loss_spike"
# Only `check` finds these.
MIXES_BATCH, SEES_FUTURE, SEES_PADDING = "mixes_batch", "sees_future", "sees_padding"
NOT_REPEATABLE, NOT_OWNED = "not_repeatable", "not_owned"
NOTE, WARNING, OVER = "note", "warning", "over"
# The title under which each kind is displayed.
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
    EVAL_MODE: "Training in eval mode",
    TRAIN_MODE: "Evaluating in train mode",
    NORM_STATISTICS: "Running statistics are wrong",
    NO_STEP: "Weights not updated",
    NO_ZERO_GRAD: "Gradients not cleared",
    NOT_IN_OPTIMIZER: "Optimizer is missing parameters",
    DISCARDED: "Gradients discarded",
    CLIPPED: "Clipped too hard",
    ROUNDED: "Updates lost to rounding",
    SMALL_UPDATES: "Updates too small",
    LARGE_UPDATES: "Updates too large",
    WEIGHT_DECAY: "Weight decay too strong",
    EPSILON: "Optimizer's eps rounds to zero",
    BAD_STATE: "NaN or Inf in a running average",
    LOSS_INPUT: "Output does not suit the loss",
    BROADCAST: "Broadcast in the loss",
    INITIAL_LOSS: "Loss starts too high",
    AT_CHANCE: "Loss stuck at chance",
    DIVERGING: "Loss diverging",
    LOSS_TOO_LOW: "Loss suspiciously low",
    INPUT_SCALE: "Input not scaled",
    TARGETS: "Targets out of range",
    EVAL_INPUT: "Evaluation input differs",
    SAME_BATCH: "Same batch",
    INITIAL_SCALE: "Initial weights badly scaled",
    SYMMETRIC: "Identical units",
    BATCH_AXIS: "Batch axis read as time",
    HIGH_DROPOUT: "Dropout too high",
    ALL_FROZEN: "Nothing to train",
    ATTENTION_LOGITS: "Attention logits grow",
    ENTROPY_COLLAPSE: "Attention entropy collapses",
    TOKEN_COLLAPSE: "Tokens become alike",
    ROUTER_COLLAPSE: "Experts left unused",
    UNSTABLE: "Becoming unstable",
    LOSS_SPIKE: "Loss spike",
    MIXES_BATCH: "Samples are mixed",
    SEES_FUTURE: "Output depends on later tokens",
    SEES_PADDING: "Padding changes the output",
    NOT_REPEATABLE: "Eval passes differ",
    NOT_OWNED: "Parameter not registered",
}
KINDS = tuple(TITLES)
# Most pretrained models get notes of these kinds.
ROUTINE_NOTES = (OUTLIERS, DEAD_UNITS, SATURATED)
# These are about the course of training, which the overview shows better than any tensor. Each has
# the statistic to chart there, or "" for any.
CHARTS = {
    **dict.fromkeys((NO_STEP, NO_ZERO_GRAD, DISCARDED, CLIPPED), ""),
    **dict.fromkeys((SMALL_UPDATES, LARGE_UPDATES), "update_ratio"),
    **dict.fromkeys((WEIGHT_DECAY, INITIAL_LOSS, AT_CHANCE, DIVERGING, LOSS_TOO_LOW, TARGETS), ""),
    **dict.fromkeys((BROADCAST, UNSTABLE, LOSS_SPIKE), ""),
    ATTENTION_LOGITS: signals.ATTENTION_LOGIT,
    ENTROPY_COLLAPSE: signals.ATTENTION_ENTROPY,
    TOKEN_COLLAPSE: signals.TOKEN_SIMILARITY,
    ROUTER_COLLAPSE: signals.EXPERT_SHARE,
}


def headline(kind: str, tap: str) -> str:
    """Return "<title> at <tap>", or only the title of a finding about the whole model.

    A kind from a newer release's recording is its own title.
    """
    title = TITLES.get(kind, kind)
    return title if tap in ("model", "model (root)") else f"{title} at {tap_text(tap)}"


def tap_text(tap: str) -> str:
    """Return a tap's name for a sentence, in which a bare "3" or "out" would be misread."""
    return f"layer {tap}" if tap[:1].isdigit() or tap.isalpha() else tap


class Batch(NamedTuple):
    """The arguments that the model was called with. Tensors are copies, on their own devices."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """A finding is one problem in training, reported at the tap where it begins.

    Attributes:
        kind: The type of problem, such as `"dead_units"`. See docs/mistakes.md.
        level: `"warning"`, or `"note"` for something that is often intended or harmless.
        tap: The name of the tap at which it is reported.
        step: The first step at which it was seen.
        unit: What `step` counts: `"step"`, or `"pass"` in a run with no optimizer.
        phase: The phase in which it was seen.
        message: What was seen, in words.
        advice: What to do about it.
        figures: A dict of the numbers and details behind the message.
        ongoing: Whether the problem is still there.
        pass_index: The pass that shows the problem.
        tensor: The kind of the tap's tensor that shows the problem, such as `"output"`.
        index: An element of that tensor, or None if the finding is not about single elements.
        cause: Another finding that this one most likely follows from, or None.
        batch: With `guard=True`, the `args` and `kwargs` of the pass that had the first NaN.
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
    cause: "Finding | None" = field(default=None, repr=False, compare=False)
    batch: Batch | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.level} ({self.kind}): {finding_text(self)}. {self.message}"


def level_now(finding: Finding) -> str:
    """Return the finding's level, or OVER if it has ended. This decides its colour."""
    return finding.level if finding.ongoing else OVER


def since(finding: Finding) -> str:
    """Return when the finding began, as text such as "step 120"."""
    return in_phase(f"{finding.unit} {finding.step:,}", finding.phase)


def finding_text(finding: Finding) -> str:
    """Return a finding's headline and when it began, without a full stop."""
    when = f"since {since(finding)}" if finding.ongoing else f"began at {since(finding)}, now over"
    return f"{headline(finding.kind, finding.tap)}, {when}"


class Breakpoint(Exception):  # noqa: N818
    """This is raised when `break_on` is met and no widget or window is there to resume training.

    The weights have not been updated. It has `tap` and `step` and, for a NaN, `finding`.
    """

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
