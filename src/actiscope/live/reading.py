"""Samples in the making: still on their way from a GPU, or still raw bytes."""

import math
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actiscope.capture.parcel import Parcel
from actiscope.capture.raw import Layout
from actiscope.capture.tensors import dtype_name
from actiscope.core.figures import Figures, measure_array
from actiscope.core.form import form_of
from actiscope.core.moment import Moment
from actiscope.core.sample import Block, Kept, Sample
from actiscope.core.stats import Identity
from actiscope.live.checks.padding import Padding


class Label:
    """What the tensors of one kind have in common, in one pass."""

    __slots__ = ("batched", "moment", "note", "padding")

    def __init__(self, moment: Moment, *, batched: bool, padding: Padding | None = None) -> None:
        self.moment, self.batched, self.padding = moment, batched, padding
        self.note: str | None = None  # it may come from a GPU, ahead of the tensors

    @property
    def real(self) -> NDArray[np.bool_] | None:
        return self.padding.values if self.padding else None

    def blank(
        self, shape: tuple[int, ...], dtype: torch.dtype, device: str, note: str | None, at: float
    ) -> Sample:
        moment, shape = self.moment, tuple(shape)
        when = (moment.step, moment.pass_index, moment.phase)
        identity = Identity(shape, dtype_name(dtype), device, *when, note)
        form = form_of(shape, batched=self.batched)
        return Sample(identity, None, form, moment.turn, moment.stepped, at, None, None, self.real)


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
        real = self.label.real
        if note := self.label.note:
            identity = identity._replace(note="; ".join(filter(None, (identity.note, note))))
        return replace(self.blank, identity=identity, kept=self.kept, figures=figures, real=real)


class Copied:
    """The bytes of a whole CPU tensor. Most are never looked at, so all else is done on demand."""

    __slots__ = ("_data", "_figures", "_label", "_layout", "_sample", "_taken_at")

    def __init__(self, label: Label, layout: Layout, data: bytes) -> None:
        self._label, self._layout, self._data, self._taken_at = label, layout, data, perf_counter()
        self._sample: Sample | None = None
        self._figures: Figures | None = None

    @property
    def is_scalar(self) -> bool:
        return self._layout.nbytes <= 8 and math.prod(self._layout.shape) == 1

    @property
    def pass_index(self) -> int:
        return self._label.moment.pass_index

    @property
    def step(self) -> int:
        return self._label.moment.step

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    def measured(self) -> Figures:
        data, sample = self._data, self._sample
        if self._figures is None:
            self._figures = (
                sample.measured() if sample else measure_array(self._layout.unpack(data))
            )
        return self._figures

    def sample(self) -> Sample:
        # In this order, since another thread may be doing the same.
        data, sample = self._data, self._sample
        if sample is None:
            layout, label = self._layout, self._label
            blank = label.blank(layout.shape, layout.dtype, "cpu", label.note, self._taken_at)
            whole = blank.form.whole
            values = Block(layout.unpack(data).reshape(whole.shape))
            sample = self._sample = replace(
                blank, figures=self._figures, kept=Kept(whole, values, None)
            )
            self._data = b""
        return sample
