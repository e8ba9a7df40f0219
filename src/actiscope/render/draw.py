"""This module draws one RenderJob: it paints each pane, joins them and encodes the frame.

`draw` is the entry point. The encoders lower a frame's quality, and then its size, to fit the
job's byte limit.
"""

import io
import math
from collections.abc import Callable

import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import NDArray

from actiscope.core import view
from actiscope.core.labels import Label
from actiscope.core.messages import as_json
from actiscope.core.view import PaneRect, Screen
from actiscope.render.annotations import annotate
from actiscope.render.chart import LineChart, ScalarChart, TopValues
from actiscope.render.colour_image import ColourImage, Components
from actiscope.render.heat_map import HeatMap, Overlay, TokenText
from actiscope.render.jobs import DecodeTokens, Drawing, EncodedImage, Encoding, RenderJob
from actiscope.render.pane import PaneDrawing
from actiscope.render.pane_messages import PaneDescription
from actiscope.render.picture import Painter, blank_image
from actiscope.render.spectrogram import Spectrograms
from actiscope.run.rings import Readers
from actiscope.run.shared_memory import SharedMemory

_QUALITY, _SQUEEZED_QUALITY = 85, 55
_LEAST_SHRINK = 0.15

_DRAWINGS: dict[str, type[PaneDrawing]] = {
    view.RGB: ColourImage,
    view.COMPONENTS: Components,
    view.OVERLAY: Overlay,
    view.TEXT: TokenText,
    view.LINE: LineChart,
    view.BARS: LineChart,
    view.TOP: TopValues,
    view.TRACE: ScalarChart,
    view.SPECTROGRAM: Spectrograms,
}


def encode(
    paint: Callable[[float], NDArray[np.uint8]], encoding: Encoding, limit: float
) -> EncodedImage:
    """Paints and encodes a frame, in at most `limit` bytes if it can.

    `paint` takes a size factor. A frame is repainted smaller rather than scaled, to keep its peaks.
    """
    pixels = paint(1.0)
    if encoding == "best":
        data = _to_png(PIL.Image.fromarray(pixels).convert("RGB"))
        if len(data) <= limit:
            return EncodedImage(data, "image/png")
    quality = _SQUEEZED_QUALITY if encoding == "coarse" else _QUALITY
    if len(data := _to_jpeg(pixels, quality)) <= limit:
        return EncodedImage(data, "image/jpeg")
    shrink = 1.0
    while len(data := _to_jpeg(pixels, _SQUEEZED_QUALITY)) > limit and shrink > _LEAST_SHRINK:
        shrink = max(shrink * 0.9 * math.sqrt(limit / len(data)), _LEAST_SHRINK)
        pixels = paint(shrink)
    return EncodedImage(data, "image/jpeg", squeezed=True)


def encode_page(page: PIL.Image.Image, limit: float) -> EncodedImage:
    """Encodes an image that has text drawn in. It keeps its size, even if it exceeds `limit`."""
    if len(data := _to_png(page)) <= limit:
        return EncodedImage(data, "image/png")
    pixels = np.asarray(page.convert("RGBA"))
    if len(data := _to_jpeg(pixels, _QUALITY)) <= limit:
        return EncodedImage(data, "image/jpeg")
    return EncodedImage(_to_jpeg(pixels, _SQUEEZED_QUALITY), "image/jpeg", squeezed=True)


def _to_png(image: PIL.Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=2)
    return file.getvalue()


def _to_jpeg(pixels: NDArray[np.uint8], quality: int) -> bytes:
    # Full colour resolution, or a one-pixel mark would lose its colour to its neighbours.
    return bytes(simplejpeg.encode_jpeg(pixels, quality, "RGBA", "444", fastdct=True))


def _as_numbers(ids: list[int]) -> list[str]:
    return list(map(str, ids))


# NaN and overflow are expected in the tensors that are drawn, so NumPy must not warn of them.
@np.errstate(all="ignore")
def draw(
    job: RenderJob, ring: Readers, painter: Painter, decode_tokens: DecodeTokens = _as_numbers
) -> Drawing:
    """Draws a job. Raises TornSlotError if a ring slot that it read was overwritten meanwhile."""
    try:
        return _draw(job, ring, painter, decode_tokens)
    finally:
        for pane in filter(None, job.panes):
            for place in pane.places:
                ring.check(place)


def _draw(job: RenderJob, ring: Readers, painter: Painter, decode_tokens: DecodeTokens) -> Drawing:
    parts = job.screen.split(len(job.panes))
    panes = [
        pane and _DRAWINGS.get(pane.view, HeatMap)(pane, ring, part.screen, decode_tokens)
        for pane, part in zip(job.panes, parts, strict=True)
    ]
    drawn = [(pane, part) for pane, part in zip(panes, parts, strict=True) if pane]
    for pane, part in drawn:
        if job.pointer and part.holds(*job.pointer):
            x, y = job.pointer
            pane.description.hover = pane.point_at(x - part.left, y - part.top)

    def paint(shrink: float) -> NDArray[np.uint8]:
        if len(parts) == len(drawn) == 1:
            return drawn[0][0].paint(painter, shrink)
        pixels = blank_image(job.screen, shrink)
        for pane, part in drawn:
            own = pane.paint(painter, shrink)
            room = pixels[round(part.top * shrink) :, round(part.left * shrink) :]
            room[: len(own), : own.shape[1]] = own[: len(room), : room.shape[1]]
        return pixels

    image = None
    if job.encoding == "annotated":
        image = encode_page(_annotated_image(drawn, painter, job.screen), job.max_bytes or math.inf)
    elif isinstance(job.encoding, SharedMemory):
        with job.encoding.map(writable=True) as frame:
            frame.write(np.ascontiguousarray(paint(1.0)).data)
    elif job.encoding != "none":
        image = encode(paint, job.encoding, job.max_bytes or math.inf)
    for pane, part in drawn if len(parts) > 1 else ():
        _shift_description(pane.description, part)
    descriptions = [pane and pane.description for pane in panes]
    return Drawing(image, as_json(descriptions).encode())


def _annotated_image(
    drawn: list[tuple[PaneDrawing, PaneRect]], painter: Painter, screen: Screen
) -> PIL.Image.Image:
    pages = [
        annotate(pane.paint(painter), pane.job, pane.description, part.screen)
        for pane, part in drawn
    ]
    tops, height = sorted({part.top for _, part in drawn}), pages[0].height
    whole = PIL.Image.new("RGB", (screen.width, height * len(tops)), screen.background)
    for page, (_, part) in zip(pages, drawn, strict=True):
        whole.paste(page, (part.left, height * tops.index(part.top)))
    return whole


def _shift_description(description: PaneDescription, part: PaneRect) -> None:
    """Shifts a description's coordinates from the pane's own pixels to the frame's."""
    dx, dy = part.left, part.top
    description.labels = [Label(role, x + dx, y + dy, t) for role, x, y, t in description.labels]
    if sound := description.sound:
        left, top, right, bottom = sound.box
        sound.box = (left + dx, top + dy, right + dx, bottom + dy)
        sound.start, sound.end = sound.start + dx, sound.end + dx
