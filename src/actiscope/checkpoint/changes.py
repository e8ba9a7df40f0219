"""This module compares two checkpoints: it pairs their tensors, and measures each change.

A tensor is paired by its name, or by a name that a wrapper or a library is known to give it, or as
a last resort by having the very same values.
"""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from actiscope.checkpoint.limits import progress
from actiscope.checkpoint.model import Model
from actiscope.checkpoint.sections import OPTIMIZER
from actiscope.checkpoint.stored import Array, StoredTensor
from actiscope.core.form import Shape

# What is written in place of each, so that two names for one tensor become the same.
_SYNONYMS = {
    r"parametrizations\.(\w+)\.original0$": r"\1_g",  # weight norm
    r"parametrizations\.(\w+)\.original1$": r"\1_v",
    r"parametrizations\.(\w+)\.original$|(\w+)_orig$": r"\1\2",  # spectral norm, and pruning
    r"^base_model\.model\.|(?<=\.)base_layer\.|(?<=\.lora_[AB]\.)default\.": "",  # PEFT
    r"(?<=\.)gamma$": "weight",
    r"(?<=\.)beta$": "bias",
}
_MOST_WRAPPERS = 3
_LEAST_DISTINCTIVE = 16  # elements; fewer could be equal by chance


class NamedTensor(NamedTuple):
    """A named tensor is one tensor of a model."""

    model: Model
    name: str

    @property
    def stored(self) -> StoredTensor:
        return self.model.entries[self.name].stored


class TensorPair(NamedTuple):
    """A tensor pair is a tensor before and after. One that was added or removed has one side."""

    before: NamedTensor | None
    after: NamedTensor | None

    @property
    def stored(self) -> list[StoredTensor]:
        return [each.stored for each in self if each is not None]

    @property
    def is_counter(self) -> bool:
        """Whether this is one integer, such as `num_batches_tracked`, and so not a weight."""
        return "int" in (last := self.stored[-1]).dtype and last.size == 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    """Lists how one checkpoint's tensors differ from another's, by their later names.

    `changes` gives the relative change of each tensor that was compared. `unread` names those
    whose shapes match but whose values could not be read. `renamed` gives earlier names, and
    `left_out` says why a model or an optimizer was not compared.
    """

    added: list[str]
    removed: list[str]
    reshaped: dict[str, tuple[Shape, Shape]]
    retyped: dict[str, tuple[str, str]]
    renamed: dict[str, str]
    changes: dict[str, float]
    unread: list[str]
    left_out: dict[str, str]


def compare_models(
    before: Sequence[Model], after: Sequence[Model], *, only_main: bool
) -> tuple[Changes, dict[str, TensorPair]]:
    """Compares the first of each side's models, and the others that have the same name.

    A tensor of another model than the first is named as in "head/weight".
    """
    pairs, left_out = _paired(before[0], after[0]), {}
    old, new = ({each.name: each for each in side[1:]} for side in (before, after))
    for name, model in (old | new).items():
        if model.role == OPTIMIZER:
            left_out[name] = "an optimizer's state"
        elif name not in old or name not in new:
            left_out[name] = f"only in the {'first' if name in old else 'second'} checkpoint"
        elif only_main:
            left_out[name] = "only the chosen model is compared"
        else:
            pairs |= {f"{name}/{key}": each for key, each in _paired(old[name], model).items()}
    both = {name: (a, b) for name, (a, b) in pairs.items() if a and b}
    stored = {name: (a.stored, b.stored) for name, (a, b) in both.items()}
    alike = {name: (a, b) for name, (a, b) in stored.items() if a.shape == b.shape}
    read = {n: (a, b) for n, (a, b) in alike.items() if not (a.unreadable or b.unreadable)}
    changes = {}
    total = sum(a.size for a, _ in read.values())
    with progress(total=total, desc="Comparing", unit=" values", unit_scale=True) as bar:
        for name, (a, b) in read.items():
            changes[name] = _relative_change(a, b)
            bar.update(a.size)
    found = Changes(
        added=[name for name, each in pairs.items() if each.before is None],
        removed=[name for name, each in pairs.items() if each.after is None],
        reshaped={name: (a.shape, b.shape) for name, (a, b) in stored.items() if name not in alike},
        retyped={name: (a.dtype, b.dtype) for name, (a, b) in stored.items() if a.dtype != b.dtype},
        renamed={name: a.name for name, (a, b) in both.items() if a.name != b.name},
        changes=changes,
        unread=[name for name in alike if name not in read],
        left_out=left_out,
    )
    return found, pairs


def _paired(before: Model, after: Model) -> dict[str, TensorPair]:
    later = {name: name for name in before.entries if name in after.entries}
    old, new = (
        {name: each.stored for name, each in model.entries.items() if name not in later}
        for model in (before, after)
    )

    def match(old_key: Callable[[str], Hashable], new_key: Callable[[str], Hashable]) -> None:
        """Pairs the tensors that are left and that alone have their key. None is no key."""
        holders: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, (names, key) in enumerate(((old, old_key), (new, new_key))):
            for name in names if old and new else ():
                holders[key(name)][side].append(name)
        for value, (olds, news) in holders.items():
            if value is not None and len(olds) == len(news) == 1:
                later[olds[0]] = news[0]
                del old[olds[0]], new[news[0]]

    match(_usual_name, _usual_name)
    least = min(len(before.entries), len(after.entries)) / 2
    outer_old, outer_new = _wrapper_of(old, new, least), _wrapper_of(new, old, least)
    match(
        lambda name: _usual_name(name).removeprefix(outer_old),
        lambda name: _usual_name(name).removeprefix(outer_new),
    )
    shapes = {each.shape for each in old.values()} & {each.shape for each in new.values()}
    match(lambda name: _digest(old[name], shapes), lambda name: _digest(new[name], shapes))
    pairs = {
        later.get(name, name): TensorPair(
            NamedTensor(before, name), NamedTensor(after, later[name]) if name in later else None
        )
        for name in before.entries
    }
    return pairs | {name: TensorPair(None, NamedTensor(after, name)) for name in new}


def _usual_name(name: str) -> str:
    for pattern, replacement in _SYNONYMS.items():
        name = re.sub(pattern, replacement, name)
    return name


def _wrapper_of(
    outer: Mapping[str, StoredTensor], inner: Mapping[str, StoredTensor], least: float
) -> str:
    """Returns a prefix, such as "model.", that `least` of `inner`'s names have in `outer`."""
    names, votes = set(map(_usual_name, inner)), Counter[str]()
    for name in map(_usual_name, outer):
        words = name.split(".", _MOST_WRAPPERS)
        prefixes = (".".join(words[:count]) + "." for count in range(1, len(words)))
        votes.update(each for each in prefixes if name.removeprefix(each) in names)
    (best, count), (_, second) = [*votes.most_common(2), ("", 0), ("", 0)][:2]
    return best if count >= least and count > second else ""


def _digest(tensor: StoredTensor, shapes: set[Shape]) -> Hashable:
    """Returns a key for a tensor's values, or None if they are too plain to tell it by."""
    if tensor.shape not in shapes or tensor.explicit < _LEAST_DISTINCTIVE:
        return None
    digest, is_varied = hashlib.blake2b(), False
    for chunk in _wide(tensor):
        digest.update(chunk.tobytes())
        is_varied = is_varied or bool((chunk != chunk[0]).any())
    return (tensor.shape, digest.digest()) if is_varied else None


@np.errstate(all="ignore")
def _relative_change(before: StoredTensor, after: StoredTensor) -> float:
    """Returns ‖after − before‖ / ‖before‖, or NaN if their NaNs and Infs differ.

    A NaN or an Inf that is at the same position in both counts as unchanged.
    """
    moved = size = 0.0
    for old, new in zip(_wide(before), _wide(after), strict=True):
        squares = _squares(new - old)
        if not math.isfinite(squares):
            is_finite = np.isfinite(old) & np.isfinite(new)
            if not np.array_equal(old[~is_finite], new[~is_finite], equal_nan=True):
                return math.nan
            old, new = old[is_finite], new[is_finite]
            squares = _squares(new - old)
        moved, size = moved + squares, size + _squares(old)
    return math.sqrt(moved / size) if size else math.inf if moved else 0.0


def _wide(tensor: StoredTensor) -> Iterator[Array]:
    for chunk in tensor.chunks(in_order=True):
        yield chunk.astype(np.complex128 if chunk.dtype.kind == "c" else np.float64)


def _squares(values: Array) -> float:
    real = values.view(np.float64)
    return float(np.einsum("i,i", real, real))
