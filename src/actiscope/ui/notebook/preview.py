"""This module has `StaticPreview`, which is what a saved notebook keeps of a widget."""

import html
import secrets
import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from IPython.display import display

from actiscope.core.names import STILL, title_of
from actiscope.core.text import printable, shape_text
from actiscope.core.view import Screen
from actiscope.render.renderer import RenderError
from actiscope.ui.notebook.cells import current_execution
from actiscope.ui.notebook.html_file import data_address
from actiscope.ui.panes import time_of
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.viewer import Viewer

# The static preview's size, and its limits: image bytes, findings, and characters in a line.
_PREVIEW_SCREEN, _LARGEST, _MOST_FINDINGS, _LONGEST_LINE = Screen(960, 360), 300_000, 10, 1000
# Seconds between previews while a cell runs: a share of its time so far, within these limits.
_PREVIEW_INTERVALS, _PREVIEW_SHARE = (30.0, 600.0), 1 / 20
# Seconds that a new selection must stay unchanged, and that a cell's end waits for its preview.
_QUIET_TIME, _PATIENCE = 2.0, 5.0

_NOT_LIVE = "This is a saved picture, not a live one. Run the cell again for a live one."
_HOW_TO_ATTACH = (
    " If the run is still going, <code>actiscope attach</code> in a terminal shows it, and so does "
    "<code>actiscope.attach()</code> in another notebook."
)
# JupyterLab puts an error in place of a widget whose kernel has gone. The preview stands for it.
_HIDE_THE_ERROR = (
    "<style>.jp-OutputArea-child:has(> .jupyter-widgets):has(+ * .{})"
    ":not(:has(.actiscope, .actiscope-view)) {{ display: none; }}</style>"
)


def new_preview_name() -> str:
    """Return a CSS class for one preview, by which its widget hides it (js/src/preview.ts)."""
    return f"actiscope-preview-{secrets.token_hex(8)}"


def preview_bundle(name: str, body: str, text: str) -> dict[str, str]:
    """Return the output that follows a widget, and replaces it once its kernel has gone."""
    markup = f'<div class="{name}">{_HIDE_THE_ERROR.format(name)}{body}</div>'
    return {"text/html": markup, "text/plain": text}


class StaticPreview:
    """Keeps the last picture and findings as an ordinary output below the widget.

    The output is replaced in place, so the notebook does not grow, and a viewport that has a kernel
    hides it. `show` and `cell_ended` run on the cell's thread; `refresh` and `take` on the
    viewer's.
    """

    def __init__(self, viewer: Viewer, shell: Any, is_served: bool) -> None:
        """`is_served` says whether another process can attach to the run."""
        self._viewer, self._shell = viewer, shell
        self._footnote = _NOT_LIVE + _HOW_TO_ATTACH * is_served
        self.name = new_preview_name()
        self.cell: str | None = None  # the id of the cell that it was last shown in
        self._bundle = self._bundle_of("", "")
        self._publisher: object = None  # until it is shown
        self._also_send: Callable[[dict[str, str]], None] = lambda _bundle: None
        self._taken: object = None  # the state that the preview has
        self._taken_choice: object = None
        self._choice: object = None
        self._began = self._taken_at = self._chosen_at = perf_counter()
        self._unsent = False

    def show(self) -> None:
        self._publisher, self.cell = self._shell.display_pub, current_execution().cell
        display(self._bundle, raw=True, display_id=self.name)

    def also_send_to(self, send: Callable[[dict[str, str]], None]) -> None:
        """Call `send` with the preview, now and at each change. A reloaded page needs that."""
        self._also_send = send
        send(self._bundle)

    def cell_ended(self) -> None:
        """Update the output from the cell's thread, since nbconvert ignores later messages."""
        if self._publisher is not None:
            done = threading.Event()
            self._viewer.worker.post(self.take)
            self._viewer.worker.post(done.set)
            done.wait(_PATIENCE)
            self._began = perf_counter()
            self.send()

    def refresh(self, showing: Sequence[ResolvedPane]) -> float | None:
        if self._publisher is None or self._state(showing) == self._taken:
            return None
        now = perf_counter()
        if (choice := self._choice_in(showing)) != self._choice:
            self._choice, self._chosen_at = choice, now
        least, most = _PREVIEW_INTERVALS
        due = max(self._taken_at, self._began)
        due += min(max(_PREVIEW_SHARE * (now - self._began), least), most)
        if choice != self._taken_choice:
            due = min(due, self._chosen_at + _QUIET_TIME)
        if now < due:
            return due - now
        self.take()
        self.send()
        return None

    def take(self) -> None:
        """Draw the preview if the picture or the findings have changed, ready for `send`."""
        viewer = self._viewer
        showing = viewer.showing()
        if self._publisher is None or (state := self._state(showing)) == self._taken:
            return
        self._taken, self._taken_choice = state, self._choice_in(showing)
        self._taken_at, picture = perf_counter(), ""
        try:
            image = viewer.detached().screenshot_of(showing, _PREVIEW_SCREEN, _LARGEST)
            picture = f'<img src="{data_address(image)}" alt="The last picture">'
        except LookupError:
            pass
        except RenderError:
            return  # keep the previous preview, which names its own step
        found = viewer.data.finding_log.findings()
        lines = [*map(_line, showing), *map(str, found[:_MOST_FINDINGS])]
        if len(found) > _MOST_FINDINGS:
            lines.append(f"There are {len(found):,} findings in all.")
        text = "\n".join(printable(each[:_LONGEST_LINE]) for each in lines)
        self._bundle, self._unsent = self._bundle_of(picture, text), True

    def send(self) -> None:
        # Under %%capture the update would go to that cell's variable.
        if self._unsent and self._shell.display_pub is self._publisher:
            self._unsent = False
            display(self._bundle, raw=True, display_id=self.name, update=True)
            self._also_send(self._bundle)

    def _state(self, showing: Sequence[ResolvedPane]) -> object:
        return [each.signature for each in showing], self._viewer.data.finding_log.version

    def _choice_in(self, showing: Sequence[ResolvedPane]) -> object:
        """Return what is worth a new preview at once: a choice, a first picture or a finding."""
        panes = [(each.pane, each.snapshot is None) for each in showing]
        return panes, len(self._viewer.data.finding_log.diagnoses)

    def _bundle_of(self, picture: str, text: str) -> dict[str, str]:
        words = "".join(f"<div>{html.escape(line)}</div>" for line in text.splitlines())
        return preview_bundle(self.name, f"{picture}{words}<p><em>{self._footnote}</em></p>", text)


def _line(shown: ResolvedPane) -> str:
    pane = shown.pane
    if shown.snapshot is None:
        return f"{pane.tap or 'actiscope'}: {shown.message}"
    stats = shown.snapshot.stats
    about = f" {title_of(pane.kind)}, {stats.phase} {time_of(shown.snapshot)}"
    numbers = [f"{name} {getattr(stats, name):.4g}" for name in ("min", "max", "mean", "std")]
    parts = [f"{shape_text(stats.shape)} {stats.dtype}", *numbers]
    parts += [f"NaN {stats.nan:,}", f"Inf {stats.inf:,}", *filter(None, [stats.note])]
    return f"{pane.tap}{'' if stats.phase == STILL else about}: {', '.join(parts)}"
