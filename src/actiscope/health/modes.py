"""A model that is being trained in eval mode, as `from_pretrained` leaves it."""

from actiscope.core.findings import EVAL_MODE, NOTE
from actiscope.health.casebook import Case, Casebook
from actiscope.health.visit import Visit

_ADVICE = "Call model.train(). If they are meant to be frozen, call requires_grad_(False) on them."


def judge_modes(book: Casebook, visit: Visit) -> None:
    """After the update: a saliency map or a frozen backbone trains none of them."""
    moment, updated = visit.moment, {tap for (tap, _), by in visit.update_ratios.items() if by != 0}
    norms = [tap for tap in visit.norms_in_eval if tap in updated]
    if not norms:
        book.end(EVAL_MODE, moment)
    elif book.ongoing(EVAL_MODE, moment) is None:
        which = "This batch norm is"
        if len(norms) > 1:
            which = f"{len(norms)} batch norms, from this one on, are"
        message = f"{which} being trained in eval mode, on fixed running statistics."
        message += " Activations that grow are then not scaled back."
        figures = {"norms": len(norms)}
        book.report(Case(EVAL_MODE, norms[0], moment, moment, message, _ADVICE, figures, NOTE))
