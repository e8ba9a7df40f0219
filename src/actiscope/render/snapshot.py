"""A picture with its text drawn in, for where no browser is there to write it."""

from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ImageDraw, ImageFont

from actiscope.core.stats import Stats
from actiscope.core.view import Pane, Screen

_HEADER, _FOOTER, _INDENT = 30, 50, 12
_BAR_WIDTH = 256
# Pillow's anchor, and the gap to the picture.
_LABELS = {"tile": ("ld", 0, -1), "row": ("rm", -4, 0), "column": ("md", 0, -2)}


def annotate(
    pixels: NDArray[np.uint8], pane: Pane, stats: Stats, description: dict[str, Any], screen: Screen
) -> PIL.Image.Image:
    size = (screen.width, _HEADER + screen.height + _FOOTER)
    page = PIL.Image.new("RGB", size, screen.background)
    page.paste(PIL.Image.fromarray(pixels), (0, _HEADER))
    pen = ImageDraw.Draw(page)
    ink = (220, 220, 220) if screen.dark else (40, 40, 40)
    small, large = ImageFont.load_default(11), ImageFont.load_default(14)

    title = f"{pane.tap}   {pane.kind} {description['slice']}"
    pen.text((_INDENT, 8), title, ink, large)
    moment = f"{stats.phase}   step {stats.step}   pass {stats.pass_index}"
    pen.text((screen.width - _INDENT, 8), moment, ink, large, "ra")
    for role, x, y, text in description["labels"]:
        anchor, dx, dy = _LABELS[role]
        pen.text((x + dx, _HEADER + y + dy), text, ink, small, anchor)

    top, legend = _HEADER + screen.height + 6, description["legend"]
    step = _BAR_WIDTH / len(legend["gradient"])
    for position, colour in enumerate(legend["gradient"]):
        left = _INDENT + position * step
        pen.rectangle((left, top, left + step, top + 12), colour)
    pen.text((_INDENT, top + 18), f"{legend['low']:.4g}", ink, small)
    high = f"{legend['high']:.4g} {legend['unit']}".strip()
    pen.text((_INDENT + _BAR_WIDTH, top + 18), high, ink, small, "ra")

    left = 3 * _INDENT + _BAR_WIDTH
    figures = (
        f"{list(stats.shape)} {stats.dtype} {stats.device}    min {stats.min:.4g}"
        f"    max {stats.max:.4g}    mean {stats.mean:.4g}    std {stats.std:.4g}"
        f"    NaN {stats.nan}    Inf {stats.inf}"
    )
    pen.text((left, top), figures, ink, small)
    for colour, text in legend["marks"]:
        pen.rectangle((left, top + 20, left + 9, top + 29), colour, ink)
        pen.text((left + 14, top + 18), text, ink, small)
        left += 26 + pen.textlength(text, small)
    # The built-in font has no multiplication sign.
    pen.text((left, top + 18), "; ".join(description["notes"]).replace("×", "x"), ink, small)
    return page
