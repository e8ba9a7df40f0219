"""Where two models part ways."""

import contextlib
import copy
import html
import math
import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from actiscope.api.checks import parse_memory
from actiscope.capture.aside import aside
from actiscope.capture.outputs import read_outputs
from actiscope.capture.watcher import watchers

# By the coarser of the two dtypes: above what rounding does to a sound model.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-5, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_CHUNK = 1 << 20
_ROWS_SHOWN = 12


class Difference(NamedTuple):
    tap: str
    relative: float  # ‖b − a‖ / ‖a‖; infinite if the shapes, or the places of NaN and Inf, differ
    largest: float  # of |b − a|
    note: str


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns."""

    first: Difference | None  # to exceed the tolerance, in the order that the taps ran
    ranked: list[Difference]  # the largest relative error first
    tolerance: float
    only_in_a: list[str]
    only_in_b: list[str]

    def __repr__(self) -> str:
        width = max(len(row[0]) for row in self._table())
        lines = [f"{a:<{width}}  {b:>14}  {c:>18}  {d}".rstrip() for a, b, c, d in self._table()]
        return "\n".join([self._verdict(), *lines, *self._remarks()])

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        head, *body = self._table()
        table = f"<table>{row(head, 'th')}{''.join(row(cells, 'td') for cells in body)}</table>"
        remarks = "".join(f"<p>{html.escape(each)}</p>" for each in self._remarks())
        return f"<p><b>{html.escape(self._verdict())}</b></p>{table}{remarks}"

    def _verdict(self) -> str:
        if not self.ranked:
            return "Nothing was compared: no tap with values has the same name in both."
        if (first := self.first) is None:
            return f"None of {len(self.ranked):,} taps differs by more than {self.tolerance:g}."
        how = first.note or f"relative error {first.relative:.3g}, over {self.tolerance:g}"
        return f"The first to diverge is {first.tap}: {how}."

    def _table(self) -> list[tuple[str, str, str, str]]:
        rows = [(d.tap, f"{d.relative:.3g}", f"{d.largest:.3g}", d.note) for d in self.ranked]
        return [("tap", "relative error", "largest difference", ""), *rows[:_ROWS_SHOWN]]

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
    """Run two models on one input, and compare the outputs of the taps that share a name.

    Both run with no gradients and from the same random state, and are left as they were. Each gets
    its own copy of the input, on its device and, if its dtype differs from the other's, in that.

    Args:
        tolerance: The relative error at which a tap has diverged. By default it suits the
            coarsest dtype of any output: 1e-5 for float32, 0.01 for float16, 0.05 for bfloat16.
        memory: A limit on the outputs of `a`, which are kept on the host until `b` has run.
    """
    for model in (a, b):
        if not isinstance(model, nn.Module):
            raise TypeError(f"compare() needs two torch.nn.Modules, not a {type(model).__name__}.")
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
        raise ValueError(f"tolerance is a relative error, from 0 up, not {tolerance!r}.")
    room = parse_memory(memory)
    kept: dict[str, Tensor] = {}
    found: dict[str, Difference] = {}
    only_in_b: list[str] = []
    dtypes: set[torch.dtype] = set()

    def keep(name: str, tensor: Tensor) -> None:
        nonlocal room
        if (room := room - tensor.nbytes) < 0:
            raise MemoryError(
                f"The outputs passed {memory} at {name!r}. Use a smaller input, or raise memory=."
            )
        kept[name] = tensor.to("cpu", copy=True)

    def check(name: str, tensor: Tensor) -> None:
        if name in kept:
            dtypes.update((kept[name].dtype, tensor.dtype))
            found[name] = _difference(name, kept[name], tensor.cpu())
        else:
            only_in_b.append(name)

    is_mixed = len({getattr(_weight_of(model), "dtype", None) for model in (a, b)}) > 1
    for model, take in ((a, keep), (b, check)):
        with aside([model]), contextlib.ExitStack() as phases:
            for watcher in tuple(watchers):  # or these passes would take the place of its own
                phases.enter_context(watcher.phase("compare"))
            with _Converting(_weight_of(model), is_mixed):
                args, kwargs = copy.deepcopy((inputs, keywords))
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


def _weight_of(model: nn.Module) -> Tensor | None:
    return next((each for each in model.parameters() if each.is_floating_point()), None)


class _Converting(TorchFunctionMode):
    """Under it, deepcopy gives each tensor to a model, whatever container the tensor is in."""

    def __init__(self, like: Tensor | None, cast: bool) -> None:
        super().__init__()
        self._like, self._cast = like, cast

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.__deepcopy__:
            return func(*args, **(kwargs or {}))
        tensor, like = args[0], args[0] if self._like is None else self._like
        dtype = like.dtype if self._cast and tensor.is_floating_point() else None
        return tensor.to(like.device, dtype, copy=True)


def _difference(name: str, a: Tensor, b: Tensor) -> Difference:
    if a.shape != b.shape:
        return Difference(name, math.inf, math.inf, f"shapes {list(a.shape)} and {list(b.shape)}")
    dtype = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
    error = size = largest = 0.0
    odd = 0
    for parts in zip(a.reshape(-1).split(_CHUNK), b.reshape(-1).split(_CHUNK), strict=True):
        x, y = (part.to(dtype) for part in parts)
        finite = x.isfinite() & y.isfinite()
        odd += int((~finite & (x != y) & ~(x.isnan() & y.isnan())).sum())
        gaps = torch.where(finite, (y - x).abs(), 0)
        error = math.hypot(error, float(gaps.norm()))
        size = math.hypot(size, float(torch.where(finite, x.abs(), 0).norm()))
        largest = max(largest, float(gaps.max()))
    if odd:
        return Difference(name, math.inf, math.inf, f"NaN or Inf differs in {odd:,} places")
    return Difference(name, error / size if size else math.inf if error else 0.0, largest, "")
