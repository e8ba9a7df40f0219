"""A checkpoint, explained. Opening a file needs no torch, so none is imported here."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actiscope.api.presentable import Presentable
from actiscope.checkpoint import as_json, as_page, as_text
from actiscope.checkpoint.architecture import Architecture
from actiscope.checkpoint.changes import changes_between
from actiscope.checkpoint.dossier import Dossier, Weight
from actiscope.checkpoint.flags import Flag
from actiscope.checkpoint.model import Model
from actiscope.checkpoint.summary import title_of
from actiscope.core.names import nearest
from actiscope.core.text import printable

if TYPE_CHECKING:
    from torch import Tensor, nn

    from actiscope.api.weight_viewer import WeightViewer

    Subject = str | os.PathLike[str] | nn.Module | Mapping[Any, Any]


class Report(Presentable):
    """What `inspect` returns. It prints as text, and in a notebook it displays as a widget."""

    def __init__(self, dossier: Dossier) -> None:
        self._dossier, self._main = dossier, dossier.models[0]
        self._files_in_use = [each.path for each in dossier.files]

    @property
    def format(self) -> str:
        return self._dossier.format

    @property
    def models(self) -> list[str]:
        """The name of each model or other group of tensors in it. The report is of the first."""
        return [each.name for each in self._dossier.models]

    @property
    def parameters(self) -> int:
        """Elements in distinct weight tensors: tied ones count once, and buffers not at all."""
        return self._main.parameters

    @property
    def architecture(self) -> Architecture:
        return self._main.architecture

    @property
    def metadata(self) -> dict[str, Any]:
        """All that is not a model's tensors, as plain data."""
        return self._dossier.metadata

    @property
    def tensors(self) -> list[Weight]:
        """Each with its statistics. The first use reads the values."""
        return list(self._dossier.weights[self._main].values())

    @property
    def findings(self) -> list[Flag]:
        """Warnings first, and then notes."""
        return list(self._dossier.findings)

    def tensor(self, name: str, model: str | None = None) -> "Tensor":
        """A CPU copy of one tensor. A quantized or sparse one comes as the values it stands for."""
        from actiscope.checkpoint.in_memory import to_torch

        home = self._dossier.model(model)
        stored = home.entries[_known(name, home)].stored
        if stored.unreadable and stored.size:
            raise LookupError(f"There are no values of {name!r}. {stored.unreadable}")
        return to_torch(stored)

    def select(self, name: str, model: str | None = None) -> None:
        """Open a tensor in the widget's viewer, as a click on it does."""
        home = self._dossier.model(model)
        self._open(self._dossier.models.index(home), list(home.entries).index(_known(name, home)))

    def diff(self, other: "Report | Subject") -> "Diff":
        """What has changed from this to `other`: a report, or anything that `inspect` takes."""
        if isinstance(other, Report):
            return Diff(self._dossier, other._dossier, other._main)
        after = inspect(other, stats=False)._dossier
        namesake = (each for each in after.models if each.name == self._main.name)
        return Diff(self._dossier, after, next(namesake, after.models[0]))

    def to_dict(self) -> dict[str, Any]:
        return as_json.report_json(self._dossier)

    def __repr__(self) -> str:
        facts = f"{self.format}, {self.architecture.title}, {self.parameters:,} parameters"
        return printable(f"<actiscope.Report of {title_of(self._dossier)}: {facts}>")

    def _text(self, *, is_whole: bool) -> str:
        return as_text.report_text(self._dossier, is_whole=is_whole)

    def _content(self) -> dict[str, Any]:
        return as_page.report_content(self._dossier)

    def _show(self, viewer: "WeightViewer", model: int, tensor: int) -> None:
        home = self._dossier.models[model]
        viewer.show_one(home, list(home.entries)[tensor], is_main=not model)


class Diff(Presentable):
    """What `Report.diff` returns.

    Attributes:
        added, removed: Names.
        reshaped, retyped: By name, the shape or dtype before and after.
        changes: By name, ‖after − before‖ / ‖before‖. It is inf for one that was all zeros, and
            NaN where NaNs or Infs differ.
        unread: The names of those whose values could not be read.
    """

    def __init__(self, before: Dossier, after: Dossier, model: Model) -> None:
        self._models = before.models[0], model
        self._files_in_use = [each.path for each in (*before.files, *after.files)]
        self._title = " → ".join(
            str(each.path or title_of(each)) + f" ({own.name})" * (len(each.models) > 1)
            for each, own in zip((before, after), self._models, strict=True)
        )
        self._found = found = changes_between(*self._models)
        self.added, self.removed, self.unread = found.added, found.removed, found.unread
        self.reshaped, self.retyped, self.changes = found.reshaped, found.retyped, found.changes

    def to_dict(self) -> dict[str, Any]:
        return as_json.changes_json(self._found)

    def __repr__(self) -> str:
        return f"<actiscope diff: {as_text.tally(self._found)}>"

    def _text(self, *, is_whole: bool) -> str:
        return as_text.changes_text(self._found, self._title, is_whole=is_whole)

    @functools.cached_property
    def _listed(self) -> dict[str, Any]:
        return as_page.changes_content(self._found, self._title, self._models[1])

    def _content(self) -> dict[str, Any]:
        return self._listed

    def _show(self, viewer: "WeightViewer", model: int, tensor: int) -> None:
        viewer.show_change(*self._models, self._listed["changes"][tensor][0])


def inspect(path_or_model: "Subject", *, model: str | None = None, stats: bool = True) -> Report:
    """Explain a checkpoint file or folder, a model or a state dict. Nothing in a file is run.

    Raises ValueError, with one line that names the cause, for a file that cannot be opened.

    Args:
        model: Which to report on, where it holds several, if not the likeliest.
        stats: False to list the tensors without reading their values.
    """
    if isinstance(path_or_model, str | os.PathLike):
        return Report(Dossier.of_path(Path(path_or_model).expanduser(), model, stats))

    from torch import nn

    from actiscope.checkpoint.in_memory import contents_of

    if not isinstance(path_or_model, nn.Module | Mapping):
        raise TypeError(
            "inspect() needs a path, a model or a state dict, "
            f"not a {type(path_or_model).__name__}."
        )
    dossier = Dossier(contents_of(path_or_model), None, model, stats)
    _ = dossier.weights  # now, before training can change them
    return Report(dossier)


def _known(name: str, model: Model) -> str:
    if name not in model.entries:
        raise KeyError(f"There is no tensor {name!r}. {nearest(str(name), model.entries)}")
    return name
