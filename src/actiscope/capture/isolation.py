"""This module runs the user's model for a probe, trace or comparison, and undoes the side effects.

`isolated` saves the random state, and the state of each module that the block uses.
"""

import contextlib
import inspect
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from actiscope.capture import torch_internals as internals
from actiscope.capture.compiler_internals import is_compiled
from actiscope.capture.hooks import replace_users_hooks, users_hooks
from actiscope.capture.private_names import UNDOING, require
from actiscope.capture.saved_objects import (
    SavedObjects,
    function_of,
    is_actiscope,
    is_users_class,
    restore_items,
)
from actiscope.capture.saved_tensors import SavedTensors
from actiscope.capture.torch_internals import HOOK_TABLES, MEMBER_TABLES, never_compiled

Purpose = Literal["probe", "trace", "compare"]

# These read a module's __dict__ only to find one name in it.
_LOOK_UPS = {vars(nn.Module)[f"__{name}attr__"].__code__ for name in ("get", "set", "del")}


class RandomState:
    """Saves the state of Python's, NumPy's and torch's global random generators for `restore`."""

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
def isolated(
    models: list[nn.Module], purpose: Purpose, others: Iterable[object] = ()
) -> Iterator[None]:
    """Run a block with gradients off, then restore the random state and the modules' state.

    Using state that cannot be restored raises RuntimeError first. The state of `others`, such
    as optimizers, is restored too. The purposes differ in how they find what the block changes:

    - "probe" saves what an attribute of any module holds when this thread first reads it, and a
      large tensor when an operator is about to write to it.
    - "trace" does the first of those. It records every operator anyway, and undoes writes itself.
    - "compare" does the second. It saves all that the models hold beforehand, because it runs
      compiled code, and torch.compile would trace into our `__getattribute__`.
    """
    require(UNDOING)
    with contextlib.ExitStack() as undo:
        undo.enter_context(_signals_deferred())
        undo.callback(RandomState(models).restore)
        undo.enter_context(torch.no_grad())
        # A cast made with no gradient would otherwise be used again by the next training pass.
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # TorchScript tunes itself to the calls that it sees, which changes how it rounds.
        undo.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
        saved = _SavedModules(undo, purpose)
        for model in models:
            saved.save_tree(model)
        for each in others:
            saved.save_object(each)
        with contextlib.ExitStack() as noticing:
            if purpose != "compare":
                noticing.enter_context(_attribute_reads.reported_to(saved.on_read))
            if purpose == "probe":
                noticing.enter_context(register_optimizer_step_pre_hook(saved.save_object))
            if purpose != "trace":
                noticing.enter_context(saved.tensors.watching_writes())
            yield


class _SavedModules:
    """Saves each module's attributes, and what an attribute holds when it is first read.

    So what a module only refers to, such as its trainer, costs nothing unless the call uses it.
    """

    def __init__(self, undo: contextlib.ExitStack, purpose: Purpose) -> None:
        self._undo, self._purpose, self._thread = undo, purpose, threading.get_ident()
        self.tensors = SavedTensors(undo)
        self._objects = SavedObjects(undo, self._save_found)
        # By id: the module, its attributes as they were, and the names that have been read.
        self._modules: dict[int, tuple[nn.Module, dict[str, Any], set[str]]] = {}
        self._tensors: dict[int, Tensor] = {}
        self._is_saving = False

    def save_tree(self, model: nn.Module) -> None:
        """Save a module and all its submodules."""
        if id(model) in self._modules:
            return
        if not internals.is_built(model):  # still in __init__, so it has no earlier state
            self._modules[id(model)] = model, {}, set()
            return
        modules = [each for each in model.modules() if id(each) not in self._modules]
        # Compiled code writes without going through an operator that could be noticed.
        compiled = (each for each in modules if self._purpose == "compare" and is_compiled(each))
        for tensor in (tensor for each in compiled for tensor in each.parameters()):
            self._save_tensor(tensor, copy=True)
        for module in modules:
            self._save_attributes(module)
        for module in modules:
            self._save_members(module)
            if self._purpose == "compare":
                self._read_all(module)

    def on_read(self, module: nn.Module, name: str) -> None:
        """Save what an attribute holds, just before this thread reads it from any module."""
        known = self._modules.get(id(module))
        if self._is_saving or (known and name in known[2]):
            return
        self._is_saving = True
        try:
            self.save_tree(module)
            if name != "__dict__":
                self._read(module, name)
            elif _reads_every_attribute(sys._getframe(2)):
                self._read_all(module)
        finally:
            self._is_saving = False

    def save_object(self, value: object, *_: object) -> None:
        """Save an object that is not a module. As an optimizer hook, it ignores other threads."""
        if threading.get_ident() == self._thread:
            self._objects.save(value, type(value).__name__)

    def _save_attributes(self, module: nn.Module) -> None:
        before = dict(vars(module))
        self._modules[id(module)] = module, before, {*HOOK_TABLES, *MEMBER_TABLES}
        self._undo.callback(_restore_module, module, type(module), before)
        if isinstance(module, nn.parallel.DistributedDataParallel):
            # Other ranks may not be making this call, so it must exchange nothing with them.
            vars(module).update(require_forward_param_sync=False, require_backward_grad_sync=False)

    def _save_members(self, module: nn.Module) -> None:
        attributes, title = vars(module), type(module).__name__
        # Batch norm's operator does not declare that it writes the running statistics.
        for buffer in internals.buffers_of(module).values():
            if buffer is not None:
                self._save_tensor(buffer, copy=True)
        self._objects.save(type(module), title)
        if isinstance(module, torch.jit.ScriptModule):
            for name in internals.scripted_attributes(module):
                self._undo.callback(setattr, module, name, value := getattr(module, name))
                self._objects.save(value, f"{title}.{name}")
        else:
            self._objects.save([attributes[name] for name in MEMBER_TABLES], title)
        for name in HOOK_TABLES:
            hooks = users_hooks(attributes[name])
            self._undo.callback(replace_users_hooks, module, name, hooks)
            for _, hook in hooks:
                self._objects.save(hook, f"A hook of {title}")

    def _read_all(self, module: nn.Module) -> None:
        for name in (*self._modules[id(module)][1], *_methods_called_by(type(module))):
            self._read(module, name)

    def _read(self, module: nn.Module, name: str) -> None:
        _, before, read = self._modules[id(module)]
        if name in read:
            return
        title = f"{type(module).__name__}.{name}"
        if name in before and vars(module).get(name) is before[name]:
            vars(module)[name] = self._objects.save(before[name], title)
        else:
            for kind in type(module).__mro__:  # all of them, since super() reads unnoticed
                if name in vars(kind):
                    self._objects.save(function_of(vars(kind)[name]), title)
        read.add(name)

    def _save_found(self, value: nn.Module | Tensor | torch.Generator) -> None:
        if isinstance(value, torch.Generator):
            self.tensors.save_generator(value)
        elif isinstance(value, Tensor):
            self._save_tensor(value, copy=False)
        else:
            self.save_tree(value)

    def _save_tensor(self, tensor: Tensor, *, copy: bool) -> None:
        if id(tensor) not in self._tensors:
            self._tensors[id(tensor)] = tensor
            self.tensors.save(tensor, copy=copy)


class _AttributeReads:
    """Reports reads of module attributes, by patching `nn.Module.__getattribute__`.

    The patch stays for as long as any thread has a listener. A forward hook would miss
    `teacher.eval()`, `teacher.forward(x)` and every other method.
    """

    def __init__(self) -> None:
        self._listeners: dict[int, tuple[Callable[[nn.Module, str], None], ...]] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def reported_to(self, listener: Callable[[nn.Module, str], None]) -> Iterator[None]:
        listeners, thread = self._listeners, threading.get_ident()

        @never_compiled
        def read(module: nn.Module, name: str) -> Any:
            if not torch.compiler.is_compiling():
                for each in listeners.get(threading.get_ident(), ()):
                    each(module, name)
            return super(nn.Module, module).__getattribute__(name)

        outer = listeners.get(thread, ())
        try:
            with self._lock:
                listeners[thread] = (*outer, listener)
                nn.Module.__getattribute__ = read  # type: ignore[method-assign,assignment]
            yield
        finally:
            with self._lock:
                listeners[thread] = outer
                if not any(listeners.values()):
                    listeners.clear()
                    del nn.Module.__getattribute__


_attribute_reads = _AttributeReads()


def _reads_every_attribute(reader: Any) -> bool:
    """Whether the code that asks for a module's `__dict__` may use anything in it."""
    return not is_actiscope(reader.f_globals.get("__name__")) and reader.f_code not in _LOOK_UPS


def _methods_called_by(kind: type[nn.Module]) -> list[str]:
    """Return "forward" and the names that it uses, following the methods of the user's classes."""
    tables = [vars(each) for each in kind.__mro__ if is_users_class(each)]
    names = ["forward"]
    for name in names:
        for table in (each for each in tables if name in each):
            function: Any = function_of(table[name])
            code = getattr(inspect.unwrap(function), "__code__", None)
            names += [each for each in (code.co_names if code else ()) if each not in names]
    return names


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """Delay the user's signal handlers until after the block.

    Otherwise, restoring the state could undo a flag that a handler had set. Ctrl-C with Python's
    own handler still interrupts at once.
    """
    arrived: list[tuple[int, Any]] = []
    handlers: dict[int, Any] = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in map(int, signal.valid_signals()):
                handler = signal.getsignal(number)
                if callable(handler) and handler is not signal.default_int_handler:
                    handlers[number] = handler
                    signal.signal(number, lambda *event: arrived.append(event))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for signalled, frame in arrived:
            handlers[signalled](signalled, frame)


def _restore_module(module: nn.Module, kind: type[nn.Module], before: dict[str, Any]) -> None:
    attributes = vars(module)
    # A scope may have replaced the hook tables meanwhile.
    restore_items(attributes, before | {name: attributes[name] for name in HOOK_TABLES})
    if type(module) is not kind:  # a lazy module's first call makes it an ordinary one
        module.__class__ = kind
