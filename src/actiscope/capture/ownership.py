"""Telling a model's own state from what belongs to a library, to the program or to other threads.

Putting the latter back after a probe would lose work that is not the probe's.
"""

import dis
import enum
import functools
import gc
import io
import logging
import mmap
import site
import sys
import sysconfig
import threading
import types
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

_OUTSIDE = (types.ModuleType, enum.Enum, logging.Logger, threading.Thread, io.IOBase)
_DATA = (Dataset, DataLoader)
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
_SHARED_DEPTH = 2  # attributes, as in `self.agent.replay_buffer`


@functools.lru_cache(maxsize=1024)
def is_outside_any_model(kind: type) -> bool:
    """Whether objects of a class are no part of a model's state, though it may refer to them."""
    if issubclass(kind, nn.Module):
        return False
    is_trainer = any(e.__name__ in _TRAINERS and not is_users_class(e) for e in kind.__mro__)
    is_tool = is_actiscope(kind.__module__) or str(kind.__module__).startswith(_COMPILER)
    return is_trainer or is_tool or issubclass(kind, (*_OUTSIDE, *_DATA))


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
    """Whether its memory is a file's, or another process's too."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap | memoryview)


def used_by_other_threads() -> dict[int, object]:
    """By id, what the user's code on other threads refers to, such as a replay buffer."""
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
    # On Python 3.11 a collection in this call can deadlock: python/cpython#106883.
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
