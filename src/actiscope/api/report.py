"""This module has `inspect`, which explains a checkpoint, and the `Report` and `Diff` classes.

Opening a file does not need torch, so torch is imported only inside the functions that do.
"""

import abc
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from actiscope.checkpoint import reports
from actiscope.checkpoint.architecture import Architecture
from actiscope.checkpoint.changes import compare_models
from actiscope.checkpoint.flags import Flag
from actiscope.checkpoint.info import CheckpointInfo, Weight
from actiscope.checkpoint.model import Model
from actiscope.checkpoint.report_messages import DiffContent, ReportContent
from actiscope.checkpoint.reports import title_of
from actiscope.core.files import HTML, PathLike, write_output
from actiscope.core.names import nearest
from actiscope.core.text import printable
from actiscope.ui.notebook.cells import is_marimo, kernel_shell
from actiscope.ui.notebook.html_file import page_of

if TYPE_CHECKING:
    from torch import Tensor, nn

    from actiscope.api.weight_viewer import WeightViewer
    from actiscope.ui.notebook.widgets import ReportWidget, WidgetBox

    Subject = str | os.PathLike[str] | nn.Module | Mapping[Any, Any]


_OTHER_FORMATS = (".png", ".gif", ".webp", ".json", ".pdf", ".svg")


class ReportPage(abc.ABC):
    """Presents a `Report` or a `Diff` as text, as a notebook widget or as an HTML file."""

    _box: "WidgetBox | None" = None
    _page: "ReportWidget"
    _viewer: "WeightViewer | None" = None
    _files_in_use: list[Path]  # the checkpoints' files, which an export must not overwrite

    @abc.abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the data that `actiscope inspect --json` prints. NaN and Inf are None there."""

    def export(self, path: PathLike) -> None:
        """Write one HTML page that needs no other file and no network.

        The page has everything that the widget has, except the pictures of single tensors.
        """
        file = Path(path).expanduser()
        if (suffix := file.suffix.lower()) in _OTHER_FORMATS:
            hint = " For JSON, use to_dict() or --json." if suffix == ".json" else ""
            raise ValueError(
                f"A report is exported as HTML, so {file.name!r} should end in .html.{hint}"
            )
        page = page_of(msgspec.to_builtins(self._content()), str(self), "report")
        write_output(file, page.encode(), HTML, self._files_in_use)

    @property
    def widget(self) -> "WidgetBox":
        """The ipywidgets box that holds the page, and below it the tensor that was clicked."""
        if self._box is None:
            from actiscope.ui.notebook.widgets import ReportWidget, WidgetBox

            self._page = ReportWidget(msgspec.to_builtins(self._content()), str(self), self._open)
            self._box = WidgetBox([self._page], self._page.show_preview)
        return self._box

    def close(self) -> None:
        """Close the widget's picture of a tensor. The rest can still be read and displayed."""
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
            display(self.widget)

    def _display_(self) -> object:
        """Return what marimo is to show."""
        return self.widget

    def _open(self, model: int, tensor: int) -> None:
        from actiscope.api.weight_viewer import WeightViewer

        if is_marimo():
            raise RuntimeError("marimo cannot add a widget here. Use actiscope.show() in a cell.")
        box = self.widget
        if self._viewer is None or not self._viewer._is_open:
            self._viewer = WeightViewer(self)
        self._show(self._viewer, model, tensor)
        box.children = (self._page, self._viewer.widget)
        self._page.opened = [model, tensor]

    @abc.abstractmethod
    def _show(self, viewer: "WeightViewer", model: int, tensor: int) -> None: ...

    @abc.abstractmethod
    def _content(self) -> ReportContent | DiffContent: ...

    @abc.abstractmethod
    def _text(self, *, is_whole: bool) -> str: ...


class Report(ReportPage):
    """A report describes one checkpoint or model, and is what `inspect` returns.

    It prints as text, and displays as a widget in a notebook.

    A report on a model of up to 1 GB keeps a copy of the weights, so it stays true while training
    goes on. If a larger model or a file has changed since it was inspected, reading its values
    raises an error.
    """

    def __init__(self, info: CheckpointInfo) -> None:
        self._info, self._main = info, info.models[0]
        self._files_in_use = [each.path for each in info.files]

    @property
    def format(self) -> str:
        """The name of the checkpoint's format."""
        return self._info.format

    @property
    def models(self) -> list[str]:
        """The names of the models and other groups of tensors. The report describes the first."""
        return [each.name for each in self._info.models]

    @property
    def parameters(self) -> int | None:
        """The number of parameters. Tied weights count once, and buffers do not count.

        It is None if some weights are packed in a way that actiscope does not know.
        """
        return None if self._main.packed else self._main.parameters

    @property
    def architecture(self) -> Architecture:
        """The model's family and sizes, as recognised from the names and shapes of its tensors.

        It has `family`, `members`, `title`, `confidence`, `evidence`, `config`, `input` and
        `output`. See docs/files.md#model-families.
        """
        return self._main.architecture

    @property
    def metadata(self) -> dict[str, Any]:
        """Everything in the checkpoint other than a model's tensors, as plain data."""
        return self._info.metadata

    @property
    def tensors(self) -> list[Weight]:
        """A list of the model's tensors with their statistics. The first use reads the values.

        Each item has `name`, `shape`, `dtype`, `use`, `bytes`, `tied_to`, `note` and `flags`. Its
        statistics are `mean`, `std`, `min`, `max`, `abs_mean`, `l2`, the counts `nan` and `inf`,
        the share `zeros`, and `histogram`, which is an estimate if `is_sampled`.
        """
        return list(self._info.weights[self._main].values())

    @property
    def findings(self) -> list[Flag]:
        """What looks wrong or notable in the checkpoint, with the warnings first.

        Each item has `kind`, `level`, `model`, `tensor` and `message`. See
        docs/files.md#findings-about-a-checkpoint.
        """
        return list(self._info.findings)

    def tensor(self, name: str, model: str | None = None) -> "Tensor":
        """Return a CPU copy of one tensor, from the first of `models` unless you name another.

        A quantized or sparse tensor is returned as the dense values that it stands for.
        """
        from actiscope.checkpoint.in_memory import to_torch

        owner = self._info.model(model)
        stored = owner.entries[_known(name, owner)].stored
        if stored.unreadable and stored.size:
            raise LookupError(f"There are no values of {name!r}. {stored.unreadable}")
        return to_torch(stored)

    def select(self, name: str, model: str | None = None) -> None:
        """Show a picture of a tensor in the widget, as a click on its name does."""
        owner = self._info.model(model)
        self._open(self._info.models.index(owner), list(owner.entries).index(_known(name, owner)))

    def diff(self, other: "Report | Subject") -> "Diff":
        """Return a `Diff` of what changed from this checkpoint to `other`.

        `other` is a `Report`, or anything that `inspect` takes.
        """
        if isinstance(other, Report):
            return Diff(self._info, other._info, other._main)
        after = inspect(other, stats=False)._info
        same_name = (each for each in after.models if each.name == self._main.name)
        return Diff(self._info, after, next(same_name, after.models[0]))

    def to_dict(self) -> dict[str, Any]:
        return reports.report_json(self._info)

    def __repr__(self) -> str:
        facts = f"{self.format}, {self.architecture.title}, {reports.size_of(self._main)}"
        return printable(f"<actiscope.Report of {title_of(self._info)}: {facts}>")

    def _text(self, *, is_whole: bool) -> str:
        return reports.report_text(self._info, is_whole=is_whole)

    def _content(self) -> ReportContent:
        return reports.report_content(self._info)

    def _show(self, viewer: "WeightViewer", model: int, tensor: int) -> None:
        owner = self._info.models[model]
        viewer.show_one(owner, list(owner.entries)[tensor], is_main=not model)


class Diff(ReportPage):
    """A diff lists what changed between two checkpoints, and is what `Report.diff` returns.

    It prints as text, and displays as a widget in a notebook. If the files hold several models, the
    tensors of the further ones have names such as `"head/weight"`.

    Attributes:
        changes: A dict from each tensor's name to ‖after − before‖ / ‖before‖. That is inf for a
            tensor that was all zeros, and NaN if the two differ in their NaN or Inf.
        added: The names of the tensors that only the second checkpoint has.
        removed: The names of the tensors that only the first checkpoint has.
        reshaped: A dict from a name to the shapes before and after, where they differ.
        retyped: A dict from a name to the dtypes before and after, where they differ.
        renamed: A dict from a tensor's new name to its old one.
        unread: The names of the tensors whose values could not be read.
        left_out: A dict from the name of a model, an optimizer or another saved value to the reason
            why it was not compared.
    """

    def __init__(self, before: CheckpointInfo, after: CheckpointInfo, model: Model) -> None:
        others = [each for each in after.models if each is not model]
        self._found, self._pairs = found, _ = compare_models(
            before.models, [model, *others], only_main=before.is_chosen or after.is_chosen
        )
        for key in (each for each in before.metadata if each in after.metadata):
            if repr(before.metadata[key]) != repr(after.metadata[key]):  # NaN is equal as text
                found.left_out.setdefault(key, "this value differs, but only tensors are compared")
        self._files_in_use = [each.path for each in (*before.files, *after.files)]
        has_several = max(len(before.models), len(after.models)) > 1
        self._title = " → ".join(
            str(each.path or title_of(each)) + f" ({own.name})" * has_several
            for each, own in ((before, before.models[0]), (after, model))
        )
        self.added, self.removed, self.unread = found.added, found.removed, found.unread
        self.reshaped, self.retyped, self.changes = found.reshaped, found.retyped, found.changes
        self.renamed, self.left_out = found.renamed, found.left_out

    def tensor(self, name: str, which: Literal["before", "after", "change"] = "change") -> "Tensor":
        """Return a CPU copy of one tensor as it was before or after, or of after − before."""
        from actiscope.checkpoint.in_memory import difference, to_torch

        if name not in self._pairs:
            raise KeyError(f"There is no tensor {name!r}. {nearest(str(name), self._pairs)}")
        if which == "change":
            if name in self.reshaped:
                raise LookupError(f"{name!r} has changed its shape. Ask for 'before' or 'after'.")
            return difference(self.tensor(name, "before"), self.tensor(name, "after"))
        if which not in ("before", "after"):
            raise ValueError(f"`which` must be 'before', 'after' or 'change', not {which!r}.")
        if (side := getattr(self._pairs[name], which)) is None:
            raise LookupError(
                f"{name!r} was {'added' if which == 'before' else 'removed'}, so it has no "
                f"{which!r}."
            )
        return to_torch(side.stored)

    def to_dict(self) -> dict[str, Any]:
        return reports.changes_json(self._found)

    def __repr__(self) -> str:
        return f"<actiscope diff: {reports.tally(self._found)}>"

    def _text(self, *, is_whole: bool) -> str:
        return reports.changes_text(self._found, self._title, self._pairs, is_whole=is_whole)

    @functools.cached_property
    def _listed(self) -> DiffContent:
        return reports.changes_content(self._found, self._title, self._pairs)

    def _content(self) -> DiffContent:
        return self._listed

    def _show(self, viewer: "WeightViewer", model: int, tensor: int) -> None:
        name = self._listed.changes[tensor].name
        viewer.show_change(name, self._pairs[name])


def inspect(path_or_model: "Subject", *, model: str | None = None, stats: bool = True) -> Report:
    """Describe a checkpoint file or folder, a model, or a state dict.

    It needs none of the model's code, and runs nothing from the file. A file that cannot be opened
    raises `ValueError` or `OSError`, with one line that names the cause. See
    docs/files.md#checkpoint-formats.

    Args:
        model: The name of the model to describe, if the file holds several. By default it is the
            one most likely to be the main model.
        stats: Whether to read the tensors' values, for their statistics.
    """
    if isinstance(path_or_model, str | os.PathLike):
        return Report(CheckpointInfo.of_path(Path(path_or_model).expanduser(), model, stats))

    from torch import nn

    from actiscope.checkpoint.in_memory import contents_of

    if not isinstance(path_or_model, nn.Module | Mapping):
        raise TypeError(
            "inspect() needs a path, a model or a state dict, "
            f"not a {type(path_or_model).__name__}."
        )
    info = CheckpointInfo(contents_of(path_or_model), None, model, stats)
    _ = info.weights  # now, before training can change them
    return Report(info)


def _known(name: str, model: Model) -> str:
    """Return `name`, or raise KeyError if the model has no such tensor."""
    if name not in model.entries:
        raise KeyError(f"There is no tensor {name!r}. {nearest(str(name), model.entries)}")
    return name
