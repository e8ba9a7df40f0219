"""Sums that depend on the same elements as an operation does, for any values at all.

Each takes the operation and its operands, which are positive, and so nothing in it cancels.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from actiscope.graph import operations
from actiscope.graph.flow import Op, Value
from actiscope.graph.masks import hidden_scores
from actiscope.graph.replay import MASKED, again, attention_of

Surrogate = Callable[..., Any]


def per_axis(given: int | Sequence[int], rank: int) -> list[int]:
    sizes = [given] if isinstance(given, int) else list(given)
    return sizes * (rank // len(sizes))


def pool_rank(op: Op) -> int:
    return int(op.kind.partition("pool")[2][0])


def uses_batch_statistics(op: Op) -> bool:
    if op.kind == "instance_norm":
        return bool(op.argument(5, "use_input_stats", True))
    return op.kind == "batch_norm" and bool(op.argument(5, "training"))


def _tied(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.sum(list(axes), keepdim=True).expand(x.shape) if axes and x.dim() else x


def _max_pool(op: Op, x: Tensor) -> Any:
    rank, shape = pool_rank(op), op.results[0].shape
    if op.kind.startswith("adaptive"):
        return [getattr(functional, f"adaptive_avg_pool{rank}d")(x, shape[-rank:])] * len(
            op.results
        )
    size = op.argument(1, "kernel_size")
    given = (
        size,
        op.argument(2, "stride") or size,
        op.argument(3, "padding", 0),
        op.argument(4, "dilation", 1),
    )
    sizes, strides, paddings, dilations = (per_axis(each, rank) for each in given)
    # A stride more at the end, for ceil_mode.
    edges = [
        n
        for pad, stride in zip(paddings[::-1], strides[::-1], strict=True)
        for n in (pad, pad + stride)
    ]
    planes = functional.pad(x.reshape(-1, 1, *x.shape[-rank:]), edges)
    sums = getattr(functional, f"conv{rank}d")(
        planes, x.new_ones(1, 1, *sizes), None, strides, 0, dilations
    )
    return [sums[(..., *map(slice, shape[-rank:]))].reshape(shape)] * len(op.results)


def _softmax(op: Op, x: Tensor) -> Tensor:
    hidden, axis = hidden_scores(op, op.operands[0].tensor), op.argument(1, "dim")
    axes = range(x.dim()) if axis is None else [axis]
    if hidden is None:
        return _tied(x, axes)
    tied = _tied(x * ~hidden, axes)
    return tied + x if op.kind == "log_softmax" else tied * ~hidden


def _channel_norm(op: Op, x: Tensor, *per_channel: Tensor) -> Tensor:
    if op.kind == "group_norm":
        x = _tied(x.reshape(len(x), op.argument(1, "num_groups"), -1), [2]).reshape(x.shape)
    elif uses_batch_statistics(op):
        x = _tied(x, [0] * (op.kind == "batch_norm") + list(range(2, x.dim())))
        running = (op.argument(1, "running_mean"), op.argument(2, "running_var"))
        pairs = zip(per_channel, op.operands[1:], strict=True)
        per_channel = tuple(
            each for each, value in pairs if value not in running or value.role == "parameter"
        )
    return x + sum(each.view(-1, *[1] * (x.dim() - 2)) for each in per_channel)


def _layer_norm(op: Op, x: Tensor, *weights: Tensor) -> Tensor:
    shape = op.argument(1, "normalized_shape")
    return _tied(x, range(-(1 if isinstance(shape, int) else len(shape)), 0)) + sum(weights)


def _along(position: int, default: int | None, op: Op, x: Tensor, *others: Tensor) -> Any:
    """Each result depends on all of one line, or plane, of the operand."""
    if others:  # max(a, b), and its like
        raise NotImplementedError
    axes = op.argument(position, "dim", op.arguments.kwargs.get("axis", default))
    if axes is None or isinstance(axes, bool) or axes in ((), []):
        axes = range(x.dim())
    sums = x.sum([axes] if isinstance(axes, int) else list(axes), keepdim=True)
    return [
        sums.reshape(each.shape) if sums.numel() == each.size else sums.expand(each.shape)
        for each in op.results
    ]


def _attention(op: Op, *operands: Tensor) -> Tensor:
    given, mask = list(operands), op.argument(3, "attn_mask")
    followed: Tensor | int = 0
    if isinstance(mask, Value):
        if mask.tensor is None:
            raise LookupError
        position = op.operands.index(mask)
        followed, given[position] = given[position], mask.tensor
    query, key, value, bias, _ = again(op, attention_of)(*given)
    seen = (bias > MASKED) | (bias > bias.amax(-1, keepdim=True) + MASKED / 2)
    seen = seen.to(query.dtype)
    own = query.sum(-1, keepdim=True) + (seen * followed).sum(-1, keepdim=True)
    return torch.as_tensor(seen @ (value + key.sum(-1, keepdim=True)) + own)


def _recurrent(op: Op, x: Tensor, *others: Tensor) -> list[Tensor]:
    *_, layers, _dropout, _trains, both_ways, is_batch_first = op.arguments.args
    if x.dim() != 3:  # packed
        raise NotImplementedError
    steps = (x.transpose(0, 1) if is_batch_first else x).sum(-1, keepdim=True)
    common = sum(each.sum((0, 2))[:, None] if each.dim() == 3 else each.sum() for each in others)
    whole = steps.sum(0, keepdim=True)
    ways = [steps.cumsum(0), steps.flip(0).cumsum(0).flip(0)][: 1 + both_ways]
    if both_ways and layers > 1:
        ways = [whole.expand(steps.shape)]
    output = (
        torch.cat(ways, -1).repeat_interleave(op.results[0].shape[-1] // len(ways), -1) + common
    )
    states = [(whole + common).expand(each.shape) for each in op.results[1:]]
    return [output.transpose(0, 1) if is_batch_first else output, *states]


def _embedding(op: Op, first: Tensor, second: Tensor) -> Tensor:
    is_table_first = op.operands[0].dtype.is_floating_point
    ids, table = (second, first) if is_table_first else (first, second)
    if (chosen := op.operands[is_table_first].tensor) is None:
        raise LookupError
    return table[chosen] + ids[..., None]


def _prelu(_op: Op, x: Tensor, slopes: Tensor) -> Tensor:
    return x + slopes.view(-1, *[1] * (x.dim() - 2))


def _class_loss(op: Op, scores: Tensor, targets: Tensor, *weights: Tensor) -> Tensor:
    """An ignored target's scores count too, since another target would bring them in."""
    axis = min(scores.dim() - 1, 1)
    each = (
        (scores + targets).sum(axis)
        if targets.shape == scores.shape
        else scores.sum(axis) + targets
    )
    each = each + sum(weight.sum() for weight in weights)
    return each if op.results[0].shape else each.sum()


def _each(names: str | frozenset[str], surrogate: Surrogate) -> dict[str, Surrogate]:
    return dict.fromkeys(names.split() if isinstance(names, str) else names, surrogate)


SURROGATES: dict[str, Surrogate] = {
    **_each(frozenset(each for each in operations.POOLS if "max" in each), _max_pool),
    **_each(operations.SOFTMAXES, _softmax),
    **_each(operations.RECURRENT, _recurrent),
    **_each("batch_norm instance_norm group_norm", _channel_norm),
    **_each("layer_norm rms_norm", _layer_norm),
    **_each("cross_entropy nll_loss", _class_loss),
    **_each(
        "max min amax amin aminmax argmax argmin median "
        "std var std_mean var_mean prod logsumexp any all",
        functools.partial(_along, 1, None),
    ),
    **_each("norm linalg_vector_norm linalg_norm", functools.partial(_along, 2, None)),
    **_each("sort argsort mode", functools.partial(_along, 1, -1)),
    **_each("topk kthvalue", functools.partial(_along, 2, -1)),
    "normalize": functools.partial(_along, 2, 1),
    "one_hot": lambda op, ids: ids[..., None].expand(op.results[0].shape),
    "embedding": _embedding,
    "prelu": _prelu,
    operations.ATTENTION: _attention,
}
