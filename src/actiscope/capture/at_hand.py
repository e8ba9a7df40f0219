"""A whole CPU tensor, as a sample that fits in the ring."""

from dataclasses import replace

from torch import Tensor

from actiscope.capture.keeping import keep_for, on_heap, whole_bytes
from actiscope.capture.statistics import measure
from actiscope.core.sample import Sample
from actiscope.core.view import Pane


class AtHand:
    """One that fits is copied. A larger one is held, and cut for each pane, so zooms are exact."""

    def __init__(self, blank: Sample, tensor: Tensor, limit: int) -> None:
        self._limit, self.nbytes = limit, whole_bytes(tensor)
        self._sample = replace(blank, figures=measure(tensor))
        self._tensor = tensor if self.nbytes > limit else None
        self._cut_for: object = None
        if self._tensor is None:
            self._cut(Pane(), tensor)

    def sample(self, pane: Pane) -> Sample:
        if self._tensor is not None and self._cut_for != (choice := (pane.part, pane.region)):
            self._cut(pane, self._tensor)
            self._cut_for = choice
        return self._sample

    def _cut(self, pane: Pane, tensor: Tensor) -> None:
        kept = keep_for(pane, tensor, self._sample.form, self._limit, on_heap)
        self._sample = replace(self._sample, kept=kept)
