"""This module undoes what a call does to tensors and torch generators that existed before it.

`SavedTensors` keeps the copies, and `_WriteListener` tells it when an operator is about to write.
"""

import contextlib
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from actiscope.capture import torch_internals as internals
from actiscope.capture.saved_objects import attributes_of
from actiscope.capture.torch_internals import (
    DispatchMode,
    never_compiled,
    storage_id,
    without_modes,
)

# Small tensors are copied at once, since NumPy or a custom kernel can write without torch knowing.
_LARGEST_EARLY_COPY, _EARLY_COPIES = 1 << 24, 1 << 26  # bytes
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size
_DEEPEST = 3  # levels of an argument, as in `cache.layers[0].keys`


class SavedTensors:
    """Saves tensors, and puts them back as `undo` closes.

    A large tensor is copied only when an operator is about to write to it, so a model's weights do
    not take twice their memory. Version counters are put back too, so that a backward pass that is
    still to come does not object.
    """

    def __init__(self, undo: contextlib.ExitStack) -> None:
        self._undo, self._room = undo, _EARLY_COPIES
        self._saved_storages: set[int | None] = set()
        self._new_storages: set[int | None] = set()
        self._copied: set[object] = set()

    def save(self, tensor: Tensor, *, copy: bool = False) -> None:
        """Remember a tensor of the model's. `copy` copies its values now, whatever their size."""
        if not internals.is_transformed(tensor):
            without_modes(self._save, tensor, copy)

    def save_generator(self, generator: torch.Generator) -> None:
        self._undo.callback(generator.set_state, without_modes(generator.get_state))

    def watching_writes(self) -> contextlib.AbstractContextManager[object]:
        """Return a context manager in which this thread's operators save what they will change."""
        return _WriteListener(self)

    def before_write(self, tensor: Tensor, caller: FrameType) -> None:
        storage = storage_id(tensor)
        if storage is None or storage in self._new_storages:
            return
        frames = list(_frames_of_the_call(caller))
        if _is_fsdps_write(frames):
            return  # FSDP refills its own storage in each pass
        if storage in self._saved_storages or _is_models_write(frames, storage):
            self._undo.enter_context(internals.version_put_back(tensor))
            self._copy(tensor)

    def after_operator(self, operands: Iterable[Tensor], results: Iterable[Tensor]) -> None:
        self._new_storages |= set(map(storage_id, results)) - set(map(storage_id, operands))

    def made_from_python(self, tensor: Tensor) -> None:
        """Note a tensor from `torch.tensor` as new, so that writes to it are not undone.

        One from `torch.from_numpy` is not new. Its storage is borrowed, and so cannot be resized.
        """
        if storage_id(tensor) is not None and tensor.untyped_storage().resizable():
            self._new_storages.add(storage_id(tensor))

    def _save(self, tensor: Tensor, copy: bool) -> None:
        undo, storage = self._undo, storage_id(tensor)
        if storage in self._new_storages and storage is not None:
            return
        self._saved_storages.add(storage)
        undo.enter_context(internals.version_put_back(tensor))
        if tensor.is_leaf:
            undo.callback(
                without_modes, _restore_autograd_state, tensor, tensor.requires_grad, tensor.grad
            )
            tensor.grad = None  # a backward pass would add to it in place
        if internals.has_own_dispatch(tensor):
            return  # its values are in plain tensors, which are its attributes
        # Without a storage of its own, as when it is sparse, it can only be replaced whole.
        data = tensor.data if storage is not None else tensor.data.clone()
        undo.callback(without_modes, _restore_data, tensor, type(tensor), data)
        if storage is None:
            return
        # Other processes may be training a tensor in shared memory, and their work must stay.
        is_shared = tensor.is_cpu and tensor.untyped_storage().is_shared()
        if copy:
            self._copy(tensor)
        elif not is_shared and tensor.nbytes <= min(_LARGEST_EARLY_COPY, self._room):
            self._room -= tensor.nbytes
            self._copy(tensor, internals.changes_to(tensor) if tensor.requires_grad else None)

    def _copy(self, tensor: Tensor, version: int | None = None) -> None:
        """Copy a tensor's values, to be put back later.

        With a `version`, nothing is put back if another thread has trained it meanwhile.
        """
        if tensor.is_nested or not _has_values(tensor):
            return
        if (place := _place_of(tensor)) not in self._copied:
            self._copied.add(place)
            view = tensor.data
            for axis, stride in enumerate(view.stride()):  # copy_ refuses an expanded tensor
                view = view.narrow(axis, 0, 1) if stride == 0 else view
            before = view.clone()

            def restore() -> None:
                if version in (None, internals.changes_to(tensor)):
                    _restore_values(view, before)

            self._undo.callback(without_modes, restore)


class _WriteListener(DispatchMode):
    """A dispatch mode that tells `SavedTensors` what each operator writes to and creates."""

    supports_higher_order_operators = True

    def __init__(self, saved: SavedTensors) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._saved = saved

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would give up on the code that it meets under this mode."""
        return True

    @never_compiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        saved, kwargs = self._saved, kwargs or {}
        given = [*args, *kwargs.values()]
        operands = list(_tensors_in(given))
        if any(map(internals.has_own_dispatch, operands)) and hasattr(func, "overloadpacket"):
            return NotImplemented  # a DTensor, say, comes back here with its plain parts
        for position, name in internals.written_arguments(func):
            written = args[position] if position < len(args) else kwargs.get(name)
            for tensor in _tensors_in([written]):
                without_modes(saved.before_write, tensor, sys._getframe(1))
        # `numpy()` begins by detaching, and NumPy may then write with no operator.
        if func is torch.ops.aten.detach.default and "numpy" in sys._getframe(1).f_code.co_names:
            without_modes(saved.before_write, args[0], sys._getframe(1))
        for each in given:
            if isinstance(each, torch.Generator):
                saved.save_generator(each)
        result = func(*args, **kwargs)
        if func is torch.ops.aten.lift_fresh.default:
            without_modes(saved.made_from_python, result)
        else:
            without_modes(saved.after_operator, operands, _tensors_in([result]))
        return result


def _tensors_in(values: Iterable[object]) -> Iterator[Tensor]:
    """Yield the tensors among an operator's arguments or results, including those in flat lists."""
    for value in values:
        for each in value if isinstance(value, list | tuple) else (value,):
            if isinstance(each, Tensor):
                yield each


def _frames_of_the_call(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield the stack's frames, innermost first, up to where the probe's function was called."""
    while frame is not None and _module_name(frame) != "actiscope.capture.probe":
        yield frame
        frame = frame.f_back


def _module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_fsdps_write(frames: list[FrameType]) -> bool:
    """Whether FSDP's code is nearer on the stack than the call of any module."""
    inner = itertools.takewhile(lambda each: each.f_code is not internals.MODULE_CALL, frames)
    return any(_module_name(each).startswith("torch.distributed.fsdp") for each in inner)


def _is_models_write(frames: list[FrameType], storage: int) -> bool:
    """Whether a module's own code is writing to a tensor that no module was seen to hold.

    Other such tensors are the caller's: its results, those of a hook that it has just registered,
    and those of an object that it passed in, such as a cache whose length would no longer match.
    """
    arguments = (each for frame in frames for each in internals.arguments_of_call(frame))
    if any(_holds(attributes_of(each), storage, _DEEPEST) for each in arguments):
        return False
    for frame in frames:
        if frame.f_code is internals.HOOK_CALLER:
            return False
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_method and isinstance(frame.f_locals.get("self"), nn.Module):
            return True
    return False


def _holds(value: object, storage: int, depth: int) -> bool:
    if isinstance(value, Tensor):
        return storage_id(value) == storage
    parts = list(value.values()) if isinstance(value, dict) else attributes_of(value)
    parts = [*value] if isinstance(value, list | tuple) else parts
    return depth > 0 and any(_holds(each, storage, depth - 1) for each in parts)


def _has_values(tensor: Tensor) -> bool:
    return tensor.numel() > 0 and not tensor.is_meta and not internals.has_lost_storage(tensor)


def _place_of(tensor: Tensor) -> object:
    layout = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
    return storage_id(tensor), *layout


def _restore_values(view: Tensor, before: Tensor) -> None:
    # Values that are still equal are left alone, since they may lie in a read-only file.
    if _has_values(view) and not (view.is_cpu and torch.equal(_bits(view), _bits(before))):
        with torch.inference_mode(view.is_inference()):
            view.copy_(before)


def _bits(tensor: Tensor) -> Tensor:
    """View a tensor as integers, so that NaN equals NaN. Wider integers are compared faster."""
    plain = tensor.int_repr() if tensor.is_quantized else tensor.resolve_conj().resolve_neg()
    return plain.unsqueeze(-1).view(_INTEGERS[min(plain.element_size(), 8)])


def _restore_data(tensor: Tensor, kind: type[Tensor], data: Tensor) -> None:
    """Undo `tensor.data = other`, a change of shape in place, or a lazy module's first call."""
    is_dense = storage_id(data) is not None
    if not is_dense or not (data.is_nested or _place_of(tensor) == _place_of(data)):
        tensor.data = data
    if type(tensor) is not kind:
        tensor.__class__ = kind


def _restore_autograd_state(tensor: Tensor, requires_grad: bool, grad: Tensor | None) -> None:
    if not tensor.is_leaf and internals.base_of(tensor) is tensor:
        tensor.detach_()
    if tensor.is_leaf and tensor.requires_grad != requires_grad:
        tensor.requires_grad = requires_grad
    if tensor.is_leaf and tensor.grad is not grad:
        tensor.grad = grad
