"""Counting the bytes that a pass holds: as it goes, and for its backward pass."""

import sys
import weakref
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from actiscope.capture import torch_internals as internals
from actiscope.graph.flow import BUFFER, PARAMETER, Op, Value
from actiscope.graph.recorder import Recorder
from actiscope.graph.storages import Store


class Reading(NamedTuple):
    at: Op | Value  # an operation has run, or a value's gradient has been made
    alive: int  # bytes, besides what was there before the pass


class _Saved:
    """torch leaves it to whoever packs a saved tensor to check that it has not changed."""

    def __init__(self, tensor: Tensor, module: str, store: Store | None) -> None:
        self.tensor, self.module, self.store = tensor, module, store
        self.version = internals.changes_to(tensor)


class Ledger:
    recorder: Recorder

    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self.saved: Counter[str] = Counter()  # by module
        self.outside = self.parameters = 0  # bytes from before the pass, of those that it used
        self._packed: list[Callable[[], _Saved | None]] = []
        self._weights: set[Store] = set()

    def appeared(self, value: Value, store: Store | None) -> None:
        if store is not None and value.role in (PARAMETER, BUFFER):
            self.parameters += store.nbytes * (
                value.role == PARAMETER and store not in self._weights
            )
            self._weights.add(store)

    def ran(self, op: Op) -> None:
        self.readings.append(Reading(op, self.recorder.storages.alive))

    def gradient(self, value: Value, grad: Tensor) -> None:
        self.recorder.storages.of(grad)
        self.readings.append(Reading(value, self.recorder.storages.alive))

    def pack(self, tensor: Tensor) -> _Saved:
        return internals.undisturbed(self._pack, tensor)

    def unpack(self, saved: _Saved) -> Tensor:
        if internals.undisturbed(internals.changes_to, saved.tensor) != saved.version:
            raise RuntimeError(
                f"A tensor of shape {list(saved.tensor.shape)} that {saved.module or 'the pass'} "
                "saved for backward has been modified by an inplace operation."
            )
        return saved.tensor

    def end_forward(self) -> None:
        """Each storage counts once, for the first module to save it. Weights are there anyway."""
        counted = {None, *self._weights}
        for saved in filter(None, (each() for each in self._packed)):
            if saved.store not in counted and saved.store is not None:
                counted.add(saved.store)
                # Of what was there before, the pass holds only the part that it uses.
                whole = saved.store.nbytes
                own = min(whole, saved.tensor.nbytes) if saved.store.is_outside else whole
                self.saved[saved.module] += own
        self._packed, self._weights, self.outside = [], set(), self.recorder.storages.outside

    def _pack(self, tensor: Tensor) -> _Saved:
        call = self.recorder.site(sys._getframe()).call
        saved = _Saved(
            tensor.detach(), call.module if call else "", self.recorder.storages.of(tensor)
        )
        self._packed.append(weakref.ref(saved))
        return saved
