"""Over the picture: indices, the hovered value, the play cursor, and the list of keys."""

from typing import Any

from actiscope.core.keys import KEYS
from actiscope.core.names import title_of
from actiscope.render.pen import Box, Pen

_GAP, _PADDING, _LINE = 14, 8, 16
_KEY_LINE, _KEY_WIDTH, _KEYS_WIDTH = 17, 90, 390


def draw_titles(
    pen: Pen,
    picture: Box,
    headings: list[dict[str, Any]],
    panes: list[dict[str, Any] | None],
    active: int,
) -> None:
    for number, (heading, pane) in enumerate(zip(headings, panes, strict=True)):
        left, top, right, bottom = (side / pen.ratio for side in heading["box"])
        x, y, width = picture.left + left + _PADDING, picture.top + top, right - left - 2 * _PADDING
        limits = "   {low:.3g} to {high:.3g}".format(**pane["legend"]) if pane else ""
        title = pen.shortened(f"{heading['tap']}  {title_of(heading['kind'])}{limits}", width)
        pen.write(x, y - 9, title, pen.accent if number == active else pen.ink)
        if heading["message"]:
            pen.write(
                x, y + (bottom - top) / 2, pen.shortened(heading["message"], width), pen.faint
            )


def draw_cursor(pen: Pen, picture: Box, sound: dict[str, Any], seconds: float) -> None:
    left, top, right, bottom = (side / pen.ratio for side in sound["box"])
    x = (sound["start"] + (sound["end"] - sound["start"]) * seconds / sound["seconds"]) / pen.ratio
    if left <= x <= right:
        x += picture.left
        pen.fill(Box(x - 1, picture.top + top, x + 1, picture.top + bottom), pen.accent)


def draw_tip(pen: Pen, picture: Box, pointer: tuple[float, float], hover: dict[str, str]) -> None:
    lines = [each for each in map(hover.get, ("value", "index", "where", "note")) if each]
    width = max(map(pen.measure, lines)) + 2 * _PADDING
    height = len(lines) * _LINE + _PADDING
    x, y = pointer
    left = x - _GAP - width if x + _GAP + width > picture.right else x + _GAP
    top = y - _GAP - height if y + _GAP + height > picture.bottom else y + _GAP
    pen.fill(Box(left, top, left + width, top + height), pen.panel, pen.rule, 4)
    for number, line in enumerate(lines):
        at = top + _PADDING / 2 + (number + 0.5) * _LINE
        pen.write(left + _PADDING, at, line, pen.faint if number else pen.ink)


def draw_keys(pen: Pen) -> None:
    height = len(KEYS) * _KEY_LINE + 2 * _GAP
    left, top = (pen.width - _KEYS_WIDTH) / 2, (pen.height - height) / 2
    pen.fill(Box(left, top, left + _KEYS_WIDTH, top + height), pen.panel, pen.rule, 6)
    for number, (key, effect) in enumerate(KEYS):
        at = top + _GAP + (number + 0.5) * _KEY_LINE
        pen.write(left + _GAP, at, key, pen.ink)
        pen.write(left + _GAP + _KEY_WIDTH, at, effect, pen.faint)
