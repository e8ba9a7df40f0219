"""This module declares what the kernel sends to the widget, besides a `FrameUpdate`.

What comes back is in requests.py.
"""

from typing import Any

from msgspec import UNSET, UnsetType

from actiscope.core.messages import CompactStruct
from actiscope.run.taps import Branch
from actiscope.ui.overview_messages import (
    ChartDescription,
    RankMapDescription,
    Reading,
    TapRow,
    TimelineDescription,
)


class RollCall(CompactStruct, tag="roll call"):
    """A roll call asks every viewport to describe its screen, to learn which still exist."""

    index: int


class SavedOutputs(CompactStruct, tag="outputs"):
    """Saved outputs answer "reloaded": the widget's own output, and the static preview after it.

    Each is a MIME bundle. The preview is sent again whenever it changes.
    """

    widget: dict[str, Any]
    preview: dict[str, str]


class MessageToViewport(CompactStruct):
    """This base class is for a message to one viewport, which the other viewports ignore."""

    viewport: str


class Notice(MessageToViewport, tag="notice"):
    """A notice is a line of text for the user, such as why a request failed."""

    text: str


class AudioClip(MessageToViewport, tag="audio"):
    """An audio clip answers "play". Its buffer is float32, one channel after another."""

    rate: int
    channels: int


class SavedPicture(MessageToViewport, tag="file"):
    """A saved picture answers "save". Its buffer is a PNG."""


class GraphUpdate(MessageToViewport, tag="graph"):
    """A graph update has one buffer: the JSON of the GraphParts that have changed."""


class OverviewUpdate(MessageToViewport, tag="overview"):
    """An overview update answers "overview". Its last three parts are sent only if they changed."""

    rows: dict[str, TapRow]  # at the time cursor, as are `values` and `scalars`
    values: list[Reading] | None  # of the statistic, for each branch, if the list is sorted
    scalars: list[tuple[str, str]]  # each one's name and value
    signals: list[str]  # the transformer's signals that can be charted too
    tree: list[Branch] | None = None
    timeline: TimelineDescription | None = None
    chart: ChartDescription | UnsetType | None = UNSET  # None: no layer has the statistic


class RankMapUpdate(MessageToViewport, tag="ranks"):
    """A rank map update is a new map. The buffers are the levels' colours and the cells' bytes."""

    map: RankMapDescription | None


KernelMessage = (
    RollCall
    | SavedOutputs
    | Notice
    | AudioClip
    | SavedPicture
    | GraphUpdate
    | OverviewUpdate
    | RankMapUpdate
)
