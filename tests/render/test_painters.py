import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from actiscope.render.numpy_painter import NumpyPainter
from tests.render.cases import pictures
from tests.support import require_backend

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend", ["OpenGL", "Vulkan"])
def test_the_painters_agree(backend, tmp_path):
    require_backend(backend)
    command = [sys.executable, "-m", "tests.render.cases", backend, tmp_path / "painted.npz"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    with np.load(tmp_path / "painted.npz") as painted, np.errstate(all="ignore"):
        assert len(painted) == 84
        for (name, theirs), picture in zip(painted.items(), pictures(), strict=True):
            assert np.abs(theirs.astype(int) - NumpyPainter().paint(picture)).max() <= 1, name
