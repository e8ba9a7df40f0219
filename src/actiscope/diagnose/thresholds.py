"""This module defines how severe a problem must be, and how long it must last, to be a finding.

`Thresholds` has the limits. `Streaks` counts how long each condition has held, so that one which
passes quickly is not reported.
"""

import math
import numbers
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from actiscope.core.names import PassInfo, nearest

_AT_LEAST_ONE = ("exploding", "outlier_channels", "patience")


class Thresholds(NamedTuple):
    """The limits at which each kind of finding is reported. docs/mistakes.md explains each."""

    dead_units: float = 0.9
    saturated: float = 0.9
    exploding: float = 1e4
    vanishing_gradient: float = 1e-6
    collapsed: float = 1e-5
    outlier_channels: float = 30
    near_overflow: float = 0.5
    patience: float = 4


def parse_thresholds(given: Mapping[str, float] | None) -> Thresholds:
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"thresholds must be a dict, such as {{'dead_units': 0.8}}, not {given!r}.")
    for name, value in (given or {}).items():
        if name not in Thresholds._fields:
            hint = nearest(str(name), Thresholds._fields)
            raise ValueError(f"There is no threshold named {name!r}. {hint}")
        number = float(value) if isinstance(value, numbers.Real) else math.nan
        if name in _AT_LEAST_ONE and not 1 <= number < math.inf:
            raise ValueError(f"The threshold {name!r} must be at least 1, not {value!r}.")
        if name not in _AT_LEAST_ONE and not 0 < number <= 1:
            raise ValueError(
                f"The threshold {name!r} must be above 0 and at most 1, not {value!r}."
            )
    return Thresholds(**(given or {}))


@dataclass(slots=True)
class Streak:
    """A streak is an unbroken run of passes in which a rule's condition held."""

    since: PassInfo
    first_update: int
    passes: int = 0
    updates: int = 0  # how many weight updates the condition has outlasted
    last_pass: int = -1
    first_value: float = 0.0


class Streaks:
    """Tracks the streak of each condition, and counts weight updates, in one phase."""

    def __init__(self) -> None:
        self._streaks: dict[Hashable, Streak] = {}
        self._marks: dict[str, object] = {}
        self._updates: dict[str, int] = {}  # both by entry

    def advance(self, pass_info: PassInfo, mark: object) -> None:
        """Count an update if `mark` has changed. It is the step, or a checksum of the weights."""
        if mark != self._marks.get(pass_info.entry):
            self._marks[pass_info.entry] = mark
            self._updates[pass_info.entry] = self._updates.get(pass_info.entry, 0) + 1

    def holds(self, key: Hashable, pass_info: PassInfo, value: float = 0.0) -> Streak:
        """Extend a streak, or restart it if `value` has doubled, as a zero-init layer's does."""
        updates, streak = self._updates.get(pass_info.entry, 0), self._streaks.get(key)
        if streak is None or value > 2 * streak.first_value:
            streak = self._streaks[key] = Streak(pass_info, updates, first_value=value)
        if streak.last_pass != pass_info.pass_index:
            streak.passes += 1
        streak.last_pass, streak.updates = pass_info.pass_index, updates - streak.first_update
        return streak

    def ends(self, key: Hashable) -> bool:
        """End a streak, and return whether there was one."""
        return self._streaks.pop(key, None) is not None

    def updates(self, entry: str) -> int:
        """Return how many updates a model has had."""
        return max(self._updates.get(entry, 0) - 1, 0)
