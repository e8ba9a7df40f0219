"""This module guesses what a tensor's axes mean from the types and names of the modules around it.

`AxisGuesser` names the axes, and `TokenFinder` picks the embedding whose input ids label a token
axis.
"""

import functools
import math
import re
from collections.abc import Mapping, Sequence

from actiscope.capture.modules import CHANNELS_FIRST_FAMILIES, ModuleFamily, ModuleIndex, ModuleNode
from actiscope.capture.padding import PaddingMasks
from actiscope.core import form
from actiscope.core.form import Names, Shape
from actiscope.core.names import (
    ACTIVATION_KINDS,
    ATTENTION,
    INPUT,
    INPUT_GRAD,
    OUTPUT,
    call_number,
    is_weight_gradient,
    without_number,
)
from actiscope.core.snapshot import Snapshot
from actiscope.core.source import TensorHints
from actiscope.run.data import RunData

_NOT_TOKENS = re.compile(r"pos|wpe|type|segment|relative|time|label|class", re.IGNORECASE)
_CROSS = re.compile(r"cross|encoder_attn|encdec|multihead_attn", re.IGNORECASE)
_KEY_OR_VALUE = re.compile(r"\.(k|v|kv|key|value)(_proj)?$")
_SIDE = re.compile(r"(encoder|src|source)|decoder|tgt|target", re.IGNORECASE)


_SEQUENCES = (ModuleFamily.BATCH_FIRST, ModuleFamily.TOKENS_FIRST)
_INPUT_KINDS = (INPUT, INPUT_GRAD)
_NEIGHBOURS = 24  # earlier taps that are searched for an output of the same shape


class TokenFinder:
    """Finds the embedding whose input ids label a tap's token axis.

    A wrong label would mislead, so in doubt it finds none. "Source" and "target" are the encoder's
    and the decoder's side of the model.
    """

    def __init__(
        self,
        ran: Sequence[str],
        sizes: Mapping[str, int],
        shapes: Mapping[str, Shape],
        only_size: int | None,
    ) -> None:
        """Choose the embeddings that are for tokens.

        Args:
            ran: The taps, in running order.
            sizes: Each embedding's `num_embeddings`.
            shapes: The shape of each embedding's output, if known.
            only_size: The size of the vocabulary, if known.
        """
        self._ran = ran
        # An embedding whose output is broadcast over the batch is taken to be for positions,
        # unless it has as many rows as an embedding whose output is not.
        batches = {tap: (len(e) > 2, math.prod(e[:-2]) > 1) for tap, e in shapes.items()}
        most = max(batches.values(), default=None)
        of_tokens = {size for tap, size in sizes.items() if batches.get(tap, most) == most}
        named = {
            tap: size
            for tap, size in sizes.items()
            if size in of_tokens and not _NOT_TOKENS.search(tap.rpartition(".")[2])
        }
        # A smaller embedding is taken to be for positions or the like, unless its name has a side.
        largest = max(named.values(), default=0)
        self.embeddings = [
            tap
            for tap, size in named.items()
            if (
                size == only_size
                if only_size
                else size == largest or _is_encoder_side(tap) is not None
            )
        ]

    def along(self, tap: str, *, is_attention: bool) -> tuple[str | None, str | None]:
        """Return the embeddings for a tap's token or query axis, and for its key axis."""
        is_cross = _CROSS.search(tap) is not None
        is_of_source = is_cross and _KEY_OR_VALUE.search(without_number(tap))
        own = self._source() if is_of_source else self._own_embedding(tap)
        return own, self._source() if is_cross and is_attention else own

    def _own_embedding(self, tap: str) -> str | None:
        upto = self._ran[: self._ran.index(tap) + 1] if tap in self._ran else []
        if tap in self.embeddings:
            return tap
        earlier = [each for each in self.embeddings if each in upto]
        if len(self.embeddings) == 1:
            # An encoder of sound or of images has no tokens.
            is_other_side = _is_encoder_side(tap) and _is_encoder_side(self.embeddings[0]) is False
            return earlier[0] if earlier and not is_other_side else None
        sides = (side for each in reversed(upto) if (side := _is_encoder_side(each)) is not None)
        if (target := self._target()) is not None:
            return {True: self._source(), False: target, None: None}[next(sides, None)]
        # As in a Siamese network: a module's second call goes with the embedding's second.
        is_one_module = len(set(map(without_number, self.embeddings))) == 1
        same_call = [each for each in earlier if call_number(each) == call_number(tap)]
        return earlier[-1] if is_one_module and earlier and earlier[-1] in same_call else None

    def _source(self) -> str | None:
        return self._of_side(True) if self._target() else None

    def _target(self) -> str | None:
        has_decoder = any(_is_encoder_side(each) is False for each in self._ran)
        return self._of_side(False) if has_decoder and len(self.embeddings) == 2 else None

    def _of_side(self, is_source: bool) -> str | None:
        """Return one side's embedding: by name, or by order if the encoder ran between the two."""
        first, second = self.embeddings
        sides = [_is_encoder_side(first), _is_encoder_side(second)]
        if set(sides) != {True, False}:
            between = self._ran[self._ran.index(first) + 1 : self._ran.index(second)]
            if not any(map(_is_encoder_side, between)):
                return None
            sides = [True, False]
        return self.embeddings[sides.index(is_source)]


def _is_encoder_side(tap: str) -> bool | None:
    """Return True for an encoder's name, False for a decoder's, and None for any other."""
    return match[1] is not None if (match := _SIDE.search(tap)) else None


class AxisGuesser:
    """Guesses the names of a tensor's axes, and which taps hold its input image and token ids."""

    def __init__(
        self,
        module_index: ModuleIndex,
        data: RunData,
        masks: PaddingMasks,
    ) -> None:
        self._masks = masks
        self._module_index, self._vocabulary = module_index, data.vocabulary
        self._taps, self._store, self._shapes = data.taps, data.store, data.history.shapes
        self._guessed = functools.lru_cache(maxsize=64)(self._guess)

    def hints(self, tap: str, kind: str, snapshot: Snapshot) -> TensorHints:
        info = snapshot.info
        is_integer = "int" in info.dtype
        hints = self._guessed(tap, kind, info.shape, is_integer, info.phase, len(self._taps.ran))
        is_masked = snapshot.token_mask is not None and self._masks.covers(tap)
        return hints._replace(is_masked=True) if is_masked else hints

    def _guess(
        self, tap: str, kind: str, shape: Shape, is_integer: bool, phase: str, _version: int
    ) -> TensorHints:
        """Compute the hints. `_version` only invalidates the cache when new taps have run."""
        if kind not in ACTIVATION_KINDS:
            return TensorHints(_of_weights(self._family(tap), kind, len(shape)))
        ran = list(self._taps.ran)
        before = ran[: ran.index(tap)] if tap in ran else []
        has_features = False
        if kind == ATTENTION:
            lead = ("batch", "head", *form.numbered(len(shape))[2:])
            dims: Names = (*lead[: len(shape) - 2], "query", "key")
        else:
            known = self._of_activation(tap, kind, shape, phase, before, is_integer)
            dims = known or form.guess_by_shape(shape, batched=True, integer=is_integer)
            has_features = known[-1:] == ("feature",) or self._family(tap) == ModuleFamily.LINEAR
            if (
                kind not in _INPUT_KINDS
                and not is_integer
                and self._is_logits(tap, ran, shape, phase)
            ):
                dims = (*dims[:-1], form.CLASS)
        image = next((each for each in ran if self._family(each) == ModuleFamily.CONVOLUTION), None)
        if not self._vocabulary or not set(dims) & set(form.TOKEN):
            return TensorHints(dims, image, has_features=has_features)
        tokens = self._tokens(ran)
        if is_integer and kind == INPUT:
            is_root = (node := self._node(tap)) is not None and node.parent is None
            is_own = tap in tokens.embeddings or (is_root and tokens.embeddings)
            return TensorHints(dims, image, tap if is_own else None)
        along = tokens.along(tap, is_attention=kind == ATTENTION)
        return TensorHints(dims, image, *along, has_features=has_features)

    def _of_activation(
        self, tap: str, kind: str, shape: Shape, phase: str, before: list[str], is_integer: bool
    ) -> Names:
        """Return the axis names that the layer's type, or a neighbour's, implies; else ()."""
        if is_integer and len(shape) == 1:
            return ("token",)
        if not is_integer:
            if names := self._by_family(tap, kind, len(shape), before):
                return names
            for other in reversed(before[-_NEIGHBOURS:]):
                if self._shape(other, phase) == shape and (
                    names := self._by_family(other, OUTPUT, len(shape), before)
                ):
                    return names
        return ()

    def _by_family(self, tap: str, kind: str, rank: int, before: list[str]) -> Names | None:
        family, known = self._family(tap), self._taps.ran.get(tap)
        if family in CHANNELS_FIRST_FAMILIES:
            return ("batch", "channel") if rank == 2 else form.spatial(("batch", "channel"), rank)
        if family == ModuleFamily.OTHER or rank < 2:
            return None
        if rank == 2:
            return ("token", "feature") if family in _SEQUENCES else ("batch", "feature")
        if family in _SEQUENCES and known and known.name != known.call and kind not in _INPUT_KINDS:
            if (node := self._node(tap)) and node.attends:
                return ("batch", "query", "key") if rank == 3 else ("batch", "head", "query", "key")
            return ("layer", "batch", "feature") if rank == 3 else None
        if rank == 3:
            is_first = self._sequence_order(tap, before) == ModuleFamily.TOKENS_FIRST
            return ("token", "batch", "feature") if is_first else ("batch", "token", "feature")
        # Channels last, as in ConvNeXt and Swin. With no earlier convolution, it is not an image.
        is_image = any(self._family(each) == ModuleFamily.CONVOLUTION for each in before)
        names = form.spatial(("batch",), rank - 1) if is_image else None
        return names and (*names, "channel")

    def _sequence_order(self, tap: str, before: list[str]) -> ModuleFamily | None:
        """Return whether the batch or the tokens come first, from the nearest sequence layer.

        That is the tap's own module, else an ancestor, else the last such layer that ran.
        """
        node = self._node(tap)
        around = [node, *node.ancestors()] if node else []
        families = [*(each.family for each in around), *map(self._family, reversed(before))]
        return next((each for each in families if each in _SEQUENCES), None)

    def _is_logits(self, tap: str, ran: list[str], shape: Shape, phase: str) -> bool:
        """Whether the tap's last axis has one score for each class or token of the vocabulary.

        Only the last linear layer and what follows it count, since others may be as wide by chance.
        """
        linear = [n for n, each in enumerate(ran) if self._family(each) == ModuleFamily.LINEAR]
        if not self._vocabulary or not shape or tap not in ran[max(linear, default=-1) :]:
            return False
        if shape[-1] == len(self._vocabulary.labels):
            return True
        sizes = map(self._embedding_size, self._tokens(ran).embeddings)
        return self._vocabulary.has_tokenizer and shape[-1] in sizes

    def _tokens(self, ran: list[str]) -> TokenFinder:
        embeddings = (tap for tap in ran if self._family(tap) == ModuleFamily.EMBEDDING)
        sizes = {tap: self._embedding_size(tap) for tap in embeddings}
        shapes = {tap: shape for (_, tap), shape in list(self._shapes.items()) if tap in sizes}
        only_size = None if self._vocabulary.has_tokenizer else len(self._vocabulary.labels)
        return TokenFinder(ran, sizes, shapes, only_size)

    def _embedding_size(self, tap: str) -> int:
        node = self._node(tap)
        return int(getattr(node and node.module(), "num_embeddings", 0))

    def _shape(self, tap: str, phase: str) -> Shape | None:
        found = self._store.latest((tap, OUTPUT, phase))
        return found[0].info.shape if isinstance(found, list) else None

    def _node(self, tap: str) -> ModuleNode | None:
        return self._module_index.names.get(self._taps.origin_of(tap))

    def _family(self, tap: str) -> ModuleFamily:
        return node.family if (node := self._node(tap)) else ModuleFamily.OTHER


def _of_weights(family: ModuleFamily, kind: str, rank: int) -> Names:
    is_main = (kind.rpartition(".")[0] if is_weight_gradient(kind) else kind) == "weight"
    names: Names | None = None
    if is_main and family in (ModuleFamily.CONVOLUTION, ModuleFamily.TRANSPOSED):
        names = form.spatial(
            ("out", "in") if family == ModuleFamily.CONVOLUTION else ("in", "out"), rank
        )
    elif is_main and rank == 2:
        names = {ModuleFamily.LINEAR: ("out", "in"), ModuleFamily.EMBEDDING: ("id", "feature")}.get(
            family
        )
    return names or form.numbered(rank)
