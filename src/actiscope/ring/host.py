"""The ring in host memory.

The ring is a few equal slots. A writer claims the oldest free slot and fills it with the arrays
of one pass. A slot stays pinned for as long as anything in this process holds its lease or one of
its blocks, so an exception half way through a pass cannot leak one, and nobody ever waits: with
no slot free, `claim` returns None.

Each claim first writes a new generation number into the header. A reader in another process
checks that number after reading, so a slot that was reused under it is noticed and never drawn.
"""

import ctypes
import math
import mmap
import os
import tempfile
import threading
import weakref
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from actiscope.core.sample import Block, Place

# Two passes being written, the newest finished one, the one on screen, and two to spare.
SLOTS = 6
ALIGNMENT = 64
_HEADER_BYTES = 4096
_MFD_CLOEXEC = 1


class TornSlotError(Exception):
    """The slot was given to another pass while it was being read."""


class RingHandle(NamedTuple):
    """What a child process needs to open the ring."""

    descriptor: int
    size: int


class Lease:
    """One claimed slot, filled from front to back."""

    def __init__(self, memory: mmap.mmap, slot: int, generation: int, size: int) -> None:
        self._memory, self._slot, self._generation = memory, slot, generation
        self._offset = _HEADER_BYTES + slot * size
        self._end = self._offset + size

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> Block:
        kind = np.dtype(dtype)
        size = math.prod(shape) * kind.itemsize
        if self._offset + size > self._end:
            raise ValueError(f"{size} bytes do not fit in what is left of a ring slot")
        place = Place(self._slot, self._generation, self._offset, shape, kind.str)
        self._offset += -(-size // ALIGNMENT) * ALIGNMENT
        return Block(np.ndarray(shape, kind, self._memory, place.offset), place, pin=self)


class HostRing:
    def __init__(self, size: int) -> None:
        self.slot_bytes = (size - _HEADER_BYTES) // SLOTS // ALIGNMENT * ALIGNMENT
        self._file = _nameless_file(size)
        self._memory: mmap.mmap | None = mmap.mmap(self._file.fileno(), size)
        self.handle = RingHandle(self._file.fileno(), size)
        self._generations = [0] * SLOTS
        self._leases: dict[int, weakref.ref[Lease]] = {}
        self._claiming = threading.Lock()

    def claim(self) -> Lease | None:
        memory = self._memory
        # Not acquire(blocking=False): Ctrl-C just after it would leave the ring locked for good.
        if memory is None or self._claiming.locked():
            return None
        with self._claiming:
            for slot in sorted(range(SLOTS), key=self._generations.__getitem__):
                if slot not in self._leases or self._leases[slot]() is None:
                    generation = self._generations[slot] = max(self._generations) + 1
                    _header(memory)[slot] = generation
                    lease = Lease(memory, slot, generation, self.slot_bytes)
                    self._leases[slot] = weakref.ref(lease)
                    return lease
        return None

    def close(self) -> None:
        """The memory goes with the last block. Unmapping it now could crash a hook in mid-copy."""
        self._memory = None
        self._file.close()


class RingReader:
    def __init__(self, handle: RingHandle) -> None:
        self._memory = mmap.mmap(handle.descriptor, handle.size, access=mmap.ACCESS_READ)

    def view(self, place: Place) -> NDArray[Any]:
        """The array, not copied. Call `check` after using it."""
        return np.ndarray(place.shape, place.dtype, self._memory, place.offset)

    def check(self, place: Place) -> None:
        if _header(self._memory)[place.slot] != place.generation:
            raise TornSlotError


def _header(memory: mmap.mmap) -> NDArray[np.uint64]:
    return np.ndarray(SLOTS, np.uint64, memory)


def _nameless_file(size: int) -> IO[bytes]:
    """With no name, there is nothing for a killed process to leave or another user to open."""
    # From libc, since conda's Pythons are built without os.memfd_create.
    memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)
    # Not /dev/shm: writing to a full one is a SIGBUS, and Docker gives it 64 MB.
    if memfd_create and (descriptor := memfd_create(b"actiscope-ring", _MFD_CLOEXEC)) >= 0:
        file = os.fdopen(descriptor, "r+b")
        file.truncate(size)
        return file
    # Writing the pages reserves them, so that a full disk is an error here and no SIGBUS later.
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(bytes(size))
    file.flush()
    return file
