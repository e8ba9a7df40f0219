"""Where two models part ways."""

import contextlib
import html
import numbers
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from actiscope.api.checks import parse_memory
from actiscope.api.divergence import Difference, difference_of, tolerance_for
from actiscope.api.input_copies import copy_for, differ_in_dtype
from actiscope.capture.isolation import isolated
from actiscope.capture.outputs import read_outputs
from actiscope.capture.watcher import watchers

_ROWS_SHOWN = 12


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
            return "Nothing was compared: no layer with values has the same name in both."
        if (first := self.first) is None:
            return f"None of {len(self.ranked):,} layers differs by more than {self.tolerance:g}."
        how = first.note or f"relative error {first.relative:.3g}, over {self.tolerance:g}"
        return f"The first to diverge is {first.tap}: {how}."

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
            found[name] = difference_of(name, kept[name], tensor.cpu())
        else:
            only_in_b.append(name)

    is_mixed = differ_in_dtype(a, b)
    for model, take in ((a, keep), (b, check)):
        with isolated([model], "compare"), contextlib.ExitStack() as phases:
            for watcher in tuple(watchers):  # or these passes would take the place of its own
                phases.enter_context(watcher.phase("compare"))
            args, kwargs = copy_for(model, (inputs, keywords), cast=is_mixed)
            read_outputs(model, lambda: model(*args, **kwargs), take)  # noqa: B023
    if tolerance is None:
        tolerance = tolerance_for(dtypes)
    in_order = [found[name] for name in kept if name in found]
    return Comparison(
        next((each for each in in_order if each.relative > tolerance), None),
        sorted(in_order, key=lambda each: -each.relative),
        float(tolerance),
        [name for name in kept if name not in found],
        only_in_b,
    )
