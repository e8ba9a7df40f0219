"""This module finds values that are too large: everywhere, in a few channels, or for float16."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from actiscope.core import rows
from actiscope.core.findings import EXPLODING, NEAR_OVERFLOW, NOTE, OUTLIERS, tap_text
from actiscope.core.names import OUTPUT, PassInfo, gradient_of
from actiscope.diagnose.measurements import ForwardStats, LayerStats, Parameter, ParameterStats
from actiscope.diagnose.thresholds import Thresholds
from actiscope.run.findings import Diagnosis, FindingLog, Id

_FLOAT16_MAX = 65504.0
_LEAST_CHANNELS = 16
_SMALL = 0.1  # a lower median counts as this, since zero-initialised layers start out tiny
_RECOVERED = 0.1  # of a limit, so that a layer which hovers near it makes no second finding


class MagnitudeRules:
    """Detects exploding values, values near float16's limit and outlier channels, in one phase."""

    def __init__(self, log: FindingLog, thresholds: Thresholds) -> None:
        self._log, self._limits = log, thresholds
        self._starts: dict[str, float] = {}  # each output's size when it was first seen
        self._gradient_starts: dict[Parameter, float] = {}
        self._started: dict[tuple[str, bool], object] = {}  # names whose first sizes are all known
        self._exploded: set[str] = set()  # the entries whose last forward pass exploded
        self._padded: set[str] = set()  # taps that a sampled pass found large only in padding
        self._unconfirmed: set[Id] = set()  # findings that may yet turn out to be only padding

    def judge(self, stats: ForwardStats, layers: Mapping[int, LayerStats], peak: float) -> None:
        """Judge one pass, of which `layers` were sampled. `peak` is its largest magnitude."""
        now, limits = stats.pass_info, self._limits
        explosion = overflow = None
        large: list[str] = []
        if peak >= limits.exploding or self._started.get((now.entry, False)) != stats.taps:
            explosion = self._explosion(stats, large)
        if peak >= limits.near_overflow * _FLOAT16_MAX:
            overflow = self._overflow(stats)
        if explosion or overflow or self._log.diagnoses:
            (self._exploded.add if explosion else self._exploded.discard)(now.entry)
            self._log.set_true_at(EXPLODING, now, large)
            for found in filter(None, (explosion, overflow)):
                self._end_if_recovered(found, stats)
            for kind, each in ((EXPLODING, explosion), (NEAR_OVERFLOW, overflow)):
                if stats.is_padded:
                    self._check_for_padding(kind, each, stats, is_sampled=bool(layers))
                self._update(kind, now, each)
        if layers:
            known = self._log.ongoing(OUTLIERS, now)
            if known is None or any(each.name == known.tap for each in layers.values()):
                self._update(OUTLIERS, now, self._outliers(stats, layers))

    def judge_gradients(self, stats: ParameterStats, rms: Sequence[float]) -> None:
        """Check for exploding gradients, given the RMS of each. All must be finite."""
        now, starts = stats.pass_info, self._gradient_starts
        if self._started.get((now.entry, True)) != stats.parameters:
            self._started[now.entry, True] = stats.parameters
            for parameter, size in zip(stats.parameters, rms, strict=True):
                starts.setdefault(parameter, max(size, 1.0))
        if now.entry in self._exploded:
            return
        factor, size, (tap, name) = 0.0, 0.0, ("", "")
        if max(rms, default=0) >= self._limits.exploding:
            sizes = zip(stats.parameters, rms, strict=True)
            factor, size, (tap, name) = max((s / starts[p], s, p) for p, s in sizes)
        if factor < self._limits.exploding:
            self._log.end(EXPLODING, now)
        elif self._log.ongoing(EXPLODING, now) is None:
            message = f"The gradient of this layer's {name} has grown to an RMS of {size:.3g}."
            advice = "Clip the gradients, or lower the learning rate."
            figures = {"gradient": size, "factor": factor}
            found = Diagnosis(EXPLODING, tap, now, now, message, advice, figures)
            self._log.report(found.showing(gradient_of(name)))

    def _update(self, kind: str, now: PassInfo, found: Diagnosis | None) -> None:
        known = self._log.ongoing(kind, now)
        if found is not None and known is None:
            self._log.report(found)
        elif found is None and known is not None and "gradient" not in known.figures:
            self._log.end(kind, now)

    def _check_for_padding(
        self, kind: str, found: Diagnosis | None, stats: ForwardStats, *, is_sampled: bool
    ) -> None:
        """Withdraw a finding from an unsampled pass, if a sampled one shows that it was padding."""
        known = self._log.ongoing(kind, stats.pass_info)
        if known is None:
            if found is not None and not is_sampled and found.id not in self._log.diagnoses:
                self._unconfirmed.add(found.id)
        elif is_sampled and known.id in self._unconfirmed:
            self._unconfirmed.discard(known.id)
            if known.tap in self._padded:
                self._log.withdraw(known)

    def _end_if_recovered(self, found: Diagnosis, stats: ForwardStats) -> None:
        """End the finding that would hide `found`, if its layer is well below the limit again."""
        known = self._log.ongoing(found.kind, stats.pass_info)
        if known is None or known.tap == found.tap or "gradient" in known.figures:
            return
        layers = (stats.layer(n) for n, tap in enumerate(stats.taps) if tap.name == known.tap)
        if (layer := next(layers, None)) is None:
            return
        if found.kind == EXPLODING:
            usual = max(self._starts.get(known.tap, 0), found.figures["input_rms"])
            share = layer.rms / (self._limits.exploding * usual)
        else:
            share = layer.peak / (self._limits.near_overflow * _FLOAT16_MAX)
        if share < _RECOVERED:
            self._log.end(found.kind, stats.pass_info)

    def _is_large_unpadded(self, stats: ForwardStats, layer: LayerStats, *, is_large: bool) -> bool:
        """Whether a layer is large outside its padding. Only a sampled pass can tell."""
        if layer.details is None:
            return is_large and not (stats.is_padded and layer.name in self._padded)
        if layer.details.is_padded:
            (self._padded.discard if is_large else self._padded.add)(layer.name)
        return is_large

    def _explosion(self, stats: ForwardStats, large: list[str]) -> Diagnosis | None:
        """Find the first output that has grown far beyond its first size and the model's input.

        The names of all such outputs are added to `large`.
        """
        given = float(np.nan_to_num(rows.rms_of(stats.input_rows[:1])).max(initial=1.0))
        now, found, has_all_starts = stats.pass_info, None, True
        muted_until = -2  # the end of a run of large outputs that began at a muted layer
        for position, rms in enumerate(rows.rms_of(stats.rows).tolist()):
            tap = stats.taps[position]
            start = self._starts.get(tap.name)
            limit = self._limits.exploding * max(given, start or 0)
            if start is not None and not rms >= limit:
                continue
            if math.prod(stats.shapes[position]) == 1 or "float" not in stats.dtypes[position]:
                continue  # a loss may be a sum, and indices are as large as they need to be
            size, is_large = 0.0 if math.isnan(rms) else rms, False
            if size >= 1:
                layer = stats.layer(position)
                size = min(rms, layer.peak)  # which leaves out padding and a mask's fill value
                is_large = rms >= limit and self._is_large_unpadded(
                    stats, layer, is_large=size >= limit
                )
            if start is None and not (is_large and (tap.parameters or found)):
                self._starts[tap.name] = size  # if it is large, so was the layer's input
                continue
            has_all_starts &= start is not None
            if not is_large:
                continue
            large.append(tap.name)
            if position == muted_until + 1 or self._log.is_muted(EXPLODING, tap.name):
                muted_until = position
            if found is None or (muted_until != position and self._log.is_muted(*found.key)):
                before = f"{given:.3g} at the input" if start is None else f"{start:.3g} at first"
                advice = "Lower the learning rate, or clip the gradients."
                if start is None:
                    advice = "Use smaller initial weights, or normalise between layers."
                message = f"This layer's output has an RMS of {rms:.3g}, compared with {before}."
                figures = {"rms": rms, "at_first": start, "input_rms": given}
                found = Diagnosis(EXPLODING, tap.name, now, now, message, advice, figures)
        self._started[now.entry, False] = stats.taps if has_all_starts else None
        return found

    def _overflow(self, stats: ForwardStats) -> Diagnosis | None:
        limit, now = self._limits.near_overflow * _FLOAT16_MAX, stats.pass_info
        peaks = np.fmax(-stats.rows[:, rows.MIN], stats.rows[:, rows.MAX])
        for position in np.flatnonzero(peaks >= limit).tolist():
            if stats.dtypes[position] != "float16":
                continue
            layer = stats.layer(position)
            if self._is_large_unpadded(stats, layer, is_large=layer.peak >= limit):
                message = f"This layer's output reaches {layer.peak:,.0f}, and the largest float16"
                message += f" value is {_FLOAT16_MAX:,.0f}."
                advice = "Use bfloat16, or run this layer in float32, or scale down its input."
                figures = {"abs_max": layer.peak}
                found = Diagnosis(NEAR_OVERFLOW, layer.name, now, now, message, advice, figures)
                return found.showing(OUTPUT, layer.channels and layer.channels.peak)
        return None

    def _outliers(self, stats: ForwardStats, layers: Mapping[int, LayerStats]) -> Diagnosis | None:
        """Find outlier channels at the layer where they peak, as a residual stream spreads them."""
        found = []
        for layer in layers.values():
            channels = layer.channels
            if channels is None or channels.peak is None or len(channels.highs) < _LEAST_CHANNELS:
                continue
            sizes = np.maximum(channels.highs, -channels.lows)
            peak, active = float(sizes.max()), sizes[sizes > 0]
            if layer.is_masked or not peak < math.inf or len(active) < _LEAST_CHANNELS:
                continue
            usual = float(np.median(active))
            if peak >= self._limits.outlier_channels * max(usual, _SMALL):
                found.append((peak, usual, layer.name, channels.axis, channels.peak))
        if not found:
            return None
        peak, usual, name, axis, index = max(found, key=lambda each: each[0])
        figures: dict[str, Any] = {"abs_max": peak, "usual_peak": usual, "channel": index[axis]}
        where = f"channel {index[axis]}"
        if len(index) == 3 and axis == 2:
            figures["token"] = token = index[1 - stats.sample_axis]
            where = f"token {token}, {where}"
        first = next(other for _, _, other, own, at in found if at[own] == index[axis])
        figures["first_tap"] = first
        message = f"This layer's output reaches {peak:,.4g} at {where}, while the median channel"
        message += f" peaks at {usual:.3g}."
        message += f" That channel first stands out at {tap_text(first)}." if first != name else ""
        advice = "Outlier channels matter mainly if you quantise the model or use float16."
        now = stats.pass_info
        return Diagnosis(OUTLIERS, name, now, now, message, advice, figures, NOTE, index=index)
