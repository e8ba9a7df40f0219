"""Hearing every call of torch's, and changing nothing about it."""

import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from actiscope.capture import torch_internals as internals
from actiscope.capture.torch_internals import DispatchMode, never_compiled, undisturbed
from actiscope.graph import operations
from actiscope.graph.callers import package_of
from actiscope.graph.recorder import Recorder
from actiscope.graph.torch_internals import MULTI_HEAD, OPENED_MULTI_HEAD

# These only ask about a tensor, and are most of all calls.
_QUESTIONS = operations.words(
    """shape size dim ndim dtype device numel len stride requires_grad is_cuda is_cpu is_meta
    is_nested is_contiguous is_floating_point is_complex is_leaf is_sparse layout grad_fn version
    set_grad_enabled hash data_ptr element_size repr format register_hook retain_grad"""
)


class Listener(TorchFunctionMode):
    """`run(work, *args)` does our own work, and may swallow its errors."""

    def __init__(self, recorder: Recorder, run: Callable[..., Any] = undisturbed) -> None:
        super().__init__()
        self.recorder, self._run = recorder, run
        self.is_inside = False  # of an operation that is being recorded

    @never_compiled
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or operations.title_of(func) in _QUESTIONS:
            return func(*args, **kwargs)
        if func is MULTI_HEAD and not self.is_inside:
            with self:
                return OPENED_MULTI_HEAD(*args, **kwargs)
        return self.hear(func, args, kwargs, sys._getframe(1))

    def hear(self, func: Any, args: Any, kwargs: dict[str, Any], caller: types.FrameType) -> Any:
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

    def assigning(self, name: str, tensor: Tensor, value: Any, caller: types.FrameType) -> None:
        if name == "data" and not torch.nn.parameter.is_lazy(tensor):
            self.recorder.rebind(tensor, value, caller)


class DispatchListener(DispatchMode):
    """Catches what runs with no call from Python, as in TorchScript and C++ extensions."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._listener = listener

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with internals.without_function_modes():
            return self._listener.hear(func, args, kwargs or {}, sys._getframe(1))


def call_traced(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Its frame is where the traced code begins."""
    return function(*args, **kwargs)
