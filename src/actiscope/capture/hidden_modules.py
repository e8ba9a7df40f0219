"""This module finds the modules whose hooks did not run, and explains why where it can.

The usual causes are torch.compile, TorchScript, DataParallel and fused transformer layers.
"""

from collections.abc import Collection, Container, Iterable, Iterator

import torch
from torch import nn

from actiscope.capture.compiler_internals import (
    has_compiled_anything,
    is_compiled,
    is_under_compile,
)
from actiscope.capture.modules import ModuleIndex, ModuleNode
from actiscope.capture.steps import StepCounter

_REMEDY = "To see the activations, use watch(model, compiled=True)."
COMPILED = f"Inside torch.compile, weights are shown but activations are hidden. {_REMEDY}"
UNSEEN = (
    "The model is being updated, but no call of it is seen, as under torch.compile. "
    f"So weights are shown but activations are hidden. {_REMEDY}"
)
SCRIPTED = "Inside TorchScript, weights are shown but activations are hidden."
REPLICATED = (
    "Inside DataParallel, weights are shown but activations are hidden, since copies of the "
    "modules do the work. DistributedDataParallel hides nothing."
)
_FUSED = (
    "Inside a fused TransformerEncoderLayer, weights are shown but activations are hidden. "
    "To see them, use torch.backends.mha.set_fastpath_enabled(False)."
)
OUT_OF_REACH = (
    "No call of this layer was seen. compiled=True cannot see into torch.cond, torch.func or a "
    "nested_compile_region."
)
_BYPASSED = "This layer was called by .forward(), which runs no hook. Call it as layer(x) instead."
# These appear in the status. The others are shown only when such a module is selected.
STATUS_REASONS = (COMPILED, UNSEEN, SCRIPTED, REPLICATED)
# The short form of each reason, which follows "not 3 layers" in the coverage text.
SHORT_REASONS = {
    **dict.fromkeys((COMPILED, UNSEEN, OUT_OF_REACH), "inside torch.compile"),
    SCRIPTED: "inside TorchScript",
    REPLICATED: "inside DataParallel",
    _FUSED: "inside a fused TransformerEncoderLayer",
}
_NEVER_CALLED = nn.Module.forward

Uncalled = Iterator[tuple[ModuleNode, str | None]]


def uncalled_in_pass(
    nodes: Iterable[ModuleNode], entry: ModuleNode, called: Collection[ModuleNode]
) -> Uncalled:
    """Yield each module that a pass did not call, with the reason if one is known.

    Iterate before the pass's frames return, since it looks for torch.compile on the stack.
    """
    if not (nodes := [node for node in nodes if node not in called]):
        return
    above_called = _ancestors(called)
    inside: dict[ModuleNode | None, str | None] = {None: COMPILED if is_under_compile() else None}

    def why_inside(node: ModuleNode | None) -> str | None:
        if node is not None and node not in inside:
            inside[node] = None  # a model can contain itself
            alone = node in called and node not in above_called
            own = (
                COMPILED
                if alone and node.wrapper
                else _hides_inside(node.module(), ran_alone=alone)
            )
            inside[node] = own or why_inside(node.parent)
        return inside[node]

    for node in nodes:
        if not _can_be_called(node):
            yield node, None
        else:
            yield node, why_inside(node.parent) or (_BYPASSED if node is entry else None)


def uncovered(
    module_index: ModuleIndex, counter: StepCounter, entries: Collection[ModuleNode]
) -> list[ModuleNode]:
    """Return the modules of an updated model that lie outside the passes of these entries."""
    covered = {node for entry in entries for node in module_index.inside(entry)}
    return [
        node for root in counter.roots for node in module_index.inside(root) if node not in covered
    ]


def uncalled_in_step(
    nodes: Iterable[ModuleNode], counter: StepCounter, entries: Collection[ModuleNode]
) -> Uncalled:
    """Yield each module that no pass of a step covered, with the reason if one is known.

    `nodes` are those that `uncovered` has returned for the same entries.
    """
    above_entries = _ancestors(entries)
    reasons: dict[ModuleNode | None, str | None] = {}
    for node in nodes:
        if node.parent in reasons:
            reasons[node] = reasons[node.parent]
        elif node not in above_entries:
            reasons[node] = _why_unseen(node, counter.parameters)
        yield node, reasons.get(node) if _can_be_called(node) else None


def _why_unseen(node: ModuleNode, updated: Container[int] | None) -> str | None:
    """Return UNSEEN if the module has gradients, and so may have run under torch.compile."""
    if (module := node.module()) is None or not has_compiled_anything():
        return None
    parameters = module.parameters()
    # Reading a .grad while another thread's zero_grad() frees it corrupts the heap.
    ours = (each for each in parameters if updated is None or id(each) in updated)
    return UNSEEN if any(each.is_leaf and each.grad is not None for each in ours) else None


def _ancestors(nodes: Iterable[ModuleNode]) -> Container[ModuleNode]:
    found: set[ModuleNode] = set()
    for node in nodes:
        above = node.parent
        while above is not None and above not in found:
            found.add(above)
            above = above.parent
    return found


def _hides_inside(module: nn.Module | None, *, ran_alone: bool) -> str | None:
    """Return why the hooks inside a module do not run, if there is a known reason.

    `ran_alone` says that the module was called and none of its descendants was.
    """
    if isinstance(module, torch.jit.ScriptModule):
        return SCRIPTED
    if module is not None and is_compiled(module):
        return COMPILED
    if ran_alone and isinstance(module, nn.DataParallel):
        return REPLICATED
    return _FUSED if ran_alone and isinstance(module, nn.TransformerEncoderLayer) else None


def _can_be_called(node: ModuleNode) -> bool:
    module = node.module()
    if module is None or isinstance(module, torch.jit.ScriptModule):
        return module is not None
    return "forward" in vars(module) or type(module).forward is not _NEVER_CALLED
