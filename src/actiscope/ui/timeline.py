"""This module describes a run's timeline, and finds the pass that a position on it stands for."""

import bisect
from dataclasses import replace

import numpy as np

from actiscope.core.rows import Floats
from actiscope.core.view import Pane
from actiscope.run import charts
from actiscope.run.charts import TimeAxis
from actiscope.run.data import RunData
from actiscope.run.history import History
from actiscope.run.series import Series
from actiscope.ui.overview_messages import ScalarEnvelope, TimelineDescription, readings

_COLUMNS, _MOST_SCALARS = 200, 8
_DIGITS = 7  # a loss that hardly moves must still show its range


def axis_for(data: RunData, pane: Pane, is_log: bool) -> TimeAxis:
    """Return an axis over the whole run, or over a `capture()` block that is a small part of it."""
    saved, is_series = data.rewindable(pane)
    first, last = 0, data.history.last_pass
    if is_series and len(passes := {each.pass_index for each in saved}) > 1:
        if max(passes) - min(passes) < last / 4:
            first, last = min(passes), max(passes)
        last = max(last, *passes)
    return TimeAxis.over(last, _COLUMNS, is_log, first)


def pass_near(data: RunData, pane: Pane, wanted: int, picture: str | None) -> int | None:
    """Return the pass to rewind to, or None for the latest. `picture` is as in `Rewind`."""
    stops = data.timeline(pane)
    pictured = [each for each in stops.passes if each in stops.pictured]
    if picture == "before":
        for passes in (pictured, stops.passes):
            if earlier := passes[: bisect.bisect_left(passes, wanted)]:
                return earlier[-1]
    if picture is None and stops.passes and not stops.is_series:
        return wanted  # the timeline adds it to its stops, if it was measured
    latest = None if stops.is_series else data.find(replace(pane, rewound=None))
    # The latest picture is not among the saved ones, and the next pass will replace it.
    unsaved = [latest[0].pass_index] if latest and not isinstance(latest, str) else []
    found = min([*pictured, *unsaved] or stops.passes, key=lambda e: abs(e - wanted), default=None)
    return None if found in unsaved and found not in pictured else found


def passes_beside(data: RunData, pane: Pane, now: int | None) -> tuple[int | None, int | None]:
    """Return the passes of the pictures before and after pass `now`, which is None for the latest.

    For a tensor that has no pictures, they are passes at which it was measured.
    """
    stops = data.timeline(pane)
    passes = [each for each in stops.passes if each in stops.pictured] or stops.passes
    earlier = (each for each in passes if now is None or each < now)
    later = (each for each in passes if now is not None and each > now)
    return max(earlier, default=None), min(later, default=None)


@np.errstate(all="ignore")
def describe_timeline(data: RunData, pane: Pane, axis: TimeAxis) -> TimelineDescription:
    history, scalars = data.history, charted_scalars(data.history)
    taps = list(history.taps.get(pane.phase or "", {}).values())
    *times, end = _times(
        history,
        [*taps[:1], *taps[-1:], *scalars.values()],
        np.append(axis.starts() + 1e-6, axis.last),
    )
    saved = [each.pass_index for each in data.rewindable(pane)[0] if each.has_values]
    return TimelineDescription(
        first=axis.first,
        last=axis.last,
        is_log=axis.is_log,
        times=times,
        end=end,
        unit=history.unit,
        scalars=[_envelope(name, series, axis) for name, series in scalars.items()],
        pictures=np.unique(axis.column_of(np.array(saved, np.int64))).tolist(),
    )


def charted_scalars(history: History) -> dict[str, Series]:
    """Return the scalars to chart: the loss first, and further groups' learning rates last."""

    def rank(name: str) -> tuple[bool, bool, bool]:
        is_automatic = bool(scalars[name].key.parameter)
        return name != "loss", is_automatic and ", group " in name, is_automatic

    scalars = {name: each for name, each in list(history.scalars.items()) if each.data}
    return {name: scalars[name] for name in sorted(scalars, key=rank)[:_MOST_SCALARS]}


def scalars_at(
    history: History, cursor: int | None, time: int | None = None
) -> list[tuple[str, str]]:
    """Return the name and value of each charted scalar at a pass, or its latest with None.

    A value says which step it is from, unless it is the latest one and is from the step `time`.
    """
    found = []
    for name, series in charted_scalars(history).items():
        if len(rows := series.rows_until(cursor)):
            own = int(rows[history.time_column][-1])
            is_latest = cursor is None or own == series.rows_until(None)[history.time_column][-1]
            when = "" if is_latest and time in (None, own) else f" ({history.unit} {own:,})"
            found.append((name, f"{rows['value'][-1]:.4g}{when}"))
    return found


def _times(history: History, some: list[Series], passes: Floats) -> list[int]:
    """Return the step at each of `passes`, interpolated between those that `some` series know."""
    rows = [each.rows() for each in some if each.data]
    if not (rows and history.stepped):
        return list(map(int, passes))
    known = np.concatenate([each["pass_index"] for each in rows])
    steps, order = np.concatenate([each["step"] for each in rows]), np.argsort(known, kind="stable")
    return list(map(int, np.interp(passes, known[order], steps[order])))


def _envelope(name: str, series: Series, axis: TimeAxis) -> ScalarEnvelope:
    lows, highs, broken = charts.envelope_of(series, axis)
    columns = np.flatnonzero(broken).tolist()
    return ScalarEnvelope(name, readings(lows, _DIGITS), readings(highs, _DIGITS), columns)
