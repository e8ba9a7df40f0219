"""This module finds mistakes in how a loss is put together, from its autograd graph."""

from actiscope.core.findings import BROADCAST, LOSS_INPUT, NOTE, WARNING
from actiscope.core.names import PassInfo
from actiscope.diagnose.measurements import LossGraph, LossInput
from actiscope.run.findings import Diagnosis, FindingLog

_CE, _BCE, _NLL = "cross_entropy", "binary_cross_entropy_with_logits", "nll_loss"
_AS_LOGITS = "Remove the {maker}, and give the loss the last linear layer's output."
_TO_CE = "Use cross_entropy on the logits, or apply log_softmax before nll_loss."
_SQUASHED = "A {maker} squashes the logits before {function}, so no class can become certain."
_RECTIFIED = "A ReLU comes before {function}, so a logit that is negative gets no gradient."
_TWICE = "The output of a {maker} goes into {function}, which expects logits and applies its own."
_NOT_LOGS = "The output of a {maker} goes into {function}, which expects log-probabilities."

# The message and the advice, by the loss function and what made its input.
_UNSUITED = {
    (_CE, "softmax"): (_TWICE, _AS_LOGITS),
    (_CE, "sigmoid"): (_SQUASHED, _AS_LOGITS),
    (_CE, "tanh"): (_SQUASHED, _AS_LOGITS),
    (_CE, "ReLU"): (_RECTIFIED, _AS_LOGITS),
    (_BCE, "sigmoid"): (_TWICE, _AS_LOGITS),
    (_BCE, "softmax"): (_SQUASHED, _AS_LOGITS),
    (_BCE, "tanh"): (_SQUASHED, _AS_LOGITS),
    (_BCE, "ReLU"): (_RECTIFIED, _AS_LOGITS),
    (_NLL, "softmax"): (_NOT_LOGS, _TO_CE),
    (_NLL, "sigmoid"): (_NOT_LOGS, _TO_CE),
    (_NLL, "ReLU"): (_NOT_LOGS, _TO_CE),
    (_NLL, "linear"): (_NOT_LOGS.replace("{maker}", "linear layer"), _TO_CE),
    ("kl_div", "softmax"): (_NOT_LOGS, "Use log_softmax for kl_div's first argument."),
    ("softmax", "one class"): (
        "The loss takes a softmax over an axis of length 1, which is always 1 and has no gradient.",
        "Give the model one output for each class, or use binary_cross_entropy_with_logits.",
    ),
    ("softmax", "batch axis"): (
        "The loss takes a softmax over dim=0, which mixes the samples of the batch.",
        "Take the softmax over the classes, with dim=1.",
    ),
}


def judge_loss_graph(log: FindingLog, now: PassInfo, graph: LossGraph) -> None:
    """Report an output that does not suit its loss, and an accidental broadcast.

    Neither ends, since a later loss that lacks them may be another one of the same step.
    """
    if found := next(filter(None, (_unsuited(each, graph, now) for each in graph.inputs)), None):
        log.set(LOSS_INPUT, now, found)
    if (broadcast := graph.broadcast) is not None:
        operand, result = list(broadcast.operand), list(broadcast.result)
        message = f"In the loss, a tensor of shape {operand} is broadcast to {result}, so each"
        message += " sample is compared with every other sample's target."
        advice = "Give the output and the target the same shape, as with output.squeeze(1)."
        figures = {"operand": operand, "result": result}
        level = NOTE if broadcast.is_product else WARNING
        found = Diagnosis(BROADCAST, now.model, now, now, message, advice, figures, level)
        log.set(BROADCAST, now, found)


def _unsuited(given: LossInput, graph: LossGraph, now: PassInfo) -> Diagnosis | None:
    if (known := _UNSUITED.get(given[:2])) is None:
        return None
    if given.maker == "batch axis" and graph.kind is None:  # a contrastive loss takes both axes
        return None
    message, advice = (each.format_map(given._asdict()) for each in known)
    figures = {"loss": given.function, "input": given.maker}
    return Diagnosis(LOSS_INPUT, given.tap or now.model, now, now, message, advice, figures)
