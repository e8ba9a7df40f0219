"""The graph as the page gets it: nodes within modules, within folded repeats."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from actiscope.capture.tensors import dtype_name
from actiscope.core.axes import is_numbered
from actiscope.graph.flow import INPUT, Call, Flow, Op, Value

_LONGEST_PERIOD = 48
_MOST_PARTS = 64  # of a group; more are split into ranges, so that no one layout is large
_RANGE = 25


@dataclass(eq=False, slots=True)
class _Part:
    kind: str  # "module", "repeat", "range" or "operation"
    title: str
    detail: str = ""
    of: Op | Call | None = None
    parts: list["_Part"] = field(default_factory=list)
    pattern: int = 0  # equal for those that do the same to the same shapes
    count: int = 1  # of operations


class Outline:
    """`content` is the Graph of js/src/graph/protocol.ts."""

    def __init__(self, flow: Flow) -> None:
        self.items: list[Op | Value | None] = []
        self.positions: dict[Op | Value, int] = {}
        self._rows: list[dict[str, Any]] = []
        self._patterns: dict[object, int] = {}
        for value in flow.sources:
            if value.role == INPUT:
                self._add_source(value, -1)
        for part in self._folded(self._by_module(flow.ops)):
            self._add(part, -1)
        used = [(value, op) for op in flow.ops for value in dict.fromkeys(op.operands)]
        tensors = {value: n for n, value in enumerate(dict.fromkeys(value for value, _ in used))}
        self.content = {
            "items": self._rows,
            "tensors": [described(each) for each in tensors],
            "edges": [(self.position_of(v), self.positions[op], tensors[v]) for v, op in used],
        }

    def position_of(self, value: Value) -> int:
        return self.positions.get(value.maker or value, -1)

    def _by_module(self, ops: Sequence[Op]) -> list[_Part]:
        top: list[_Part] = []
        groups: dict[Call, _Part] = {}

        def parts_of(call: Call | None) -> list[_Part]:
            if call is None:
                return top
            if call not in groups:
                parent = f"{call.parent.module}." if call.parent else ""
                groups[call] = _Part("module", call.name.removeprefix(parent), call.kind, call)
                parts_of(call.parent).append(groups[call])
            return groups[call].parts

        for op in ops:
            shapes = tuple(each.shape for each in op.results)
            pattern = self._pattern(op.title, shapes, op if op.error else None)
            parts_of(op.call).append(_Part("operation", op.title, op.detail, op, pattern=pattern))
        return top

    def _pattern(self, *key: object) -> int:
        return self._patterns.setdefault(key, len(self._patterns))

    def _folded(self, parts: list[_Part]) -> list[_Part]:
        for part in parts:
            if part.kind == "module":
                part.parts = self._folded(part.parts)
                part.count = sum(each.count for each in part.parts)
                part.pattern = self._pattern(part.detail, *(each.pattern for each in part.parts))
        folded, start = [], 0
        patterns = [each.pattern for each in parts]
        while start < len(parts):
            period, times = _repetition(patterns, start, is_block=parts[start].count > 1)
            run = parts[start : start + period * times]
            folded.append(self._repeat(run, period) if times > 1 else parts[start])
            start += len(run)
        return self._in_ranges(folded)

    def _repeat(self, run: list[_Part], period: int) -> _Part:
        kinds = [each.detail if each.kind == "module" else each.title for each in run[:period]]
        title, times = ", ".join(kinds[:3]) + "…" * (period > 3), len(run) // period
        turns = (
            run
            if period == 1
            else [
                self._group("range", f"turn {n + 1}", title, run[n * period : (n + 1) * period])
                for n in range(times)
            ]
        )
        detail = (
            f"{turns[0].title} … {turns[-1].title}"
            if run[0].kind == "module" and period == 1
            else ""
        )
        return self._group("repeat", f"{title} × {times:,}", detail, self._in_ranges(turns))

    def _in_ranges(self, parts: list[_Part]) -> list[_Part]:
        size = 1
        total = len(parts)
        while len(parts) > _MOST_PARTS:
            size *= _RANGE
            parts = [
                self._group(
                    "range", f"{n * size + 1:,} to {min((n + 1) * size, total):,}", "", chunk
                )
                for n in range(-(-len(parts) // _RANGE))
                for chunk in [parts[n * _RANGE : (n + 1) * _RANGE]]
            ]
        return parts

    def _group(self, kind: str, title: str, detail: str, parts: list[_Part]) -> _Part:
        count, pattern = (
            sum(each.count for each in parts),
            self._pattern(kind, *(each.pattern for each in parts)),
        )
        return _Part(kind, title, detail or f"{count:,} operations", None, parts, pattern, count)

    def _add(self, part: _Part, parent: int) -> None:
        row = {"kind": part.kind, "title": part.title, "detail": part.detail, "parent": parent}
        if isinstance(op := part.of, Op):
            for value in op.operands:
                if value.maker is None and value not in self.positions:
                    self._add_source(value, parent)
            made = described(op.results[0]) if op.results else None
            self._append(
                op, row | {"name": op.name, "tensor": made, "failed": op.error is not None}
            )
        else:
            position = len(self._rows)
            self._append(None, row | {"name": op.name if op else ""})
            for each in part.parts:
                self._add(each, position)

    def _add_source(self, value: Value, parent: int) -> None:
        title = value.name if parent < 0 else value.name.rpartition(".")[2]
        row = {"kind": value.role, "title": title, "detail": "", "parent": parent}
        self._append(value, row | {"name": value.name, "tensor": described(value)})

    def _append(self, item: Op | Value | None, row: dict[str, Any]) -> None:
        if item is not None:
            self.positions[item] = len(self._rows)
        self.items.append(item)
        self._rows.append(row)


def described(value: Value) -> dict[str, Any]:
    """A TensorInfo of js/src/graph/protocol.ts."""
    dims = ["" if is_numbered(name) else name for name in value.dims]
    return {
        "shape": value.shape,
        "dims": dims,
        "dtype": dtype_name(value.dtype),
        "role": value.role,
    }


def _repetition(patterns: list[int], start: int, *, is_block: bool) -> tuple[int, int]:
    """The period and count that cover the most from `start`. A mere pair must be of blocks."""
    best = (1, 1)
    for period in range(1, min(_LONGEST_PERIOD, (len(patterns) - start) // 2) + 1):
        end = start + period
        while end < len(patterns) and patterns[end] == patterns[end - period]:
            end += 1
        times = (end - start) // period
        if times >= (2 if is_block and period == 1 else 4) and period * times > best[0] * best[1]:
            best = (period, times)
        if end == len(patterns) and times > 1:
            break
    return best
