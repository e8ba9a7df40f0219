"""The calls by which torch and NumPy describe a tensor in a pickle, understood and not made."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from actiscope.checkpoint.blocks import Block, InMemory
from actiscope.checkpoint.limits import CheckpointError
from actiscope.checkpoint.opcodes import PERSISTENT, Call, Name
from actiscope.checkpoint.sparse import COO, Sparse
from actiscope.checkpoint.stored import Dense, Quantized, Stored, is_size, numpy_dtype

_STORAGES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Untyped": "uint8",
}
_NUMPY_CODES = {"b1", *(f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8))}
_NUMPY_CODES |= {"f2", "f4", "f8", "c8", "c16"}


class Storage(NamedTuple):
    block: Block
    dtype: str
    start: int = 0  # in bytes
    is_big_endian: bool = False

    def view(self, offset: Any, shape: Any, stride: Any, dtype: str | None = None) -> Dense:
        if not is_size(offset):
            raise CheckpointError("it is damaged: a tensor has an impossible offset")
        dtype = dtype or self.dtype
        start = self.start + offset * item_bytes(dtype)
        return Dense(_sizes(shape), dtype, self.block, start, _sizes(stride), self.is_big_endian)


def storage_dtype(kind: Name) -> str:
    word = kind.text.rpartition(".")[2].removesuffix("Storage")
    return _STORAGES.get(word, word.lower())


def item_bytes(dtype: str) -> int:
    return getattr(numpy_dtype(dtype), "itemsize", 1)


class Rebuilder:
    def __init__(self, storage_of: Callable[[Call], Storage | Stored]) -> None:
        self._storage_of = storage_of

    def tensor(self, call: Any, levels: int = 4) -> Stored | None:
        """None if the call is not one that makes a tensor."""
        if not isinstance(call, Call) or not levels:
            return None
        module, _, function = call.name.rpartition(".")
        if module.startswith("numpy"):
            return _array(call, function)
        if not module.startswith("torch") and call.name != PERSISTENT:
            return None
        args, inner = call.args, functools.partial(self._required, levels=levels - 1)
        match function:
            case "_rebuild_tensor" | "_rebuild_tensor_v2":
                return _signed(self._storage(args[0]).view(*args[1:4]), *args[6:7])
            case "_rebuild_tensor_v3":
                view = self._storage(args[0]).view(args[1], args[2], args[3], _dtype(args[6]))
                return _signed(view, *args[7:8])
            case "_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter":
                return self.tensor(args[0], levels - 1) if args else None
            case "_rebuild_from_type" | "_rebuild_from_type_v2":
                if args[0].text.endswith("_rebuild_wrapper_subclass"):
                    return _wrapper(call, inner)
                return self.tensor(Call(args[0].text, args[2]), levels - 1)
            case "_rebuild_device_tensor_from_cpu_tensor" | "_rebuild_device_tensor_from_numpy":
                return inner(args[0])
            case "_rebuild_qtensor":
                return _quantized(self._storage(args[0]).view(*args[1:4]), args[4], inner)
            case "_rebuild_sparse_tensor":
                return _sparse(args[0], args[1], inner)
            case "_rebuild_meta_tensor_no_storage":
                reason = "It was on the meta device, so it has no values."
                return Stored(_sizes(args[1]), _dtype(args[0]), unreadable=reason)
            case "_rebuild_nested_tensor":
                return inner(args[0])
            case _ if call.name == PERSISTENT:
                found = self._storage_of(call)
                return found if isinstance(found, Stored) else None
        return None

    def _required(self, call: Any, levels: int) -> Stored:
        if (found := self.tensor(call, levels)) is None:
            raise TypeError
        return found

    def _storage(self, call: Call) -> Storage:
        if not isinstance(found := self._storage_of(call), Storage):
            raise TypeError
        return found


def _sizes(value: Any) -> tuple[int, ...]:
    return tuple(value.args[0] if isinstance(value, Call) else value)  # a torch.Size


def _dtype(name: Name) -> str:
    return name.text.removeprefix("torch.")


def _signed(view: Dense, bits: Any = None) -> Dense:
    if bits and view.dtype.startswith(("float", "bfloat", "complex", "int")):
        view.is_negated, view.is_conjugated = bool(bits.get("neg")), bool(bits.get("conj"))
    return view


def _wrapper(call: Call, inner: Callable[[Any], Stored]) -> Stored:
    _, subclass, (_, dtype, shape, *_), state = call.args
    for attributes in state if isinstance(state, tuple) else [state]:
        if attributes and "_local_tensor" in attributes:
            shard = inner(attributes["_local_tensor"])
            shard.note = "one rank's part"
            return shard
    reason = f"It is a {subclass.text}, whose values only its own code can give."
    return Stored(_sizes(shape), _dtype(dtype), unreadable=reason)


def _quantized(integers: Dense, scheme: Any, inner: Callable[[Any], Stored]) -> Quantized:
    _, scale, zero, *axis = scheme
    scale, zero = (
        inner(each) if isinstance(each, Call) else Dense.of(np.array(_numbers(each), np.float64))
        for each in (scale, zero)
    )
    return Quantized(integers.shape, integers.dtype, integers, scale, zero, axis[0] if axis else 0)


def _numbers(value: Any) -> list[float]:
    return [float(each) for each in (value if isinstance(value, list) else [value])]


def _sparse(layout: Any, parts: Any, inner: Callable[[Any], Stored]) -> Sparse:
    name = (layout.args[0] if isinstance(layout, Call) else layout.text).removeprefix("torch.")
    *indices, values, shape = parts[:3] if name == COO else parts
    values = inner(values)
    return Sparse(_sizes(shape), values.dtype, name, tuple(map(inner, indices)), values)


def raw_bytes(value: Any) -> bytes | None:
    """Protocol 2 has no bytes, and spells them as text."""
    if isinstance(value, Call) and value.name in ("_codecs.encode", "builtins.bytes"):
        value = value.args[0] if value.args else b""
    if isinstance(value, str):
        return value.encode("latin-1")
    return bytes(value) if isinstance(value, bytes | bytearray) else None


def _array(call: Call, function: str) -> Dense | None:
    shape: Any
    if function == "scalar":
        (dtype, content), shape, is_fortran = call.args, (), False
    elif function == "_reconstruct":
        shape, dtype, is_fortran, content = call.state[1:5]
    elif function == "_frombuffer":
        content, dtype, shape, order = call.args[:4]
        is_fortran = order == "F"
    else:
        return None
    if dtype.args[0] not in _NUMPY_CODES or (raw := raw_bytes(content)) is None:
        return None
    shape = Stored(tuple(shape), "").shape
    stride = tuple(math.prod(shape[:axis]) for axis in range(len(shape))) if is_fortran else None
    name = np.dtype(dtype.args[0]).name
    return Dense(shape, name, InMemory(raw), 0, stride, dtype.state[1] == ">")


def numpy_text(call: Call) -> str | None:
    if call.name.startswith("numpy") and call.name.endswith(".scalar"):
        dtype, content = call.args
        if dtype.args[0].startswith("U"):
            return (raw_bytes(content) or b"").decode("utf-32-le", "replace")
    return None
