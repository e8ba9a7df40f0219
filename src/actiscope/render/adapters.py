"""This module finds a graphics adapter, and tests that it draws what NumPy draws.

A driver can abort its process, so this code runs only in a child process.
"""

import ctypes
import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actiscope.core.form import form_of
from actiscope.core.layout import lay_out
from actiscope.core.scale import Scale
from actiscope.core.view import Pane, Screen
from actiscope.render.jobs import Inventory, SelfTestResult, known_values
from actiscope.render.numpy_painter import NumpyPainter
from actiscope.render.picture import Painter, colour_table, prepare
from actiscope.render.wgpu_egl import Egl
from actiscope.run.rings import Values

_TYPES_BY_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_LIBRARIES = ("libEGL.so.1", "libEGL_nvidia.so.0", "libvulkan.so.1")


@functools.cache
def open_adapters(gpus: tuple[bytes, ...]) -> tuple[list[Any], Egl | None]:
    """Returns wgpu's adapters, and the Egl that set up OpenGL, if any. Runs once in a process.

    OpenGL has one adapter, which is put on one of `gpus` (UUIDs) if possible.
    """
    import wgpu

    if sys.platform != "linux" or not _loads("libEGL.so.1"):
        return wgpu.gpu.enumerate_adapters_sync(), None
    with (egl := Egl(gpus)).steering():
        return wgpu.gpu.enumerate_adapters_sync(), egl


def best_adapter(backend: str, gpus: tuple[bytes, ...] = ()) -> Any:
    found = [a for a in open_adapters(gpus)[0] if a.info["backend_type"] == backend]
    return min(
        found, key=lambda a: _TYPES_BY_PREFERENCE.index(a.info["adapter_type"]), default=None
    )


def _is_a_guess(backend: str, gpus: tuple[bytes, ...]) -> bool:
    """Whether the backend's adapter might be on a GPU that this run does not use."""
    adapters, egl = open_adapters(gpus)
    if backend == "OpenGL":
        return egl is not None and egl.is_a_guess
    kinds = [(a.info["backend_type"], a.info["adapter_type"]) for a in adapters]
    return kinds.count((backend, "DiscreteGPU")) > 1


def inventory() -> Inventory:
    about = ("device", "backend_type", "adapter_type")
    adapters = [[a.info[key] for key in about] for a in open_adapters(())[0]]
    return Inventory(adapters, {name: _loads(name) for name in _LIBRARIES})


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def gfx_painter(adapter: Any) -> Painter:
    # Imported late: the `cpu` route must not pay pygfx's time and memory.
    from actiscope.render.gfx_painter import GfxPainter

    return GfxPainter(adapter)


@np.errstate(all="ignore")
def self_test(backend: str, gpus: tuple[bytes, ...], *, any_adapter: bool) -> SelfTestResult:
    """Tests that the backend's best adapter paints the same pixels as NumPy.

    Without `any_adapter`, it refuses a software adapter, since NumPy is many times cheaper, and an
    adapter that might be on another run's GPU.
    """
    adapter = best_adapter(backend, gpus)
    if adapter is None:
        return SelfTestResult(None, f"no {backend} adapter")
    name = f"{adapter.info['device']} on {backend}"
    if adapter.info["adapter_type"] == "CPU" and not any_adapter:
        return SelfTestResult(None, f"{backend} has only a software renderer")
    if _is_a_guess(backend, gpus) and not any_adapter:
        return SelfTestResult(None, f"{backend} might draw on a GPU that is not this run's")

    painter = gfx_painter(adapter)
    # A second pattern catches a driver that goes on showing the first.
    for seed in (0, 1):
        values = known_values(seed, (1, 5, 9, 120))
        if not paints_as_numpy(painter, values, values):
            return SelfTestResult(None, f"{name} drew a test picture wrongly")
    return SelfTestResult(backend, name)


def paints_as_numpy(painter: Painter, values: Values, on_host: NDArray[np.float32]) -> bool:
    screen, form = Screen(200, 150), form_of(on_host.shape, batched=True)
    layout, scale = lay_out(form, Pane(), screen), Scale(-2, 2, diverging=True)
    table = colour_table("auto", diverging=True, screen=screen)
    theirs, numpys = (
        each.paint(prepare(source, form.whole, layout, screen[:2], scale, table)).astype(int)
        for each, source in ((painter, values), (NumpyPainter(), on_host))
    )
    return bool(np.abs(theirs - numpys).max() <= 1)
