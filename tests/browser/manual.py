"""python -m tests.browser.manual FOLDER: the manual's pictures, from real runs."""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from tests.browser.animation import record_the_quick_start
from tests.browser.gallery import NOTEBOOKS, opener, run_cell
from tests.browser.jupyter import Widget, free_port
from tests.io.launching import Launched, torchrun
from tests.support import eventually
from tests.window.desktop import Desktop

INSPECT = "import actiscope\nactiscope.inspect(model)"
ATTACH = "import actiscope\nactiscope.attach()"
UNEVEN_JOB = Path(__file__).with_name("uneven_job.py")


def take(root, path):
    root.page.wait_for_timeout(2500)
    root.screenshot(path=path)


def take_the_window(scratch, path):
    """The source separation notebook, run as a script."""
    cells = nbformat.read(NOTEBOOKS / "source-separation.ipynb", 4).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    (script := scratch / "separate.py").write_text(code, encoding="utf-8")
    with (
        contextlib.closing(Desktop()) as desktop,
        Launched(scratch, [script], {"DISPLAY": desktop.display}),
    ):
        window = desktop.window()
        time.sleep(8)  # for the stems to come apart
        window.press("Left")
        eventually(lambda: window.title.startswith("stems"))
        time.sleep(2)
        window.grab().save(path)


def take_the_ranks(open_notebook, scratch, path):
    with Launched(scratch, [*torchrun(free_port(), 4), UNEVEN_JOB], {}) as job:
        job.says("training")
        notebook = open_notebook(None, ATTACH)
        run_cell(notebook, 0)
        widget = notebook.scope().wait_for_picture()
        widget.press("Ranks")
        expect(widget.part("ranks")).to_contain_text("the ranks' median")
        take(widget.part("ranks"), path)


def main(folder, scratch):
    take_the_window(scratch, folder / "window.png")
    with opener() as open_notebook:
        take_the_ranks(open_notebook, scratch, folder / "ranks.png")

        widget = record_the_quick_start(open_notebook, folder / "live.webp")
        take(widget.root, folder / "digits.png")

        def widget_of(name, cell):
            notebook = open_notebook(NOTEBOOKS / f"{name}.ipynb")
            for number in range(cell + 1):
                run_cell(notebook, number)
            return notebook.scope(-1).wait_for_picture()

        widget = widget_of("why-wont-it-train", 1)
        widget.press("Overview")
        widget.pick("Statistic", "dead")
        widget.root.get_by_label("log time").check()
        take(widget.root, folder / "overview.png")

        widget = widget_of("gpt-outliers", 1)
        take(widget.root, folder / "attention.png")
        widget.part("badge").click()
        widget.press("Show")
        take(widget.root, folder / "outlier.png")

        notebook = open_notebook(NOTEBOOKS / "gpt-outliers.ipynb", INSPECT)
        run_cell(notebook, 0)
        run_cell(notebook, 2)
        report = Widget(notebook.page.locator(".actiscope-report"))
        report.press("Plots")
        take(report.root, folder / "checkpoint.png")

        widget = widget_of("inside-one-pass", 3)
        widget.page.set_viewport_size({"width": 1700, "height": 1500})
        take(widget.reveal().root, folder / "trace.png")

        widget = widget_of("diverging-fine-tune", 1)
        widget.part("badge").click()
        exploding = widget.root.locator(".actiscope-finding").filter(has_text="xplod")
        exploding.get_by_role("button", name="Show").first.click()
        if widget.part("overview").is_hidden():
            widget.press("Overview")
        take(widget.root, folder / "diverging.png")

        notebook = open_notebook(NOTEBOOKS / "two-checkpoints.ipynb")
        run_cell(notebook, 0)
        notebook.page.get_by_label("Find a tensor").fill("embedder")
        notebook.page.locator(".actiscope-branch[data-tap]").first.click()
        notebook.scope().wait_for_picture()
        take(notebook.page.locator(".jp-OutputArea-output").last, folder / "diff.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ACTISCOPE_RUNS"] = scratch  # so that none of the user's own is attached to
        main(Path(sys.argv[1]), Path(scratch))
