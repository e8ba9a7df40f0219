"""The messages between the viewer and its own renderer process."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actiscope.core.figures import Figures
from actiscope.core.form import Cut, Form
from actiscope.core.plan import Plan
from actiscope.core.sample import Place
from actiscope.core.sound import Sound
from actiscope.core.stats import Identity
from actiscope.core.view import GRID, Pane, Screen
from actiscope.core.words import Words

# "none" describes the picture without painting it; "snapshot" is a PNG with its text drawn in;
# "shared" leaves the pixels in shared memory, for the window. "hasty" is a coarser "fast".
Encoding = Literal["none", "hasty", "fast", "best", "snapshot", "shared"]


class Operand(NamedTuple):
    """Another tensor that goes into a picture. It holds the sample on show exactly."""

    shape: tuple[int, ...]
    cut: Cut
    values: Place


class PaneJob(NamedTuple):
    pane: Pane
    identity: Identity
    figures: Figures | None  # None: `values` is the whole tensor, for the renderer to measure
    form: Form
    cut: Cut
    values: Place
    sketch: Place | None
    sound: Sound | None = None  # given, it is drawn as spectrograms
    view: str = GRID
    plan: Plan | None = None  # None: the plain one
    arranged: bool = False  # whether `cut` and `values` are already of the plan's array
    words: tuple[Words | None, ...] = ()  # for each laid axis
    image: Operand | None = None
    reference: Operand | None = None  # to be subtracted
    trace: Sequence[tuple[int, float]] = ()
    notes: Sequence[str] = ()
    python: str = "x"
    counted: int | None = None
    real: NDArray[np.bool_] | None = None  # batch × tokens; False for padding
    lit: Place | None = None  # laid as `values` are; where it is zero, the picture is greyed
    stepped: bool = False  # whether an optimizer or set_step stands behind the step

    @property
    def places(self) -> list[Place]:
        others = (each.values for each in (self.image, self.reference) if each)
        return [self.values, *filter(None, [self.sketch, self.lit]), *others]


class Job(NamedTuple):
    panes: tuple[PaneJob | None, ...]
    screen: Screen
    encoding: Encoding
    max_bytes: int | None = None
    pointer: tuple[float, float] | None = None


class Unspelt(NamedTuple):
    """The renderer's question in the middle of a job. The answer is a word for each id."""

    ids: list[int]


Spell = Callable[[list[int]], list[str]]


class Image(NamedTuple):
    data: bytes
    mimetype: str
    squeezed: bool = False  # made smaller or coarser than usual to meet max_bytes


class Drawing(NamedTuple):
    image: Image | None
    description: bytes  # JSON: a PaneDescription (js/src/protocol.ts) or null for each pane


class Failure(NamedTuple):
    message: str


class Verdict(NamedTuple):
    """The outcome of the self-test."""

    backend: str | None  # the wgpu backend that passed
    reason: str


class Inventory(NamedTuple):
    adapters: list[list[str]]  # the name, backend and type of each
    libraries: dict[str, bool]  # whether each of those that a route needs can be loaded
