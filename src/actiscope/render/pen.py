"""Text and boxes on an image, placed in CSS pixels and drawn at the screen's own density."""

import functools
import math
from collections.abc import Iterable
from importlib import util
from pathlib import Path
from typing import NamedTuple

import PIL.Image
from PIL import ImageDraw, ImageFont

Colour = tuple[int, int, int] | str

_LONGEST_TEXT = 300
# By role: the shift from a label's point, and how much of it lies to the left.
_LABELS = {"tile": (0, -8, 0), "row": (-4, 0, 1), "column": (0, -9, 0.5)}
_INKS = {"light": (255, 255, 255), "dark": (0, 0, 0)}


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def holds(self, point: tuple[float, float] | None) -> bool:
        x, y = point or (-math.inf, 0)
        return self.left <= x < self.right and self.top <= y < self.bottom


class Pen:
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
        self, box: Box, colour: Colour, outline: Colour | None = None, radius: int = 0
    ) -> None:
        left, top, right, bottom = (round(side * self.ratio) for side in box)
        corners = (left, top, max(right - 1, left), max(bottom - 1, top))
        line = max(round(self.ratio), 1)
        self._draw.rounded_rectangle(corners, round(radius * self.ratio), colour, outline, line)

    def measure(self, text: str, size: int = 12) -> float:
        return _lettering(text, round(size * self.ratio)).width / self.ratio

    def write(
        self, x: float, y: float, text: str, colour: Colour, size: int = 12, align: float = 0
    ) -> float:
        """Centred on `y`, with the share `align` of it left of `x`. Returns where it ends."""
        mask = _lettering(text, round(size * self.ratio))
        left, top = (
            round(x * self.ratio - align * mask.width),
            round(y * self.ratio - mask.height / 2),
        )
        self.image.paste(colour, (left, top), mask)
        return (left + mask.width) / self.ratio

    def label(self, picture: Box, labels: Iterable[tuple[str, float, float, str]]) -> None:
        """As core/labels.py places them, in the picture's device pixels."""
        for role, x, y, text in labels:
            dx, dy, align = _LABELS.get(role, (0, 0, 0.5))
            x, y = picture.left + x / self.ratio + dx, picture.top + y / self.ratio + dy
            if not picture.holds((x, y)):
                continue
            if role == "foot":
                mask = _lettering(text, round(10 * self.ratio)).rotate(90, expand=True)
                corner = round(x * self.ratio - mask.width / 2), round((y + 4) * self.ratio)
                self.image.paste(self.faint, corner, mask)
            elif role == "large":
                self.write(x, y, text, self.ink, 28, align)
            else:
                self.write(x, y, text, _INKS.get(role, self.faint), 10, align)

    def shortened(self, text: str, width: float, size: int = 12) -> str:
        """The end of a layer's name says the most."""
        return _shortened(text[-_LONGEST_TEXT:], width * self.ratio, round(size * self.ratio))


@functools.lru_cache(maxsize=512)
def _shortened(text: str, width: float, size: int) -> str:
    endings = (f"…{text[start:]}" if start else text for start in range(len(text)))
    return next((each for each in endings if _font(size).getlength(each) <= width), "…")


@functools.lru_cache(maxsize=2048)
def _lettering(text: str, size: int) -> PIL.Image.Image:
    font, text = _font(size), text[:_LONGEST_TEXT].replace("\n", " ")
    mask = PIL.Image.new("L", (math.ceil(font.getlength(text)) + 1, sum(font.getmetrics())))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font)
    return mask


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """The one that comes with pygfx, found without the second that importing pygfx takes."""
    package = util.find_spec("pygfx")
    assert package is not None
    assert package.origin is not None
    path = Path(package.origin).with_name("data_files") / "NotoSans-Regular.ttf"
    return ImageFont.truetype(str(path), size, layout_engine=ImageFont.Layout.BASIC)
