"""This module draws text, legends and statistics with Pillow, where no browser can draw them.

The desktop window uses its Pen and legend functions, and `annotate` adds a title and a caption to
a picture for a PNG. Both draw from a PaneDescription, as js/src/legend.ts and js/src/statistics.ts
do for the widget.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ImageDraw

from actiscope.core.names import STILL, title_of
from actiscope.core.text import pass_text, percent_text, shape_text
from actiscope.core.view import Screen
from actiscope.render import fonts
from actiscope.render.jobs import PaneJob
from actiscope.render.pane_messages import Legend, PaneDescription

Colour = tuple[int, int, int] | str

_LONGEST_TEXT = 300
# By role: a label's x and y offset from its point, and the fraction of it that lies to the left.
_LABELS = {"tile": (0, -8, 0), "row": (-4, 0, 1), "column": (0, -9, 0.5), "below": (0, 9, 0.5)}
_INKS = {"light": (255, 255, 255), "dark": (0, 0, 0)}


SMALL = 11  # the font size of legends and statistics
SWATCH = 13  # the width of a mark's colour swatch, with the gap after it
_BAR_HEIGHT, _LINE = 9, 12


_HEADER, _FOOTER, _INDENT, _CAPTION_LINE = 30, 50, 12, 13
_BAR_WIDTH, _BARS_HEIGHT, _GAP, _NARROW = 256, 13, 12, 640
_WRITTEN_WITHOUT_NAME = ("shape", "dtype", "device")


class Rect(NamedTuple):
    """A Rect is a rectangle, given by its four edges."""

    left: float
    top: float
    right: float
    bottom: float

    def holds(self, point: tuple[float, float] | None) -> bool:
        x, y = point or (-math.inf, 0)
        return self.left <= x < self.right and self.top <= y < self.bottom


class Pen:
    """Draws text and boxes on a new image, in colours that suit its background.

    Positions are in CSS pixels, and `ratio` is the number of device pixels to a CSS pixel.
    """

    def __init__(
        self, size: tuple[int, int], ratio: float, background: tuple[int, int, int]
    ) -> None:
        self.image = PIL.Image.new("RGB", size, background)
        self.ratio, self._draw = ratio, ImageDraw.Draw(self.image)
        self.width, self.height = size[0] / ratio, size[1] / ratio
        dark = sum(background) < 3 * 128

        def towards_ink(share: float) -> Colour:
            red, green, blue = (round(part + share * (255 * dark - part)) for part in background)
            return red, green, blue

        self.panel, self.rule, self.faint, self.ink = map(towards_ink, (0.04, 0.16, 0.6, 0.88))
        self.accent: Colour = (33, 130, 220)
        self.amber: Colour = (245, 124, 0)
        self.alarm: Colour = (255, 110, 100) if dark else (200, 40, 40)

    def fill(
        self, box: Rect, colour: Colour, outline: Colour | None = None, radius: int = 0
    ) -> None:
        left, top, right, bottom = (round(side * self.ratio) for side in box)
        corners = (left, top, max(right - 1, left), max(bottom - 1, top))
        line = max(round(self.ratio), 1)
        self._draw.rounded_rectangle(corners, round(radius * self.ratio), colour, outline, line)

    def measure(self, text: str, size: int = 12) -> float:
        return _text_mask(text, round(size * self.ratio)).width / self.ratio

    def write(
        self, x: float, y: float, text: str, colour: Colour, size: int = 12, align: float = 0
    ) -> float:
        """Writes text centred vertically on `y`, and returns the x at which it ends.

        `align` is the fraction of the text that lies to the left of `x`.
        """
        mask = _text_mask(text, round(size * self.ratio))
        left = round(x * self.ratio - align * mask.width)
        top = round(y * self.ratio - mask.height / 2)
        self.image.paste(colour, (left, top), mask)
        return (left + mask.width) / self.ratio

    def label(self, picture: Rect, labels: Iterable[tuple[str, float, float, str]]) -> None:
        """Writes labels that core/labels.py has placed in the picture's device pixels."""
        for role, x, y, text in labels:
            dx, dy, align = _LABELS.get(role, (0, 0, 0.5))
            x, y = picture.left + x / self.ratio + dx, picture.top + y / self.ratio + dy
            if not picture.holds((x, y)):
                continue
            if role == "foot":
                mask = _text_mask(text, round(10 * self.ratio)).rotate(90, expand=True)
                corner = round(x * self.ratio - mask.width / 2), round((y + 4) * self.ratio)
                self.image.paste(self.faint, corner, mask)
            elif role == "large":
                self.write(x, y, text, self.ink, 28, align)
            else:
                self.write(x, y, text, _INKS.get(role, self.faint), 10, align)

    def shortened(self, text: str, width: float, size: int = 12) -> str:
        """Cuts the start off text to fit `width`, since the end of a layer's name says the most."""
        return _shortened(text[-_LONGEST_TEXT:], width * self.ratio, round(size * self.ratio))


@functools.lru_cache(maxsize=512)
def _shortened(text: str, width: float, size: int) -> str:
    endings = (f"…{text[start:]}" if start else text for start in range(len(text)))
    return next((each for each in endings if fonts.length_of(each, size) <= width), "…")


@functools.lru_cache(maxsize=2048)
def _text_mask(text: str, size: int) -> PIL.Image.Image:
    return fonts.mask_of(text[:_LONGEST_TEXT].replace("\n", " "), size)


class LabelledNumber(NamedTuple):
    """A labelled number is one formatted statistic, with its name and the colour to write it in."""

    name: str
    text: str
    colour: Colour


def labelled_statistics(pen: Pen, pane: PaneDescription) -> list[LabelledNumber]:
    """Formats a pane's statistics, ordered in pairs that belong together."""
    texts = {
        "shape": shape_text(pane.shape),
        "dtype": pane.dtype,
        **{name: _number(getattr(pane, name)) for name in ("min", "max", "mean", "std")},
        "NaN": f"{pane.nan:,}",
        "Inf": f"{pane.inf:,}",
        "zeros": percent_text(pane.zeros / max(pane.counted, 1)),
        "device": pane.device,
    }
    alarming = {"NaN": pane.nan, "Inf": pane.inf}
    return [
        LabelledNumber(name, text, pen.alarm if alarming.get(name) else pen.ink)
        for name, text in texts.items()
    ]


def draw_legend(pen: Pen, box: Rect, legend: Legend) -> None:
    """Draws the histogram in `box`, and below it the colour bar and then its limits."""
    left, top, right, base = box
    step, most = (right - left) / len(legend.counts), max(legend.counts)
    for position, count in enumerate(legend.counts):
        if count:
            x, height = left + position * step, max(math.sqrt(count / most) * (base - top), 1)
            pen.fill(Rect(x, base - height, x + step, base), pen.faint)
    step = (right - left) / len(legend.gradient)
    for position, colour in enumerate(legend.gradient):
        x = left + position * step
        pen.fill(Rect(x, base, x + step, base + _BAR_HEIGHT), colour)

    y = base + 2 * _BAR_HEIGHT
    low, high = (f"{_number(end)} {legend.unit}".strip() for end in (legend.low, legend.high))
    start, stop = pen.write(left, y, low, pen.ink, SMALL), right - pen.measure(high, SMALL)
    if stop < start + 4:  # overlapping limits would read as a third number
        start, y = left, y + _LINE
    pen.write(right, y, high, pen.ink, SMALL, align=1)
    if legend.estimated_from:
        if stop - start < pen.measure("estimate", SMALL) + 8:
            start, stop, y = left, right, y + _LINE
        pen.write((start + stop) / 2, y, "estimate", pen.faint, SMALL, align=0.5)


def draw_mark(pen: Pen, x: float, y: float, colour: Colour, text: str) -> float:
    """Draws a colour swatch with its text, and returns the x at which they end."""
    pen.fill(Rect(x, y - 4, x + 9, y + 5), colour, pen.rule)
    return pen.write(x + SWATCH, y, text, pen.faint, SMALL)


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.4g}"


def annotate(
    pixels: NDArray[np.uint8], job: PaneJob, description: PaneDescription, screen: Screen
) -> PIL.Image.Image:
    """Returns a pane's pixels with its labels, a title above, and legend and statistics below."""
    ratio = screen.ratio
    is_narrow = screen.width < _NARROW * ratio
    footer = _FOOTER * (2 if is_narrow else 1)
    size = (screen.width, screen.height + round((_HEADER + footer) * ratio))
    pen = Pen(size, ratio, screen.background)
    pen.image.paste(PIL.Image.fromarray(pixels), (0, round(_HEADER * ratio)))
    picture = Rect(0, _HEADER, pen.width, pen.height - footer)
    pen.label(picture, description.labels)

    pane, info = job.pane, job.info
    when = pass_text(info.phase, info.step if job.stepped else None, info.pass_index)
    when, kind = ("", "") if info.phase == STILL else (when, title_of(pane.kind))
    room, subject = pen.width - 3 * _INDENT - pen.measure(when), f"{kind} {description.slice}"
    if is_narrow:
        pen.write(_INDENT, 9, pen.shortened(str(pane.tap), room), pen.ink)
        pen.write(_INDENT, 23, subject.strip(), pen.faint, 11)
    else:
        title = pen.shortened(f"{pane.tap}   {subject}", room, 14)
        pen.write(_INDENT, _HEADER / 2, title, pen.ink, 14)
    pen.write(pen.width - _INDENT, 9 if is_narrow else _HEADER / 2, when, pen.ink, align=1)

    width = min(_BAR_WIDTH, pen.width / 4)
    bars = Rect(_INDENT, picture.bottom + 3, _INDENT + width, picture.bottom + 3 + _BARS_HEIGHT)
    draw_legend(pen, bars, description.legend)
    _write_caption(pen, bars.right + 2 * _INDENT, picture.bottom + 10, description)
    return pen.image


def _write_caption(pen: Pen, left: float, y: float, description: PaneDescription) -> None:
    """Writes the statistics, marks and notes one after another, on as many lines as they take."""
    x = left

    def make_room(width: float) -> None:
        nonlocal x, y
        if x > left and x + width > pen.width:
            x, y = left, y + _CAPTION_LINE

    def write(text: str, colour: Colour) -> float:
        make_room(pen.measure(text, SMALL))
        return pen.write(x, y, text, colour, SMALL)

    for name, text, colour in labelled_statistics(pen, description):
        x = write(text if name in _WRITTEN_WITHOUT_NAME else f"{name} {text}", colour) + _GAP
    for colour, text in description.legend.marks:
        make_room(SWATCH + pen.measure(text, SMALL))
        x = draw_mark(pen, x, y, colour, text) + _GAP
    for note in description.notes:
        x = write(note, pen.ink) + _GAP
