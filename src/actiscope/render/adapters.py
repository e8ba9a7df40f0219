"""Finding a graphics adapter, and proving that it draws what NumPy draws.

A driver can abort its process, so this runs only in a child.
"""

from typing import Any

import numpy as np

from actiscope.core.form import form_of
from actiscope.core.layout import lay_out
from actiscope.core.scale import Scale
from actiscope.core.view import Pane, Screen
from actiscope.render.jobs import Verdict
from actiscope.render.numpy_painter import NumpyPainter
from actiscope.render.palette import colour_table
from actiscope.render.picture import Painter, prepare

_TYPES_BY_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")


def best_adapter(backend: str) -> Any:
    import wgpu

    found = [a for a in wgpu.gpu.enumerate_adapters_sync() if a.info["backend_type"] == backend]
    return min(
        found, key=lambda a: _TYPES_BY_PREFERENCE.index(a.info["adapter_type"]), default=None
    )


def gfx_painter(adapter: Any) -> Painter:
    # Imported late: the `cpu` route must not pay pygfx's time and memory.
    from actiscope.render.gfx_painter import GfxPainter

    return GfxPainter(adapter)


@np.errstate(all="ignore")
def self_test(backend: str, *, software: bool) -> Verdict:
    """`software` accepts an adapter that runs on the CPU, where NumPy is many times cheaper."""
    adapter = best_adapter(backend)
    if adapter is None:
        return Verdict(None, f"no {backend} adapter")
    name = f"{adapter.info['device']} on {backend}"
    if adapter.info["adapter_type"] == "CPU" and not software:
        return Verdict(None, f"only a software {backend} adapter")

    painter, screen = gfx_painter(adapter), Screen(200, 150)
    form = form_of((1, 5, 9, 120), batched=True)
    layout = lay_out(form, Pane(), screen)
    table = colour_table("auto", diverging=True, screen=screen)
    # A second pattern catches a driver that goes on showing the first.
    for seed in (0, 1):
        values = np.random.default_rng(seed).standard_normal(form.whole.shape, np.float32)
        values[0, seed, 4, 10:100:30] = np.nan, np.inf, -np.inf
        scale = Scale(-2, 2, diverging=True)
        picture = prepare(values, form.whole, layout, (screen.width, screen.height), scale, table)
        difference = painter.paint(picture).astype(int) - NumpyPainter().paint(picture)
        if np.abs(difference).max() > 1:
            return Verdict(None, f"{name} drew a test picture wrongly")
    return Verdict(backend, name)
