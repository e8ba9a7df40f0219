"""A state dict, grouped by what its names look like once their numbers are blurred.

A pattern is the end of a name without its `.weight`, with `#` for any number: `layers.#.mlp.fc1`.
"""

import functools
import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

Shape = tuple[int, ...]

_NUMBER = re.compile(r"[0-9]+")
# What stands for a weight under weight norm, spectral norm and in BERT's first files.
_WEIGHTS = (".weight", ".weight_v", ".weight_orig", ".parametrizations.weight.original1")
_OLD_NORMS = {"LayerNorm.gamma": "LayerNorm", "LayerNorm.beta": "LayerNorm.bias"}
# The shape of a packed weight says nothing of its layer's.
_PACKED = (".qweight", ".weight_packed")
# PEFT moves a layer that it adapts or retrains into a module of its own.
_WRAPPER = re.compile(r"\.(?:base_layer|original_module|modules_to_save\.default)(?=\.[a-z])")
# These go with a weight, whatever the architecture: statistics, caches, scales and adapters.
_COMPANION = re.compile(
    r"\.(?:running_mean|running_var|num_batches_tracked|weight_[a-z_]{1,12}|parametrizations"
    r"|inv_freq|position_ids|masked_bias|scales|qzeros|g_idx|SCB|input_scale|_extra_state"
    r"|total_ops|total_params|lora_[A-Za-z_]{1,20})(?:\.|$)|\.weight\."
)


class Weight(NamedTuple):
    key: str  # as in the file
    name: str  # without `.weight`, and after a dot, so that every word follows one
    shape: Shape


def blurred(name: str) -> str:
    return _NUMBER.sub("#", name)


def last_word(name: str) -> str:
    return name.rpartition(".")[2]


def size_of(weights: list[Weight]) -> int:
    return sum(math.prod(each.shape) for each in weights)


class Names:
    """`kinds` holds the weights by blurred name, in the order of the file."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.kinds: dict[str, list[Weight]] = {}
        for key, shape in shapes.items():
            module = key.removesuffix(".running_mean")
            if module != key and f"{module}.weight" not in shapes:  # a norm that learns nothing
                weight: Weight | None = Weight(key, f".{module}", tuple(shape))
            else:
                weight = _as_weight(key, () if f"{key}.absmax" in shapes else tuple(shape))
            if weight:
                self.kinds.setdefault(blurred(weight.name), []).append(weight)
        self._by_last_word: dict[str, list[str]] = {}
        for kind in self.kinds:
            self._by_last_word.setdefault(last_word(kind), []).append(kind)
        self._prefixes: dict[str, str | None] = {}

    def prefix_of(self, pattern: str) -> str | None:
        """The shortest blurred text that comes before `pattern` in a name, with its dots."""
        ending = f".{blurred(pattern)}"
        if ending not in self._prefixes:
            kind = min(self._ending_in(ending), key=len, default=None)
            self._prefixes[ending] = kind and kind[: len(kind) - len(ending) + 1]
        return self._prefixes[ending]

    def at(self, prefix: str, pattern: str) -> Weight | None:
        """The first weight that `prefix` and `pattern` name in full."""
        return next(self._numbered_as(pattern, prefix + blurred(pattern)), None)

    def find(self, pattern: str, prefix: str = ".") -> Iterator[Weight]:
        """The weights under `prefix` whose names end in `pattern`."""
        for kind in self._ending_in(f".{blurred(pattern)}"):
            if kind.startswith(prefix):
                yield from self._numbered_as(pattern, kind)

    def blocks(self, prefix: str, pattern: str) -> set[tuple[str, ...]]:
        """The numbers that the `#`s of `pattern` take, in the names that begin with it."""
        start = f"{prefix}{blurred(pattern)}."
        skipped, taken = prefix.count("#"), blurred(pattern).count("#")
        return {
            tuple(_NUMBER.findall(each.name)[skipped : skipped + taken])
            for kind, weights in self.kinds.items()
            if f"{kind}.".startswith(start)
            for each in weights
        }

    def _ending_in(self, ending: str) -> Iterator[str]:
        kinds = self._by_last_word.get(last_word(ending), ())
        return (kind for kind in kinds if kind.endswith(ending))

    def _numbered_as(self, pattern: str, kind: str) -> Iterator[Weight]:
        """Blurring made `fc1` and `fc2` one kind; a number in a pattern tells them apart."""
        wanted = _numbers_in(pattern)
        for weight in self.kinds.get(kind, ()):
            numbers = _NUMBER.findall(weight.name)[::-1] if wanted else []
            if all(numbers[place : place + 1] == [number] for place, number in wanted):
                yield weight


@functools.cache
def _numbers_in(pattern: str) -> list[tuple[int, str]]:
    """Each number that is spelt out, with its place counted from the end."""
    found = re.findall(r"[0-9]+|#", pattern)[::-1]
    return [(place, number) for place, number in enumerate(found) if number != "#"]


def _as_weight(key: str, shape: Shape) -> Weight | None:
    name = _WRAPPER.sub("", f".{key}")
    for ending in _WEIGHTS + _PACKED:
        if name.endswith(ending):
            name, shape = name.removesuffix(ending), () if ending in _PACKED else shape
            break
    for old, new in _OLD_NORMS.items():
        if name.endswith(old):
            name = name.removesuffix(old) + new
    return None if _COMPANION.search(name) else Weight(key, name or ".weight", shape)
