"""This module has `check`, which tests how a model is wired, and the `Checklist` it returns."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from torch import nn

from actiscope.api.markup import element, finding_html
from actiscope.api.trace import Trace, trace
from actiscope.capture.modules import ModuleIndex, unwrapped
from actiscope.core.findings import NO_GRADIENT, WARNING, Finding, headline
from actiscope.core.text import printable
from actiscope.ui.notebook.cells import kernel_shell
from actiscope.wiring import dependence
from actiscope.wiring.answers import Answer
from actiscope.wiring.inputs import ModelInputs
from actiscope.wiring.padding import padding
from actiscope.wiring.parameters import parameters
from actiscope.wiring.runner import PassFailedError, Runner, running

_STATEMENTS = {
    "samples": "No sample's output depends on another sample",
    "causal": "No token's output depends on a later token",
    "padding": "Padding does not change the real tokens' outputs",
    "repeatable": "Two passes in eval mode agree",
    "gradients": "Every parameter gets a gradient",
    "ownership": "The model owns every parameter that it uses",
}
PASSED, FAILED, UNSURE, NOT_CHECKED = "passed", "failed", "unsure", "not checked"
_MARKS = {
    PASSED: ("✓", "#2a8a4a"),
    FAILED: ("✗", "#d33"),
    UNSURE: ("?", "#38c"),
    NOT_CHECKED: ("–", "#888"),
}


class Checklist:
    """A checklist has the results of `check`. It prints as text, and displays in a notebook.

    Attributes:
        findings: The faults, as a list of `Finding` with the warnings first.
        results: A dict with the keys `"samples"`, `"causal"`, `"padding"`, `"repeatable"`,
            `"gradients"` and `"ownership"`. Each value is `"passed"`, `"failed"`, `"unsure"` or
            `"not checked"`.
    """

    def __init__(self, model: nn.Module, inputs: ModelInputs, answers: dict[str, Answer]) -> None:
        self._model, self._inputs = model, inputs
        self._answers = {name: answers[name] for name in _STATEMENTS}
        found = [each for answer in self._answers.values() for each in answer.findings]
        self.findings: list[Finding] = sorted(found, key=lambda each: each.level != WARNING)
        self.results = {name: _result(each) for name, each in self._answers.items()}

    def trace(self, finding: Finding | int = 0) -> Trace:
        """Return a `Trace` of the checked batch, with the layer of a finding selected.

        `finding` is one of `findings`, or its position there.
        """
        if isinstance(finding, int):
            if not -len(self.findings) <= finding < len(self.findings):
                raise IndexError(f"There is no finding {finding}: there are {len(self.findings)}.")
            finding = self.findings[finding]
        args, kwargs = self._inputs.call_with(self._inputs.tensors)
        with contextlib.ExitStack() as undo:
            for module in self._model.modules():
                undo.callback(setattr, module, "training", module.training)
                module.training = finding.kind == NO_GRADIENT and module.training
            traced = trace(self._model, *args, **kwargs)
        with contextlib.suppress(LookupError):  # a layer that is never called is not in it
            traced.select(_node_of(finding, traced))
        return traced

    def __repr__(self) -> str:
        lines = [self._heading()]
        for name, answer in self._answers.items():
            lines.append(f"{self.results[name]:>11}  {_statement(name, answer)}")
            for each in answer.findings:
                texts = (f"{headline(each.kind, each.tap)}. {each.message}", each.advice)
                lines += [f"{'':15}{text}" for text in texts]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        rows = [element("h4", self._heading(), "margin:4px 0")]
        for name, answer in self._answers.items():
            mark, colour = _MARKS[result := self.results[name]]
            style = f"display:inline-block;width:1.5em;font-weight:bold;color:{colour}"
            sign = f'<span role="img" aria-label="{result}" style="{style}">{mark}</span>'
            faded = "opacity:0.7" if result == NOT_CHECKED else ""
            rows.append(f"<div>{sign}{element('span', _statement(name, answer), faded)}</div>")
            for each in answer.findings:
                rows.append(finding_html(each, headline(each.kind, each.tap), colour, "1.5em"))
        return "".join(rows)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        checklist = {"text/plain": repr(self), "text/html": self._repr_html_()}
        if not self.findings or kernel_shell() is None:
            display(checklist, raw=True)
            return
        from actiscope.ui.notebook.widgets import BEFORE_BUTTONS, buttons_for

        checklist["text/html"] += BEFORE_BUTTONS
        display(checklist, raw=True)
        # A widget of its own, so that the checklist is still there in a saved notebook.
        labels = [f"Trace {each.tap}" for each in self.findings]
        display(buttons_for(labels, lambda number: self.trace(number).widget))

    def _heading(self) -> str:
        counts = [(list(self.results.values()).count(each), each) for each in _MARKS]
        title = type(unwrapped(self._model, wholly=True)).__name__
        return f"Check of {title}: {', '.join(f'{n} {result}' for n, result in counts if n)}"


def _result(answer: Answer) -> str:
    if answer.findings:
        return FAILED if any(each.level == WARNING for each in answer.findings) else UNSURE
    return NOT_CHECKED if answer.why_not else PASSED


def _statement(name: str, answer: Answer) -> str:
    why_not = answer.why_not and f"Not checked, since {answer.why_not.rstrip('.')}."
    return " ".join(filter(None, (f"{_STATEMENTS[name]}.", why_not, answer.remark)))


def _node_of(finding: Finding, traced: Trace) -> str:
    """Return the node that shows a finding best: a parameter that it names, or else its layer."""
    names = {each.name for each in traced.nodes}
    return next((e for e in finding.figures.get("parameters", ()) if e in names), finding.tap)


def check(
    model: nn.Module,
    /,
    *args: Any,
    causal: bool | None = None,
    batch_dim: int | None = None,
    **kwargs: Any,
) -> Checklist:
    """Run `model(*args, **kwargs)` about ten times, to find mistakes in how it is wired.

    Give it a real batch of two or more different samples. If the model raises on that batch, so
    does `check`. The model, its gradients and the random state are left as they were, and a scope
    on the model does not see these passes. See docs/mistakes.md#wiring.

    Args:
        causal: Whether to check that no token depends on a later one. By default that is checked if
            a module has `is_causal`, `causal` or `is_decoder` set to True, or has "Causal" in its
            class's name.
        batch_dim: The batch axis of the first input: 0, or 1 for [time, batch]. The default is 0,
            unless the model has layers with `batch_first=False` and works only with 1.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"check() needs a torch.nn.Module, not a {type(model).__name__}.")
    if causal not in (None, True, False) or batch_dim not in (None, 0, 1):
        raise ValueError(
            f"causal must be True or False, and batch_dim must be 0 or 1, not {causal!r} and "
            f"{batch_dim!r}."
        )
    inputs = ModelInputs(model := unwrapped(model), args, kwargs)
    if not inputs.data or inputs.tensors[inputs.data[0]].dim() <= (batch_dim or 0):
        raise ValueError(
            "check() needs a batch of tensors to call the model with: check(model, x)."
        )
    with running(model, inputs, ModuleIndex(model, None, None)) as runner:
        answers = _ask(runner, causal, batch_dim)
    return Checklist(model, inputs, answers)


def _ask(runner: Runner, causal: bool | None, batch_dim: int | None) -> dict[str, Answer]:
    answers: dict[str, Answer] = {}
    axis = batch_dim or 0

    def ask(name: str, question: Callable[[], Answer]) -> None:
        try:
            answers[name] = question()
        except PassFailedError as error:
            answers[name] = Answer(why_not=f"a further pass raised {error}")

    def independence() -> Answer:
        nonlocal axis
        answer, axis = dependence.independence(runner, batch_dim)
        return answer

    ask("repeatable", functools.partial(dependence.repeatability, runner))
    can_compare = answers["repeatable"] == Answer() or runner.is_random
    why_not = answers["repeatable"].why_not or "two passes differ even on the same batch"
    answers |= dict.fromkeys(("samples", "causal", "padding"), Answer(why_not=why_not))
    if can_compare:
        ask("samples", independence)
        ask("padding", functools.partial(padding, runner, axis))
    if causal is False:
        answers["causal"] = Answer(why_not="causal=False was given")
    elif not (causal or dependence.declares_causality(runner.model)):
        answers["causal"] = Answer(
            why_not="the model does not say that it is causal. To check it, pass causal=True"
        )
    elif can_compare:
        ask("causal", functools.partial(dependence.causality, runner, axis, is_asked=bool(causal)))
    answers["gradients"], answers["ownership"] = parameters(runner)
    return answers
