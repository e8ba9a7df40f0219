"""Taking the picture to a finding, a breakpoint or a step."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from actiscope.core.axes import SLIDER
from actiscope.core.findings import Finding
from actiscope.core.layout import Layout, lay_out
from actiscope.core.view import GRID, Pane, Screen
from actiscope.viewer.showing import Showing

if TYPE_CHECKING:
    from actiscope.viewer.viewer import Viewer

_ZOOM = 0.3  # of the most there is: some thirty pixels to a cell

Index = tuple[int, ...]


def go_to(viewer: "Viewer", to: Pane, pass_index: int | None) -> None:
    """To the tap, kind and phase of `to`, at that pass; or live."""
    viewer.freeze(False)
    shown = viewer.source.resolve(viewer.view.panes[viewer.view.active])
    kinds = [pane.kind for pane in viewer.view.panes]
    if viewer.view.is_layer and to.kind in kinds:
        viewer.panes.activate(kinds.index(to.kind))
    if shown.phase != to.phase:
        viewer.choose(phase=to.phase)
    viewer.choose(tap=to.tap, kind=to.kind, turn=None, rewound=pass_index, marked=())


def show_finding(viewer: "Viewer", finding: Finding, screen: Screen) -> None:
    """Its own pass, unless there is no picture of that and it is still going on."""
    pane = Pane(finding.tap, finding.tensor, finding.phase)
    is_kept = finding.pass_index in viewer.source.stops(pane).pictured
    is_past = is_kept and (finding.index is not None or not finding.ongoing)
    go_to(viewer, pane, finding.pass_index if is_past or not finding.ongoing else None)
    if finding.index is not None:
        zoom_to(viewer, finding.index, screen, mark=is_kept)


def zoom_to(viewer: "Viewer", index: Index, screen: Screen, *, mark: bool = True) -> None:
    viewer.choose(view=GRID, pattern="", roles=(), order="index")
    shown = viewer.showing()[viewer.view.active]
    if (plan := shown.plan) is None or len(index) != len(plan.lengths):
        return
    sliders = [(plan.names[axis], index[axis]) for axis in plan.having(SLIDER)]
    tiles = tuple(index[axis] for axis in plan.tile_axes)
    viewer.choose(
        at=tuple(sliders), sample=0 if plan.sample_axis is None else index[plan.sample_axis]
    )
    viewer.choose(
        channel=tiles[0] if tiles else None, within=tiles[1:], marked=index if mark else ()
    )
    own = screen.split(len(viewer.view.panes))[viewer.view.active].screen
    pane = viewer.view.panes[viewer.view.active].fitted()
    if (zoom := _ZOOM * lay_out(plan.form, pane, own).most_zoom) > 1:
        layout = lay_out(plan.form, replace(pane, zoom=zoom), own)
        x, y = _centre(layout, plan.column_axis, plan.row_axis, index)
        centre = ((x - layout.x.origin) / layout.x.extent, (y - layout.y.origin) / layout.y.extent)
        region = lay_out(plan.form, replace(pane, zoom=zoom, centre=centre), own).region()
        viewer.choose(zoom=zoom, centre=centre, region=region)


def mark_in(shown: Showing, screen: Screen) -> tuple[float, float, float, float] | None:
    """The box around the pane's marked element, if it is in sight."""
    pane, plan, index = shown.pane, shown.plan, shown.pane.marked
    if not (index and plan and shown.sample) or shown.view != GRID or plan.pattern:
        return None
    if len(index) != len(plan.lengths) or pane.roles:
        return None
    is_sample = plan.sample_axis is None or index[plan.sample_axis] == pane.sample
    tiles = tuple(index[axis] for axis in plan.tile_axes)
    if not is_sample or tiles[: len(pane.opened)] != pane.opened or pane.order != "index":
        return None
    layout = lay_out(plan.form, pane, screen)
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
