"""This module keeps one viewport's charts of the whole model up to date.

`OverviewSender` sends the layer list, the timeline and the heat map, and `RankMapSender` the map of
a job's ranks. Both run on the viewer's thread, and all times are in seconds.
"""

import math
from collections.abc import Callable
from time import perf_counter, thread_time

import msgspec

from actiscope.core.names import GRAD, OUTPUT, TRAIN
from actiscope.core.signals import SIGNALS
from actiscope.core.view import Pane, Screen
from actiscope.io.remote_source import RemoteSource
from actiscope.run.charts import CHARTED, TimeAxis
from actiscope.ui.frame_messages import FrameUpdate
from actiscope.ui.layer_list import LayerList
from actiscope.ui.notebook import messages
from actiscope.ui.notebook.requests import AskForOverview
from actiscope.ui.overview import OverviewChart, OverviewRequest, RankMap
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.timeline import axis_for, describe_timeline, pass_near, scalars_at
from actiscope.ui.viewer import Viewer

Send = Callable[[FrameUpdate | messages.KernelMessage, list[bytes]], None]

# Building a chart holds the GIL, so the next waits this long, or this multiple of its CPU time.
_INTERVAL, _OVERVIEW_COST_FACTOR, _RANK_MAP_COST_FACTOR = 0.5, 100, 20
_MOST_LISTED = 100
_PICTURE_FIRST = 0.15  # after a new choice, so that the page draws its picture before any chart
_STILL_RUNNING = 2.0  # for this long after the history last grew


class OverviewSender:
    """Answers one viewport's requests for the overview. Each answer needs a new request."""

    def __init__(self, viewer: Viewer, viewport: str) -> None:
        self._viewer, self._viewport = viewer, viewport
        self._request: AskForOverview | None = None
        self._chart: OverviewChart | None = None
        self._layers: LayerList | None = None
        self._axis = TimeAxis.over(0, 1, is_log=False)
        self._sent: dict[str, object] = {}  # what each part was last made from
        self._version: object = None  # of the history that the parts are made from
        self._due = self._picture_first_until = -math.inf
        self._grown = (viewer.data.history.last_pass, -math.inf)  # to which pass, and when

    def ask(self, request: AskForOverview) -> None:
        self._request = request if request.statistic in (*CHARTED, *SIGNALS) else None
        if request.afresh:
            self._sent = {}

    def click(self, band: int | None, column: int) -> None:
        if (chart := self._chart) is not None and (target := chart.target(band, column)):
            tap, kind, pass_index = target
            pane = Pane(tap, kind, chart.asked.phase)
            nearest = pass_near(self._viewer.data, pane, pass_index, "nearest")
            nearest = pass_index if nearest is None else nearest
            is_near = abs(chart.column_of(nearest) - chart.column_of(pass_index)) <= 1
            self._viewer.go_to(pane, nearest if is_near else pass_index)

    def refresh(self, shown: ResolvedPane, screen: Screen, send: Send) -> float | None:
        """Answer the request once there is something new. Returns when to be called again."""
        if (request := self._request) is None:
            return None
        data, pane, phase = self._viewer.data, shown.pane, shown.pane.phase or TRAIN
        began, worked, cursor = perf_counter(), thread_time(), self._cursor(shown)
        if self._changed("subject", pane.subject[:3]) and len(self._sent) > 1:
            self._picture_first_until = began + _PICTURE_FIRST
        if began < self._picture_first_until:
            return self._picture_first_until - began
        version = (data.history.version, data.finding_log.version)
        is_due = began >= self._due or data.breaks.halt is not None or "tree" not in self._sent
        if is_renewed := version != self._version and is_due:
            self._version = version

        timeline = None
        if self._changed("timeline", self._version, request.log_time, pane.subject[:3]):
            self._axis = axis_for(data, pane, request.log_time)
            timeline = describe_timeline(data, pane, self._axis)
        basis = (self._version, self._axis, phase, request.statistic)
        if self._changed("layers", basis) or self._layers is None:
            self._layers = LayerList(data.history, phase, request.statistic, self._axis)
        theme = Screen(background=screen.background)
        asked = OverviewRequest(
            request.statistic, phase, self._axis, theme, pane.tap, request.opened
        )
        chart = None
        if self._changed("chart", basis, request.has_chart and asked) and request.has_chart:
            chart = self._chart = OverviewChart(data, asked)
        is_new_tree = self._changed("tree", tree := data.tree())
        has_rows = self._changed("rows", basis, request.rows, request.is_sorted, cursor)
        if not (timeline or chart or is_new_tree or has_rows):
            return _INTERVAL  # the viewer is not notified when the history grows

        self._request, layers, time = None, self._layers, None
        if cursor is not None and (snapshot := shown.snapshot) is not None:
            time = snapshot.step if data.history.stepped else snapshot.pass_index
        update = messages.OverviewUpdate(
            self._viewport,
            rows=layers.rows(request.rows[:_MOST_LISTED], cursor),
            values=layers.values([e.name for e in tree], cursor) if request.is_sorted else None,
            scalars=scalars_at(data.history, cursor, time),
            signals=layers.signals,
            tree=list(tree) if is_new_tree else None,
            timeline=timeline,
            chart=chart.description if chart else msgspec.UNSET,
        )
        send(update, chart.buffers if chart else [])
        if is_renewed:
            self._due = began + max(_INTERVAL, _OVERVIEW_COST_FACTOR * (thread_time() - worked))
        return None

    def _changed(self, part: str, *made_from: object) -> bool:
        """Note what a part is now to be made from, and return whether that is new."""
        is_new, self._sent[part] = self._sent.get(part) != made_from, made_from
        return is_new

    def _cursor(self, shown: ResolvedPane) -> int | None:
        """Return the pass that the picture is of, or None if that is the latest or soon will be."""
        data, now = self._viewer.data, perf_counter()
        if data.history.last_pass != self._grown[0]:
            self._grown = data.history.last_pass, now
        if shown.snapshot is None:
            return data.rewound_pass(shown.pane)
        is_held = shown.pane.rewound is not None or self._viewer.view.frozen or data.breaks.halt
        is_running = now < self._grown[1] + _STILL_RUNNING
        return shown.snapshot.pass_index if is_held or not is_running else None


class RankMapSender:
    """Keeps one viewport's map of layers by ranks up to date."""

    def __init__(self, viewer: Viewer, viewport: str, remote: RemoteSource, statistic: str) -> None:
        self._viewer, self._viewport = viewer, viewport
        self._remote, self._statistic = remote, statistic
        self._map: RankMap | None = None
        self._sent: tuple[object, object] = (None, None)
        self._due = -math.inf

    def click(self, band: int, column: int) -> None:
        if self._map is not None and (target := self._map.target(band, column)):
            tap, rank = target
            if rank in self._remote.ranks.watched:
                self._viewer.switch_to(rank)
            if rank == self._remote.client.rank:
                self._viewer.choose(tap=tap, kind=GRAD if self._statistic == "grad_rms" else OUTPUT)

    def refresh(self, screen: Screen, send: Send) -> float | None:
        ranks, rank, began = self._remote.ranks, self._remote.client.rank, perf_counter()
        if (state := ((ranks, rank), ranks.version)) == self._sent:
            return None
        if state[0] == self._sent[0] and began < self._due:
            return self._due - began
        table, self._sent = ranks.table(self._statistic), state
        latest = max(ranks.latest.values(), key=lambda each: each.stepped, default=None)
        unit = f"{latest.phase} {'step' if latest.stepped else 'pass'}" if latest else ""
        self._map = chart = (
            RankMap(table, screen, unit, rank, ranks.first_nonfinite())
            if table and table.taps
            else None
        )
        update = messages.RankMapUpdate(self._viewport, chart.description if chart else None)
        send(update, chart.buffers if chart else [])
        self._due = began + max(_INTERVAL, _RANK_MAP_COST_FACTOR * (perf_counter() - began))
        return None
