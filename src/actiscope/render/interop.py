"""The renderer's half of the `interop` route, and of its self-test."""

from typing import Any

import numpy as np

from actiscope.core.sample import Place
from actiscope.render.adapters import best_adapter, open_adapters, paints_as_numpy
from actiscope.render.gl_context import GlContext
from actiscope.render.jobs import Failure
from actiscope.render.known_values import known_values
from actiscope.ring import driver
from actiscope.ring.card_array import CardArray
from actiscope.ring.cuda import CardHandle, CardReader


def _open_gl(cards: tuple[bytes, ...]) -> tuple[GlContext, Any]:
    if (egl := open_adapters(cards)[1]) is None:
        raise RuntimeError("libEGL is not installed")
    if (adapter := best_adapter("OpenGL", cards)) is None:
        raise RuntimeError("no OpenGL adapter")
    return GlContext(egl), adapter


def card_that_draws(wanted: tuple[bytes, ...]) -> bytes:
    """The UUID of the GPU that OpenGL is on, when it has been asked for one of `wanted`."""
    gl, adapter = _open_gl(wanted)
    cards, every = driver.cards(), driver.bindings().CUGLDeviceList.CU_GL_DEVICE_LIST_ALL
    try:
        with gl.current():
            count, devices = driver.call("cuGLGetDevices", 1, every)
    except driver.CudaError as error:
        name = adapter.info["device"]
        raise RuntimeError(f"OpenGL draws on {name}, which CUDA cannot use ({error})") from None
    if not count:
        raise RuntimeError("OpenGL draws on a GPU that is hidden from CUDA")
    return next(card.uuid for card in cards if int(card.device) == int(devices[0]))


class Interop:
    def __init__(self, handle: CardHandle) -> None:
        # Imported late: finding the card must be quick, and needs no pygfx.
        from actiscope.render.bridge import Bridge
        from actiscope.render.gfx_painter import GfxPainter

        gl, adapter = _open_gl((handle.uuid,))
        self.painter = GfxPainter(adapter)
        self.reader = CardReader(handle)
        self._bridge = self.painter.bridge = Bridge(gl, self.reader.card, handle.slot_bytes)

    def check(self, place: Place, seed: int) -> Failure | None:
        """Whether the pattern that the parent wrote comes back, by each way that it is read."""
        values: CardArray = self.reader.view(place)
        expected = known_values(seed, place.shape)
        self._bridge.fill(values)
        if self._bridge.read(values.nbytes) != expected.tobytes():
            return Failure("a test pattern reached OpenGL changed")
        if values.every(7).tobytes() != expected.ravel()[::7].tobytes():
            return Failure("a test pattern was read back changed")
        with np.errstate(all="ignore"):
            if not paints_as_numpy(self.painter, values, expected):
                return Failure("a test picture was drawn wrongly")
        return None
