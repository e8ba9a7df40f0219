"""A route, with the renderer process and the GPU ring that serve it."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from actiscope.render.jobs import Failure
from actiscope.ring.cuda import CardRing
from actiscope.ring.driver import Card
from actiscope.ring.slots import RingHandle
from actiscope.viewer.child import Child, ChildError

START_TIMEOUT = 60.0
_PARTING_TIMEOUT = 2.0


class Route(NamedTuple):
    name: str
    reason: str
    backend: str | None = None


class RendererProcess:
    def __init__(
        self,
        route: Route,
        host: RingHandle,
        ring: CardRing | None = None,
        cards: Sequence[Card] = (),
    ) -> None:
        """`cards` are the GPUs to draw on, if one can be chosen, and to weigh the process on."""
        self.route, self._host, self.ring, self._cards = route, host, ring, cards
        self._child: Child | None = None
        self._free_before = 0
        self._killed = False
        # Only an estimate: training may have taken or freed some at the same time.
        self.process_bytes: int | None = None

    @property
    def is_running(self) -> bool:
        return self._child is not None

    def start(self) -> None:
        """Raises ChildError, after which it may be tried again."""
        if self._child is not None:
            return
        ring, self._free_before = self.ring, self._free_bytes()
        descriptors = [self._host.descriptor, *([ring.handle.descriptor] if ring else [])]
        self._child = Child(descriptors)
        if self._killed:
            self.kill()
        uuids = tuple(card.uuid for card in self._cards)
        serve = ("serve", self._host, self.route.backend, uuids, ring and ring.card_handle)
        if isinstance(answer := self.ask(serve, START_TIMEOUT), Failure):
            self.dismiss()
            raise ChildError(f"could not start: {answer.message}")

    def ask(self, message: object, timeout: float) -> Any:
        self.start()
        assert self._child is not None
        try:
            return self._child.ask(message, timeout)
        except ChildError:
            self._child = None
            raise

    def weigh(self) -> None:
        """Call once the process has drawn something."""
        if self._cards and self.process_bytes is None:
            self.process_bytes = max(self._free_before - self._free_bytes(), 0)

    def kill(self) -> None:
        """Safe from any thread: whoever is waiting in `start` or `ask` gets a ChildError."""
        self._killed = True
        if (child := self._child) is not None:
            child.kill()

    def close(self) -> None:
        self.dismiss()
        if self.ring is not None:
            self.ring.close()

    def dismiss(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            # Under MPS, killing a process with work on the GPU can take the others down too.
            if self.ring is not None:
                with contextlib.suppress(ChildError):
                    child.ask(("let go",), _PARTING_TIMEOUT)
            child.close()

    def _free_bytes(self) -> int:
        return sum(card.free_bytes() for card in self._cards)
