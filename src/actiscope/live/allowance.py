"""Sharing out the memory for surveyed values."""

from collections.abc import Hashable, Iterable

# Shares are planned to fill only this much, so that a tap seen later still finds room.
_PLANNED = 0.8


class Allowance:
    """The bytes of one phase. Small tensors are kept whole; the large ones share what is left."""

    def __init__(self, total: int, expected: int) -> None:
        self._total = self._free = total
        self._held: dict[Hashable, int] = {}
        self._asked: dict[Hashable, int] = {}
        self._first_share = int(total * _PLANNED) // max(expected, 1)
        self._level, self._stale = total, False

    @property
    def nbytes(self) -> int:
        return self._total - self._free

    def plan(self) -> None:
        """Call before a survey."""
        if self._stale:
            self._stale = False
            self._level = water_level(list(self._asked.values()), int(self._total * _PLANNED))

    def limit(self, key: Hashable) -> int:
        # Never more than a part of what is free: the total holds whatever turns up.
        if key in self._held:
            return min(self._level, (self._free + self._held[key]) // 2)
        return min(self._level, self._first_share, self._free // 32)

    def first_claim(self, key: Hashable, parts: int) -> int:
        """For the few that come first: one of so many parts of what the plan leaves spare."""
        spare = min(self._free + self._held.get(key, 0), int(self._total * (1 - _PLANNED)))
        return max(spare // parts, self.limit(key))

    def record(self, key: Hashable, asked: int, held: int) -> None:
        self._free += self._held.get(key, 0) - held
        self._held[key] = held
        if self._asked.get(key) != asked:
            self._asked[key], self._stale = asked, True

    def forget(self, key: Hashable) -> None:
        self._free += self._held.pop(key, 0)
        self._asked.pop(key, None)
        self._stale = True


def water_level(sizes: Iterable[int], total: int) -> int:
    """The largest cap under which all the sizes fit in `total`."""
    ordered, left = sorted(sizes), total
    for position, size in enumerate(ordered):
        share = left // (len(ordered) - position)
        if size > share:
            return share
        left -= size
    return total
