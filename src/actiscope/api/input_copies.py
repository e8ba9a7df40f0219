"""A copy of the inputs for each of the models that `compare` runs."""

import copy
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

T = TypeVar("T")


def differ_in_dtype(a: nn.Module, b: nn.Module) -> bool:
    return getattr(_weight_of(a), "dtype", None) != getattr(_weight_of(b), "dtype", None)


def copy_for(model: nn.Module, inputs: T, *, cast: bool) -> T:
    """On the model's device and, with `cast`, in its dtype."""
    with _Converting(_weight_of(model), cast):
        return copy.deepcopy(inputs)


def _weight_of(model: nn.Module) -> Tensor | None:
    return next((each for each in model.parameters() if each.is_floating_point()), None)


class _Converting(TorchFunctionMode):
    """Under it, deepcopy gives each tensor to a model, whatever container the tensor is in."""

    def __init__(self, like: Tensor | None, cast: bool) -> None:
        super().__init__()
        self._like, self._cast = like, cast

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.__deepcopy__:
            return func(*args, **(kwargs or {}))
        tensor, like = args[0], args[0] if self._like is None else self._like
        dtype = like.dtype if self._cast and tensor.is_floating_point() else None
        return tensor.to(like.device, dtype, copy=True)
