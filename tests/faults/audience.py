"""A stand-in for the browser, which exchanges the widget's own messages with the kernel's end."""


class Audience:
    """One view of a scope's widget, which confirms each frame as a page would.

    It takes the place of the picture's comm, so it needs no private name. The messages are those
    of js/src/link.ts. A newer audience of the same widget takes the older one's place.
    """

    def __init__(self, scope, size=(320, 200)):
        self.answers, self.updates, self.pictures = True, 0, 0
        self.latest, self.pass_shown, self.messages = None, None, set()
        self.notices = []
        picture = scope.widget.children[-1]
        picture.comm = self._comm = _Comm(picture.model_id, self._receive)
        screen = {"width": size[0], "height": size[1], "ratio": 1, "background": [255, 255, 255]}
        self.send(type="screen", **screen, visible=True, answers=None)

    def leave(self):
        self.send(type="gone")

    def _receive(self, update):
        if update["type"] == "notice":
            self.notices.append(update["text"])
        if update["type"] in ("roll call", "notice"):
            return
        self.updates, self.latest = self.updates + 1, update
        (pane,) = update["panes"]
        self.messages = self.messages | set(filter(None, (pane["message"], update["problem"])))
        if update["type"] == "framebufferdata":
            self.pictures, self.pass_shown = self.pictures + 1, pane["when"]["pass"]
        if self.answers:
            self.send(type="seen", index=update["index"], delay=0)

    def send(self, **message):
        self._comm.to_kernel({"viewport": "audience", **message})


class _Comm:
    """The part of a Jupyter comm that ipywidgets uses, passing on only custom messages."""

    def __init__(self, comm_id, to_page):
        self.comm_id, self._to_page, self._handler = comm_id, to_page, None

    def on_msg(self, handler):
        self._handler = handler

    def send(self, data, buffers=None):
        if data["method"] == "custom":
            self._to_page(data["content"])

    def close(self):
        pass

    def to_kernel(self, content):
        data = {"method": "custom", "content": content}
        self._handler({"content": {"data": data}, "buffers": []})
