"""The figures and the legend that belong to a picture, as js/src/protocol.ts declares them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import Cut
from actiscope.core.plan import Plan
from actiscope.core.scale import LOG_RANGE, Scale, shade
from actiscope.core.stats import Stats
from actiscope.render.palette import SHADES, Mark, hex_of

_BINS = 64
_GRADIENT_STOPS = 33


def figures(stats: Stats) -> dict[str, Any]:
    moments = {name: getattr(stats, name) for name in ("min", "max", "mean", "std")}
    return {
        "shape": stats.shape,
        "dtype": stats.dtype,
        "device": stats.device,
        **{name: value if math.isfinite(value) else None for name, value in moments.items()},
        "nan": stats.nan,
        "inf": stats.inf,
        "zeros": stats.zeros,
    }


def axes_of(plan: Plan, sample: int) -> list[dict[str, Any]]:
    each_axis = zip(plan.names, plan.lengths, plan.roles, plan.at, strict=True)
    return [
        {"name": name, "length": length, "role": role, "at": at, "isSample": False}
        | ({"at": sample, "isSample": True} if axis == plan.sample_axis else {})
        for axis, (name, length, role, at) in enumerate(each_axis)
    ]


def legend(
    stats: Stats, scale: Scale, table: NDArray[np.uint8], finite: NDArray[np.float64], drawn: int
) -> dict[str, Any]:
    """`finite` holds the finite ones of the `drawn` values that stand for the whole array."""
    under, over = stats.min < scale.low, stats.max > scale.high
    if scale.decibels:
        under, over = False, max(-stats.min, stats.max) > 10 ** (scale.high / 20)
    counts, _ = np.histogram(scale.shares(finite).clip(0, 1), scale.categories or _BINS, (0, 1))
    stops = np.linspace(-1 if scale.diverging else 0, 1, _GRADIENT_STOPS)
    levels = shade(stops, diverging=scale.diverging, gamma=scale.gamma)
    if scale.categories:
        levels = (np.arange(scale.categories) + 0.5) / scale.categories
    gradient = [hex_of(table[round(level * (SHADES - 1))]) for level in levels]
    marks = (
        (Mark.UNDER, "clipped below", under),
        (Mark.OVER, "clipped above", over),
        (Mark.NAN, "NaN", stats.nan > 0),
        (Mark.INF, "Inf", stats.inf > 0),
    )
    inset = 0.5 if scale.categories else 0
    values = (round(scale.low + inset) + number for number in range(scale.categories))
    names = [str(bool(value) if stats.dtype == "bool" else value) for value in values]
    return {
        "low": scale.low + inset,
        "high": scale.high - inset,
        "unit": "dB" if scale.decibels else "",
        "logRange": LOG_RANGE if scale.log else None,
        "diverging": scale.diverging,
        "stepped": bool(scale.categories),
        "counts": counts.tolist(),
        "estimatedFrom": drawn if drawn < math.prod(stats.shape) else None,
        "gradient": gradient,
        "marks": [
            *zip(gradient, names, strict=False),
            *((hex_of(table[mark]), text) for mark, text, present in marks if present),
        ],
    }


def shortfalls(cut: Cut, shown: Cut) -> list[str]:
    """How the values on screen fall short of the tensor's own, if they do."""
    notes = []
    if not cut.exact:
        block = (cut.rows.step, cut.columns.step)
        size = " × ".join(map(str, (cut.tiles.step, *block) if cut.tiles.step > 1 else block))
        notes.append(f"each cell is the peak of a {size} block")
    if not cut.covers(shown):
        notes.append("only part was kept")
    return notes
