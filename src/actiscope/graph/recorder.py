"""Writing down each operation as it runs. An edge is the very tensor that one handed to another."""

import functools
import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from actiscope.capture.torch_internals import is_inside_autograd_function
from actiscope.graph import operations
from actiscope.graph.arguments import Arguments, Slot, take_apart, tensors_of
from actiscope.graph.callers import Callers, Site
from actiscope.graph.flow import ACTIVATION, Flow, Op, Value
from actiscope.graph.naming import Names
from actiscope.graph.storages import Storages, Store, geometry_of, overwritten

MOST_OPERATIONS = 100_000
_NOT_OPERATIONS = ("grad", "base")


class TooLongError(RuntimeError):
    pass


class Witness:
    """Hears of each tensor while it is still as the Value describes it. This one keeps nothing."""

    def appeared(self, tensor: Tensor, value: Value, store: Store | None) -> None:
        pass

    def used(self, tensor: Tensor, value: Value) -> None:
        pass

    def will_write(self, tensor: Tensor, store: Store | None) -> None:
        pass

    def wrote(self, tensor: Tensor, value: Value) -> None:
        pass

    def ran(self, op: Op) -> None:
        pass


class _Known(NamedTuple):
    tensor: weakref.ref[Tensor]
    value: Value
    writes: int  # how many its storage had had


class Recorder:
    def __init__(
        self, names: Names, witness: Witness, is_outside: Callable[[FrameType], bool]
    ) -> None:
        self.flow, self.storages = Flow(), Storages()
        self._names, self._witness, self._is_outside = names, witness, is_outside
        self._callers = Callers(names)
        self._known: dict[int, _Known] = {}
        self._einops: FrameType | None = None  # the call that made the last operation

    def rest(self) -> None:
        """Let go of the pass's frames."""
        self._callers.clear()
        self._einops = None

    def close(self) -> None:
        self.rest()
        self._known.clear()
        self.storages.clear()

    def site(self, frame: FrameType | None) -> Site:
        return self._callers.site(frame, self._is_outside)

    def begin(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        frame: FrameType,
    ) -> Callable[[Any], None]:
        """Returns what to call with the result, or with the exception."""
        if len(self.flow.ops) >= MOST_OPERATIONS:
            raise TooLongError(f"A trace holds up to {MOST_OPERATIONS:,} operations.")
        title = operations.title_of(function)
        arguments, tensors = take_apart(args, kwargs)
        written = tensors_of(kwargs.get("out"))
        if operations.writes_first_argument(title) or kwargs.get("inplace"):
            written += tensors_of(args[0]) if args else tensors[:1]
        site = self.site(frame)
        # A lazy parameter, or one about to be initialised, is not yet what the pass will use.
        is_known = not any(map(torch.nn.parameter.is_lazy, tensors))
        if function is torch.autograd.grad:
            title = "autograd.grad"
        if not is_known or title in _NOT_OPERATIONS:
            return lambda _result: None
        operands = [self.value_of(tensor, site) for tensor in tensors]
        for tensor in written:
            self._witness.will_write(tensor, self.storages.of(tensor, is_outside=True))
        title += "_" if kwargs.get("inplace") and not title.endswith("_") else ""
        op = Op("", title, function, arguments, operands, site.call, site.line)
        op.is_untracked = not (torch.is_grad_enabled() or is_inside_autograd_function())
        return functools.partial(self._end, op, site, tensors, written)

    def value_of(self, tensor: Tensor, site: Site) -> Value:
        store, known = self.storages.of(tensor, is_outside=True), self._known.get(id(tensor))
        if known is not None and known.tensor() is tensor:
            _, value, writes = known
        elif store is not None and (twin := store.seen_as.get(geometry_of(tensor))):
            value, writes = twin
        else:
            value = self._new(tensor, *self._names.of_tensor(tensor, site.variables), None)
            self.flow.sources.append(value)
            writes = 0
        if store is not None and writes < len(store.writes):
            value = self._after_writes(tensor, value, store, writes, site)
        self._remember(tensor, value, store)
        self._witness.used(tensor, value)
        return value

    def rebind(self, tensor: Tensor, to: Tensor, frame: FrameType) -> None:
        """`tensor.data = to` is about to run."""
        self._remember(tensor, self.value_of(to, self.site(frame)), self.storages.of(to))

    def _end(
        self, op: Op, site: Site, tensors: list[Tensor], written: list[Tensor], result: Any
    ) -> None:
        made = [each for each in tensors_of(result) if not _is_among(each, [*tensors, *written])]
        if isinstance(result, Exception):
            op.error, written = result, []
        elif op.title in operations.READS and tensors:
            op.title = op.title.strip("_")
            op.detail = f"→ {result}" if isinstance(result, bool | int | float) else "→ Python"
        elif not (made or written):
            return  # such as `to` or `contiguous` with nothing to do
        op.detail = op.detail or op.arguments.written(operations.SIGNATURES.get(op.kind, ()))
        if not tensors:
            op.arguments = Arguments((), {})  # they may be a whole data set
        self._add(op, site)
        for number, tensor in enumerate([*written, *made]):
            value = self._result(op, tensor, number, is_written=number < len(written))
            if number < len(written):
                self._witness.wrote(tensor, value)
        self._witness.ran(op)

    def _add(self, op: Op, site: Site) -> None:
        """The reshapes and permutes of one einops call become one operation."""
        ops = self.flow.ops
        if (
            site.einops is not None
            and site.einops is self._einops
            and ops[-1].results == op.operands
        ):
            first = ops.pop()
            is_move = all(each.kind in operations.MOVES for each in (first, op))
            op.function, op.arguments = _Chain(first, op), first.arguments
            op.name, op.operands, op.detail = first.name, first.operands, first.detail
            op.title = first.title if is_move else "reduce"
        else:
            if site.einops is not None and len(op.operands) == 1:
                _name_for_einops(op, site.einops)
            module = op.call.name if op.call and op.call.parent else None
            op.name = self._names.unused(f"{module}:{op.title}" if module else op.title)
        self._einops = site.einops
        ops.append(op)

    def _result(self, op: Op, tensor: Tensor, number: int, *, is_written: bool) -> Value:
        store = self.storages.of(tensor)
        if is_written and store is not None:
            store.copy = None
        value = self._new(tensor, f"{op.name}[{number}]" if number else op.name, ACTIVATION, op)
        if is_written and store is not None:
            store.writes.append((geometry_of(tensor), value))
        self._remember(tensor, value, store)
        op.results.append(value)
        return value

    def _new(self, tensor: Tensor, name: str, role: str, maker: Op | None) -> Value:
        shape = () if tensor.is_nested else tuple(tensor.shape)
        value = Value(name, role, shape, tensor.dtype, tensor.device, maker)
        self._witness.appeared(tensor, value, self.storages.of(tensor))
        return value

    def _remember(self, tensor: Tensor, value: Value, store: Store | None) -> None:
        writes = len(store.writes) if store else 0
        self._known[id(tensor)] = _Known(weakref.ref(tensor), value, writes)
        if store is not None:
            store.seen_as[geometry_of(tensor)] = value, writes

    def _after_writes(
        self, tensor: Tensor, old: Value, store: Store, seen: int, site: Site
    ) -> Value:
        own = geometry_of(tensor)
        writes = [each for each in store.writes[seen:] if own.meets(each[0])]
        if not writes:
            return old
        geometries, operands = [own, *(g for g, _ in writes)], [old, *(v for _, v in writes)]
        op = Op(
            "",
            operations.OVERWRITE,
            functools.partial(overwritten, geometries),
            Arguments(tuple(map(Slot, range(len(operands)))), {}),
            operands,
            site.call,
            writer.line if (writer := operands[-1].maker) else None,
            "through a view",
        )
        self._add(op, site._replace(einops=None))
        return self._result(op, tensor, 0, is_written=False)


class _Chain:
    def __init__(self, first: Op, second: Op) -> None:
        self._first, self._second, self._arguments = (
            first.function,
            second.function,
            second.arguments,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        after, named = self._arguments.filled([self._first(*args, **kwargs)])
        return self._second(*after, **named)


def _name_for_einops(op: Op, frame: FrameType) -> None:
    given = frame.f_locals
    pattern = given.get("pattern") or getattr(given.get("self"), "pattern", None)
    if isinstance(pattern, str) and "->" in pattern:
        op.detail = pattern
        is_repeat = frame.f_code.co_name == "repeat"
        op.title = (
            ("repeat" if is_repeat else "rearrange") if op.kind in operations.MOVES else "reduce"
        )


def _is_among(tensor: Tensor, others: list[Tensor]) -> bool:
    return any(tensor is each for each in others)
