"""What a scope and a shown tensor have in common: a viewer, wired to its hosts."""

import atexit
import contextlib
import io
import math
import multiprocessing.util
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from actiscope.core.files import PNG, PathLike, write_output
from actiscope.core.guide import Guide
from actiscope.core.source import Source
from actiscope.core.view import Screen
from actiscope.health.monitor import Monitor
from actiscope.notebook.cells import current_execution, kernel_shell
from actiscope.ring.rings import Rings
from actiscope.viewer.viewer import Viewer
from actiscope.window.host import PopOut

if TYPE_CHECKING:
    from actiscope.notebook.box import Box
    from actiscope.notebook.host import NotebookHost

_DRAWING_TIMEOUT = 5.0

# Each lives until it is closed, whether or not the user kept it.
open_displays: list["Display"] = []


class Display:
    _CLOSED = "This picture is closed."
    _IDLE_SECONDS = 60.0  # after which a resting viewer's renderer ends
    _MOST_OPEN, _MOST_KEPT = 8, math.inf  # of one class: how many, and the older ones' bytes
    _kept_bytes = 0
    _parts: contextlib.ExitStack

    def _start_viewer(
        self,
        source: Source,
        rings: Rings,
        route: str,
        parts: contextlib.ExitStack,
        monitor: Monitor | None = None,
        guide: Guide | None = None,
    ) -> None:
        self._host: NotebookHost | None = None
        self._execution, self._process = current_execution(), os.getpid()
        self._viewer = Viewer(source, rings, route, monitor, guide)
        parts.callback(self._viewer.close)
        self._pop_out = PopOut(self._viewer)
        parts.callback(self._pop_out.close)

    def _start_resting_viewer(
        self,
        source: Source,
        rings: Rings,
        parts: contextlib.ExitStack,
        guide: Guide | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        """For tensors that do not change: its renderer ends while it is not in use."""
        parts.callback(rings.host.close)
        # A graphics context for each of a notebook's pictures would cost more than it saves.
        self._start_viewer(source, rings, "cpu", parts, monitor, guide)
        self._viewer.renderer.idle_limit = self._IDLE_SECONDS

    def _opened(self, parts: contextlib.ExitStack) -> None:
        if (shell := kernel_shell()) is not None:
            shell.events.register("post_run_cell", self._cell_ended)
            parts.callback(shell.events.unregister, "post_run_cell", self._cell_ended)
        if multiprocessing.parent_process() is not None:  # a forked worker runs no atexit function
            multiprocessing.util.Finalize(None, _close_all, exitpriority=0)
        self._parts = parts.pop_all()
        open_displays.append(self)

    @property
    def widget(self) -> "Box":
        """The ipywidgets box that holds the picture and its controls."""
        if self._host is None:
            self._require_open()
            from actiscope.notebook.host import NotebookHost

            self._host = NotebookHost(self._viewer, self._pop_out)
            self._hosted(self._host)
        return self._host.box

    def screenshot(self, path: PathLike | None = None) -> NDArray[np.uint8]:
        """The current view as an RGB array, with its labels; also written to `path` as a PNG."""
        self._require_open()
        self._settle()
        png = self._viewer.worker.call(lambda: self._viewer.snapshot(Screen()))
        if path is not None:
            write_output(path, png, PNG, self._files_in_use())
        return np.array(PIL.Image.open(io.BytesIO(png)))

    def pop_out(self) -> None:
        """Show the current view in a desktop window too, or bring that window forward.

        Raises RuntimeError, with the reason, where the process has no display.
        """
        self._require_open()
        if refusal := self._pop_out.open().result():
            button = (
                " The widget's Pop out button opens a browser window." if kernel_shell() else ""
            )
            raise RuntimeError(f"No desktop window can be opened: {refusal}.{button}")

    def close(self) -> None:
        """Remove any hooks, end the renderer and the window, and free the kept values."""
        self._close(self._CLOSED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if kernel_shell() is None or (self._host is None and self not in open_displays):
            display({"text/plain": repr(self)}, raw=True)
        else:
            self.widget._ipython_display_()

    def _hosted(self, host: "NotebookHost") -> None:
        pass

    def _files_in_use(self) -> list[Path]:
        """The files that this reads or records to, which no export may replace."""
        return []

    def _settle(self) -> None:
        pass

    def _cell_ended(self, _result: object) -> None:
        if self._host is not None:
            self._settle()
            self._host.cell_ended()

    def _close(self, reason: str) -> None:
        # A forked worker has a copy of this, but the renderer is the parent's.
        if self in open_displays and self._process == os.getpid():
            open_displays.remove(self)
            # Closing draws a last picture, and waits for any that is being drawn.
            patience = threading.Timer(_DRAWING_TIMEOUT, self._viewer.renderer.interrupt)
            with contextlib.ExitStack() as afterwards, self._parts:
                with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
                    patience.start()
                    afterwards.callback(patience.join)
                    afterwards.callback(patience.cancel)
                if self._host is not None:
                    self._host.close(reason)

    def _close_if_rerun_by(self, new: "Display", reason: str) -> bool:
        """Running a cell again has taken its earlier widgets off the page."""
        (cell, request), own = new._execution, self._execution
        if cell is None or own.cell != cell or own.request == request:
            return False
        self._close(reason)
        if self._host is not None:
            self._host.discard()
        return True

    def _close_older(self, replaced: str, too_many: str) -> None:
        """Each holds tensors, so those of one kind must not pile up in a loop."""
        others = [each for each in open_displays if type(each) is type(self) and each is not self]
        kept = 0
        for number, old in enumerate(reversed(others), 1):
            if not old._close_if_rerun_by(self, replaced):
                kept += old._kept_bytes
                if number >= self._MOST_OPEN or kept > self._MOST_KEPT:
                    old._close(too_many)

    def _present(self, replaced: str, too_many: str) -> None:
        """The arguments are what the older ones say, if they are closed for this one."""
        self._close_older(replaced, too_many)
        if kernel_shell() is not None:
            self.widget.show_now()

    def _require_open(self) -> None:
        if self not in open_displays:
            raise RuntimeError(self._CLOSED)


@atexit.register
def _close_all() -> None:
    for each in list(open_displays):
        each._host = None  # there is no one left to send a last picture to
        each.close()
