"""The wall between our hooks and training: errors stop here, and the time is counted."""

import os
from collections.abc import Callable
from time import perf_counter
from typing import Any, Protocol


class Payer(Protocol):
    def charge(self, seconds: float) -> None: ...


class Guard:
    def __init__(self, meter: Callable[[float], None], failed: Callable[[Exception], None]) -> None:
        self._meter, self._failed = meter, failed
        self._process = os.getpid()
        self.closed = False

    def run(self, work: Callable[..., None], payer: Payer | None, *args: Any) -> None:
        # A forked DataLoader worker inherits the hooks, and must not write to the shared ring.
        if self.closed or os.getpid() != self._process:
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
