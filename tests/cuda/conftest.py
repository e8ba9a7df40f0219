import functools

import pytest

from tests.support import require_backend


@pytest.fixture
def gpu(standin):
    require_backend("OpenGL")
    return standin


@pytest.fixture
def watch(watch):
    """Measures every step and draws with NumPy, unless the test says otherwise.

    These tests check what each pass sends from the GPU, and they name the route that they test.
    """
    return functools.partial(watch, every=1, renderer="cpu")
