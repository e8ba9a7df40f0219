"""Putting kept values where the renderer can read them."""

from collections.abc import Iterable

import numpy as np

from actiscope.core.sample import Block, Kept
from actiscope.ring.rings import Rings
from actiscope.ring.slots import Lease, aligned
from actiscope.viewer.renderer import RenderError


class Stage:
    """Values that change together are copied together, so that they pin few slots."""

    def __init__(self, rings: Rings) -> None:
        self._rings = rings
        self._copies: dict[Kept, Kept] = {}

    def set(self, needed: Iterable[Kept | None]) -> None:
        away = [k for k in dict.fromkeys(needed) if k and not self._rings.hold(k.values.place)]
        if all(kept in self._copies for kept in away):
            self._copies = {kept: self._copies[kept] for kept in away}
            return
        self._copies, lease = {}, None
        for kept in away:
            blocks = filter(None, (kept.values, kept.sketch))
            size = sum(aligned(block.array.nbytes) for block in blocks)
            if lease is None or lease.room < size:
                lease = self._rings.host.claim()
            if lease is None or lease.room < size:
                raise RenderError("There is no room to show so much at once. Raise memory=.")
            sketch = kept.sketch and _copy(kept.sketch, lease)
            self._copies[kept] = Kept(kept.cut, _copy(kept.values, lease), sketch, kept.plan)

    def get(self, kept: Kept) -> Kept:
        return self._copies.get(kept, kept)


def _copy(block: Block, lease: Lease) -> Block:
    values = np.asarray(block.array)
    copy = lease.allocate(values.shape, values.dtype)
    np.copyto(np.asarray(copy.array), values)
    return copy
