"""einops patterns. einops parses, checks and applies them; nothing is ever evaluated."""

import functools
import math
import re
from dataclasses import dataclass
from typing import Any

import einops
import numpy as np
from einops.parsing import ParsedExpression

_LONGEST = 500
_SIZE = re.compile(r"\s*(\w+)\s*=\s*([0-9]{1,12})\s*")
_ELLIPSIS = "…"  # as einops writes it
_MOST_LEADING = 8  # a class token, and perhaps a distillation token or registers

Groups = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Pattern:
    """One that fits a certain shape."""

    text: str
    sizes: tuple[tuple[str, int], ...]
    skipped: tuple[int, ...]  # from the start of each axis of the source
    left: Groups
    right: Groups
    lengths: tuple[tuple[str, int], ...]  # of every axis in them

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
        """To an array or a tensor. If `leaves_first_axis`, that may be cut short."""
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
    """As it is typed in the widget."""
    return ", ".join([pattern, *(f"{name}={size}" for name, size in sizes.items())])


def parse(typed: str) -> tuple[str, dict[str, int], Groups, Groups]:
    """Of "b (h w) c -> b c h w, h=14", with or without quotes. Raises ValueError."""
    if len(typed) > _LONGEST:
        raise ValueError(f"A pattern has at most {_LONGEST} characters.")
    text, *rest = typed.replace('"', " ").replace("'", " ").split(",")
    sizes = {}
    for part in filter(str.strip, rest):
        if (match := _SIZE.fullmatch(part)) is None or not int(match[2]):
            raise ValueError(f"After the pattern come sizes such as h=14, not {part.strip()!r}.")
        sizes[match[1]] = int(match[2])
    if len(sides := text.split("->")) != 2:
        raise ValueError("A pattern has two sides, as in: b (h w) c -> b c h w, h=14")
    try:
        left, right = (_groups(ParsedExpression(side)) for side in sides)
    except einops.EinopsError as error:
        raise ValueError(_tidied(error)) from None
    return text.strip(), sizes, left, right


def check(typed: str, shape: tuple[int, ...] | None) -> None:
    """As far as it can be: with no shape yet, only its syntax. Raises ValueError."""
    if shape is None:
        parse(typed)
    else:
        fit(typed, shape)


def fit(typed: str, shape: tuple[int, ...]) -> Pattern:
    """Raises ValueError, with einops' message."""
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
    left, right = _spelt_out(left, dots), _spelt_out(right, dots)
    names = [name for group in left for name in group]
    apart = f"{' '.join('(' + ' '.join(group) + ')' for group in left)} -> {' '.join(names)}"
    lengths = tuple(zip(names, _rearranged(shape, apart, sizes), strict=True))
    return Pattern(text, tuple(sizes.items()), skipped, left, right, lengths)


def _groups(side: ParsedExpression) -> Groups:
    """A bare ellipsis, which stands for several axes, is told apart by an empty name."""
    return tuple(("", g) if isinstance(g, str) else tuple(map(str, g)) for g in side.composition)


def _spelt_out(groups: Groups, dots: tuple[str, ...]) -> Groups:
    spelt: list[tuple[str, ...]] = []
    for group in groups:
        if group == ("", _ELLIPSIS):
            spelt += [(name,) for name in dots]
        else:
            spelt.append(
                tuple(n for name in group for n in (dots if name == _ELLIPSIS else [name]))
            )
    return tuple(spelt)


def _leading(group: tuple[str, ...], length: int, sizes: dict[str, int]) -> int:
    """How many tokens come before a vision transformer's grid of patches: 1 of 197, for h=14."""
    given = [sizes[name] for name in group if name in sizes]
    if len(group) != 2 or not given or (len(given) == 1 and length % given[0] == 0):
        return 0
    extra = length - given[0] * given[-1]
    return extra if 0 < extra <= _MOST_LEADING else 0


def _rearranged(shape: tuple[int, ...], text: str, sizes: dict[str, int]) -> tuple[int, ...]:
    try:
        return einops.rearrange(np.broadcast_to(np.False_, shape), text, **sizes).shape
    except (einops.EinopsError, TypeError) as error:
        raise ValueError(_tidied(error)) from None


def _tidied(error: Exception) -> str:
    return " ".join(str(error).split())
