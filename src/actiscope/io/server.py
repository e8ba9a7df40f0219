"""This module serves a scope on a local socket, so that viewers in other processes can attach.

The `Server` accepts connections, and a `ViewerConnection` answers each on a thread of its own.
"""

import contextlib
import itertools
import os
import shlex
import sys
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

from actiscope.capture.job import DistributedJob, current_job, local_size
from actiscope.capture.live_source import LiveSource
from actiscope.capture.modules import ModuleIndex
from actiscope.core import processes
from actiscope.core.threads import give_way_to_training
from actiscope.core.view import View
from actiscope.io import discovery, protocol
from actiscope.io.job_store import MOST_VIEWERS, STORE_TIMEOUT, RankAgent, Relay, job_secret
from actiscope.io.live_encoding import ending
from actiscope.io.parts import DamageError, Part, content_of, part_of
from actiscope.io.protocol import Channel, Request, RunInfo, Seconds, Socket
from actiscope.io.request_handler import BY_SOCKET, Reporter, RequestHandler

_MOST_CONNECTIONS = 4 * MOST_VIEWERS
_JOB_INTERVAL = 1.0  # seconds between checks for a process group, which may come after watch()
_CLOSE_TIMEOUT = 2.0  # seconds that closing may wait for viewers to get the last state
_LONGEST_COMMAND = 200
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

_open: list["Server"] = []
# The slots (see _slot_for) of scopes that outlived their models. Each rank frees such a scope at a
# different time, so reusing its slot would pair different scopes.
_retired_slots: set[str] = set()

_SOCKET_TIMEOUT = 10.0  # seconds that sending or receiving may block
_IDLE = 5.0  # seconds without a request, after which nothing is captured or kept for the viewer
_CLOSING_MARGIN = 0.8  # seconds before the close deadline, when waiting for other ranks ends
_QUIET_FOR: Any = Seconds | None


class Server:
    """Listens on a scope's socket, accepts viewers, and joins the distributed job if there is one.

    With no viewer, its thread mostly sleeps. Raises OSError if the socket cannot be created.
    """

    def __init__(self, source: LiveSource, view: Callable[[], View], is_notebook: bool) -> None:
        self.source, self.view, self._began = source, view, time.time()
        self._is_notebook = is_notebook
        self._listener = discovery.listen()
        self._slot: str = _slot_for(source.module_index)
        self._rejoin_at, self._rejoin_interval = 0.0, _JOB_INTERVAL
        self.connections: set[ViewerConnection] = set()
        self.agent: RankAgent | None = None
        self._job = DistributedJob(0, 1, None)
        self.deadline: float | None = None  # set by close()
        self._admitting = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="actiscope server", daemon=True)
        _open.append(self)
        self._thread.start()

    @property
    def rank(self) -> int:
        return self._job.rank

    @property
    def ranks(self) -> int:
        return self._job.size

    def close(self) -> None:
        self.deadline = deadline = perf_counter() + _CLOSE_TIMEOUT
        with contextlib.suppress(OSError):
            self._listener.path.unlink()
        self._listener.interrupt()
        self._thread.join()
        if self.agent is not None:
            self.agent.leave_by(deadline)
        for connection in list(self.connections):
            if connection.awaits_last_message:
                connection.thread.join(max(deadline - perf_counter(), 0))
            connection.channel.interrupt()
            connection.thread.join(3 * STORE_TIMEOUT)
        if self.agent is not None:
            self.agent.join()
        self._close_sockets()
        if all(root() is None for root in self.source.module_index.roots):
            _retired_slots.add(self._slot)
        _open.remove(self)

    def info(self) -> RunInfo:
        words = [Path(sys.argv[0]).name or "python", *sys.argv[1:]] if sys.argv else ["python"]
        command = shlex.join(map(str, words))[:_LONGEST_COMMAND]
        command = "a notebook" if self._is_notebook else command
        (host, port), local_ranks = self._job.address or ("", 0), local_size()
        # Only torchrun is sure to give the same host name to all of a machine's ranks.
        store = self._job.file or (port and f"{host if local_ranks else ''}:{port}")
        if local_ranks is None and host in _LOOPBACK:
            local_ranks = self.ranks
        return RunInfo(
            pid=os.getpid(),
            parent=os.getppid(),
            title=self.source.data.title[:_LONGEST_COMMAND],
            command=command,
            began=self._began,
            rank=self.rank,
            ranks=self.ranks,
            job=f"{store}/{self.ranks}/{self._slot}" if store else None,
            size=sum(node.module() is not None for node in self.source.module_index),
            local_ranks=local_ranks,
            uses_store=self.agent is not None,
            is_notebook=self._is_notebook and self.ranks == 1,
        )

    def admit(self, connection: "ViewerConnection") -> str | None:
        """Count the connection as a viewer and return None, or return why it is refused."""
        with self._admitting:
            if sum(each.is_viewer for each in list(self.connections)) >= MOST_VIEWERS:
                return (
                    f"This run has {MOST_VIEWERS} viewers already, which is the limit. Close one "
                    "first."
                )
            connection.is_viewer = True
            return None

    def _run(self) -> None:
        timeout = 0.0  # at first, so that a job which has already begun is joined at once
        while self.deadline is None:
            try:
                self._accept(timeout)
            except (OSError, RuntimeError):  # such as running out of descriptors or threads
                time.sleep(0.1)
            timeout = _JOB_INTERVAL

    def _accept(self, timeout: float) -> None:
        """Wait for a connection, and serve it. A process group may begin during the wait."""
        with contextlib.ExitStack() as unless_served:
            if (socket := self._listener.accept(timeout)) is not None:
                unless_served.callback(socket.close)
            self._join_job()
            if socket is not None and len(self.connections) < _MOST_CONNECTIONS:
                self.connections.add(connection := ViewerConnection(self, socket))
                unless_served.callback(self.connections.discard, connection)
                connection.thread.start()
                unless_served.pop_all()

    def _join_job(self) -> None:
        """Note the process group, and start a RankAgent if other machines can be reached.

        This is called repeatedly, since a script may end its process group and begin another.
        """
        if self.deadline is not None or ((agent := self.agent) and not agent.has_left):
            return
        if (job := current_job()) is None:
            return
        self._job = job
        # Anyone who can reach the Store's port can read and write it, so it needs a secret.
        if job.address is None or local_size() == job.size or (secret := job_secret()) is None:
            return
        if agent is None or job != agent.job or perf_counter() > self._rejoin_at:
            self._rejoin_interval *= 2
            self._rejoin_at = perf_counter() + self._rejoin_interval
            self.agent = RankAgent(self.source, self.view, job, self._slot, secret)

    def _close_sockets(self) -> None:
        self._listener.close()
        for connection in list(self.connections):
            connection.channel.close()


def _slot_for(module_index: ModuleIndex) -> str:
    """Return a slot: the name that pairs a scope with those of the same model on other ranks."""
    shape = zlib.crc32(ascii([module_index.title, *module_index.names]).encode())
    roots = {id(root()) for root in module_index.roots}
    # A scope of the same model is about to be replaced.
    others = (
        e for e in _open if roots.isdisjoint(id(root()) for root in e.source.module_index.roots)
    )
    taken = {each._slot for each in others} | _retired_slots
    return next(slot for n in itertools.count() if (slot := f"{shape:08x}-{n}") not in taken)


def _after_fork() -> None:
    """Close the sockets in a forked worker, which would otherwise hide its parent's death."""
    while _open:
        _open.pop()._close_sockets()


processes.on_fork(after_in_child=_after_fork)


class ViewerConnection:
    """Answers the requests on one connection, on a thread of its own.

    An error ends this connection, and affects nothing else.
    """

    def __init__(self, server: "Server", connection: Socket) -> None:
        self._server, self.channel = server, Channel(connection, _SOCKET_TIMEOUT)
        self.is_viewer = False  # False if it only lists the runs or asks for reports
        self._reporter: Reporter | None = None  # if it asks only for reports
        self._handler: RequestHandler | None = None
        self._relay: Relay | None = None
        self._lost: object = None  # the RankAgent whose Store could not be reached
        self.thread = threading.Thread(target=self._run, name="actiscope connection", daemon=True)

    @property
    def awaits_last_message(self) -> bool:
        """Whether a scope that is closing should wait to send this connection its last state."""
        return self.is_viewer or self._reporter is not None

    def _run(self) -> None:
        give_way_to_training()
        with contextlib.suppress(Exception), contextlib.ExitStack() as afterwards:
            afterwards.callback(self._server.connections.discard, self)
            afterwards.callback(self._release)
            afterwards.callback(self.channel.close)
            self.channel.greet()
            self.channel.send([part_of(protocol.RUN_INFO, self._server.info())])
            while True:
                if not self.channel.has_message(_IDLE):
                    self._release()
                    continue
                self.channel.send(message := self._answer())
                if any(each.kind in (protocol.REFUSAL, protocol.CLOSING) for each in message):
                    return

    def _answer(self) -> list[Part]:
        try:
            match self.channel.receive(protocol.LARGEST_REQUEST):
                case [(protocol.REQUEST, text, _)]:
                    request = content_of(text, Request)
                case [(protocol.REPORT_REQUEST, text, _)]:
                    return self._report(content_of(text, _QUIET_FOR))
                case _:
                    raise DamageError("it is not a request")
        except DamageError as error:
            return [part_of(protocol.REFUSAL, f"The run could not read a message: {error}.")]
        server = self._server
        if not self.is_viewer and (refusal := server.admit(self)):
            return [part_of(protocol.REFUSAL, refusal)]
        deadline, is_own = server.deadline, request.rank == server.rank
        if self._handler is not None and not (
            is_own and self._handler.conversation == request.conversation
        ):
            self._handler.close()
            self._handler = None
        message, is_last = self._from_job(request, text), False
        if deadline is not None:
            # The other ranks' last reports may hold the NaN that the job has stopped for.
            reports = (each.arrays for each in message if each.kind == protocol.REPORT)
            has_all = all(map(protocol.is_last, reports)) and (is_own or self._relay is None)
            is_last = has_all or perf_counter() > deadline - _CLOSING_MARGIN
        if is_own:
            self._handler = self._handler or RequestHandler(
                server.source, server.view, BY_SOCKET, request.conversation
            )
            message += self._handler.answer(request, is_last=is_last)
        if is_last:
            message.append(part_of(protocol.CLOSING, ending()))
        return message

    def _report(self, quiet_for: float | None) -> list[Part]:
        server, is_over = self._server, self._server.deadline is not None
        # So that a breakpoint here waits for someone who is looking at another rank.
        server.source.data.breaks.note_remote_viewer(self, quiet_for)
        self._reporter = self._reporter or Reporter(server.source)
        data = self._reporter.report_if_due(server.ranks, is_over=is_over)
        message = [] if data is None else [Part(protocol.REPORT, str(server.rank), data)]
        return [*message, part_of(protocol.CLOSING, ending())] if is_over else message

    def _from_job(self, request: Request, text: str) -> list[Part]:
        """Return what the job's Store has for this viewer: reports, and another rank's answer."""
        agent, is_closing = self._server.agent, self._server.deadline is not None
        if agent is None or agent is self._lost:
            return []
        try:
            self._relay = self._relay or Relay(agent.job, agent.slot, agent.secret)
            return list(self._relay.answer(request, text, is_closing=is_closing))
        except (OSError, RuntimeError):  # the Store has gone, but this rank can still be seen
            self._relay, self._lost = None, agent
            return []

    def _release(self) -> None:
        """Stop capturing and relaying for this viewer, until its next request."""
        handler, relay = self._handler, self._relay
        self._handler, self._relay = None, None
        self._server.source.data.breaks.note_remote_viewer(self, None)
        if handler is not None:
            handler.close()
        if relay is not None:
            with contextlib.suppress(RuntimeError):
                relay.close()
