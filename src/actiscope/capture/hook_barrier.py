"""The wall between our hooks and training: errors stop here, and the time is counted."""

import os
import weakref
from collections.abc import Callable
from threading import get_ident
from time import perf_counter
from typing import Any, Protocol

import torch

from actiscope.capture.budget import Budget
from actiscope.capture.torch_internals import never_compiled

_is_compiling = torch.compiler.is_compiling


class Payer(Protocol):
    def charge(self, seconds: float) -> None: ...


class HookBarrier:
    def __init__(self, budget: Budget, failed: Callable[[Exception], None]) -> None:
        self._budget, self._failed = budget, failed
        self.closed = False
        self._afterwards: dict[int, Callable[[], None]] = {}  # by thread
        _barriers.add(self)

    def afterwards(self, stop: Callable[[], None]) -> None:
        """A breakpoint: called when this thread's work returns, untimed, and free to raise."""
        self._afterwards[get_ident()] = stop

    @never_compiled
    def run(self, work: Callable[..., Payer | None], *args: Any) -> None:
        """`work` returns who is to be charged for its time, if anyone."""
        # Export and compiled autograd trace into hooks. Returning at once adds nothing to a graph.
        if _is_compiling() or self.closed:
            return
        start, payer = perf_counter(), None
        try:
            payer = work(*args)
        except Exception as error:
            self._failed(error)
            payer = self._budget  # or a survey that always fails would be free
        spent = perf_counter() - start
        self._budget.meter(spent)
        if payer is not None:
            payer.charge(spent)
        if self._afterwards and (stop := self._afterwards.pop(get_ident(), None)):
            stop()


def _close_all() -> None:
    for barrier in _barriers:
        barrier.closed = True


_barriers: weakref.WeakSet[HookBarrier] = weakref.WeakSet()
# A forked DataLoader worker inherits the hooks, and must not write to the shared ring.
os.register_at_fork(after_in_child=_close_all)
