"""This module holds the limits on what a checkpoint may contain, and the readers' helpers.

Each limit is several times what the largest published models need, and passing one raises
`CheckpointError`. The helpers word such errors, and show a progress bar for slow work.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import tqdm.auto

MOST_TENSORS = 500_000
MOST_LEVELS = 100
MOST_AXES = 32
LONGEST_NAME = 2000
MOST_JSON_BYTES = 100 * 10**6  # safetensors' own limit for a header
MOST_WHOLE_ELEMENTS = 2 * 10**9  # for a tensor that must be read into memory whole
# A file may claim more than its size, because broadcast views and compressed records expand.
_FREE_CLAIM, _CLAIM_PER_BYTE = 1 << 28, 20

TOO_DEEP = f"it is nested deeper than the limit of {MOST_LEVELS} levels"


# What interpreting damaged data raises.
_PARSING_ERRORS = (AttributeError, LookupError, OverflowError, TypeError, ValueError)

# Colab's widget manager cannot show the bar of ipywidgets 8, so there it is text.
_BAR = (
    functools.partial(tqdm.tqdm, disable=False)
    if "google.colab.output" in sys.modules
    else functools.partial(tqdm.auto.tqdm, disable=None)
)
progress = functools.partial(_BAR, delay=0.7, leave=False)


class CheckpointError(ValueError):
    """Reports that a checkpoint cannot be read, in a one-line message that names the cause."""


@contextlib.contextmanager
def reported_as(
    message: str, errors: tuple[type[Exception], ...] = _PARSING_ERRORS
) -> Iterator[None]:
    """Turns the errors that a damaged file causes into a CheckpointError with this message."""
    try:
        yield
    except CheckpointError:
        raise
    except errors:
        raise CheckpointError(message) from None


@contextlib.contextmanager
def in_file(name: str) -> Iterator[None]:
    """Puts the name of one of a checkpoint's files at the start of any CheckpointError."""
    try:
        yield
    except CheckpointError as error:
        raise CheckpointError(f"{name}: {error}") from None


def checked_name(name: str) -> str:
    if len(name) > LONGEST_NAME:
        raise CheckpointError(f"a name is longer than the limit of {LONGEST_NAME:,} characters")
    return name


def check_count(tensors: int) -> None:
    if tensors > MOST_TENSORS:
        raise CheckpointError(f"it holds more than the limit of {MOST_TENSORS:,} tensors")


def check_levels(levels: int) -> None:
    if levels > MOST_LEVELS:
        raise CheckpointError(TOO_DEEP)


def check_claimed_size(claimed: int, unit: str, file_bytes: int) -> None:
    """Refuses a file that claims far more bytes or values than its size accounts for."""
    if claimed > (limit := _FREE_CLAIM + _CLAIM_PER_BYTE * file_bytes):
        raise CheckpointError(
            f"it claims {claimed:,} {unit}, past the limit of {limit:,} for a file of its size"
        )


def beside(path: Path, name: str, what: str) -> Path:
    """Returns the file `name` in the folder of `path`, refusing a missing one or one outside it.

    A symlink may also lead into the folder that `path` resolves to, as in a Hugging Face cache.
    `what` describes the file in error messages.
    """
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or "\0" in name:
        raise CheckpointError(f"its {what} {name[:200]!r} is outside the checkpoint's folder")
    found = path.parent / relative
    if not found.exists():
        raise CheckpointError(f"its {what} {name[:200]} is missing")
    homes = (path.parent.resolve(), path.resolve().parent)
    if not any(map(found.resolve().is_relative_to, homes)):
        raise CheckpointError(
            f"its {what} {name[:200]} is a link that leads outside the checkpoint's folder"
        )
    return found
