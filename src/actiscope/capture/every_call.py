"""This module reports every call of chosen modules to a callback, without a scope or passes."""

import functools
import logging
from collections.abc import Callable, Iterable

import torch
from torch import nn

from actiscope.capture import devices
from actiscope.capture.hooks import ActiveModules, ModuleHooks
from actiscope.capture.modules import ModuleIndex, ModuleNode, holders_in, unwrapped
from actiscope.capture.torch_internals import is_replay, never_compiled, without_modes
from actiscope.core.names import nearest

NO_HOOKS_REASON = (
    "no hook runs inside torch.compile, TorchScript or a fused TransformerEncoderLayer"
)

Layers = Iterable[str | nn.Module] | str | nn.Module

_log = logging.getLogger("actiscope")


class EveryCall:
    """Hooks some of a model's modules, and passes each call's output to a callback.

    It uses the same hidden hooks as a scope, so copies and exports of the model carry none. A
    recomputation by activation checkpointing does not count as a call.
    """

    def __init__(
        self, model: nn.Module, layers: Layers | None, take: Callable[[str, object], None]
    ) -> None:
        """`take` receives a layer's name and output. `layers` defaults to the model's leaves."""
        check_model(model)
        module_index, active = ModuleIndex(model, None, None), ActiveModules()
        nodes = _leaves(module_index) if layers is None else _chosen(module_index, layers)
        self.names = [node.name for node in nodes]
        self._take, self._has_failed = take, False
        self._hooks = {
            node: ModuleHooks(
                (active, active),
                node,
                _do_nothing,
                functools.partial(self._after, node.name),
                _do_nothing,
            )
            for node in nodes
        }

    def attach(self) -> None:
        for node, hooks in self._hooks.items():
            if (module := node.module()) is not None:
                hooks.attach(module)

    def detach(self) -> None:
        for node, hooks in self._hooks.items():
            if (module := node.module()) is not None:
                hooks.detach(module)

    @never_compiled
    def _after(self, name: str, _module: nn.Module, _args: object, output: object) -> None:
        if torch.compiler.is_compiling() or is_replay() or devices.is_capturing():
            return
        try:
            without_modes(self._take, name, output)
        except Exception as error:
            if not self._has_failed:
                self._has_failed = True
                _log.warning("actiscope: training goes on, but reading %r failed: %r", name, error)


def check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")


@never_compiled
def _do_nothing(*_: object) -> None:
    pass


def _leaves(module_index: ModuleIndex) -> list[ModuleNode]:
    """Return the modules with no children, not counting children that only hold or make weights."""
    modules = [module for node in module_index if (module := node.module()) is not None]
    holders = (holder for module in modules for holder in holders_in(module).values())
    held = {node for holder in holders for node in module_index.within(holder)}
    outside = [node for node in module_index if node not in held]
    parents = {node.parent for node in outside}
    return [node for node in outside if node not in parents]


def _chosen(module_index: ModuleIndex, layers: Layers) -> list[ModuleNode]:
    if isinstance(layers, nn.ModuleDict):
        layers = layers.values()
    elif isinstance(layers, str) or not isinstance(layers, Iterable):
        layers = [layers]
    nodes: list[ModuleNode] = []
    for layer in layers:
        if isinstance(layer, str):
            nodes += _named(module_index, layer)
        elif not isinstance(layer, nn.Module):
            raise TypeError(f"A layer must be a module or a module's name, not {layer!r}.")
        elif (node := module_index.find(unwrapped(layer))) is None:
            raise ValueError(f"That {type(layer).__name__} is not part of the model.")
        else:
            nodes.append(node)
    return list(
        dict.fromkeys(each for node in nodes for each in _callable_nodes(module_index, node))
    )


def _callable_nodes(module_index: ModuleIndex, node: ModuleNode) -> list[ModuleNode]:
    """Return the node, or the contents of a ModuleList or ModuleDict, which is never called."""
    if not isinstance(node.module(), nn.ModuleList | nn.ModuleDict):
        return [node]
    children = (each for each in module_index.inside(node) if each.parent is node)
    return [each for child in children for each in _callable_nodes(module_index, child)]


def _named(module_index: ModuleIndex, name: str) -> list[ModuleNode]:
    if name in module_index.names:
        return [module_index.names[name]]
    root = module_index.roots[0]()
    # The root's empty name, and the second name of a module that is used twice.
    aliases = dict(root.named_modules(remove_duplicate=False)) if root is not None else {}
    if name in aliases and (node := module_index.find(aliases[name])):
        return [node]
    if not (matching := module_index.matching(name)):
        raise ValueError(f"There is no layer named {name!r}. {nearest(name, module_index.names)}")
    return [node for node in module_index if node in matching]
