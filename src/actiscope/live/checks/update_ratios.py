"""How far an update moves each parameter: the norm of the change, over the norm it had."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from actiscope.capture.courier import Charge, Courier
from actiscope.capture.parcel import Parcel
from actiscope.capture.sink import Tap
from actiscope.capture.tensors import FLOATS, in_memory_order, readable_weight
from actiscope.core.form import spread_stride
from actiscope.health.visit import Parameter

# That are copied for one update. A parameter with more than its share is sampled evenly.
_VALUES, _LEAST_VALUES = 1 << 22, 1 << 12


class UpdateRatios:
    """Made before the update, and sent after it. Call both undisturbed."""

    def __init__(self, parameters: Sequence[tuple[Tap, str, Tensor]]) -> None:
        self._most = max(_VALUES // len(parameters), _LEAST_VALUES)
        self._before = [
            ((tap.name, name), parameter, values.clone())
            for tap, name, parameter in parameters
            if (values := self._values(parameter)) is not None
        ]

    def send(self, courier: Courier, ratios: dict[Parameter, float], charge: Charge) -> None:
        for key, parameter, before in self._before:
            after = self._values(parameter)
            if after is not None and (after.shape, after.device) == (before.shape, before.device):
                courier.send(after, functools.partial(_pack, ratios, key, before, after), charge)

    def _values(self, parameter: Tensor) -> Tensor | None:
        found = readable_weight(parameter)
        if isinstance(found, str) or found.tensor.dtype not in FLOATS:
            return None
        values = in_memory_order(found.tensor)
        if values.numel() <= self._most:
            return values
        return values[:: spread_stride(len(values), self._most)] if values.dim() == 1 else None


def _pack(
    ratios: dict[Parameter, float], key: Parameter, before: Tensor, after: Tensor, parcel: Parcel
) -> None:
    if before.itemsize < 4:
        before = before.float()
    size = torch.linalg.vector_norm(before)
    norms = parcel.fetch(torch.stack([torch.linalg.vector_norm(before.sub_(after)), size]))

    def note() -> None:
        change, norm = norms().tolist()
        ratios[key] = change / norm if norm else math.nan

    parcel.then(note)
