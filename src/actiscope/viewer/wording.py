"""Which words go along a tensor's axes. A wrong word would be a lie, so in doubt there is none."""

from collections.abc import Sequence

import numpy as np

from actiscope.core import axes
from actiscope.core.plan import Plan
from actiscope.core.sample import Sample
from actiscope.core.words import Vocabulary, Words


def labelled_axes(names: axes.Names, lengths: Sequence[int], count: int) -> list[int]:
    """Those that `count` labels are for: every token axis of that length, or else the last."""
    fitting = [axis for axis, length in enumerate(lengths) if length == count]
    tokens = [axis for axis in fitting if names[axis] in axes.TOKEN]
    return tokens or ([axis for axis in fitting if names[axis] not in axes.BATCH] or fitting)[-1:]


def words_for(
    plan: Plan,
    sample: int,
    labels: tuple[str, ...],
    vocabulary: Vocabulary,
    tokens: Sample | None,
    keys: Sample | None,
) -> tuple[Words | None, ...]:
    """For each laid axis, were the batch on a slider."""
    words: list[Words | None] = [None] * len(plan.names)
    batch = axes.find(plan.names, axes.BATCH)
    samples = 1 if batch is None else plan.lengths[batch]
    for axis, (name, length) in enumerate(zip(plan.names, plan.lengths, strict=True)):
        if name == axes.CLASS and vocabulary:
            has_both = vocabulary.has_tokenizer and len(vocabulary.labels) == length
            words[axis] = vocabulary.labels if has_both else range(length)
        elif name in axes.TOKEN and (ids := keys if name == "key" else tokens) is not None:
            is_first = batch is not None and axis < batch
            words[axis] = _ids(ids, samples, length, min(sample, samples - 1), is_first)
    for axis in labelled_axes(plan.names, plan.lengths, len(labels)):
        words[axis] = labels
    return tuple(words)


def of_one_sample(words: tuple[Words | None, ...], plan: Plan) -> tuple[Words | None, ...]:
    """Each sample has tokens of its own, so they cannot label a picture of several."""
    batch = axes.find(plan.names, axes.BATCH)
    if batch is None or plan.lengths[batch] == 1 or plan.sample_axis is not None:
        return words
    return tuple(None if isinstance(each, list) else each for each in words)


def _ids(ids: Sample, samples: int, length: int, sample: int, is_first: bool) -> list[int] | None:
    """`is_first`: the tensor has its tokens before its batch."""
    if ids.kept is None or not ids.is_whole or "int" not in ids.identity.dtype:
        return None
    shape, values = ids.identity.shape, np.asarray(ids.kept.values.array)
    if is_first and shape == (length, samples):
        # Square ids could lie either way round.
        return list(values.reshape(shape)[:, sample].tolist()) if length != samples else None
    if shape == (samples, length) or (shape == (length,) and samples == 1):
        return list(values.reshape(samples, length)[sample].tolist())
    return None
