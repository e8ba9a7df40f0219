"""This module guesses the names of a tensor's axes from the operations that make and use it."""

import itertools
import operator

from actiscope.core import form
from actiscope.core.form import Names
from actiscope.graph import operations
from actiscope.graph.flow import BUFFER, PARAMETER, Flow, Op, Value

_IMAGE_OPS = operations.CONVOLUTIONS | operations.TRANSPOSED
_HEADS = ("batch", "head", "token", "feature")
_SWAPS = ("transpose", "swapaxes", "swapdims")
_RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as")

_KEEP_ALL_NAMES = _IMAGE_OPS | operations.POOLS | {"interpolate", operations.ATTENTION}
_CHANGE_LENGTHS = ("getitem", "cat", "concat", "split", "chunk", "pad")

Guess = tuple[str | None, ...]


def name_axes(flow: Flow) -> None:
    guesses: dict[Value, Guess] = {}
    for op in flow.ops:
        for value, guess in zip(op.operands, _of_operands(op), strict=False):
            if guess and len(guess) == len(value.shape) and not any(guesses.get(value, ())):
                guesses[value] = guess
        given = [guesses.get(each, (None,) * len(each.shape)) for each in op.operands]
        for value in op.results if given else ():
            if (guess := _of_result(op, given, value)) and len(guess) == len(value.shape):
                guesses[value] = guess
    for op in reversed(flow.ops):  # copy names back, for example to an input that was scaled
        for value in op.operands if op.results and operations.is_pointwise(op.kind) else ():
            if value.shape == op.results[0].shape and not any(guesses.get(value, ())):
                guesses[value] = guesses.get(op.results[0], ())
    for value in flow.values():
        value.dims = _settled(guesses.get(value, ()), len(value.shape))


def _settled(guess: Guess, rank: int) -> Names:
    """Returns the final axis names, with a numbered name for each missing or repeated guess."""
    names = itertools.zip_longest(guess, form.numbered(rank))
    return tuple(name if name and guess.count(name) == 1 else number for name, number in names)


def _sequence(op: Op) -> tuple[str, str]:
    """Returns the names of a sequence's first two axes.

    Inside nn.MultiheadAttention the tokens come first, whatever `batch_first` is.
    """
    is_torchs = op.call is not None and op.call.kind == "MultiheadAttention"
    return ("token", "batch") if is_torchs else ("batch", "token")


def _of_operands(op: Op) -> list[Guess | None]:
    ranks = [len(each.shape) for each in op.operands]
    if op.kind in _IMAGE_OPS and len(ranks) > 1:
        lead = ("batch", "channel") if ranks[0] == ranks[1] else ("channel",)
        weight = ("out", "in") if op.kind in operations.CONVOLUTIONS else ("in", "out")
        return [form.spatial(lead, ranks[0]), form.spatial(weight, ranks[1]), ("out",)]
    if op.kind == "linear" and ranks:
        usual = {1: ("feature",), 2: ("batch", "feature"), 3: (*_sequence(op), "feature")}
        return [usual.get(ranks[0]), ("out", "in"), ("out",)]
    if op.kind == "embedding" and ranks:
        return [("batch", "token")[-ranks[0] :], ("id", "feature")]
    if op.kind in operations.RECURRENT and op.arguments.args and ranks[0] == 3:
        is_batch_first = op.arguments.args[-1]
        return [("batch", "token", "feature") if is_batch_first else ("token", "batch", "feature")]
    return [_HEADS] * 3 if op.kind == operations.ATTENTION else []


def _of_result(op: Op, given: list[Guess], result: Value) -> Guess | None:
    kind, first, rank = op.kind, given[0], len(result.shape)
    if kind in _KEEP_ALL_NAMES:
        return first
    if kind in operations.RECURRENT:
        return first if result is op.results[0] else ("layer", "batch", "feature")
    if kind in ("linear", "embedding"):
        return (*first[: rank - 1], "feature")
    if kind in operations.MATMULS | operations.BIASED_MATMULS:
        left, right = given[-2:]
        is_scores = left[-2:] == ("token", "feature") and right[-2:] == ("feature", "token")
        if is_scores:
            return (*left[:-2], "query", "key")
        return (*("token" if each == "query" else each for each in left[:-1]), *right[-1:])
    if (order := _order(op, len(first))) is not None:
        return tuple(first[axis] for axis in order)
    if kind in _RESHAPES:
        return _reshaped(first, op, result.shape)
    if kind in ("rearrange", "repeat", "reduce") and "->" in op.detail:
        words = op.detail.partition("->")[2].replace("(", " ( ").replace(")", " ) ").split()
        return _of_pattern(words)
    if kind in operations.MOVES and kind not in _CHANGE_LENGTHS:
        return first if result.shape == op.operands[0].shape else None
    alike = [
        names
        for names, value in zip(given, op.operands, strict=True)
        if len(names) == rank and any(names) and value.role not in (PARAMETER, BUFFER)
    ]
    if kind == "getitem" and not _only_slices(op.arguments.args[1]):
        return None
    return min(alike, key=lambda names: names.count(None), default=None)


def _only_slices(index: object) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return all(each is ... or isinstance(each, slice) for each in parts)


def _order(op: Op, rank: int) -> list[int] | None:
    """Returns the axis order after a transpose or permute, or None for other operations."""
    order, numbers = list(range(rank)), [*op.arguments.args[1:], *op.arguments.kwargs.values()]
    if op.kind in ("t", "T"):
        return order[::-1]
    if op.kind == "permute":
        numbers = numbers if not numbers or isinstance(numbers[0], int) else list(numbers[0])
    if op.kind == "mT":
        numbers = [-2, -1]
    elif op.kind not in (*_SWAPS, "permute") or not rank:
        return None
    if not all(isinstance(each, int) for each in numbers):
        return None
    if op.kind == "permute":
        return numbers
    a, b = numbers
    order[a], order[b] = order[b], order[a]
    return order


def _reshaped(names: Guess, op: Op, new: tuple[int, ...]) -> Guess:
    """Returns the names after a reshape. An axis that spans the same elements keeps its name."""
    old = op.operands[0].shape
    known = dict(zip(_spans(old)[::-1], names[::-1], strict=True))
    guess = [known.pop(span, None) for span in _spans(new)]
    if names[-2:] == ("token", "feature") and new[:-2] == old[:-1]:
        guess[-2:] = ["head", "feature"]
    elif 1 < len(new) < len(old) and guess[-1] is None:
        is_merged = names[-2:] == ("head", "feature") or (len(new) == 2 and names[0] == "batch")
        guess[-1] = "feature" if is_merged else None
    if len(new) == 3 and len(old) == 2 and names[-1] == "feature" and new[-1] == old[-1]:
        guess[:2] = [own or usual for own, usual in zip(guess, _sequence(op), strict=False)]
    return tuple(guess)


def _spans(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    return list(itertools.pairwise(itertools.accumulate(shape, operator.mul, initial=1)))


def _of_pattern(words: list[str]) -> Guess | None:
    names: list[str | None] = []
    is_grouped = False
    for word in words:
        if not is_grouped:
            names.append(word if word.isidentifier() else None)
        is_grouped = word == "(" or (is_grouped and word != ")")
    return None if "..." in words else tuple(names)
