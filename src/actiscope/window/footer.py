"""Under the picture: the colour bar, the tensor's figures, and the settings."""

from typing import Any

from actiscope.render import readings
from actiscope.render.pen import Box, Pen

HEIGHT = 84
_INDENT, _BAR_WIDTH, _BARS_HEIGHT, _LINE = 12, 220, 26, 20


def draw(pen: Pen, box: Box, pane: dict[str, Any] | None, meters: list[str]) -> None:
    pen.fill(box, pen.panel)
    pen.fill(box._replace(bottom=box.top + 1), pen.rule)
    left, last_line = box.left + _INDENT, box.bottom - 13
    if pane is not None:
        bars = Box(left, box.top + 8, left + _BAR_WIDTH, box.top + 8 + _BARS_HEIGHT)
        readings.draw_legend(pen, bars, pane["legend"])
        _draw_figures(pen, bars.right + 2 * _INDENT, box.top + 18, readings.figures(pen, pane))
        for colour, text in pane["legend"]["marks"]:
            left = readings.draw_mark(pen, left, last_line, colour, text) + 10
        zoom = [f"zoom {pane['zoom']:.1f}×"] if pane["zoom"] > 1 else []
        left = pen.write(left, last_line, " · ".join(zoom + pane["notes"]), pen.faint, 11)
    # What is said of the picture's truth comes first, so in a narrow window these give way.
    right = box.right - _INDENT
    while meters and left + pen.measure(text := "     ".join(meters), 11) + _INDENT > right:
        meters = meters[:-1]
    if meters:
        pen.write(right, last_line, text, pen.faint, 11, align=1)


def _draw_figures(pen: Pen, left: float, top: float, figures: list[readings.Figure]) -> None:
    for column in zip(figures[::2], figures[1::2], strict=True):
        if left + 44 + max(pen.measure(each.text) for each in column) > pen.width:
            return  # half a number would read as another
        # A least width keeps the columns still while the digits change.
        right = left + 108
        for line, (name, text, colour) in enumerate(column):
            pen.write(left, top + line * _LINE, name, pen.faint)
            right = max(right, pen.write(left + 44, top + line * _LINE, text, colour))
        left = right + _INDENT
