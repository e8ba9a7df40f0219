"""This module reduces tensors into a table that has one row of statistics for each.

Each forward pass, backward pass or update has a `StatsTable`. A hook reduces a tensor into its row
and keeps nothing else of it. A CPU tensor's row is there at once. Rows on a GPU stay there until
`send`, which queues one copy for all of them, so that no hook waits for the device.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actiscope.capture import devices, kernels, reduce_torch
from actiscope.capture.device_rows import DeviceRows
from actiscope.capture.tensors import FLOATS, chunks_of, in_memory_order, numpy_compatible, readable
from actiscope.capture.torch_internals import (
    is_plain_bytes,
    sparse_values,
    without_modes,
)
from actiscope.core import rows
from actiscope.core.rows import Floats, merge_rows

# The dtype codes of reduce_cpu.py, repeated here since importing that module compiles it.
_CODES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2, torch.float64: 3}
_TYPES, _CHANNELS_LAST = (Tensor, nn.Parameter), torch.channels_last
# The most values that are copied or converted at a time.
_HOST_CHUNK = 1 << 17
_ONE_RUN = np.zeros(1, np.intp)


class RowFormat(NamedTuple):
    """Describes the tensor behind a row, unless that is a plain CPU tensor."""

    shape: tuple[int, ...] | None  # None if it is the tensor's own
    device: str
    note: str | None


class StatsTable:
    """Collects rows of statistics, and small copies, that all reach the host together.

    Call `add` and `add_many` with torch function modes off, and `copy` and `fetch` inside
    `without_modes`.
    """

    # Several tables are made in each step, so rarely needed attributes are set on first use.
    count = 0
    is_on_device = False  # whether some of it has to come from a device
    formats: Mapping[int, RowFormat] = MappingProxyType({})
    # Flags from `core/rows.py`, of the CPU tensor that was added last and of all so far.
    last_nonfinite = nonfinite = 0
    last_address = 0  # of the tensor that was added last, if its values have no gaps
    _device_rows: DeviceRows | None = None

    def __init__(self, expected: int = 8) -> None:
        self._host: Floats = np.empty((expected, rows.WIDTH))

    @property
    def gpus(self) -> Iterable[int | None]:
        """The NVIDIA GPUs that its tensors were on."""
        return self._device_rows.gpus if self._device_rows else ()

    def add(self, tensor: Tensor) -> int | str:
        """Measure a tensor, and return its row's number, or the reason why it cannot be read."""
        # This is the path that nearly every tensor takes, at every step.
        if not (address := _plain_address(tensor)):
            return without_modes(self._add_any, tensor)
        if not tensor.is_cpu or (reduce := kernels.cpu_reduce) is None:
            return self._add_plain_on_device(tensor, address)
        if (position := self.count) == len(self._host):
            self._grow()
        self.count, self.last_address = position + 1, address
        nonfinite = reduce(address, tensor.numel(), _CODES[tensor.dtype], self._host, position)
        self.last_nonfinite = nonfinite
        self.nonfinite |= nonfinite
        return position

    def add_many(self, tensors: Sequence[Tensor], *, only_norms: bool) -> list[int | str]:
        """Measure several tensors. With `only_norms`, those on a device share a few launches.

        Such a row has only the tensor's RMS, as its STD, and a 1 for NaN or Inf. Its ZEROS is NaN.
        """
        if only_norms and tensors and devices.stream_of(tensors[-1]) is not None:
            return without_modes(self._add_norms, tensors)
        return list(map(self.add, tensors))

    def copy(self, tensor: Tensor) -> Tensor:
        """Return a copy on the host. From a device, its values are there once `is_ready`."""
        if (stream := devices.stream_of(tensor)) is None:
            return tensor.to("cpu", copy=True)
        return self._on_device().copy(tensor, stream)

    def fetch(self, result: Tensor) -> Callable[[], NDArray[Any]]:
        """Return a function that gives a small result tensor as an array, once `is_ready`."""
        if (stream := devices.stream_of(result)) is None:
            values = result.to("cpu", numpy_compatible(result.dtype)).numpy()
            return lambda: values
        return self._on_device().fetch(result, stream)

    def send(self) -> None:
        """Queue the copies from each device, and an event after them."""
        if self._device_rows is not None:
            self._device_rows.send()

    def is_ready(self) -> bool:
        """Whether all that was sent has reached the host. This does not wait."""
        return self._device_rows is None or self._device_rows.is_ready()

    def row(self, position: int) -> Floats:
        """Return one row. That of a CPU tensor can be read at once."""
        row: Floats = self.read()[position]
        return row

    def is_on_host(self, position: int) -> bool:
        """Whether that row was there as soon as it was added."""
        return not math.isnan(self._host[position, rows.COUNT])

    def read(self) -> Floats:
        """Return all rows, once `is_ready`."""
        if self._device_rows is not None:
            self._device_rows.write_into(self._host)
        return self._host[: self.count]

    def _grow(self) -> None:
        self._host = np.concatenate([self._host, np.empty((len(self._host) + 8, rows.WIDTH))])

    def _new_row(self) -> int:
        if self.count == len(self._host):
            self._grow()
        self._host[self.count] = math.nan
        self.count += 1
        return self.count - 1

    def _on_device(self) -> DeviceRows:
        if self._device_rows is None:
            self._device_rows, self.is_on_device = DeviceRows(len(self._host)), True
        return self._device_rows

    def _set_format(self, position: int, row_format: RowFormat) -> None:
        if not isinstance(self.formats, dict):
            self.formats = {}
        self.formats[position] = row_format

    def _add_plain_on_device(self, tensor: Tensor, address: int) -> int | str:
        if (fused := kernels.for_gpu(tensor)) is None:
            return without_modes(self._add_any, tensor)
        position, self.last_nonfinite, self.last_address = self._new_row(), 0, address
        self._set_format(position, _plain_format(tensor.device))
        self._on_device().launch(fused, tensor, position, devices.stream_of(tensor))
        return position

    def _add_any(self, original: Tensor) -> int | str:
        self.last_nonfinite = self.last_address = 0
        # A sparse tensor is not made dense, since an embedding's gradient may be one at every step.
        is_sparse = original.layout == torch.sparse_coo and devices.stream_of(original) is None
        found = readable(sparse_values(original) if is_sparse else original)
        if isinstance(found, str):
            return found
        tensor, position = found.tensor, self._new_row()
        shape = tuple(original.shape if is_sparse else tensor.shape)
        self._set_format(position, RowFormat(shape, str(tensor.device), found.note))
        values = in_memory_order(tensor.resolve_conj().resolve_neg())
        if type(original) is Tensor and original.layout == torch.strided and not found.note:
            self.last_address = tensor.data_ptr() if tensor.is_contiguous() else 0
        if (stream := devices.stream_of(values)) is not None:
            self._on_device().add(values, position, stream)
            return position
        parts = _partial_rows(values)
        if (implicit := math.prod(shape) - tensor.numel()) > 0:
            parts.append(np.zeros(rows.WIDTH))
            parts[-1][[rows.COUNT, rows.ZEROS]] = implicit
        is_merged = len(parts) == 1 and not parts[0][rows.MEAN_REST] and parts[0][rows.STD] > 0
        row = self._host[position] = (
            parts[0] if is_merged else merge_rows(np.array(parts), _ONE_RUN)[0]
        )
        self.last_nonfinite = rows.FAILED * bool(row[rows.NAN] or row[rows.POSITIVE_INF])
        self.last_nonfinite |= rows.MINUS_INF * bool(row[rows.NEGATIVE_INF])
        self.nonfinite |= self.last_nonfinite
        return position

    def _add_norms(self, tensors: Sequence[Tensor]) -> list[int | str]:
        positions: list[int | str] = []
        groups = defaultdict[Any, tuple[list[int], list[Tensor]]](lambda: ([], []))
        streams: dict[torch.device, Any] = {}
        for each in tensors:
            values = each if _plain_address(each) else _dense_floats(each)
            if values is not None and (device := values.device) not in streams:
                streams[device] = devices.stream_of(values)
            if values is None or streams[device] is None:
                positions.append(self.add(each))
                continue
            owners, group = groups[device, values.dtype]
            positions.append(position := self._new_row())
            owners.append(position)
            group.append(values)
        for (device, _), (owners, group) in groups.items():
            self._on_device().add_norms(group, owners, streams[device])
        return positions


def _plain_address(tensor: Tensor) -> int:
    """Return the address of an ordinary float tensor whose values have no gaps, or else 0."""
    try:
        is_plain = (
            type(tensor) in _TYPES
            and tensor.dtype in _CODES
            and (tensor.is_contiguous() or tensor.is_contiguous(memory_format=_CHANNELS_LAST))
            and not (tensor.is_neg() or tensor.is_nested)
            # FSDP frees storages, which leaves only the offset. An empty tensor has no address.
            and (address := tensor.data_ptr()) > 8 * tensor.storage_offset()
        )
    except RuntimeError:  # it has no storage, as a sparse or a transformed tensor has none
        return 0
    return address if is_plain else 0


@functools.cache
def _plain_format(device: torch.device) -> RowFormat:
    return RowFormat(None, str(device), None)


def _dense_floats(tensor: Tensor) -> Tensor | None:
    found = readable(tensor) if tensor.layout == torch.strided else ""
    return None if isinstance(found, str) or found.tensor.dtype not in FLOATS else found.tensor


def _partial_rows(values: Tensor) -> list[Floats]:
    """Reduce a tensor that is on the CPU, or on a device with no streams."""
    reduce = kernels.cpu_reduce if values.is_cpu else None
    is_whole = values.dtype in FLOATS and values.is_contiguous() and is_plain_bytes(values)
    parts = []
    for chunk in [values] if reduce and is_whole else chunks_of(values, _HOST_CHUNK):
        chunk = reduce_torch.as_float(chunk)
        if reduce is None:
            parts.append(reduce_torch.reduce(chunk).cpu().double().numpy())
            continue
        if not (chunk.is_contiguous() and is_plain_bytes(chunk)):
            chunk = torch.empty(chunk.shape, dtype=chunk.dtype, device="cpu").copy_(chunk)
        row = np.empty((1, rows.WIDTH))
        reduce(chunk.data_ptr(), chunk.numel(), _CODES[chunk.dtype], row, 0)
        parts.append(row[0])
    return parts
