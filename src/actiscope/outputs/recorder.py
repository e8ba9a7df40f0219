"""Writing a live run to a recording: as it goes, or all that is in memory at once."""

import contextlib
import itertools
import math
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter

from actiscope.core.text import size_text
from actiscope.core.view import View
from actiscope.live.source import LiveSource
from actiscope.live.telling.album import Album
from actiscope.live.telling.journal import Journal
from actiscope.record.file import FileWriter, claim, journal_of
from actiscope.record.keeper import Filed, Keeper
from actiscope.record.parts import LARGEST_ARRAYS
from actiscope.viewer.chore import Chore, StopError

_INTERVAL = 0.3  # seconds between writes
_SPARE_TIME = 0.02  # in each, for the survey and for words, which hold the GIL
_FIRST_SURVEY, _SURVEY_INTERVAL = 5.0, 300.0
_LARGEST_PICTURE = 2 * 10**6
_PICTURE, _EVIDENCE, _SURVEY = 1 / 256, 1 / 64, 1 / 8  # the most of the limit that one may take


class Recorder:
    """Threads: all writing is done on one of its own, and training never waits for it."""

    def __init__(
        self, source: LiveSource, view: Callable[[], View], path: Path, limit: int
    ) -> None:
        self._source, self._view, self._limit, self.path = source, view, limit, path
        try:
            self._file = FileWriter(path, limit)
        except sqlite3.Error as error:
            raise OSError(_why_unwritten(path, error, limit)) from None
        self._journal, self._album = Journal(source, view), Album(source)
        self._keeper = Keeper(self._file, limit, self._journal.summary)
        self._unwritten: list[Filed] = []
        self._survey: Iterator[Filed] = iter(())
        self._survey_at = math.inf  # until there has been a pass
        self._is_hurried = self._is_closing = False
        self._chore = Chore(self._write, _INTERVAL, self._stopped)

    def flush(self) -> None:
        """With the latest of every tensor."""
        self._is_hurried = True
        self._chore.do_now()

    def close(self) -> None:
        self._is_hurried = self._is_closing = True
        if self._chore.finish():
            self._file.close()
        self._journal.close()

    def _write(self) -> None:
        if not self._file.is_in_place:
            raise StopError(f"{self.path} has been moved, deleted or replaced.")
        if self._is_closing:
            self._file.be_patient()
        # What could not be written for a lock goes first, so that it does not pile up.
        if self._commit():
            for filed in self._news():
                self._unwritten.append(filed)
            self._commit()

    def _commit(self) -> bool:
        try:
            if self._unwritten:
                self._keeper.write(self._unwritten)
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY and not self._is_closing:
                return False
            raise StopError(_why_unwritten(self.path, error, self._limit)) from None
        self._unwritten = []
        return True

    def _news(self) -> Iterator[Filed]:
        journal, album, source, limit = self._journal, self._album, self._source, self._limit
        is_closing, is_hurried, self._is_hurried = self._is_closing, self._is_hurried, False
        spare = math.inf if is_hurried or is_closing else _SPARE_TIME
        if self._survey_at == math.inf and source.phases():
            self._survey_at = perf_counter() + _FIRST_SURVEY
        if is_hurried or is_closing or perf_counter() > self._survey_at:
            self._survey = album.of_survey(min(int(_SURVEY * limit), LARGEST_ARRAYS))
            self._survey_at = perf_counter() + _SURVEY_INTERVAL if source.phases() else math.inf
            journal.review()
        yield from map(Filed, itertools.chain(journal.state(), journal.new_rows()))
        yield from album.of_findings(min(int(_EVIDENCE * limit), LARGEST_ARRAYS))
        panes = [*source.sampler.panes, *self._view().panes]
        yield from album.of_panes(panes, min(int(_PICTURE * limit), _LARGEST_PICTURE))
        deadline = perf_counter() + spare
        while perf_counter() < deadline and (filed := next(self._survey, None)):
            yield filed
        yield from map(Filed, album.speller.words(spare))
        yield from map(Filed, journal.run(is_over=is_closing))

    def _stopped(self, error: Exception) -> None:
        self._journal.close()
        self._unwritten, self._survey = [], iter(())
        why = str(error) if isinstance(error, StopError) else f"{type(error).__name__}: {error}"
        self._source.sampler.warn(f"the recording has stopped: {why}")
        if self._file.is_in_place:
            with contextlib.suppress(sqlite3.Error), self._file.transaction():
                # Without the path, since the file may be shared.
                cause = why.replace(str(self.path), "the file")
                for part in self._journal.run(is_over=True, why_stopped=cause):
                    self._file.add(part)


def save(source: LiveSource, view: View, path: Path, *, overwrite: bool) -> None:
    """The file appears whole or not at all."""
    with contextlib.ExitStack() as on_failure:
        if not (overwrite and path.is_file()):
            claim(path)
            on_failure.callback(path.unlink, missing_ok=True)
        draft = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}")
        for leftover in (draft, journal_of(draft)):
            on_failure.callback(leftover.unlink, missing_ok=True)
        try:
            _write_all(source, view, draft)
        except sqlite3.Error as error:
            raise OSError(_why_unwritten(path, error, None)) from None
        journal_of(path).unlink(missing_ok=True)  # or it would be applied to the new file
        draft.replace(path)
        on_failure.pop_all()


def _write_all(source: LiveSource, view: View, path: Path) -> None:
    with (
        contextlib.closing(FileWriter(path)) as file,
        contextlib.closing(Journal(source, lambda: view)) as journal,
        file.transaction(),
    ):
        album = Album(source)
        told = (journal.state(), journal.all_rows(), album.everything(), album.speller.words())
        for part in itertools.chain(*told, journal.run(is_over=True)):
            file.add(part)


def _why_unwritten(path: Path, error: sqlite3.Error, limit: int | None) -> str:
    code = error.sqlite_errorcode & 0xFF
    if code == sqlite3.SQLITE_FULL:
        if limit is not None and shutil.disk_usage(path.parent).free > limit:
            return f"record_limit={size_text(limit)} is too little for this model's statistics."
        return f"the disk that holds {path} is full."
    hint = "; the disk or a quota may be full" if code == sqlite3.SQLITE_IOERR else ""
    return f"{path} cannot be written: {error}{hint}."
