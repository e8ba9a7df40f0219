"""A rank's part in its job: it looks for viewers, reports to them, and answers its own."""

import logging
import math
import struct
import threading
from collections.abc import Callable
from time import perf_counter, sleep

from actiscope.capture.job import Job
from actiscope.core.view import View
from actiscope.gateway.board import CHUNK, PATIENCE, Board, Presence
from actiscope.gateway.reporter import Reporter
from actiscope.gateway.teller import BY_STORE, Teller
from actiscope.live.source import LiveSource
from actiscope.record.parts import DamageError, content_of
from actiscope.remote import protocol, reports
from actiscope.remote.protocol import Wish
from actiscope.viewer.worker import give_way_to_training

# Before each chunk of a message: the talk that it is of, and whether it is the first and the last.
CHUNK_HEAD = struct.Struct("!Q??")
HURRIED_INTERVAL = 0.005
_LIVE_INTERVAL, _IDLE_INTERVAL = 1 / 40, 0.1
_ABSENCE = 10.0
_JOINS = 25  # a second: torch asks DNS at each connection, and hundreds at once time out
_NEVER = (-math.inf, None)

_log = logging.getLogger("actiscope")


class Member:
    """Threads: it has one of its own, and training never waits for it."""

    def __init__(self, source: LiveSource, view: Callable[[], View], job: Job, slot: str) -> None:
        self._source, self._view, self.job, self.slot = source, view, job, slot
        self._reporter = Reporter(source)
        self._seen: dict[str, tuple[Presence, float]] = {}  # and when it last changed
        self._calls: dict[str, _Call] = {}
        self._reported: tuple[float, object] = _NEVER
        self._leaving, self._deadline = threading.Event(), math.inf
        self._thread = threading.Thread(target=self._run, name="actiscope rank", daemon=True)
        self._thread.start()

    @property
    def has_left(self) -> bool:
        return not self._thread.is_alive()

    def leave_by(self, deadline: float) -> None:
        self._deadline = deadline
        self._leaving.set()

    def join(self) -> None:
        # A thread that came back from the Store while Python exits would abort the process.
        self._thread.join(3 * PATIENCE)

    def _run(self) -> None:
        give_way_to_training()
        if self._leaving.wait(self.job.rank / _JOINS):
            return
        try:
            board = Board(self.job, self.slot)
            board.join(self.job.rank)
            while board.is_open:
                is_last = self._leaving.is_set()
                delay = self._turn(board, is_last)
                if not is_last:
                    self._leaving.wait(delay)
                elif (
                    all(e.is_over for e in self._calls.values()) or perf_counter() > self._deadline
                ):
                    break
                else:
                    sleep(HURRIED_INTERVAL)
        except (OSError, RuntimeError):
            pass  # the Store has gone; a viewer says that this rank is silent
        except Exception as error:
            _log.warning("actiscope: training goes on, but this rank could not report: %r", error)
        finally:
            self._source.monitor.breaks.visitors.pop(self, None)
            for call in self._calls.values():
                call.close()

    def _turn(self, board: Board, is_last: bool) -> float:
        """Returns the seconds until the next."""
        present = self._present(board)
        self._note_attendance(present)
        if present:
            self._report(board, is_last)
        elif is_last or self._reported != _NEVER:  # or the next viewer would begin with old news
            board.report(self.job.rank, reports.UNWATCHED if is_last else reports.WATCHED)
            self._reported = _NEVER
        mine = {name for name, each in present.items() if each.rank == self.job.rank}
        for name in self._calls.keys() - mine:
            self._calls.pop(name).close()
            board.withdraw(name, self.job.rank)
        for name in mine - self._calls.keys():
            self._calls[name] = _Call(self._source, self._view)
        delays = [
            call.serve(board, name, self.job.rank, is_last) for name, call in self._calls.items()
        ]
        return min([reports.look_interval(self.job.size), *delays])

    def _present(self, board: Board) -> dict[str, Presence]:
        now, before = perf_counter(), self._seen
        self._seen = {
            name: before[name] if name in before and before[name][0] == each else (each, now)
            for name, each in board.viewers().items()
        }
        return {name: each for name, (each, at) in self._seen.items() if at > now - _ABSENCE}

    def _note_attendance(self, present: dict[str, Presence]) -> None:
        """So that a breakpoint here waits for someone who is looking at another rank."""
        visitors = self._source.monitor.breaks.visitors
        if states := {each.is_attended for each in present.values()} - {None}:
            visitors[self] = perf_counter() if True in states else visitors.get(self, -math.inf)
        else:
            visitors.pop(self, None)

    def _report(self, board: Board, is_last: bool) -> None:
        now, urgent = perf_counter(), (self._reporter.urgent(), is_last)
        at, said = self._reported
        if urgent != said or now >= at + reports.report_interval(self.job.size):
            board.report(self.job.rank, self._reporter.report(is_over=is_last))
            self._reported = now, urgent


class _Call:
    """With one viewer. A chunk is put only when the one before has been taken."""

    def __init__(self, source: LiveSource, view: Callable[[], View]) -> None:
        self._source, self._view = source, view
        self._teller: Teller | None = None
        self._unsent, self._has_said_all = memoryview(b""), False

    @property
    def is_over(self) -> bool:
        return self._teller is None or (self._has_said_all and not self._unsent)

    def close(self) -> None:
        if self._teller is not None:
            self._teller.close()
        self._teller, self._unsent, self._has_said_all = None, memoryview(b""), False

    def serve(self, board: Board, viewer: str, rank: int, is_last: bool) -> float:
        try:
            wish = content_of(board.wish(viewer), Wish)
        except DamageError:  # as when there is none: the viewer is on this rank's own socket
            wish = None
        if wish is None or wish.rank != rank:
            self.close()
            return math.inf
        if self._teller is None or self._teller.talk != wish.talk:
            self.close()
            self._teller = Teller(self._source, self._view, BY_STORE, wish.talk)
        if board.is_taken(viewer, rank) and not self.is_over:
            if is_first := not self._unsent:
                message = self._teller.answer(wish, is_last=is_last)
                self._unsent, self._has_said_all = memoryview(protocol.encoded(message)), is_last
            chunk, self._unsent = self._unsent[: CHUNK - 16], self._unsent[CHUNK - 16 :]
            board.put(viewer, rank, CHUNK_HEAD.pack(wish.talk, is_first, not self._unsent) + chunk)
        if self._unsent:
            return HURRIED_INTERVAL
        return _LIVE_INTERVAL if wish.is_live or wish.errands else _IDLE_INTERVAL
