"""This module runs `actiscope demo`: the quick-start notebook, in JupyterLab or headless."""

import json
import os
import sys
from importlib import resources, util
from pathlib import Path
from typing import Any

from actiscope.core.files import PNG, check_output, write_output
from actiscope.core.processes import become_python

NOTEBOOK = resources.files("actiscope.api.cli") / "quickstart.ipynb"
_COPY = Path("actiscope-quickstart.ipynb")


def open_in_lab(options: list[str]) -> None:
    """Copy the notebook to the current folder, and replace this process with JupyterLab."""
    _require("jupyterlab", "sklearn")
    # A copy that is already there may hold the user's changes.
    if not _COPY.exists():
        write_output(_COPY, NOTEBOOK.read_bytes(), [".ipynb"])
    # Most containers run as root, and Jupyter then refuses to start without this option.
    is_root = sys.platform != "win32" and os.geteuid() == 0
    as_root = ["--allow-root"] if is_root and "--allow-root" not in options else []
    start = f"--LabApp.default_url=/lab/tree/{_COPY}"
    become_python(["-m", "jupyterlab", start, *as_root, *options], os.environ)


def code_cells() -> list[str]:
    """Return the source of each of the notebook's code cells."""
    cells = json.loads(NOTEBOOK.read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def write_snapshot(path: Path) -> None:
    """Train the notebook's healthy run with no browser, and save its picture as a PNG."""
    _require("sklearn")
    if not path.expanduser().parent.is_dir():
        raise FileNotFoundError(
            f"there is no folder {path.parent} to write {path.name} in. Create it first."
        )
    check_output(path, PNG)  # before the training
    names: dict[str, Any] = {"__name__": "__main__"}
    setup, healthy_run, *_ = code_cells()
    exec(setup, names)
    exec(healthy_run, names)
    with names["scope"] as scope:
        scope.screenshot(path)


def _require(*modules: str) -> None:
    if missing := [name for name in modules if util.find_spec(name) is None]:
        raise ModuleNotFoundError(
            f"cannot import {' or '.join(missing)}, which the demo needs. "
            "Run: pip install jupyterlab scikit-learn"
        )
