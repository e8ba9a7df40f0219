"""A scope's statistics and findings, copied to TensorBoard as they come."""

import math
import textwrap
from collections import deque
from collections.abc import Callable
from time import perf_counter

import numpy as np

from actiscope.core.text import printable
from actiscope.health.history import COLUMNS, SCALAR, TAP, Entry
from actiscope.health.monitor import Monitor
from actiscope.health.series import Key
from actiscope.outputs.writers import Writer
from actiscope.viewer.chore import Chore

_INTERVAL = 1.0
# Passes stand in for steps only once it is clear that none is coming, or the axis would turn back.
_FIRST_UPDATE, _MOST_HELD = 120.0, 100_000
_FLAWS = ("nan", "inf")


class Mirror:
    """Threads: all writing is done on one of its own."""

    def __init__(self, monitor: Monitor, writer: Writer, failed: Callable[[str], None]) -> None:
        self._history, self._book, self._writer = monitor.history, monitor.book, writer
        self._failed = failed
        self._feed: deque[Entry] = self._history.subscribe()
        self._flawed_tags: set[str] = set()
        self._told: set[tuple[str, str, str]] = set()
        self._holds_until: float | None = None
        self._chore = Chore(self._write, _INTERVAL, self._stopped)

    def flush(self) -> None:
        self._holds_until = -math.inf if self._feed else self._holds_until
        self._chore.do_now()

    def close(self) -> None:
        self._holds_until = -math.inf
        self._chore.finish()
        self._history.unsubscribe(self._feed)

    def _write(self) -> None:
        if (has_news := bool(self._feed)) and not self._history.stepped:
            self._holds_until = self._holds_until or perf_counter() + _FIRST_UPDATE
            if perf_counter() < self._holds_until and len(self._feed) < _MOST_HELD:
                return
        for _ in range(len(self._feed)):
            self._write_entry(*self._feed[0])
            self._feed.popleft()
        for finding in self._book.findings():
            if (key := (finding.kind, finding.tap, finding.level)) not in self._told:
                # Indented, since TensorBoard would read a layer's name as Markdown.
                text = textwrap.indent(f"{printable(str(finding))}\n{finding.advice}", "    ")
                self._writer.add_text(f"Findings/{finding.kind}/{finding.tap}", text, finding.step)
                self._told.add(key)
                has_news = True
        if has_news:  # a writer that has been closed opens a new file for anything it is given
            self._writer.flush()

    def _write_entry(self, key: Key, data: bytes, amended: str | None) -> None:
        columns = COLUMNS[key.group]
        row = np.frombuffer(data, columns.dtype)[0].item()
        step = row[0] if self._history.stepped else row[1]
        if key.group == SCALAR:
            self._writer.add_scalar(f"Logged/{key.name}", row[2], step)
            return
        name = key.name if key.group == TAP else f"{key.name}.{key.parameter}"
        for figure, value in zip(columns.figures, row[2:], strict=False):
            tag = f"Statistics/{name}/{key.phase}/{figure}"
            if figure in _FLAWS and value:
                self._flawed_tags.add(tag)
            is_quiet = figure in _FLAWS and tag not in self._flawed_tags
            # In a new row, NaN stands for a figure that is not known.
            if amended == figure or not (amended or is_quiet or math.isnan(value)):
                self._writer.add_scalar(tag, value, step)

    def _stopped(self, error: Exception) -> None:
        self._history.unsubscribe(self._feed)
        self._feed.clear()
        self._failed(f"writing to TensorBoard has stopped: {type(error).__name__}: {error}")
