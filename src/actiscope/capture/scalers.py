"""Whether a backward pass is of a scaled loss.

No hook can tell: a GradScaler that skips a step never calls its optimizer. So while anything is
watched, `GradScaler.scale` also notes that it was called.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler

from actiscope.capture.torch_internals import never_compiled, scale_of


class Scalings:
    """One thread's."""

    __slots__ = ("count", "scaler")

    def __init__(self) -> None:
        self.count = 0
        self.scaler: Callable[[], GradScaler | None] = lambda: None

    def scale_since(self, count: int) -> Tensor | None:
        scaler = self.scaler() if self.count > count else None
        return None if scaler is None else scale_of(scaler)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.scalings = Scalings()


_thread = _Thread()
_plain = GradScaler.scale
_listeners: set[object] = set()


def of_this_thread() -> Scalings:
    return _thread.scalings


@functools.wraps(_plain)
@never_compiled
def _scale(self: GradScaler, outputs: Any) -> Any:
    if not torch.compiler.is_compiling() and self.is_enabled():
        scalings = _thread.scalings
        scalings.scaler, scalings.count = weakref.ref(self), scalings.count + 1
    return _plain(self, outputs)


def listen(listener: object) -> None:
    _listeners.add(listener)
    if GradScaler.scale is _plain:  # or someone else has wrapped it
        GradScaler.scale = _scale  # type: ignore[method-assign]


def stop_listening(listener: object) -> None:
    _listeners.discard(listener)
    if not _listeners and vars(GradScaler)["scale"] is _scale:
        GradScaler.scale = _plain  # type: ignore[method-assign]
