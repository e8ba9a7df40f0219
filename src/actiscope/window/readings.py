"""Under the picture: the colour bar, the tensor's figures, and the settings."""

import math
from typing import Any

from actiscope.render.pen import Box, Pen

HEIGHT = 84
_INDENT, _BAR_WIDTH, _BARS_HEIGHT, _LINE = 12, 220, 26, 20


def draw(pen: Pen, box: Box, pane: dict[str, Any] | None, meters: list[str]) -> None:
    pen.fill(box, pen.panel)
    pen.fill(box._replace(bottom=box.top + 1), pen.rule)
    left, last_line = box.left + _INDENT, box.bottom - 13
    if pane is not None:
        _draw_legend(pen, left, box.top + 8, pane["legend"])
        _draw_figures(pen, left + _BAR_WIDTH + 2 * _INDENT, box.top + 18, pane)
        for colour, text in pane["legend"]["marks"]:
            pen.fill(Box(left, last_line - 4, left + 9, last_line + 5), colour, pen.rule)
            left = pen.write(left + 13, last_line, text, pen.faint, 11) + 10
        zoom = [f"zoom {pane['zoom']:.1f}×"] if pane["zoom"] > 1 else []
        left = pen.write(left, last_line, " · ".join(zoom + pane["notes"]), pen.faint, 11)
    # What is said of the picture's truth comes first, so in a narrow window these give way.
    right = box.right - _INDENT
    while meters and left + pen.measure(text := "     ".join(meters), 11) + _INDENT > right:
        meters = meters[:-1]
    if meters:
        pen.write(right, last_line, text, pen.faint, 11, align=1)


def _draw_legend(pen: Pen, left: float, top: float, legend: dict[str, Any]) -> None:
    base, counts = top + _BARS_HEIGHT, legend["counts"]
    step = _BAR_WIDTH / len(counts)
    for position, count in enumerate(counts):
        if count:
            height = max(math.sqrt(count / max(counts)) * _BARS_HEIGHT, 1)
            pen.fill(
                Box(left + position * step, base - height, left + (position + 1) * step, base),
                pen.faint,
            )
    step = _BAR_WIDTH / len(legend["gradient"])
    for position, colour in enumerate(legend["gradient"]):
        pen.fill(Box(left + position * step, base, left + (position + 1) * step, base + 9), colour)
    for end, align in (("low", 0), ("high", 1)):
        text = f"{_figure(legend[end])} {legend['unit']}".strip()
        pen.write(left + align * _BAR_WIDTH, base + 18, text, pen.ink, 11, align)
    if legend["estimatedFrom"]:
        pen.write(left + _BAR_WIDTH / 2, base + 18, "estimate", pen.faint, 11, 0.5)


def _draw_figures(pen: Pen, left: float, top: float, pane: dict[str, Any]) -> None:
    shape = " × ".join(map(str, pane["shape"])) or "scalar"
    columns = (
        (("shape", shape), ("dtype", pane["dtype"])),
        *(
            tuple((name, _figure(pane[name])) for name in pair)
            for pair in (("min", "max"), ("mean", "std"))
        ),
        (("NaN", f"{pane['nan']:,}"), ("Inf", f"{pane['inf']:,}")),
    )
    for column in columns:
        # A least width keeps the columns still while the digits change.
        right = left + 108
        for line, (name, value) in enumerate(column):
            colour = pen.alarm if name in ("NaN", "Inf") and value != "0" else pen.ink
            pen.write(left, top + line * _LINE, name, pen.faint)
            right = max(right, pen.write(left + 44, top + line * _LINE, value, colour))
        left = right + _INDENT


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.4g}"
