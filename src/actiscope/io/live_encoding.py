"""This module encodes a live run as parts, for a recording or an attached viewer.

`SnapshotEncoder` encodes the snapshots, `TokenDecoder` the text of their token ids, and
`StatsEncoder` all the rest. Each serves one reader, and remembers what that reader already has.
`ending` says how the script ended.
"""

import contextlib
import functools
import itertools
import math
import sys
import textwrap
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np

from actiscope.capture.cropping import shrunk
from actiscope.capture.job import job_size, own_rank
from actiscope.capture.live_source import LiveSource
from actiscope.core import form
from actiscope.core.names import INPUT
from actiscope.core.snapshot import Snapshot
from actiscope.core.source import Vocabulary
from actiscope.core.view import Pane, View
from actiscope.io import encoding, parts
from actiscope.io.database import FilePart
from actiscope.io.encoding import SeriesEncoder, picture_part, stored_address
from actiscope.io.parts import LARGEST_ARRAYS, WORDS, Part, StoredAddress, part_of
from actiscope.run.series import SeriesKey, thinned
from actiscope.run.snapshots import Address, largest_cap

_MOST_WORDS = 1_000_000

Addressed = Iterable[tuple[Address, Snapshot]]

_LEAST_ROWS = 8


def fatal_error() -> BaseException | None:
    """Return the exception that Python is exiting for, if any. At a prompt, none is fatal."""
    if threading.main_thread().is_alive() or hasattr(sys, "ps1"):
        return None
    return getattr(sys, "last_value", None)


def ending() -> str:
    """Return a sentence that tells the viewer why the scope is closing."""
    is_rank = job_size() > 1 or own_rank() > 0
    who = f"Rank {own_rank()}" if is_rank else "The script"
    if threading.main_thread().is_alive():
        return f"{who} has closed its scope."
    if (error := fatal_error()) is None:
        return f"{who} has ended."
    words = [type(error).__name__]
    with contextlib.suppress(Exception):  # its __str__ may fail
        words.append(textwrap.shorten(str(error).partition("\n")[0], 200))
    others = " If another rank failed first, the cause is in that rank's log." if is_rank else ""
    return f"{who} has ended with {': '.join(filter(None, words)).rstrip('.')}.{others}"


class TokenDecoder:
    """Decodes the token ids that a reader will need as text, since it has no tokenizer.

    The ids that went into the model come first, and then every class that the model scores.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._sent_ids: set[int] = set()
        self._tokens: set[int] = set()
        self._classes = self._next_class = 0

    def note(self, snapshot: Snapshot, places: Sequence[StoredAddress]) -> None:
        """Queue the ids in an integer input, or all the classes of a tensor with a class axis."""
        if not self._vocabulary.has_tokenizer or snapshot.kept is None:
            return
        if "int" in snapshot.info.dtype and any(each.kind == INPUT for each in places):
            if len(self._sent_ids) + len(self._tokens) < _MOST_WORDS:
                self._tokens |= set(np.unique(snapshot.kept.values.array).tolist()) - self._sent_ids
        elif any(each.dims[-1:] == (form.CLASS,) for each in places):
            self._classes = max(self._classes, min(snapshot.shape[-1], _MOST_WORDS))

    def words(self, seconds: float = math.inf) -> Iterator[Part]:
        """Yield a part with as many of the queued ids as can be decoded in `seconds`."""
        deadline, words = perf_counter() + seconds, {}
        for number in itertools.chain(self._tokens, range(self._next_class, self._classes)):
            if number not in self._sent_ids:
                words[number] = self._vocabulary.decode_token(number)
                if perf_counter() > deadline:
                    break
        if words:
            yield part_of(WORDS, list(words.items()))
        self._sent_ids |= words.keys()
        self._tokens -= words.keys()
        while self._next_class in self._sent_ids:
            self._next_class += 1


class SnapshotEncoder:
    """Encodes a live run's snapshots as picture parts for one reader, skipping those it has.

    Any thread may use it, but only one at a time.
    """

    def __init__(self, source: LiveSource) -> None:
        self._source, self.token_decoder = source, TokenDecoder(source.data.vocabulary)
        self._last_passes: dict[tuple[object, ...], int] = {}
        self._evidence: set[tuple[Address, int]] = set()
        self._places: dict[tuple[object, ...], StoredAddress] = {}

    def of_panes(self, panes: Sequence[Pane], limit: int) -> Iterator[FilePart]:
        """Yield the panes' new snapshots, in every phase, each cropped to `limit` bytes.

        Besides the newest, it yields earlier ones that were missed, up to `limit` bytes of them.
        """
        source = self._source
        for chosen in map(source.data.resolve, panes):
            for phase in source.data.phases if chosen.tap else ():
                pane = replace(chosen.fitted(), phase=phase, rewound=None, channel=None)
                subject = source.data.subject(pane)
                last = self._last_passes.get(key := (*subject, pane.turn), -1)
                for snapshot in reversed(list(self._since(pane, last, limit))):
                    at = Address(*subject, snapshot.turn)
                    yield FilePart(self.part(snapshot, [at], pane, limit), at, snapshot.pass_index)
                    self._last_passes[key] = snapshot.pass_index

    def of_findings(self, limit: int) -> Iterator[FilePart]:
        """Yield the new snapshots that are behind findings, each cropped to `limit` bytes."""
        diagnoses = list(self._source.data.finding_log.diagnoses.values())
        for at, snapshot in self._source.capture.earlier_snapshots.evidence:
            if (key := (at, snapshot.pass_index)) not in self._evidence:
                indices = (
                    each.index
                    for each in diagnoses
                    if each.seen.pass_index == snapshot.pass_index and each.index
                )
                pane = Pane(sample=next(indices, (0,))[0])
                yield FilePart(self.part(snapshot, [at], pane, limit), is_evidence=True)
                self._evidence.add(key)

    def of_snapshots(self, size: int) -> Iterator[FilePart]:
        """Yield the latest snapshot of each tensor that has a new one, in `size` bytes in all.

        The larger tensors are cropped to equal shares.
        """
        self._places.clear()
        by_snapshot = _by_snapshot(
            (at, snapshot)
            for at, snapshot in self._source.data.store.all_latest()
            if snapshot.pass_index > self._last_passes.get(("snapshots", at), -1)
        )
        limit = largest_cap([each.kept.nbytes for each in by_snapshot if each.kept], size)
        while by_snapshot:
            snapshot, addresses = by_snapshot.popitem()
            part = self.part(snapshot, addresses, Pane(), limit)
            yield FilePart(part, ("snapshots", addresses[0]), snapshot.pass_index)
            self._last_passes |= {("snapshots", at): snapshot.pass_index for at in addresses}

    def repeat_snapshots(self) -> None:
        """Make `of_snapshots` yield everything again, because its last parts were not written."""
        self._last_passes = {k: n for k, n in self._last_passes.items() if k[0] != "snapshots"}

    def everything(self) -> Iterator[Part]:
        """Yield every snapshot that is in memory."""
        store = self._source.data.store
        saved = list(store.all_saved())
        ready = [(at, each.content) for at, each in saved if isinstance(each.content, Snapshot)]
        for snapshot, addresses in _by_snapshot([*ready, *store.all_latest()]).items():
            yield self.part(snapshot, addresses, Pane(), LARGEST_ARRAYS)
        for at, each in saved:  # whole tensors are copied, so they go one at a time
            found = each.load(Pane(), LARGEST_ARRAYS) if callable(each.content) else None
            if isinstance(found, Snapshot):
                yield self.part(found, [at], Pane(), LARGEST_ARRAYS)

    def part(
        self, snapshot: Snapshot, addresses: Sequence[Address], pane: Pane, limit: int
    ) -> Part:
        places = [self._place(at, snapshot) for at in addresses]
        self.token_decoder.note(snapshot, places)
        # Without the guessed dims, it would be cropped for a layout that no viewer uses.
        if len(pane.dims) != len(snapshot.shape):
            pane = replace(pane, dims=places[0].dims)
        return picture_part(shrunk(snapshot, pane, limit), places)

    def _place(self, at: Address, snapshot: Snapshot) -> StoredAddress:
        taps = self._source.data.taps.listing
        key = at, snapshot.shape, snapshot.info.dtype, snapshot.token_mask is None, len(taps)
        if key not in self._places:
            hints = self._source.hints(Pane(at.tap, at.kind, at.phase), snapshot)
            self._places[key] = stored_address(at.tap, at.kind, hints)
        return self._places[key]

    def _since(self, pane: Pane, last: int, room: int) -> Iterator[Snapshot]:
        """Yield a pane's snapshots after pass `last`, newest first.

        All but the newest must fit in `room` bytes together.
        """
        find = functools.partial(_with_values, self._source)
        if (newest := find(pane)) is None or newest.pass_index <= last:
            return
        yield newest
        stops = self._source.data.timeline(pane)
        for index in reversed(stops.passes):
            if index <= last:
                return
            if index < newest.pass_index and index in stops.pictured:
                snapshot = find(replace(pane, rewound=index))
                if snapshot and snapshot.kept and snapshot.pass_index == index:
                    if (room := room - snapshot.kept.nbytes) < 0:
                        return
                    yield snapshot


def _with_values(source: LiveSource, pane: Pane) -> Snapshot | None:
    found = source.snapshots(pane)
    return None if isinstance(found, str) else next((each for each in found if each.kept), None)


def _by_snapshot(found: Addressed) -> dict[Snapshot, list[Address]]:
    grouped: defaultdict[Snapshot, dict[Address, None]] = defaultdict(dict)
    for at, snapshot in found:
        grouped[snapshot][at] = None
    return {snapshot: list(addresses) for snapshot, addresses in grouped.items()}


class StatsEncoder:
    """Encodes a live run's statistics, findings and other state as parts, for one reader.

    A part of the state counts as sent only once the next is asked for, so an error loses none. Any
    one thread at a time may use it, while training goes on.
    """

    def __init__(self, source: LiveSource, view: Callable[[], View]) -> None:
        self._source, self._view, self._history = source, view, source.data.history
        self._feed, self._series_encoder = self._history.subscribe(), SeriesEncoder()
        self._sent_versions: dict[str, object] = {}

    def close(self) -> None:
        self._history.unsubscribe(self._feed)

    def review(self) -> None:
        """Make `state` yield the taps again, since a tap's details can change unnoticed."""
        self._sent_versions.pop(parts.TAPS, None)

    def list_series_again(self) -> None:
        """List the series again. Call this if a summary's parts were made but not written."""
        self._series_encoder.list_again()

    def state(self) -> Iterator[Part]:
        """Yield whichever of the taps, tree, shapes, findings, view and vocabulary has changed."""
        source, log = self._source, self._source.data.finding_log
        shapes, tree, view = dict(self._history.shapes), source.data.tree(), self._view()
        vocabulary = source.data.vocabulary
        contents: dict[str, tuple[object, Callable[[], object]]] = {
            parts.TAPS: (source.data.taps.listing, self._taps),
            parts.TREE: (tree, lambda: tree),
            parts.SHAPES: (shapes, lambda: [(*key, shape) for key, shape in shapes.items()]),
            parts.FINDINGS: (log.version, lambda: encoding.findings_of(log)),
            parts.VIEW: (stored := encoding.stored_view(view), lambda: stored),
            parts.VOCABULARY: (
                1,
                lambda: parts.StoredVocabulary([*vocabulary.labels], vocabulary.has_tokenizer),
            ),
        }
        for kind, (version, make) in contents.items():
            if (sent := self._sent_versions.get(kind)) is not version and sent != version:
                yield part_of(kind, make())
                self._sent_versions[kind] = version

    def run(
        self, *, is_over: bool, why_stopped: str | None = None, gaps: Sequence[tuple[int, int]] = ()
    ) -> Iterator[Part]:
        """Yield the part with the run's overall state, if that has changed."""
        title, phases = self._source.data.title, self._source.data.phases
        run = parts.StoredRun(title, self._history.stepped, list(phases), is_over, why_stopped)
        run.gaps, run.coverage = list(gaps), self._source.coverage(is_exact=is_over)
        if is_over and (error := fatal_error()) is not None:
            run.error = type(error).__name__  # not its message, since a recording may be shared
        if run != self._sent_versions.get(parts.RUN):
            yield part_of(parts.RUN, run)
            self._sent_versions[parts.RUN] = run

    def new_rows(self) -> Iterator[Part]:
        """Return parts with the rows added since the last call, or since this encoder was made."""
        found: defaultdict[SeriesKey, list[bytes]] = defaultdict(list)
        for entry in self._feed.take():
            found[entry.key].append(entry.rows)
        # Of the rows that share a pass, a reader keeps the last, which has any late statistics.
        rows = {key: b"".join(own) for key, own in found.items()}
        return self._in_parts(rows.items())

    def drop_rows_past(self, size: int) -> bool:
        """Forget the rows that wait for `new_rows` if they are over `size` bytes.

        Returns whether any have been lost since the last call, so that a summary is needed.
        """
        if self._feed.nbytes > size:
            self._feed.clear()
            self._feed.has_lost_rows = True
        has_lost, self._feed.has_lost_rows = self._feed.has_lost_rows, False
        return has_lost

    def all_rows(self) -> Iterator[Part]:
        return self._in_parts((each.key, bytes(each.data)) for each in self._history.all_series())

    def _in_parts(self, rows: Iterable[tuple[SeriesKey, bytes]]) -> Iterator[Part]:
        batch, size = dict[SeriesKey, bytes](), 0
        for key, data in rows:
            if data:
                batch[key], size = data, size + len(data)
            if size > parts.LARGEST_ARRAYS // 2:
                yield from self._series_encoder.parts_of(parts.STATISTICS, batch)
                batch, size = {}, 0
        yield from self._series_encoder.parts_of(parts.STATISTICS, batch)

    def summary(self, size: int) -> Iterator[Part]:
        """Return parts with the whole run's statistics, thinned to about `size` bytes."""
        every, batch = [each for each in self._history.all_series() if each.data], {}
        widths = sum(each.columns.dtype.itemsize + 4 for each in every)
        most = max(size // max(widths, 1), _LEAST_ROWS)
        for series in every:
            rows = series.rows()
            if len(rows) > most:
                (rows,) = thinned([rows.tobytes()], series.columns, most, self._history.spared)
            batch[series.key] = rows.tobytes()
        return self._series_encoder.parts_of(parts.SUMMARY, batch)

    def _taps(self) -> list[parts.StoredTap]:
        taps = self._source.data.taps
        return [
            parts.StoredTap(
                name,
                taps.origin_of(name),
                taps.home(name, INPUT),
                tuple(taps.kinds(name)),
                name in taps.ran,
                *taps.preset(name),
            )
            for name in taps.listing
        ]
