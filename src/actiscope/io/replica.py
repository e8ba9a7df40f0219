"""This module rebuilds a run from its parts, whether they come from a file or a socket."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import astuple

from actiscope.core.names import ACTIVATION_KINDS, ATTENTION, is_weight_gradient
from actiscope.core.snapshot import PENALTY, Snapshot
from actiscope.core.source import Status, TensorHints, Vocabulary
from actiscope.core.stats import scalar_from_stats
from actiscope.core.text import gaps_text
from actiscope.core.view import Pane, View
from actiscope.io import encoding, parts
from actiscope.io.encoding import hints_of, snapshot_of
from actiscope.io.parts import Arrays, DamageError, StoredAddress, StoredPicture, content_of
from actiscope.run.breaks import Breaks
from actiscope.run.data import RunData, Source
from actiscope.run.findings import FindingLog
from actiscope.run.history import History
from actiscope.run.retention import SnapshotGroups
from actiscope.run.series import SeriesKey
from actiscope.run.snapshots import Found, SavedSnapshot, Subject
from actiscope.run.taps import Branch, Preset, Tap

_CACHED_SNAPSHOTS = 24  # more than fit on screen, since a shown snapshot must stay the same object

_HISTORY_BYTES = 64 * 10**6
_NO_PICTURE = (
    "No picture of this tensor was recorded. A recording has the tensors that were on screen, "
    "and those of "
    "all layers from time to time."
)


@dataclass(frozen=True, slots=True, eq=False)
class _NumberedPicture:
    """A stored snapshot's description, with the number by which its values are fetched."""

    number: int
    picture: StoredPicture


class Replica(Source):
    """A replica is a copy of a run that is rebuilt from parts, and so needs no model.

    One thread adds parts, and any may read.
    """

    def __init__(self, fetch: Callable[[int], bytes | None], breaks: Breaks) -> None:
        """`fetch` returns a picture's encoded arrays, given its number."""
        history = History(_HISTORY_BYTES)
        self.data = RunData(history, FindingLog(history), breaks=breaks, tree=lambda: self._tree)
        self.pictures = SnapshotGroups(self.data.store)  # by number
        self._fetch, self._loading = fetch, threading.Lock()
        self._cached = functools.lru_cache(maxsize=_CACHED_SNAPSHOTS)(self._decode)
        self.forget()

    def forget(self) -> None:
        """Go back to knowing nothing of the run."""
        data = self.data
        self.run, self.keys = parts.StoredRun("", False, []), dict[int, SeriesKey]()
        self.view: View | None = None
        self.problem: str | None = None  # why no more parts can be read
        self._damage: str | None = None
        self._words: dict[int, str] = {}
        self._tree: Sequence[Branch] = ()
        self._muted: set[tuple[str | None, str | None]] = set()
        self._hints: dict[tuple[Subject, parts.Shape], StoredAddress] = {}
        data.title, data.phases, data.vocabulary, data.ending = "", (), Vocabulary(), None
        self.pictures.clear()
        self._cached.cache_clear()
        data.taps.replace(())
        data.history.clear()
        data.finding_log.restore(())

    @property
    def is_final(self) -> bool:
        """Whether no later pass will be captured to suit what the viewer asks for."""
        return True

    def close(self) -> None:
        self._fetch = lambda _number: None
        self._cached.cache_clear()

    def changed(self) -> None:
        self.data.viewer_jobs.changed()

    def take(self, number: int, kind: str, text: str) -> None:
        """Apply any part but statistics. Unknown kinds, from later releases, are ignored."""
        data = self.data
        history, log = data.history, data.finding_log
        match kind:
            case parts.PICTURE:
                self.add_picture(number, content_of(text, StoredPicture))
            case parts.RUN:
                self.run = run = content_of(text, parts.StoredRun)
                data.title, data.phases, history.stepped = run.title, run.phases, run.stepped
                data.ending = _ending(run)
            case parts.TAPS:
                self._take_taps(content_of(text, list[parts.StoredTap]))
            case parts.TREE:
                tree = [
                    Branch(*astuple(each)) for each in content_of(text, list[parts.StoredBranch])
                ]
                if any(not -1 <= each.parent < place for place, each in enumerate(tree)):
                    raise DamageError("a layer comes before its parent")
                self._tree = tree
            case parts.SHAPES:
                shapes = content_of(text, list[tuple[str, str, parts.Shape]])
                history.shapes |= {(phase, tap): shape for phase, tap, shape in shapes}
            case parts.SERIES | parts.SIGNALS:
                self.keys |= encoding.keys_of(text)
            case parts.FINDINGS:
                findings = content_of(text, parts.StoredFindings)
                self._take_findings(findings.cases)
                for muted in set(findings.muted) - self._muted:  # the reader may have unmuted
                    log.mute(*muted)
                self._muted = set(findings.muted)
            case parts.VIEW:
                self.view = encoding.view_of(content_of(text, parts.StoredView))
            case parts.VOCABULARY:
                given = content_of(text, parts.StoredVocabulary)
                decode_token = self._words.__getitem__ if given.has_tokenizer else None
                data.vocabulary = Vocabulary(decode_token, given.labels or None)
            case parts.WORDS:
                self._words.update(content_of(text, list[tuple[int, str]]))
                data.vocabulary.decode_token.cache_clear()

    def take_statistics(self, arrays: Arrays) -> None:
        history, found = self.data.history, list(encoding.rows_of(arrays, self.keys))
        for key, _ in found:  # open all first, since a series' share of memory depends on the count
            history.open(key)
        for key, rows in found:
            history.merge(key, rows)

    def add_picture(self, number: int, picture: StoredPicture) -> None:
        """Save a picture in the store. Its values are fetched only when it is shown."""
        stats, history = picture.figures, self.data.history
        is_scalar = math.prod(picture.shape) == 1
        saved = SavedSnapshot(
            picture.pass_index,
            picture.step,
            picture.stepped,
            picture.turn,
            functools.partial(self._load, _NumberedPicture(number, picture)),
            has_values=picture.cut is not None,
            is_of_penalty=PENALTY in (picture.note or ""),
            only_value=scalar_from_stats(stats.mean, stats.nan, stats.inf) if is_scalar else None,
        )
        places = {(each.tap, each.kind, picture.phase): each for each in picture.places}
        for subject, place in places.items():
            known = self._hints.get((subject, picture.shape))
            place.is_masked |= bool(known and known.is_masked)  # some passes may have had no mask
            self._hints[subject, picture.shape] = place
        self.pictures.add(number, [(subject, saved) for subject in places])
        history.last_pass = max(history.last_pass, picture.pass_index)  # it may precede its rows

    def plain(self, name: str) -> str:
        return name

    def why_missing(self, name: str) -> str | None:
        return self.data.taps.why_missing(name)

    # The viewer's Source.

    def snapshots(self, pane: Pane) -> Found:
        if pane.tap is None or pane.phase is None:
            return "No forward pass has been recorded."
        if pane.kind not in (*self.data.kinds(pane.tap), *ACTIVATION_KINDS):
            return "It has no weights of its own."
        return self.data.find(pane) or self._why_none()

    def hints(self, pane: Pane, snapshot: Snapshot) -> TensorHints:
        place = self._hints.get((self.data.subject(pane), snapshot.shape))
        return (hints_of(place) if place else TensorHints(()))._replace(is_final=self.is_final)

    def status(self) -> Status:
        problem, size = self.problem or self._damage, self.data.history.nbytes
        return Status(None, problem, size, _notes_on(self.run), self.run.coverage)

    def _why_none(self) -> str:
        return _NO_PICTURE

    def _take_findings(self, findings: list[parts.StoredFinding]) -> None:
        encoding.restore(self.data.finding_log, findings)

    def _take_taps(self, stored: Sequence[parts.StoredTap]) -> None:
        taps = self.data.taps
        taps.attention_layers = {each.origin for each in stored if ATTENTION in each.kinds}
        ran = [_tap_of(each) for each in stored if each.has_run]
        taps.replace(ran, [_tap_of(each) for each in stored if not each.has_run])

    def _load(self, numbered: _NumberedPicture, _pane: Pane, _limit: int | None) -> Snapshot:
        with self._loading:  # so that two threads do not each load a copy
            return self._cached(numbered)

    def _decode(self, numbered: _NumberedPicture) -> Snapshot:
        picture = numbered.picture
        try:
            return snapshot_of(picture, (picture.cut and self._fetch(numbered.number)) or b"")
        except ValueError as error:
            self._damage = f"The picture of pass {picture.pass_index:,} is damaged: {error}."
            return snapshot_of(picture, b"")


def _tap_of(stored: parts.StoredTap) -> Tap:
    kinds = (each for each in stored.kinds if each not in ACTIVATION_KINDS)
    parameters = tuple(each for each in kinds if not is_weight_gradient(each))
    preset = Preset(stored.gamma, stored.sample_rate)
    return Tap(stored.name, stored.origin, stored.call, parameters, preset)


def _notes_on(run: parts.StoredRun) -> str | None:
    gaps = f"This recording {gaps_text(run.gaps, stepped=run.stepped)}" if run.gaps else None
    return " ".join(filter(None, [gaps, _unusual_end(run)])) or None


def _ending(run: parts.StoredRun) -> str | None:
    if not run.is_over:
        return None
    return _unusual_end(run) or "The run ended without an exception."


def _unusual_end(run: parts.StoredRun) -> str | None:
    if not run.is_over:
        return "This recording is not finished: its run is still going, or was killed."
    if run.why_stopped:
        return f"This recording stopped before its run did: {run.why_stopped}"
    return run.error and f"The run ended with {run.error}."
