"""wgpu's EGL calls are wrapped once in a process, so each case has its own."""

import os
import subprocess
import sys

import pytest

from tests.support import require_backend

pytestmark = pytest.mark.slow

# Mesa's software device is passed off as the GPUs named in `devices`.
CASE = """
from actiscope.render import adapters, wgpu_egl

Egl, find = wgpu_egl.Egl, wgpu_egl.Egl._nvidia_devices
Egl._uuid_of = lambda _, device: b"software"
Egl._nvidia_devices = lambda egl: dict.fromkeys({devices}, find(egl)[b"software"])
verdict = adapters.self_test("OpenGL", {cards}, any_adapter=True)
(adapter, egl) = adapters.best_adapter("OpenGL", {cards}), adapters.open_adapters({cards})[1]
by_device = egl._device is not None and egl.display == egl._display_of_device()
print(verdict.backend, by_device, egl.is_a_guess, "ES" in adapter.info["description"])
"""


def run(devices=(), cards=(), **environment):
    require_backend("OpenGL")
    command = [sys.executable, "-c", CASE.format(devices=devices, cards=cards)]
    return subprocess.check_output(command, env=os.environ | environment, text=True).split()


def test_wgpu_never_gets_opengl_3_3():
    """It is what NVIDIA gives wgpu, and then no device can be made. Refused, wgpu takes ES."""
    limits = {"MESA_GL_VERSION_OVERRIDE": "3.3", "MESA_GLSL_VERSION_OVERRIDE": "330"}
    assert run(**limits) == ["OpenGL", "False", "False", "True"]


@pytest.mark.parametrize(
    ("devices", "by_device", "is_a_guess"),
    [((b"a", b"ours"), True, False), ((b"a", b"b"), False, True), ((b"a",), False, False)],
)
def test_it_draws_on_the_models_gpu_or_knows_that_it_may_not(devices, by_device, is_a_guess):
    assert run(devices, (b"ours",)) == ["OpenGL", str(by_device), str(is_a_guess), "False"]
