"""The widget in a real marimo editor."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.jupyter import Widget, free_port
from tests.support import eventually

NOTEBOOK = """
import marimo
app = marimo.App()

@app.cell
def _():
    import actiscope, digits, torch
    model = digits.cnn()
    scope = actiscope.watch(model)
    digits.train(model)
    return actiscope, model, torch

@app.cell
def _(actiscope, torch):
    actiscope.show(torch.eye(7))
    return

@app.cell
def _(actiscope, model):
    actiscope.inspect(model)
    return
"""
SETTINGS = "[runtime]\nauto_instantiate = true\n"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def editor(browser, tmp_path):
    shutil.copy(Path(__file__).with_name("digits.py"), tmp_path)
    (tmp_path / "run.py").write_text(NOTEBOOK)
    (tmp_path / ".marimo.toml").write_text(SETTINGS)
    port, token = free_port(), secrets.token_hex(16)
    options = ["--headless", "--skip-update-check", f"--port={port}", f"--token-password={token}"]
    folders = {f"XDG_{name}_HOME": str(tmp_path) for name in ("CONFIG", "STATE", "CACHE")}
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(
            [sys.executable, "-m", "marimo", "edit", "run.py", *options],
            cwd=tmp_path,
            env=os.environ | folders,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ) as marimo,
        browser.new_page(viewport={"width": 1300, "height": 2000}) as page,
    ):
        try:
            eventually(lambda: is_listening(port), timeout=90)
            page.goto(f"http://127.0.0.1:{port}/?access_token={token}")
            yield page
        finally:
            (tmp_path / "stop").touch()
            marimo.terminate()


def test_the_picture_moves_while_a_cell_runs_and_the_controls_answer_afterwards(editor, tmp_path):
    views = editor.locator(".actiscope-view")
    scope = Widget(views.first).wait_for_picture()
    scope.wait_for_motion(3)
    expect(scope.part("problem")).to_contain_text("clicks or keys while a cell runs")
    expect(scope.part("timeline-reading")).to_contain_text("loss")
    expect(scope.row("scores")).to_be_visible()
    expect(scope.part("pause")).to_have_count(0)
    scope.pick("Layer", "scores")
    (tmp_path / "stop").touch()
    expect(scope.statistic("shape")).to_have_text("16 × 10")
    expect(scope.part("problem")).to_be_hidden()
    scope.row("conv2").click()
    expect(scope.statistic("shape")).to_have_text("16 × 12 × 6 × 6")
    expect(Widget(views.nth(1)).wait_for_picture().statistic("shape")).to_have_text("7 × 7")
    expect(editor.locator(".actiscope-report")).to_contain_text("5,050 parameters")
    with editor.expect_popup() as opened:
        scope.press("Pop out")
    expect(Widget(opened.value.locator("body")).statistic("shape")).to_have_text("16 × 12 × 6 × 6")
