"""The colour bar, the marks and a tensor's figures, for the window and for a PNG.

They are drawn from a PaneDescription, as js/src/legend.ts and js/src/figures.ts draw the widget's.
"""

import math
from typing import Any, NamedTuple

from actiscope.core.text import percent_text, shape_text
from actiscope.render.pen import Box, Colour, Pen

SMALL = 11  # the size of their text
SWATCH = 13  # the room that a mark's colour takes
_BAR_HEIGHT, _LINE = 9, 12


class Figure(NamedTuple):
    name: str
    text: str
    colour: Colour


def figures(pen: Pen, pane: dict[str, Any]) -> list[Figure]:
    """In pairs that belong together."""
    texts = {
        "shape": shape_text(pane["shape"]),
        "dtype": pane["dtype"],
        **{name: _number(pane[name]) for name in ("min", "max", "mean", "std")},
        "NaN": f"{pane['nan']:,}",
        "Inf": f"{pane['inf']:,}",
        "zeros": percent_text(pane["zeros"] / max(pane["counted"], 1)),
        "device": pane["device"],
    }
    alarming = {"NaN": pane["nan"], "Inf": pane["inf"]}
    return [
        Figure(name, text, pen.alarm if alarming.get(name) else pen.ink)
        for name, text in texts.items()
    ]


def draw_legend(pen: Pen, box: Box, legend: dict[str, Any]) -> None:
    """The histogram fills `box`. Below it go the colour bar, and then its limits."""
    left, top, right, base = box
    step, most = (right - left) / len(legend["counts"]), max(legend["counts"])
    for position, count in enumerate(legend["counts"]):
        if count:
            x, height = left + position * step, max(math.sqrt(count / most) * (base - top), 1)
            pen.fill(Box(x, base - height, x + step, base), pen.faint)
    step = (right - left) / len(legend["gradient"])
    for position, colour in enumerate(legend["gradient"]):
        x = left + position * step
        pen.fill(Box(x, base, x + step, base + _BAR_HEIGHT), colour)

    y = base + 2 * _BAR_HEIGHT
    low, high = (f"{_number(legend[end])} {legend['unit']}".strip() for end in ("low", "high"))
    start, stop = pen.write(left, y, low, pen.ink, SMALL), right - pen.measure(high, SMALL)
    if stop < start + 4:  # one over the other would read as a third number
        start, y = left, y + _LINE
    pen.write(right, y, high, pen.ink, SMALL, align=1)
    if legend["estimatedFrom"]:
        if stop - start < pen.measure("estimate", SMALL) + 8:
            start, stop, y = left, right, y + _LINE
        pen.write((start + stop) / 2, y, "estimate", pen.faint, SMALL, align=0.5)


def draw_mark(pen: Pen, x: float, y: float, colour: Colour, text: str) -> float:
    """Returns where it ends."""
    pen.fill(Box(x, y - 4, x + 9, y + 5), colour, pen.rule)
    return pen.write(x + SWATCH, y, text, pen.faint, SMALL)


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.4g}"
