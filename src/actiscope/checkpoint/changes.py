"""How one checkpoint's tensors differ from another's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from actiscope.checkpoint.model import Model
from actiscope.checkpoint.progress import progress
from actiscope.checkpoint.stored import Array, Shape, Stored


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    added: list[str]
    removed: list[str]
    reshaped: dict[str, tuple[Shape, Shape]]
    retyped: dict[str, tuple[str, str]]
    changes: dict[str, float]
    unread: list[str]


def changes_between(before: Model, after: Model) -> Changes:
    old, new = before.entries, after.entries
    pairs = {name: (old[name].stored, new[name].stored) for name in old if name in new}
    alike = {name: (a, b) for name, (a, b) in pairs.items() if a.shape == b.shape}
    read = {n: (a, b) for n, (a, b) in alike.items() if not (a.unreadable or b.unreadable)}
    changes = {}
    total = sum(a.size for a, _ in read.values())
    with progress(total=total, desc="Comparing", unit=" values", unit_scale=True) as bar:
        for name, (a, b) in read.items():
            changes[name] = _relative_change(a, b)
            bar.update(a.size)
    return Changes(
        added=[name for name in new if name not in old],
        removed=[name for name in old if name not in new],
        reshaped={name: (a.shape, b.shape) for name, (a, b) in pairs.items() if name not in alike},
        retyped={name: (a.dtype, b.dtype) for name, (a, b) in pairs.items() if a.dtype != b.dtype},
        changes=changes,
        unread=[name for name in alike if name not in read],
    )


@np.errstate(all="ignore")
def _relative_change(before: Stored, after: Stored) -> float:
    """‖after − before‖ / ‖before‖. A NaN or an Inf that is in both has not changed."""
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


def _wide(tensor: Stored) -> Iterator[Array]:
    for chunk in tensor.chunks(in_order=True):
        yield chunk.astype(np.complex128 if chunk.dtype.kind == "c" else np.float64)


def _squares(values: Array) -> float:
    real = values.view(np.float64)
    return float(np.einsum("i,i", real, real))
