"""This module reads and writes the SQLite file of a recording, and keeps it under a size limit.

The file has a rollback journal, not a WAL, so that between two writes it is one file that can be
copied, and so that it can be on a network drive. It is opened only through SQLite, because closing
any other descriptor of it would drop SQLite's locks.
"""

import contextlib
import errno
import os
import re
import sqlite3
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from actiscope.io import encoding, parts
from actiscope.io.parts import DamageError, Part

SUFFIX = ".actiscope"
APPLICATION_ID = int.from_bytes(b"ActS")
_TABLE = (
    "CREATE TABLE parts (id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, "
    "json TEXT NOT NULL, arrays BLOB NOT NULL)"
)
PAGE = 4096
_WRITE_TIMEOUT, _READ_TIMEOUT = 1.0, 10.0  # seconds to wait for the file's lock

_STATISTICS, _SUMMARY, _FULL = 1 / 4, 1 / 8, 7 / 8  # shares of the limit
_MOST_FRAMES = 2000  # pictures of one tensor
_MOST_PICTURES = 50_000
_JOINED = 128  # this many small statistics parts are merged into one, so the file opens quickly
_JOINED_BYTES = 1 << 22


class _Database:
    """A connection to a recording's file, with the queries that reading and writing share.

    Any thread may use it, but only one at a time.
    """

    def __init__(self, path: Path, timeout: float) -> None:
        self.path, self._identity = path, path.stat()
        # Even a reader opens it for writing if it may, to roll back an interrupted write.
        self._connection = sqlite3.connect(
            f"{path.as_uri()}?mode=rw",
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )

    def close(self) -> None:
        self._connection.close()

    @property
    def is_in_place(self) -> bool:
        """Whether the path still leads to the file that was opened."""
        try:
            return os.path.samestat(self._identity, self.path.stat())
        except OSError:
            return False

    def ids(self, kind: str) -> list[int]:
        return [n for (n,) in self._query("SELECT id FROM parts WHERE kind = ? ORDER BY id", kind)]

    def arrays(self, number: int) -> bytes | None:
        """Return the encoded arrays of a part, or None if the part has been deleted."""
        found = self._query("SELECT CAST(arrays AS BLOB) FROM parts WHERE id = ?", number)
        return found[0][0] if found else None

    def _query(self, statement: str, *values: object) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def _pragma(self, name: str) -> int:
        return int(self._query(f"PRAGMA {name}")[0][0])


class FileWriter(_Database):
    """Adds parts to a recording's file, and deletes them."""

    def __init__(self, path: Path, limit: int | None = None) -> None:
        """`path` must be an empty file. The file never grows past `limit` bytes."""
        super().__init__(path, _WRITE_TIMEOUT)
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
            self._query(f"PRAGMA max_page_count = {self._limit // PAGE}")

    @property
    def used(self) -> int:
        """The bytes in use. Pages that were freed do not count, since SQLite reuses them."""
        return PAGE * (self._pragma("page_count") - self._pragma("freelist_count"))

    def extend_timeout(self) -> None:
        """Wait longer for the file's lock. This is for the last write, which cannot be retried."""
        self._query(f"PRAGMA busy_timeout = {1000 * _READ_TIMEOUT:.0f}")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self.create_table()
        self._query("BEGIN EXCLUSIVE")
        with self._connection:
            yield

    def add(self, part: Part) -> int:
        if part.kind in parts.REPLACED:
            self._query("DELETE FROM parts WHERE kind = ?", part.kind)
        adding = "INSERT INTO parts (kind, json, arrays) VALUES (?, ?, ?)"
        return self._connection.execute(adding, part).lastrowid or 0

    def delete(self, numbers: Iterable[int]) -> None:
        self._connection.executemany("DELETE FROM parts WHERE id = ?", ((n,) for n in numbers))


class FileReader(_Database):
    """Reads parts from a recording's file, after checking that it is a recording.

    Each read is short, since a writer must wait for it.
    """

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder, not a recording.")
        if not path.exists():
            raise FileNotFoundError(errno.ENOENT, "There is no recording", str(path))
        if not path.is_file():
            raise ValueError(f"{path} is not an actiscope recording: it is not a regular file.")
        if not os.access(path, os.R_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        super().__init__(path, _READ_TIMEOUT)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, parts.LARGEST_PART)
            self._check()
            on_failure.pop_all()

    def after(self, number: int, most: int) -> Sequence[tuple[int, str, str]]:
        """Return the id, kind and JSON of up to `most` parts that follow the id `number`."""
        columns = "id, CAST(kind AS TEXT), CAST(json AS TEXT)"
        return self._query(
            f"SELECT {columns} FROM parts WHERE id > ? ORDER BY id LIMIT ?", number, most
        )

    def count(self, kind: str, last: int) -> int:
        counting = "SELECT count(*) FROM parts WHERE kind = ? AND id <= ?"
        return int(self._query(counting, kind, last)[0][0])

    def _check(self) -> None:
        no_recording = f"{self.path} is not an actiscope recording"
        try:
            self._connection.executescript("PRAGMA query_only = ON; PRAGMA trusted_schema = OFF;")
            application, version = map(self._pragma, ("application_id", "user_version"))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                hint = "If it is a checkpoint, use actiscope.inspect()."
                raise ValueError(f"{no_recording}. {hint}") from None
            raise
        if application != APPLICATION_ID:
            what = "another program's database" if self._pragma("page_count") else "empty"
            raise ValueError(f"{no_recording}: it is {what}.")
        if version > parts.VERSION:
            raise ValueError(
                f"{self.path} is a recording of format version {version}, from a newer actiscope. "
                f"This one reads up to version {parts.VERSION}; upgrade it to open the file."
            )
        with self._connection:  # so that no write comes between reading the two sizes
            self._query("BEGIN")
            size = self._pragma("page_count") * self._pragma("page_size")
            if (missing := size - self.path.stat().st_size) > 0:  # SQLite would read zeros
                raise DamageError(f"its last {missing:,} bytes are missing")
        if self._query("SELECT sql FROM sqlite_master WHERE name = 'parts'") != [(_TABLE,)]:
            raise DamageError("its table of parts does not follow the format")


def is_recording(path: Path) -> bool:
    try:
        FileReader(path).close()
    except (OSError, ValueError, sqlite3.Error):
        return False
    return True


def create_numbered(path: Path) -> Path:
    """Create an empty file at `path` or, if that exists, beside it as in "run.2.actiscope"."""
    if path.is_dir():
        raise FileExistsError(f"{path} is a folder. Give the name of a file for the recording.")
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
    """Return the files that `create_numbered` has made in place of `path`, by their numbers."""
    name = re.compile(rf"{re.escape(path.stem)}\.([1-9][0-9]{{0,8}}){re.escape(path.suffix)}")
    matches = (name.fullmatch(each.name) for each in path.parent.glob("*"))
    return {int(each[1]): path.with_name(each[0]) for each in matches if each}


def journal_of(path: Path) -> Path:
    """Return the path of SQLite's rollback journal for a file."""
    return path.with_name(f"{path.name}-journal")


@contextlib.contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    """Turn an error in reading a recording into one that names the file and the cause."""
    try:
        yield
    # UnicodeDecodeError, because SQLite's own message may quote the damaged bytes.
    except (sqlite3.Error, DamageError, UnicodeDecodeError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            raise TimeoutError(f"{path} is locked by another program.") from None
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            raise PermissionError(
                f"A write to {path} was cut off, and undoing it needs write access. Copy the file "
                f"and {journal_of(path).name} to a folder of your own."
            ) from None
        raise ValueError(f"{path} is damaged, or was not copied whole: {error}.") from None


class FilePart(NamedTuple):
    """A part to be written, with what `LimitedWriter` needs to decide when to delete it."""

    part: Part
    subject: Hashable = None  # for a picture, which tensor it shows; each is thinned separately
    pass_index: int = 0
    is_evidence: bool = False  # whether it is the picture behind a finding; those are deleted last


class _FileFrame(NamedTuple):
    """A frame is the id, pass and size in bytes of one picture in the file."""

    number: int
    pass_index: int
    size: int


@dataclass
class _FileContents:
    """An index of the pictures and statistics in the file, for choosing which to delete."""

    frames: dict[Hashable, tuple[_FileFrame, ...]]
    strides: dict[Hashable, int]  # one picture is kept per this many passes
    evidence: tuple[_FileFrame, ...] = ()
    # The id and size of each statistics part: those made by merging, and those not yet merged.
    joined: tuple[tuple[int, int], ...] = ()
    loose: tuple[tuple[int, int], ...] = ()


class LimitedWriter:
    """Writes parts to a file, and deletes older ones to keep it under a size limit.

    Pictures are thinned evenly over the run. The oldest statistics are replaced by a summary.
    """

    def __init__(
        self, file: FileWriter, limit: int, summary: Callable[[int], Iterable[Part]]
    ) -> None:
        """`summary(size)` returns parts that summarise the statistics in about `size` bytes."""
        self._file, self._limit, self._summary = file, limit, summary
        self._contents = _FileContents({}, {})

    def write(self, news: Sequence[FilePart]) -> None:
        """Write the parts in one transaction: either all of them or none."""
        before = self._contents
        self._contents = replace(before, frames=dict(before.frames), strides=dict(before.strides))
        try:
            with self._file.transaction():
                for each in news:
                    self._add(each)
        except BaseException:
            self._contents = before
            raise

    def _add(self, file_part: FilePart) -> None:
        contents, part = self._contents, file_part.part
        size = len(part.json) + len(part.arrays)
        if part.kind == parts.STATISTICS:
            self._tidy_statistics(size)
        if not self._make_room(size) and part.kind == parts.PICTURE:
            return
        number = self._file.add(part)
        frame = _FileFrame(number, file_part.pass_index, size)
        if part.kind == parts.STATISTICS:
            contents.loose += ((number, size),)
        elif file_part.is_evidence:
            contents.evidence += (frame,)
        elif part.kind == parts.PICTURE:
            self._keep(file_part.subject, (*contents.frames.get(file_part.subject, ()), frame))
            if len(contents.frames[file_part.subject]) > _MOST_FRAMES:
                self._thin(file_part.subject)
            if number % 256 == 0 and sum(map(len, contents.frames.values())) > _MOST_PICTURES:
                self._thin_largest(_MOST_PICTURES // 8, lambda _frame: 1)

    def _keep(self, subject: Hashable, frames: Sequence[_FileFrame]) -> None:
        """Keep the newest frame and the first in each stride of passes, and delete the rest."""
        stride = self._contents.strides.get(subject, 1)
        *earlier, newest = sorted(frames, key=lambda each: (each.pass_index, each.number))
        firsts = {each.pass_index // stride: each for each in reversed(earlier)}
        kept = self._contents.frames[subject] = (*reversed(firsts.values()), newest)
        if len(kept) < len(frames):
            self._file.delete(each.number for each in set(frames) - set(kept))

    def _thin(self, subject: Hashable) -> None:
        """Delete some of a tensor's pictures by widening its stride. The newest always stays."""
        contents = self._contents
        count = len(contents.frames[subject])
        if count <= 2:
            *gone, newest = contents.frames[subject]
            contents.frames[subject] = (newest,)
            self._file.delete(each.number for each in gone)
        while len(contents.frames[subject]) == count > 2:
            contents.strides[subject] = 2 * contents.strides.get(subject, 1)
            self._keep(subject, contents.frames[subject])

    def _thin_largest(self, wanted: int, size_of: Callable[[_FileFrame], int]) -> bool:
        """Thin the largest tensors once each until `wanted` is freed; return whether any was."""
        frames, freed = self._contents.frames, 0
        weights = {key: sum(map(size_of, own[:-1])) for key, own in frames.items() if own[1:]}
        for subject in sorted(weights, key=weights.__getitem__, reverse=True):
            if freed < wanted:
                self._thin(subject)
                freed += weights[subject] - sum(map(size_of, frames[subject][:-1]))
        return bool(weights)

    def _make_room(self, size: int) -> bool:
        """Delete pictures until `size` more bytes fit, and return whether they do."""
        while (excess := self._file.used + size + PAGE - int(_FULL * self._limit)) > 0:
            wanted = max(excess, self._limit // 32)
            if not (self._thin_largest(wanted, lambda each: each.size) or self._drop_one()):
                return False
        return True

    def _drop_one(self) -> bool:
        """Delete one picture when no more can be thinned, and return whether there was one.

        The oldest goes first. The pictures behind findings go last, newest first.
        """
        contents = self._contents
        if contents.frames:
            subject = min(contents.frames, key=lambda key: contents.frames[key][0].number)
            self._file.delete(each.number for each in contents.frames.pop(subject))
        elif contents.evidence:
            self._file.delete([contents.evidence[-1].number])
            contents.evidence = contents.evidence[:-1]
        else:
            return False
        return True

    def _tidy_statistics(self, coming: int) -> None:
        """Merge small statistics parts, and summarise the oldest if they exceed their share."""
        contents, file = self._contents, self._file
        numbers, size = [n for n, _ in contents.loose], sum(size for _, size in contents.loose)
        if len(numbers) >= _JOINED or size > min(_JOINED_BYTES, self._limit // 64):
            batches = [parts.arrays_of(file.arrays(number) or b"") for number in numbers]
            part = parts.part_of(parts.STATISTICS, {}, encoding.joined(batches))
            file.delete(numbers)
            contents.joined += ((file.add(part), len(part.arrays)),)
            contents.loose = ()
        room = _STATISTICS * self._limit
        total = coming + sum(size for _, size in (*contents.joined, *contents.loose))
        if total > room:
            while contents.joined and total > _FULL * room:
                (number, size), contents.joined = contents.joined[0], contents.joined[1:]
                file.delete([number])
                total -= size
            for part in self._summary(min(int(_SUMMARY * self._limit), parts.LARGEST_ARRAYS)):
                file.delete(file.ids(part.kind) if part.kind in parts.REPLACED else ())
                self._make_room(len(part.json) + len(part.arrays))
                file.add(part)
