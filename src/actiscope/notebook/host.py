"""The notebook as a host of the viewer."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from time import perf_counter
from typing import Any

from actiscope.notebook.box import Box, family
from actiscope.notebook.broadcaster import Broadcaster
from actiscope.notebook.cells import kernel_shell
from actiscope.notebook.controls import Controls
from actiscope.notebook.framebuffer import FrameBuffer
from actiscope.notebook.inbox import inbox_of
from actiscope.notebook.keepsake import Keepsake
from actiscope.viewer.showing import Showing
from actiscope.viewer.viewer import Viewer
from actiscope.viewer.worker import soonest
from actiscope.window.host import PopOut, why_no_display

# The lists in the dropdowns change rarely, and checking them takes the GIL from training.
_CONTROLS_INTERVAL = 0.5
_TRACE_HEIGHT = "380px"


class NotebookHost:
    def __init__(self, viewer: Viewer, pop_out: PopOut) -> None:
        self._viewer, self._pop_out = viewer, pop_out
        shell = kernel_shell()
        self._inbox = inbox = inbox_of(shell) if shell else None
        self.pump: Callable[[], None] = inbox.pump if inbox else lambda: None

        self._frames = FrameBuffer(self._receive)
        self._frames.has_display = why_no_display() is None
        if viewer.guide is not None:
            self._frames.graph = "trace" if viewer.guide.scene else "live"
        if self._frames.graph == "trace":
            self._frames.css_height = _TRACE_HEIGHT
        self._broadcaster = Broadcaster(
            viewer, self._frames.send, lambda: bool(inbox and inbox.deaf)
        )
        self._controls = Controls(viewer, is_still=viewer.monitor is None)
        self._controls_showed: object = None
        self._controls_at = -math.inf
        self.box = Box([*self._controls.rows, self._frames])
        self.box.add_class("actiscope")
        self._keepsake = keepsake = Keepsake(viewer, shell)
        self._frames.keepsake = keepsake.name
        self.box.after_display = keepsake.show if shell else None
        viewer.worker.call(self._join)

        self._comms = [widget.model_id for widget in family(self.box)]
        if inbox:
            inbox.adopt(self._comms, viewer.worker.post)
            viewer.worker.post(viewer.renderer.start)

    @property
    def watching(self) -> bool:
        return self._broadcaster.watching

    @property
    def is_shown(self) -> bool:
        return self._broadcaster.is_shown

    @property
    def heard_at(self) -> float:
        return self._broadcaster.heard_at

    def refresh(self, showing: Sequence[Showing]) -> float | None:
        delays = [self._broadcaster.refresh(showing), self._refresh_controls(showing)]
        return soonest([*delays, self._keepsake.refresh(showing)])

    def cell_ended(self) -> None:
        self._keepsake.cell_ended()

    def close(self, reason: str) -> None:
        """The last picture stays, with the reason."""
        if self._inbox:
            self._inbox.release(self._comms)
        self._viewer.worker.call(functools.partial(self._leave, reason))
        self._keepsake.send()

    def discard(self) -> None:
        """After close, for a widget that is no longer on any page."""
        for widget in list(family(self.box)):
            widget.close()

    def _join(self) -> None:
        self._viewer.hosts.append(self)
        self._refresh_controls(self._viewer.showing())

    def _leave(self, reason: str) -> None:
        self._viewer.hosts.remove(self)
        showing = self._viewer.showing()
        self._broadcaster.finish(showing)
        self._keepsake.take()
        self._controls.show(showing[self._viewer.view.active])
        self._controls.disable()
        self._frames.closed, self._frames.receive = reason, lambda _message: None

    def _receive(self, message: dict[str, Any]) -> None:
        if message["type"] == "pop out":
            red, green, blue = message["background"]
            opening = self._pop_out.open((red, green, blue))
            opening.add_done_callback(functools.partial(self._opened, message["view"]))
        else:
            self._viewer.worker.run(functools.partial(self._broadcaster.receive, message))

    def _opened(self, view: str, refusal: Future[str | None]) -> None:
        if reason := refusal.result():
            self._frames.has_display = False
            text = f"No desktop window can be opened: {reason}. Pop out now opens a browser window."
            self._frames.send({"type": "notice", "view": view, "text": text})

    def _refresh_controls(self, showing: Sequence[Showing]) -> float | None:
        shown = showing[self._viewer.view.active]
        choice = (shown.pane, self._viewer.view.frozen, shown.message, shown.views)
        wait = self._controls_at + _CONTROLS_INTERVAL - perf_counter()
        if choice == self._controls_showed and wait > 0:
            return wait
        self._controls_showed, self._controls_at = choice, perf_counter()
        self._controls.show(shown)
        return None
