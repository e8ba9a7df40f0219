"""A report for a terminal. Whatever came from the file goes through `printable`."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence

from actiscope.checkpoint import summary
from actiscope.checkpoint.changes import Changes
from actiscope.checkpoint.dossier import Dossier, Weight
from actiscope.checkpoint.model import Layer, Model
from actiscope.core.text import printable, shape_text

Row = Sequence[str]
_MOST_ROWS, _MOST_TREE_ROWS, _WIDEST_COLUMN, _LONGEST_VALUE = 40, 80, 64, 160


def report_text(dossier: Dossier, *, is_whole: bool) -> str:
    model = dossier.models[0]
    architecture = summary.architecture_facts(model.architecture)
    architecture += (("Evidence", each) for each in model.architecture.evidence)
    most = None if is_whole else _MOST_ROWS
    entries = (
        (key, json.dumps(each, ensure_ascii=False)) for key, each in dossier.metadata.items()
    )
    findings = [
        (
            each.level,
            f"{f'{each.model}: ' if each.model not in (None, model.name) else ''}"
            f"{f'{each.tensor}: ' if each.tensor else ''}{each.message}",
        )
        for each in dossier.findings
    ]
    tensors = list(_tensors(dossier.weights[model].values()))
    if not is_whole and len(model.entries) > _MOST_ROWS:
        tensors = [(f"{len(model.entries):,} of them. --all lists each, with its statistics.",)]
    sections = {
        summary.title_of(dossier): _table(summary.facts_of(dossier, model)),
        "Architecture": _table(architecture),
        "Layers": _table(list(_Tree(model).rows(model.root, 0)), most and _MOST_TREE_ROWS, (3,)),
        "Tensors": _table(tensors, None, range(3, 8)) if model.entries else [],
        "Metadata": _table([(k, v if is_whole else _cut(v)) for k, v in entries], most),
        "Findings": _table(findings, most) or ["none"] * dossier.has_stats,
    }
    return _joined(sections)


def changes_text(changes: Changes, title: str, *, is_whole: bool) -> str:
    most = None if is_whole else _MOST_ROWS
    moved = {name: change for name, change in changes.changes.items() if change != 0}
    ranked = sorted(moved, key=lambda name: -math.inf if math.isnan(moved[name]) else -moved[name])
    reshaped = ((name, *map(shape_text, pair)) for name, pair in changes.reshaped.items())
    retyped = ((name, *pair) for name, pair in changes.retyped.items())
    lists: dict[str, list[Row]] = {
        "Added": [(name,) for name in changes.added],
        "Removed": [(name,) for name in changes.removed],
        "Reshaped": [(name, f"{old} → {new}") for name, old, new in reshaped],
        "Of another dtype": [(name, f"{old} → {new}") for name, old, new in retyped],
        "Not compared": [(name,) for name in changes.unread],
        "Changed, by |after − before| / |before|": [(n, change_text(moved[n])) for n in ranked],
    }
    sections = {heading: _table(rows, most) for heading, rows in lists.items()}
    return _joined({title: [tally(changes)]} | sections)


def tally(changes: Changes) -> str:
    same = sum(each == 0 for each in changes.changes.values())
    return (
        f"{len(changes.changes) - same:,} changed, {same:,} equal, {len(changes.added):,} added, "
        f"{len(changes.removed):,} removed, {len(changes.reshaped):,} reshaped"
        + f", {len(changes.unread):,} not compared"
        * bool(changes.unread)
    )


def change_text(change: float) -> str:
    if math.isnan(change):
        return "NaN or Inf differ"
    return "was all zeros" if math.isinf(change) else f"{change:.3g}"


class _Tree:
    """Numbered neighbours that are alike take one row."""

    def __init__(self, model: Model) -> None:
        self._entries = model.entries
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
            shape = (
                shape_text(main.stored.shape)
                if main and (main.is_parameter or not part.parts)
                else ""
            )
            is_tied = main and main.tied_to and not size
            yield "  " * level + name, part.kind, shape, "tied" if is_tied else f"{size:,}"
            yield from self.rows(part, level + 1)


def _tensors(weights: Iterable[Weight]) -> Iterator[Row]:
    yield "name", "shape", "dtype", "mean", "std", "min", "max", "zeros", ""
    for each in weights:
        figures = (each.mean, each.std, each.min, each.max)
        remarks = [
            each.nan and f"{each.nan:,} NaN",
            each.inf and f"{each.inf:,} Inf",
            each.tied_to and f"tied to {each.tied_to}",
        ]
        yield (
            each.name,
            shape_text(each.shape),
            each.dtype,
            *("" if value is None or math.isnan(value) else f"{value:.4g}" for value in figures),
            "" if each.zeros is None else _share(each.zeros),
            ", ".join(each for each in remarks if each),
        )


def _share(share: float) -> str:
    """Never rounds some to none, or nearly all to all."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _table(rows: Sequence[Row], most: int | None = None, right: Sequence[int] = ()) -> list[str]:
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
