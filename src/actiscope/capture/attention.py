"""This module recomputes attention weights, which fused attention kernels do not return.

`fused_inputs` reads the arguments of a scaled_dot_product_attention call, and `multihead_inputs`
those of an nn.MultiheadAttention. Both give `AttentionInputs`, from which the weights are computed.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from actiscope.capture.compiler_internals import is_compiled
from actiscope.capture.function_observer import FUSED_ATTENTION, FunctionCall
from actiscope.capture.tensors import readable
from actiscope.capture.torch_internals import parameters_of

_MULTIHEAD = inspect.signature(nn.MultiheadAttention.forward)
_NOT_PLAIN = "This layer's query, key or mask is not a plain tensor."
_CUSTOM_FORWARD = (
    "Attention is not recomputed for an nn.MultiheadAttention with a forward of its own."
)

_SILENCE = (
    "This layer called neither scaled_dot_product_attention nor a softmax over its last axis."
)


class FusedCall(NamedTuple):
    """Binds the arguments of a scaled_dot_product_attention call to their names."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    @property
    def masks(self) -> list[Tensor]:
        return [] if self.attn_mask is None else [self.attn_mask]


def spaced(length: int, most: int) -> slice:
    """Return a slice of at most `most` evenly spaced positions, which include the last."""
    step = max(math.ceil(length / most), 1)
    return slice((length - 1) % step, None, step)


def scale_for(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1]) if scale is None else scale


def apply_masks(scores: Tensor, masks: Iterable[Tensor], *, is_causal: bool) -> None:
    """Apply attention masks to `scores` in place. A masked key's score becomes -Inf."""
    for mask in masks:
        scores.masked_fill_(~mask, -math.inf) if mask.dtype == torch.bool else scores.add_(mask)
    if is_causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu_(1)
        scores.masked_fill_(later, -math.inf)


class AttentionInputs(NamedTuple):
    """Holds the queries, keys and masks from which attention weights are recomputed.

    The fields mean what they do in scaled_dot_product_attention.
    """

    query: Tensor
    key: Tensor
    masks: tuple[Tensor, ...]
    is_causal: bool
    scale: float | None
    has_dropout: bool

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the weights. Each key head may serve a group of query heads."""
        query, key = self.query.shape, self.key.shape
        heads = (
            (max(query[-3:-2] or (1,), key[-3:-2] or (1,))) if max(len(query), len(key)) > 2 else ()
        )
        return (*torch.broadcast_shapes(query[:-3], key[:-3]), *heads, query[-2], key[-2])

    def weights(self, sample: int | None = None, heads: slice = slice(None)) -> Tensor:
        """Compute all the weights or, if they have four axes, some heads of one sample."""
        shape, precision = self.shape, torch.promote_types(self.query.dtype, torch.float32)
        part = (...,) if sample is None else (slice(sample, sample + 1), heads)
        query, key = self.query.expand(*shape[:-1], -1)[part], self.key
        if key.dim() > 2 and 1 < key.shape[-3] < shape[-3]:
            if sample is not None and key.dim() == 4 and len(key) > 1:
                key = key[sample : sample + 1]
            key = key.repeat_interleave(shape[-3] // key.shape[-3], dim=-3)
        key = key.expand(*shape[:-2], -1, -1)[part]
        scores = query.to(precision) @ key.to(precision).mT
        scores *= scale_for(query, self.scale)
        masks = (each.expand(shape)[part] for each in self.masks)
        apply_masks(scores, masks, is_causal=self.is_causal)
        # For a query with every key masked, the fused kernels give zeros, but softmax gives NaN.
        is_fully_masked = scores.amax(-1, keepdim=True) == -math.inf
        return scores.softmax(-1).masked_fill_(is_fully_masked, 0)


def fused_inputs(*args: Any, **kwargs: Any) -> AttentionInputs | str:
    """Return the inputs of a scaled_dot_product_attention call, or why they cannot be read."""
    call = FusedCall(*args, **kwargs)
    if (plain := _plain([call.query, call.key, *call.masks])) is None:
        return _NOT_PLAIN
    query, key, *masks = plain
    return AttentionInputs(query, key, tuple(masks), call.is_causal, call.scale, call.dropout_p > 0)


def multihead_inputs(
    module: Any, args: tuple[object, ...], kwargs: Mapping[str, object], most: int | None = None
) -> AttentionInputs | str:
    """Recompute the queries and keys of an nn.MultiheadAttention call, or return why not.

    With `most`, only that many samples are taken, evenly spaced.
    Observing the call with a function mode would take it off its fast path and change its result.
    """
    try:
        return _multihead_scores(module, _MULTIHEAD.bind(module, *args, **kwargs).arguments, most)
    except (RuntimeError, TypeError, ValueError) as error:  # the forward will raise this too
        return f"Attention could not be recomputed: {str(error)[:200]}"


def _multihead_scores(
    module: Any, given: Mapping[str, Any], most: int | None
) -> AttentionInputs | str:
    parameters = parameters_of(module)
    if module.bias_k is not None or module.add_zero_attn or "in_proj_weight" not in parameters:
        return "This layer has added keys or parametrized weights, which are not recomputed."
    weights = [parameters["q_proj_weight"], parameters["k_proj_weight"]]
    if parameters["in_proj_weight"] is not None:
        weights = parameters["in_proj_weight"].detach().chunk(3)[:2]
    biases = (
        [None] * 2
        if parameters["in_proj_bias"] is None
        else parameters["in_proj_bias"].detach().chunk(3)
    )
    if (inputs := _plain([given["query"], given["key"], *weights])) is None:
        return _NOT_PLAIN
    heads, samples = [], slice(None)
    for x, weight, bias in zip(inputs, inputs[2:], biases, strict=False):
        batch = x[None] if x.dim() == 2 else x if module.batch_first else x.transpose(0, 1)
        samples = samples if most is None else spaced(len(batch), most)
        projected = functional.linear(batch[samples].to(weight.dtype), weight, bias)
        heads.append(projected.unflatten(-1, (module.num_heads, -1)).transpose(1, 2))
    masks = []
    if (mask := given.get("attn_mask")) is not None:
        by_head = mask.dim() == 3
        masks.append(mask.unflatten(0, (-1, module.num_heads))[samples] if by_head else mask)
    if (padding := given.get("key_padding_mask")) is not None:
        masks.append(torch.atleast_2d(padding)[samples, None, None, :])
    # In nn.MultiheadAttention's masks, True means "may not attend".
    allowed = tuple(~each if each.dtype == torch.bool else each.detach() for each in masks)
    return AttentionInputs(
        heads[0], heads[1], allowed, False, None, module.training and module.dropout > 0
    )


def _plain(tensors: list[Tensor]) -> list[Tensor] | None:
    """Return the tensors in readable form, or None if any is a subclass, nested or unreadable."""
    if any(type(each) not in (Tensor, nn.Parameter) or each.is_nested for each in tensors):
        return None
    found = [each.tensor for each in map(readable, tensors) if not isinstance(each, str)]
    return found if len(found) == len(tensors) else None


class FirstAttention:
    """Waits for the first scaled_dot_product_attention or attention softmax in a module's call.

    `deliver` receives the `AttentionInputs`, the softmax's output, or why there is neither.
    """

    def __init__(self, deliver: Callable[[AttentionInputs | Tensor | str], None]) -> None:
        self._deliver, self._is_waiting = deliver, True

    def observe(self, call: FunctionCall) -> None:
        if self._is_waiting and (call.kind == FUSED_ATTENTION or call.is_softmax_of_rows):
            self._is_waiting = False
            is_fused = call.kind == FUSED_ATTENTION
            self._deliver(fused_inputs(*call.args, **call.kwargs) if is_fused else call.result)

    def end(self) -> None:
        if self._is_waiting:
            self._deliver(_SILENCE)


def why_unobservable(module: nn.Module) -> str | None:
    """Return why attention cannot be observed inside a module, or None if it can.

    A function mode would take nn.MultiheadAttention off its fast path, or cause a recompilation.
    """
    for name, part in module.named_modules():
        if isinstance(part, nn.MultiheadAttention):
            return (
                f"Choose the nn.MultiheadAttention in this layer, {name!r}."
                if name
                else _CUSTOM_FORWARD
            )
        if isinstance(part, torch.jit.ScriptModule) or is_compiled(part):
            return "Part of this layer is compiled or scripted, where attention is not recomputed."
    return None
