"""The box that holds the whole widget."""

from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from actiscope.notebook.cells import current_execution, kernel_shell


class Box(widgets.VBox):
    _just_shown_by: str | None = None
    after_display: Callable[[], None] | None = None

    def show_now(self) -> None:
        display(self)
        self._just_shown_by = current_execution().request

    def _ipython_display_(self) -> None:
        """A cell that calls watch() and ends with the scope or its widget shows it once."""
        if self._just_shown_by is not None and self._just_shown_by == current_execution().request:
            # Only one display() is passed over: a loop that clears its output needs the rest.
            if not kernel_shell().displayhook.is_active:
                self._just_shown_by = None
        else:
            display(self._repr_mimebundle_(), raw=True)
            if self.after_display is not None:
                self.after_display()

    def __repr__(self) -> str:
        return "actiscope: run this cell in Jupyter to see the live picture"


def family(widget: Any) -> Iterator[Any]:
    """A widget and every widget that it is made of."""
    yield widget
    for part in (*getattr(widget, "children", ()), *map(widget.trait_values().get, _PARTS)):
        if part is not None:
            yield from family(part)


_PARTS = ("layout", "style")
