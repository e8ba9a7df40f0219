"""Handing the tensors of one sampled pass to all who want them."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from time import perf_counter

from torch import Tensor

from actiscope.capture.attention import Scores
from actiscope.capture.parcel import Parcel
from actiscope.capture.sink import Tap
from actiscope.capture.tensors import readable, readable_weight
from actiscope.capture.torch_internals import undisturbed
from actiscope.core.moment import Moment
from actiscope.core.names import (
    ATTENTION,
    is_gradient,
)
from actiscope.core.view import Pane
from actiscope.live.excerpt import NOT_ON_SCREEN, WHOLE_BATCH, excerpt_of
from actiscope.live.focus import Focus
from actiscope.live.labelling import Labelling
from actiscope.live.outlets import Outlets
from actiscope.live.reading import Label, Reading
from actiscope.live.run import Collector
from actiscope.live.store import Address
from actiscope.live.survey import Survey


class PassReader(Labelling):
    """For a survey, for the panes in focus, for capture() blocks, or for several at once.

    What a hook decides is done at once, and what it files waits in a parcel for the values to
    arrive.
    """

    def __init__(
        self,
        outlets: Outlets,
        moment: Moment,
        selected: Sequence[Pane] | None,
        panes: Sequence[Pane],
        collectors: Sequence[Collector],
    ) -> None:
        """`panes` are in focus. For a survey, `selected` has them all, looked at or not."""
        super().__init__(outlets, moment)
        self._attended = attended = [p for p in selected or panes if p.kind == ATTENTION]
        self.attends = bool(attended) or any(each.kind == ATTENTION for each in collectors)
        self._collectors = collectors
        self._store = store = outlets.store
        self._allowance = store.allowance(moment.phase)
        self._reached, self._hidden = store.reached[moment.entry], store.hidden[moment.phase]
        self._focus = Focus(outlets, panes) if panes else None
        self._in_focus: Collection[tuple[str, str]] = self._focus.panes if self._focus else ()
        self._survey, self.is_survey = None, selected is not None
        if selected is not None:
            # A pane in focus has its own copy, in the ring.
            selected = [replace(pane, tap=None) if pane in panes else pane for pane in selected]
            self._survey = Survey(store, moment.phase, selected, outlets.pane_bytes(len(panes)))
        if not (self._survey or collectors):
            self.origins = {store.origin_of(name) for name, _ in self._in_focus}
        self.gradients = any(is_gradient(each.kind) for each in collectors) or (
            outlets.gradients and bool(self._survey or any(is_gradient(p.kind) for p in panes))
        )

    def wants(self, tap: Tap, kind: str) -> bool:
        if self._samples(tap, kind):
            return True
        return bool(self._collectors) and bool(self._collecting([tap], kind))

    def ran(self, tap: Tap) -> None:
        self._store.taps[tap.name] = tap
        self._reached.add(tap.name)
        if self._hidden:
            self._hidden.pop(tap.name, None)

    def did_not_run(self, tap: Tap, why_hidden: str | None) -> None:
        self._reached.add(tap.name)
        if why_hidden or tap.parameters:
            self._store.uncalled[tap.name] = tap
        if self._survey is None:  # only a survey lets every hook run
            return
        if why_hidden is None:
            self._hidden.pop(tap.name, None)
        else:
            self._hidden[tap.name] = why_hidden

    def take(self, taps: Sequence[Tap], kind: str, value: Tensor | str) -> None:
        label = self._label(kind)
        phase, turn = label.moment.phase, label.moment.turn
        addresses = [Address(t.name, kind, phase, turn) for t in taps if self._samples(t, kind)]
        if not (addresses or self._collectors):
            return
        in_focus = self._in_focus and [at[:2] for at in addresses if at[:2] in self._in_focus]
        if in_focus and self._is_penalty and self._focus and self._focus.declines(addresses, kind):
            self._focus.arrived(in_focus)
            if not (self._survey or self._collectors):
                return
        # A tensor that both want takes the long way.
        copier = self._survey if not in_focus else None if self._survey else self._focus
        try:
            if isinstance(value, str):
                self._explain(addresses, value)
            elif not (
                copier
                and not self._collectors
                and self._outlets.courier.is_idle
                and copier.copy_plainly(addresses, value, label)
            ):
                undisturbed(self._read, taps, addresses, kind, value)
        except (RuntimeError, TypeError, MemoryError) as error:
            self._explain(addresses, f"It could not be read: {str(error)[:200]}")
        if in_focus and self._focus is not None:
            self._focus.arrived(in_focus)
        if not self._moment.pass_index:  # a large model's first survey can take seconds
            self._announce()

    def attention(self, tap: Tap, scores: Scores | Tensor | str) -> None:
        label = self._labels[ATTENTION] = self._batched()
        if not isinstance(scores, Scores):
            label.note = "the first softmax in it"
            self.take((tap,), ATTENTION, scores)
            return
        label.note = "recomputed, before dropout" if scores.has_dropout else "recomputed"
        address = Address(tap.name, ATTENTION, self._moment.phase, self._moment.turn)
        try:
            if math.prod(scores.shape) <= WHOLE_BATCH or self._collecting([tap], ATTENTION):
                self.take((tap,), ATTENTION, undisturbed(scores.weights))
            elif reason := undisturbed(self._take_excerpt, address, label, scores):
                self._explain([address], reason)
        except (RuntimeError, MemoryError) as error:
            self._explain([address], f"It could not be recomputed: {str(error)[:200]}")

    def _take_excerpt(self, address: Address, label: Label, scores: Scores) -> str | None:
        panes = [pane for pane in self._attended if pane.tap == address.tap]
        if not panes and math.prod(scores.shape[1:]) > WHOLE_BATCH:
            return NOT_ON_SCREEN
        focus = self._focus if address[:2] in self._in_focus else None
        limit = self._outlets.pane_bytes(len(self._attended))
        share = (
            self._allowance.first_claim(address, len(self._attended))
            if panes
            else self._allowance.limit(address)
        )
        limit = focus.pane_bytes if focus else min(limit, share)
        if isinstance(excerpt := excerpt_of(scores, (panes or self._attended)[0]), str):
            return excerpt

        def pack(parcel: Parcel) -> None:
            reading = excerpt.read(label, limit, parcel)
            if focus is not None:
                focus.add(address, reading, parcel)
            else:
                size = reading.kept.nbytes if reading.kept else 0
                self._allowance.record(address, excerpt.weights.nbytes, size)
                parcel.then(lambda: self._store.file([address], reading.sample()))

        self._outlets.courier.send(excerpt.weights, pack, self.charge)
        return None

    def end_forward(self, due: Collection[tuple[str, str]]) -> None:
        if self._focus is not None:
            self._focus.end_forward(due)
        if self._survey is not None:
            self._survey.end_forward()
            self._announce()

    def flush(self) -> None:
        if self._focus is not None:
            self._focus.end_backward()
        if self._survey is not None:
            self._announce()

    def charge(self, seconds: float) -> None:
        if self._survey:
            self._outlets.budget.charge_survey(self._moment.phase, seconds)
        elif not self._collectors:
            self._outlets.budget.charge_focus(seconds)

    def _announce(self) -> None:
        self._outlets.courier.then(self._outlets.changed)

    def _samples(self, tap: Tap, kind: str) -> bool:
        if not self._outlets.gradients and is_gradient(kind):
            return False
        if kind == ATTENTION and self._survey is not None:
            # While one layer's is on screen, surveys take the others' too, to be browsed.
            is_chosen = any(pane.tap == tap.name for pane in self._attended)
            return is_chosen or (bool(self._attended) and self._outlets.attends(tap.origin))
        return self._survey is not None or (tap.name, kind) in self._in_focus

    def _collecting(self, taps: Sequence[Tap], kind: str) -> list[tuple[Collector, Tap]]:
        wanted = [(c, tap) for c in self._collectors for tap in taps if c.wants(tap, kind)]
        if kind != ATTENTION:
            return wanted
        return [(c, t) for c, t in wanted if self._outlets.attends(t.origin) or c.names(t)]

    def _explain(self, addresses: list[Address], reason: str) -> None:
        for address in addresses:
            self._allowance.record(address, 0, 0)
        self._outlets.courier.then(functools.partial(self._store.file, addresses, reason))

    def _read(
        self, taps: Sequence[Tap], addresses: list[Address], kind: str, original: Tensor
    ) -> None:
        wanted = self._collecting(taps, kind)
        if not (addresses or wanted):
            return
        label = self._label(kind)
        found = readable_weight(original) if label is self._of_weights else readable(original)
        if isinstance(found, str):
            self._explain(addresses, found)
            return

        tensor, note = found
        blank = label.blank(tensor.shape, original.dtype, str(tensor.device), note, perf_counter())

        def pack(parcel: Parcel) -> None:
            for collector, tap in wanted:
                collector.add(tap, tensor, Reading(label, blank), parcel)
            if addresses:
                self._sample(addresses, Reading(label, blank), original, tensor, parcel)

        self._outlets.courier.send(tensor, pack, self.charge)

    def _sample(
        self,
        addresses: list[Address],
        reading: Reading,
        original: Tensor,
        tensor: Tensor,
        parcel: Parcel,
    ) -> None:
        if self._survey is not None:
            reading = self._survey.keep(addresses, reading, original, tensor, parcel)
        if self._focus is not None:
            for address in addresses:
                self._focus.stage(address, reading, tensor, parcel)
