"""What one survey found, and what follows from each layer's signs."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.core.moment import Moment
from actiscope.core.scale import LEAST_MASK, MASK_GAP
from actiscope.core.signs import Response, Signs

Parameter = tuple[str, str]  # a tap, and its name there

# Why a trainable parameter has no gradient.
UNREACHED, UNCALLED, TURNED_OFF = "unreached", "uncalled", "turned off"

_LEAST_SAMPLES = 4
_FLAT_TAIL = 1e-3  # GELU is within this of zero below -3.5


@dataclass
class Layer:
    """Its figures may be NaN, so use it where NumPy's warnings are off."""

    name: str
    signs: Signs
    response: Response | None = None
    has_weights: bool = False
    is_followed_by_relu: bool = False  # by a function, which is no tap

    @functools.cached_property
    def rms(self) -> float:
        return math.hypot(self.signs.figures.mean, self.signs.figures.std)

    @functools.cached_property
    def ordered(self) -> NDArray[Any]:
        """The finite values of its sketch."""
        values = np.sort(self.signs.sketch, axis=None)
        is_finite = math.isfinite(values[0]) and math.isfinite(values[-1])
        return values if is_finite else values[np.isfinite(values)]

    @functools.cached_property
    def silent(self) -> NDArray[np.bool_] | None:
        """Which channels never fired in this batch; None if it is no rectifier."""
        if (channels := self.signs.channels) is None:
            return None
        if self.response is Response.RECTIFIER:
            return np.asarray((channels.highs <= 0) & (channels.lows >= -_FLAT_TAIL))
        return channels.highs <= 0 if self.is_followed_by_relu else None

    @functools.cached_property
    def silent_share(self) -> float:
        silent = self.silent
        return math.nan if silent is None else np.count_nonzero(silent) / silent.size

    @functools.cached_property
    def peak(self) -> float:
        """Its largest finite magnitude, but for padding and the filler of a mask."""
        figures, channels = self.signs.figures, self.signs.channels
        low, high = figures.min, figures.max
        if channels is not None and self.signs.is_padded and not (figures.nan or figures.inf):
            low, high = float(channels.lows.min()), float(channels.highs.max())
        return max(high, 0.0) if self.is_masked else max(high, -low)

    @property
    def is_masked(self) -> bool:
        """Such as attention scores, with the dtype's least value where a key is hidden."""
        figures = self.signs.figures
        is_far = figures.min <= -LEAST_MASK and figures.max < -figures.min / MASK_GAP
        return is_far and len(self.ordered) > 1 and not self._is_spread_below()

    def _is_spread_below(self) -> bool:
        least = self.signs.figures.min
        start, stop = self.ordered.searchsorted([0.9 * least, 0.05 * least])
        return bool(stop > start)


def variety(signs: Signs) -> float | None:
    """How far its samples lie apart, as a share of its size; None if there are too few to tell."""
    sketch = signs.sketch.astype(np.float64)
    if len(sketch) < _LEAST_SAMPLES or signs.figures.nan:
        return None
    sketch[~np.isfinite(sketch)] = np.nan
    spread = np.fmax.reduce(np.fmax.reduce(sketch) - np.fmin.reduce(sketch))
    size = np.fmax.reduce(np.abs(sketch), axis=None)
    return None if math.isnan(size) else float(spread / size) if size else 0.0


@dataclass(slots=True)
class Visit:
    moment: Moment
    trains: bool
    sample_axis: int = 0  # of its sequences
    input: Signs | None = None
    layers: list[Layer] = field(default_factory=list)  # in the order that they returned
    norms_in_eval: list[str] = field(default_factory=list)
    # Each of these is an RMS, and the gradients are unscaled.
    weights: dict[Parameter, float] = field(default_factory=dict)
    gradients: dict[str, float] = field(default_factory=dict)
    weight_gradients: dict[Parameter, float | str] = field(default_factory=dict)
    update_ratios: dict[Parameter, float] = field(default_factory=dict)
