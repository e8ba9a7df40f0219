"""This module runs the chains of blocks, such as slice or conv, that a user builds in a trace.

`PALETTE` lists the blocks. Typed text is parsed as numbers or a pattern, and is never evaluated.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import einops
import torch
from torch import Tensor
from torch.nn import functional

from actiscope.core.code import OWNER
from actiscope.core.graph_messages import BlockField

MOST_BLOCKS, _MOST_ELEMENTS, _MOST_PRODUCTS, _LONGEST_TEXT = 32, 1 << 27, 2 * 10**10, 200
_LARGEST_NUMBER = 1024  # for a stride, a padding or a size
_INDEX = re.compile(r"(-?\d+)?\s*(?:(:)\s*(-?\d+)?\s*(?::\s*(\d+)?)?)?")
_SIZE = re.compile(r"([A-Za-z]\w*)\s*=\s*(\d+)", re.ASCII)
_KERNELS = {
    "blur": [[1 / 16, 2 / 16, 1 / 16], [2 / 16, 4 / 16, 2 / 16], [1 / 16, 2 / 16, 1 / 16]],
    "edges": [[0.0, -1.0, 0.0], [-1.0, 4.0, -1.0], [0.0, -1.0, 0.0]],
    "sobel": [[-1.0, 0.0, 1.0], [-2.0, 0.0, 2.0], [-1.0, 0.0, 1.0]],
}
_ACTIVATIONS = {
    **{name: f"torch.nn.functional.{name}(x)" for name in ("relu", "gelu", "silu")},
    **{name: f"x.{name}()" for name in ("tanh", "sigmoid", "abs")},
    "softmax": "x.softmax(-1)",
}
_REDUCTIONS = ("mean", "sum", "amax", "amin", "std")

Fields = Mapping[str, str]
Find = Callable[[str], Tensor]
Built = tuple[Tensor, str]  # the result, and an expression in `x` for it


class BlockTemplate(NamedTuple):
    """A block template defines one type of block: the function that applies it, and its fields."""

    build: Callable[[Tensor, Fields, Find], Built]
    fields: tuple[BlockField, ...]


def fetched(name: str, tensor: Tensor) -> Built:
    """Returns a tensor and the code for it, cast to float32 unless it is float64 or complex.

    The cast lets any two tensors be multiplied.
    """
    is_plain = tensor.dtype in (torch.float32, torch.float64) or tensor.is_complex()
    code = f"{OWNER}.tensor({name!r})"
    return (tensor, code) if is_plain else (tensor.float(), f"{code}.float()")


def build(x: Tensor, kind: str, given: Fields, find: Find) -> Built:
    """Applies one block to `x`. Shape errors from torch or einops are passed on."""
    block = PALETTE[kind]
    fields = {each.name: str(given.get(each.name, each.default)).strip() for each in block.fields}
    for each in block.fields:
        if len(fields[each.name]) > _LONGEST_TEXT and not each.is_tensor:
            raise ValueError(f"{each.name} is longer than {_LONGEST_TEXT} characters.")
        if each.choices and not each.is_tensor and fields[each.name] not in each.choices:
            raise ValueError(f"{each.name} must be one of {', '.join(each.choices)}.")
    return block.build(x, fields, find)


def _numbers(fields: Fields, name: str) -> list[int]:
    words = re.findall(r"[^\s,()\[\]]+", fields[name])
    if not words or not all(re.fullmatch(r"-?\d{1,9}", word) for word in words):
        raise ValueError(f"{name} takes whole numbers, not {fields[name]!r}.")
    return list(map(int, words))


def _number(fields: Fields, name: str, least: int) -> int:
    number, *others = _numbers(fields, name)
    if others or not least <= number <= _LARGEST_NUMBER:
        raise ValueError(f"{name} must be one number from {least} to {_LARGEST_NUMBER:,}.")
    return number


def _require_small(elements: int, products: int = 0) -> None:
    if elements > _MOST_ELEMENTS or products > _MOST_PRODUCTS:
        raise ValueError(
            f"The result is too large: a block may make up to {_MOST_ELEMENTS:,} elements, with "
            f"up to {_MOST_PRODUCTS:,} multiplications. Add a slice block before it."
        )


def _slice(x: Tensor, fields: Fields, _find: Find) -> Built:
    index: list[object] = []
    words = []
    for word in map(str.strip, fields["index"].removeprefix("[").removesuffix("]").split(",")):
        if word in ("...", "None"):
            index.append(... if word == "..." else None)
        elif word and (match := _INDEX.fullmatch(word)):
            start, stop, step = (each and int(each) for each in match.group(1, 3, 4))
            index.append(slice(start, stop, step) if match[2] else start)
            parts = (start, stop, step)[: 1 if not match[2] else 2 if step is None else 3]
            word = ":".join("" if each is None else str(each) for each in parts)
        else:
            raise ValueError(f"{word!r} is not a number, a range such as 2:8, ... or None.")
        words.append(word)
    return x[tuple(index)], f"x[{', '.join(words)}]"  # type: ignore[index]


def _permute(x: Tensor, fields: Fields, _find: Find) -> Built:
    order = _numbers(fields, "order") if fields["order"] else list(range(x.dim()))[::-1]
    return x.permute(order), f"x.permute({order})"


def _einops(x: Tensor, fields: Fields, _find: Find) -> Built:
    if rest := _SIZE.sub("", fields["sizes"]).strip(" ,"):
        raise ValueError(f"sizes must be written like h=2, w=4, not like {rest!r}.")
    sizes = {name: int(size) for name, size in _SIZE.findall(fields["sizes"])}
    given = f", **{sizes}" if sizes else ""
    result = einops.rearrange(x, fields["pattern"], **sizes)
    return result, f"einops.rearrange(x, {fields['pattern']!r}{given})"


def _matmul(x: Tensor, fields: Fields, find: Find) -> Built:
    other, code = _other(x, fields["with"], find) if fields["with"] != "itself" else (x, "x")
    if fields["as"] == "transposed" and other.dim() > 1:
        other, code = other.mT, f"{code}.mT"
    if x.dim() and other.dim() and x.shape[-1] != (inner := other.shape[-min(other.dim(), 2)]):
        raise ValueError(
            f"{list(x.shape)} @ {list(other.shape)} needs equal inner lengths, "
            f"but they are {x.shape[-1]} and {inner}."
        )
    batch = math.prod(torch.broadcast_shapes(x.shape[:-2], other.shape[:-2]))
    count = batch * math.prod(x.shape[-2:-1]) * (other.shape[-1] if other.dim() > 1 else 1)
    _require_small(count, count * math.prod(x.shape[-1:]))
    return x @ other, f"x @ {code}"


def _conv(x: Tensor, fields: Fields, find: Find) -> Built:
    stride, padding = _number(fields, "stride", 1), _number(fields, "padding", 0)
    options, groups = f"stride={stride}, padding={padding}", 1
    if (kernel := _KERNELS.get(fields["kernel"])) is not None:
        if x.dim() not in (3, 4):
            raise ValueError(
                f"This kernel needs channels × height × width, but the shape is {list(x.shape)}."
            )
        groups, options = x.shape[-3], f"{options}, groups={x.shape[-3]}"
        weight = x.new_tensor(kernel).expand(groups, 1, 3, 3)
        code = f"x.new_tensor({kernel}).expand({groups}, 1, 3, 3)"
    else:
        weight, code = _other(x, fields["kernel"], find)
    if (rank := weight.dim() - 2) not in (1, 2, 3):
        raise ValueError(f"A kernel needs 3 to 5 axes, but its shape is {list(weight.shape)}.")
    places = math.prod((n + 2 * padding) // stride + 1 for n in x.shape[-rank:])
    places *= math.prod(x.shape[: -rank - 1])
    _require_small(places * len(weight), places * weight.numel())
    result = getattr(functional, f"conv{rank}d")(x, weight, None, stride, padding, 1, groups)
    return result, f"torch.nn.functional.conv{rank}d(x, {code}, {options})"


def _other(x: Tensor, name: str, find: Find) -> Built:
    other, code = fetched(name, find(name))
    return (other, code) if other.dtype == x.dtype else (other.to(x), f"{code}.to(x)")


def _pool(x: Tensor, fields: Fields, _find: Find) -> Built:
    size = _number(fields, "size", 1)
    name = f"{fields['take']}_pool{1 if x.dim() < 3 else 2}d"
    return getattr(functional, name)(x, size), f"torch.nn.functional.{name}(x, {size})"


def _activation(x: Tensor, fields: Fields, _find: Find) -> Built:
    name = fields["function"]
    function = getattr(functional, name, None) or getattr(torch, name)
    return function(x, -1) if name == "softmax" else function(x), _ACTIVATIONS[name]


def _reduce(x: Tensor, fields: Fields, _find: Find) -> Built:
    name, axes = fields["take"], _numbers(fields, "axes")
    return getattr(torch, name)(x, axes), f"x.{name}({axes[0] if len(axes) == 1 else axes})"


PALETTE = {
    "slice": BlockTemplate(_slice, (BlockField("index", "0"),)),
    "permute": BlockTemplate(_permute, (BlockField("order", ""),)),
    "einops": BlockTemplate(
        _einops, (BlockField("pattern", "... a b -> ... b a"), BlockField("sizes", ""))
    ),
    "matmul": BlockTemplate(
        _matmul,
        (
            BlockField("with", "itself", ("itself",), True),
            BlockField("as", "transposed", ("transposed", "it is")),
        ),
    ),
    "conv": BlockTemplate(
        _conv,
        (
            BlockField("kernel", "blur", tuple(_KERNELS), True),
            BlockField("stride", "1"),
            BlockField("padding", "1"),
        ),
    ),
    "pool": BlockTemplate(
        _pool, (BlockField("take", "max", ("max", "avg")), BlockField("size", "2"))
    ),
    "activation": BlockTemplate(
        _activation, (BlockField("function", "relu", tuple(_ACTIVATIONS)),)
    ),
    "reduce": BlockTemplate(
        _reduce, (BlockField("take", "mean", _REDUCTIONS), BlockField("axes", "0"))
    ),
}


class BlockChain(NamedTuple):
    """Holds the outcome of running a chain of blocks: tensors, any error, and equivalent code."""

    tensors: list[Tensor]  # the start, and each block's result up to the first that fails
    error: str | None
    expressions: list[str]  # for each tensor, in terms of the one before, which is `x`

    def code(self, last: int) -> str:
        """Returns code whose last line is an expression for the tensor at this position."""
        start, *blocks = self.expressions[: last + 1]
        if not blocks:
            return start
        # In a function, so that the user's own `x` stays as it is.
        body = "".join(f"    x = {each}\n" for each in blocks)
        return f"def actiscope_chain(x):\n{body}    return x\n\nactiscope_chain({start})"


def run_chain(start: str, blocks: Sequence[tuple[str, Fields]], find: Find) -> BlockChain:
    tensors: list[Tensor] = []
    lines, error = [], None
    try:
        if len(blocks) > MOST_BLOCKS:
            raise ValueError(f"A chain may have up to {MOST_BLOCKS} blocks. Remove some.")
        x, code = fetched(start, find(start))
        tensors, lines = [x], [code]
        for kind, fields in blocks:
            x, code = build(x, kind, fields, find)
            tensors.append(x)
            lines.append(code)
    except Exception as raised:  # torch and einops have no common type for shape errors
        error = str(raised.args[0] if raised.args else raised).strip()
    return BlockChain(tensors, error, lines)
