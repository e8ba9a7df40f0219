"""This module reads a GGUF file, which is llama.cpp's format.

The `gguf` package decodes the quantized blocks. Its own reader is not used, since that maps the
file into memory, and a file that was then cut short would end the process.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import gguf
import numpy as np

from actiscope.checkpoint.contents import Contents, StateDict, put
from actiscope.checkpoint.limits import (
    MOST_AXES,
    MOST_JSON_BYTES,
    MOST_TENSORS,
    CheckpointError,
    check_count,
    check_levels,
)
from actiscope.checkpoint.stored import CHUNK, Array, ByteRange, DenseTensor, File, StoredTensor

_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}  # struct's codes, by type
_TEXT, _ARRAY = 8, 9
_PLAIN = {"F16": "float16", "F32": "float32", "F64": "float64", "BF16": "bfloat16"}
_PLAIN |= {f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
_MOST_VALUES = 4 * 10**6  # read one at a time; a large tokenizer has under a million
_TRUNCATED = "it is truncated: its header is incomplete"


@dataclass(eq=False)
class BlockQuantizedTensor(StoredTensor):
    """A block-quantized tensor is stored in one of GGUF's types, and is read as float32."""

    block: ByteRange

    def __post_init__(self) -> None:
        super().__post_init__()
        self._type = gguf.GGMLQuantizationType[self.dtype]
        self._values_each, self._bytes_each = gguf.GGML_QUANT_SIZES[self._type]
        self.nbytes, self.note = self.block.size, "dequantized"
        try:
            self._decoded(bytes(self._bytes_each))
        except NotImplementedError:
            self.unreadable = f"Its type is {self.dtype}, which the gguf package does not decode."

    def chunks(self, *, in_order: bool = False) -> Iterator[Array]:
        step = CHUNK // self._values_each * self._bytes_each
        return map(self._decoded, self.block.pieces(0, self.nbytes, step))

    def _read(self) -> Array:
        return np.concatenate([np.empty(0, np.float32), *self.chunks()]).reshape(self.shape)

    @np.errstate(all="ignore")
    def _decoded(self, piece: bytes | memoryview) -> Array:
        blocks = np.frombuffer(piece, np.uint8).reshape(-1, self._bytes_each)
        return np.asarray(gguf.dequantize(blocks, self._type)).reshape(-1)


class _GgufHeader:
    """Reads the values of a header in turn, within the limits on their number and size."""

    def __init__(self, stream: BinaryIO, file_bytes: int) -> None:
        self._stream, self._file_bytes, self._values = stream, file_bytes, 0
        self.position = 0

    def take(self, size: int) -> bytes:
        self.position += size
        if self.position > self._file_bytes:
            raise CheckpointError(_TRUNCATED)
        if self.position > MOST_JSON_BYTES:
            raise CheckpointError(f"its header is past the limit of {MOST_JSON_BYTES:,} bytes")
        return self._stream.read(size).ljust(size, b"\0")  # `File` notices if it has shrunk

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(code)))[0]

    def text(self) -> str:
        return self.take(self.number("Q")).decode(errors="replace")

    def value(self, kind: int, level: int = 0) -> Any:
        check_levels(level)
        if kind in _NUMBERS:
            return self.number(_NUMBERS[kind])
        if kind == _TEXT:
            return self.text()
        if kind != _ARRAY:
            raise CheckpointError(f"it is damaged: a value has the unknown type {kind}")
        inner, count = self.number("I"), self.number("Q")
        self._values += count
        if self._values > _MOST_VALUES:
            raise CheckpointError(f"its header has more than the limit of {_MOST_VALUES:,} values")
        if code := _NUMBERS.get(inner):
            return list(struct.unpack(f"<{count}{code}", self.take(count * struct.calcsize(code))))
        return [self.value(inner, level + 1) for _ in range(count)]


def read_gguf(file: File) -> Contents:
    metadata: dict[str, Any] = {}
    with file.open() as stream:
        header = _GgufHeader(stream, file.size)
        header.take(4)
        if (version := header.number("I")) not in (2, 3):
            which = "big-endian" if not version & 0xFFFF else f"of version {version}"
            raise CheckpointError(f"it is a GGUF file that is {which}, which is not supported")
        tensor_count, key_count = header.number("Q"), header.number("Q")
        check_count(tensor_count)
        if key_count > MOST_TENSORS:
            raise CheckpointError(f"its header has more than the limit of {MOST_TENSORS:,} keys")
        for _ in range(key_count):
            put(metadata, header.text(), header.value(header.number("I")))
        listed = []
        for _ in range(tensor_count):
            name, axes = header.text(), min(header.number("I"), MOST_AXES + 1)
            shape = tuple(header.number("Q") for _ in range(axes))[::-1]  # the last axis is first
            listed.append((name, shape, header.number("I"), header.number("Q")))
    alignment = metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1:
        raise CheckpointError("it is damaged: its alignment is impossible")
    start, tensors = header.position + -header.position % alignment, StateDict()
    tensors.is_in_order = False
    for name, shape, kind, offset in listed:
        put(tensors, name, _tensor(file, shape, kind, start + offset))
    return Contents("GGUF", tensors, metadata=metadata)


def _tensor(file: File, shape: tuple[int, ...], kind: int, start: int) -> StoredTensor:
    if kind not in gguf.GGML_QUANT_SIZES:
        why = f"Its type, number {kind}, is unknown to the gguf package. A newer one may know it."
        return StoredTensor(shape, f"GGUF type {kind}", unreadable=why)
    known = gguf.GGMLQuantizationType(kind)
    values_each, bytes_each = gguf.GGML_QUANT_SIZES[known]
    blocks, rest = divmod(StoredTensor(shape, known.name).size, values_each)
    if rest:
        raise CheckpointError("it is damaged: a tensor's size is not a multiple of its block size")
    block = file.block(start, blocks * bytes_each)
    if known.name in _PLAIN:
        return DenseTensor(shape, _PLAIN[known.name], block)
    return BlockQuantizedTensor(shape, known.name, block)
