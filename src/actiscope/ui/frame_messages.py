"""This module declares what the viewer sends with each frame: headings, settings and findings.

What the renderer adds is in render/pane_messages.py. Positions are in device pixels.
"""

from typing import Literal

from msgspec import field

from actiscope.core.messages import CompactStruct
from actiscope.render.pane_messages import Box

FindingLevel = Literal["warning", "note"]
RunState = Literal["running", "pausing", "paused", "recorded", "ended"]
WaveformView = Literal["spectrogram", "values", "too large"]


class PassLabel(CompactStruct):
    """A pass label says which pass a picture is from, and how many seconds ago that was."""

    phase: str
    step: int | None  # None if the run has no optimizer and no set_step
    pass_index: int = field(name="pass")
    age: float


class PaneHeading(CompactStruct):
    """A pane heading says what a pane shows, and where it is in the frame."""

    tap: str | None
    kind: str
    title: str  # what the kind is called on screen
    waveform: WaveformView | None  # how a tensor that can be a waveform is shown
    message: str | None  # why there is no picture
    when: PassLabel | None
    box: Box
    mark: Box | None  # around the element that a finding is about, from the corner of `box`


class ListedFinding(CompactStruct):
    """A listed finding is one row of the widget's findings. `pass` is where it can be seen."""

    kind: str
    level: FindingLevel
    tap: str
    title: str
    since: str
    pass_index: int = field(name="pass")
    first_pass: int
    has_before: bool  # whether any pass of its phase was measured before `first_pass`
    message: str
    advice: str
    ongoing: bool
    is_effect: bool = False  # it follows from the finding above it
    is_routine: bool = False  # a note that most trained models get, which leaves the badge unlit
    chart: str | None = None  # if the overview shows it best: the statistic, or "" for any


class ListedFindings(CompactStruct):
    """The listed findings are those of a run that are not muted, with a count of the rest."""

    list: list[ListedFinding]
    muted: int


class Menu(CompactStruct):
    """A menu is the options of one dropdown, each as a key and a label, and the chosen key."""

    options: list[tuple[str, str]]
    chosen: str
    numbers: int = 0  # how many more options follow, whose keys and labels count from 0
    title: str | None = None  # in place of the dropdown's usual title


class PaneSettings(CompactStruct):
    """The pane settings are the state of the active pane's controls, other than its menus."""

    active: int
    dims: str
    guessed: bool
    pattern: str
    input_error: tuple[str, str] | None  # a field, and why what was typed in it is wrong
    locked: bool
    gamma: float
    is_layer: bool
    run: tuple[RunState, str] | None  # with the reason; None for a tensor that is not of a run
    rewound: tuple[int, str] | None  # the earlier pass that is shown, and its label


class MemoryInUse(CompactStruct):
    """The memory in use is the bytes on the host, in the GPU ring, and in the renderer's GPU."""

    host: int
    ring: int
    process: int | None  # an estimate, if there is one


class FrameUpdate(PaneSettings):
    """A frame update is a new picture, or in a "caption" only new text for the last one.

    Its buffers are the image, if any, and then the JSON of a PaneDescription or null for each pane.
    """

    type: Literal["framebufferdata", "caption"]
    viewport: str  # "*" is for every viewport
    index: int
    timestamp: float
    mimetype: str | None
    size: tuple[int, int]
    panes: list[PaneHeading]
    frozen: bool
    squeezed: bool
    cost: float | None
    coverage: str | None  # what was measured: clauses joined by "; ", the first able to stand alone
    route: tuple[str, str]  # its name, and why it was chosen
    bytes: MemoryInUse
    problem: str | None
    menus: dict[str, Menu] | None = None  # those that apply, sent when they change
    findings: ListedFindings | None = None  # sent when they change
