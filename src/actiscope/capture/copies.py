"""This module copies tensors, or parts of them, into snapshots.

`TensorCopy` copies one tensor, and its `SnapshotLabel` describes it. `AttentionExcerpt` covers
attention weights that are too large to compute for the whole batch. `ScreenCopies` copies the
tensors on screen into a ring. Run anything here that touches a tensor under `without_modes`.
"""

import functools
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from actiscope.capture import devices
from actiscope.capture.analysis import Measurement
from actiscope.capture.attention import AttentionInputs
from actiscope.capture.context import CaptureContext, PassState
from actiscope.capture.cropping import Allocate, copy_now, keep, keep_for, on_heap, whole_bytes
from actiscope.capture.padding import Padding
from actiscope.capture.tensors import Readable, dtype_name, numpy_compatible, readable
from actiscope.core import rows
from actiscope.core.findings import NONFINITE
from actiscope.core.form import Cut, Span, form_of
from actiscope.core.names import ACTIVATION_KINDS, GRAD, INPUT_GRAD, PassInfo, is_weight_gradient
from actiscope.core.snapshot import PinnedArray, Snapshot, SnapshotData
from actiscope.core.stats import TensorInfo, TensorStats, stats_of_row
from actiscope.core.view import GRID, Pane
from actiscope.diagnose.measurements import Location
from actiscope.run.gpu_ring import GpuArray, mark_written
from actiscope.run.ring import Lease, Ring
from actiscope.run.snapshots import Address

# Returns a snapshot. Call it only once the copies are on the host, as in `measurement.then`.
LazySnapshot = Callable[[], Snapshot]

NOT_ON_SCREEN = "Attention is recomputed only while it is on screen. The next pass will show it."
WHOLE_BATCH = 1 << 22  # the most attention weights that are recomputed for the whole batch
_MOST = 1 << 26  # the most in an excerpt; with their scores, they briefly take 512 MB

# float32 holds these exactly. Other dtypes reach the shader by way of the host.
_DRAWN_FROM_GPU = (torch.float32, torch.bfloat16, torch.float16)

TapAndKind = tuple[str, str]


class SnapshotLabel:
    """Describes a snapshot's tensor. It holds no values, so it can outlive the hook."""

    def __init__(
        self,
        state: PassState,
        kind: str,
        found: Readable,
        dtype: torch.dtype,
        note: str | None = None,
    ) -> None:
        self._state, self._is_summed = state, is_weight_gradient(kind)
        self.shape, self.dtype = tuple(found.tensor.shape), dtype
        self._device, self._taken_at = str(found.tensor.device), perf_counter()
        self.note = "; ".join(filter(None, (found.note, note))) or None
        self.is_batched = kind in ACTIVATION_KINDS
        self.padding: Padding | None = None

    @property
    def pass_info(self) -> PassInfo:
        return self._state.pass_info

    @property
    def turn(self) -> int:
        """The pass's turn, or 0 for a weight's gradient, which sums all of a step's turns."""
        return 0 if self._is_summed else self._state.pass_info.turn

    def snapshot(
        self, kept: SnapshotData | None = None, statistics: TensorStats | None = None
    ) -> Snapshot:
        pass_info, form = self._state.pass_info, form_of(self.shape, batched=self.is_batched)
        when = (pass_info.step, pass_info.pass_index, pass_info.phase)
        info = TensorInfo(self.shape, dtype_name(self.dtype), self._device, *when, self.note)
        real = self.padding.values if self.padding and self.is_batched else None
        return Snapshot(
            info, statistics, form, self.turn, pass_info.stepped, self._taken_at, kept, None, real
        )


class TensorCopy:
    """Makes one or more snapshots of a tensor while a hook has access to it."""

    def __init__(
        self,
        measurement: Measurement,
        tensor: Tensor,
        label: SnapshotLabel,
        scale: Tensor | None = None,
    ):
        """`scale` is a GradScaler's loss scale. The values are divided by it after cropping."""
        self._measurement, self.tensor, self.label, self._scale = measurement, tensor, label, scale
        self.form = form_of(label.shape, batched=label.is_batched)
        self._rows: list[int | str] = []
        # In float16, the quotient would underflow.
        self._is_widened = scale is not None and tensor.dtype == torch.float16
        self.nbytes = whole_bytes(tensor) * (2 if self._is_widened else 1)
        if scale is not None and tensor.itemsize < 4:
            label.dtype = torch.float32

    def keep(
        self, pane: Pane, limit: int, allocate: Allocate = on_heap, *, as_laid_out: bool
    ) -> SnapshotData | None:
        """Copy as much as fits in `limit` bytes: for the pane's view, or around its sample."""
        if self._is_widened:
            limit, allocate = limit // 2, functools.partial(_as_float32, allocate)
        if as_laid_out:
            return keep_for(pane, self.tensor, self.form, limit, allocate, self.copy)
        return keep(
            self.tensor, self.form, self.form.select(pane.sample), limit, allocate, self.copy
        )

    def whole(self) -> Tensor:
        """Return a CPU copy of the whole tensor, for the user."""
        return self._measurement.table.copy(unscaled(self.tensor, self._scale))

    def copy(self, values: Tensor, block: PinnedArray) -> None:
        values, target = unscaled(values, self._scale), block.array
        if isinstance(target, GpuArray):
            assert block.place is not None
            devices.as_tensor(target).view(values.shape).copy_(values)
            mark_written(target, block.place, devices.driver_stream_of(values))
        elif devices.stream_of(values) is None:
            copy_now(values, block)
        else:
            self._measurement.then(
                functools.partial(copy_now, self._measurement.table.copy(values), block)
            )

    def snapshot(self, kept: SnapshotData | None) -> LazySnapshot:
        """Return a function that builds the snapshot once the copies are on the host."""
        label, table = self.label, self._measurement.table
        is_whole = kept is not None and not kept.plan and kept.cut == self.form.whole
        # A whole copy on the host is measured by its reader, at no cost to training.
        if kept is not None and is_whole and isinstance(kept.values.array, np.ndarray):
            return functools.cache(lambda: label.snapshot(kept))
        if not self._rows:
            self._rows = [
                table.add(each) for each in (self.tensor, self._scale) if each is not None
            ]
        if reason := next((each for each in self._rows if isinstance(each, str)), None):
            raise RuntimeError(reason)
        row, *scale_rows = map(int, self._rows)

        def measured() -> Snapshot:
            scale = table.row(scale_rows[0])[rows.MEAN].item() if scale_rows else 1.0
            return label.snapshot(kept, stats_of_row(table.row(row), scale))

        return functools.cache(measured)


def unscaled(gradient: Tensor, scale: Tensor | None) -> Tensor:
    if scale is None:
        return gradient
    widened = gradient.float() if gradient.itemsize < 4 else gradient
    return widened / scale.to(gradient.device, non_blocking=True).reshape(())


def keep_evidence(
    context: CaptureContext,
    state: PassState,
    measurement: Measurement,
    names: Sequence[tuple[str, str]],
    tensor: Tensor,
    location: Location | None,
    scale: Tensor | None = None,
) -> None:
    """Copy a tensor that has NaN or Inf, in case a finding is about one of these taps and kinds."""
    limit = min(context.pane_bytes(2), context.data.store.size // 100)
    is_already_reported = context.data.finding_log.ongoing(NONFINITE, state.pass_info) is not None
    if (
        is_already_reported
        or context.analysis.nbytes > 8 * limit
        or isinstance(found := readable(tensor), str)
    ):
        return
    copy = TensorCopy(
        measurement, found.tensor, SnapshotLabel(state, names[0][1], found, tensor.dtype), scale
    )
    pane = Pane(sample=location.element[0] if location and location.element else 0)
    if kept := copy.keep(pane, limit, as_laid_out=False):
        measurement.keep_snapshots(names, copy.snapshot(kept), kept.nbytes)


def _as_float32(allocate: Allocate, shape: tuple[int, ...], _dtype: DTypeLike) -> PinnedArray:
    return allocate(shape, np.float32)


class AttentionExcerpt(NamedTuple):
    """An excerpt is the attention weights of some heads of one sample."""

    weights: Tensor  # of some heads of one sample
    shape: tuple[int, ...]  # of the weights for all samples and heads
    wanted: Cut
    heads: Span

    @property
    def note(self) -> str:
        first, stop, _ = self.heads
        heads = f", heads {first} to {stop - 1}" if stop - first < self.shape[1] else ""
        return f"statistics are of sample {self.wanted.samples.start}{heads}"

    def snapshot(self, copy: TensorCopy, limit: int) -> LazySnapshot:
        """Copy `weights` into a snapshot that presents them as a crop of the full shape."""
        first, samples, size = self.heads.start, self.wanted.samples, self.weights.numel()
        tiles = self.wanted.tiles.within(self.heads)
        wanted = self.wanted._replace(samples=Span(0, 1), tiles=_shifted(tiles, -first))
        if kept := keep(self.weights, copy.form, wanted, limit, on_heap, copy.copy):
            cut = kept.cut._replace(samples=samples, tiles=_shifted(kept.cut.tiles, first))
            kept = replace(kept, cut=cut)
        measured, copy.label.shape = copy.snapshot(None), self.shape

        def snapshot() -> Snapshot:
            return replace(measured(), kept=kept, counted=size)

        return functools.cache(snapshot)


def excerpt_of(scores: AttentionInputs, pane: Pane) -> AttentionExcerpt | str:
    """Compute the weights of the pane's sample, or return why they cannot be computed.

    The excerpt has as many heads as fit, and includes the first one on screen.
    """
    shape = scores.shape
    if len(shape) != 4 or shape[-1] == 1 or shape[-2] * shape[-1] > _MOST:
        return f"These {list(shape)} attention weights are too many to recompute."
    form = form_of(shape, batched=True)
    is_plain = pane.view in (None, GRID) and not (pane.roles or pane.pattern)
    wanted = form.select(pane.sample, *((pane.channel, pane.region) if is_plain else ()))
    count = min(_MOST // (shape[-2] * shape[-1]), shape[1])
    first = min(wanted.tiles.start, shape[1] - count)
    weights = scores.weights(wanted.samples.start, slice(first, first + count))
    return AttentionExcerpt(weights, shape, wanted, Span(first, first + count))


def _shifted(span: Span, by: int) -> Span:
    return Span(span.start + by, span.stop + by, span.step)


class ScreenCopies:
    """Copies the panes' tensors from one pass into a ring, and publishes them together.

    It publishes once the last of them, which may be a gradient, has arrived.
    """

    def __init__(self, context: CaptureContext, panes: Sequence[Pane]) -> None:
        self._context = context
        self.panes = {
            (context.data.taps.home(pane.tap, pane.kind), pane.kind): pane
            for pane in reversed(panes)
            if pane.tap is not None
        }
        self.pane_bytes = context.pane_bytes(len(self.panes))
        self._leases: dict[Ring, Lease | None] = {}
        self._taken: dict[TapAndKind, LazySnapshot] = {}
        self._awaited: set[TapAndKind] | None = None  # gradients; None during the forward
        self._finalizer: weakref.finalize[..., ScreenCopies] | None = None

    def wants_penalty(self, subject: TapAndKind, phase: str) -> bool:
        """Whether to show the gradient of a gradient penalty.

        It is shown if the pane has selected a turn, or if the loss gives no gradient.
        """
        has_other = self._context.data.store.has_gradient_of_loss((*subject, phase))
        return self.panes[subject].turn is not None or not has_other

    def take(self, subject: TapAndKind, copy: TensorCopy) -> None:
        rings, tensor = self._context.rings, copy.tensor
        on_gpu = rings.gpu if tensor.dtype in _DRAWN_FROM_GPU else None
        is_there = on_gpu is not None and on_gpu.gpu.index == devices.gpu_index(tensor)
        ring = on_gpu if on_gpu is not None and is_there else rings.host
        # The slot is claimed late because any number of passes may be waiting for their backward.
        # `spare` leaves the viewer a slot, however far a GPU falls behind.
        lease = self._leases[ring] = self._leases.get(ring) or ring.claim(spare=1)
        if lease is None or subject in self._taken:
            return
        dtype = numpy_compatible(tensor.dtype)
        room = self.pane_bytes // lease.memory.itemsize(dtype_name(dtype)) * dtype.itemsize
        kept = copy.keep(self.panes[subject], room, lease.allocate, as_laid_out=True)
        self._taken[subject] = copy.snapshot(kept)

    def add(self, subject: TapAndKind, snapshot: LazySnapshot) -> None:
        self._taken[subject] = snapshot

    def end_forward(self, due: Collection[TapAndKind], measurement: Measurement) -> None:
        """Publish now, or wait for the gradients on screen that `due` says may still come."""
        self._awaited = set(self.panes).intersection(due)
        if self._awaited and self._taken:
            # If backward never comes, publish when the autograd graph is freed.
            self._finalizer = weakref.finalize(self, _publish_late, self._context, self._taken)
            self._finalizer.atexit = False
        self.arrived((), measurement)

    def end_backward(self, measurement: Measurement) -> None:
        if self._awaited:
            self.arrived(
                [each for each in self._awaited if each[1] in (GRAD, INPUT_GRAD)], measurement
            )

    def arrived(self, subjects: Collection[TapAndKind], measurement: Measurement) -> None:
        """Note that these tensors have come, and publish if no gradient is still awaited."""
        if self._awaited is not None:
            self._awaited.difference_update(subjects)
            if not self._awaited:
                taken, self._leases = dict(self._taken), {}
                self._taken.clear()
                measurement.then(functools.partial(_publish, self._context, taken))
                if self._finalizer is not None:  # Python swallows Ctrl-C in a finalizer
                    self._finalizer.detach()


def _publish(context: CaptureContext, taken: dict[TapAndKind, LazySnapshot]) -> None:
    if found := {subject: each() for subject, each in taken.items()}:
        context.data.store.publish(
            {Address(*at, e.info.phase, e.turn): e for at, e in found.items()}
        )
    context.changed()


def _publish_late(context: CaptureContext, taken: dict[TapAndKind, LazySnapshot]) -> None:
    measurement = Measurement(context.analysis, 0)
    measurement.defer(functools.partial(_publish, context, taken))
    measurement.submit()
