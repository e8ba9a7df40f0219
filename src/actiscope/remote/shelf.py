"""The pictures that have come, in bounded memory."""

import itertools

from actiscope.record.gallery import Gallery
from actiscope.record.parts import Picture

_MOST_BYTES = 128 * 10**6
_MOST_EARLIER = 256  # pictures that are not the last to have come of their tensor


class Shelf:
    """The oldest go first, and the last of a tensor only when there is nothing else."""

    def __init__(self) -> None:
        self._arrays: dict[int, bytes] = {}
        self._last: dict[object, int] = {}
        self._earlier: dict[int, None] = {}
        self._numbers, self.nbytes = itertools.count(), 0
        self.gallery = Gallery(self._arrays.get)

    def close(self) -> None:
        self._arrays.clear()
        self.nbytes = 0

    def add(self, picture: Picture, arrays: bytes) -> None:
        number = next(self._numbers)
        self._arrays[number], self.nbytes = arrays, self.nbytes + len(arrays)
        self.gallery.add(number, picture)
        key = (*((each.tap, each.kind) for each in picture.places[:1]), picture.phase, picture.turn)
        if (before := self._last.pop(key, None)) is not None:
            self._earlier[before] = None
        self._last[key] = number
        while len(self._earlier) > _MOST_EARLIER or (self.nbytes > _MOST_BYTES and self._last):
            if self._earlier:
                del self._earlier[gone := next(iter(self._earlier))]
            else:
                gone = self._last.pop(next(iter(self._last)))
            self.gallery.remove(gone)
            self.nbytes -= len(self._arrays.pop(gone))
