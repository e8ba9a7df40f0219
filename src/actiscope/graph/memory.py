"""Where a pass's memory goes."""

import gc
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actiscope.capture.tensors import tensors_in
from actiscope.graph.flow import PARAMETER, Op, Value
from actiscope.graph.ledger import Ledger
from actiscope.graph.storages import has_storage

PARTS = ("parameters", "gradients", "optimizer", "saved")


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """Bytes. Memory that several tensors share counts once.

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


class Census:
    """The weights of a pass. It holds them weakly."""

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
        counter = _Once()
        for name, weight in owned:
            if id(weight) not in self._owners and not nn.parameter.is_lazy(weight):
                self._owners[id(weight)] = weakref.ref(weight), name
                self.sizes[name]["parameters"] += counter.bytes_of(weight)
                self.sizes[name]["gradients"] += has_backward * weight.requires_grad * _size(weight)

    def optimizer_state(self) -> Iterator[tuple[str, int]]:
        """As it is now. A weight does not know its optimizer, so they are all looked for."""
        counter = _Once()
        optimizers = [o for o in gc.get_objects() if issubclass(type(o), torch.optim.Optimizer)]
        for optimizer in optimizers:
            for weight, state in list(vars(optimizer).get("state", {}).items()):
                if (owner := self._owners.get(id(weight))) and owner[0]() is weight:
                    yield owner[1], sum(counter.bytes_of(each) for _, each in tensors_in(state))


def map_memory(census: Census, ledger: Ledger) -> Memory:
    sizes = defaultdict(Counter, {name: each.copy() for name, each in census.sizes.items()})
    for name, size in census.optimizer_state():
        sizes[name]["optimizer"] += size
    for name, size in ledger.saved.items():
        sizes[name]["saved"] += size
    totals = {part: sum(each[part] for each in sizes.values()) for part in PARTS}
    unused = max(totals["parameters"] - ledger.parameters, 0)
    base = ledger.outside + unused + totals["optimizer"]
    timeline = [
        (at.name if isinstance(at, Op) else f"gradient of {at.name}", base + alive)
        for at, alive in ledger.readings
    ]
    peak_at, peak = max(timeline, key=lambda each: each[1], default=(None, base))
    modules = {n: {part: each[part] for part in PARTS} for n, each in sizes.items() if each.total()}
    return Memory(**totals, modules=modules, timeline=timeline, peak=peak, peak_at=peak_at)


class _Once:
    """Weights may be tied, or be parts of one flat buffer."""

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
