"""Which elements could affect which, for any values, with this pass's masks and indices."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from actiscope.graph import moves, operations
from actiscope.graph.flow import Flow, Op, Value
from actiscope.graph.masks import PRODUCTS, Masks
from actiscope.graph.replay import Linearised, Signals, again
from actiscope.graph.surrogates import SURROGATES, uses_batch_statistics

# Linear in each operand, with no negative coefficient.
_SUMS = (
    operations.CONVOLUTIONS
    | operations.TRANSPOSED
    | operations.MATMULS
    | operations.BIASED_MATMULS
    | {each for each in operations.POOLS if "avg" in each}
    | {"linear", "bilinear", "convolution", "einsum", "tensordot", "outer", "inner", "rmatmul"}
    | {"sum", "mean", "cumsum", "fold", "trace", "diag", "diag_embed", "kron"}
    | {"index_add", "scatter", "scatter_add", "index_put", "masked_scatter"}
)
# Their derivatives are zero only where they must be, at a point that is chosen at random.
_SMOOTH = {"interpolate", "glu", "cumprod", "logcumsumexp", "cosine_similarity", "diff", "mse_loss"}
_SMOOTH |= {"lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell", "local_response_norm"}

TIED_BY_BATCH = (
    "A norm layer took statistics of this batch, which ties all its positions together. "
    "For the receptive field, trace after model.eval()."
)
_HELD = "Indices that were computed from the data are held as they were."
_MASK_UNKNOWN = "A softmax's scores were not kept, so any mask in them is ignored."


class Relation(Protocol):
    def back(self, signals: Signals) -> Signals: ...

    def forth(self, signals: Signals) -> Signals: ...


class Structure:
    """Its signals are booleans."""

    def __init__(self, flow: Flow) -> None:
        self._masks = Masks(flow)

    def seed(self, value: Value) -> Tensor:
        return torch.zeros(value.shape, dtype=torch.bool)

    def carry(
        self, op: Op, signals: Signals, notes: dict[str, list[str]], *, back: bool
    ) -> Signals:
        values = op.operands if back else op.results
        try:
            relation = self._relation(op, notes)
            if isinstance(relation, Linearised):
                signals = [None if each is None else _positive(each, op) for each in signals]
            carried = relation.back(signals) if back else relation.forth(signals)
        except Exception:  # whatever torch says of arguments that no rule foresaw
            notes.setdefault("Every element is taken to count in", []).append(op.kind)
            carried = [torch.ones(value.shape, dtype=torch.bool) for value in values]
        return [self._lit(*pair) for pair in zip(values, carried, strict=False)]

    def _lit(self, value: Value, signal: Tensor | None) -> Tensor | None:
        if signal is None:
            return None
        zeros = self._masks.made_zero(value)
        return signal.bool() if zeros is None else signal.bool() & ~zeros

    def _relation(self, op: Op, notes: dict[str, list[str]]) -> Relation:
        kind, masks = op.kind, self._masks
        if operations.is_shape_only(kind):
            return _Broadcast(op, [False, *[kind == "fill"] * (len(op.operands) - 1)])
        if kind in operations.CASTS:
            return _Broadcast(op, [True, *[False] * (len(op.operands) - 1)])
        is_elementwise = operations.is_pointwise(kind) and (kind != "where" or len(op.results) == 1)
        if is_elementwise and (kind not in SURROGATES or len(op.operands) > 1) and kind != "prelu":
            return _Broadcast(op, self._gates(op))
        if uses_batch_statistics(op) and kind == "batch_norm":
            notes[TIED_BY_BATCH] = []
        if op in masks.unknown:
            notes[_MASK_UNKNOWN] = []
        everything = range(len(op.operands))
        if kind in SURROGATES:
            ones = [torch.ones(each.shape) for each in op.operands]
            return Linearised(functools.partial(SURROGATES[kind], op), ones, everything)
        if kind == "reduce":  # at a tie, a maximum shares its gradient among all
            return Linearised(again(op), [torch.ones(op.operands[0].shape)], [0])
        if kind in _SMOOTH:
            points = [
                _anywhere(v.shape, n) / max(v.shape[-1:], default=1)
                for n, v in enumerate(op.operands, 1)
            ]
            return Linearised(again(op), points, everything)
        followed = moves.moved_operands(op) if kind not in _SUMS else _summed(op)
        operands = moves.stand_ins(
            op, {n: masks.ones(op.operands[n], torch.float32) for n in followed}
        )
        if not followed or operands is None:
            raise NotImplementedError
        indices = (
            v for n, v in enumerate(op.operands) if n not in followed and v not in masks.fixed
        )
        if any(not each.dtype.is_floating_point for each in indices):
            notes[_HELD] = []
        # Terms of opposite signs could cancel.
        given = op.arguments.kwargs
        signless = given | {name: abs(given[name]) for name in ("alpha", "beta") if name in given}
        unsigned = replace(op, arguments=op.arguments._replace(kwargs=signless))
        return Linearised(again(unsigned), operands, followed)

    def _gates(self, op: Op) -> list[Tensor | bool]:
        if op.kind in PRODUCTS and len(op.operands) == 2:
            return [True if z is None else ~z for z in map(self._masks.zeros, op.operands[::-1])]
        if (condition := self._masks.condition(op)) is not None:
            flags, yes, no = condition
            return [
                True if (each is yes) == (each is no) else flags if each is yes else ~flags
                for each in op.operands
            ]
        return [True] * len(op.operands)


class _Broadcast(NamedTuple):
    op: Op
    gates: Sequence[Tensor | bool]  # where each operand counts

    def back(self, signals: Signals) -> Signals:
        lit = functools.reduce(torch.logical_or, (each for each in signals if each is not None))
        return [
            None if gate is False else _any_to(lit & gate, value.shape)
            for value, gate in zip(self.op.operands, self.gates, strict=True)
        ]

    def forth(self, signals: Signals) -> Signals:
        passed = [
            signal & gate
            for signal, gate in zip(signals, self.gates, strict=True)
            if signal is not None and gate is not False
        ]
        lit = functools.reduce(torch.logical_or, passed) if passed else None
        return [None if lit is None else lit.expand(each.shape) for each in self.op.results]


def _any_to(lit: Tensor, shape: tuple[int, ...]) -> Tensor:
    return lit if lit.shape == shape else lit.sum_to_size(shape) > 0


def _summed(op: Op) -> list[int]:
    """The others are indices."""
    return [n for n, each in enumerate(op.operands) if each.dtype.is_floating_point or not n]


def _positive(lit: Tensor, op: Op) -> Tensor:
    return lit * _anywhere(lit.shape, 0) if op.kind in _SMOOTH else lit.float()


def _anywhere(shape: Sequence[int], seed: int) -> Tensor:
    return torch.from_numpy(
        np.asarray(np.random.default_rng([seed, *shape]).uniform(0.5, 1, shape))
    )
