"""This module describes tensors as a file stores them, and reads their values only on demand.

A `ByteRange` is a span of bytes in a file or in memory. `DenseTensor` interprets one as a strided
tensor, and `QuantizedTensor` and `SparseTensor` are built from dense ones.

Files are never memory-mapped: if a run saved over its checkpoint, the next access to the
mapping would raise SIGBUS, perhaps in the process that is training.
"""

import contextlib
import functools
import io
import math
import os
import zipfile
import zlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from actiscope.checkpoint.limits import MOST_AXES, MOST_WHOLE_ELEMENTS, CheckpointError
from actiscope.core.form import Shape

Array = NDArray[Any]

CHUNK = 1 << 18  # elements; few enough to stay in the CPU cache
SLAB = 16 * CHUNK  # elements; the unit of work for a thread
_SAME_BITS = {"qint8": "int8", "quint8": "uint8", "qint32": "int32", "bool": "?"}
_PLAIN = {
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
}
_MOST_ELEMENTS = 1 << 63
_MOST_SKIPPED = 1 << 26  # bytes that one read may span, if most of them are not wanted


COO = "sparse_coo"


class File:
    """Gives access to a file, and refuses to read it once its size or modification time changes."""

    def __init__(self, path: Path) -> None:
        self.path, self._opened_version = path.absolute(), _version(path.stat())
        self.size = self._opened_version[0]

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.path.open("rb") as stream:
            self._check(stream)
            yield stream
            self._check(stream)

    def block(self, start: int, size: int) -> "ByteRange":
        if start < 0 or size < 0 or start + size > self.size:
            raise CheckpointError(
                f"it is truncated: it has {self.size:,} bytes, and needs {start + size:,} or more"
            )
        return _InFile(self, start, size)

    def changed(self) -> CheckpointError:
        return CheckpointError(f"{self.path.name} has changed since it was opened: open it again")

    def _check(self, stream: BinaryIO) -> None:
        if _version(os.fstat(stream.fileno())) != self._opened_version:
            raise self.changed()


class FilePiece(File):
    """Presents some bytes of a file, which it reads into memory, as a file of their own."""

    def __init__(self, file: File, block: "ByteRange") -> None:
        self.path, self.size, self._content = file.path, block.size, read_bytes(block)

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        yield io.BytesIO(self._content)

    def block(self, start: int, size: int) -> "ByteRange":
        super().block(start, size)  # which checks the bounds
        return InMemory(memoryview(self._content)[start : start + size])


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class ByteRange(Hashable, Protocol):
    """A byte range is a span of bytes, in a file or in memory, that is read on demand."""

    @property
    def size(self) -> int: ...

    def pieces(self, start: int, size: int, step: int) -> Iterator[bytes | memoryview]:
        """Yields `size` bytes from `start`, `step` at a time. A piece is valid until the next."""


def read_bytes(block: ByteRange, start: int = 0, size: int | None = None) -> bytes | memoryview:
    """Returns `size` bytes from `start`, or all the rest."""
    size = block.size - start if size is None else size
    # To its end, where a file is checked for changes.
    (content,) = list(block.pieces(start, size, size)) if size else [b""]
    return content


@dataclass(frozen=True, slots=True)
class _InFile:
    """Reads a byte range from a file, which it opens again for each read."""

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


@dataclass(frozen=True, slots=True, eq=False)
class InMemory:
    """Presents bytes that are already in memory as a byte range."""

    content: bytes | memoryview

    @property
    def size(self) -> int:
        return len(self.content)

    def pieces(self, start: int, size: int, step: int) -> Iterator[memoryview]:
        wanted = memoryview(self.content)[start : start + size]
        return (wanted[done : done + step] for done in range(0, size, step))


@dataclass(frozen=True, slots=True)
class Deflated:
    """Presents a compressed zip record as a byte range, decompressing all of it on each read.

    torch stores its records uncompressed, but also loads a checkpoint that was zipped again.
    """

    packed: ByteRange
    size: int

    @classmethod
    def of(cls, packed: ByteRange, record: zipfile.ZipInfo) -> "Deflated":
        if record.compress_type != zipfile.ZIP_DEFLATED:
            raise CheckpointError("it is compressed in a way that torch does not read")
        return cls(packed, record.file_size)

    def pieces(self, start: int, size: int, step: int) -> Iterator[memoryview]:
        return self._inflated().pieces(start, size, step)

    def _inflated(self) -> InMemory:
        packed = read_bytes(self.packed)
        with contextlib.suppress(zlib.error):
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, self.size or 1)
            if len(content) == self.size:
                return InMemory(content)
        raise CheckpointError("the file is damaged: a compressed record cannot be unpacked")


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any] | None:
    """Returns the NumPy dtype for a torch dtype's name, or None for packed or non-numeric ones."""
    if name in _PLAIN or name in _SAME_BITS:
        return np.dtype(_SAME_BITS.get(name, name))
    is_float = name == "bfloat16" or name.startswith("float8_")
    return np.dtype(getattr(ml_dtypes, name)) if is_float and hasattr(ml_dtypes, name) else None


def in_chunks(flat: Array) -> Iterator[Array]:
    return (flat[start : start + CHUNK] for start in range(0, flat.size, CHUNK))


def is_size(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < _MOST_ELEMENTS


@dataclass(eq=False)
class StoredTensor:
    """A stored tensor has a known shape and dtype, and values that are read on demand.

    Subclasses supply the values. An instance of this class has none, and `unreadable` says why.
    """

    shape: Shape
    dtype: str
    nbytes: int = field(default=0, kw_only=True)
    unreadable: str | None = field(default=None, kw_only=True)
    note: str | None = field(default=None, kw_only=True)  # how the values are obtained

    def __post_init__(self) -> None:
        if len(self.shape) > MOST_AXES:
            raise CheckpointError(f"a tensor has more than the limit of {MOST_AXES} axes")
        if not all(map(is_size, self.shape)) or not is_size(self.size):
            raise CheckpointError("it is damaged: a tensor has an impossible shape")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def explicit(self) -> int:
        """How many elements `chunks` yields. A sparse tensor's other elements are zero."""
        return 0 if self.unreadable else self.size

    @property
    def identity(self) -> Hashable:
        """A key that is equal for tied weights."""
        return id(self)

    def chunks(self, *, in_order: bool = False) -> Iterator[Array]:
        """Yields the values as flat arrays of CHUNK elements, except that the last may be shorter.

        A chunk is valid until the next is requested. With `in_order`, the values come in row-major
        order, and a sparse tensor's zeros are included.
        """
        return in_chunks(self.whole().reshape(-1))

    def slabs(self) -> list["StoredTensor"]:
        """Splits the tensor into parts that threads can stream, or returns [] if it cannot."""
        return []

    def whole(self) -> Array:
        if self.unreadable:
            raise CheckpointError(self.unreadable)
        if self.size > MOST_WHOLE_ELEMENTS:
            raise CheckpointError(
                f"A tensor of over {MOST_WHOLE_ELEMENTS:,} elements is not read into memory."
            )
        return self._read()

    def _read(self) -> Array:
        raise NotImplementedError


@dataclass(eq=False)
class DenseTensor(StoredTensor):
    """A dense tensor is a strided view of a byte range."""

    block: ByteRange
    start: int = 0  # in bytes
    stride: Shape | None = None  # in elements; row-major by default
    is_big_endian: bool = False
    # torch negates and conjugates a view lazily, so the stored bytes reflect neither.
    is_negated: bool = False
    is_conjugated: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._stride = _row_major(self.shape) if self.stride is None else self.stride
        if len(self._stride) != len(self.shape) or not all(
            map(is_size, (self.start, *self._stride))
        ):
            raise CheckpointError("it is damaged: a tensor has impossible strides")
        self._axes = [(s, n) for s, n in zip(self._stride, self.shape, strict=True) if n > 1]
        if (element := numpy_dtype(self.dtype)) is None:
            self.unreadable = f"Its dtype is {self.dtype}, which actiscope cannot decode."
            self.nbytes = self.block.size
            return
        self._element = element
        span = 1 + sum(stride * (length - 1) for stride, length in self._axes) if self.size else 0
        self._span = span * element.itemsize
        self.nbytes = min(span, self.size) * element.itemsize
        if span and (end := self.start + span * element.itemsize) > self.block.size:
            raise CheckpointError(
                f"it is damaged: a tensor claims {end:,} bytes where there are {self.block.size:,}"
            )

    @classmethod
    def of(cls, array: Array) -> "DenseTensor":
        return cls(array.shape, array.dtype.name, InMemory(array.tobytes()))

    @property
    def identity(self) -> Hashable:
        if not self.size:
            return id(self)
        return self.block, self.start, self.dtype, self._layout, self.is_negated, self.is_conjugated

    @property
    def _layout(self) -> Hashable:
        """A key for the elements that the view covers, unchanged by a transpose or a reshape."""
        return self.size if _is_packed(sorted(self._axes)) else tuple(sorted(self._axes))

    def chunks(self, *, in_order: bool = False) -> Iterator[Array]:
        if self.unreadable or not _is_packed(self._axes[::-1] if in_order else sorted(self._axes)):
            return super().chunks()
        pieces = self.block.pieces(self.start, self.nbytes, CHUNK * self._element.itemsize)
        return (self._native(np.frombuffer(piece, self._element)) for piece in pieces)

    def slabs(self) -> list[StoredTensor]:
        if isinstance(self.block, Deflated) or not _is_packed(sorted(self._axes)):
            return []
        return [
            replace(
                self,
                shape=(min(SLAB, self.size - done),),
                start=self.start + done * self._element.itemsize,
                stride=None,
            )
            for done in range(0, self.size, SLAB)
        ]

    def _read(self) -> Array:
        if not self.size:
            return np.empty(self.shape, self._element)
        if self._span > max(2 * self.nbytes, _MOST_SKIPPED) and isinstance(self.block, _InFile):
            return self._read_in_halves()
        lengths = zip(self._stride, self.shape, strict=True)
        strides = [self._element.itemsize * stride * (length > 1) for stride, length in lengths]
        content = read_bytes(self.block, self.start, self._span)
        view = np.ndarray(self.shape, self._element, content, 0, strides)
        # A file's bytes are read anew each time, so they need no second copy.
        is_own = isinstance(self.block, _InFile) and view.flags.c_contiguous
        return self._native(view if is_own else view.copy())

    def _read_in_halves(self) -> Array:
        """Reads a thin view of a large storage, such as one column, with little memory."""
        axis = max(range(len(self.shape)), key=lambda n: self._stride[n] * (self.shape[n] > 1))
        length, halves = self.shape[axis], []
        for first, stop in ((0, length // 2), (length // 2, length)):
            shape = (*self.shape[:axis], stop - first, *self.shape[axis + 1 :])
            start = self.start + first * self._stride[axis] * self._element.itemsize
            halves.append(replace(self, shape=shape, start=start, stride=self._stride).whole())
        return np.concatenate(halves, axis)

    def _native(self, values: Array) -> Array:
        """Applies the byte order, conjugation and negation to values as they were stored."""
        values = values.byteswap() if self.is_big_endian else values
        values = np.asarray(values.conj()) if self.is_conjugated else values
        return np.asarray(-values) if self.is_negated else values


def _row_major(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _is_packed(axes: list[tuple[int, int]]) -> bool:
    """Whether `axes`, as (stride, length) pairs from the innermost, are contiguous."""
    size = 1
    for stride, length in axes:
        if stride != size:
            return False
        size *= length
    return True


@dataclass(eq=False)
class QuantizedTensor(StoredTensor):
    """A quantized tensor holds integers, scales and zero points, and is read as float32."""

    integers: DenseTensor
    scale: StoredTensor
    zero: StoredTensor
    axis: int  # the channel axis, if there is a scale for each channel

    def __post_init__(self) -> None:
        super().__post_init__()
        channels = self.shape[self.axis] if self.shape else 1
        if {self.scale.size, self.zero.size} - {1, channels}:
            raise CheckpointError("it is damaged: a tensor has the wrong number of scales")
        self.nbytes, self.unreadable = self.integers.nbytes, self.integers.unreadable
        self.note = "dequantized"

    @property
    def identity(self) -> Hashable:
        return self.integers.identity

    def _read(self) -> Array:
        along = [1] * len(self.shape)
        if along:
            along[self.axis] = -1
        scale, zero = (each.whole().reshape(along) for each in (self.scale, self.zero))
        steps = (self.integers.whole() - zero.astype(np.float64)).astype(np.float32)
        return np.asarray(steps * scale.astype(np.float32))


@dataclass(eq=False)
class SparseTensor(StoredTensor):
    """A sparse tensor holds indices and values in torch's COO, CSR, CSC, BSR or BSC layout."""

    layout: str
    indices: tuple[StoredTensor, ...]  # coordinates; or compressed indices, and plain ones
    values: StoredTensor

    def __post_init__(self) -> None:
        super().__post_init__()
        self.nbytes = sum(each.nbytes for each in (*self.indices, self.values))
        self.note, self.unreadable = self.layout.replace("_", " "), self.values.unreadable

    @property
    def explicit(self) -> int:
        return min(self.values.explicit, self.size)

    def chunks(self, *, in_order: bool = False) -> Iterator[Array]:
        if in_order:
            return super().chunks()
        # Duplicate entries are summed, and the slots that this frees count as zeros.
        places, values = self._entries()
        sums = np.zeros(self.explicit, values.dtype)
        np.add.at(sums, np.unique(places, return_inverse=True)[1], values)
        return in_chunks(sums)

    def _read(self) -> Array:
        places, values = self._entries()
        dense = np.zeros(self.size, values.dtype)
        np.add.at(dense, places, values)
        return dense.reshape(self.shape)

    def _entries(self) -> tuple[Array, Array]:
        """Returns each stored element's position in the flattened tensor, and its value."""
        values = self.values.whole()
        try:
            return self._places(values).reshape(values.size), values.reshape(-1)
        except (ValueError, TypeError, IndexError, ZeroDivisionError):
            raise CheckpointError("A sparse tensor's indices do not fit it.") from None

    def _places(self, values: Array) -> Array:
        indices = [each.whole().astype(np.int64) for each in self.indices]
        if not values.size:
            return np.zeros(0, np.int64)
        coordinates = list(indices[0]) if self.layout == COO else self._expanded(values, *indices)
        axes = len(coordinates)
        outer = np.ravel_multi_index(coordinates, self.shape[:axes]) if axes else 0
        inner = math.prod(self.shape[axes:])
        if np.size(outer) * inner != values.size:
            raise ValueError
        return np.asarray(np.reshape(outer, (-1, 1)) * inner + np.arange(inner))

    def _expanded(self, values: Array, compressed: Array, plain: Array) -> list[Array]:
        """Converts a compressed layout's indices into coordinates, one array per axis."""
        batch, lines = plain.shape[:-1], compressed.shape[-1] - 1
        lengths = np.diff(compressed).reshape(-1)
        if lengths.max() > plain.size or lengths.sum() != plain.size:
            raise ValueError
        number, line = np.divmod(np.repeat(np.arange(lengths.size), lengths), lines)
        rows, columns = (line, plain.reshape(-1))[:: 1 if self.layout.endswith("r") else -1]
        tall, wide = values.shape[plain.ndim :][:2] if "bs" in self.layout else (1, 1)
        down, across = np.indices((tall, wide))
        leading = np.unravel_index(number, batch) if batch else ()
        return [
            *(each[:, None, None] for each in leading),
            rows[:, None, None] * tall + down,
            columns[:, None, None] * wide + across,
        ]
