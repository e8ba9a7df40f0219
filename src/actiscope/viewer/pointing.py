"""Taking the picture to a finding, a breakpoint or a step."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from actiscope.core.axes import SLIDER
from actiscope.core.findings import NONFINITE, Finding
from actiscope.core.layout import Layout, lay_out
from actiscope.core.view import GRID, Pane, Screen
from actiscope.viewer.showing import Showing

if TYPE_CHECKING:
    from actiscope.viewer.easel import Easel

_ZOOM = 0.3  # of the most there is: some thirty pixels to a cell

Index = tuple[int, ...]


def go_to(easel: "Easel", to: Pane, pass_index: int | None) -> None:
    """To the tap, kind and phase of `to`, at that pass; or live."""
    easel.freeze(False)
    shown = easel.source.resolve(easel.view.panes[easel.view.active])
    kinds = [pane.kind for pane in easel.view.panes]
    if easel.view.is_layer and to.kind in kinds:
        easel.panes.activate(kinds.index(to.kind))
    if shown.phase != to.phase:
        easel.choose(phase=to.phase)
    easel.choose(tap=to.tap, kind=to.kind, turn=None, rewound=pass_index, marked=())


def show_finding(easel: "Easel", finding: Finding, screen: Screen) -> None:
    """Its own pass, unless there is no picture of that and it is still going on."""
    pane = Pane(finding.tap, finding.tensor, finding.phase)
    is_kept = finding.pass_index in easel.source.stops(pane).pictured
    is_past = is_kept and (finding.index is not None or not finding.ongoing)
    go_to(easel, pane, finding.pass_index if is_past or not finding.ongoing else None)
    shown = easel.showing()[easel.view.active].sample
    if finding.kind != NONFINITE and shown and (shown.stats.nan or shown.stats.inf):
        easel.choose(rewound=finding.pass_index)  # NaN has since covered it up
    if finding.index is not None:
        zoom_to(easel, finding.index, screen, mark=is_kept)


def zoom_to(easel: "Easel", index: Index, screen: Screen, *, mark: bool = True) -> None:
    easel.choose(view=GRID, pattern="", roles=(), order="index")
    shown = easel.showing()[easel.view.active]
    plan, form = shown.plan, shown.form  # not the plan's own, which leaves no room for words
    if plan is None or form is None or len(index) != len(plan.lengths):
        return
    sliders = [(plan.names[axis], index[axis]) for axis in plan.having(SLIDER)]
    tiles = tuple(index[axis] for axis in plan.tile_axes)
    easel.choose(
        at=tuple(sliders), sample=0 if plan.sample_axis is None else index[plan.sample_axis]
    )
    easel.choose(
        channel=tiles[0] if tiles else None, within=tiles[1:], marked=index if mark else ()
    )
    own = screen.split(len(easel.view.panes))[easel.view.active].screen
    pane = easel.view.panes[easel.view.active].fitted()
    if (zoom := _ZOOM * lay_out(form, pane, own).most_zoom) > 1:
        layout = lay_out(form, replace(pane, zoom=zoom), own)
        x, y = _centre(layout, plan.column_axis, plan.row_axis, index)
        centre = ((x - layout.x.origin) / layout.x.extent, (y - layout.y.origin) / layout.y.extent)
        region = lay_out(form, replace(pane, zoom=zoom, centre=centre), own).region()
        easel.choose(zoom=zoom, centre=centre, region=region)


def mark_in(shown: Showing, screen: Screen) -> tuple[float, float, float, float] | None:
    """The box around the pane's marked element, if it is in sight."""
    pane, plan, index = shown.pane, shown.plan, shown.pane.marked
    if not (index and plan and shown.sample) or shown.view != GRID or plan.pattern:
        return None
    if (form := shown.form) is None or len(index) != len(plan.lengths) or pane.roles:
        return None
    is_sample = plan.sample_axis is None or index[plan.sample_axis] == pane.sample
    tiles = tuple(index[axis] for axis in plan.tile_axes)
    if not is_sample or tiles[: len(pane.opened)] != pane.opened or pane.order != "index":
        return None
    layout = lay_out(form, pane, screen)
    tile = np.ravel_multi_index(tiles, plan.form.tile_axes) if tiles else 0
    if not len(places := np.argwhere(layout.places == tile)):
        return None
    x, y = _centre(layout, plan.column_axis, plan.row_axis, index, *map(int, places[0]))
    if not (layout.x.low <= x <= layout.x.high and layout.y.low <= y <= layout.y.high):
        return None
    across, down = (max(axis.cell, 8 * screen.ratio) / 2 for axis in (layout.x, layout.y))
    return x - across, y - down, x + across, y + down


def _centre(
    layout: Layout,
    across: int | None,
    down: int | None,
    index: Index,
    line: int = 0,
    place: int = 0,
) -> tuple[float, float]:
    column, row = (0 if axis is None else index[axis] for axis in (across, down))
    return layout.x.centre_of(place, column), layout.y.centre_of(line, row)
