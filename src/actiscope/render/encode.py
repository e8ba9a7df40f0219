"""Frames as bytes, within what the link can carry."""

import io
import math
from collections.abc import Callable

import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import NDArray

from actiscope.render.jobs import Encoding, Image

_QUALITY, _SQUEEZED_QUALITY = 85, 55
_SMALLEST = 0.15


def encode(paint: Callable[[float], NDArray[np.uint8]], encoding: Encoding, limit: float) -> Image:
    """`paint` takes a size factor: a frame is repainted smaller, never scaled, to keep peaks."""
    pixels = paint(1.0)
    if (
        encoding == "best"
        and len(data := to_png(PIL.Image.fromarray(pixels).convert("RGB"))) <= limit
    ):
        return Image(data, "image/png")
    quality = _SQUEEZED_QUALITY if encoding == "hasty" else _QUALITY
    if len(data := _to_jpeg(pixels, quality)) <= limit:
        return Image(data, "image/jpeg")
    shrink = 1.0
    while len(data := _to_jpeg(pixels, _SQUEEZED_QUALITY)) > limit and shrink > _SMALLEST:
        shrink = max(shrink * 0.9 * math.sqrt(limit / len(data)), _SMALLEST)
        pixels = paint(shrink)
    return Image(data, "image/jpeg", squeezed=True)


def encode_page(page: PIL.Image.Image, limit: float) -> Image:
    """Its text is drawn in, so it keeps its size whatever the limit."""
    if len(data := to_png(page)) <= limit:
        return Image(data, "image/png")
    pixels = np.asarray(page.convert("RGBA"))
    if len(data := _to_jpeg(pixels, _QUALITY)) <= limit:
        return Image(data, "image/jpeg")
    return Image(_to_jpeg(pixels, _SQUEEZED_QUALITY), "image/jpeg", squeezed=True)


def to_png(image: PIL.Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=2)
    return file.getvalue()


def _to_jpeg(pixels: NDArray[np.uint8], quality: int) -> bytes:
    # Full colour resolution, or a one-pixel mark would lose its colour to its neighbours.
    return bytes(simplejpeg.encode_jpeg(pixels, quality, "RGBA", "444", fastdct=True))
