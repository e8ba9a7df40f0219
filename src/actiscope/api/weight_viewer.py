"""This module shows a checkpoint's tensors in the viewer, below a report or a diff."""

import contextlib
import math

from torch import Tensor

from actiscope.api.display import Display
from actiscope.capture.tensors import measure
from actiscope.checkpoint.changes import TensorPair
from actiscope.checkpoint.in_memory import difference, to_torch
from actiscope.checkpoint.limits import CheckpointError
from actiscope.checkpoint.model import Model, split
from actiscope.core import form
from actiscope.core.code import OWNER
from actiscope.graph.trace_source import ShownTensor, TraceSource, rings_for_tensors


class WeightViewer(Display):
    """Shows one tensor of a checkpoint, or its two versions and their difference."""

    _CLOSED = "This report is closed."

    def __init__(self, page: object) -> None:
        """`page` is the report or the diff that it belongs to."""
        self._source, self._page = TraceSource(0), page
        with contextlib.ExitStack() as parts:
            parts.callback(vars(self).pop, "_page")
            parts.callback(self._source.show, [])
            self._start_cpu_viewer(self._source, rings_for_tensors(), parts)
            self._opened(parts)
        self._close_older(
            "This report was replaced.",
            "This picture was closed to free memory. Click a tensor to open it again.",
        )

    def show_one(self, model: Model, name: str, is_main: bool) -> None:
        python = f"{OWNER}.tensor({name!r}{'' if is_main else f', model={model.name!r}'})"
        self._show([_shown_tensor(model, name, name, python)])

    def show_change(self, name: str, pair: TensorPair) -> None:
        # The side comes last, since a title that is too long loses its start.
        tensors = [
            _shown_tensor(
                own.model, own.name, f"{name}, {side}", f"{OWNER}.tensor({name!r}, {side!r})"
            )
            for side, own in pair._asdict().items()
            if own is not None
        ]
        old, new = tensors[0].held, tensors[-1].held
        if len(tensors) == 2 and isinstance(old, Tensor) and isinstance(new, Tensor):
            tensors = [each._replace(limits=_limits_for(old, new)) for each in tensors]
            if old.shape == new.shape:
                python, dims = f"{OWNER}.tensor({name!r})", tensors[0].dims
                tensors.append(ShownTensor("after − before", difference(old, new), dims, python))
        self._show(tensors)

    def _subject(self) -> object:
        return self._page

    def _show(self, tensors: list[ShownTensor]) -> None:
        viewer = self._viewer
        viewer.worker.call(lambda: viewer.panes.show_scene(self._source.show(tensors)))


def _limits_for(*tensors: Tensor) -> tuple[float, float] | None:
    """Return colour limits that cover all the tensors, so that a colour means the same in each."""
    found = [measure(each) for each in tensors if each.numel()]
    ends = [end for each in found for end in (each.min, each.max) if math.isfinite(end)]
    if not ends or (low := min(ends)) == (high := max(ends)):
        return None
    return (-max(-low, high), max(-low, high)) if low < 0 < high else (low, high)


def _shown_tensor(model: Model, name: str, title: str, python: str) -> ShownTensor:
    stored = model.entries[name].stored
    try:
        held: Tensor | str = stored.unreadable or to_torch(stored)
    except CheckpointError as error:
        held = str(error)
    return ShownTensor(title, held, _dims(model, name, len(stored.shape)), python, note=stored.note)


def _dims(model: Model, name: str, rank: int) -> form.Names:
    """Guess a weight's axis names from the type of its layer.

    A matrix's axes are only numbered, except an embedding's, since a file does not say which way
    round it is.
    """
    path, own = split(name)
    kind = next((each.kind for each in model.root.walk() if each.path == path), "")
    names: form.Names | None = None
    if own == "weight" and kind.startswith("Conv") and rank > 2:
        names = form.spatial(("in", "out") if "Transpose" in kind else ("out", "in"), rank)
    elif own == "weight" and kind == "Embedding" and rank == 2:
        names = ("id", "feature")
    return names or form.numbered(rank)
