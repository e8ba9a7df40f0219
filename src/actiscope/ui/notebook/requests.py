"""This module declares what the browser can send: the user's actions, and a viewport's requests.

A viewport is one copy of the widget in a browser. `make bundle` generates the TypeScript types.
"""

from typing import Any

import msgspec

from actiscope.core.actions import Action, Message, Play, Pointer


class DescribeViewport(Message, tag="screen", frozen=True):
    """A viewport says how large it is, in CSS pixels, and what it shows."""

    width: float
    height: float
    ratio: float
    background: list[int]
    visible: bool
    answers: int | None  # the roll call that this answers
    lists_taps: bool = False
    shows_graph: bool = False
    rank_statistic: str | None = None  # the statistic in the map of the ranks, while that is open
    most_bytes: int | None = None  # for a moving picture, where the front end needs a limit


class ConfirmFrame(Message, tag="seen", frozen=True):
    """A viewport has shown a frame, which took `delay` seconds longer than the quickest one did."""

    index: int
    delay: float


class ViewportGone(Message, tag="gone", frozen=True):
    """A viewport has left the page, or its page is closing."""

    is_page_closing: bool = False


class PageReloaded(Message, tag="reloaded", frozen=True):
    """A page that was loaded after the widget was displayed asks for the cell's outputs."""


class Poll(Message, tag="poll", frozen=True):
    """A viewport in Colab asks for the messages that are held for it."""


class SavePicture(Message, tag="save", frozen=True):
    """Send the picture as a PNG."""


class OpenWindow(Message, tag="pop out", frozen=True):
    """Open the desktop window, with the page's background colour."""

    background: list[int]


class AskForOverview(Message, tag="overview", frozen=True):
    """Send the timeline, the statistics of the taps in `rows`, and the heat map if it is open."""

    statistic: str
    log_time: bool
    rows: list[str]
    afresh: bool  # the viewport has none of it yet
    is_sorted: bool = False
    has_chart: bool = False
    opened: str | None = None  # a block of the heat map


class OverviewClick(Message, tag="cell", frozen=True):
    """A click in the overview. With no band, it is for the tap that is selected."""

    band: int | None
    column: int


class RankMapClick(Message, tag="rank cell", frozen=True):
    """A click in the map of the ranks."""

    band: int
    column: int


BrowserRequest = (
    Action
    | Pointer
    | Play
    | DescribeViewport
    | ConfirmFrame
    | ViewportGone
    | PageReloaded
    | Poll
    | SavePicture
    | OpenWindow
    | AskForOverview
    | OverviewClick
    | RankMapClick
)


def decode_request(message: dict[str, Any]) -> BrowserRequest:
    """Check a message from the browser. Raises msgspec.ValidationError, which names the field."""
    request: BrowserRequest = msgspec.convert(message, BrowserRequest)
    return request
