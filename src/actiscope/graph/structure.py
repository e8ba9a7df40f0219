"""This module finds which elements could affect which, for any input and weight values.

The pass's masks and indices stay fixed. `MaskedElements` finds the elements that a mask holds at
zero, and `Structure` propagates a boolean dependency through one operation.

Many nonlinear operations are replaced by a surrogate from `SURROGATES`: a sum that depends on the
same elements. A surrogate takes the `Op` and positive operands, so none of its terms cancel.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from actiscope.graph import operations, replay
from actiscope.graph.flow import BUFFER, CONSTANT, INPUT, Flow, Op, Value, tensors_of
from actiscope.graph.operations import per_axis, pool_rank
from actiscope.graph.replay import MASKED, Linearised, Signals, attention_of, rerun

PRODUCTS = ("mul", "multiply")
_KEEP_ZEROS = operations.CASTS | operations.DROPOUTS | {"div", "neg"}

Surrogate = Callable[..., Any]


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


class MaskedElements:
    """Finds the elements that a mask holds at zero, whatever the inputs and weights are.

    No dependency passes through a product with such an element, which is what makes eager
    attention causal. `fixed` holds the masks, buffers, constants and values made only from them.
    """

    def __init__(self, flow: Flow) -> None:
        self.fixed = {each for each in flow.sources if _is_fixed(each)}
        self.unknown: set[Op] = set()  # softmaxes whose scores were not saved
        self._zeros: dict[Value, Tensor] = {}
        for op in flow.ops:
            read = op.operands[operations.is_shape_only(op.kind) :]
            read = read[:1] if op.kind in operations.CASTS else read
            if self.fixed.issuperset(read) and not operations.is_random(op.kind):
                self.fixed.update(op.results)
            elif op.results and op.operands:
                for value, zeros in zip(op.results, self._of_results(op), strict=False):
                    if zeros is not None and zeros.any():
                        self._zeros[value] = zeros.expand(value.shape)

    def zeros(self, value: Value) -> Tensor | None:
        """Returns where the tensor is always zero, or None if no such element is known."""
        if value in self.fixed and (tensor := value.tensor) is not None:
            # An all-zero tensor is more likely a blank input or an initial state than a mask.
            return zeros if (zeros := tensor == 0).any() and not zeros.all() else None
        return self._zeros.get(value)

    def made_zero(self, value: Value) -> Tensor | None:
        """Returns where a mask zeroes a tensor that otherwise depends on the data."""
        return self._zeros.get(value)

    def ones(self, value: Value, dtype: torch.dtype) -> Tensor:
        """Returns ones in the value's shape, with zeros where it is masked."""
        zeros = self.zeros(value)
        return torch.ones(value.shape, dtype=dtype) if zeros is None else (~zeros).to(dtype)

    def condition(self, op: Op) -> tuple[Tensor, object, object] | None:
        """Returns the condition and the two choices of a `where` or `masked_fill`.

        Returns None for other operations, or if the condition depends on the data or was not saved.
        """
        if op.kind == "masked_fill":
            chooser, yes, no = op.argument(1, "mask"), op.argument(2, "value"), op.operands[0]
        elif op.kind == "where" and len(op.arguments.args) == 3:
            chooser, yes, no = op.arguments.filled(op.operands)[0]
            if op.function is Tensor.where:
                chooser, yes = yes, chooser
        else:
            return None
        flags = chooser.tensor if chooser in self.fixed else None
        return None if flags is None else (flags.bool(), yes, no)

    def _of_results(self, op: Op) -> list[Tensor | None]:
        if op.kind in operations.SOFTMAXES:
            if (scores := op.operands[0].tensor) is None:
                self.unknown.add(op)
            return [None if op.kind == "log_softmax" else hidden_scores(op, scores)]
        if op.kind in _KEEP_ZEROS:
            return [self.zeros(op.operands[0])]
        if op.kind in PRODUCTS:
            found = [zeros for each in op.operands if (zeros := self.zeros(each)) is not None]
            return [functools.reduce(torch.logical_or, found)] if found else []
        if (condition := self.condition(op)) is not None:
            flags, *choices = condition
            yes, no = (
                self.zeros(each) if isinstance(each, Value) else torch.tensor(each == 0)
                for each in choices
            )
            return [torch.where(flags, False if yes is None else yes, False if no is None else no)]
        moved = replay.moved_operands(op)
        if op.kind in ("tril", "triu") or any(op.operands[n] in self._zeros for n in moved):
            given = {n: self.ones(op.operands[n], torch.float32) for n in moved}
            if given and (operands := replay.replay_operands(op, given)) is not None:
                return [each == 0 for each in tensors_of(rerun(op)(*operands))]
        return []


def hidden_scores(op: Op, scores: Tensor | None) -> Tensor | None:
    """Returns which of a softmax's scores are masked, being far below their row's maximum."""
    if scores is None or (axis := op.argument(1, "dim")) is None:
        return None
    scores = scores.float()
    return (scores <= MASKED) & (scores - scores.amax(axis, keepdim=True) <= MASKED / 2)


def _is_fixed(source: Value) -> bool:
    return source.role in (BUFFER, CONSTANT) or (source.role == INPUT and _is_mask(source))


def _is_mask(source: Value) -> bool:
    if source.dtype == torch.bool or "mask" not in source.name:
        return source.dtype == torch.bool
    values = source.tensor  # despite its name, it may be data, such as a masked image
    return values is None or bool(
        not values.is_complex()
        and ((values == 0) | (values == 1) | (values.float() <= MASKED)).all()
    )


def uses_batch_statistics(op: Op) -> bool:
    if op.kind == "instance_norm":
        return bool(op.argument(5, "use_input_stats", True))
    return op.kind == "batch_norm" and bool(op.argument(5, "training"))


def _mixed_along(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Makes each element depend on all the others along `axes`."""
    return x.sum(list(axes), keepdim=True).expand(x.shape) if axes and x.dim() else x


def _max_pool(op: Op, x: Tensor) -> Any:
    rank, shape = pool_rank(op.kind), op.results[0].shape
    if op.kind.startswith("adaptive"):
        pooled = getattr(functional, f"adaptive_avg_pool{rank}d")(x, shape[-rank:])
        return [pooled] * len(op.results)
    size = op.argument(1, "kernel_size")
    sizes, strides = per_axis(size, rank), per_axis(op.argument(2, "stride") or size, rank)
    paddings = per_axis(op.argument(3, "padding", 0), rank)
    dilations = per_axis(op.argument(4, "dilation", 1), rank)
    # Pad the end by one more stride, for ceil_mode.
    last_first = zip(paddings[::-1], strides[::-1], strict=True)
    edges = [n for pad, stride in last_first for n in (pad, pad + stride)]
    planes = functional.pad(x.reshape(-1, 1, *x.shape[-rank:]), edges)
    sums = getattr(functional, f"conv{rank}d")(
        planes, x.new_ones(1, 1, *sizes), None, strides, 0, dilations
    )
    return [sums[(..., *map(slice, shape[-rank:]))].reshape(shape)] * len(op.results)


def _softmax(op: Op, x: Tensor) -> Tensor:
    hidden, axis = hidden_scores(op, op.operands[0].tensor), op.argument(1, "dim")
    axes = range(x.dim()) if axis is None else [axis]
    if hidden is None:
        return _mixed_along(x, axes)
    tied = _mixed_along(x * ~hidden, axes)
    return tied + x if op.kind == "log_softmax" else tied * ~hidden


def _channel_norm(op: Op, x: Tensor, *per_channel: Tensor) -> Tensor:
    if op.kind == "group_norm":
        x = _mixed_along(x.reshape(len(x), op.argument(1, "num_groups"), -1), [2]).reshape(x.shape)
    elif uses_batch_statistics(op):
        x = _mixed_along(x, [0] * (op.kind == "batch_norm") + list(range(2, x.dim())))
        running = (op.argument(1, "running_mean"), op.argument(2, "running_var"))
        pairs = zip(per_channel, op.operands[1:], strict=True)
        per_channel = tuple(
            each for each, value in pairs if value not in running or value.role == "parameter"
        )
    return x + sum(each.view(-1, *[1] * (x.dim() - 2)) for each in per_channel)


def _layer_norm(op: Op, x: Tensor, *weights: Tensor) -> Tensor:
    shape = op.argument(1, "normalized_shape")
    return _mixed_along(x, range(-(1 if isinstance(shape, int) else len(shape)), 0)) + sum(weights)


def _along(position: int, default: int | None, op: Op, x: Tensor, *others: Tensor) -> Any:
    """Makes each result depend on all elements along `dim`, as in max or sort.

    `position` and `default` are those of the `dim` argument.
    """
    if others:  # a binary form, such as max(a, b)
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
    query, key, value, bias, _ = rerun(op, attention_of)(*given)
    seen = (bias > MASKED) | (bias > bias.amax(-1, keepdim=True) + MASKED / 2)
    seen = seen.to(query.dtype)
    own = query.sum(-1, keepdim=True) + (seen * followed).sum(-1, keepdim=True)
    return torch.as_tensor(seen @ (value + key.sum(-1, keepdim=True)) + own)


def _recurrent(op: Op, x: Tensor, *others: Tensor) -> list[Tensor]:
    *_, layers, _dropout, _trains, both_ways, is_batch_first = op.arguments.args
    if x.dim() != 3:  # a packed sequence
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
    """Sums the scores of every target, even an ignored one, since other targets would use them."""
    axis = min(scores.dim() - 1, 1)
    is_soft = targets.shape == scores.shape
    each = (scores + targets).sum(axis) if is_soft else scores.sum(axis) + targets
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


TIED_BY_BATCH = (
    "Batch norm used this batch's statistics, so every position depends on every other. "
    "To see the receptive field, call model.eval() before tracing."
)
_HELD = "Indices that were computed from the data are treated as constants."
_ALL_CONNECTED = "Every output element is assumed to depend on every input element in"
_MASK_UNKNOWN = "A softmax's scores were not kept, so any mask in them is ignored."


class Relation(Protocol):
    """A relation propagates signals through one operation, backward or forward."""

    def back(self, signals: Signals) -> Signals: ...

    def forth(self, signals: Signals) -> Signals: ...


class Structure:
    """Propagates boolean signals that mark which elements could affect which."""

    def __init__(self, flow: Flow) -> None:
        self._masks = MaskedElements(flow)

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
        except Exception:  # torch may raise anything for arguments that no rule handles
            notes.setdefault(_ALL_CONNECTED, []).append(op.kind)
            carried = [torch.ones(value.shape, dtype=torch.bool) for value in values]
        return [self._reached(*pair) for pair in zip(values, carried, strict=False)]

    def _reached(self, value: Value, signal: Tensor | None) -> Tensor | None:
        if signal is None:
            return None
        zeros = self._masks.made_zero(value)
        return signal.bool() if zeros is None else signal.bool() & ~zeros

    def _relation(self, op: Op, notes: dict[str, list[str]]) -> Relation:
        kind, masks = op.kind, self._masks
        if operations.is_shape_only(kind):
            return _ElementwiseOp(op, [False, *[kind == "fill"] * (len(op.operands) - 1)])
        if kind in operations.CASTS:
            return _ElementwiseOp(op, [True, *[False] * (len(op.operands) - 1)])
        is_elementwise = operations.is_pointwise(kind) and (kind != "where" or len(op.results) == 1)
        if is_elementwise and (kind not in SURROGATES or len(op.operands) > 1) and kind != "prelu":
            return _ElementwiseOp(op, self._gates(op))
        if uses_batch_statistics(op) and kind == "batch_norm":
            notes[TIED_BY_BATCH] = []
        if op in masks.unknown:
            notes[_MASK_UNKNOWN] = []
        everything = range(len(op.operands))
        if kind in SURROGATES:
            ones = [torch.ones(each.shape) for each in op.operands]
            return Linearised(functools.partial(SURROGATES[kind], op), ones, everything)
        if kind == "reduce":  # at a tie, a maximum shares its gradient among all
            return Linearised(rerun(op), [torch.ones(op.operands[0].shape)], [0])
        if kind in _SMOOTH:
            points = [
                _random_point(v.shape, n) / max(v.shape[-1:], default=1)
                for n, v in enumerate(op.operands, 1)
            ]
            return Linearised(rerun(op), points, everything)
        followed = replay.moved_operands(op) if kind not in _SUMS else _summed(op)
        operands = replay.replay_operands(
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
        return Linearised(rerun(unsigned), operands, followed)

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


class _ElementwiseOp(NamedTuple):
    """Propagates boolean signals through an elementwise operation, with broadcasting."""

    op: Op
    gates: Sequence[Tensor | bool]  # where each operand affects the result

    def back(self, signals: Signals) -> Signals:
        reached = functools.reduce(torch.logical_or, (each for each in signals if each is not None))
        return [
            None if gate is False else _any_to(reached & gate, value.shape)
            for value, gate in zip(self.op.operands, self.gates, strict=True)
        ]

    def forth(self, signals: Signals) -> Signals:
        passed = [
            signal & gate
            for signal, gate in zip(signals, self.gates, strict=True)
            if signal is not None and gate is not False
        ]
        reached = functools.reduce(torch.logical_or, passed) if passed else None
        return [None if reached is None else reached.expand(each.shape) for each in self.op.results]


def _any_to(reached: Tensor, shape: tuple[int, ...]) -> Tensor:
    return reached if reached.shape == shape else reached.sum_to_size(shape) > 0


def _summed(op: Op) -> list[int]:
    """Returns the positions of the operands that are summed. The other operands are indices."""
    return [n for n, each in enumerate(op.operands) if each.dtype.is_floating_point or not n]


def _positive(reached: Tensor, op: Op) -> Tensor:
    return reached * _random_point(reached.shape, 0) if op.kind in _SMOOTH else reached.float()


def _random_point(shape: Sequence[int], seed: int) -> Tensor:
    """Returns reproducible random values from 0.5 to 1, without using a global generator."""
    return torch.from_numpy(
        np.asarray(np.random.default_rng([seed, *shape]).uniform(0.5, 1, shape))
    )
