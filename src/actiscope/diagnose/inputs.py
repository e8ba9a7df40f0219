"""This module judges a model's inputs: their scale, their sameness, and how evaluation's differ."""

import math
from dataclasses import dataclass

import numpy as np

from actiscope.core import rows
from actiscope.core.findings import BATCH_AXIS, EVAL_INPUT, INPUT_SCALE, NOTE, SAME_BATCH
from actiscope.core.names import EVAL, INPUT, PassInfo
from actiscope.core.rows import Floats
from actiscope.diagnose.measurements import ForwardStats
from actiscope.run.findings import Diagnosis, FindingLog

# As RMS: an input that is not scaled, an output of the first layer which shows that the model does
# not scale it itself, and the output of a norm.
_WILD_INPUT, _WILD_LAYER, _NORMALISED = 20, 5, 1.2
_REPEATS = 8  # sampled steps
_LEAST_BATCHES, _LEAST_VALUES = 4, 1024  # of training, and of evaluation
_LEAST_SAMPLES, _STD_FACTOR = 64, 2


@dataclass(slots=True)
class _Inputs:
    """Summarises the sampled training inputs of one model, and its evaluation inputs."""

    batches: int = 0
    means: tuple[float, float] = (math.inf, -math.inf)  # the least and the greatest
    stds: tuple[float, float] = (math.inf, -math.inf)
    fingerprint: bytes = b""
    repeats: int = 0
    repeated_since: PassInfo | None = None
    last_step: int = -1
    evaluated: Floats | None = None  # a row of all evaluation's values so far
    samples: int = 0  # in those
    was_alike: bool = False


class InputRules:
    """Detects inputs on a wild scale, a batch that repeats, and evaluation on another scale."""

    def __init__(self, log: FindingLog) -> None:
        self._log = log
        self._inputs: dict[str, _Inputs] = {}  # by entry

    def std_of(self, entry: str) -> float | None:
        """Return the greatest std of a model's input in training, or None if it is not floats."""
        inputs = self._inputs.get(entry)
        return inputs.stds[1] if inputs and inputs.batches else None

    def training_pass(self, stats: ForwardStats) -> None:
        """Take in a sampled pass with gradients."""
        inputs = self._inputs.setdefault(stats.pass_info.entry, _Inputs())
        # A mask or a count may be the only floats among a language model's arguments.
        is_float = stats.input_values is not None and stats.input_values.dtype.kind == "f"
        if is_float and len(stats.input_rows) and stats.input_rows[0, rows.COUNT]:
            mean, std = stats.input_rows[0, [rows.MEAN, rows.STD]].tolist()
            if not inputs.batches:
                self._judge_scale(stats, mean, std)
            inputs.batches += 1
            inputs.means = min(inputs.means[0], mean), max(inputs.means[1], mean)
            inputs.stds = min(inputs.stds[0], std), max(inputs.stds[1], std)
        if stats.tokens_first:
            self._judge_axes(stats)
        if stats.input_values is not None and stats.pass_info.stepped:
            self._judge_repeats(inputs, stats, stats.input_values.tobytes())

    def evaluation_pass(self, stats: ForwardStats) -> None:
        inputs, now = self._inputs.get(stats.pass_info.entry), stats.pass_info
        if inputs is None or inputs.was_alike or inputs.batches < _LEAST_BATCHES:
            return
        if now.phase != EVAL or stats.is_in_train_mode or not len(stats.input_rows):
            return
        if not stats.input_rows[0, rows.STD] > 0 or not stats.shapes[0]:  # a dummy input
            return
        # One sample, or a few neighbours, may vary much less than a batch does.
        parts = [each for each in (inputs.evaluated, stats.input_rows[0]) if each is not None]
        inputs.evaluated = row = rows.merge_rows(np.array(parts), np.zeros(1, np.intp))[0]
        inputs.samples += stats.shapes[0][0]
        count, mean, std = row[[rows.COUNT, rows.MEAN, rows.STD]].tolist()
        (low, high), (least, most) = inputs.means, inputs.stds
        if low - most <= mean <= high + most and least / _STD_FACTOR <= std <= most * _STD_FACTOR:
            inputs.was_alike = True
            self._log.retract(EVAL_INPUT, now)
            return
        if count >= _LEAST_VALUES and inputs.samples >= _LEAST_SAMPLES:
            usual = (low + high) / 2, (least + most) / 2
            message = f"In evaluation the model's input has mean {mean:.3g} and std {std:.3g}. In"
            message += f" training it has mean {usual[0]:.3g} and std {usual[1]:.3g}."
            advice = "Give the evaluation data the same scaling and normalisation as in training."
            figures = {"mean": mean, "std": std, "train_mean": usual[0], "train_std": usual[1]}
            found = Diagnosis(EVAL_INPUT, now.model, now, now, message, advice, figures)
            self._log.set(EVAL_INPUT, now, found.showing(INPUT))

    def _judge_scale(self, stats: ForwardStats, mean: float, std: float) -> None:
        layers = [n for n, tap in enumerate(stats.taps) if tap.parameters]
        if math.hypot(mean, std) < _WILD_INPUT or not layers:
            return
        sizes, now = rows.rms_of(stats.rows), stats.pass_info
        first = sizes.item(layers[0])
        # A norm brings the size back to 1. So does a sigmoid or a tanh, but it is saturated by it.
        is_normalised = any(
            stats.taps[n].parameters
            and stats.shapes[n] == stats.shapes[layers[0]]
            and sizes[n] < _NORMALISED
            for n in range(layers[0] + 1, min(layers[0] + 3, len(sizes)))
            if n == layers[0] + 1 or sizes[n - 1] >= _NORMALISED
        )
        if first < _WILD_LAYER or is_normalised:
            return
        low, high = stats.input_rows[0, [rows.MIN, rows.MAX]].tolist()
        message = f"The model's input ranges from {low:.3g} to {high:.3g}, with mean {mean:.3g}"
        message += f" and std {std:.3g}. That gives the output of {stats.taps[layers[0]].name} an"
        message += f" RMS of {first:.3g}."
        advice = "Standardise each feature: subtract its mean and divide by its std."
        if low >= 0 and 128 <= high <= 255:
            advice = "Scale the pixels: divide the input by 255."
        figures = {"min": low, "max": high, "mean": mean, "std": std}
        found = Diagnosis(INPUT_SCALE, now.model, now, now, message, advice, figures)
        self._log.report(found.showing(INPUT))

    def _judge_axes(self, stats: ForwardStats) -> None:
        """Find a sequence layer whose time axis is the one that the model predicts along."""
        output, now = stats.shapes[stats.output_position], stats.pass_info
        for position, tap in enumerate(stats.taps):
            shape = stats.shapes[position]
            if tap.name not in stats.tokens_first or len(shape) != 3 or len(output) != 2:
                continue
            if shape[0] == output[0] and min(shape[:2]) > 1 and shape[1] != shape[0]:
                message = f"This layer has batch_first=False, so it reads the shape {list(shape)}"
                message += f" as {shape[0]} time steps. But the model's output, of shape"
                message += f" {list(output)}, has {output[0]} samples."
                advice = "Pass batch_first=True. Without it, the layer mixes a batch's samples."
                figures = {"shape": list(shape)}
                found = Diagnosis(BATCH_AXIS, tap.name, now, now, message, advice, figures)
                self._log.set(BATCH_AXIS, now, found)
                return

    def _judge_repeats(self, inputs: _Inputs, stats: ForwardStats, values: bytes) -> None:
        now, fingerprint = stats.pass_info, values + stats.input_rows.tobytes()
        if fingerprint != inputs.fingerprint:
            inputs.fingerprint, inputs.repeats, inputs.repeated_since = fingerprint, 0, now
            self._log.retract(SAME_BATCH, now)
        inputs.repeats += now.step != inputs.last_step
        inputs.last_step = now.step
        if inputs.repeats >= _REPEATS and inputs.repeated_since is not None:
            message = f"The model got the same batch in {inputs.repeats} sampled steps in a row."
            advice = "Unless you mean to overfit one batch, loop over the DataLoader. Each call"
            advice += " of next(iter(loader)) starts again from its first batch."
            since, figures = inputs.repeated_since, {"steps": inputs.repeats}
            found = Diagnosis(SAME_BATCH, now.model, since, now, message, advice, figures, NOTE)
            self._log.set(SAME_BATCH, now, found.showing(INPUT))
