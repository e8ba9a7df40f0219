"""python -m tests.browser.manual FOLDER [PAGE ...]: the manual's pictures, from real runs.

Each function takes the pictures of the page that it is named after, mostly from its own samples.
"""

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
from tests.samples import DOCS, samples_in
from tests.support import eventually
from tests.window.desktop import Desktop

INSPECT = "import actiscope\nactiscope.inspect(model)"
ATTACH = "import actiscope\nactiscope.attach(timeout=120)"


class Studio:
    def __init__(self, open_notebook, folder, scratch):
        self.open_notebook, self.folder, self.scratch = open_notebook, folder, scratch

    def paste(self, page, *words):
        """Run, in a new notebook, the page's first Python sample that has each of these words."""
        codes = [each.code for each in samples_of(page) if each.language == "python"]
        return self.run(None, *(next(code for code in codes if word in code) for word in words))

    def run(self, example, *more, cells=None):
        """Run an example notebook and more cells, or only the cells with these numbers."""
        notebook = self.open_notebook(example and NOTEBOOKS / f"{example}.ipynb", *more)
        for number in cells or range(len(notebook.cells())):
            run_cell(notebook, number)
        return notebook

    def take(self, root, name):
        root.page.wait_for_timeout(2500)
        root.screenshot(path=self.folder / f"{name}.png")


def samples_of(page):
    return samples_in((DOCS / f"{page}.md").read_text())


def last_widget(notebook):
    return notebook.scope(-1).wait_for_picture()


def last_output(notebook):
    return notebook.page.locator(".jp-OutputArea-output").filter(visible=True).last


def readme(studio):
    record_the_quick_start(studio.open_notebook, studio.folder / "live.webp")


def tutorial(studio):
    shown = last_widget(studio.paste("tutorial", "load_digits"))
    shown.reveal().point_at(0.42, 0.45)
    studio.take(shown.root, "tutorial")
    shown = last_widget(studio.paste("tutorial", "load_digits", "Softmax"))
    shown.reveal().part("badge").click()
    studio.take(shown.root, "tutorial-mistake")


def debugging(studio):
    shown = last_widget(studio.paste("debugging", "lr=1.0"))
    shown.part("badge").click()
    studio.take(shown.root, "findings")
    dead = shown.root.locator(".actiscope-finding").filter(has_text="Dead")
    dead.get_by_role("button", name="Show").first.click()
    if shown.part("overview").is_hidden():
        shown.press("Overview")
    shown.pick("Statistic", "dead")
    studio.take(shown.root, "overview")

    shown = last_widget(studio.run("diverging-fine-tune", cells=(0, 1)))
    shown.part("badge").click()
    exploding = shown.root.locator(".actiscope-finding").filter(has_text="xplod")
    exploding.get_by_role("button", name="Show").first.click()
    if shown.part("overview").is_hidden():
        shown.press("Overview")
    studio.take(shown.root, "diverging")


def layers(studio):
    studio.take(last_widget(studio.paste("layers", "Reverser")).reveal().root, "reverser")
    shown = last_widget(studio.paste("layers", "distilgpt2")).reveal()
    studio.take(shown.root, "attention")
    shown.part("badge").click()
    shown.press("Show")
    studio.take(shown.root, "outlier")


def attaching(studio):
    for sample in samples_of("attaching"):
        if sample.file_name:
            (studio.scratch / sample.file_name).write_text(sample.code)
    run = ["-m", "actiscope", "run"]
    with Launched(studio.scratch, [*run, "train.py"], {}):
        studio.take(last_widget(studio.run(None, ATTACH)).root, "attached")
    with Launched(studio.scratch, [*torchrun(free_port(), 4), *run, "job.py"], {}):
        shown = last_widget(studio.run(None, ATTACH))
        shown.press("Ranks")
        expect(shown.part("ranks")).to_contain_text("median")
        time.sleep(10)  # for every rank to report
        studio.take(shown.part("ranks"), "ranks")


def recordings(studio):
    with Launched(studio.scratch, ["-c", samples_of("recordings")[0].code], {}) as script:
        assert script.wait() == 0
    page = studio.open_notebook(None, "").page
    page.set_viewport_size({"width": 1000, "height": 940})
    page.goto((studio.scratch / "run.html").as_uri())
    page.wait_for_timeout(2500)
    page.screenshot(path=studio.folder / "exported.png")


def checkpoints(studio):
    notebook = studio.paste("checkpoints", "before.pt")
    notebook.page.locator(".actiscope-branch[data-tap]").first.click()
    notebook.scope().wait_for_picture()
    studio.take(last_output(notebook), "diff")

    notebook = studio.run("gpt-outliers", INSPECT, cells=(0, 2))
    report = Widget(notebook.page.locator(".actiscope-report"))
    report.press("Plots")
    studio.take(report.root, "checkpoint")


def checking(studio):
    notebook = studio.paste("checking", "actiscope.check")
    studio.take(notebook.page.locator(".jp-OutputArea-output").first, "check")
    shown = last_widget(studio.paste("checking", "actiscope.check", "trace.select"))
    shown.page.set_viewport_size({"width": 1700, "height": 1500})
    studio.take(shown.reveal().root, "trace")


def frameworks(studio):
    studio.take(last_widget(studio.paste("frameworks", "lightning")).reveal().root, "lightning")


def widget(studio):
    """The source separation notebook, run as a script."""
    cells = nbformat.read(NOTEBOOKS / "source-separation.ipynb", 4).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    (script := studio.scratch / "separate.py").write_text(code, encoding="utf-8")
    with (
        contextlib.closing(Desktop()) as desktop,
        Launched(studio.scratch, [script], {"DISPLAY": desktop.display}),
    ):
        window = desktop.window()
        time.sleep(8)  # for the stems to come apart
        window.press("Left")
        eventually(lambda: window.title.startswith("stems"))
        time.sleep(2)
        window.grab().save(studio.folder / "window.png")


GUIDES = (debugging, layers, attaching, recordings, checkpoints, checking, frameworks)
PAGES = {each.__name__: each for each in (readme, tutorial, *GUIDES, widget)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ACTISCOPE_RUNS"] = scratch  # so that none of the user's own is attached to
        os.environ["OMP_NUM_THREADS"] = "1"  # leaves a core to the browser
        with opener() as open_notebook:
            for name in sys.argv[2:] or PAGES:
                PAGES[name](Studio(open_notebook, Path(sys.argv[1]), Path(scratch)))
