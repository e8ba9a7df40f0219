"""A scope's socket, at which viewers come and go."""

import contextlib
import itertools
import os
import selectors
import shlex
import socket
import sys
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

from actiscope.capture.catalogue import Catalogue
from actiscope.capture.job import Job, current_job, local_size
from actiscope.core.view import View
from actiscope.gateway.board import MOST_VIEWERS, PATIENCE
from actiscope.gateway.encryption import job_secret
from actiscope.gateway.member import Member
from actiscope.gateway.visit import Visit
from actiscope.live.source import LiveSource
from actiscope.remote import runs
from actiscope.remote.protocol import RunInfo

_MOST_CONNECTIONS = 4 * MOST_VIEWERS
_JOB_INTERVAL = 1.0  # seconds between looks for a process group, which may come after watch()
_GOODBYE = 2.0  # seconds that closing may wait for viewers to get the last state
_LONGEST_COMMAND = 200
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

_open: list["Door"] = []
# Of scopes that outlived their models. Each rank frees those at a moment of its own, so taking
# such a slot again would pair different scopes.
_retired_slots: set[str] = set()


class Door:
    """With no viewer, its thread sleeps. Raises OSError if there can be no socket."""

    def __init__(self, source: LiveSource, view: Callable[[], View]) -> None:
        self.source, self.view, self._began = source, view, time.time()
        self._listener, self._path = runs.listen()
        self._bell, self._ringer = socket.socketpair()
        self._slot: str = _slot_for(source.catalogue)
        self._rejoin_at, self._rejoin_interval = 0.0, _JOB_INTERVAL
        self.visits: set[Visit] = set()
        self.member: Member | None = None
        self._job = Job(0, 1, None)
        self.deadline: float | None = None  # once it is closing
        self._admitting = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="actiscope door", daemon=True)
        _open.append(self)
        self._thread.start()

    @property
    def rank(self) -> int:
        return self._job.rank

    @property
    def ranks(self) -> int:
        return self._job.size

    def close(self) -> None:
        self.deadline = deadline = perf_counter() + _GOODBYE
        with contextlib.suppress(OSError):
            self._path.unlink()
        self._ringer.send(b"\0")
        self._thread.join()
        if self.member is not None:
            self.member.leave_by(deadline)
        for visit in list(self.visits):
            if visit.awaits_last_message:
                visit.thread.join(max(deadline - perf_counter(), 0))
            visit.channel.interrupt()
            visit.thread.join(3 * PATIENCE)
        if self.member is not None:
            self.member.join()
        self._let_go()
        if all(root() is None for root in self.source.catalogue.roots):
            _retired_slots.add(self._slot)
        _open.remove(self)

    def info(self) -> RunInfo:
        words = [Path(sys.argv[0]).name or "python", *sys.argv[1:]] if sys.argv else ["python"]
        command = shlex.join(map(str, words))[:_LONGEST_COMMAND]
        (host, port), local_ranks = self._job.address or ("", 0), local_size()
        # Only torchrun is sure to spell the host alike for all of a machine's ranks.
        store = self._job.file or (port and f"{host if local_ranks else ''}:{port}")
        job = f"{store}/{self.ranks}/{self._slot}" if store else None
        if local_ranks is None and host in _LOOPBACK:
            local_ranks = self.ranks
        size = sum(node.module() is not None for node in self.source.catalogue)
        about = (os.getpid(), os.getppid(), self.source.title[:_LONGEST_COMMAND], command)
        reach = (local_ranks, self.member is not None)
        return RunInfo(*about, self._began, self.rank, self.ranks, job, size, *reach)

    def admit(self, visit: Visit) -> str | None:
        """Returns why not."""
        with self._admitting:
            if sum(each.is_viewer for each in list(self.visits)) >= MOST_VIEWERS:
                return f"This run has {MOST_VIEWERS} viewers already."
            visit.is_viewer = True
            return None

    def _run(self) -> None:
        self._listener.setblocking(False)
        with selectors.PollSelector() as selector:
            for each in (self._listener, self._bell):
                selector.register(each, selectors.EVENT_READ)
            while self.deadline is None:
                try:
                    self._join_job()
                    self._accept()
                except (OSError, RuntimeError):  # as for want of descriptors or of threads
                    time.sleep(0.1)
                selector.select(_JOB_INTERVAL)

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as unless_taken:
            connection = unless_taken.enter_context(self._listener.accept()[0])
            if len(self.visits) < _MOST_CONNECTIONS:
                self.visits.add(visit := Visit(self, connection))
                unless_taken.callback(self.visits.discard, visit)
                visit.thread.start()
                unless_taken.pop_all()

    def _join_job(self) -> None:
        """Also anew, since a script may end its process group and begin another."""
        if (member := self.member) and not member.has_left:
            return
        if (job := current_job()) is None:
            return
        self._job = job
        # Anyone who can reach the Store's port can read and write it, so it needs a secret.
        if job.address is None or local_size() == job.size or (secret := job_secret()) is None:
            return
        if member is None or job != member.job or perf_counter() > self._rejoin_at:
            self._rejoin_interval *= 2
            self._rejoin_at = perf_counter() + self._rejoin_interval
            self.member = Member(self.source, self.view, job, self._slot, secret)

    def _let_go(self) -> None:
        own = (self._listener, self._bell, self._ringer)
        for each in (*own, *(visit.channel.socket for visit in list(self.visits))):
            each.close()


def _slot_for(catalogue: Catalogue) -> str:
    """What pairs a scope with those of the same model on the other ranks."""
    shape = zlib.crc32(ascii([catalogue.title, *catalogue.names]).encode())
    roots = {id(root()) for root in catalogue.roots}
    # A scope of the same model is about to be replaced.
    others = (e for e in _open if roots.isdisjoint(id(root()) for root in e.source.catalogue.roots))
    taken = {each._slot for each in others} | _retired_slots
    return next(slot for n in itertools.count() if (slot := f"{shape:08x}-{n}") not in taken)


def _after_fork() -> None:
    """A worker that kept these open would hide its parent's death from the viewers."""
    while _open:
        _open.pop()._let_go()


os.register_at_fork(after_in_child=_after_fork)
