"""This module lists the terms that add up to one element of a matmul, convolution or pooling."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actiscope.core.form import Names
from actiscope.graph import operations
from actiscope.graph.flow import Held, Op, Value
from actiscope.graph.influence import Index
from actiscope.graph.operations import per_axis, pool_rank
from actiscope.graph.replay import Linearised, replay_mode, rerun
from actiscope.graph.structure import SURROGATES

Array = NDArray[np.float64]
Take = Callable[[Tensor], Tensor]  # the part of an operand, or of its gradient, that is summed

_PRODUCTS = operations.MATMULS | operations.BIASED_MATMULS | {"linear"}
_CONVOLUTIONS = operations.CONVOLUTIONS | operations.TRANSPOSED
HAVE_TERMS = _PRODUCTS | _CONVOLUTIONS | operations.POOLS


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """Holds the terms of the sum that makes one element of a result.

    `products.sum() + bias` equals `value`, apart from the pass's own rounding. The window is zero
    where it covers padding. The gradients are those of the whole pass for the same elements, or
    None where there is no gradient.
    """

    window: Array
    weights: Array
    products: Array
    bias: float
    value: float
    window_grad: Array | None
    weights_grad: Array | None
    grad: float | None
    dims: Names


class _TermOperands(NamedTuple):
    """Says which parts of an operation's operands are multiplied and summed for one element."""

    window: tuple[Value, Take]
    weights: tuple[Value, Take] | Tensor
    dims: Names
    bias: float = 0.0
    factor: float = 1.0


def terms_of(value: Value, index: Index) -> Terms:
    if (op := value.maker) is None or op.kind not in HAVE_TERMS or value is not op.results[0]:
        raise ValueError(f"{value.name} is not made by a matmul, linear, convolution or pooling.")
    if value.dtype.is_complex:
        raise ValueError(f"{value.name} is complex, and only real sums are shown.")
    work = _product if op.kind in _PRODUCTS else _convolution if op.kind in _CONVOLUTIONS else _pool
    with replay_mode():
        parts = work(op, index)
        window, window_grad = _taken(*parts.window)
        given = parts.weights
        weights, weights_grad = (
            (given.double().numpy(), None) if isinstance(given, Tensor) else _taken(*given)
        )
    # In max pooling the other elements contribute zero, even if they are infinite.
    with np.errstate(invalid="ignore"):
        products = parts.factor * window * weights
    if "max" in op.kind:
        products = np.where(weights == 0, 0.0, products)
    return Terms(
        window=window,
        weights=weights,
        products=products,
        bias=parts.bias,
        value=float(_kept(value)[index]),
        window_grad=window_grad,
        weights_grad=weights_grad,
        grad=float(value.grad[index]) if isinstance(value.grad, Tensor) else None,
        dims=parts.dims,
    )


def _kept(value: Value) -> Tensor:
    if value.tensor is None:
        raise LookupError(f"The values of {value.name} were not kept. Use a larger trace_memory=.")
    return value.tensor


def _taken(value: Value, take: Take) -> tuple[Array, Array | None]:
    def array(held: Held) -> Any:
        return take(held).to(torch.float64, copy=True).numpy() if isinstance(held, Tensor) else None

    return array(_kept(value)), array(value.grad)


def _in_signature(argument: tuple[str, object]) -> tuple[bool, str]:
    """Sorts keyword arguments into the order of torch's signature.

    After `input`, the names are in alphabetical order: mat1 and mat2, or mat and vec.
    """
    return argument[0] != "input", argument[0]


def _product(op: Op, index: Index) -> _TermOperands:
    shape, bias, factor = op.results[0].shape, None, 1.0
    if op.kind == "linear":
        left, right, bias = (op.argument(*each) for each in enumerate(("input", "weight", "bias")))
    else:
        named = sorted(op.arguments.filled(op.operands)[1].items(), key=_in_signature)
        by_name = [each for _, each in named if isinstance(each, Value)]
        *first, left, right = *op.operands[: len(op.operands) - len(by_name)], *by_name
        if op.kind in operations.BIASED_MATMULS:
            bias, factor = first[0], op.arguments.kwargs.get("alpha", 1.0)
    has_column = len(right.shape) > 1
    has_row = len(left.shape) > 1
    batch = len(shape) - has_row - has_column

    def row(tensor: Tensor) -> Tensor:
        if not has_row:
            return tensor
        return tensor.expand(*shape[:batch], *tensor.shape[-2:])[index[: batch + 1]]

    def column(tensor: Tensor) -> Tensor:
        if not has_column:
            return tensor
        rows = tensor if op.kind == "linear" else tensor.mT
        return rows.expand(*shape[:batch], *rows.shape[-2:])[(*index[:batch], index[-1])]

    beta = op.arguments.kwargs.get("beta", 1.0)
    offset = beta * float(_kept(bias).expand(shape)[index]) if bias is not None and beta else 0.0
    return _TermOperands((left, row), (right, column), ("term",), offset, factor)


def _convolution(op: Op, index: Index) -> _TermOperands:
    x, weight, bias = (op.argument(*each) for each in enumerate(("input", "weight", "bias")))
    is_transposed = op.kind in operations.TRANSPOSED
    rank = len(weight.shape) - 2
    sizes = weight.shape[2:]
    strides = per_axis(op.argument(3, "stride", 1), rank)
    dilations = per_axis(op.argument(7 if is_transposed else 5, "dilation", 1), rank)
    padding, groups = op.argument(4, "padding", 0), op.argument(6, "groups", 1)
    if padding == "same":
        padding = [d * (size - 1) // 2 for d, size in zip(dilations, sizes, strict=True)]
    paddings = per_axis(0 if padding == "valid" else padding, rank)
    *sample, channel = index[:-rank]
    group, within = divmod(channel, op.results[0].shape[-rank - 1] // groups)
    width = x.shape[-rank - 1] // groups
    channels = slice(group * width, (group + 1) * width)

    positions = []
    for at, size, stride, pad, dilation in zip(
        index[-rank:], sizes, strides, paddings, dilations, strict=True
    ):
        reach = torch.arange(size) * dilation
        if is_transposed:
            spot = at + pad - reach
            positions.append(torch.where(spot % stride == 0, spot // stride, -1))
        else:
            positions.append(at * stride - pad + reach)

    def kernel(tensor: Tensor) -> Tensor:
        return tensor[channels, within] if is_transposed else tensor[channel]

    window = functools.partial(_window, (*sample, channels), positions)
    offset = 0.0 if bias is None else float(_kept(bias)[channel])
    return _TermOperands((x, window), (weight, kernel), x.dims[-rank - 1 :], offset)


def _pool(op: Op, index: Index) -> _TermOperands:
    """Returns a pooling's terms. The weights are its derivative: equal, or one at the maximum."""
    (x,), rank = op.operands, pool_rank(op.kind)
    plane = _kept(x)[index[:-rank]].double()[None]
    seed = torch.zeros(1, *op.results[0].shape[-rank:])
    seed[(0, *index[-rank:])] = 1
    (weights,) = Linearised(rerun(op), [plane], [0]).back([seed])
    assert weights is not None
    inside = weights[0]
    if op.kind in SURROGATES:
        one = Value("", x.role, tuple(seed.shape), x.dtype, x.device)
        alone = Op("", op.title, op.function, op.arguments, [x], None, None, results=[one])
        surrogate = functools.partial(SURROGATES[op.kind], alone)
        (reach,) = Linearised(surrogate, [plane], [0]).back([seed])
        assert reach is not None
        inside = reach[0]
    positions = [each.unique() for each in inside.nonzero(as_tuple=True)]
    window = functools.partial(_window, index[:-rank], positions)
    return _TermOperands((x, window), _window((0,), positions, weights), x.dims[-rank:])


def _window(lead: tuple[int | slice, ...], positions: list[Tensor], tensor: Tensor) -> Tensor:
    """Returns the elements of `tensor[lead]` at `positions`, with zeros where out of range."""
    part = tensor[lead]
    for axis, at in enumerate(positions, part.dim() - len(positions)):
        is_inside = (at >= 0) & (at < part.shape[axis])
        part = part.index_select(axis, at * is_inside)
        part = part.masked_fill(~is_inside.view(-1, *[1] * (part.dim() - axis - 1)), 0)
    return part
