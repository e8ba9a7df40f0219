"""What all of a scope's passes share."""

from collections.abc import Callable
from dataclasses import dataclass

from actiscope.capture.budget import Budget
from actiscope.capture.courier import Courier
from actiscope.live.checks.padding import Masks
from actiscope.live.store import Store
from actiscope.ring.rings import Rings
from actiscope.ring.slots import ALIGNMENT


@dataclass(frozen=True, slots=True)
class Outlets:
    store: Store
    rings: Rings
    budget: Budget
    courier: Courier
    gradients: bool
    changed: Callable[[], None]
    masks: Masks
    attends: Callable[[str], bool]  # whether a module looks like an attention layer

    def pane_bytes(self, panes: int) -> int:
        """A pane's part of a slot, less the padding of its two arrays."""
        return self.rings.host.slot_bytes // max(panes, 1) - 2 * ALIGNMENT
