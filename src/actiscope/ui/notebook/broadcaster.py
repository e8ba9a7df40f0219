"""This module is the kernel's end of js/src/link.ts: it serves each view of the widget.

A view here is one copy of the widget in a browser. `Broadcaster` handles the views' messages, and
has for each a `Stream`, which decides when to send a frame. All times are in seconds.
"""

import itertools
import math
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import msgspec

from actiscope.core.actions import Action, Click, Drag, OpenGraph, Play, Pointer, Zoom
from actiscope.core.messages import as_builtins, as_json
from actiscope.core.threads import soonest
from actiscope.core.view import Screen
from actiscope.io.protocol import RANK_STATISTICS
from actiscope.render.jobs import EncodedImage, Encoding
from actiscope.render.renderer import RenderError
from actiscope.ui.actions import apply_action
from actiscope.ui.frame_messages import FrameUpdate, MemoryInUse
from actiscope.ui.menus import Menus
from actiscope.ui.notebook import messages, requests
from actiscope.ui.notebook.chart_senders import OverviewSender, RankMapSender
from actiscope.ui.notebook.requests import AskForOverview, BrowserRequest, DescribeView
from actiscope.ui.notebook.settings import findings, settings
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.viewer import Viewer

# Limits on what is sent but unconfirmed: in messages, and in frames of the largest allowed size.
_WINDOW_MESSAGES, _WINDOW_FRAMES = 6, 1.5
_LEAST_INTERVAL, _TIMED_INTERVAL = 1 / 45, 0.5
_COVERAGE_INTERVAL = 0.3
_STALLED_AFTER = 2.0
_GESTURE_GAP = 0.15  # in the midst of a zoom or a drag, speed matters more than detail
# A frame may take this long on the link, so that a new choice never queues for long.
_LINK_TIME = 0.13
_FIRST_BYTES, _LEAST_BYTES, _MEASURABLE_BYTES = 150_000, 12_000, 3_000
# An unchanged picture is sent again at higher quality: (after this long, times the size limit).
_REFINEMENTS = ((0.3, 3), (2.0, 15))

# While no view can be heard, all get one stream, with this size if none has given its own.
_EVERY_VIEW, _LIKELY_SCREEN, _LIKELY_ROWS = "*", Screen(470, 250), 28
_REPEAT_INTERVAL = 2.0  # at which that stream has everything again, for a view that came late
_MOST_VIEWS = 16
_LONGEST_SIDE = 4096  # device pixels; a larger view is drawn at a lower density
_ROLL_CALL_INTERVALS = (1.0, 10.0)  # from the first, growing to the second
_RETURN_TIME = 10.0  # seconds; moving a cell takes its view off the page for a moment
_INPUT_BLOCKED = (
    "This notebook does not deliver clicks or keys while a cell runs. The picture updates twice "
    "a second, and the controls take effect when the cell ends."
)


class Signatures(NamedTuple):
    """Holds a value for each part of the display, which changes whenever that part does."""

    choice: object
    picture: object
    text: object
    coverage: object = None  # which changes at every step, and so waits for the next picture


class Transmission(NamedTuple):
    """A transmission says how to encode the next frame, and its size limit."""

    encoding: Encoding
    max_bytes: int


class Stream:
    """Decides what to send to one view and when, so that a slow link builds no backlog."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.visible = True
        self.pointer: tuple[float, float] | None = None
        self.squeezed = False
        self.most_bytes: float = math.inf  # in a frame, however fast the link is
        self.lists_taps = False  # a notebook has an ipywidgets dropdown for them
        self.listed_menus: Menus | None = None  # as last sent
        self.listed_findings: int | None = None  # the version of the findings last sent
        self._sent: Signatures | None = None
        self._sent_at = self._chosen_at = self._painted_at = self._waiting_since = -math.inf
        self._refinements = len(_REFINEMENTS)
        self._unconfirmed: dict[int, int] = {}  # bytes, by index
        self._rates: deque[float] = deque(maxlen=4)

    def stalled(self, now: float) -> bool:
        return bool(self._unconfirmed) and now > self._waiting_since + _STALLED_AFTER

    def plan(
        self, wanted: Signatures, now: float, *, timed: bool = False
    ) -> Transmission | float | None:
        """Return what to send now, or the seconds until there may be something, or None.

        `timed` sends at a fixed interval, for when confirmations cannot arrive.
        """
        sent = self._sent
        chosen = sent is None or sent.choice != wanted.choice
        if not self.visible:
            return None
        size = self._max_bytes()
        # A change that the user made may exceed the limits by one frame.
        crowded = len(self._unconfirmed) >= _WINDOW_MESSAGES + chosen
        full = sum(self._unconfirmed.values()) >= (_WINDOW_FRAMES + chosen) * size
        if not timed and (crowded or full):
            return None if self.stalled(now) else _STALLED_AFTER

        due = self._sent_at + (_TIMED_INTERVAL if timed else _LEAST_INTERVAL)
        if sent is None or chosen or sent.picture != wanted.picture:
            is_gesture = chosen and now < self._chosen_at + _GESTURE_GAP
            plan = Transmission("coarse" if is_gesture else "fast", size)
        elif sent.text != wanted.text:
            plan = Transmission("none", size)
        elif sent.coverage != wanted.coverage:
            plan, due = Transmission("none", size), self._sent_at + _COVERAGE_INTERVAL
        elif self._refinements < len(_REFINEMENTS):
            wait, factor = _REFINEMENTS[self._refinements]
            plan, due = Transmission("best", size * factor), self._painted_at + wait
        else:
            return None
        return plan if now >= due else due - now

    def record(
        self,
        index: int,
        wanted: Signatures,
        plan: Transmission,
        image: EncodedImage | None,
        now: float,
        text_bytes: int = 0,
    ) -> None:
        if not self._unconfirmed:
            self._waiting_since = now
        self._unconfirmed[index] = len(image.data) + text_bytes if image else 0
        if self._sent is not None and self._sent.choice != wanted.choice:
            self._chosen_at = now
        self._sent, self._sent_at = wanted, now
        if plan.encoding != "none":
            self.squeezed = image is not None and image.squeezed
            self._painted_at = now
            self._refinements = self._refinements + 1 if plan.encoding == "best" else 0
            if image is None or image.mimetype == "image/png":
                self._refinements = len(_REFINEMENTS)

    def confirm(self, index: int, delay: float, now: float) -> None:
        """Note that message `index` has arrived, and update the link's estimated speed.

        `delay` is how much longer the message took than the quickest one did.
        """
        if (size := self._unconfirmed.get(index, 0)) >= _MEASURABLE_BYTES:
            self._rates.append(size / max(delay, 0.002))
        self._forget(index)
        self._waiting_since = now

    def write_off(self, index: int, now: float) -> None:
        """Stop waiting for the messages before roll call `index`, which the view answered.

        Each of them was either shown or lost, so the picture is sent again.
        """
        self._forget(index)
        self._sent, self._waiting_since = None, now

    def _max_bytes(self) -> int:
        # The best of the last few, since a busy page makes single frames late.
        fitting = max(self._rates) * _LINK_TIME if self._rates else _FIRST_BYTES
        return int(max(min(fitting, self.most_bytes), _LEAST_BYTES))

    def _forget(self, index: int) -> None:
        self._unconfirmed = {key: size for key, size in self._unconfirmed.items() if key > index}


class Broadcaster:
    """Handles the messages of every view of one widget, and sends each its frames.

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
        self._streams: dict[str, Stream] = {}
        self._overviews: weakref.WeakKeyDictionary[Stream, OverviewSender] = (
            weakref.WeakKeyDictionary()
        )
        # For each view that shows the graph, the parts that were last sent.
        self._graphs: weakref.WeakKeyDictionary[Stream, dict[str, object]] = (
            weakref.WeakKeyDictionary()
        )
        self._rank_maps: weakref.WeakKeyDictionary[Stream, RankMapSender] = (
            weakref.WeakKeyDictionary()
        )
        self._menus: Menus = {}
        self._left_at = math.inf  # when a view was last taken off a page
        self._indices = itertools.count(1)
        if can_resume:
            viewer.data.breaks.hosts[self] = -math.inf
        self._to_everyone: Stream | None = None  # while input is blocked
        self._repeat_at = -math.inf
        self._called_at, self._call_interval = -math.inf, _ROLL_CALL_INTERVALS[0]

    @property
    def watching(self) -> bool:
        now = perf_counter()
        is_seen = any(each.visible and not each.stalled(now) for each in self._streams.values())
        return is_seen or self._is_input_blocked()

    @property
    def is_shown(self) -> bool:
        """Whether a view is on a page, or has only just left it.

        It is also true before the first view: the page may be closed, and show the widget when
        opened.
        """
        return bool(self._streams) or perf_counter() < self._left_at + _RETURN_TIME

    def note_activity(self) -> None:
        """Note that a user who could resume training is present. Any thread may call this."""
        if self in (hosts := self._viewer.data.breaks.hosts):
            hosts[self] = perf_counter()

    def receive(self, name: str, request: BrowserRequest) -> None:
        """Handle a request from the view with this name."""
        now = perf_counter()
        if isinstance(request, requests.ViewGone):
            self._streams.pop(name, None)
            self._left_at = now
            return
        self.note_activity()
        if isinstance(request, DescribeView):
            self._describe(name, request, now)
            return
        if (stream := self._streams.get(name)) is None:
            self._call_roll(now)
            return
        viewer, ratio = self._viewer, stream.screen.ratio
        match request:
            case requests.ConfirmFrame(index, delay):
                stream.confirm(index, delay, now)
            case Pointer(at):
                stream.pointer = at and (at[0] * ratio, at[1] * ratio)
            case Play():
                self._play(name)
            case requests.SavePicture():
                self._save(name, stream.screen)
            case requests.OpenWindow() | requests.PageReloaded() | requests.Poll():
                pass  # the notebook's host answers these
            case AskForOverview():
                self._overviews.setdefault(stream, OverviewSender(viewer, name)).ask(request)
            case requests.OverviewClick(band, column):
                if (overview := self._overviews.get(stream)) is not None:
                    overview.click(band, column)
            case requests.RankMapClick(band, column):
                if (rank_map := self._rank_maps.get(stream)) is not None:
                    rank_map.click(band, column)
            case _:
                apply_action(viewer, _in_device_pixels(request, ratio), stream.screen)

    def refresh(self, showing: Sequence[ResolvedPane], menus: Menus) -> float | None:
        is_blocked, self._menus = self._is_input_blocked(), menus
        self._follow_blocking(is_blocked)
        delays: list[float | None] = [_TIMED_INTERVAL if is_blocked else None]
        for name, stream in self._served().items():
            self._send_graph(name, stream)
            wanted = self._wanted(stream, showing)
            plan = stream.plan(wanted, perf_counter(), timed=is_blocked)
            if isinstance(plan, Transmission):
                self._transmit(name, stream, showing, wanted, plan)
                plan = stream.plan(wanted, perf_counter(), timed=is_blocked)
            delays.append(0.0 if isinstance(plan, Transmission) else plan)
            if not is_blocked and stream.visible and stream.stalled(perf_counter()):
                delays.append(self._call_roll(perf_counter()))
            if (overview := self._overviews.get(stream)) is not None:
                shown = showing[self._viewer.view.active]
                delays.append(overview.refresh(shown, stream.screen, self._send))
            if (rank_map := self._rank_maps.get(stream)) is not None:
                delays.append(rank_map.refresh(stream.screen, self._send))
        if self._viewer.data.breaks.halt:
            self._call_interval = _ROLL_CALL_INTERVALS[0]  # training resumes if nobody answers
            delays.append(self._call_roll(perf_counter()))
        return soonest(delays)

    def finish(self, showing: Sequence[ResolvedPane]) -> None:
        """Send each view a last picture at the best quality, and forget the views."""
        for name, stream in self._served().items():
            wanted = self._wanted(stream, showing)
            self._transmit(name, stream, showing, wanted, Transmission("best", 1_000_000))
        self._streams, self._to_everyone = {}, None
        self._viewer.data.breaks.hosts.pop(self, None)

    def _served(self) -> dict[str, Stream]:
        return {_EVERY_VIEW: self._to_everyone} if self._to_everyone else self._streams

    def _follow_blocking(self, is_blocked: bool) -> None:
        """Keep one stream for all views while input is blocked, and ask what they would ask."""
        now, stream = perf_counter(), self._to_everyone
        if not is_blocked:
            for each in self._streams.values() if stream else ():
                self._start_afresh(each, next(self._indices), now)
            self._to_everyone = None
            return
        if stream is None:
            screens = [each.screen for each in self._streams.values() if each.screen.width > 1]
            stream = self._to_everyone = Stream(screens[-1] if screens else _LIKELY_SCREEN)
            stream.lists_taps = True
        if now >= self._repeat_at:
            self._repeat_at = now + _REPEAT_INTERVAL
            self._start_afresh(stream, next(self._indices), now)
            if self._viewer.data.has_passes:
                rows = [each.name for each in self._viewer.data.tree()[:_LIKELY_ROWS]]
                self._overviews[stream] = OverviewSender(self._viewer, _EVERY_VIEW)
                self._overviews[stream].ask(AskForOverview("std", False, rows, afresh=True))

    def _start_afresh(self, stream: Stream, index: int, now: float) -> None:
        """Have everything sent again, since the messages before `index` may have been lost."""
        stream.write_off(index, now)
        stream.listed_findings = stream.listed_menus = None
        self._graphs.get(stream, {}).clear()
        self._overviews.pop(stream, None)

    def _send(self, message: FrameUpdate | messages.KernelMessage, buffers: list[bytes]) -> None:
        self._send_json(as_builtins(message), buffers)

    def _send_graph(self, name: str, stream: Stream) -> None:
        if self._viewer.graph_provider and (sent := self._graphs.get(stream)) is not None:
            parts = self._viewer.graph_provider.parts()
            if changed := {key: part for key, part in parts.items() if sent.get(key) is not part}:
                sent.update(changed)
                self._send(messages.GraphUpdate(name), [as_json(changed).encode()])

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

    def _describe(self, name: str, message: DescribeView, now: float) -> None:
        """Register or update a view from its "screen" message."""
        width, height = max(message.width, 1), max(message.height, 1)
        ratio = min(message.ratio, _LONGEST_SIDE / max(width, height))
        red, green, blue = message.background
        screen = Screen(round(width * ratio), round(height * ratio), ratio, (red, green, blue))
        # Reinserted, so that the oldest is evicted first. A reloaded page never sends "gone".
        stream = self._streams[name] = self._streams.pop(name, Stream(screen))
        if len(self._streams) > _MOST_VIEWS:
            del self._streams[next(iter(self._streams))]
        stream.visible = message.visible
        stream.lists_taps, stream.most_bytes = message.lists_taps, message.most_bytes or math.inf
        if message.shows_graph and self._viewer.graph_provider and stream not in self._graphs:
            self._graphs[stream] = {}
            self._viewer.graph_provider.apply_request(OpenGraph())
        self._rank_maps.pop(stream, None)
        if (
            self._viewer.remote
            and message.rank_statistic
            and message.rank_statistic in RANK_STATISTICS
        ):
            self._rank_maps[stream] = RankMapSender(
                self._viewer, name, self._viewer.remote, message.rank_statistic
            )
        if stream.visible:  # a hidden view may have no size
            stream.screen = screen
        if message.answers is not None and stream.stalled(now):
            self._start_afresh(stream, message.answers, now)
            self._call_interval = _ROLL_CALL_INTERVALS[0]

    def _call_roll(self, now: float) -> float | None:
        """Ask every view to answer, since a dropped connection loses frames and confirmations.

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

    def _wanted(self, stream: Stream, showing: Sequence[ResolvedPane]) -> Signatures:
        viewer = self._viewer
        return Signatures(
            choice=([each.pane for each in showing], stream.screen),
            picture=viewer.signature(showing),
            text=(
                stream.pointer,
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
        name: str,
        stream: Stream,
        showing: Sequence[ResolvedPane],
        wanted: Signatures,
        plan: Transmission,
    ) -> None:
        viewer, began = self._viewer, perf_counter()
        drawing, showing = viewer.try_drawing(showing, stream.screen, *plan, stream.pointer)
        index, image, status = next(self._indices), drawing.image, viewer.source.status()
        stream.record(index, wanted, plan, image, began, len(drawing.description))
        update = FrameUpdate(
            **msgspec.structs.asdict(settings(viewer, showing)),
            type="framebufferdata" if image else "caption",
            view=name,
            index=index,
            timestamp=time.time(),
            mimetype=image.mimetype if image else None,
            size=stream.screen[:2],
            panes=viewer.headings(showing, stream.screen),
            frozen=viewer.view.frozen,
            squeezed=stream.squeezed,
            cost=status.cost,
            coverage=status.coverage,
            route=viewer.renderer.route[:2],
            bytes=MemoryInUse(status.host_bytes + viewer.own_bytes, *viewer.renderer.gpu_bytes),
            problem=self._problem(),
        )
        if stream.listed_menus is not self._menus:
            stream.listed_menus = self._menus
            update.menus = {k: v for k, v in self._menus.items() if k != "tap" or stream.lists_taps}
        if viewer.data.has_passes and stream.listed_findings != (
            version := viewer.data.finding_log.version
        ):
            update.findings, stream.listed_findings = findings(viewer.data), version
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
