"""How much one element moves another, at the values that the pass had."""

from typing import Any

import torch
from torch import Tensor

from actiscope.graph import moves, operations
from actiscope.graph.arguments import Arguments
from actiscope.graph.flow import BUFFER, CONSTANT, Op, Value
from actiscope.graph.replay import Function, Linearised, Signals, again, attention_of
from actiscope.graph.torch_internals import is_torchs_own

_WITHOUT_DROPOUT = "Dropout is left out inside"
_STOPS = ("detach", "data")


class Derivative:
    """Its signals are derivatives, in float32 or wider."""

    def __init__(self, *, obeys_no_grad: bool) -> None:
        """A pass that is wholly under no_grad still has derivatives."""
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
            notes.setdefault("It stops where values were not kept, at", []).append(op.kind)
        except Exception:  # whatever torch says of an operation that it cannot differentiate
            notes.setdefault("It stops at what cannot be differentiated again:", []).append(op.kind)
        return []


def _relation(op: Op, notes: dict[str, list[str]]) -> Linearised:
    if op.kind in operations.CASTS:
        blanks = [torch.zeros(()).expand(each.shape) for each in op.operands]
        return Linearised(
            lambda x, *_: x.to(_wide(op.results[0].dtype)).clone(),
            [blanks[0].to(_wide(op.operands[0].dtype)), *blanks[1:]],
            [0],
        )
    if moved := moves.moved_operands(op):
        dtype = _wide(op.results[0].dtype)
        operands = moves.stand_ins(
            op, {n: torch.zeros(op.operands[n].shape, dtype=dtype) for n in moved}
        )
        if operands is None:
            raise LookupError
        return Linearised(again(op), operands, moved)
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
        return again(op, _attention)
    if op.kind in operations.RECURRENT:
        args = op.arguments.args
        position = next(n for n, each in enumerate(args) if isinstance(each, float))
        if args[position] and args[position + 1]:
            notes.setdefault(_WITHOUT_DROPOUT, []).append(op.kind)
        calm = Arguments((*args[:position], 0.0, True, *args[position + 2 :]), {})
        return lambda *operands: op.function(*calm.filled(operands)[0])
    is_ours = op.kind == "reduce"
    if operations.is_random(op.kind) or not (is_ours or is_torchs_own(op.function)):
        raise NotImplementedError
    return again(op)


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    """The fused kernels have no second derivative."""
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
