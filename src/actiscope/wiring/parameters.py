"""This module tests that every parameter gets a gradient, and that the model owns all it uses."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from actiscope.capture import torch_internals as internals
from actiscope.capture.modules import ModuleNode, own_parameters
from actiscope.capture.signal_sources import experts_in
from actiscope.capture.tensors import readable, tensors_in
from actiscope.core.findings import NO_GRADIENT, NOT_OWNED, NOTE, WARNING, Finding
from actiscope.core.names import gradient_of
from actiscope.graph.flow import tensors_of
from actiscope.graph.torch_internals import has_reentrant_checkpoint
from actiscope.wiring.answers import ALL_NAN, Answer, fault
from actiscope.wiring.runner import CallEvent, Runner, error_line, held_in_attributes, is_all_below

_MOST_STEPS = 6  # in which weights that start at zero are taken to leave it
_MOST_NAMED = 3
_UNUSED = "the forward pass does not use it", "Call it in forward(), or remove it."
_CUT_OFF = (
    "backward does not reach it",
    "Check the code after this layer for a .detach(), .data, no_grad or a reentrant checkpoint, "
    "and check that the layer's result is used.",
)
_ZERO = (
    "its gradient is exactly zero",
    "Look for a multiplication by zero, as when two layers in a row start at zero, or for a step "
    "function such as round() or sign().",
)


class _Parameter(NamedTuple):
    """Identifies one of the model's trainable parameters."""

    node: ModuleNode
    name: str
    tensor: Tensor


class _UsedTensors(TorchFunctionMode):
    """Notes each parameter that a torch function computes with."""

    def __init__(self, wanted: Mapping[int, object]) -> None:
        """`wanted` has the ids of the tensors to note besides parameters."""
        super().__init__()
        self._wanted = wanted
        self.running: list[CallEvent] = []
        self.found: dict[int, tuple[Tensor, ModuleNode | None]] = {}  # in order, with the caller

    def note_event(self, event: CallEvent, _value: object) -> None:
        self.running = self.running[:-1] if event.is_output else [*self.running, event]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for each in tensors_of([args, list((kwargs or {}).values())]) if tensors_of(result) else ():
            if isinstance(each, nn.Parameter) or id(each) in self._wanted:
                self.found.setdefault(
                    id(each), (each, self.running[-1].node if self.running else None)
                )
        return result


def parameters(runner: Runner) -> tuple[Answer, Answer]:
    """Ask whether every parameter gets a gradient, and whether the model owns every one it uses.

    A parameter needs one in only one mode: a layer may be dropped at random, or only help training.
    """
    if runner.is_all_nan:
        return Answer(why_not=ALL_NAN), Answer(why_not=ALL_NAN)
    model, held = runner.model, _held_in_attributes(runner)
    used, trainable = _UsedTensors(held), _trainable(runner)
    lacking: dict[int, bool] | None = None  # by id: whether its gradient was zero, and not None
    problem = ""
    for is_training in (True, False):
        if lacking == {}:
            break
        try:
            model.train(is_training)
            found = _lacking_in_first_steps(runner, trainable, used)
        except Exception as error:  # such as a batch norm that gets one value in train mode
            problem = error_line(error)
            continue
        before = found if lacking is None else lacking
        lacking = {key: is_zero or before[key] for key, is_zero in found.items() if key in before}
    if lacking is None:
        failed = Answer(why_not=f"a pass with gradients raised {problem}")
        return failed, _ownership(runner, used, held) if used.found else failed
    return _gradients(runner, trainable, lacking, used), _ownership(runner, used, held)


def _trainable(runner: Runner) -> dict[int, _Parameter]:
    found: dict[int, _Parameter] = {}
    for node in runner.index:
        if (module := node.module()) is None:
            continue
        for name, each in own_parameters(module).items():
            if each.requires_grad and not nn.parameter.is_lazy(each) and each.numel():
                found.setdefault(id(each), _Parameter(node, name, each))
    return found


def _lacking_in_first_steps(
    runner: Runner, trainable: Mapping[int, _Parameter], used: _UsedTensors
) -> dict[int, bool]:
    """As in training, a weight that starts at zero leaves it only once it has had a gradient."""
    at_zero = {id(each.parameter): each for each in runner.trials if is_all_below(each.own, 0)}
    for each in at_zero.values():
        each.parameter.data = each.own
    for step in itertools.count(1):
        lacking = _lacking_gradients(runner, trainable, used)
        if not (moved := at_zero.keys() & (trainable.keys() - lacking.keys())) or not lacking:
            break
        for each in map(at_zero.pop, moved if step < _MOST_STEPS else list(at_zero)):
            each.parameter.data = each.trial
    return lacking


def _lacking_gradients(
    runner: Runner, trainable: Mapping[int, _Parameter], used: _UsedTensors
) -> dict[int, bool]:
    leaves = [each.tensor for each in trainable.values()]
    with torch.enable_grad():
        with runner.call_events(used.note_event), used:
            output = runner.call(runner.inputs.tensors)
        roots = [each for _, each in tensors_in(output) if each.requires_grad]
        gradients = _gradients_of(roots, leaves) if roots and leaves else [None] * len(leaves)
    return {
        key: each is not None
        for key, each in zip(trainable, gradients, strict=True)
        if each is None or _is_zero(each)
    }


def _gradients_of(roots: list[Tensor], leaves: list[Tensor]) -> list[Tensor | None]:
    # At random, since a plain sum of probabilities has no gradient.
    seeds = [torch.empty_like(each).uniform_(-1, 1) for each in roots]
    if not has_reentrant_checkpoint(roots):
        # Unlike backward(), this runs no hook that updates a weight or waits for other ranks.
        return list(torch.autograd.grad(roots, leaves, seeds, allow_unused=True))
    with contextlib.ExitStack() as undo:
        for leaf in leaves:
            undo.callback(setattr, leaf, "grad", leaf.grad)
            undo.enter_context(internals.without_accumulation_hooks(leaf))
            leaf.grad = None
        torch.autograd.backward(roots, seeds)
        return [each.grad for each in leaves]


def _is_zero(gradient: Tensor) -> bool:
    found = readable(gradient) if gradient.layout == torch.strided else ""
    return not isinstance(found, str) and is_all_below(found.tensor, 0)


def _gradients(
    runner: Runner,
    trainable: Mapping[int, _Parameter],
    lacking: Mapping[int, bool],
    used: _UsedTensors,
) -> Answer:
    if not trainable:
        return Answer(why_not="no parameter has requires_grad=True")
    mixtures = filter(None, map(experts_in, runner.model.modules()))
    of_experts = {
        id(p) for each in mixtures for module in each.modules for p in module.parameters()
    }
    learning = {each.node for key, each in trainable.items() if key not in lacking}
    groups: dict[tuple[str, str], list[_Parameter]] = {}
    idle = 0
    for key in (each for each in dict.fromkeys([*used.found, *trainable]) if each in lacking):
        if lacking[key] and trainable[key].node in learning:
            continue  # as a bias may be, which a later norm takes out again
        if key in of_experts and (key not in used.found or lacking[key]):
            idle += 1
        else:
            cause = _ZERO if lacking[key] else _CUT_OFF if key in used.found else _UNUSED
            groups.setdefault(cause, []).append(trainable[key])
    remark = (
        f"{idle} parameters belong to experts that this batch did not choose." if idle else None
    )
    return Answer([_no_gradient(*each) for each in groups.items()], remark=remark)


def _no_gradient(cause: tuple[str, str], group: list[_Parameter]) -> Finding:
    # What cuts off several layers comes after the last of them.
    node = group[0 if cause == _UNUSED else -1].node
    name = next(each.name for each in group if each.node is node)
    message = f"This layer's {name} is trainable, but {cause[0]}."
    if others := list(dict.fromkeys(each.node.name for each in group if each.node is not node)):
        message += f" The same goes for {_listed(others)}."
    names = [f"{each.node.name}.{each.name}" for each in group]
    return fault(
        NO_GRADIENT, node.name, message, cause[1], tensor=gradient_of(name), parameters=names
    )


def _ownership(
    runner: Runner, used: _UsedTensors, held: Mapping[int, tuple[ModuleNode, str]]
) -> Answer:
    own = {id(each) for each in runner.model.parameters()}
    groups: dict[tuple[ModuleNode, bool], list[tuple[str, Tensor]]] = {}
    for key, (tensor, caller) in used.found.items():
        if key not in own:
            node, path = held.get(key, (caller or runner.root, f"a {list(tensor.shape)} tensor"))
            groups.setdefault((node, key in held), []).append((path, tensor))
    return Answer([_not_owned(*place, group) for place, group in groups.items()])


def _not_owned(node: ModuleNode, is_held: bool, group: list[tuple[str, Tensor]]) -> Finding:
    names = [path for path, _ in group]
    message = f"This module uses parameters that model.parameters() lacks: {_listed(names)}."
    message += " They are not trained, saved, or moved by .to()."
    advice = (
        "Make layers in __init__, not in forward(), and assign them to attributes of the model."
    )
    if is_held and any("[" in each for each in names):
        advice = "Keep layers in an nn.ModuleList or nn.ModuleDict, and parameters in an"
        advice += " nn.ParameterList, not in a plain list or dict."
    elif is_held:
        advice = "Wrap the tensor in nn.Parameter as the last operation, as in"
        advice += " nn.Parameter(values.to(device))."
    # A frozen network may have been kept out of the checkpoint on purpose.
    level = WARNING if any(each.requires_grad for _, each in group) else NOTE
    return fault(NOT_OWNED, node.name, message, advice, level=level, parameters=names)


def _held_in_attributes(runner: Runner) -> dict[int, tuple[ModuleNode, str]]:
    """Find what looks like a parameter in the modules' plain attributes, with its path there."""
    found: dict[int, tuple[ModuleNode, str]] = {}
    for node, path, value in held_in_attributes(runner.index):
        if isinstance(value, nn.Module):
            found |= {id(each): (node, name) for name, each in value.named_parameters(path)}
        elif isinstance(value, nn.Parameter) or (value.requires_grad and _is_own_leaf(value)):
            found[id(value)] = node, path
    return found


def _is_own_leaf(tensor: Tensor) -> bool:
    """Whether it is a leaf, or one operation away from one, as `nn.Parameter(x).cuda()` is."""
    inputs = [each for each, _ in tensor.grad_fn.next_functions if each] if tensor.grad_fn else []
    return len(inputs) <= 1 and all(each.name().endswith("AccumulateGrad") for each in inputs)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
