"""What one hook takes from one tensor, and its way to the host."""

import ctypes
from collections.abc import Callable
from time import perf_counter
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actiscope.capture import torch_cuda
from actiscope.capture.keeping import copy_now
from actiscope.capture.statistics import figures_of_tally, measure, tally
from actiscope.capture.tensors import dtype_name, numpy_compatible, telltale
from actiscope.core.figures import Figures
from actiscope.core.sample import Block
from actiscope.ring.card_array import CardArray
from actiscope.ring.cuda import mark_written
from actiscope.ring.driver import Card
from actiscope.ring.staging import NoRoomError, Staging

Step = Callable[[], object]

_FIGURE_BYTES = 4100  # a guard's counts for a batch of 1,024 must not wait behind pictures


class Parcel(Protocol):
    """What it returns or fills may be read only in a step given to `then`."""

    @property
    def card(self) -> Card | None: ...

    def copy(self, tensor: Tensor, block: Block) -> None: ...

    def clone(self, tensor: Tensor) -> Tensor:
        """A CPU tensor of the user's own, under no limit of ours."""

    def measure(self, tensor: Tensor) -> Callable[[], Figures]: ...

    def fetch(self, tensor: Tensor) -> Callable[[], NDArray[Any]]:
        """A small result of our own."""

    def telltale(self, tensor: Tensor) -> Callable[[], float] | None:
        """A number that is not finite if any value is not; None where that would cost a wait."""

    def then(self, step: Step) -> None: ...


class AtOnce:
    """For the CPU, and for other devices than NVIDIA's, which it waits for."""

    card = None

    def __init__(self, in_turn: Callable[[Step], None]) -> None:
        self._in_turn = in_turn

    def copy(self, tensor: Tensor, block: Block) -> None:
        copy_now(tensor, block)

    def clone(self, tensor: Tensor) -> Tensor:
        return tensor.to("cpu", copy=True)

    def measure(self, tensor: Tensor) -> Callable[[], Figures]:
        figures = measure(tensor)
        return lambda: figures

    def fetch(self, tensor: Tensor) -> Callable[[], NDArray[Any]]:
        values = tensor.to("cpu", numpy_compatible(tensor.dtype)).numpy()
        return lambda: values

    def telltale(self, tensor: Tensor) -> Callable[[], float] | None:
        total = telltale(tensor) if tensor.is_cpu else None
        return None if total is None else total.item

    def then(self, step: Step) -> None:
        self._in_turn(step)


class FromCard:
    """Queues work on the tensor's own stream, between two events, and waits for none of it.

    On that stream it runs after whatever made the tensor and before whatever overwrites it, and
    torch's allocator gives our scratch tensors to nothing that could run sooner.
    """

    def __init__(self, card: Card, stream: int, values: Staging, figures: Staging) -> None:
        self.card, self._stream, self._values, self._figures = card, stream, values, figures
        self._steps: list[Step] = []
        self._targets: list[object] = []  # the GPU will write to these, whatever the hook does next
        self._began = perf_counter()
        self._start = self._end = self._mark()
        self._host_seconds = 0.0

    def copy(self, tensor: Tensor, block: Block) -> None:
        target = block.array
        if isinstance(target, CardArray):
            assert block.place is not None
            self._targets.append(block)
            torch_cuda.as_tensor(target).view(tensor.shape).copy_(tensor)
            mark_written(target, block.place, self._stream)
        else:
            assert isinstance(target, np.ndarray)
            staged = self._stage(tensor, self._values)
            self.then(lambda: np.copyto(target, staged.reshape(target.shape)))

    def clone(self, tensor: Tensor) -> Tensor:
        source = _packed(tensor, tensor.dtype)
        try:
            staged = self._send(source, (source.nbytes,), "uint8", self._values)
        except NoRoomError:
            # Nothing may be lost, so torch page-locks this one, for as long as the user keeps it.
            self._targets.append(clone := source.to("cpu", non_blocking=True, copy=True))
            return clone
        clone = torch.empty_like(source, device="cpu")
        self.then(lambda: ctypes.memmove(clone.data_ptr(), staged.ctypes.data, staged.nbytes))
        return clone

    def measure(self, tensor: Tensor) -> Callable[[], Figures]:
        rows, sizes = tally(tensor)
        staged, figures = self._stage(rows, self._figures), []
        self.then(lambda: figures.append(figures_of_tally(staged, sizes)))
        return lambda: figures[0]

    def fetch(self, tensor: Tensor) -> Callable[[], NDArray[Any]]:
        staging = self._figures if tensor.nbytes <= _FIGURE_BYTES else self._values
        staged, copies = self._stage(tensor, staging), []
        self.then(lambda: copies.append(staged.copy()))
        return lambda: copies[0]

    def telltale(self, tensor: Tensor) -> Callable[[], float] | None:
        total = telltale(tensor)
        return None if total is None else self._stage(total, self._figures).item

    def then(self, step: Step) -> None:
        self._steps.append(step)

    def seal(self) -> None:
        self._end = self._mark()
        self._host_seconds = perf_counter() - self._began

    def has_landed(self) -> bool:
        return self.card.has_passed(self._end)

    def unpack(self) -> float:
        """Returns the seconds by which the GPU's work outlasted the hook's, which overlaps it."""
        for step in self._steps:
            step()
        milliseconds: float = self.card.call("cuEventElapsedTime", self._start, self._end)
        return max(milliseconds / 1000 - self._host_seconds, 0.0)

    def discard(self) -> None:
        self._steps, self._targets = [], []
        for event in {int(self._start), int(self._end)}:
            self.card.call("cuEventDestroy", event)

    def _mark(self) -> Any:
        event = self.card.call("cuEventCreate", 0)
        self.card.call("cuEventRecord", event, self._stream)
        return event

    def _stage(self, tensor: Tensor, staging: Staging) -> NDArray[Any]:
        dtype = numpy_compatible(tensor.dtype)
        return self._send(_packed(tensor, dtype), tuple(tensor.shape), dtype_name(dtype), staging)

    def _send(
        self, source: Tensor, shape: tuple[int, ...], dtype: str, staging: Staging
    ) -> NDArray[Any]:
        block = staging.allocate(self.card, shape, dtype)
        self._targets.append(block)
        staged = np.asarray(block.array)
        addresses = staged.ctypes.data, source.data_ptr()
        self.card.call("cuMemcpyDtoHAsync", *addresses, staged.nbytes, self._stream)
        return staged


def _packed(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """With its values in order, as plain bytes."""
    resolved = tensor.resolve_conj().resolve_neg()
    return resolved.to(dtype, memory_format=torch.contiguous_format).contiguous()
