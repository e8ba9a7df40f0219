"""From a tensor to the array that is drawn, and from that array's cells back to the tensor.

The pattern comes first, and makes the *laid* axes. Each of those has a role. What sliders and
reductions leave is put in the order of a Form.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from actiscope.core import axes
from actiscope.core.axes import COLOUR, REDUCTIONS, SLIDER, Names
from actiscope.core.form import COLUMNS, ROWS, TILES, Form, form_of
from actiscope.core.pattern import Pattern, fit
from actiscope.core.view import BOXES, CHARTS, PARTS, RGB, TEXT, Pane


@dataclass(frozen=True)
class Plan:
    shape: tuple[int, ...]  # of the tensor
    batched: bool
    pattern: Pattern | None
    part: str | None  # of a complex number
    names: Names
    lengths: tuple[int, ...]
    roles: Names
    at: tuple[int, ...]  # of each slider but the sample's

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether it draws the tensor just as it is kept, and so can make do with any part."""
        usual = axes.positional_roles(self.shape, self.batched)
        return self.pattern is None and self.part is None and self.roles == usual

    @functools.cached_property
    def sample_axis(self) -> int | None:
        if self.is_plain:
            return 0 if self.form.sample_axes else None
        batch = axes.find(self.names, axes.BATCH)
        return batch if batch is not None and self.roles[batch] == SLIDER else None

    @functools.cached_property
    def row_axis(self) -> int | None:
        return max(self.having(ROWS), default=None)

    @functools.cached_property
    def column_axis(self) -> int | None:
        return max(self.having(COLUMNS), default=None)

    @functools.cached_property
    def tile_axes(self) -> tuple[int, ...]:
        inner = (self.row_axis, self.column_axis)
        outer = [axis for axis in self.having(TILES, ROWS, COLUMNS) if axis not in inner]
        return (*outer, *self.having(COLOUR))

    @functools.cached_property
    def form(self) -> Form:
        if self.is_plain:
            return form_of(self.shape, self.batched)
        sample, row, column = (
            () if axis is None else (self.lengths[axis],)
            for axis in (self.sample_axis, self.row_axis, self.column_axis)
        )
        tiles = tuple(3 if self.roles[a] == COLOUR else self.lengths[a] for a in self.tile_axes)
        flows = tuple(self.roles[axis] for axis in self.tile_axes)
        return Form(sample, tiles, row, column, flows=flows)

    @property
    def needs_only_the_sample(self) -> bool:
        """As a tensor is kept when all of it does not fit."""
        untouched = self.pattern is None or self.pattern.leaves_first_axis
        kept_by_sample = form_of(self.shape, self.batched).sample_axes
        return self.sample_axis == 0 and untouched and bool(kept_by_sample)

    def having(self, *roles: str) -> list[int]:
        return [axis for axis, role in enumerate(self.roles) if role in roles]

    def reductions(self) -> list[tuple[str, tuple[int, ...]]]:
        """In the order that they are done: the innermost first, and those of one kind at once."""
        kinds = dict.fromkeys(role for role in reversed(self.roles) if role in REDUCTIONS)
        return [(kind, tuple(self.having(kind))) for kind in kinds]

    def apply(self, values: Any, xp: ModuleType) -> Any:
        """In the axes of `form`. `xp` is numpy or torch."""
        if self.is_plain:
            return values
        if self.pattern is not None:
            values = self.pattern.apply(values)
        values = values[(..., *map(self._taken, range(len(self.roles))))]
        if self.part is not None:
            values = xp.asarray(getattr(xp, PARTS[self.part])(values))
        for kind, over in self.reductions():
            values = _reduced(values, kind, over, xp)
        drawn = self._drawn_axes
        values = xp.moveaxis(values, drawn, tuple(range(len(drawn))))
        return values.reshape(values.shape[: len(drawn)])

    def laid_index(self, index: tuple[int, ...]) -> tuple[int | str, ...]:
        """Of a cell of `form`. A reduction stands in for the index of its axis."""
        at = dict(zip(self._drawn_axes, index, strict=False))
        return tuple(
            role if role in REDUCTIONS else at.get(axis, self.at[axis])
            for axis, role in enumerate(self.roles)
        )

    def source_index(self, laid: tuple[int | str, ...]) -> tuple[int | str, ...] | None:
        """None if a pattern and a reduction leave no way to write it."""
        if self.pattern is None:
            return laid
        numbers = tuple(each for each in laid if isinstance(each, int))
        return self.pattern.source_index(numbers) if numbers == laid else None

    @property
    def _drawn_axes(self) -> tuple[int, ...]:
        ordered = (self.sample_axis, *self.tile_axes, self.row_axis, self.column_axis)
        return tuple(axis for axis in ordered if axis is not None)

    def _taken(self, axis: int) -> slice:
        if self.roles[axis] == SLIDER and axis != self.sample_axis:
            return slice(self.at[axis], self.at[axis] + 1)
        return slice(3) if self.roles[axis] == COLOUR else slice(None)


def _reduced(values: Any, kind: str, over: tuple[int, ...], xp: ModuleType) -> Any:
    if values.dtype in (xp.complex64, xp.complex128):
        values = xp.abs(values)
    # Apple's GPUs have no float64, and on any GPU the copy would be twice as large.
    if xp.__name__ == "numpy" or values.dtype != xp.float64:
        values = xp.asarray(values, dtype=xp.float64 if xp.__name__ == "numpy" else xp.float32)
    if kind in ("max", "abs-max"):
        return xp.amax(values if kind == "max" else xp.abs(values), axis=over, keepdims=True)
    mean = xp.mean(values, axis=over, keepdims=True)
    if kind == "mean":
        return mean
    return xp.sqrt(xp.mean(xp.square(values - mean), axis=over, keepdims=True))


def plan_for(pane: Pane, shape: tuple[int, ...], batched: bool) -> Plan:
    """Raises ValueError if the pane's pattern does not fit."""
    return _plan(shape, batched, pane.dims, pane.pattern, pane.roles, pane.at, pane.view)


@functools.lru_cache(maxsize=256)
def plain_plan(shape: tuple[int, ...], batched: bool, dims: Names) -> Plan:
    names = dims if len(dims) == len(shape) else axes.numbered(len(shape))
    roles = axes.positional_roles(shape, batched)
    return Plan(shape, batched, None, None, names, shape, roles, (0,) * len(shape))


@functools.lru_cache(maxsize=256)
def _plan(
    shape: tuple[int, ...],
    batched: bool,
    dims: Names,
    typed: str,
    chosen: tuple[tuple[str, str], ...],
    at: tuple[tuple[str, int], ...],
    view: str | None,
) -> Plan:
    pattern = fit(typed, shape) if typed else None
    names, lengths = (pattern.names, pattern.shape) if pattern else (dims, shape)
    if len(names) != len(lengths):
        names = axes.numbered(len(lengths))
    given, usual = dict(chosen), axes.usual_roles(names, lengths)
    roles = [given.get(name, role) for name, role in zip(names, usual, strict=True)]
    _suit(view, roles, names, lengths, given)
    places = tuple(
        min(dict(at).get(name, 0), length - 1) if role == SLIDER else 0
        for name, length, role in zip(names, lengths, roles, strict=True)
    )
    part = view if view in PARTS else None
    return Plan(shape, batched, pattern, part, names, lengths, tuple(roles), places)


def _suit(
    view: str | None,
    roles: list[str],
    names: Names,
    shape: tuple[int, ...],
    given: Mapping[str, str],
) -> None:
    """Change the roles to those that the view needs."""
    drawn = [axis for axis, role in enumerate(roles) if role in (TILES, ROWS, COLUMNS)]
    batch = axes.find(names, axes.BATCH)
    if view in (BOXES, RGB) and batch is not None and roles[batch] == SLIDER:
        roles[batch] = given.get(names[batch], TILES)
    if view == RGB and (tiles := [axis for axis in drawn if roles[axis] == TILES]):
        roles[tiles[-1]] = COLOUR
    elif (view in CHARTS or view == TEXT) and drawn:
        token = axes.find(names, axes.TOKEN) if view == TEXT else None
        along = max(
            drawn,
            key=lambda axis: (
                given.get(names[axis]) == COLUMNS,
                axis == token,
                shape[axis] > 1,
                roles[axis] == COLUMNS,
                axis,
            ),
        )
        for axis in drawn:
            is_feature = view == TEXT and axis > along and math.prod(shape[axis:]) > 1
            roles[axis] = "abs-max" if is_feature and names[axis] not in axes.TOKEN else SLIDER
        roles[along] = COLUMNS
