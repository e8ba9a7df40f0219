"""One job, from the ring to an encoded frame."""

import json
import math
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from actiscope.core import view
from actiscope.core.view import Part, Screen
from actiscope.render.chart import Chart, Top, Trace
from actiscope.render.colour_image import ColourImage, Components
from actiscope.render.encode import encode, encode_page
from actiscope.render.heat_map import HeatMap, Overlay, Text
from actiscope.render.jobs import Drawing, Job, Spell
from actiscope.render.pane import PaneDrawing
from actiscope.render.picture import Painter
from actiscope.render.snapshot import annotate
from actiscope.render.sound import Spectrograms
from actiscope.ring.frame import write_frame
from actiscope.ring.rings import Readers

_DRAWINGS: dict[str, type[PaneDrawing]] = {
    view.RGB: ColourImage,
    view.COMPONENTS: Components,
    view.OVERLAY: Overlay,
    view.TEXT: Text,
    view.LINE: Chart,
    view.BARS: Chart,
    view.TOP: Top,
    view.TRACE: Trace,
    view.SPECTROGRAM: Spectrograms,
}


def _as_numbers(ids: list[int]) -> list[str]:
    return list(map(str, ids))


# NaN and overflow are this program's subject, not its errors.
@np.errstate(all="ignore")
def draw(job: Job, ring: Readers, painter: Painter, spell: Spell = _as_numbers) -> Drawing:
    """Raises TornSlotError rather than return anything read from a slot that was reused."""
    try:
        return _draw(job, ring, painter, spell)
    finally:
        for pane in filter(None, job.panes):
            for place in pane.places:
                ring.check(place)


def _draw(job: Job, ring: Readers, painter: Painter, spell: Spell) -> Drawing:
    parts = job.screen.split(len(job.panes))
    panes = [
        pane and _DRAWINGS.get(pane.view, HeatMap)(pane, ring, part.screen, spell)
        for pane, part in zip(job.panes, parts, strict=True)
    ]
    drawn = [(pane, part) for pane, part in zip(panes, parts, strict=True) if pane]
    for pane, part in drawn:
        if job.pointer and part.holds(*job.pointer):
            x, y = job.pointer
            pane.description["hover"] = pane.point_at(x - part.left, y - part.top)

    def paint(shrink: float) -> NDArray[np.uint8]:
        if len(parts) == len(drawn) == 1:
            return drawn[0][0].paint(painter, shrink)
        pixels = _blank(job.screen, shrink)
        for pane, part in drawn:
            own = pane.paint(painter, shrink)
            room = pixels[round(part.top * shrink) :, round(part.left * shrink) :]
            room[: len(own), : own.shape[1]] = own[: len(room), : room.shape[1]]
        return pixels

    image = None
    if job.encoding == "snapshot":
        image = encode_page(_snapshot(drawn, painter, job.screen), job.max_bytes or math.inf)
    elif job.encoding == "shared":
        write_frame(ring.host.handle, paint(1.0))
    elif job.encoding != "none":
        image = encode(paint, job.encoding, job.max_bytes or math.inf)
    for pane, part in drawn if len(parts) > 1 else ():
        _move(pane.description, part)
    descriptions = [pane and pane.description for pane in panes]
    return Drawing(image, json.dumps(descriptions, separators=(",", ":"), allow_nan=False).encode())


def _snapshot(
    drawn: list[tuple[PaneDrawing, Part]], painter: Painter, screen: Screen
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


def _move(description: dict[str, Any], part: Part) -> None:
    """From the pane's own pixels to the frame's."""
    dx, dy = part.left, part.top
    description["labels"] = [(role, x + dx, y + dy, t) for role, x, y, t in description["labels"]]
    if sound := description.get("sound"):
        left, top, right, bottom = sound["box"]
        box = (left + dx, top + dy, right + dx, bottom + dy)
        sound |= {"start": sound["start"] + dx, "end": sound["end"] + dx, "box": box}


def _blank(screen: Screen, shrink: float) -> NDArray[np.uint8]:
    height, width = (max(round(side * shrink), 1) for side in (screen.height, screen.width))
    return np.full((height, width, 4), (*screen.background, 255), np.uint8)
