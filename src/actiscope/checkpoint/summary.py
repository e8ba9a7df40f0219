"""A checkpoint in a few lines, which the terminal and the page both show."""

from collections.abc import Iterator
from typing import Any

from actiscope.checkpoint import metadata
from actiscope.checkpoint.architecture import Architecture
from actiscope.checkpoint.dossier import Dossier
from actiscope.checkpoint.model import Model
from actiscope.checkpoint.sections import MODEL
from actiscope.core.text import size_text

Fact = tuple[str, str]
_MOST_LISTED = 12


def title_of(dossier: Dossier) -> str:
    return dossier.path.absolute().name if dossier.path else "In memory"


def facts_of(dossier: Dossier, model: Model) -> list[Fact]:
    training = metadata.highlights(dossier.metadata).items()
    facts = [
        *_of_file(dossier),
        *_of_sizes(model),
        *((name.capitalize(), text) for name, text in training),
        *_of_ends(dossier, model),
    ]
    return [(name, text) for name, text in facts if text]


def architecture_facts(architecture: Architecture) -> list[Fact]:
    facts = [("Family", architecture.title)]
    if architecture.confidence != "none":
        facts.append(("Confidence", architecture.confidence))
    for name, figure in architecture.config.items():
        figures = figure if isinstance(figure, list) else [figure]
        label = name.replace("_", " ").capitalize()
        label = label.replace("Mlp", "MLP").replace("Kv", "Key/value").replace("Lora", "LoRA")
        facts.append((label, _listed([f"{each:,}" for each in figures], " · ")))
    return facts


def size_of(model: Model) -> str:
    if model.role == MODEL:
        return f"{model.parameters:,} parameters"
    return f"{model.parameters + model.buffers:,} values"


def _of_file(dossier: Dossier) -> Iterator[Fact]:
    if dossier.path:
        several = f" in {len(dossier.files):,} files" * (len(dossier.files) > 1)
        yield "File", f"{dossier.path}, {size_text(dossier.file_bytes)}{several}"
    yield "Format", dossier.format
    if len(dossier.models) > 1:
        yield "Holds", _listed([f"{each.name} ({size_of(each)})" for each in dossier.models])


def _of_sizes(model: Model) -> Iterator[Fact]:
    if model.role == MODEL:
        yield "Parameters", f"{model.parameters:,}"
        yield "Buffers", f"{model.buffers:,} values" if model.buffers else "none"
    tied = sum(each.tied_to is not None for each in model.entries.values())
    yield (
        "Tensors",
        f"{len(model.entries):,}" + f", of which {tied:,} tied and counted once" * bool(tied),
    )
    yield "Bytes", _listed([f"{size_text(n)} {dtype}" for dtype, n in model.bytes_by_dtype.items()])
    yield "Prefix left off", ", ".join(model.prefixes)


def _of_ends(dossier: Dossier, model: Model) -> Iterator[Fact]:
    if (graph := model.graph) is None:
        yield "Likely input", model.architecture.input or ""
        yield "Likely output", model.architecture.output or ""
        return
    yield "Inputs", _listed([f"{each.name}: {each.text}" for each in graph.inputs], "; ")
    yield "Outputs", _listed([f"{each.name}: {each.text}" for each in graph.outputs], "; ")
    yield "Opset", _pairs(dossier.metadata.get("opset"))
    yield "Operators", _pairs(dossier.metadata.get("operators"))


def _pairs(counts: Any) -> str:
    return _listed([f"{k} {v}" for k, v in counts.items()]) if isinstance(counts, dict) else ""


def _listed(texts: list[str], between: str = ", ") -> str:
    more = len(texts) - _MOST_LISTED
    return between.join(texts[:_MOST_LISTED]) + f" and {more:,} more" * (more > 0)
