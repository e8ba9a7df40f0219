"""This module changes the `View`, and works out what each of its panes shows.

`Panes` is the entry point. `References` keeps the snapshots that panes subtract, `DisplaySettings`
and `AxisNames` remember the user's choices from tap to tap.
"""

import contextlib
import copy
import math
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from actiscope.core import form, plan
from actiscope.core.form import Shape
from actiscope.core.names import ACTIVATION_KINDS, OUTPUT
from actiscope.core.snapshot import Snapshot
from actiscope.core.source import Scene
from actiscope.core.text import time_text
from actiscope.core.view import (
    DECIBEL_RANGE,
    DECIBEL_STEP,
    KEPT,
    LAYER_KINDS,
    MAGNITUDE,
    MOST_PANES,
    SPECTROGRAM,
    Pane,
    View,
)
from actiscope.run.data import Source
from actiscope.run.retention import copied_from_ring
from actiscope.run.snapshots import Found
from actiscope.run.taps import Preset
from actiscope.ui.resolved_pane import ComposeCache, Composer, ResolvedPane

# Groups of Pane fields that are saved and restored together.
_COLOURS = ("colours", "gamma", "log", "decibels", "decibel_range", "rows_up")
_NAMES, _LAYOUT_FIELDS = ("dims", "pattern", "labels"), ("view", "roles", "at")
# The initial colour settings of spectrograms and of VisualizationHooks.
_SPECTROGRAM_DEFAULTS = Pane(colours="inferno", decibels=True, decibel_range=(-80.0, 25.0))
_HOOK_DEFAULTS = Pane(colours="inferno", decibels=True, decibel_range=(-115.0, 0.0), rows_up=True)
_MAGNITUDE_SPAN = 80  # dB
_NO_COMMON_STEP = "nothing is subtracted: the models share no step"


# What `_at_one_step` matches snapshots by, in order. Only the first has to match.
_TIME_KEYS: tuple[Callable[[Snapshot], int], ...] = (
    lambda snapshot: snapshot.info.step,
    lambda snapshot: snapshot.info.pass_index,
    lambda snapshot: snapshot.turn,
)


# The Pane fields that change in all panes at once: in pinned panes, and in the layer view.
_LINKED = ("sample", "zoom", "centre", "rewound")
_OF_A_LAYER = ("tap", "phase", "turn", "sample", "rewound")
# For `show_scene`: the fields that new panes inherit, and those that the scene always sets.
_CARRIED, _OF_A_SCENE = ("colours", "gamma", "log"), ("marked", "limits", "sample")


class References:
    """Keeps the snapshots of earlier passes that panes subtract with `minus="kept"`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._snapshots: dict[object, Snapshot] = {}
        self._rewound: int | None = None  # the earlier pass that references are taken from, if any

    @property
    def nbytes(self) -> int:
        return sum(each.kept.nbytes for each in self._snapshots.values() if each.kept)

    def clone(self) -> "References":
        other = References(self._source)
        other._snapshots, other._rewound = dict(self._snapshots), self._rewound
        return other

    def keep_only(self, panes: Sequence[Pane]) -> None:
        if self._snapshots:
            wanted = {_key(pane) for pane in panes if pane.minus == KEPT}
            self._snapshots = {key: each for key, each in self._snapshots.items() if key in wanted}
            self._rewound = self._rewound if wanted else None

    def forget(self, pane: Pane) -> None:
        self._snapshots.pop(_key(pane), None)
        self._rewound = None

    def of(self, pane: Pane, on_screen: Snapshot) -> Snapshot:
        """Return the pane's reference snapshot. The first call keeps `on_screen` as that.

        If references come from an earlier pass, another layer uses the same pass where it was kept.
        """
        if (key := _key(pane)) not in self._snapshots:
            if self._rewound is None:
                self._rewound = pane.rewound
            elif not isinstance(
                found := self._source.snapshots(replace(pane, rewound=self._rewound)), str
            ):
                on_screen = found[0]
            self._snapshots[key] = copied_from_ring(on_screen)
        return self._snapshots[key]


def _key(pane: Pane) -> object:
    return pane.tap, pane.kind, pane.phase


class DisplaySettings:
    """Saves and restores one pane's colour settings as it moves between tensors.

    VisualizationHooks, spectrograms and magnitudes have their own. All other tensors share one set.
    """

    def __init__(self) -> None:
        self._owner: Hashable = None
        self._saved: dict[Hashable, dict[str, Any]] = {}

    def apply(self, pane: Pane, shown: ResolvedPane, preset: Preset) -> Pane:
        """Return `pane` with the colour settings that belong to what it shows."""
        owner: Hashable = None
        if preset.gamma is not None:
            owner = (shown.pane.tap, preset.gamma)
        elif shown.view in (SPECTROGRAM, MAGNITUDE):
            owner = SPECTROGRAM if shown.sound else (MAGNITUDE, shown.pane.tap, shown.pane.kind)
        if owner == self._owner:
            return pane
        self._saved[self._owner], self._owner = _fields_of(pane, _COLOURS), owner
        if preset.gamma is not None and not shown.sound:
            pane = pane.changed(channel=0)  # as musicsep-visualizer begins
        return replace(
            pane, **(self._saved.get(owner) or _fields_of(_first(shown, preset), _COLOURS))
        )


class AxisNames:
    """Remembers the axis names, pattern and labels that the user gave each tensor.

    A tensor that has none takes those of the previous one, if their shapes are the same.
    """

    def __init__(self) -> None:
        self._saved: dict[Hashable, dict[str, Any]] = {}

    def move(
        self, old: Pane, new: Pane, shapes: tuple[Shape | None, Shape | None]
    ) -> dict[str, Any]:
        """Return the fields that change when a pane goes from one tensor to another."""
        before, after = shapes
        self._saved[old.tap, old.kind] = _fields_of(old, _NAMES)
        names = self._saved.get((new.tap, new.kind), {})
        if not any(names.values()):
            names = _fields_of(old if before == after and after else Pane(), _NAMES)
        is_alike = before and after and len(before) == len(after) and old.view != SPECTROGRAM
        return names | _fields_of(old if is_alike else Pane(), _LAYOUT_FIELDS)


def _first(shown: ResolvedPane, preset: Preset) -> Pane:
    """Return a pane with the initial colour settings for what is shown."""
    if preset.gamma is not None:
        return replace(_HOOK_DEFAULTS, gamma=preset.gamma)
    if shown.view == MAGNITUDE and (most := shown.candidates[0].stats.max) > 0:
        top = math.ceil(20 * math.log10(most) / DECIBEL_STEP) * DECIBEL_STEP
        top = min(max(top, DECIBEL_RANGE[0] + _MAGNITUDE_SPAN), DECIBEL_RANGE[1])
        return replace(_SPECTROGRAM_DEFAULTS, decibel_range=(top - _MAGNITUDE_SPAN, top))
    return _SPECTROGRAM_DEFAULTS if shown.view in (SPECTROGRAM, MAGNITUDE) else Pane()


def _fields_of(pane: Pane, fields: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(pane, name) for name in fields}


def _at_one_step(lists: list[Sequence[Snapshot]]) -> list[Sequence[Snapshot]] | None:
    """Narrow each list of snapshots to the newest step that all have; None if there is none.

    They are narrowed further to the same pass and turn, where they share one.
    """
    for number, time in enumerate(_TIME_KEYS):
        common = set.intersection(*({time(each) for each in own} for own in lists))
        if not common and not number:
            return None
        if common:
            # The newest is not always the greatest, since a new optimizer counts from the start.
            newest = next(time(each) for each in lists[0] if time(each) in common)
            lists = [[each for each in own if time(each) == newest] for own in lists]
    return lists


def time_of(snapshot: Snapshot) -> str:
    return time_text(snapshot.time, stepped=snapshot.stepped)


class Panes:
    """Holds the `View`, applies changes to it, and resolves its panes against the source."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.view = View()
        self.references = References(source)
        # These pin the ring slots of what is on screen, for hover and freeze.
        self.drawn: Sequence[ResolvedPane] = ()
        self._frozen: Sequence[ResolvedPane] = ()
        # While a cell is run again, the inherited pane that its `select` and `pin` have reached.
        self.reached: int | None = None
        # The phases that inherited panes go back to once those have run, which they may never do.
        self._awaited: dict[int, str | None] = {}
        self._before_layer: tuple[View, list[DisplaySettings]] | None = None
        self._display_settings = [DisplaySettings()]
        self._axis_names, self._composed = AxisNames(), ComposeCache(source)

    def close(self) -> None:
        self.drawn = self._frozen = ()
        self.references.keep_only(())

    def clone(self) -> "Panes":
        """Return a copy with the same choices, which can be changed independently."""
        other = copy.copy(self)
        own = (self._display_settings, self._axis_names, self._before_layer)
        other._display_settings, other._axis_names, other._before_layer = copy.deepcopy(own)
        other.references = self.references.clone()
        return other

    def freeze(self, frozen: bool) -> None:
        self.view, self._frozen = replace(self.view, frozen=frozen), self.drawn if frozen else ()

    def show_layer(self, on: bool) -> None:
        """Show the active pane's layer as six panes, or go back to the earlier panes."""
        view, own = self.view, self.view.panes[self.view.active]
        common = {name: getattr(own, name) for name in _OF_A_LAYER}
        if on and not view.is_layer:
            self._before_layer = view, self._display_settings
            self._display_settings = [DisplaySettings() for _ in LAYER_KINDS]
            panes = tuple(Pane(kind=kind, **common) for kind in LAYER_KINDS)
            active = LAYER_KINDS.index(own.kind if own.kind in LAYER_KINDS else OUTPUT)
            self.view = replace(view, panes=panes, active=active, is_layer=True)
        elif not on and self._before_layer is not None:
            (before, self._display_settings), self._before_layer = self._before_layer, None
            self.view = replace(before, frozen=view.frozen)
            pane = before.panes[before.active].changed(kind=own.kind, **common)
            self.put(before.active, replace(pane, rewound=own.rewound))

    def show_scene(self, scene: Scene) -> None:
        """Show a scene's panes. If the taps are the same as before, they keep their settings."""
        before = {pane.tap: pane for pane in self.view.panes}
        colours = {name: getattr(self.view.panes[self.view.active], name) for name in _CARRIED}
        panes = tuple(
            replace(before[new.tap], **{name: getattr(new, name) for name in _OF_A_SCENE})
            if new.tap in before and before.keys() == {each.tap for each in scene.panes}
            else replace(new, **colours)
            for new in scene.panes
        )
        self._start_over(View(panes, scene.active))

    def restore(self, view: View) -> None:
        """Replace the view with another viewer's, or with a new one."""
        self._before_layer = None
        panes = (view.panes[view.active],) if view.is_layer else view.panes[:MOST_PANES]
        self._start_over(View(panes, min(view.active, len(panes) - 1)))
        self.show_layer(view.is_layer)

    def inherit(self, view: View, missing: Container[str | None]) -> None:
        """Take the view of an earlier run of the same cell, without panes of `missing` taps."""
        kept = [each for each in view.panes if each.tap not in missing]
        if panes := tuple(replace(each, phase=None, rewound=None, marked=()) for each in kept):
            self._awaited = {position: each.phase for position, each in enumerate(kept)}
            self.restore(replace(view, panes=panes, active=min(view.active, len(panes) - 1)))
            self.reached = 0

    def begin_selection(self) -> None:
        """Make active the pane that a call of `select` is for, outside the layer view."""
        self.show_layer(False)
        if self.reached is not None:
            self.activate(self.reached)

    def pin_or_reuse(self) -> None:
        """Pin for a call of `pin`. A cell that is run again reuses the panes that it inherited."""
        self.begin_selection()
        if self.reached is not None and self.reached + 1 < len(self.view.panes):
            self.reached += 1
        else:
            self.reached = None
            self.pin()

    def pin(self) -> None:
        """Leave the active pane as it is, and make a copy of it the active one."""
        self.show_layer(False)
        panes, active = self.view.panes, self.view.active
        if len(panes) >= MOST_PANES:
            raise ValueError(
                f"There is room for {MOST_PANES} panes. Close one before adding another."
            )
        self._display_settings.append(copy.deepcopy(self._display_settings[active]))
        self.view = replace(self.view, panes=(*panes, panes[active]), active=len(panes))

    def unpin(self) -> None:
        panes, active = list(self.view.panes), self.view.active
        if self.view.is_layer:
            self.show_layer(False)
        elif len(panes) > 1:
            self._awaited = {}
            del panes[active], self._display_settings[active]
            self.view = replace(self.view, panes=tuple(panes), active=min(active, len(panes) - 1))

    def activate(self, position: int) -> None:
        if 0 <= position < len(self.view.panes):
            self.view = replace(self.view, active=position)

    def put(self, position: int, pane: Pane, /, **given: Any) -> None:
        """Replace the pane at `position`, and apply its linked fields to the other panes.

        `given` has the fields that the user chose with a new tap, which override remembered ones.
        """
        old = self._source.data.resolve(self.view.panes[position])
        new = self._source.data.resolve(pane)
        if (old.tap, old.kind) != (new.tap, new.kind):
            moved = self._axis_names.move(old, new, (self.shape_of(old), self.shape_of(new)))
            pane = replace(pane, **(moved | {k: v for k, v in given.items() if k in moved}))
        before = self.view.panes[position]
        names = _OF_A_LAYER if self.view.is_layer else _LINKED
        linked = {n: getattr(pane, n) for n in names if getattr(pane, n) != getattr(before, n)}
        if "zoom" in linked or "centre" in linked:
            linked["region"] = None
        panes = [replace(each, **linked) for each in self.view.panes]
        if self.view.is_layer and "tap" in linked and old.tap != new.tap:
            panes = [Pane(kind=e.kind, **{n: getattr(e, n) for n in names}) for e in panes]
        panes[position] = pane
        self.view = replace(self.view, panes=tuple(panes))

    @contextlib.contextmanager
    def phases_together(self) -> Iterator[None]:
        """Take the other panes along if the block changes the active pane's phase.

        A pane in another phase stays there, and so does one of the same tensor: both are there to
        compare phases.
        """
        resolve = self._source.data.resolve
        before = [resolve(each) for each in self.view.panes]
        yield
        own, phase = before[self.view.active], self.view.panes[self.view.active].phase
        for position, other in enumerate(before):
            if other.phase == own.phase and (other.tap, other.kind) != (own.tap, own.kind):
                self.view = self.view.with_pane(
                    position, self.view.panes[position].changed(phase=phase)
                )

    def keep_anew(self, pane: Pane) -> None:
        """Make the pane's latest pass its next reference, whatever was last drawn."""
        pane = self._source.data.resolve(pane)
        self.references.forget(pane)
        self.drawn = [each for each in self.drawn if each.pane.subject != pane.subject]

    def shape_of(self, pane: Pane) -> tuple[int, ...] | None:
        found = self._find(self._source.data.resolve(pane))
        return None if isinstance(found, str) else found[0].info.shape

    def understood(self, pane: Pane, field: str, text: Any) -> Any:
        """Parse a typed `dims` or `pattern`. Raise ValueError if it does not fit the tensor."""
        shape = self.shape_of(pane)
        if field == "dims":
            return form.parse_dims(text, shape)
        if text := text.strip():
            plan.check(text, shape)
        return text

    def showing(self) -> list[ResolvedPane]:
        """Resolve every pane to what it shows now, at the same step where possible."""
        panes = [self._resolved(position) for position in range(len(self.view.panes))]
        self.references.keep_only(panes)
        snapshots: list[Found] = [self._find(pane) for pane in panes]
        others = [self._other_model_snapshots(pane) for pane in panes]
        notes: tuple[str, ...] = ()
        if len(panes) > 1 or others[0] is not None:
            notes = self._align_steps(panes, snapshots, others)
        showing = []
        for position, (pane, found, other) in enumerate(zip(panes, snapshots, others, strict=True)):
            if isinstance(found, str):
                showing.append(ResolvedPane(pane, (), None, found))
                continue
            shown, chosen = self._compose(pane, found, other), self.view.panes[position]
            styled = self._display_settings[position].apply(
                chosen, shown, self._source.data.taps.preset(pane.tap)
            )
            if styled is not chosen:
                self.view = self.view.with_pane(position, styled)
                shown = self._compose(self._source.data.resolve(styled), found, other)
            showing.append(shown._replace(notes=shown.notes + notes) if notes else shown)
        return showing

    def _start_over(self, view: View) -> None:
        self.view, self._display_settings = view, [DisplaySettings() for _ in view.panes]
        self.drawn = self._frozen = ()

    def _resolved(self, position: int) -> Pane:
        chosen = self.view.panes[position]
        if self._awaited.get(position) in self._source.data.phases:
            chosen = replace(chosen, phase=chosen.phase or self._awaited[position])
            self.view = self.view.with_pane(position, chosen)
            self._awaited = {at: each for at, each in self._awaited.items() if at != position}
        pane = self._source.data.resolve(chosen)
        if chosen.tap is None and chosen.kind in ACTIVATION_KINDS and pane.kind != chosen.kind:
            # The source has nothing of that kind. From here on, the user's choice stands.
            self.view = self.view.with_pane(position, replace(chosen, tap=pane.tap, kind=pane.kind))
        return pane

    def _find(self, pane: Pane) -> Found:
        """Return a pane's snapshots: those on screen if frozen, and else the source's."""
        for shown in (*self._frozen, *self.drawn) if self.view.frozen else ():
            for each, found in ((shown.pane, shown.candidates), *shown.companions.items()):
                if found and each.subject == pane.subject:
                    return found
        return self._source.snapshots(pane)

    def _other_model_snapshots(self, pane: Pane) -> Found | None:
        """Return the snapshots of the other model that the pane subtracts, if it does."""
        if pane.minus in (None, KEPT):
            return None
        if (other := self._source.other_models(pane).get(pane.minus)) is None:
            return f"nothing is subtracted: {pane.minus} has no such layer"
        found = other[0].snapshots(replace(pane, tap=other[1], rewound=None))
        if isinstance(found, str):
            return f"nothing is subtracted: {pane.minus} has no copy of this tensor"
        return found

    def _align_steps(
        self, panes: list[Pane], snapshots: list[Found], other_models: list[Found | None]
    ) -> tuple[str, ...]:
        """Narrow the lists in place to a common step, and return notes for the panes.

        What is on screen stays until all the panes have something newer.
        """
        lists: list[Sequence[Snapshot]] = []
        places: list[tuple[list[Any], int]] = []
        for position, pane in enumerate(panes):
            same = [each for each in self.drawn if each.pane.subject == pane.subject]
            own = [each.snapshot for each in same]
            others = [each.reference for each in same if each.pane.minus == pane.minus]
            for table, held in ((snapshots, own), (other_models, others)):
                if (found := table[position]) is not None and not isinstance(found, str):
                    every = dict.fromkeys([*found, *filter(None, held)])
                    lists.append(sorted(every, key=lambda each: -each.info.pass_index))
                    places.append((table, position))
        agreed = _at_one_step(lists) if lists else []
        for (table, position), found in zip(places, agreed or lists, strict=True):
            is_unmatched = agreed is None and table is other_models
            table[position] = _NO_COMMON_STEP if is_unmatched else found
        return ("the panes show different steps",) if agreed is None and len(panes) > 1 else ()

    def _compose(
        self, pane: Pane, found: Sequence[Snapshot], other_model: Found | None
    ) -> ResolvedPane:
        if pane.minus is None:
            return self._composed.compose(pane, found, self._find, self.view.frozen)
        reference = (
            other_model if other_model is None or isinstance(other_model, str) else other_model[0]
        )
        if pane.minus == KEPT:
            same = (each.snapshot for each in self.drawn if each.pane.subject == pane.subject)
            reference = self.references.of(pane, next(filter(None, same), found[0]))
        shown = Composer(self._source, pane, found, self._find).compose(reference, self.view.frozen)
        if shown.reference is None:
            return shown
        whose = "" if pane.minus == KEPT else f"{pane.minus} at "
        return shown._replace(notes=(f"minus {whose}{time_of(shown.reference)}", *shown.notes))
