"""One aligned line of text for each tensor."""

import math

from rich.console import Console
from rich.text import Text
from torch import Tensor

from actiscope.capture.statistics import measure
from actiscope.capture.tensors import Readable, dtype_name
from actiscope.core.text import printable
from actiscope.notebook.cells import kernel_shell

_SHAPE_WIDTH, _NUMBER_WIDTH = 20, 10
_EXACT_BELOW = 2**53  # figures are float64, in which the last digits of a larger integer are lost
_COLOURS = {"min": "blue", "mean": "green", "max": "magenta"}


class Lines:
    """A column widens when something does not fit in it, and stays so."""

    def __init__(self, label_width: int) -> None:
        self._widths = [label_width, _SHAPE_WIDTH]
        # A notebook shows a terminal's colours. rich's own way there is an output for each line.
        self._console = Console(
            force_jupyter=False, force_terminal=True if kernel_shell() else None, soft_wrap=True
        )

    def describe(self, label: str, tensor: Tensor, found: Readable | str) -> None:
        shape = "nested" if tensor.is_nested else str(list(tensor.shape))
        if isinstance(found, str):
            self.say(label, shape, found if tensor.numel() else "empty")
            return
        figures, text = measure(found.tensor), Text()
        is_whole = not (found.tensor.is_floating_point() or found.tensor.is_complex())
        for name, colour in _COLOURS.items():
            value = getattr(figures, name)
            is_exact = is_whole and name != "mean" and abs(value) < _EXACT_BELOW
            number = f"{value:.0f}" if is_exact else f"{value + 0.0:.4g}"
            text.append(f"{name} ")
            text.append(f"{'-' if math.isnan(value) else number:>{_NUMBER_WIDTH}}  ", colour)
        text.append(dtype_name(tensor.dtype))
        for name, count in (("NaN", figures.nan), ("Inf", figures.inf)):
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
