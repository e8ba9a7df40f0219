"""Several sinks for one pass."""

from collections.abc import Callable, Collection, Sequence
from time import perf_counter
from types import FrameType

from torch import Tensor

from actiscope.capture.attention import Scores
from actiscope.capture.sink import Sink, Tap


class SinkGroup(Sink):
    """Each is told everything, in their order. Among them, they want every module."""

    def __init__(self, sinks: Sequence[Sink], charge: Callable[[float], None] | None) -> None:
        """With no `charge` for all the time, the first pays for what it takes itself."""
        self._sinks, self._charge = sinks, charge
        self._first, self._others = sinks[0], sinks[1:]
        self.is_survey = self._first.is_survey
        for name in ("gradients", "attends", "inputs", "weights"):
            setattr(self, name, any(getattr(each, name) for each in sinks))

    def wants(self, tap: Tap, kind: str) -> bool:
        return self._first.wants(tap, kind) or any(each.wants(tap, kind) for each in self._others)

    def entered(self, call: str | None, args: tuple[object, ...], frame: FrameType | None) -> None:
        for sink in self._sinks:
            sink.entered(call, args, frame)

    def ran(self, tap: Tap) -> None:
        self._first.ran(tap)

    def did_not_run(self, tap: Tap, why_hidden: str | None) -> None:
        for sink in self._sinks:
            sink.did_not_run(tap, why_hidden)

    def take(self, taps: Sequence[Tap], kind: str, value: Tensor | str) -> None:
        start = perf_counter()
        self._first.take(taps, kind, value)
        if self._charge is None:
            self._first.charge(perf_counter() - start)
        for sink in self._others:
            sink.take(taps, kind, value)

    def attention(self, tap: Tap, scores: Scores | Tensor | str) -> None:
        self._first.attention(tap, scores)

    def end_forward(self, due: Collection[tuple[str, str]]) -> None:
        for sink in self._sinks:
            sink.end_forward(due)

    def begin_backward(self, scale: Tensor | None, *, is_penalty: bool) -> None:
        for sink in self._sinks:
            sink.begin_backward(scale, is_penalty=is_penalty)

    def end_backward(self, *, has_optimizer: bool) -> None:
        for sink in self._sinks:
            sink.end_backward(has_optimizer=has_optimizer)

    def will_update(self, parameters: Sequence[tuple[Tap, str, Tensor]]) -> None:
        for sink in self._sinks:
            sink.will_update(parameters)

    def updated(self) -> None:
        for sink in self._sinks:
            sink.updated()

    def flush(self) -> None:
        for sink in self._sinks:
            sink.flush()

    def charge(self, seconds: float) -> None:
        if self._charge is not None:
            self._charge(seconds)
