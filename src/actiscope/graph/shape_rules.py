"""This module says what shapes torch's functions and modules need of their operands.

A rule gives each operand a pattern, with one entry for each axis that it must have:

- A name stands for a length that is the same wherever that name appears.
- A name after "~" may also be 1, as in broadcasting.
- A number is that length, a function tests the length, and None allows any.

A rule must never object to shapes that torch accepts. `shape_errors` applies the rules.
"""

import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from actiscope.core.form import Shape
from actiscope.graph import operations
from actiscope.graph.flow import Op
from actiscope.graph.operations import per_axis, pool_rank, words

Entry = str | int | Callable[[int], bool] | None
Pattern = Sequence[Entry]


class OperandShape(NamedTuple):
    """An operand shape is an operand's position in its call, with a shape and a dtype."""

    position: int
    shape: Shape
    dtype: torch.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)


# An operand may be None, if that argument was left out. A string is the usual fix.
Needs = Iterator[tuple[OperandShape | None, Pattern] | str]


class ShapedCall:
    """Gives a rule the arguments of a call, with the operands' shapes that are to be tried."""

    def __init__(self, op: Op, shapes: Sequence[Shape]) -> None:
        self.op, self.kind = op, op.kind
        self.tensors = [
            OperandShape(n, shapes[n], each.dtype) for n, each in enumerate(op.operands)
        ]

    def get(self, position: int, *names: str, default: Any = None) -> Any:
        """Returns an argument by its position or any of its names."""
        name = next((each for each in names if each in self.op.arguments.kwargs), "")
        return self.op.arguments.get(self.tensors, position, name, default)

    def numbers(self, *names: str) -> list[Any]:
        """Returns the arguments after the first, whether or not they were given as one sequence."""
        first = self.get(1, *names)
        return list(first if isinstance(first, list | tuple) else self.op.arguments.args[1:])


Rule = Callable[[ShapedCall], Needs]
RULES: dict[str, Rule] = {}


def _rule(kinds: str | frozenset[str]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(words(kinds) if isinstance(kinds, str) else kinds, rule))
        return rule

    return register


def _named(count: int, prefix: str = "") -> list[Entry]:
    """Returns names for `count` axes, which line up at the last one."""
    return [f"{prefix}{-axis}" for axis in range(count, 0, -1)]


def _free(count: int) -> list[Entry]:
    return [None] * count


def _at(given: OperandShape, axis: int, entry: Entry) -> Pattern:
    pattern = _free(given.rank)
    pattern[axis] = entry
    return pattern


def _within(count: int, least: int, most: float = math.inf) -> int:
    return int(min(max(count, least), most))


def _at_least(least: int) -> Entry:
    return lambda length: length >= least


def _at_most(most: int) -> Entry:
    return lambda length: length <= most


def _multiple_of(factor: int) -> Entry:
    return lambda length: length % factor == 0


# Elementwise operations and losses.


@_rule(
    """broadcast_tensors copy mse_loss l1_loss smooth_l1_loss huber_loss kl_div poisson_nll_loss
    cosine_similarity pairwise_distance allclose"""
)
def broadcasting(call: ShapedCall) -> Needs:
    first, is_in_place = call.tensors[0], call.op.title != call.kind
    for each in call.tensors:
        if not is_in_place:
            yield each, _named(each.rank, "~")
        elif call.kind != "copy" or each.rank <= first.rank:  # copy_ drops leading ones
            yield each, _named(min(each.rank, first.rank), "" if each is first else "~")
    yield "Broadcasting pairs axes from the last one. Each pair must be equal, or include a 1."
    if is_in_place:
        yield "An in-place operation cannot make its tensor larger."


@_rule("binary_cross_entropy binary_cross_entropy_with_logits")
def _binary_loss(call: ShapedCall) -> Needs:
    scores, target, *weights = call.tensors
    yield from ((each, _named(scores.rank)) for each in (scores, target))
    yield from ((each, _named(min(each.rank, scores.rank), "~")) for each in weights)
    yield "The input and the target need the same shape."


@_rule("cross_entropy nll_loss")
def _class_loss(call: ShapedCall) -> Needs:
    scores, target = call.get(0, "input"), call.get(1, "target")
    is_soft = target.dtype.is_floating_point and target.rank == scores.rank
    is_soft &= target.shape[1:2] != (1,) or target.shape == scores.shape
    is_one = scores.rank == 1 and (is_soft or math.prod(target.shape) == 1)
    rest = _named(scores.rank - 2)
    yield scores, (own := ["class"] if is_one else ["batch", "class", *rest])
    if is_soft or not is_one:
        yield target, own if is_soft else ["batch", *rest]
    yield call.get(2, "weight"), ["class"]
    yield "The scores must be batch × classes × …, and the targets class indices of batch × …."
    if target.shape == scores.shape and not is_one and scores.rank > 1:
        yield "Turn one-hot targets into class indices with argmax(1)."


# Products.


@_rule(operations.MATMULS | operations.BIASED_MATMULS)
def _product(call: ShapedCall) -> Needs:
    left, right = call.tensors[-2:]
    fixed = {"mm": (2, 2), "addmm": (2, 2), "bmm": (3, 3), "baddbmm": (3, 3), "dot": (1, 1)}
    fixed |= {"mv": (2, 1), "addmv": (2, 1)}
    ranks = fixed.get(call.kind, (max(left.rank, 1), max(right.rank, 1)))
    lead = "~" if call.kind == "matmul" else ""
    yield left, [*_named(ranks[0] - 2, lead), *[None, "inner"][-min(ranks[0], 2) :]]
    yield right, [*_named(ranks[1] - 2, lead), *["inner", None][: ranks[1]]]
    yield "The first operand needs as many columns as the second has rows."


@_rule("linear")
def _linear(call: ShapedCall) -> Needs:
    x, weight = call.get(0, "input"), call.get(1, "weight")
    yield x, [*_free(x.rank - 1), "in"]
    yield weight, ["out", "in"][-_within(weight.rank, 1, 2) :]
    if (bias := call.get(2, "bias")) and bias.rank == 1:
        yield bias, ["~out"]
    yield f"The layer's in_features must be the input's last length, which is {x.shape[-1]}."


@_rule("einsum")
def _einsum(call: ShapedCall) -> Needs:
    terms = call.get(0).replace(" ", "").partition("->")[0].split(",")
    for each, term in zip(call.tensors, terms, strict=True):
        before, dots, after = term.partition("...")
        middle = _named(each.rank - len(before + after), "~") if dots else []
        yield each, [*(f"~{name}" for name in before), *middle, *(f"~{name}" for name in after)]
    yield "Each letter is one axis, and has one length throughout."


@_rule("cdist")
def _distances(call: ShapedCall) -> Needs:
    for each in call.tensors:
        yield each, [*_named(each.rank - 2, "~"), None, "feature"]


@_rule(operations.ATTENTION)
def _attention(call: ShapedCall) -> Needs:
    query, key, value = (call.get(*each) for each in enumerate(("query", "key", "value")))
    ends: tuple[Pattern, ...] = (["query", "feature"], ["key", "feature"], ["key", None])
    for each, end in zip((query, key, value), ends, strict=True):
        lead = _named(each.rank - 2, "~")
        if lead and each is not query and call.get(99, "enable_gqa"):
            lead[-1] = None
        yield each, [*lead, *end]
    if mask := call.get(3, "attn_mask"):
        pattern = [*_named(mask.rank - 2, "~"), "~query", "~key"]
        yield mask, pattern[len(pattern) - mask.rank :]
        yield "The mask must broadcast to batch × heads × queries × keys."


# Layers over images.


def _image(x: OperandShape, channels: Entry, spatial: Pattern) -> tuple[OperandShape, Pattern]:
    return x, [*_free(x.rank != len(spatial) + 1), channels, *spatial]


def _layout(axes: int) -> str:
    names = {1: "length", 2: "height × width", 3: "depth × height × width"}
    return f"The input must be batch × channels × {names[axes]}."


@_rule(operations.CONVOLUTIONS | operations.TRANSPOSED)
def _convolution(call: ShapedCall) -> Needs:
    x, weight, count = call.get(0, "input"), call.get(1, "weight"), int(call.kind[-2])
    yield _layout(count)
    if call.kind in operations.TRANSPOSED:
        yield from (_image(x, "in", _free(count)), (weight, ["in", None, *_free(count)]))
        return
    groups, padding = call.get(6, "groups", default=1), call.get(4, "padding", default=0)
    lengths, kernel = _free(count), _free(count)
    is_fit = x.rank - count in (1, 2) and x.shape[-count - 1] == groups * weight.shape[1]
    # With other channels than expected, the other axes may not be what they seem.
    if is_fit and padding != "same" and weight.rank == count + 2:
        paddings = per_axis(0 if padding == "valid" else padding, count)
        for axis, dilation in enumerate(per_axis(call.get(5, "dilation", default=1), count)):
            reach = dilation * (weight.shape[axis + 2] - 1) + 1
            if x.shape[axis - count] + 2 * paddings[axis] < reach:
                lengths[axis], kernel[axis] = _at_least(reach), _at_most(0)
    channels = None if is_fit else _at_most(-1)
    yield _image(x, channels, lengths)
    yield weight, [None, channels if x.rank - count in (1, 2) else None, *kernel]
    if any(lengths):
        yield "The input is smaller than the kernel: pad it, or downsample less before this."
    elif x.rank - count in (1, 2):
        yield f"The layer's in_channels must match the input's channels: {x.shape[-count - 1]}."


@_rule(operations.POOLS)
def _pool(call: ShapedCall) -> Needs:
    x, count = call.get(0, "input"), pool_rank(call.kind)
    yield _layout(count)
    if call.kind.startswith("adaptive"):
        yield x, _free(max(x.rank, count))
        return
    is_max = call.kind.startswith("max")
    sizes = per_axis(call.get(1, "kernel_size"), count)
    paddings = per_axis(call.get(3, "padding", default=0), count)
    least = [1 if call.get(4 + is_max, "ceil_mode") else size for size in sizes]
    yield _image(x, None, [_at_least(n - 2 * pad) for n, pad in zip(least, paddings, strict=True)])
    yield "The input must be at least as large as the kernel."


@_rule("interpolate")
def _interpolate(call: ShapedCall) -> Needs:
    x, size = call.get(0, "input"), call.get(1, "size") or call.get(2, "scale_factor")
    counts = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
    count = len(size) if isinstance(size, list | tuple) else _within(x.rank - 2, 1, 3)
    count = counts.get(call.get(3, "mode"), count)
    yield from ((x, _free(count + 2)), _layout(count))


@_rule("pixel_shuffle")
def _pixel_shuffle(call: ShapedCall) -> Needs:
    x, square = call.tensors[0], call.get(1, "upscale_factor") ** 2
    yield x, [*_free(x.rank - 3), _multiple_of(square), None, None]
    yield f"The channels must be a multiple of {square}."


# Normalization.


@_rule("batch_norm instance_norm group_norm")
def _channel_norm(call: ShapedCall) -> Needs:
    x, *others = call.tensors
    is_alone = math.prod(x.shape) == x.shape[1] and call.kind == "batch_norm"
    batch = _at_least(2) if is_alone and call.get(5, "training") else None
    yield x, [batch, "channel", *_free(x.rank - 2)]
    yield from ((each, ["channel"]) for each in others if each.rank == 1)
    if call.kind == "group_norm":
        yield x, _at(x, 1, _multiple_of(call.get(1, "num_groups")))
    if batch:
        yield "A batch of one has no variance. Use drop_last=True, or call eval()."
    else:
        yield f"The layer normalises axis 1, so it needs {x.shape[1]} channels."


@_rule("layer_norm rms_norm")
def _layer_norm(call: ShapedCall) -> Needs:
    (x, *others), shape = call.tensors, call.get(1, "normalized_shape")
    last = _named(len(shape)) if others else list(shape)
    yield x, [*_free(x.rank - len(shape)), *last]
    yield from ((each, last) for each in others)
    yield f"normalized_shape must be the input's last lengths, not {list(shape)}."


@_rule("prelu")
def _prelu(call: ShapedCall) -> Needs:
    x, weight = call.tensors
    if x.rank > 1 and weight.rank == 1:
        yield from ((x, _at(x, 1, "channel")), (weight, ["~channel"]))


# Joining, splitting and reshaping.


@_rule("cat concat concatenate stack hstack vstack")
def _join(call: ShapedCall) -> Needs:
    parts = [each for each in call.tensors if each.shape != (0,) or call.kind == "stack"]
    least = {"hstack": 1, "vstack": 2}.get(call.kind, 0)  # which adds axes to a smaller tensor
    pattern = _named(rank := max(parts[0].rank, least))
    if call.kind != "stack":
        along = {"hstack": int(rank > 1), "vstack": 0}.get(call.kind)
        pattern[call.get(1, "dim", "axis", default=0) if along is None else along] = None
    for each in parts:
        yield each, pattern[rank - each.rank :] if each.rank < rank == least else pattern
    if call.kind == "stack":
        yield "All tensors must have the same shape. Pad sequences first, as pad_sequence does."
    else:
        yield "All lengths must be equal, except along the axis that is joined."


@_rule("view reshape view_as reshape_as")
def _reshape(call: ShapedCall) -> Needs:
    x, size = call.tensors[0], math.prod(call.tensors[0].shape)
    wanted = call.tensors[1].shape if "_as" in call.kind else call.numbers("shape", "size")
    known = math.prod(each for each in wanted if each != -1)
    if size % known if -1 in wanted else size != known:
        # Axes that fit at either end are not marked, nor is a batch that is given as -1.
        last = x.rank - _axes_that_fit(x.shape[::-1], wanted[::-1])
        first = 1 if wanted[0] == -1 and last == x.rank else _axes_that_fit(x.shape[:last], wanted)
        yield x, [_at_most(-1) if first <= axis < last else None for axis in range(x.rank)]
        yield f"The tensor has {size:,} elements, which do not fit the shape {list(wanted)}."
        if len(wanted) == 2 and x.rank > 2:
            yield f"flatten(1) keeps the batch, and gives {size // x.shape[0]:,} features."


def _axes_that_fit(first: Sequence[int], second: Sequence[int]) -> int:
    """Returns how many leading axes of `first` can be reshaped to leading axes of `second`."""
    sizes = set(itertools.accumulate(second, operator.mul))
    own = enumerate(itertools.accumulate(first, operator.mul), 1)
    return max((count for count, size in own if size in sizes), default=0)


@_rule("unflatten")
def _unflatten(call: ShapedCall) -> Needs:
    x, sizes = call.tensors[0], call.get(2, "sizes")
    known = abs(math.prod(sizes))
    yield x, _at(x, call.get(1, "dim"), _multiple_of(known) if -1 in sizes else known)


@_rule("expand expand_as broadcast_to")
def _expand(call: ShapedCall) -> Needs:
    x = call.tensors[0]
    if call.kind == "expand_as":
        other = call.tensors[1]
        yield from ((x, _named(min(x.rank, other.rank), "~")), (other, _named(other.rank)))
    else:
        sizes = call.numbers("size")[-x.rank :][: x.rank]
        yield x, [None if each == -1 else {1, each}.__contains__ for each in sizes]
    yield "Only an axis of length 1 can be expanded, and new axes go in front."


@_rule("permute repeat")
def _one_number_for_each_axis(call: ShapedCall) -> Needs:
    x, count = call.tensors[0], len(call.numbers("dims", "repeats"))
    yield x, _free(count if call.kind == "permute" else min(x.rank, count))
    yield f"Give one number for each of the tensor's {x.rank} axes."


@_rule("t")
def _matrix_transpose(call: ShapedCall) -> Needs:
    yield call.tensors[0], _free(min(call.tensors[0].rank, 2))
    yield "t() is for matrices. Use transpose(a, b) or mT."


@_rule("split split_with_sizes")
def _split(call: ShapedCall) -> Needs:
    if isinstance(sizes := call.get(1, "split_size_or_sections", "split_size"), list | tuple):
        yield (x := call.tensors[0]), _at(x, call.get(2, "dim", default=0), sum(sizes))
        yield f"The sizes must add up to the axis's length, not to {sum(sizes):,}."


@_rule("topk")
def _top(call: ShapedCall) -> Needs:
    x = call.tensors[0]
    yield x, _at(x, call.get(2, "dim", default=-1), _at_least(call.get(1, "k")))
    yield "k cannot be more than the axis's length."


@_rule("item bool int float")
def _one_element(call: ShapedCall) -> Needs:
    if call.op.error is not None:  # a cast has the same name
        yield call.tensors[0], [1] * call.tensors[0].rank
        yield "This needs a single element. Reduce it first, as with mean() or any()."


def einops_call(call: ShapedCall) -> Needs:
    x, sizes = call.tensors[0], call.op.arguments.kwargs
    groups = re.findall(r"\([^)]*\)|[^\s()]+", call.op.detail.partition("->")[0])
    pattern: list[Entry] = []
    for names in (each.strip("()").split() for each in groups):
        known = [int(name) if name.isdigit() else sizes.get(name) for name in names]
        product = math.prod(filter(None, known))
        if names == ["..."]:
            pattern += _free(x.rank - len(groups) + 1)
        else:
            pattern.append(_multiple_of(product) if None in known else product)
    yield x, pattern
    yield "The pattern's left side needs one entry for each axis."
    yield "The sizes in an entry must divide that axis's length."


# Indexing.


@_rule("gather scatter scatter_add scatter_reduce")
def _gather(call: ShapedCall) -> Needs:
    x, index, source = call.get(0, "input"), call.get(2, "index"), call.get(3, "src")
    if not (x.rank and index.rank and math.prod(index.shape)):
        return
    along = range(x.rank)[call.get(1, "dim")]
    yield index, _free(x.rank)
    for other in (x, source) if index.rank == x.rank else ():
        if isinstance(other, OperandShape):
            skipped = along if other is x else None
            axes = [n for n in range(x.rank) if n != skipped]
            yield other, [_at_least(index.shape[n]) if n in axes else None for n in range(x.rank)]
            if other.rank == x.rank:
                most = [_at_most(other.shape[n]) if n in axes else None for n in range(x.rank)]
                yield index, most
    yield "The index needs as many axes as the input, and none of them longer, except along dim."


@_rule("index_select")
def _index_select(call: ShapedCall) -> Needs:
    yield (index := call.get(2, "index")), _free(min(index.rank, 1))


@_rule("getitem setitem")
def _index(call: ShapedCall) -> Needs:
    x, index = call.tensors[0], call.get(1)
    parts = list(index) if type(index) is tuple else [index]
    if any(isinstance(each, list | bool) for each in parts):
        return
    masks = [
        e for e in parts if isinstance(e, OperandShape) and e.dtype in (torch.bool, torch.uint8)
    ]
    used = sum(e.rank if e in masks else e is not None and e is not ... for e in parts)
    pattern: list[Entry] = []
    for each in parts:
        if each is ...:
            pattern += _free(x.rank - used)
        elif each in masks:
            yield each, (names := _named(each.rank, f"mask {each.position} "))
            pattern += names
        elif isinstance(each, int):
            pattern.append(_at_least(each + 1 if each >= 0 else -each))
        elif each is not None:
            pattern.append(None)
            if isinstance(each, OperandShape):
                yield each, _named(each.rank, "~index ")
    yield x, pattern + _free(x.rank - len(pattern))
    if masks:
        yield "A mask needs the shape of the axes that it indexes."
    elif isinstance(value := call.get(2), OperandShape) and len(pattern) <= x.rank:
        yield from _assignment(x, parts, value)


def _assignment(x: OperandShape, parts: list[Any], value: OperandShape) -> Needs:
    index = [
        torch.empty(each.shape, dtype=torch.long, device="meta")
        if isinstance(each, OperandShape)
        else each
        for each in parts
    ]
    try:
        room = torch.empty(x.shape, device="meta")[tuple(index)].shape
    except (IndexError, RuntimeError):  # the index is at fault, and is reported already
        return
    lengths = [1] * (value.rank - len(room)) + list(room[max(len(room) - value.rank, 0) :])
    yield value, [{1, each}.__contains__ for each in lengths]
    yield f"The value must broadcast to the part that is assigned, which is {list(room)}."


# Modules, which check their arguments before they call any function.


@_rule("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def _cell(call: ShapedCall) -> Needs:
    state, weights = call.get(1), (call.get(2), call.get(3))
    yield call.get(0), ["batch", "in"]
    yield from (
        (e, ["batch", "hidden"]) for e in (state if type(state) is not OperandShape else [state])
    )
    yield from zip(weights, ([None, "in"], [None, "hidden"]), strict=True)


def of_module(module: nn.Module, call: ShapedCall) -> Needs:
    """Yields what a module needs of the arguments that it was called with."""
    if isinstance(module, nn.RNNBase):
        yield from _recurrent(module, call)
    elif isinstance(module, nn.MultiheadAttention):
        yield from _multi_head(module, call)
    elif isinstance(module, nn.RNNCellBase):
        yield from ((each, _free(_within(each.rank, 1, 2))) for each in call.tensors)
        yield "A cell takes one time step, of batch × features."
    elif isinstance(module, nn.Transformer):
        batch = ["batch", None] if module.batch_first else [None, "batch"]
        source = call.get(0, "src")
        for each in (source, call.get(1, "tgt")):
            yield each, [*(batch if source.rank != 2 else [None]), module.d_model]
        yield f"Its inputs need d_model={module.d_model} features. {_order(module.batch_first)}"
    elif norm := re.fullmatch(r"(Batch|Instance)Norm(\d)d", type(module).__name__):
        x, most = call.tensors[0], int(norm[2]) + 2
        rank = _within(x.rank, most - (norm[1] == "Instance" or most == 3), most)
        axis = int(norm[1] == "Batch" or rank == most)
        channels = getattr(module, "num_features", None) if module.affine else None
        yield x, [channels if each == axis else None for each in range(rank)]
        yield _layout(most - 2)


def _order(is_batch_first: bool) -> str:
    if is_batch_first:
        return "With batch_first=True, an input is batch × tokens × features."
    return "Without batch_first=True, an input is tokens × batch × features."


def _recurrent(module: nn.RNNBase, call: ShapedCall) -> Needs:
    x, state = call.get(0, "input"), call.get(1, "hx", default=())
    if not isinstance(x, OperandShape):  # a packed sequence
        return
    batch: list[Entry] = ["batch"] * (x.rank != 2)
    yield x, [*([*batch, None] if module.batch_first else [None, *batch]), module.input_size]
    layers = module.num_layers * (1 + module.bidirectional)
    widths = (module.proj_size or module.hidden_size, module.hidden_size)
    for each, width in zip(
        [state] if isinstance(state, OperandShape) else state, widths, strict=False
    ):
        yield each, [layers, *batch, width]
    yield f"{_order(module.batch_first)} Its input_size is {module.input_size}."
    if state:
        yield f"A hidden state is {layers} × batch × {widths[0]}, even with batch_first."


def _multi_head(module: nn.MultiheadAttention, call: ShapedCall) -> Needs:
    query, key, value = (call.get(*each) for each in enumerate(("query", "key", "value")))
    batch: list[Entry] = ["batch"] * (query.rank != 2)
    widths = (module.embed_dim, module.kdim, module.vdim)
    for each, name, width in zip((query, key, value), ("query", "key", "key"), widths, strict=True):
        yield each, [*([*batch, name] if module.batch_first else [name, *batch]), width]
    yield f"{_order(module.batch_first)} Its embed_dim is {module.embed_dim}."
    if padding := call.get(3, "key_padding_mask"):
        yield from ((padding, [*batch, "key"]), "key_padding_mask is batch × keys.")
    if mask := call.get(5, "attn_mask"):
        count = query.shape[not module.batch_first] if query.rank == 3 else 1
        yield mask, [*[count * module.num_heads] * (mask.rank > 2), "query", "key"]
        yield "attn_mask is queries × keys, or (batch · heads) × queries × keys."
