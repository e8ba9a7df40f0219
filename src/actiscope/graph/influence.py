"""Following one element through the pass, both ways."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from actiscope.graph.derivative import Derivative
from actiscope.graph.flow import Flow, Value
from actiscope.graph.replay import plainly
from actiscope.graph.structure import Structure

STRUCTURE, GRADIENT = "structure", "gradient"
_MOST_ELEMENTS = 2**31

Index = tuple[int, ...]
Arrays = dict[str, NDArray[Any]]


class Influence(Mapping[str, NDArray[Any]]):
    """By tensor name, an array of that tensor's shape. One with nothing lit is left out.

    By structure the arrays are booleans. By gradient they are derivatives: upstream, of the element
    by each of theirs; downstream, of each of theirs by the element. `notes` says where they fall
    short.
    """

    def __init__(
        self, by: str, own: Arrays, upstream: Arrays, downstream: Arrays, notes: list[str]
    ) -> None:
        self.by, self.upstream, self.downstream, self.notes = by, upstream, downstream, notes
        self._all = upstream | own | downstream

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __repr__(self) -> str:
        counts = f"{len(self.upstream)} tensors upstream, {len(self.downstream)} downstream"
        return f"<actiscope influence by {self.by}: {counts}>"


def checked_index(value: Value, index: int | Sequence[int]) -> Index:
    given = tuple(map(operator.index, index if isinstance(index, Sequence) else (index,)))
    pairs = list(zip(given, value.shape, strict=False))
    if len(given) != len(value.shape) or not all(-length <= at < length for at, length in pairs):
        raise IndexError(
            f"{value.name} has shape {list(value.shape)}, so it has no element {list(given)}."
        )
    return tuple(at % length for at, length in pairs)


def follow(flow: Flow, value: Value, index: Index, by: str) -> Influence:
    if by not in (STRUCTURE, GRADIENT):
        raise ValueError(f"by is {STRUCTURE!r} or {GRADIENT!r}, not {by!r}.")
    if (size := sum(each.size for each in flow.values())) > _MOST_ELEMENTS:
        raise ValueError(
            f"An element can be followed through {_MOST_ELEMENTS:,} others, and this pass has "
            f"{size:,}. Trace one sample, or a part of the model."
        )
    notes: dict[str, list[str]] = {}
    with plainly():
        way = (
            Structure(flow) if by == STRUCTURE else Derivative(obeys_no_grad=flow.loss is not None)
        )
        seed = way.seed(value)
        seed[index] = 1
        up, down = (_spread(flow, way, {value: seed}, notes, back=back) for back in (True, False))
    written = [
        f"{text} {', '.join(dict.fromkeys(kinds))}." if kinds else text
        for text, kinds in notes.items()
    ]
    return Influence(by, {value.name: seed.numpy()}, up, down, written)


def _spread(
    flow: Flow,
    way: Structure | Derivative,
    lit: dict[Value, Tensor],
    notes: dict[str, list[str]],
    *,
    back: bool,
) -> Arrays:
    (start,) = lit
    for op in reversed(flow.ops) if back else flow.ops:
        given, reached = (op.results, op.operands) if back else (op.operands, op.results)
        if reached and any(each in lit for each in given):
            carried = way.carry(op, [lit.get(each) for each in given], notes, back=back)
            for value, signal in zip(reached, carried, strict=False):
                if signal is not None and signal.any():
                    lit[value] = lit[value] + signal if value in lit else signal.detach()
    del lit[start]
    return {value.name: signal.detach().contiguous().numpy() for value, signal in lit.items()}
