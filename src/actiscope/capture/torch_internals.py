"""Every private torch name that capture relies on, so that a new release breaks one file."""

import itertools
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import _symbolic_trace
from torch.optim import Optimizer

_MODULE_CALL = nn.Module._call_impl.__code__
_UPDATE = Optimizer.profile_hook_step(print).__code__
_UPDATE_DEPTH = 10  # frames: ours, then room for decorators between the two steps
# torch numbers its hooks from zero up, so a negative key marks one of ours.
_hidden_keys = itertools.count(-1, -1)


class HiddenHooks:
    """A pre-hook and a post-hook that deepcopy, pickle and jit.script leave behind.

    Both run before the user's own, as global hooks do. With `enclosing`, the post-hook runs after
    them instead, and also when the forward raises.
    """

    def __init__(
        self,
        module: nn.Module,
        before: Callable[..., None],
        after: Callable[..., None],
        *,
        enclosing: bool,
    ) -> None:
        self._key = next(_hidden_keys)
        self._tables: list[weakref.ref[Any]] = []
        if enclosing:
            self._add(module._forward_hooks_always_called, True, last=True)
        self._add(module._forward_hooks, after, last=enclosing)
        self._add(module._forward_pre_hooks, before, last=False)

    def _add(self, table: Any, value: object, *, last: bool) -> None:
        self._tables.append(weakref.ref(table))
        _conceal(table)
        table[self._key] = value
        table.move_to_end(self._key, last)

    def remove(self) -> None:
        for reference in reversed(self._tables):
            if (table := reference()) is not None:
                table.pop(self._key, None)
                if not any(map(_is_hidden, table)):
                    vars(table).pop("values", None)
                    vars(table).pop("__reduce_ex__", None)


def _is_hidden(key: object) -> bool:
    return isinstance(key, int) and key < 0


def _conceal(table: Any) -> None:
    """Set on the instance: a replacement table would disconnect the user's own hook handles."""
    itself = weakref.proxy(table)

    def theirs() -> dict[int, object]:
        return {key: hook for key, hook in itself.items() if not _is_hidden(key)}

    table.values = lambda: theirs().values()
    table.__reduce_ex__ = lambda _protocol: (OrderedDict, (), None, None, iter(theirs().items()))


def is_replay() -> bool:
    """Whether this call is a tracer's, or a checkpoint's rerun during backward."""
    return bool(
        torch._C._current_graph_task_id() != -1
        or torch._C._is_tracing()
        or _symbolic_trace._is_fx_tracing_flag
    )


class Undisturbed:
    """Our own tensor operations, unseen by autocast, dispatch modes and tensor subclasses.

    Selective checkpointing counts operations in a dispatch mode, and silently gives wrong
    gradients if a hook adds some.
    """

    def __enter__(self) -> None:
        self._guards = (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableAutocast(),
        )
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *_: object) -> None:
        # If Ctrl-C lands before this line, dropping the guards releases them all the same.
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)


def current_call() -> FrameType | None:
    """The frame of the module call whose hook is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not _MODULE_CALL:
        frame = frame.f_back
    return frame


def is_inside(call: int, module: nn.Module | None, frame: FrameType | None) -> bool:
    """Whether the call of `module` whose frame has the id `call` is `frame` or one above it."""
    while frame is not None:
        if id(frame) == call and frame.f_code is _MODULE_CALL:
            return frame.f_locals["self"] is module
        frame = frame.f_back
    return False


def is_nested_update(optimizer: Optimizer) -> bool:
    """A step() that calls super().step() runs the step hooks twice. This is the inner time."""
    updates = 0
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_UPDATE_DEPTH):
        if frame is None:
            break
        if frame.f_code is _UPDATE:
            updates += not updates or frame.f_locals["self"] is optimizer
        frame = frame.f_back
    return updates > 1


def keywords_of_current_call() -> dict[str, object]:
    """A global pre-hook is given only the positional arguments."""
    frame = current_call()
    return frame.f_locals["kwargs"] if frame else {}


def own_parameters(module: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in module._parameters.items() if value is not None}


def is_transformed(tensor: Tensor) -> bool:
    """Whether it is a wrapper made by vmap, grad or a batched backward."""
    functorch = torch._C._functorch
    return bool(
        functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(tensor)
    )


def has_own_dispatch(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def version_of(tensor: Tensor) -> int:
    return -1 if tensor.is_inference() else tensor._version


def base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base
