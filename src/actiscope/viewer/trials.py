"""The self-tests, from the parent's side. Each runs in a process that may crash or hang."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from actiscope.core.sample import Place
from actiscope.render.jobs import Failure, Verdict
from actiscope.render.known_values import known_values
from actiscope.ring.card_array import ITEMSIZE, CardArray
from actiscope.ring.cuda import CardRing, mark_written
from actiscope.ring.driver import Card, CudaError
from actiscope.ring.host import HostRing
from actiscope.ring.slots import SLOTS
from actiscope.viewer.child import Child, ChildError
from actiscope.viewer.renderer_process import START_TIMEOUT, RendererProcess, Route

_BACKENDS = ("Metal",) if sys.platform == "darwin" else ("OpenGL", "Vulkan")
_PATTERN_TILE, _MOST_PATTERN_TILES = (30, 100), 100

# Re-running a cell need not wait for a driver again.
_verdicts: dict[tuple[tuple[bytes, ...], bool], Verdict] = {}


class RouteError(RuntimeError):
    """A route cannot work. The message says why."""


class Trials:
    """One thread runs them, and any other may `cancel`."""

    def __init__(self, host: HostRing) -> None:
        self._host = host
        self._running: Child | RendererProcess | None = None
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True
        if (running := self._running) is not None:
            running.kill()

    def gpu(self, cards: Sequence[Card], *, any_adapter: bool) -> RendererProcess:
        """`any_adapter` accepts one in software, or on a GPU that may not be among `cards`."""
        question = (tuple(card.uuid for card in cards), any_adapter)
        verdict = _verdicts.get(question) or self._first_backend(*question)
        if not self._cancelled:
            _verdicts[question] = verdict
        if verdict.backend is None:
            raise RouteError(verdict.reason)
        return RendererProcess(
            Route("gpu", verdict.reason, verdict.backend), self._host.handle, None, cards
        )

    def interop(self, cards: Sequence[Card]) -> RendererProcess:
        """The process that passes is kept, since a second would have to make its context again."""
        wanted = tuple(card.uuid for card in cards)
        uuid = self.ask_new_process(("which card", wanted), "the interop self-test")
        if (card := next((each for each in cards if each.uuid == uuid), None)) is None:
            names = " and ".join(map(str, cards))
            raise RouteError(f"OpenGL draws on another GPU than the model's, {names}")
        try:
            ring = CardRing(card, self._host.slot_bytes)
        except CudaError as error:
            raise RouteError(f"the ring could not be made: {error}") from None
        route = Route("interop", f"{card.name} ({card}) on OpenGL", "OpenGL")
        tested = RendererProcess(route, self._host.handle, ring, [card])
        try:
            self._send_patterns(tested, ring)
        except BaseException:
            tested.close()
            raise
        return tested

    def warm_up(self, chosen: RendererProcess) -> None:
        try:
            with self._minding(chosen):
                chosen.start()
        except (ChildError, CudaError, OSError) as error:
            raise RouteError(f"the {chosen.route.name} renderer {error}") from None

    def ask_new_process(self, message: object, what: str) -> Any:
        try:
            with contextlib.closing(Child()) as child, self._minding(child):
                answer = child.ask(message, START_TIMEOUT)
        except (ChildError, OSError) as error:
            raise RouteError(f"{what} {error}") from None
        if isinstance(answer, Failure):
            raise RouteError(answer.message)
        return answer

    @contextlib.contextmanager
    def _minding(self, running: Child | RendererProcess) -> Iterator[None]:
        self._running = running
        if self._cancelled:
            running.kill()
        try:
            yield
        finally:
            self._running = None

    def _first_backend(self, cards: tuple[bytes, ...], any_adapter: bool) -> Verdict:
        reasons = []
        for backend in _BACKENDS:
            try:
                test = ("test", backend, cards, any_adapter)
                verdict: Verdict = self.ask_new_process(test, f"the {backend} self-test")
            except RouteError as error:
                verdict = Verdict(None, str(error))
            if verdict.backend is not None:
                return verdict
            reasons.append(verdict.reason)
        return Verdict(None, "; ".join(reasons))

    def _send_patterns(self, tested: RendererProcess, ring: CardRing) -> None:
        """Through every slot, and then the first again: that catches values that never change."""
        try:
            with self._minding(tested):
                for seed in range(SLOTS + 1):
                    check = ("check", _write_pattern(ring, seed), seed)
                    if (failure := tested.ask(check, START_TIMEOUT)) is not None:
                        raise RouteError(f"the interop self-test failed: {failure.message}")
            tested.weigh()
        except CudaError as error:
            raise RouteError(f"the interop self-test failed: {error}") from None
        except (ChildError, OSError) as error:
            raise RouteError(f"the interop self-test {error}") from None


def _write_pattern(ring: CardRing, seed: int) -> Place:
    rows, columns = _PATTERN_TILE
    tiles = min(ring.slot_bytes // (rows * columns * ITEMSIZE), _MOST_PATTERN_TILES)
    values, lease, card = known_values(seed, (1, tiles, rows, columns)), ring.claim(), ring.card
    assert lease is not None
    block = lease.allocate(values.shape, values.dtype)
    assert isinstance(block.array, CardArray)
    assert block.place is not None
    source = values.ctypes.data, values.nbytes
    card.call("cuMemcpyHtoDAsync", block.array.pointer, *source, card.stream)
    mark_written(block.array, block.place, card.stream)
    return block.place
