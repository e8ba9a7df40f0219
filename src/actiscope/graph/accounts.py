"""What the page is told of a step, of a followed element and of an error."""

import math
import traceback
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.graph.callers import line_of_error
from actiscope.graph.clashes import clashing_axes
from actiscope.graph.flow import Flow, Line, Op, Value
from actiscope.graph.outline import Outline, described
from actiscope.graph.scenes import Followed, ends_of

_MOST_OPERANDS, _LONGEST_ERROR = 6, 2000


def of_item(item: Op | Value) -> dict[str, Any]:
    """Part of a Step of js/src/graph/protocol.ts."""
    if isinstance(item, Value):
        return {
            "name": item.name,
            "title": "",
            "operands": [],
            "results": [_operand(item, [])],
            "more": 0,
        }
    clashes = clashing_axes(item) if item.error else []
    operands = [
        _operand(value, [axis for operand, axis in clashes if operand == position])
        for position, value in enumerate(item.operands)
    ]
    shown = (
        sorted(operands, key=lambda each: not each["clashes"])
        if len(operands) > _MOST_OPERANDS
        else operands
    )
    return {
        "name": item.name,
        "title": item.title,
        "detail": item.detail,
        "line": item.line and _line(item.line),
        "operands": shown[:_MOST_OPERANDS],
        "results": [_operand(each, []) for each in item.results[:_MOST_OPERANDS]],
        "more": sum(max(len(each) - _MOST_OPERANDS, 0) for each in (operands, item.results)),
        "error": item.error and error_text(item.error),
    }


def of_error(error: Exception) -> dict[str, Any]:
    line = line_of_error(error)
    return {"text": error_text(error), "line": line and _line(line)}


def error_text(error: Exception) -> str:
    return "".join(traceback.format_exception_only(error)).strip()[:_LONGEST_ERROR]


def of_followed(flow: Flow, outline: Outline, followed: Followed) -> dict[str, Any]:
    """A Following of js/src/graph/protocol.ts."""
    influence, terms = followed.influence, followed.terms
    lit = [
        (outline.position_of(value), "up" if value.name in influence.upstream else "down")
        for value in flow.values()
        if value.name in influence and value is not followed.value
    ]
    ends = [
        [extent(each.name, influence[each.name]) for each in side[:3]]
        for side in ends_of(flow, followed)
    ]
    total = None
    if terms is not None:
        products = float(terms.products.sum())
        bias = f", and with the bias {terms.bias:.5g} to {products + terms.bias:.5g}" * bool(
            terms.bias
        )
        total = f"{terms.products.size:,} products add up to {products:.5g}{bias}. "
        total += f"The element is {terms.value:.5g}."
    return {
        "element": f"{followed.value.name}{list(followed.at)}",
        "item": outline.position_of(followed.value),
        "by": influence.by,
        "notes": influence.notes,
        "lit": lit,
        "inputs": ends[0],
        "outputs": ends[1],
        "sum": total,
    }


def extent(name: str, lit: NDArray[Any]) -> str:
    """The least slice that holds all that is lit."""
    spans, lengths = [], []
    for axis, length in enumerate(lit.shape):
        at = np.flatnonzero(lit.any(tuple(other for other in range(lit.ndim) if other != axis)))
        lengths.append(at[-1] + 1 - at[0])
        spans.append(
            str(at[0])
            if len(at) == 1
            else ":"
            if lengths[-1] == length
            else f"{at[0]}:{at[-1] + 1}"
        )
    count, room = np.count_nonzero(lit), math.prod(lengths)
    sliced = f"{name}[{', '.join(spans)}]" if spans else name
    return sliced if count == room else f"{count:,} of the {room:,} in {sliced}"


def _operand(value: Value, clashes: list[int]) -> dict[str, Any]:
    return described(value) | {"name": value.name, "clashes": clashes}


def _line(line: Line) -> dict[str, Any]:
    file = PurePath(line.file)
    is_cell = file.parent.name.startswith("ipykernel_")
    return {"file": "cell" if is_cell else file.name, "number": line.number, "text": line.text}
