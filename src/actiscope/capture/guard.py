"""The wall between our hooks and training: errors stop here, and the time is counted."""

import os
import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any, Protocol


class Payer(Protocol):
    def charge(self, seconds: float) -> None: ...


class Guard:
    def __init__(self, meter: Callable[[float], None], failed: Callable[[Exception], None]) -> None:
        self._meter, self._failed = meter, failed
        self.closed = False
        _guards.add(self)

    def run(self, work: Callable[..., None], payer: Payer | None, *args: Any) -> None:
        if self.closed:
            return
        start = perf_counter()
        try:
            work(*args)
        except Exception as error:
            self._failed(error)
        spent = perf_counter() - start
        self._meter(spent)
        if payer is not None:
            payer.charge(spent)


def _close_all() -> None:
    for guard in _guards:
        guard.closed = True


_guards: weakref.WeakSet[Guard] = weakref.WeakSet()
# A forked DataLoader worker inherits the hooks, and must not write to the shared ring.
os.register_at_fork(after_in_child=_close_all)
