"""`break_on` as a predicate, asked about every output of every pass."""

from collections.abc import Callable, Sequence

from torch import Tensor

from actiscope.capture.courier import Courier
from actiscope.capture.parcel import Parcel
from actiscope.capture.sink import Sink, Tap
from actiscope.capture.tensors import dtype_name, readable
from actiscope.capture.torch_internals import undisturbed
from actiscope.core.figures import Figures
from actiscope.core.moment import Moment
from actiscope.core.names import OUTPUT, in_phase
from actiscope.core.stats import Identity, Stats, stats_of
from actiscope.core.text import time_text
from actiscope.health.breaks import Halt

Predicate = Callable[[str, Stats], object]


class BreakPredicate:
    """It is met when it becomes true of a tap, so that resuming gets further than one pass."""

    def __init__(
        self,
        predicate: Predicate,
        courier: Courier,
        met: Callable[[Halt], None],
        failed: Callable[[Exception, str], None],
    ) -> None:
        self._predicate: Predicate | None = predicate
        self.courier, self._met, self._failed = courier, met, failed
        self._true_of: set[tuple[str, str, int]] = set()

    def sink(self, moment: Moment) -> Sink:
        return _Measuring(self, moment)

    def ask(self, tap: str, moment: Moment, identity: Identity, figures: Figures) -> None:
        if self._predicate is None:
            return
        try:
            is_true = bool(self._predicate(tap, stats_of(identity, figures)))
        except Exception as error:
            self._predicate = None
            self._failed(error, "break_on is off, since it raised")
            return
        key = (tap, moment.phase, moment.turn)
        if not is_true:
            self._true_of.discard(key)
        elif key not in self._true_of:
            self._true_of.add(key)
            when = in_phase(time_text(moment.time, stepped=moment.stepped), moment.phase)
            self._met(
                Halt(f"break_on is true of {tap}, at {when}.", moment.time, moment.phase, tap)
            )


class _Measuring(Sink):
    inputs = weights = False

    def __init__(self, predicate: BreakPredicate, moment: Moment) -> None:
        self._predicate, self._moment = predicate, moment

    def take(self, taps: Sequence[Tap], kind: str, value: Tensor | str) -> None:
        if kind == OUTPUT and not isinstance(value, str):
            undisturbed(self._measure, taps[0].name, value)

    def _measure(self, tap: str, value: Tensor) -> None:
        if isinstance(found := readable(value), str):
            return
        tensor, moment = found.tensor, self._moment
        about = (tuple(tensor.shape), dtype_name(value.dtype), str(tensor.device))
        identity = Identity(*about, moment.step, moment.pass_index, moment.phase, found.note)

        def pack(parcel: Parcel) -> None:
            figures = parcel.measure(tensor)
            parcel.then(lambda: self._predicate.ask(tap, moment, identity, figures()))

        self._predicate.courier.send(tensor, pack, None)
