"""This module presents a run in another process as a `Source`, for an attached viewer.

`RemoteSource` is a `Replica` that a `Client` feeds. `PictureCache` holds its snapshots' values.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec.structs import astuple

from actiscope.core.snapshot import Snapshot
from actiscope.core.source import Status, TensorHints
from actiscope.core.view import Pane
from actiscope.io import parts, protocol
from actiscope.io.client import Client, Outcome, RemoteBreaks, RemoteGraph
from actiscope.io.discovery import RunHandle
from actiscope.io.encoding import snapshot_of
from actiscope.io.parts import DamageError, Part, StoredFinding, StoredPicture, content_of
from actiscope.io.protocol import PaneDetail, Reply
from actiscope.io.ranks import Ranks, named
from actiscope.io.replica import Replica
from actiscope.run.breaks import Halt
from actiscope.run.data import Source
from actiscope.run.retention import SnapshotGroups
from actiscope.run.series import Rows, SeriesKey
from actiscope.run.snapshots import Found, SavedSnapshot, loaded

_MOST_BYTES = 128 * 10**6
_MOST_EARLIER = 256  # pictures to keep besides the latest received of each tensor
_MOST_LEFT, _MOST_BYTES_LEFT = 4, 32 * 10**6  # ranks that stay to be shown, and each one's pictures

_HOW_TO_REACH = (
    "To see ranks on another machine, attach there, or start the job with the same random secret "
    f"in {protocol.SECRET_VARIABLE} on every machine."
)


class PictureCache:
    """Holds the pictures (encoded snapshots) that have been received, in bounded memory.

    The oldest are evicted first, but a tensor's latest only when no others are left.
    """

    def __init__(self) -> None:
        self.arrays: dict[int, bytes] = {}
        self._last: dict[object, int] = {}
        self._pictures: dict[int, StoredPicture] = {}
        self._earlier: dict[int, None] = {}
        self.nbytes = 0

    def clear(self) -> None:
        for each in (self.arrays, self._pictures, self._last, self._earlier):
            each.clear()
        self.nbytes = 0

    def add(self, number: int, picture: StoredPicture, arrays: bytes) -> None:
        self.arrays[number], self.nbytes = arrays, self.nbytes + len(arrays)
        self._pictures[number] = picture
        key = (*((each.tap, each.kind) for each in picture.places[:1]), picture.phase, picture.turn)
        if (before := self._last.pop(key, None)) is not None:
            self._earlier[before] = None
        self._last[key] = number

    def latest(self, most_bytes: int) -> list[tuple[StoredPicture, bytes]]:
        """Return each tensor's latest picture, as far as they fit. The newest are preferred."""
        numbers = list(reversed(self._last.values()))
        totals = itertools.accumulate(len(self.arrays[each]) for each in numbers)
        kept = [each for each, total in zip(numbers, totals, strict=True) if total <= most_bytes]
        return [(self._pictures[each], self.arrays[each]) for each in reversed(kept)]

    def evict(self) -> Iterator[int]:
        """Make room, and yield the number of each picture just before it goes."""
        while len(self._earlier) > _MOST_EARLIER or (self.nbytes > _MOST_BYTES and self._last):
            if self._earlier:
                del self._earlier[gone := next(iter(self._earlier))]
            else:
                gone = self._last.pop(next(iter(self._last)))
            yield gone
            self.nbytes -= len(self.arrays.pop(gone))
            del self._pictures[gone]


class _VisitedRank(NamedTuple):
    """What was known of a rank when the viewer left it, to be shown after the job has ended."""

    reply: Reply
    texts: dict[str, str]  # the latest part of each kind that describes the run
    shapes: dict[tuple[str, str], tuple[int, ...]]
    words: dict[int, str]
    series: list[tuple[SeriesKey, Rows]]
    pictures: list[tuple[StoredPicture, bytes]]


class RemoteSource(Replica):
    """A `Source` for a run in another process.

    It holds one rank's history, and the snapshots that have been asked for. The client's threads
    add what arrives, the viewer's thread switches to another rank or run, and any thread may read.
    """

    def __init__(self, choices: Sequence[RunHandle], pid: int | None) -> None:
        self.client = client = Client(self, choices, pid)
        self.graph_provider, self.ranks = RemoteGraph(client), Ranks(client.run.info.ranks)
        self._breaks = RemoteBreaks(client, self._notices)
        self._picture_cache, self._picture_numbers = PictureCache(), itertools.count()
        super().__init__(self._picture_cache.arrays.get, self._breaks)
        self._offered = SnapshotGroups(self.data.store)  # a group for each of `_details`
        self._stops_seen: dict[int, int] = {}
        self._ending: str | None = None
        self._reply: Reply | None = None
        self._left: dict[int, _VisitedRank] = {}  # oldest first
        self._start_again()

    @property
    def is_final(self) -> bool:
        return self.client.is_over

    @property
    def ranks_to_show(self) -> list[int]:
        """The ranks that can be switched to. Once the job has ended, those that were viewed."""
        return (
            sorted({*self._left, self.client.rank}) if self.client.is_over else self.ranks.watched
        )

    def close(self) -> None:
        self.client.close()
        self._left = {}
        self._picture_cache.clear()
        super().close()

    def begin(self, rank: int | None) -> None:
        """Connect, and wait for the run's first answer. Raises LookupError if none comes."""
        client = self.client
        client.start()
        client.ask("catch up")
        if self._reply is None:
            raise LookupError(self._ending or f"Process {client.run.info.pid} does not answer.")
        if rank is not None:
            self.connect_to(rank, lambda chosen: self.switch_to(client.run, chosen))

    def connect_to(self, rank: int, switch_to: Callable[[int], object]) -> None:
        """Switch to a rank and wait for its answer. If none comes, switch back and raise."""
        client, before = self.client, self.client.rank
        if (rank := operator.index(rank)) == before:
            return
        if not (is_job := client.run.info.job is not None) or not 0 <= rank < self.ranks.count:
            has = f"ranks 0 to {self.ranks.count - 1}" if is_job else f"only rank {before}"
            raise ValueError(f"There is no rank {rank}: this run has {has}.")
        if client.is_over:
            if rank not in (viewed := self.ranks_to_show):
                raise LookupError(
                    f"The run has ended, and only what {named(viewed).lower()} sent remains."
                )
            switch_to(rank)
            return
        client.local.search()
        if rank in self._out_of_reach() and not client.local.may_be_more:
            why = f"it is on another machine. {_HOW_TO_REACH}"
            raise LookupError(f"Rank {rank} cannot be shown: {why}")
        switch_to(rank)
        client.ask("catch up")
        if self._reply is None:
            switch_to(before)
            raise LookupError(f"Rank {rank} cannot be shown: {self._why_unseen(rank)}")

    def switch_to(self, run: RunHandle, rank: int) -> None:
        """Switch to a run and rank. Once the run has ended, that is one of `ranks_to_show`."""
        with self.client.lock:
            is_same, ending, left = run == self.client.run, self._ending, self._left.pop(rank, None)
            if not is_same:
                self.ranks, self._stops_seen, self._left = Ranks(run.info.ranks), {}, {}
            elif self._reply is not None:
                self._leave_rank(self._reply)
            if is_same and left is not None and self.client.is_over:
                self.client.rank = rank
                self._start_again()
                self._return_to(left, ending or "The run has ended.")
            else:
                self.client.switch_to(run, rank)
                self._start_again()
                self.graph_provider.start_again()

    def _leave_rank(self, reply: Reply) -> None:
        series = [(each.key, each.rows()) for each in self.data.history.all_series() if each.data]
        pictures = self._picture_cache.latest(_MOST_BYTES_LEFT)
        self._left[self.client.rank] = _VisitedRank(
            reply, self._texts, self.data.history.shapes, self._words, series, pictures
        )
        self._left = dict(list(self._left.items())[-_MOST_LEFT:])

    def _return_to(self, left: _VisitedRank, ending: str) -> None:
        self._reply, self.data.history.shapes, self._words = left.reply, left.shapes, left.words
        for kind, text in left.texts.items():
            self._take_text(kind, text)
        for key, _ in left.series:
            self.data.history.open(key)
        for key, rows in left.series:
            self.data.history.merge(key, rows)
        for picture, arrays in left.pictures:
            self._take_picture(picture, arrays)
        self.lost(ending)

    def _take_text(self, kind: str, text: str) -> None:
        """Apply a part that describes the run, and keep it for `_leave_rank`."""
        self.take(0, kind, text)
        self._texts[kind] = text

    def newly_stopped_rank(self) -> int | None:
        """Return another rank that has just paused, for the viewer to switch to.

        Each pause is returned once, and none while the rank on screen is paused.
        """
        if self._breaks.halt is not None or self.client.is_over:
            return None
        for rank, report in self.ranks.latest.items():
            if report.is_stopped and report.stops > self._stops_seen.get(rank, 0):
                self._stops_seen[rank] = report.stops
                return None if rank == self.client.rank else rank
        return None

    def read(self, pane: Pane, *, whole: bool) -> Found:
        """Like `snapshots`, but asks the run and waits, so the pane need not be on screen."""
        is_known = pane.tap is not None and pane.phase
        found = self.client.ask("whole" if whole else "read", pane) if is_known else None
        return [found] if isinstance(found, Snapshot) else found or self.snapshots(pane)

    # The client's ReplyHandler.

    def receive(self, message: Sequence[Part]) -> None:
        version, local = self.ranks.version, self.client.local.sockets
        for kind, text, arrays in message:  # reports first, since the rest may end the connection
            if kind == protocol.REPORT and (rank := content_of(text, int)) not in local:
                self.ranks.take(rank, arrays)
        has_news = self._receive_answer(message)
        for kind, text, arrays in message:
            match kind:
                case protocol.RELAYED:
                    has_news |= self._receive_answer(protocol.decoded(arrays))
                case protocol.REFUSAL | protocol.CLOSING:
                    self.lost(content_of(text, str))
        if version != self.ranks.version:
            self._take_findings(self._own_findings)
        if has_news or version != self.ranks.version:
            self.changed()

    def receive_report(self, rank: int, data: bytes) -> None:
        version = self.ranks.version
        self.ranks.take(rank, data)
        if version != self.ranks.version:
            self._take_findings(self._own_findings)
            self.changed()

    def lost(self, why: str) -> None:
        self._ending, self._breaks.halt = why, None
        self.data.ending = why
        self.client.end()
        self._offered.clear()
        self.changed()

    def last_active(self) -> float | None:
        return self._breaks.last_active

    # The viewer's Source.

    def snapshots(self, pane: Pane) -> Found:
        if self._reply is None or pane.tap is None or pane.phase is None:
            return "No forward pass yet." if self._reply else self._why_none()
        asked = replace(pane, rewound=self.data.rewound_pass(pane))
        offered = None if self.is_final else self._found.get(asked.subject)
        if isinstance(offered, str) and asked.rewound is None:
            return offered
        found = super().snapshots(pane)
        saved = self.data.store.saved(self.data.subject(pane), pane.turn)
        if isinstance(found, str):
            is_there = any(each.pass_index == asked.rewound and each.has_values for each in saved)
            return self._why_none() if is_there and offered is None else found
        # An older snapshot may be all that has this sample, or a pass in common with other panes.
        missing = set(offered if isinstance(offered, list) else ()) - {e.pass_index for e in found}
        older = {e.pass_index: e for e in reversed(saved) if e.pass_index in missing and e.content}
        return [*found, *loaded(reversed(older.values()), pane)]

    def hints(self, pane: Pane, snapshot: Snapshot) -> TensorHints:
        hints, client = super().hints(pane, snapshot), self.client
        return (
            hints._replace(notes=(f"rank {client.rank}",)) if client.run.info.ranks > 1 else hints
        )

    def other_models(self, pane: Pane) -> Mapping[str, tuple[Source, str]]:
        detail = self._details.get(pane.subject[:3])
        return {title: (self, tap) for title, tap in detail.other_models.items()} if detail else {}

    def select(self, panes: Sequence[Pane], *, live: bool) -> None:
        asked = [replace(each, rewound=self.data.rewound_pass(each)) for each in panes]
        other_models = [
            replace(each, tap=other_model[1], rewound=None, minus=None)
            for each in panes
            if each.minus and (other_model := self.other_models(each).get(each.minus))
        ]
        self.client.select([*asked, *other_models], live)

    def status(self) -> Status:
        size = self._picture_cache.nbytes + self.data.history.nbytes
        if (reply := self._reply) is None:
            return Status(None, None, size, None, self._coverage())
        cost = None if self.is_final else reply.cost
        problem = reply.problem or self._damage
        return Status(cost, problem, size, reply.hidden, self._coverage())

    def _why_none(self) -> str:
        if self.is_final:
            return "No picture of this tensor had arrived when the run ended."
        return "The run does not answer." if self.client.is_silent else "Asking the run…"

    def _start_again(self) -> None:
        self.forget()
        self._picture_cache.clear()
        self._offered.clear()
        self._reply = None
        self._ending = None
        self._texts: dict[str, str] = {}
        self._own_findings: list[StoredFinding] = []
        self._all_findings: list[StoredFinding] = []
        self._found: dict[object, list[int] | str] = {}
        self._details: dict[object, PaneDetail] = {}
        self._breaks.requested = self._breaks.halt = None

    def _take_findings(self, findings: list[StoredFinding]) -> None:
        """Take this rank's findings, and add those that only other ranks have."""
        merged = [*findings, *self.ranks.findings_besides(self.client.rank, findings)]
        self._own_findings = findings
        if repr(merged) != repr(self._all_findings):  # by text, since NaN is not equal to itself
            self._all_findings = merged
            super()._take_findings(merged)

    def _coverage(self) -> str | None:
        unreported = self.ranks.unreported(self.client.rank) if self.client.run.info.job else ()
        if not (unreported and self.run.coverage):
            return self.run.coverage
        return f"{self.run.coverage}; no report yet from {named(unreported).lower()}"

    def _take_picture(self, picture: StoredPicture, arrays: bytes) -> None:
        self._picture_cache.add(number := next(self._picture_numbers), picture, arrays)
        self.add_picture(number, picture)
        for gone in self._picture_cache.evict():
            self.pictures.drop(gone)

    def _take_details(self, details: Sequence[PaneDetail]) -> None:
        """List the snapshots that the run has, so that the timeline has them before they come."""
        for detail in details:
            if detail == self._details.get(detail.subject):
                continue
            self._details[detail.subject] = detail
            group = [
                SavedSnapshot(e.pass_index, e.step, e.stepped, e.turn, None, e.has_values)
                for e in detail.snapshots
            ]
            subject = self.data.subject(Pane(*detail.subject))
            number = list(self._details).index(detail.subject)
            self._offered.add(number, [(subject, each) for each in group])

    def _receive_answer(self, message: Sequence[Part]) -> bool:
        """Apply a rank's answer, and return whether anything was new.

        An answer from an earlier conversation (`Request.conversation`) is ignored.
        """
        replies = (content_of(each.json, Reply) for each in message if each.kind == protocol.REPLY)
        if (reply := next(replies, None)) is None or reply.conversation != self.client.conversation:
            return False
        if self.client.run.info.job:
            self.ranks.take(self.client.rank, protocol.WATCHED)  # its report may be yet to come
        reads: list[Snapshot] = []
        for kind, text, arrays in message:
            match kind:
                case parts.STATISTICS | parts.SUMMARY:
                    self.take_statistics(parts.arrays_of(arrays))
                case parts.PICTURE:
                    self._take_picture(content_of(text, StoredPicture), arrays)
                case protocol.READ:
                    reads.append(snapshot_of(content_of(text, parts.StoredPicture), arrays))
                case protocol.DETAILS:
                    self._take_details(content_of(text, list[PaneDetail]))
                case protocol.GRAPH:
                    self.graph_provider.take(content_of(text, dict[str, Any]))
                case _:
                    self._take_text(kind, text)
        if len(reads) != sum(why is None for _, why in reply.reads):
            raise DamageError("it did not send what it read")
        outcomes: dict[int, Outcome] = {n: why or reads.pop(0) for n, why in reply.reads}
        has_news = self._take_reply(reply) or len(message) > 1
        self.client.answered(reply.done, outcomes)
        if self.run.is_over:
            self.lost(self.run.why_stopped or "The run has ended.")
        return has_news

    def _take_reply(self, reply: Reply) -> bool:
        before, self._reply, breaks = self._reply, reply, self._breaks
        self._found, breaks.requested = dict(reply.found), reply.requested
        if reply.stop is None:
            breaks.halt = None
        elif breaks.halt is None or before is None or before.stops != reply.stops:
            breaks.halt = Halt(*astuple(reply.stop))
            self._stops_seen[self.client.rank] = reply.stops
        return before != reply

    def _out_of_reach(self) -> list[int]:
        """Return the ranks that may be on other machines, in a job that has no secret."""
        info, here = self.client.run.info, self.client.local.sockets
        if info.job is None or info.uses_store or info.local_ranks == info.ranks or not here:
            return []
        return [rank for rank in range(info.ranks) if rank not in here]

    def _why_unseen(self, rank: int) -> str:
        if rank in self.ranks.watched:
            return "it does not answer."
        if rank in self._out_of_reach():
            return f"it has not called watch(), or is on another machine. {_HOW_TO_REACH}"
        if self.client.run.info.uses_store:
            return f"it has not called watch(), or has another {protocol.SECRET_VARIABLE}."
        return "it has not called watch()."

    def _notices(self) -> list[str]:
        """Return sentences for the viewer on NaN or Inf, the connection and the other ranks."""
        ranks, client = self.ranks, self.client
        news = [ranks.describe_nonfinite() or ""]
        if self._ending is not None:
            last = "its last state" if self.run.is_over else "the last state that it sent"
            return [self._ending, f"This is {last}.", *news]
        if client.is_silent:
            news.append(
                f"{named([client.rank]) if ranks.count > 1 else 'The run'} does not answer."
            )
        elif silent := ranks.silent():
            news.append(f"{named(silent)} stopped reporting.")
        if others := [each for each in ranks.stopped() if each != client.rank]:
            news.append(f"{named(others)} paused, and the job's timeout is running.")
        if unseen := self._out_of_reach():
            news.append(f"{named(unseen)} cannot be seen from this machine. {_HOW_TO_REACH}")
        return news
