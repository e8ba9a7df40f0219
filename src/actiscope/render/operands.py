"""The array that a pane colours: as it was kept, or rearranged, reduced or subtracted from."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.figures import Figures, measure_array
from actiscope.core.form import Cut, Span, spread_stride
from actiscope.core.plan import Plan
from actiscope.core.stats import Stats, stats_of
from actiscope.core.view import MOST_PANES
from actiscope.render.jobs import Operand, PaneJob
from actiscope.render.picture import real_values
from actiscope.ring.card_array import CardArray
from actiscope.ring.rings import Readers, Values

# The histogram and the colour limits come from at most this many values.
_HISTOGRAM_VALUES = 16_384


class OnShow(NamedTuple):
    values: Values  # of `cut`
    cut: Cut
    sketch: Values | None
    stats: Stats  # of what is coloured, which need not be the tensor

    def sample(self, samples: Span) -> Values:
        return self.values[samples.start - self.cut.samples.start]


def on_show(job: PaneJob, plan: Plan, ring: Readers, stats: Stats) -> OnShow:
    is_changed = plan.part or plan.reductions()
    if job.arranged or (plan.is_plain and job.reference is None):
        values, sketch = ring.view(job.values), ring.view(job.sketch) if job.sketch else None
        if is_changed:
            stats = _stats(job, values, measure_array(np.asarray(values)))
        return OnShow(values, job.cut, sketch, stats)
    operands = (Operand(plan.shape, job.cut, job.values), *filter(None, [job.reference]))
    whole = all(each.cut == job.form.whole for each in operands)
    samples = None if whole else job.form.select(job.pane.sample).samples
    values, cut, figures = _worked_out(ring, operands, plan, samples)
    return OnShow(values, cut, None, _stats(job, values, figures))


def exact_values(ring: Readers, operand: Operand, samples: Span | None) -> NDArray[Any]:
    """In the tensor's own axes: all of it, or one sample."""
    values = ring.view(operand.values)
    if samples is None:
        return np.asarray(values).reshape(operand.shape)
    sample = values[samples.start - operand.cut.samples.start]
    return np.asarray(sample).reshape(1, *operand.shape[1:])


def spread(values: Values) -> tuple[NDArray[np.float64], int]:
    """The finite ones of some values from all over the array, and how many were drawn."""
    stride = spread_stride(values.size, _HISTOGRAM_VALUES)
    if isinstance(values, CardArray):
        drawn = values.every(stride)
    else:
        drawn = real_values(values.reshape(-1)[::stride])
    return drawn[np.isfinite(drawn)].astype(np.float64), drawn.size


@functools.lru_cache(maxsize=MOST_PANES)  # hover and zoom ask again and again
def _worked_out(
    ring: Readers, operands: tuple[Operand, ...], plan: Plan, samples: Span | None
) -> tuple[NDArray[Any], Cut, Figures]:
    values, *others = (exact_values(ring, each, samples) for each in operands)
    for other in others:
        # Two equal infinities have not changed, though their difference is NaN.
        precision = np.result_type(values, other, np.float32)
        values = np.where(values == other, 0, np.subtract(values, other, dtype=precision))
    cut = plan.form.whole._replace(samples=samples or plan.form.whole.samples)
    values = np.ascontiguousarray(plan.apply(values, np)).reshape(cut.shape)
    return values, cut, measure_array(values)


def _stats(job: PaneJob, values: Values, figures: Figures) -> Stats:
    return stats_of(job.identity._replace(shape=values.shape, dtype=str(values.dtype)), figures)
