"""What a tensor's axes are called, and where each goes unless the user says otherwise."""

import re
from collections.abc import Container, Sequence

from actiscope.core.form import COLUMNS, ROWS, TILES, form_of

SLIDER = "slider"
REDUCTIONS = ("mean", "max", "abs-max", "std")
ROLES = (ROWS, COLUMNS, TILES, SLIDER, *REDUCTIONS)
COLOUR = "colour"  # only a view gives this one

# Names that mean something here. Any other is just a name.
BATCH = ("batch", "b", "B", "N")
HEIGHT, WIDTH = ("height", "h", "H"), ("width", "w", "W")
CHANNEL = ("channel", "head", "feature", "c", "C")
TOKEN = ("token", "query", "key", "seq", "t", "T")
CLASS = "class"

Names = tuple[str, ...]

_LONGEST_NAME = 40
_NUMBERED = re.compile(r"axis[0-9]+")
_SPACE = {1: ("time",), 2: ("height", "width"), 3: ("depth", "height", "width")}
_IMAGE_CHANNELS = (1, 3, 4)


def parse_dims(dims: str | Sequence[str], shape: Sequence[int] | None = None) -> Names:
    names = tuple(re.findall(r"[^\s,\"']+", dims) if isinstance(dims, str) else dims)
    for name in names:
        if not isinstance(name, str) or not name.isidentifier() or len(name) > _LONGEST_NAME:
            raise ValueError(f"An axis is named by one word, not by {repr(name)[:60]}.")
    if len(set(names)) < len(names):
        raise ValueError("Each axis needs a name of its own.")
    if names and shape is not None and len(names) != len(shape):
        raise ValueError(f"That is {len(names)} names for the {len(shape)} axes of {list(shape)}.")
    return names


def numbered(rank: int) -> Names:
    return tuple(f"axis{number}" for number in range(rank))


def is_numbered(name: str) -> bool:
    """Such a name says nothing, and is not worth writing."""
    return _NUMBERED.fullmatch(name) is not None


def spatial(lead: Names, rank: int) -> Names | None:
    """`lead`, then time, or height and width, or depth too."""
    space = _SPACE.get(rank - len(lead))
    return space and lead + space


def guess_by_shape(shape: Sequence[int], *, batched: bool, integer: bool = False) -> Names:
    """`batched`: it is known to be a batch, as an activation is."""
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


def find(names: Names, among: Container[str]) -> int | None:
    return next((axis for axis, name in enumerate(names) if name in among), None)


def positional_roles(shape: tuple[int, ...], batched: bool) -> Names:
    """Those of `form_of`, by which a tensor is kept."""
    form = form_of(shape, batched)
    roles = [SLIDER] * len(form.sample_axes) + [TILES] * len(form.tile_axes)
    roles += [ROWS] * len(form.row_axes) + [COLUMNS] * bool(form.column_axes)
    return (*roles, *[SLIDER] * (len(shape) - len(roles)))


def usual_roles(names: Names, shape: tuple[int, ...]) -> Names:
    batch, height, width = (find(names, each) for each in (BATCH, HEIGHT, WIDTH))
    if height is not None and width is not None and shape[height] * shape[width] > 1:
        special = {batch: SLIDER, height: ROWS, width: COLUMNS}
        roles = tuple(special.get(axis, TILES) for axis in range(len(shape)))
        if shape[-1] > 1 or width != len(shape) - 1:
            return roles
    if batch is None or batch == 0 or len(shape) < 3:
        return positional_roles(shape, batched=batch == 0)
    others = positional_roles(shape[:batch] + shape[batch + 1 :], batched=False)
    return (*others[:batch], SLIDER, *others[batch:])
