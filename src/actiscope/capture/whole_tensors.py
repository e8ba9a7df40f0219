"""This module keeps whole tensors, where the store may keep only a part of each.

`Collector` fills a `Run` from every pass in a `with scope.capture()` block. `HeldTensors` holds the
tensors of a step for as long as training may stop in it. Both list their tensors in the store,
which has each cropped to a snapshot when it is asked for.
"""

import functools
import itertools
import logging
import weakref
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from torch import Tensor

from actiscope.capture.analysis import Measurement
from actiscope.capture.copies import SnapshotLabel, TensorCopy, unscaled
from actiscope.capture.cropping import HostTensor
from actiscope.capture.modules import name_matches
from actiscope.capture.tensors import readable
from actiscope.capture.torch_internals import changes_to
from actiscope.core.names import MAX_CALLS, USUAL_KINDS, nearest
from actiscope.core.snapshot import Snapshot
from actiscope.core.view import Pane
from actiscope.run.retention import SnapshotGroups
from actiscope.run.snapshots import Address, SavedSnapshot, SnapshotStore, Subject
from actiscope.run.taps import Tap

_CHANGED = "This tensor has been changed in place since it was captured."

_log = logging.getLogger("actiscope")


class _WholeTensor:
    """Holds one tensor with its version, to detect a later in-place change."""

    __slots__ = ("label", "tensor", "version")

    def __init__(self, label: SnapshotLabel, tensor: Tensor) -> None:
        self.label, self.tensor, self.version = label, tensor, changes_to(tensor)

    @property
    def is_intact(self) -> bool:
        is_unchanged = changes_to(self.tensor) == self.version
        return is_unchanged and not isinstance(readable(self.tensor), str)


class _Cropper:
    """Makes snapshots of whole tensors on demand, and remembers the last few."""

    def __init__(self, screen_limit: Callable[[], int]) -> None:
        """`screen_limit` returns the most bytes of one tensor that can be on screen."""
        self._screen_limit, self._cached = screen_limit, functools.lru_cache(maxsize=8)(_on_host)

    def clear(self) -> None:
        self._cached.cache_clear()

    def saved(self, whole: _WholeTensor, *, is_series: bool = False) -> SavedSnapshot:
        blank = whole.label.snapshot()

        def load(pane: Pane, limit: int | None) -> Snapshot | str:
            if not whole.is_intact:
                return _CHANGED
            crop = self._cached if limit is None else _on_host
            return crop(blank, whole, limit or self._screen_limit()).snapshot(pane)

        # A series is labelled by pass, since several of its passes may be of one step.
        when = (blank.pass_index, blank.step, blank.stepped and not is_series, blank.turn)
        return SavedSnapshot(*when, load, is_of_penalty=blank.is_of_penalty, is_series=is_series)


def _on_host(blank: Snapshot, whole: _WholeTensor, limit: int) -> HostTensor:
    return HostTensor(blank, whole.tensor.cpu(), limit)


class Run(Mapping[str, list[Tensor]]):
    """Holds the tensors that a `capture()` block has collected.

    `run[name]` is the list of that tap's tensors, detached and on the CPU, oldest first.
    """

    def __init__(self, lists: dict[str, list[Tensor]], settle: Callable[[], None]) -> None:
        self._all, self._settle = lists, settle

    @property
    def _lists(self) -> dict[str, list[Tensor]]:
        self._settle()
        return self._all

    def __getitem__(self, name: str) -> list[Tensor]:
        if name not in self._lists:
            raise KeyError(f"Nothing was captured for {name!r}. {nearest(name, self._lists)}")
        return self._lists[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lists)

    def __len__(self) -> int:
        return len(self._lists)

    def __repr__(self) -> str:
        return f"Run({ {name: len(tensors) for name, tensors in self._lists.items()} })"


class Collector:
    """Copies tensors of one kind into a `Run`, up to `limit` bytes.

    With neither modules nor globs, it takes every tap.
    """

    def __init__(
        self,
        modules: Collection[str],
        globs: Sequence[str],
        kind: str,
        limit: int,
        settle: Callable[[], None],
        store: SnapshotStore,
        screen_limit: int,
    ) -> None:
        """`settle` waits for the copies. `screen_limit` is the most bytes of one snapshot."""
        self._modules, self._globs, self.kind, self._room = modules, globs, kind, limit
        self._limit = limit
        self._lists: dict[str, list[Tensor]] = {}
        self._passes: defaultdict[str, list[int]] = defaultdict(list)
        # The same tensors in the store, safe from whatever the user does to the lists.
        self._saved: SnapshotGroups | None = SnapshotGroups(store)
        self._numbers: defaultdict[tuple[str, int], int] = defaultdict(itertools.count().__next__)
        self._cropper = _Cropper(lambda: screen_limit)
        self._sizes: dict[tuple[str, int], int] = {}
        self.run = Run(self._lists, settle)
        self.overflowed_at: int | None = None  # the pass in which the limit was exceeded
        self.open, self._has_late_calls = True, False

    @property
    def nbytes(self) -> int:
        return self._limit - max(self._room, 0)

    def wants(self, tap: Tap, kind: str) -> bool:
        if kind != self.kind or not self.open or self.overflowed_at is not None:
            return False
        if tap.origin in self._modules or not (self._modules or self._globs):
            return True
        return any(name_matches(tap.name, glob) for glob in self._globs)

    def leave_store(self) -> None:
        """Take the tensors out of the store. Call this when no copy is on its way."""
        if self._saved is not None:
            self._saved.clear()
        self._saved = None
        self._cropper.clear()

    def names(self, tap: Tap) -> bool:
        """Whether a tap was asked for by its exact name."""
        return tap.name in self._globs

    def note_late_call(self, tap: Tap) -> None:
        if not self._has_late_calls:
            self._has_late_calls = True
            text = (
                f"capture() keeps only the first {MAX_CALLS} calls of {tap.origin!r} in each pass."
            )
            _log.warning("actiscope: %s", text)

    def add(self, tap: Tap, pass_index: int, copy: TensorCopy, measurement: Measurement) -> None:
        tensor, label = copy.tensor, copy.label
        # A second backward pass replaces the gradient that the first gave.
        self._room -= tensor.nbytes - self._sizes.get((tap.name, pass_index), 0)
        if self._room < 0:
            self.overflowed_at = pass_index
            return
        self._sizes[tap.name, pass_index] = tensor.nbytes
        clone, is_pinned = copy.whole(), measurement.table.is_on_device
        # Page-locked memory is scarce, so the user is given an ordinary copy.
        measurement.then(
            lambda: self._insert(tap.name, clone.clone() if is_pinned else clone, label)
        )

    def _insert(self, name: str, tensor: Tensor, label: SnapshotLabel) -> None:
        pass_index = label.pass_info.pass_index
        if (groups := self._saved) is not None:
            saved = self._cropper.saved(_WholeTensor(label, tensor), is_series=True)
            subject = (name, self.kind, label.pass_info.phase)
            groups.add(self._numbers[name, pass_index], [(subject, saved)])
        # Gradients arrive newest pass first, and again if backward runs twice; the last one stands.
        passes, tensors = self._passes[name], self._lists.setdefault(name, [])
        place = slice(bisect_left(passes, pass_index), bisect_right(passes, pass_index))
        passes[place], tensors[place] = [pass_index], [tensor]


class HeldTensors:
    """Holds the whole tensors of a step, so that they can be inspected if training stops in it.

    It keeps references, which costs no time. A tensor that is then overwritten in place is copied
    the next time. The training thread fills it, and other threads read it only while `is_open`.
    """

    def __init__(self, size: int, store: SnapshotStore, screen_limit: Callable[[], int]) -> None:
        self._size = self._room = size
        self._store, self._cropper = store, _Cropper(screen_limit)
        self._held: dict[Address, _WholeTensor] = {}
        # The tensor that was held last, which is often the next layer's input.
        self._last: tuple[weakref.ref[Tensor], int, _WholeTensor] | None = None
        self._overwritten: set[tuple[str, str]] = set()
        self.is_open = False
        self.copies_to_host = False  # when a stop is requested, so none can be overwritten

    def release(self) -> None:
        """Drop the tensors, and note which of them were overwritten."""
        if (held := self._held) or self.is_open:
            self.close()
            self._held, self._last, self._room = {}, None, self._size
            self._overwritten.update(
                at[:2]
                for at, each in held.items()
                if at.kind in USUAL_KINDS and changes_to(each.tensor) != each.version
            )

    def open(self) -> None:
        """Make the tensors readable, now that training has stopped."""
        saved = {each: self._cropper.saved(each) for each in set(self._held.values())}
        self._store.held, self.is_open = {at: saved[each] for at, each in self._held.items()}, True

    def close(self) -> None:
        self._store.held, self.is_open = {}, False
        self._cropper.clear()

    def take(
        self,
        taps: Sequence[Tap],
        kind: str,
        original: Tensor,
        tensor: Tensor,
        label: SnapshotLabel,
        scale: Tensor | None,
    ) -> None:
        """Hold `tensor`, which is `original` made readable. Call this inside `without_modes`."""
        addresses = [Address(tap.name, kind, label.pass_info.phase, label.turn) for tap in taps]
        last, version = self._last, changes_to(tensor)
        if kind not in USUAL_KINDS:
            held = _WholeTensor(label, unscaled(tensor, scale))
        elif (
            last
            and last[0]() is original
            and (last[1], last[2].label.pass_info, last[2].label.note)
            == (version, label.pass_info, label.note)
            and not tensor.is_inference()
        ):
            held = last[2]
        elif tensor.nbytes > self._room:
            return
        else:
            self._room -= tensor.nbytes
            tensor = unscaled(tensor, scale)
            if self.copies_to_host:
                tensor = tensor.to("cpu", copy=True)
            elif tensor.is_inference() or any(at[:2] in self._overwritten for at in addresses):
                tensor = tensor.clone()
            self._last = weakref.ref(original), version, (held := _WholeTensor(label, tensor))
        self._held.update(dict.fromkeys(addresses, held))

    def tensor(self, subject: Subject, turn: int | None) -> Tensor | None:
        """Return a CPU copy of a whole tensor, if training has stopped in its step."""
        address = self._store.best_held(subject, turn)
        held = None if address is None else self._held.get(address)
        return held.tensor.to("cpu", copy=True) if held and held.is_intact else None
