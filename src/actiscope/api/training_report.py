"""This module has `TrainingReport`, which sums up a run for a bug report: `scope.report()`."""

import dataclasses
import math
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from actiscope.api.markup import element, finding_html, table_html
from actiscope.core.findings import WARNING, Finding, finding_text
from actiscope.core.form import evenly
from actiscope.core.names import EVAL
from actiscope.core.text import counted, printable, shape_text, share_text
from actiscope.run.data import RunData, Source
from actiscope.ui.layer_list import latest_statistics

_MOST_ROWS = 40  # in text and HTML, besides the layers with findings
_MEAN_OF = 20  # the most losses that are averaged at each end of a run
_COLUMNS = ("mean", "std", "abs_max", "zeros", "dead", "grad_rms", "update_ratio")
_SHARES = ("zeros", "dead")


class TrainingReport:
    """A training report sums up a run at the moment that `Scope.report` is called.

    It has the findings, how the run ended, the first and last loss, what was and was not checked,
    and the latest statistics of each layer. `print(report)` gives plain text to paste into a bug
    report, and a notebook displays it as HTML. Both list the layers that have findings, and up to
    40 others.
    """

    def __init__(self, source: Source) -> None:
        data, status = source.data, source.status()
        self.title, self.ending, self.coverage = data.title, data.state_text, status.coverage
        self.findings: list[Finding] = data.finding_log.findings()
        self.problems = [each for each in (status.problem,) if each]
        self._muted = len(data.finding_log.diagnoses) - len(self.findings)
        self._phase = data.history.main_phase
        self.layers = _layers(data, self._phase)
        self.scalars = _scalars(data)
        self._loss_line = _loss_line(data)
        self.checked, self.not_checked = _checks(data, self.layers)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON data, with every layer. NaN is None, and Inf is "inf".

        A finding's `cause` is the position of another in the list, or None.
        """
        names = [each.name for each in dataclasses.fields(Finding) if each.compare]
        roots = [n for n, each in enumerate(self.findings) if each.cause is None]
        findings = [
            {name: getattr(each, name) for name in names}
            | {"cause": each.cause and max(root for root in roots if root < n)}
            for n, each in enumerate(self.findings)
        ]
        fields = ("title", "ending", "coverage", "checked", "not_checked", "problems", "scalars")
        content = {name: getattr(self, name) for name in fields}
        return {
            name: _plain(each)
            for name, each in (content | {"findings": findings, "layers": self.layers}).items()
        }

    def __repr__(self) -> str:
        lines = [self._heading(), self.ending, *self._scalar_lines(), "", self._verdict()]
        for each in self.findings:
            indent = "    " if each.cause else ""
            lines += ["", f"{indent}{each.level}: {finding_text(each)}"]
            lines += [f"{indent}  {text}" for text in (each.message, each.advice)]
        table = [[printable(cell) for cell in row] for row in self._table()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = (
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in table
        )
        lines += ["", *self._check_lines(), "", *(rows if self.layers else ()), *self._remarks()]
        return "\n".join(map(printable, lines)).rstrip()

    def _repr_html_(self) -> str:
        def finding(each: Finding) -> str:
            colour = "#d33" if each.level == WARNING else "#38c"
            title = f"{finding_text(each)} ({each.level})"
            return finding_html(each, title, colour, "20px" if each.cause else "0")

        table = table_html(self._table()) if self.layers else ""
        return "".join(
            [
                element("h4", self._heading()),
                *(element("div", each) for each in (self.ending, *self._scalar_lines())),
                element("p", self._verdict(), "font-weight:bold;margin:8px 0"),
                *map(finding, self.findings),
                *(element("div", each) for each in self._check_lines()),
                table,
                *(element("div", each) for each in self._remarks()),
            ]
        )

    def _heading(self) -> str:
        return f"actiscope {version('actiscope')} report on {self.title}"

    def _verdict(self) -> str:
        warnings = sum(each.level == WARNING for each in self.findings)
        counts = {"warning": warnings, "note": len(self.findings) - warnings}
        parts = [counted(n, noun) for noun, n in counts.items() if n]
        muted = f" Muted: {self._muted} more." if self._muted > 0 else ""
        return f"{' and '.join(parts) or 'No findings'}.{muted}"

    def _scalar_lines(self) -> list[str]:
        return [
            (name == "loss" and self._loss_line)
            or f"{name}: {first:.4g} at the start, {last:.4g} at the end"
            for name, (first, last) in self.scalars.items()
        ]

    def _check_lines(self) -> list[str]:
        first, *others = (self.coverage or "").split("; ")
        lines = [f"Measured: {first}."] if first else []
        lines += [f"{each[0].upper()}{each[1:]}." for each in others]
        lines += [f"Checked: {', '.join(self.checked)}."] if self.checked else []
        lines += [f"Not checked: {what}, since {why}." for what, why in self.not_checked.items()]
        return [*lines, *self.problems]

    def _shown(self) -> list[dict[str, Any]]:
        chosen = {each["name"] for each in evenly(self.layers, _MOST_ROWS)}
        chosen.update(each.tap for each in self.findings)
        return [each for each in self.layers if each["name"] in chosen]

    def _table(self) -> list[list[str]]:
        rows = [
            [
                each["name"],
                shape_text(each["shape"]),
                *(_cell(name, each[name]) for name in _COLUMNS),
            ]
            for each in self._shown()
        ]
        return [[f"layer ({self._phase})", "shape", *_COLUMNS], *rows]

    def _remarks(self) -> list[str]:
        shown, count = len(self._shown()), len(self.layers)
        remarks = ["dead, grad_rms and update_ratio may be from an earlier step."] * bool(count)
        if shown < count:
            remarks.append(
                f"The table shows {shown:,} of {count:,} layers. to_dict() has them all."
            )
        return remarks


def _layers(data: RunData, phase: str) -> list[dict[str, Any]]:
    return [
        {"name": name, "shape": data.history.shapes.get((phase, name), ())}
        | {column: latest[column] for column in _COLUMNS}
        for name, series in list(data.history.taps.get(phase, {}).items())
        if series.data and (latest := latest_statistics(series.rows()))
    ]


def _scalars(data: RunData) -> dict[str, tuple[float, float]]:
    """Return the first and the last value of the loss, the rates and the logged numbers."""
    values = {name: each.rows()["value"] for name, each in list(data.history.scalars.items())}
    return {name: (each.item(0), each.item(-1)) for name, each in values.items() if len(each)}


def _loss_line(data: RunData) -> str | None:
    """Describe a long run's loss by its means at both ends, since single batches are noisy."""
    series = data.history.scalars.get("loss")
    if series is None or (count := min(len(values := series.rows()["value"]) // 10, _MEAN_OF)) < 2:
        return None
    first, last = (sum(each.tolist()) / count for each in (values[:count], values[-count:]))
    ends = f"{first:.4g} at the start, {last:.4g} at the end"
    return f"loss: {ends} (each is the mean of {count} losses)"


def _checks(data: RunData, layers: Sequence[dict[str, Any]]) -> tuple[list[str], dict[str, str]]:
    """Return the families of rules that had something to judge, and why each other had not."""
    history = data.history
    parameters = [each.rows() for each in list(history.parameters.values())]
    has_gradients, has_updates = (
        any((rows[name] == rows[name]).any() for rows in parameters)  # that is, any is not NaN
        for name in ("grad_rms", "update_ratio")
    )
    families = {
        "outputs and inputs": (bool(layers), "no pass was measured"),
        "gradients": (has_gradients, "none was measured"),
        "the loss": ("loss" in history.scalars, "no loss was recorded"),
        "the optimizer": (has_updates, "no update by a torch.optim optimizer was measured"),
        "evaluation": (EVAL in data.phases, "no pass without gradients was seen"),
    }
    checked = [name for name, (has_run, _) in families.items() if has_run]
    return checked, {name: why for name, (has_run, why) in families.items() if not has_run}


def _cell(column: str, value: float) -> str:
    if not math.isfinite(value):
        return "-" if math.isnan(value) else "not finite"
    return share_text(value) if column in _SHARES else f"{value:.3g}"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
