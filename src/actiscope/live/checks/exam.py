"""A survey's tensors, as a Visit for the doctor."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from actiscope.capture import weights
from actiscope.capture.catalogue import Catalogue, Node
from actiscope.capture.families import Family
from actiscope.capture.finite import Cleared, is_plain_float
from actiscope.capture.gradients import TURNED_OFF as RAN_WITHOUT
from actiscope.capture.parcel import Parcel
from actiscope.capture.signs import quick_rms, take_signs
from actiscope.capture.sink import Sink, Tap
from actiscope.capture.tensors import FLOATS, readable
from actiscope.capture.torch_internals import undisturbed
from actiscope.core.figures import Figures
from actiscope.core.names import ACTIVATION_KINDS, GRAD, INPUT, OUTPUT, is_weight_gradient
from actiscope.core.sample import Sample
from actiscope.core.signs import Signs
from actiscope.health.doctor import Doctor
from actiscope.health.visit import TURNED_OFF, UNCALLED, UNREACHED, Layer, Visit
from actiscope.live.checks.channel_axes import ChannelAxes
from actiscope.live.checks.padding import Padding
from actiscope.live.checks.update_ratios import UpdateRatios
from actiscope.live.outlets import Outlets
from actiscope.live.reading import Copied
from actiscope.live.store import Address

_BEFORE_RELU = (Family.LINEAR, Family.CONVOLUTION, Family.TRANSPOSED, Family.CHANNELS_FIRST)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class _NotFiledError(Exception):
    """A GPU was too far behind."""


class Exam(Sink):
    """It comes after the survey's reader, and finds the figures where that has filed them."""

    def __init__(
        self,
        outlets: Outlets,
        catalogue: Catalogue,
        doctor: Doctor,
        visit: Visit,
        padding: Padding,
        charge: Callable[[float], None],
    ) -> None:
        self._outlets, self._nodes, self._doctor = outlets, catalogue.names, doctor
        self._courier, self._charge = outlets.courier, charge
        self._visit, self._padding = visit, padding
        self._axes = ChannelAxes()
        self._has_input = False
        self._input: Callable[[], Signs] | None = None
        self._outputs: list[tuple[Tap, Callable[[], Signs]]] = []
        self._latest: tuple[Tap, int] | None = None  # the last output, and its id
        self._next_inputs: dict[str, str] = {}  # the call that a function's result then went into
        self._absences: dict[str, str] = {}
        self._scale, self._is_scaled, self._is_penalty = 1.0, False, False
        self.cleared = Cleared()
        self._last_filed: object = None
        self._ratios: UpdateRatios | None = None

    def did_not_run(self, tap: Tap, why_hidden: str | None) -> None:
        if why_hidden is None:
            self._absences[tap.name] = UNCALLED

    def take(self, taps: Sequence[Tap], kind: str, value: Tensor | str) -> None:
        tap, visit = taps[0], self._visit
        if isinstance(value, str):
            if kind == GRAD and value == RAN_WITHOUT:
                self._absences[tap.name] = TURNED_OFF
            elif value == weights.UNREACHED:
                cause = self._absences.get(tap.name, UNREACHED)
                self._courier.then(
                    lambda: visit.weight_gradients.update({_named(tap, kind): cause})
                )
        elif kind == OUTPUT:
            undisturbed(self._take_signs, tap, kind, value)
            self._latest = tap, id(value)
            if _is_norm_in_eval(self._nodes.get(tap.origin)):
                visit.norms_in_eval.append(tap.name)
        elif kind == INPUT:
            self._take_input(tap, value)
        elif kind not in ACTIVATION_KINDS and not is_weight_gradient(kind):
            self._take_rms(visit.weights, [(tap.name, kind)], tap, kind, value)
        elif not self._outlets.gradients or self._is_penalty:
            return
        elif kind == GRAD:
            self._take_rms(visit.gradients, [each.name for each in taps], tap, kind, value)
        elif is_weight_gradient(kind) and not self._is_scaled:
            self._take_rms(visit.weight_gradients, [_named(tap, kind)], tap, kind, value)

    def end_forward(self, due: Collection[tuple[str, str]]) -> None:
        self._courier.then(self._conclude)

    def begin_backward(self, scale: Tensor | None, *, is_penalty: bool) -> None:
        self._is_scaled, self._is_penalty = scale is not None, is_penalty
        if scale is None:
            return

        def pack(parcel: Parcel) -> None:
            value = parcel.fetch(scale)
            parcel.then(lambda: setattr(self, "_scale", value().item() or math.nan))

        undisturbed(self._courier.send, scale, pack, None)

    def end_backward(self, *, has_optimizer: bool) -> None:
        self._is_scaled = self._is_penalty = False

    def will_update(self, parameters: Sequence[tuple[Tap, str, Tensor]]) -> None:
        self._ratios = undisturbed(UpdateRatios, parameters)

    def updated(self) -> None:
        ratios, self._ratios = self._ratios, None
        if ratios is not None:
            undisturbed(ratios.send, self._courier, self._visit.update_ratios, self._charge)
            self._courier.then(lambda: self._doctor.updated(self._visit))

    def flush(self) -> None:
        self._courier.then(lambda: self._doctor.backward(self._visit))

    def _take_input(self, tap: Tap, value: Tensor) -> None:
        if not self._has_input:
            self._has_input = True
            undisturbed(self._take_signs, tap, INPUT, value)
        elif (latest := self._latest) is not None and latest[1] != id(value):
            self._next_inputs.setdefault(latest[0].name, tap.name)

    def _take_signs(self, tap: Tap, kind: str, value: Tensor) -> None:
        filed = self._filed(tap.name, kind) if kind == OUTPUT and self._courier.is_idle else None
        if filed is not None and filed is self._last_filed:  # a block's output is its last layer's
            self._outputs.append((tap, self._outputs[-1][1]))
            return
        self._last_filed = None
        if isinstance(found := readable(value), str):
            return
        tensor, axis, real = found.tensor, None, None
        if kind == OUTPUT:
            if tensor.dtype not in FLOATS:
                return
            axis = self._axes.of(self._nodes.get(tap.origin), tap, tuple(tensor.shape))
            if axis is not None and self._outlets.masks.covers(tap.name):
                real = self._padding.spread_over(tensor, axis, self._visit.sample_axis)
        elif tensor.dtype not in FLOATS and (tensor.is_floating_point() or tensor.is_complex()):
            return
        figures = functools.partial(self._figures, tap.name, kind)

        def pack(parcel: Parcel) -> None:
            signs = take_signs(tensor, axis, real, figures, parcel, self._visit.sample_axis)
            if kind == OUTPUT:
                parcel.then(lambda: self._outputs.append((tap, signs)))
            else:
                parcel.then(lambda: setattr(self, "_input", signs))

        self._courier.send(tensor, pack, self._charge)
        if filed is not None and self._courier.is_idle:
            self._last_filed = filed
            if math.isfinite(_rms(filed.measured())):
                self.cleared.add(value)

    def _take_rms(
        self, table: dict[Any, Any], keys: Sequence[object], tap: Tap, kind: str, value: Tensor
    ) -> None:
        quick = undisturbed(self._quick_rms, value)

        def note() -> None:
            try:
                rms = _rms(self._figures(tap.name, kind)) if quick is None else quick
            except _NotFiledError:
                return
            table.update(dict.fromkeys(keys, rms / self._scale if kind == GRAD else rms))

        self._courier.then(note)

    def _quick_rms(self, value: Tensor) -> float | None:
        if (rms := quick_rms(value.detach()) if is_plain_float(value) else None) is not None:
            self.cleared.add(value)
        return rms

    def _filed(self, tap: str, kind: str) -> Sample | Copied | None:
        moment = self._visit.moment
        address = Address(tap, kind, moment.phase, 0 if is_weight_gradient(kind) else moment.turn)
        return self._outlets.store.of_pass(address, moment.pass_index)

    def _figures(self, tap: str, kind: str) -> Figures:
        if (found := self._filed(tap, kind)) is None:
            raise _NotFiledError
        return found.measured()

    def _conclude(self) -> None:
        visit, outputs, self._outputs = self._visit, self._outputs, []
        try:
            visit.input = self._input() if self._input else None
            visit.layers = [self._layer(tap, signs()) for tap, signs in outputs]
        except _NotFiledError:
            return  # what is left could blame the wrong layer
        self._last_filed = None
        self._doctor.forward(visit)
        visit.layers, visit.input, self._input = [], None, None  # the graph may keep this for long
        self._outlets.changed()

    def _layer(self, tap: Tap, signs: Signs) -> Layer:
        node: Node | None = self._nodes.get(tap.origin)
        layer = Layer(tap.name, signs, node.response if node else None, bool(tap.parameters))
        if node and node.family in _BEFORE_RELU and (after := self._next_inputs.get(tap.name)):
            layer.is_followed_by_relu = self._is_rectified(signs, after)
        return layer

    def _is_rectified(self, signs: Signs, call: str) -> bool:
        """Whether that call's input could be this after F.relu, and perhaps pooling or dropout."""
        found = self._filed(call, INPUT)
        if found is None or signs.channels is None or not signs.figures.min < 0:
            return False
        given, size = found.measured(), math.prod(found.shape)
        never_positive = np.count_nonzero(signs.channels.highs <= 0) / len(signs.channels.highs)
        is_within = given.min == 0 and given.max <= 10 * max(signs.figures.max, 0)
        return bool(is_within and given.zeros / size >= never_positive - 1e-9)


def _is_norm_in_eval(node: Node | None) -> bool:
    module = node.module() if node else None
    return isinstance(module, _BATCH_NORMS) and module.track_running_stats and not module.training


def _named(tap: Tap, kind: str) -> tuple[str, str]:
    return tap.name, kind.rpartition(".")[0]


def _rms(figures: Figures) -> float:
    if figures.nan or figures.inf:
        return math.nan if figures.nan else math.inf
    return math.hypot(figures.mean, figures.std)
