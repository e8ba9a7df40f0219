"""This module has `Display`, the base class of every object that owns a viewer.

It also tracks the open displays, to notify them of notebook cells and to close them at exit.
"""

import atexit
import contextlib
import functools
import io
import itertools
import math
import multiprocessing.util
import os
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from actiscope.core import processes
from actiscope.core.files import PNG, PathLike, write_output
from actiscope.core.source import GraphProvider
from actiscope.core.view import Screen
from actiscope.io.remote_source import RemoteSource
from actiscope.run.data import Source
from actiscope.run.rings import Rings
from actiscope.ui.notebook.cells import current_execution, is_notebook, kernel_shell
from actiscope.ui.viewer import Viewer
from actiscope.ui.window.host import PopOut

if TYPE_CHECKING:
    from actiscope.ui.notebook.host import NotebookHost
    from actiscope.ui.notebook.widgets import WidgetBox

_DRAWING_TIMEOUT = 5.0

_DROPPED = (
    "This widget was closed to free memory, because no variable referred to it and nothing "
    "displayed it."
)

# Open displays by id, oldest first. Each reference is weak until the user has dropped theirs.
_open: dict[int, Callable[[], "Display | None"]] = {}
# Held by the background thread that closes a display which the user has dropped.
_closing_dropped = threading.RLock()
_numbers = itertools.count(1)


def displayed(number: int) -> Any:
    """Return the scope, recording, trace, report, diff or tensor that an open widget shows.

    The widget's Copy code command writes this call with the widget's number, so that the code runs
    whatever your variables are called. It raises `LookupError` once that widget is closed.
    """
    for each in open_displays():
        if each._number == number:
            return each._subject()
    raise LookupError(
        f"No open widget has the number {number}. It was closed, or its cell was run again, or it "
        "belongs to another kernel. Copy the code again from a live widget."
    )


def open_displays() -> list["Display"]:
    """Return the displays that are not closed, oldest first."""
    displays = (reference() for reference in list(_open.values()))
    return [each for each in displays if each is not None]


def pause_cleanup() -> contextlib.AbstractContextManager[object]:
    """Return a context in which no dropped display is being closed."""
    return _closing_dropped


class Display:
    """A display owns a viewer, with its notebook widget and its desktop window.

    It closes by itself once the user has dropped it and neither the widget nor the window shows it.
    So none of its parts may hold a reference to it.
    """

    _CLOSED = "This picture is closed."
    _IDLE_SECONDS = 60.0  # without use, after which `_start_cpu_viewer`'s renderer exits
    # Limits for each subclass: how many may be open, and how many bytes the older ones may keep.
    _MOST_OPEN, _MOST_KEPT = 8, math.inf
    _kept_bytes = 0
    _is_served = False  # whether another process can attach to it
    _parts: contextlib.ExitStack

    def _start_viewer(self, viewer: Viewer, parts: contextlib.ExitStack) -> None:
        self._host: NotebookHost | None = None
        self._execution, self._process = current_execution(), os.getpid()
        self._viewer, self._number = viewer, next(_numbers)
        viewer.source.number = self._number
        parts.callback(self._viewer.close)
        self._pop_out = PopOut(self._viewer)
        parts.callback(self._pop_out.close)

    def _start_cpu_viewer(
        self,
        source: Source,
        rings: Rings,
        parts: contextlib.ExitStack,
        graph_provider: GraphProvider | None = None,
        remote: RemoteSource | None = None,
    ) -> None:
        """Start a viewer that draws on the CPU, and whose renderer process exits when idle."""
        parts.callback(rings.host.close)
        # A graphics context for each of a notebook's pictures would cost more than it saves.
        viewer = Viewer(source, rings, "cpu", graph_provider, remote, self._IDLE_SECONDS)
        self._start_viewer(viewer, parts)

    def _opened(self, parts: contextlib.ExitStack) -> None:
        """Register the display as open, and take over the cleanup callbacks in `parts`."""
        if (shell := kernel_shell()) is not None:
            _follow_cells(shell)
        if multiprocessing.parent_process() is not None:  # a forked worker runs no atexit function
            multiprocessing.util.Finalize(None, _close_all, exitpriority=0)
        self._parts = parts.pop_all()
        _open[id(self)] = weakref.ref(self)

    @property
    def _is_open(self) -> bool:
        return id(self) in _open

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """Arrange to close once no host shows the viewer.

        This may run on any thread and at any point, so it only schedules the work. As Python exits,
        this module's globals may be gone already.
        """
        if not is_finalizing() and self._is_open and self._process == os.getpid():
            _open[id(self)] = lambda: self
            self._viewer.when_not_shown(self._close_dropped)

    def _close_dropped(self) -> None:
        def close() -> None:
            with pause_cleanup():
                self._close(_DROPPED)

        threading.Thread(target=close, name="actiscope cleanup", daemon=True).start()

    @property
    def widget(self) -> "WidgetBox":
        """The ipywidgets box that holds the picture and its controls."""
        if self._host is None:
            self._require_open()
            from actiscope.ui.notebook.host import NotebookHost

            self._host = NotebookHost(self._viewer, self._pop_out, self._is_served)
        return self._host.box

    def screenshot(self, path: PathLike | None = None) -> NDArray[np.uint8]:
        """Return the picture on screen, with its labels, as an RGB array.

        Given `path`, it also writes a PNG file. One pane is 960 × 620 pixels. It needs no browser
        and no display.
        """
        self._require_open()
        self._before_drawing()
        png = self._viewer.worker.call(lambda: self._viewer.png(Screen()))
        if path is not None:
            write_output(path, png, PNG, self._files_in_use())
        return np.array(PIL.Image.open(io.BytesIO(png)))

    def pop_out(self) -> None:
        """Show the picture in a desktop window too, or bring that window to the front.

        If no window can be opened, it raises `RuntimeError` with the reason.
        """
        self._require_open()
        if refusal := self._pop_out.open().result():
            button = (
                " The widget's Pop out button opens a browser window." if kernel_shell() else ""
            )
            raise RuntimeError(f"No desktop window can be opened: {refusal}.{button}")

    def close(self) -> None:
        """Remove any hooks, close the window and the renderer, and free the kept tensors.

        The widget keeps its last picture. A closed scope still has `taps`, `stats`, `findings`,
        `report`, `coverage` and `history`.
        """
        self._close(self._CLOSED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if kernel_shell() is None or (self._host is None and not self._is_open):
            display({"text/plain": repr(self)}, raw=True)
        else:
            self.widget._ipython_display_()

    def _display_(self) -> object:
        """Return what marimo is to show."""
        return self.widget if self._host is not None or self._is_open else repr(self)

    def _subject(self) -> object:
        """Return the object that the user has for this display."""
        return self

    def _files_in_use(self) -> list[Path]:
        """The files that this reads or records to, which no export may replace."""
        return []

    def _settle(self) -> None:
        """Wait until the source has caught up with the run."""

    def _before_drawing(self) -> None:
        self._settle()

    def _cell_began(self) -> None:
        pass

    def _cell_ended(self) -> None:
        if self._host is not None:
            self._settle()
            self._host.cell_ended()

    def _close(self, reason: str) -> None:
        # A forked worker has a copy of this, but the renderer is the parent's.
        if self._process == os.getpid() and _open.pop(id(self), None) is not None:
            # Closing draws a last picture, and waits for any that is being drawn.
            watchdog = threading.Timer(_DRAWING_TIMEOUT, self._viewer.renderer.interrupt)
            with contextlib.ExitStack() as afterwards, self._parts:
                with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
                    watchdog.start()
                    afterwards.callback(watchdog.join)
                    afterwards.callback(watchdog.cancel)
                if self._host is not None:
                    self._host.close(reason)

    def _is_rerun_by(self, new: "Display") -> bool:
        """Whether `new` comes from another run of this one's cell."""
        (cell, request), own = new._execution, self._execution
        return cell is not None and own.cell == cell and own.request != request

    def _close_if_rerun_by(self, new: "Display", reason: str) -> bool:
        """Close if `new` comes from a rerun of this one's cell, and return whether it did.

        Running a cell again takes its earlier widgets off the page.
        """
        if not self._is_rerun_by(new):
            return False
        self._close(reason)
        if self._host is not None:
            self._host.discard()
        return True

    def _close_older(self, replaced: str, too_many: str) -> None:
        """Close older displays of this class, so that a loop does not pile up their tensors.

        The arguments are the messages left on those whose cell was rerun, and on those over the
        limits.
        """
        others = [each for each in open_displays() if type(each) is type(self) and each is not self]
        if rerun := [each for each in others if each._is_rerun_by(self)]:
            self._pop_out.take_over(rerun[0]._pop_out)
        kept = 0
        for number, old in enumerate(reversed(others), 1):
            if not old._close_if_rerun_by(self, replaced):
                kept += old._kept_bytes
                if number >= self._MOST_OPEN or kept > self._MOST_KEPT:
                    old._close(too_many)

    def _present(self, replaced: str, too_many: str) -> None:
        """Call `_close_older` with these messages, and display the widget in a notebook."""
        self._close_older(replaced, too_many)
        if is_notebook():
            self.widget.show_now()

    def _require_open(self) -> None:
        if not self._is_open:
            raise RuntimeError(self._CLOSED)


@functools.cache
def _follow_cells(shell: Any) -> None:
    """Notify the open displays when each cell begins and ends. It registers only once."""

    def began(_info: object) -> None:
        for each in open_displays():
            each._cell_began()

    def ended(_result: object) -> None:
        with pause_cleanup(), contextlib.ExitStack() as all_despite_errors:
            for each in reversed(open_displays()):
                all_despite_errors.callback(each._cell_ended)

    shell.events.register("pre_run_cell", began)
    shell.events.register("post_run_cell", ended)


@atexit.register
def _close_all() -> None:
    with pause_cleanup():
        for each in open_displays():
            each._host = None  # there is no one left to send a last picture to
            each.close()


def _renew_lock() -> None:
    """Replace the lock after a fork, since the thread that may have held it is gone."""
    global _closing_dropped
    _closing_dropped = threading.RLock()


processes.on_fork(after_in_child=_renew_lock)
