"""Every tensor of a step, whole, for as long as training may stop in it."""

import functools
import weakref
from collections.abc import Iterator, Sequence
from time import perf_counter

from torch import Tensor

from actiscope.capture.at_hand import AtHand
from actiscope.capture.courier import Courier
from actiscope.capture.parcel import Parcel
from actiscope.capture.sink import Tap
from actiscope.capture.tensors import readable, readable_weight
from actiscope.capture.torch_internals import changes_to
from actiscope.core.names import MAX_TURNS, USUAL_KINDS
from actiscope.core.sample import PENALTY, Sample
from actiscope.core.view import Pane
from actiscope.live.reading import Label
from actiscope.live.store import Address


class _Held:
    __slots__ = ("device", "dtype", "label", "note", "taken_at", "tensor", "version")

    def __init__(self, label: Label, original: Tensor, tensor: Tensor, note: str | None) -> None:
        self.label, self.note, self.taken_at = label, note, perf_counter()
        self.dtype, self.device = original.dtype, str(tensor.device)
        self.tensor, self.version = tensor, changes_to(tensor)

    @property
    def is_intact(self) -> bool:
        return changes_to(self.tensor) == self.version and not isinstance(
            readable(self.tensor), str
        )


class Hold:
    """Holding on to a tensor costs no time. Those that were then overwritten are copied next time.

    Threads: the training thread fills it, and others read it only while it is open.
    """

    def __init__(self, courier: Courier, size: int) -> None:
        self._courier, self._size = courier, size
        self._held: dict[Address, _Held] = {}
        self._last: tuple[weakref.ref[Tensor], int, _Held] | None = None  # the next layer's input
        self._overwritten: set[tuple[str, str]] = set()
        self._room = size
        self._at_hand = functools.lru_cache(maxsize=8)(_in_hand)
        self.is_open = False

    def release(self) -> None:
        held, self.is_open = self._held, False
        if held:
            self._held, self._last, self._room = {}, None, self._size
            self._overwritten.update(
                at[:2]
                for at, each in held.items()
                if at.kind in USUAL_KINDS and changes_to(each.tensor) != each.version
            )
            self._at_hand.cache_clear()

    def close(self) -> None:
        self.is_open = False
        self._at_hand.cache_clear()

    def take(
        self, taps: Sequence[Tap], kind: str, value: Tensor, label: Label, *, copy: bool
    ) -> None:
        """Call it undisturbed. With `copy`, what is not a weight goes to the host."""
        found = readable(value) if kind in USUAL_KINDS else readable_weight(value)
        if isinstance(found, str):
            return
        tensor, moment = found.tensor, label.moment
        addresses = [Address(tap.name, kind, moment.phase, moment.turn) for tap in taps]
        held = _Held(label, value, tensor, found.note)
        if kind in USUAL_KINDS:
            last, version = self._last, held.version
            is_same = last and last[0]() is value and last[1] == version and last[2].label is label
            if last and is_same and not tensor.is_inference():
                held = last[2]
            elif tensor.nbytes > self._room:
                return
            else:
                self._room -= tensor.nbytes
                if copy or tensor.is_inference():
                    self._courier.send(tensor, functools.partial(_copy, held), None)
                elif any(at[:2] in self._overwritten for at in addresses):
                    held.tensor, held.version = tensor.clone(), 0
                self._last = weakref.ref(value), version, held
        self._held.update(dict.fromkeys(addresses, held))

    def sample(self, pane: Pane, tap: str, limit: int) -> Sample | None:
        held = self._find(pane, tap)
        return self._at_hand(held, limit).sample(pane) if held else None

    def tensor(self, pane: Pane, tap: str) -> Tensor | None:
        held = self._find(pane, tap)
        return None if held is None else held.tensor.to("cpu", copy=True)

    def everything(self, limit: int) -> Iterator[tuple[Address, Sample]]:
        for address, held in list(self._held.items()) if self.is_open else ():
            if held.is_intact:
                yield address, _in_hand(held, limit).sample(Pane())

    def _find(self, pane: Pane, tap: str) -> _Held | None:
        if not self.is_open:
            return None
        turns = (
            range(MAX_TURNS) if pane.turn is None or pane.kind not in USUAL_KINDS else [pane.turn]
        )
        found = (self._held.get(Address(tap, pane.kind, pane.phase or "", turn)) for turn in turns)
        held = max(filter(None, found), key=_preference, default=None)
        return held if held is not None and held.is_intact else None


def _preference(held: _Held) -> tuple[bool, int]:
    return PENALTY not in (held.label.note or ""), held.label.moment.pass_index


def _copy(held: _Held, parcel: Parcel) -> None:
    held.tensor = parcel.clone(held.tensor)
    held.version = changes_to(held.tensor)


def _in_hand(held: _Held, limit: int) -> AtHand:
    label, tensor = held.label, held.tensor
    note = "; ".join(filter(None, (held.note, label.note))) or None
    blank = label.blank(tensor.shape, held.dtype, held.device, note, held.taken_at)
    return AtHand(blank, tensor.cpu(), limit)
