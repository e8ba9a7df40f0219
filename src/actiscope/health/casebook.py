"""The findings so far. An entry has at most one of each kind at a time, so a cause is said once."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from actiscope.core.findings import WARNING, Batch, Finding
from actiscope.core.moment import Moment
from actiscope.core.names import OUTPUT
from actiscope.health.history import History

_MOST_CASES = 200


@dataclass(frozen=True, slots=True)
class Case:
    kind: str
    tap: str
    since: Moment
    seen: Moment  # the pass whose tensor shows it
    message: str
    advice: str
    figures: Mapping[str, Any]
    level: str = WARNING
    tensor: str = OUTPUT
    index: tuple[int, ...] | None = None
    batch: Batch | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.tap

    def showing(self, tensor: str, index: tuple[int, ...] | None = None) -> "Case":
        return replace(self, tensor=tensor, index=index)


class Casebook:
    def __init__(self, history: History, opened: Callable[[Case], None]) -> None:
        self._history, self._opened = history, opened
        self.cases: dict[tuple[str, str], Case] = {}
        self._ongoing: dict[tuple[str, str, str], tuple[str, str]] = {}  # by kind, phase and entry
        self.muted: frozenset[tuple[str | None, str | None]] = frozenset()  # kinds and taps
        self.version = 0

    def ongoing(self, kind: str, moment: Moment) -> Case | None:
        """One that is muted must not hide another."""
        key = self._ongoing.get((kind, moment.phase, moment.entry))
        return None if key is None or self.is_muted(*key) else self.cases.get(key)

    def report(self, case: Case) -> None:
        """One that has been seen before keeps its first account, unless this one is graver."""
        known = self.cases.get(case.key)
        if known is None and len(self.cases) >= _MOST_CASES:
            return
        place = (case.kind, case.since.phase, case.since.entry)
        self.version += self._ongoing.get(place) != case.key
        self._ongoing[place] = case.key
        if known is None or (known.level != WARNING and case.level == WARNING):
            self.cases[case.key] = case
            self.version += 1
            self._opened(case)

    def end(self, kind: str, moment: Moment) -> None:
        if self._ongoing.pop((kind, moment.phase, moment.entry), None):
            self.version += 1

    def withdraw(self, case: Case) -> None:
        self.cases.pop(case.key, None)
        self._ongoing = {at: key for at, key in self._ongoing.items() if key != case.key}
        self.version += 1

    def forget(self, taps: Collection[str]) -> None:
        """What was found stays on record, but is over."""
        self._ongoing = {at: key for at, key in self._ongoing.items() if key[1] not in taps}
        self.version += 1

    def restore(self, cases: Iterable[Case], ongoing: Collection[tuple[str, str]]) -> None:
        """As another book has them."""
        self.cases = {case.key: case for case in itertools.islice(cases, _MOST_CASES)}
        self._ongoing = {(*key, ""): key for key in ongoing}
        self.version += 1

    def mute(self, kind: str | None, tap: str | None) -> None:
        self.muted |= {(kind, tap)}
        self.version += 1

    def unmute(self) -> None:
        self.muted = frozenset()
        self.version += 1

    def is_muted(self, kind: str, tap: str) -> bool:
        return bool(self.muted) and not self.muted.isdisjoint(
            [(kind, tap), (kind, None), (None, tap), (None, None)]
        )

    def findings(self) -> list[Finding]:
        """Warnings first, and then the earliest."""
        cases = [each for each in list(self.cases.values()) if not self.is_muted(*each.key)]
        cases.sort(key=lambda case: (case.level != WARNING, case.since.pass_index))
        return list(map(self.finding, cases))

    def finding(self, case: Case) -> Finding:
        return Finding(
            kind=case.kind,
            level=case.level,
            tap=case.tap,
            step=self._history.time_of(case.since),
            unit=self._history.unit,
            phase=case.since.phase,
            message=case.message,
            advice=case.advice,
            figures=dict(case.figures),
            ongoing=case.key in list(self._ongoing.values()),
            pass_index=case.seen.pass_index,
            tensor=case.tensor,
            index=case.index,
            batch=case.batch,
        )


@dataclass(slots=True)
class Streak:
    since: Moment
    first_update: int
    surveys: int = 0
    updates: int = 0  # after which it was still so
    last_pass: int = -1
    first_value: float = 0.0


class Streaks:
    """For how long each suspicion has held, in one phase."""

    def __init__(self) -> None:
        self._streaks: dict[Hashable, Streak] = {}
        self._marks: dict[str, object] = {}
        self._updates: dict[str, int] = {}  # both by entry
        self.has_new = False

    def advance(self, moment: Moment, weights: float) -> None:
        """`weights` changes when they do, for updates that count no step."""
        mark = moment.step if moment.stepped else repr(weights)
        if mark != self._marks.get(moment.entry):
            self._marks[moment.entry] = mark
            self._updates[moment.entry] = self._updates.get(moment.entry, 0) + 1
        self.has_new = False

    def holds(self, key: Hashable, moment: Moment, value: float = 0.0) -> Streak:
        """It starts again if `value` has doubled, as it does when a zero start wears off."""
        updates, streak = self._updates.get(moment.entry, 0), self._streaks.get(key)
        if streak is None or value > 2 * streak.first_value:
            self.has_new |= streak is None
            streak = self._streaks[key] = Streak(moment, updates, first_value=value)
        if streak.last_pass != moment.pass_index:
            streak.surveys += 1
        streak.last_pass, streak.updates = moment.pass_index, updates - streak.first_update
        return streak

    def ends(self, key: Hashable) -> None:
        self._streaks.pop(key, None)
