"""This module has `open`, which shows a run from a recording file.

`ReplicaBrowser` is the part that a `Recording` shares with an `Attachment`.
"""

import contextlib
import functools
import logging
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from actiscope.api import browsing
from actiscope.api.browsing import RunBrowser
from actiscope.core.files import PathLike, resolved
from actiscope.core.threads import PeriodicTask
from actiscope.io.database import numbered_beside
from actiscope.io.file_follower import FileFollower
from actiscope.io.parts import LARGEST_ARRAYS
from actiscope.io.remote_source import RemoteSource
from actiscope.io.replica import Replica
from actiscope.run.ring import SLOTS, HostRing
from actiscope.run.rings import Rings

# Room for a layer's six panes and an image. Only the pages that are written to take memory.
_SLOT_BYTES = 8 * LARGEST_ARRAYS

_INTERVAL = 0.25  # seconds between polls of a file that may grow

_log = logging.getLogger("actiscope")


class ReplicaBrowser(RunBrowser):
    """Browses a `Replica`: a run rebuilt from a file or from another process's messages."""

    _source: Replica

    def _start_with_saved_view(
        self, parts: contextlib.ExitStack, remote: RemoteSource | None = None
    ) -> None:
        """Start the viewer, and restore the view that came with the run."""
        source, rings = self._source, Rings(HostRing(SLOTS * _SLOT_BYTES))
        graph_provider = None if remote is None else remote.graph_provider
        self._start_cpu_viewer(source, rings, parts, graph_provider, remote)
        if (view := source.view) is not None:
            self._viewer.worker.call(lambda: self._viewer.panes.restore(view))


class Recording(ReplicaBrowser):
    """A recording is a run that is read from a file, and is what `open` returns."""

    _CLOSED = "This recording is closed."

    def __init__(self, path: PathLike) -> None:
        with contextlib.ExitStack() as parts:
            self._follower = follower = FileFollower(resolved(path))
            parts.callback(follower.close)
            follower.catch_up()
            self._source = source = follower.replica
            self._start_with_saved_view(parts)
            if not source.run.is_over:
                lost = functools.partial(_report_lost, source)
                parts.callback(PeriodicTask(follower.catch_up, _INTERVAL, lost).finish)
            self._opened(parts)

    @property
    def gaps(self) -> list[tuple[int, int]]:
        """The first and last step of each period in which the file could not be written."""
        self._settle()
        return list(self._source.run.gaps)

    def history(
        self, name: str, kind: str | None = None, *, phase: str | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return statistics over time, as `Scope.history` does, with every row in the file."""
        self._settle()
        series = browsing.series_of(self._source, name, kind, phase)
        rows = self._follower.every_row(series.key)
        return self._source.data.history.table(series, series.rows() if rows is None else rows)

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
    source.problem = f"This recording is no longer being checked for new steps: {error}"
    source.changed()


def open(path: PathLike) -> Recording:
    """Open a recording that `watch(record=)` or `Scope.save` wrote.

    In a notebook it displays the widget. It needs neither the model nor a GPU, and runs nothing
    from the file. If the run is still writing the file, the recording keeps up with it.
    """
    recording = Recording(path)
    if later := numbered_beside(resolved(path)):  # a rerun cell records to a numbered file
        _log.warning(
            "actiscope: opened %s; a later run may be in %s.", path, later[max(later)].name
        )
    recording._present(
        "This recording was replaced when its cell was run again.",
        "This recording was closed to free memory. Run its cell again to explore it.",
    )
    return recording
