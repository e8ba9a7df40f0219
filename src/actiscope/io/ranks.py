"""This module collects the reports of a job's ranks in the viewer, and compares the ranks."""

from collections import Counter
from collections.abc import Collection, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from actiscope.core.names import in_phase
from actiscope.core.text import listed, time_text
from actiscope.io import protocol
from actiscope.io.parts import DamageError, StoredFinding
from actiscope.io.protocol import RANK_STATISTICS, RankReport

_STEPS_KEPT = 6  # for each rank, so that a step that all ranks have can be found
_NAMED = 4  # the most items in a list of ranks in a sentence
_MOST_TAPS = 2 * protocol.MOST_TAPS


class _RankState(NamedTuple):
    """One rank's latest report, when it arrived, and the statistics of its last few steps."""

    report: RankReport
    at: float
    by_step: dict[int, tuple[list[str], NDArray[np.float32]]]  # by step, oldest first


class RankTable(NamedTuple):
    """A rank table holds one statistic at one step, for each tap and rank."""

    step: int
    taps: list[str]
    values: NDArray[np.float64]  # taps × all the job's ranks; NaN if unknown, Inf if not finite


class Ranks:
    """Keeps each rank's latest reports, and says which ranks had NaN, are paused or are silent.

    One thread at a time adds reports, and any may read.
    """

    def __init__(self, count: int) -> None:
        self.count, self.version = count, 0
        self._watched: frozenset[int] = frozenset()
        self._states: dict[int, _RankState] = {}

    @property
    def watched(self) -> list[int]:
        return sorted(self._watched)

    @property
    def latest(self) -> dict[int, RankReport]:
        return {rank: each.report for rank, each in sorted(self._states.items())}

    def take(self, rank: int, data: bytes) -> None:
        known = self._states.get(rank)
        if data in (protocol.WATCHED, protocol.UNWATCHED):
            self._set_watched(rank, data == protocol.WATCHED)
            return
        report, statistics = protocol.unpacked(data)
        self._set_watched(rank, known is not None or not report.is_over)
        # The last report of an earlier scope may still be there.
        if known.report.number == report.number if known else report.is_over:
            return
        by_step = dict(known.by_step) if known else {}
        if report.step is not None:
            alike = (each.report.taps for each in self._states.values())
            # Ranks with the same taps share one list.
            report.taps = next((each for each in alike if each == report.taps), report.taps)
            by_step = {step: each for step, each in by_step.items() if step < report.step}
            by_step[report.step] = report.taps, statistics
        kept = dict(list(by_step.items())[-_STEPS_KEPT:])
        self._states = self._states | {rank: _RankState(report, perf_counter(), kept)}
        self.version += 1

    def _set_watched(self, rank: int, is_watched: bool) -> None:
        if not 0 <= rank < self.count:
            raise DamageError(f"it has no rank {rank}")
        if is_watched != (rank in self._watched):
            self._watched ^= {rank}
            self.version += 1

    def first_nonfinite(self) -> list[int]:
        """Return the ranks that were the first to have NaN or Inf."""
        reported = {
            rank: each.first_nonfinite.order
            for rank, each in self.latest.items()
            if each.first_nonfinite
        }
        earliest = min(reported.values(), default=None)
        return [rank for rank, order in reported.items() if order == earliest]

    def describe_nonfinite(self) -> str | None:
        """Return a sentence on which ranks had NaN or Inf first and where, or None if none has."""
        if not (first := self.first_nonfinite()):
            return None
        latest = self.latest
        reported = [found for rank in first if (found := latest[rank].first_nonfinite)]
        step, taps = min(each.step for each in reported), {each.tap for each in reported}
        where = f" at {tap}" if len(taps) == 1 and (tap := taps.pop()) else ""
        time = time_text(step, stepped=latest[first[0]].stepped)
        when = f"in {in_phase(time, reported[0].phase)}{where}"
        followers = sum(each.first_nonfinite is not None for each in latest.values()) - len(first)
        behind = [
            rank
            for rank in self.watched
            if not (own := latest.get(rank)) or not (own.first_nonfinite or own.time > step)
        ]
        if behind:
            return (
                f"{named(first)} had NaN or Inf {when}. Still to report: {named(behind).lower()}."
            )
        if followers:
            return f"{named(first)} had NaN or Inf first, {when}; {followers:,} more had it later."
        how = " together," if len(first) > 1 else " alone," if len(latest) > 1 else ""
        return f"{named(first)} had NaN or Inf{how} {when}."

    def findings_besides(self, rank: int, own: Sequence[StoredFinding]) -> list[StoredFinding]:
        """Return what other ranks have found and this one has not. Each finding names its ranks."""
        known = {(each.kind, each.tap, each.level) for each in own}
        found: dict[object, list[int]] = {}
        first: dict[object, StoredFinding] = {}
        for other, report in self.latest.items():
            for each in report.findings if other != rank else ():
                if (key := (each.kind, each.tap, each.level)) not in known:
                    found.setdefault(key, []).append(other)
                    first[key] = min(first.get(key, each), each, key=lambda e: e.since.step)
        return [
            replace(
                each,
                message=f"On {named(ranks).lower()}: {each.message}",
                figures=each.figures | {"ranks": ranks},
            )
            for key, each in first.items()
            for ranks in [sorted(set(found[key]))]
        ]

    def unreported(self, rank: int) -> list[int]:
        """Return the ranks besides this one whose findings are not known."""
        return [each for each in range(self.count) if each != rank and each not in self._states]

    def stopped(self) -> list[int]:
        return [rank for rank, each in self.latest.items() if each.is_stopped]

    def silent(self) -> list[int]:
        since = perf_counter() - 5 - 3 * protocol.report_interval(self.count)
        return sorted(n for n, e in self._states.items() if e.at < since and not e.report.is_over)

    def table(self, statistic: str) -> RankTable | None:
        """Return one statistic at the newest step that the most ranks have reported.

        Values from different steps would differ even where the ranks agree.
        """
        states = self._states
        counts = Counter(step for each in states.values() for step in each.by_step)
        if not counts:
            return None
        step = max(counts, key=lambda each: (counts[each], each))
        by_rank = {
            n: each.by_step[step] for n, each in sorted(states.items()) if step in each.by_step
        }
        lists = {id(taps): taps for taps, _ in by_rank.values()}
        names = list(dict.fromkeys(tap for taps in lists.values() for tap in taps))[:_MOST_TAPS]
        rows = {name: row for row, name in enumerate(names)}
        places = {
            key: np.array([rows.get(n, -1) for n in taps], int) for key, taps in lists.items()
        }
        values = np.full((len(names) + 1, self.count), np.nan)
        for rank, (taps, statistics) in by_rank.items():
            values[places[id(taps)], rank] = statistics[:, RANK_STATISTICS.index(statistic)]
        return RankTable(step, names, values[:-1])


def named(ranks: Collection[int]) -> str:
    """Name ranks for the start of a sentence, as in "Rank 3" or "Ranks 0, 1 and 5"."""
    numbers: Sequence[str] = [str(each) for each in ranks]
    if len(numbers) > _NAMED:
        numbers = [*numbers[: _NAMED - 1], f"{len(numbers) - _NAMED + 1:,} others"]
    return f"{'Ranks' if len(numbers) > 1 else 'Rank'} {listed(numbers)}"
