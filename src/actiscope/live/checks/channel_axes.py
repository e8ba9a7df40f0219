"""Which axis of each output in a pass is its channels."""

from actiscope.capture.catalogue import Node
from actiscope.capture.families import Family
from actiscope.capture.sink import Tap

_FIRST = (Family.CONVOLUTION, Family.TRANSPOSED, Family.CHANNELS_FIRST)

Shape = tuple[int, ...]


class ChannelAxes:
    """An activation has those of the layer before it."""

    def __init__(self) -> None:
        self._by_shape: dict[Shape, int] = {}
        self._is_first = False  # in the last layer that said

    def of(self, node: Node | None, tap: Tap, shape: Shape) -> int | None:
        if len(shape) < 2:
            return None
        if node is not None and node.family != Family.OTHER and tap.name == tap.call:
            self._is_first = node.family in _FIRST
            self._by_shape[shape] = 1 if self._is_first else len(shape) - 1
        return self._by_shape.get(shape, 1 if self._is_first else len(shape) - 1)
