"""This module defines the messages between the viewer and its renderer process.

The viewer sends a `RendererRequest`, and receives a `RendererReply`: a Failure, or what the
request's docstring names, or else None. Tensor values stay in the ring, and messages only refer to
them. `known_values` makes the data for the self-tests.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from actiscope.core.form import Cut, Form
from actiscope.core.plan import Plan
from actiscope.core.snapshot import RingSlotRef
from actiscope.core.sound import Sound
from actiscope.core.source import Words
from actiscope.core.stats import TensorInfo, TensorStats
from actiscope.core.view import GRID, Pane, Screen
from actiscope.run.gpu_ring import GpuRingHandle
from actiscope.run.shared_memory import SharedMemory

# "none" describes the picture without painting it; "annotated" is a PNG with its text drawn in;
# "coarse" is "fast" at lower quality. Shared memory is given the raw RGBA pixels, for the window.
Encoding = Literal["none", "coarse", "fast", "best", "annotated"] | SharedMemory


class Operand(NamedTuple):
    """An operand is a tensor that goes into a picture, such as an input image or a reference.

    It holds the displayed sample at full resolution.
    """

    shape: tuple[int, ...]
    cut: Cut
    values: RingSlotRef


class PaneJob(NamedTuple):
    """A pane job is everything the renderer needs to draw one pane."""

    pane: Pane
    info: TensorInfo
    statistics: TensorStats | None  # None: `values` is the whole tensor, and is yet to be measured
    form: Form
    cut: Cut
    values: RingSlotRef
    subsample: RingSlotRef | None
    sound: Sound | None = None  # if given, the tensor is drawn as spectrograms
    view: str = GRID
    plan: Plan | None = None  # None: the plain plan
    arranged: bool = False  # whether the plan has already been applied to `cut` and `values`
    words: tuple[Words | None, ...] = ()  # the labels or token ids along each axis of the plan
    image: Operand | None = None
    reference: Operand | None = None  # to be subtracted
    trace: Sequence[tuple[int, float]] = ()  # a scalar's history, as (step, value)
    notes: Sequence[str] = ()
    python: str = "x"  # an expression for the tensor
    counted: int | None = None  # how many values the statistics cover, if not all
    token_mask: NDArray[np.bool_] | None = None  # batch × tokens; False for padding
    highlight: RingSlotRef | None = None  # a mask shaped like `values`; its zeros are drawn grey
    stepped: bool = False  # whether the step number comes from an optimizer or set_step

    @property
    def places(self) -> list[RingSlotRef]:
        """Every reference into a ring that this job may read."""
        others = (each.values for each in (self.image, self.reference) if each)
        return [self.values, *filter(None, [self.subsample, self.highlight]), *others]


class RenderJob(NamedTuple):
    """A render job requests one frame. It has a job for each pane, or None for an empty pane."""

    panes: tuple[PaneJob | None, ...]
    screen: Screen
    encoding: Encoding
    max_bytes: int | None = None
    pointer: tuple[float, float] | None = None


class StartRenderer(Struct):
    """This request opens the rings and the painter. It must come before the first job."""

    host: SharedMemory
    backend: str | None  # wgpu's; None paints with NumPy
    gpus: tuple[bytes, ...]  # the UUIDs of those to prefer
    ring: GpuRingHandle | None  # only on the interop route


class CheckPattern(Struct):
    """This request checks that a slot of the GPU ring is read as `known_values(seed)`."""

    place: RingSlotRef
    seed: int


class ReleaseGpu(Struct):
    """This request closes the renderer's side of the GPU ring, before its process is killed."""


class RunSelfTest(Struct):
    """This request tests a wgpu backend. The reply is a SelfTestResult."""

    backend: str
    gpus: tuple[bytes, ...]
    any_adapter: bool  # whether a software adapter, or one on another GPU, will do


class FindDrawingGpu(Struct):
    """This request asks which GPU OpenGL draws on, preferring `gpus`. The reply is its UUID."""

    gpus: tuple[bytes, ...]


class ListAdapters(Struct):
    """This request asks what graphics the machine has. The reply is an Inventory."""


class WordsRequest(NamedTuple):
    """The renderer sends this request during a job to have token ids decoded, one word for each."""

    ids: list[int]


class DecodedWords(NamedTuple):
    """The viewer answers a WordsRequest with these words, and the job then goes on."""

    words: list[str]


DecodeTokens = Callable[[list[int]], list[str]]


class EncodedImage(NamedTuple):
    """An encoded image is a frame as PNG or JPEG bytes."""

    data: bytes
    mimetype: str
    squeezed: bool = False  # made smaller or coarser than usual to meet max_bytes


class Drawing(NamedTuple):
    """A drawing is the reply to a RenderJob: the image, if any, and a description of each pane."""

    image: EncodedImage | None
    description: bytes  # JSON: a PaneDescription or null for each pane


class Failure(NamedTuple):
    """A failure is the renderer's reply when it could not do what a message requested."""

    message: str


class SelfTestResult(NamedTuple):
    """A self-test result says which wgpu backend drew the test pictures correctly, if any did."""

    backend: str | None  # the wgpu backend that passed
    reason: str  # the adapter's name, or why the test failed


class Inventory(NamedTuple):
    """An inventory lists the machine's graphics adapters and libraries, for `actiscope doctor`."""

    adapters: list[list[str]]  # the name, backend and type of each
    libraries: dict[str, bool]  # whether each library that a route needs can be loaded


RendererRequest = (
    RenderJob
    | DecodedWords
    | StartRenderer
    | CheckPattern
    | ReleaseGpu
    | RunSelfTest
    | FindDrawingGpu
    | ListAdapters
)
RendererReply = Drawing | WordsRequest | SelfTestResult | Inventory | bytes | Failure | None


def known_values(seed: int, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Returns test values that two processes can each make from a seed, with NaN and both Infs."""
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape, np.float32)
    values.flat[random.choice(values.size, 3, replace=False)] = np.nan, np.inf, -np.inf
    return values
