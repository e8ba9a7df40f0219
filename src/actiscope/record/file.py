"""The SQLite file. It has a rollback journal, not a WAL, so that between two writes it is one
file that can be copied, and so that it can be on a network drive.

Nothing here opens it but through SQLite: closing any other descriptor would drop its locks.
"""

import contextlib
import errno
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from actiscope.record import parts
from actiscope.record.parts import DamageError, Part

SUFFIX = ".actiscope"
APPLICATION_ID = int.from_bytes(b"ActS")
_TABLE = (
    "CREATE TABLE parts (id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, "
    "json TEXT NOT NULL, arrays BLOB NOT NULL)"
)
PAGE = 4096
_WRITERS_PATIENCE, _READERS_PATIENCE = 1.0, 10.0  # seconds, for the other to let go


class _File:
    """Any one thread at a time may use it."""

    def __init__(self, path: Path, patience: float) -> None:
        self.path, self._identity = path, path.stat()
        # Even a reader asks to write, if it may, so as to undo a write that was cut off.
        self._connection = sqlite3.connect(
            f"{path.as_uri()}?mode=rw",
            patience,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )

    def close(self) -> None:
        self._connection.close()

    @property
    def is_in_place(self) -> bool:
        """Whether its path still leads to it."""
        try:
            return os.path.samestat(self._identity, self.path.stat())
        except OSError:
            return False

    def ids(self, kind: str) -> list[int]:
        return [n for (n,) in self._ask("SELECT id FROM parts WHERE kind = ? ORDER BY id", kind)]

    def arrays(self, number: int) -> bytes | None:
        """None if that part has gone."""
        found = self._ask("SELECT CAST(arrays AS BLOB) FROM parts WHERE id = ?", number)
        return found[0][0] if found else None

    def _ask(self, statement: str, *values: object) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def _setting(self, name: str) -> int:
        return int(self._ask(f"PRAGMA {name}")[0][0])


class FileWriter(_File):
    def __init__(self, path: Path, limit: int | None = None) -> None:
        """`path` is an empty file. It never grows past `limit` bytes."""
        super().__init__(path, _WRITERS_PATIENCE)
        self._limit, self._has_table = limit, False

    def create_table(self) -> None:
        """Make the file a recording, unless it is one. After an error it can be tried again."""
        if self._has_table:
            return
        with self._connection:
            self._connection.executescript(
                f"""PRAGMA page_size = {PAGE}; PRAGMA synchronous = NORMAL;
                PRAGMA secure_delete = OFF; BEGIN; PRAGMA application_id = {APPLICATION_ID};
                PRAGMA user_version = {parts.VERSION}; {_TABLE};
                CREATE INDEX by_kind ON parts (kind); COMMIT;"""
            )
        self._has_table = True
        if self._limit is not None:
            self._ask(f"PRAGMA max_page_count = {self._limit // PAGE}")

    @property
    def used(self) -> int:
        """Bytes. The pages of what has been deleted are used again."""
        return PAGE * (self._setting("page_count") - self._setting("freelist_count"))

    def be_patient(self) -> None:
        """For the last write, which cannot be tried again."""
        self._ask(f"PRAGMA busy_timeout = {1000 * _READERS_PATIENCE:.0f}")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self.create_table()
        self._ask("BEGIN EXCLUSIVE")
        with self._connection:
            yield

    def add(self, part: Part) -> int:
        if part.kind in parts.REPLACED:
            self._ask("DELETE FROM parts WHERE kind = ?", part.kind)
        adding = "INSERT INTO parts (kind, json, arrays) VALUES (?, ?, ?)"
        return self._connection.execute(adding, part).lastrowid or 0

    def delete(self, numbers: Iterable[int]) -> None:
        self._connection.executemany("DELETE FROM parts WHERE id = ?", ((n,) for n in numbers))


class FileReader(_File):
    """Each read is short, since a writer must wait for it."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder, not a recording.")
        if not path.exists():
            raise FileNotFoundError(errno.ENOENT, "There is no recording", str(path))
        if not path.is_file():
            raise ValueError(f"{path} is not an actiscope recording: it is no ordinary file.")
        if not os.access(path, os.R_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        super().__init__(path, _READERS_PATIENCE)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, parts.LARGEST_PART)
            self._check()
            on_failure.pop_all()

    def after(self, number: int, most: int) -> Sequence[tuple[int, str, str]]:
        """The id, the kind and the JSON of the next few parts."""
        columns = "id, CAST(kind AS TEXT), CAST(json AS TEXT)"
        return self._ask(
            f"SELECT {columns} FROM parts WHERE id > ? ORDER BY id LIMIT ?", number, most
        )

    def count(self, kind: str, last: int) -> int:
        counting = "SELECT count(*) FROM parts WHERE kind = ? AND id <= ?"
        return int(self._ask(counting, kind, last)[0][0])

    def _check(self) -> None:
        no_recording = f"{self.path} is not an actiscope recording"
        try:
            self._connection.executescript("PRAGMA query_only = ON; PRAGMA trusted_schema = OFF;")
            application, version = map(self._setting, ("application_id", "user_version"))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                hint = "A checkpoint is read by actiscope.inspect()."
                raise ValueError(f"{no_recording}. {hint}") from None
            raise
        if application != APPLICATION_ID:
            what = "another program's database" if self._setting("page_count") else "empty"
            raise ValueError(f"{no_recording}: it is {what}.")
        if version > parts.VERSION:
            raise ValueError(
                f"{self.path} is a recording of format version {version}, from a newer actiscope. "
                f"This one reads up to version {parts.VERSION}; upgrade it to open the file."
            )
        with self._connection:  # so that no write comes between the two
            self._ask("BEGIN")
            size = self._setting("page_count") * self._setting("page_size")
            if (missing := size - self.path.stat().st_size) > 0:  # SQLite would read zeros
                raise DamageError(f"its last {missing:,} bytes are missing")
        if self._ask("SELECT sql FROM sqlite_master WHERE name = 'parts'") != [(_TABLE,)]:
            raise DamageError("its table of parts is not as the format says")


def is_recording(path: Path) -> bool:
    try:
        FileReader(path).close()
    except (OSError, ValueError, sqlite3.Error):
        return False
    return True


def create_numbered(path: Path) -> Path:
    """Create an empty file at `path` or, if that exists, beside it as in "run.2.actiscope"."""
    if path.is_dir():
        raise FileExistsError(f"{path} is a folder. Give the recording a file's name.")
    with contextlib.suppress(FileExistsError):  # then touch says what is in the way
        path.parent.mkdir(parents=True, exist_ok=True)
    new, number = path, 1
    while True:
        with contextlib.suppress(FileExistsError):
            new.touch(exist_ok=False)
            return new
        number = 1 + max([number, *numbered_beside(path)])
        new = path.with_stem(f"{path.stem}.{number}")


def numbered_beside(path: Path) -> dict[int, Path]:
    """The files that `create_numbered` has made in place of `path`, by their numbers."""
    name = re.compile(rf"{re.escape(path.stem)}\.([1-9][0-9]{{0,8}}){re.escape(path.suffix)}")
    matches = (name.fullmatch(each.name) for each in path.parent.glob("*"))
    return {int(each[1]): path.with_name(each[0]) for each in matches if each}


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


def trouble_with(path: Path, error: Exception) -> Exception:
    """An error in reading, as one that names the file and the cause."""
    code = getattr(error, "sqlite_errorcode", 0)
    if code & 0xFF == sqlite3.SQLITE_BUSY:
        return TimeoutError(f"{path} is locked by another program.")
    if code & 0xFF in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
        return PermissionError(
            f"A write to {path} was cut off, and undoing it needs write access. Copy the file and "
            f"{journal_of(path).name} to a folder of your own."
        )
    return ValueError(f"{path} is damaged, or was not copied whole: {error}.")
