"""Undoing what a call does to the Python objects that a model holds."""

import array
import collections
import contextlib
import functools
import io
import operator
import queue
import random
import threading
import types
import weakref
from collections.abc import Callable, Collection, Iterator, MutableMapping
from typing import Any, NamedTuple

import numpy as np
import torch
import wrapt
from torch import Tensor, nn

from actiscope.capture import ownership

MOST_OBJECTS, MOST_ARRAY_BYTES = 1_000_000, 2 * 10**9
_MOST_TENSORS = 64  # of one container, besides parameters

_IMMUTABLE = {type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device}
_QUEUES = (queue.Queue, queue.SimpleQueue)
_TAKING = {"__next__", "__iter__", "send", "throw", "read", "readline", "get", "get_nowait"}
_PUTTING = {"put", "put_nowait"}
_MISSING = object()


class _Found(NamedTuple):
    value: Any
    name: str  # of the attribute through which it was reached, for messages
    replace: Callable[[object], object] | None = None  # puts another object in its place


class SavedObjects:
    """Saves all that can be reached from a value, and puts it back in place as `undo` closes.

    An iterator or a queue cannot be put back, so it is replaced by a proxy that raises before this
    thread can use it. Tensors, generators and modules are handed to `save_torch_object`.
    """

    def __init__(
        self, undo: contextlib.ExitStack, save_torch_object: Callable[[Any], None]
    ) -> None:
        self._undo, self._save_torch_object = undo, save_torch_object
        # What needs no saving, or no more, by id. Holding the objects keeps their ids unique.
        self._seen = ownership.used_by_other_threads()
        self._array_bytes = 0
        self._threads = {threading.get_ident()}
        undo.callback(self._threads.clear)

    def save(self, value: object, name: str) -> object:
        """Returns `value`, or the proxy to use in its place."""
        result = [value]
        waiting = [_Found(value, name, functools.partial(result.__setitem__, 0))]
        while waiting:
            found = waiting.pop()
            if _cannot_be_put_back(found.value):
                self._forbid(found, _TAKING | _PUTTING)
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

    def _save_one(self, value: Any, name: str) -> list[_Found]:
        """Returns what it holds."""
        kind: type = type(value)  # isinstance would ask a proxy or a lazy import for its __class__
        if ownership.is_outside_any_model(kind):
            return []
        if kind in weakref.ProxyTypes or issubclass(kind, weakref.ref):
            return [_Found(_referent_of(value), name)]
        if issubclass(kind, nn.Module | Tensor | torch.Generator):
            self._save_torch_object(value)
            return self._save_attributes(value, name) if issubclass(kind, Tensor) else []
        if issubclass(kind, type):
            return self._save_class(value, name)
        if kind is types.FunctionType:
            return self._save_variables(value)
        return [*self._save_contents(value, name), *self._save_attributes(value, name)]

    def _save_contents(self, value: Any, name: str) -> list[_Found]:
        """What a built-in type or NumPy keeps outside the object's attributes."""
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
            return [_Found(value.bit_generator, name)]
        elif issubclass(kind, np.random.BitGenerator):
            undo.callback(setattr, value, "state", value.state)
        elif kind is types.MethodType:
            return [_Found(value.__self__, name), _Found(value.__func__, name)]
        elif kind in (types.BuiltinMethodType, types.MethodWrapperType):
            return [_Found(value.__self__, name)]
        elif issubclass(kind, functools.partial):
            return [_Found(each, name) for each in (value.func, value.args, value.keywords)]
        return []

    def _save_array(self, values: Any, name: str) -> list[_Found]:
        if not values.flags.writeable or ownership.is_shared_array(values):
            return []
        self._array_bytes += values.nbytes
        if self._array_bytes > MOST_ARRAY_BYTES:
            raise RuntimeError(_too_large(name, f"{MOST_ARRAY_BYTES // 10**9} GB of arrays"))
        self._undo.callback(np.copyto, values, np.array(values))
        return _places(None, enumerate(values.flat), name) if values.dtype == object else []

    def _save_attributes(self, value: Any, name: str) -> list[_Found]:
        kind: type = type(value)
        found: list[_Found] = []
        attributes: dict[str, Any] = {}
        if kind.__dictoffset__:
            attributes = object.__getattribute__(value, "__dict__")
        if ownership.runs_threads(kind, attributes.values()):
            # Putting it back would undo those threads' work.
            for each in _places(attributes, list(attributes.items()), name):
                if _cannot_be_put_back(each.value):
                    self._forbid(each, _TAKING)
                    self._undo.callback(_take_proxy_out, attributes, each.value)
            return found
        if kind.__dictoffset__:
            found += _places(attributes, self._save_items(attributes).items(), name)
        for slot in _slots_of(kind):
            self._undo.callback(_restore_slot, slot, value, held := _read_slot(slot, value))
            found.append(_Found(held, name, functools.partial(slot.__set__, value)))
        return [*found, _Found(kind, name)] if ownership.is_users_class(kind) else found

    def _save_class(self, kind: type, name: str) -> list[_Found]:
        """Its own attributes, such as a counter that its instances share, and its methods' state.

        A module's methods are left until they are read, since most are for training.
        """
        if not ownership.is_users_class(kind):
            return []
        before = _class_data(kind)
        self._undo.callback(_restore_class, kind, before)
        held = (_Found(v, name, functools.partial(setattr, kind, k)) for k, v in before.items())
        members = () if issubclass(kind, nn.Module) else list(vars(kind).values())
        methods = (function_of(each) for each in members if hasattr(type(each), "__get__"))
        return [*held, *(_Found(each, name) for each in (*methods, *kind.__bases__))]

    def _save_variables(self, function: types.FunctionType) -> list[_Found]:
        """The globals, closure and defaults that a function of the user's refers to."""
        code, namespace = function.__code__, function.__globals__
        found = [_Found(vars(function).get("__wrapped__"), code.co_name)]
        if not ownership.is_users_code(code, namespace):
            return found
        found += _places(None, enumerate(function.__defaults__ or ()), code.co_name)
        read, assigned = ownership.variables_in(code)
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
                found.append(_Found(value, name, replace))
            if type(value) is types.ModuleType and ownership.is_users_module(value.__name__):
                held = vars(value)  # as in `shared.losses.append(loss)`
                found += [_Found(held[each], each) for each in code.co_names if each in held]
        return found

    def _forbid(self, found: _Found, methods: Collection[str]) -> None:
        reason = (
            f"{found.name} holds a {type(found.value).__name__}, which could not be put back "
            "afterwards. Keep it outside the model, and pass in what it gives."
        )
        if found.replace is None:
            raise RuntimeError(reason)
        found.replace(_GuardedProxy(found.value, methods, self._threads, reason))


class _GuardedProxy(wrapt.ObjectProxy[Any]):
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
    """Change as little as is needed, since another thread may be reading it."""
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
    """The built-in type that stores its items, since a subclass's own methods may do anything."""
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


def _places(holder: Any, items: Any, name: str) -> list[_Found]:
    """The items that may have state. With no `holder`, nothing can be put in their places."""
    mutable = [(key, value) for key, value in items if type(value) not in _IMMUTABLE]
    # A hook may collect a tensor at each step. Operators that write to old ones are still noticed.
    tensors = [each for each in mutable if type(each[1]) is Tensor][-_MOST_TENSORS:]
    return [
        _Found(value, name, None if holder is None else functools.partial(holder.__setitem__, key))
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
