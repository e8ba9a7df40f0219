"""A picture with its text drawn in, for where no browser is there to write it."""

from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from actiscope.core.names import STILL
from actiscope.core.stats import Stats
from actiscope.core.view import Pane, Screen
from actiscope.render.pen import Box, Pen

_HEADER, _FOOTER, _INDENT, _LINE = 30, 50, 12, 13
_BAR_WIDTH, _NARROW = 256, 640


def annotate(
    pixels: NDArray[np.uint8], pane: Pane, stats: Stats, description: dict[str, Any], screen: Screen
) -> PIL.Image.Image:
    ratio, legend = screen.ratio, description["legend"]
    is_narrow = screen.width < _NARROW * ratio
    footer = _FOOTER * (2 if is_narrow else 1)
    size = (screen.width, screen.height + round((_HEADER + footer) * ratio))
    pen = Pen(size, ratio, screen.background)
    pen.image.paste(PIL.Image.fromarray(pixels), (0, round(_HEADER * ratio)))
    picture = Box(0, _HEADER, pen.width, pen.height - footer)
    pen.label(picture, description["labels"])

    moment = f"{stats.phase}   step {stats.step}   pass {stats.pass_index}"
    moment, kind = ("", "") if stats.phase == STILL else (moment, pane.kind)
    room, subject = pen.width - 3 * _INDENT - pen.measure(moment), f"{kind} {description['slice']}"
    if is_narrow:
        pen.write(_INDENT, 9, pen.shortened(str(pane.tap), room), pen.ink)
        pen.write(_INDENT, 23, subject.strip(), pen.faint, 11)
    else:
        title = pen.shortened(f"{pane.tap}   {subject}", room, 14)
        pen.write(_INDENT, _HEADER / 2, title, pen.ink, 14)
    pen.write(pen.width - _INDENT, 9 if is_narrow else _HEADER / 2, moment, pen.ink, align=1)

    top, width = picture.bottom + 6, min(_BAR_WIDTH, pen.width / 4)
    step = width / len(legend["gradient"])
    for position, colour in enumerate(legend["gradient"]):
        left = _INDENT + position * step
        pen.fill(Box(left, top, left + step, top + 12), colour)
    pen.write(_INDENT, top + 23, f"{legend['low']:.4g}", pen.ink, 11)
    high = f"{legend['high']:.4g} {legend['unit']}".strip()
    pen.write(_INDENT + width, top + 23, high, pen.ink, 11, align=1)

    left = 3 * _INDENT + width
    figures = [f"{list(stats.shape)} {stats.dtype} {stats.device}"]
    figures += [f"{name} {getattr(stats, name):.4g}" for name in ("min", "max", "mean", "std")]
    figures += [f"NaN {stats.nan}", f"Inf {stats.inf}"]
    x, y = left, top + 4
    for text in (*figures, *(text for _, text in legend["marks"]), *description["notes"]):
        if x > left and x + pen.measure(text, 11) + 13 > pen.width:
            x, y = left, y + _LINE
        for colour in (colour for colour, mark in legend["marks"] if mark == text):
            pen.fill(Box(x, y - 4, x + 9, y + 5), colour, pen.rule)
            x += 13
        x = pen.write(x, y, text, pen.ink, 11) + 14
    return pen.image
