"""This module copies the tensors of one pass for everything that wants them.

The copies go to the store, which keeps every layer from time to time; to the panes on screen; to
`capture()` blocks; and to a breakpoint, which holds the step that it may stop in. `PassSnapshots`
takes each tensor as it comes, and `WeightGradients` reads the parameters' gradients for it later.
"""

import functools
import math
import weakref
from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from torch import Tensor

from actiscope.capture import devices
from actiscope.capture.analysis import Measurement
from actiscope.capture.attention import AttentionInputs
from actiscope.capture.context import CaptureContext, PassState
from actiscope.capture.copies import (
    NOT_ON_SCREEN,
    WHOLE_BATCH,
    LazySnapshot,
    ScreenCopies,
    SnapshotLabel,
    TensorCopy,
    excerpt_of,
)
from actiscope.capture.modules import ModuleNode, own_parameters
from actiscope.capture.padding import Padding
from actiscope.capture.tensors import Readable, checksum, readable, readable_weight
from actiscope.capture.torch_internals import version_of, without_modes
from actiscope.capture.whole_tensors import Collector, HeldTensors
from actiscope.core.names import (
    ACTIVATION_KINDS,
    ATTENTION,
    GRAD,
    INPUT,
    INPUT_GRAD,
    gradient_of,
    is_gradient,
    is_weight_gradient,
)
from actiscope.core.snapshot import PENALTY, SnapshotData
from actiscope.core.view import Pane
from actiscope.run.snapshots import Address
from actiscope.run.taps import Tap

_UNREACHED = "This parameter's .grad was None: backward did not reach it."
_INPUT_PARTS = 4  # the model's input may take 1 / _INPUT_PARTS of the spare memory
_EVIDENCE_SHARE = 1 / 4  # of the store's memory, for snapshots that a finding may yet need


class SnapshotPlan(NamedTuple):
    """A plan says which tensors of a pass the store is to keep."""

    selected: Sequence[Pane]  # these get memory first, whether or not anyone is looking
    group: Container[str] | None = None  # the only modules to keep, in a very large model
    weights: bool = True
    attention: bool = False  # keep every attention layer's, even if none is selected


class PassSnapshots:
    """Takes snapshots of one pass's tensors, during its forward, its backward and its update.

    Each tensor comes with the `Measurement` that brings its copy to the host.
    """

    def __init__(
        self,
        context: CaptureContext,
        state: PassState,
        phase: str,
        keeping: SnapshotPlan | None,
        panes: Sequence[Pane] = (),
        collectors: Sequence[Collector] = (),
        held: HeldTensors | None = None,
    ) -> None:
        """`phase` is the one that the pass is expected to have, and `panes` are due on screen."""
        self._context, self.state, self._phase = context, state, phase
        self._store, taps = context.data.store, context.data.taps
        self.keeping, self._collectors, self._held = keeping, collectors, held
        self._screen = ScreenCopies(context, panes) if panes else None
        self._shown: Container[tuple[str, str]] = self._screen.panes if self._screen else ()
        self.padding: Padding | None = None
        self.scale: Tensor | None = None  # a GradScaler's, during a backward pass
        self.is_penalty = False
        selected = keeping.selected if keeping else ()
        self._attended = [each for each in selected or panes if each.kind == ATTENTION]
        self.attends = bool(self._attended or (keeping and keeping.attention))
        self.attends |= any(each.kind == ATTENTION for each in collectors)
        self._chosen = {taps.origin_of(pane.tap or "") for pane in (*selected, *panes)}
        # The only modules whose tensors are wanted; None for all.
        self.origins = None if keeping or collectors or held else self._chosen
        self.gradients = any(is_gradient(each.kind) for each in collectors) or (
            context.options.gradients
            and bool(keeping or held or any(is_gradient(p.kind) for p in panes))
        )
        # A pane that is due has its own copy, in the ring.
        priority_panes = [each for each in reversed(selected) if each.tap and each not in panes]
        self._firsts = {(taps.home(p.tap or "", p.kind), p.kind): p for p in priority_panes}
        # Chooses the sample to keep, if only one of the batch fits.
        self._default_pane = Pane(sample=selected[0].sample if selected else 0)
        self._most_bytes = context.pane_bytes(len(panes))
        self._known: dict[
            int, tuple[weakref.ref[Tensor], object, SnapshotData | None, LazySnapshot]
        ] = {}
        self._has_input = False
        self._quota = self._store.quota(phase)
        # Bytes that wait for the analysis thread, and those that they will add to the store.
        self._waiting = self._promised = 0
        if keeping:
            self._quota.plan()
            self._waiting = context.analysis.nbytes

    def may_want(self, origin: str) -> bool:
        """Whether any tensor of a module could be wanted."""
        group = self.keeping.group if self.keeping else None
        return (
            group is None
            or origin in group
            or origin in self._chosen
            or bool(self._collectors or self._held)
        )

    def note_pooled(self, tap: Tap) -> None:
        """Notify the `capture()` blocks that want a call past `MAX_CALLS`, which is not copied."""
        for collector in self._collectors:
            if collector.wants(tap, collector.kind):
                collector.note_late_call(tap)

    def wants(self, tap: Tap, kind: str) -> bool:
        return (
            (tap.name, kind) in self._shown
            or self._keeps(tap, kind)
            or (self._held is not None and kind != ATTENTION)
            or (bool(self._collectors) and bool(self._collecting([tap], kind)))
        )

    def take(
        self,
        taps: Sequence[Tap],
        kind: str,
        value: Tensor | str,
        measurement: Measurement,
        *,
        note: str | None = None,
        is_new: bool = False,
    ) -> None:
        """Copy a tensor for whatever wants it, or store the reason why there is none.

        `is_new` says that no earlier copy of the same tensor can be reused.
        """
        began = perf_counter()
        shown = [(tap.name, kind) for tap in taps if (tap.name, kind) in self._shown]
        kept = [tap.name for tap in taps if self._keeps(tap, kind)]
        try:
            if isinstance(value, str):
                self._explain([*kept, *(name for name, _ in shown)], kind, value, measurement)
            elif shown or kept or self._collectors or self._held:
                without_modes(self._read, taps, kind, value, measurement, kept, shown, note, is_new)
        except (RuntimeError, TypeError, MemoryError) as error:
            reason = f"This tensor could not be read: {str(error)[:200]}"
            self._explain([*kept, *(name for name, _ in shown)], kind, reason, measurement)
        if shown and self._screen is not None:
            self._screen.arrived(shown, measurement)
            if not (kept or self._collectors or self._held):
                self._context.frames.spent += perf_counter() - began
        if (
            kept and not self.state.pass_info.pass_index
        ):  # a large model's first pass can take seconds
            measurement.then(self._context.changed)

    def attention(
        self, tap: Tap, measurement: Measurement, scores: AttentionInputs | Tensor | str
    ) -> None:
        """Take a layer's attention weights, recomputing them if `scores` has only their inputs."""
        if not isinstance(scores, AttentionInputs):
            self.take(
                (tap,), ATTENTION, scores, measurement, note="the first softmax in this layer"
            )
            return
        note = "recomputed, before dropout" if scores.has_dropout else "recomputed"
        began = perf_counter()
        try:
            if math.prod(scores.shape) <= WHOLE_BATCH or self._collecting([tap], ATTENTION):
                self.take((tap,), ATTENTION, without_modes(scores.weights), measurement, note=note)
            elif reason := without_modes(self._take_excerpt, tap.name, scores, note, measurement):
                self._explain([tap.name], ATTENTION, reason, measurement)
        except (RuntimeError, MemoryError) as error:
            reason = f"Attention could not be recomputed: {str(error)[:200]}"
            self._explain([tap.name], ATTENTION, reason, measurement)
        if not (self.keeping or self._collectors):
            self._context.frames.spent += perf_counter() - began

    def end_forward(self, due: Collection[tuple[str, str]], measurement: Measurement) -> None:
        """End the forward pass. `due` has the tap and kind of each gradient that may yet come."""
        self._known = {}
        if self._screen is not None:
            self._screen.end_forward(due, measurement)
        if self.keeping:
            measurement.then(self._context.changed)

    def flush(self, measurement: Measurement) -> None:
        """Publish the gradients so far, once a backward pass or an update has no more to bring."""
        self._known = {}
        if self._screen is not None:
            self._screen.end_backward(measurement)
        if self.keeping:
            measurement.then(self._context.changed)

    def _keeps(self, tap: Tap, kind: str) -> bool:
        if (keeping := self.keeping) is None:
            return False
        if kind == ATTENTION:
            # While one layer's is selected, the others' are kept too, to be browsed.
            if any(pane.tap == tap.name for pane in self._attended):
                return True
            if not ((self._attended or keeping.attention) and self._context.attends(tap.origin)):
                return False
        elif is_gradient(kind):
            if not self._context.options.gradients:
                return False
        elif kind not in ACTIVATION_KINDS and not keeping.weights:
            return False
        return (
            keeping.group is None or tap.origin in keeping.group or (tap.name, kind) in self._firsts
        )

    def _collecting(self, taps: Sequence[Tap], kind: str) -> list[tuple[Collector, Tap]]:
        wanted = [(c, tap) for c in self._collectors for tap in taps if c.wants(tap, kind)]
        if kind != ATTENTION:
            return wanted
        return [(c, t) for c, t in wanted if self._context.attends(t.origin) or c.names(t)]

    def _file(self, names: Sequence[str], kind: str, found: LazySnapshot | str, asked: int) -> None:
        """Put a snapshot, or the reason for none, in the store. `asked` is as in `store.file`."""
        pass_info = self.state.pass_info
        turn = 0 if is_weight_gradient(kind) else pass_info.turn
        addresses = [Address(name, kind, pass_info.phase, turn) for name in names]
        self._store.file(addresses, found if isinstance(found, str) else found(), asked)

    def _explain(
        self, names: Sequence[str], kind: str, reason: str, measurement: Measurement
    ) -> None:
        """Store the reason why these taps have no snapshot of this kind."""
        if names:
            measurement.then(functools.partial(self._file, names, kind, reason, 0))

    def _read(
        self,
        taps: Sequence[Tap],
        kind: str,
        original: Tensor,
        measurement: Measurement,
        kept: list[str],
        shown: list[tuple[str, str]],
        note: str | None,
        is_new: bool,
    ) -> None:
        wanted = self._collecting(taps, kind)
        if not (kept or shown or wanted or self._held):
            return
        is_weight = kind not in ACTIVATION_KINDS and not is_weight_gradient(kind)
        if isinstance(found := (readable_weight if is_weight else readable)(original), str):
            self._explain([*kept, *(name for name, _ in shown)], kind, found, measurement)
            return
        is_penalty = self.is_penalty and kind in (GRAD, INPUT_GRAD)
        scale = self.scale if is_gradient(kind) else None
        label = SnapshotLabel(
            self.state, kind, found, original.dtype, PENALTY if is_penalty else note
        )
        label.padding = self.padding
        copy = TensorCopy(measurement, found.tensor, label, scale)
        for collector, tap in wanted:
            collector.add(tap, self.state.pass_info.pass_index, copy, measurement)
        if self._held is not None and kind != ATTENTION:
            self._held.take(taps, kind, original, found.tensor, label, scale)
        if kept:
            self._keep(kept, kind, original, copy, measurement, is_new)
        for subject in shown:
            if self._screen and (
                not is_penalty or self._screen.wants_penalty(subject, self._phase)
            ):
                self._screen.take(subject, copy)

    def _keep(
        self,
        names: list[str],
        kind: str,
        original: Tensor,
        copy: TensorCopy,
        measurement: Measurement,
        is_new: bool,
    ) -> None:
        """Copy a tensor for the store, within its share of the memory.

        A layer's output is the next one's input, and often its block's output: it is copied only
        once.
        """
        pane = next(filter(None, (self._firsts.get((name, kind)) for name in names)), None)
        mark, known = _mark(kind, original, copy.tensor), self._known.get(id(original))
        if kind in (GRAD, INPUT_GRAD):  # a gradient comes twice in a row, or not again
            self._known = {}
        if known and not is_new and kind != GRAD and known[0]() is original and known[1] == mark:
            kept = known[2]
            if pane is None or (kept is not None and kept.cut == copy.form.whole):
                measurement.then(functools.partial(self._file, names, kind, known[3], 0))
                return
        address = Address(names[0], kind, self._phase, copy.label.turn)
        # Selected tensors get memory first, and so does the input that maps are laid over.
        limit = self._quota.limit(address, self._promised)
        if pane is not None:
            limit = self._quota.first_claim(address, len(self._firsts), self._promised)
        elif kind == INPUT and not self._has_input:
            limit = self._quota.first_claim(address, _INPUT_PARTS, self._promised)
        self._has_input |= kind == INPUT
        limit = min(limit, self._most_bytes)
        is_deferred = measurement.is_deferring or devices.stream_of(copy.tensor) is not None
        if is_deferred and self._waiting + min(limit, copy.nbytes) > self._store.size:
            return  # the device is far behind, so the last snapshot has to do
        laid_out = self._default_pane if pane is None else replace(pane, region=None)
        kept = copy.keep(laid_out, limit, as_laid_out=pane is not None)
        snapshot, size = copy.snapshot(kept), kept.nbytes if kept else 0
        if is_deferred:
            self._promised += max(size - self._quota.held_by(address), 0)
        if is_deferred or self._waiting + size <= _EVIDENCE_SHARE * self._store.size:
            measurement.keep_snapshots([(name, kind) for name in names], snapshot, size)
            self._waiting += size
        if mark is not None and not (kept and kept.plan):
            self._known[id(original)] = weakref.ref(original), mark, kept, snapshot
        measurement.then(functools.partial(self._file, names, kind, snapshot, copy.nbytes))

    def _take_excerpt(
        self, name: str, scores: AttentionInputs, note: str, measurement: Measurement
    ) -> str | None:
        """Take a part of attention weights too large to recompute whole, or return why not."""
        panes = [pane for pane in self._attended if pane.tap == name]
        if not panes and math.prod(scores.shape[1:]) > WHOLE_BATCH:
            return NOT_ON_SCREEN
        screen = self._screen if (name, ATTENTION) in self._shown else None
        address = Address(name, ATTENTION, self._phase, self.state.pass_info.turn)
        count = len(self._attended)
        quota, promised = self._quota, self._promised
        share = (
            quota.first_claim(address, count, promised) if panes else quota.limit(address, promised)
        )
        limit = screen.pane_bytes if screen else min(self._context.pane_bytes(count), share)
        if isinstance(
            excerpt := excerpt_of(scores, (panes or self._attended or [self._default_pane])[0]), str
        ):
            return excerpt
        found = Readable(excerpt.weights, excerpt.note)
        label = SnapshotLabel(self.state, ATTENTION, found, excerpt.weights.dtype, note)
        label.padding = self.padding
        snapshot = excerpt.snapshot(TensorCopy(measurement, excerpt.weights, label), limit)
        if screen is not None:
            screen.add((name, ATTENTION), snapshot)
        else:
            measurement.then(
                functools.partial(self._file, [name], ATTENTION, snapshot, excerpt.weights.nbytes)
            )
        return None


class WeightGradients:
    """Reads from `.grad` the parameters' gradients that one pass's snapshots are waiting for."""

    def __init__(self, snapshots: PassSnapshots) -> None:
        self.snapshots = snapshots
        self.served: set[object] = set()  # the optimizers whose gradients have been read
        self._due: list[tuple[ModuleNode, Tap, list[str]]] = []

    def __bool__(self) -> bool:
        return bool(self._due)

    def expect(self, node: ModuleNode, tap: Tap) -> list[str]:
        """Note which of a module's gradients are to be read, and return their kinds."""
        names = [name for name in tap.parameters if self.snapshots.wants(tap, gradient_of(name))]
        if names:
            self._due.append((node, tap, names))
        return list(map(gradient_of, names))

    def read(
        self,
        measurement: Measurement,
        updated: Container[int] | None,
        others_own: Container[int] = (),
    ) -> None:
        """Take snapshots of the gradients, at an update of the parameters with ids in `updated`.

        Those in `others_own` are left to their own optimizer. One that no known optimizer has is
        read, and stays due in case its optimizer has yet to be seen. If `updated` is None, there
        has been no update, so all stay due.
        """
        later = []
        for node, tap, names in self._due:
            module = node.module()
            parameters = {} if module is None else own_parameters(module)
            others = []
            for name in filter(parameters.__contains__, names):
                parameter = parameters[name]
                is_updated = updated is not None and id(parameter) in updated
                is_left = not is_updated and id(parameter) in others_own
                if not is_left:
                    self.snapshots.take(
                        (tap,), gradient_of(name), _gradient(parameter), measurement
                    )
                if is_left or (parameter.requires_grad and not is_updated):
                    others.append(name)
            if others or updated is None:
                later.append((node, tap, names if updated is None else others))
        self._due = later


def _gradient(parameter: Tensor) -> Tensor | str:
    if not parameter.requires_grad:
        return "This parameter is frozen: its requires_grad is False."
    if not parameter.is_leaf:
        return "This weight is computed from other tensors, which get the gradient."
    gradient = parameter.grad
    return _UNREACHED if gradient is None else gradient


def _mark(kind: str, original: Tensor, tensor: Tensor) -> object:
    """Return something that stays the same while a tensor is unchanged; None if nothing does."""
    if kind in (GRAD, INPUT_GRAD):  # one hook brings both, in that order
        return "gradient"
    if is_gradient(kind) or kind == ATTENTION or original.is_inference():
        return None
    mark = (kind in ACTIVATION_KINDS, version_of(original), tensor.shape)
    if kind not in ACTIVATION_KINDS or devices.stream_of(tensor) is not None or not tensor.is_cpu:
        return mark
    # The version misses a change made through .data. Only on the CPU is it free to look.
    total = checksum(tensor)
    return mark, tensor.data_ptr(), total is not None and repr(total.item())
