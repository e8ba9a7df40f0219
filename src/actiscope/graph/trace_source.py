"""This module gives the viewer a few tensors that are already in memory, such as a trace's."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actiscope.capture.cropping import HostTensor
from actiscope.capture.tensors import dtype_name, numpy_compatible
from actiscope.core.form import BATCH, Names, find_axis, form_of
from actiscope.core.names import STILL, free_name
from actiscope.core.snapshot import Snapshot
from actiscope.core.source import Scene, Status, TensorHints
from actiscope.core.stats import TensorInfo, TensorStats
from actiscope.core.view import GRID, Pane
from actiscope.graph.flow import Held, Value
from actiscope.run.data import RunData, Source
from actiscope.run.ring import HEADER_BYTES, SLOTS, HostRing
from actiscope.run.rings import Rings
from actiscope.run.snapshots import Found
from actiscope.run.taps import Tap

PANE_BYTES = 12 * 10**6  # a larger tensor is drawn from peaks until it is zoomed into
_MOST_AXES = 8
_PANES_PER_SLOT = 3


class ShownTensor(NamedTuple):
    """A shown tensor is the content of one pane: values, a title, axis names and highlights."""

    title: str
    held: Held
    dims: Names
    python: str  # an expression that gives the tensor
    value: Value | None = None  # the traced value, if its elements can be followed
    note: str | None = None
    highlight: NDArray[Any] | None = None  # nonzero where an element is highlighted
    marked: tuple[int, ...] | None = None
    limits: tuple[float, float] | None = None


class TraceSource(Source):
    """Supplies the viewer with the tensors last passed to `show`, one in each pane."""

    def __init__(self, nbytes: int) -> None:
        self.data, self._nbytes = RunData.of_tensors(), nbytes
        self.shown: dict[str, ShownTensor] = {}
        self._host_tensors: dict[str, tuple[HostTensor, HostTensor | None]] = {}
        self._snapshots: dict[str, tuple[Snapshot, Snapshot]] = {}

    def show(self, tensors: Sequence[ShownTensor], active: int = -1) -> Scene:
        self.shown, self._host_tensors, self._snapshots = {}, {}, {}
        for each in tensors:
            self.shown[free_name(each.title, self.shown)] = each
        self.data.taps.replace([Tap(name, name, name) for name in self.shown])
        panes = tuple(_pane(*each) for each in self.shown.items()) or (Pane(""),)
        return Scene(panes, active % len(panes))

    def snapshots(self, pane: Pane) -> Found:
        if (shown := self.shown.get(tap := pane.tap or "")) is None:
            return "There is no tensor to show here."
        if not isinstance(held := shown.held, Tensor):
            return held if isinstance(held, str) else _statistics_text(held)
        if not held.numel() or held.dim() > _MOST_AXES:
            return f"Its shape is {list(held.shape)}, which cannot be drawn."
        if tap not in self._host_tensors:
            self._host_tensors[tap] = _on_host(shown, held)
        values, highlight = self._host_tensors[tap]
        snapshot = values.snapshot(pane)
        if self._snapshots.get(tap, (None,))[0] is not snapshot:
            mask = highlight.snapshot(pane).kept if highlight else None
            self._snapshots[tap] = snapshot, replace(snapshot, highlight=mask)
        return [self._snapshots[tap][1]]

    def hints(self, pane: Pane, snapshot: Snapshot) -> TensorHints:
        return TensorHints(self.shown[pane.tap or ""].dims)

    def code(self, pane: Pane) -> str:
        return self.shown[pane.tap or ""].python

    def status(self) -> Status:
        return Status(None, None, self._nbytes)


def rings_for_tensors() -> Rings:
    return Rings(HostRing(HEADER_BYTES + SLOTS * _PANES_PER_SLOT * PANE_BYTES))


def _pane(title: str, shown: ShownTensor) -> Pane:
    """Returns a tensor's pane, set to the batch sample with a marked or highlighted element."""
    sample, batch = 0, find_axis(shown.dims, BATCH)
    if batch is not None and shown.marked:
        sample = shown.marked[batch]
    elif batch is not None and shown.highlight is not None and shown.highlight.size:
        by_sample = np.moveaxis(shown.highlight, batch, 0)
        sample = int(by_sample.reshape(len(by_sample), -1).any(1).argmax())
    return Pane(title, view=GRID, sample=sample, marked=shown.marked or (), limits=shown.limits)


def _on_host(shown: ShownTensor, tensor: Tensor) -> tuple[HostTensor, HostTensor | None]:
    """Wraps the values, and any highlight mask, so that the viewer can take snapshots of them."""
    shape, value = tuple(tensor.shape), shown.value
    device = str(value.device) if value else "cpu"
    info = TensorInfo(shape, dtype_name(tensor.dtype), device, 0, 0, STILL, shown.note)
    form = form_of(shape, find_axis(shown.dims, BATCH) == 0)
    blank = Snapshot(info, None, form, 0, False, perf_counter(), None)
    if shown.highlight is None:
        return HostTensor(blank, tensor, PANE_BYTES), None
    # The mask gets the values' element size, so that both are cropped in the same way.
    highlight = torch.from_numpy(np.asarray(shown.highlight != 0)).to(
        numpy_compatible(tensor.dtype)
    )
    return HostTensor(blank, tensor, PANE_BYTES), HostTensor(blank, highlight, PANE_BYTES)


def _statistics_text(statistics: TensorStats) -> str:
    nan, inf = statistics.nan, statistics.inf
    broken = f", {nan:,} NaN, {inf:,} Inf" if nan or inf else ""
    return (
        "This tensor did not fit in trace_memory=, so only its statistics were kept: "
        f"min {statistics.min:.4g}, max {statistics.max:.4g}, mean {statistics.mean:.4g}, "
        f"std {statistics.std:.4g}{broken}."
    )
