"""This module reduces tensors into a table that has one row of statistics for each.

Each forward pass, backward pass or update has a `StatsTable`. A hook reduces a tensor into its row
and keeps nothing else of it. A CPU tensor's row is there at once. Rows on a GPU stay there until
`send`, which queues one copy for all of them, so that no hook waits for the device.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actiscope.capture import devices, kernels, reduce_torch
from actiscope.capture.tensors import FLOATS, chunks_of, in_memory_order, numpy_compatible, readable
from actiscope.capture.torch_internals import (
    is_as_stored,
    is_plain_bytes,
    norms_of,
    sparse_values,
    without_modes,
)
from actiscope.core import rows
from actiscope.core.rows import Floats, merge_rows

# The dtype codes of reduce_cpu.py, repeated here since importing that module compiles it.
_CODES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2, torch.float64: 3}
_TYPES, _CHANNELS_LAST = (Tensor, nn.Parameter), torch.channels_last
# The most values that are copied or converted at a time.
_HOST_CHUNK, _DEVICE_CHUNK = 1 << 17, 1 << 22
_MOST_SLOTS = 256
_ONE_RUN = np.zeros(1, np.intp)


class RowFormat(NamedTuple):
    """Describes the tensor behind a row, unless that is a plain CPU tensor."""

    shape: tuple[int, ...] | None  # None if it is the tensor's own
    device: str
    note: str | None


class _StreamRows:
    """Holds the results that are queued on one stream, and have yet to be sent to the host."""

    def __init__(self) -> None:
        self.fused: list[tuple[Any, list[int]]] = []  # each Partials, with its slots' row numbers
        self.plain: defaultdict[torch.dtype, list[tuple[int, Tensor]]] = defaultdict(list)
        self.fetched: defaultdict[torch.dtype, list[tuple[Tensor, list[Tensor]]]] = defaultdict(
            list
        )


class _DeviceRows:
    """Holds the part of a table that is still on devices, or on its way from them."""

    def __init__(self) -> None:
        self.streams: dict[Any, _StreamRows] = {}
        self.sent: list[tuple[list[int], Tensor]] = []  # row numbers, and their partial rows
        self.norms: list[tuple[list[int], list[int], Tensor]] = []  # row numbers, sizes and norms
        self.events: list[Any] = []


class StatsTable:
    """Collects rows of statistics, and small copies, that all reach the host together.

    Call `add` and `add_many` with torch function modes off, and `copy` and `fetch` inside
    `without_modes`.
    """

    # Several tables are made in each step, so rarely needed attributes are set on first use.
    count = 0
    is_on_device = False  # whether some of it has to come from a device
    formats: Mapping[int, RowFormat] = MappingProxyType({})
    gpus: frozenset[int | None] = frozenset()  # the NVIDIA GPUs that its tensors were on
    # Flags from `core/rows.py`, of the CPU tensor that was added last and of all so far.
    last_nonfinite = nonfinite = 0
    last_address = 0  # of the tensor that was added last, if its values have no gaps
    _device_rows: _DeviceRows | None = None

    def __init__(self, expected: int = 8) -> None:
        self._host: Floats = np.empty((expected, rows.WIDTH))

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
        self._queued_on(stream)
        return devices.start_copy(tensor)

    def fetch(self, result: Tensor) -> Callable[[], NDArray[Any]]:
        """Return a function that gives a small result tensor as an array, once `is_ready`."""
        if (stream := devices.stream_of(result)) is None:
            values = result.to("cpu", numpy_compatible(result.dtype)).numpy()
            return lambda: values
        arrived: list[Tensor] = []
        self._queued_on(stream).fetched[result.dtype].append((result, arrived))
        shape, dtype = result.shape, numpy_compatible(result.dtype)
        return lambda: arrived[0].to(dtype, copy=True).view(shape).numpy()

    def send(self) -> None:
        """Queue the copies from each device, and an event after them."""
        if self._device_rows is not None and self._device_rows.streams:
            without_modes(self._send, self._device_rows)

    def is_ready(self) -> bool:
        """Whether all that was sent has reached the host. This does not wait."""
        return (
            all(event.query() for event in self._device_rows.events) if self._device_rows else True
        )

    def row(self, position: int) -> Floats:
        """Return one row. That of a CPU tensor can be read at once."""
        row: Floats = self.read()[position]
        return row

    def is_on_host(self, position: int) -> bool:
        """Whether that row was there as soon as it was added."""
        return not math.isnan(self._host[position, rows.COUNT])

    def read(self) -> Floats:
        """Return all rows, once `is_ready`."""
        if (
            (pending := self._device_rows) is not None
            and pending.events
            and (pending.sent or pending.norms)
        ):
            self._merge_device_rows(pending)
        return self._host[: self.count]

    def _grow(self) -> None:
        self._host = np.concatenate([self._host, np.empty((len(self._host) + 8, rows.WIDTH))])

    def _new_row(self) -> int:
        if self.count == len(self._host):
            self._grow()
        self._host[self.count] = math.nan
        self.count += 1
        return self.count - 1

    def _queued_on(self, stream: Any) -> _StreamRows:
        pending = self._device_rows = self._device_rows or _DeviceRows()
        self.is_on_device = True
        return pending.streams.get(stream) or pending.streams.setdefault(stream, _StreamRows())

    def _set_format(self, position: int, row_format: RowFormat) -> None:
        if not isinstance(self.formats, dict):
            self.formats = {}
        self.formats[position] = row_format

    def _add_plain_on_device(self, tensor: Tensor, address: int) -> int | str:
        if (fused := kernels.for_gpu(tensor)) is None:
            return without_modes(self._add_any, tensor)
        position, self.last_nonfinite, self.last_address = self._new_row(), 0, address
        self._set_format(position, _plain_format(tensor.device))
        self._launch(fused, tensor, position, devices.stream_of(tensor))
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
            self._add_on_device(values, position, stream)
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

    def _add_on_device(self, values: Tensor, position: int, stream: Any) -> None:
        fused = kernels.for_gpu(values)
        is_whole = fused is not None and values.dtype in FLOATS and values.is_contiguous()
        for chunk in [values] if is_whole else chunks_of(values, _DEVICE_CHUNK):
            chunk = reduce_torch.as_float(chunk)
            if fused is None:
                self.gpus |= {devices.gpu_index(chunk)}
                row = reduce_torch.reduce(chunk)
                self._queued_on(stream).plain[row.dtype].append((position, row))
            else:
                # Autograd's zero tensors have no memory to read.
                chunk = chunk.contiguous() if is_as_stored(chunk) else chunk.clone()
                self._launch(fused, chunk, position, stream)

    def _launch(self, fused: ModuleType, values: Tensor, position: int, stream: Any) -> None:
        """Queue the fused kernel for float values that lie together in memory."""
        queued = self._queued_on(stream).fused
        with stream:  # which also makes its GPU the current one, as Triton needs
            if not queued or queued[-1][0].is_full:
                slots = min(len(self._host), _MOST_SLOTS)
                queued.append((without_modes(fused.Partials, values.device, slots), []))
                self.gpus |= {devices.gpu_index(values)}
            partials, owners = queued[-1]
            try:
                partials.add(values)
            except Exception as error:
                kernels.give_up_on_gpu(values, error)
                raise
        owners.append(position)

    def _add_norms(self, tensors: Sequence[Tensor]) -> list[int | str]:
        positions: list[int | str] = []
        groups = defaultdict[object, tuple[list[int], list[Tensor]]](lambda: ([], []))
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
        for owners, group in groups.values():
            with torch.no_grad():
                norms = self.copy(torch.stack(norms_of(group)))
            assert self._device_rows is not None
            self._device_rows.norms.append((owners, list(map(Tensor.numel, group)), norms))
        return positions

    def _send(self, pending: _DeviceRows) -> None:
        streams, pending.streams = pending.streams, {}
        for stream, queued in streams.items():
            with stream:
                for partials, owners in queued.fused:
                    pending.sent.append((owners, devices.start_copy(partials.merged())))
                for plain in queued.plain.values():
                    stacked = torch.stack([row for _, row in plain])
                    pending.sent.append(([each for each, _ in plain], devices.start_copy(stacked)))
                for results in queued.fetched.values():
                    joined = devices.start_copy(
                        torch.cat([each.reshape(-1) for each, _ in results])
                    )
                    parts = joined.split([each.numel() for each, _ in results])
                    for (_, arrived), part in zip(results, parts, strict=True):
                        arrived.append(part)
                pending.events.append(stream.record_event())

    def _merge_device_rows(self, pending: _DeviceRows) -> None:
        sent, norms, pending.sent, pending.norms = pending.sent, pending.norms, [], []
        if sent:
            owners = np.fromiter(itertools.chain.from_iterable(each for each, _ in sent), np.intp)
            order = np.argsort(owners, kind="stable")
            parts = np.concatenate([each.numpy() for _, each in sent], dtype=np.float64)[order]
            positions, starts = np.unique(owners[order], return_index=True)
            self._host[positions] = merge_rows(parts, starts)
        for own, sizes, values in norms:
            found, table = values.numpy().astype(np.float64), np.zeros((len(own), rows.WIDTH))
            table[:, rows.COUNT], table[:, rows.STD] = sizes, found / np.sqrt(sizes)
            table[:, [rows.MIN, rows.MAX, rows.ZEROS]] = math.nan
            table[:, rows.NAN], table[:, rows.POSITIVE_INF] = np.isnan(found), np.isinf(found)
            self._host[own] = table


def _plain_address(tensor: Tensor) -> int:
    """Return the address of an ordinary float tensor whose values have no gaps, or else 0."""
    try:
        is_plain = (
            type(tensor) in _TYPES
            and tensor.dtype in _CODES
            and (tensor.is_contiguous() or tensor.is_contiguous(memory_format=_CHANNELS_LAST))
            and not (tensor.is_neg() or tensor.is_nested)
            # FSDP frees storages, which leaves only the offset.
            and (address := tensor.data_ptr()) > 8 * tensor.storage_offset()
            and tensor.numel()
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
