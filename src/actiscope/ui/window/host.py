"""This module connects the viewer to the desktop window, from the viewer's process.

PopOut opens and closes the window. Each open window has a _WindowHost, which sends it updates and
passes its input to the viewer.
"""

import contextlib
import functools
import math
import os
import queue
import secrets
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from actiscope.core.actions import Action, Play, Pointer, StopPlaying
from actiscope.core.findings import WARNING, finding_text, level_now
from actiscope.core.view import Screen
from actiscope.render.child_process import Child, ChildError
from actiscope.run.shared_memory import SharedMemory
from actiscope.ui.actions import apply_action, run_command_in
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.viewer import Viewer
from actiscope.ui.window import messages
from actiscope.ui.window.messages import (
    Audio,
    Banner,
    MessageToHost,
    MessageToWindow,
    Open,
    Refusal,
    WindowUpdate,
)

Colour = tuple[int, int, int]

_DARK = (17, 17, 17)
_OPENING_TIMEOUT = 30.0


def why_no_display() -> str | None:
    if sys.platform in ("darwin", "win32"):
        return "this is an SSH session" if "SSH_CONNECTION" in os.environ else None
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return None
    return "there is no display (neither DISPLAY nor WAYLAND_DISPLAY is set)"


class PopOut:
    """Manages a scope's one desktop window, which may be closed and opened again."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._host: _WindowHost | None = None
        self.key = secrets.token_hex(8)  # by which a notebook finds the browser window, if any

    def take_over(self, other: "PopOut") -> None:
        """Have the windows of a viewer that is about to close show this one instead."""
        self.key, host = other.key, other._host
        if host is not None and host.is_open and host.opening.result() is None:
            self._host, other._host = host, None
            host.move_to(self._viewer)

    def open(
        self, background: Colour = _DARK, on_closed: Callable[[], None] = lambda: None
    ) -> Future[str | None]:
        """Opens the window, or brings it forward, without waiting for it to appear.

        The future's result is None, or the reason that there is no window. `on_closed` is called,
        on any thread, if a window that this opens ends other than through `close`.
        """
        return self._viewer.worker.call(functools.partial(self._open, background, on_closed))

    def close(self) -> None:
        if self._host is not None:
            self._host.close()

    def _open(self, background: Colour, on_closed: Callable[[], None]) -> Future[str | None]:
        if self._host is not None and self._host.is_open:
            self._host.send(messages.RaiseWindow())
        elif reason := why_no_display():
            refusal: Future[str | None] = Future()
            refusal.set_result(reason)
            return refusal
        else:
            self._host = _WindowHost(self._viewer, background, on_closed)
        return self._host.opening


class _WindowHost:
    """Runs one window's process, sends it updates, and applies its input to the viewer.

    One thread receives from the window and another sends to it, so that a hung window blocks
    nothing. Everything else happens on the viewer's thread.
    """

    def __init__(self, viewer: Viewer, background: Colour, on_closed: Callable[[], None]) -> None:
        self._viewer, self._on_closed = viewer, on_closed
        self.opening: Future[str | None] = Future()
        self.is_open = True
        self._screen: Screen | None = None
        self._pointer: tuple[float, float] | None = None
        self._sent: tuple[object, object] = (None, None)  # what the picture and the text showed
        self._sent_taps: list[str] = []
        self._unanswered = self._playing = False
        self._moving = threading.Lock()
        self._outbox: queue.SimpleQueue[MessageToWindow | None] = queue.SimpleQueue()
        self._frame: SharedMemory | None = None
        self._child: Child[MessageToWindow, MessageToHost] = Child("actiscope.ui.window")
        self._join()
        self._listener = _started(functools.partial(self._listen, Open(background)))

    def move_to(self, viewer: Viewer) -> None:
        """Leave the present viewer, and show another in the same window."""
        with self._moving:
            self._viewer.worker.call(self._leave)
            self._viewer, self._sent = viewer, (None, None)
            viewer.worker.call(self._join)

    @property
    def watching(self) -> bool:
        return self._screen is not None

    @property
    def is_shown(self) -> bool:
        return self.is_open

    def refresh(self, showing: Sequence[ResolvedPane]) -> float | None:
        if self._screen is None or self._unanswered:
            return None
        viewer, screen, active = self._viewer, self._screen, self._viewer.view.active
        taps, route = list(viewer.data.taps.listing), viewer.renderer.route.name
        pane = showing[active].pane
        run = viewer.data.breaks.state if viewer.data.has_passes else None
        is_rewound = pane.rewound is not None and bool(viewer.data.timeline(pane).passes)
        picture = (viewer.signature(showing), screen)
        state = (viewer.view.frozen, route, _banner(viewer), run, is_rewound, _levels(viewer))
        text = (self._pointer, active, state, taps)
        if (picture, text) == self._sent:
            return None
        frame = self._frame_for(screen) if picture != self._sent[0] else None
        drawing, showing = viewer.try_drawing(showing, screen, frame or "none", None, self._pointer)
        has_values = any(each.snapshot for each in showing)
        painted = messages.SharedFrame(screen, frame) if frame and has_values else None
        new_taps = taps if taps != self._sent_taps else None
        headings = viewer.headings(showing, screen)
        self.send(
            WindowUpdate(headings, drawing.description, active, pane, painted, new_taps, *state)
        )
        self._sent, self._sent_taps, self._unanswered = (picture, text), taps, True
        return None

    def send(self, message: MessageToWindow) -> None:
        self._outbox.put(message)

    def close(self) -> None:
        self._on_closed = lambda: None
        self._child.kill()
        if threading.current_thread() is not self._listener:
            self._listener.join()

    def _frame_for(self, screen: Screen) -> SharedMemory:
        """Returns memory for a frame. The window has read the last one, so it can be reused."""
        size = 4 * screen.width * screen.height
        if self._frame is None or self._frame.size < size:
            self._frame = SharedMemory.create(size)
        return self._frame

    def _listen(self, request: Open) -> None:
        try:
            reply = self._child.ask(request, _OPENING_TIMEOUT)
        except ChildError as error:
            reply = Refusal(f"its process {error}")
        refusal = reply.reason if isinstance(reply, Refusal) else None
        self.is_open = refusal is None
        self.opening.set_result(refusal)
        if refusal is None:
            sender = _started(self._send_queued)
            with contextlib.suppress(EOFError, OSError):
                while True:
                    self._pass_on(self._child.receive())
            self._child.kill()
            self._outbox.put(None)
            sender.join()
        self.is_open = False
        self._viewer.data.breaks.hosts.pop(self, None)
        self._child.close()
        self._frame = None
        self._viewer.worker.post(self._leave)
        self._on_closed()

    def _pass_on(self, message: MessageToHost) -> None:
        with self._moving:
            if (command := run_command_in(self._viewer, message)) is not None:
                self._viewer.command(command)
            else:
                self._viewer.worker.post(functools.partial(self._apply_request, message))

    def _send_queued(self) -> None:
        while (message := self._outbox.get()) is not None:
            with contextlib.suppress(OSError):
                self._child.send(message)

    def _apply_request(self, message: MessageToHost) -> None:
        viewer = self._viewer
        match message:
            case Screen():
                self._screen = message
            case Pointer(at):
                self._pointer = at
            case messages.ConfirmUpdate():
                self._unanswered = False
            case messages.WindowHidden():
                self._screen = None
            case Play() if sound := viewer.play():
                self._playing = True
                self.send(Audio(*sound))
            case _ if isinstance(message, Action):
                self._playing &= not isinstance(message, StopPlaying)
                apply_action(viewer, message, self._screen or Screen())

    def _join(self) -> None:
        self._viewer.data.breaks.hosts[self] = math.inf
        self._viewer.hosts.append(self)
        self._viewer.worker.post(self._viewer.renderer.start)

    def _leave(self) -> None:
        self._viewer.data.breaks.hosts.pop(self, None)
        if self in self._viewer.hosts:
            self._viewer.hosts.remove(self)
        if self._playing:
            self._viewer.stop_playing()


def _levels(viewer: Viewer) -> dict[str, str]:
    """Returns the level of each tap's first ongoing finding."""
    findings = reversed(viewer.data.finding_log.findings())
    return {each.tap: each.level for each in findings if each.ongoing}


def _banner(viewer: Viewer) -> Banner | None:
    """Returns the banner to show, if any.

    The reason training has halted comes first, then a notice about the viewer or the run, and then
    a finding.
    """
    breaks = viewer.data.breaks
    if (halt := breaks.halt) is not None:
        return Banner(f"{halt.text} Press Space to resume, T to run a step, or I to run a layer.")
    if notice := viewer.notice or breaks.why:
        return Banner(notice)
    return _finding_banner(viewer)


def _finding_banner(viewer: Viewer) -> Banner | None:
    """Returns a banner for the finding that the J key went to, or the first ongoing warning."""
    findings = viewer.data.finding_log.findings()
    tap = viewer.view.panes[viewer.view.active].tap
    if 0 <= (at := viewer.finding_shown) < len(findings) and (shown := findings[at]).tap == tap:
        text = f"{finding_text(shown)}. {shown.message} {shown.advice}"
        return Banner(text, level_now(shown))
    first = next((each for each in findings if each.level == WARNING and each.ongoing), None)
    if first is None:
        return None
    return Banner(f"{finding_text(first)}. Press J to show it.", WARNING)


def _started(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="actiscope window", daemon=True)
    thread.start()
    return thread
