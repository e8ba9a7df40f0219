"""This module defines what the user has chosen to see, and the screen that it is drawn on.

A `View` is a tuple of `Pane`s. All the types here are small, frozen and serialisable.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from actiscope.core.form import Cut
from actiscope.core.names import GRAD, INPUT, INPUT_GRAD, OUTPUT, WEIGHT, gradient_of

GRID, BOXES, SPECTROGRAM, TEXT = "grid", "boxes", "spectrogram", "text"
RGB, COMPONENTS, OVERLAY = "rgb", "components", "overlay"
LINE, BARS, TOP, TRACE = "line", "bars", "top", "trace"
MAGNITUDE, PHASE = "magnitude", "phase"
PARTS = {PHASE: "angle", "real": "real", "imaginary": "imag"}  # as NumPy and torch name them
# These draw one row of the tensor, and put a slider on each other axis.
CHARTS = (LINE, BARS, TOP, TRACE)
VIEWS = (GRID, BOXES, RGB, COMPONENTS, OVERLAY, TEXT, *CHARTS, SPECTROGRAM, MAGNITUDE, *PARTS)
# These need one whole sample at full resolution. Others may be given only the peaks of blocks.
NEED_EXACT = (COMPONENTS, TOP, SPECTROGRAM, TEXT)

ORDERS = ("index", "energy", "deadness")
COLOURS = ("auto", "diverging", "viridis", "inferno", "gray")
GAMMA_RANGE = (0.1, 5.0)
DECIBEL_RANGE = (-140.0, 60.0)
DECIBEL_STEP = 5.0
KEPT = "kept"  # for `minus`: the pass that was on screen when it was chosen
MOST_PANES = 4  # that can be pinned
LAYER = "layer"
LAYER_KINDS = (INPUT, WEIGHT, OUTPUT, INPUT_GRAD, gradient_of(WEIGHT), GRAD)

_TITLE_HEIGHT, _NARROWEST_PANE = 20, 300  # CSS pixels
_NARROWEST_OF_THREE = 200  # two by two would leave a hole
# Changing one of these fields gives a different picture, so the zoom and the open tile are reset.
_PICTURE_FIELDS = ("tap", "kind", "view", "dims", "pattern", "roles")
# Changing one of these gives different values, so the colour limits are reset.
_VALUE_FIELDS = ("tap", "kind", "view", "minus")


@dataclass(frozen=True, slots=True)
class Pane:
    """A pane is the settings for one picture: which tensor, which part, and how to draw it."""

    tap: str | None = None  # None: the first that ran
    kind: str = OUTPUT
    phase: str | None = None  # None: "train" once it has been seen
    turn: int | None = None  # None: the latest pass
    rewound: int | None = None  # an earlier pass; None: the latest
    minus: str | None = None  # KEPT, or the name of another model
    sample: int = 0
    channel: int | None = None  # None: all, as a grid
    within: tuple[int, ...] = ()  # the rest of an open tile's index
    zoom: float = 1.0
    centre: tuple[float, float] = (0.5, 0.5)  # as shares of the picture's width and height
    region: Cut | None = None  # the part that is visible at this zoom; the viewer sets it
    marked: tuple[int, ...] = ()  # the element that a finding is about

    view: str | None = None  # None: the one that suits the tensor
    dims: tuple[str, ...] = ()  # the axes' names; with none, they are guessed
    pattern: str = ""
    roles: tuple[tuple[str, str], ...] = ()  # by axis, where they are not the usual ones
    at: tuple[tuple[str, int], ...] = ()  # the sliders' positions, by axis
    labels: tuple[str, ...] = ()
    order: str = ORDERS[0]

    colours: str = "auto"
    gamma: float = 1.0
    limits: tuple[float, float] | None = None  # None: they follow the values
    log: bool = False
    decibels: bool = False
    decibel_range: tuple[float, float] = (-80.0, 20.0)
    rows_up: bool = False  # row 0 at the bottom

    @property
    def subject(self) -> tuple[object, ...]:
        """The fields that say which tensor this is, as opposed to how it is displayed."""
        return self.tap, self.kind, self.phase, self.turn, self.rewound

    @property
    def opened(self) -> tuple[int, ...]:
        """The index of the open tile, or () if all tiles are shown."""
        return () if self.channel is None else (self.channel, *self.within)

    @property
    def part(self) -> tuple[object, ...]:
        """The fields that say which part of the tensor is drawn, apart from the zoom."""
        return self.sample, self.opened, self.view, self.dims, self.pattern, self.roles, self.at

    def position_among(self, passes: Sequence[int]) -> int:
        """Return the position of the last of `passes` up to `rewound`, which may have been dropped.

        A pane that is not rewound gets `len(passes)`.
        """
        if self.rewound is None:
            return len(passes)
        return max(bisect.bisect_right(passes, self.rewound) - 1, 0)

    def fitted(self) -> "Pane":
        return replace(self, zoom=1.0, centre=(0.5, 0.5), region=None)

    def changed(self, **changes: Any) -> "Pane":
        """Return the pane with `changes`, and with the settings that they invalidate reset."""
        pane = replace(self, **changes)
        if pane.log and pane.decibels:
            pane = replace(pane, log=not self.log, decibels=self.log)
        if any(getattr(pane, name) != getattr(self, name) for name in _VALUE_FIELDS):
            pane = replace(pane, limits=None)
        if pane.phase != self.phase:
            pane = replace(pane, rewound=None)
        if pane.subject != self.subject:
            pane = replace(pane, marked=changes.get("marked", ()))
        if any(getattr(pane, name) != getattr(self, name) for name in _PICTURE_FIELDS):
            return replace(pane.fitted(), channel=None, within=())
        if pane.opened != self.opened:
            return replace(pane.fitted(), within=changes.get("within", ()))
        return pane


@dataclass(frozen=True, slots=True)
class View:
    """A view is everything that a viewer is set to show: its panes, and which one is active."""

    panes: tuple[Pane, ...] = (Pane(),)
    active: int = 0  # the one that the controls and keys are for
    frozen: bool = False
    is_layer: bool = False  # whether the panes are the six tensors of one layer

    def with_pane(self, position: int, pane: Pane) -> "View":
        return replace(self, panes=(*self.panes[:position], pane, *self.panes[position + 1 :]))


class PaneRect(NamedTuple):
    """The rectangle of a screen that one pane gets. With several, each has a title above it."""

    left: int
    top: int
    screen: "Screen"

    def holds(self, x: float, y: float) -> bool:
        return 0 <= x - self.left < self.screen.width and 0 <= y - self.top < self.screen.height


class Screen(NamedTuple):
    """A surface to draw on. Sizes are in device pixels; `ratio` is how many make a CSS pixel."""

    width: int = 960
    height: int = 540
    ratio: float = 1.0
    background: tuple[int, int, int] = (255, 255, 255)

    @property
    def dark(self) -> bool:
        return sum(self.background) < 3 * 128

    def split(self, panes: int) -> list[PaneRect]:
        """Divide the screen between panes: side by side, or two by two if they would be narrow.

        A layer's six panes get two rows.
        """
        if panes == 1:
            return [PaneRect(0, 0, self)]
        narrowest = _NARROWEST_OF_THREE if panes == 3 else _NARROWEST_PANE
        across = panes if self.width >= panes * narrowest * self.ratio else 2
        across = panes // 2 if panes > MOST_PANES else across
        width, height = max(self.width // across, 1), self.height // -(-panes // across)
        title = min(round(_TITLE_HEIGHT * self.ratio), height // 2)
        each = self._replace(width=width, height=max(height - title, 1))
        return [
            PaneRect(n % across * width, n // across * height + title, each) for n in range(panes)
        ]
