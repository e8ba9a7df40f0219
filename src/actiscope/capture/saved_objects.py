"""This module undoes what a call, such as a probe, does to the Python objects that a model holds.

`SavedObjects` saves and restores them. The functions before it tell the model's own state from what
belongs to a library, to the program or to other threads, since restoring that would lose work that
is not the call's.
"""

import array
import collections
import contextlib
import dis
import enum
import functools
import gc
import io
import logging
import mmap
import operator
import queue
import random
import site
import sys
import sysconfig
import threading
import types
import weakref
from collections.abc import Callable, Collection, Iterator, MutableMapping
from typing import Any, NamedTuple

import numpy as np
import torch
import wrapt
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

_OUTSIDE_TYPES = (types.ModuleType, enum.Enum, logging.Logger, threading.Thread, io.IOBase)
_DATA_TYPES = (Dataset, DataLoader)
# Libraries' classes that run the training. A LightningModule refers to its Trainer, for one.
_TRAINERS = {"Trainer", "Fabric", "Accelerator", "LightningDataModule"}
_COMPILER = ("torch._dynamo.", "torch._inductor.")
_LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.Event)
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<frozen ",
)
_SHARED_DEPTH = 2  # levels of attributes, as in `self.agent.replay_buffer`


MOST_OBJECTS, MOST_ARRAY_BYTES = 1_000_000, 2 * 10**9
_MOST_TENSORS = 64  # of one container, besides parameters

_IMMUTABLE = {type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device}
_QUEUES = (queue.Queue, queue.SimpleQueue)
_CONSUMING_METHODS = {
    "__next__",
    "__iter__",
    "send",
    "throw",
    "read",
    "readline",
    "get",
    "get_nowait",
}
_PRODUCING_METHODS = {"put", "put_nowait"}
_MISSING = object()


@functools.lru_cache(maxsize=1024)
def is_outside_any_model(kind: type) -> bool:
    """Whether objects of a class are no part of a model's state, though it may refer to them."""
    if issubclass(kind, nn.Module):
        return False
    is_trainer = any(e.__name__ in _TRAINERS and not is_users_class(e) for e in kind.__mro__)
    is_tool = is_actiscope(kind.__module__) or str(kind.__module__).startswith(_COMPILER)
    return is_trainer or is_tool or issubclass(kind, (*_OUTSIDE_TYPES, *_DATA_TYPES))


@functools.lru_cache(maxsize=1024)
def is_users_class(kind: type) -> bool:
    return is_users_module(str(kind.__module__))


def is_users_module(name: str) -> bool:
    """Whether a Python module is the user's own code, and not an installed library."""
    if is_actiscope(name) or name.partition(".")[0] in (*sys.stdlib_module_names, "torch"):
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name == "__main__" or not file.startswith(_LIBRARY_FOLDERS)


def is_users_code(code: types.CodeType, namespace: dict[str, Any]) -> bool:
    return not (
        code.co_filename.startswith(_LIBRARY_FOLDERS) or is_actiscope(namespace.get("__name__"))
    )


def runs_threads(kind: type, attributes: Collection[object]) -> bool:
    """Whether an object has a thread of its own or, if it is a library's, a lock."""
    signs = threading.Thread if is_users_class(kind) else (threading.Thread, *_LOCKS)
    return any(issubclass(type(each), signs) for each in list(attributes))


def is_shared_array(array: Any) -> bool:
    """Whether an array's memory is mapped from a file, or may be shared with another process."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap | memoryview)


def used_by_other_threads() -> dict[int, object]:
    """Return, by id, what the user's other threads refer to, such as a replay buffer."""
    found = {id(each): each for each in _variables_of_other_threads() if _is_plain(each)}
    for _ in range(_SHARED_DEPTH):
        held = (each for owner in list(found.values()) for each in attributes_of(owner))
        found |= {id(each): each for each in held if _is_plain(each)}
    return found


def attributes_of(value: object) -> list[object]:
    """The values in an object's `__dict__`, read without running any code of its own."""
    if not type(value).__dictoffset__ or issubclass(type(value), type):
        return []
    return list(object.__getattribute__(value, "__dict__").values())


@functools.lru_cache(maxsize=1024)
def variables_in(code: types.CodeType) -> tuple[set[str], set[str]]:
    """The globals that `code` uses, and the globals and closure variables that it assigns."""
    steps = list(dis.get_instructions(code))
    used = {each.argval for each in steps if each.opname.endswith("_GLOBAL")}
    assigned = {each.argval for each in steps if each.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            used, assigned = used | variables_in(inner)[0], assigned | variables_in(inner)[1]
    return used, assigned


def _variables_of_other_threads() -> Iterator[object]:
    frame: types.FrameType | None
    for thread, frame in _running_frames().items():
        while frame is not None and thread != threading.get_ident():
            code, namespace = frame.f_code, frame.f_globals
            if is_users_code(code, namespace):
                yield from (namespace.get(name) for name in code.co_names)
                if frame.f_locals is not namespace:
                    yield from list(frame.f_locals.values())
            frame = frame.f_back


def _running_frames() -> dict[int, types.FrameType]:
    # On Python 3.11 a garbage collection in this call can deadlock: python/cpython#106883.
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        return sys._current_frames()
    finally:
        if was_enabled:
            gc.enable()


def _is_plain(value: object) -> bool:
    kind: type = type(value)
    is_code = issubclass(kind, type | types.FunctionType)
    return not (is_outside_any_model(kind) or is_code or issubclass(kind, nn.Module | Tensor))


def is_actiscope(module_name: object) -> bool:
    """Whether a Python module is one of actiscope's own."""
    return str(module_name).partition(".")[0] == "actiscope"


class _FoundObject(NamedTuple):
    """An object that was reached from the value being saved, with how it was reached."""

    value: Any
    name: str  # of the attribute through which it was reached, for messages
    replace: Callable[[object], object] | None = None  # puts another object in its place


class SavedObjects:
    """Saves all that can be reached from a value, and puts it back in place as `undo` closes.

    An iterator or a queue cannot be put back, so it is replaced by a proxy that raises before this
    thread can use it. Tensors, `torch.Generator`s and modules are handed to `save_torch_object`.
    """

    def __init__(
        self, undo: contextlib.ExitStack, save_torch_object: Callable[[Any], None]
    ) -> None:
        self._undo, self._save_torch_object = undo, save_torch_object
        # Objects that are saved or are to be skipped, by id. Holding them keeps their ids unique.
        self._seen = used_by_other_threads()
        self._array_bytes = 0
        self._threads = {threading.get_ident()}
        undo.callback(self._threads.clear)

    def save(self, value: object, name: str) -> object:
        """Save all that `value` refers to. Return `value`, or the proxy to use in its place."""
        if type(value) in _IMMUTABLE:
            return value
        result = [value]
        waiting = [_FoundObject(value, name, functools.partial(result.__setitem__, 0))]
        while waiting:
            found = waiting.pop()
            if _cannot_be_put_back(found.value):
                self._forbid(found, _CONSUMING_METHODS | _PRODUCING_METHODS)
            elif type(found.value) not in _IMMUTABLE and id(found.value) not in self._seen:
                if len(self._seen) >= MOST_OBJECTS:
                    raise RuntimeError(_too_large(found.name, f"{MOST_OBJECTS:,} objects"))
                self._seen[id(found.value)] = found.value
                waiting += self._save_one(found.value, found.name)
        return result[0]

    def _save_items(self, mapping: MutableMapping[Any, Any]) -> dict[Any, Any]:
        """Save and return which values a dict holds, but not the state of those."""
        self._seen[id(mapping)] = mapping
        before = dict(_dict_type_of(mapping).items(mapping))
        self._undo.callback(restore_items, mapping, before)
        return before

    def _save_one(self, value: Any, name: str) -> list[_FoundObject]:
        """Save one object's own state, and return the objects that it holds."""
        kind: type = type(value)  # isinstance would ask a proxy or a lazy import for its __class__
        if is_outside_any_model(kind):
            return []
        if kind in weakref.ProxyTypes or issubclass(kind, weakref.ref):
            return [_FoundObject(_referent_of(value), name)]
        if issubclass(kind, nn.Module | Tensor | torch.Generator):
            self._save_torch_object(value)
            return self._save_attributes(value, name) if issubclass(kind, Tensor) else []
        if issubclass(kind, type):
            return self._save_class(value, name)
        if kind is types.FunctionType:
            return self._save_variables(value)
        return [*self._save_contents(value, name), *self._save_attributes(value, name)]

    def _save_contents(self, value: Any, name: str) -> list[_FoundObject]:
        """Save and return what a built-in or NumPy object keeps outside its attributes."""
        undo, kind = self._undo, type(value)
        if issubclass(kind, dict):
            return _places(value, self._save_items(value).items(), name)
        for base in (list, collections.deque, set):
            if issubclass(kind, base):
                undo.callback(_restore_elements, base, value, before := list(base.__iter__(value)))
                return _places(None if base is set else value, enumerate(before), name)
        if issubclass(kind, tuple | frozenset):
            return _places(None, enumerate(value), name)
        if issubclass(kind, np.ndarray):
            return self._save_array(value, name)
        if issubclass(kind, bytearray | array.array):
            undo.callback(value.__setitem__, slice(None), value[:])
        elif issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            undo.callback(value.setstate, value.getstate())
        elif issubclass(kind, np.random.RandomState):
            undo.callback(value.set_state, value.get_state(legacy=False))
        elif issubclass(kind, np.random.Generator):
            return [_FoundObject(value.bit_generator, name)]
        elif issubclass(kind, np.random.BitGenerator):
            undo.callback(setattr, value, "state", value.state)
        elif kind is types.MethodType:
            return [_FoundObject(value.__self__, name), _FoundObject(value.__func__, name)]
        elif kind in (types.BuiltinMethodType, types.MethodWrapperType):
            return [_FoundObject(value.__self__, name)]
        elif issubclass(kind, functools.partial):
            return [_FoundObject(each, name) for each in (value.func, value.args, value.keywords)]
        return []

    def _save_array(self, values: Any, name: str) -> list[_FoundObject]:
        if not values.flags.writeable or is_shared_array(values):
            return []
        self._array_bytes += values.nbytes
        if self._array_bytes > MOST_ARRAY_BYTES:
            raise RuntimeError(_too_large(name, f"{MOST_ARRAY_BYTES // 10**9} GB of arrays"))
        self._undo.callback(np.copyto, values, np.array(values))
        return _places(None, enumerate(values.flat), name) if values.dtype == object else []

    def _save_attributes(self, value: Any, name: str) -> list[_FoundObject]:
        kind: type = type(value)
        found: list[_FoundObject] = []
        attributes: dict[str, Any] = {}
        if kind.__dictoffset__:
            attributes = object.__getattribute__(value, "__dict__")
        if runs_threads(kind, attributes.values()):
            # Putting it back would undo those threads' work.
            for each in _places(attributes, list(attributes.items()), name):
                if _cannot_be_put_back(each.value):
                    self._forbid(each, _CONSUMING_METHODS)
                    self._undo.callback(_take_proxy_out, attributes, each.value)
            return found
        if kind.__dictoffset__:
            found += _places(attributes, self._save_items(attributes).items(), name)
        for slot in _slots_of(kind):
            self._undo.callback(_restore_slot, slot, value, held := _read_slot(slot, value))
            found.append(_FoundObject(held, name, functools.partial(slot.__set__, value)))
        return [*found, _FoundObject(kind, name)] if is_users_class(kind) else found

    def _save_class(self, kind: type, name: str) -> list[_FoundObject]:
        """Save a user's class attributes, such as a shared counter. Return them and its methods.

        An `nn.Module`'s methods are left until they are read, since most are for training.
        """
        if not is_users_class(kind):
            return []
        before = _class_data(kind)
        self._undo.callback(_restore_class, kind, before)
        held = (
            _FoundObject(v, name, functools.partial(setattr, kind, k)) for k, v in before.items()
        )
        members = () if issubclass(kind, nn.Module) else list(vars(kind).values())
        methods = (function_of(each) for each in members if hasattr(type(each), "__get__"))
        return [*held, *(_FoundObject(each, name) for each in (*methods, *kind.__bases__))]

    def _save_variables(self, function: types.FunctionType) -> list[_FoundObject]:
        """Save and return the globals, closure and defaults that a user's function refers to."""
        code, namespace = function.__code__, function.__globals__
        found = [_FoundObject(vars(function).get("__wrapped__"), code.co_name)]
        if not is_users_code(code, namespace):
            return found
        found += _places(None, enumerate(function.__defaults__ or ()), code.co_name)
        read, assigned = variables_in(code)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name in (*cells, *read.difference(cells).intersection(namespace)):
            if name in cells:
                value = _read_slot(types.CellType.cell_contents, cells[name])
                replace = functools.partial(setattr, cells[name], "cell_contents")
            else:
                value, replace = namespace[name], functools.partial(namespace.__setitem__, name)
            if value is not _MISSING:
                # A variable that the function only reads may be set by another thread meanwhile.
                if name in assigned or _cannot_be_put_back(value):
                    self._undo.callback(replace, value)
                found.append(_FoundObject(value, name, replace))
            if type(value) is types.ModuleType and is_users_module(value.__name__):
                held = vars(value)  # as in `shared.losses.append(loss)`
                found += [_FoundObject(held[each], each) for each in code.co_names if each in held]
        return found

    def _forbid(self, found: _FoundObject, methods: Collection[str]) -> None:
        """Replace an object by a proxy whose `methods` raise, or raise if that is impossible."""
        reason = (
            f"{found.name} holds a {type(found.value).__name__}, which could not be put back "
            "afterwards. Keep it outside the model, and pass in what it gives."
        )
        if found.replace is None:
            raise RuntimeError(reason)
        found.replace(_GuardedProxy(found.value, methods, self._threads, reason))


class _GuardedProxy(wrapt.ObjectProxy):  # type: ignore[type-arg]  # generic only from wrapt 2.2
    """A proxy for an iterator or a queue, which raises if one of `threads` would change it."""

    def __init__(
        self, wrapped: object, methods: Collection[str], threads: set[int], reason: str
    ) -> None:
        super().__init__(wrapped)
        self._self_methods, self._self_threads, self._self_reason = methods, threads, reason

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.__wrapped__, name)
        if name in self._self_methods and threading.get_ident() in self._self_threads:
            raise RuntimeError(self._self_reason)
        return method

    def __iter__(self) -> Any:
        return self.__getattr__("__iter__")()

    def __next__(self) -> Any:
        return self.__getattr__("__next__")()


def restore_items(mapping: Any, before: dict[Any, Any]) -> None:
    """Restore a dict's items, changing as little as possible, since another thread may read it."""
    base = _dict_type_of(mapping)
    for key in [each for each in base.keys(mapping) if each not in before]:
        base.__delitem__(mapping, key)
    for key, value in before.items():
        if base.get(mapping, key, _MISSING) is not value:
            base.__setitem__(mapping, key, value)
    if not _are_same(list(base.keys(mapping)), list(before)):
        for key, value in before.items():
            base.__delitem__(mapping, key)
            base.__setitem__(mapping, key, value)


def function_of(member: Any) -> object:
    """The function behind a property, a static method or a class method; or else `member`."""
    if isinstance(member, property):
        return member.fget
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _referent_of(reference: Any) -> object:
    """What a weak reference or a weak proxy stands for, or None."""
    if type(reference) not in weakref.ProxyTypes:
        return reference()
    try:
        return getattr(reference.__init__, "__self__", None)
    except ReferenceError:
        return None


def _dict_type_of(mapping: object) -> Any:
    """The built-in type behind a mapping, since a subclass's own methods may do anything."""
    return collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict


def _too_large(name: str, limit: str) -> str:
    return (
        f"{name} takes the model's state past {limit}, which is too much to put back afterwards. "
        "Keep that data in a tensor or a Dataset, or where the model does not refer to it."
    )


def _cannot_be_put_back(value: Any) -> bool:
    kind = type(value)
    if kind in (_GuardedProxy, *weakref.ProxyTypes) or issubclass(kind, nn.Module):
        return False
    if issubclass(kind, io.IOBase):  # writing a log changes no result
        return not value.closed and value.readable()
    return issubclass(kind, (Iterator, *_QUEUES))


def _places(holder: Any, items: Any, name: str) -> list[_FoundObject]:
    """Return the items that may have state. With no `holder`, proxies cannot replace them."""
    mutable = [(key, value) for key, value in items if type(value) not in _IMMUTABLE]
    # A hook may collect a tensor at each step. Operators that write to old ones are still noticed.
    tensors = [each for each in mutable if type(each[1]) is Tensor][-_MOST_TENSORS:]
    return [
        _FoundObject(
            value, name, None if holder is None else functools.partial(holder.__setitem__, key)
        )
        for key, value in (*tensors, *(each for each in mutable if type(each[1]) is not Tensor))
    ]


def _take_proxy_out(attributes: dict[str, Any], original: object) -> None:
    for name, value in list(attributes.items()):
        if type(value) is _GuardedProxy and value.__wrapped__ is original:
            attributes[name] = original


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _restore_elements(base: Any, container: Any, before: list[Any]) -> None:
    if not _are_same(list(base.__iter__(container)), before):
        base.clear(container)
        (base.update if base is set else base.extend)(container, before)


def _class_data(kind: type) -> dict[str, Any]:
    return {
        name: value
        for name, value in list(vars(kind).items())
        if not name.startswith("__") and not hasattr(type(value), "__get__")
    }


def _restore_class(kind: type, before: dict[str, Any]) -> None:
    now = _class_data(kind)
    for name in now.keys() - before.keys():
        delattr(kind, name)
    for name, value in before.items():
        if now.get(name, _MISSING) is not value:
            setattr(kind, name, value)


@functools.lru_cache(maxsize=1024)
def _slots_of(kind: type) -> list[Any]:
    with_slots = (vars(each) for each in kind.__mro__ if "__slots__" in vars(each))
    members = (member for each in with_slots for member in each.values())
    return [each for each in members if type(each) is types.MemberDescriptorType]


def _read_slot(slot: Any, owner: object) -> object:
    try:
        return slot.__get__(owner)
    except (AttributeError, ValueError):  # an empty slot, or an empty cell
        return _MISSING


def _restore_slot(slot: Any, owner: object, before: object) -> None:
    if _read_slot(slot, owner) is before:
        return
    if before is _MISSING:
        slot.__delete__(owner)
    else:
        slot.__set__(owner, before)
