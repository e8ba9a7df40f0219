"""python -m tests.browser.animation FILE: the README's animation, recorded from the demo.

The frames are screenshots of the demo's three widgets in JupyterLab, played faster than they were
taken. Two things are added: an outline around the first finding, and a caption, whose accuracy is
what the cell printed.
"""

import io
import sys

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from actiscope.api.cli.quickstart import NOTEBOOK
from tests.browser.gallery import opener, run_cell

# This makes the widget about as wide as a README, so that its text is not shrunk there.
VIEWPORT = {"width": 1350, "height": 750}
CAPTION_HEIGHT = 66
FRAMES_PER_RUN, FRAME_MS = 18, 200

HEALTHY = "1. A healthy run, watched with actiscope.watch(model)"
BROKEN = "2. A run with a mistake in its training loop"
NAMED = "2. actiscope names the mistake, its effects and the fix"
FIXED = "3. The same run, with optimizer.zero_grad() added"


def record_the_quick_start(open_notebook, path):
    """Run the demo, and write the animation as a WebP file."""
    notebook = open_notebook(NOTEBOOK)
    notebook.page.set_viewport_size(VIEWPORT)
    run_cell(notebook, 0)

    frames = record_run(notebook, 1, HEALTHY, hold_ms=2000)
    frames += record_run(notebook, 2, BROKEN, hold_ms=2000)
    frames.append((captioned(list_findings(notebook.scope(1)), NAMED, notebook.text(2)), 6000))
    frames += record_run(notebook, 3, FIXED, hold_ms=3000)

    (first, *rest), durations = zip(*frames, strict=True)
    first.save(
        path, save_all=True, append_images=rest, duration=durations, loop=0, quality=85, method=6
    )


def record_run(notebook, cell, title, hold_ms):
    """Run a training cell, and return its frames, each with its duration in milliseconds."""
    notebook.run(cell)
    widget = notebook.scope(cell - 1).wait_for_picture()
    shots = []
    while not notebook.cells()[cell]["execution_count"]:
        shots.append(screenshot(widget))
    chosen = np.unique(np.linspace(0, len(shots) - 1, FRAMES_PER_RUN).round().astype(int))
    frames = [(captioned(shots[n], title, "Training (sped up)"), FRAME_MS) for n in chosen]
    notebook.page.wait_for_timeout(2500)  # for the last steps to reach the page
    return [*frames, (captioned(screenshot(widget), title, notebook.text(cell)), hold_ms)]


def list_findings(widget):
    """Return a screenshot with the list of findings open, and the first finding outlined."""
    widget.part("badge").click()
    widget.page.mouse.move(0, 0)
    widget.part("finding").evaluate("row => { row.style.outline = '3px solid #f59e0b' }")
    widget.page.wait_for_timeout(1000)
    png = screenshot(widget)
    widget.part("badge").click()
    widget.page.mouse.move(0, 0)
    return png


def screenshot(widget):
    return widget.page.screenshot(clip=widget.reveal().root.bounding_box())


def captioned(png, title, subtitle):
    picture = PIL.Image.open(io.BytesIO(png))
    frame = PIL.Image.new("RGB", (picture.width, CAPTION_HEIGHT + picture.height), "#1f2933")
    frame.paste(picture, (0, CAPTION_HEIGHT))
    draw = PIL.ImageDraw.Draw(frame)
    draw.text((14, 8), title, "white", PIL.ImageFont.load_default(23))
    draw.text((14, 39), subtitle.strip(), "#cbd2d9", PIL.ImageFont.load_default(17))
    return frame


if __name__ == "__main__":
    with opener() as open_notebook:
        record_the_quick_start(open_notebook, sys.argv[1])
