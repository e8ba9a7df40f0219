"""A model's diagram, as the Graph of js/src/graph/protocol.ts."""

from collections.abc import Hashable, Iterator
from typing import Any

from actiscope.checkpoint.limits import MOST_LEVELS
from actiscope.checkpoint.model import Model
from actiscope.checkpoint.onnx_graph import OnnxGraph, Operation, Port
from actiscope.checkpoint.wiring import Wiring
from actiscope.core.folding import MODULE, OPERATION, Folder, Part
from actiscope.core.text import shape_text

INFERRED = "Dashed connections are inferred from names and shapes."


def diagram_of(model: Model) -> dict[str, Any]:
    return _inferred(model) if model.graph is None else _Exported(model, model.graph).content


def _in_order(parts: list[Part]) -> Iterator[tuple[Part, Part | None]]:
    """Each with its group, which comes before it."""
    waiting: list[tuple[Part, Part | None]] = [(each, None) for each in reversed(parts)]
    while waiting:
        part, parent = waiting.pop()
        yield part, parent
        waiting += ((each, part) for each in reversed(part.parts))


def _row(kind: str, name: str, title: str, detail: str, parent: int) -> dict[str, Any]:
    return {"kind": kind, "name": name, "title": title, "detail": detail, "parent": parent}


def _carried(text: str, role: str = "activation", shape: tuple[int, ...] = ()) -> dict[str, Any]:
    return {"shape": shape, "dims": [], "dtype": "", "role": role, "text": text}


def _inferred(model: Model) -> dict[str, Any]:
    folder = Folder("layers")
    wiring = Wiring(model, folder)
    numbers = {name: number for number, name in enumerate(model.entries)}
    rows: list[dict[str, Any]] = []
    positions: dict[Part | None, int] = {None: -1}
    for part, parent in _in_order(folder.folded(wiring.parts)):
        path, tensor = part.of if isinstance(part.of, tuple) else ("", None)
        positions[part] = len(rows)
        detail = part.detail or (f"{part.count:,} layers" if part.count > 1 else "")
        rows.append(row := _row(part.kind, path, part.title, detail, positions[parent]))
        if part.kind == OPERATION:
            row |= {"tensor": None, "opens": numbers.get(tensor or ""), "sort": _sort(part.label)}
    wires = sorted(wiring.wires, key=lambda each: each.is_skip)
    return {
        "items": rows,
        "tensors": [_carried("") | {"guess": "flow"}, _carried("skip") | {"guess": "skip"}],
        "edges": [
            (positions[start], positions[end], int(is_skip)) for start, end, is_skip in wires
        ],
        "caption": INFERRED,
    }


def _sort(label: str) -> str:
    if not label.isidentifier():
        return "joint"
    sorts = {"Norm": "norm", "Scale": "norm", "Conv": "convolution", "Embed": "embedding"}
    return next((sort for word, sort in sorts.items() if word in label), "other")


class _Exported:
    """Every operation and every edge that the file has, within the modules that it names."""

    def __init__(self, model: Model, graph: OnnxGraph) -> None:
        self._model, self._graph = model, graph
        self._numbers = {name: number for number, name in enumerate(model.entries)}
        self._rows: list[dict[str, Any]] = []
        self._makers: dict[str, int] = {}
        self._tensors: dict[Hashable, int] = {}
        uses: list[tuple[str, int]] = []
        for port in graph.inputs:
            self._makers[port.name] = self._add_port(port, "input")
        folder = Folder("operations")
        positions: dict[Part | None, int] = {None: -1}
        for part, parent in _in_order(folder.folded(self._by_scope(folder))):
            around, name = positions[parent], part.of if isinstance(part.of, str) else ""
            if isinstance(operation := part.of, Operation):
                here = self._add_operation(operation, around)
                uses += ((each, here) for each in dict.fromkeys(operation.inputs))
            else:
                positions[part] = len(self._rows)
                detail = part.detail or f"{part.count:,} operation{'s' * (part.count != 1)}"
                self._rows.append(_row(part.kind, name, part.title, detail, around))
        uses += [(port.name, self._add_port(port, "output")) for port in graph.outputs]
        edges = [
            (self._makers[name], user, self._tensor(name))
            for name, user in uses
            if name in self._makers
        ]
        tensors = [_carried(*each) for each in self._tensors]  # type: ignore[misc]
        self.content = {"items": self._rows, "tensors": tensors, "edges": edges}

    def _by_scope(self, folder: Folder) -> list[Part]:
        top: list[Part] = []
        groups: dict[tuple[str, ...], Part] = {}
        entries = self._model.entries
        for operation in self._graph.operations:
            parts, scope = top, operation.scope[:MOST_LEVELS]
            for level, word in enumerate(scope, 1):
                if (key := scope[:level]) not in groups:
                    label = word.rstrip("0123456789._") or "block"
                    groups[key] = Part(MODULE, word, "", ".".join(key), label=label)
                    parts.append(groups[key])
                parts = groups[key].parts
            shapes = [entries[each].stored.shape for each in operation.inputs if each in entries]
            kind = operation.kind
            pattern = folder.pattern(kind, *shapes)
            parts.append(Part(OPERATION, kind, "", operation, pattern=pattern, label=kind))
        return top

    def _add_port(self, port: Port, role: str) -> int:
        row = _row(role, port.name, port.name, "", -1)
        self._rows.append(row | {"tensor": _carried(port.text, role)})
        return len(self._rows) - 1

    def _add_operation(self, operation: Operation, parent: int) -> int:
        for name in operation.inputs:
            if name not in self._makers and (entry := self._model.entries.get(name)):
                role = "parameter" if entry.is_parameter else "constant"
                self._makers[name] = len(self._rows)
                self._rows.append(
                    _row(role, name, name.rpartition(".")[2], "", parent)
                    | {"tensor": _carried(shape_text(entry.stored.shape), role)}
                    | {"opens": self._numbers[name]}
                )
        here = len(self._rows)
        row = _row(OPERATION, operation.name, operation.kind, "", parent)
        self._rows.append(row | {"tensor": None})
        self._makers |= dict.fromkeys(filter(None, operation.outputs), here)
        return here

    def _tensor(self, name: str) -> int:
        port = self._graph.described.get(name)
        text = shape_text(port.shape) if port and port.shape is not None else ""
        role = (self._rows[self._makers[name]]["tensor"] or {"role": "activation"})["role"]
        return self._tensors.setdefault((text * (role == "activation"), role), len(self._tensors))
