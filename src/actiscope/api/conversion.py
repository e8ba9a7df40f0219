"""Whatever `show` is given, as a tensor that can be read."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from actiscope.capture.keeping import whole_bytes
from actiscope.capture.tensors import dtype_name, readable
from actiscope.core.names import STILL
from actiscope.core.stats import Identity
from actiscope.core.text import size_text

_MOST_AXES, _MOST_BYTES = 8, 8 * 10**9


def as_tensor(x: Any) -> tuple[Tensor, Identity]:
    if not isinstance(x, Tensor):
        if isinstance(x, np.ma.MaskedArray):
            x = np.ma.filled(x.astype(np.result_type(x, np.float32)), np.nan)
        if isinstance(x, list | tuple) and x and all(isinstance(each, Tensor) for each in x):
            raise TypeError("show() takes one tensor, not several. torch.stack makes one of them.")
        if (array := np.asarray(x)).dtype.kind not in "biufc":
            what = f"an array of {array.dtype}" if isinstance(x, np.ndarray) else type(x).__name__
            raise TypeError(f"show() needs a tensor or an array of numbers, not {what}.")
        _check_size(array.shape, array.nbytes)
        # torch takes no other byte order, negative stride, long double or read-only memory.
        widest = {"f": 8, "c": 16}.get(array.dtype.kind, 8)
        dtype = f"{array.dtype.kind}{min(array.dtype.itemsize, widest)}"
        x = torch.from_numpy(np.require(array, dtype, ["C", "W"]))
    if isinstance(found := readable(x), str):
        raise ValueError(f"This tensor cannot be shown. {found}")
    tensor = found.tensor
    _check_size(tensor.shape, whole_bytes(tensor))
    about = (tuple(tensor.shape), dtype_name(x.dtype), str(tensor.device))
    return tensor, Identity(*about, 0, 0, STILL, found.note)


def _check_size(shape: tuple[int, ...], size: int) -> None:
    if len(shape) > _MOST_AXES:
        raise ValueError(f"show() takes up to {_MOST_AXES} axes, and this has {len(shape)}.")
    if size > _MOST_BYTES:
        raise ValueError(f"show() copies up to 8 GB, and this is {size_text(size)}. Index it.")
