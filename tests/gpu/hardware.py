"""A real GPU, as the tests in this folder use it. tests/standin/gpu.py has the same interface."""

import contextlib

import torch

from actiscope.capture import kernels

_BUSY_CYCLES = 6 * 10**9  # about three seconds


class Hardware:
    device = "cuda"
    memory = "256MB"

    on_host = contextlib.nullcontext
    synchronize = staticmethod(torch.cuda.synchronize)

    def load_kernel(self):
        """Has the Triton kernel tested now, and not in the background of some later step."""
        tensor = torch.ones(1, device="cuda")
        if kernels.for_gpu(tensor) is None:
            kernels.run_test(tensor.get_device())
        assert kernels.for_gpu(tensor) is not None, kernels.problem

    def used_bytes(self):
        """By every process, so the GPU must have no other user."""
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()
        return total - free

    @contextlib.contextmanager
    def side_stream(self):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            # A copy on any other stream would now run too soon.
            torch.cuda._sleep(_BUSY_CYCLES // 100)
            yield
        torch.cuda.current_stream().wait_stream(stream)

    @contextlib.contextmanager
    def busy(self):
        """Nothing that is queued in the block finishes in it, unless the block waits."""
        torch.cuda._sleep(_BUSY_CYCLES)
        (woken := torch.cuda.Event()).record()
        yield
        assert not woken.query(), "something waited for the GPU"

    @contextlib.contextmanager
    def no_sync(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def graphed(self, work, stream=None):
        """Captures `work`, and returns what replays it."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            work()
        return graph.replay
