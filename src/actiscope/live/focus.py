"""Taking the tensors that are on screen, and showing those of one pass together."""

import weakref
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from actiscope.capture.keeping import keep_for
from actiscope.capture.parcel import Parcel
from actiscope.capture.raw import layout_of
from actiscope.capture.tensors import dtype_name, numpy_compatible
from actiscope.core.names import GRAD, INPUT_GRAD
from actiscope.core.sample import Sample
from actiscope.core.view import Pane
from actiscope.live.outlets import Outlets
from actiscope.live.reading import Copied, Label, Reading
from actiscope.live.store import Address
from actiscope.ring.slots import Lease, Ring

# float32 holds these exactly. Other dtypes reach the shader by way of the host.
_DRAWN_FROM_CARD = (torch.float32, torch.bfloat16, torch.float16)
_SMALL = 8  # times smaller than its place in the ring, so that a few on the heap hardly count

Subject = tuple[str, str]  # a tap and a kind


class Focus:
    def __init__(self, outlets: Outlets, panes: Sequence[Pane]) -> None:
        self._outlets = outlets
        self.panes = {
            (outlets.store.home(pane.tap, pane.kind), pane.kind): pane
            for pane in reversed(panes)
            if pane.tap is not None
        }
        self.pane_bytes = outlets.pane_bytes(len(self.panes))
        self._leases: dict[Ring, Lease | None] = {}
        self._sent: set[Address] = set()
        self._staged: dict[Address, Sample | Copied] = {}  # those of them that have arrived
        self._awaited: set[Subject] | None = None  # gradients; None during the forward
        self._last_resort: weakref.finalize[..., Focus] | None = None

    def declines(self, addresses: list[Address], kind: str) -> bool:
        """A penalty's gradient, where the loss gives one too and that very pass was not chosen."""
        own = [each for each in addresses if each[:2] in self.panes]
        declines = kind in (GRAD, INPUT_GRAD) and all(
            self.panes[each[:2]].turn is None and self._outlets.store.has_gradient_of_loss(each)
            for each in own
        )
        self._sent.update(own if declines else ())
        return declines

    def copy_plainly(self, addresses: list[Address], tensor: Tensor, label: Label) -> bool:
        """The quick way, for a small CPU tensor. The viewer's thread puts it into the ring."""
        layout = layout_of(tensor)
        if layout is None or layout.unpacked_bytes > self.pane_bytes // _SMALL:
            return False
        copied = Copied(label, layout, layout.read())
        for address in set(addresses) - self._sent:
            self._sent.add(address)
            self._staged[address] = copied
        return True

    def stage(self, address: Address, reading: Reading, tensor: Tensor, parcel: Parcel) -> None:
        if (pane := self.panes.get(address[:2])) is None:
            return
        rings = self._outlets.rings
        on_card = rings.card if tensor.dtype in _DRAWN_FROM_CARD else None
        ring = on_card if on_card is not None and on_card.card is parcel.card else rings.host
        # Not claimed sooner: any number of passes may be waiting for their backward. The viewer is
        # left a slot, however far a GPU falls behind.
        lease = self._leases[ring] = self._leases.get(ring) or ring.claim(spare=1)
        if lease is None or address in self._sent:
            return
        form, dtype = reading.blank.form, numpy_compatible(tensor.dtype)
        room = self.pane_bytes // lease.memory.itemsize(dtype_name(dtype))
        kept = keep_for(pane, tensor, form, room * dtype.itemsize, lease.allocate, parcel.copy)
        self.add(address, reading.with_values(kept, tensor, parcel), parcel)

    def add(self, address: Address, reading: Reading, parcel: Parcel) -> None:
        """One whose values are already on their way."""
        staged = self._staged
        self._sent.add(address)
        parcel.then(lambda: staged.update({address: reading.sample()}))

    def end_forward(self, due: Collection[Subject]) -> None:
        self._awaited = set(self.panes).intersection(due)
        if self._awaited and self._sent:
            # If backward never comes, this goes when the graph does.
            self._last_resort = weakref.finalize(self, _publish, self._outlets, self._staged)
            self._last_resort.atexit = False
        self.arrived(())

    def end_backward(self) -> None:
        if self._awaited:
            self.arrived([each for each in self._awaited if each[1] in (GRAD, INPUT_GRAD)])

    def arrived(self, subjects: Collection[Subject]) -> None:
        if self._awaited is not None:
            self._awaited.difference_update(subjects)
            if not self._awaited:
                self._leases, self._sent = {}, set()
                _publish(self._outlets, self._staged)
                if self._last_resort is not None:  # Python swallows Ctrl-C in a finalizer
                    self._last_resort.detach()


def _publish(outlets: Outlets, staged: dict[Address, Sample | Copied]) -> None:
    def step() -> None:
        if staged:
            outlets.store.publish(dict(staged))
            staged.clear()
        outlets.changed()

    outlets.courier.then(step)
