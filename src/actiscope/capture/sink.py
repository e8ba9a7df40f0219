"""Where the tensors of a sampled pass go, and the names that they go by."""

from collections.abc import Collection, Sequence
from types import FrameType
from typing import NamedTuple

from torch import Tensor

from actiscope.capture.attention import Scores
from actiscope.core.source import Preset


class Tap(NamedTuple):
    name: str
    origin: str  # the module or mark, under whose name its parameters are found
    call: str  # the call, under whose name its input is found
    parameters: tuple[str, ...] = ()
    preset: Preset | None = None


class Sink:
    """Takes the tensors of one pass. It must copy what it keeps. This one wants nothing."""

    origins: Collection[str] | None = None  # the only modules and marks that it wants; None for all
    # Whether it could want any of these.
    gradients = attends = False
    is_survey = False
    wants_only_flaws = False  # so it need not hear of a tensor that is known to be finite
    inputs = weights = True

    def wants(self, tap: Tap, kind: str) -> bool:
        return False

    def entered(self, call: str | None, args: tuple[object, ...], frame: FrameType | None) -> None:
        """First for the pass's own call. `frame` is None inside a compiled graph."""

    def ran(self, tap: Tap) -> None:
        pass

    def did_not_run(self, tap: Tap, why_hidden: str | None) -> None:
        """With a reason, it may well have run, but where no hook does."""

    def take(self, taps: Sequence[Tap], kind: str, value: Tensor | str) -> None:
        """A string is the reason there is no tensor. What it does not want, it ignores."""

    def attention(self, tap: Tap, scores: Scores | Tensor | str) -> None:
        """What its weights can be worked out from; or they themselves; or why neither."""

    def end_forward(self, due: Collection[tuple[str, str]]) -> None:
        """With the name and kind of each gradient that may yet come."""

    def begin_backward(self, scale: Tensor | None, *, is_penalty: bool) -> None:
        """`scale` is what a GradScaler has multiplied the loss by."""

    def end_backward(self, *, has_optimizer: bool) -> None:
        pass

    def will_update(self, parameters: Sequence[tuple[Tap, str, Tensor]]) -> None:
        """Their optimizer is about to change them."""

    def updated(self) -> None:
        pass

    def flush(self) -> None:
        """A backward pass or an update has brought all the gradients that it will."""

    def charge(self, seconds: float) -> None:
        pass
