"""Where the user is in a trace, and what each of their commands does."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from actiscope.core.guide import Scene
from actiscope.core.view import Pane
from actiscope.graph import accounts, blocks, scenes
from actiscope.graph.exhibits import Exhibit, Exhibits
from actiscope.graph.flow import Flow, Op, Value
from actiscope.graph.influence import GRADIENT, STRUCTURE, Index, follow
from actiscope.graph.memory import Memory
from actiscope.graph.outline import Outline
from actiscope.graph.replay import plainly
from actiscope.graph.scenes import Followed
from actiscope.graph.terms import terms_of

STEP, PLACES, REACH, SUM, BLOCKS = "step", "places", "reach", "sum", "blocks"
_KEYS = {"ArrowLeft": -1, "ArrowRight": 1}


class Tour:
    """The viewer's Guide."""

    def __init__(
        self,
        flow: Flow,
        error: Exception | None,
        source: Exhibits,
        find: Callable[[str], Tensor],
        memory: Callable[[], Memory],
    ) -> None:
        self._flow, self._source, self._find, self._memory = flow, source, find, memory
        self._outline, self._values = Outline(flow), {each.name: each for each in flow.values()}
        backward = [
            op for op in flow.ops if any(not isinstance(each.grad, str) for each in op.results)
        ]
        self._steps = [*((op, False) for op in flow.ops), *((op, True) for op in backward[::-1])]
        self._positions = {step: position for position, step in enumerate(self._steps)}
        self._at = len(flow.ops) - 1 if error else 0
        self._source_shown: Value | None = None  # in place of the step
        self._followed: Followed | None = None
        self._shows, self._prefers_places = STEP, True
        self._chain: list[Exhibit] = []
        palette = {
            kind: [each._asdict() for each in block.fields]
            for kind, block in blocks.PALETTE.items()
        }
        self._parts: dict[str, object] = {
            "graph": self._outline.content,
            "about": {
                "error": error and accounts.of_error(error),
                "loss": flow.loss,
                "palette": palette,
            },
        }
        self.scene: Scene | None = None
        self._show()

    def parts(self) -> Mapping[str, object]:
        return self._parts

    def obey(self, request: Mapping[str, Any]) -> None:
        match request:
            case {"do": "step", "by": int(count)}:
                self._step_to(self._at + (0 if self._source_shown and count > 0 else count))
            case {"do": "step", "at": int(at)}:
                self._step_to(at)
            case {"do": "select", "item": int(item)} if 0 <= item < len(self._outline.items):
                if (chosen := self._outline.items[item]) is not None:
                    self.select(chosen, is_backward=self._is_backward)
            case {"do": "show", "what": str(what)} if what in (STEP, PLACES, REACH, SUM, BLOCKS):
                if what in (STEP, PLACES) and self._shows != BLOCKS and not self._followed:
                    self._prefers_places = what == PLACES
                self._shows = what
                self._show()
            case {"do": "follow", "by": str(by)} if self._followed and by in (STRUCTURE, GRADIENT):
                self._try_to_follow(self._followed.value, self._followed.at, by)
            case {"do": "let go"}:
                self.let_go()
            case {"do": "memory"}:
                self._parts["memory"] = self._memory_map()
            case {"do": "build", "start": str(start), "blocks": list(given), "shown": int(shown)}:
                self._build(start, [(each["kind"], each["fields"]) for each in given], shown)

    def press(self, key: str) -> bool:
        if key in _KEYS:
            self.obey({"do": "step", "by": _KEYS[key]})
        elif key == "Escape" and self._followed:
            self.let_go()
        else:
            return False
        return True

    def click(self, pane: Pane, element: Index) -> bool:
        exhibit = self._source.shown.get(pane.tap or "")
        if exhibit is None or exhibit.value is None:
            return False
        self._try_to_follow(
            exhibit.value, element, self._followed.influence.by if self._followed else STRUCTURE
        )
        return True

    def select(self, item: Op | Value, *, is_backward: bool = False) -> None:
        if isinstance(item, Value) and item.maker is None:
            self._source_shown, self._shows = item, STEP
            self._show()
        else:
            op = item.maker if isinstance(item, Value) else item
            assert op is not None
            self._step_to(self._positions.get((op, is_backward), self._positions[op, False]))

    def follow(self, value: Value, index: Index, by: str) -> None:
        influence, terms = follow(self._flow, value, index, by), None
        with contextlib.suppress(ValueError, LookupError):  # it is no sum, or was not kept
            terms = terms_of(value, index)
        self._followed = Followed(value, index, influence, terms)
        self._parts["following"] = accounts.of_followed(self._flow, self._outline, self._followed)
        if self._shows != REACH and (self._shows != SUM or terms is None):
            self._shows = STEP
        self._show()

    def let_go(self) -> None:
        self._followed = self._parts["following"] = None
        self._show()

    @property
    def _is_backward(self) -> bool:
        return self._at >= len(self._flow.ops)

    def _try_to_follow(self, value: Value, index: Index, by: str) -> None:
        try:
            self.follow(value, index, by)
        except ValueError as error:
            self._parts["step"] = self._step() | {"refusal": str(error)}

    def _step_to(self, at: int) -> None:
        self._at, self._source_shown = min(max(at, 0), len(self._steps) - 1), None
        self._shows = STEP
        self._show()

    def _show(self) -> None:
        followed, item = self._followed, self._item
        exhibits: list[Exhibit] | None = None
        active = -1
        if self._shows == BLOCKS:
            exhibits = self._chain
        elif followed and self._shows == REACH:
            exhibits, active = scenes.of_reach(self._flow, followed)
        elif followed and followed.terms and self._shows == SUM:
            exhibits, active = scenes.of_terms(followed.terms, followed.call), 2
        elif self._can_place and self._prefers_places and isinstance(item, Op):
            self._shows, exhibits = PLACES, scenes.of_places(item)
        if exhibits is None:
            self._shows, exhibits = STEP, []
            if isinstance(item, Op):
                exhibits, active = scenes.of_step(item, followed, is_backward=self._is_backward)
            elif item is not None:
                grads = (False, True)[: 1 + (not isinstance(item.grad, str))]
                exhibits, active = [scenes.of_value(item, followed, grad=each) for each in grads], 0
        self.scene = self._source.show(exhibits, active)
        self._parts["step"] = self._step()

    @property
    def _item(self) -> Op | Value | None:
        return self._source_shown or (self._steps[self._at][0] if self._steps else None)

    @property
    def _can_place(self) -> bool:
        item = self._item
        return (
            isinstance(item, Op)
            and not (self._followed or self._is_backward)
            and scenes.can_place(item)
        )

    def _step(self) -> dict[str, Any]:
        item = self._item
        return {
            "at": self._at,
            "forward": len(self._flow.ops),
            "total": len(self._steps),
            "shows": self._shows,
            "canPlace": self._can_place,
            "item": item and self._outline.positions[item],
            "node": item and accounts.of_item(item),
        }

    def _memory_map(self) -> dict[str, Any]:
        memory, outline = self._memory(), self._outline
        names = {op.name: op for op in self._flow.ops}

        def item_of(name: str) -> int:
            value = self._values.get(name.removeprefix("gradient of "))
            return outline.position_of(value) if value else outline.positions[names[name]]

        timeline = [(name, size, item_of(name)) for name, size in memory.timeline]
        forward = sum(name in names for name, _ in memory.timeline)
        return {"modules": list(memory.modules.items()), "timeline": timeline, "forward": forward}

    def _build(self, start: str, chained: list[tuple[str, blocks.Fields]], shown: int) -> None:
        with plainly():
            chain = blocks.run_chain(start, chained, self._find)
        kinds, value = [kind for kind, _ in chained], self._values.get(start)
        self._chain = scenes.of_chain(value, chain, kinds, shown) if value else []
        shapes = [list(each.shape) for each in chain.tensors]
        self._parts["chain"] = {"shapes": shapes, "error": chain.error, "code": chain.code}
        self._shows = BLOCKS
        self._show()
