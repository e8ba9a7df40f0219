"""Marking a tensor that is no module's output."""

import torch
from torch import Tensor

from actiscope.capture.recording import open_recordings


def tap(x: Tensor, name: str) -> Tensor:
    """Show `x` under `name` in every scope that watches the running forward, and return it.

    With nobody watching, and inside scripted or compiled code, it does nothing.
    """
    # TorchScript leaves out only a branch that has this exact form.
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        _mark(x, name)
    return x


def _mark(x: Tensor, name: str) -> None:
    if not torch.compiler.is_compiling():
        for recording in tuple(open_recordings):
            recording.mark(x, name)
