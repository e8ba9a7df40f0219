"""This module copies a scope's statistics and findings to TensorBoard or wandb as the run goes.

A writer is any object with the methods of a SummaryWriter, or a wandb run. Neither library is
imported here.
"""

import math
import textwrap
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from actiscope.core.findings import Finding
from actiscope.core.signals import part_names
from actiscope.core.text import printable
from actiscope.core.threads import PeriodicTask
from actiscope.io.wandb_writer import WandbWriter, is_wandb_run
from actiscope.run.data import RunData
from actiscope.run.history import AUTOMATIC, SCALAR, SIGNAL, TAP, columns_of
from actiscope.run.series import SeriesKey

Writer = Any

_INTERVAL = 1.0
# Rows are held back until the first step, within these limits. Writing them by pass and later ones
# by step would make the x axis run backwards.
_FIRST_UPDATE, _MOST_HELD = 120.0, 30 * 10**6  # seconds, and bytes
_NONFINITE_COUNTS = ("nan", "inf")


def checked_writer(writer: object, *methods: str, or_wandb: bool = False) -> Writer:
    """Return `writer`, or raise TypeError if it lacks any of the methods."""
    if or_wandb and is_wandb_run(writer):
        return writer
    if not all(callable(getattr(writer, name, None)) for name in methods):
        wandb = " or the run that wandb.init() returns" * or_wandb
        raise TypeError(
            f"The writer must be a torch.utils.tensorboard.SummaryWriter{wandb}, not a "
            f"{type(writer).__name__}. A Lightning logger has one as its .experiment."
        )
    return writer


class ScopeWriter:
    """Writes a scope's statistics and findings to a writer, on a thread of its own."""

    def __init__(
        self,
        data: RunData,
        writer: Writer,
        settle: Callable[[], object],
        failed: Callable[[str], None],
    ) -> None:
        """`settle` waits until all that has been measured is in `data`."""
        self._history, self._log, self._writer = data.history, data.finding_log, writer
        self._settle, self._failed, self._name = settle, failed, "TensorBoard"
        if is_wandb_run(writer):
            self._writer, self._name = WandbWriter(writer, self._catch_up), "wandb"
            if not self._writer.is_told_of_finish:
                failed("this wandb lacks Run._teardown_hooks, so the last steps may not reach it.")
        # Every step of every layer would be hundreds of scalars, at 0.1 ms each.
        self._feed = self._history.subscribe(is_sampled=True)
        self._nonfinite_tags: set[str] = set()
        self._written_findings: set[tuple[str, str, str, int]] = set()
        self._holds_until: float | None = None
        self._task = PeriodicTask(self._write, _INTERVAL, self._stopped)

    def flush(self) -> None:
        self._holds_until = -math.inf if self._feed.nbytes else self._holds_until
        self._task.do_now()

    def close(self) -> None:
        self._holds_until = -math.inf
        self._task.finish()
        self._history.unsubscribe(self._feed)
        if isinstance(self._writer, WandbWriter):
            self._writer.close()

    def _catch_up(self) -> None:
        self._settle()
        self.flush()

    def _write(self) -> None:
        if (has_news := bool(self._feed.nbytes)) and not self._history.stepped:
            self._holds_until = self._holds_until or perf_counter() + _FIRST_UPDATE
            if perf_counter() < self._holds_until and self._feed.nbytes < _MOST_HELD:
                return
        for entry in self._feed.take():
            for row in np.frombuffer(entry.news, columns_of(entry.key.group).dtype).tolist():
                self._write_row(entry.key, row)
        for finding in self._log.findings():
            key = finding.kind, finding.tap, finding.level, finding.step
            if key not in self._written_findings:
                self._write_finding(finding)
                self._written_findings.add(key)
                has_news = True
        if has_news:  # a writer that has been closed opens a new file for anything it is given
            self._writer.flush()

    def _write_finding(self, finding: Finding) -> None:
        if isinstance(self._writer, WandbWriter):
            self._writer.add_finding(finding)
        else:
            # Indented, since TensorBoard would read a layer's name as Markdown.
            text = textwrap.indent(f"{printable(str(finding))}\n{finding.advice}", "    ")
            self._writer.add_text(f"Findings/{finding.kind}/{finding.tap}", text, finding.step)

    def _write_row(self, key: SeriesKey, row: tuple[Any, ...]) -> None:
        columns = columns_of(key.group)
        step, pass_index, *values = row
        step = step if self._history.stepped else pass_index
        if key.group == SCALAR:
            group = "Training" if key.parameter == AUTOMATIC else "Logged"
            self._writer.add_scalar(f"{group}/{key.name}", values[0], step)
            return
        if key.group.startswith(SIGNAL):
            tag, (value, parts) = f"Signals/{key.name}/{key.phase}/{key.parameter}", values
            self._writer.add_scalar(tag, value, step)
            for part, value in zip(part_names(key.parameter, len(parts)), parts, strict=True):
                self._writer.add_scalar(f"{tag}/{part}", float(value), step)
            return
        name = key.name if key.group == TAP else f"{key.name}.{key.parameter}"
        for statistic, value in zip(columns.statistics, values, strict=False):
            tag = f"Statistics/{name}/{key.phase}/{statistic}"
            if statistic in _NONFINITE_COUNTS and value > 0:
                self._nonfinite_tags.add(tag)
            is_quiet = statistic in _NONFINITE_COUNTS and tag not in self._nonfinite_tags
            if not (is_quiet or math.isnan(value)):  # NaN means that the statistic is unknown
                self._writer.add_scalar(tag, value, step)

    def _stopped(self, error: Exception) -> None:
        self._history.unsubscribe(self._feed)
        self._failed(f"writing to {self._name} has stopped: {type(error).__name__}: {error}")
