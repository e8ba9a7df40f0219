"""Which tensors share memory, what has been written to it, and how much of it is alive."""

import functools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actiscope.capture import torch_internals as internals
from actiscope.graph.flow import Value


class Geometry(NamedTuple):
    """Where a tensor lies in its storage, in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        reach = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.offset if 0 in self.shape else self.offset + reach + 1

    def within(self, flat: NDArray[Any], start: int) -> NDArray[Any]:
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.offset - start :], self.shape, strides)

    def meets(self, other: "Geometry") -> bool:
        if max(self.offset, other.offset) >= min(self.end, other.end):
            return False
        start = min(self.offset, other.offset)
        flags = np.zeros(max(self.end, other.end) - start, bool)
        other.within(flags, start)[...] = True
        return bool(self.within(flags, start).any())


def geometry_of(tensor: Tensor) -> Geometry:
    return Geometry(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def overwritten(geometries: Sequence[Geometry], *tensors: Tensor) -> Tensor:
    """The first, after each of the others has been written into the memory that they share."""
    start, end = min(g.offset for g in geometries), max(g.end for g in geometries)
    places = [torch.from_numpy(g.within(np.arange(end - start), start).copy()) for g in geometries]
    flat = tensors[0].new_zeros(end - start)
    for place, tensor in zip(places, tensors, strict=True):
        # Of an expanded tensor's copies, one is enough.
        once = tuple(slice(None if s else 1) for s in geometries[0].strides if tensor is tensors[0])
        flat = flat.index_put((place[once],), tensor[once])
    return flat[places[0]]


@dataclass(eq=False, slots=True)
class Store:
    """One storage."""

    nbytes: int
    is_outside: bool  # it was there before the pass
    writes: list[tuple[Geometry, Value]] = field(default_factory=list)
    seen_as: dict[Geometry, tuple[Value, int]] = field(default_factory=dict)
    copy: Tensor | None = None  # of all of it, since the last write
    watch: object = None


class Storages:
    def __init__(self) -> None:
        self._stores: dict[int, Store] = {}
        self.alive = 0  # bytes, of those that the pass made
        self.outside = 0

    def clear(self) -> None:
        for store in list(self._stores.values()):
            store.watch = None
        self._stores.clear()

    def of(self, tensor: Tensor, *, is_outside: bool = False) -> Store | None:
        """`is_outside` is for one that has not been seen before."""
        if not has_storage(tensor):
            return None
        storage = tensor.untyped_storage()
        if (store := self._stores.get(id(storage))) is None:
            nbytes = storage.nbytes()
            if is_outside and not isinstance(tensor, torch.nn.Parameter):
                nbytes = min(nbytes, tensor.nbytes)  # a batch may be a slice of the whole data set
            store = self._stores[id(storage)] = Store(nbytes, is_outside)
            store.watch = weakref.ref(storage, functools.partial(self._freed, id(storage)))
            if is_outside:
                self.outside += nbytes
            else:
                self.alive += nbytes
        return store

    def _freed(self, key: int, _reference: object) -> None:
        if (store := self._stores.pop(key, None)) is not None and not store.is_outside:
            self.alive -= store.nbytes


def has_storage(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (
        tensor.is_nested
        or internals.has_own_dispatch(tensor)
        or internals.is_transformed(tensor)
        or torch.nn.parameter.is_lazy(tensor)
    )
