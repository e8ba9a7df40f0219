"""This module has `NotebookHost`, which shows a viewer as a notebook widget."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from time import perf_counter
from typing import Any

import msgspec

from actiscope.core.messages import as_builtins
from actiscope.core.threads import soonest
from actiscope.ui.actions import run_command_in
from actiscope.ui.menus import Menus, menus_for
from actiscope.ui.notebook.broadcaster import Broadcaster
from actiscope.ui.notebook.cells import is_marimo, kernel_shell, marimo_is_busy
from actiscope.ui.notebook.colab import ColabOutbox, is_colab
from actiscope.ui.notebook.controls import Dropdowns
from actiscope.ui.notebook.inbox import inbox_of
from actiscope.ui.notebook.messages import Notice, SavedOutputs
from actiscope.ui.notebook.preview import StaticPreview
from actiscope.ui.notebook.requests import (
    BrowserRequest,
    OpenWindow,
    PageReloaded,
    Poll,
    ViewportGone,
    decode_request,
)
from actiscope.ui.notebook.widgets import FrameBuffer, WidgetBox, family
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.viewer import Viewer
from actiscope.ui.window.host import PopOut, why_no_display

# The menus' options change rarely, and listing them takes the GIL from training.
_MENUS_INTERVAL = 0.5


class NotebookHost:
    """Shows a viewer in a notebook, and connects the widget's input to it."""

    def __init__(self, viewer: Viewer, pop_out: PopOut, is_served: bool) -> None:
        """`is_served` says whether another process can attach to the run."""
        self._viewer, self._pop_out = viewer, pop_out
        shell = kernel_shell()
        self._inbox = inbox = inbox_of(shell) if shell else None

        self._frames = FrameBuffer(self._receive)
        self._frames.has_display = why_no_display() is None
        if viewer.graph_provider is not None:
            self._frames.graph = "trace" if viewer.graph_provider.scene else "live"
        self._frames.is_run, self._frames.pop_out_key = viewer.data.has_passes, pop_out.key
        self._frames.front_end = "marimo" if is_marimo() else "colab" * is_colab()
        self._frames.can_pause = can_pause = not is_marimo() or viewer.remote is not None
        is_input_blocked = (
            marimo_is_busy() if is_marimo() else lambda: bool(inbox and inbox.is_input_blocked)
        )
        self._broadcaster = Broadcaster(viewer, self._frames.send, is_input_blocked, can_pause)
        # marimo has no ipywidgets, so there the page draws these two as well.
        self._dropdowns = Dropdowns(viewer) if viewer.data.has_passes and not is_marimo() else None
        self._menus: Menus = {}
        self._menus_of: object = None
        self._menus_at = -math.inf
        self._preview = preview = StaticPreview(viewer, shell, is_served)
        self._frames.preview = preview.name
        rows = [self._dropdowns.row] if self._dropdowns else []
        self.box = WidgetBox([*rows, self._frames], preview.show if shell else None)
        self.box.add_class("actiscope")
        self._outbox = None
        if inbox and is_colab():
            self._outbox = ColabOutbox(family(self.box), lambda: inbox.is_cell_running)
        viewer.worker.call(self._join)

        self._comms = [widget.model_id for widget in family(self.box)]
        if inbox:
            inbox.adopt(self._comms, self._deliver)
            viewer.worker.post(viewer.renderer.start)

    @property
    def watching(self) -> bool:
        return self._broadcaster.watching

    @property
    def is_shown(self) -> bool:
        return self._broadcaster.is_shown

    def refresh(self, showing: Sequence[ResolvedPane]) -> float | None:
        delays = [self._refresh_menus(showing), self._broadcaster.refresh(showing, self._menus)]
        # This comes after the frame, which would otherwise wait for the page to redraw them.
        if self._dropdowns:
            self._dropdowns.show(self._menus)
        return soonest([*delays, self._preview.refresh(showing)])

    def cell_ended(self) -> None:
        self._preview.cell_ended()
        self._flush()

    def close(self, reason: str) -> None:
        """Disconnect the widget, which keeps its last picture and shows `reason`."""
        if self._inbox:
            self._inbox.release(self._comms)
        self._viewer.worker.call(functools.partial(self._leave, reason))
        self._preview.send()
        self._flush()

    def discard(self) -> None:
        """Close the ipywidgets too. Call it after `close`, once no page shows them."""
        for widget in list(family(self.box)):
            widget.close()

    def _flush(self) -> None:
        if self._outbox is not None:
            self._outbox.flush()

    def _join(self) -> None:
        self._viewer.hosts.append(self)
        self.refresh(self._viewer.showing())

    def _leave(self, reason: str) -> None:
        self._viewer.hosts.remove(self)
        showing = self._viewer.showing()
        self._refresh_menus(showing)
        self._broadcaster.finish(showing)
        self._preview.take()
        if self._dropdowns:
            self._dropdowns.show(self._menus)
            self._dropdowns.disable()
        self._frames.closed, self._frames.receive = reason, lambda _message: None

    def _deliver(self, deliver: Callable[[], object], content: dict[str, Any]) -> None:
        """Take a message from the kernel's socket. Pause does not wait for the viewer's thread."""
        if content.get("type") in ("run", "key"):
            deliver()
        else:
            self._viewer.worker.post(deliver)

    def _receive(self, message: dict[str, Any]) -> None:
        viewer, viewport = self._viewer, message["viewport"]
        try:
            request = decode_request(message)
        except msgspec.ValidationError as error:
            text = f"The kernel could not read a message from this page ({error}). Reload the page."
            self._frames.send(as_builtins(Notice(viewport, text)))
            return
        if isinstance(request, Poll):
            self._flush()
        elif (command := run_command_in(viewer, request)) is not None:
            self._broadcaster.note_activity()
            if self._frames.can_pause:
                viewer.command(command)
        elif isinstance(request, OpenWindow):
            red, green, blue = request.background
            opening = self._pop_out.open((red, green, blue))
            opening.add_done_callback(functools.partial(self._opened, viewport))
        else:
            viewer.worker.run(functools.partial(self._answer, viewport, request))

    def _answer(self, viewport: str, request: BrowserRequest) -> None:
        if isinstance(request, PageReloaded):
            self._preview.also_send_to(self._send_outputs)
            return
        self._broadcaster.receive(viewport, request)
        # A reloaded page puts the widget back into its cell, unless the user had cleared that.
        is_cleared = request == ViewportGone(is_page_closing=False)
        self._frames.cell = "" if is_cleared else self._preview.cell or ""

    def _send_outputs(self, preview: dict[str, str]) -> None:
        self._frames.send(as_builtins(SavedOutputs(self.box._repr_mimebundle_(), preview)))

    def _opened(self, viewport: str, refusal: Future[str | None]) -> None:
        if reason := refusal.result():
            self._frames.has_display = False
            text = f"No desktop window can be opened: {reason}. Pop out now opens a browser window."
            self._frames.send(as_builtins(Notice(viewport, text)))

    def _refresh_menus(self, showing: Sequence[ResolvedPane]) -> float | None:
        shown = showing[self._viewer.view.active]
        choice = (shown.pane, shown.message, shown.views)
        wait = self._menus_at + _MENUS_INTERVAL - perf_counter()
        if choice == self._menus_of and wait > 0:
            return wait
        self._menus_of, self._menus_at = choice, perf_counter()
        if (menus := menus_for(self._viewer, shown)) != self._menus:
            self._menus = menus  # the broadcaster sends them again when this is a new object
        return None
