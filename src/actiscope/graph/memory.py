"""This module measures where a traced pass's memory goes.

`MemoryCounter` counts bytes as the pass runs, `MemoryOwners` assigns weights to modules, and
`map_memory` combines the two into the public `Memory`.
"""

import gc
import sys
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from actiscope.capture import torch_internals as internals
from actiscope.capture.tensors import tensors_in
from actiscope.graph.flow import BUFFER, PARAMETER, Op, Value
from actiscope.graph.recorder import OpRecorder, TrackedStorage, has_storage

PARTS = ("parameters", "gradients", "optimizer", "saved")


class MemoryReading(NamedTuple):
    """A memory reading is the number of bytes alive at one point in a pass."""

    at: Op | Value  # an operation has run, or a value's gradient has been made
    alive: int  # bytes, excluding storages from before the pass


class _SavedForBackward:
    """Holds a tensor that autograd saved for backward, with its module and its version.

    With saved-tensor hooks, torch leaves the check for in-place changes to the hooks.
    """

    def __init__(self, tensor: Tensor, module: str, store: TrackedStorage | None) -> None:
        self.tensor, self.module, self.store = tensor, module, store
        self.version = internals.changes_to(tensor)


class MemoryCounter:
    """Counts the bytes alive during a pass, and the bytes that each module saves for backward.

    `pack` and `unpack` are its saved-tensor hooks. `recorder` must be set before the pass.
    """

    recorder: OpRecorder

    def __init__(self) -> None:
        self.readings: list[MemoryReading] = []
        self.saved: Counter[str] = Counter()  # by module
        self.outside = self.parameters = 0  # bytes that the pass used but did not allocate
        self._packed: list[Callable[[], _SavedForBackward | None]] = []
        self._weights: set[TrackedStorage] = set()

    def appeared(self, value: Value, store: TrackedStorage | None) -> None:
        if store is not None and value.role in (PARAMETER, BUFFER):
            self.parameters += store.nbytes * (
                value.role == PARAMETER and store not in self._weights
            )
            self._weights.add(store)

    def ran(self, op: Op) -> None:
        self.readings.append(MemoryReading(op, self.recorder.storages.alive))

    def gradient(self, value: Value, grad: Tensor) -> None:
        self.recorder.storages.of(grad)
        self.readings.append(MemoryReading(value, self.recorder.storages.alive))

    def pack(self, tensor: Tensor) -> _SavedForBackward:
        return internals.without_modes(self._pack, tensor)

    def unpack(self, saved: _SavedForBackward) -> Tensor:
        if internals.without_modes(internals.changes_to, saved.tensor) != saved.version:
            raise RuntimeError(
                f"A tensor of shape {list(saved.tensor.shape)} that {saved.module or 'the pass'} "
                "saved for backward has been modified by an inplace operation."
            )
        return saved.tensor

    def end_forward(self) -> None:
        """Totals the bytes saved for backward, leaving out parameters and buffers.

        Each storage counts once, for the first module that saved it.
        """
        counted = {None, *self._weights}
        for saved in filter(None, (each() for each in self._packed)):
            if saved.store not in counted and saved.store is not None:
                counted.add(saved.store)
                # For a storage from before the pass, count only the part that was saved.
                whole = saved.store.nbytes
                own = min(whole, saved.tensor.nbytes) if saved.store.is_outside else whole
                self.saved[saved.module] += own
        self._packed, self._weights, self.outside = [], set(), self.recorder.storages.outside

    def _pack(self, tensor: Tensor) -> _SavedForBackward:
        call = self.recorder.site(sys._getframe()).call
        saved = _SavedForBackward(
            tensor.detach(), call.module if call else "", self.recorder.storages.of(tensor)
        )
        self._packed.append(weakref.ref(saved))
        return saved


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """Reports a pass's memory use, in bytes. Memory that several tensors share counts once.

    `modules` has the first four fields for each module's own tensors, without its children's.
    `timeline` has the bytes alive after each operation, and then as each gradient is made.
    """

    parameters: int
    gradients: int
    optimizer: int
    saved: int
    modules: Mapping[str, Mapping[str, int]]
    timeline: list[tuple[str, int]]
    peak: int
    peak_at: str | None

    def __repr__(self) -> str:
        sizes = (f"{name}={getattr(self, name):,}" for name in (*PARTS, "peak"))
        return f"<actiscope memory map, in bytes: {', '.join(sizes)}>"


class MemoryOwners:
    """Assigns each weight to a module, and counts each module's parameter and gradient bytes.

    It holds the weights by weak reference.
    """

    def __init__(
        self,
        modules: Iterable[tuple[nn.Module, str]],
        leaves: Mapping[Value, Tensor],
        has_backward: bool,
    ) -> None:
        owned: list[tuple[str, Tensor]] = [
            (name, each) for module, name in modules for each in module.parameters(False)
        ]
        owned += [("", each) for value, each in leaves.items() if value.role == PARAMETER]
        self.sizes: dict[str, Counter[str]] = defaultdict(Counter)
        self._owners: dict[int, tuple[weakref.ref[Tensor], str]] = {}
        counter = _UniqueBytes()
        for name, weight in owned:
            if id(weight) not in self._owners and not nn.parameter.is_lazy(weight):
                self._owners[id(weight)] = weakref.ref(weight), name
                self.sizes[name]["parameters"] += counter.bytes_of(weight)
                self.sizes[name]["gradients"] += has_backward * weight.requires_grad * _size(weight)

    def optimizer_state(self) -> Iterator[tuple[str, int]]:
        """Yields the module name and the current optimizer state size of each weight.

        A weight has no link to its optimizer, so this searches all live objects for optimizers.
        """
        counter = _UniqueBytes()
        optimizers = [o for o in gc.get_objects() if issubclass(type(o), torch.optim.Optimizer)]
        for optimizer in optimizers:
            for weight, state in list(vars(optimizer).get("state", {}).items()):
                if (owner := self._owners.get(id(weight))) and owner[0]() is weight:
                    yield owner[1], sum(counter.bytes_of(each) for _, each in tensors_in(state))


def map_memory(owners: MemoryOwners, counter: MemoryCounter) -> Memory:
    sizes = defaultdict(Counter, {name: each.copy() for name, each in owners.sizes.items()})
    for name, size in owners.optimizer_state():
        sizes[name]["optimizer"] += size
    for name, size in counter.saved.items():
        sizes[name]["saved"] += size
    totals = {part: sum(each[part] for each in sizes.values()) for part in PARTS}
    unused = max(totals["parameters"] - counter.parameters, 0)
    base = counter.outside + unused + totals["optimizer"]
    timeline = [
        (at.name if isinstance(at, Op) else f"gradient of {at.name}", base + alive)
        for at, alive in counter.readings
    ]
    peak_at, peak = max(timeline, key=lambda each: each[1], default=(None, base))
    modules = {n: {part: each[part] for part in PARTS} for n, each in sizes.items() if each.total()}
    return Memory(**totals, modules=modules, timeline=timeline, peak=peak, peak_at=peak_at)


class _UniqueBytes:
    """Counts tensors' bytes once each, even if they are tied or share one flat buffer."""

    def __init__(self) -> None:
        self._left: dict[object, int] = {}
        self._seen: set[object] = set()

    def bytes_of(self, tensor: Tensor) -> int:
        if not has_storage(tensor):
            return _size(tensor)
        storage = tensor.untyped_storage()
        if (part := (id(storage), tensor.storage_offset(), tensor.nbytes)) in self._seen:
            return 0
        self._seen.add(part)
        left = self._left.get(id(storage), storage.nbytes())
        self._left[id(storage)] = max(left - tensor.nbytes, 0)
        return min(left, tensor.nbytes)


def _size(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()
