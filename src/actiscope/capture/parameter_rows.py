"""This module measures parameters: their gradients, their values, and how far updates move them."""

import functools
import math
import weakref
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from actiscope.capture import kernels
from actiscope.capture.analysis import Measurement
from actiscope.capture.context import CaptureContext, PassState
from actiscope.capture.loss_rows import GradientMark, Place, mark_gradient
from actiscope.capture.modules import parameter_places
from actiscope.capture.steps import StepCounter
from actiscope.capture.table import StatsTable
from actiscope.capture.tensors import FLOATS, dtype_name, in_memory_order, readable_weight
from actiscope.capture.torch_internals import (
    parameters_at,
    parameters_of,
    subtract_each,
    wide_copies_of,
    without_function_modes,
    without_modes,
)
from actiscope.core import rows
from actiscope.core.form import spread_stride
from actiscope.core.rows import Floats
from actiscope.diagnose.measurements import (
    CHECKPOINTED,
    TURNED_OFF,
    UNCALLED,
    UNREACHED,
    Parameter,
    ParameterStats,
    ParameterUpdate,
    SampledUpdate,
)

# How many values are copied to measure one update, and the smallest share of one parameter.
# A parameter with more than its share is sampled evenly.
_RATIO_VALUES, _LEAST_RATIO_VALUES = 1 << 22, 1 << 12

_FROZEN = object()  # in place of a gradient that is not expected


class _ParameterPlaces(NamedTuple):
    """Lists some parameters by the module that holds each and its name there.

    No reference to a parameter is kept: even a weak one breaks `torch.utils.swap_tensors`.
    """

    places: list[Place]
    names: list[Parameter]

    def sampled_in(self, state: PassState) -> "_ParameterPlaces":
        if state.group is None:
            return self
        chosen = [position for position, (tap, _) in enumerate(self.names) if tap in state.group]
        return _ParameterPlaces(
            [self.places[each] for each in chosen], [self.names[each] for each in chosen]
        )


class WeightsBeforeUpdate(NamedTuple):
    """Holds a copy of some parameters, made just before an update."""

    state: PassState
    places: _ParameterPlaces
    values: list[Tensor]
    most: int  # the most values that are copied of each parameter


class _Change(NamedTuple):
    """Holds the rows that measure one parameter's update, and its settings."""

    name: Parameter
    size: int | str
    difference: int | str
    squares: int | str  # the row of the optimizer's running squared gradient, if it keeps one
    settings: tuple[Any, ...]  # the fields of `ParameterUpdate` from `dtype` on, but for the last


class ParameterRows:
    """Measures the parameters of the modules that a pass has covered."""

    def __init__(self, context: CaptureContext) -> None:
        self._context = context
        self._places: dict[tuple[Hashable, StepCounter | None], _ParameterPlaces] = {}
        self._with_bad_weights: set[Hashable] = set()  # entries, as of their last update

    def forget(self) -> None:
        """Drop the cached lists of parameters, since the model or an optimizer may have changed."""
        self._places = {}

    def add_gradients(
        self,
        state: PassState,
        counter: StepCounter | None,
        measurement: Measurement,
        scale: int | None,
        *,
        is_final: bool,
    ) -> GradientMark | None:
        """Measure the gradients of an optimizer's parameters, or at the end of backward, of all.

        `scale` is the row of a GradScaler's scale, if they are still multiplied by it. At the end
        of backward, it returns a mark of one of them.
        """
        (places, names), table = self._places_of(state, counter), measurement.table
        missing: Sequence[Parameter] = ()
        with without_function_modes():
            found = parameters_at(places)
            gradients = [
                each.grad if each is not None and each.requires_grad and each.is_leaf else _FROZEN
                for each in found
            ]
            if len(present := [each for each in gradients if isinstance(each, Tensor)]) < len(
                found
            ):
                has_one = [isinstance(each, Tensor) for each in gradients]
                missing = [
                    name for name, each in zip(names, gradients, strict=True) if each is None
                ]
                places, names = list(compress(places, has_one)), list(compress(names, has_one))
            is_exact = counter is None and self._context.options.guard
            numbers = table.add_many(present, only_norms=not is_exact)
        if is_final or state.is_sampled or table.nonfinite or table.is_on_device:
            # Asked now, since by the time of the analysis a layer may have had its first call.
            absent = {each: self._why_absent(each[0], state) for each in missing if is_final}
            analyse = functools.partial(
                self._analyse_gradients, is_at_update=counter is not None, is_final=is_final
            )
            measurement.analyses.append((analyse, state, names, numbers, absent, scale))
        else:
            measurement.analyses.append((self._note_finite_gradients, state))
        if not places or counter is not None:
            return None
        return mark_gradient(places, names, state.thread.updates, table, numbers[-1])

    def mark_unmeasured(self, state: PassState, measurement: Measurement) -> GradientMark | None:
        """Mark one of a pass's gradients without reading it."""
        return mark_gradient(*self._places_of(state, None), state.thread.updates, measurement.table)

    def holds(self, state: PassState, tensor: Tensor) -> bool:
        """Whether a tensor is a parameter of the modules that a pass has covered."""
        return any(each is tensor for each in parameters_at(self._places_of(state, None).places))

    def add_sampled_weights(self, state: PassState, measurement: Measurement) -> None:
        places = self._places_of(state, None).sampled_in(state)
        names, numbers = _measure_weights(places, measurement)
        reduction = (kernels.cpu_reduce is None, measurement.table.is_on_device)
        analysis = (self._analyse_sampled_weights, state, names, numbers, reduction)
        measurement.analyses.append(analysis)

    def add_updated_weights(
        self, state: PassState, counter: StepCounter, measurement: Measurement
    ) -> None:
        """Check that an update has left the weights finite."""
        names, numbers = _measure_weights(self._places_of(state, counter), measurement)
        may_be_bad = measurement.table.nonfinite or measurement.table.is_on_device
        if may_be_bad or state.key in self._with_bad_weights:
            (self._with_bad_weights.add if may_be_bad else self._with_bad_weights.discard)(
                state.key
            )
            measurement.analyses.append((self._analyse_updated_weights, state, names, numbers))

    def copy_before_update(self, state: PassState, counter: StepCounter) -> WeightsBeforeUpdate:
        places = self._places_of(state, counter).sampled_in(state)
        most = max(_RATIO_VALUES // max(len(places.names), 1), _LEAST_RATIO_VALUES)
        return without_modes(_copy_before, state, places, most)

    def add_update(
        self,
        before: WeightsBeforeUpdate,
        optimizer: Optimizer,
        counter: StepCounter,
        measurement: Measurement,
    ) -> None:
        """Measure what an update did to the parameters that were copied, and read its settings."""
        state, held = before.state, self._places_of(before.state, counter).names
        changes = without_modes(_measure_changes, before, optimizer, measurement.table)
        update = SampledUpdate(
            state.pass_info,
            {},
            held,
            type(optimizer).__name__,
            is_stock=type(optimizer).__module__.startswith("torch.optim"),
            has_trainable=bool(changes) or without_modes(self._has_trainable, state, optimizer),
            foreign=without_modes(self._count_foreign, optimizer, len(held)),
        )

        def analyse(table: Floats) -> None:
            found = _parameter_updates(changes, table)
            self._context.health.sampled_update(update._replace(parameters=found))

        measurement.analyses.append((analyse,))

    def _has_trainable(self, state: PassState, optimizer: Optimizer) -> bool:
        own = parameters_at(self._places_of(state, None).places)
        given = (each for group in optimizer.param_groups for each in group["params"])
        return any(each is not None and each.requires_grad for each in (*own, *given))

    def _count_foreign(self, optimizer: Optimizer, held: int) -> int:
        """Count the optimizer's parameters that get no gradient and are in no watched model."""
        given = [each for group in optimizer.param_groups for each in group["params"]]
        idle = (
            {id(e) for e in given if e.requires_grad and e.grad is None} if given[held:] else set()
        )
        for root in self._context.module_index.roots if idle else ():
            idle -= set(map(id, module.parameters())) if (module := root()) is not None else set()
        return len(idle)

    def _places_of(self, state: PassState, counter: StepCounter | None) -> _ParameterPlaces:
        if (known := self._places.get((state.key, counter))) is None:
            owned, known = counter.parameters if counter else None, _ParameterPlaces([], [])
            for node in state.nodes:
                module = node.module() if node.tapped else None
                for kind, holder, name in parameter_places(module) if module is not None else ():
                    parameter = parameters_of(holder)[name]
                    if (owned is None or id(parameter) in owned) and _has_own_values(parameter):
                        known.places.append((weakref.ref(holder), name))
                        known.names.append((node.name, kind))
            self._places[state.key, counter] = known
        return known

    def _stats(
        self, state: PassState, names: list[Parameter], numbers: list[int | str], table: Floats
    ) -> ParameterStats:
        first, last = (numbers[0], numbers[-1]) if numbers else (0, -1)
        own = (
            table[first : last + 1]
            if isinstance(first, int) and isinstance(last, int)
            else table[:0]
        )
        if len(own) != len(numbers):  # some could not be read
            read = [(n, row) for n, row in zip(names, numbers, strict=True) if isinstance(row, int)]
            names, own = [name for name, _ in read], table[[row for _, row in read]]
        return ParameterStats(state.pass_info, names, own, batch=state.batch)

    def _analyse_gradients(
        self,
        state: PassState,
        names: list[Parameter],
        numbers: list[int | str],
        absent: dict[Parameter, str],
        scale: int | None,
        table: Floats,
        *,
        is_at_update: bool,
        is_final: bool,
    ) -> None:
        context, stats = self._context, self._stats(state, names, numbers, table)
        stats.absent = absent
        stats.scale = None if scale is None else table.item(scale, rows.MEAN)
        stats.is_judged = state.is_judged and context.options.gradients
        stats.is_sampled = state.is_sampled
        if failure := context.health.gradients(stats, is_at_update=is_at_update, is_final=is_final):
            context.found_nonfinite(failure)

    def _note_finite_gradients(self, state: PassState, _table: Floats) -> None:
        self._context.health.nonfinite.finite_gradients(state.pass_info)

    def _analyse_sampled_weights(
        self,
        state: PassState,
        names: list[Parameter],
        numbers: list[int | str],
        reduction: object,
        table: Floats,
    ) -> None:
        stats = self._stats(state, names, numbers, table)
        stats.reduction = reduction
        self._context.health.sampled_weights(stats)

    def _analyse_updated_weights(
        self, state: PassState, names: list[Parameter], numbers: list[int | str], table: Floats
    ) -> None:
        stats = self._stats(state, names, numbers, table)
        if failure := self._context.health.nonfinite.weights(stats, is_update=True):
            self._context.found_nonfinite(failure)

    def _why_absent(self, tap: str, state: PassState) -> str:
        taps = self._context.data.taps
        if tap in taps.ran_without_gradients:
            return CHECKPOINTED if taps.ran_without_gradients[tap] else TURNED_OFF
        has_run = tap in taps.ran or tap in taps.hidden.get(state.pass_info.phase, ())
        return UNREACHED if has_run else UNCALLED


def _has_own_values(parameter: Tensor | None) -> bool:
    """Whether a parameter stores its real values, which a packed or quantized one does not."""
    return (
        parameter is not None
        and getattr(parameter, "quant_state", None) is None
        and (parameter.dtype.is_floating_point or parameter.dtype.is_complex)
    )


def _measure_weights(
    known: _ParameterPlaces, measurement: Measurement
) -> tuple[list[Parameter], list[int | str]]:
    names, found = known.names, parameters_at(known.places)
    if len(weights := [each for each in found if each is not None]) < len(found):
        names = [name for name, each in zip(names, found, strict=True) if each is not None]
    with without_function_modes():
        return names, measurement.table.add_many(weights, only_norms=True)


def _sample_of(parameter: Tensor | None, most: int) -> Tensor | None:
    """Return a view of a trainable parameter's values, or of at most `most` spread over them."""
    found = readable_weight(parameter) if parameter is not None and parameter.requires_grad else ""
    if isinstance(found, str) or found.tensor.dtype not in FLOATS:
        return None
    values = in_memory_order(found.tensor)
    if values.numel() <= most:
        return values
    return values[:: spread_stride(len(values), most)] if values.dim() == 1 else None


def _copy_before(state: PassState, known: _ParameterPlaces, most: int) -> WeightsBeforeUpdate:
    found = [_sample_of(each, most) for each in parameters_at(known.places)]
    copies = wide_copies_of([each for each in found if each is not None])
    is_read = [each is not None for each in found]
    places = _ParameterPlaces(
        list(compress(known.places, is_read)), list(compress(known.names, is_read))
    )
    return WeightsBeforeUpdate(state, places, copies, most)


def _measure_changes(
    before: WeightsBeforeUpdate, optimizer: Optimizer, table: StatsTable
) -> list[_Change]:
    parameters = parameters_at(before.places.places)
    found = [
        (name, old, new, parameter)
        for name, old, parameter in zip(before.places.names, before.values, parameters, strict=True)
        if (new := _sample_of(parameter, before.most)) is not None and parameter is not None
        if (new.shape, new.device) == (old.shape, old.device)
    ]
    copies = [old for _, old, _, _ in found]
    sizes = table.add_many(copies, only_norms=True)
    with torch.inference_mode():  # in which the copies may have been made
        subtract_each(copies, [new for _, _, new, _ in found])
    # Only a 16-bit weight needs its unchanged values counted.
    differences = table.add_many(copies, only_norms=all(e.itemsize > 2 for _, _, e, _ in found))
    settings: dict[int, tuple[Any, ...]] = {}
    for group in optimizer.param_groups:
        settings |= dict.fromkeys(map(id, group["params"]), _settings_of(optimizer, group))
    states = {name: optimizer.state.get(each) for name, _, _, each in found}
    kept = {name: each.get("exp_avg_sq") for name, each in states.items() if isinstance(each, dict)}
    tensors = {name: each for name, each in kept.items() if type(each) is Tensor}
    squares = dict(
        zip(tensors, table.add_many(list(tensors.values()), only_norms=True), strict=True)
    )
    return [
        _Change(name, size, difference, squares.get(name, ""), about)
        for (name, _, _, each), size, difference in zip(found, sizes, differences, strict=True)
        if id(each) in settings
        for about in [(dtype_name(each.dtype), each.dim() > 1, *settings[id(each)])]
    ]


def _settings_of(
    optimizer: Optimizer, group: dict[str, Any]
) -> tuple[float, float, float | None, bool]:
    """Return a parameter group's lr, weight decay and eps, and whether the decay is decoupled."""
    lr, decay, eps = (group.get(name) for name in ("lr", "weight_decay", "eps"))
    is_decoupled = bool(group.get("decoupled_weight_decay")) or "AdamW" in type(optimizer).__name__
    return (
        lr if isinstance(lr, int | float) else math.nan,
        decay if isinstance(decay, int | float) else 0.0,
        eps if isinstance(eps, float) else None,
        is_decoupled,
    )


def _parameter_updates(
    changes: Sequence[_Change], table: Floats
) -> dict[Parameter, ParameterUpdate]:
    rms, is_bad = rows.rms_of(table).tolist(), rows.has_nonfinite(table).tolist()
    unchanged, found = (table[:, rows.ZEROS] / table[:, rows.COUNT]).tolist(), {}
    for name, size, difference, squares, settings in changes:
        if isinstance(size, int) and isinstance(difference, int):
            is_known = rms[size] and not is_bad[difference]
            ratio = rms[difference] / rms[size] if is_known else math.nan
            has_bad_state = isinstance(squares, int) and is_bad[squares]
            measured = (rms[size], ratio, unchanged[difference])
            found[name] = ParameterUpdate._make((*measured, *settings, has_bad_state))
    return found
