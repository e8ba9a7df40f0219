"""The view at each pass that there is a picture of."""

import functools
import io
from collections.abc import Iterable, Iterator
from typing import Any

import PIL.Image

from actiscope.core.spacing import evenly
from actiscope.core.view import Screen
from actiscope.viewer.easel import Easel
from actiscope.viewer.viewer import Viewer

MOST_FRAMES = 200
_SCREEN = Screen(720, 400)
_SECONDS, _SHORTEST, _LONGEST, _LAST = 10, 50, 400, 1500  # all but the first in milliseconds


def as_gif(viewer: Viewer) -> bytes:
    """A palette by coverage keeps a lone NaN's colour, and dithering would look like data."""
    method, frames = PIL.Image.Quantize.MAXCOVERAGE, _frames(viewer)
    paletted = (each.quantize(method=method, dither=PIL.Image.Dither.NONE) for each in frames)
    return _joined(paletted, "GIF")


def as_webp(viewer: Viewer) -> bytes:
    return _joined(_frames(viewer), "WEBP", lossless=True, quality=25, method=1)


def _joined(frames: Iterable[PIL.Image.Image], kind: str, **options: Any) -> bytes:
    (first, *rest), file = frames, io.BytesIO()
    pause = min(max(_SECONDS * 100 // len(rest) * 10, _SHORTEST), _LONGEST)
    pauses = [pause] * len(rest) + [_LAST]
    first.save(file, kind, save_all=True, append_images=rest, duration=pauses, loop=0, **options)
    return file.getvalue()


def _frames(viewer: Viewer) -> Iterator[PIL.Image.Image]:
    """One at a time, so that the widget goes on answering."""
    easel, call = viewer.worker.call(viewer.aside), viewer.worker.call
    drawn: dict[int, bytes] = {}
    for stop in call(lambda: _stops(easel)):
        if frame := call(functools.partial(_draw, easel, stop)):
            drawn.setdefault(*frame)
    if len(drawn) < 2:
        tap = easel.source.resolve(easel.view.panes[easel.view.active]).tap
        raise LookupError(
            f"An animation needs two pictures of {repr(tap) if tap else 'a tap'}, and {len(drawn)} "
            f"{'was' if drawn else 'were'} kept. They are kept of what is on screen, by "
            "scope.probe() and scope.capture(), and in the file of watch(record=), which "
            "actiscope.open(path).export() reads."
        )
    pages = [PIL.Image.open(io.BytesIO(png)) for _, png in sorted(drawn.items())]
    size = max(each.size for each in pages)  # a row of panes may have had no picture
    for page in pages:
        frame_of_size = PIL.Image.new("RGB", size, _SCREEN.background)
        frame_of_size.paste(page)
        page.close()
        yield frame_of_size


def _stops(easel: Easel) -> list[int | None]:
    easel.freeze(False)
    stops = easel.source.stops(easel.source.resolve(easel.view.panes[easel.view.active]))
    return [*evenly([n for n in stops.passes if n in stops.pictured], MOST_FRAMES - 1), None]


def _draw(easel: Easel, stop: int | None) -> tuple[int, bytes] | None:
    easel.choose(rewound=stop)
    showing = easel.showing()
    if (sample := showing[easel.view.active].sample) is None:
        return None
    return sample.pass_index, easel.snapshot_of(showing, _SCREEN).data
