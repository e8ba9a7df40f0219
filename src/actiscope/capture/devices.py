"""This module wraps capture's use of devices: streams, non-blocking copies and CUDA graph checks.

`GpusInUse` tracks which GPUs a run is using.
"""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from actiscope.core.source import Placement
from actiscope.run import cuda_driver
from actiscope.run.gpu_ring import GpuArray

# What torch means by stream 0. An environment variable can make cuda-python mean another.
_LEGACY_STREAM = 1
_DEFAULT_STREAM_ID = 0  # of the one stream that can never capture a CUDA graph
_HAS_CUDA: bool = torch.backends.cuda.is_built()

# A sampled pass may cover only part of a model, so a GPU is not forgotten at once.
_PASSES_REMEMBERED = 16


@functools.cache
def _accelerator() -> str | None:
    device = torch.accelerator.current_accelerator()
    return None if device is None else device.type


def stream_of(tensor: Tensor) -> Any:
    """Return the torch stream on which a hook's tensor is ready, or None if it has no streams.

    Work that we queue there runs after whatever made the tensor and before whatever overwrites or
    reuses it. So no tensor has to be kept alive, or marked with `record_stream`.
    """
    if tensor.is_cuda:  # a shortcut, since this runs for every layer at every step
        return torch.accelerator.current_stream(tensor.get_device())
    if tensor.is_cpu or tensor.device.type != _accelerator():
        return None
    return torch.accelerator.current_stream(tensor.device)


def start_copy(tensor: Tensor) -> Tensor:
    """Start a copy to pinned host memory. It is valid once the stream has reached this point."""
    if not tensor.is_cuda or (stream := stream_of(tensor)).stream_id == _DEFAULT_STREAM_ID:
        return tensor.to("cpu", non_blocking=True, copy=True)
    # When the copy is freed, torch records an event on the stream that filled it. If that stream
    # were capturing a CUDA graph by then, the user's next use of pinned memory would raise.
    copying = _copy_stream(tensor.device)
    copying.wait_stream(stream)
    with copying:
        copy = tensor.to("cpu", non_blocking=True, copy=True)
    stream.wait_stream(copying)
    return copy


@functools.cache
def _copy_stream(device: torch.device) -> torch.Stream:
    # torch hands out the same few streams in turn, and those of high priority are seldom used.
    return torch.Stream(device, priority=-1)


def allow_queries_during_capture() -> None:
    """Let this thread query events without invalidating another thread's CUDA graph capture."""
    if torch.cuda.is_initialized() and not torch.version.hip:
        with contextlib.suppress(cuda_driver.CudaError):
            relaxed = cuda_driver.bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            cuda_driver.call("cuThreadExchangeStreamCaptureMode", relaxed)


def gpu_index(tensor: Tensor) -> int | None:
    """Return the index of the tensor's NVIDIA GPU, if any. ROCm calls its devices "cuda" too."""
    return tensor.get_device() if tensor.is_cuda and not torch.version.hip else None


def is_capturing() -> bool:
    """Whether what this thread launches now would go into a CUDA graph."""
    return _HAS_CUDA and bool(
        torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    )


def driver_stream_of(tensor: Tensor) -> int:
    """Return the CUDA driver's handle for `stream_of`."""
    return int(torch.cuda.current_stream(tensor.device).cuda_stream) or _LEGACY_STREAM


def as_tensor(array: GpuArray) -> Tensor:
    tensor = torch.as_tensor(array, device=torch.device("cuda", array.gpu.index))
    if tensor.data_ptr() != array.pointer:
        raise RuntimeError("torch made a copy of the ring in place of a view")
    return tensor


class GpusInUse:
    """Tracks the NVIDIA GPUs that recent sampled passes had tensors on.

    The placement is settled once the step has changed since the newest GPU was first used, so that
    the free memory on those GPUs is really spare.
    """

    def __init__(self) -> None:
        self._seen_at: dict[int, int] = {}  # by GPU, the last sampled pass that used it
        self._sampled = self._step = 0
        self._arrived_at: int | None = None  # the step at which the newest was first used
        self._settled = False

    def saw(self, gpus: Iterable[int | None], *, in_pass: bool) -> None:
        self._sampled += in_pass
        for gpu in gpus:
            if gpu is None:
                continue
            if gpu not in self._seen_at:
                # Before any pass, the step is not yet known: set_step may begin anywhere.
                self._arrived_at, self._settled = self._step if in_pass else None, False
            self._seen_at[gpu] = self._sampled
        oldest = self._sampled - _PASSES_REMEMBERED
        self._seen_at = {gpu: at for gpu, at in list(self._seen_at.items()) if at >= oldest}

    def begin_pass(self, step: int) -> None:
        self._step = step
        if self._arrived_at is None:
            self._arrived_at = step
        self._settled = self._settled or step != self._arrived_at

    @property
    def placement(self) -> Placement:
        gpus = tuple(sorted(self._seen_at))
        return Placement(gpus, self._settled and bool(gpus))
