"""This module runs the window's event loop: it handles input and decides when to redraw.

App connects the Surface (the native window), the Page (what is drawn on it) and the host. Player
plays waveforms.
"""

import math
import queue
from collections.abc import Callable
from time import perf_counter

import PIL.Image

from actiscope.core.actions import (
    Click,
    Drag,
    Fit,
    Key,
    Play,
    Pointer,
    SelectTap,
    StopPlaying,
    Zoom,
)
from actiscope.core.view import Screen
from actiscope.render.child_process import Child, ChildError
from actiscope.ui.window import messages
from actiscope.ui.window.messages import (
    Audio,
    MessageToHost,
    MessageToWindow,
    Open,
    Refusal,
    WindowUpdate,
)
from actiscope.ui.window.page import FRAME, HEADER, WIDTH, Page
from actiscope.ui.window.surface import Surface

_START_TIMEOUT = 10.0
_TAIL = 0.15  # extra seconds of playback, for a device that understates its latency

_PICTURE, _LEAST_PICTURE = (960, 540), (700, 200)
_MARGINS = (48, 28)  # of the picture, around its cells
_IDLE_WAIT, _CURSOR_WAIT = 0.25, 1 / 30
_DOUBLE_CLICK, _CLICK_TOLERANCE = 0.35, 4
_ZOOM_PER_NOTCH = 2**0.5


class Player:
    """Plays a waveform once, in a child process, and tracks the playback position."""

    def __init__(self) -> None:
        self._speaker: Child[Audio, messages.PlaybackStarted | Refusal] | None = None
        self._began = self._seconds = 0.0

    @property
    def is_playing(self) -> bool:
        return self._speaker is not None

    def play(self, audio: Audio) -> str | None:
        """Starts playing. Returns None, or the reason that it cannot."""
        self.stop()
        self._speaker = Child("actiscope.ui.window.speaker")
        try:
            answer = self._speaker.ask(audio, _START_TIMEOUT)
        except ChildError as error:
            answer = Refusal(f"There is no sound: the player {error}.")
        if isinstance(answer, Refusal):
            self.stop()
            return answer.reason
        self._began = perf_counter() + answer.latency
        self._seconds = audio.samples.shape[1] / audio.rate
        return None

    def position(self) -> float | None:
        """Returns the playback position in seconds, or None once playback is over."""
        seconds = max(perf_counter() - self._began, 0)
        is_over = not self.is_playing or seconds > self._seconds + _TAIL
        return None if is_over else min(seconds, self._seconds)

    def stop(self) -> None:
        if self._speaker is not None:
            self._speaker.close()
            self._speaker = None


class App:
    """Runs the window: shows the host's updates, and sends the user's input back to the host.

    Any thread may call `deliver`. Everything else is for the main thread.
    """

    def __init__(self, request: Open, send: Callable[[MessageToHost], None]) -> None:
        self._send = send
        self._surface = Surface(_framed(_PICTURE), _framed(_LEAST_PICTURE))
        self._page, self._player = Page(request.background), Player()
        self._inbox: queue.SimpleQueue[MessageToWindow | None] = queue.SimpleQueue()
        self._screen: Screen | messages.WindowHidden | None = None
        self._at: tuple[float, float] | None = None  # the pointer, within the picture
        self._dragging, self._clicked_at = False, -math.inf
        self._pressed_at: tuple[float, float] | None = None
        self._click: Click | None = None  # held until it is known not to be half a double-click
        self._stale = True
        self._surface.set_listener(self)

    def deliver(self, message: MessageToWindow | None) -> None:
        """Queues a message from the host, or None once the host has gone."""
        self._inbox.put(message)
        self._surface.wake()

    def run(self) -> None:
        surface, page, clock = self._surface, self._page, None
        self.expose()
        while not surface.is_closing:
            while not self._inbox.empty():
                self._receive(self._inbox.get())
            if self._player.is_playing and self._player.position() is None:
                self._stop()
            if self._stale or self._player.is_playing or page.clock() != clock:
                self._stale, clock = False, page.clock()
                if not surface.is_hidden:
                    surface.show(page.draw(surface.size, surface.ratio, self._player.position()))
            if self._click and perf_counter() > self._clicked_at + _DOUBLE_CLICK:
                self._send(self._click)
                self._click = None
            surface.wait(_CURSOR_WAIT if self._player.is_playing or self._click else _IDLE_WAIT)

    # The InputListener methods, which the surface calls.

    def key(self, name: str) -> None:
        page, self._stale = self._page, True
        page.notice = None
        if name == "?" or (name == "Escape" and page.shows_keys):
            page.shows_keys = not page.shows_keys
        elif name == "Escape":
            self._surface.close()
        elif name.lower() == "p":
            self._stop() if self._player.is_playing else self._send(Play())
        else:
            self._send(Key(name))
            if name.lower() == "r":
                self._fit_to_tensor()

    def point(self, at: tuple[float, float] | None) -> None:
        ratio, before = self._surface.ratio, self._at
        self._page.pointer = at and (at[0] / ratio, at[1] / ratio)
        self._at = at and (at[0] - round(WIDTH * ratio), at[1] - round(HEADER * ratio))
        if self._dragging and before and self._at:
            self._send(Drag(self._at[0] - before[0], self._at[1] - before[1]))
        self._send(Pointer(self._at if self._over_picture else None))
        self._stale = True

    def button(self, pressed: bool) -> None:
        page, self._dragging = self._page, pressed and self._over_picture
        if not pressed:
            at, start = self._at, self._pressed_at
            if at and start and math.dist(at, start) < _CLICK_TOLERANCE:
                self._click = Click(*at)
            else:
                self._clicked_at = -math.inf  # a drag or a second click starts no double-click
            return
        self._pressed_at, self._click = self._at if self._dragging else None, None
        if (tap := page.sidebar.tap_at(page.pointer)) is not None:
            self._send(SelectTap(tap))
        for key, box in page.buttons.items():
            if box.holds(page.pointer):
                self.key(key)
        if self._dragging and perf_counter() < self._clicked_at + _DOUBLE_CLICK:
            self._send(Fit())
            self._pressed_at = None
        self._clicked_at = perf_counter() if self._dragging else -math.inf

    def scroll(self, notches: float) -> None:
        if self._at is not None and self._over_picture:
            self._send(Zoom(_ZOOM_PER_NOTCH**notches, *self._at))
        elif self._at is not None and self._at[0] < 0:
            self._page.sidebar.scroll(notches)
            self._stale = True

    def expose(self) -> None:
        ratio, (width, height) = self._surface.ratio, self._picture_size
        screen = Screen(width, height, ratio, self._page.background)
        state = messages.WindowHidden() if self._surface.is_hidden else screen
        if state != self._screen:
            self._screen = state
            self._send(state)
        self._stale = True

    def _receive(self, message: MessageToWindow | None) -> None:
        self._stale = True
        match message:
            case WindowUpdate():
                self._take(message)
            case Audio():
                self._page.notice = self._player.play(message)
                if self._page.notice:
                    self._send(StopPlaying())
            case messages.RaiseWindow():
                self._surface.bring_to_front()
            case None:
                self._surface.close()

    def _take(self, update: WindowUpdate) -> None:
        frame, before = None, self._page.update
        if update.painted is not None:
            screen, memory = update.painted
            with memory.map(writable=False) as pixels:
                frame = PIL.Image.frombytes("RGB", screen[:2], pixels[:], "raw", "RGBX")
        self._send(messages.ConfirmUpdate())
        self._page.take(update, frame)
        if before is None or before.heading.tap != update.heading.tap:
            self._surface.retitle(" – ".join(filter(None, [update.heading.tap, "actiscope"])))
        # The playback cursor must only ever move over the tensor that is being played.
        is_same = before and update.frozen and _waveform_key(before) == _waveform_key(update)
        if before and before.frozen and not is_same:
            self._stop()

    def _stop(self) -> None:
        if self._player.is_playing:
            self._player.stop()
            self._send(StopPlaying())
            self._stale = True

    def _fit_to_tensor(self) -> None:
        """Resizes the window so that cells are square, keeping about the picture's current area."""
        if self._page.pane is None:
            return
        ratio, aspect = self._surface.ratio, self._page.pane.aspect
        margins = [side * ratio for side in _MARGINS]
        around = [margin + side * ratio for margin, side in zip(margins, FRAME, strict=True)]
        area = math.prod(s - margin for s, margin in zip(self._picture_size, margins, strict=True))
        most = [room - side for room, side in zip(self._surface.room, around, strict=True)]
        least = [s * ratio - margin for s, margin in zip(_LEAST_PICTURE, margins, strict=True)]
        height = max(math.sqrt(area / aspect), least[0] / aspect, least[1])
        height = min(height, most[1], most[0] / aspect)
        self._surface.resize(
            max(height * aspect, least[0]) + around[0], max(height, least[1]) + around[1]
        )

    @property
    def _picture_size(self) -> tuple[int, int]:
        (width, height), ratio = self._surface.size, self._surface.ratio
        return max(width - round(FRAME[0] * ratio), 1), max(height - round(FRAME[1] * ratio), 1)

    @property
    def _over_picture(self) -> bool:
        (width, height), (x, y) = self._picture_size, self._at or (-1, -1)
        return 0 <= x < width and 0 <= y < height


def _framed(picture: tuple[int, int]) -> tuple[int, int]:
    """Returns the size of a window that holds a picture of this size."""
    return picture[0] + FRAME[0], picture[1] + FRAME[1]


def _waveform_key(update: WindowUpdate) -> tuple[object, ...]:
    """Returns the parts of an update that determine which waveform is played."""
    pane = update.pane
    return pane.subject, pane.sample, pane.channel, update.heading.waveform
