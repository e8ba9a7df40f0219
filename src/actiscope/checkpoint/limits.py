"""This module holds the limits on what a checkpoint may contain, and the readers' helpers.

Each limit is several times what the largest published models need, and passing one raises
`CheckpointError`. The helpers find and read the files next to a checkpoint, such as shards and
config.json, and show a progress bar for work that turns out to be slow.
"""

import functools
import json
import sys
from pathlib import Path, PurePosixPath
from typing import Any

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


_CONFIGS = ("config.json", "adapter_config.json")

# Colab's widget manager cannot show the bar of ipywidgets 8, so there it is text.
_BAR = (
    functools.partial(tqdm.tqdm, disable=False)
    if "google.colab.output" in sys.modules
    else functools.partial(tqdm.auto.tqdm, disable=None)
)
progress = functools.partial(_BAR, delay=0.7, leave=False)


class CheckpointError(ValueError):
    """Reports that a checkpoint cannot be read, in a one-line message that names the cause."""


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


def read_json(path: Path) -> Any:
    if path.stat().st_size > MOST_JSON_BYTES:
        raise CheckpointError(f"it is larger than the limit of {MOST_JSON_BYTES:,} bytes for JSON")
    try:
        return json.loads(path.read_bytes())
    except RecursionError:
        raise CheckpointError(TOO_DEEP) from None
    except ValueError as error:
        raise CheckpointError(f"it is truncated, or not valid JSON: {error}") from None


def config_beside(path: Path, notes: list[str]) -> dict[str, Any] | None:
    """Returns the config next to `path`, if any. An unreadable one adds a line to `notes`.

    The parent of a folder named "onnx" is searched too, since ONNX exports are kept there.
    """
    folder = path.parent.parent if path.parent.name == "onnx" else path.parent
    names = _CONFIGS[:: -1 if path.name.startswith("adapter") else 1]
    for config in (home / name for home in (path.parent, folder) for name in names):
        if config.is_file():
            try:
                found = read_json(config)
            except (CheckpointError, OSError) as error:
                notes.append(f"{config.name} was ignored: {error}.")
            else:
                return found if isinstance(found, dict) else None
    return None
