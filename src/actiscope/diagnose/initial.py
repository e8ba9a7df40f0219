"""This module finds initial weights that spoil a run: by their scale, or by being all alike."""

import math
from collections.abc import Callable, Container, Mapping

import numpy as np

from actiscope.core import rows
from actiscope.core.findings import INITIAL_SCALE, NOTE, SYMMETRIC, WARNING
from actiscope.core.names import WEIGHT, PassInfo
from actiscope.diagnose.measurements import ForwardStats, LayerStats, Parameter
from actiscope.run.findings import Diagnosis, FindingLog

_LEAST_LAYERS = 3  # in a row, up to the last, that each change the signal's size so much:
_GROWTH, _SHRINKAGE = 2.5, 0.2
_LARGE_OUTPUT, _FADED = 30, 1e-6
_LEAST_CHANNELS, _ALIKE = 4, 1e-5
_UPDATES = 8  # that identical units get to come apart, as those of a zero start do

_ADVICE = "Keep PyTorch's own initialisation, or use nn.init.kaiming_normal_."


class InitialRules:
    """Judges the weights that each model starts with, in one phase."""

    def __init__(self, log: FindingLog) -> None:
        self._log = log
        # By entry: the first pass, and the layers whose units have been identical ever since.
        self._alike: dict[str, tuple[PassInfo, set[str]]] = {}

    def judge(
        self,
        stats: ForwardStats,
        layers: Mapping[int, LayerStats],
        updates: int,
        held: Container[Parameter],
    ) -> None:
        """Take in a sampled pass with gradients, after `updates` of the parameters in `held`."""
        now = stats.pass_info
        if now.entry not in self._alike:
            alike = {each.name for each in layers.values() if _has_identical_units(each)}
            self._alike[now.entry] = now, alike
            self._judge_scale(stats)
        first, alike = self._alike[now.entry]
        if not alike:
            return
        own = [each for each in layers.values() if each.name in alike]
        alike -= {each.name for each in own if not _has_identical_units(each)}
        # A layer that is still all zeros is reported as collapsed.
        stuck = [e for e in own if e.name in alike and e.rms and (e.tap.origin, WEIGHT) in held]
        found = None
        if stuck and stuck[0].channels and updates >= _UPDATES:
            count = len(stuck[0].channels.highs)
            message = f"This layer's {count:,} units all still give the same output after"
            message += f" {updates} updates."
            message += " Units that start alike get the same gradient, and stay alike."
            advice = f"Initialise the weights at random, and not to a constant. {_ADVICE}"
            tap, figures = stuck[0].name, {"units": count, "layers": len(stuck)}
            found = Diagnosis(SYMMETRIC, tap, first, now, message, advice, figures, tensor=WEIGHT)
        self._log.set(SYMMETRIC, now, found)

    def _judge_scale(self, stats: ForwardStats) -> None:
        layers, now = stats.weighted_layers(), stats.pass_info
        sizes = [
            *rows.rms_of(stats.input_rows[:1]).tolist(),
            *rows.rms_of(stats.rows[layers]).tolist(),
        ]
        if len(sizes) <= _LEAST_LAYERS or not all(0 < each < math.inf for each in sizes):
            return
        gains = np.divide(sizes[1:], sizes[:-1]).tolist()
        count, word = _last_run(gains, lambda each: each >= _GROWTH), "large"
        level = WARNING if sizes[-1] >= _LARGE_OUTPUT else None
        if count < _LEAST_LAYERS:
            count, word = _last_run(gains, lambda each: each <= _SHRINKAGE), "small"
            level = WARNING if sizes[-1] <= _FADED * sizes[-1 - count] else NOTE
        if count < _LEAST_LAYERS or level is None:
            return
        before, gain = sizes[-1 - count], (sizes[-1] / sizes[-1 - count]) ** (1 / count)
        message = f"The initial weights are too {word}: starting here, each of {count} layers"
        message += f" multiplies the activations by about {gain:.2g}, which takes their RMS from"
        message += f" {before:.2g} to {sizes[-1]:.3g}."
        tap = stats.taps[layers[-count]].name
        figures = {"gain": gain, "layers": count, "rms": sizes[-1]}
        found = Diagnosis(INITIAL_SCALE, tap, now, now, message, _ADVICE, figures, level)
        self._log.report(found.showing(WEIGHT))


def _last_run(gains: list[float], holds: Callable[[float], bool]) -> int:
    """Count the gains at the end of the list for which a condition holds."""
    return next((n for n, each in enumerate(reversed(gains)) if not holds(each)), len(gains))


def _has_identical_units(layer: LayerStats) -> bool:
    channels, has_weight = layer.channels, WEIGHT in layer.tap.parameters
    if not has_weight or channels is None or len(channels.highs) < _LEAST_CHANNELS:
        return False
    return bool(max(np.ptp(channels.highs), np.ptp(channels.lows)) <= _ALIKE * layer.peak)
