"""This module runs a model's extra passes, compares them, and undoes all that they do."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from actiscope.capture.compiler_internals import uncompiled
from actiscope.capture.isolation import RandomState, isolated
from actiscope.capture.modules import ModuleIndex, ModuleNode
from actiscope.capture.signal_sources import experts_in
from actiscope.capture.tensors import FLOATS, MAX_DEPTH, readable, tensors_in
from actiscope.capture.watcher import unwatched
from actiscope.core.names import call_name
from actiscope.wiring.inputs import ModelInputs

_TOLERANCE = 1e-4  # of a tensor's largest magnitude
_MASKED = -9e3  # a value below this is taken to be a mask's
_TINY, _TRIAL_STD = 1e-4, 0.02
_MOST_ITEMS = 1000  # of a list or dict, among which layers are looked for
_GLANCE = 1024  # values of a parameter that usually show that it is not zero
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)

Pair = tuple[Tensor, Tensor]
# Given one tensor from two passes, this returns the parts that should be equal. There is a pair
# for each way in which the tensor may be laid out, and none if it fits none.
Parts = Callable[[Tensor, Tensor], list[Pair]]


class PassFailedError(Exception):
    """The model raised an error on an altered batch."""


class CallEvent(NamedTuple):
    """A call event is the moment at which a module's call begins or returns."""

    call: str
    node: ModuleNode
    is_output: bool


class FirstDifference(NamedTuple):
    """Says where a pass first differs from another, though it should not."""

    tap: str
    where: str  # a phrase


class TrialWeight(NamedTuple):
    """A trial weight is a parameter that is about zero, with the random values that stand in."""

    parameter: nn.Parameter
    own: Tensor
    trial: Tensor


class Runner:
    """Runs one model in eval mode, each time from the same random state."""

    is_random = False  # its passes are known to differ, but only by the random numbers they draw

    def __init__(
        self,
        model: nn.Module,
        inputs: ModelInputs,
        index: ModuleIndex,
        trials: Sequence[TrialWeight],
    ) -> None:
        self.model, self.inputs, self.index, self.trials = model, inputs, index, trials
        self.root = index.outermost()[0]
        self._randomness = RandomState([model])
        # Experts get other numbers of tokens when a batch changes, and so round differently.
        self._has_experts = any(map(experts_in, model.modules()))
        self._rounding = _rounding_of(model)
        self.outputs = self.run(inputs.tensors, may_raise=True)
        self.is_all_nan = bool(self.outputs) and all(each.isnan().all() for each in self.outputs)

    def call(self, tensors: Sequence[Tensor], *, is_seeded: bool = True) -> Any:
        args, kwargs = self.inputs.call_with(tensors)
        if is_seeded:
            self._randomness.restore()
        return self.model(*args, **kwargs)

    def run(
        self, tensors: Sequence[Tensor], *, is_seeded: bool = True, may_raise: bool = False
    ) -> list[Tensor]:
        """Return copies of the tensors in the model's output, since it may reuse their memory."""
        try:
            return _copies(self.call(tensors, is_seeded=is_seeded))
        except Exception as error:
            if may_raise:
                raise
            raise PassFailedError(error_line(error)) from error

    def difference(self, pairs: Sequence[Pair], *, is_reshaped: bool = False) -> float:
        """Return the least relative difference in any pair, or 0 if that may be only rounding."""
        least = min(map(_relative_difference, pairs), default=0.0)
        tolerance = self._rounding if is_reshaped or self._has_experts else _TOLERANCE
        return least if least > tolerance else 0.0

    def locate(
        self,
        first: Sequence[Tensor],
        second: Sequence[Tensor],
        parts: Parts,
        *,
        is_seeded: bool = True,
    ) -> FirstDifference:
        """Run two batches again, and find the first layer in which `parts` differ."""
        before: dict[CallEvent, list[Tensor]] = {}
        with self.call_events(lambda event, value: before.update({event: _copies(value)})):
            self.run(first)
        is_reshaped = any(a.shape != b.shape for a, b in zip(first, second, strict=True))
        found: list[FirstDifference] = []
        order: list[CallEvent] = []

        def compare(event: CallEvent, value: object) -> None:
            if not found and (event.is_output or event.node is not self.root):
                for a, b in zip(before.get(event, ()), _copies(value), strict=False):
                    # A mask that is passed from layer to layer may rightly differ.
                    is_data = a.is_floating_point() and bool(a.isfinite().any())
                    if is_data and self.difference(parts(a, b), is_reshaped=is_reshaped):
                        found.append(self._difference_between(event, order[-1]))
                        break
            order.append(event)

        with self.call_events(compare):
            self.run(second, is_seeded=is_seeded)
        return found[0] if found else FirstDifference(self.root.name, "somewhere in the model")

    @contextlib.contextmanager
    def call_events(self, note: Callable[[CallEvent, object], None]) -> Iterator[None]:
        """Call `note` with each module's first input, and then its output, during one pass."""
        counts, running = Counter[ModuleNode](), list[CallEvent]()

        def before(module: nn.Module, args: Any, kwargs: Any) -> None:
            if (node := self.index.find(module)) is not None:
                counts[node] += 1
                running.append(CallEvent(call_name(node.name, counts[node]), node, False))
                note(running[-1], [each for _, each in tensors_in((args, kwargs), 1)])

        def after(_module: nn.Module, _args: Any, output: object) -> None:
            note(running.pop()._replace(is_output=True), output)

        with contextlib.ExitStack() as hooks:
            for module in (each.module() for each in self.index):
                if module is not None and not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(after, always_call=True))
            yield

    def _difference_between(self, at: CallEvent, last: CallEvent) -> FirstDifference:
        """Blame the code that ran between the last event and this one."""
        if at.is_output and not last.is_output:
            return FirstDifference(at.call, f"in {at.call}")
        callers = (each for each in at.node.ancestors() if _has_forward(each))
        owner = at.node if at.is_output else next(callers, self.root)
        places = [f"after {last.call}"] if last.is_output else []
        places += [] if at.is_output else [f"before {at.call}"]
        where = f"in the forward() of {owner.name}, {' and '.join(places)}"
        # The whole model is no answer to "which layer", so name the first that gets wrong values.
        return FirstDifference(at.call if owner is self.root else owner.name, where)


@contextlib.contextmanager
def running(model: nn.Module, inputs: ModelInputs, index: ModuleIndex) -> Iterator[Runner]:
    """Yield a `Runner`. Afterwards, the model and the random state are as they were."""
    with (
        torch.inference_mode(False),
        _with_trial_weights(model) as trials,
        unwatched(),
        uncompiled(),
        isolated([model], "probe", inputs.objects),
    ):
        model.eval()
        for _, _, value in list(held_in_attributes(index)):
            if isinstance(value, nn.Module):
                value.eval()
        for encoder in (e for e in model.modules() if isinstance(e, nn.TransformerEncoder)):
            encoder.use_nested_tensor = False  # as in training; it would hide the padding
        for norm in (each for each in model.modules() if isinstance(each, _BATCH_NORMS)):
            if norm.running_mean is None:  # so it would use the batch's statistics in eval mode too
                like = next(itertools.chain(norm.parameters(), model.parameters()), torch.ones(1))
                norm.running_mean = like.new_zeros(norm.num_features)
                norm.running_var = like.new_ones(norm.num_features)
        yield Runner(model, inputs, index, trials)


@contextlib.contextmanager
def _with_trial_weights(model: nn.Module) -> Iterator[list[TrialWeight]]:
    """Give random values to weights that are zero, which would hide all that is before them."""
    generator, trials = torch.Generator().manual_seed(0), []
    with contextlib.ExitStack() as undo:
        for name, parameter in model.named_parameters():
            is_plain = type(parameter) is nn.Parameter and parameter.dtype in FLOATS
            if not is_plain or "bias" in name or isinstance(readable(parameter), str):
                continue
            if is_all_below(values := parameter.data, _TINY):
                undo.callback(setattr, parameter, "data", values)
                noise = torch.randn(values.shape, generator=generator, device="cpu")
                parameter.data = (_TRIAL_STD * noise).to(values)
                trials.append(TrialWeight(parameter, values, parameter.data))
        yield trials


def held_in_attributes(index: ModuleIndex) -> Iterator[tuple[ModuleNode, str, nn.Module | Tensor]]:
    """Yield the modules and tensors that the model holds unregistered, with their paths there."""

    def search(value: object, path: str, depth: int) -> Iterator[tuple[str, nn.Module | Tensor]]:
        if isinstance(value, nn.Module | Tensor):
            yield path, value
        elif depth and isinstance(value, dict | list | tuple) and len(value) <= _MOST_ITEMS:
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                yield from search(each, f"{path}[{key!r}]", depth - 1)

    registered = vars(nn.Module())
    for node in index:
        for name, value in list(getattr(node.module(), "__dict__", {}).items()):
            if name not in registered:
                yield from ((node, *each) for each in search(value, name, MAX_DEPTH))


def is_all_below(tensor: Tensor, limit: float) -> bool:
    """Whether no magnitude is above the limit. A look at a few values usually settles that."""
    parts = (tensor[0] if tensor.dim() > 1 else tensor).flatten()[:_GLANCE], tensor
    return all(float(each.abs().max()) <= limit for each in parts)


def error_line(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"


def _has_forward(node: ModuleNode) -> bool:
    return getattr(type(node.module()), "forward", None) is not nn.Module.forward


def _copies(value: object) -> list[Tensor]:
    found = (readable(each) for _, each in tensors_in(value) if not each.is_nested)
    return [each.tensor.clone() for each in found if not isinstance(each, str)]


def _rounding_of(model: nn.Module) -> float:
    """Return how much two ways of computing one result may differ, relative to its size."""
    kinds = {(each.device.type, each.dtype) for each in model.parameters() if each.dtype in FLOATS}
    dtypes = [dtype for _, dtype in kinds]
    for device in {device for device, _ in kinds if torch.amp.is_autocast_available(device)}:
        dtypes += [torch.get_autocast_dtype(device)] * torch.is_autocast_enabled(device)
        dtypes += [torch.float16] * (device == "cuda")  # TF32 has as few digits
    return max([_TOLERANCE, *(8 * torch.finfo(each).eps for each in dtypes)])


def _relative_difference(pair: Pair) -> float:
    first, second = (each.to(_wide(each)) for each in pair)
    if first.shape != second.shape or not first.numel() or torch.equal(first, second):
        return 0.0
    # A mask's fill value would dwarf every real one.
    if not first.is_complex():
        is_masked = (first < _MASKED) & (second < _MASKED)
        first, second = (e.where(~is_masked & (e.abs() < 1e30), 0) for e in (first, second))
    size = max(float(first.abs().max()), float(second.abs().max()))
    return float((first - second).abs().max()) / size if size else 0.0


def _wide(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)
