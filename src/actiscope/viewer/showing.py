"""What a pane shows: which remembered sample, as what, and with which others."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import Form
from actiscope.core.names import STILL, title_of
from actiscope.core.plan import Plan
from actiscope.core.sample import Sample
from actiscope.core.sound import Sound, audible
from actiscope.core.view import GRID, Pane
from actiscope.core.view_choice import picture_form
from actiscope.core.words import Words


class Showing(NamedTuple):
    pane: Pane  # resolved
    candidates: Sequence[Sample]
    sample: Sample | None  # None: `message` stands in for the picture
    message: str | None = None
    views: Sequence[str] = ()  # that suit it
    view: str = GRID  # not the pane's, if too little was kept for that
    plan: Plan | None = None
    words: tuple[Words | None, ...] = ()
    sound: Sound | None = None  # if it is shown as a spectrogram
    waveform: str | None = None  # "spectrogram", "values" or "too large", if it can be a waveform
    image: Sample | None = None
    reference: Sample | None = None
    notes: tuple[str, ...] = ()
    guessed: bool = True  # the axes' names
    complaint: str | None = None  # why the pane's pattern was not used
    companions: Mapping[Pane, Sequence[Sample]] = MappingProxyType({})  # of the same pass

    @property
    def signature(self) -> tuple[object, ...]:
        """Equal when the picture is. It holds no sample, and so pins no slot."""
        times = [each and each.taken_at for each in (self.sample, self.image, self.reference)]
        return self.pane, times, self.message, self.notes, self.words

    @property
    def form(self) -> Form | None:
        """Of the picture."""
        if self.sound is not None or self.plan is None:
            return self.sound and self.sound.form
        return picture_form(self.plan, self.view, tuple(map(bool, self.words)))

    def heading(self) -> dict[str, Any]:
        """A PaneHeading of js/src/protocol.ts."""
        sample, pane = self.sample, self.pane
        is_timed = sample is not None and sample.identity.phase != STILL
        moment = (
            None
            if sample is None or not is_timed
            else {
                "phase": sample.identity.phase,
                "step": sample.identity.step if sample.stepped else None,
                "pass": sample.identity.pass_index,
                "age": perf_counter() - sample.taken_at,
            }
        )
        kind = "" if pane.phase == STILL else pane.kind
        about = {"tap": pane.tap, "kind": kind, "title": title_of(kind), "waveform": self.waveform}
        return {**about, "message": self.message, "moment": moment}

    def audio(self) -> NDArray[np.float32] | None:
        """Channels × time, ready for a player."""
        if self.sound is None or self.sample is None or (kept := self.sample.kept) is None:
            return None
        number = self.sound.form.select(self.pane.sample).samples.start - kept.cut.samples.start
        signals = self.sound.signals(np.asarray(kept.values.array)[number])
        return audible(signals[slice(*self.sound.played(self.pane.channel)[:2])])
