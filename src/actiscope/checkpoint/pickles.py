"""This module reads a pickle as plain data, without importing or calling anything that it names.

`read_pickle` interprets the opcodes, and records each call as a `PickledCall`. `as_contents` turns
the result into `Contents`, using `TensorDecoder` for the calls that describe tensors.

Python's own unpickler is not safe even with `find_class` overridden: a few bytes can make it
allocate gigabytes for its memo, or overflow the C stack hashing a key.
"""

import functools
import math
import pickletools
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, cast

import numpy as np

from actiscope.checkpoint.contents import Contents, OpaqueObject, StateDict, put
from actiscope.checkpoint.limits import (
    CheckpointError,
    check_count,
    check_levels,
    checked_name,
    reported_as,
)
from actiscope.checkpoint.stored import (
    COO,
    ByteRange,
    DenseTensor,
    InMemory,
    QuantizedTensor,
    SparseTensor,
    StoredTensor,
    is_size,
    numpy_dtype,
)

PERSISTENT = "persistent id"
_LONGEST_NAME = 300
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE"),
    *("BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
# One level of modules takes several levels in a pickle: the object, its state, its dict of modules.
_MARKS_PER_LEVEL = 10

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

_DICTS = ("collections.OrderedDict", "collections.defaultdict", "collections.Counter")
_LISTS = ("builtins.set", "builtins.frozenset", "collections.deque", "torch.Size")
_SCRIPTED = "__torch__."
_SHORT = 16  # a list of up to this many scalars may repeat, as Adam's betas do in each group
_REPEATED_OBJECT = "<the same object as elsewhere in the file>"
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")


class PickledName(NamedTuple):
    """A pickled name refers to a class or a function, which is never imported."""

    text: str


class PickledCall:
    """A pickled call stands in for the object that calling `name` with `args` would have made.

    `state`, `items` and `elements` hold what the pickle then put into that object. If it is a
    dict's value, and its key is an object too, that is in `key`.
    """

    __slots__ = ("args", "elements", "items", "key", "name", "state")

    def __init__(self, name: str, args: tuple[Any, ...]) -> None:
        self.name, self.args = name, args
        self.state: Any = None
        self.key: PickledCall | None = None
        self.items: dict[str, Any] = {}
        self.elements: list[Any] = []


def read_pickle(
    stream: IO[bytes], on_persistent: Callable[[PickledCall], None] | None = None
) -> Any:
    """Reads one pickle as scalars, tuples, lists, dicts, PickledNames and PickledCalls.

    Dict keys become text, and sets become lists. `on_persistent` is called with each persistent id,
    which is how torch refers to a storage.
    """
    # Given `tell`, genops would call it for each opcode.
    reader = cast(IO[bytes], SimpleNamespace(read=stream.read, readline=stream.readline))
    machine = _PickleReader(on_persistent)
    memo: dict[Any, Any] = {}
    try:
        for opcode, argument, _ in pickletools.genops(reader):
            if (name := opcode.name) in _LITERALS:
                machine.stack.append(argument)
            elif name in ("LONG_BINPUT", "BINPUT", "PUT"):
                memo[argument] = machine.stack[-1]
            elif name in ("BINGET", "LONG_BINGET", "GET"):
                machine.stack.append(memo[argument])
            elif name == "MEMOIZE":
                memo[len(memo)] = machine.stack[-1]
            else:
                machine.do(name, argument)
        return machine.stack.pop()
    except CheckpointError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, MemoryError, OverflowError):
        cause = "damaged: its pickle is not valid" if stream.read(1) else "truncated"
        raise CheckpointError(f"it is {cause}") from None


class _PickleReader:
    """Runs pickle's stack machine, for the opcodes other than literals and memo operations."""

    def __init__(self, on_persistent: Callable[[PickledCall], None] | None) -> None:
        self.stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._on_persistent = on_persistent

    def do(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        made: Any
        match opcode:
            case "MARK":
                self._outer_stacks.append(stack)
                self.stack = []
                return check_levels(len(self._outer_stacks) // _MARKS_PER_LEVEL)
            case "REDUCE" | "NEWOBJ":
                made = _call(*self._take(2))
            case "TUPLE":
                made = tuple(self._to_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                made = tuple(self._take(int(opcode[-1])))
            case "EMPTY_TUPLE":
                made = ()
            case "NEWTRUE" | "NEWFALSE":
                made = opcode == "NEWTRUE"
            case "BINPERSID" | "PERSID":
                made = PickledCall(
                    PERSISTENT, (stack.pop() if opcode == "BINPERSID" else argument,)
                )
                if self._on_persistent:
                    self._on_persistent(made)
            case "EMPTY_DICT" | "EMPTY_LIST" | "EMPTY_SET":
                made = {} if opcode == "EMPTY_DICT" else []
                if not self._outer_stacks:  # lists of one list each are nested with no marks
                    check_levels(len(stack) // _MARKS_PER_LEVEL)
            case "SETITEM" | "SETITEMS":
                pairs = self._take(2) if opcode == "SETITEM" else self._to_mark()
                target = self.stack[-1]
                return _set_items(target if isinstance(target, dict) else target.items, pairs)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                more = self._take(1) if opcode == "APPEND" else self._to_mark()
                target = self.stack[-1]
                (target if isinstance(target, list) else target.elements).extend(more)
                return None
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
                return None
            case "GLOBAL":
                made = _name(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                made = _name(*self._take(2))
            case "NEWOBJ_EX":
                made = _call(*self._take(3)[:2])
            case "INST":
                made = _call(_name(*argument.split(" ", 1)), tuple(self._to_mark()))
            case "OBJ":
                first, *args = self._to_mark()
                made = _call(first, tuple(args))
            case "LIST" | "FROZENSET":
                made = self._to_mark()
            case "DICT":
                _set_items(made := {}, self._to_mark())
            case "DUP":
                made = stack[-1]
            case "POP" | "POP_MARK":
                self._take(1) if opcode == "POP" and stack else self._to_mark()
                return None
            case "EXT1" | "EXT2" | "EXT4":
                made = PickledName(f"extension {argument}")
            case "PROTO" | "FRAME" | "STOP":
                return None
            case _:
                raise ValueError(opcode)
        return self.stack.append(made)

    def _take(self, count: int) -> list[Any]:
        if len(taken := self.stack[-count:]) < count:
            raise IndexError
        del self.stack[-count:]
        return taken

    def _to_mark(self) -> list[Any]:
        marked, self.stack = self.stack, self._outer_stacks.pop()
        return marked


def _name(module: str, name: str) -> PickledName:
    return PickledName(
        (module[:_LONGEST_NAME] + "." + name[:_LONGEST_NAME]).replace("__builtin__", "builtins")
    )


def _call(function: Any, args: Any) -> PickledCall:
    if type(args) is not tuple:
        raise TypeError
    return PickledCall(function.text if isinstance(function, PickledName) else function.name, args)


def _set_items(target: dict[str, Any], pairs: list[Any]) -> None:
    for key, value in zip(pairs[::2], pairs[1::2], strict=True):
        if isinstance(key, PickledCall) and isinstance(value, PickledCall):
            value.key = key
        put(target, key_text(key, len(target)), value)


def key_text(key: object, position: int) -> str:
    """Returns a dict key as text. A long or complex non-string key is named by its `position`."""
    if isinstance(key, str):
        return key
    parts = key if type(key) is tuple and len(key) < 10 else (key,)
    if all(each is None or _is_short(each) for each in parts):
        return str(key)
    return f"key {position}"


def _is_short(value: object) -> bool:
    if isinstance(value, str | bytes):
        return len(value) < _LONGEST_NAME
    return isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 200)


class PickledStorage(NamedTuple):
    """A pickled storage gives the bytes and dtype of a torch storage, which tensors view."""

    block: ByteRange
    dtype: str
    start: int = 0  # in bytes
    is_big_endian: bool = False

    def view(self, offset: Any, shape: Any, stride: Any, dtype: str | None = None) -> DenseTensor:
        if not is_size(offset):
            raise CheckpointError("it is damaged: a tensor has an impossible offset")
        dtype = dtype or self.dtype
        start = self.start + offset * item_bytes(dtype)
        return DenseTensor(
            _sizes(shape), dtype, self.block, start, _sizes(stride), self.is_big_endian
        )


StorageLookup = Callable[[PickledCall], PickledStorage | StoredTensor]


def storage_dtype(kind: PickledName) -> str:
    word = kind.text.rpartition(".")[2].removesuffix("Storage")
    return _STORAGES.get(word, word.lower())


def item_bytes(dtype: str) -> int:
    return getattr(numpy_dtype(dtype), "itemsize", 1)


class TensorDecoder:
    """Decodes the pickled calls by which torch and NumPy rebuild a tensor, without making them."""

    def __init__(self, storage_of: StorageLookup) -> None:
        self._storage_of = storage_of

    def tensor(self, call: Any, levels: int = 4) -> StoredTensor | None:
        """Returns the tensor that `call` describes, or None. `levels` limits the recursion."""
        if not isinstance(call, PickledCall) or not levels:
            return None
        module, _, function = call.name.rpartition(".")
        if module.startswith("numpy"):
            return _array(call, function)
        if not module.startswith("torch") and call.name != PERSISTENT:
            return None
        args, inner = call.args, functools.partial(self._required, levels=levels - 1)
        match function:
            case "_rebuild_tensor" | "_rebuild_tensor_v2":
                return _with_view_bits(self._storage(args[0]).view(*args[1:4]), *args[6:7])
            case "_rebuild_tensor_v3":
                view = self._storage(args[0]).view(args[1], args[2], args[3], _dtype(args[6]))
                return _with_view_bits(view, *args[7:8])
            case "_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter":
                return self.tensor(args[0], levels - 1) if args else None
            case "_rebuild_from_type" | "_rebuild_from_type_v2":
                if args[0].text.endswith("_rebuild_wrapper_subclass"):
                    return _wrapper(call, inner)
                return self.tensor(PickledCall(args[0].text, args[2]), levels - 1)
            case "_rebuild_device_tensor_from_cpu_tensor" | "_rebuild_device_tensor_from_numpy":
                return inner(args[0])
            case "_rebuild_qtensor":
                return _quantized(self._storage(args[0]).view(*args[1:4]), args[4], inner)
            case "_rebuild_sparse_tensor":
                return _sparse(args[0], args[1], inner)
            case "_rebuild_meta_tensor_no_storage":
                reason = "It was on the meta device, so it has no values."
                return StoredTensor(_sizes(args[1]), _dtype(args[0]), unreadable=reason)
            case "_rebuild_nested_tensor":
                return inner(args[0])
            case _ if call.name == PERSISTENT:
                found = self._storage_of(call)
                return found if isinstance(found, StoredTensor) else None
        return None

    def _required(self, call: Any, levels: int) -> StoredTensor:
        if (found := self.tensor(call, levels)) is None:
            raise TypeError
        return found

    def _storage(self, call: PickledCall) -> PickledStorage:
        if not isinstance(found := self._storage_of(call), PickledStorage):
            raise TypeError
        return found


def _sizes(value: Any) -> tuple[int, ...]:
    return tuple(value.args[0] if isinstance(value, PickledCall) else value)  # a torch.Size


def _dtype(name: PickledName) -> str:
    return name.text.removeprefix("torch.")


def _with_view_bits(view: DenseTensor, bits: Any = None) -> DenseTensor:
    """Applies torch's lazy negation and conjugation bits to `view`."""
    if bits and view.dtype.startswith(("float", "bfloat", "complex", "int")):
        view.is_negated, view.is_conjugated = bool(bits.get("neg")), bool(bits.get("conj"))
    return view


def _wrapper(call: PickledCall, inner: Callable[[Any], StoredTensor]) -> StoredTensor:
    """Returns a DTensor's local shard, or an unreadable tensor for any other wrapper subclass."""
    _, subclass, (_, dtype, shape, *_), state = call.args
    for attributes in state if isinstance(state, tuple) else [state]:
        if attributes and "_local_tensor" in attributes:
            shard = inner(attributes["_local_tensor"])
            shard.note = "one rank's shard"
            return shard
    reason = f"It is a {subclass.text}, whose values only its own code can give."
    return StoredTensor(_sizes(shape), _dtype(dtype), unreadable=reason)


def _quantized(
    integers: DenseTensor, scheme: Any, inner: Callable[[Any], StoredTensor]
) -> QuantizedTensor:
    _, scale, zero, *axis = scheme
    scale, zero = (
        inner(each)
        if isinstance(each, PickledCall)
        else DenseTensor.of(np.array(_numbers(each), np.float64))
        for each in (scale, zero)
    )
    return QuantizedTensor(
        integers.shape, integers.dtype, integers, scale, zero, axis[0] if axis else 0
    )


def _numbers(value: Any) -> list[float]:
    return [float(each) for each in (value if isinstance(value, list) else [value])]


def _sparse(layout: Any, parts: Any, inner: Callable[[Any], StoredTensor]) -> SparseTensor:
    name = (layout.args[0] if isinstance(layout, PickledCall) else layout.text).removeprefix(
        "torch."
    )
    *indices, values, shape = parts[:3] if name == COO else parts
    values = inner(values)
    return SparseTensor(_sizes(shape), values.dtype, name, tuple(map(inner, indices)), values)


def raw_bytes(value: Any) -> bytes | None:
    """Returns the bytes that `value` stands for, or None. Protocol 2 stores bytes as text."""
    if isinstance(value, PickledCall) and value.name in ("_codecs.encode", "builtins.bytes"):
        value = value.args[0] if value.args else b""
    if isinstance(value, str):
        return value.encode("latin-1")
    return bytes(value) if isinstance(value, bytes | bytearray) else None


def _array(call: PickledCall, function: str) -> DenseTensor | None:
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
    shape = StoredTensor(tuple(shape), "").shape
    stride = tuple(math.prod(shape[:axis]) for axis in range(len(shape))) if is_fortran else None
    name = np.dtype(dtype.args[0]).name
    return DenseTensor(shape, name, InMemory(raw), 0, stride, dtype.state[1] == ">")


def numpy_text(call: PickledCall) -> str | None:
    """Returns the text of a pickled NumPy string scalar, or None for any other call."""
    if call.name.startswith("numpy") and call.name.endswith(".scalar"):
        dtype, content = call.args
        if dtype.args[0].startswith("U"):
            return (raw_bytes(content) or b"").decode("utf-32-le", "replace")
    return None


def as_contents(format_name: str, root: Any, storage_of: StorageLookup) -> Contents:
    """Converts the result of `read_pickle`. `storage_of` finds the bytes behind a persistent id."""
    builder = _TreeBuilder(storage_of)
    with reported_as("it is damaged: a tensor or object is described wrongly"):
        return Contents(format_name, builder.tree(root, 0), placeholders=builder.placeholders)


class _TreeBuilder:
    """Converts the result of `read_pickle` into a tree of dicts, lists, scalars and tensors.

    A container that appears several times is expanded only once, unless it is small, so cycles and
    shared references cannot blow up the tree. `placeholders` collects the unknown classes' names.
    """

    def __init__(self, storage_of: StorageLookup) -> None:
        self.placeholders: set[str] = set()
        self._tensor_decoder = TensorDecoder(storage_of)
        self._entered: dict[int, Any] = {}  # keeps each value alive, so its id is not reused
        self._tensors: dict[PickledCall, StoredTensor | None] = {}
        self._count = 0

    def tree(self, value: Any, level: int) -> Any:
        if isinstance(value, PickledName):
            return value.text
        if isinstance(value, bytes | bytearray):
            return f"<{len(value):,} bytes>"
        if not isinstance(value, PickledCall | dict | list | tuple):
            return value
        check_levels(level)
        if isinstance(value, PickledCall) and (tensor := self._tensor(value)) is not None:
            return tensor
        if not self._enter(value):
            return _REPEATED_OBJECT
        if isinstance(value, PickledCall):
            return self._object(value, level)
        if isinstance(value, dict):
            return self._items(value, level)
        return [self.tree(each, level + 1) for each in value]

    def _enter(self, value: Any) -> bool:
        """Marks `value` as visited, and returns whether to expand it: if it is new or small."""
        is_new = id(value) not in self._entered
        self._entered[id(value)] = value
        return is_new or _is_small(value)

    def _tensor(self, call: PickledCall) -> StoredTensor | None:
        if call not in self._tensors:
            self._tensors[call] = self._tensor_decoder.tensor(call)
        self._count += self._tensors[call] is not None
        check_count(self._count)
        return self._tensors[call]

    def _items(self, items: dict[str, Any], level: int) -> dict[str, Any]:
        return {key: self.tree(each, level + 1) for key, each in items.items()}

    def _object(self, call: PickledCall, level: int) -> Any:
        name, args, state = _class_of(call), call.args, _attributes(call)
        if name in _DICTS:
            pairs = args[0] if args and isinstance(args[0], list | dict) else []
            if not isinstance(pairs, dict):  # as Python 2 wrote an OrderedDict
                pairs = {key_text(key, n): each for n, (key, each) in enumerate(pairs)}
            items = self._items(
                (pairs if self._enter(args and args[0]) else {}) | call.items, level
            )
            return StateDict(items) if "_metadata" in state else items
        if name in _LISTS or name.startswith("torch.jit._pickle."):
            return self.tree(args[0] if args and args[0] else call.elements, level + 1)
        if name == "torch.device" or name.startswith("pathlib."):
            words = (str(each) for each in args[:100] if isinstance(each, str | int))
            return (":" if name == "torch.device" else "/").join(words).replace("//", "/")
        if name == "_codecs.encode":
            return f"<{len(args[0]):,} bytes>"
        if (text := numpy_text(call)) is not None:
            return text
        if _is_module(call):
            model = StateDict()
            model.buffers = None if name.startswith(_SCRIPTED) else set()
            self._module(call, "", model, level)
            return model
        if name.startswith("omegaconf.") and {"_content", "_val"} & state.keys():
            return self.tree(state.get("_content", state.get("_val")), level + 1)
        self.placeholders.add(name)
        thing = OpaqueObject(name)
        thing.update(self._items(call.items | state, level) if self._enter(state) else {})
        others = {
            "args": args if name == call.name else (),
            "elements": call.elements,
            "state": None if state else call.state,
        }
        thing.update(self._items({key: each for key, each in others.items() if each}, level))
        return thing

    def _module(self, call: PickledCall, prefix: str, model: StateDict, level: int) -> None:
        """Adds to `model` the entries that the pickled module's `state_dict()` would hold."""
        check_levels(level)
        model.classes[checked_name(prefix)[:-1]] = _class_of(call).rpartition(".")[2]
        state = _attributes(call)
        if call.name.startswith(_SCRIPTED):
            tables = [state or {"packed": call.state}]
        else:
            tables = [_table(state.get(each, {})) for each in _MODULE_PARTS]
            if "_packed_params" in state:
                tables.append({"_packed_params": state["_packed_params"]})
            assert model.buffers is not None
            model.buffers.update(prefix + key for key in tables[1])
        for table in filter(self._enter, tables):
            for key, part in table.items():
                if not (isinstance(part, PickledCall) and _is_module(part)):
                    model[prefix + key] = self.tree(part, level + 1)
                elif self._enter(part):
                    self._module(part, f"{prefix}{key}.", model, level + 1)
        # At the root, drop the plain attributes, such as `training` or a bias that is None.
        if not prefix:
            kept = (StoredTensor, list, OpaqueObject)
            for key in [key for key, part in model.items() if not isinstance(part, kept)]:
                del model[key]


def _class_of(call: PickledCall) -> str:
    first = call.args[0] if call.args else None
    if call.name in ("copyreg._reconstructor", "copy_reg._reconstructor"):
        return first.text if isinstance(first, PickledName) else call.name
    return "torch.Storage" if call.name == PERSISTENT else call.name


def _attributes(call: PickledCall) -> dict[str, Any]:
    state = call.state
    if type(state) is tuple and len(state) == 2 and isinstance(state[1], dict):  # with slots
        state = state[0] or state[1]
    return state if isinstance(state, dict) else {}


def _table(table: Any) -> dict[str, Any]:
    """Returns the items of a module's `_parameters`, `_buffers` or `_modules` as a dict."""
    if not isinstance(table, PickledCall):
        return table if isinstance(table, dict) else {}
    return table.items or {key_text(k, n): v for n, (k, v) in enumerate((*table.args, ())[0])}


def _is_module(call: PickledCall) -> bool:
    return call.name.startswith(_SCRIPTED) or "_modules" in _attributes(call)


def _is_small(value: Any) -> bool:
    if isinstance(value, PickledCall):
        return not (value.items or value.elements or value.state) and _is_small(value.args)
    parts = value.values() if isinstance(value, dict) else value
    return len(value) <= _SHORT and all(
        each is None or isinstance(each, str | int | float | PickledName) for each in parts
    )
