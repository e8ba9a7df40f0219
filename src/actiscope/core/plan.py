"""This module turns a tensor into the array that is drawn, and maps its cells back to elements.

A `Plan` first applies the pane's einops `Pattern`, if it has one. The axes that result are called
the *laid* axes, and each has a role. Sliders and reductions remove some of them, and the rest are
put in the order of a `Form`. einops parses, checks and applies patterns; they are never evaluated
as code.
"""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import einops
import numpy as np
from einops.parsing import ParsedExpression

from actiscope.core.form import (
    BATCH,
    COLOUR,
    COLUMNS,
    REDUCTIONS,
    ROWS,
    SLIDER,
    TILES,
    TOKEN,
    Form,
    Names,
    find_axis,
    form_of,
    numbered,
    positional_roles,
    usual_roles,
)
from actiscope.core.view import BOXES, CHARTS, PARTS, RGB, TEXT, Pane

_LONGEST = 500
_SIZE = re.compile(r"\s*(\w+)\s*=\s*([0-9]{1,12})\s*")
_ELLIPSIS = "…"  # as einops writes it
_MOST_LEADING = 8  # a class token, and perhaps a distillation token or registers

Groups = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Pattern:
    """An einops rearrange pattern, resolved for one tensor shape."""

    text: str
    sizes: tuple[tuple[str, int], ...]
    skipped: tuple[int, ...]  # elements dropped from the start of each axis, such as a class token
    left: Groups
    right: Groups
    lengths: tuple[tuple[str, int], ...]  # of every axis named in `left` and `right`

    @property
    def names(self) -> tuple[str, ...]:
        return tuple("_".join(each) or f"unit{axis}" for axis, each in enumerate(self.right))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(map(dict(self.lengths).__getitem__, each)) for each in self.right)

    @property
    def leaves_first_axis(self) -> bool:
        return self.left[:1] == self.right[:1] and len(self.left[0]) == 1

    def apply(self, values: Any) -> Any:
        """Rearrange an array or a tensor. If `leaves_first_axis`, that axis may be shortened."""
        sizes = {name: size for name, size in self.sizes if (name,) not in self.left}
        values = values[tuple(slice(count, None) for count in self.skipped)]
        return einops.rearrange(values, self.text, **sizes)

    def source_index(self, index: tuple[int, ...]) -> tuple[int, ...]:
        lengths, at = dict(self.lengths), {}
        for group, position in zip(self.right, index, strict=True):
            for name in reversed(group):
                position, at[name] = divmod(position, lengths[name])
        return tuple(
            skipped + functools.reduce(lambda so_far, n: so_far * lengths[n] + at[n], group, 0)
            for group, skipped in zip(self.left, self.skipped, strict=True)
        )


def with_sizes(pattern: str, sizes: dict[str, int]) -> str:
    """Join a pattern and its sizes into one string, as it is typed in the widget."""
    return ", ".join([pattern, *(f"{name}={size}" for name, size in sizes.items())])


def parse(typed: str) -> tuple[str, dict[str, int], Groups, Groups]:
    """Split "b (h w) c -> b c h w, h=14" into the pattern, its sizes and its two sides.

    Quotes are ignored. Raises ValueError if the syntax is wrong.
    """
    if len(typed) > _LONGEST:
        raise ValueError(f"A pattern can have at most {_LONGEST} characters.")
    text, *rest = typed.replace('"', " ").replace("'", " ").split(",")
    sizes = {}
    for part in filter(str.strip, rest):
        if (match := _SIZE.fullmatch(part)) is None or not int(match[2]):
            raise ValueError(
                f"The pattern can be followed only by sizes such as h=14, not by {part.strip()!r}."
            )
        sizes[match[1]] = int(match[2])
    if len(sides := text.split("->")) != 2:
        raise ValueError(
            "A pattern needs two sides with -> between them, as in: b (h w) c -> b c h w, h=14"
        )
    try:
        left, right = (_groups(ParsedExpression(side)) for side in sides)
    except einops.EinopsError as error:
        raise ValueError(_one_line(error)) from None
    return text.strip(), sizes, left, right


def check(typed: str, shape: tuple[int, ...] | None) -> None:
    """Raise ValueError if a pattern does not fit `shape`. With no shape, check only its syntax."""
    if shape is None:
        parse(typed)
    else:
        fit(typed, shape)


def fit(typed: str, shape: tuple[int, ...]) -> Pattern:
    """Resolve a pattern for a shape. Raises ValueError with einops' message if it does not fit."""
    text, sizes, left, right = parse(typed)
    skipped = (0,) * len(shape)
    try:
        _rearranged(shape, text, sizes)
    except ValueError:
        if len(left) != len(shape):
            raise
        skipped = tuple(_leading(group, n, sizes) for group, n in zip(left, shape, strict=True))
        if not any(skipped):
            raise
        shape = tuple(length - count for length, count in zip(shape, skipped, strict=True))
        _rearranged(shape, text, sizes)
    taken = {name for group in left for name in group}
    free = (name for number in range(99) if (name := f"axis{number}") not in taken)
    dots = tuple(next(free) for _ in range(len(shape) - len(left) + 1))
    left, right = _expand_ellipsis(left, dots), _expand_ellipsis(right, dots)
    names = [name for group in left for name in group]
    apart = f"{' '.join('(' + ' '.join(group) + ')' for group in left)} -> {' '.join(names)}"
    lengths = tuple(zip(names, _rearranged(shape, apart, sizes), strict=True))
    return Pattern(text, tuple(sizes.items()), skipped, left, right, lengths)


def _groups(side: ParsedExpression) -> Groups:
    """Return one side's groups of axis names. A bare ellipsis is marked by an empty name."""
    return tuple(("", g) if isinstance(g, str) else tuple(map(str, g)) for g in side.composition)


def _expand_ellipsis(groups: Groups, dots: tuple[str, ...]) -> Groups:
    expanded: list[tuple[str, ...]] = []
    for group in groups:
        if group == ("", _ELLIPSIS):
            expanded += [(name,) for name in dots]
        else:
            expanded.append(
                tuple(n for name in group for n in (dots if name == _ELLIPSIS else [name]))
            )
    return tuple(expanded)


def _leading(group: tuple[str, ...], length: int, sizes: dict[str, int]) -> int:
    """Count the tokens before a vision transformer's grid of patches: 1 of 197, for h=14."""
    given = [sizes[name] for name in group if name in sizes]
    if len(group) != 2 or not given or (len(given) == 1 and length % given[0] == 0):
        return 0
    extra = length - given[0] * given[-1]
    return extra if 0 < extra <= _MOST_LEADING else 0


def _rearranged(shape: tuple[int, ...], text: str, sizes: dict[str, int]) -> tuple[int, ...]:
    try:
        return einops.rearrange(np.broadcast_to(np.False_, shape), text, **sizes).shape
    except (einops.EinopsError, TypeError) as error:
        raise ValueError(_one_line(error)) from None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


@dataclass(frozen=True)
class Plan:
    """A plan says how a tensor of one shape becomes the array that a pane draws.

    `names`, `lengths`, `roles` and `at` have an item for each laid axis, which is an axis after the
    pattern has been applied.
    """

    shape: tuple[int, ...]  # of the tensor
    batched: bool
    pattern: Pattern | None
    part: str | None  # of a complex number
    names: Names
    lengths: tuple[int, ...]
    roles: Names
    at: tuple[int, ...]  # the position of each slider, except the sample's

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether the tensor is drawn just as it is stored, so that any cut of it can be drawn."""
        usual = positional_roles(self.shape, self.batched)
        return self.pattern is None and self.part is None and self.roles == usual

    @functools.cached_property
    def sample_axis(self) -> int | None:
        if self.is_plain:
            return 0 if self.form.sample_axes else None
        batch = find_axis(self.names, BATCH)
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
        """Whether one sample is enough to draw from, as is stored when the batch does not fit."""
        untouched = self.pattern is None or self.pattern.leaves_first_axis
        kept_by_sample = form_of(self.shape, self.batched).sample_axes
        return self.sample_axis == 0 and untouched and bool(kept_by_sample)

    def having(self, *roles: str) -> list[int]:
        """Return the laid axes that have one of these roles."""
        return [axis for axis, role in enumerate(self.roles) if role in roles]

    def reductions(self) -> list[tuple[str, tuple[int, ...]]]:
        """Return each kind of reduction with its axes, in the order applied: innermost first."""
        kinds = dict.fromkeys(role for role in reversed(self.roles) if role in REDUCTIONS)
        return [(kind, tuple(self.having(kind))) for kind in kinds]

    def apply(self, values: Any, xp: ModuleType) -> Any:
        """Return the array to draw, in the axes of `form`. `xp` is numpy or torch."""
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
        """Convert an index in `form` to the laid axes. A reduced axis gets its reduction's name."""
        at = dict(zip(self._drawn_axes, index, strict=False))
        return tuple(
            role if role in REDUCTIONS else at.get(axis, self.at[axis])
            for axis, role in enumerate(self.roles)
        )

    def source_index(self, laid: tuple[int | str, ...]) -> tuple[int | str, ...] | None:
        """Convert a laid index to the tensor's own; None with both a pattern and a reduction."""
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
    """Return the plan for a pane. Raises ValueError if its pattern does not fit the shape."""
    return _plan(shape, batched, pane.dims, pane.pattern, pane.roles, pane.at, pane.view)


@functools.lru_cache(maxsize=256)
def plain_plan(shape: tuple[int, ...], batched: bool, dims: Names) -> Plan:
    names = dims if len(dims) == len(shape) else numbered(len(shape))
    roles = positional_roles(shape, batched)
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
        names = numbered(len(lengths))
    given, usual = dict(chosen), usual_roles(names, lengths)
    roles = [given.get(name, role) for name, role in zip(names, usual, strict=True)]
    _set_roles_for_view(view, roles, names, lengths, given)
    places = tuple(
        min(dict(at).get(name, 0), length - 1) if role == SLIDER else 0
        for name, length, role in zip(names, lengths, roles, strict=True)
    )
    part = view if view in PARTS else None
    return Plan(shape, batched, pattern, part, names, lengths, tuple(roles), places)


def _set_roles_for_view(
    view: str | None,
    roles: list[str],
    names: Names,
    shape: tuple[int, ...],
    given: Mapping[str, str],
) -> None:
    """Change `roles`, in place, to those that the view needs."""
    drawn = [axis for axis, role in enumerate(roles) if role in (TILES, ROWS, COLUMNS)]
    batch = find_axis(names, BATCH)
    if view in (BOXES, RGB) and batch is not None and roles[batch] == SLIDER:
        roles[batch] = given.get(names[batch], TILES)
    if view == RGB and (tiles := [axis for axis in drawn if roles[axis] == TILES]):
        roles[tiles[-1]] = COLOUR
    elif (view in CHARTS or view == TEXT) and drawn:
        token = find_axis(names, TOKEN) if view == TEXT else None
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
            roles[axis] = "abs-max" if is_feature and names[axis] not in TOKEN else SLIDER
        roles[along] = COLUMNS
