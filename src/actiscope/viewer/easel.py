"""A View of a source, and pictures of it."""

from collections.abc import Sequence
from typing import Any

from actiscope.core.source import Source
from actiscope.core.view import Screen, View
from actiscope.render.jobs import Drawing, Encoding, Image, Job
from actiscope.viewer.jobs import PaneJobs
from actiscope.viewer.panes import Panes
from actiscope.viewer.pointing import mark_in
from actiscope.viewer.renderer import Renderer
from actiscope.viewer.showing import Showing


class Easel:
    """Threads: it belongs to its viewer's."""

    def __init__(self, source: Source, panes: Panes, jobs: PaneJobs, renderer: Renderer) -> None:
        self.source, self.panes, self._jobs, self.renderer = source, panes, jobs, renderer

    @property
    def view(self) -> View:
        return self.panes.view

    def aside(self) -> "Easel":
        """One that begins as this is, and changes neither the screen nor what is captured."""
        return Easel(self.source, self.panes.twin(), self._jobs, self.renderer)

    def change(self, position: int, /, **changes: Any) -> None:
        self.panes.put(position, self.view.panes[position].changed(**changes), **changes)

    def choose(self, **changes: Any) -> None:
        self.change(self.view.active, **changes)

    def freeze(self, frozen: bool) -> None:
        self.panes.freeze(frozen)

    def showing(self) -> list[Showing]:
        return self.panes.showing()

    def draw(
        self,
        showing: Sequence[Showing],
        screen: Screen,
        encoding: Encoding,
        max_bytes: int | None = None,
        pointer: tuple[float, float] | None = None,
    ) -> Drawing:
        return self.renderer.draw(
            lambda: Job(self._jobs.make(showing), screen, encoding, max_bytes, pointer),
            self.source.vocabulary.spell,
        )

    def headings(self, showing: Sequence[Showing], screen: Screen) -> list[dict[str, Any]]:
        return [
            shown.heading()
            | {"box": (left, top, left + own.width, top + own.height), "mark": mark_in(shown, own)}
            for shown, (left, top, own) in zip(showing, screen.split(len(showing)), strict=True)
        ]

    def snapshot(self, screen: Screen) -> bytes:
        """A PNG, with its text drawn in."""
        return self.snapshot_of(self.showing(), screen).data

    def snapshot_of(
        self, showing: Sequence[Showing], screen: Screen, max_bytes: int | None = None
    ) -> Image:
        if not any(each.sample for each in showing):
            raise LookupError(f"There is no picture. {showing[self.view.active].message}")
        image = self.draw(showing, screen, "snapshot", max_bytes).image
        assert image is not None
        return image
