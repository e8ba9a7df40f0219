"""scope.probe(): the user's own function, after every nth update."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from actiscope.capture.aside import Randomness, aside
from actiscope.capture.catalogue import Catalogue


@dataclass(eq=False, slots=True)
class FixedInput:
    name: str
    function: Callable[[], object]
    every: int
    ended: Callable[[], None]
    last: int | None = None  # the step at which it last ran
    randomness: Randomness | None = None

    def run_if_due(
        self, step: int, catalogue: Catalogue, phase: contextlib.AbstractContextManager[None]
    ) -> None:
        if step % self.every or step == self.last:  # a GAN has two updates in a step
            return
        self.last = step
        models = [model for root in catalogue.roots if (model := root()) is not None]
        with aside(models), phase:
            # The same noise and dropout each time, so that only learning changes the picture.
            self.randomness = self.randomness or Randomness(models)
            self.randomness.restore()
            self.function()
        self.ended()
