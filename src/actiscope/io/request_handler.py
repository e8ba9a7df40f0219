"""This module builds what a live run sends to attached viewers, by socket or by the job's Store.

A `RequestHandler` answers one viewer's requests, and a `Reporter` makes a rank's reports.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.capture.live_source import LiveSource
from actiscope.core.actions import OpenGraph, RecordGraph
from actiscope.core.findings import NONFINITE, WARNING, Finding
from actiscope.core.form import evenly
from actiscope.core.names import is_weight_gradient
from actiscope.core.view import Pane, View
from actiscope.io import encoding, parts, protocol
from actiscope.io.live_encoding import SnapshotEncoder, StatsEncoder, ending
from actiscope.io.parts import LARGEST_ARRAYS, Part, part_of
from actiscope.io.protocol import (
    RANK_STATISTICS,
    Command,
    NonFiniteInfo,
    OfferedSnapshot,
    PaneDetail,
    RankReport,
    RemoteHalt,
    Reply,
    Request,
)
from actiscope.run.breaks import COMMANDS
from actiscope.run.charts import statistic_of
from actiscope.run.history import OF_TAP, has_quantiles
from actiscope.run.series import Series
from actiscope.run.snapshots import Address, Found

_MOST_ROWS = 256
_SPARE_ROWS = 8  # extra rows to search, since taps may differ in how often they have run


class Reporter:
    """Makes a rank's reports for one reader."""

    def __init__(self, source: LiveSource) -> None:
        self._source = source
        self._made_at, self._urgent = -math.inf, object()
        self._numbers = itertools.count(time.time_ns())  # so that they differ after a restart
        self._since: int | None = None  # the newest step at the time of the last report

    def report_if_due(self, ranks: int, *, is_over: bool) -> bytes | None:
        """Return a packed report if one is due, or else None.

        A NaN, a pause and the end are reported at once; all else at the job's interval.
        """
        breaks, now = self._source.data.breaks, perf_counter()
        urgent = (self._first_nonfinite(), breaks.stops, breaks.halt is None, is_over)
        if urgent == self._urgent and now < self._made_at + protocol.report_interval(ranks):
            return None
        self._made_at, self._urgent = now, urgent
        return self.report(is_over=is_over)

    def report(self, *, is_over: bool) -> bytes:
        history, breaks = self._source.data.history, self._source.data.breaks
        phase = history.main_phase
        taps = dict(history.taps.get(phase, {}))
        names = list(evenly([name for name, each in taps.items() if each.data], protocol.MOST_TAPS))
        step, table = self._statistics([taps[name] for name in names])
        report = RankReport(
            number=next(self._numbers),
            time=self._source.capture.steps.last.time,
            stepped=history.stepped,
            step=step,
            taps=names,
            first_nonfinite=self._first_nonfinite(),
            stops=breaks.stops,
            is_stopped=breaks.halt is not None,
            is_over=is_over,
            phase=phase,
            findings=self._findings(),
        )
        return protocol.packed(report, table)

    def _statistics(self, series: list[Series]) -> tuple[int | None, NDArray[np.float32]]:
        """Choose a step since the last report, and return it with each series' statistics there.

        It prefers sampled steps, and then multiples of the highest power of two, so that all ranks
        often choose the same step.
        """
        table = np.full((len(series), len(RANK_STATISTICS)), np.nan, np.float32)
        if not series:
            return None, table
        column = self._source.data.history.time_column
        newest = max(series, key=lambda each: each.last_pass).rows()[-_MOST_ROWS:]
        times: list[int] = newest[column].tolist()
        since, self._since = self._since, times[-1]
        fresh = [each for each in times if since is None or since < each <= times[-1]]
        # Ranks sample the same steps, and only those have every statistic.
        sampled = set(newest[column][has_quantiles(newest)].tolist())
        step = max(fresh or times[-1:], key=lambda each: (each in sampled, each & -each))
        tail = (len(times) - times.index(step) + _SPARE_ROWS) * OF_TAP.dtype.itemsize
        chunks = [bytes(each.data[-tail:]) for each in series]
        rows = np.frombuffer(b"".join(chunks), OF_TAP.dtype)
        owners = np.repeat(np.arange(len(series)), [len(c) // rows.itemsize for c in chunks])
        chosen = np.flatnonzero(rows[column] == step)[::-1]  # so that a step's first pass counts
        with np.errstate(over="ignore"):
            for place, statistic in enumerate(RANK_STATISTICS):
                values = statistic_of(rows[chosen], statistic)
                most = np.finfo(np.float32).max  # Inf would stand for a tensor that is not finite
                table[owners[chosen], place] = np.where(
                    np.isfinite(values), values.clip(max=most), values
                )
        return step, table

    def _findings(self) -> list[parts.StoredFinding]:
        """Return the findings that matter most: warnings, and then the earliest."""
        log = self._source.data.finding_log
        found = [e for e in encoding.findings_of(log).cases if not log.is_muted(e.kind, e.tap)]
        found.sort(key=lambda each: (each.level != WARNING, each.since.pass_index))
        return found[: protocol.MOST_FINDINGS]

    def _first_nonfinite(self) -> NonFiniteInfo | None:
        log = self._source.data.finding_log
        diagnoses = [each for each in list(log.diagnoses.values()) if each.kind == NONFINITE]
        found = [log.finding(each) for each in diagnoses if not log.is_muted(*each.key)]
        if not found:
            return None
        # A finding that has ended counts if it led to ongoing ones, as in a step's first batch.
        since = min((each.step - 1 for each in found if each.ongoing), default=-math.inf)
        return min(
            (_nonfinite_info(each) for each in found if each.step >= since), key=lambda e: e.order
        )


def _nonfinite_info(finding: Finding) -> NonFiniteInfo:
    step, figures = finding.step, finding.figures
    if is_weight_gradient(finding.tensor):  # gradients are averaged, so it may be another rank's
        return NonFiniteInfo(step, (step + 1, 0), None, finding.phase)
    is_placed = figures["origin"] in ("layer", "batch", "weights", "backward")
    order = step, int(figures["direction"] != "forward")
    return NonFiniteInfo(step, order, finding.tap if is_placed else None, finding.phase)


class ReplyLimits(NamedTuple):
    """The most bytes to send in one answer, for each kind of content."""

    moving: int  # one picture, while the view is live
    still: int  # one picture, otherwise
    history: int  # the rows of statistics
    snapshots: int  # the latest snapshots of all tensors together


BY_SOCKET = ReplyLimits(2 * 10**6, 8 * 10**6, LARGEST_ARRAYS, LARGEST_ARRAYS)
BY_STORE = ReplyLimits(800_000, 800_000, 2 * 10**6, 4 * 10**6)

_STATE_INTERVAL, _REVIEW_INTERVAL = 0.25, 5.0
_SPARE_TIME = 0.005  # seconds per answer for decoding tokens, which holds the GIL
_CANDIDATES, _MOST_STOPS = 3, 512


class RequestHandler:
    """Answers one viewer's requests from a live run, sending only what the viewer lacks.

    Any one thread at a time may use it, while training goes on.
    """

    def __init__(
        self, source: LiveSource, view: Callable[[], View], sizes: ReplyLimits, conversation: int
    ) -> None:
        self.conversation, self._source, self._sizes = conversation, source, sizes
        self._stats_encoder = StatsEncoder(source, view)
        self._snapshot_encoder = SnapshotEncoder(source)
        self._has_history = self._shows_graph = False
        self._state_at = self._reviewed_at = -math.inf
        self._done = 0
        self._sent: list[object] = []  # keys of the pictures already sent for the current panes
        self._details: dict[object, PaneDetail] = {}
        self._graph: dict[str, object] = {}

    def close(self) -> None:
        self._stats_encoder.close()
        self._source.deselect(self)
        self._source.data.breaks.note_remote_viewer(self, None)

    def answer(self, request: Request, *, is_last: bool) -> list[Part]:
        source, breaks = self._source, self._source.data.breaks
        panes = [each.pane() for each in request.panes]
        source.select(panes, live=request.is_live and not is_last, remote_viewer=self)
        breaks.note_remote_viewer(self, request.quiet_for)
        status = source.status()
        cost, problem, hidden = status.cost, status.problem, status.hidden
        reply = Reply(self.conversation, 0, [], [], None, None, 0, cost, problem, hidden)
        message: list[Part] = []
        try:
            for part in self._answer_parts(request, panes, reply, is_last):
                message.append(part)
        except Exception as error:  # the model may be changing; the next request tries again
            reply.problem = (
                f"Training goes on, but the run could not be read for this viewer: {error!r}"
            )
        reply.done, reply.requested, reply.stops = self._done, breaks.requested, breaks.stops
        if halt := breaks.halt:
            reply.stop = RemoteHalt(*(getattr(halt, name) for name in RemoteHalt.__struct_fields__))
        return [*message, part_of(protocol.REPLY, reply)]

    def _answer_parts(
        self, request: Request, panes: list[Pane], reply: Reply, is_last: bool
    ) -> Iterator[Part]:
        """Run the request's new commands, and yield the parts of the answer. Fills in `reply`."""
        commands = [each for each in request.commands if each.number > self._done]
        is_due = is_last or bool(commands) or perf_counter() > self._state_at + _STATE_INTERVAL
        if is_due:
            yield from self._state()
        if is_due or any(pane.subject[:3] not in self._details for pane in panes):
            yield from self._changed_details([*panes, *(e.pane.pane() for e in commands if e.pane)])
        limit = self._sizes.moving if request.is_live and not is_last else self._sizes.still
        yield from self._pictures(panes, reply, limit)
        for command in commands:
            self._done = command.number
            yield from self._run(command, reply)
        if is_last:
            yield from self._snapshots()
        yield from self._snapshot_encoder.token_decoder.words(
            20 * _SPARE_TIME if commands else _SPARE_TIME
        )
        if self._shows_graph:
            yield from self._changed_graph()
        yield from self._stats_encoder.run(
            is_over=is_last, why_stopped=ending() if is_last else None
        )

    def _state(self) -> Iterator[Part]:
        stats_encoder, self._state_at = self._stats_encoder, perf_counter()
        if self._state_at > self._reviewed_at + _REVIEW_INTERVAL:
            self._reviewed_at = self._state_at
            stats_encoder.review()
        yield from stats_encoder.state()
        # A slow link cannot carry every step of a fast run.
        if stats_encoder.drop_rows_past(self._sizes.history) or not self._has_history:
            yield from stats_encoder.summary(self._sizes.history)
            self._has_history = True
        yield from stats_encoder.new_rows()

    def _changed_details(self, panes: Sequence[Pane]) -> Iterator[Part]:
        source, details = self._source, dict[object, PaneDetail]()
        for pane in panes:
            subject = _subject(pane)[:3]
            other_models = {
                name: tap for name, (own, tap) in source.other_models(pane).items() if own is source
            }
            details[subject] = PaneDetail(subject, self._offered(pane), other_models)
        if details != self._details:
            yield part_of(protocol.DETAILS, list(details.values()))
            self._details = details

    def _offered(self, pane: Pane) -> list[OfferedSnapshot]:
        """List the snapshots that a pane can be rewound to, and one of its last turn."""
        data = self._source.data
        saved, _ = data.rewindable(replace(pane, turn=None))
        times = ((each.pass_index, each.step, each.stepped, each.turn) for each in saved)
        offered = [
            OfferedSnapshot(*each, True) for each in evenly([*dict.fromkeys(times)], _MOST_STOPS)
        ]
        if last_turn := data.store.turns(data.subject(pane)) - 1:
            offered.append(OfferedSnapshot(0, 0, True, last_turn, False))
        return offered

    def _pictures(self, panes: Sequence[Pane], reply: Reply, limit: int) -> Iterator[Part]:
        """Yield the panes' snapshots that the viewer lacks, and fill in `reply.found`."""
        sent, self._sent = self._sent, []
        for pane in panes:
            found, subject = self._source.snapshots(pane), _subject(pane)
            if isinstance(found, str):
                reply.found.append((subject, found))
                continue
            for snapshot in reversed(found := found[:_CANDIDATES]):
                key: list[object] = [subject[:3], snapshot.info, snapshot.taken_at]
                if (kept := snapshot.kept) is not None:
                    key += [kept.cut, kept.plan, kept.nbytes > limit and (pane.part, pane.region)]
                if key not in sent and key not in self._sent:
                    yield self._snapshot_encoder.part(
                        snapshot, [self._address(pane, snapshot.turn)], pane, limit
                    )
                self._sent.append(key)
            reply.found.append((subject, [each.pass_index for each in found]))

    def _run(self, command: Command, reply: Reply) -> Iterator[Part]:
        source, action = self._source, command.action
        if action in COMMANDS:
            source.data.breaks.apply_request(action)
        elif action in ("open", "record"):
            self._shows_graph = True
            source.live_graph.apply_request(OpenGraph() if action == "open" else RecordGraph())
        elif action == "snapshots":
            yield from self._snapshots()
        elif command.pane is not None:
            found = source.snapshots(pane := command.pane.pane())
            # A slider takes the nearest pass that has a picture, but a reader must get its own.
            if pane.rewound not in (None, source.data.rewound_pass(pane), _first_pass(found)):
                found = f"Pass {pane.rewound} is not kept."
            if not isinstance(found, str):
                snapshot = found[0] if action == "whole" else found[0].without_values()
                at = self._address(pane, snapshot.turn)
                part = self._snapshot_encoder.part(snapshot, [at], pane, LARGEST_ARRAYS)
                yield part._replace(kind=protocol.READ)
            reply.reads.append((command.number, found if isinstance(found, str) else None))

    def _snapshots(self) -> Iterator[Part]:
        encoder, size = self._snapshot_encoder, self._sizes.snapshots
        for each in itertools.chain(encoder.of_findings(size // 16), encoder.of_snapshots(size)):
            yield each.part

    def _changed_graph(self) -> Iterator[Part]:
        latest = self._source.live_graph.parts()
        if news := {key: each for key, each in latest.items() if self._graph.get(key) is not each}:
            yield part_of(protocol.GRAPH, news)
            self._graph |= news

    def _address(self, pane: Pane, turn: int) -> Address:
        return Address(*self._source.data.subject(pane), turn)


def _first_pass(found: Found) -> int | None:
    return None if isinstance(found, str) else found[0].pass_index


def _subject(pane: Pane) -> protocol.Subject:
    return pane.tap or "", pane.kind, pane.phase or "", pane.turn, pane.rewound
