"""CPU tensors, passed off as CUDA ones to actiscope, over the stand-in driver.

It has the interface of tests/gpu/hardware.py, so that the GPU tests can be rehearsed on it.
"""

import collections
import contextlib
import ctypes
import functools
import gc
import itertools
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
import torch

from actiscope.capture import devices, kernels
from actiscope.run import cuda_driver
from tests.standin import machine
from tests.standin.driver import DRIVER

_cards = cuda_driver.gpus  # torch's streams go on working when a test makes our own calls fail
_MAY_WAIT = ("cuStreamSynchronize", "cuMemFree", "cuEventQuery", "cuMemGetInfo")


@functools.cache
def _library():
    """The folder of our libcuda.so.1, which is loaded here and can be found there by children."""
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("NVIDIA's driver is installed, so tests/gpu/ covers this")
    if not shutil.which("cc"):
        pytest.skip("no C compiler: apt-get install gcc libc6-dev")
    folder = tempfile.TemporaryDirectory()
    library, source = Path(folder.name, "libcuda.so.1"), Path(__file__).with_name("libcuda.c")
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["cc", *options, "-o", library, source], check=True)
    ctypes.CDLL(str(library))
    return folder


class StandIn:
    device = "cpu"
    memory = "16MB"  # the stand-in copies the whole ring at each event
    cuda_driver = DRIVER

    def __init__(self, monkeypatch, folder):
        monkeypatch.setenv("LD_LIBRARY_PATH", _library().name, prepend=os.pathsep)
        monkeypatch.setenv(machine.FOLDER, str(folder))
        monkeypatch.setenv(machine.TRAINER, str(os.getpid()))
        DRIVER.reset()
        self.card_of = lambda tensor: 0
        self._stream, self._streams, self._entered = 0, {}, threading.local()
        monkeypatch.setattr(devices, "gpu_index", lambda tensor: self.card_of(tensor))
        monkeypatch.setattr(devices, "is_capturing", lambda: DRIVER.capturing)
        monkeypatch.setattr(devices, "driver_stream_of", lambda tensor: self._stream)
        monkeypatch.setattr(devices, "stream_of", self._stream_of)
        monkeypatch.setattr(devices, "as_tensor", _as_tensor)
        monkeypatch.setattr(devices, "start_copy", self._start_copy)
        # The fused CPU kernel would take every tensor for a CPU one.
        monkeypatch.setattr(kernels, "load_for_cpu", lambda: None)
        monkeypatch.setattr(kernels, "cpu_reduce", None)

    def _stream_of(self, tensor):
        if (card := self.card_of(tensor)) is None:
            return None
        key = (card, self._stream)
        return self._streams.setdefault(key, _Stream(*key, self._entered))

    def _start_copy(self, tensor):
        stream = getattr(self._entered, "stream", None) or self._stream_of(tensor)
        return stream.copy(tensor)

    def finish(self):
        DRIVER.stalled = DRIVER.capturing = False
        gc.collect()
        cuda_driver.await_releases(30)
        assert machine.notes("breaches") == []

    def synchronize(self):
        """torch has done its own work already."""

    def used_bytes(self):
        """On the first card."""
        card = cuda_driver.gpus()[0]
        return card.total_bytes - card.free_bytes()

    @contextlib.contextmanager
    def on_host(self):
        """In the block, a CPU tensor is taken for what it is."""
        card_of, self.card_of = self.card_of, lambda tensor: None
        yield
        self.card_of = card_of

    @contextlib.contextmanager
    def side_stream(self):
        self._stream = DRIVER.new_stream(0)
        yield
        self._stream = 0

    @contextlib.contextmanager
    def busy(self):
        """Nothing that is queued in the block finishes in it."""
        DRIVER.stalled = True
        try:
            yield
        finally:
            DRIVER.stalled = False

    @contextlib.contextmanager
    def no_sync(self):
        before, thread = len(DRIVER.calls), threading.get_ident()
        yield
        made = {name for caller, name in DRIVER.calls[before:] if caller == thread}
        assert "cuEventRecord" in made, "nothing was sampled"
        assert not made.intersection(_MAY_WAIT)

    def graphed(self, work):
        DRIVER.capturing = True
        try:
            work()
        finally:
            DRIVER.capturing = False
        return lambda: None


class _Stream:
    """As a torch.Stream. A copy holds rubbish until an event after it is seen to have passed."""

    def __init__(self, card, handle, entered):
        self.card, self._handle, self._entered = card, handle, entered
        self._copies, self._numbers = collections.deque(), itertools.count()

    def __enter__(self):
        self._entered.stream = self

    def __exit__(self, *_):
        self._entered.stream = None

    def copy(self, tensor):
        values = tensor.clone()
        with torch.inference_mode(False):
            host = torch.ones_like(values)
        self._copies.append((next(self._numbers), host, values))
        return host

    def record_event(self):
        return _Event(_cards()[self.card], self._handle, self._copies)


class _Event:
    def __init__(self, card, stream, copies):
        self._card, self._queued = card, copies
        self._last = copies[-1][0] if copies else -1
        self._event = card.call("cuEventCreate", 0)
        card.call("cuEventRecord", self._event, stream)

    def query(self):
        if self._event is not None:
            try:
                self._card.call("cuEventQuery", self._event)
            except cuda_driver.CudaError as error:
                if error.code == "CUDA_ERROR_NOT_READY":
                    return False
                raise
            self._card.call("cuEventDestroy", self._event)
            self._event = None
            while self._queued and self._queued[0][0] <= self._last:
                _, host, values = self._queued.popleft()
                host.copy_(values)
        return True


def _as_tensor(array):
    about = array.__cuda_array_interface__
    memory = (ctypes.c_char * array.nbytes).from_address(about["data"][0])
    return torch.frombuffer(memory, dtype=torch.float32).view(about["shape"])
