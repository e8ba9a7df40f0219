"""Which of a pane's choices belong to a tap, and which follow the user from layer to layer."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from actiscope.core.source import Preset
from actiscope.core.view import DECIBEL_RANGE, DECIBEL_STEP, MAGNITUDE, SPECTROGRAM, Pane
from actiscope.viewer.showing import Showing

_COLOURS = ("colours", "gamma", "log", "decibels", "decibel_range", "rows_up")
_NAMES, _WAYS = ("dims", "pattern", "labels"), ("view", "roles", "at")
_SPECTROGRAM = Pane(colours="inferno", decibels=True, decibel_range=(-80.0, 25.0))
_HOOK = Pane(colours="inferno", decibels=True, decibel_range=(-115.0, 0.0), rows_up=True)
_MAGNITUDE_SPAN = 80  # dB

Shape = tuple[int, ...]


class Looks:
    """For one pane. Hooks, spectrograms and magnitudes have colours of their own."""

    def __init__(self) -> None:
        self._owner: Hashable = None
        self._put_away: dict[Hashable, dict[str, Any]] = {}

    def dress(self, pane: Pane, shown: Showing, preset: Preset) -> Pane:
        owner: Hashable = None
        if preset.gamma is not None:
            owner = (shown.pane.tap, preset.gamma)
        elif shown.view in (SPECTROGRAM, MAGNITUDE):
            owner = SPECTROGRAM if shown.sound else (MAGNITUDE, shown.pane.tap, shown.pane.kind)
        if owner == self._owner:
            return pane
        self._put_away[self._owner], self._owner = _some(pane, _COLOURS), owner
        if preset.gamma is not None and not shown.sound:
            pane = pane.changed(channel=0)  # as musicsep-visualizer begins
        return replace(
            pane, **(self._put_away.get(owner) or _some(_first(shown, preset), _COLOURS))
        )


class Namings:
    """Names stay with their tap, and are lent to one of the same shape that has none."""

    def __init__(self) -> None:
        self._put_away: dict[Hashable, dict[str, Any]] = {}

    def move(
        self, old: Pane, new: Pane, shapes: tuple[Shape | None, Shape | None]
    ) -> dict[str, Any]:
        """The fields that change when a pane goes from one tensor to another."""
        before, after = shapes
        self._put_away[old.tap, old.kind] = _some(old, _NAMES)
        names = self._put_away.get((new.tap, new.kind), {})
        if not any(names.values()):
            names = _some(old if before == after and after else Pane(), _NAMES)
        is_alike = before and after and len(before) == len(after) and old.view != SPECTROGRAM
        return names | _some(old if is_alike else Pane(), _WAYS)


def _first(shown: Showing, preset: Preset) -> Pane:
    if preset.gamma is not None:
        return replace(_HOOK, gamma=preset.gamma)
    if shown.view == MAGNITUDE and (most := shown.candidates[0].stats.max) > 0:
        top = math.ceil(20 * math.log10(most) / DECIBEL_STEP) * DECIBEL_STEP
        top = min(max(top, DECIBEL_RANGE[0] + _MAGNITUDE_SPAN), DECIBEL_RANGE[1])
        return replace(_SPECTROGRAM, decibel_range=(top - _MAGNITUDE_SPAN, top))
    return _SPECTROGRAM if shown.view in (SPECTROGRAM, MAGNITUDE) else Pane()


def _some(pane: Pane, fields: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(pane, name) for name in fields}
