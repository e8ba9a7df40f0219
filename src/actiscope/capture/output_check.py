"""Looking for NaN, Inf and sudden change in a model's output, between surveys."""

import math
from collections.abc import Callable
from time import perf_counter

from torch import Tensor

from actiscope.capture.courier import Courier
from actiscope.capture.finite import is_plain_float
from actiscope.capture.parcel import Parcel
from actiscope.capture.tensors import FLOATS, readable, tensors_in
from actiscope.capture.torch_internals import undisturbed
from actiscope.core.moment import Moment
from actiscope.core.names import MAX_TURNS, TRAIN

_INTERVAL, _LONGEST_INTERVAL = 0.1, 5.0
_JUMP = 3.0
_SHARE = 0.002  # of the time, at most: a large output is looked at less often


class OutputCheck:
    """It looks at each step's first passes. Others, of which there may be thousands, are timed."""

    def __init__(
        self, courier: Courier, found: Callable[[Moment, str], None], jumped: Callable[[str], None]
    ) -> None:
        """`found` is given "NaN" or "Inf" when that is new, and "" when it has gone."""
        self._courier, self._found, self._jumped = courier, found, jumped
        self._states: dict[tuple[str, str], str] = {}  # by entry and phase
        self._levels: dict[tuple[str, str], tuple[float, float]] = {}  # lately, and usually
        self._due: dict[str, float] = {}

    def look(self, moment: Moment, output: object) -> None:
        if moment.phase == TRAIN and moment.turn < MAX_TURNS - 1:
            undisturbed(self._send, moment, output)
            return
        now, entry = perf_counter(), moment.entry
        if now < self._due.get(entry, -math.inf):
            return
        is_first, self._due[entry] = entry not in self._due, now + _INTERVAL
        undisturbed(self._send, moment, output)
        if not is_first:  # which pays for loading code
            rest = (perf_counter() - now) * len(self._due) / _SHARE
            self._due[entry] = now + min(max(rest, _INTERVAL), _LONGEST_INTERVAL)

    def _send(self, moment: Moment, output: object) -> None:
        # The greatest value, since -Inf is how logits are masked.
        if is_plain_float(output) and self._courier.is_idle:
            assert isinstance(output, Tensor)
            self._note(moment, output.detach().max().item())
            return
        first = next((readable(tensor) for _, tensor in tensors_in(output)), "")
        if isinstance(first, str) or first.tensor.dtype not in FLOATS:
            return

        def pack(parcel: Parcel) -> None:
            if parcel.card is not None or first.tensor.is_cpu:  # any other would be waited for
                most = parcel.fetch(first.tensor.max())
                parcel.then(lambda: self._note(moment, most().item()))

        self._courier.send(first.tensor, pack, None)

    def _note(self, moment: Moment, most: float) -> None:
        state = "" if most < math.inf else "Inf" if most == math.inf else "NaN"
        if state != self._states.get(key := (moment.entry, moment.phase), ""):
            self._states[key] = state
            self._found(moment, state)
        if math.isfinite(size := abs(most)):
            lately, usually = self._levels.get(key, (size, size))
            lately, usually = lately + (size - lately) / 4, usually + (size - usually) / 64
            if not usually / _JUMP <= lately <= usually * _JUMP:
                usually = lately
                self._jumped(moment.phase)
            self._levels[key] = lately, usually
