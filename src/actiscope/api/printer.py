"""This module has `ModelActivationPrinter`, which prints statistics of each layer's output."""

import contextlib
import logging
import math
from collections.abc import Mapping
from typing import Self

from rich.console import Console
from rich.text import Text
from torch import Tensor, nn

from actiscope.api.display import Display
from actiscope.capture.every_call import NO_HOOKS_REASON, EveryCall, Layers
from actiscope.capture.tensors import MAX_DEPTH, Readable, dtype_name, measure, readable, tensors_in
from actiscope.core.text import printable
from actiscope.core.view import BOXES, RGB, Screen
from actiscope.graph.trace_source import ShownTensor, TraceSource, rings_for_tensors
from actiscope.ui.notebook.cells import kernel_shell

_SHAPE_WIDTH, _NUMBER_WIDTH = 20, 10
_EXACT_BELOW = 2**53  # statistics are float64, which rounds larger integers
_COLOURS = {"min": "blue", "mean": "green", "max": "magenta"}


_MOST_TENSORS = 256  # of one output
_MOST_SAMPLES = 64
_STRIP_HEIGHT, _SAMPLES_ACROSS, _MOST_ROWS = 130, 8, 3

_log = logging.getLogger("actiscope")


class LineFormatter:
    """Prints one line for each tensor, in aligned columns.

    A column widens when something does not fit in it, and stays that wide.
    """

    def __init__(self, label_width: int) -> None:
        self._widths = [label_width, _SHAPE_WIDTH]
        # Notebooks show ANSI colours, and rich's Jupyter mode would make an output of each line.
        self._console = Console(
            force_jupyter=False, force_terminal=True if kernel_shell() else None, soft_wrap=True
        )

    def describe(self, label: str, tensor: Tensor, found: Readable | str) -> None:
        shape = "nested" if tensor.is_nested else str(list(tensor.shape))
        if isinstance(found, str):
            self.say(label, shape, found if tensor.numel() else "empty")
            return
        stats, text = measure(found.tensor), Text()
        is_integer = not (found.tensor.is_floating_point() or found.tensor.is_complex())
        for name, colour in _COLOURS.items():
            value = getattr(stats, name)
            is_exact = is_integer and name != "mean" and abs(value) < _EXACT_BELOW
            number = f"{value:.0f}" if is_exact else f"{value + 0.0:.4g}"
            text.append(f"{name} ")
            text.append(f"{'-' if math.isnan(value) else number:>{_NUMBER_WIDTH}}  ", colour)
        text.append(dtype_name(tensor.dtype))
        for name, count in (("NaN", stats.nan), ("Inf", stats.inf)):
            if count:
                text.append(f"  {count:,} {name}!", "bright_red")
        if note := found.note or ("magnitudes" if tensor.is_complex() else None):
            text.append(f"  ({note})")
        self.say(label, shape, text)

    def say(self, label: str, shape: str, rest: Text | str) -> None:
        cells = [Text(printable(label)), Text(shape, "cyan")]
        for position, cell in enumerate(cells):
            self._widths[position] = max(self._widths[position], cell.cell_len)
            cell.align("left", self._widths[position])
        self._console.print(Text("  ").join([*cells, Text.assemble(rest)]))


class ModelActivationPrinter:
    """Inside a `with` block, this prints a line of statistics for each layer's output.

    It needs no `watch`. An output with several tensors gets a line for each, up to 256. The
    statistics are of the finite values, and NaN and Inf are counted in red. Colour follows the
    terminal and `NO_COLOR`.

    Args:
        module: The model.
        submodules_to_log: The layers to print; by default, every module that has no children. Give
            any iterable of modules, names or globs, such as a `Sequential`. A `ModuleList` stands
            for the modules in it.
        images: In a notebook, whether to also show the first three channels of each 4-D output as
            RGB, for up to 64 samples.
    """

    def __init__(
        self, module: nn.Module, submodules_to_log: Layers | None = None, images: bool = False
    ) -> None:
        self._calls = EveryCall(module, submodules_to_log, self._print)
        self._images, self._depth = images and kernel_shell() is not None, 0
        self._stills: _StillPictures | None = None

    def __enter__(self) -> Self:
        self._lines = LineFormatter(max(map(len, self._calls.names), default=0) + len(" output[0]"))
        self._calls.attach()
        self._depth, self._has_printed = self._depth + 1, False
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._depth -= 1
        if not (self._has_printed or failure or self._depth):
            _log.warning(
                "actiscope: nothing was printed, because no call of these layers was seen. Note "
                "that %s.",
                NO_HOOKS_REASON,
            )
        if not self._depth:
            self._calls.detach()
            stills, self._stills = self._stills, None
            if stills is not None:
                stills.close()

    def _print(self, name: str, output: object) -> None:
        tensors, self._has_printed = tensors_in(output, _MOST_TENSORS + 1), True
        if not tensors:
            deep = f" up to {MAX_DEPTH} deep" if isinstance(output, Mapping | list | tuple) else ""
            what = f"a {type(output).__name__}, with no tensor{deep}"
            self._lines.say(f"{name} output", "", what)
        for path, tensor in tensors[:_MOST_TENSORS]:
            label, found = f"{name} output{path}", readable(tensor)
            self._lines.describe(label, tensor, found)
            if self._images and not isinstance(found, str) and found.tensor.dim() == 4:
                self._stills = self._stills or _StillPictures()
                self._stills.show(label, found.tensor)
        if len(tensors) > _MOST_TENSORS:
            self._lines.say(f"{name} output", "", f"more than {_MOST_TENSORS} tensors")


class _StillPictures(Display):
    """Displays 4-D tensors as static images in a notebook, drawn as the widget does."""

    def __init__(self) -> None:
        self._source = TraceSource(0)
        with contextlib.ExitStack() as parts:
            self._start_cpu_viewer(self._source, rings_for_tensors(), parts)
            self._opened(parts)

    def show(self, label: str, tensor: Tensor) -> None:
        from IPython.display import Image, display

        viewer, part = self._viewer, tensor[:_MOST_SAMPLES, :3].cpu()
        if part.shape != tensor.shape:
            label += f"[:{len(part)}, :{part.shape[1]}]"
        rows = min(-(-len(part) // _SAMPLES_ACROSS), _MOST_ROWS)

        def draw() -> bytes:
            shown_tensor = ShownTensor(label, part, ("batch", "channel", "height", "width"), label)
            viewer.panes.show_scene(self._source.show([shown_tensor]))
            viewer.choose(view=RGB if part.shape[1] == 3 else BOXES)
            return viewer.png(Screen(height=rows * _STRIP_HEIGHT))

        display(Image(viewer.worker.call(draw), alt=label))
