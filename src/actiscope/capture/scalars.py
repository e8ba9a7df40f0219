"""One real number, from whatever a user has."""

import numbers

import numpy as np
from torch import Tensor

from actiscope.capture.tensors import readable
from actiscope.capture.torch_internals import undisturbed


def as_scalar(name: str, value: object, taker: str) -> Tensor | float:
    """A tensor stays one, detached, since reading it would wait for its GPU."""
    if isinstance(value, Tensor):
        found = undisturbed(readable, value)
        if isinstance(found, str):
            raise ValueError(f"{name} cannot be logged. {found}")
        value = found.tensor
        if value.numel() == 1 and not value.is_complex():
            return value
    elif isinstance(value, np.ndarray | np.generic):
        if value.size == 1 and value.dtype.kind in "biuf":
            return float(value.item())
    elif isinstance(value, numbers.Real):
        return float(value)
    else:
        raise TypeError(f"{taker} takes numbers, and {name} is a {type(value).__name__}.")
    raise ValueError(
        f"{taker} takes one real number, and {name} is {list(value.shape)} {value.dtype}."
    )
