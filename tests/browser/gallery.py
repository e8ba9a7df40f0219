"""python -m tests.browser.gallery FOLDER [NOTEBOOK ...]: a picture after each cell that draws one.

It runs the notebooks as they are, with their downloads, in JupyterLab.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

from tests.browser.jupyter import CHROMIUM_ARGUMENTS, Notebook, Server
from tests.support import eventually

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
_LET_TRANSFORMERS_LOAD = (
    f"import sys; sys.path.append({str(NOTEBOOKS.parent)!r}); import tests.twins.zoo"
)


@contextlib.contextmanager
def opener():
    """Opens notebooks in one folder, each in the place of the one before."""
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        server = Server(Path(home))
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        )

        def open_notebook(path, *more):
            for context in browser.contexts:
                context.close()
            server.end_kernels()
            written = nbformat.read(path, 4).cells if path else []
            cells = [*(each.source for each in written if each.cell_type == "code"), *more]
            if any("transformers" in each or "lightning" in each for each in cells):
                cells[0] = f"{_LET_TRANSFORMERS_LOAD}\n{cells[0]}"
            page = browser.new_page(viewport={"width": 1420, "height": 1500})
            return Notebook(page, server, server.write_notebook(cells))

        try:
            yield open_notebook
        finally:
            server.close()


def run_cell(notebook, number):
    notebook.run(number)
    eventually(lambda: notebook.cells()[number]["execution_count"], timeout=600)
    for output in notebook.cells()[number]["outputs"]:
        if output["output_type"] == "error":
            raise RuntimeError("\n".join(output["traceback"]))


def photograph(notebook, name, folder):
    page = notebook.page
    for number in range(len(notebook.cells())):
        before = page.locator(".actiscope").count()
        run_cell(notebook, number)
        page.wait_for_timeout(2000)
        if page.locator(".actiscope").count() > before:
            widget = notebook.scope(-1).wait_for_picture()
            page.wait_for_timeout(2500)
            widget.root.screenshot(path=folder / f"{name}-{number}.png")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    with opener() as open_notebook:
        for path in map(Path, sys.argv[2:] or sorted(NOTEBOOKS.glob("*.ipynb"))):
            photograph(open_notebook(path), path.stem, folder)
