"""This module defines version 1 of the recording format that docs/files.md describes.

A run is stored, or sent to a viewer, as a sequence of parts. The `Stored` classes give the JSON of
each kind of part. Their fields are the format, so they must not be renamed with the rest of the
code. The format calls a snapshot a "picture", and statistics "figures".
"""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Meta, Struct
from numpy.typing import NDArray

VERSION = 1
LARGEST_ARRAYS = 1 << 25  # the most bytes of arrays that a writer puts in one part
LARGEST_PART = 4 * LARGEST_ARRAYS  # the most bytes that a reader accepts

# A part of one of these kinds replaces the earlier ones of its kind.
RUN, TAPS, TREE, SHAPES, FINDINGS, VIEW = "run", "taps", "tree", "shapes", "findings", "view"
VOCABULARY, SUMMARY = "vocabulary", "summary"
REPLACED = (RUN, TAPS, TREE, SHAPES, FINDINGS, VIEW, VOCABULARY, SUMMARY)
# Parts of these kinds accumulate.
SERIES, STATISTICS, PICTURE, WORDS = "series", "statistics", "picture", "words"
SIGNALS = "signals"  # as SERIES, but apart, since version 0.1.0 refuses a group that is new to it

T = TypeVar("T")
Arrays = Mapping[str, NDArray[Any]]
Count = Annotated[int, Meta(ge=0, le=1 << 62)]
Length = Annotated[int, Meta(ge=1, le=1 << 40)]
Shape = Annotated[tuple[Length, ...], Meta(max_length=64)]
Names = tuple[str, ...]


class DamageError(ValueError):
    """Raised for a part, a message or a file that does not follow the format."""


class Part(NamedTuple):
    """A part is the unit of a recording or a message: JSON, and perhaps arrays as safetensors."""

    kind: str
    json: str
    arrays: bytes = b""


class StoredRun(Struct):
    """The stored form of a run's overall state, including whether and how it ended."""

    title: str
    stepped: bool  # False until the first step; passes are counted in place of steps until then
    phases: list[str]
    is_over: bool = False
    why_stopped: str | None = None  # if the run went on without its recording
    error: str | None = None  # the type of the exception that ended it
    # The first and last step of each stretch in which the file could not be written.
    gaps: list[tuple[int, int]] = []
    coverage: str | None = None  # what was measured, as a sentence


class StoredTap(Struct):
    """The stored description of one tap."""

    name: str
    origin: str  # the tap under which its parameters are stored
    call: str  # the tap under which its input is stored
    kinds: Names
    has_run: bool
    gamma: Annotated[float, Meta(gt=0)] | None
    sample_rate: Length | None


class StoredBranch(Struct, array_like=True):
    """The stored form of a `Branch`, which is one row of the layer tree."""

    name: str
    parent: int
    kind: str
    is_trainable: bool


class StoredPassInfo(Struct):
    """The stored form of a `PassInfo`, which identifies one pass."""

    entry: str
    pass_index: Count
    step: int
    stepped: bool
    phase: str
    turn: Count


class StoredFinding(Struct):
    """The stored form of one finding."""

    kind: str  # a later release may have more kinds
    tap: str
    since: StoredPassInfo
    seen: StoredPassInfo
    message: str
    advice: str
    figures: dict[str, Any]
    level: Literal["note", "warning"]
    tensor: str
    index: tuple[Count, ...] | None
    ongoing: bool


class StoredFindings(Struct):
    """The stored list of a run's findings, and of the kinds and taps that are muted."""

    cases: list[StoredFinding]
    muted: list[tuple[str | None, str | None]]


class StoredPane(Struct):
    """The stored form of a `Pane`: which tensor it shows, and how."""

    tap: str | None
    kind: str
    phase: str | None
    sample: Count
    view: str | None
    dims: Names
    pattern: str
    roles: tuple[tuple[str, str], ...]
    at: tuple[tuple[str, Count], ...]
    labels: Names
    order: Literal["index", "energy", "deadness"]
    log: bool
    decibels: bool


class StoredView(Struct):
    """The stored form of a `View`: its panes, and which of them is active."""

    panes: Annotated[list[StoredPane], Meta(min_length=1, max_length=6)]
    active: Count
    is_layer: bool


class StoredVocabulary(Struct):
    """The stored class labels. If there is a tokenizer, the tokens' text is in `WORDS` parts."""

    labels: list[str]
    has_tokenizer: bool


class StoredAddress(Struct):
    """A tap and kind that a stored snapshot belongs to, with the `TensorHints` that apply there.

    One snapshot may have several, as one layer's output is the next one's input.
    """

    tap: str
    kind: str
    dims: Names
    image: str | None
    tokens: str | None
    keys: str | None
    is_masked: bool
    has_features: bool = False


class StoredStats(Struct):
    """The stored form of a `TensorStats`, the statistics of one tensor."""

    min: float
    max: float
    mean: float
    std: float
    nan: Count
    inf: Count
    zeros: Count


class StoredArrangement(Struct):
    """The stored form of a `Plan`: how values were rearranged for a view before being cropped."""

    pattern: str
    part: Literal["phase", "real", "imaginary"] | None
    names: Names
    roles: Names
    at: tuple[Count, ...]


Span = tuple[Count, Length, Length]


class StoredPicture(Struct, omit_defaults=True):
    """The stored description of one snapshot. Its values, if any, are in the part's arrays."""

    places: list[StoredAddress]
    phase: str
    pass_index: Count
    step: int
    stepped: bool
    turn: Count
    time: Annotated[float, Meta(ge=0, le=1e12)]  # seconds since 1970
    shape: Shape
    batched: bool
    dtype: str
    device: str
    figures: StoredStats
    note: str | None = None
    counted: Length | None = None
    cut: tuple[Span, Span, Span, Span] | None = None  # None: there are no values
    arrangement: StoredArrangement | None = None


def part_of(kind: str, content: object, arrays: Arrays | None = None) -> Part:
    """Encode `content` as JSON and `arrays` as safetensors, in a part of the given kind."""
    # Not msgspec's own JSON, which would turn NaN and Inf into null.
    text = json.dumps(msgspec.to_builtins(content, enc_hook=_plain), separators=(",", ":"))
    whole = {name: np.ascontiguousarray(each) for name, each in (arrays or {}).items()}
    return Part(kind, text, safetensors.numpy.save(whole) if whole else b"")


def content_of(text: str, expected: type[T]) -> T:
    """Parse a part's JSON as the `expected` type, or raise DamageError."""
    try:
        return msgspec.convert(json.loads(text), expected)
    except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise DamageError(str(error)[:200]) from None


def arrays_of(data: bytes) -> Arrays:
    try:
        return safetensors.numpy.load(data) if data else {}
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamageError(f"its arrays cannot be read: {error}") from None


def _plain(number: np.generic) -> object:
    return number.item()
