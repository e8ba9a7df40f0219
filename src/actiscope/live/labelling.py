"""What is to be said of each kind of tensor in one pass."""

import functools
from collections.abc import Sequence
from types import FrameType

from torch import Tensor

from actiscope.capture.parcel import Parcel
from actiscope.capture.sink import Sink
from actiscope.capture.torch_internals import undisturbed
from actiscope.core.moment import Moment
from actiscope.core.names import GRAD, INPUT_GRAD, USUAL_KINDS, is_weight_gradient
from actiscope.core.sample import PENALTY
from actiscope.live.checks.padding import Padding
from actiscope.live.outlets import Outlets
from actiscope.live.reading import Label


class Labelling(Sink):
    def __init__(self, outlets: Outlets, moment: Moment) -> None:
        self._outlets, self._moment = outlets, moment
        self.padding, self._has_begun, self._is_penalty = Padding(), False, False
        self._labels = dict.fromkeys(USUAL_KINDS, self._batched())
        self._of_weights = Label(moment, batched=False)
        self._of_weight_gradients = self._summed()

    def entered(self, call: str | None, args: tuple[object, ...], frame: FrameType | None) -> None:
        if not self._has_begun:
            self._has_begun = True
            if (mask := self._outlets.masks.of_call(args, frame)) is not None:
                undisturbed(self.padding.read, mask, self._outlets.courier)

    def begin_backward(self, scale: Tensor | None, *, is_penalty: bool) -> None:
        self._is_penalty = is_penalty
        label = self._labels[GRAD] = self._labels[INPUT_GRAD] = self._batched()
        label.note = PENALTY if is_penalty else None
        if scale is not None:
            self._of_weight_gradients = self._summed()
            pack = functools.partial(_note_scale, (label, self._of_weight_gradients), scale)
            undisturbed(self._outlets.courier.send, scale, pack, None)

    def end_backward(self, *, has_optimizer: bool) -> None:
        """The weights' gradients that are read from here on have been unscaled."""
        self._of_weight_gradients, self._is_penalty = self._summed(), False

    def _label(self, kind: str) -> Label:
        if (label := self._labels.get(kind)) is not None:
            return label
        return self._of_weight_gradients if is_weight_gradient(kind) else self._of_weights

    def _batched(self) -> Label:
        return Label(self._moment, batched=True, padding=self.padding)

    def _summed(self) -> Label:
        """A weight's gradient is the sum over all of a step's turns."""
        return Label(self._moment._replace(turn=0), batched=False)


def _note_scale(labels: Sequence[Label], scale: Tensor, parcel: Parcel) -> None:
    """Dividing by it would hide the overflow and underflow that it is there to prevent."""
    value = parcel.telltale(scale)

    def note() -> None:
        text = f"times the loss scale of {value():g}" if value else "times the loss scale"
        for label in labels:
            label.note = "; ".join(filter(None, (label.note, text)))

    parcel.then(note)
