"""python -m tests.cli.installs PYTHON: the demo, from fresh installs outside the checkout.

The wheel and the git URL of the last commit each go into an environment of their own, once with the
lowest dependencies that pyproject.toml allows and once with the newest.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.browser.jupyter import CHROMIUM_ARGUMENTS, Notebook, Server

CHECKOUT = Path(__file__).parents[2]
UV = (sys.executable, "-m", "uv", "--quiet")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def floors():
    """uv's lowest-direct would count actiscope alone as direct."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    return [*project["dependencies"], *project["optional-dependencies"]["demo"]]


def try_the_demo(browser, home, source, resolution):
    python, command = home / "venv/bin/python", home / "venv/bin/actiscope"
    run(*UV, "venv", "--python", sys.argv[1], home / "venv")
    wanted = [f"actiscope[demo] @ {source}", *(floors() if resolution != "highest" else ())]
    run(*UV, "pip", "install", "--python", python, "--resolution", resolution, *wanted, cwd=home)
    printed = run(command, "demo", "--snapshot", "out.png", cwd=home)
    assert float(printed.split("digits: ")[1].split("%")[0]) > 90
    server = Server(home, [command, "demo"])
    try:
        with browser.new_page(viewport={"width": 1300, "height": 1900}) as page:
            notebook = Notebook(page, server, None)
            notebook.run_all()
            widget = notebook.scope().wait_for_picture()
            widget.wait_for_motion()
            widget.pick("Layer", "conv2")
            expect(widget.statistic("shape")).to_have_text("64 × 32 × 8 × 8")
    finally:
        server.close()
    names = ("torch", "numpy", "anywidget", "ipywidgets", "jupyterlab", "ipykernel")
    installed = run(sys.executable, "-m", "uv", "pip", "freeze", "--python", python).split()
    return [each for each in installed if each.partition("==")[0] in names]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        )
        run(*UV, "build", "--wheel", "--out-dir", folder, CHECKOUT)
        (wheel,) = Path(folder).glob("*.whl")
        sources = {"wheel": wheel.as_uri(), "git": f"git+{CHECKOUT.as_uri()}"}
        for resolution, origin in itertools.product(("lowest-direct", "highest"), sources):
            with tempfile.TemporaryDirectory() as home:
                versions = try_the_demo(browser, Path(home), sources[origin], resolution)
                print(f"{origin}, {resolution}: the demo runs, on", *versions, flush=True)
