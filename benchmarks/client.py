"""A client that keeps up: the widget's protocol over the server's own WebSocket, with no page."""

import datetime
import json
import time
import uuid

import websocket
from jupyter_server.services.kernels.connection.base import deserialize_binary_message

LISTED = 28  # rows that a page asks for, in a layer list of the usual height


class Client:
    def __init__(self, server):
        kernel = server.api("kernels", "POST", {"name": "ipykernel7"})["id"]
        self._session = uuid.uuid4().hex
        self._socket = websocket.create_connection(
            f"ws://127.0.0.1:{server.port}/api/kernels/{kernel}/channels?token={server.token}",
            skip_utf8_validation=True,
            http_no_proxy=["127.0.0.1"],
        )
        self._comm, self._is_visible, self._rows = None, False, []
        self.frames = []  # the time at which each new pass arrived
        self._last_pass = None
        self._confirmed_at = 0.0

    def execute(self, code):
        """What the code printed. Frames are confirmed meanwhile."""
        request, printed = self._send("execute_request", code=code, silent=False), ""
        while True:
            data = self._socket.recv()
            binary = isinstance(data, bytes)
            message = deserialize_binary_message(data) if binary else json.loads(data)
            kind, content = message["header"]["msg_type"], message["content"]
            answers = message["parent_header"].get("msg_id")
            if kind == "stream":
                printed += content["text"]
            elif kind == "error":
                raise RuntimeError("\n".join(content["traceback"]))
            elif kind == "comm_open" and "css_width" in content["data"]["state"]:
                self._comm = content["comm_id"]
            elif kind == "comm_msg" and content["data"]["method"] == "custom":
                self._confirm(content["data"]["content"])
            elif content.get("execution_state") == "idle" and answers == request:
                return printed

    def look(self, visible, answers=None):
        size = {"width": 960, "height": 540, "ratio": 1, "background": [255, 255, 255]}
        self._tell(type="screen", **size, visible=visible, answers=answers)
        self._is_visible = visible
        self._ask_for_the_list()

    def _ask_for_the_list(self):
        if self._is_visible:
            self._tell(
                type="overview", statistic="std", logTime=False, rows=self._rows, afresh=False
            )

    def _confirm(self, update):
        if update["type"] == "roll call":
            self.look(True, update["index"])
            return
        if update["type"] == "overview":
            self._rows = [each[0] for each in update.get("tree", ())][:LISTED] or self._rows
            self._ask_for_the_list()
            return
        pass_info = update["panes"][0]["when"]
        if pass_info and pass_info["pass"] != self._last_pass:
            self._last_pass = pass_info["pass"]
            self.frames.append(time.monotonic())
        if time.monotonic() > self._confirmed_at + 0.09:  # as js/src/link.ts does
            self._confirmed_at = time.monotonic()
            self._tell(type="seen", index=update["index"], delay=0)

    def _tell(self, **request):
        data = {"method": "custom", "content": {"viewport": "benchmark", **request}}
        self._send("comm_msg", comm_id=self._comm, data=data)

    def _send(self, kind, **content):
        header = {
            "msg_id": uuid.uuid4().hex,
            "msg_type": kind,
            "session": self._session,
            "username": "",
            "date": datetime.datetime.now(datetime.UTC).isoformat(),
            "version": "5.3",
        }
        empty = {"parent_header": {}, "metadata": {}}
        self._socket.send(
            json.dumps({"header": header, "content": content, "channel": "shell", **empty})
        )
        return header["msg_id"]
