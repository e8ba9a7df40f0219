"""python -m tests.browser.gallery FOLDER [NOTEBOOK ...]: a picture after each cell that draws one.

It runs the notebooks as they are, with their downloads, in JupyterLab.
"""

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


def photograph(page, server, path, folder):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    cells[0] = f"{_LET_TRANSFORMERS_LOAD}\n{cells[0]}"
    notebook = Notebook(page, server, server.write_notebook(cells))
    for number in range(len(cells)):
        before = page.locator(".actiscope").count()
        notebook.run(number)
        eventually(lambda n=number: notebook.cells()[n]["execution_count"], timeout=600)
        page.wait_for_timeout(2000)
        for output in notebook.cells()[number]["outputs"]:
            if output["output_type"] == "error":
                raise RuntimeError("\n".join(output["traceback"]))
        if page.locator(".actiscope").count() > before:
            widget = notebook.scope(-1).wait_for_picture()
            page.wait_for_timeout(2500)
            widget.root.screenshot(path=folder / f"{path.stem}-{number}.png")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        server = Server(Path(home))
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        )
        try:
            for path in map(Path, sys.argv[2:] or sorted(NOTEBOOKS.glob("*.ipynb"))):
                with browser.new_page(viewport={"width": 1420, "height": 1500}) as page:
                    photograph(page, server, path, folder)
                server.end_kernels()
        finally:
            server.close()
