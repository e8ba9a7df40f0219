"""VisualizationHook: a tap that is a layer, and needs no watch()."""

import math
import numbers

import torch
from torch import Tensor

from actiscope.api import unwatched
from actiscope.api.checks import check_sample_rate
from actiscope.capture.hook_module import HookModule
from actiscope.capture.marks import is_watched, mark
from actiscope.capture.torch_internals import is_replay, never_compiled


class VisualizationHook(HookModule):
    """A module that returns its input, and shows it under `name`.

    Inside a watched model it is one more tap. Otherwise a viewer opens after a few passes: the
    widget in a notebook, and a window elsewhere. In scripted or compiled code it does nothing.

    Args:
        name: What the viewer calls it.
        gamma: Above 1, it darkens the low end of the colour map.
        sample_rate: In hertz. It makes the tensor's last axis playable, whatever its shape.
    """

    def __init__(self, name: str, gamma: float = 2.2, *, sample_rate: int | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"A VisualizationHook is named by a string, not by {name!r}.")
        if not isinstance(gamma, numbers.Real) or not 0 < gamma < math.inf:
            raise ValueError(f"gamma is a number above 0, not {gamma!r}.")
        super().__init__(name, float(gamma), check_sample_rate(sample_rate))
        if not torch.compiler.is_compiling():
            unwatched.VIEWER.hook_made()

    def forward(self, x: Tensor) -> Tensor:
        # TorchScript leaves out only a branch that has this exact form.
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            _show(self, x)
        return x

    def extra_repr(self) -> str:
        return f"{self.name!r}, gamma={self.gamma:g}"

    @staticmethod
    def stop_visualization() -> None:
        """Close the viewer that hooks opened, and free all that it kept. It also runs at exit.

        It stays closed until a new hook is made.
        """
        unwatched.VIEWER.stop()


@never_compiled
def _show(hook: VisualizationHook, x: Tensor) -> None:
    if torch.compiler.is_compiling():
        return
    if is_watched() or is_replay():
        mark(x, hook.name, hook)
    else:
        unwatched.VIEWER.show(hook, x)
