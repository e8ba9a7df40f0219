"""A checkpoint's tensors in the viewer."""

import contextlib

import torch
from torch import Tensor

from actiscope.api.display import Display
from actiscope.checkpoint.in_memory import to_torch
from actiscope.checkpoint.layers import split
from actiscope.checkpoint.limits import CheckpointError
from actiscope.checkpoint.model import Model
from actiscope.core import axes
from actiscope.graph.exhibits import Exhibit, Exhibits, exhibit_rings


class WeightViewer(Display):
    _CLOSED = "This report is closed."

    def __init__(self) -> None:
        self._source = Exhibits(0)
        with contextlib.ExitStack() as parts:
            parts.callback(self._source.show, [])
            self._start_resting_viewer(self._source, exhibit_rings(), parts)
            self._opened(parts)
        self._close_older(
            "This report was replaced.", "This picture was closed to free memory. Click a tensor."
        )

    def show_one(self, model: Model, name: str, is_main: bool) -> None:
        python = f"report.tensor({name!r}{'' if is_main else f', model={model.name!r}'})"
        self._show([_exhibit(model, name, name, python)])

    def show_change(self, before: Model, after: Model, name: str) -> None:
        sides = {"before": before, "after": after}
        exhibits = [
            _exhibit(model, name, f"{side}: {name}", f"{side}.tensor({name!r})")
            for side, model in sides.items()
            if name in model.entries
        ]
        old, new = exhibits[0].held, exhibits[-1].held
        if (
            len(exhibits) == 2
            and isinstance(old, Tensor)
            and isinstance(new, Tensor)
            and old.shape == new.shape
        ):
            python = f"({exhibits[1].python} - {exhibits[0].python})"
            difference = _widened(new) - _widened(old)
            exhibits.append(Exhibit("after − before", difference, exhibits[0].dims, python))
        self._show(exhibits)

    def _show(self, exhibits: list[Exhibit]) -> None:
        viewer = self._viewer
        viewer.worker.call(lambda: viewer.panes.show_scene(self._source.show(exhibits)))


def _widened(tensor: Tensor) -> Tensor:
    """So that a difference neither wraps round nor is rounded."""
    if tensor.is_complex():
        return tensor
    is_narrow = tensor.element_size() < 4 or tensor.dtype == torch.float32
    return tensor.to(torch.float32 if is_narrow else torch.float64)


def _exhibit(model: Model, name: str, title: str, python: str) -> Exhibit:
    stored = model.entries[name].stored
    try:
        held: Tensor | str = stored.unreadable or to_torch(stored)
    except CheckpointError as error:
        held = str(error)
    return Exhibit(title, held, _dims(model, name, len(stored.shape)), python, note=stored.note)


def _dims(model: Model, name: str, rank: int) -> axes.Names:
    """A matrix's axes are left unnamed, since a file does not say which way round it is."""
    path, own = split(name)
    kind = next((each.kind for each in model.root.walk() if each.path == path), "")
    names: axes.Names | None = None
    if own == "weight" and kind.startswith("Conv") and rank > 2:
        names = axes.spatial(("in", "out") if "Transpose" in kind else ("out", "in"), rank)
    elif own == "weight" and kind == "Embedding" and rank == 2:
        names = ("id", "feature")
    return names or axes.numbered(rank)
