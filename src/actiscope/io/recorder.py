"""This module writes a live run to a recording: `Recorder` as it goes, and `save` all at once."""

import contextlib
import itertools
import logging
import math
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter

from actiscope.capture.live_source import LiveSource
from actiscope.core.files import check_output, replacing
from actiscope.core.text import gaps_text, size_text
from actiscope.core.threads import PeriodicTask, StopError
from actiscope.core.view import View
from actiscope.io.database import (
    SUFFIX,
    FilePart,
    FileWriter,
    LimitedWriter,
    create_numbered,
    is_recording,
    journal_of,
)
from actiscope.io.live_encoding import SnapshotEncoder, StatsEncoder
from actiscope.io.parts import LARGEST_ARRAYS, PICTURE

_INTERVAL = 0.3  # seconds between writes
_SPARE_TIME = 0.02  # seconds per write for snapshots, and for token text: both hold the GIL
_FIRST_SNAPSHOTS, _SNAPSHOTS_INTERVAL = 5.0, 300.0  # seconds
_LARGEST_PICTURE = 2 * 10**6
_PICTURE, _EVIDENCE, _SNAPSHOTS = 1 / 256, 1 / 64, 1 / 8  # largest shares of the size limit
# SQLite's errors for a disk or a quota that is full, or a drive that is briefly unavailable.
_TRANSIENT_ERRORS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
_MOST_WAITING = 10**7  # bytes of statistics, while the disk is full
_MOST_GAPS, _MOST_LOGGED_GAPS = 100, 3

_log = logging.getLogger("actiscope")


class Recorder:
    """Writes a run to a new file, on a thread of its own, so that training never waits for it.

    While the disk is full, pictures are dropped and statistics wait in memory. The recording goes
    on when there is room again, and lists those steps as a gap.
    """

    def __init__(
        self, source: LiveSource, view: Callable[[], View], path: Path, limit: int
    ) -> None:
        self._source, self._view, self._limit = source, view, limit
        self.path = create_numbered(path)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.path.unlink, missing_ok=True)
            try:
                self._file = FileWriter(self.path, limit)
            except sqlite3.Error as error:
                raise OSError(_why_unwritten(self.path, error, limit)) from None
            on_failure.pop_all()
        # Create the table early, so that the file opens at once. The first write reports any error.
        with contextlib.suppress(sqlite3.Error):
            self._file.create_table()
        if self.path != path:
            _log.warning(
                "actiscope: %s already exists, so this run records to %s.", path, self.path
            )
        self._stats_encoder = StatsEncoder(source, view)
        self._snapshot_encoder = SnapshotEncoder(source)
        self._limited_writer = LimitedWriter(self._file, limit, self._stats_encoder.summary)
        self._unwritten: list[FilePart] = []
        self._snapshots: Iterator[FilePart] = iter(())
        self._snapshots_at = math.inf  # until there has been a pass
        self._is_flushing = self._is_closing = self._needs_summary = False
        self._gaps: list[tuple[int, int]] = []
        self._gap_start: int | None = None  # while the file cannot be written
        self._written_step = 0
        self._task = PeriodicTask(self._write, _INTERVAL, self._stopped)

    def flush(self) -> None:
        """Write at once, including the latest snapshot of every tensor."""
        self._is_flushing = True
        self._task.do_now()

    def close(self) -> None:
        self._is_flushing = self._is_closing = True
        if self._task.finish():
            self._file.close()
        self._stats_encoder.close()

    def _write(self) -> None:
        if not self._file.is_in_place:
            raise StopError(f"{self.path} has been moved, deleted or replaced.")
        if self._is_closing:
            self._file.extend_timeout()
        step = self._step
        try:
            # What could not be written before goes first, so that it does not pile up.
            self._commit()
            for file_part in self._due_parts():
                self._unwritten.append(file_part)
            self._commit()
        except sqlite3.Error as error:
            why = _why_unwritten(self.path, error, self._limit)
            if self._is_closing or not (_is_transient(error) or _is_locked(error)):
                raise StopError(why) from None
            if _is_transient(error):
                self._wait_for_room(why)
        else:
            self._written_step = step
            if self._gap_start is not None:
                self._end_gap(step)

    @property
    def _step(self) -> int:
        """The run's latest step, or its latest pass if it has no optimizer."""
        return self._source.capture.steps.last.time

    def _commit(self) -> None:
        if self._unwritten:
            self._limited_writer.write(self._unwritten)
        self._unwritten = []

    def _wait_for_room(self, why: str) -> None:
        """Begin or continue a gap, and limit what waits in memory while the disk is full."""
        if self._gap_start is None:
            self._gap_start = self._written_step
            self._warn_of_gap(f"the recording is interrupted, and will go on when it can: {why}")
        self._unwritten = [e for e in self._unwritten if e.part.kind != PICTURE or e.is_evidence]
        self._snapshots = iter(())
        self._snapshot_encoder.repeat_snapshots()
        self._stats_encoder.list_series_again()
        most = min(_MOST_WAITING, self._limit // 16)
        self._needs_summary |= self._stats_encoder.drop_rows_past(most)

    def _end_gap(self, step: int) -> None:
        gaps = self._gaps_until(step)
        stepped = self._source.data.history.stepped
        self._warn_of_gap(f"the recording has resumed, and {gaps_text(gaps, stepped=stepped)}")
        self._gaps, self._gap_start = gaps, None

    def _gaps_until(self, step: int) -> list[tuple[int, int]]:
        """Return the gaps, including any open one. Past _MOST_GAPS, it is merged with the last."""
        if self._gap_start is None:
            return self._gaps
        if len(self._gaps) < _MOST_GAPS:
            return [*self._gaps, (self._gap_start, step)]
        return [*self._gaps[:-1], (self._gaps[-1][0], step)]

    def _warn_of_gap(self, what: str) -> None:
        """Warn of a gap. Only the first few are logged, as a nearly full disk can cause many."""
        self._source.capture.warn(what, is_logged=len(self._gaps) < _MOST_LOGGED_GAPS)

    def _due_parts(self) -> Iterator[FilePart]:
        """Yield the parts that are due for this write."""
        stats, snapshots = self._stats_encoder, self._snapshot_encoder
        source, limit = self._source, self._limit
        is_closing, is_flushing, self._is_flushing = self._is_closing, self._is_flushing, False
        spare = math.inf if is_flushing or is_closing else _SPARE_TIME
        if self._snapshots_at == math.inf and source.data.phases:
            self._snapshots_at = perf_counter() + _FIRST_SNAPSHOTS
        if is_flushing or is_closing or perf_counter() > self._snapshots_at:
            self._snapshots = snapshots.of_snapshots(min(int(_SNAPSHOTS * limit), LARGEST_ARRAYS))
            self._snapshots_at = (
                perf_counter() + _SNAPSHOTS_INTERVAL if source.data.phases else math.inf
            )
            stats.review()
        self._needs_summary |= stats.drop_rows_past(limit // 8)
        yield from map(FilePart, itertools.chain(stats.state(), stats.new_rows()))
        if self._needs_summary:
            yield from map(FilePart, stats.summary(min(limit // 16, LARGEST_ARRAYS)))
            self._needs_summary = False
        yield from snapshots.of_findings(min(int(_EVIDENCE * limit), LARGEST_ARRAYS))
        panes = [*source.panes, *self._view().panes]
        yield from snapshots.of_panes(panes, min(int(_PICTURE * limit), _LARGEST_PICTURE))
        deadline = perf_counter() + spare
        while perf_counter() < deadline and (file_part := next(self._snapshots, None)):
            yield file_part
        yield from map(FilePart, snapshots.token_decoder.words(spare))
        yield from map(FilePart, stats.run(is_over=is_closing, gaps=self._gaps_until(self._step)))

    def _stopped(self, error: Exception) -> None:
        self._stats_encoder.close()
        self._unwritten, self._snapshots = [], iter(())
        why = str(error) if isinstance(error, StopError) else f"{type(error).__name__}: {error}"
        self._source.capture.warn(f"the recording has stopped: {why}")
        if self._file.is_in_place:
            with contextlib.suppress(sqlite3.Error), self._file.transaction():
                # Without the path, since the file may be shared.
                cause = why.replace(str(self.path), "the file")
                for part in self._stats_encoder.run(
                    is_over=True, why_stopped=cause, gaps=self._gaps
                ):
                    self._file.add(part)


def save(source: LiveSource, view: View, path: Path, *, overwrite: bool) -> None:
    """Write all that is in memory. The file appears whole or not at all."""
    if path.exists() and not (overwrite and path.is_file()):
        what = "is a folder" if path.is_dir() else "exists, and is not overwritten"
        raise FileExistsError(f"{path} {what}. Choose another name for the recording.")
    if not is_recording(path):
        check_output(path, [SUFFIX])
    with replacing(path) as draft:
        try:
            _write_all(source, view, draft)
        except sqlite3.Error as error:
            journal_of(draft).unlink(missing_ok=True)
            raise OSError(_why_unwritten(path, error, None)) from None
        if not overwrite:
            path.touch(exist_ok=False)  # another process may have taken the name meanwhile
        journal_of(path).unlink(missing_ok=True)  # SQLite would apply an old one to the new file


def _write_all(source: LiveSource, view: View, path: Path) -> None:
    with (
        contextlib.closing(FileWriter(path)) as file,
        contextlib.closing(StatsEncoder(source, lambda: view)) as stats,
        file.transaction(),
    ):
        snapshots = SnapshotEncoder(source)
        pieces = (
            stats.state(),
            stats.all_rows(),
            snapshots.everything(),
            snapshots.token_decoder.words(),
        )
        for part in itertools.chain(*pieces, stats.run(is_over=True)):
            file.add(part)


def _is_transient(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF in _TRANSIENT_ERRORS


def _is_locked(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY


def _why_unwritten(path: Path, error: sqlite3.Error, limit: int | None) -> str:
    code = error.sqlite_errorcode & 0xFF
    if code == sqlite3.SQLITE_FULL:
        if limit is not None and shutil.disk_usage(path.parent).free > limit:
            return (
                f"record_limit={size_text(limit)} is too small for this model's statistics. Raise "
                "it."
            )
        return f"the disk that holds {path} is full."
    hint = "; the disk or a quota may be full" if code == sqlite3.SQLITE_IOERR else ""
    return f"{path} cannot be written: {error}{hint}."
