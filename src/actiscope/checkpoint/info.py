"""This module has `CheckpointInfo`: the models, metadata, statistics and findings of a report."""

import contextlib
import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actiscope.checkpoint.contents import Contents, StateDict
from actiscope.checkpoint.flags import ABOUT_THE_FILE, Flag, findings_of, flags_of
from actiscope.checkpoint.limits import CheckpointError, check_claimed_size
from actiscope.checkpoint.model import Model, ModelTensor
from actiscope.checkpoint.opening import open_path
from actiscope.checkpoint.save_flags import flags_of_save
from actiscope.checkpoint.sections import MODEL, Section, find_sections, plain
from actiscope.checkpoint.statistics import MOST_BINNED, WeightStats, measure_all
from actiscope.core.findings import NONFINITE, NOTE, WARNING
from actiscope.core.names import nearest
from actiscope.core.text import list_text, printable


@dataclass(frozen=True, slots=True, kw_only=True)
class Weight:
    """A weight describes one tensor of a checkpoint, with the statistics of its finite values.

    The statistics are None if the tensor was not read. `zeros` is a fraction. `flags` maps each
    flag to the sort of tensor that it is expected of, or to None if it is unexpected.
    `histogram` counts equal bins from `min` to `max`, and is an estimate if `is_sampled`.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    use: str
    bytes: int
    tied_to: str | None
    note: str | None
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    abs_mean: float | None = None
    zeros: float | None = None
    l2: float | None = None
    nan: int | None = None
    inf: int | None = None
    histogram: tuple[int, ...] = ()
    is_sampled: bool = False
    flags: dict[str, str | None]


class CheckpointInfo:
    """Holds one checkpoint's models, metadata, statistics and findings.

    The main model is first in `models`. Statistics are computed when they are first asked for.
    """

    def __init__(
        self, contents: Contents, path: Path | None, main: str | None, stats: bool
    ) -> None:
        self.path, self.format, self.has_stats = path, contents.format, stats
        self.is_chosen = main is not None  # whether the user named the main model
        self.files, self._contents = contents.files, contents
        self.file_bytes = sum(each.size for each in self.files)
        sections, rest = find_sections(contents.tree)
        if not sections:
            sections = [Section(MODEL, MODEL, StateDict())]
        if self.files:
            distinct = {t.identity: t.explicit for s in sections for t in s.tensors.values()}
            check_claimed_size(sum(distinct.values()), "values", self.file_bytes)
        # A config next to the file describes the likeliest main model, if the file has a model.
        config = contents.metadata.get("config.json") if sections[0].has_layers else None
        self.models = [Model(each, None if n else config) for n, each in enumerate(sections)]
        if main is not None:
            self.models.insert(0, self.models.pop(self.models.index(self.model(main))))
        self.metadata = plain(contents.metadata) | plain(rest)

    @classmethod
    def of_path(cls, path: Path, main: str | None, stats: bool) -> "CheckpointInfo":
        with _errors_naming(path):
            return cls(open_path(path), path, main, stats)

    def model(self, name: str | None) -> Model:
        """Returns the model called `name`, or the main model for None."""
        for each in self.models:
            if name in (None, each.name):
                return each
        known = nearest(str(name), [each.name for each in self.models])
        raise KeyError(f"There is no model {name!r} in this checkpoint. {known}")

    @functools.cached_property
    def _measures(self) -> dict[Hashable, WeightStats]:
        entries = (each for model in self.models for each in model.distinct())
        with _errors_naming(self.path):
            return measure_all(each.stored for each in entries) if self.has_stats else {}

    @functools.cached_property
    def weights(self) -> dict[Model, dict[str, Weight]]:
        return {
            model: {name: self._weight(model, each) for name, each in model.entries.items()}
            for model in self.models
        }

    def _weight(self, model: Model, entry: ModelTensor) -> Weight:
        stored = entry.stored
        known: dict[str, Any] = {"flags": {}}
        if (measures := self._measures.get(stored.identity)) is not None:
            is_weight = model.role == MODEL and entry.name not in model.packed
            known = measures.statistics._asdict() | {
                "zeros": measures.statistics.zeros / max(stored.size, 1),
                "abs_mean": measures.abs_mean,
                "l2": measures.l2,
                "histogram": measures.histogram,
                "is_sampled": stored.explicit > MOST_BINNED and len(measures.histogram) > 1,
                "flags": flags_of(entry, measures.statistics, is_weight=is_weight),
            }
        return Weight(
            name=entry.name,
            shape=stored.shape,
            dtype=stored.dtype,
            use=entry.use,
            bytes=stored.nbytes,
            tied_to=entry.tied_to,
            note=stored.unreadable or stored.note,
            **known,
        )

    @functools.cached_property
    def findings(self) -> list[Flag]:
        found = [Flag(ABOUT_THE_FILE, NOTE, None, None, each) for each in self._notes()]
        found += flags_of_save(self.models, self.metadata, self._measures, is_file=bool(self.files))
        for model, weights in self.weights.items():
            flagged = (
                (each, self._measures[each.stored.identity].statistics, weights[each.name].flags)
                for each in model.distinct()
                if weights[each.name].flags
            )
            found += findings_of(model.name, flagged)
        return sorted(found, key=lambda each: (each.level != WARNING, each.kind != NONFINITE))

    def _notes(self) -> Iterator[str]:
        yield from self._contents.notes
        main = self.models[0]
        if names := sorted(self._contents.placeholders):
            listed = list_text(names, 8)
            yield f"Shown only by name, since they are neither imported nor called: {listed}."
        if unread := [
            each for each in main.distinct() if each.stored.unreadable and each.stored.size
        ]:
            first = f"{unread[0].name}: {unread[0].stored.unreadable}"
            yield f"{len(unread):,} of its tensors have no statistics, such as {first}"
        if main.packed:
            yield (
                f"{len(main.packed):,} weights, such as {next(iter(main.packed))}, are packed in "
                "an unknown way. Their shapes and statistics describe the packed data."
            )


@contextlib.contextmanager
def _errors_naming(path: Path | None) -> Iterator[None]:
    """Rewrites a CheckpointError as a full sentence that names `path`."""
    try:
        yield
    except CheckpointError as error:
        message = f"Cannot open {path or 'the model'}: {str(error).removesuffix('.')}."
        raise CheckpointError(printable(message)) from None
