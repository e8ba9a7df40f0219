"""This module serves the controls that the browser draws itself, as they vary with the tensor."""

from collections.abc import Sequence
from typing import cast

from actiscope.core.findings import CHARTS, NOTE, ROUTINE_NOTES, headline, since
from actiscope.run.data import RunData
from actiscope.ui.frame_messages import (
    FindingLevel,
    ListedFinding,
    ListedFindings,
    PaneSettings,
    RunState,
)
from actiscope.ui.resolved_pane import ResolvedPane
from actiscope.ui.viewer import Viewer


def settings(viewer: Viewer, showing: Sequence[ResolvedPane]) -> PaneSettings:
    shown = showing[viewer.view.active]
    pane, chosen = shown.pane, viewer.view.panes[viewer.view.active]
    breaks, rewound = viewer.data.breaks, viewer.data.rewound_pass(pane)
    pattern_error = ("pattern", shown.input_error) if shown.input_error else None
    return PaneSettings(
        active=viewer.view.active,
        dims=" ".join(pane.dims),
        guessed=shown.guessed,
        pattern=chosen.pattern,
        input_error=viewer.input_error or pattern_error,
        locked=pane.limits is not None,
        gamma=pane.gamma,
        is_layer=viewer.view.is_layer,
        run=(cast(RunState, breaks.state), breaks.why) if viewer.data.has_passes else None,
        rewound=None if rewound is None else (rewound, viewer.data.timeline(pane).text(rewound)),
    )


def findings(data: RunData) -> ListedFindings:
    began = {
        (*each.key, each.seen.pass_index): each.since.pass_index
        for each in list(data.finding_log.diagnoses.values())
    }
    listed = [
        ListedFinding(
            kind=each.kind,
            level=cast(FindingLevel, each.level),
            tap=each.tap,
            title=headline(each.kind, each.tap),
            since=since(each),
            pass_index=each.pass_index,
            first_pass=(
                first := began.get((each.kind, each.tap, each.pass_index), each.pass_index)
            ),
            has_before=_was_measured_before(data, each.phase, first),
            message=each.message,
            advice=each.advice,
            ongoing=each.ongoing,
            is_effect=each.cause is not None,
            is_routine=each.level == NOTE and each.kind in ROUTINE_NOTES,
            chart=CHARTS.get(each.kind),
        )
        for each in data.finding_log.findings()
    ]
    muted = max(len(data.finding_log.diagnoses) - len(listed), 0)
    return ListedFindings(listed, muted)


def _was_measured_before(data: RunData, phase: str, pass_index: int) -> bool:
    taps = list(data.history.taps.get(phase, {}).values())
    return any(len(each.rows_until(pass_index - 1)) for each in taps[:1])
