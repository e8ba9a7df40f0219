"""This module records the README's animation from the demo notebook, in JupyterLab."""

import io
import time

import PIL.Image
from playwright.sync_api import expect

from actiscope.api.cli.quickstart import NOTEBOOK
from tests.browser.gallery import run_cell


def record_the_quick_start(open_notebook, path):
    """In real time. The screenshots take CPU, so there are fewer frames than a user sees."""
    notebook = open_notebook(NOTEBOOK)
    run_cell(notebook, 0)
    notebook.run(1)
    widget = notebook.scope().wait_for_picture()
    expect(widget.dropdown("Phase")).to_be_visible()
    box, frames, times = widget.root.bounding_box(), [], []
    acts = [
        lambda: None,
        lambda: widget.point_at(0.42, 0.45),
        lambda: (widget.point_at(0.5, 1.2), widget.pick("Layer", "relu2")),
        lambda: widget.pick("Show", "gradient"),
        lambda: (widget.pick("Layer", "conv1"), widget.pick("Show", "weights")),
    ]
    for act in acts:
        act()
        end = time.monotonic() + 2
        while time.monotonic() < end:
            frames.append(notebook.page.screenshot(clip=box))
            times.append(time.monotonic())
    first, *rest = (PIL.Image.open(io.BytesIO(each)).convert("RGB") for each in frames)
    lengths = [round(1000 * (b - a)) for a, b in zip(times, [*times[1:], end + 1], strict=True)]
    first.save(path, save_all=True, append_images=rest, duration=lengths, loop=0, quality=70)
    notebook.command("notebook:interrupt-kernel")
    widget.pick("Show", "output")
    widget.reveal().point_at(0.42, 0.45)
    return widget
