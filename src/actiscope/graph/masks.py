"""The elements that a mask holds at zero, whatever the inputs and weights are.

Nothing passes through a product with one of those. That is what makes eager attention causal.
"""

import functools

import torch
from torch import Tensor

from actiscope.graph import moves, operations
from actiscope.graph.arguments import tensors_of
from actiscope.graph.flow import BUFFER, CONSTANT, INPUT, Flow, Op, Value
from actiscope.graph.replay import MASKED, again

PRODUCTS = ("mul", "multiply")
_KEEP_ZEROS = operations.CASTS | operations.DROPOUTS | {"div", "neg"}


class Masks:
    def __init__(self, flow: Flow) -> None:
        self.fixed = {each for each in flow.sources if _is_fixed(each)}
        self.unknown: set[Op] = set()  # softmaxes whose masks were not kept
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
        if value in self.fixed and (tensor := value.tensor) is not None:
            # Nothing but zeros is more likely a blank input, or a first state.
            return zeros if (zeros := tensor == 0).any() and not zeros.all() else None
        return self._zeros.get(value)

    def made_zero(self, value: Value) -> Tensor | None:
        """Of a tensor that otherwise depends on the data."""
        return self._zeros.get(value)

    def ones(self, value: Value, dtype: torch.dtype) -> Tensor:
        """With zeros where it is masked."""
        zeros = self.zeros(value)
        return torch.ones(value.shape, dtype=dtype) if zeros is None else (~zeros).to(dtype)

    def condition(self, op: Op) -> tuple[Tensor, object, object] | None:
        """Of a `where` or `masked_fill` that does not depend on the data; and the two choices."""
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
        moved = moves.moved_operands(op)
        if op.kind in ("tril", "triu") or any(op.operands[n] in self._zeros for n in moved):
            given = {n: self.ones(op.operands[n], torch.float32) for n in moved}
            if given and (operands := moves.stand_ins(op, given)) is not None:
                return [each == 0 for each in tensors_of(again(op)(*operands))]
        return []


def hidden_scores(op: Op, scores: Tensor | None) -> Tensor | None:
    """Those of a softmax that are too far below the rest of their row to count."""
    if scores is None or (axis := op.argument(1, "dim")) is None:
        return None
    scores = scores.float()
    return (scores <= MASKED) & (scores - scores.amax(axis, keepdim=True) <= MASKED / 2)


def _is_fixed(source: Value) -> bool:
    return source.role in (BUFFER, CONSTANT) or (source.role == INPUT and _is_mask(source))


def _is_mask(source: Value) -> bool:
    if source.dtype == torch.bool or "mask" not in source.name:
        return source.dtype == torch.bool
    values = source.tensor  # a masked image, or masked ids, are data
    return values is None or bool(
        not values.is_complex()
        and ((values == 0) | (values == 1) | (values.float() <= MASKED)).all()
    )
