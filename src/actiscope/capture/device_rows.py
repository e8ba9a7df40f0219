"""This module computes rows of statistics on a device, and brings them to the host together.

Nothing here waits for the device. Work is queued on the stream that each tensor is used on.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actiscope.capture import devices, kernels, reduce_torch
from actiscope.capture.tensors import FLOATS, chunks_of, numpy_compatible
from actiscope.capture.torch_internals import is_as_stored, norms_of, without_modes
from actiscope.core import rows
from actiscope.core.rows import Floats, merge_rows

_CHUNK = 1 << 22  # the most values that are copied or converted at a time
_MOST_SLOTS = 256


class _StreamQueue:
    """Holds the results that are queued on one stream, and have yet to be sent to the host."""

    def __init__(self) -> None:
        self.fused: list[tuple[Any, list[int]]] = []  # each Partials, with its slots' row numbers
        self.plain = defaultdict[torch.dtype, list[tuple[int, Tensor]]](list)
        self.fetched = defaultdict[torch.dtype, list[tuple[Tensor, list[Tensor]]]](list)


class DeviceRows:
    """Holds the part of a `StatsTable` that is still on devices, or on its way from them.

    Call every method but `launch` and `send` inside `without_modes`.
    """

    def __init__(self, expected: int) -> None:
        self.gpus: set[int | None] = set()  # the NVIDIA GPUs that its tensors were on
        self._slots = min(max(expected, 8), _MOST_SLOTS)
        self._queues = defaultdict[Any, _StreamQueue](_StreamQueue)  # by stream
        self._sent: list[tuple[list[int], Tensor]] = []  # row numbers, and their partial rows
        self._norms: list[tuple[list[int], list[int], Tensor]] = []  # row numbers, sizes and norms
        self._events: list[Any] = []

    def launch(self, fused: ModuleType, values: Tensor, row: int, stream: Any) -> None:
        """Queue the fused kernel for float values that have no gaps in memory."""
        queued = self._queues[stream].fused
        with stream:  # which also makes its GPU the current one, as Triton needs
            if not queued or queued[-1][0].is_full:
                queued.append((without_modes(fused.Partials, values.device, self._slots), []))
                self.gpus.add(devices.gpu_index(values))
            partials, owners = queued[-1]
            try:
                partials.add(values)
            except Exception as error:
                kernels.give_up_on_gpu(values, error)
                raise
        owners.append(row)

    def add(self, values: Tensor, row: int, stream: Any) -> None:
        """Queue the reduction of any dense tensor."""
        fused = kernels.for_gpu(values)
        is_whole = fused is not None and values.dtype in FLOATS and values.is_contiguous()
        for chunk in [values] if is_whole else chunks_of(values, _CHUNK):
            chunk = reduce_torch.as_float(chunk)
            if fused is None:
                self.gpus.add(devices.gpu_index(chunk))
                reduced = reduce_torch.reduce(chunk)
                self._queues[stream].plain[reduced.dtype].append((row, reduced))
            else:
                # Autograd's zero tensors have no memory to read.
                chunk = chunk.contiguous() if is_as_stored(chunk) else chunk.clone()
                self.launch(fused, chunk, row, stream)

    def add_norms(self, tensors: list[Tensor], own_rows: list[int], stream: Any) -> None:
        """Queue only the norms of tensors that share a device and a dtype, in a few launches."""
        with torch.no_grad():
            norms = self.copy(torch.stack(norms_of(tensors)), stream)
        self._norms.append((own_rows, list(map(Tensor.numel, tensors)), norms))

    def copy(self, tensor: Tensor, stream: Any) -> Tensor:
        self._queues.setdefault(stream, _StreamQueue())  # so that `send` records an event there
        return devices.start_copy(tensor)

    def fetch(self, result: Tensor, stream: Any) -> Callable[[], NDArray[Any]]:
        arrived: list[Tensor] = []
        self._queues[stream].fetched[result.dtype].append((result, arrived))
        shape, dtype = result.shape, numpy_compatible(result.dtype)
        return lambda: arrived[0].to(dtype, copy=True).view(shape).numpy()

    def send(self) -> None:
        """Queue the copies from each device, and an event after them."""
        while self._queues:
            without_modes(self._send, *self._queues.popitem())

    def is_ready(self) -> bool:
        return all(event.query() for event in self._events)

    def write_into(self, table: Floats) -> None:
        """Put the rows in their places, once they have been sent and `is_ready`."""
        if not self._events:
            return
        sent, norms, self._sent, self._norms = self._sent, self._norms, [], []
        if sent:
            owners = np.fromiter(itertools.chain.from_iterable(each for each, _ in sent), np.intp)
            order = np.argsort(owners, kind="stable")
            parts = np.concatenate([each.numpy() for _, each in sent], dtype=np.float64)[order]
            positions, starts = np.unique(owners[order], return_index=True)
            table[positions] = merge_rows(parts, starts)
        for own, sizes, values in norms:
            found, filled = values.numpy().astype(np.float64), np.zeros((len(own), rows.WIDTH))
            filled[:, rows.COUNT], filled[:, rows.STD] = sizes, found / np.sqrt(sizes)
            filled[:, [rows.MIN, rows.MAX, rows.ZEROS]] = math.nan
            filled[:, rows.NAN], filled[:, rows.POSITIVE_INF] = np.isnan(found), np.isinf(found)
            table[own] = filled

    def _send(self, stream: Any, queued: _StreamQueue) -> None:
        with stream:
            for partials, owners in queued.fused:
                self._sent.append((owners, devices.start_copy(partials.merged())))
            for plain in queued.plain.values():
                stacked = torch.stack([reduced for _, reduced in plain])
                self._sent.append(([row for row, _ in plain], devices.start_copy(stacked)))
            for results in queued.fetched.values():
                joined = devices.start_copy(torch.cat([each.reshape(-1) for each, _ in results]))
                parts = joined.split([each.numel() for each, _ in results])
                for (_, arrived), part in zip(results, parts, strict=True):
                    arrived.append(part)
            self._events.append(stream.record_event())
