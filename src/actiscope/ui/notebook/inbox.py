"""This module receives our widgets' messages while the kernel is busy running a cell.

A kernel reads no widget message until the running cell ends. So a filter on its shell socket takes
out the messages for our own comms and hands them to the viewer's thread; all others pass untouched.
ipykernel 7 reads that socket on a thread of its own. ipykernel 6 does not, so there the training
thread calls `pump_inboxes` from its hooks.

The front end waits for an `idle` status after each message, and would take that to mean that the
kernel is free. Jupyter ignores the statuses of some kinds of request, so in mid-cell ours name such
a kind. For front ends that do not, each is followed by `busy` again, and those that nothing waits
for (frame confirmations, pointer moves) are sent together every few seconds.
A VS Code window that was reloaded in mid-cell takes any `idle` for the end of that cell, so its
statuses wait for the end.

Every use of a private ipykernel name is in this file.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any, cast

import zmq

Message = dict[str, Any]
# Is given a function that delivers a message, and the message's content if it is a custom one.
Post = Callable[[Callable[[], object], Message], None]

# A reloaded page asks on this comm for the state of every widget.
_CONTROL_TARGET = "jupyter.widget.control"
# One of jupyter_server's `untracked_message_types`, which JupyterLab also goes by.
_UNTRACKED = {"msg_type": "comm_info_request"}
_PUMP_INTERVAL, _STATUS_INTERVAL = 0.01, 5.0
_VS_CODE_CELL = "vscode-notebook-cell:"  # how its cells' ids begin
_MOST_DEFERRED = 100  # statuses of each kind; only a dropdown waits for its own


class Inbox:
    """Filters a kernel's shell socket for the messages to adopted comms.

    There is one for each kernel, for its whole life. With no comms adopted it passes everything on.
    """

    def __init__(self, shell: Any) -> None:
        self._kernel = kernel = shell.kernel
        self._posts: dict[str, Post] = {}
        self._control_comms: set[str] = set()
        self._unanswered: list[Message] = []
        # The headers that are answered when the cell ends, by whether they can wait.
        self._deferred = {each: deque[Message](maxlen=_MOST_DEFERRED) for each in (False, True)}
        self._is_vs_code = False
        self._answered_at = self._pumped_at = 0.0
        self._status_lock = threading.Lock()
        self._cell: Message | None = None

        self._stream = cast(Any, getattr(kernel, "shell_stream", None))
        self._forward: Any = getattr(self._stream, "_recv_callback", None)
        self.works = self._forward is not None and hasattr(kernel, "_publish_status")
        self._needs_pump = self.works and not getattr(kernel, "shell_channel_thread", None)
        if self._needs_pump:
            self._stream.on_recv(self._filter, copy=False)
        elif self.works:
            self._stream.io_loop.add_callback(self._stream.on_recv, self._filter, copy=False)

        if threading.current_thread() is threading.main_thread():
            self._cell_began()
        shell.events.register("pre_run_cell", self._cell_began)
        shell.events.register("post_run_cell", self._cell_ended)

    @property
    def is_cell_running(self) -> bool:
        return self._cell is not None

    @property
    def is_input_blocked(self) -> bool:
        """Whether messages from the browser are stuck behind a cell."""
        return not self.works and self._cell is not None

    def adopt(self, comms: Iterable[str], post: Post) -> None:
        """Intercept the messages to these comms, and pass a job that delivers each to `post`."""
        self._posts.update(dict.fromkeys(comms, post))

    def release(self, comms: Iterable[str]) -> None:
        for comm in comms:
            self._posts.pop(comm, None)

    def pump(self) -> None:
        """Read waiting messages under ipykernel 6. It acts only on the main thread."""
        if self._needs_pump and perf_counter() > self._pumped_at + _PUMP_INTERVAL:
            self._pumped_at = perf_counter()
            if threading.current_thread() is threading.main_thread():
                self._stream.flush(zmq.POLLIN)

    def _filter(self, frames: list[Any]) -> Any:
        try:
            handler = self._handler_for(frames) if self._posts else None
        except Exception:
            handler = None  # a bug here must not drop the user's request to run a cell
        return handler() if handler else self._forward(frames)

    def _handler_for(self, frames: list[Any]) -> Callable[[], None] | None:
        session = self._kernel.session
        sender, parts = session.feed_identities(frames, copy=False)
        kind = session.unpack(parts[1].bytes)["msg_type"]
        if kind == "kernel_info_request" and self._cell is not None and not self._is_vs_code:
            request, info = session.deserialize(parts, copy=False), self._kernel.kernel_info
            return functools.partial(self._send_kernel_info, sender, request, info)
        if kind not in ("comm_open", "comm_msg", "comm_close"):
            return None
        content = session.unpack(parts[4].bytes)
        comm = content["comm_id"]
        if kind == "comm_open" and content["target_name"] == _CONTROL_TARGET:
            self._control_comms.add(comm)
        post = self._posts.get(comm) if kind == "comm_msg" else None
        if post is None and comm not in self._control_comms:
            return None
        if kind == "comm_close":
            self._control_comms.discard(comm)
        custom = content.get("data", {}).get("content") or {}
        if custom.get("type") == "poll" and self._cell is None:
            return None  # the kernel answers it on its own thread, as Colab needs
        # This checks the signature.
        deliver = functools.partial(self._deliver, session.deserialize(parts, copy=False))
        return functools.partial(post, deliver, custom) if post else deliver

    def _send_kernel_info(self, sender: list[bytes], request: Message, info: Message) -> None:
        """Answer a reloaded page's first request, which would otherwise wait for the cell's end.

        Until then JupyterLab holds all its messages for 3 s, and it gives up on widgets after 4 s.
        """
        content = {"status": "ok"} | info
        self._kernel.session.send(
            self._stream.socket, "kernel_info_reply", content, request, sender
        )
        self._answer(request, can_wait=False)

    def _deliver(self, message: Message) -> None:
        kind, content, comms = message["msg_type"], message["content"], self._kernel.comm_manager
        try:
            if kind != "comm_msg":
                getattr(comms, kind)(None, None, message)
            elif (comm := comms.get_comm(content["comm_id"])) and comm._msg_callback:
                # Not handle_msg: that runs IPython's pre- and post-execute hooks, in mid-cell.
                comm._msg_callback(message)
        finally:
            self._answer(message, can_wait=content.get("data", {}).get("method") == "custom")

    def _answer(self, message: Message, *, can_wait: bool) -> None:
        with self._status_lock:
            header, cell = message["header"], self._cell
            if cell and self._is_vs_code and header["session"] != cell["session"]:
                self._deferred[can_wait].append(header)
                return
            self._unanswered.append(header)
            due = perf_counter() > self._answered_at + _STATUS_INTERVAL
            if due or not can_wait or self._cell is None:
                self._publish_statuses()

    def _publish_statuses(self) -> None:
        self._answered_at = perf_counter()
        while self._unanswered:
            header = self._unanswered.pop(0) | (_UNTRACKED if self._cell else {})
            self._kernel._publish_status("idle", "shell", header)
        if self._cell is not None:
            self._kernel._publish_status("busy", "shell", self._cell)

    def _cell_began(self, _info: object = None) -> None:
        request = self._kernel.get_parent()
        if request.get("header", {}).get("msg_type") == "execute_request":
            with self._status_lock:
                self._cell = request["header"]
                cell_id = request.get("metadata", {}).get("cellId")
                self._is_vs_code = str(cell_id).startswith(_VS_CODE_CELL)
                # An `idle` of ours may have just followed the kernel's own `busy`.
                if self.works and self._posts:
                    self._publish_statuses()

    def _cell_ended(self, _result: object = None) -> None:
        with self._status_lock:
            for headers in self._deferred.values():
                self._unanswered += headers
                headers.clear()
            if self._unanswered:
                self._publish_statuses()
            self._cell = None


_inboxes: dict[object, Inbox] = {}  # by shell


def inbox_of(shell: Any) -> Inbox:
    return _inboxes.get(shell) or _inboxes.setdefault(shell, Inbox(shell))


def pump_inboxes() -> None:
    """Read the messages that wait for any widget. It does nothing until one has been made."""
    for inbox in tuple(_inboxes.values()):
        inbox.pump()
