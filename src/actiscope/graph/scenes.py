"""Which tensors are put side by side for each thing that can be looked at."""

from typing import NamedTuple

import numpy as np
import torch

from actiscope.core import axes
from actiscope.core.view import MOST_PANES
from actiscope.graph import moves
from actiscope.graph.blocks import Chain
from actiscope.graph.exhibits import Exhibit
from actiscope.graph.flow import INPUT, Flow, Op, Value
from actiscope.graph.influence import GRADIENT, Index, Influence
from actiscope.graph.replay import plainly
from actiscope.graph.terms import Terms

MOST_PLACES = 1 << 24  # elements
_LONGEST_TITLE = 22


class Followed(NamedTuple):
    value: Value
    at: Index
    influence: Influence
    terms: Terms | None

    @property
    def call(self) -> str:
        return f"({self.value.name!r}, {self.at})"


def of_value(value: Value, followed: Followed | None, *, grad: bool = False) -> Exhibit:
    title = value.name
    while len(title) > _LONGEST_TITLE and "." in title.removeprefix("…"):
        title = f"…{title.partition('.')[2]}"
    held, python = value.data, f"trace.tensor({value.name!r})"
    if grad:
        title, held, python = f"∇ {title}", value.grad, f"trace.tensor({value.name!r}, 'grad')"
    exhibit = Exhibit(title, held, value.dims, python, value)
    if followed is None or isinstance(held, str):
        return exhibit
    influence, lit = followed.influence, followed.influence.get(value.name)
    if value is followed.value:
        return exhibit._replace(marked=followed.at)
    if lit is not None and influence.by == GRADIENT and not grad:
        way = (
            "of the element by these"
            if value.name in influence.upstream
            else "of these by the element"
        )
        python = f"trace.influence{followed.call[:-1]}, by='gradient')[{value.name!r}]"
        exhibit = exhibit._replace(
            title=f"∂ {title}", held=torch.from_numpy(lit), python=python, note=f"derivative {way}"
        )
    return exhibit._replace(lit=np.broadcast_to(False, value.shape) if lit is None else lit)


def of_step(op: Op, followed: Followed | None, *, is_backward: bool) -> tuple[list[Exhibit], int]:
    """And which of them is the result. In backward the gradient comes in on the left."""
    operands = list(dict.fromkeys(op.operands))
    if is_backward:
        operands = [each for each in operands if not isinstance(each.grad, str)] or operands
    results = sorted(op.results, key=lambda each: not (followed and each is followed.value))
    if is_backward:
        results.sort(key=lambda each: isinstance(each.grad, str))
    results = results[: max(MOST_PANES - len(operands), 1)]
    operands.sort(
        key=lambda each: each.role in ("buffer", "constant") and len(operands) >= MOST_PANES
    )
    operands = operands[: MOST_PANES - len(results)]
    values = [*results, *operands] if is_backward else [*operands, *results]
    active = values.index(results[0]) if results else 0
    return [of_value(each, followed, grad=is_backward) for each in values], active


def can_place(op: Op) -> bool:
    sizes = [op.operands[each].size for each in moves.moved_operands(op)]
    return 0 < sum(sizes) <= MOST_PLACES and sum(each.size for each in op.results) <= MOST_PLACES


def of_places(op: Op) -> list[Exhibit] | None:
    with plainly():
        if (found := moves.places(op)) is None:
            return None
    numbers, results = found
    before = [(op.operands[position], each) for position, each in numbers.items()]
    after = list(zip(op.results, results, strict=True))[: max(MOST_PANES - len(before), 1)]
    limits = 0.0, max(sum(each.numel() for each in numbers.values()) - 1.0, 1.0)
    exhibits = []
    for value, places in [*before[: MOST_PANES - len(after)], *after]:
        note = "each element's number in the operands, not its value"
        note += f"; {moves.FILLING} is filling" if (places == moves.FILLING).any() else ""
        exhibits.append(of_value(value, None)._replace(held=places, note=note, limits=limits))
    return exhibits


def ends_of(flow: Flow, followed: Followed) -> tuple[list[Value], list[Value]]:
    """The inputs and the outputs that are lit."""
    influence = followed.influence
    inputs = [
        each for each in flow.sources if each.role == INPUT and each.name in influence.upstream
    ]
    return inputs, [each for each in flow.outputs if each.name in influence.downstream]


def of_reach(flow: Flow, followed: Followed) -> tuple[list[Exhibit], int]:
    inputs, outputs = ends_of(flow, followed)
    values = [*inputs[:2], followed.value, *outputs[:1]]
    return [of_value(each, followed) for each in values], values.index(followed.value)


def of_terms(terms: Terms, call: str) -> list[Exhibit]:
    """Each above its gradient."""
    parts = {
        "window": terms.window,
        "weights": terms.weights,
        "products": terms.products,
        "window_grad": terms.window_grad,
        "weights_grad": terms.weights_grad,
        "grad": None if terms.grad is None else np.array(terms.grad),
    }
    titles = {"window_grad": "∇ window", "weights_grad": "∇ weights", "grad": "∇ element"}
    return [
        Exhibit(
            titles.get(name, name),
            "It has no gradient." if array is None else torch.from_numpy(array),
            () if name == "grad" else terms.dims,
            f"torch.as_tensor(trace.terms{call}.{name})",
        )
        for name, array in parts.items()
    ]


def of_chain(start: Value, chain: Chain, kinds: list[str], shown: int) -> list[Exhibit]:
    """One block's operand and result."""
    exhibits, dims = [], start.dims
    for number, tensor in enumerate(chain.tensors):
        is_alike = kinds[number - 1] in ("activation", "conv", "pool") if number else True
        dims = dims if is_alike else axes.guess_by_shape(tensor.shape, batched=False)
        title = f"{number}. {kinds[number - 1]}" if number else of_value(start, None).title
        exhibits.append(Exhibit(title, tensor, dims, "x"))
    last = min(shown, len(exhibits) - 1)
    return exhibits[max(last - 1, 0) : last + 1]
