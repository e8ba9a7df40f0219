"""Every output of one call of a model, under the names that a scope gives them."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from actiscope.capture.budget import Budget
from actiscope.capture.catalogue import Catalogue
from actiscope.capture.courier import Courier
from actiscope.capture.sink import Sink, Tap
from actiscope.capture.tensors import readable
from actiscope.capture.torch_internals import undisturbed
from actiscope.capture.watcher import Watcher
from actiscope.core.moment import Moment
from actiscope.core.names import OUTPUT


def read_outputs(
    model: nn.Module, call: Callable[[], object], take: Callable[[str, Tensor], None]
) -> None:
    """`take` must copy what it keeps. Its first error is raised once the call is over."""
    reader, budget = _Reader(take), Budget(1.0, 1)
    courier = Courier(0, budget.meter, reader.failed, lambda _card: None)
    watcher = Watcher(Catalogue(model, None, None), budget, courier, reader, compiled=False)
    try:
        watcher.start()
        call()
    finally:
        watcher.close()
        courier.close(1.0)
    if reader.error is not None:
        raise reader.error


class _Reader(Sink):
    """The watcher's Listener, and its Sink."""

    def __init__(self, take: Callable[[str, Tensor], None]) -> None:
        self._take = take
        self.error: Exception | None = None

    def begin(self, moment: Moment, now: float, *, trains: bool) -> Sink:
        return self

    def wants(self, tap: Tap, kind: str) -> bool:
        return kind == OUTPUT

    def take(self, taps: Sequence[Tap], kind: str, value: Tensor | str) -> None:
        if kind == OUTPUT and not isinstance(value, str) and self.error is None:
            undisturbed(self._read, taps[0].name, value)

    def failed(self, error: Exception, what: str = "") -> None:
        self.error = self.error or error

    def _read(self, name: str, value: Tensor) -> None:
        if not isinstance(found := readable(value), str):
            self._take(name, found.tensor)

    def lull_until(self, moment: Moment, now: float) -> float:
        return now

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    modules_changed = output_changed = before_update = _ignore
