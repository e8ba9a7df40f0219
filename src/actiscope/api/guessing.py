"""What a tensor's axes and labels probably stand for, when it comes with no model."""

import torch
from torch import Tensor

from actiscope.core import axes
from actiscope.core.form import form_of
from actiscope.core.sound import sound_of
from actiscope.core.stats import Identity


def guess_axes(identity: Identity, rate: int | None, has_words: bool, labels: int) -> axes.Names:
    shape = identity.shape
    if "int" in identity.dtype and (has_words or labels) and len(shape) in (1, 2):
        return ("batch", "token")[-len(shape) :]
    if len(shape) in (2, 3, 4) and shape[-2:] == (labels, labels):
        return ("batch", "head", "query", "key")[-len(shape) :]
    sound = sound_of(form_of(shape, batched=True), identity.dtype, rate)
    if sound and sound.is_likely() and len(shape) <= 3 and not sound.time_first:
        return ("batch", "channel", "time")[-len(shape) :]
    return axes.guess_by_shape(shape, batched=False)


def could_be_ids(tensor: Tensor, labels: int) -> bool:
    """A square one is a confusion matrix, and ids in order read the same either way."""
    if tensor.shape[-2:] == (labels, labels):
        return False
    values = tensor.cpu().long()
    in_order = values.shape[-1] == labels and bool(
        (values == torch.arange(labels, device="cpu")).all()
    )
    return not in_order and 0 <= int(values.min()) <= int(values.max()) < labels
