"""This module reruns a recorded operation on other tensors.

`Linearised` uses that to propagate a signal through the operation in either direction, and
`places` to find where elements move. This code runs alongside training, so it must not touch a
random generator or any other global state.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from actiscope.capture.attention import FusedCall, apply_masks, scale_for
from actiscope.core.scale import LEAST_MASK
from actiscope.graph import operations
from actiscope.graph.flow import Op, tensors_of

Signals = Sequence[Tensor | None]  # one for each operand, or for each result
Function = Callable[..., Any]  # called with an operation's operands

MASKED = -float(LEAST_MASK)


FILLING = -1
_WRITES = ("setitem", "index_copy")


@contextlib.contextmanager
def replay_mode() -> Iterator[None]:
    """Enables gradients and turns off inference mode, CPU autocast and a non-CPU default device."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu")
        if torch.get_default_device().type != "cpu"
        else contextlib.nullcontext(),
    ):
        yield


def rerun(op: Op, function: Function | None = None) -> Function:
    """Returns a function that reruns `op` on the operands that it is given.

    If `function` is given, it is called with the operation's arguments instead.
    """

    def call(*operands: Tensor) -> Any:
        writes = operations.writes_first_argument(op.title) or op.kind.endswith("norm")
        if writes or op.kind == "embedding":
            operands = tuple(each.clone() for each in operands)
        args, kwargs = op.arguments.filled(operands)
        result = (function or op.function)(*args, **kwargs)
        return args[0] if result is None else result

    return call


class Linearised(NamedTuple):
    """Linearises a function at `operands`, with respect to those at the positions in `followed`."""

    function: Function
    operands: Sequence[Tensor]
    followed: Sequence[int]

    def back(self, signals: Signals) -> Signals:
        """Propagates signals from the results to the operands: a vector-Jacobian product."""
        inputs, results = self._run(self.followed)
        pairs = [
            (result, signal.to(result.dtype))
            for result, signal in zip(results, signals, strict=False)
            if signal is not None and result.requires_grad
        ]
        found = dict(zip(self.followed, _gradients(pairs, inputs), strict=True))
        return [found.get(position) for position in range(len(self.operands))]

    def forth(self, signals: Signals) -> Signals:
        """Propagates signals from the operands to the results: a Jacobian-vector product.

        It differentiates `back`, which is linear, because forward-mode autograd has global state.
        """
        moved = {n: signal for n in self.followed if (signal := signals[n]) is not None}
        inputs, results = self._run(list(moved))
        probes = [
            torch.zeros_like(
                each, dtype=None if each.requires_grad else torch.float32
            ).requires_grad_()
            for each in results
        ]
        pairs = [pair for pair in zip(results, probes, strict=True) if pair[0].requires_grad]
        backs = _gradients(pairs, inputs, create_graph=True)
        pairs = [
            (back, signal.to(back.dtype))
            for back, signal in zip(backs, moved.values(), strict=True)
            if back is not None and back.requires_grad
        ]
        return _gradients(pairs, probes)

    def _run(self, followed: Sequence[int]) -> tuple[list[Tensor], list[Tensor]]:
        operands = [
            each.detach().requires_grad_(n in followed) for n, each in enumerate(self.operands)
        ]
        return [operands[n] for n in followed], tensors_of(self.function(*operands))


def _gradients(
    pairs: list[tuple[Tensor, Tensor]], inputs: list[Tensor], *, create_graph: bool = False
) -> Signals:
    if not pairs or not inputs:
        return [None] * len(inputs)
    outputs, seeds = zip(*pairs, strict=True)
    found = torch.autograd.grad(
        outputs, inputs, seeds, allow_unused=True, create_graph=create_graph
    )
    return [each.to_dense() if each is not None and each.is_sparse else each for each in found]


class Attention(NamedTuple):
    """Holds the arguments of scaled_dot_product_attention, with a key and value for every head."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor  # -inf where a key is masked
    scale: float


def attention_of(*args: Any, **kwargs: Any) -> Attention:
    call = FusedCall(*args, **kwargs)
    query, key, value = call.query, call.key, call.value
    if call.enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    bias = query.new_zeros(query.shape[-2], key.shape[-2])
    if (mask := call.attn_mask) is not None:
        bias = bias + torch.zeros_like(mask)  # broadcast to the mask's shape and dtype
    apply_masks(bias, call.masks, is_causal=call.is_causal)
    return Attention(query, key, value, bias, scale_for(query, call.scale))


def moved_operands(op: Op) -> list[int]:
    """Returns the positions of the operands whose elements the operation only moves.

    The other operands are indices or supply a shape. The list is empty for other operations.
    """
    if op.kind not in operations.MOVES or not op.results or not op.operands:
        return []
    if op.kind in (operations.OVERWRITE, "broadcast_tensors"):
        return list(range(len(op.operands)))
    if op.kind == "copy":
        return [1][: len(op.operands) - 1]
    moved = op.arguments.slots_in(0) + (op.arguments.slots_in(-1) if op.kind in _WRITES else [])
    is_reinterpreted = op.kind == "view" and op.results[0].dtype != op.operands[0].dtype
    return [] if is_reinterpreted else moved


def replay_operands(op: Op, moved: dict[int, Tensor]) -> list[Tensor] | None:
    """Returns operands for a replay, taken from `moved` where it has them.

    Returns None if another operand is needed, such as an index, and its values were not saved.
    """
    operands = []
    for position, value in enumerate(op.operands):
        if position in moved:
            operands.append(moved[position])
        elif op.kind.endswith("_as") or op.kind == "copy" or not value.size:
            like = next(iter(moved.values()))
            operands.append(
                like.new_zeros(()).expand(value.shape)
                if value.size
                else torch.zeros(value.shape, dtype=value.dtype)
            )
        elif (tensor := value.tensor) is not None:
            operands.append(tensor)
        else:
            return None
    return operands


def places(op: Op) -> tuple[dict[int, Tensor], list[Tensor]] | None:
    """Numbers the moved operands' elements, and returns the numbers before and after the move.

    An element that came from no operand is FILLING. Returns None if the replay is not possible.
    """
    numbers, count = {}, 0
    for position in moved_operands(op):
        value = op.operands[position]
        numbers[position] = torch.arange(count, count + value.size).view(value.shape)
        count += value.size
    runs = []
    # What differs between the two runs came from an operand, whatever the fill value is.
    for factor in (1, 2):
        given = {position: factor * (each.double() + 1) for position, each in numbers.items()}
        if not numbers or (operands := replay_operands(op, given)) is None:
            return None
        runs.append(tensors_of(rerun(op)(*operands)))
    return numbers, [
        torch.where(a < b, b - a - 1, FILLING).long() for a, b in zip(*runs, strict=True)
    ]
