"""This module decides what the trace widget shows, and handles the user's commands.

`TraceNavigator` holds the state. The `_shown_*` functions choose the tensors to show side by
side, and the `_describe_*` functions write what the front end says beside them.
"""

import contextlib
import math
import traceback
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actiscope.core import actions, form
from actiscope.core.actions import GraphCommand
from actiscope.core.code import OWNER, with_imports, with_owner
from actiscope.core.graph_messages import (
    ChainResult,
    CodeLine,
    GraphParts,
    InfluenceSummary,
    MemoryProfile,
    StepNode,
    StepTensor,
    TraceMode,
    TraceStep,
    TraceSummary,
)
from actiscope.core.source import Scene
from actiscope.core.view import MOST_PANES, Pane
from actiscope.graph import block_builder, replay
from actiscope.graph.block_builder import BlockChain
from actiscope.graph.flow import INPUT, Flow, Op, SourceLine, Value
from actiscope.graph.influence import GRADIENT, STRUCTURE, Index, Influence, follow
from actiscope.graph.memory import Memory
from actiscope.graph.naming import line_of_error
from actiscope.graph.outline import Outline, described
from actiscope.graph.replay import replay_mode
from actiscope.graph.terms import Terms, terms_of
from actiscope.graph.trace_source import ShownTensor, TraceSource

MOST_PLACES = 1 << 24  # elements
_LONGEST_TITLE = 22


_MOST_OPERANDS, _LONGEST_ERROR = 6, 2000

_KEYS = {"ArrowLeft": -1, "ArrowRight": 1}


class FollowedElement(NamedTuple):
    """Holds the element that the user is following, its influence, and any terms of its sum."""

    value: Value
    at: Index
    influence: Influence
    terms: Terms | None

    @property
    def call(self) -> str:
        return f"({self.value.name!r}, {self.at})"


def _shown_value(
    value: Value, followed: FollowedElement | None, *, grad: bool = False
) -> ShownTensor:
    """Returns a value or its gradient to show, highlighting the followed element's influence."""
    title = value.name
    while len(title) > _LONGEST_TITLE and "." in title.removeprefix("…"):
        title = f"…{title.partition('.')[2]}"
    held, python = value.data, f"{OWNER}.tensor({value.name!r})"
    if grad:
        title, held, python = f"∇ {title}", value.grad, f"{OWNER}.tensor({value.name!r}, 'grad')"
    shown = ShownTensor(title, held, value.dims, python, value)
    if followed is None or isinstance(held, str):
        return shown
    influence, highlight = followed.influence, followed.influence.get(value.name)
    if value is followed.value:
        return shown._replace(marked=followed.at)
    if highlight is not None and influence.by == GRADIENT and not grad:
        way = "the chosen element with respect to these values"
        if value.name not in influence.upstream:
            way = "these values with respect to the chosen element"
        python = f"{OWNER}.influence{followed.call[:-1]}, by='gradient')[{value.name!r}]"
        python = f"torch.as_tensor({python})"
        shown = shown._replace(
            title=f"∂ {title}",
            held=torch.from_numpy(highlight),
            python=python,
            note=f"derivative of {way}",
        )
    return shown._replace(
        highlight=np.broadcast_to(False, value.shape) if highlight is None else highlight
    )


def _shown_for_step(
    op: Op, followed: FollowedElement | None, *, is_backward: bool
) -> tuple[list[ShownTensor], int]:
    """Returns the tensors to show for an operation, and the position of its result among them.

    In the backward pass they are gradients, and the result's comes first.
    """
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
    return [_shown_value(each, followed, grad=is_backward) for each in values], active


def _only_moves_elements(op: Op) -> bool:
    """Returns whether the operation only moves elements, and few enough to number them all."""
    sizes = [op.operands[each].size for each in replay.moved_operands(op)]
    return 0 < sum(sizes) <= MOST_PLACES and sum(each.size for each in op.results) <= MOST_PLACES


def _shown_places(op: Op) -> list[ShownTensor] | None:
    """Returns operands and results with each element's number, to show where elements move."""
    with replay_mode():
        if (found := replay.places(op)) is None:
            return None
    numbers, results = found
    before = [(op.operands[position], each) for position, each in numbers.items()]
    after = list(zip(op.results, results, strict=True))[: max(MOST_PANES - len(before), 1)]
    limits = 0.0, max(sum(each.numel() for each in numbers.values()) - 1.0, 1.0)
    tensors = []
    for value, places in [*before[: MOST_PANES - len(after)], *after]:
        note = "each element shows its position in the operands, not its value"
        note += f"; {replay.FILLING} is a fill value" if (places == replay.FILLING).any() else ""
        tensors.append(_shown_value(value, None)._replace(held=places, note=note, limits=limits))
    return tensors


def _ends_of(flow: Flow, followed: FollowedElement) -> tuple[list[Value], list[Value]]:
    """Returns the inputs that the followed element depends on, and the outputs that it affects."""
    influence = followed.influence
    inputs = [
        each for each in flow.sources if each.role == INPUT and each.name in influence.upstream
    ]
    return inputs, [each for each in flow.outputs if each.name in influence.downstream]


def _shown_ends(flow: Flow, followed: FollowedElement) -> tuple[list[ShownTensor], int]:
    """Returns the followed tensor between its inputs and output, and its position in the list."""
    inputs, outputs = _ends_of(flow, followed)
    values = [*inputs[:2], followed.value, *outputs[:1]]
    return [_shown_value(each, followed) for each in values], values.index(followed.value)


def _shown_terms(terms: Terms, call: str) -> list[ShownTensor]:
    """Returns the window, weights and products of a sum, then the gradients shown below them."""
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
        ShownTensor(
            titles.get(name, name),
            "It has no gradient." if array is None else torch.from_numpy(array),
            () if name == "grad" else terms.dims,
            f"torch.as_tensor({OWNER}.terms{call}.{name})",
        )
        for name, array in parts.items()
    ]


def _shown_chain(
    start: Value, chain: BlockChain, kinds: list[str], shown: int
) -> list[ShownTensor]:
    """Returns the input and the result of block number `shown` in a chain."""
    tensors, dims = [], start.dims
    for number, tensor in enumerate(chain.tensors):
        is_alike = kinds[number - 1] in ("activation", "conv", "pool") if number else True
        dims = dims if is_alike else form.guess_by_shape(tensor.shape, batched=False)
        title = f"{number}. {kinds[number - 1]}" if number else _shown_value(start, None).title
        tensors.append(ShownTensor(title, tensor, dims, chain.code(number)))
    last = min(max(shown, 0), len(tensors) - 1)
    return tensors[max(last - 1, 0) : last + 1]


def _describe_item(item: Op | Value) -> StepNode:
    if isinstance(item, Value):
        return StepNode(item.name, operands=[], results=[_operand(item, [])])
    clashes, wrong_rank, advice = item.shape_error
    operands = [
        _operand(value, [axis for n, axis in clashes if n == position], position in wrong_rank)
        for position, value in enumerate(item.operands)
    ]
    shown = operands
    if len(operands) > _MOST_OPERANDS:
        shown = sorted(operands, key=lambda each: not (each.clashes or each.has_wrong_rank))
    return StepNode(
        name=item.name,
        title=item.title,
        detail=item.detail,
        line=_line(item.line),
        operands=shown[:_MOST_OPERANDS],
        results=[_operand(each, []) for each in item.results[:_MOST_OPERANDS]],
        omitted=sum(max(len(each) - _MOST_OPERANDS, 0) for each in (operands, item.results)),
        error=_error_text(item.error),
        advice=advice or None,
    )


def _error_text(error: Exception | None) -> str | None:
    if error is None:
        return None
    return "".join(traceback.format_exception_only(error)).strip()[:_LONGEST_ERROR]


def _describe_followed(flow: Flow, outline: Outline, followed: FollowedElement) -> InfluenceSummary:
    influence, terms = followed.influence, followed.terms
    reached: list[tuple[int, Literal["up", "down"]]] = [
        (outline.position_of(value), "up" if value.name in influence.upstream else "down")
        for value in flow.values()
        if value.name in influence and value is not followed.value
    ]
    ends = [
        [_extent(each.name, influence[each.name]) for each in side[:3]]
        for side in _ends_of(flow, followed)
    ]
    total = None
    if terms is not None:
        products = float(terms.products.sum())
        total = f"{terms.products.size:,} products add up to {products:.5g}"
        if terms.bias:
            total += f", and with the bias {terms.bias:.5g} to {products + terms.bias:.5g}"
        total += f". The element is {terms.value:.5g}."
    return InfluenceSummary(
        element=f"{followed.value.name}{list(followed.at)}",
        item=outline.position_of(followed.value),
        by="gradient" if influence.by == GRADIENT else "structure",
        notes=influence.notes,
        reached=reached,
        inputs=ends[0],
        outputs=ends[1],
        sum=total,
    )


def _extent(name: str, mask: NDArray[Any]) -> str:
    """Returns, as text, the smallest slice that holds all the nonzero elements of `mask`."""
    spans, lengths = [], []
    for axis, length in enumerate(mask.shape):
        at = np.flatnonzero(mask.any(tuple(other for other in range(mask.ndim) if other != axis)))
        lengths.append(at[-1] + 1 - at[0])
        span = ":" if lengths[-1] == length else f"{at[0]}:{at[-1] + 1}"
        spans.append(str(at[0]) if len(at) == 1 else span)
    count, room = np.count_nonzero(mask), math.prod(lengths)
    sliced = f"{name}[{', '.join(spans)}]" if spans else name
    return sliced if count == room else f"{count:,} of the {room:,} in {sliced}"


def _operand(value: Value, clashes: list[int], has_wrong_rank: bool = False) -> StepTensor:
    info = described(value)
    about = (info.shape, info.dims, info.dtype, info.role)
    return StepTensor(*about, name=value.name, clashes=clashes, has_wrong_rank=has_wrong_rank)


def _line(line: SourceLine | None) -> CodeLine | None:
    if line is None:
        return None
    file = PurePath(line.file)
    is_cell = file.parent.name.startswith("ipykernel_")
    return CodeLine("cell" if is_cell else file.name, line.number, line.text)


class TraceNavigator:
    """Tracks where the user is in a trace, and applies their commands.

    It is the viewer's `GraphProvider` for a trace.
    """

    def __init__(
        self,
        flow: Flow,
        error: Exception | None,
        source: TraceSource,
        find: Callable[[str], Tensor],
        value_of: Callable[[str], Value],
        memory: Callable[[], Memory],
    ) -> None:
        """`find` and `value_of` take the name of a tensor, or of the module that made it."""
        self._flow, self._source, self._find, self._memory = flow, source, find, memory
        self._value_of = value_of
        self._outline, self._values = Outline(flow), {each.name: each for each in flow.values()}
        backward = [
            op for op in flow.ops if any(not isinstance(each.grad, str) for each in op.results)
        ]
        self._steps = [*((op, False) for op in flow.ops), *((op, True) for op in backward[::-1])]
        self._positions = {step: position for position, step in enumerate(self._steps)}
        self._at = len(flow.ops) - 1 if error else 0
        self._source_shown: Value | None = None  # a source tensor shown instead of the step
        self._followed: FollowedElement | None = None
        self._mode: TraceMode = "step"
        self._prefers_places = True
        self._chain: list[ShownTensor] = []
        palette = {kind: block.fields for kind, block in block_builder.PALETTE.items()}
        error_line = _line(line_of_error(error)) if error else None
        summary = TraceSummary(_error_text(error), error_line, flow.loss, palette)
        self._parts = GraphParts(graph=self._outline.content, summary=summary)
        self.scene: Scene | None = None
        self._show()

    def parts(self) -> Mapping[str, object]:
        return self._parts.by_name()

    def apply_request(self, request: GraphCommand) -> None:
        match request:
            case actions.StepBy(count):
                self._step_to(self._at + (0 if self._source_shown and count > 0 else count))
            case actions.StepTo(at):
                self._step_to(at)
            case actions.SelectNode(item) if 0 <= item < len(self._outline.items):
                if (chosen := self._outline.items[item]) is not None:
                    self.select(chosen, is_backward=self._is_backward)
            case actions.ShowAspect(what):
                if what in ("step", "places") and self._mode != "blocks" and not self._followed:
                    self._prefers_places = what == "places"
                self._mode = what
                self._show()
            case actions.FollowBy(by) if self._followed and by in (STRUCTURE, GRADIENT):
                self._try_to_follow(self._followed.value, self._followed.at, by)
            case actions.StopFollowing():
                self.release()
            case actions.ShowMemory():
                self._parts.memory = self._memory_map()
            case actions.BuildChain():
                self._build(request)

    def press(self, key: str) -> bool:
        if key in _KEYS:
            self.apply_request(actions.StepBy(_KEYS[key]))
        elif key == "Escape" and self._followed:
            self.release()
        else:
            return False
        return True

    def click(self, pane: Pane, element: Index) -> bool:
        shown = self._source.shown.get(pane.tap or "")
        if shown is None or shown.value is None:
            return False
        by = self._followed.influence.by if self._followed else STRUCTURE
        self._try_to_follow(shown.value, element, by)
        return True

    def select(self, item: Op | Value, *, is_backward: bool = False) -> None:
        if isinstance(item, Value) and item.maker is None:
            self._source_shown, self._mode = item, "step"
            self._show()
        else:
            op = item.maker if isinstance(item, Value) else item
            assert op is not None
            self._step_to(self._positions.get((op, is_backward), self._positions[op, False]))

    def follow(self, value: Value, index: Index, by: str) -> None:
        influence, terms = follow(self._flow, value, index, by), None
        with contextlib.suppress(ValueError, LookupError):  # not a sum, or values not saved
            terms = terms_of(value, index)
        self._followed = FollowedElement(value, index, influence, terms)
        self._parts.following = _describe_followed(self._flow, self._outline, self._followed)
        if self._mode != "reach" and (self._mode != "sum" or terms is None):
            self._mode = "step"
        self._show()

    def release(self) -> None:
        """Stops following an element."""
        self._followed = self._parts.following = None
        self._show()

    @property
    def _is_backward(self) -> bool:
        return self._at >= len(self._flow.ops)

    def _try_to_follow(self, value: Value, index: Index, by: str) -> None:
        try:
            self.follow(value, index, by)
        except ValueError as error:
            self._parts.step = self._step(refusal=str(error))

    def _step_to(self, at: int) -> None:
        self._at, self._source_shown = min(max(at, 0), len(self._steps) - 1), None
        self._mode = "step"
        self._show()

    def _show(self) -> None:
        followed, item = self._followed, self._item
        tensors: list[ShownTensor] | None = None
        active = -1
        if self._mode == "blocks":
            tensors = self._chain
        elif followed and self._mode == "reach":
            tensors, active = _shown_ends(self._flow, followed)
        elif followed and followed.terms and self._mode == "sum":
            tensors, active = _shown_terms(followed.terms, followed.call), 2
        elif self._can_place and self._prefers_places and isinstance(item, Op):
            self._mode, tensors = "places", _shown_places(item)
        if tensors is None:
            self._mode, tensors = "step", []
            if isinstance(item, Op):
                tensors, active = _shown_for_step(item, followed, is_backward=self._is_backward)
            elif item is not None:
                grads = (False, True)[: 1 + (not isinstance(item.grad, str))]
                tensors, active = [_shown_value(item, followed, grad=each) for each in grads], 0
        self.scene = self._source.show(tensors, active)
        self._parts.step = self._step()

    @property
    def _item(self) -> Op | Value | None:
        return self._source_shown or (self._steps[self._at][0] if self._steps else None)

    @property
    def _can_place(self) -> bool:
        item = self._item
        return (
            isinstance(item, Op)
            and not (self._followed or self._is_backward)
            and _only_moves_elements(item)
        )

    def _step(self, refusal: str | None = None) -> TraceStep:
        item = self._item
        return TraceStep(
            at=self._at,
            forward=len(self._flow.ops),
            total=len(self._steps),
            mode=self._mode,
            can_place=self._can_place,
            item=self._outline.positions[item] if item else None,
            node=_describe_item(item) if item else None,
            refusal=refusal,
        )

    def _memory_map(self) -> MemoryProfile:
        memory, outline = self._memory(), self._outline
        names = {op.name: op for op in self._flow.ops}

        def item_of(name: str) -> int:
            value = self._values.get(name.removeprefix("gradient of "))
            return outline.position_of(value) if value else outline.positions[names[name]]

        timeline = [(name, size, item_of(name)) for name, size in memory.timeline]
        forward = sum(name in names for name, _ in memory.timeline)
        modules = [(name, dict(sizes)) for name, sizes in memory.modules.items()]
        return MemoryProfile(modules, timeline, forward)

    def _build(self, request: actions.BuildChain) -> None:
        blocks = [(each.kind, each.fields) for each in request.blocks]
        with replay_mode():
            chain = block_builder.run_chain(request.start, blocks, self._find)
        self._chain, code = [], ""
        if chain.tensors:
            kinds = [kind for kind, _ in blocks]
            self._chain = _shown_chain(self._value_of(request.start), chain, kinds, request.shown)
            code = with_imports(with_owner(self._chain[-1].python, self._source.number))
        shapes = [tuple(each.shape) for each in chain.tensors]
        self._parts.chain = ChainResult(
            shapes, chain.error, code, request.start, request.blocks, request.shown
        )
        self._mode = "blocks"
        self._show()
