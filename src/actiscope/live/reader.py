"""Turning the tensors of one sampled pass into samples."""

import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from time import perf_counter

from torch import Tensor

from actiscope.capture.budget import Budget
from actiscope.capture.keeping import keep, on_heap, whole_bytes
from actiscope.capture.recording import Tap
from actiscope.capture.statistics import measure
from actiscope.capture.steps import Moment
from actiscope.capture.tensors import dtype_name, quick_sum, readable
from actiscope.capture.torch_internals import undisturbed, version_of
from actiscope.core.form import form_of
from actiscope.core.names import ACTIVATION_KINDS, GRAD
from actiscope.core.sample import Kept, Sample
from actiscope.core.stats import Identity
from actiscope.core.view import Pane
from actiscope.live.run import Collector
from actiscope.live.store import Address, Store
from actiscope.ring.host import ALIGNMENT, HostRing, Lease


@dataclass(frozen=True, slots=True)
class Outlets:
    """What all of a scope's passes share."""

    store: Store
    ring: HostRing
    budget: Budget
    gradients: bool
    changed: Callable[[], None]


class PassReader:
    """A Sink for a survey, for the panes in focus, for capture() blocks, or for several at once.

    A survey's values go on the heap, to be kept; the focus goes straight into the ring.
    """

    def __init__(
        self,
        outlets: Outlets,
        moment: Moment,
        survey_sample: int | None,
        focus: Sequence[Pane],
        collectors: Sequence[Collector],
    ) -> None:
        """`survey_sample` is None for no survey, or the sample to keep if only one fits."""
        self._outlets, self._store, self._moment = outlets, outlets.store, moment
        self._survey_sample, self._collectors = survey_sample, collectors
        self._survey = survey_sample is not None
        self._allowance = self._store.allowance(moment.phase)
        if self._survey:
            self._allowance.plan()
        self._lease: Lease | None = None
        self._focus = {
            (self._store.home(pane.tap, pane.kind), pane.kind): pane
            for pane in focus
            if pane.tap is not None
        }
        self.origins: Collection[str] | None = None
        if not (self._survey or collectors):
            self.origins = {self._store.taps[name].origin for name, _ in self._focus}
        # Less the padding of a pane's two arrays.
        self._pane_bytes = outlets.ring.slot_bytes // max(len(self._focus), 1) - 2 * ALIGNMENT
        self._staged: dict[Address, Sample] = {}
        self._awaited: set[str] | None = None  # the gradients in focus; None during the forward
        # By tensor id: one layer's output is the next one's input, and often its block's output.
        self._seen: dict[int, tuple[weakref.ref[Tensor], str, Sample]] = {}

    def wants(self, tap: Tap, kind: str) -> bool:
        return self._samples(tap, kind) or any(each.wants(tap, kind) for each in self._collectors)

    def ran(self, tap: Tap) -> None:
        self._store.taps[tap.name] = tap
        self._store.reached[self._moment.entry].add(tap.name)

    def take(self, taps: Sequence[Tap], kind: str, value: Tensor | str) -> None:
        try:
            undisturbed(self._read, taps, kind, value)
        except (RuntimeError, TypeError, MemoryError) as error:
            self._explain(taps, kind, f"It could not be read: {str(error)[:200]}")
        if self._awaited is not None:
            self._awaited.difference_update(tap.name for tap in taps)
            self._publish_if_complete()

    def end_forward(self, gradients_due: Collection[str]) -> None:
        self._seen.clear()
        self._awaited = {tap for tap, kind in self._focus if kind == GRAD and tap in gradients_due}
        if self._awaited and self._staged:
            # If backward never comes, this reader goes when the graph does.
            weakref.finalize(self, _publish, self._outlets, self._staged).atexit = False
        self._publish_if_complete()

    def charge(self, seconds: float) -> None:
        if self._survey:
            self._outlets.budget.charge_survey(self._moment.phase, seconds)
        elif not self._collectors:
            self._outlets.budget.charge_focus(seconds)

    def _samples(self, tap: Tap, kind: str) -> bool:
        if kind == GRAD and not self._outlets.gradients:
            return False
        return self._survey or (tap.name, kind) in self._focus

    def _address(self, tap: Tap, kind: str) -> Address:
        return Address(tap.name, kind, self._moment.phase, self._moment.turn)

    def _explain(self, taps: Sequence[Tap], kind: str, reason: str) -> None:
        for tap in taps:
            if self._samples(tap, kind):
                address = self._address(tap, kind)
                self._store.surveyed[address] = reason
                self._store.focused.pop(address, None)
                self._allowance.record(address, 0, 0)

    def _read(self, taps: Sequence[Tap], kind: str, original: Tensor | str) -> None:
        tensor = original if isinstance(original, str) else readable(original)
        if isinstance(tensor, str):
            self._explain(taps, kind, tensor)
            return
        assert isinstance(original, Tensor)
        for collector in self._collectors:
            for tap in taps:
                if collector.wants(tap, kind):
                    collector.add(tap, tensor, self._moment.pass_index)
        if not (
            addresses := [self._address(tap, kind) for tap in taps if self._samples(tap, kind)]
        ):
            return
        if self._survey:
            sample = self._survey_tensor(addresses, original, tensor)
        else:
            sample = self._describe(kind, original, tensor)
        for address in addresses:
            if (pane := self._focus.get((address.tap, kind))) is not None:
                self._stage(address, pane, sample, tensor)
        if self._moment.pass_index == 0:
            self._outlets.changed()  # a large model's first survey can take seconds

    def _describe(self, kind: str, original: Tensor, tensor: Tensor) -> Sample:
        moment, shape = self._moment, tuple(tensor.shape)
        about = (shape, dtype_name(original.dtype), str(tensor.device))
        identity = Identity(*about, moment.step, moment.pass_index, moment.phase)
        form = form_of(shape, batched=kind in ACTIVATION_KINDS)
        return Sample(identity, None, form, moment.turn, moment.stepped, perf_counter(), None)

    def _survey_tensor(self, addresses: list[Address], original: Tensor, tensor: Tensor) -> Sample:
        first = addresses[0]
        state = _state(first.kind, original, tensor)
        known = self._seen.get(id(original))
        sizes = (0, 0)
        if known is not None and known[0]() is original and known[1] == state:
            sample = known[2]
        else:
            sample = self._describe(first.kind, original, tensor)
            wanted = sample.form.select(self._survey_sample or 0)
            limit = min(self._allowance.limit(first), self._pane_bytes)
            kept = keep(tensor, sample.form, wanted, limit, on_heap)
            sample = _with_values(sample, kept, tensor)
            sizes = (whole_bytes(tensor), kept.nbytes if kept else 0)
            if state:
                self._seen[id(original)] = (weakref.ref(original), state, sample)
        for address in addresses:
            self._allowance.record(address, *(sizes if address is first else (0, 0)))
            self._store.surveyed[address] = sample
        return sample

    def _stage(self, address: Address, pane: Pane, sample: Sample, tensor: Tensor) -> None:
        # Not claimed sooner: any number of passes may be waiting for their backward.
        self._lease = self._lease or self._outlets.ring.claim()
        if self._lease is not None and address not in self._staged:
            wanted = sample.form.select(pane.sample, pane.channel, pane.region)
            kept = keep(tensor, sample.form, wanted, self._pane_bytes, self._lease.allocate)
            self._staged[address] = _with_values(sample, kept, tensor)

    def _publish_if_complete(self) -> None:
        if not self._awaited:
            self._lease = None
            _publish(self._outlets, self._staged)


def _state(kind: str, original: Tensor, tensor: Tensor) -> str | None:
    """The same for as long as the tensor is unchanged; None where that cannot be told."""
    if kind == GRAD or original.is_inference():
        return None
    if kind not in ACTIVATION_KINDS:
        return f"parameter {version_of(original)}"
    # The version alone misses a change made through .data.
    return f"{version_of(original)} {tensor.data_ptr()} {tensor.shape} {quick_sum(tensor)}"


def _with_values(sample: Sample, kept: Kept | None, tensor: Tensor) -> Sample:
    whole = kept is not None and kept.cut == sample.form.whole
    return replace(
        sample, kept=kept, figures=sample.figures or (None if whole else measure(tensor))
    )


def _publish(outlets: Outlets, staged: dict[Address, Sample]) -> None:
    if staged:
        outlets.store.focused = dict(staged)
        staged.clear()
    outlets.changed()
