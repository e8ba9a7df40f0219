"""This module exports a viewer's contents as an HTML page, a PNG, or a GIF or WebP animation.

An animation has a frame for each kept pass, up to `MOST_FRAMES`. The page is self-contained, and
its data is an `ExportContent`.
"""

import base64
import functools
import io
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import PIL.Image

from actiscope.core.files import write_output
from actiscope.core.findings import Finding
from actiscope.core.form import evenly
from actiscope.core.messages import as_builtins
from actiscope.core.names import OUTPUT, TRAIN
from actiscope.core.view import Pane, Screen, View
from actiscope.render.pane_messages import decode_descriptions
from actiscope.run.charts import CHARTED
from actiscope.run.data import RunData
from actiscope.ui.export_messages import (
    ExportContent,
    ExportedChart,
    ExportedOverview,
    ExportedPicture,
)
from actiscope.ui.layer_list import LayerList
from actiscope.ui.notebook.html_file import data_address, page_of
from actiscope.ui.notebook.settings import findings
from actiscope.ui.overview import OverviewChart, OverviewRequest
from actiscope.ui.timeline import axis_for, describe_timeline, scalars_at
from actiscope.ui.view_renderer import ViewRenderer
from actiscope.ui.viewer import Viewer

MOST_FRAMES = 200
_ANIMATION_SCREEN = Screen(720, 400)
# The animation's target length in seconds; then in ms, a frame's limits and the last frame's time.
_SECONDS, _SHORTEST, _LONGEST, _LAST = 10, 50, 400, 1500

MOST_TAPS, _MOST_FINDINGS = 100, 20  # that get a picture in the page
_PAGE_SCREEN = Screen(960, 400)
_LARGEST_VIEW, _LARGEST_OTHER = 2_000_000, 150_000  # bytes


def as_gif(viewer: Viewer) -> bytes:
    """Return the animation as a GIF.

    A palette chosen by coverage keeps a lone NaN's colour, and dithering would look like data.
    """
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
    """Yield the animation's frames. Each is a job of its own, so the widget stays responsive."""
    renderer, call = viewer.worker.call(viewer.detached), viewer.worker.call
    drawn: dict[int, bytes] = {}
    for stop in call(lambda: _stops(renderer)):
        if frame := call(functools.partial(_draw, renderer, stop)):
            drawn.setdefault(*frame)
    if len(drawn) < 2:
        tap = renderer.data.resolve(renderer.view.panes[renderer.view.active]).tap
        raise LookupError(
            f"An animation needs two pictures of {repr(tap) if tap else 'a tap'}, and {len(drawn)} "
            f"{'was' if drawn else 'were'} kept. To keep more, have the tap on screen during "
            "training, or use scope.probe() or scope.capture(). You can also record the run with "
            "watch(record=path), and export it with actiscope.open(path).export()."
        )
    pages = [PIL.Image.open(io.BytesIO(png)) for _, png in sorted(drawn.items())]
    size = max(each.size for each in pages)  # a row of panes may have had no picture
    for page in pages:
        frame_of_size = PIL.Image.new("RGB", size, _ANIMATION_SCREEN.background)
        frame_of_size.paste(page)
        page.close()
        yield frame_of_size


def _stops(renderer: ViewRenderer) -> list[int | None]:
    """Return the indices of the passes to draw, and then None for the latest pass."""
    renderer.freeze(False)
    stops = renderer.data.timeline(renderer.data.resolve(renderer.view.panes[renderer.view.active]))
    return [*evenly([n for n in stops.passes if n in stops.pictured], MOST_FRAMES - 1), None]


def _draw(renderer: ViewRenderer, stop: int | None) -> tuple[int, bytes] | None:
    renderer.choose(rewound=stop)
    showing = renderer.showing()
    if (snapshot := showing[renderer.view.active].snapshot) is None:
        return None
    return snapshot.pass_index, renderer.screenshot_of(showing, _ANIMATION_SCREEN).data


def as_page(viewer: Viewer) -> bytes:
    data, call = viewer.data, viewer.worker.call
    pane = call(lambda: viewer.data.resolve(viewer.view.panes[viewer.view.active]))
    phase, found = pane.phase or TRAIN, data.finding_log.findings()
    taps = evenly(list(data.history.taps.get(phase, ())), MOST_TAPS)

    def alone(point: Callable[[ViewRenderer], None]) -> ExportedPicture:
        renderer = viewer.detached()
        renderer.panes.restore(View((Pane(phase=phase, colours=pane.colours),)))
        point(renderer)
        return _picture(renderer, _LARGEST_OTHER)

    def of_finding(finding: Finding) -> ExportedPicture:
        return alone(lambda renderer: renderer.show_finding(finding, _PAGE_SCREEN))

    def of_tap(tap: str) -> ExportedPicture:
        return alone(lambda renderer: renderer.choose(tap=tap, kind=OUTPUT))

    content = ExportContent(
        title=data.title,
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
        ending=data.state_text,
        notice=call(lambda: viewer.notice) or "",
        view=call(lambda: _picture(viewer.detached(), _LARGEST_VIEW)),
        taps=[(tap, call(functools.partial(of_tap, tap))) for tap in taps],
        findings=findings(data),
        coverage=viewer.source.status().coverage,
        evidence=[
            (each.kind, each.tap, each.pass_index, call(functools.partial(of_finding, each)))
            for each in found[:_MOST_FINDINGS]
            if "ranks" not in each.figures  # this rank's picture would not show it
        ],
        overview=_overview(data, Pane(pane.tap, phase=phase), [*taps, pane.tap or ""]),
    )
    text = "\n".join([data.title, data.state_text, *(f"{each} {each.advice}" for each in found)])
    return page_of(as_builtins(content), text, "still").encode(errors="backslashreplace")


def _picture(renderer: ViewRenderer, limit: int) -> ExportedPicture:
    showing, image, panes = renderer.showing(), None, []
    if any(each.snapshot for each in showing):
        image, description = renderer.draw(showing, _PAGE_SCREEN, "best", limit)
        panes = decode_descriptions(description)
    return ExportedPicture(
        image=image and data_address(image),
        squeezed=bool(image and image.squeezed),
        size=_PAGE_SCREEN[:2],
        active=renderer.view.active,
        headings=renderer.headings(showing, _PAGE_SCREEN),
        panes=panes,
    )


def _overview(data: RunData, pane: Pane, taps: list[str]) -> ExportedOverview:
    history, phase, axis = data.history, pane.phase or TRAIN, axis_for(data, pane, is_log=False)
    usual = LayerList(history, phase, CHARTED[0], axis)
    rows = usual.rows(list(history.taps.get(phase, ())), None)
    charts = [
        OverviewChart(data, OverviewRequest(each, phase, axis, _PAGE_SCREEN))
        for each in (*CHARTED, *usual.signals)
    ]

    def exported(chart: OverviewChart) -> ExportedChart:
        layers = LayerList(history, phase, chart.asked.statistic, axis)
        return ExportedChart(
            chart=chart.description,
            buffers=list(map(_encoded, chart.buffers[:2])),
            sparks=list(map(layers.spark, rows)),
            values=layers.values(list(rows), None),
            bands=list(map(chart.bands_of, rows)),
        )

    found = ((tap, charts[0].distribution_of(tap)) for tap in dict.fromkeys(taps))
    return ExportedOverview(
        tree=list(data.tree()),
        timeline=msgspec.structs.replace(describe_timeline(data, pane, axis), pictures=[]),
        scalars=scalars_at(history, None),
        rows=list(rows.items()),
        distributions=[(tap, each[0], _encoded(each[1])) for tap, each in found if each],
        charts={chart.asked.statistic: exported(chart) for chart in charts},
    )


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


_WRITERS: dict[str, Callable[[Viewer], bytes]] = {
    ".html": as_page,
    ".png": lambda viewer: viewer.worker.call(lambda: viewer.png(Screen())),
    ".gif": as_gif,
    ".webp": as_webp,
}


def export(viewer: Viewer, path: Path, inputs: Iterable[Path]) -> None:
    """Write the format that the suffix of `path` names. `inputs` must not be overwritten."""
    if (write := _WRITERS.get(suffix := path.suffix.lower())) is None:
        raise ValueError(
            f"export() cannot write {path.name!r}: the name must end in one of "
            f"{', '.join(_WRITERS)}. To write a recording, use save()."
        )
    write_output(path, write(viewer), [suffix], inputs)
