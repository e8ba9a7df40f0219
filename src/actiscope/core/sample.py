"""What is remembered of one tensor from one pass."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from actiscope.core.form import Cut, Form
from actiscope.core.stats import Stats


class Place(NamedTuple):
    """Where an array lies in the ring, for as long as its slot keeps this generation."""

    slot: int
    generation: int
    offset: int
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """An array that never changes. If it lies in the ring, holding it pins its slot."""

    array: NDArray[Any]
    place: Place | None = None
    pin: object = None


@dataclass(frozen=True, slots=True, eq=False)
class Kept:
    """The values of `cut`. A part comes with a sketch: values spread evenly over the whole."""

    cut: Cut
    values: Block
    sketch: Block | None

    @property
    def nbytes(self) -> int:
        return self.values.array.nbytes + (self.sketch.array.nbytes if self.sketch else 0)


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    stats: Stats
    form: Form
    turn: int
    stepped: bool  # whether an optimizer or set_step stands behind stats.step
    taken_at: float  # time.perf_counter()
    kept: Kept | None

    def without_values(self) -> "Sample":
        return replace(self, kept=None)
