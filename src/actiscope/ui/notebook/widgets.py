"""This module has the Jupyter widget classes: the outer box, the picture and the report."""

import html
import importlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import anywidget
import ipywidgets as widgets
import jupyter_rfb
from IPython.display import display
from IPython.utils.capture import capture_output
from traitlets import Bool, List, Unicode

from actiscope.core.events import KEYS
from actiscope.ui.notebook.cells import current_execution, is_marimo, kernel_shell
from actiscope.ui.notebook.colab import is_colab
from actiscope.ui.notebook.html_file import STATIC, as_script
from actiscope.ui.notebook.preview import new_preview_name, preview_bundle

_SAVED_REPORT = "This is a saved copy of the report. Run the cell again to explore its tensors."
# JupyterLab puts an error in place of a widget whose kernel has gone. In the output before that of
# `buttons_for`, this markup hides the error.
BEFORE_BUTTONS = (
    '<div class="actiscope-before-buttons"><style>'
    ".jp-OutputArea-child:has(.actiscope-before-buttons) + "
    ".jp-OutputArea-child:has(> .jupyter-widgets):not(:has(button)) { display: none; }"
    "</style></div>"
)
_EXPORT = "export default"
_WIDGET_TRAITS = ("layout", "style")  # the traits of a widget that are widgets themselves


class WidgetBox(widgets.VBox):
    """Holds a whole widget, and avoids showing it twice in the cell that created it."""

    _just_shown_by: str | None = None

    def __init__(
        self, children: list[Any], after_display: Callable[[], None] | None = None
    ) -> None:
        super().__init__(children)
        self._after_display = after_display

    def show_now(self) -> None:
        if is_marimo():
            importlib.import_module("marimo").output.append(self)
        else:
            display(self)
            self._just_shown_by = current_execution().request

    def _display_(self) -> object:
        """Return what marimo is to show, which can be an anywidget but no box."""
        return self.children[0]

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        """Return the output that displays the box. ipywidgets 7 lacks this method."""
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return {"text/plain": repr(self), "application/vnd.jupyter.widget-view+json": view}

    def _ipython_display_(self) -> None:
        """Display the box, unless `show_now` has just done so.

        So a cell that calls watch() and ends with the scope or its widget shows it once.
        """
        if self._just_shown_by is not None and self._just_shown_by == current_execution().request:
            # Only one display() is skipped: a loop that clears its output needs the rest.
            if not kernel_shell().displayhook.is_active:
                self._just_shown_by = None
        else:
            display(self._repr_mimebundle_(), raw=True)
            if self._after_display is not None:
                self._after_display()

    def __repr__(self) -> str:
        return "actiscope: run this cell in Jupyter to see the live picture"


def buttons_for(labels: Sequence[str], widget_of: Callable[[int], Any]) -> widgets.VBox:
    """Return a row of buttons. A click shows below them the widget for that button's number."""
    buttons = [widgets.Button(description=each, layout={"width": "auto"}) for each in labels]
    box = widgets.VBox([row := widgets.HBox(buttons, layout={"flex_flow": "row wrap"})])

    def show(button: widgets.Button) -> None:
        try:
            box.children = (row, widget_of(buttons.index(button)))
        except Exception as error:  # a notebook shows nothing of what a widget's handler raises
            # Not a Label, whose style Colab's widget manager lacks.
            box.children = (row, output := widgets.Output())
            output.append_stdout(f"The trace could not be opened: {error}")

    for button in buttons:
        button.on_click(show)
    return box


def family(widget: Any) -> Iterator[Any]:
    """Yield a widget and every widget that it is made of."""
    yield widget
    for part in (*getattr(widget, "children", ()), *map(widget.trait_values().get, _WIDGET_TRAITS)):
        if part is not None:
            yield from family(part)


def _script() -> str:
    """Return the widget's JavaScript: jupyter_rfb's front end followed by ours."""
    theirs = jupyter_rfb.widget.JS
    if theirs.count(_EXPORT) != 1:
        raise ImportError(
            f"actiscope needs jupyter_rfb 1.0, not {jupyter_rfb.__version__}. "
            "Run: pip install 'jupyter_rfb>=1.0.2,<1.1'"
        )
    wrapped = f"const createFrameBuffer = (() => {{\n{theirs.replace(_EXPORT, 'return')}\n}})();\n"
    wrapped += f"const KEYS = {json.dumps(KEYS)};\n"
    return wrapped + (STATIC / "widget.js").read_text(encoding="utf-8")


class FrameBuffer(jupyter_rfb.RemoteFrameBuffer):
    """Shows frames that the renderer has already encoded, in jupyter_rfb's front end.

    Stock jupyter_rfb draws and encodes on the kernel's own loop, which a training cell blocks, and
    shares one size between all viewports. js/src/framebuffer.ts runs its front end once for each.
    """

    _esm = _script()
    _css = jupyter_rfb.widget.CSS + (STATIC / "widget.css").read_text(encoding="utf-8")

    # Why the picture has stopped for good; empty until then.
    closed = Unicode("").tag(sync=True)
    # Known beforehand, since a page may open a window of its own only in answer to a click.
    has_display = Bool(False).tag(sync=True)

    # "trace" if the graph is always beside the picture, "live" if on request, or else empty.
    graph = Unicode("").tag(sync=True)
    # The CSS class of the static preview below the widget.
    preview = Unicode("").tag(sync=True)
    # Whether it shows a run, with layers and a timeline, and not just some tensors.
    is_run = Bool(False).tag(sync=True)
    # The id of the cell that a reloaded page is to show the widget in, or else empty.
    cell = Unicode("").tag(sync=True)
    # A widget takes over the browser window of an earlier one that had the same key.
    pop_out_key = Unicode("").tag(sync=True)
    # "colab" or "marimo", which each need something of the page, or else empty.
    front_end = Unicode("").tag(sync=True)
    # False where nobody could resume, since no input arrives while a cell runs.
    can_pause = Bool(True).tag(sync=True)

    def __init__(self, receive: Callable[[dict[str, Any]], None]) -> None:
        if is_colab():
            # The first AnyWidget turns on Colab's widget manager, which fails under capture_output.
            anywidget.AnyWidget().close()
        # The base class displays an empty Output widget for its errors; ours go in the footer.
        with capture_output(stdout=False, stderr=False):
            super().__init__(
                css_width="100%", css_height="100%", resizable=False, cursor="crosshair"
            )
        self._output_context.layout.close()
        self._output_context.close()
        self.receive = receive

    def _rfb_handle_msg(self, _widget: object, content: dict[str, Any], _buffers: object) -> None:
        if "viewport" in content:
            self.receive(content)


class ReportWidget(anywidget.AnyWidget):
    """Shows a checkpoint's report in a notebook.

    The browser gets the whole report, and asks the kernel only to open a tensor. `text` is what a
    saved notebook shows in the report's place.
    """

    _esm = (STATIC / "report.js").read_text(encoding="utf-8")
    _css = (STATIC / "report.css").read_text(encoding="utf-8")

    content = Unicode().tag(sync=True)
    # The numbers of the model and of its tensor that are in the viewer.
    opened: "List[int]" = List().tag(sync=True)
    # Why no tensor can be opened any more; empty until then.
    closed = Unicode().tag(sync=True)

    # The CSS class of the static preview below the widget.
    preview = Unicode().tag(sync=True)

    def __init__(
        self, content: dict[str, Any], text: str, open_tensor: Callable[[int, int], None]
    ) -> None:
        super().__init__(content=as_script(content), preview=new_preview_name())
        self._text, self._open_tensor = text, open_tensor
        self.on_msg(self._receive)

    def show_preview(self) -> None:
        body = f"<pre>{html.escape(self._text)}</pre><p><em>{_SAVED_REPORT}</em></p>"
        display(preview_bundle(self.preview, body, self._text), raw=True)

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        notice = ""
        try:
            if not self.closed:
                self._open_tensor(message["model"], message["tensor"])
        except Exception as error:  # a notebook shows nothing of what a widget's handler raises
            notice = f"The tensor could not be opened: {error}"
        self.send({"notice": notice})
