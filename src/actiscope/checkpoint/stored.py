"""Tensors as a file holds them: described at once, and read only when asked."""

import functools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from actiscope.checkpoint.blocks import Block, Deflated, InMemory
from actiscope.checkpoint.limits import MOST_AXES, MOST_WHOLE_ELEMENTS, CheckpointError

Array = NDArray[Any]
Shape = tuple[int, ...]

CHUNK = 1 << 18  # elements, which stay in cache
SLAB = 16 * CHUNK
_SAME_BITS = {"qint8": "int8", "quint8": "uint8", "qint32": "int32", "bool": "?"}
_PLAIN = {
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
}
_MOST_ELEMENTS = 1 << 63


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any] | None:
    """For one of torch's names. None where elements are packed, or are not numbers."""
    if name in _PLAIN or name in _SAME_BITS:
        return np.dtype(_SAME_BITS.get(name, name))
    is_float = name == "bfloat16" or name.startswith("float8_")
    return np.dtype(getattr(ml_dtypes, name)) if is_float and hasattr(ml_dtypes, name) else None


def in_chunks(flat: Array) -> Iterator[Array]:
    return (flat[start : start + CHUNK] for start in range(0, flat.size, CHUNK))


def is_size(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < _MOST_ELEMENTS


@dataclass(eq=False)
class Stored:
    """As such it has no values, and `unreadable` says why."""

    shape: Shape
    dtype: str
    nbytes: int = field(default=0, kw_only=True)
    unreadable: str | None = field(default=None, kw_only=True)
    note: str | None = field(default=None, kw_only=True)  # how its values are come by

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
        """How many elements `chunks` gives. Any others are zero."""
        return 0 if self.unreadable else self.size

    @property
    def identity(self) -> Hashable:
        """Equal for tied weights."""
        return id(self)

    def chunks(self, *, in_order: bool = False) -> Iterator[Array]:
        """Flat, of CHUNK elements but for the last, and each good until the next is asked for."""
        return in_chunks(self.whole().reshape(-1))

    def slabs(self) -> list["Stored"]:
        """Its elements, in parts that any thread can stream. Empty if it cannot be cut so."""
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
class Dense(Stored):
    block: Block
    start: int = 0  # in bytes
    stride: Shape | None = None  # in elements; by default row by row
    is_big_endian: bool = False
    # torch leaves these two undone in the bytes of a view.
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
            self.unreadable = f"Its dtype is {self.dtype}, which is not unpacked."
            self.nbytes = self.block.size
            return
        self._element = element
        span = 1 + sum(stride * (length - 1) for stride, length in self._axes) if self.size else 0
        self.nbytes = min(span, self.size) * element.itemsize
        if span and (end := self.start + span * element.itemsize) > self.block.size:
            raise CheckpointError(
                f"it is damaged: a tensor claims {end:,} bytes where there are {self.block.size:,}"
            )

    @classmethod
    def of(cls, array: Array) -> "Dense":
        return cls(array.shape, array.dtype.name, InMemory(array.tobytes()))

    @property
    def identity(self) -> Hashable:
        if not self.size:
            return id(self)
        return self.block, self.start, self.dtype, self._layout, self.is_negated, self.is_conjugated

    @property
    def _layout(self) -> Hashable:
        """Equal for a transposed or reshaped view."""
        return self.size if _is_packed(sorted(self._axes)) else tuple(sorted(self._axes))

    def chunks(self, *, in_order: bool = False) -> Iterator[Array]:
        if self.unreadable or not _is_packed(self._axes[::-1] if in_order else sorted(self._axes)):
            return super().chunks()
        pieces = self.block.pieces(self.start, self.nbytes, CHUNK * self._element.itemsize)
        return (self._native(np.frombuffer(piece, self._element)) for piece in pieces)

    def slabs(self) -> list[Stored]:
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
        lengths = zip(self._stride, self.shape, strict=True)
        strides = [self._element.itemsize * stride * (length > 1) for stride, length in lengths]
        with self.block.whole() as content:
            view = np.ndarray(self.shape, self._element, content, self.start, strides)
            return self._native(view.copy())

    def _native(self, values: Array) -> Array:
        values = values.byteswap() if self.is_big_endian else values
        values = np.asarray(values.conj()) if self.is_conjugated else values
        return np.asarray(-values) if self.is_negated else values


def _row_major(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _is_packed(axes: list[tuple[int, int]]) -> bool:
    """Given strides and lengths, from the innermost."""
    size = 1
    for stride, length in axes:
        if stride != size:
            return False
        size *= length
    return True


@dataclass(eq=False)
class Quantized(Stored):
    integers: Dense
    scale: Stored
    zero: Stored
    axis: int  # along which there is a scale for each channel, if there are several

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
