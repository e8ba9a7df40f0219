"""This module keeps a run's findings. Rules report each `Diagnosis` to the `FindingLog`."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from actiscope.core.findings import LOSS_SPIKE, WARNING, Batch, Finding
from actiscope.core.names import OUTPUT, PassInfo
from actiscope.run.causes import causes_first
from actiscope.run.history import History

_MOST_FINDINGS = 200
_MOST_INCIDENTS = 10  # of one kind at one tap; a fault that comes and goes must not fill the list

Id = tuple[str, str, int]


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """A diagnosis is a finding as it is stored. `Finding` adds what changes, such as `ongoing`."""

    kind: str
    tap: str
    since: PassInfo
    seen: PassInfo  # the pass whose tensor shows it
    message: str
    advice: str
    figures: Mapping[str, Any]
    level: str = WARNING
    tensor: str = OUTPUT
    index: tuple[int, ...] | None = None
    batch: Batch | None = None
    incident: int = 0  # how many earlier ones there were of this kind at this tap

    @property
    def key(self) -> tuple[str, str]:
        """The kind and the tap, by which a finding is muted."""
        return self.kind, self.tap

    @property
    def id(self) -> Id:
        return self.kind, self.tap, self.incident

    def showing(self, tensor: str, index: tuple[int, ...] | None = None) -> "Diagnosis":
        """Return a copy that names the kind of tensor, and the element, that show the problem."""
        return replace(self, tensor=tensor, index=index)


class FindingLog:
    """Stores a run's findings, and tracks which of them are ongoing or muted.

    Each called model gets no new finding of a kind in a phase while an earlier one is ongoing.
    """

    def __init__(
        self, history: History, opened: Callable[[Diagnosis], None] = lambda _new: None
    ) -> None:
        """`opened` is called with each finding that is new."""
        self._history, self._opened = history, opened
        self.diagnoses: dict[Id, Diagnosis] = {}
        self._ongoing: dict[tuple[str, str, str], Id] = {}  # by kind, phase and entry
        # By kind, phase and entry: earlier findings whose problem is present too, at other taps.
        self._present: dict[tuple[str, str, str], set[Id]] = {}
        self.muted: frozenset[tuple[str | None, str | None]] = frozenset()  # kinds and taps
        self.version = 0

    def ongoing(self, kind: str, pass_info: PassInfo) -> Diagnosis | None:
        """Return the ongoing finding of a kind for this pass's model and phase, or None.

        A muted finding does not count, since it must not hide another.
        """
        found = self._ongoing.get((kind, pass_info.phase, pass_info.entry))
        return None if found is None or self.is_muted(*found[:2]) else self.diagnoses.get(found)

    def report(self, new: Diagnosis) -> None:
        """Store a finding and mark it as ongoing.

        A known finding keeps its first text, unless it goes from a note to a warning.
        """
        known = self.diagnoses.get(new.id)
        if known is None and len(self.diagnoses) >= _MOST_FINDINGS and not self._make_room():
            return
        place = (new.kind, new.since.phase, new.since.entry)
        self.version += self._ongoing.get(place) != new.id
        self._ongoing[place] = new.id
        if known is None or (known.level != WARNING and new.level == WARNING):
            self.diagnoses[new.id] = new
            self.version += 1
            self._spare_history(new)
            self._opened(new)

    def _make_room(self) -> bool:
        """Remove the latest finding that is over, a note if possible. Return whether there was one.

        The earliest are kept, since they are the likeliest causes of the rest.
        """
        ongoing = self._ongoing_ids()
        over = [each for each in reversed(self.diagnoses.values()) if each.id not in ongoing]
        if over:
            self.withdraw(min(over, key=lambda each: each.level == WARNING))
        return bool(over)

    def _ongoing_ids(self) -> frozenset[Id]:
        return frozenset(self._ongoing.values()).union(*self._present.values())

    def set(self, kind: str, pass_info: PassInfo, found: Diagnosis | None) -> None:
        """Report a finding unless one of its kind is ongoing or, given None, end that one."""
        known = self.ongoing(kind, pass_info)
        if found is None:
            self.end(kind, pass_info)
        elif known is None or (known.level != WARNING and found.level == WARNING):
            if known is not None and known.tap != found.tap:
                self.withdraw(known)
            self.report(found)

    def set_true_at(self, kind: str, pass_info: PassInfo, taps: Iterable[str]) -> None:
        """Say at which taps a kind of problem is present now.

        An earlier finding at such a tap is not over, even if another has since taken its place.
        """
        place = (kind, pass_info.phase, pass_info.entry)
        ids = {(kind, tap, 0) for tap in taps} & self.diagnoses.keys()
        if ids != self._present.get(place, set()):
            self._present[place] = ids
            self.version += 1

    def retract(self, kind: str, pass_info: PassInfo) -> None:
        """Withdraw the ongoing finding of a kind, if there is one."""
        if self._ongoing and (found := self._ongoing.get((kind, pass_info.phase, pass_info.entry))):
            self.withdraw(self.diagnoses[found])

    def report_incident(self, new: Diagnosis) -> Diagnosis:
        """Report a finding as separate from earlier ones at its tap, and return it as stored.

        If the tap already has `_MOST_INCIDENTS` findings of this kind, the new finding replaces the
        last of them, so that an ongoing finding has its own step.
        """
        earlier = sum(each[:2] == new.key for each in list(self.diagnoses))
        new = replace(new, incident=min(earlier, _MOST_INCIDENTS - 1))
        if new.id in self.diagnoses:
            self.diagnoses[new.id] = new
            self.version += 1
        self.report(new)
        return new

    def end(self, kind: str, pass_info: PassInfo) -> None:
        if self._ongoing.pop((kind, pass_info.phase, pass_info.entry), None):
            self.version += 1

    def withdraw(self, wrong: Diagnosis) -> None:
        """Remove a finding that has turned out to be wrong."""
        self.diagnoses.pop(wrong.id, None)
        self._ongoing = {at: each for at, each in self._ongoing.items() if each != wrong.id}
        self.version += 1

    def forget(self, taps: Collection[str]) -> None:
        """End the findings at taps that have gone. They stay on record."""
        self._ongoing = {at: each for at, each in self._ongoing.items() if each[1] not in taps}
        self._present = {}
        self.version += 1

    def restore(self, stored: Iterable[tuple[Diagnosis, bool]]) -> None:
        """Take the findings of another log, each with whether it is ongoing."""
        diagnoses, ongoing = dict[Id, Diagnosis](), {}
        for each, is_ongoing in itertools.islice(stored, _MOST_FINDINGS):
            each = replace(each, incident=sum(known[:2] == each.key for known in diagnoses))
            diagnoses[each.id] = each
            self._spare_history(each)
            if is_ongoing:
                ongoing[*each.key, str(each.incident)] = each.id
        self.diagnoses, self._ongoing = diagnoses, ongoing
        self.version += 1

    def _spare_history(self, found: Diagnosis) -> None:
        first, last = found.figures.get("first_pass"), found.figures.get("last_pass")
        if found.kind == LOSS_SPIKE and isinstance(first, int) and isinstance(last, int):
            self._history.spare(first, last)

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
        """Return the findings that are not muted: warnings first, and then by when they began.

        A finding that follows from another comes straight after that one.
        """
        shown = [each for each in list(self.diagnoses.values()) if not self.is_muted(*each.key)]
        shown.sort(key=lambda each: (each.level != WARNING, each.since.pass_index))
        models = [each.since.model for each in shown]
        return causes_first(list(map(self.finding, shown)), models)

    def is_root_cause(self, found: Diagnosis) -> bool:
        """Whether a finding is listed, and not as following from another."""
        return any(
            (each.kind, each.tap) == found.key and not each.cause for each in self.findings()
        )

    def finding(self, stored: Diagnosis) -> Finding:
        return Finding(
            kind=stored.kind,
            level=stored.level,
            tap=stored.tap,
            step=self._history.time_of(stored.since),
            unit=self._history.unit,
            phase=stored.since.phase,
            message=stored.message,
            advice=stored.advice,
            figures=dict(stored.figures),
            ongoing=stored.id in self._ongoing_ids(),
            pass_index=stored.seen.pass_index,
            tensor=stored.tensor,
            index=stored.index,
            batch=stored.batch,
        )
