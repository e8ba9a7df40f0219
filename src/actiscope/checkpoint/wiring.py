"""How a model's layers are probably connected, going by their names and shapes alone."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from actiscope.checkpoint.model import Layer, Model
from actiscope.core.folding import MODULE, OPERATION, Folder, Part
from actiscope.core.text import shape_text


def _names(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


# Neighbours that match the same one of these are given the same input.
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


class Wire(NamedTuple):
    start: Part
    end: Part
    is_skip: bool = False


class _Piece(NamedTuple):
    """A part, with the nodes at which values enter it and leave it."""

    word: str
    part: Part
    entries: list[Part]
    exits: list[Part]
    matrices: int = 0
    has_block: bool = False
    skipping: tuple[Part, ...] = ()  # the entries that are reached by a skip
    inner: tuple["_Piece", ...] = ()


class Wiring:
    def __init__(self, model: Model, folder: Folder) -> None:
        self._model, self._folder = model, folder
        self.wires: list[Wire] = []
        whole = self._piece(model.root, "", "")
        self.parts = [] if whole is None else whole.part.parts or [whole.part]

    def _piece(self, layer: Layer, word: str, above: str) -> _Piece | None:
        """None for a layer with no parameters."""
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
        # A bias that stands beside whole layers says nothing of where it acts.
        inner[:0] = (
            self._leaf(key, "", name, [name]) for key, name in own.items() if "bias" not in key
        )
        return self._module(layer, word, above, inner)

    def _leaf(self, word: str, kind: str, path: str, names: list[str]) -> _Piece:
        stored = [self._model.entries[name].stored for name in names]
        largest = max(range(len(names)), key=lambda n: stored[n].size)
        label = kind or "weights"
        shapes = tuple(each.shape for each in stored)
        pattern = self._folder.pattern(_NUMBER.sub("", word), kind, shapes)
        detail = f"{kind} {shape_text(shapes[largest])}".strip()
        node = Part(OPERATION, word, detail, (path, names[largest]), pattern=pattern, label=label)
        return _Piece(word, node, [node], [node], sum(len(each) > 1 for each in shapes))

    def _joint(self, sign: str) -> _Piece:
        node = Part(OPERATION, sign, pattern=self._folder.pattern(sign), count=0, label=sign)
        return _Piece(sign, node, [node], [node])

    def _module(self, layer: Layer, word: str, above: str, inner: list[_Piece]) -> _Piece:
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
            self._cross(inner)
        label = layer.kind or ("block" if word.isdigit() else _NUMBER.sub("", word))
        parts = [each.part for each in pieces]
        part = Part(MODULE, word, layer.kind, (layer.path, None), parts, label=label)
        has_block = has_block or is_block
        return _Piece(word, part, entries, exits, matrices, has_block, skipping, tuple(inner))

    def _chain(
        self, stages: list[list[_Piece]]
    ) -> tuple[list[_Piece], list[Part], list[Part], tuple[Part, ...]]:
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
        self, main: list[_Piece], shortcuts: list[_Piece]
    ) -> tuple[list[_Piece], list[Part], tuple[Part, ...]]:
        """A sum after each attention that more layers follow, and one at the end."""
        runs: list[list[_Piece]] = [[]]
        left = sum(each.matrices for each in main)
        for each in main:
            runs[-1].append(each)
            left -= each.matrices
            if left and each.matrices and _ATTENTION.fullmatch(each.word[:100]):
                runs.append([])
        pieces: list[_Piece] = []
        for run in runs:
            chained, entries, exits, _ = self._chain(_stages(run))
            self._connect(exits, [total := self._joint("+")])
            if pieces:
                self.wires += (Wire(pieces[-1].part, each) for each in entries)
                self.wires.append(Wire(pieces[-1].part, total.part, is_skip=True))
            else:
                skipping = _entries(shortcuts) or [total.part]
                firsts = entries + skipping
                self.wires += (Wire(each, total.part, is_skip=True) for each in _exits(shortcuts))
                chained += shortcuts
            pieces += [*chained, total]
        return pieces, firsts, tuple(skipping)

    def _cross(self, inner: list[_Piece]) -> None:
        """A U-Net's skips, from each level on the way down to its like on the way up."""
        down = next((each for each in inner if _WAY_DOWN.fullmatch(each.word)), None)
        up = next((each for each in inner if _WAY_UP.fullmatch(each.word)), None)
        if down and up and len(down.inner) == len(up.inner):
            for start, end in zip(down.inner, reversed(up.inner), strict=True):
                self.wires.append(Wire(start.exits[-1], end.entries[0], is_skip=True))

    def _connect(self, exits: list[Part], stage: list[_Piece]) -> None:
        for piece in stage:
            skipping = set(piece.skipping)
            self.wires += (Wire(a, b, b in skipping) for a in exits for b in piece.entries)


def _stages(pieces: list[_Piece]) -> list[list[_Piece]]:
    def company(piece: _Piece) -> object:
        return next(
            (each for each in _SIDE_BY_SIDE if each.fullmatch(piece.word[:100])), piece.part
        )

    return [list(stage) for _, stage in itertools.groupby(pieces, company)]


def _entries(stage: Iterable[_Piece]) -> list[Part]:
    return [node for each in stage for node in each.entries]


def _exits(stage: Iterable[_Piece]) -> list[Part]:
    return [node for each in stage for node in each.exits]
