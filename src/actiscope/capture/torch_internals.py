"""Every private torch name that capture relies on, so that a new release breaks one file."""

import sys
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.fx import _symbolic_trace
from torch.nn.modules import module as modules
from torch.optim import Optimizer

_MODULE_CALL = nn.Module._call_impl.__code__
_UPDATE = Optimizer.profile_hook_step(print).__code__
_UPDATE_DEPTH = 10  # frames: ours, then room for decorators between the two steps

T = TypeVar("T")

# It is about hooks that fire twice for a compiled module, which ours allow for.
warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global hooks")


def _hidden_key(owner: Hashable) -> int:
    """Negative, since torch counts up from zero; and always the same for one owner.

    torch.compile guards on hooks' keys, so a fresh key on each sampled pass would recompile
    each time, up to its limit, and then fail.
    """
    return -1 - abs(hash(owner)) % 2**62


def set_global_hooks(before: Callable[..., None], after: Callable[..., None], *, on: bool) -> None:
    tables = (modules._global_forward_pre_hooks, modules._global_forward_hooks)
    for table, hook in zip(tables, (before, after), strict=True):
        if on:
            table[_hidden_key(hook)] = hook
        else:
            table.pop(_hidden_key(hook), None)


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
        owner: Hashable,
        enclosing: bool,
    ) -> None:
        self._key = _hidden_key(owner)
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


def undisturbed(work: Callable[..., T], *args: Any) -> T:
    """Run our own tensor operations unseen by autocast, dispatch modes and tensor subclasses.

    Selective checkpointing counts operations in a dispatch mode, and silently gives wrong
    gradients if a hook adds some.
    """
    # Not a context manager of our own: Ctrl-C inside its methods would leave these switched off.
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
    ):
        return work(*args)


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
    """With those of the children that are never called, and so could not be shown otherwise."""
    found = {name: value for name, value in module._parameters.items() if value is not None}
    for name, child in module.named_children():
        holder = (
            isinstance(child, nn.ParameterList | nn.ParameterDict) or name == "parametrizations"
        )
        if holder or (name == "out_proj" and isinstance(module, nn.MultiheadAttention)):
            found.update(child.named_parameters(prefix=name))
    return dict(found)


def is_transformed(tensor: Tensor) -> bool:
    """Whether it is a wrapper made by vmap, grad or a batched backward."""
    functorch = torch._C._functorch
    return bool(
        functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(tensor)
    )


def has_own_dispatch(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def version_of(tensor: Tensor) -> int:
    return tensor._version


def base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base
