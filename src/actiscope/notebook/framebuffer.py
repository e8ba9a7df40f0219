"""jupyter_rfb's frame buffer, carrying frames that the renderer has already encoded.

Stock jupyter_rfb draws and encodes on the kernel's own loop, which a training cell blocks, and
shares one size between all its views. js/src/framebuffer.ts runs its front end once per view.
"""

import json
import sys
from collections.abc import Callable
from importlib import resources
from typing import Any

import anywidget
import jupyter_rfb
from IPython.utils.capture import capture_output
from traitlets import Bool, Unicode

from actiscope.core.keys import KEYS

_STATIC = resources.files("actiscope.notebook") / "static"
_EXPORT = "export default"


def _script() -> str:
    theirs = jupyter_rfb.widget.JS
    if theirs.count(_EXPORT) != 1:
        raise ImportError(f"actiscope needs jupyter_rfb 1.0, not {jupyter_rfb.__version__}.")
    wrapped = f"const createFrameBuffer = (() => {{\n{theirs.replace(_EXPORT, 'return')}\n}})();\n"
    wrapped += f"const KEYS = {json.dumps(KEYS)};\n"
    return wrapped + (_STATIC / "widget.js").read_text(encoding="utf-8")


class FrameBuffer(jupyter_rfb.RemoteFrameBuffer):
    _esm = _script()
    _css = jupyter_rfb.widget.CSS + (_STATIC / "widget.css").read_text(encoding="utf-8")

    # Why the picture has stopped for good; empty until then.
    closed = Unicode("").tag(sync=True)
    # Known beforehand, since a page may open a window of its own only in answer to a click.
    has_display = Bool(False).tag(sync=True)

    # "trace" if the graph is always beside the picture, "live" if on request, or else empty.
    graph = Unicode("").tag(sync=True)
    # The class of the still picture below the widget.
    keepsake = Unicode("").tag(sync=True)

    def __init__(self, receive: Callable[[dict[str, Any]], None]) -> None:
        if "google.colab.output" in sys.modules:
            # The first one turns on Colab's widget manager, which fails while output is captured.
            anywidget.AnyWidget().close()
        # The base class displays an empty Output widget for its errors; ours go in the footer.
        with capture_output(stdout=False, stderr=False):
            super().__init__(css_width="100%", css_height="400px", cursor="crosshair")
        self._output_context.layout.close()
        self._output_context.close()
        self.receive = receive

    def _rfb_handle_msg(self, _widget: object, content: dict[str, Any], _buffers: object) -> None:
        if "view" in content:
            self.receive(content)
