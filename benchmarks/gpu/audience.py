"""The widget's own stream of frames, to a viewer that confirms each at once."""

import functools
import statistics
import time

from actiscope.ui.notebook.broadcaster import Broadcaster
from actiscope.ui.notebook.requests import decode_request


class Audience:
    is_shown = True

    def __init__(self, scope):
        self._viewer = viewer = scope._viewer
        self._broadcaster = Broadcaster(viewer, self._arrived, lambda: False, can_resume=False)
        self.passes, self._frame_seconds = set(), []
        self._began = 0.0
        viewer.hosts.append(self)

    @property
    def watching(self):
        return self._broadcaster.watching

    @property
    def frame_seconds(self):
        return statistics.median(self._frame_seconds or [float("nan")])

    def refresh(self, showing):
        self._began = time.perf_counter()
        return self._broadcaster.refresh(showing, {})

    def look(self, visible):
        size = {"width": 960, "height": 540, "ratio": 1, "background": [255, 255, 255]}
        self._tell(type="screen", **size, visible=visible, answers=None)

    def forget(self):
        self.passes, self._frame_seconds = set(), []

    def _arrived(self, update, _buffers):
        pass_info = update["type"] == "framebufferdata" and update["panes"][0]["when"]
        if pass_info and pass_info["pass"] not in self.passes:
            self.passes.add(pass_info["pass"])
            self._frame_seconds.append(time.perf_counter() - self._began)
        if update["type"] != "roll call":
            self._tell(type="seen", index=update["index"], delay=0)

    def _tell(self, **request):
        message = {"viewport": "benchmark", **request}
        self._viewer.worker.post(
            functools.partial(
                self._broadcaster.receive, message["viewport"], decode_request(message)
            )
        )
