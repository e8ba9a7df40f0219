"""This module defines the rules' inputs: statistics of forward passes, backward passes and updates.

Every `rows` array has the layout that `core/rows.py` describes.
"""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.findings import Batch
from actiscope.core.names import WEIGHT, PassInfo
from actiscope.core.rows import Floats
from actiscope.core.scale import LEAST_MASK, MASK_GAP
from actiscope.core.stats import stats_of_row
from actiscope.run.taps import Activation, Tap

Index = tuple[int, ...]
Parameter = tuple[str, str]  # a tap, and the parameter's name there

# Why a trainable parameter has no gradient.
UNREACHED, UNCALLED = "unreached", "uncalled"
TURNED_OFF, CHECKPOINTED = "turned off", "checkpointed"
# The kinds of loss that are recognised in an autograd graph.
CROSS_ENTROPY, BINARY, SQUARED = "cross-entropy", "binary cross-entropy", "squared error"

_LEAST_SAMPLES = 4
_ROUNDING = 1e-5  # the most by which two reductions differ, relative to a tensor's RMS
_NONE: Mapping[Any, Any] = MappingProxyType({})


class Channels(NamedTuple):
    """The maximum and minimum of each channel of an output, not counting padding."""

    axis: int
    highs: NDArray[Any]
    lows: NDArray[Any]
    peak: Index | None  # of the largest magnitude; None where no channel stands out


class Details(NamedTuple):
    """The extra measurements that a sampled pass takes of an output, besides its row."""

    values: NDArray[Any]  # a few elements, the same in each of some samples; NaN for padding
    channels: Channels | None
    is_padded: bool = False


class Location(NamedTuple):
    """The position of a tensor's first NaN or Inf."""

    sample: int
    element: Index | None  # not known on a GPU


class FailureContext(NamedTuple):
    """Describes the inputs and weights of a layer whose output is not finite."""

    inputs_finite: bool | None = None  # None if they were not measured
    bad_weight: str | None = None  # the name of a parameter of the module that is not finite
    location: Location | None = None
    has_minus_inf: bool = False  # in its inputs


class ModalLayer(NamedTuple):
    """A modal layer is one that behaves differently in eval mode: a dropout or a batch norm."""

    tap: str
    is_norm: bool
    is_training: bool
    momentum: float | None = None
    dropped: float = 0.0  # a dropout's p
    has_bad_statistics: bool = False  # its running variance is not finite


class ForwardStats:
    """The measurements of one forward pass.

    `taps`, `shapes`, `dtypes` and `rows` have an item for each output, in the order in which the
    modules returned.
    """

    has_all_layers: bool = True  # or else only the model's own outputs
    is_judged: bool = True  # or else it is only checked for NaN and Inf
    is_in_train_mode: bool = True  # the `training` flag of the module that was called
    is_padded: bool = False
    sample_axis: int = 0  # the batch axis of its sequence tensors
    contexts: Mapping[int, FailureContext] = _NONE  # by position
    token_row: Floats | None = None  # of its first argument, if that has integers
    batch: Batch | None = None
    # The rest come only with a sampled pass.
    details: Mapping[int, Details] = _NONE  # by position
    input_values: NDArray[Any] | None = None
    followed_by: Mapping[str, Activation] = _NONE  # the activation function after each tap
    tokens_first: Collection[str] = ()  # the sequence layers with batch_first=False
    modal_layers: Sequence[ModalLayer] = ()

    def __init__(
        self,
        pass_info: PassInfo,
        trains: bool,
        taps: Sequence[Tap],
        shapes: Sequence[Index],
        dtypes: Sequence[str],
        rows: Floats,
        input_rows: Floats,
    ) -> None:
        """`input_rows` are of the model's floating-point arguments."""
        self.pass_info, self.trains, self.rows = pass_info, trains, rows
        self.input_rows = input_rows
        self.taps, self.shapes, self.dtypes = taps, shapes, dtypes

    @property
    def output_position(self) -> int:
        """The position of the model's first output. Later ones may be caches or constants."""
        own = (n for n, tap in enumerate(self.taps) if tap.name == self.pass_info.entry)
        return next(own, len(self.taps) - 1)

    @property
    def input_row(self) -> Floats | None:
        """The row of the model's first input, whether that has numbers or token ids."""
        return (
            self.input_rows[0]
            if self.token_row is None and len(self.input_rows)
            else self.token_row
        )

    def weighted_layers(self) -> list[int]:
        """Return the positions of the outputs of the layers that have a weight."""
        return [n for n, tap in enumerate(self.taps) if WEIGHT in tap.parameters]

    def layer(self, position: int) -> "LayerStats":
        tap, shape, dtype = self.taps[position], self.shapes[position], self.dtypes[position]
        return LayerStats(tap, shape, dtype, self.rows[position], self.details.get(position))


class LayerStats:
    """The measurements of one output in one pass. They may be NaN, so turn NumPy's warnings off."""

    def __init__(self, tap: Tap, shape: Index, dtype: str, row: Floats, details: Details | None):
        self.tap, self.name, self.shape, self.dtype = tap, tap.name, shape, dtype
        self.figures, self.details = stats_of_row(row), details
        self.channels = details.channels if details else None
        self.rms = math.hypot(self.figures.mean, self.figures.std)

    @functools.cached_property
    def ordered(self) -> NDArray[Any]:
        """The finite values among those sampled from the output, sorted."""
        values = np.sort(self.details.values, axis=None) if self.details else np.zeros(0)
        return values[np.isfinite(values)]

    @property
    def peak(self) -> float:
        """The largest finite magnitude, not counting padding or a mask's fill value."""
        figures, channels = self.figures, self.channels
        low, high = figures.min, figures.max
        is_padded = self.details is not None and self.details.is_padded
        if channels and is_padded and not (figures.nan or figures.inf):
            low, high = float(channels.lows.min()), float(channels.highs.max())
        return max(high, 0.0) if self.is_masked else max(high, -low)

    @property
    def is_masked(self) -> bool:
        """Whether the output looks like attention scores, with a very low value for masked keys."""
        least = self.figures.min
        if not (least <= -LEAST_MASK and self.figures.max < -least / MASK_GAP):
            return False
        start, stop = self.ordered.searchsorted([0.9 * least, 0.05 * least])
        return bool(start == stop and math.prod(self.shape) > 1)


class GradientUser(NamedTuple):
    """A layer that a gradient belongs to, as that of its output or of its input."""

    tap: str
    call: str
    kind: str


@dataclass(slots=True)
class OutputGradients:
    """The gradients of one pass's outputs and inputs, in the order that backward made them."""

    pass_info: PassInfo
    users: Sequence[Sequence[GradientUser]]
    dtypes: Sequence[str]
    rows: Floats
    locations: Mapping[int, Location]
    scale: float | None  # of a GradScaler; the rows are still multiplied by it
    has_all_layers: bool
    is_judged: bool
    batch: Batch | None


class ParameterStats:
    """The statistics of the parameters that one pass used, or of their gradients."""

    absent: Mapping[Parameter, str] = _NONE  # why these have no gradient
    scale: float | None = None
    is_judged: bool = True
    is_sampled: bool = False
    # For weights, identifies the code that computed the rows, which changes once a kernel is ready.
    reduction: object = None

    def __init__(
        self,
        pass_info: PassInfo,
        parameters: Sequence[Parameter],
        rows: Floats,
        batch: Batch | None,
    ) -> None:
        """On a GPU, `rows` may have only each tensor's RMS and whether it is finite."""
        self.pass_info, self.parameters, self.rows, self.batch = pass_info, parameters, rows, batch


class WeightChanges:
    """Remembers the RMS that each parameter first had, and which have changed since."""

    def __init__(self) -> None:
        self.first_sizes: dict[Parameter, float] = {}
        self.changed: set[Parameter] = set()
        self._last: dict[Parameter, tuple[float, object]] = {}  # an RMS, and its reduction

    def add(self, sizes: Mapping[Parameter, float], reduction: object) -> None:
        """Take in the RMS of each parameter, which is Inf for one that has NaN or Inf.

        `reduction` is as in `ParameterStats`. Two reductions round the same values differently.
        """
        for parameter, size in sizes.items():
            self.first_sizes.setdefault(parameter, size)
            last, last_reduction = self._last.get(parameter, (size, reduction))
            self._last[parameter] = size, reduction
            if not math.isclose(size, last, rel_tol=_ROUNDING * (reduction != last_reduction)):
                self.changed.add(parameter)


class ParameterOrder:
    """Groups parameters by layer, in the order in which a pass ran those layers."""

    def __init__(self, parameters: Sequence[Parameter], taps: Sequence[Tap]) -> None:
        self.parameters, self.taps = parameters, taps
        self._ranks = {tap.origin: rank for rank, tap in reversed(list(enumerate(taps)))}
        positions = sorted(range(len(parameters)), key=lambda each: self._rank(parameters[each]))
        names = [parameters[each][0] for each in positions]
        self.positions = np.array(positions, np.intp)
        self.first_layer = [
            each for each, name in zip(positions, names, strict=True) if name == names[0]
        ]
        self.starts = np.flatnonzero([not n or names[n - 1] != e for n, e in enumerate(names)])

    def sorted(self, parameters: Sequence[Parameter]) -> list[Parameter]:
        """Put any parameters in this order. Those of layers that did not run come last."""
        return sorted(parameters, key=self._rank)

    def has_run(self, tap: str) -> bool:
        return tap in self._ranks

    def between(self, first: str, last: str | None) -> list[str]:
        """Return the taps that returned after one layer and before another, or the end."""
        stop = len(self.taps) if last is None else self._ranks[last]
        return [tap.name for tap in self.taps[self._ranks[first] + 1 : stop]]

    def strongest_of(self, layer: int, sizes: Floats) -> Parameter:
        """Return the parameter with the largest of `sizes` in the layer at this position."""
        own = self.positions[self.starts[layer] : [*self.starts, None][layer + 1]]
        return self.parameters[int(own[sizes[own].argmax()])]

    def _rank(self, parameter: Parameter) -> int:
        return self._ranks.get(parameter[0], len(self.taps))


class LossInput(NamedTuple):
    """Says what made the tensor that a loss function was given, where that does not suit it."""

    function: str  # the loss function, such as "cross_entropy"
    maker: str  # such as "softmax"; a key of `diagnose/loss_graph.py`'s table
    tap: str | None = None  # whose output it is, if that is known


class Broadcast(NamedTuple):
    """Gives the shapes of an operation in a loss that compares every sample with every other."""

    operand: Index
    result: Index
    is_product: bool  # of the operand and a constant, which may be a mask of pairs


class LossGraph(NamedTuple):
    """Describes a loss, as far as the last few nodes of its autograd graph tell."""

    kind: str | None = None  # if the loss is one recognised function, times a number
    classes: int = 0
    predictions: int = 0  # how many it is the mean or the sum of
    is_mean: bool = False  # a mean that was not multiplied afterwards, though perhaps divided
    is_negated: bool = False
    inputs: Sequence[LossInput] = ()
    broadcast: Broadcast | None = None


class Loss(NamedTuple):
    """A loss is the value that one backward pass started from, with what is known of that call."""

    pass_info: PassInfo
    value: float  # unscaled
    scale: float | None
    entries: Collection[str]  # the called modules that it is known to have reached
    updates: int  # how many updates any optimizer has made on its thread so far
    cleared: Collection[str]  # the modules whose gradients from earlier losses had been cleared
    kept: Mapping[str, Parameter] = _NONE  # for the others, one that was seen to have a gradient
    idle_updates: int = 0  # of `updates`, those by other models' optimizers that had no gradients
    input_needs_gradient: bool = False  # as in an adversarial attack
    graph: LossGraph | None = None  # read only for a sampled pass


class ParameterUpdate(NamedTuple):
    """Describes what one update did to one parameter, and the optimizer's settings for it."""

    size: float  # its RMS beforehand
    ratio: float  # ‖Δw‖ / ‖w‖; NaN if it was zero
    unchanged: float  # the share of its values that stayed as they were; NaN if not counted
    dtype: str
    is_matrix: bool
    lr: float  # NaN if it is a tensor
    weight_decay: float
    eps: float | None  # None unless the optimizer divides by the gradient's size, as Adam does
    is_decay_decoupled: bool
    has_bad_state: bool  # its running squared gradient is not finite


class SampledUpdate(NamedTuple):
    """Describes one update at a sampled step, parameter by parameter."""

    pass_info: PassInfo
    parameters: Mapping[Parameter, ParameterUpdate]
    held: Collection[Parameter]  # all of the model's parameters that the optimizer has
    optimizer: str  # the name of its class
    is_stock: bool  # it is one of torch.optim's own, which keep no extra digits of a weight
    has_trainable: bool  # any parameter of the model or of the optimizer needs a gradient
    foreign: int  # how many of its parameters are in no watched model and have no gradient

    def with_rate(self, lr: float) -> "SampledUpdate":
        """Return it with `lr` in place of any rate that is a tensor, and so was not read."""
        found = {
            p: e._replace(lr=lr) if math.isnan(e.lr) else e for p, e in self.parameters.items()
        }
        return self._replace(parameters=found)

    def ratios_of_matrices(self) -> list[float]:
        """Return the update ratios of the weight matrices, sorted, where those are known."""
        ratios = (each.ratio for each in self.parameters.values() if each.is_matrix)
        return sorted(each for each in ratios if not math.isnan(each))

    @property
    def lr(self) -> float:
        return max((each.lr for each in self.parameters.values()), default=math.nan)


def variety(values: NDArray[Any]) -> float | None:
    """Return how much samples differ, relative to their magnitude; None if there are too few."""
    if len(values) < _LEAST_SAMPLES:
        return None
    values = values.astype(np.float64)
    values[~np.isfinite(values)] = np.nan
    spread = np.fmax.reduce(np.fmax.reduce(values) - np.fmin.reduce(values))
    size = np.fmax.reduce(np.abs(values), axis=None)
    return None if math.isnan(size) else float(spread / size) if size else 0.0
