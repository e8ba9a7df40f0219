"""Runs of bytes, in a file or in memory.

Files are read and not left mapped: a run that saves over its checkpoint would turn the next touch
of a mapping into a SIGBUS, perhaps in the very process that is training.
"""

import contextlib
import mmap
import os
import zipfile
import zlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from actiscope.checkpoint.limits import CheckpointError


class File:
    """As it was when it was first opened."""

    def __init__(self, path: Path) -> None:
        self.path, self._was = path.absolute(), _version(path.stat())
        self.size = self._was[0]

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.path.open("rb") as stream:
            self._check(stream)
            yield stream
            self._check(stream)

    def block(self, start: int, size: int) -> "Block":
        if start < 0 or size < 0 or start + size > self.size:
            raise CheckpointError(
                f"it is truncated: it has {self.size:,} bytes, and needs {start + size:,} or more"
            )
        return _InFile(self, start, size)

    def changed(self) -> CheckpointError:
        return CheckpointError(f"{self.path.name} has changed since it was opened: open it again")

    def _check(self, stream: BinaryIO) -> None:
        if _version(os.fstat(stream.fileno())) != self._was:
            raise self.changed()


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class Block(Hashable, Protocol):
    @property
    def size(self) -> int: ...

    def pieces(self, start: int, size: int, step: int) -> Iterator[bytes | memoryview]:
        """Each is good until the next is asked for."""

    def whole(self) -> contextlib.AbstractContextManager[memoryview]:
        """For picking scattered elements. Nothing may refer to it afterwards."""


@dataclass(frozen=True, slots=True)
class _InFile:
    file: File
    start: int
    size: int

    def pieces(self, start: int, size: int, step: int) -> Iterator[memoryview]:
        buffer = memoryview(bytearray(min(step, size)))
        with self.file.open() as stream:
            stream.seek(self.start + start)
            for done in range(0, size, step):
                piece = buffer[: size - done]
                if stream.readinto(piece) < len(piece):  # type: ignore[attr-defined]
                    raise self.file.changed()
                yield piece

    @contextlib.contextmanager
    def whole(self) -> Iterator[memoryview]:
        with self.file.open() as stream:
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            yield memoryview(mapped)[self.start : self.start + self.size]


@dataclass(frozen=True, slots=True, eq=False)
class InMemory:
    content: bytes

    @property
    def size(self) -> int:
        return len(self.content)

    def pieces(self, start: int, size: int, step: int) -> Iterator[memoryview]:
        wanted = memoryview(self.content)[start : start + size]
        return (wanted[done : done + step] for done in range(0, size, step))

    def whole(self) -> contextlib.AbstractContextManager[memoryview]:
        return contextlib.nullcontext(memoryview(self.content))


@dataclass(frozen=True, slots=True)
class Deflated:
    """torch stores its records plainly, but a checkpoint that was zipped anew loads too."""

    packed: Block
    size: int

    @classmethod
    def of(cls, packed: Block, record: zipfile.ZipInfo) -> "Deflated":
        if record.compress_type != zipfile.ZIP_DEFLATED:
            raise CheckpointError("it is compressed in a way that torch does not read")
        return cls(packed, record.file_size)

    def pieces(self, start: int, size: int, step: int) -> Iterator[memoryview]:
        return self._inflated().pieces(start, size, step)

    def whole(self) -> contextlib.AbstractContextManager[memoryview]:
        return self._inflated().whole()

    def _inflated(self) -> InMemory:
        with self.packed.whole() as packed, contextlib.suppress(zlib.error):
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, self.size or 1)
            if len(content) == self.size:
                return InMemory(content)
        raise CheckpointError("the file is damaged: a compressed record cannot be unpacked")
