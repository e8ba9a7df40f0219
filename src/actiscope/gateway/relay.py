"""Standing between one viewer and the rest of the job."""

import math
import secrets
import time
from collections.abc import Iterator, Sequence
from time import perf_counter

from actiscope.capture.job import Job
from actiscope.gateway.board import MOST_VIEWERS, Board, Presence
from actiscope.gateway.member import CHUNK_HEAD, HURRIED_INTERVAL
from actiscope.record.parts import Part, part_of
from actiscope.remote import protocol, reports
from actiscope.remote.protocol import Wish

_BEAT, _ATTENDED = 1.0, 5.0  # seconds
_READING_INTERVAL, _MOST_AT_ONCE = 0.2, 16
_OVERTAKING = 1.25  # reports are read a little faster than they are written, so none is missed
_CHUNKS_PATIENCE = 0.5


class Relay:
    """Reports and pictures pass through unread. Threads: any one."""

    def __init__(self, job: Job, slot: str, secret: bytes) -> None:
        self._job, self._board, self._name = job, Board(job, slot, secret), secrets.token_hex(8)
        self._presence = Presence(-math.inf, job.rank, None)
        self._wish = ""
        self._chunks: list[bytes] = []
        self._read_at, self._next = -math.inf, 0.0

    def close(self) -> None:
        if self._board.is_open:
            self._board.leave(self._name)
            self._board.withdraw(self._name, self._presence.rank)

    def answer(self, wish: Wish, text: str, *, is_closing: bool) -> Iterator[Part]:
        """`text` is the wish as it came."""
        if not self._board.is_open:
            raise ConnectionError("the Store has gone")
        board, name, is_relayed = self._board, self._name, wish.rank != self._job.rank
        is_attended = None if wish.quiet_for is None else wish.quiet_for < _ATTENDED
        now, before = Presence(time.time(), wish.rank, is_attended), self._presence
        is_due = now[1:] != before[1:] or abs(now.time - before.time) > _BEAT
        # Again at each beat, since the rank may have joined only after the wish was set.
        if is_relayed and (text != self._wish or is_due):
            board.set_wish(name, wish.rank, text)
            self._wish = text
        if is_due:
            if not board.announce(name, now):
                yield part_of(protocol.REFUSAL, f"This job has {MOST_VIEWERS} viewers already.")
            self._presence = now
        yield from self._reports_of(range(self._job.size)) if is_closing else self._reports()
        if is_relayed:
            yield from self._relayed(wish)

    def _reports(self) -> Iterator[Part]:
        """At first all, and then in turn."""
        now, size = perf_counter(), self._job.size
        if (elapsed := now - self._read_at) >= _READING_INTERVAL:
            rate = _OVERTAKING * size / reports.report_interval(size)
            first, self._read_at = int(self._next), now
            self._next += min(elapsed * rate, size)
            yield from self._reports_of([each % size for each in range(first, int(self._next))])

    def _reports_of(self, ranks: Sequence[int]) -> Iterator[Part]:
        for start in range(0, len(ranks), _MOST_AT_ONCE):
            some = ranks[start : start + _MOST_AT_ONCE]
            for rank, data in zip(some, self._board.reports(some), strict=True):
                yield Part(protocol.REPORT, str(rank), data)

    def _relayed(self, wish: Wish) -> Iterator[Part]:
        deadline = perf_counter() + _CHUNKS_PATIENCE
        while perf_counter() < deadline:
            if not (chunk := self._board.take(self._name, wish.rank)):
                if not self._chunks:
                    return
                time.sleep(HURRIED_INTERVAL)
                continue
            talk, is_first, is_last = CHUNK_HEAD.unpack_from(chunk)
            if is_first or talk != wish.talk:
                self._chunks = []
            if talk == wish.talk and (is_first or self._chunks):
                self._chunks.append(chunk[CHUNK_HEAD.size :])
                if is_last:
                    data, self._chunks = b"".join(self._chunks), []
                    yield Part(protocol.RELAYED, "", data)
                    return
