"""This module tests whether padding changes the outputs of a sample's real tokens.

It runs the shortest sample without its padding. So it also finds a mean that divides by the padded
length, or a prediction that is read from the last position.
"""

from collections.abc import Sequence

from torch import Tensor

from actiscope.core.findings import SEES_PADDING
from actiscope.wiring.answers import Answer, fault
from actiscope.wiring.dependence import copies_of_sample, parts_along, with_other_values
from actiscope.wiring.inputs import ModelInputs, PaddingSource, find_padding
from actiscope.wiring.runner import Pair, PassFailedError, Runner


class _RealTokens:
    """Picks out one sample's real tokens, from a padded tensor and from one that may be shorter."""

    def __init__(self, real: Tensor) -> None:
        self.size, self.length = real.shape
        self.sample = int(real.sum(1).where(real.any(1), self.length).argmin())
        places = real[self.sample].nonzero().flatten().tolist() or [0, self.length - 1]
        self.start, self.count = places[0], places[-1] - places[0] + 1

    def __call__(self, padded: Tensor, other: Tensor) -> list[Pair]:
        if padded.dim() != other.dim() or not padded.dim():
            return []
        if len(padded) == self.size * self.length > len(other) == self.size * self.count:
            by_sample = [each.reshape(self.size, -1, each[0].numel()) for each in (padded, other)]
            by_token = [each.reshape(-1, self.size, each[0].numel()) for each in (padded, other)]
            return [*self(*by_sample), *self(*by_token)] if self.size > 1 else self(*by_sample)
        for axis, (longer, shorter) in enumerate(zip(padded.shape, other.shape, strict=True)):
            if longer < shorter:
                return []
            start = min(self.start * longer // self.length, longer - shorter)
            padded = padded.narrow(axis, start, shorter)
        pairs = [(padded, other)]
        real = slice(self.start, self.start + self.count)
        sample = slice(self.sample, self.sample + 1)
        tokens = (parts_along(e, self.length, real) for e in (padded, other))
        pairs += zip(*tokens, strict=True)
        return [
            (first, second)
            for pair in pairs
            for first, second in zip(
                *(parts_along(each, self.size, sample) for each in pair), strict=True
            )
        ]


def padding(runner: Runner, axis: int) -> Answer:
    inputs, tensors, outputs = runner.inputs, runner.inputs.tensors, runner.outputs
    if (source := find_padding(runner.model, inputs, axis)) is None:
        return Answer(why_not="the batch has no mask of tokens, no lengths and no padding token")
    if (real := source.real).all():
        real = real.clone()
        real[-1, real.shape[1] - real.shape[1] // 3 :] = False
        outputs = runner.run(tensors := source.applied(tensors, real))
    kept = _RealTokens(real)
    if kept.count == kept.length:
        return Answer(why_not="no sample has padding at either end")
    if (judged := next((n for n, e in enumerate(outputs) if kept(e, e)), None)) is None:
        return Answer(why_not="no output has an axis of samples")
    axes, what = inputs.batch_axes(axis), "is left out"
    altered = _trimmed(inputs, copies_of_sample(tensors, axes, kept.sample), axes, source, kept)
    changed, failure = None, "passes of different lengths draw different random numbers"
    try:
        changed = None if runner.is_random else runner.run(altered)[judged]
    except PassFailedError as error:  # the model may take only one length
        failure = f"a pass without the padding raised {error}"
    if changed is None:
        if source.position is None:
            return Answer(why_not=failure)
        altered = _with_other_padding(inputs, tensors, axes, source.padded, kept)
        what = "has other values"
        changed = runner.run(altered)[judged]
    if not (change := runner.difference(kept(outputs[judged], changed), is_reshaped=True)):
        return Answer()
    origin = runner.locate(tensors, altered, kept)
    message = f"When the padding of sample {kept.sample} {what}, the output for its real tokens"
    message += f" changes by {change:.2%} of its size. That begins {origin.where}."
    advice = "Give the mask to every attention layer, and use it when you pool over the tokens."
    if source.position is None:
        advice = "Pass the model a padding mask, such as attention_mask, and use it there."
    elif kept.start:
        advice += " With padding on the left, also count positions from the first real token."
    return Answer([fault(SEES_PADDING, origin.tap, message, advice, change=change)])


def _token_axes(inputs: ModelInputs, position: int, axes: dict[int, int], length: int) -> list[int]:
    """Return the axes of an input that run along the tokens. A mask may have two."""
    shape = inputs.tensors[position].shape
    found = [axis for axis, own in enumerate(shape) if own == length and axis != axes.get(position)]
    return found if inputs.is_mask(position) else found[: position in axes or len(shape) == 1]


def _trimmed(
    inputs: ModelInputs,
    tensors: Sequence[Tensor],
    axes: dict[int, int],
    source: PaddingSource,
    kept: _RealTokens,
) -> list[Tensor]:
    trimmed, batch = list(tensors), inputs.tensors[source.padded]
    for position, tensor in enumerate(tensors):
        # An image beside the text may happen to be as high as the text is long.
        if tensor.dim() <= max(batch.dim(), 3) or inputs.is_mask(position):
            for axis in _token_axes(inputs, position, axes, kept.length):
                trimmed[position] = trimmed[position].narrow(axis, kept.start, kept.count)
    return [each.contiguous() for each in trimmed]


def _with_other_padding(
    inputs: ModelInputs,
    tensors: Sequence[Tensor],
    axes: dict[int, int],
    position: int,
    kept: _RealTokens,
) -> list[Tensor]:
    altered, stop = list(tensors), kept.start + kept.count
    for axis in _token_axes(inputs, position, axes, kept.length):
        for start, count in ((0, kept.start), (stop, kept.length - stop)):
            altered[position] = with_other_values(altered[position], axis, start, count)
    return altered
