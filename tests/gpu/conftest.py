import functools

import pytest
import torch

from tests.gpu.hardware import Hardware


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    return Hardware()


@pytest.fixture
def watch(watch):
    """Measures every step and draws with NumPy, unless the test says otherwise.

    These tests check what each pass sends from the GPU, and they name the route that they test.
    """
    return functools.partial(watch, every=1, renderer="cpu")
