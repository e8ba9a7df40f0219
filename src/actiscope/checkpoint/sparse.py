"""Sparse tensors in each of torch's layouts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from actiscope.checkpoint.limits import CheckpointError
from actiscope.checkpoint.stored import Array, Stored, in_chunks

COO = "sparse_coo"


@dataclass(eq=False)
class Sparse(Stored):
    layout: str
    indices: tuple[Stored, ...]  # coordinates; or compressed indices, and plain ones
    values: Stored

    def __post_init__(self) -> None:
        super().__post_init__()
        self.nbytes = sum(each.nbytes for each in (*self.indices, self.values))
        self.note, self.unreadable = self.layout.replace("_", " "), self.values.unreadable

    @property
    def explicit(self) -> int:
        return min(self.values.explicit, self.size)

    def chunks(self, *, in_order: bool = False) -> Iterator[Array]:
        if in_order:
            return super().chunks()
        # Entries at one place add up, and those that are then spare count among the zeros.
        places, values = self._entries()
        sums = np.zeros(self.explicit, values.dtype)
        np.add.at(sums, np.unique(places, return_inverse=True)[1], values)
        return in_chunks(sums)

    def _read(self) -> Array:
        places, values = self._entries()
        dense = np.zeros(self.size, values.dtype)
        np.add.at(dense, places, values)
        return dense.reshape(self.shape)

    def _entries(self) -> tuple[Array, Array]:
        """Each stored element's position in the flat tensor, and its value."""
        values = self.values.whole()
        try:
            return self._places(values).reshape(values.size), values.reshape(-1)
        except (ValueError, TypeError, IndexError, ZeroDivisionError):
            raise CheckpointError("A sparse tensor's indices do not fit it.") from None

    def _places(self, values: Array) -> Array:
        indices = [each.whole().astype(np.int64) for each in self.indices]
        if not values.size:
            return np.zeros(0, np.int64)
        coordinates = list(indices[0]) if self.layout == COO else self._expanded(values, *indices)
        axes = len(coordinates)
        outer = np.ravel_multi_index(coordinates, self.shape[:axes]) if axes else 0
        inner = math.prod(self.shape[axes:])
        if np.size(outer) * inner != values.size:
            raise ValueError
        return np.asarray(np.reshape(outer, (-1, 1)) * inner + np.arange(inner))

    def _expanded(self, values: Array, compressed: Array, plain: Array) -> list[Array]:
        batch, lines = plain.shape[:-1], compressed.shape[-1] - 1
        lengths = np.diff(compressed).reshape(-1)
        if lengths.max() > plain.size or lengths.sum() != plain.size:
            raise ValueError
        number, line = np.divmod(np.repeat(np.arange(lengths.size), lengths), lines)
        rows, columns = (line, plain.reshape(-1))[:: 1 if self.layout.endswith("r") else -1]
        tall, wide = values.shape[plain.ndim :][:2] if "bs" in self.layout else (1, 1)
        down, across = np.indices((tall, wide))
        leading = np.unravel_index(number, batch) if batch else ()
        return [
            *(each[:, None, None] for each in leading),
            rows[:, None, None] * tall + down,
            columns[:, None, None] * wide + across,
        ]
