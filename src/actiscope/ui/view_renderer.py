"""This module has `ViewRenderer`, which changes a `View` and turns it into pictures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from actiscope.core.findings import CHARTS, NONFINITE, Finding
from actiscope.core.form import SLIDER
from actiscope.core.layout import Layout, lay_out
from actiscope.core.view import GRID, KEPT, Pane, Screen, View
from actiscope.render.jobs import Drawing, EncodedImage, Encoding, RenderJob
from actiscope.render.pane_messages import Box
from actiscope.render.renderer import Renderer
from actiscope.run.data import Source
from actiscope.ui.frame_messages import PaneHeading
from actiscope.ui.pane_jobs import PaneJobs
from actiscope.ui.panes import Panes
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.timeline import pass_near

_ELEMENT_ZOOM = 0.3  # of the maximum zoom: about thirty pixels to a cell

Index = tuple[int, ...]


class ViewRenderer:
    """Changes a `View` of a source and draws it. Use it only on its viewer's thread."""

    def __init__(self, source: Source, panes: Panes, jobs: PaneJobs, renderer: Renderer) -> None:
        self.source, self.panes, self._jobs, self.renderer = source, panes, jobs, renderer
        self.data = source.data

    @property
    def view(self) -> View:
        return self.panes.view

    def detached(self) -> "ViewRenderer":
        """Return a copy whose changes affect neither the screen nor what is captured."""
        return ViewRenderer(self.source, self.panes.clone(), self._jobs, self.renderer)

    def change(self, position: int, /, **changes: Any) -> None:
        pane = self.view.panes[position]
        if changes.get("minus") == KEPT and pane.minus != KEPT:
            # What is on screen is to be subtracted, whatever another pane has kept.
            self.panes.references.forget(self.data.resolve(pane))
        self.panes.put(position, pane.changed(**changes), **changes)

    def choose(self, **changes: Any) -> None:
        self.change(self.view.active, **changes)

    def freeze(self, frozen: bool) -> None:
        self.panes.freeze(frozen)

    def showing(self) -> list[ResolvedPane]:
        return self.panes.showing()

    def go_to(self, to: Pane, pass_index: int | None) -> None:
        """Select the tap, kind and phase of `to`, at that pass or, with None, the latest."""
        self.freeze(False)
        view, resolve = self.view, self.data.resolve
        # A pane that has this tensor already is used, so that a comparison survives.
        for position in (view.active, *range(len(view.panes))):
            pane = resolve(view.panes[position])
            if pane.kind == to.kind and (view.is_layer or pane.tap == to.tap):
                self.panes.activate(position)
                break
        shown = resolve(view.panes[self.view.active])
        if shown.phase != to.phase:
            self.choose(phase=to.phase)
        self.choose(tap=to.tap, kind=to.kind, turn=None, rewound=pass_index, marked=())

    def show_finding(self, finding: Finding, screen: Screen) -> None:
        """Select a finding's tensor, and zoom to its element if it has one.

        It shows the finding's own pass. An ongoing finding shows the latest pass instead, unless
        it names an element and its own pass has a picture. A finding about the course of training
        is in no single pass, so it shows the nearest picture if its own pass has none.
        """
        pane = Pane(finding.tap, finding.tensor, finding.phase)
        is_kept = finding.pass_index in self.data.timeline(pane).pictured
        is_past = is_kept and (finding.index is not None or not finding.ongoing)
        pass_index = finding.pass_index if is_past or not finding.ongoing else None
        if pass_index is not None and not is_kept and finding.kind in CHARTS:
            at_finding = replace(pane, rewound=pass_index)
            pass_index = pass_near(self.data, at_finding, pass_index, "nearest")
        self.go_to(pane, pass_index)
        snapshot = self.showing()[self.view.active].snapshot
        if finding.kind != NONFINITE and snapshot and (snapshot.stats.nan or snapshot.stats.inf):
            self.choose(rewound=finding.pass_index)  # later NaN or Inf would hide the finding
        if finding.index is not None:
            self.zoom_to(finding.index, screen, mark=is_kept)

    def zoom_to(self, index: Index, screen: Screen, *, mark: bool = True) -> None:
        """Show the grid view, zoomed in on the element at `index`."""
        self.choose(view=GRID, pattern="", roles=(), order="index")
        shown = self.showing()[self.view.active]
        plan, form = shown.plan, shown.form  # not plan.form, which leaves no room for labels
        if plan is None or form is None or len(index) != len(plan.lengths):
            return
        sliders = [(plan.names[axis], index[axis]) for axis in plan.having(SLIDER)]
        tiles = tuple(index[axis] for axis in plan.tile_axes)
        sample = 0 if plan.sample_axis is None else index[plan.sample_axis]
        self.choose(at=tuple(sliders), sample=sample)
        self.choose(
            channel=tiles[0] if tiles else None, within=tiles[1:], marked=index if mark else ()
        )
        own = screen.split(len(self.view.panes))[self.view.active].screen
        pane = self.view.panes[self.view.active].fitted()
        if (zoom := _ELEMENT_ZOOM * lay_out(form, pane, own).most_zoom) > 1:
            layout = lay_out(form, replace(pane, zoom=zoom), own)
            x, y = _centre(layout, plan.column_axis, plan.row_axis, index)
            centre = (
                (x - layout.x.origin) / layout.x.extent,
                (y - layout.y.origin) / layout.y.extent,
            )
            region = lay_out(form, replace(pane, zoom=zoom, centre=centre), own).region()
            self.choose(zoom=zoom, centre=centre, region=region)

    def draw(
        self,
        showing: Sequence[ResolvedPane],
        screen: Screen,
        encoding: Encoding,
        max_bytes: int | None = None,
        pointer: tuple[float, float] | None = None,
    ) -> Drawing:
        return self.renderer.draw(
            lambda: RenderJob(self._jobs.make(showing), screen, encoding, max_bytes, pointer),
            self.data.vocabulary.decode_token,
        )

    def headings(self, showing: Sequence[ResolvedPane], screen: Screen) -> list[PaneHeading]:
        has_steps = self.data.history.stepped
        return [
            shown.heading(
                (left, top, left + own.width, top + own.height), _marked_box(shown, own), has_steps
            )
            for shown, (left, top, own) in zip(showing, screen.split(len(showing)), strict=True)
        ]

    def png(self, screen: Screen) -> bytes:
        """Return the view as a PNG, with its text drawn in."""
        return self.screenshot_of(self.showing(), screen).data

    def screenshot_of(
        self, showing: Sequence[ResolvedPane], screen: Screen, max_bytes: int | None = None
    ) -> EncodedImage:
        if not any(each.snapshot for each in showing):
            raise LookupError(f"There is no picture. {showing[self.view.active].message}")
        image = self.draw(showing, screen, "annotated", max_bytes).image
        assert image is not None
        return image


def _marked_box(shown: ResolvedPane, screen: Screen) -> Box | None:
    """Return the box around the pane's marked element, if it is visible."""
    pane, plan, index = shown.pane, shown.plan, shown.pane.marked
    if not (index and plan and shown.snapshot) or shown.view != GRID or plan.pattern:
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
