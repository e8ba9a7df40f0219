"""This module formats a checkpoint's report, or a comparison, as text, JSON or page content.

- `facts_of` and `architecture_facts` give the summary that the terminal and the page both show.
- `report_text` and `changes_text` are for a terminal, so the file's text goes through `printable`.
- `report_json` and `changes_json` give strict JSON, in which NaN and Inf become None.
- `report_content` and `changes_content` are for the page: see `report_messages.py`.
"""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from actiscope.checkpoint.architecture import Architecture
from actiscope.checkpoint.changes import Changes, TensorPair
from actiscope.checkpoint.diagram import diagram_of
from actiscope.checkpoint.flags import TITLES, Flag
from actiscope.checkpoint.info import CheckpointInfo, Weight
from actiscope.checkpoint.model import Layer, Model
from actiscope.checkpoint.report_messages import (
    DiffContent,
    Fact,
    ReportContent,
    ReportFinding,
    ReportModel,
    ReportTensor,
    TensorChange,
)
from actiscope.checkpoint.sections import MODEL, highlights
from actiscope.core.text import list_text, printable, shape_text, share_text, size_text

_MOST_LISTED = 12

Row = Sequence[str]
_MOST_ROWS, _MOST_TREE_ROWS, _WIDEST_COLUMN, _LONGEST_VALUE = 40, 80, 64, 160

_STATISTICS = ("mean", "std", "min", "max", "abs_mean", "zeros", "l2")


def title_of(info: CheckpointInfo) -> str:
    return info.path.absolute().name if info.path else "In memory"


def facts_of(info: CheckpointInfo, model: Model) -> list[Fact]:
    training = highlights(info.metadata).items()
    facts = [
        *_file_facts(info),
        *_size_facts(model),
        *((name.capitalize(), text) for name, text in training),
        *_input_output_facts(info, model),
    ]
    return [(name, text) for name, text in facts if text]


def architecture_facts(architecture: Architecture) -> list[Fact]:
    facts = [("Family", architecture.title)]
    if architecture.confidence != "none":
        facts.append(("Confidence", architecture.confidence))
    for name, setting in architecture.config.items():
        values = setting if isinstance(setting, list) else [setting]
        label = name.replace("_", " ").capitalize()
        label = label.replace("Mlp", "MLP").replace("Kv", "Key/value").replace("Lora", "LoRA")
        facts.append((label, _listed([f"{each:,}" for each in values], " · ")))
    return facts


def size_of(model: Model) -> str:
    if model.packed:
        return "packed weights"
    if model.role == MODEL:
        return f"{model.parameters:,} parameters"
    return f"{model.parameters + model.buffers:,} values"


def _file_facts(info: CheckpointInfo) -> Iterator[Fact]:
    if info.path:
        several = f" in {len(info.files):,} files" * (len(info.files) > 1)
        yield "File", f"{info.path}, {size_text(info.file_bytes)}{several}"
    yield "Format", info.format
    if len(info.models) > 1:
        yield "Holds", _listed([f"{each.name} ({size_of(each)})" for each in info.models])


def _size_facts(model: Model) -> Iterator[Fact]:
    if model.packed:
        yield "Parameters", "unknown, as its weights are packed"
    elif model.role == MODEL:
        yield "Parameters", f"{model.parameters:,}"
        yield "Buffers", f"{model.buffers:,} values" if model.buffers else "none"
    tied = sum(each.tied_to is not None for each in model.entries.values())
    of_which = f", of which {tied:,} tied and counted once" if tied else ""
    yield "Tensors", f"{len(model.entries):,}{of_which}"
    yield "Bytes", _listed([f"{size_text(n)} {dtype}" for dtype, n in model.bytes_by_dtype.items()])
    yield "Prefix removed", ", ".join(model.prefixes)


def _input_output_facts(info: CheckpointInfo, model: Model) -> Iterator[Fact]:
    if (graph := model.graph) is None:
        yield "Likely input", model.architecture.input or ""
        yield "Likely output", model.architecture.output or ""
        return
    yield "Inputs", _listed([f"{each.name}: {each.text}" for each in graph.inputs], "; ")
    yield "Outputs", _listed([f"{each.name}: {each.text}" for each in graph.outputs], "; ")
    yield "Opset", _pairs(info.metadata.get("opset"))
    yield "Operators", _pairs(info.metadata.get("operators"))


def _pairs(counts: Any) -> str:
    return _listed([f"{k} {v}" for k, v in counts.items()]) if isinstance(counts, dict) else ""


def _listed(texts: list[str], between: str = ", ") -> str:
    return list_text(texts, _MOST_LISTED, between)


def report_text(info: CheckpointInfo, *, is_whole: bool) -> str:
    model = info.models[0]
    architecture = architecture_facts(model.architecture)
    architecture += (("Evidence", each) for each in model.architecture.evidence)
    most = None if is_whole else _MOST_ROWS
    entries = ((key, json.dumps(each, ensure_ascii=False)) for key, each in info.metadata.items())
    findings = [(each.level, _finding_text(each, model)) for each in info.findings]
    tensors = list(_tensors(info.weights[model].values()))
    if not is_whole and len(model.entries) > _MOST_ROWS:
        tensors = [(f"There are {len(model.entries):,}. --all lists each, with its statistics.",)]
    sections = {
        title_of(info): _table(facts_of(info, model)),
        "Architecture": _table(architecture),
        "Layers": _table(
            list(_TextTree(model).rows(model.root, 0)), most and _MOST_TREE_ROWS, (3,)
        ),
        "Tensors": _table(tensors, None, range(3, 8)) if model.entries else [],
        "Metadata": _table([(k, v if is_whole else _cut(v)) for k, v in entries], most),
        "Findings": _table(findings, most) or ["none"] * info.has_stats,
    }
    return _joined(sections)


def _finding_text(flag: Flag, main: Model) -> str:
    owner = None if flag.model == main.name else flag.model
    return ": ".join(filter(None, (owner, flag.tensor, flag.message)))


def changes_text(
    changes: Changes, title: str, pairs: Mapping[str, TensorPair], *, is_whole: bool
) -> str:
    most = None if is_whole else _MOST_ROWS
    moved = {name: change for name, change in changes.changes.items() if change != 0}
    # As in the widget: broken tensors first, and last those that were zero and so have no ratio.
    ranks = {n: math.inf if math.isnan(e) else 0 if math.isinf(e) else e for n, e in moved.items()}
    ranked = sorted((n for n in moved if not pairs[n].is_counter), key=lambda name: -ranks[name])
    equal: list[Row] = [(name,) for name in changes.changes if moved and name not in moved]
    reshaped = ((name, *map(shape_text, pair)) for name, pair in changes.reshaped.items())
    retyped = ((name, *pair) for name, pair in changes.retyped.items())
    lists: dict[str, list[Row]] = {
        "Added": [(name,) for name in changes.added],
        "Removed": [(name,) for name in changes.removed],
        "Reshaped": [(name, f"{old} → {new}") for name, old, new in reshaped],
        "Of another dtype": [(name, f"{old} → {new}") for name, old, new in retyped],
        "Renamed": [(old, f"→ {new}") for new, old in changes.renamed.items()],
        "Not compared": [(name,) for name in changes.unread],
        "Left out": list(changes.left_out.items()),
        "Changed, by |after − before| / |before|": [(n, change_text(moved[n])) for n in ranked],
        "Counters that changed": [(name,) for name in moved if pairs[name].is_counter],
        "Equal": equal,
    }
    sections = {heading: _table(rows, most) for heading, rows in lists.items()}
    return _joined({title: [tally(changes)]} | sections)


def tally(changes: Changes) -> str:
    """Returns one line that counts the changed, equal, added, removed and reshaped tensors."""
    same = sum(each == 0 for each in changes.changes.values())
    return (
        f"{len(changes.changes) - same:,} changed, {same:,} equal, {len(changes.added):,} added, "
        f"{len(changes.removed):,} removed, {len(changes.reshaped):,} reshaped"
        + f", {len(changes.renamed):,} renamed" * bool(changes.renamed)
        + f", {len(changes.unread):,} not compared" * bool(changes.unread)
        + f"; left out of the comparison: {_listed(list(changes.left_out))}"
        * bool(changes.left_out)
    )


def change_text(change: float) -> str:
    if math.isnan(change):
        return "NaN or Inf differ"
    return "was all zeros" if math.isinf(change) else f"{change:.3g}"


class _TextTree:
    """Lays out a model's layer tree as table rows for a terminal.

    Consecutive numbered layers with the same structure share one row.
    """

    def __init__(self, model: Model) -> None:
        self._entries, self._is_counted = model.entries, not model.packed
        self._sizes: dict[Layer, int] = {}
        self._patterns: dict[Layer, int] = {}
        known: dict[object, int] = {}
        for layer in reversed(list(model.root.walk())):
            own = {word: model.entries[name] for word, name in layer.own.items()}
            counted = (each for each in own.values() if each.is_parameter and not each.tied_to)
            self._sizes[layer] = sum(each.stored.size for each in counted) + sum(
                self._sizes[each] for each in layer.parts.values()
            )
            key = (
                layer.kind,
                *((word, each.stored.shape) for word, each in own.items()),
                *((word, self._patterns[each]) for word, each in layer.parts.items()),
            )
            self._patterns[layer] = known.setdefault(key, len(known))

    def rows(self, layer: Layer, level: int) -> Iterator[Row]:
        def likeness(word: str) -> object:
            return self._patterns[layer.parts[word]] if word.isdigit() else word

        for _, alike in itertools.groupby(layer.parts, likeness):
            words = list(alike)
            part = layer.parts[words[0]]
            name = words[0] if len(words) == 1 else f"{words[0]} … {words[-1]} (× {len(words):,})"
            size = sum(self._sizes[layer.parts[word]] for word in words)
            while len(words) == len(part.parts) == 1 and not part.own:
                [(word, part)] = part.parts.items()
                name += f".{word}"
            own = [self._entries[each] for each in part.own.values()]
            main = max(own, key=lambda each: (each.is_parameter, each.stored.size), default=None)
            is_shown = main and (main.is_parameter or not part.parts)
            shape = shape_text(main.stored.shape) if main and is_shown else ""
            is_tied = main and main.tied_to and not size
            count = "tied" if is_tied else f"{size:,}" * self._is_counted
            yield "  " * level + name, part.kind, shape, count
            yield from self.rows(part, level + 1)


def _tensors(weights: Iterable[Weight]) -> Iterator[Row]:
    yield "name", "shape", "dtype", "mean", "std", "min", "max", "zeros", ""
    for each in weights:
        statistics = (each.mean, each.std, each.min, each.max)
        remarks = [
            each.nan and f"{each.nan:,} NaN",
            each.inf and f"{each.inf:,} Inf",
            each.tied_to and f"tied to {each.tied_to}",
        ]
        yield (
            each.name,
            shape_text(each.shape),
            each.dtype,
            *("" if value is None or math.isnan(value) else f"{value:.4g}" for value in statistics),
            "" if each.zeros is None else share_text(each.zeros),
            ", ".join(each for each in remarks if each),
        )


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _table(rows: Sequence[Row], most: int | None = None, right: Sequence[int] = ()) -> list[str]:
    """Returns aligned lines for at most `most` rows. `right` lists the right-aligned columns."""
    shown = [[printable(cell) for cell in row] for row in rows[:most]]
    widths = [min(max(map(len, each)), _WIDEST_COLUMN) for each in zip(*shown, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(widths[n]) if n in right else cell.ljust(widths[n])
            for n, cell in enumerate(row)
        ).rstrip()
        for row in shown
    ]
    more = len(rows) - len(shown)
    return lines + [f"… and {more:,} more, which --all lists"] * bool(more)


def _joined(sections: dict[str, list[str]]) -> str:
    return "\n\n".join(
        "\n  ".join([printable(heading), *lines]) for heading, lines in sections.items() if lines
    )


def report_json(info: CheckpointInfo) -> dict[str, Any]:
    main, *others = info.models
    return {
        "file": info.path and str(info.path),
        "format": info.format,
        **_model_as_json(info, main),
        "metadata": strict(info.metadata),
        "findings": [_record(each) for each in info.findings],
        "others": [_model_as_json(info, each) for each in others],
    }


def changes_json(changes: Changes) -> dict[str, Any]:
    return _record(changes)


def _model_as_json(info: CheckpointInfo, model: Model) -> dict[str, Any]:
    return {
        "model": model.name,
        "role": model.role,
        "parameters": None if model.packed else model.parameters,
        "buffers": model.buffers,
        "bytes_by_dtype": model.bytes_by_dtype,
        "architecture": _record(model.architecture),
        "tensors": [_record(each) for each in info.weights[model].values()],
    }


def _record(record: Any) -> dict[str, Any]:
    return {each.name: strict(getattr(record, each.name)) for each in fields(record)}


def strict(value: Any, *, as_text: bool = False) -> Any:
    """Returns `value` with each NaN and Inf replaced by None or by its name, as JSON requires."""
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value) if as_text else None
    if isinstance(value, dict):
        return {key: strict(each, as_text=as_text) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [each if type(each) is int else strict(each, as_text=as_text) for each in value]
    return value


def report_content(info: CheckpointInfo) -> ReportContent:
    models = [_model_for_page(info, each) for each in info.models]
    findings = [
        ReportFinding(each.level, each.model, each.tensor, each.message) for each in info.findings
    ]
    return ReportContent(title_of(info), models, strict(info.metadata, as_text=True), findings)


def changes_content(changes: Changes, title: str, pairs: Mapping[str, TensorPair]) -> DiffContent:
    dtypes = {name: f"{old} → {new}" for name, (old, new) in changes.retyped.items()}
    rows = [
        *(TensorChange(name, "added", "added", None) for name in changes.added),
        *(TensorChange(name, "removed", "removed", None) for name in changes.removed),
        *(
            TensorChange(name, "reshaped", f"{shape_text(old)} → {shape_text(new)}", None)
            for name, (old, new) in changes.reshaped.items()
        ),
        *(TensorChange(name, "unread", "not compared", None) for name in changes.unread),
    ]
    for name, change in changes.changes.items():
        was = name in changes.renamed and f"was {changes.renamed[name]}"
        # A counter may grow a hundredfold, and would dwarf every weight.
        is_counter = pairs[name].is_counter
        amount = "a counter that changed" if is_counter else change_text(change)
        words = [amount if change else "equal", dtypes.get(name), was]
        text = ", ".join(each for each in words if each)
        state = "broken" if math.isnan(change) else "changed" if change else "equal"
        size = None if is_counter else _short(change)
        rows.append(TensorChange(name, state, text, size))
    return DiffContent(title, tally(changes), rows)


def _model_for_page(info: CheckpointInfo, model: Model) -> ReportModel:
    layers: list[tuple[str, int, str]] = []
    homes: dict[str, int] = {}

    def add_layer(layer: Layer, parent: int) -> None:
        homes.update(dict.fromkeys(layer.own.values(), here := len(layers)))
        layers.append((layer.path, parent, layer.kind))
        for part in layer.parts.values():
            add_layer(part, here)

    add_layer(model.root, -1)
    return ReportModel(
        name=model.name,
        size=size_of(model),
        facts=facts_of(info, model),
        architecture=architecture_facts(model.architecture),
        evidence=model.architecture.evidence,
        layers=layers,
        tensors=[
            _tensor(each, homes[name], model.entries[name].is_parameter)
            for name, each in info.weights[model].items()
        ],
        diagram=diagram_of(model),
    )


def _tensor(weight: Weight, layer: int, is_parameter: bool) -> ReportTensor:
    return ReportTensor(
        name=weight.name,
        layer=layer,
        shape=weight.shape,
        dtype=weight.dtype,
        use=weight.use,
        bytes=weight.bytes,
        statistics=[_short(getattr(weight, each)) for each in _STATISTICS],
        histogram=weight.histogram,
        tied_to=weight.tied_to,
        note=weight.note,
        nan=weight.nan or 0,
        inf=weight.inf or 0,
        is_sampled=weight.is_sampled,
        is_buffer=not is_parameter,
        flags=[(TITLES[kind], expected_of) for kind, expected_of in weight.flags.items()],
    )


def _short(value: float | None) -> float | None:
    """Rounds to 7 digits for a smaller page, but never to 1 or Inf. NaN and Inf become None.

    A fraction of zeros that was rounded to 1 would claim that all values are zero.
    """
    if value is None or not math.isfinite(value):
        return None
    short = float(f"{value:.7g}")
    return value if short == 1 or math.isinf(short) else short
