"""Keeping something of every tensor in a pass, on the heap, until the next survey."""

import weakref
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from actiscope.capture.keeping import keep, keep_for, on_heap, whole_bytes
from actiscope.capture.parcel import Parcel
from actiscope.capture.raw import Layout, layout_of
from actiscope.capture.torch_internals import version_of
from actiscope.core.names import ACTIVATION_KINDS, ATTENTION, GRAD, INPUT, INPUT_GRAD, is_gradient
from actiscope.core.view import Pane
from actiscope.live.reading import Copied, Label, Reading
from actiscope.live.store import Address, Store
from actiscope.ring.staging import NoRoomError

_INPUT_PARTS = 4


class Survey:
    """One layer's output is the next one's input, and often its block's output: it is kept once."""

    def __init__(self, store: Store, phase: str, selected: Sequence[Pane], most_bytes: int) -> None:
        self._store, self._most_bytes = store, most_bytes
        self._selected = {
            (store.home(pane.tap, pane.kind), pane.kind): pane
            for pane in reversed(selected)
            if pane.tap
        }
        self._sample = selected[0].sample if selected else 0  # if only one fits
        self._has_input = False
        self._allowance = store.allowance(phase)
        self._allowance.plan()
        self._copied: dict[Layout, tuple[bytes, Label, Copied]] = {}
        self._read: dict[int, tuple[weakref.ref[Tensor], str, Reading]] = {}  # by tensor id
        self._in_forward = True

    def end_forward(self) -> None:
        self._copied, self._read, self._in_forward = {}, {}, False

    def copy_plainly(self, addresses: list[Address], tensor: Tensor, label: Label) -> bool:
        """The quick way, for a CPU tensor that fits. Nothing may be waiting to be filed."""
        if (layout := layout_of(tensor)) is None:
            return False
        known, size = self._copied.get(layout), 0
        if known is not None and known[1] is label and layout.holds(known[0]):
            copied = known[2]
        else:
            size = layout.unpacked_bytes
            if size > self._most_bytes or size > self._allowance.limit(addresses[0]):
                return False
            data = layout.read()
            copied = Copied(label, layout, data)
            if not self._in_forward:  # a gradient comes twice in a row, or not again
                self._copied.clear()
            self._copied[layout] = (data, label, copied)
        for address in addresses:
            self._allowance.record(address, size, size)
            size = 0
        self._store.file(addresses, copied)
        self._has_input |= addresses[0].kind == INPUT
        return True

    def keep(
        self,
        addresses: list[Address],
        reading: Reading,
        original: Tensor,
        tensor: Tensor,
        parcel: Parcel,
    ) -> Reading:
        first, store = addresses[0], self._store
        state = _state(first.kind, original, tensor, parcel)
        known = self._read.get(id(original))
        sizes = (0, 0)
        pane = next(filter(None, (self._selected.get(each[:2]) for each in addresses)), None)
        is_known = known is not None and known[0]() is original and known[1] == state
        if first.kind == GRAD:
            self._read, is_known = {}, False
        if known is not None and is_known and (pane is None or _is_whole(known[2])):
            reading = known[2]
        else:
            form = reading.blank.form
            # What is selected has first claim, and so has the input that maps are laid over.
            limit = self._allowance.limit(first)
            if pane is not None:
                limit = self._allowance.first_claim(first, len(self._selected))
            elif first.kind == INPUT and not self._has_input:
                limit = self._allowance.first_claim(first, _INPUT_PARTS)
            self._has_input |= first.kind == INPUT
            limit = min(limit, self._most_bytes)
            try:
                if pane is None:
                    kept = keep(
                        tensor, form, form.select(self._sample), limit, on_heap, parcel.copy
                    )
                else:
                    kept = keep_for(
                        replace(pane, region=None), tensor, form, limit, on_heap, parcel.copy
                    )
            except NoRoomError:
                bare = reading.with_values(None, tensor, parcel)
                parcel.then(lambda: store.measured.update(dict.fromkeys(addresses, bare.sample())))
                return bare
            reading = reading.with_values(kept, tensor, parcel)
            sizes = (whole_bytes(tensor), kept.nbytes if kept else 0)
            if state and first.kind != INPUT_GRAD and not (kept and kept.plan):
                self._read[id(original)] = (weakref.ref(original), state, reading)
        for address in addresses:
            self._allowance.record(address, *(sizes if address is first else (0, 0)))
        parcel.then(lambda: store.file(addresses, reading.sample()))
        return reading


def _is_whole(reading: Reading) -> bool:
    return replace(reading.blank, kept=reading.kept).is_whole


def _state(kind: str, original: Tensor, tensor: Tensor, parcel: Parcel) -> str | None:
    """The same for as long as the tensor is unchanged; None where that cannot be told."""
    if kind in (GRAD, INPUT_GRAD):  # one hook brings both, in that order
        return "gradient"
    if is_gradient(kind) or kind == ATTENTION or original.is_inference():
        return None
    if kind not in ACTIVATION_KINDS:
        return f"parameter {version_of(original)}"
    # The version alone misses a change made through .data or by a custom kernel, and to look
    # at a GPU's values is to wait for it.
    if parcel.card is not None or not tensor.is_cpu:
        return None
    total = parcel.telltale(tensor)
    return f"{version_of(original)} {tensor.data_ptr()} {tensor.shape} {total and total()}"
