"""A pickle, read as a description. Nothing that it names is imported or called.

Python's own unpickler is not safe even with `find_class` overridden: a few bytes can make it
allocate gigabytes for its memo, or overflow the C stack hashing a key.
"""

import pickletools
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, cast

from actiscope.checkpoint.limits import CheckpointError, check_levels
from actiscope.checkpoint.tree import put

PERSISTENT = "persistent id"
_LONGEST_NAME = 300
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE"),
    *("BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
# A level of nesting takes several of a pickle's: an object, its state, its dict of modules.
_MARKS_PER_LEVEL = 10


class Name(NamedTuple):
    """A class or a function."""

    text: str


class Call:
    """What calling `name` with `args` would have made, and what was then put into it."""

    __slots__ = ("args", "elements", "items", "name", "state")

    def __init__(self, name: str, args: tuple[Any, ...]) -> None:
        self.name, self.args = name, args
        self.state: Any = None
        self.items: dict[str, Any] = {}
        self.elements: list[Any] = []


def read_pickle(stream: IO[bytes], on_persistent: Callable[[Call], None] | None = None) -> Any:
    """Scalars, tuples, lists, dicts with text for keys, Names and Calls. Sets become lists."""
    # Given `tell`, genops would call it for each opcode.
    reader = cast(IO[bytes], SimpleNamespace(read=stream.read, readline=stream.readline))
    machine = _Machine(on_persistent)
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
        cause = "damaged: its pickle makes no sense" if stream.read(1) else "truncated"
        raise CheckpointError(f"it is {cause}") from None


class _Machine:
    def __init__(self, on_persistent: Callable[[Call], None] | None) -> None:
        self.stack: list[Any] = []
        self._below: list[list[Any]] = []
        self._on_persistent = on_persistent

    def do(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        made: Any
        match opcode:
            case "MARK":
                self._below.append(stack)
                self.stack = []
                return check_levels(len(self._below) // _MARKS_PER_LEVEL)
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
                made = Call(PERSISTENT, (stack.pop() if opcode == "BINPERSID" else argument,))
                if self._on_persistent:
                    self._on_persistent(made)
            case "EMPTY_DICT" | "EMPTY_LIST" | "EMPTY_SET":
                made = {} if opcode == "EMPTY_DICT" else []
                if not self._below:  # lists of one list each are nested with no marks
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
                made = Name(f"extension {argument}")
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
        marked, self.stack = self.stack, self._below.pop()
        return marked


def _name(module: str, name: str) -> Name:
    return Name(
        (module[:_LONGEST_NAME] + "." + name[:_LONGEST_NAME]).replace("__builtin__", "builtins")
    )


def _call(function: Any, args: Any) -> Call:
    if type(args) is not tuple:
        raise TypeError
    return Call(function.text if isinstance(function, Name) else function.name, args)


def _set_items(target: dict[str, Any], pairs: list[Any]) -> None:
    for key, value in zip(pairs[::2], pairs[1::2], strict=True):
        put(target, key_text(key, len(target)), value)


def key_text(key: object, position: int) -> str:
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
