"""This module defines what a source tells the viewer, besides its snapshots.

A `Vocabulary` names tokens and classes, `TensorHints` help to lay a tensor out, and `Status` goes
below the picture. A `GraphProvider` supplies a graph to show beside the tensors.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from actiscope.core.actions import GraphCommand
from actiscope.core.view import Pane

# The labels along one axis: the words themselves, or ids for a Vocabulary to decode.
Words = Sequence[str] | Sequence[int]

_MOST_LABELS, _LONGEST_LABEL = 1_000_000, 200


class Vocabulary:
    """Converts token or class ids to text, with a tokenizer or a list of labels.

    Only the ids that come on screen are decoded, and the results are cached.
    """

    def __init__(self, tokenizer: Any = None, labels: object = None) -> None:
        self.labels = () if labels is None else as_labels(labels)
        self._decode = None if tokenizer is None else _decoder(tokenizer)
        self.decode_token = functools.lru_cache(maxsize=1 << 16)(self._decode_token)

    def __bool__(self) -> bool:
        return bool(self.labels) or self.has_tokenizer

    @property
    def has_tokenizer(self) -> bool:
        return self._decode is not None

    def _decode_token(self, number: int) -> str:
        if self._decode is None:
            return self.labels[number] if 0 <= number < len(self.labels) else f"<{number}>"
        try:
            return str(self._decode(number))[:_LONGEST_LABEL] or f"<{number}>"
        except Exception:  # the user's tokenizer may reject an id, such as -100 for "no label"
            return f"<{number}>"


def as_labels(labels: Any) -> tuple[str, ...]:
    """Return labels as a tuple, from a sequence or a mapping such as a config's id2label."""
    if isinstance(labels, set | frozenset) or not hasattr(labels, "__len__"):
        raise TypeError(f"labels must be a list of names in order, not a {type(labels).__name__}.")
    if len(labels) > _MOST_LABELS:
        raise ValueError(f"labels has {len(labels):,} names, and the limit is {_MOST_LABELS:,}.")
    if isinstance(labels, Mapping):
        by_id = {str(key): name for key, name in labels.items()}  # JSON has string keys
        if missing := [n for n in range(len(by_id)) if str(n) not in by_id]:
            raise ValueError(
                f"labels needs a name for every id from 0 up, but has none for {missing[0]}."
            )
        labels = [by_id[str(number)] for number in range(len(by_id))]
    names = labels.tolist() if hasattr(labels, "tolist") else labels
    return tuple(str(name)[:_LONGEST_LABEL] for name in names)


def _decoder(tokenizer: Any) -> Callable[[int], object]:
    if hasattr(tokenizer, "decode"):
        return lambda number: tokenizer.decode([number])
    if callable(tokenizer):
        return lambda number: tokenizer(number)
    raise TypeError(
        f"tokenizer must have a decode([id]) method, or be a function that takes an id. A "
        f"{type(tokenizer).__name__} is neither. For a list of names, use labels=."
    )


class Placement(NamedTuple):
    """The NVIDIA GPUs that the tensors are on, by torch's indices."""

    gpus: tuple[int, ...] = ()
    settled: bool = False  # a whole step has run, so their free memory is really spare


class Status(NamedTuple):
    """A source's own status, which is displayed below the picture."""

    cost: float | None  # the recent slowdown of training from being watched, as a fraction
    problem: str | None
    host_bytes: int  # what the source keeps, besides the ring
    hidden: str | None = None  # what cannot be seen of the model, and how to see it
    coverage: str | None = None  # the steps and layers that were measured, and what was not
    placement: Placement = Placement()


class TensorHints(NamedTuple):
    """What a source knows about one tensor that helps to display it.

    `image`, `tokens` and `keys` each name a tap whose input goes with this tensor.
    """

    dims: tuple[str, ...]  # the axes' guessed names
    image: str | None = None
    tokens: str | None = None  # the ids along its token or query axis
    keys: str | None = None
    is_masked: bool = False  # whether its pass's padding mask applies to it
    is_final: bool = False  # no later pass will bring the part that the pane asks for
    notes: tuple[str, ...] = ()
    has_features: bool = False  # the layer's type says that the last axis is features


class Scene(NamedTuple):
    """The panes that a graph asks the viewer to show, and which of them is active."""

    panes: tuple[Pane, ...]
    active: int


class GraphProvider(Protocol):
    """A graph provider supplies a graph to show beside the tensors, and handles input for it.

    It is used on the viewer's thread. It returns the same objects until their contents change.
    """

    @property
    def scene(self) -> Scene | None:
        """The panes that go with the graph's current step, or None if it does not choose them."""

    def parts(self) -> Mapping[str, object]:
        """Return the graph's state, as the fields of `GraphParts` by name."""

    def apply_request(self, request: GraphCommand) -> None:
        """Carry out a command from the browser."""

    def press(self, key: str) -> bool:
        """Handle a key, and return whether it was meant for the graph."""

    def click(self, pane: Pane, element: tuple[int, ...]) -> bool:
        """Handle a click on an element, and return whether it was meant for the graph."""
