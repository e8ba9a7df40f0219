"""A device that keeps a list of the work that it is given. Its tensors are really on the CPU."""

import contextlib
import threading
import types
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from actiscope.capture import devices, kernels, reduce_torch, torch_internals

# These only allocate or describe memory, though their schemas do not call them views.
_NO_LAUNCH = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "lift_fresh"}
# What these return, or its size, has to be known on the host.
_WAITING_OPERATIONS = {
    *("_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero"),
    *("_unique2", "unique_dim", "unique_consecutive", "bincount"),
}
# On a CPU tensor, these never reach the dispatcher.
_WAITING_METHODS = ("cpu", "numpy", "tolist")


def storage_of(tensor):
    """Return an object that all views of the same memory share."""
    return tensor.untyped_storage()


class Operation(NamedTuple):
    name: str
    read: list[Tensor]


class Work(TorchDispatchMode):
    """Lists this thread's device operations, actiscope's among them, and its waits for the device.

    An operation is one of torch's that is not a view or an allocation, a launch of a Triton kernel,
    or a copy to the host. A foreach operation counts as one, whoever asks for it.
    """

    def __init__(self):
        super().__init__()
        self.operations, self.waits, self.largest = [], [], 0
        self.on_host = set()  # storages that would not be on the device
        self._thread, self._is_paused = None, False

    @contextlib.contextmanager
    def recording(self):
        self.operations, self.waits, self.largest = [], [], 0
        self._thread, hide = threading.get_ident(), torch_internals._without_dispatch_modes
        # actiscope uses this to hide its operations from modes.
        torch_internals._without_dispatch_modes = contextlib.nullcontext
        try:
            with self:
                yield self
        finally:
            self._thread, torch_internals._without_dispatch_modes = None, hide

    @property
    def is_recording(self):
        return self._thread == threading.get_ident() and not self._is_paused

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        given, made = _tensors((args, kwargs)), _tensors(result)
        if not self.is_recording or function.is_view or not (given or made):
            return result
        name, storages = function.overloadpacket.__name__, set(map(storage_of, given))
        new = [each for each in made if storage_of(each) not in storages]
        self.largest = max([self.largest, *(each.numel() for each in new)])
        if given and storages <= self.on_host:
            self.on_host.update(map(storage_of, new))
        elif name not in _NO_LAUNCH:
            self.operations.append(Operation(name, given))
            has_mask = name == "index" and any(each.dtype == torch.bool for each in given[1:])
            if name in _WAITING_OPERATIONS or has_mask:
                self.waits.append(name)
        return result

    @contextlib.contextmanager
    def as_one(self, name, *read):
        """Count the block as one operation."""
        if not self.is_recording:
            yield
            return
        self.operations.append(Operation(name, list(read)))
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def note_wait(self, name, tensor=None):
        if self.is_recording and (tensor is None or storage_of(tensor) not in self.on_host):
            self.waits.append(name)


def _tensors(value):
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


class _Stream(contextlib.nullcontext):
    """As a torch.Stream, whose work is done at once."""

    def __init__(self, work):
        super().__init__()
        self.synchronize = lambda: work.note_wait("synchronize")

    def record_event(self):
        return types.SimpleNamespace(query=lambda: True, synchronize=self.synchronize)


def use_plain_reduction(monkeypatch):
    """Leave the CPU without its fused kernel."""
    monkeypatch.setattr(kernels, "load_for_cpu", lambda: None)
    monkeypatch.setattr(kernels, "cpu_reduce", None)


def use_device(monkeypatch, fused=None):
    """Make actiscope take every tensor for a device's, and return that device's `Work`.

    `fused` is the module with the device's kernel, if it has one.
    """
    work = Work()
    stream = _Stream(work)

    def start_copy(tensor):
        with work.as_one("copy to the host", tensor):
            copy = tensor.clone()
        if work.is_recording:
            work.on_host.add(storage_of(copy))
        return copy

    use_plain_reduction(monkeypatch)
    monkeypatch.setattr(devices, "stream_of", lambda tensor: stream)
    monkeypatch.setattr(devices, "start_copy", start_copy)
    monkeypatch.setattr(kernels, "for_gpu", lambda tensor: fused)
    return work


def notice_waits(monkeypatch, work):
    """Tell `work` of the waits that no dispatch mode sees."""

    def noticing(name, is_wait=lambda *args, **options: True):
        method = getattr(Tensor, name)

        def noticed(tensor, *args, **options):
            if is_wait(*args, **options):
                work.note_wait(name, tensor)
            return method(tensor, *args, **options)

        monkeypatch.setattr(Tensor, name, noticed)

    def is_blocking_copy(*args, device=None, non_blocking=False, **_):
        return not non_blocking and any(each == "cpu" for each in (*args[:1], device))

    for name in _WAITING_METHODS:
        noticing(name)
    noticing("to", is_blocking_copy)
    for module in (torch.cuda, torch.accelerator):
        monkeypatch.setattr(module, "synchronize", lambda *_: work.note_wait("synchronize"))


def count_launches(monkeypatch, work):
    """Give the device the real `reduce_cuda`, with plain torch in place of its two kernels."""
    from actiscope.capture import reduce_cuda

    def reduce(values, size, partials, slot, *_, **options):
        with work.as_one("reduce_kernel", values), _disable_current_modes():
            partials[slot, 0] = reduce_torch.reduce(values.detach().double())

    def merge(partials, merged, *_, **options):
        with work.as_one("merge_kernel", partials):
            merged.copy_(partials[: len(merged), 0])

    monkeypatch.setattr(reduce_cuda, "reduce_kernel", _ForAnyGrid(reduce))
    monkeypatch.setattr(reduce_cuda, "merge_kernel", _ForAnyGrid(merge))
    monkeypatch.setattr(kernels, "for_gpu", lambda tensor: reduce_cuda)


class _ForAnyGrid:
    def __init__(self, launch):
        self._launch = launch

    def __getitem__(self, grid):
        return self._launch
