"""What there is to see, as a file of a common kind."""

from collections.abc import Callable, Iterable
from pathlib import Path

from actiscope.core.files import write_output
from actiscope.core.view import Screen
from actiscope.outputs.animation import as_gif, as_webp
from actiscope.outputs.page import as_page
from actiscope.viewer.viewer import Viewer

_WRITERS: dict[str, Callable[[Viewer, str], bytes]] = {
    ".html": as_page,
    ".png": lambda viewer, _title: viewer.worker.call(lambda: viewer.snapshot(Screen())),
    ".gif": lambda viewer, _title: as_gif(viewer),
    ".webp": lambda viewer, _title: as_webp(viewer),
}


def export(viewer: Viewer, title: str, path: Path, inputs: Iterable[Path]) -> None:
    """Write the format that the suffix of `path` names. `inputs` must not be overwritten."""
    if (write := _WRITERS.get(suffix := path.suffix.lower())) is None:
        raise ValueError(
            f"export() writes {', '.join(_WRITERS)}, and {path.name!r} is none of those. "
            "A recording is written by save()."
        )
    write_output(path, write(viewer, title), [suffix], inputs)
