"""Where each element goes in an operation that only moves them."""

import torch
from torch import Tensor

from actiscope.graph import operations
from actiscope.graph.arguments import tensors_of
from actiscope.graph.flow import Op
from actiscope.graph.replay import again

FILLING = -1
_WRITES = ("setitem", "index_copy")


def moved_operands(op: Op) -> list[int]:
    """The others are indices, or only lend their shape. Empty if it is no such operation."""
    if op.kind not in operations.MOVES or not op.results or not op.operands:
        return []
    if op.kind in (operations.OVERWRITE, "broadcast_tensors"):
        return list(range(len(op.operands)))
    if op.kind == "copy":
        return [1][: len(op.operands) - 1]
    moved = op.arguments.slots_in(0) + (op.arguments.slots_in(-1) if op.kind in _WRITES else [])
    is_reinterpreted = op.kind == "view" and op.results[0].dtype != op.operands[0].dtype
    return [] if is_reinterpreted else moved


def stand_ins(op: Op, moved: dict[int, Tensor]) -> list[Tensor] | None:
    """All the operands, with these in place of the moved ones. None if an index was not kept."""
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
    """A number for each element of the moved operands, and the numbers in each result."""
    numbers, count = {}, 0
    for position in moved_operands(op):
        value = op.operands[position]
        numbers[position] = torch.arange(count, count + value.size).view(value.shape)
        count += value.size
    runs = []
    # What differs between the two runs came from an operand, whatever the filling is.
    for factor in (1, 2):
        given = {position: factor * (each.double() + 1) for position, each in numbers.items()}
        if not numbers or (operands := stand_ins(op, given)) is None:
            return None
        runs.append(tensors_of(again(op)(*operands)))
    return numbers, [
        torch.where(a < b, b - a - 1, FILLING).long() for a, b in zip(*runs, strict=True)
    ]
