import contextlib

import pytest

import actiscope
from tests.views.looking import Look


@pytest.fixture
def show():
    with contextlib.ExitStack() as stack:
        yield lambda *args, **how: Look(stack.enter_context(actiscope.show(*args, **how)))
