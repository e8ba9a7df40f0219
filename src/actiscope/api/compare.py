"""This module has `compare`, which finds the first layer at which two models' outputs diverge.

Each model runs on its own copy of the inputs (`copy_for`). `read_outputs` collects the outputs
under their tap names, and `difference_of` measures each pair.
"""

import contextlib
import copy
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from actiscope.api.arguments import parse_memory
from actiscope.api.markup import element, table_html
from actiscope.capture.hooks import ErrorBoundary
from actiscope.capture.isolation import isolated
from actiscope.capture.modules import ModuleIndex
from actiscope.capture.passes import PassCapture, name_outputs
from actiscope.capture.tensors import readable
from actiscope.capture.torch_internals import without_modes
from actiscope.capture.watcher import Watcher, watchers
from actiscope.core.findings import tap_text
from actiscope.core.text import shape_text
from actiscope.run.taps import Tap

# Default relative tolerances, by dtype. Each is above the rounding error of a correct model.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-5, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_CHUNK_ELEMENTS = 1 << 20  # elements that are converted to double precision at a time

T = TypeVar("T")

Take = Callable[[str, Tensor], None]

_ROWS_SHOWN = 12


class Difference(NamedTuple):
    """A difference says how far one tap's output in model `b` is from that in model `a`."""

    tap: str
    relative: float  # ‖b − a‖ / ‖a‖; infinite if the shapes, or the places of NaN and Inf, differ
    largest: float  # of |b − a|
    note: str


def difference_of(name: str, a: Tensor, b: Tensor) -> Difference:
    if a.shape != b.shape:
        shapes = f"shapes {shape_text(a.shape)} and {shape_text(b.shape)}"
        return Difference(name, math.inf, math.inf, shapes)
    dtype = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
    error = size = largest = 0.0
    nonfinite_mismatches = 0
    for parts in zip(
        a.reshape(-1).split(_CHUNK_ELEMENTS), b.reshape(-1).split(_CHUNK_ELEMENTS), strict=True
    ):
        x, y = (part.to(dtype) for part in parts)
        finite = x.isfinite() & y.isfinite()
        nonfinite_mismatches += int((~finite & (x != y) & ~(x.isnan() & y.isnan())).sum())
        gaps = torch.where(finite, (y - x).abs(), 0)
        error = math.hypot(error, float(gaps.norm()))
        size = math.hypot(size, float(torch.where(finite, x.abs(), 0).norm()))
        largest = max(largest, float(gaps.max()))
    if nonfinite_mismatches:
        return Difference(
            name, math.inf, math.inf, f"NaN or Inf differs in {nonfinite_mismatches:,} places"
        )
    return Difference(name, error / size if size else math.inf if error else 0.0, largest, "")


def copy_for(model: nn.Module, inputs: T, *, cast: bool) -> T:
    """Deep-copy `inputs` to the model's device and, with `cast`, to its floating dtype."""
    with _ConvertingMode(_weight_of(model), cast):
        return copy.deepcopy(inputs)


def _weight_of(model: nn.Module) -> Tensor | None:
    return next((each for each in model.parameters() if each.is_floating_point()), None)


class _ConvertingMode(TorchFunctionMode):
    """Makes `deepcopy` move each tensor to the device of `like`, in any container.

    With `cast`, floating-point tensors are also converted to the dtype of `like`.
    """

    def __init__(self, like: Tensor | None, cast: bool) -> None:
        super().__init__()
        self._like, self._cast = like, cast

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.__deepcopy__:
            return func(*args, **(kwargs or {}))
        tensor, like = args[0], args[0] if self._like is None else self._like
        dtype = like.dtype if self._cast and tensor.is_floating_point() else None
        return tensor.to(like.device, dtype, copy=True)


def read_outputs(model: nn.Module, call: Callable[[], object], take: Take) -> None:
    """Run `call`, and pass each output of the model's modules to `take` with its tap name.

    `take` must copy what it keeps. Its first error is raised once the call is over.
    """
    errors: list[Exception] = []
    module_index = ModuleIndex(model, None, None)

    def take_until_error(name: str, tensor: Tensor) -> None:
        if not errors:
            take(name, tensor)

    watcher = Watcher(
        module_index,
        ErrorBoundary(errors.append),
        lambda *_: _OutputCollector(module_index, take_until_error),
        lambda _gone: None,
        compiled=False,
    )
    try:
        watcher.start()
        call()
    finally:
        watcher.close()
    if errors:
        raise errors[0]


class _OutputCollector(PassCapture):
    """Passes each readable output tensor of a forward pass to a callback."""

    def __init__(self, module_index: ModuleIndex, take: Take) -> None:
        super().__init__(module_index, {})
        self._take = take

    def _take_outputs(self, call: Tap, output: object) -> None:
        for tap, value in name_outputs(call, output, self._module_index.names):
            if not isinstance(value, str):
                without_modes(self._read, tap.name, value)

    def _read(self, name: str, value: Tensor) -> None:
        if not isinstance(found := readable(value), str):
            self._take(name, found.tensor)


@dataclass(frozen=True, repr=False)
class Comparison:
    """A comparison ranks the taps of two models by their difference. `compare` returns one.

    It prints and displays as a table. Each difference has `tap`, `relative` (‖b − a‖ / ‖a‖),
    `largest` (the maximum of the absolute difference) and `note`. Different shapes, or NaN or Inf
    in different places, count as an infinite error.

    Attributes:
        first: The difference at the first tap, in running order, whose relative error is above
            `tolerance`; or None.
        ranked: The differences at all the taps that both models have, the largest first.
        tolerance: The tolerance that was used.
        only_in_a: The names of the taps that only `a` has.
        only_in_b: The names of the taps that only `b` has.
    """

    first: Difference | None  # the first tap, in running order, to exceed the tolerance
    ranked: list[Difference]  # the largest relative error first
    tolerance: float
    only_in_a: list[str]
    only_in_b: list[str]

    def __repr__(self) -> str:
        width = max(len(row[0]) for row in self._table())
        lines = [f"{a:<{width}}  {b:>14}  {c:>18}  {d}".rstrip() for a, b, c, d in self._table()]
        return "\n".join([self._verdict(), *lines, *self._remarks()])

    def _repr_html_(self) -> str:
        remarks = "".join(element("p", each) for each in self._remarks())
        return f"<p>{element('b', self._verdict())}</p>{table_html(self._table())}{remarks}"

    def _verdict(self) -> str:
        if not self.ranked:
            return (
                "Nothing was compared: the two models have no layer with the same name and a "
                "readable output."
            )
        if (first := self.first) is None:
            return f"None of {len(self.ranked):,} layers differs by more than {self.tolerance:g}."
        how = (
            first.note
            or f"relative error {first.relative:.3g}, above the tolerance of {self.tolerance:g}"
        )
        return f"The first to diverge is {tap_text(first.tap)}: {how}."

    def _table(self) -> list[tuple[str, str, str, str]]:
        rows = [(d.tap, f"{d.relative:.3g}", f"{d.largest:.3g}", d.note) for d in self.ranked]
        return [("layer", "relative error", "largest difference", ""), *rows[:_ROWS_SHOWN]]

    def _remarks(self) -> list[str]:
        more = len(self.ranked) - _ROWS_SHOWN
        remarks = [f"{more:,} more are in .ranked."] if more > 0 else []
        for model, names in (("a", self.only_in_a), ("b", self.only_in_b)):
            if names:
                remarks.append(f"Only in {model}: {', '.join(names[:6])}{', …' * (len(names) > 6)}")
        return remarks


def compare(
    a: nn.Module,
    b: nn.Module,
    /,
    *inputs: Any,
    tolerance: float | None = None,
    memory: str | int = "4GB",
    **keywords: Any,
) -> Comparison:
    """Run two models on the same input, and compare the outputs of layers with the same name.

    Both models run without gradients, from the same random state and in whichever mode they are in,
    and are left as they were. Each gets its own copy of the inputs on its own device. If the
    models' dtypes differ, each copy is also cast to its model's dtype. Of a compiled model, only
    the final outputs are compared.

    Args:
        tolerance: The relative error above which a layer counts as different. The default suits the
            coarsest dtype of any output: 1e-9 for float64, 1e-5 for float32, 0.01 for float16 and
            0.05 for bfloat16.
        memory: A limit on the outputs of `a`, which are kept on the CPU until `b` has run.
        **keywords: Further arguments for both models.
    """
    for model in (a, b):
        if not isinstance(model, nn.Module):
            raise TypeError(f"compare() needs two torch.nn.Modules, not a {type(model).__name__}.")
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
        raise ValueError(f"tolerance must be a relative error of 0 or more, not {tolerance!r}.")
    room = parse_memory(memory)
    kept: dict[str, Tensor] = {}
    found: dict[str, Difference] = {}
    only_in_b: list[str] = []
    dtypes: set[torch.dtype] = set()

    def keep(name: str, tensor: Tensor) -> None:
        nonlocal room
        if (room := room - tensor.nbytes) < 0:
            raise MemoryError(
                f"The outputs needed more than {memory} at {name!r}. Use a smaller input, or "
                "raise memory=."
            )
        kept[name] = tensor.to("cpu", copy=True)

    def check(name: str, tensor: Tensor) -> None:
        if name in kept:
            dtypes.update((kept[name].dtype, tensor.dtype))
            found[name] = difference_of(name, kept[name], tensor.cpu())
        else:
            only_in_b.append(name)

    is_mixed = getattr(_weight_of(a), "dtype", None) != getattr(_weight_of(b), "dtype", None)
    for model, take in ((a, keep), (b, check)):
        with isolated([model], "compare"), contextlib.ExitStack() as phases:
            # In a phase of their own, these passes do not replace those that a scope has kept.
            for watcher in tuple(watchers):
                phases.enter_context(watcher.phase("compare"))
            args, kwargs = copy_for(model, (inputs, keywords), cast=is_mixed)
            read_outputs(model, lambda: model(*args, **kwargs), take)  # noqa: B023
    if tolerance is None:
        tolerance = max((_TOLERANCES.get(each.to_real(), 0) for each in dtypes), default=0)
    in_order = [found[name] for name in kept if name in found]
    return Comparison(
        next((each for each in in_order if each.relative > tolerance), None),
        sorted(in_order, key=lambda each: -each.relative),
        float(tolerance),
        [name for name in kept if name not in found],
        only_in_b,
    )
