"""The reductions agree with float64 NumPy on a GPU's own tensors."""

import math

import pytest
import torch

from actiscope.capture import kernels
from actiscope.capture.tensors import dtype_name
from tests.capture.device_work import Work, count_launches
from tests.capture.reductions import FLOATS, cases, disagreements, measuring, other_cases


@pytest.fixture(params=["plain", "Triton"])
def measure(request, gpu, monkeypatch):
    """Give `scope.stats` of a tensor, by each reduction that the GPU has."""
    if request.param == "plain":
        monkeypatch.setattr(kernels, "for_gpu", lambda tensor: None)
    elif gpu.device == "cuda":
        pytest.importorskip("triton")
        gpu.load_kernel()
    else:  # the stand-in rehearses the launches, and tests/capture interprets the kernel
        count_launches(monkeypatch, Work())
    with measuring(gpu.device) as measure:
        yield measure


@pytest.mark.parametrize("dtype", FLOATS, ids=dtype_name)
def test_a_reduction_on_the_gpu_agrees_with_numpy(gpu, measure, dtype):
    # On a real one, enough for several chunks, and for each program to read several blocks.
    most, rounds = (6_000_000, 2) if gpu.device == "cuda" else (5000, 1)
    assert disagreements(measure, cases(dtype, most, rounds, gpu.device)) == []


def test_other_dtypes_on_the_gpu_agree_with_numpy(gpu, measure):
    assert disagreements(measure, other_cases(gpu.device)) == []


@pytest.mark.parametrize("last", [3.0, math.nan])
def test_the_end_of_a_huge_tensor_is_read(gpu, measure, last):
    """On a real GPU, it is too long for 32-bit offsets."""
    size = 2**31 + 4099 if gpu.device == "cuda" else 4099
    if gpu.device == "cuda" and torch.cuda.mem_get_info()[0] < 3 * size:
        pytest.skip("the GPU has no room")
    values = torch.zeros(size, dtype=torch.float16, device=gpu.device)
    values[-2], values[-1] = -1, last
    stats = measure(values)
    finite = [-1.0] if math.isnan(last) else [-1.0, last]
    count = size - 2 + len(finite)
    mean = sum(finite) / count
    std = math.sqrt(sum(each**2 for each in finite) / count - mean**2)
    assert (stats.zeros, stats.nan, stats.inf) == (size - 2, size - count, 0)
    assert (stats.min, stats.max) == (-1, max(0, *finite))
    assert (stats.mean, stats.std) == pytest.approx((mean, std), rel=0, abs=1e-5 * std)
