"""A picture with its text drawn in, for where no browser is there to write it."""

from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from actiscope.core.names import STILL, title_of
from actiscope.core.text import moment_text
from actiscope.core.view import Screen
from actiscope.render import readings
from actiscope.render.jobs import PaneJob
from actiscope.render.pen import Box, Colour, Pen
from actiscope.render.readings import SMALL, SWATCH

_HEADER, _FOOTER, _INDENT, _LINE = 30, 50, 12, 13
_BAR_WIDTH, _BARS_HEIGHT, _GAP, _NARROW = 256, 13, 12, 640
_SELF_EVIDENT = ("shape", "dtype", "device")


def annotate(
    pixels: NDArray[np.uint8], job: PaneJob, description: dict[str, Any], screen: Screen
) -> PIL.Image.Image:
    ratio = screen.ratio
    is_narrow = screen.width < _NARROW * ratio
    footer = _FOOTER * (2 if is_narrow else 1)
    size = (screen.width, screen.height + round((_HEADER + footer) * ratio))
    pen = Pen(size, ratio, screen.background)
    pen.image.paste(PIL.Image.fromarray(pixels), (0, round(_HEADER * ratio)))
    picture = Box(0, _HEADER, pen.width, pen.height - footer)
    pen.label(picture, description["labels"])

    pane, identity = job.pane, job.identity
    moment = moment_text(
        identity.phase, identity.step if job.stepped else None, identity.pass_index
    )
    moment, kind = ("", "") if identity.phase == STILL else (moment, title_of(pane.kind))
    room, subject = pen.width - 3 * _INDENT - pen.measure(moment), f"{kind} {description['slice']}"
    if is_narrow:
        pen.write(_INDENT, 9, pen.shortened(str(pane.tap), room), pen.ink)
        pen.write(_INDENT, 23, subject.strip(), pen.faint, 11)
    else:
        title = pen.shortened(f"{pane.tap}   {subject}", room, 14)
        pen.write(_INDENT, _HEADER / 2, title, pen.ink, 14)
    pen.write(pen.width - _INDENT, 9 if is_narrow else _HEADER / 2, moment, pen.ink, align=1)

    width = min(_BAR_WIDTH, pen.width / 4)
    bars = Box(_INDENT, picture.bottom + 3, _INDENT + width, picture.bottom + 3 + _BARS_HEIGHT)
    readings.draw_legend(pen, bars, description["legend"])
    _write_readings(pen, bars.right + 2 * _INDENT, picture.bottom + 10, description)
    return pen.image


def _write_readings(pen: Pen, left: float, y: float, description: dict[str, Any]) -> None:
    """One after another, on as many lines as they take."""
    x = left

    def make_room(width: float) -> None:
        nonlocal x, y
        if x > left and x + width > pen.width:
            x, y = left, y + _LINE

    def write(text: str, colour: Colour) -> float:
        make_room(pen.measure(text, SMALL))
        return pen.write(x, y, text, colour, SMALL)

    for name, text, colour in readings.figures(pen, description):
        x = write(text if name in _SELF_EVIDENT else f"{name} {text}", colour) + _GAP
    for colour, text in description["legend"]["marks"]:
        make_room(SWATCH + pen.measure(text, SMALL))
        x = readings.draw_mark(pen, x, y, colour, text) + _GAP
    for note in description["notes"]:
        x = write(note, pen.ink) + _GAP
