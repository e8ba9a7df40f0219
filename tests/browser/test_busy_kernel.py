"""The widget answers while the training cell runs, with Jupyter's default settings."""

import re

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from tests.browser.proxy import Proxy
from tests.support import eventually

SET_UP = """
import actiscope, digits, ipykernel
model, other = digits.cnn(), digits.cnn()
print(ipykernel.version_info[0])
"""
KERNELS = pytest.mark.parametrize("kernel", ["ipykernel7", "ipykernel6"])


def explore(notebook, scope):
    """As a user would. Returns the pass, index and value that were hovered."""
    scope.wait_for_picture().wait_for_motion()
    scope.pick("Layer", "scores")
    expect(scope.statistic("shape")).to_have_text("16 × 10")
    scope.pick("Layer", "conv2")
    expect(scope.statistic("shape")).to_have_text("16 × 12 × 6 × 6")
    expect(scope.part("name")).to_have_text("conv2")
    tiles = scope.root.locator(".actiscope-tile")
    expect(tiles).to_have_count(12)
    scope.wait_for_motion()

    seventh = tiles.nth(7).bounding_box()
    notebook.page.mouse.move(seventh["x"] + 40, seventh["y"] + 50)
    notebook.page.mouse.wheel(0, -240)
    expect(scope.part("notes")).to_contain_text("zoom 2×")
    assert tiles.count() < 12
    hovered = scope.hovered()
    assert hovered[1][:2] == [0, 7]
    eventually(lambda: notebook.status() == "busy")
    assert notebook.text(2) == ""
    return hovered


def assert_hovered_truly(notebook, *hovers):
    notebook.stop_training()
    outputs = torch.load(notebook.folder / "conv2.pt")
    for pass_index, index, value in hovers:
        assert np.float32(value) == outputs[pass_index][tuple(index)].item()


BLOCK_THE_VIEWER = """
import threading, time
from pathlib import Path

scope = actiscope.watch(model)

def until(condition):
    while not condition():
        time.sleep(0.01)

def block():
    Path("blocked").touch()
    until(lambda: scope._source.data.breaks.halt or Path("stop").exists())
    Path("blocked").rename("paused")

def later():
    until(Path("block").exists)
    scope._viewer.worker.post(block)

threading.Thread(target=later, daemon=True).start()
digits.train(model)
"""


@KERNELS
def test_pause_does_not_wait_for_a_viewer_that_is_busy(open_notebook, kernel):
    notebook = open_notebook(SET_UP, BLOCK_THE_VIEWER, kernel=kernel)
    notebook.run_all()
    scope = notebook.scope().wait_for_picture()
    (notebook.folder / "block").touch()
    eventually((notebook.folder / "blocked").exists)
    scope.press("Pause")
    eventually((notebook.folder / "paused").exists)
    expect(scope.root).to_contain_text("Paused in step")
    scope.press("Resume")
    scope.wait_for_motion()
    for name in ("block", "paused"):
        (notebook.folder / name).unlink()


@KERNELS
def test_exploring_two_scopes_before_and_after_a_reload(open_notebook, kernel):
    watch = "scope = actiscope.watch(model)\nactiscope.watch(other)\n"
    watch += "digits.train(model, other, computes=True)"
    notebook = open_notebook(SET_UP, watch, "print('next')", kernel=kernel)
    notebook.run(0)
    assert notebook.printed(0) == f"{kernel[-1]}\n"
    notebook.run(1)
    first, second = notebook.scope(0), notebook.scope(1)
    before = explore(notebook, first)

    second.wait_for_picture().wait_for_motion()
    second.pick("Show", "weight")
    expect(second.statistic("shape")).to_have_text("6 × 1 × 3 × 3")
    expect(first.statistic("shape")).to_have_text("16 × 12 × 6 × 6")

    notebook.save()
    notebook.page.reload()
    first.reveal()
    expect(first.dropdown("Layer")).to_have_value("conv2")
    after = explore(notebook, first)
    assert after[0] > before[0]
    assert_hovered_truly(notebook, before, after)


@pytest.mark.parametrize(
    ("app", "kernel"), [("lab", "ipykernel6"), ("lab", "ipykernel7"), ("notebook", "ipykernel7")]
)
def test_run_all_keeps_order_and_outputs_and_layers_can_be_browsed_after(
    open_notebook, app, kernel
):
    train = "scope = actiscope.watch(model)\ndigits.train(model)\nprint('trained')"
    cells = (SET_UP, train, "print(scope.taps[-1])", "1 / 0", "print('never')")
    notebook = open_notebook(*cells, app=app, kernel=kernel)
    notebook.run_all()
    scope = notebook.scope()
    assert_hovered_truly(notebook, explore(notebook, scope))

    notebook.printed(3)
    outputs = [f"{kernel[-1]}\n", "trained\n", "model\n", "ZeroDivisionError", ""]
    assert [notebook.text(cell) for cell in range(5)] == outputs
    assert [cell["execution_count"] for cell in notebook.cells()] == [1, 2, 3, 4, None]
    for layer, shape in {"conv1": "16 × 6 × 8 × 8", "flatten": "16 × 432"}.items():
        scope.reveal().pick("Layer", layer)
        expect(scope.statistic("shape")).to_have_text(shape)
    eventually(lambda: notebook.status() == "idle")


def test_a_slow_link_gets_smaller_frames_and_recovers_from_a_drop(open_notebook, server):
    proxy = Proxy(server.port)
    train = "scope = actiscope.watch(model)\ndigits.train(model)"
    notebook = open_notebook(SET_UP, train, port=proxy.port)
    notebook.run_all()
    scope = notebook.scope().wait_for_picture()
    proxy.throttle(2e6, 0.15)
    scope.pick("Layer", "flatten")
    expect(scope.part("notes")).to_contain_text("lowered to suit the connection")
    scope.wait_for_motion()

    proxy.lose_data()
    expect(scope.part("lamp")).to_have_text(re.compile("idle|last picture"))
    proxy.drop_connections()
    expect(scope.part("lamp")).to_have_text("live", timeout=60_000)
    scope.wait_for_motion()
    scope.pick("Layer", "scores")
    expect(scope.statistic("shape")).to_have_text("16 × 10")
    proxy.close()


def test_a_kernel_that_cannot_be_overheard_gets_timed_frames_and_a_note(open_notebook):
    # As far as actiscope can tell, this is some other kernel.
    disguise = """
import types
from actiscope.ui.notebook import host, inbox
shell = get_ipython()
kernel = types.SimpleNamespace(get_parent=shell.kernel.get_parent)
host.inbox_of = lambda _: inbox.Inbox(types.SimpleNamespace(kernel=kernel, events=shell.events))
scope = actiscope.watch(model)
digits.train(model)
"""
    notebook = open_notebook(SET_UP, disguise)
    notebook.run_all()
    scope = notebook.scope().wait_for_picture()
    expect(scope.part("problem")).to_contain_text("clicks or keys while a cell runs")
    scope.wait_for_motion(3)
    scope.pick("Layer", "scores")
    notebook.stop_training()
    expect(scope.statistic("shape")).to_have_text("16 × 10")
    expect(scope.part("problem")).to_be_hidden()
