"""This module names torch's functions, and groups them by what they do."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch


def words(names: str) -> frozenset[str]:
    return frozenset(names.split())


OVERWRITE = "overwritten"  # not torch's: a tensor after a write through another view

# Each element of the result is one element of an operand, or a fill value.
MOVES = words(
    f"""view reshape view_as reshape_as unsafe_view flatten unflatten ravel squeeze unsqueeze
    permute transpose t T mT swapaxes swapdims movedim moveaxis getitem setitem slice select narrow
    expand expand_as broadcast_to broadcast_tensors repeat repeat_interleave tile cat concat
    concatenate stack hstack vstack split split_with_sizes tensor_split chunk unbind flip fliplr
    flipud roll rot90 pad constant_pad_nd unfold pixel_shuffle pixel_unshuffle channel_shuffle
    gather index index_select take take_along_dim diagonal tril triu masked_select copy
    index_copy rearrange pack_padded_sequence pad_packed_sequence {OVERWRITE}"""
)
# The result has the same values as the first operand, apart from rounding.
CASTS = words(
    """to to_copy type type_as float double half bfloat16 long int bool byte short cpu cuda
    contiguous clone detach data alias lift_fresh as_tensor asarray tensor pin_memory"""
)
DROPOUTS = words("dropout dropout1d dropout2d dropout3d feature_dropout")
CONVOLUTIONS = words("conv1d conv2d conv3d")
TRANSPOSED = words("conv_transpose1d conv_transpose2d conv_transpose3d")
MATMULS, BIASED_MATMULS = words("matmul mm bmm mv dot"), words("addmm baddbmm addmv")
POOLS = frozenset(
    f"{adaptive}{kind}_pool{rank}d{indices}"
    for adaptive in ("", "adaptive_")
    for kind, indices in (("avg", ""), ("max", ""), ("max", "_with_indices"))
    for rank in (1, 2, 3)
)
RECURRENT = words("lstm gru rnn_tanh rnn_relu")
SOFTMAXES = words("softmax safe_softmax log_softmax")
EINOPS = words("rearrange repeat reduce")
ATTENTION = "scaled_dot_product_attention"
# These hand a tensor's values to Python, which may then branch on them.
READS = words("item tolist numpy array __bool__ __int__ __float__ __index__ equal allclose")

# Argument names for labels, since torch's own layers pass these arguments by position.
_OF_CONVOLUTION = ("input", "weight", "bias", "stride", "padding")
SIGNATURES = {
    **dict.fromkeys(CONVOLUTIONS, (*_OF_CONVOLUTION, "dilation", "groups")),
    **dict.fromkeys(TRANSPOSED, (*_OF_CONVOLUTION, "output_padding", "groups", "dilation")),
}

# Tensor methods that end in an underscore, and write nothing.
_NOT_WRITING = words("requires_grad_ share_memory_ detach_ rename_")
_OPERATORS = {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "array": "array"}
_OPERATORS |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")} | {"invert": "bitwise_not"}
_IN_PLACE = re.compile(r"i(add|sub|mul|truediv|div|floordiv|mod|pow|and|or|xor|lshift|rshift)")
_ALSO_POINTWISE = words(
    """rsub rdiv rtruediv rpow multiply divide subtract negative absolute clip floor_divide where
    masked_fill relu6 leaky_relu elu selu celu mish hardswish hardsigmoid hardtanh hardshrink
    softplus softsign softshrink tanhshrink logsigmoid log_sigmoid threshold rrelu isfinite isclose
    alpha_dropout native_dropout bernoulli special_expit real imag angle complex polar"""
)
_RANDOM = re.compile(r"rand|dropout|gumbel|fractional|lowrank|lobpcg|rrelu")
_SHAPE_ONLY = re.compile(r".*_like|new_(zeros|ones|empty|full).*|zero|normal|uniform|fill")


def title_of(function: Callable[..., Any]) -> str:
    """Returns a function's name in the graph, such as "add_" for `Tensor.__iadd__`."""
    name: str = getattr(function, "__name__", "call")
    if name == "__get__":
        attribute = function.__self__  # type: ignore[attr-defined]
        return str(getattr(attribute, "fget", attribute).__name__)
    return _title(name)


@functools.cache
def _title(name: str) -> str:
    name = name.partition(".")[0]  # an overload
    if name in READS or not name.endswith("__"):
        return name if name in READS else name.lstrip("_")
    name = name.strip("_")
    if in_place := _IN_PLACE.fullmatch(name):
        return _OPERATORS.get(in_place[1], in_place[1]) + "_"
    return _OPERATORS.get(name, name)


def pool_rank(kind: str) -> int:
    """Returns how many axes one of `POOLS` pools over."""
    return int(kind.partition("pool")[2][0])


def per_axis(given: int | Sequence[int], rank: int) -> list[int]:
    """Expands an argument such as `stride`, which may be one number for all `rank` axes."""
    values = list(given) if isinstance(given, Sequence) else [given]
    return values * rank if len(values) == 1 else values


def writes_first_argument(title: str) -> bool:
    return title == "setitem" or (title[-1] == "_" and title not in _NOT_WRITING | READS)


def is_shape_only(kind: str) -> bool:
    """Returns whether the operation reads only the shape of its first operand, not its values."""
    return _SHAPE_ONLY.fullmatch(kind) is not None


@functools.cache
def is_pointwise(kind: str) -> bool:
    return kind in _ALSO_POINTWISE | DROPOUTS or _has_tag(kind, torch.Tag.pointwise)


@functools.cache
def is_random(kind: str) -> bool:
    return _RANDOM.search(kind) is not None or _has_tag(kind, torch.Tag.nondeterministic_seeded)


def _has_tag(kind: str, tag: torch.Tag) -> bool:
    packets = (getattr(torch.ops.aten, name, None) for name in (kind, f"{kind}_", f"_{kind}"))
    return any(
        tag in getattr(packet, overload).tags
        for packet in packets
        if hasattr(packet, "overloads")
        for overload in packet.overloads()  # type: ignore[union-attr]
    )
