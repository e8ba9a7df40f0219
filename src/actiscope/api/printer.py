"""Printing what each layer returns."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Self

from torch import Tensor, nn

from actiscope.api.display import Display
from actiscope.capture.every_call import UNHEARD, EveryCall, Layers
from actiscope.capture.tensors import MAX_DEPTH, readable, tensors_in
from actiscope.core.view import BOXES, RGB, Screen
from actiscope.graph.exhibits import Exhibit, Exhibits, exhibit_rings
from actiscope.notebook.cells import kernel_shell
from actiscope.outputs.lines import Lines

_MOST_TENSORS = 256  # of one output
_MOST_SAMPLES = 64
_STRIP_HEIGHT, _SAMPLES_ACROSS, _MOST_ROWS = 130, 8, 3

_log = logging.getLogger("actiscope")


class ModelActivationPrinter:
    """In a `with` block, print a line for each tensor that each call of these submodules returns.

    Args:
        module: The model.
        submodules_to_log: Modules or their names, which may be globs; any iterable will do,
            such as a Sequential. By default, all the leaves.
        images: In a notebook, also show each 4-D output's first three channels as RGB.
    """

    def __init__(
        self, module: nn.Module, submodules_to_log: Layers | None = None, images: bool = False
    ) -> None:
        self._calls = EveryCall(module, submodules_to_log, self._print)
        self._images, self._depth = images and kernel_shell() is not None, 0
        self._stills: _Stills | None = None

    def __enter__(self) -> Self:
        self._lines = Lines(max(map(len, self._calls.names), default=0) + len(" output[0]"))
        self._calls.attach()
        self._depth, self._has_printed = self._depth + 1, False
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._depth -= 1
        if not (self._has_printed or failure or self._depth):
            _log.warning("actiscope: no call was seen to print; %s.", UNHEARD)
        if not self._depth:
            self._calls.detach()
            stills, self._stills = self._stills, None
            if stills is not None:
                stills.close()

    def _print(self, name: str, output: object) -> None:
        tensors, self._has_printed = tensors_in(output, _MOST_TENSORS + 1), True
        if not tensors:
            deep = f" up to {MAX_DEPTH} deep" if isinstance(output, Mapping | list | tuple) else ""
            self._lines.say(
                f"{name} output",
                "",
                f"a {type(output).__name__}, with no tensor{deep}",
            )
        for path, tensor in tensors[:_MOST_TENSORS]:
            label, found = f"{name} output{path}", readable(tensor)
            self._lines.describe(label, tensor, found)
            if self._images and not isinstance(found, str) and found.tensor.dim() == 4:
                self._stills = self._stills or _Stills()
                self._stills.show(label, found.tensor)
        if len(tensors) > _MOST_TENSORS:
            self._lines.say(f"{name} output", "", f"more than {_MOST_TENSORS} tensors")


class _Stills(Display):
    """Still pictures, drawn as the widget draws them."""

    def __init__(self) -> None:
        self._source = Exhibits(0)
        with contextlib.ExitStack() as parts:
            self._start_resting_viewer(self._source, exhibit_rings(), parts)
            self._opened(parts)

    def show(self, label: str, tensor: Tensor) -> None:
        from IPython.display import Image, display

        viewer, part = self._viewer, tensor[:_MOST_SAMPLES, :3].cpu()
        if part.shape != tensor.shape:
            label += f"[:{len(part)}, :{part.shape[1]}]"
        rows = min(-(-len(part) // _SAMPLES_ACROSS), _MOST_ROWS)

        def draw() -> bytes:
            exhibit = Exhibit(label, part, ("batch", "channel", "height", "width"), label)
            viewer.panes.show_scene(self._source.show([exhibit]))
            viewer.choose(view=RGB if part.shape[1] == 3 else BOXES)
            return viewer.snapshot(Screen(height=rows * _STRIP_HEIGHT))

        display(Image(viewer.worker.call(draw), alt=label))
