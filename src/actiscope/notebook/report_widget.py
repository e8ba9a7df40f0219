"""A checkpoint's report in a notebook. The page has all of it, and asks only to open a tensor."""

from collections.abc import Callable
from typing import Any

import anywidget
from traitlets import List, Unicode

from actiscope.notebook.standalone import STATIC, as_script


class ReportWidget(anywidget.AnyWidget):
    _esm = (STATIC / "report.js").read_text(encoding="utf-8")
    _css = (STATIC / "report.css").read_text(encoding="utf-8")

    content = Unicode().tag(sync=True)
    # The numbers of the model and of its tensor that are in the viewer.
    opened: "List[int]" = List().tag(sync=True)
    # Why no tensor can be opened any more; empty until then.
    closed = Unicode().tag(sync=True)

    def __init__(self, content: dict[str, Any], open_tensor: Callable[[int, int], None]) -> None:
        super().__init__(content=as_script(content))
        self._open_tensor = open_tensor
        self.on_msg(self._receive)

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        notice = ""
        try:
            if not self.closed:
                self._open_tensor(message["model"], message["tensor"])
        except Exception as error:  # a notebook shows nothing of what a widget's handler raises
            notice = f"It could not be opened: {error}"
        self.send({"notice": notice})
