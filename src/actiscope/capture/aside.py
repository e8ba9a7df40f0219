"""Running a model aside from its training, and leaving no trace."""

import contextlib
import functools
import random
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actiscope.capture.torch_internals import HOOK_TABLES, buffers_of, never_compiled


class Randomness:
    """The state of Python's, NumPy's and torch's global generators, when it was made."""

    def __init__(self, models: Iterable[nn.Module]) -> None:
        devices = {each.device for model in models for each in model.parameters()}
        if torch.cuda.is_initialized():
            devices.add(torch.device("cuda", torch.cuda.current_device()))
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._cpu = torch.get_rng_state()
        self._devices = {
            device: torch.get_device_module(device).get_rng_state(device)
            for device in devices
            if device.type not in ("cpu", "meta")
        }

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._cpu)
        for device, state in self._devices.items():
            torch.get_device_module(device).set_rng_state(state, device)


class Aside:
    """Remembers modules as they are, and lends them copies of what a call may change.

    Writing old values back instead would spoil a backward pass that is still to come.
    """

    def __init__(self, undo: contextlib.ExitStack) -> None:
        self._undo, self._seen = undo, set[int]()
        self._copies: dict[int, Tensor] = {}

    def add(self, model: nn.Module) -> None:
        if id(model) not in self._seen:
            for module in [each for each in model.modules() if id(each) not in self._seen]:
                self._seen.add(id(module))
                self._set_aside(module)

    @contextlib.contextmanager
    def adding_all_used(self) -> Iterator[None]:
        """Any other module too, as this thread first calls it or changes its mode.

        A hook would come too late for `eval()`.
        """
        threads = {threading.get_ident()}
        with contextlib.ExitStack() as stack:
            stack.callback(threads.clear)
            for name in ("__call__", "train"):
                original = vars(nn.Module)[name]
                stack.callback(setattr, nn.Module, name, original)
                setattr(nn.Module, name, self._noticing(original, threads))
            yield

    def _noticing(self, method: Any, threads: set[int]) -> Any:
        @functools.wraps(method)
        @never_compiled
        def noticed(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling() and threading.get_ident() in threads:
                self.add(module)
            return method(module, *args, **kwargs)

        return noticed

    def _set_aside(self, module: nn.Module) -> None:
        undo, buffers = self._undo, buffers_of(module)
        if isinstance(module, nn.modules.lazy.LazyModuleMixin):
            return  # its first call makes it another module
        undo.callback(_put_back, vars(module), dict(vars(module)))
        undo.callback(setattr, module, "training", module.training)  # a script keeps it elsewhere
        for name, buffer in list(buffers.items()):
            undo.callback(buffers.__setitem__, name, buffer)
            if buffer is not None:
                if id(buffer) not in self._copies:
                    self._copies[id(buffer)] = buffer.clone()
                buffers[name] = self._copies[id(buffer)]
        # LoRA layers merge their weights in eval(), and an embedding may renormalise its rows.
        may_write = type(module).train is not nn.Module.train or vars(module).get("max_norm")
        for parameter in module.parameters(recurse=False):
            if parameter.is_leaf:
                undo.callback(setattr, parameter, "grad", parameter.grad)
                parameter.grad = None
            if may_write and type(parameter) is nn.Parameter:
                undo.callback(setattr, parameter, "data", parameter.data)
                parameter.data = parameter.data.clone()


@contextlib.contextmanager
def aside(models: list[nn.Module]) -> Iterator[Aside]:
    """With gradients off. Random state and the modules' own state are put back after."""
    with contextlib.ExitStack() as undo:
        undo.callback(Randomness(models).restore)
        undo.enter_context(torch.no_grad())
        # A cast made with no gradient would otherwise be used again by the next training pass.
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        modules = Aside(undo)
        for model in models:
            modules.add(model)
        yield modules


def _put_back(attributes: dict[str, Any], before: dict[str, Any]) -> None:
    """A cache's length must go back with its buffer. The hook tables are a scope's own affair."""
    for name in attributes.keys() - before.keys():
        del attributes[name]
    attributes.update({name: each for name, each in before.items() if name not in HOOK_TABLES})
