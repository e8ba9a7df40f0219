"""Where NaN or Inf began, from the tensors of one pass that were not finite, in order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from actiscope.core.findings import EXPLODING, NONFINITE, Batch
from actiscope.core.moment import Moment
from actiscope.core.names import GRAD, INPUT, INPUT_GRAD, OUTPUT, gradient_of
from actiscope.core.signs import Flaw
from actiscope.health.casebook import Case, Casebook

_GUARD = "Run again with watch(model, guard=True) to catch it as it happens."
_FLOAT16 = "It overflowed float16: use bfloat16, or run this layer in float32."


class Mark(NamedTuple):
    tap: str
    call: str
    kind: str
    flaw: Flaw


class Place(NamedTuple):
    parent: str | None
    depth: int
    is_stock: bool  # one of torch's own layers, whose derivative is finite wherever it is


class Origin:
    """Each check returns its case, whether or not that is a new finding: a breakpoint needs all."""

    def __init__(self, book: Casebook, place_of: Callable[[str], Place]) -> None:
        self._book, self._place_of = book, place_of
        self.masks: set[str] = set()  # taps whose -Inf has done no harm
        self._spoiler: Case | None = None  # whose NaN may yet be in a graph or a gradient

    def start_afresh(self) -> None:
        """The step that it arose in has been given up."""
        self._spoiler = None

    def is_muted(self, tap: str) -> bool:
        return self._book.is_muted(NONFINITE, tap)

    def output_changed(self, moment: Moment, state: str) -> None:
        if not state:
            self._recover(moment, "forward")
        elif self._book.ongoing(NONFINITE, moment) is None and self._spoiler is None:
            figures = {"direction": "forward", "value": state, "seen_afterwards": False}
            message = f"The model's output has {state}."
            self._book.report(
                Case(NONFINITE, moment.entry, moment, moment, message, _GUARD, figures)
            )

    def forward(
        self, moment: Moment, marks: Sequence[Mark], batch: Batch | None, *, trains: bool
    ) -> Case | None:
        """A batch is kept only under guard."""
        outputs = [each for each in marks if each.kind == OUTPUT]
        first = next((each for each in outputs if each.flaw.worst != "-Inf"), None)
        if first is None:
            self.masks.update(each.tap for each in outputs)
            self._recover(moment, "forward")
            return None
        if _marks_of(marks, first.call, INPUT):  # as when the log of zero meets a Linear
            first = next((each for each in outputs if each.tap not in self.masks), first)
        case, known = (
            self._of_forward(moment, marks, first, batch),
            self._book.ongoing(NONFINITE, moment),
        )
        is_inherited = not (case.figures["weights_finite"] and case.figures["inputs_finite"])
        if known is not None and "count" not in known.figures:  # only the output had been seen
            self._book.withdraw(known)
            self._book.report(known := _afterwards(case, known.since))
        elif known is None and not (is_inherited and self._spoiler):
            self._book.report(known := case)
        if trains:
            self._spoiler = known or self._spoiler
        return case

    def backward(self, moment: Moment, marks: Sequence[Mark], batch: Batch | None) -> Case:
        return self._of_gradients(self._spoiler or self._of_backward(moment, marks, batch))

    def parameters(
        self, moment: Moment, marks: Sequence[Mark], batch: Batch | None, *, saw_outputs: bool
    ) -> Case | None:
        """`marks` are of their gradients."""
        if not marks:
            self._spoiler = None
            self._recover(moment, "backward")
            return None
        mark = marks[-1]
        message = f"The gradient of its {mark.kind} has {_amount(mark.flaw, samples=False)}."
        advice = "Look at what is done with this parameter, in forward() or in the loss."
        if len(marks) > 1:
            message = f"The gradients of {len(marks)} parameters are not finite,"
            message += f" from {marks[0].tap} to here."
            advice = "Look at what is done with the parameters in the loss, and at any clipping."
        if saw_outputs:
            message += " The outputs and gradients that were checked were finite."
        else:
            message += " No output could be checked, so it may have begun anywhere."
            advice = "Under torch.compile, run again with guard=True and compiled=True."
        figures = _figures(mark.flaw, "backward") | {
            "sample": None,
            "inputs_finite": saw_outputs or None,
        }
        case = Case(NONFINITE, mark.tap, moment, moment, message, advice, figures, batch=batch)
        return self._of_gradients(
            self._spoiler or case.showing(gradient_of(mark.kind), mark.flaw.first)
        )

    def _of_gradients(self, case: Case) -> Case:
        self._spoiler = case
        self._book.report(case)
        return case

    def _recover(self, moment: Moment, direction: str) -> None:
        known = self._book.ongoing(NONFINITE, moment)
        if known is not None and known.figures["direction"] == direction:
            self._book.end(NONFINITE, moment)

    def _of_forward(
        self, moment: Moment, marks: Sequence[Mark], first: Mark, batch: Batch | None
    ) -> Case:
        inputs = [each for each in _marks_of(marks, first.call, INPUT) if each.flaw.worst != "-Inf"]
        weights = [e.kind for e in marks if e.tap == first.call and e.kind not in (INPUT, OUTPUT)]
        figures = _figures(first.flaw, "forward") | {"inputs_finite": not inputs}
        figures["weights_finite"] = not weights
        message = f"Its output has {_amount(first.flaw)}."
        if weights:
            message += f" Its {weights[0]} was not finite already."
            advice = _GUARD if batch is None else "Look at how it was loaded or last updated."
            figures["seen_afterwards"] = batch is None and moment.pass_index > 0
        elif inputs and _marks_of(marks, moment.entry, INPUT):
            message += " It came in with the batch."
            advice = "Look at that sample in the data, and at how it was prepared."
        elif inputs:
            parent = self._place_of(first.call).parent or "the code that calls it"
            message += f" Its input was not finite already: it began before this, in {parent}."
            advice = "Look there for a division, log, sqrt or exp; actiscope.tap() can narrow it."
        else:
            message += " Its inputs were finite."
            advice = "Look in it for 0 / 0, a log or root of a negative, or a large exp."
            advice = _FLOAT16 if first.flaw.dtype == "float16" else advice
        if (explosion := self._book.ongoing(EXPLODING, moment)) is not None:
            advice = f"Values were exploding before this, at {explosion.tap}. {explosion.advice}"
            figures["exploded_at"] = explosion.tap
        case = Case(NONFINITE, first.tap, moment, moment, message, advice, figures, batch=batch)
        return case.showing(OUTPUT, first.flaw.first)

    def _of_backward(self, moment: Moment, marks: Sequence[Mark], batch: Batch | None) -> Case:
        """They are all of one tensor: the output of some layers, and the input of others."""
        flaw, makers = marks[0].flaw, [each.tap for each in marks if each.kind == GRAD]
        users = {e.call: self._place_of(e.call) for e in marks if e.kind == INPUT_GRAD}
        may_overflow = flaw.worst != "NaN" and flaw.dtype == "float16"
        suspects = [tap for tap, place in users.items() if may_overflow or not place.is_stock]
        figures = _figures(flaw, "backward") | {"inputs_finite": True}
        advice = "Look there for a derivative that is infinite, as of sqrt, log or a norm at 0."
        if suspects:
            tap, kind = max(suspects, key=lambda each: users[each].depth), INPUT_GRAD
            message = f"In backward, the gradient of its input has {_amount(flaw)}."
            message += " That of its output was finite."
        elif not makers:
            tap, kind = next(iter(users)), INPUT_GRAD
            message = f"In backward, the gradient of its input has {_amount(flaw)}."
        else:
            tap, kind, figures["inputs_finite"] = makers[0], GRAD, False
            outermost = self._place_of(makers[-1]).parent
            where = "the loss" if moment.entry in makers or outermost is None else outermost
            tap = makers[-1] if where == "the loss" else tap
            message = f"In backward, the gradient of its output has {_amount(flaw)}."
            message += f" It began after this layer, in {where}."
        advice = "Use a GradScaler, or bfloat16." if may_overflow else advice
        case = Case(NONFINITE, tap, moment, moment, message, advice, figures, batch=batch)
        return case.showing(kind, flaw.first)


def _marks_of(marks: Sequence[Mark], call: str, kind: str) -> list[Mark]:
    return [each for each in marks if each.call == call and each.kind == kind]


def _figures(flaw: Flaw, direction: str) -> dict[str, Any]:
    about = {"direction": direction, "value": flaw.worst, "seen_afterwards": False}
    return about | {"count": flaw.elements, "size": flaw.size, "sample": flaw.sample}


def _amount(flaw: Flaw, *, samples: bool = True) -> str:
    amount = f"{flaw.worst}: {flaw.elements:,} of {flaw.size:,} values are not finite"
    return f"{amount}, first in sample {flaw.sample}" if samples and flaw.size > 1 else amount


def _afterwards(case: Case, since: Moment) -> Case:
    if since.pass_index == case.seen.pass_index:
        return case
    message = f"Seen afterwards, as the first layer that was not finite. {case.message}"
    figures = {**case.figures, "seen_afterwards": True}
    advice = case.advice if "exploded_at" in figures else _GUARD
    return replace(case, since=since, message=message, advice=advice, figures=figures)
