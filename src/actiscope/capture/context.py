"""This module defines the state that the parts of capture share.

`CaptureContext` is per scope, `TrainingThread` per thread, `BackwardCall` per call of `backward()`,
and `PassState` per forward pass.
"""

import weakref
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from actiscope.capture.analysis import AnalysisThread, Measurement
from actiscope.capture.hooks import ErrorBoundary
from actiscope.capture.loss_rows import GradientMark, LossRows
from actiscope.capture.modules import ModuleIndex, ModuleNode
from actiscope.capture.padding import PaddingMasks
from actiscope.capture.schedule import FrameClock
from actiscope.capture.signal_sources import SignalSources
from actiscope.core.findings import Batch
from actiscope.core.names import PassInfo
from actiscope.core.source import Vocabulary
from actiscope.core.stats import Stats
from actiscope.diagnose.health import HealthMonitor
from actiscope.diagnose.measurements import LossGraph
from actiscope.diagnose.thresholds import Thresholds
from actiscope.run.coverage import Coverage
from actiscope.run.data import RunData
from actiscope.run.findings import Diagnosis
from actiscope.run.ring import ALIGNMENT
from actiscope.run.rings import Rings

Predicate = Callable[[str, Stats], object]


class CaptureOptions(NamedTuple):
    """Holds the arguments of `watch` that say what to capture."""

    gradients: bool = True
    sample_rate: int | None = None
    compiled: bool = False
    vocabulary: Vocabulary = Vocabulary()
    guard: bool = False
    break_on_nonfinite: bool = False
    break_when: Predicate | None = None
    thresholds: Thresholds = Thresholds()
    every: int | None = None
    budget: float | None = None
    follows_phase: bool = False  # the default phase leaves "train" once training has stopped


@dataclass(frozen=True, slots=True)
class CaptureContext:
    """Bundles the parts of a scope that every pass reads and writes."""

    options: CaptureOptions
    module_index: ModuleIndex
    boundary: ErrorBoundary
    analysis: AnalysisThread
    health: HealthMonitor
    data: RunData
    coverage: Coverage
    rings: Rings
    masks: PaddingMasks
    signal_sources: SignalSources
    frames: FrameClock
    changed: Callable[[], None]  # notifies viewers that there may be new data
    found_nonfinite: Callable[[Diagnosis | None], None]  # receives a NaN check's result

    def pane_bytes(self, panes: int) -> int:
        """Return one pane's share of a ring slot, less the alignment padding of its two arrays."""
        return self.rings.host.slot_bytes // max(panes, 1) - 2 * ALIGNMENT

    def attends(self, origin: str) -> bool:
        """Whether a module looks like an attention layer."""
        return origin in self.data.taps.attention_layers


class BackwardCall:
    """Holds the state of a `backward()` call while it runs."""

    def __init__(
        self, measurement: Measurement, tensors: object, loss: LossRows, graph: LossGraph | None
    ) -> None:
        """`tensors` are the roots that the backward pass starts from."""
        self.measurement, self.tensors, self.loss = measurement, tensors, loss
        self.graph = graph
        self.reached: dict[Hashable, PassState] = {}  # one pass for each entry that it has reached


@dataclass(eq=False, slots=True)
class TrainingThread:
    """Holds the state of one thread that runs the model. Autograd's threads write to it too."""

    backward: BackwardCall | None = None
    marks: dict[str, GradientMark] = field(default_factory=dict)  # by entry
    updates: int = 0  # by any optimizer, of any model
    idle_updates: int = 0  # of those, by optimizers of other models that had no gradients
    # Training passes whose outputs could not be hooked, so that any backward may reach them.
    unhooked: dict[Hashable, "PassState"] = field(default_factory=dict)


class PassState:
    """Holds what backward and the update need to know of a forward pass, but no activations."""

    is_checked: bool = False  # every layer is checked for NaN and Inf
    is_judged: bool = False  # its statistics also go to the history and all other rules
    is_sampled: bool = False
    has_signals: bool = False  # it is due to have any attention, blocks and routers measured
    group: Container[str] | None = None  # the only modules that are sampled, in a very large model
    batch: Batch | None = None
    input_needs_gradient: bool = False
    is_in_train_mode: bool = True  # the `training` flag of its entry
    # For a sampled pass, each output's tap by the number of the autograd node that made it.
    output_nodes: Mapping[int, str] = MappingProxyType({})
    # A pass in eval mode with gradients is training only if a backward pass reaches it.
    is_in_eval_mode: bool = False
    is_undecided: bool = False
    was_settled: bool = False  # its phase had to be chosen while it was undecided
    # A weak reference to the hook on its outputs, once it has one. It dies with the graph.
    graph: Callable[[], object] = bool
    if_unsettled: Callable[["PassState"], None] | None = None

    def __init__(
        self,
        key: Hashable,
        nodes: Sequence[ModuleNode],
        pass_info: PassInfo,
        trains: bool,
        thread: TrainingThread,
    ) -> None:
        """`key` is the entry's node or, for a pass that no hook saw, what that pass stands for."""
        self.key, self.nodes, self.pass_info = key, nodes, pass_info
        self.trains, self.thread = trains, thread

    def samples(self, origin: str) -> bool:
        return self.is_sampled and (self.group is None or origin in self.group)

    def has_phase(self) -> bool:
        """Whether the phase is final: decided, or out of reach of any backward pass."""
        return not self.is_undecided or (
            isinstance(self.graph, weakref.ref) and self.graph() is None
        )

    def settle_phase(self) -> None:
        """Choose a phase now, though a backward pass might still come."""
        if self.is_undecided and self.if_unsettled is not None:
            self.if_unsettled(self)
        self.was_settled, self.is_undecided = self.is_undecided, False
