"""Running a model aside from its training, and leaving no trace."""

import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actiscope.capture.compiler_internals import has_compiled_anything
from actiscope.capture.torch_internals import buffers_of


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


@contextlib.contextmanager
def aside(models: list[nn.Module]) -> Iterator[None]:
    """With gradients off. Random state, buffers, `.grad` and train or eval are put back after."""
    modules = list({id(each): each for model in models for each in model.modules()}.values())
    with contextlib.ExitStack() as stack:
        stack.callback(Randomness(models).restore)
        stack.enter_context(torch.no_grad())
        # A cast made with no gradient would otherwise be used again by the next training pass.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        if has_compiled_anything():
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        copies: dict[int, Tensor] = {}
        for module in modules:
            stack.callback(setattr, module, "training", module.training)
            _lend_copies(buffers_of(module), copies, stack)
        for parameter in {
            id(each): each for model in models for each in model.parameters()
        }.values():
            if parameter.is_leaf and not nn.parameter.is_lazy(parameter):
                stack.callback(setattr, parameter, "grad", parameter.grad)
                parameter.grad = None
        yield


def _lend_copies(buffers: Any, copies: dict[int, Tensor], stack: contextlib.ExitStack) -> None:
    """Writing the old values back instead would spoil a backward pass that is still to come."""
    for name, buffer in list(buffers.items()):
        stack.callback(buffers.__setitem__, name, buffer)
        if buffer is not None and not nn.parameter.is_lazy(buffer):
            if id(buffer) not in copies:
                copies[id(buffer)] = buffer.clone()
            buffers[name] = copies[id(buffer)]
