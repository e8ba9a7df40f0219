"""This module maps a tensor's axes onto the four of a picture: samples, tiles, rows and columns.

A `Form` is that mapping for one shape, and a `Cut` selects a part of it. The functions at the end
parse and guess the names of axes, and give each axis its default role.
"""

import functools
import math
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

# An axis's role is how it is displayed. The first three are also the directions in which a tile
# axis can run; TILES wraps, to fill the screen.
ROWS, COLUMNS, TILES = "rows", "columns", "tiles"
SLIDER = "slider"
REDUCTIONS = ("mean", "max", "abs-max", "std")
ROLES = (ROWS, COLUMNS, TILES, SLIDER, *REDUCTIONS)
COLOUR = "colour"  # a role that only a view assigns, never the user

# Axis names that affect how a tensor is displayed. Any other name is only a label.
BATCH = ("batch", "b", "B", "N")
HEIGHT, WIDTH = ("height", "h", "H"), ("width", "w", "W")
CHANNEL = ("channel", "head", "feature", "c", "C")
TOKEN = ("token", "query", "key", "seq", "t", "T")
CLASS = "class"

Names = tuple[str, ...]
Shape = tuple[int, ...]
T = TypeVar("T")

_LONGEST_NAME = 40
_NUMBERED = re.compile(r"axis[0-9]+")
_SPACE = {1: ("time",), 2: ("height", "width"), 3: ("depth", "height", "width")}
_IMAGE_CHANNELS = (1, 3, 4)


class Span(NamedTuple):
    """The indices `start` to `stop` on one axis.

    With a `step` above 1, each block of that many elements is represented by its peak.
    """

    start: int
    stop: int
    step: int = 1

    @property
    def length(self) -> int:
        return -((self.start - self.stop) // self.step)

    def covers(self, other: "Span") -> bool:
        return self.start <= other.start and other.stop <= self.stop

    def within(self, other: "Span") -> "Span":
        """Return the part of this span that is inside `other`. It is never empty."""
        start = min(max(self.start, other.start), other.stop - 1)
        return Span(start, max(min(self.stop, other.stop), start + 1))


class Cut(NamedTuple):
    """A cut is a part of a tensor: one span along each of the four axes of its Form."""

    samples: Span
    tiles: Span
    rows: Span
    columns: Span

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(span.length for span in self)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def exact(self) -> bool:
        return all(span.step == 1 for span in self)

    def covers(self, other: "Cut") -> bool:
        return all(mine.covers(theirs) for mine, theirs in zip(self, other, strict=True))


@dataclass(frozen=True)
class Form:
    """A form splits a shape into four groups of adjacent axes: samples, tiles, rows and columns.

    Each `*_axes` field has the lengths of one group's axes, and may be empty.
    """

    sample_axes: tuple[int, ...]
    tile_axes: tuple[int, ...]
    row_axes: tuple[int, ...]
    column_axes: tuple[int, ...]
    stacked: bool = False  # full-width tiles, one above another, as for spectrograms
    flows: tuple[str, ...] = ()  # the direction of each tile axis: ROWS, COLUMNS or TILES
    chart: bool = False  # a single row, whose values are drawn as heights
    square: bool = False  # its cells are never stretched
    worded: tuple[bool, bool] = (False, False)  # whether rows, and columns, have labels

    def __post_init__(self) -> None:
        if len(self.flows) != len(self.tile_axes):
            object.__setattr__(self, "flows", (TILES,) * len(self.tile_axes))

    @functools.cached_property
    def whole(self) -> Cut:
        runs = (self.sample_axes, self.tile_axes, self.row_axes, self.column_axes)
        return Cut(*(Span(0, math.prod(run)) for run in runs))

    @property
    def samples(self) -> int:
        return self.whole.samples.stop

    @property
    def channels(self) -> int:
        """The length of the first tile axis, which is the one a user picks from."""
        return self.tile_axes[0] if self.tile_axes else 1

    def select(
        self,
        sample: int,
        channel: int | None = None,
        region: Cut | None = None,
        within: tuple[int, ...] = (),
    ) -> Cut:
        """Return the cut that a pane displays. An index that is out of range means the last."""
        _, tiles, rows, columns = self.whole
        opened = () if channel is None else (channel, *within)
        for index, length in zip(opened, self.tile_axes, strict=False):
            each = tiles.length // length
            first = tiles.start + min(index, length - 1) * each
            tiles = Span(first, first + each)
        if region is not None:
            tiles = region.tiles.within(tiles)
            rows, columns = region.rows.within(rows), region.columns.within(columns)
        return Cut(Span(sample, sample + 1).within(self.whole.samples), tiles, rows, columns)

    def tile_index(self, tile: int) -> tuple[int, ...]:
        return unravel(int(tile), self.tile_axes)

    def index(self, sample: int, tile: int, row: int, column: int) -> tuple[int, ...]:
        """Return an element's index in the tensor's own axes."""
        return (
            *unravel(int(sample), self.sample_axes),
            *self.tile_index(tile),
            *unravel(int(row), self.row_axes),
            *unravel(int(column), self.column_axes),
        )


def unravel(position: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Unravel a flat index, or a tensor of them. torch.unravel_index would sync with the GPU."""
    return tuple(position // math.prod(shape[axis + 1 :]) % n for axis, n in enumerate(shape))


@functools.lru_cache(maxsize=1024)
def form_of(shape: tuple[int, ...], batched: bool) -> Form:
    """Return the default form of a shape.

    The last two axes are rows and columns, the first axis of a batch is samples, and the rest are
    tiles.
    """
    rank = len(shape)
    # Pooled features and 1 × 1 kernels read better as a matrix than as a grid of single cells.
    while rank > 2 and shape[rank - 1] == 1:
        rank -= 1
    if rank < 2:
        return Form((), (), (), shape)
    lead = 1 if batched and rank > 2 else 0
    return Form(shape[:lead], shape[lead : rank - 2], (shape[rank - 2],), shape[rank - 1 :])


def plan_cut(form: Form, wanted: Cut, limit: int) -> Cut:
    """Return the largest cut that fits in `limit` elements.

    That is the whole tensor, else one sample, else `wanted`, else `wanted` downsampled to its
    peaks.
    """
    for cut in (form.whole, form.whole._replace(samples=wanted.samples), wanted):
        if cut.size <= limit:
            return cut
    tiles, rows, columns = wanted.shape[1:]
    room = max(limit // tiles, 1)
    # A short side stays exact as long as it can: 64 tokens by 50,000 logits keep all 64 rows.
    short, long = sorted((rows, columns))
    short = min(short, math.isqrt(room))
    long = min(long, room // short)
    kept_rows, kept_columns = (short, long) if rows <= columns else (long, short)
    return Cut(
        wanted.samples,
        wanted.tiles._replace(step=math.ceil(tiles / limit)),
        wanted.rows._replace(step=math.ceil(rows / kept_rows)),
        wanted.columns._replace(step=math.ceil(columns / kept_columns)),
    )


def evenly(items: Sequence[T], most: int) -> Sequence[T]:
    """Return at most `most` evenly spaced items, including the first and the last."""
    if len(items) <= most:
        return items
    return [items[number * (len(items) - 1) // (most - 1)] for number in range(most)]


def spread_stride(size: int, count: int) -> int:
    """Return a stride that picks at most `count` of `size` values and lines up with no axis."""
    stride = math.ceil(size / count)
    while math.gcd(stride, size) != 1:
        stride += 1
    return stride


def parse_dims(dims: str | Sequence[str], shape: Sequence[int] | None = None) -> Names:
    names = tuple(re.findall(r"[^\s,\"']+", dims) if isinstance(dims, str) else dims)
    for name in names:
        if not isinstance(name, str) or not name.isidentifier() or len(name) > _LONGEST_NAME:
            raise ValueError(f"An axis's name must be a single word, not {repr(name)[:60]}.")
    if len(set(names)) < len(names):
        raise ValueError("Each axis needs a name of its own.")
    if names and shape is not None and len(names) != len(shape):
        raise ValueError(
            f"There are {len(names)} names for the {len(shape)} axes of {list(shape)}. Give one "
            "name for each axis."
        )
    return names


def numbered(rank: int) -> Names:
    return tuple(f"axis{number}" for number in range(rank))


def is_numbered(name: str) -> bool:
    """Whether `name` is a placeholder such as "axis2", which is not worth displaying."""
    return _NUMBERED.fullmatch(name) is not None


def spatial(lead: Names, rank: int) -> Names | None:
    """Return `lead` plus names for the 1 to 3 spatial axes that follow it, or else None."""
    space = _SPACE.get(rank - len(lead))
    return space and lead + space


def guess_by_shape(shape: Sequence[int], *, batched: bool, integer: bool = False) -> Names:
    """Guess the axes' names from the shape. `batched` says that axis 0 is known to be a batch."""
    rank, lead = len(shape), ("batch",) if batched or len(shape) > 3 else ()
    rest = shape[len(lead) :]
    if len(rest) == 3 and rest[2] in _IMAGE_CHANNELS and min(rest[:2]) > _IMAGE_CHANNELS[-1]:
        return (*lead, "height", "width", "channel")
    if len(rest) in (3, 4):
        return (*lead, "channel", *_SPACE[len(rest) - 1])
    if batched and rank == 3:
        return ("batch", "token", "feature")
    if batched and rank == 2:
        return ("batch", "token" if integer else "feature")
    return (*lead, *numbered(rank)[1:]) if lead and rank > 1 else numbered(rank)


def find_axis(names: Names, among: Container[str]) -> int | None:
    return next((axis for axis, name in enumerate(names) if name in among), None)


def positional_roles(shape: tuple[int, ...], batched: bool) -> Names:
    """Return each axis's role in `form_of`, which is the form that snapshots are stored in."""
    form = form_of(shape, batched)
    roles = [SLIDER] * len(form.sample_axes) + [TILES] * len(form.tile_axes)
    roles += [ROWS] * len(form.row_axes) + [COLUMNS] * bool(form.column_axes)
    return (*roles, *[SLIDER] * (len(shape) - len(roles)))


def usual_roles(names: Names, shape: tuple[int, ...]) -> Names:
    """Return each axis's default role, going by the axes' names where they help."""
    batch, height, width = (find_axis(names, each) for each in (BATCH, HEIGHT, WIDTH))
    if height is not None and width is not None and shape[height] * shape[width] > 1:
        special = {batch: SLIDER, height: ROWS, width: COLUMNS}
        roles = tuple(special.get(axis, TILES) for axis in range(len(shape)))
        if shape[-1] > 1 or width != len(shape) - 1:
            return roles
    if batch is None or batch == 0 or len(shape) < 3:
        return positional_roles(shape, batched=batch == 0)
    others = positional_roles(shape[:batch] + shape[batch + 1 :], batched=False)
    return (*others[:batch], SLIDER, *others[batch:])
