"""What is taken from a tensor to judge its layer's health."""

import enum
from typing import Any, NamedTuple

from numpy.typing import NDArray

from actiscope.core.figures import Figures

Index = tuple[int, ...]


class Response(enum.Enum):
    RECTIFIER = enum.auto()  # ReLU and its smooth kin
    SIGMOID = enum.auto()
    TANH = enum.auto()


class Channels(NamedTuple):
    axis: int
    highs: NDArray[Any]
    lows: NDArray[Any]
    peak: Index | None  # of the largest magnitude; None where no channel stands out


class Signs(NamedTuple):
    """`figures` are of the whole tensor. The rest leave padding out."""

    shape: Index
    dtype: str
    figures: Figures
    channels: Channels | None
    sketch: NDArray[Any]  # some samples × the same few places in each; NaN for padding
    is_padded: bool = False


class Flaw(NamedTuple):
    """Of a tensor that is not all finite."""

    elements: int
    size: int
    dtype: str
    worst: str  # "NaN", "Inf" or "-Inf", which may be only a mask
    sample: int  # the first that has any
    first: Index | None  # not known on a GPU
