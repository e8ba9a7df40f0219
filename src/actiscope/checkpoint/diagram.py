"""This module builds a model's diagram, which is a `Graph`.

An ONNX file has a real graph, which `_OnnxDiagram` converts. For any other model,
`GuessedConnections` infers how the layers connect from their names and shapes alone.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from actiscope.checkpoint.contents import OnnxGraph, OnnxOperation, OnnxPort
from actiscope.checkpoint.limits import MOST_LEVELS
from actiscope.checkpoint.model import Layer, Model
from actiscope.core.folding import MODULE, OPERATION, FoldedNode, RepeatFolder
from actiscope.core.graph_messages import Graph, GraphItem, GraphTensor, TensorRole
from actiscope.core.text import shape_text

INFERRED = "Dashed connections are inferred from names and shapes."


def _names(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


# Consecutive layers that match the same pattern run in parallel, on the same input.
_SIDE_BY_SIDE = [
    _names(r"(to_|w)?(q|k|v|query|key|value)(_proj|_lin)?"),
    _names(r"(gate|up)_proj|wi_\d|w[13]"),
    _names(r"w[tp]e|\w*(word|tok|pos|patch|type)\w{0,8}_emb\w*|embed_(tokens|positions)|\w+_token"),
    _names(r"(text|vision|audio)_(model|encoder|tower)"),
    _names(r"branch\w*"),
]
_SHORTCUT = _names(r"(\w+_)?shortcut|downsample|skip(_connection)?")
_ATTENTION = _names(r"\w*(attn\d?|attention|mixer)")
_WAY_DOWN = _names(r"down(_blocks|s)|input_blocks")
_WAY_UP = _names(r"up(_blocks|s)|output_blocks")
_NUMBER = re.compile(r"\d+$")


class Connection(NamedTuple):
    """A connection is a guessed edge between two nodes of the diagram."""

    start: FoldedNode
    end: FoldedNode
    is_skip: bool = False


class _DiagramPiece(NamedTuple):
    """A piece is a layer's or module's node, with the nodes at which values enter and leave it.

    `word` is its name within its parent. `matrices` counts its parameters with two or more axes,
    and `has_block` says whether it is or contains a residual block.
    """

    word: str
    part: FoldedNode
    entries: list[FoldedNode]
    exits: list[FoldedNode]
    matrices: int = 0
    has_block: bool = False
    skipping: tuple[FoldedNode, ...] = ()  # the entries that are reached by a skip
    inner: tuple["_DiagramPiece", ...] = ()


class GuessedConnections:
    """Guesses how a model's layers are connected, from their names and shapes.

    `parts` holds the top-level nodes, and `connections` every connection.
    """

    def __init__(self, model: Model, folder: RepeatFolder) -> None:
        self._model, self._folder = model, folder
        self.connections: list[Connection] = []
        whole = self._piece(model.root, "", "")
        self.parts = [] if whole is None else whole.part.parts or [whole.part]

    def _piece(self, layer: Layer, word: str, above: str) -> _DiagramPiece | None:
        """Returns a layer's piece, or None if it has no parameters. `above` names its parent."""
        entries = self._model.entries
        own = {key: name for key, name in layer.own.items() if entries[name].is_parameter}
        inner = [
            piece
            for key, part in layer.parts.items()
            if (piece := self._piece(part, key, word)) is not None
        ]
        if own and not inner:
            return self._leaf(word or "weights", layer.kind, layer.path, list(own.values()))
        if not inner:
            return None
        if len(inner) == 1 and not own and word and not _NUMBER.search(word):
            inner[0].part.title = f"{word}.{inner[0].part.title}"
            return inner[0]._replace(word=word)
        # A module's own bias is left out, since nothing shows where among its children it acts.
        inner[:0] = (
            self._leaf(key, "", name, [name]) for key, name in own.items() if "bias" not in key
        )
        return self._module(layer, word, above, inner)

    def _leaf(self, word: str, kind: str, path: str, names: list[str]) -> _DiagramPiece:
        stored = [self._model.entries[name].stored for name in names]
        largest = max(range(len(names)), key=lambda n: stored[n].size)
        label = kind or "weights"
        shapes = tuple(each.shape for each in stored)
        pattern = self._folder.pattern(_NUMBER.sub("", word), kind, shapes)
        detail = f"{kind} {shape_text(shapes[largest])}".strip()
        node = FoldedNode(
            OPERATION, word, detail, (path, names[largest]), pattern=pattern, label=label
        )
        return _DiagramPiece(word, node, [node], [node], sum(len(each) > 1 for each in shapes))

    def _joint(self, sign: str) -> _DiagramPiece:
        """Returns a node without weights at which paths meet, such as a residual sum."""
        node = FoldedNode(OPERATION, sign, pattern=self._folder.pattern(sign), count=0, label=sign)
        return _DiagramPiece(sign, node, [node], [node])

    def _module(
        self, layer: Layer, word: str, above: str, inner: list[_DiagramPiece]
    ) -> _DiagramPiece:
        matrices = sum(each.matrices for each in inner)
        has_block = any(each.has_block for each in inner)
        shortcuts = [each for each in inner if _SHORTCUT.fullmatch(each.word[:100])]
        main = [each for each in inner if not _SHORTCUT.fullmatch(each.word[:100])]
        is_block = (
            self._model.architecture.residual
            and bool(_NUMBER.search(word))
            and above != "experts"
            and not has_block
            and sum(each.matrices for each in main) > 1
        )
        if is_block:
            pieces, entries, skipping = self._residual(main, shortcuts)
            exits = pieces[-1].exits
        else:
            stages = [inner] if word == "experts" else _stages(inner)
            pieces, entries, exits, skipping = self._chain(stages)
            self._add_unet_skips(inner)
        label = layer.kind or ("block" if word.isdigit() else _NUMBER.sub("", word))
        parts = [each.part for each in pieces]
        part = FoldedNode(MODULE, word, layer.kind, (layer.path, None), parts, label=label)
        has_block = has_block or is_block
        return _DiagramPiece(
            word, part, entries, exits, matrices, has_block, skipping, tuple(inner)
        )

    def _chain(
        self, stages: list[list[_DiagramPiece]]
    ) -> tuple[list[_DiagramPiece], list[FoldedNode], list[FoldedNode], tuple[FoldedNode, ...]]:
        """Connects stages in series. Returns the pieces, entries, exits and skip entries."""
        pieces = list(stages[0])
        for before, after in itertools.pairwise(stages):
            exits = _exits(before)
            if len(exits) > 1 and len(_entries(after)) > 1:
                pieces.append(joint := self._joint("•"))
                self._connect(exits, [joint])
                exits = joint.exits
            self._connect(exits, after)
            pieces += after
        skipping = tuple(node for each in stages[0] for node in each.skipping)
        return pieces, _entries(stages[0]), _exits(stages[-1]), skipping

    def _residual(
        self, main: list[_DiagramPiece], shortcuts: list[_DiagramPiece]
    ) -> tuple[list[_DiagramPiece], list[FoldedNode], tuple[FoldedNode, ...]]:
        """Connects a residual block. Returns its pieces, entries and skip entries.

        A sum is added after each attention layer that more layers follow, and one at the end.
        """
        runs: list[list[_DiagramPiece]] = [[]]
        left = sum(each.matrices for each in main)
        for each in main:
            runs[-1].append(each)
            left -= each.matrices
            if left and each.matrices and _ATTENTION.fullmatch(each.word[:100]):
                runs.append([])
        pieces: list[_DiagramPiece] = []
        for run in runs:
            chained, entries, exits, _ = self._chain(_stages(run))
            self._connect(exits, [total := self._joint("+")])
            if pieces:
                self.connections += (Connection(pieces[-1].part, each) for each in entries)
                self.connections.append(Connection(pieces[-1].part, total.part, is_skip=True))
            else:
                skipping = _entries(shortcuts) or [total.part]
                firsts = entries + skipping
                self.connections += (
                    Connection(each, total.part, is_skip=True) for each in _exits(shortcuts)
                )
                chained += shortcuts
            pieces += [*chained, total]
        return pieces, firsts, tuple(skipping)

    def _add_unet_skips(self, inner: list[_DiagramPiece]) -> None:
        """Adds a U-Net's skip connections, from each down block to the matching up block."""
        down = next((each for each in inner if _WAY_DOWN.fullmatch(each.word)), None)
        up = next((each for each in inner if _WAY_UP.fullmatch(each.word)), None)
        if down and up and len(down.inner) == len(up.inner):
            for start, end in zip(down.inner, reversed(up.inner), strict=True):
                self.connections.append(Connection(start.exits[-1], end.entries[0], is_skip=True))

    def _connect(self, exits: list[FoldedNode], stage: list[_DiagramPiece]) -> None:
        for piece in stage:
            skipping = set(piece.skipping)
            self.connections += (
                Connection(a, b, b in skipping) for a in exits for b in piece.entries
            )


def _stages(pieces: list[_DiagramPiece]) -> list[list[_DiagramPiece]]:
    """Groups consecutive pieces that run in parallel, such as q, k and v, into stages."""

    def parallel_group(piece: _DiagramPiece) -> object:
        return next(
            (each for each in _SIDE_BY_SIDE if each.fullmatch(piece.word[:100])), piece.part
        )

    return [list(stage) for _, stage in itertools.groupby(pieces, parallel_group)]


def _entries(stage: Iterable[_DiagramPiece]) -> list[FoldedNode]:
    return [node for each in stage for node in each.entries]


def _exits(stage: Iterable[_DiagramPiece]) -> list[FoldedNode]:
    return [node for each in stage for node in each.exits]


def diagram_of(model: Model) -> Graph:
    return _inferred(model) if model.graph is None else _OnnxDiagram(model, model.graph).content


def _in_order(parts: list[FoldedNode]) -> Iterator[tuple[FoldedNode, FoldedNode | None]]:
    """Yields each node with its parent, depth first, so that a parent precedes its children."""
    waiting: list[tuple[FoldedNode, FoldedNode | None]] = [(each, None) for each in reversed(parts)]
    while waiting:
        part, parent = waiting.pop()
        yield part, parent
        waiting += ((each, part) for each in reversed(part.parts))


def _carried(text: str, role: TensorRole) -> GraphTensor:
    """Describes a tensor on an edge or a node, of which a file gives only a label."""
    return GraphTensor((), [], "", role, text)


def _inferred(model: Model) -> Graph:
    """Returns the diagram of a model that has no graph, with guessed connections."""
    folder = RepeatFolder("layers")
    guessed = GuessedConnections(model, folder)
    numbers = {name: number for number, name in enumerate(model.entries)}
    rows: list[GraphItem] = []
    positions: dict[FoldedNode | None, int] = {None: -1}
    for part, parent in _in_order(folder.folded(guessed.parts)):
        path, tensor = part.of if isinstance(part.of, tuple) else ("", None)
        positions[part] = len(rows)
        detail = part.detail or (f"{part.count:,} layers" if part.count > 1 else "")
        rows.append(row := GraphItem(part.kind, path, part.title, detail, positions[parent]))
        if part.kind == OPERATION:
            row.tensor, row.weight_index = None, numbers.get(tensor or "")
            row.category = _category(part.label)
    connections = sorted(guessed.connections, key=lambda each: each.is_skip)
    edges = [
        (positions[start], positions[end], int(is_skip)) for start, end, is_skip in connections
    ]
    flow, skip = _carried("", "activation"), _carried("skip", "activation")
    flow.guess, skip.guess = "flow", "skip"
    return Graph(rows, [flow, skip], edges, INFERRED)


def _category(label: str) -> str:
    """Returns a node's category in the diagram, such as "norm" or "convolution"."""
    if not label.isidentifier():
        return "joint"
    categories = {"Norm": "norm", "Scale": "norm", "Conv": "convolution", "Embed": "embedding"}
    return next((name for word, name in categories.items() if word in label), "other")


class _OnnxDiagram:
    """Converts an ONNX graph into a diagram, `content`, with all its operations and edges.

    Operations are grouped by the modules that the file names.
    """

    def __init__(self, model: Model, graph: OnnxGraph) -> None:
        self._model, self._graph = model, graph
        self._numbers = {name: number for number, name in enumerate(model.entries)}
        self._rows: list[GraphItem] = []
        self._producers: dict[str, int] = {}
        self._tensors: dict[tuple[str, TensorRole], int] = {}
        uses: list[tuple[str, int]] = []
        for port in graph.inputs:
            self._producers[port.name] = self._add_port(port, "input")
        folder = RepeatFolder("operations")
        positions: dict[FoldedNode | None, int] = {None: -1}
        for part, parent in _in_order(folder.folded(self._by_scope(folder))):
            around, name = positions[parent], part.of if isinstance(part.of, str) else ""
            if isinstance(operation := part.of, OnnxOperation):
                here = self._add_operation(operation, around)
                uses += ((each, here) for each in dict.fromkeys(operation.inputs))
            else:
                positions[part] = len(self._rows)
                detail = part.detail or f"{part.count:,} operation{'s' * (part.count != 1)}"
                self._rows.append(GraphItem(part.kind, name, part.title, detail, around))
        uses += [(port.name, self._add_port(port, "output")) for port in graph.outputs]
        edges = [
            (self._producers[name], user, self._tensor(name))
            for name, user in uses
            if name in self._producers
        ]
        self.content = Graph(self._rows, [_carried(*each) for each in self._tensors], edges)

    def _by_scope(self, folder: RepeatFolder) -> list[FoldedNode]:
        top: list[FoldedNode] = []
        groups: dict[tuple[str, ...], FoldedNode] = {}
        entries = self._model.entries
        for operation in self._graph.operations:
            parts, scope = top, operation.scope[:MOST_LEVELS]
            for level, word in enumerate(scope, 1):
                if (key := scope[:level]) not in groups:
                    label = word.rstrip("0123456789._") or "block"
                    groups[key] = FoldedNode(MODULE, word, "", ".".join(key), label=label)
                    parts.append(groups[key])
                parts = groups[key].parts
            shapes = [entries[each].stored.shape for each in operation.inputs if each in entries]
            kind = operation.kind
            pattern = folder.pattern(kind, *shapes)
            parts.append(FoldedNode(OPERATION, kind, "", operation, pattern=pattern, label=kind))
        return top

    def _add_port(self, port: OnnxPort, role: TensorRole) -> int:
        self._rows.append(GraphItem(role, port.name, port.name, "", -1, _carried(port.text, role)))
        return len(self._rows) - 1

    def _add_operation(self, operation: OnnxOperation, parent: int) -> int:
        for name in operation.inputs:
            if name not in self._producers and (entry := self._model.entries.get(name)):
                role: TensorRole = "parameter" if entry.is_parameter else "constant"
                self._producers[name] = len(self._rows)
                tensor = _carried(shape_text(entry.stored.shape), role)
                row = GraphItem(role, name, name.rpartition(".")[2], "", parent, tensor)
                row.weight_index = self._numbers[name]
                self._rows.append(row)
        here = len(self._rows)
        self._rows.append(GraphItem(OPERATION, operation.name, operation.kind, "", parent, None))
        self._producers |= dict.fromkeys(filter(None, operation.outputs), here)
        return here

    def _tensor(self, name: str) -> int:
        """Returns the index of a value's description, which edges with the same label share."""
        port = self._graph.described.get(name)
        text = shape_text(port.shape) if port and port.shape is not None else ""
        tensor = self._rows[self._producers[name]].tensor
        role = tensor.role if isinstance(tensor, GraphTensor) else "activation"
        return self._tensors.setdefault((text * (role == "activation"), role), len(self._tensors))
