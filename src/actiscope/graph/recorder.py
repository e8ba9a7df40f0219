"""This module records each torch operation as it runs, and builds the `Flow` of a pass.

`FunctionListener` and `DispatchListener` intercept the calls and pass them to `OpRecorder`, which
links operations by tensor identity. `Storages` tracks which tensors share memory, so that a write
through one view is seen in the others, and counts the bytes that are alive.
"""

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import TorchFunctionMode

from actiscope.capture import torch_internals as internals
from actiscope.capture.torch_internals import (
    DispatchMode,
    is_inside_autograd_function,
    never_compiled,
    without_modes,
)
from actiscope.core.graph_messages import TensorRole
from actiscope.graph import operations
from actiscope.graph.flow import (
    ACTIVATION,
    Arguments,
    Flow,
    Op,
    TensorSlot,
    Value,
    take_apart,
    tensors_of,
)
from actiscope.graph.naming import Callers, CallSite, UserNames, einops_pattern, package_of
from actiscope.graph.torch_internals import MULTI_HEAD, OPENED_MULTI_HEAD

MOST_OPERATIONS = 100_000
_NOT_OPERATIONS = ("grad", "base")

# These compute no tensor, and they make up most calls, so they are skipped early.
_UNRECORDED = operations.words(
    """shape size dim ndim dtype device numel len stride requires_grad is_cuda is_cpu is_meta
    is_nested is_contiguous is_floating_point is_complex is_leaf is_sparse layout grad_fn version
    set_grad_enabled hash data_ptr element_size repr format register_hook retain_grad"""
)


class Geometry(NamedTuple):
    """A geometry is a tensor's position in its storage, measured in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        reach = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.offset if 0 in self.shape else self.offset + reach + 1

    def within(self, flat: NDArray[Any], start: int) -> NDArray[Any]:
        """Returns this view of `flat`, an array that begins at storage offset `start`."""
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.offset - start :], self.shape, strides)

    def meets(self, other: "Geometry") -> bool:
        """Returns whether the two views share an element."""
        if max(self.offset, other.offset) >= min(self.end, other.end):
            return False
        start = min(self.offset, other.offset)
        flags = np.zeros(max(self.end, other.end) - start, bool)
        other.within(flags, start)[...] = True
        return bool(self.within(flags, start).any())


def geometry_of(tensor: Tensor) -> Geometry:
    return Geometry(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def overwritten(geometries: Sequence[Geometry], *tensors: Tensor) -> Tensor:
    """Returns the first tensor as it is after the others are written to the storage they share."""
    start, end = min(g.offset for g in geometries), max(g.end for g in geometries)
    places = [torch.from_numpy(g.within(np.arange(end - start), start).copy()) for g in geometries]
    flat = tensors[0].new_zeros(end - start)
    for place, tensor in zip(places, tensors, strict=True):
        # An expanded tensor repeats its elements, so write each of them only once.
        once = tuple(slice(None if s else 1) for s in geometries[0].strides if tensor is tensors[0])
        flat = flat.index_put((place[once],), tensor[once])
    return flat[places[0]]


@dataclass(eq=False, slots=True)
class TrackedStorage:
    """A tracked storage records one storage's size, its views, and the writes made to it."""

    nbytes: int
    is_outside: bool  # it existed before the pass
    writes: list[tuple[Geometry, Value]] = field(default_factory=list)
    seen_as: dict[Geometry, tuple[Value, int]] = field(default_factory=dict)
    copy: Tensor | None = None  # a CPU copy of the whole storage, until the next write
    watch: object = None  # a weak reference whose callback runs when the storage is freed


class Storages:
    """Tracks the storages that a pass uses, without keeping them alive, and counts their bytes."""

    def __init__(self) -> None:
        self._stores: dict[int, TrackedStorage] = {}
        self.alive = 0  # bytes in the live storages that the pass allocated
        self.outside = 0  # bytes in the storages from before the pass

    def clear(self) -> None:
        for store in list(self._stores.values()):
            store.watch = None
        self._stores.clear()

    def of(self, tensor: Tensor, *, is_outside: bool = False) -> TrackedStorage | None:
        """Returns the record of a tensor's storage, or None if it has no ordinary storage.

        `is_outside` applies only if the storage has not been seen before.
        """
        if not has_storage(tensor):
            return None
        storage = tensor.untyped_storage()
        if (store := self._stores.get(id(storage))) is None:
            nbytes = storage.nbytes()
            if is_outside and not isinstance(tensor, torch.nn.Parameter):
                nbytes = min(nbytes, tensor.nbytes)  # a batch may be a slice of the whole data set
            store = self._stores[id(storage)] = TrackedStorage(nbytes, is_outside)
            store.watch = weakref.ref(storage, functools.partial(self._freed, id(storage)))
            if is_outside:
                self.outside += nbytes
            else:
                self.alive += nbytes
        return store

    def _freed(self, key: int, _reference: object) -> None:
        if (store := self._stores.pop(key, None)) is not None and not store.is_outside:
            self.alive -= store.nbytes


def has_storage(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (
        tensor.is_nested
        or internals.has_own_dispatch(tensor)
        or internals.is_transformed(tensor)
        or torch.nn.parameter.is_lazy(tensor)
    )


class TooLongError(RuntimeError):
    """Signals that a pass has more than `MOST_OPERATIONS` operations."""


class OpObserver:
    """Receives each tensor from the recorder while its contents still match its `Value`.

    This base class does nothing with them.
    """

    def appeared(self, tensor: Tensor, value: Value, store: TrackedStorage | None) -> None:
        pass

    def used(self, tensor: Tensor, value: Value) -> None:
        pass

    def will_write(self, tensor: Tensor, store: TrackedStorage | None) -> None:
        pass

    def wrote(self, tensor: Tensor, value: Value) -> None:
        pass

    def ran(self, op: Op) -> None:
        pass


class _KnownTensor(NamedTuple):
    """Links a tensor, held weakly, to the `Value` that last described it."""

    tensor: weakref.ref[Tensor]
    value: Value
    writes: int  # the number of writes to its storage at that time


class OpRecorder:
    """Builds a `Flow` from the torch calls that a listener reports."""

    def __init__(
        self, names: UserNames, observer: OpObserver, is_outside: Callable[[FrameType], bool]
    ) -> None:
        self.flow, self.storages = Flow(), Storages()
        self._names, self._observer, self._is_outside = names, observer, is_outside
        self._callers = Callers(names)
        self._known: dict[int, _KnownTensor] = {}
        self._einops: FrameType | None = None  # the einops call that made the last operation

    def release_frames(self) -> None:
        """Releases the pass's stack frames."""
        self._callers.clear()
        self._einops = None

    def close(self) -> None:
        self.release_frames()
        self._known.clear()
        self.storages.clear()

    def site(self, frame: FrameType | None) -> CallSite:
        return self._callers.site(frame, self._is_outside)

    def begin(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        frame: FrameType,
    ) -> Callable[[Any], None]:
        """Starts recording a call. Returns a callback that takes its result or its exception."""
        if len(self.flow.ops) >= MOST_OPERATIONS:
            raise TooLongError(
                f"A trace holds up to {MOST_OPERATIONS:,} operations, and this pass has more. "
                "Trace a shorter input, or a part of the model."
            )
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
            self._observer.will_write(tensor, self.storages.of(tensor, is_outside=True))
        title += "_" if kwargs.get("inplace") and not title.endswith("_") else ""
        op = Op("", title, function, arguments, operands, site.call, site.line)
        op.is_untracked = not (torch.is_grad_enabled() or is_inside_autograd_function())
        return functools.partial(self._end, op, site, tensors, written)

    def add_failure(
        self,
        title: str,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        frame: FrameType,
        error: Exception,
    ) -> Op:
        """Appends an operation for a call that raised in Python code, at `frame`."""
        arguments, tensors = take_apart(args, kwargs)
        site = self.site(frame)._replace(einops=None)
        operands = [self.value_of(tensor, site) for tensor in tensors]
        op = Op("", title, call_traced, arguments, operands, site.call, site.line, error=error)
        self._add(op, site)
        return op

    def value_of(self, tensor: Tensor, site: CallSite) -> Value:
        """Returns the tensor's current `Value`. An unknown tensor is added as a source."""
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
        self._observer.used(tensor, value)
        return value

    def rebind(self, tensor: Tensor, to: Tensor, frame: FrameType) -> None:
        """Gives `tensor` the `Value` of `to`, just before `tensor.data = to` runs."""
        self._remember(tensor, self.value_of(to, self.site(frame)), self.storages.of(to))

    def _end(
        self, op: Op, site: CallSite, tensors: list[Tensor], written: list[Tensor], result: Any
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
            op.arguments = Arguments((), {})  # the arguments may hold a whole data set
        self._add(op, site)
        for number, tensor in enumerate([*written, *made]):
            value = self._result(op, tensor, number, is_written=number < len(written))
            if number < len(written):
                self._observer.wrote(tensor, value)
        self._observer.ran(op)

    def _add(self, op: Op, site: CallSite) -> None:
        """Names and appends an operation, merging the consecutive steps of one einops call."""
        ops = self.flow.ops
        is_same_call = site.einops is not None and site.einops is self._einops
        if is_same_call and ops[-1].results == op.operands:
            first = ops.pop()
            is_move = all(each.kind in operations.MOVES for each in (first, op))
            op.function, op.arguments = _OpChain(first, op), first.arguments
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

    def _new(self, tensor: Tensor, name: str, role: TensorRole, maker: Op | None) -> Value:
        shape = () if tensor.is_nested else tuple(tensor.shape)
        value = Value(name, role, shape, tensor.dtype, tensor.device, maker)
        self._observer.appeared(tensor, value, self.storages.of(tensor))
        return value

    def _remember(self, tensor: Tensor, value: Value, store: TrackedStorage | None) -> None:
        writes = len(store.writes) if store else 0
        self._known[id(tensor)] = _KnownTensor(weakref.ref(tensor), value, writes)
        if store is not None:
            store.seen_as[geometry_of(tensor)] = value, writes

    def _after_writes(
        self, tensor: Tensor, old: Value, store: TrackedStorage, seen: int, site: CallSite
    ) -> Value:
        """Returns `old`, or a new `Value` if a write through another view has overlapped it."""
        own = geometry_of(tensor)
        writes = [each for each in store.writes[seen:] if own.meets(each[0])]
        if not writes:
            return old
        geometries, operands = [own, *(g for g, _ in writes)], [old, *(v for _, v in writes)]
        op = Op(
            "",
            operations.OVERWRITE,
            functools.partial(overwritten, geometries),
            Arguments(tuple(map(TensorSlot, range(len(operands)))), {}),
            operands,
            site.call,
            writer.line if (writer := operands[-1].maker) else None,
            "through a view",
        )
        self._add(op, site._replace(einops=None))
        return self._result(op, tensor, 0, is_written=False)


class _OpChain:
    """Calls two recorded operations in sequence, to replay the steps of one einops call."""

    def __init__(self, first: Op, second: Op) -> None:
        self._first = first.function
        self._second = second.function
        self._arguments = second.arguments

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        after, named = self._arguments.filled([self._first(*args, **kwargs)])
        return self._second(*after, **named)


def _name_for_einops(op: Op, frame: FrameType) -> None:
    if (pattern := einops_pattern(frame)) and "->" in pattern:
        move = "repeat" if frame.f_code.co_name == "repeat" else "rearrange"
        op.detail, op.title = pattern, move if op.kind in operations.MOVES else "reduce"


def _is_among(tensor: Tensor, others: list[Tensor]) -> bool:
    return any(tensor is each for each in others)


class FunctionListener(TorchFunctionMode):
    """Reports torch function calls to an `OpRecorder`, as a torch function mode.

    It does its own recording work through `run(work, *args)`, which may swallow errors.
    """

    def __init__(self, recorder: OpRecorder, run: Callable[..., Any] = without_modes) -> None:
        super().__init__()
        self.recorder, self._run = recorder, run
        self.is_inside = False  # true while an intercepted call is running

    @never_compiled
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or operations.title_of(func) in _UNRECORDED:
            return func(*args, **kwargs)
        if func is MULTI_HEAD and not self.is_inside:
            with self:
                return OPENED_MULTI_HEAD(*args, **kwargs)
        return self.intercept(func, args, kwargs, sys._getframe(1))

    def intercept(self, func: Any, args: Any, kwargs: dict[str, Any], caller: FrameType) -> Any:
        """Runs an intercepted call, and records it unless it is nested or made by actiscope."""
        is_ours = package_of(caller) == "actiscope" and caller.f_code is not call_traced.__code__
        if self.is_inside or is_ours:
            return self.call(func, args, kwargs)
        if getattr(func, "__name__", None) == "__set__":
            self._run(self.assigning, func.__self__.__name__, *args, caller)
            return func(*args)
        end = self._run(self.recorder.begin, func, args, kwargs, caller)
        try:
            result = self.call(func, args, kwargs)
        except Exception as error:
            self._run(end, error)
            raise
        self._run(end, result)
        return result

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        was_inside, self.is_inside = self.is_inside, True
        try:
            return func(*args, **kwargs)
        finally:
            self.is_inside = was_inside

    def assigning(self, name: str, tensor: Tensor, value: Any, caller: FrameType) -> None:
        if name == "data" and not torch.nn.parameter.is_lazy(tensor):
            self.recorder.rebind(tensor, value, caller)


class DispatchListener(DispatchMode):
    """Intercepts operators that run with no call from Python, as in TorchScript or C++ code."""

    def __init__(self, listener: FunctionListener) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._listener = listener

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with internals.without_function_modes():
            return self._listener.intercept(func, args, kwargs or {}, sys._getframe(1))


def call_traced(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls the function. This frame marks where the traced code begins on the stack."""
    return function(*args, **kwargs)
