"""This module defines the snapshot, which is what actiscope keeps of one tensor from one pass."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import Cut, Form
from actiscope.core.plan import Plan
from actiscope.core.stats import Stats, TensorInfo, TensorStats, measure_array, stats_of

PENALTY = "of a gradient penalty"


class Array(Protocol):
    """A NumPy array, or a GPU array that `np.asarray` copies to the host."""

    @property
    def nbytes(self) -> int: ...

    def __array__(self) -> NDArray[Any]: ...


class RingSlotRef(NamedTuple):
    """The location of an array in a ring. It is valid while the slot has this generation."""

    ring: int
    slot: int
    generation: int
    offset: int
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class PinnedArray:
    """An array that never changes. If it is in a ring, holding it keeps its slot from reuse."""

    array: Array
    place: RingSlotRef | None = None
    pin: object = None


@dataclass(frozen=True, slots=True, eq=False)
class SnapshotData:
    """The values that a snapshot keeps, which are those of `cut`.

    If that is only a part of the tensor, `subsample` has a few values spread evenly over all of it.
    """

    cut: Cut
    values: PinnedArray
    subsample: PinnedArray | None
    plan: Plan | None = None  # set if the cut is of this plan's output, not of the tensor itself

    @property
    def nbytes(self) -> int:
        return self.values.array.nbytes + (self.subsample.array.nbytes if self.subsample else 0)


@dataclass(frozen=True, slots=True, eq=False)
class Snapshot:
    """A snapshot is one tensor from one pass: its statistics, and the values that were kept."""

    info: TensorInfo
    # None if the whole tensor was kept on the host. The reader then computes the statistics, which
    # keeps that work off the training thread.
    statistics: TensorStats | None
    form: Form
    turn: int
    stepped: bool  # whether the step comes from an optimizer or from set_step
    taken_at: float  # time.perf_counter()
    kept: SnapshotData | None
    counted: int | None = None  # how many values the statistics cover, if not all
    token_mask: NDArray[np.bool_] | None = None  # the pass's, batch × tokens; False for padding
    highlight: SnapshotData | None = None  # a mask with the cut of `kept`; zeros are greyed out

    @property
    def batched(self) -> bool:
        return bool(self.form.sample_axes)

    @property
    def pass_index(self) -> int:
        return self.info.pass_index

    @property
    def step(self) -> int:
        return self.info.step

    @property
    def shape(self) -> tuple[int, ...]:
        return self.info.shape

    @property
    def time(self) -> int:
        return self.info.step if self.stepped else self.info.pass_index

    @property
    def is_of_penalty(self) -> bool:
        return PENALTY in (self.info.note or "")

    @property
    def is_scalar(self) -> bool:
        return self.form.whole.size == 1

    @property
    def is_whole(self) -> bool:
        return self.kept is not None and not self.kept.plan and self.kept.cut == self.form.whole

    def holds_exactly(self, sample: int) -> bool:
        """Whether every value of this sample of the batch was kept, with no downsampling."""
        if (kept := self.kept) is None or kept.plan or not kept.cut.exact:
            return False
        return kept.cut.covers(self.form.select(sample))

    @property
    def stats(self) -> Stats:
        return stats_of(self.info, self.measured())

    def without_values(self) -> "Snapshot":
        return replace(self, statistics=self.measured(), kept=None)

    def measured(self) -> TensorStats:
        if self.statistics is not None:
            return self.statistics
        assert self.kept is not None
        return measure_array(np.asarray(self.kept.values.array))
