"""What is done with Triton in a process of its own, since it reads TRITON_INTERPRET on import.

Use: python -m tests.capture.triton_child (interpret | compile). It prints its results as JSON.
"""

import json
import math
import re
import sys

import numpy as np
import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter

from actiscope.capture import kernel_test, reduce_cuda
from actiscope.capture.tensors import dtype_name
from tests.capture.device_work import use_device
from tests.capture.reductions import FLOATS, cases, disagreements, measuring, other_cases


def interpret():
    """Run the kernel's own source on every kind of tensor, and count what it reads."""
    monkeypatch, loaded, launches = pytest.MonkeyPatch(), [], []
    use_device(monkeypatch, reduce_cuda)
    torch.use_deterministic_algorithms(True)  # which fills uninitialised memory with NaN
    # With few programs, each reads several blocks of a small tensor.
    monkeypatch.setattr(reduce_cuda, "PROGRAMS", 2)
    reduce_cuda.reduce_kernel.add_pre_run_hook(lambda *args, **options: launches.append(1))
    results = {"wrong": {}, "unlaunched": [], "reads": {}}

    with measuring() as measure, np.errstate(all="ignore"):

        def measure_by_kernel(tensor):
            launches.clear()
            stats = measure(tensor)
            if not launches:
                results["unlaunched"].append(repr(stats))
            return stats

        for dtype in FLOATS:
            # The interpreter's own conversion from bfloat16 is wrong for subnormal values.
            without = ["subnormal"] if dtype == torch.bfloat16 else []
            own = cases(dtype, 5 * reduce_cuda.BLOCK, rounds=2, without=without)
            results["wrong"][dtype_name(dtype)] = disagreements(measure_by_kernel, own)
        results["wrong"]["others"] = disagreements(measure, other_cases())

        load = interpreter.InterpreterBuilder.create_masked_load

        def noted_load(builder, pointers, mask, *rest):
            loaded.append(pointers.data[mask.data])
            return load(builder, pointers, mask, *rest)

        monkeypatch.setattr(interpreter.InterpreterBuilder, "create_masked_load", noted_load)
        for name, tensor in _tensors_to_count_reads_of():
            loaded.clear()
            measure(tensor)
            # Loads from just outside the tensor count too.
            offsets = np.concatenate(loaded).astype(np.int64) - tensor.data_ptr()
            near = offsets[(offsets >= -_MARGIN) & (offsets < tensor.nbytes + _MARGIN)]
            places, times = np.unique(near, return_counts=True)
            is_all = np.array_equal(places, np.arange(0, tensor.nbytes, tensor.itemsize))
            results["reads"][name] = {"just its values": is_all, "most": int(times.max())}
    return results


_MARGIN = 1024  # bytes


def _tensors_to_count_reads_of():
    normal = torch.randn(5 * reduce_cuda.BLOCK + 7, generator=torch.Generator().manual_seed(0))
    for name, values in {
        "float32": normal + 1000,
        "float16": normal.relu().half(),
        "bfloat16": normal.bfloat16(),
        "zeros": normal * 0,
        "masked": normal.masked_fill(normal > 0, -math.inf),
        "NaN": normal.masked_fill(normal > 3, math.nan),
    }.items():
        margin = _MARGIN // values.itemsize
        yield name, torch.nn.functional.pad(values, (margin, margin))[margin:-margin]


class _Driver:
    """All that Triton asks of a driver in order to compile. Devices are named by architecture."""

    architecture = 0

    def get_current_device(self):
        return self.architecture

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)


class _CompileOnly:
    """Has Triton specialise and compile each launch as it always would, but not run it."""

    def __init__(self, kernel):
        self._kernel, self.variants = kernel, {}

    def __getitem__(self, grid):
        def launch(*args, **options):
            compiled = self._kernel.run(*args, grid=grid, warmup=True, **options)
            self.variants[compiled.hash] = compiled

        return launch


class _Unallocated:
    """As a tensor of any size, at any address."""

    def __init__(self, dtype, size, address):
        self.dtype, self.numel, self.data_ptr = dtype, lambda: size, lambda: address
        self.get_device = lambda: 0


def compile_all():
    """Compile what the self-test launches, and then whatever else any tensor could launch."""
    triton.runtime.driver.set_active(driver := _Driver())
    kernels, results = (reduce_cuda.reduce_kernel, reduce_cuda.merge_kernel), {}
    for driver.architecture in (75, 90):
        reduce, merge = reduce_cuda.reduce_kernel, reduce_cuda.merge_kernel = [
            _CompileOnly(each) for each in kernels
        ]
        for dtype in FLOATS:
            _launch(list(kernel_test.cases_for(torch.device("cpu"), dtype)))
        tested = {*reduce.variants, *merge.variants}
        for dtype in FLOATS:
            sizes = (1, 2, 16, 2**20 + 1, 2**31 - 1, 2**31, 2**32 + 16)
            addresses = (512, 512 + 8, 512 + dtype.itemsize)
            _launch([_Unallocated(dtype, size, each) for size in sizes for each in addresses])
        results[f"sm_{driver.architecture}"] = [
            _describe(each) | {"is_self_tested": key in tested}
            for key, each in (reduce.variants | merge.variants).items()
        ]
    return results


def _launch(tensors):
    partials = reduce_cuda.Partials("cpu", len(tensors))
    for each in tensors:
        partials.add(each)
    partials.merged()


def _describe(compiled):
    ptx, ttir = compiled.asm["ptx"], compiled.asm["ttir"]
    return {
        "kernel": compiled.name,
        "values": compiled.src.signature.get("values"),
        "target": re.search(r"\.target (sm_\d+)", ptx)[1],
        "is_binary": compiled.asm["cubin"].startswith(b"\x7fELF"),
        "is_vectorised": "ld.global.v4" in ptx,
        "flushes_subnormals": ".ftz" in ptx,
        "loop_counters": sorted(set(re.findall(r"scf\.for .* : (i\d+) \{", ttir))),
    }


if __name__ == "__main__":
    print(json.dumps({"interpret": interpret, "compile": compile_all}[sys.argv[1]]()))
