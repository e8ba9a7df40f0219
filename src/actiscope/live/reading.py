"""Samples in the making: still on their way from a GPU, or still raw bytes."""

import math
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actiscope.capture.parcel import Parcel
from actiscope.capture.raw import Layout
from actiscope.capture.steps import Moment
from actiscope.capture.tensors import dtype_name
from actiscope.core.figures import Figures
from actiscope.core.form import form_of
from actiscope.core.sample import Block, Kept, Sample
from actiscope.core.stats import Identity


class Label:
    """What the tensors of one kind have in common, in one pass."""

    __slots__ = ("batched", "moment", "note")

    def __init__(self, moment: Moment, *, batched: bool) -> None:
        self.moment, self.batched = moment, batched
        self.note: str | None = None  # it may come from a GPU, ahead of the tensors

    def blank(
        self, shape: tuple[int, ...], dtype: torch.dtype, device: str, note: str | None, at: float
    ) -> Sample:
        moment, shape = self.moment, tuple(shape)
        when = (moment.step, moment.pass_index, moment.phase)
        identity = Identity(shape, dtype_name(dtype), device, *when, note)
        form = form_of(shape, batched=self.batched)
        return Sample(identity, None, form, moment.turn, moment.stepped, at, None)


class Reading(NamedTuple):
    label: Label
    blank: Sample
    kept: Kept | None = None
    figures: Callable[[], Figures] | None = None

    def with_values(self, kept: Kept | None, tensor: Tensor, parcel: Parcel) -> "Reading":
        # Whoever reads a tensor that is whole on the host can measure it, at no cost to training.
        whole = kept is not None and not kept.plan and kept.cut == self.blank.form.whole
        if self.figures or (kept and whole and isinstance(kept.values.array, np.ndarray)):
            return self._replace(kept=kept)
        return self._replace(kept=kept, figures=parcel.measure(tensor))

    def sample(self) -> Sample:
        """Only once its parcel has arrived."""
        identity, figures = self.blank.identity, self.figures() if self.figures else None
        if note := self.label.note:
            identity = identity._replace(note="; ".join(filter(None, (identity.note, note))))
        return replace(self.blank, identity=identity, kept=self.kept, figures=figures)


class Copied:
    """The bytes of a whole CPU tensor. Most are never looked at, so all else is done on demand."""

    __slots__ = ("_data", "_label", "_layout", "_sample", "_taken_at")

    def __init__(self, label: Label, layout: Layout, data: bytes) -> None:
        self._label, self._layout, self._data, self._taken_at = label, layout, data, perf_counter()
        self._sample: Sample | None = None

    @property
    def is_scalar(self) -> bool:
        return self._layout.nbytes <= 8 and math.prod(self._layout.shape) == 1

    def sample(self) -> Sample:
        # In this order, since another thread may be doing the same.
        data, sample = self._data, self._sample
        if sample is None:
            layout, label = self._layout, self._label
            blank = label.blank(layout.shape, layout.dtype, "cpu", label.note, self._taken_at)
            whole = blank.form.whole
            values = Block(layout.unpack(data).reshape(whole.shape))
            sample = self._sample = replace(blank, kept=Kept(whole, values, None))
            self._data = b""
        return sample
