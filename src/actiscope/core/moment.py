"""Where a pass stands in the run."""

from typing import NamedTuple


class Moment(NamedTuple):
    entry: str  # the outermost module of the call
    pass_index: int
    step: int
    stepped: bool  # whether an optimizer or set_step stands behind `step`
    phase: str
    turn: int

    @property
    def time(self) -> int:
        """Passes stand in for steps until there are any."""
        return self.step if self.stepped else self.pass_index
