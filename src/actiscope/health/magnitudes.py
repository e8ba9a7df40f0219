"""Values that are too large: everywhere, in a few channels, or for float16."""

import math
from typing import Any

import numpy as np

from actiscope.core.findings import EXPLODING, NEAR_OVERFLOW, NOTE, OUTLIERS
from actiscope.core.names import gradient_of
from actiscope.health.casebook import Case, Casebook
from actiscope.health.thresholds import Thresholds
from actiscope.health.visit import Layer, Visit

_FLOAT16_MAX = 65504.0
_LEAST_CHANNELS = 16
_SMALL = 1e-2  # growing from less than this is how a zero start wears off


class Magnitudes:
    """One phase's."""

    def __init__(self, book: Casebook, thresholds: Thresholds) -> None:
        self._book, self._limits = book, thresholds
        self._starts: dict[object, float] = {}  # by tap or parameter
        self._exploded: set[str] = set()  # the entries whose last forward pass did

    def judge(self, visit: Visit) -> None:
        cases = (self._explosion(visit), self._overflow(visit), self._outliers(visit))
        self._exploded.discard(visit.moment.entry)
        if cases[0] is not None:
            self._exploded.add(visit.moment.entry)
        for kind, case in zip((EXPLODING, NEAR_OVERFLOW, OUTLIERS), cases, strict=True):
            known = self._book.ongoing(kind, visit.moment)
            if case is not None and known is None:
                self._book.report(case)
            elif case is None and known is not None and "gradient" not in known.figures:
                self._book.end(kind, visit.moment)

    def judge_gradients(self, visit: Visit) -> None:
        moment, grown = visit.moment, []
        for (tap, name), rms in visit.weight_gradients.items():
            if not isinstance(rms, str) and math.isfinite(rms):
                start = self._starts.setdefault((tap, name), max(rms, 1.0))
                grown.append((rms / start, rms, tap, name))
        if not grown or moment.entry in self._exploded:
            return
        factor, rms, tap, name = max(grown)
        if factor < self._limits.exploding:
            self._book.end(EXPLODING, moment)
        elif self._book.ongoing(EXPLODING, moment) is None:
            message = f"The gradient of its {name} has grown to an RMS of {rms:.3g}."
            advice = "Clip the gradients, or lower the learning rate."
            figures = {"gradient": rms, "factor": factor}
            case = Case(EXPLODING, tap, moment, moment, message, advice, figures)
            self._book.report(case.showing(gradient_of(name)))

    def _explosion(self, visit: Visit) -> Case | None:
        """Against a layer's first survey; in that one, against the model's input."""
        given = visit.input.figures if visit.input else None
        base = max(1.0, math.hypot(given.mean, given.std)) if given else 1.0
        found = None
        for layer in visit.layers:
            if math.prod(layer.signs.shape) == 1:  # a loss, which may be a sum
                continue
            size, start = _size(layer), self._starts.get(layer.name)
            limit = self._limits.exploding * max(base, start or 0)
            if start is None and (size < limit or not (layer.has_weights or found)):
                self._starts[layer.name] = size  # a large one has come in that way
            elif size >= limit and found is None:
                before = f"{start:.3g} at first" if start is not None else f"an input of {base:.3g}"
                advice = "Lower the learning rate, or clip the gradients."
                if start is None:
                    advice = "Use smaller initial weights, or normalise between layers."
                message = f"Its output has an RMS of {layer.rms:.3g}, against {before}."
                figures = {"rms": layer.rms, "at_first": start, "input_rms": base}
                moment = visit.moment
                found = Case(EXPLODING, layer.name, moment, moment, message, advice, figures)
        return found

    def _overflow(self, visit: Visit) -> Case | None:
        limit, moment = self._limits.near_overflow * _FLOAT16_MAX, visit.moment
        for layer in visit.layers:
            if layer.signs.dtype == "float16" and layer.peak >= limit:
                message = f"It reaches {layer.peak:,.0f}, and float16 ends at {_FLOAT16_MAX:,.0f}."
                advice = "Use bfloat16, or run this layer in float32, or scale down its input."
                index = layer.signs.channels and layer.signs.channels.peak
                figures = {"abs_max": layer.peak}
                case = Case(NEAR_OVERFLOW, layer.name, moment, moment, message, advice, figures)
                return case.showing(case.tensor, index)
        return None

    def _outliers(self, visit: Visit) -> Case | None:
        """At the layer where they are largest, since a residual stream carries them far."""
        found = []
        for layer in visit.layers:
            channels = layer.signs.channels
            if channels is None or channels.peak is None or len(channels.highs) < _LEAST_CHANNELS:
                continue
            sizes = np.maximum(channels.highs, -channels.lows)
            peak, active = float(sizes.max()), sizes[sizes > 0]
            if layer.is_masked or not peak < math.inf or len(active) < _LEAST_CHANNELS:
                continue
            usual = float(np.median(active))
            if peak >= self._limits.outlier_channels * max(usual, _SMALL):
                found.append((peak, usual, layer))
        if not found:
            return None
        peak, usual, layer = max(found, key=lambda each: each[0])
        assert layer.signs.channels is not None
        axis, _, _, index = layer.signs.channels
        assert index is not None
        figures: dict[str, Any] = {"abs_max": peak, "usual_peak": usual, "channel": index[axis]}
        where = f"channel {index[axis]}"
        if len(index) == 3 and axis == 2:
            figures["token"] = token = index[1 - visit.sample_axis]
            where = f"token {token}, {where}"
        peaks = ((each.name, each.signs.channels) for _, _, each in found)
        alike = (name for name, c in peaks if c and c.peak and c.peak[c.axis] == index[axis])
        figures["first_tap"] = first = next(alike)
        message = f"It reaches {peak:,.4g} at {where}, where the median channel peaks at"
        message += f" {usual:.3g}." + (
            f" That channel first stands out at {first}." if first != layer.name else ""
        )
        advice = "Many trained models have these. They matter if you quantise, or use float16."
        moment = visit.moment
        case = Case(OUTLIERS, layer.name, moment, moment, message, advice, figures, NOTE)
        return case.showing(case.tensor, index)


def _size(layer: Layer) -> float:
    """Its RMS, unless that is owed to a mask's filler or to padding."""
    if layer.rms < 1:
        return layer.rms
    return 0.0 if math.isnan(layer.rms) else min(layer.rms, layer.peak)
