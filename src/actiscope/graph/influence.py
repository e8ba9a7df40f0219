"""This module finds what one element depends on and what it affects, across a recorded pass.

`follow` propagates a signal from the element in both directions: booleans with `Structure`, or
derivatives at the recorded values with `Derivative`.
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from actiscope.graph import operations, replay
from actiscope.graph.flow import BUFFER, CONSTANT, Arguments, Flow, Op, Value
from actiscope.graph.replay import Function, Linearised, Signals, attention_of, replay_mode, rerun
from actiscope.graph.structure import Structure
from actiscope.graph.torch_internals import is_torchs_own

_WITHOUT_DROPOUT = "The derivatives ignore the dropout inside"
_NOT_KEPT = "The derivatives stop at these operations, whose values were not kept:"
_NOT_REPLAYED = "The derivatives stop at these operations, which cannot be differentiated again:"
_STOPS = ("detach", "data")

STRUCTURE, GRADIENT = "structure", "gradient"
_MOST_ELEMENTS = 2**31

Index = tuple[int, ...]
Arrays = dict[str, NDArray[Any]]


class Derivative:
    """Propagates derivatives through operations at their recorded values, in float32 or wider."""

    def __init__(self, *, obeys_no_grad: bool) -> None:
        """With `obeys_no_grad` off, a pass that ran wholly under no_grad still has derivatives."""
        self._obeys_no_grad = obeys_no_grad

    def seed(self, value: Value) -> Tensor:
        if not value.dtype.is_floating_point:
            raise ValueError(f"{value.name} is not floating point, so it has no gradient.")
        return torch.zeros(value.shape, dtype=_wide(value.dtype))

    def carry(
        self, op: Op, signals: Signals, notes: dict[str, list[str]], *, back: bool
    ) -> Signals:
        is_real = any(each.dtype.is_floating_point or each.dtype.is_complex for each in op.results)
        is_stopped = op.kind in _STOPS or (op.is_untracked and self._obeys_no_grad)
        is_unread = operations.is_shape_only(op.kind) and len(op.operands) < 2
        if not is_real or is_stopped or is_unread:
            return []
        try:
            relation = _relation(op, notes)
            return relation.back(signals) if back else relation.forth(signals)
        except LookupError:
            notes.setdefault(_NOT_KEPT, []).append(op.kind)
        except Exception:  # torch may raise anything for an operation it cannot differentiate
            notes.setdefault(_NOT_REPLAYED, []).append(op.kind)
        return []


def _relation(op: Op, notes: dict[str, list[str]]) -> Linearised:
    if op.kind in operations.CASTS:
        blanks = [torch.zeros(()).expand(each.shape) for each in op.operands]
        return Linearised(
            lambda x, *_: x.to(_wide(op.results[0].dtype)).clone(),
            [blanks[0].to(_wide(op.operands[0].dtype)), *blanks[1:]],
            [0],
        )
    if moved := replay.moved_operands(op):
        dtype = _wide(op.results[0].dtype)
        operands = replay.replay_operands(
            op, {n: torch.zeros(op.operands[n].shape, dtype=dtype) for n in moved}
        )
        if operands is None:
            raise LookupError
        return Linearised(rerun(op), operands, moved)
    followed = [
        position
        for position, value in enumerate(op.operands)
        if (value.dtype.is_floating_point or value.dtype.is_complex)
        and not (position and op.kind.endswith("norm") and value.role in (BUFFER, CONSTANT))
    ]
    return Linearised(_function(op, notes), [_kept(each) for each in op.operands], followed)


def _function(op: Op, notes: dict[str, list[str]]) -> Function:
    if op.kind in operations.DROPOUTS:
        survivors = _kept(op.results[0]) != 0
        return lambda x: x * survivors / max(1 - op.argument(1, "p", 0.5), 1e-30)
    if op.kind == operations.ATTENTION:
        if op.argument(4, "dropout_p"):
            notes.setdefault(_WITHOUT_DROPOUT, []).append(op.kind)
        return rerun(op, _attention)
    if op.kind in operations.RECURRENT:
        args = op.arguments.args
        position = next(n for n, each in enumerate(args) if isinstance(each, float))
        if args[position] and args[position + 1]:
            notes.setdefault(_WITHOUT_DROPOUT, []).append(op.kind)
        without_dropout = Arguments((*args[:position], 0.0, True, *args[position + 2 :]), {})
        return lambda *operands: op.function(*without_dropout.filled(operands)[0])
    is_ours = op.kind == "reduce"
    if operations.is_random(op.kind) or not (is_ours or is_torchs_own(op.function)):
        raise NotImplementedError
    return rerun(op)


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    """Computes attention from basic operations, as the fused kernels have no second derivative."""
    query, key, value, bias, scale = attention_of(*args, **kwargs)
    is_blind = bias.isneginf().all(-1, keepdim=True)
    scores = query @ key.mT * scale + bias.masked_fill(is_blind, 0)
    return (scores.softmax(-1) * ~is_blind) @ value


def _kept(value: Value) -> Tensor:
    tensor = value.tensor if value.size else torch.zeros(value.shape, dtype=value.dtype)
    if tensor is None:
        raise LookupError
    tensor = tensor.clone() if tensor.is_inference() else tensor
    return tensor.to(_wide(tensor.dtype)) if tensor.is_floating_point() else tensor


def _wide(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 or dtype.is_complex else torch.float32


class Influence(Mapping[str, NDArray[Any]]):
    """An influence maps tensor names to arrays that show how they relate to one element.

    Each array has its tensor's shape, and unrelated tensors are left out. By structure the arrays
    are booleans. By gradient they are derivatives: upstream, of the element with respect to the
    tensor; downstream, of the tensor with respect to the element. `notes` lists any caveats.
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
        raise ValueError(f"by must be {STRUCTURE!r} or {GRADIENT!r}, not {by!r}.")
    if (size := sum(each.size for each in flow.values())) > _MOST_ELEMENTS:
        raise ValueError(
            f"This pass is too large to follow an element through: it has {size:,} elements, and "
            f"the limit is {_MOST_ELEMENTS:,}. Trace one sample, or a part of the model."
        )
    notes: dict[str, list[str]] = {}
    with replay_mode():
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
    signals: dict[Value, Tensor],
    notes: dict[str, list[str]],
    *,
    back: bool,
) -> Arrays:
    """Propagates the one entry of `signals` through the pass, and returns what it reaches."""
    (start,) = signals
    for op in reversed(flow.ops) if back else flow.ops:
        given, reached = (op.results, op.operands) if back else (op.operands, op.results)
        if reached and any(each in signals for each in given):
            carried = way.carry(op, [signals.get(each) for each in given], notes, back=back)
            for value, signal in zip(reached, carried, strict=False):
                if signal is not None and signal.any():
                    signals[value] = (
                        signals[value] + signal if value in signals else signal.detach()
                    )
    del signals[start]
    return {value.name: signal.detach().contiguous().numpy() for value, signal in signals.items()}
