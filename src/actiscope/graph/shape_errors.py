"""This module explains a call that raised: which axes clash, and what would fix it.

It checks the operands against the patterns in `shape_rules`. With no rule, nothing is marked.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch import nn

from actiscope.core.form import Shape
from actiscope.graph import operations, shape_rules
from actiscope.graph.flow import BUFFER, PARAMETER, Axis, Op, ShapeError
from actiscope.graph.shape_rules import Rule, ShapedCall

_MOST_TRIED = 6  # operands, and axes of each, for which a change of shape is tried


def explain(op: Op, module: nn.Module | None = None) -> ShapeError:
    """Returns what is wrong with a call's shapes. `module` is given for a module's call."""
    rule = _rule_for(op, module)
    shapes = [each.shape for each in op.operands]
    found = _check(rule, op, shapes) if rule else ShapeError()
    if rule is None or not (found.axes or found.wrong_rank):
        return _from_message(op)
    is_broadcast = rule is shape_rules.broadcasting
    changes = _changes(op, is_broadcast=is_broadcast, has_wrong_rank=bool(found.wrong_rank))
    for position, shape, change, surplus in changes:
        after = _check(rule, op, [*shapes[:position], shape, *shapes[position + 1 :]])
        if after.advice is not None and not (after.axes or after.wrong_rank):
            fit = f"{change} would make {list(shapes[position])} fit, as {list(shape)}."
            found = found._replace(advice=f"{found.advice} {fit}".strip())
            if surplus is not None and found.wrong_rank:
                found = found._replace(axes=((position, surplus),), wrong_rank=(position,))
            break
    return found


def _rule_for(op: Op, module: nn.Module | None) -> Rule | None:
    if module is not None:
        return functools.partial(shape_rules.of_module, module)
    if op.title in operations.EINOPS and "->" in op.detail:
        return shape_rules.einops_call
    is_pointwise = op.kind not in shape_rules.RULES and operations.is_pointwise(op.kind)
    return shape_rules.broadcasting if is_pointwise else shape_rules.RULES.get(op.kind)


def _check(rule: Rule, op: Op, shapes: Sequence[Shape]) -> ShapeError:
    """Applies a rule. The advice is None if the rule cannot read the arguments."""
    try:
        needs = list(rule(ShapedCall(op, shapes)))
        patterns = [each for each in needs if not isinstance(each, str) and each[0] is not None]
        wrong_rank = {e.position for e, pattern in patterns if e and e.rank != len(pattern)}
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return ShapeError()
    axes: set[Axis] = set()
    places: dict[str, list[Axis]] = defaultdict(list)
    # With a wrong number of axes, nobody can say which is which.
    for given, pattern in () if wrong_rank else patterns:
        assert given is not None
        for axis, (length, entry) in enumerate(zip(given.shape, pattern, strict=True)):
            if isinstance(entry, str):
                if length != 1 or not entry.startswith("~"):
                    places[entry.removeprefix("~")].append((given.position, axis))
            elif entry is not None and not (entry(length) if callable(entry) else entry == length):
                axes.add((given.position, axis))
    for group in places.values():
        axes.update(group if len({shapes[n][axis] for n, axis in group}) > 1 else ())
    advice = " ".join(each for each in needs if isinstance(each, str))
    return ShapeError(tuple(sorted(axes)), tuple(sorted(wrong_rank)), advice)


def _changes(
    op: Op, *, is_broadcast: bool, has_wrong_rank: bool
) -> Iterator[tuple[int, Shape, str, int | None]]:
    """Yields the usual repairs: an operand, its new shape, the code, and any axis that goes."""
    operands = [
        (position, each.shape)
        for position, each in enumerate(op.operands[:_MOST_TRIED])
        if each.role not in (PARAMETER, BUFFER) and len(each.shape) <= _MOST_TRIED
    ]
    if is_broadcast:
        # Nearly any change can be made to broadcast, and would then hide the mistake.
        rank = max(len(each.shape) for each in op.operands)
        for position, shape in operands if "loss" not in op.kind else ():
            if len(shape) == rank - 1:
                yield position, (*shape, 1), "unsqueeze(-1)", None
        return
    for position, shape in operands:
        for axis in (n for n in reversed(range(len(shape))) if shape[n] == 1):
            # Of two such axes side by side, either may be the extra one.
            surplus = None if shape[axis - 1 : axis] == (1,) else axis
            yield position, shape[:axis] + shape[axis + 1 :], f"squeeze({axis})", surplus
    for position, shape in operands:
        if len(shape) > 2:
            yield position, (shape[0], math.prod(shape[1:])), "flatten(1)", None
        for a, b in reversed(list(itertools.permutations(range(len(shape)), 2))):
            moved = list(shape)
            moved.insert(b, moved.pop(a))
            if abs(a - b) > 1 or a < b:
                name = "transpose" if b == a + 1 else "movedim"
                yield position, tuple(moved), f"{name}({a}, {b})", None
        for axis in range(len(shape) + 1) if has_wrong_rank else ():
            yield position, (*shape[:axis], 1, *shape[axis:]), f"unsqueeze({axis})", None


def _from_message(op: Op) -> ShapeError:
    """Explains the errors that many functions raise in the same words."""
    message = str(op.error)
    if op.operands and message.startswith("Dimension out of range"):
        rank = len(op.operands[0].shape)
        advice = f"The call names an axis that a {rank}-dimensional tensor does not have."
        return ShapeError((), (0,), advice)
    if "view size is not compatible" in message:
        return ShapeError(advice="The tensor is not contiguous. Use reshape in place of view.")
    return ShapeError()
