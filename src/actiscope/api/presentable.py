"""What a report and a diff have in common: a page, in a notebook or in a file."""

import abc
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from actiscope.core.files import HTML, PathLike, write_output
from actiscope.notebook.cells import kernel_shell
from actiscope.notebook.standalone import page_of

if TYPE_CHECKING:
    from actiscope.api.weight_viewer import WeightViewer
    from actiscope.notebook.box import Box
    from actiscope.notebook.report_widget import ReportWidget

_OTHER_FORMATS = (".png", ".gif", ".webp", ".json", ".pdf", ".svg")


class Presentable(abc.ABC):
    _box: "Box | None" = None
    _page: "ReportWidget"
    _viewer: "WeightViewer | None" = None
    _files_in_use: list[Path]  # those of the checkpoints, whatever their suffixes

    @abc.abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `actiscope inspect --json` prints."""

    def export(self, path: PathLike) -> None:
        """Write one HTML page that needs no other file and no network."""
        file = Path(path).expanduser()
        if (suffix := file.suffix.lower()) in _OTHER_FORMATS:
            hint = " For JSON, use to_dict() or --json." if suffix == ".json" else ""
            raise ValueError(
                f"A report is exported as HTML, so {file.name!r} should end in .html.{hint}"
            )
        page = page_of(self._content(), str(self), "report")
        write_output(file, page.encode(), HTML, self._files_in_use)

    @property
    def widget(self) -> "Box":
        """The ipywidgets box that holds the page, and below it the tensor that was clicked."""
        if self._box is None:
            from actiscope.notebook.box import Box
            from actiscope.notebook.report_widget import ReportWidget

            self._page = ReportWidget(self._content(), self._open)
            self._box = Box([self._page])
        return self._box

    def close(self) -> None:
        """End the viewer. The report can still be read, and displayed again."""
        if self._viewer is not None:
            self._viewer.close()
        if self._box is not None:
            self._page.closed = "This report is closed."
        self._box = self._viewer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return self._text(is_whole=False)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if kernel_shell() is None:
            display({"text/plain": str(self)}, raw=True)
        else:
            # The text is what remains in a saved notebook.
            display(self.widget._repr_mimebundle_() | {"text/plain": str(self)}, raw=True)

    def _open(self, model: int, tensor: int) -> None:
        from actiscope.api.weight_viewer import WeightViewer

        box = self.widget
        if self._viewer is None or not self._viewer._is_open:
            self._viewer = WeightViewer()
        self._show(self._viewer, model, tensor)
        box.children = (self._page, self._viewer.widget)
        self._page.opened = [model, tensor]

    @abc.abstractmethod
    def _show(self, viewer: "WeightViewer", model: int, tensor: int) -> None: ...

    @abc.abstractmethod
    def _content(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _text(self, *, is_whole: bool) -> str: ...
