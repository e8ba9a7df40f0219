"""This module reads a recording into a `Replica`, and follows the file as it grows."""

import sqlite3
import threading
from pathlib import Path

import numpy as np

from actiscope.io import encoding, parts
from actiscope.io.database import FileReader, explaining_errors
from actiscope.io.parts import Arrays, DamageError
from actiscope.io.replica import Replica
from actiscope.run.breaks import NoBreaks
from actiscope.run.history import columns_of, in_order
from actiscope.run.series import Rows, SeriesKey

_AT_ONCE = 256  # parts
_KINDS_WITH_ROWS = (parts.STATISTICS, parts.SUMMARY)


class FileFollower:
    """Loads a recording's new parts into its `replica` at each `catch_up`.

    Any thread may call its methods.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._last, self._lock = path, 0, threading.RLock()
        self._file_lock = threading.Lock()
        with explaining_errors(path):
            self._file: FileReader | None = FileReader(path)
        self.replica = Replica(self._arrays, NoBreaks())

    def close(self) -> None:
        with self._lock, self._file_lock:
            file, self._file = self._file, None
        self.replica.close()
        if file is not None:
            file.close()

    def catch_up(self) -> None:
        with self._lock:
            if (file := self._file) is None or self.replica.run.is_over:
                return
            if not file.is_in_place:
                raise FileNotFoundError(f"{self.path} has been moved, deleted or replaced.")
            before = self._last
            try:
                with explaining_errors(self.path):
                    self._read(file)
            finally:
                if self._last != before:
                    self.replica.changed()

    def every_row(self, key: SeriesKey) -> Rows | None:
        """Return all of a series' rows in the file, which may be more than the replica holds."""
        with self._lock:
            if (file := self._file) is None or not file.is_in_place:
                return None
            keys, seen = self.replica.keys, set[int]()
            only = [number for number, each in keys.items() if each == key]
            pieces: list[Rows] = [np.zeros(0, columns_of(key.group).dtype)]
            with explaining_errors(self.path):
                # Repeat, since the writer may meanwhile have merged parts into new ones.
                while unseen := sorted(self._ids_of_rows(file) - seen):
                    for number in unseen:
                        arrays = parts.arrays_of(self._arrays(number) or b"")
                        pieces += [rows for _, rows in encoding.rows_of(arrays, keys, only)]
                    seen.update(unseen)
            return in_order(key, np.concatenate(pieces))

    def _ids_of_rows(self, file: FileReader) -> set[int]:
        with self._file_lock:
            return {number for kind in _KINDS_WITH_ROWS for number in file.ids(kind)}

    def _read(self, file: FileReader) -> None:
        replica, before, size = self.replica, self._last, 0
        batches: list[Arrays] = []
        try:
            while True:
                with self._file_lock:
                    if not (found := file.after(self._last, _AT_ONCE)):
                        break
                for number, kind, text in found:
                    if number <= self._last:
                        raise DamageError("its parts are out of order")
                    if kind in _KINDS_WITH_ROWS:
                        batches.append(parts.arrays_of(data := self._arrays(number) or b""))
                        size += len(data)
                    else:
                        replica.take(number, kind, text)
                    self._last = number
                    if size > parts.LARGEST_ARRAYS:
                        replica.take_statistics(encoding.joined(batches))
                        batches, size = [], 0
        finally:
            replica.take_statistics(encoding.joined(batches))
        if self._last == before:
            return
        with self._file_lock:
            if file.count(parts.PICTURE, self._last) != len(replica.pictures):
                replica.pictures.keep_only(set(file.ids(parts.PICTURE)))

    def _arrays(self, number: int) -> bytes | None:
        with self._file_lock:
            try:
                return self._file.arrays(number) if self._file else None
            except sqlite3.OperationalError:
                raise
            except sqlite3.DatabaseError as error:
                raise DamageError(str(error)) from None
