"""The real viewer and the real drawing code, with no renderer process to wait for."""

import io
import json
import math
from typing import NamedTuple

import numpy as np
import PIL.Image

from actiscope.core.actions import Key
from actiscope.core.view import Screen
from actiscope.render.draw import draw
from actiscope.render.numpy_painter import NumpyPainter
from actiscope.render.pane_messages import decode_descriptions
from actiscope.run.ring import HostReader
from actiscope.run.rings import Readers
from actiscope.ui.actions import apply_action
from actiscope.ui.menus import menus_for
from actiscope.ui.notebook import settings
from actiscope.ui.notebook.requests import decode_request

SCREEN = Screen(640, 400)


class Frame(NamedTuple):
    pixels: np.ndarray
    panes: list

    def __getitem__(self, name):
        return self.panes[0][name]

    def texts(self, *roles):
        return [text for role, _, _, text in self["labels"] if role in roles]

    def place(self, text, *roles):
        return next((x, y) for role, x, y, t in self["labels"] if t == text and role in roles)

    def has(self, colour):
        return bool((self.pixels == colour).all(axis=-1).any())


def _checked(description):
    """Returns what the browser would read, once it has been found to fit the schema."""
    decode_descriptions(description)
    return json.loads(description)


class Look:
    is_shown = True

    def __init__(self, display, watching=False):
        self.viewer, self.watching = display._viewer, watching
        ring = Readers(HostReader(self.viewer.rings.host.handle))
        self.viewer.renderer.draw = lambda make_job, spell: draw(
            make_job(), ring, NumpyPainter(), lambda ids: list(map(spell, ids))
        )
        self.viewer.data.breaks.hosts[self] = math.inf
        self.do(lambda viewer: viewer.hosts.append(self))

    def refresh(self, showing):
        return None

    def do(self, job):
        result = self.viewer.worker.call(lambda: job(self.viewer))
        self.viewer.worker.call(self.viewer._refresh)
        return result

    def choose(self, **changes):
        self.do(lambda viewer: viewer.choose(**changes))

    def handle(self, *events, screen=SCREEN):
        for event in events:
            event = Key(event) if isinstance(event, str) else event
            self.do(lambda viewer, event=event: apply_action(viewer, event, screen))

    def request(self, **message):
        self.do(lambda viewer: apply_action(viewer, decode_request(message), SCREEN))

    def rewind(self, stop):
        """Goes to one of the timeline's passes, by its position."""
        self.request(type="rewind", to=self.stops[stop], picture=None)

    @property
    def stops(self):
        return self.viewer.data.timeline(self.shown.pane).passes

    @property
    def menus(self):
        return self.do(lambda viewer: menus_for(viewer, viewer.showing()[viewer.view.active]))

    @property
    def settings(self):
        return self.do(lambda viewer: settings.settings(viewer, viewer.showing()))

    @property
    def shown(self):
        return self.do(lambda viewer: viewer.showing()[viewer.view.active])

    def frame(self, pointer=None, screen=SCREEN):
        image, text = self.do(lambda v: v.draw(v.showing(), screen, "best", None, pointer))
        return Frame(np.array(PIL.Image.open(io.BytesIO(image.data))).astype(int), _checked(text))

    def hover(self, x, y, screen=SCREEN):
        drawing = self.do(lambda v: v.draw(v.showing(), screen, "none", None, (x, y)))
        return next(
            (p["hover"] for p in _checked(drawing.description) if p and p.get("hover")), None
        )
