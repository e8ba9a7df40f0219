"""Keeping one view's map of the ranks up to date."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

from actiscope.core.names import GRAD, OUTPUT
from actiscope.core.view import Screen
from actiscope.remote.source import RemoteSource
from actiscope.viewer.rank_map import RankMap
from actiscope.viewer.viewer import Viewer

_INTERVAL, _COST_FACTOR = 0.5, 20


class RankMaps:
    def __init__(self, viewer: Viewer, remote: RemoteSource, figure: str) -> None:
        self._viewer, self._remote, self._figure = viewer, remote, figure
        self._map: RankMap | None = None
        self._sent: tuple[object, object] = (None, None)
        self._due = -math.inf

    def click(self, band: int, column: int) -> None:
        if self._map is not None and (target := self._map.target(band, column)):
            tap, rank = target
            if rank in self._remote.ranks.watched:
                self._viewer.turn_to(rank)
            if rank == self._remote.link.rank:
                self._viewer.choose(tap=tap, kind=GRAD if self._figure == "grad_rms" else OUTPUT)

    def refresh(
        self, screen: Screen, send: Callable[[dict[str, Any], list[bytes]], None]
    ) -> float | None:
        ranks, rank, began = self._remote.ranks, self._remote.link.rank, perf_counter()
        if (state := ((ranks, rank), ranks.version)) == self._sent:
            return None
        if state[0] == self._sent[0] and began < self._due:
            return self._due - began
        table, self._sent = ranks.table(self._figure), state
        self._map = chart = RankMap(table, screen) if table and table.taps else None
        about: dict[str, Any] = {"rank": rank, "first": ranks.first_flawed()}
        if latest := max(ranks.latest.values(), key=lambda each: each.stepped, default=None):
            about["unit"] = f"{latest.phase} {'step' if latest.stepped else 'pass'}"
        send(
            {"type": "ranks", "map": chart and chart.content | about},
            chart.buffers if chart else [],
        )
        self._due = began + max(_INTERVAL, _COST_FACTOR * (perf_counter() - began))
        return None
