"""A run that is read from a file."""

import contextlib
import functools
import logging
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from actiscope.api import monitoring
from actiscope.api.replicated import Replicated
from actiscope.core.files import PathLike, resolved
from actiscope.record.file import numbered_beside
from actiscope.record.follower import Follower
from actiscope.record.replica import Replica
from actiscope.viewer.chore import Chore

_INTERVAL = 0.25  # seconds between looks at a file that may grow

_log = logging.getLogger("actiscope")


class Recording(Replicated):
    """What `open` returns. It is read as a scope is."""

    _CLOSED = "This recording is closed."

    def __init__(self, path: PathLike) -> None:
        with contextlib.ExitStack() as parts:
            self._follower = follower = Follower(resolved(path))
            parts.callback(follower.close)
            follower.catch_up()
            self._source = source = follower.replica
            self._start_at_its_view(parts)
            if not source.run.is_over:
                lost = functools.partial(_report_lost, source)
                parts.callback(Chore(follower.catch_up, _INTERVAL, lost).finish)
            self._opened(parts)

    @property
    def gaps(self) -> list[tuple[int, int]]:
        """The first and last step of each stretch in which the file could not be written."""
        self._settle()
        return list(self._source.run.gaps)

    def history(
        self, name: str, kind: str | None = None, *, phase: str | None = None
    ) -> dict[str, NDArray[Any]]:
        """As a scope's, but with every row that the file has."""
        self._settle()
        series = monitoring.series_of(self._source, name, kind, phase)
        rows = self._follower.every_row(series.key)
        return self._source.monitor.history.table(series, series.rows() if rows is None else rows)

    def __repr__(self) -> str:
        state = "" if self._is_open else ", closed"
        return f"<actiscope.Recording of {self._follower.path.name}: {len(self.taps)} taps{state}>"

    def _files_in_use(self) -> list[Path]:
        return [self._follower.path]

    def _settle(self) -> None:
        if self._source.problem is None:
            try:
                self._follower.catch_up()
            except (FileNotFoundError, ValueError) as error:
                _report_lost(self._source, error)


def _report_lost(source: Replica, error: Exception) -> None:
    source.problem = f"This recording is no longer followed: {error}"
    source.changed()


def open(path: PathLike) -> Recording:
    """Show a recording, made by `watch(record=)` or `Scope.save`, and follow it if it grows.

    It needs neither the model nor a GPU, and nothing in the file is run.
    """
    recording = Recording(path)
    if later := numbered_beside(resolved(path)):  # a cell that was run again has written there
        _log.warning(
            "actiscope: opened %s; a later run may be in %s.", path, later[max(later)].name
        )
    recording._present(
        "This recording was opened again.",
        "This recording was closed to free memory. Run its cell again to explore it.",
    )
    return recording
