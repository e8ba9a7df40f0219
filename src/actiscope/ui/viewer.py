"""This module has `Viewer`, which keeps the `View` of any source up to date in its hosts."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from actiscope.core.source import GraphProvider, Scene
from actiscope.core.threads import Worker, soonest
from actiscope.core.view import Pane, Screen, View
from actiscope.io.discovery import RunHandle
from actiscope.io.remote_source import RemoteSource
from actiscope.render.jobs import Drawing, Encoding
from actiscope.render.renderer import Renderer, RenderError
from actiscope.run.breaks import PAUSE, Halt
from actiscope.run.data import Source
from actiscope.run.rings import Rings
from actiscope.ui.pane_jobs import PaneJobs
from actiscope.ui.panes import Panes
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.view_renderer import ViewRenderer

# Seconds past a sound's end after which the picture unfreezes, if the player has not reported.
_PLAYER_TIMEOUT = 30.0
# Each refresh takes the GIL from training, so changes that come faster than this are polled for.
_WATCHED_INTERVAL, _UNWATCHED_INTERVAL = 1 / 50, 0.5
_SHOWN_INTERVAL = 2.0  # seconds between checks of whether any host still shows it


class Host(Protocol):
    """A host is a place where a viewer's picture appears: a notebook widget or a window."""

    @property
    def watching(self) -> bool:
        """Whether anyone can see this host's picture now."""

    @property
    def is_shown(self) -> bool:
        """Whether it may be on a screen or a page, even if out of sight."""

    def refresh(self, showing: Sequence[ResolvedPane]) -> float | None:
        """Bring the picture up to date. Returns the seconds after which to be called again."""


class Viewer(ViewRenderer):
    """Holds the view on screen, and refreshes its hosts when the view or the source changes.

    Everything here runs on the `worker` thread. Other threads use `worker.post` and `worker.call`.
    """

    def __init__(
        self,
        source: Source,
        rings: Rings,
        route: str,
        graph_provider: GraphProvider | None = None,
        remote: RemoteSource | None = None,
        idle_limit: float = math.inf,
    ) -> None:
        """`remote` is given for a run in another process, whose rank can be chosen.

        The renderer process ends after `idle_limit` seconds without use.
        """
        self._changes = jobs = source.data.viewer_jobs
        renderer = Renderer(rings, route, source.status().placement, jobs.wake, idle_limit)
        super().__init__(source, Panes(source), PaneJobs(source, rings), renderer)
        self.rings, self.graph_provider = rings, graph_provider
        self.remote = remote
        self._scene: Scene | None = None
        self.hosts: list[Host] = []
        self.problem: str | None = None
        self.input_error: tuple[str, str] | None = None  # a field, and why what was typed is wrong
        self._unfreeze_at: float | None = None  # if it was frozen only for a sound
        self._is_watched = False
        self._changed_at = -math.inf
        self._when_not_shown: Callable[[], None] | None = None
        self.worker: Worker = Worker(jobs, self._refresh, self._failed)
        self.finding_shown = -1
        self._halt: Halt | None = None  # the last halt that the view has moved to
        self._screen = Screen()  # the latest that was drawn on
        self.worker.start()

    def close(self) -> None:
        """Stop the worker and the renderer, and release the snapshots. Any thread may call it."""
        self.worker.stop()
        self.renderer.close()
        self.panes.close()
        self._jobs.clear()
        self.hosts, self.graph_provider, self._when_not_shown = [], None, None
        self.data.breaks.hosts.clear()

    def when_not_shown(self, work: Callable[[], None]) -> None:
        """Have `work` called once no host shows the viewer. It takes no lock, on any thread."""
        self._when_not_shown = work
        self.worker.wake()

    @property
    def own_bytes(self) -> int:
        """The CPU memory that the viewer uses, besides what the source keeps."""
        return self.panes.references.nbytes + self.rings.host.nbytes

    @property
    def notice(self) -> str | None:
        """A message on what has gone wrong or, failing that, on what cannot be seen."""
        status = self.source.status()
        return status.problem or self.problem or status.hidden

    def change(self, position: int, /, **changes: Any) -> None:
        self.input_error = None
        super().change(position, **changes)
        # At once, so that the very next pass is cropped for the new choice.
        self.send_selection()

    def command(self, name: str) -> None:
        """Pause, resume or step the training. `name` is one of run/breaks.py's `COMMANDS`.

        Any thread may call this, and it does not wait for the viewer's.
        """
        if name != PAUSE:
            self.worker.run(lambda: self.choose(rewound=None))
        self.data.breaks.apply_request(name)

    def switch_to(self, rank: int, run: RunHandle | None = None) -> None:
        """Switch to another rank or remote run. No picture of the previous one stays."""
        if (remote := self.remote) is None:
            return
        client, is_other = remote.client, run not in (None, remote.client.run)
        is_there = not client.is_over or rank in remote.ranks_to_show
        if is_other or (rank != client.rank and is_there):
            self.freeze(False)
            self.panes.close()
            remote.switch_to(run or client.run, rank)
            if is_other:
                self.panes.restore(View())
            self.choose(rewound=None, marked=())

    def send_selection(self) -> None:
        """Tell the source what is selected, without waiting for the next refresh."""
        self._select(self.showing())

    def type_in(self, field: str, text: str) -> None:
        """Apply typed axis names or a pattern. If they are wrong, only set `input_error`."""
        try:
            value = self.panes.understood(self.view.panes[self.view.active], field, text)
        except ValueError as error:
            self.input_error = field, str(error)
        else:
            self.choose(**{field: value}, roles=(), at=())

    def freeze(self, frozen: bool) -> None:
        super().freeze(frozen)
        self._unfreeze_at = None

    def play(self) -> tuple[NDArray[np.float32], int] | None:
        """Return the sound on screen and its rate, and freeze the view until `stop_playing`."""
        by_user = self.view.frozen and self._unfreeze_at is None
        self.freeze(True)
        shown = self.showing()[self.view.active]
        if (audio := shown.audio()) is None or shown.sound is None:
            self.freeze(by_user)
            return None
        if not by_user:
            self._unfreeze_at = perf_counter() + audio.shape[1] / shown.sound.rate + _PLAYER_TIMEOUT
        return audio, shown.sound.rate

    def stop_playing(self) -> None:
        if self._unfreeze_at is not None:
            self.freeze(False)

    def showing(self) -> list[ResolvedPane]:
        scene = self.graph_provider.scene if self.graph_provider else None
        if scene and scene is not self._scene:
            self._scene = scene
            self.panes.show_scene(scene)
        return super().showing()

    def draw(
        self,
        showing: Sequence[ResolvedPane],
        screen: Screen,
        encoding: Encoding,
        max_bytes: int | None = None,
        pointer: tuple[float, float] | None = None,
    ) -> Drawing:
        self.panes.drawn, self._screen = showing, screen
        return super().draw(showing, screen, encoding, max_bytes, pointer)

    def signature(self, showing: Sequence[ResolvedPane]) -> tuple[object, ...]:
        """Return a value that changes whenever the picture on a given screen would."""
        return [each.signature for each in showing], self.renderer.is_backing_off

    def try_drawing(
        self,
        showing: Sequence[ResolvedPane],
        screen: Screen,
        encoding: Encoding,
        max_bytes: int | None,
        pointer: tuple[float, float] | None,
    ) -> tuple[Drawing, Sequence[ResolvedPane]]:
        """Draw, and return the panes too. If the renderer fails, they carry its error."""
        if any(each.snapshot for each in showing):
            try:
                return self.draw(showing, screen, encoding, max_bytes, pointer), showing
            except RenderError as error:
                showing = [each._replace(snapshot=None, message=str(error)) for each in showing]
        return Drawing(None, b"[]"), showing

    def _select(self, showing: Sequence[ResolvedPane]) -> None:
        self._is_watched = any(host.watching for host in self.hosts)
        live = self._is_watched and not self.view.frozen
        beside = [pane for each in showing for pane in each.companions]
        self.source.select([*(each.pane for each in showing), *beside], live=live)

    def _choose_polling(self) -> None:
        """Decide whether to poll the source or be woken by it.

        It runs before the source is read, so that a later change is either polled for or wakes the
        worker.
        """
        changes = self._changes
        now, has_changed, changes.has_changed = perf_counter(), changes.has_changed, False
        is_recent = now < self._changed_at + 1.5 * self._interval
        changes.is_polled = has_changed and is_recent
        if has_changed:
            self._changed_at = now

    @property
    def _interval(self) -> float:
        return _WATCHED_INTERVAL if self._is_watched else _UNWATCHED_INTERVAL

    def _refresh(self) -> float | None:
        if (work := self._when_not_shown) and not any(host.is_shown for host in self.hosts):
            self._when_not_shown = None
            work()
        self._choose_polling()
        again = self.renderer.reconsider(self.source.status().placement)
        if self._unfreeze_at is not None and perf_counter() > self._unfreeze_at:
            self.stop_playing()
        self._follow_halt()
        showing = self.showing()
        pictures = [(each.pane, each.snapshot) for each in showing if each.snapshot]
        # Before the hosts refresh, or each frame would need a second message for the timeline.
        if was_watched := self._is_watched:
            self.source.remember(pictures)
        delays = [host.refresh(showing) for host in self.hosts]
        self._select(showing)
        if self._is_watched and not was_watched:
            self.source.remember(pictures)
        return soonest(
            [
                again,
                self.renderer.end_if_idle(),
                *delays,
                self._interval if self._changes.is_polled else None,
                _SHOWN_INTERVAL if self._when_not_shown else None,
            ]
        )

    def _follow_halt(self) -> None:
        """Move the view to the rank, tap and element at which training has paused."""
        if self.remote and self.hosts and (rank := self.remote.newly_stopped_rank()) is not None:
            self.switch_to(rank)
        halt = self.data.breaks.halt
        if halt is not self._halt:
            self._halt = halt
            if halt is not None and halt.tap is not None:
                self.go_to(Pane(halt.tap, halt.kind, halt.phase), None)
                if halt.element is not None:
                    self.zoom_to(halt.element, self._screen)

    def _failed(self, error: Exception) -> None:
        self._changes.is_polled = False  # a refresh that fails sets no time for the next
        problem = f"Training goes on, but the viewer failed: {type(error).__name__}: {error}"
        if problem != self.problem:
            self.problem = problem
            self.worker.wake()
