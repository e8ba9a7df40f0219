"""This module is the kernel's end of js/src/link.ts: it serves each viewport of the widget.

`Broadcaster` handles the viewports' messages, and sends each its frames. All times are in seconds.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import msgspec

from actiscope.core.actions import Action, Click, Drag, OpenGraph, Play, Pointer, Zoom
from actiscope.core.messages import as_builtins, as_json
from actiscope.core.threads import soonest
from actiscope.core.view import Screen
from actiscope.io.protocol import RANK_STATISTICS
from actiscope.render.renderer import RenderError
from actiscope.ui.actions import apply_action
from actiscope.ui.frame_messages import FrameUpdate, MemoryInUse
from actiscope.ui.menus import Menus
from actiscope.ui.notebook import messages, requests
from actiscope.ui.notebook.chart_senders import OverviewSender, RankMapSender
from actiscope.ui.notebook.requests import AskForOverview, BrowserRequest, DescribeViewport
from actiscope.ui.notebook.settings import findings, settings
from actiscope.ui.notebook.stream import TIMED_INTERVAL, Signatures, Stream, Transmission
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.viewer import Viewer

# While no viewport can be heard, all get one stream, with this size if none has given its own.
_EVERY_VIEWPORT, _LIKELY_SCREEN, _LIKELY_ROWS = "*", Screen(470, 250), 28
_REPEAT_INTERVAL = 2.0  # at which that stream has everything again, for a viewport that came late
_MOST_VIEWPORTS = 16
_LONGEST_SIDE = 4096  # device pixels; a larger viewport is drawn at a lower density
_ROLL_CALL_INTERVALS = (1.0, 10.0)  # from the first, growing to the second
_RETURN_TIME = 10.0  # seconds; moving a cell takes its viewport off the page for a moment
_INPUT_BLOCKED = (
    "This notebook does not deliver clicks or keys while a cell runs. The picture updates twice "
    "a second, and the controls take effect when the cell ends."
)


@dataclass(eq=False)
class _Viewport:
    """A viewport is one copy of the widget in a browser, with what it wants and has been sent."""

    name: str
    screen: Screen
    stream: Stream = field(default_factory=Stream)
    pointer: tuple[float, float] | None = None
    lists_taps: bool = False  # a notebook has an ipywidgets dropdown for them
    sent_menus: Menus | None = None
    sent_findings: int | None = None  # their version
    sent_graph: dict[str, object] | None = None  # its parts, once the viewport has shown it
    overview: OverviewSender | None = None
    rank_map: RankMapSender | None = None

    def start_afresh(self, index: int, now: float) -> None:
        """Have everything sent again, since the messages before `index` may have been lost."""
        self.stream.write_off(index, now)
        self.sent_findings = self.sent_menus = self.overview = None
        if self.sent_graph is not None:
            self.sent_graph = {}


class Broadcaster:
    """Handles the messages of every viewport of one widget, and sends each its frames.

    It runs on the viewer's thread.
    """

    def __init__(
        self,
        viewer: Viewer,
        send_json: Callable[[dict[str, Any], list[bytes]], None],
        is_input_blocked: Callable[[], bool],
        can_resume: bool,
    ) -> None:
        self._viewer, self._send_json, self._is_input_blocked = viewer, send_json, is_input_blocked
        self._viewports: dict[str, _Viewport] = {}
        self._menus: Menus = {}
        self._left_at = math.inf  # when a viewport was last taken off a page
        self._indices = itertools.count(1)
        if can_resume:
            viewer.data.breaks.hosts[self] = -math.inf
        self._to_everyone: _Viewport | None = None  # while input is blocked
        self._repeat_at = -math.inf
        self._called_at, self._call_interval = -math.inf, _ROLL_CALL_INTERVALS[0]

    @property
    def watching(self) -> bool:
        now = perf_counter()
        streams = (each.stream for each in self._viewports.values())
        is_seen = any(each.visible and not each.stalled(now) for each in streams)
        return is_seen or self._is_input_blocked()

    @property
    def is_shown(self) -> bool:
        """Whether a viewport is on a page, or has only just left it.

        It is also true before the first viewport: the page may be closed, and show the widget when
        opened.
        """
        return bool(self._viewports) or perf_counter() < self._left_at + _RETURN_TIME

    def note_activity(self) -> None:
        """Note that a user who could resume training is present. Any thread may call this."""
        if self in (hosts := self._viewer.data.breaks.hosts):
            hosts[self] = perf_counter()

    def receive(self, name: str, request: BrowserRequest) -> None:
        """Handle a request from the viewport with this name."""
        now = perf_counter()
        if isinstance(request, requests.ViewportGone):
            self._viewports.pop(name, None)
            self._left_at = now
            return
        self.note_activity()
        if isinstance(request, DescribeViewport):
            self._describe(name, request, now)
            return
        if (viewport := self._viewports.get(name)) is None:
            self._call_roll(now)
            return
        viewer, ratio = self._viewer, viewport.screen.ratio
        match request:
            case requests.ConfirmFrame(index, delay):
                viewport.stream.confirm(index, delay, now)
            case Pointer(at):
                viewport.pointer = at and (at[0] * ratio, at[1] * ratio)
            case Play():
                self._play(name)
            case requests.SavePicture():
                self._save(name, viewport.screen)
            case requests.OpenWindow() | requests.PageReloaded() | requests.Poll():
                pass  # the notebook's host answers these
            case AskForOverview():
                viewport.overview = viewport.overview or OverviewSender(viewer, name)
                viewport.overview.ask(request)
            case requests.OverviewClick(band, column):
                if viewport.overview is not None:
                    viewport.overview.click(band, column)
            case requests.RankMapClick(band, column):
                if viewport.rank_map is not None:
                    viewport.rank_map.click(band, column)
            case _:
                apply_action(viewer, _in_device_pixels(request, ratio), viewport.screen)

    def refresh(self, showing: Sequence[ResolvedPane], menus: Menus) -> float | None:
        is_blocked, self._menus = self._is_input_blocked(), menus
        self._follow_blocking(is_blocked)
        delays: list[float | None] = [TIMED_INTERVAL if is_blocked else None]
        for viewport in self._served():
            self._send_graph(viewport)
            stream, wanted = viewport.stream, self._wanted(viewport, showing)
            plan = stream.plan(wanted, perf_counter(), timed=is_blocked)
            if isinstance(plan, Transmission):
                self._transmit(viewport, showing, wanted, plan)
                plan = stream.plan(wanted, perf_counter(), timed=is_blocked)
            delays.append(0.0 if isinstance(plan, Transmission) else plan)
            if not is_blocked and stream.visible and stream.stalled(perf_counter()):
                delays.append(self._call_roll(perf_counter()))
            if viewport.overview is not None:
                shown = showing[self._viewer.view.active]
                delays.append(viewport.overview.refresh(shown, viewport.screen, self._send))
            if viewport.rank_map is not None:
                delays.append(viewport.rank_map.refresh(viewport.screen, self._send))
        if self._viewer.data.breaks.halt:
            self._call_interval = _ROLL_CALL_INTERVALS[0]  # training resumes if nobody answers
            delays.append(self._call_roll(perf_counter()))
        return soonest(delays)

    def finish(self, showing: Sequence[ResolvedPane]) -> None:
        """Send each viewport a last picture at the best quality, and forget the viewports."""
        for viewport in self._served():
            wanted = self._wanted(viewport, showing)
            self._transmit(viewport, showing, wanted, Transmission("best", 1_000_000))
        self._viewports, self._to_everyone = {}, None
        self._viewer.data.breaks.hosts.pop(self, None)

    def _served(self) -> Iterable[_Viewport]:
        return [self._to_everyone] if self._to_everyone else self._viewports.values()

    def _follow_blocking(self, is_blocked: bool) -> None:
        """Keep one stream for all viewports while input is blocked, and ask what they would ask."""
        now, shared = perf_counter(), self._to_everyone
        if not is_blocked:
            for each in self._viewports.values() if shared else ():
                each.start_afresh(next(self._indices), now)
            self._to_everyone = None
            return
        if shared is None:
            screens = [each.screen for each in self._viewports.values() if each.screen.width > 1]
            screen = screens[-1] if screens else _LIKELY_SCREEN
            shared = self._to_everyone = _Viewport(_EVERY_VIEWPORT, screen, lists_taps=True)
        if now >= self._repeat_at:
            self._repeat_at = now + _REPEAT_INTERVAL
            shared.start_afresh(next(self._indices), now)
            if self._viewer.data.has_passes:
                rows = [each.name for each in self._viewer.data.tree()[:_LIKELY_ROWS]]
                shared.overview = OverviewSender(self._viewer, shared.name)
                shared.overview.ask(AskForOverview("std", False, rows, afresh=True))

    def _send(self, message: FrameUpdate | messages.KernelMessage, buffers: list[bytes]) -> None:
        self._send_json(as_builtins(message), buffers)

    def _send_graph(self, viewport: _Viewport) -> None:
        if self._viewer.graph_provider and (sent := viewport.sent_graph) is not None:
            parts = self._viewer.graph_provider.parts()
            if changed := {key: part for key, part in parts.items() if sent.get(key) is not part}:
                sent.update(changed)
                self._send(messages.GraphUpdate(viewport.name), [as_json(changed).encode()])

    def _play(self, name: str) -> None:
        if (sound := self._viewer.play()) is not None:
            samples, rate = sound
            clip = messages.AudioClip(name, rate, len(samples))
            self._send(clip, [samples.astype("<f4").tobytes()])

    def _save(self, name: str, screen: Screen) -> None:
        try:
            self._send(messages.SavedPicture(name), [self._viewer.png(screen)])
        except (LookupError, RenderError) as error:
            self._send(messages.Notice(name, str(error)), [])

    def _describe(self, name: str, message: DescribeViewport, now: float) -> None:
        """Register or update a viewport from its "screen" message."""
        width, height = max(message.width, 1), max(message.height, 1)
        ratio = min(message.ratio, _LONGEST_SIDE / max(width, height))
        red, green, blue = message.background
        screen = Screen(round(width * ratio), round(height * ratio), ratio, (red, green, blue))
        # Reinserted, so that the oldest is evicted first. A reloaded page never sends "gone".
        viewport = self._viewports[name] = self._viewports.pop(name, _Viewport(name, screen))
        if len(self._viewports) > _MOST_VIEWPORTS:
            del self._viewports[next(iter(self._viewports))]
        viewer, stream = self._viewer, viewport.stream
        stream.visible, stream.most_bytes = message.visible, message.most_bytes or math.inf
        viewport.lists_taps, viewport.rank_map = message.lists_taps, None
        if message.shows_graph and viewer.graph_provider and viewport.sent_graph is None:
            viewport.sent_graph = {}
            viewer.graph_provider.apply_request(OpenGraph())
        if viewer.remote and (statistic := message.rank_statistic or "") in RANK_STATISTICS:
            viewport.rank_map = RankMapSender(viewer, name, viewer.remote, statistic)
        if stream.visible:  # a hidden viewport may have no size
            viewport.screen = screen
        if message.answers is not None and stream.stalled(now):
            viewport.start_afresh(message.answers, now)
            self._call_interval = _ROLL_CALL_INTERVALS[0]

    def _call_roll(self, now: float) -> float | None:
        """Ask every viewport to answer, since a dropped connection loses frames and confirmations.

        It returns the seconds until the next roll call, or None if none is scheduled.
        """
        least, most = _ROLL_CALL_INTERVALS
        if now > self._called_at + 2 * most:
            self._call_interval = least
        if now >= self._called_at + self._call_interval:
            self._called_at, self._call_interval = now, min(self._call_interval * 1.2, most)
            self._send(messages.RollCall(next(self._indices)), [])
        # After a while only a change prompts a call, so that a closed tab leaves the kernel idle.
        return self._called_at + self._call_interval - now if self._call_interval < most else None

    def _wanted(self, viewport: _Viewport, showing: Sequence[ResolvedPane]) -> Signatures:
        viewer = self._viewer
        return Signatures(
            choice=([each.pane for each in showing], viewport.screen),
            picture=viewer.signature(showing),
            text=(
                viewport.pointer,
                viewer.view.frozen,
                viewer.renderer.route,
                self._problem(),
                self._menus,
                viewer.data.finding_log.version,
                settings(viewer, showing),
            ),
            coverage=viewer.source.status().coverage,
        )

    def _problem(self) -> str | None:
        return self._viewer.notice or (_INPUT_BLOCKED if self._is_input_blocked() else None)

    def _transmit(
        self,
        viewport: _Viewport,
        showing: Sequence[ResolvedPane],
        wanted: Signatures,
        plan: Transmission,
    ) -> None:
        viewer, stream, began = self._viewer, viewport.stream, perf_counter()
        drawing, showing = viewer.try_drawing(showing, viewport.screen, *plan, viewport.pointer)
        index, image, status = next(self._indices), drawing.image, viewer.source.status()
        stream.record(index, wanted, plan, image, began, len(drawing.description))
        update = FrameUpdate(
            **msgspec.structs.asdict(settings(viewer, showing)),
            type="framebufferdata" if image else "caption",
            viewport=viewport.name,
            index=index,
            timestamp=time.time(),
            mimetype=image.mimetype if image else None,
            size=viewport.screen[:2],
            panes=viewer.headings(showing, viewport.screen),
            frozen=viewer.view.frozen,
            squeezed=stream.squeezed,
            cost=status.cost,
            coverage=status.coverage,
            route=viewer.renderer.route[:2],
            bytes=MemoryInUse(status.host_bytes + viewer.own_bytes, *viewer.renderer.gpu_bytes),
            problem=self._problem(),
        )
        if viewport.sent_menus is not self._menus:
            viewport.sent_menus, update.menus = self._menus, dict(self._menus)
            if not viewport.lists_taps:
                update.menus.pop("tap", None)
        version = viewer.data.finding_log.version
        if viewer.data.has_passes and viewport.sent_findings != version:
            update.findings, viewport.sent_findings = findings(viewer.data), version
        self._send(update, [image.data, drawing.description] if image else [drawing.description])


def _in_device_pixels(action: Action, ratio: float) -> Action:
    match action:
        case Zoom(factor, x, y):
            return Zoom(factor, x * ratio, y * ratio)
        case Drag(dx, dy):
            return Drag(dx * ratio, dy * ratio)
        case Click(x, y):
            return Click(x * ratio, y * ratio)
    return action
