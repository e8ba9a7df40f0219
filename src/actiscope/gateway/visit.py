"""One viewer's connection. Whatever goes wrong here ends it, and nothing else."""

import contextlib
import socket
import threading
from time import perf_counter
from typing import TYPE_CHECKING, Any

from actiscope.gateway.relay import Relay
from actiscope.gateway.reporter import Reporter
from actiscope.gateway.teller import NEARBY, Teller
from actiscope.live.telling.ending import ending
from actiscope.record.parts import DamageError, Part, content_of, part_of
from actiscope.remote import protocol, reports
from actiscope.remote.channel import Channel
from actiscope.remote.protocol import Seconds, Wish
from actiscope.viewer.worker import give_way_to_training

if TYPE_CHECKING:
    from actiscope.gateway.door import Door

_PATIENCE = 10.0
_IDLE = 5.0  # seconds without a wish, after which nothing is captured or kept for the viewer
_LAST_WORDS = 0.8  # seconds before the door shuts, after which no other rank is waited for
_QUIET_FOR: Any = Seconds | None


class Visit:
    def __init__(self, door: "Door", connection: socket.socket) -> None:
        self._door, self.channel = door, Channel(connection, _PATIENCE)
        self.is_viewer = False  # as against one that only lists the runs
        self._reporter: Reporter | None = None  # if it asks only for reports
        self._teller: Teller | None = None
        self._relay: Relay | None = None
        self._lost: object = None  # the member whose Store could not be reached
        self.thread = threading.Thread(target=self._run, name="actiscope visit", daemon=True)

    @property
    def awaits_last_message(self) -> bool:
        """Whether a scope that is closing should wait to send this connection its last state."""
        return self.is_viewer or self._reporter is not None

    def _run(self) -> None:
        give_way_to_training()
        with contextlib.suppress(Exception), contextlib.ExitStack() as afterwards:
            afterwards.callback(self._door.visits.discard, self)
            afterwards.callback(self._rest)
            afterwards.callback(self.channel.close)
            self.channel.greet()
            self.channel.send([part_of(protocol.RUN_INFO, self._door.info())])
            while True:
                if not self.channel.has_message(_IDLE):
                    self._rest()
                    continue
                self.channel.send(message := self._answer())
                if any(each.kind in (protocol.REFUSAL, protocol.FAREWELL) for each in message):
                    return

    def _answer(self) -> list[Part]:
        try:
            match self.channel.receive(protocol.LARGEST_WISH):
                case [(protocol.WISH, text, _)]:
                    wish = content_of(text, Wish)
                case [(protocol.REPORT_REQUEST, text, _)]:
                    return self._report(content_of(text, _QUIET_FOR))
                case _:
                    raise DamageError("it is no wish")
        except DamageError as error:
            return [part_of(protocol.REFUSAL, f"The run could not read a message: {error}.")]
        door = self._door
        if not self.is_viewer and (refusal := door.admit(self)):
            return [part_of(protocol.REFUSAL, refusal)]
        deadline, is_own = door.deadline, wish.rank == door.rank
        if self._teller is not None and not (is_own and self._teller.talk == wish.talk):
            self._teller.close()
            self._teller = None
        message, is_last = self._from_job(wish, text), False
        if deadline is not None:
            # The other ranks' last reports may hold the NaN that the job has stopped for.
            news = (each.arrays for each in message if each.kind == protocol.REPORT)
            has_all = all(map(reports.is_last, news)) and (is_own or self._relay is None)
            is_last = has_all or perf_counter() > deadline - _LAST_WORDS
        if is_own:
            self._teller = self._teller or Teller(door.source, door.view, NEARBY, wish.talk)
            message += self._teller.answer(wish, is_last=is_last)
        if is_last:
            message.append(part_of(protocol.FAREWELL, ending()))
        return message

    def _report(self, quiet_for: float | None) -> list[Part]:
        door, is_over = self._door, self._door.deadline is not None
        # So that a breakpoint here waits for someone who is looking at another rank.
        door.source.monitor.breaks.note_visitor(self, quiet_for)
        self._reporter = self._reporter or Reporter(door.source)
        data = self._reporter.report_if_due(door.ranks, is_over=is_over)
        message = [] if data is None else [Part(protocol.REPORT, str(door.rank), data)]
        return [*message, part_of(protocol.FAREWELL, ending())] if is_over else message

    def _from_job(self, wish: Wish, text: str) -> list[Part]:
        member, is_closing = self._door.member, self._door.deadline is not None
        if member is None or member is self._lost:
            return []
        try:
            self._relay = self._relay or Relay(member.job, member.slot, member.secret)
            return list(self._relay.answer(wish, text, is_closing=is_closing))
        except (OSError, RuntimeError):  # the Store has gone, but this rank can still be seen
            self._relay, self._lost = None, member
            return []

    def _rest(self) -> None:
        teller, relay, self._teller, self._relay = self._teller, self._relay, None, None
        self._door.source.monitor.breaks.note_visitor(self, None)
        if teller is not None:
            teller.close()
        if relay is not None:
            with contextlib.suppress(RuntimeError):
                relay.close()
