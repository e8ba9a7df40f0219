"""A report as its page gets it: the Content of js/src/report/protocol.ts."""

import math
from typing import Any

from actiscope.checkpoint import summary
from actiscope.checkpoint.as_text import change_text, tally
from actiscope.checkpoint.changes import Changes
from actiscope.checkpoint.diagram import diagram_of
from actiscope.checkpoint.dossier import Dossier, Weight
from actiscope.checkpoint.flags import TITLES
from actiscope.checkpoint.model import Layer, Model
from actiscope.core.text import shape_text

_FIGURES = ("mean", "std", "min", "max", "abs_mean", "zeros", "l2")


def report_content(dossier: Dossier) -> dict[str, Any]:
    return {
        "title": summary.title_of(dossier),
        "models": [_model(dossier, each) for each in dossier.models],
        "metadata": dossier.metadata,
        "findings": [
            {"level": each.level, "model": each.model, "tensor": each.tensor, "text": each.message}
            for each in dossier.findings
        ],
    }


def changes_content(changes: Changes, title: str, after: Model) -> dict[str, Any]:
    """Each row is a name, what became of it, the same in words, and any relative change."""
    dtypes = {name: f"{old} → {new}" for name, (old, new) in changes.retyped.items()}
    rows: list[tuple[str, str, str, float | None]] = [
        *((name, "added", "added", None) for name in changes.added),
        *((name, "removed", "removed", None) for name in changes.removed),
        *(
            (name, "reshaped", f"{shape_text(old)} → {shape_text(new)}", None)
            for name, (old, new) in changes.reshaped.items()
        ),
        *((name, "unread", "not compared", None) for name in changes.unread),
    ]
    for name, change in changes.changes.items():
        text = ", ".join(
            filter(None, [change_text(change) if change else "equal", dtypes.get(name)])
        )
        state = "broken" if math.isnan(change) else "changed" if change else "equal"
        # A counter may grow a hundredfold, and would dwarf every weight.
        is_counter = "int" in (stored := after.entries[name].stored).dtype and stored.size == 1
        rows.append((name, state, text, None if is_counter else _short(change)))
    return {"title": title, "tally": tally(changes), "changes": rows}


def _model(dossier: Dossier, model: Model) -> dict[str, Any]:
    layers: list[tuple[str, int, str]] = []
    homes: dict[str, int] = {}

    def visit(layer: Layer, parent: int) -> None:
        homes.update(dict.fromkeys(layer.own.values(), here := len(layers)))
        layers.append((layer.path, parent, layer.kind))
        for part in layer.parts.values():
            visit(part, here)

    visit(model.root, -1)
    return {
        "name": model.name,
        "size": summary.size_of(model),
        "facts": summary.facts_of(dossier, model),
        "architecture": summary.architecture_facts(model.architecture),
        "evidence": model.architecture.evidence,
        "layers": layers,
        "tensors": [
            _tensor(each, homes[name], model.entries[name].is_parameter)
            for name, each in dossier.weights[model].items()
        ],
        "diagram": diagram_of(model),
    }


def _tensor(weight: Weight, layer: int, is_parameter: bool) -> dict[str, Any]:
    flags = [(TITLES[kind], excuse) for kind, excuse in weight.flags.items()]
    optional = {
        "tiedTo": weight.tied_to,
        "note": weight.note,
        "nan": weight.nan,
        "inf": weight.inf,
        "isSampled": weight.is_sampled,
        "isBuffer": not is_parameter,
        "flags": flags,
    }
    return {
        "name": weight.name,
        "layer": layer,
        "shape": weight.shape,
        "dtype": weight.dtype,
        "use": weight.use,
        "bytes": weight.bytes,
        "figures": [_short(getattr(weight, each)) for each in _FIGURES],
        "histogram": weight.histogram,
    } | {key: value for key, value in optional.items() if value}


def _short(value: float | None) -> float | None:
    """Fewer digits make a smaller page, but "nearly all" must not become "all"."""
    if value is None or not math.isfinite(value):
        return None
    short = float(f"{value:.7g}")
    return value if short == 1 or math.isinf(short) else short
