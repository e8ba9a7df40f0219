"""Windows and sound, from the widget."""

import contextlib

import numpy as np
import pytest
import torch
from playwright.sync_api import Error, expect

from tests.browser.jupyter import OVERHEAR, Widget
from tests.support import eventually

SET_UP = "import actiscope, digits, os, torch\nmodel = digits.cnn()"


def test_popping_out_of_a_busy_cell(open_notebook, desktop):
    display = f"os.environ['DISPLAY'] = {desktop.display!r}"
    notebook = open_notebook(SET_UP, f"{display}\nactiscope.watch(model)", "digits.train(model)")
    notebook.run_all()
    scope = notebook.scope().wait_for_picture()
    scope.pick("Layer", "relu")
    scope.part("pop-out").click()
    window = desktop.window()
    eventually(lambda: window.title == "relu – actiscope")
    first = window.picture()
    eventually(lambda: (window.picture() != first).any())

    window.press("Right")
    expect(scope.dropdown("Layer")).to_have_value("conv2")
    expect(scope.statistic("shape")).to_have_text("16 × 12 × 6 × 6")
    window.click(60, 47)
    expect(scope.dropdown("Layer")).to_have_value("conv1")
    scope.pick("Layer", "scores")
    eventually(lambda: window.title == "scores – actiscope")

    scope.pick("Layer", "flatten")  # whose cells are too small for numbers
    eventually(lambda: window.title == "flatten – actiscope")
    window.press("f")
    expect(scope.part("lamp")).to_have_text("frozen")
    window.point(100, 300)

    def equal():
        theirs, ours = scope.all_pixels(), window.picture()
        if theirs.shape != ours.shape:  # the last frames before a freeze can be smaller ones
            window.resize(theirs.shape[1] + 220, theirs.shape[0] + 120)
            return False
        cells = (theirs != 255).any(axis=2)  # the rest is the page, where labels are written
        return cells.any() and (theirs == ours)[cells].all()

    eventually(equal)
    window.press("f", "Escape")
    eventually(lambda: not desktop.windows())
    scope.wait_for_motion()
    assert (notebook.status(), desktop.windows()) == ("busy", [])
    notebook.stop_training()


@pytest.mark.parametrize("display", [None, "/no/such/socket:0"])
def test_with_no_display_it_opens_a_browser_window(open_notebook, display):
    setting = f"os.environ['DISPLAY'] = {display!r}" if display else "os.environ.pop('DISPLAY', 0)"
    notebook = open_notebook(SET_UP, f"{setting}\nactiscope.watch(model)", "digits.train(model)")
    notebook.run_all()
    scope = notebook.scope().wait_for_picture()
    if display:
        scope.part("pop-out").click()
        expect(scope.part("problem")).to_contain_text("Failed to open display")
    with notebook.page.expect_popup() as opening:
        scope.part("pop-out").click()
    page = opening.value
    alone = Widget(page.locator("body"))
    expect(alone.statistic("shape")).to_have_text("16 × 6 × 8 × 8")
    alone.wait_for_motion()
    if not display:
        alone.row("conv2").click()
        expect(scope.dropdown("Layer")).to_have_value("conv2")
        scope.pick("Layer", "scores")
        expect(alone.dropdown("Layer")).to_have_value("scores")
        alone.pick("Show", "weight")
        expect(scope.dropdown("Show")).to_have_value("weight")
        alone.pick("Subtract", "this pass")
        expect(scope.part("notes")).to_contain_text("minus step")
        alone.pick("View", "line")
        expect(scope.dropdown("View")).to_have_value("line")
        alone.image.click()
        page.keyboard.press("?")
        expect(alone.part("keys")).to_contain_text("Previous or next layer")
        page.keyboard.press("Escape")
        expect(alone.part("keys")).to_be_hidden()
    # There is no page left to release the key in.
    with page.expect_event("close"), contextlib.suppress(Error):
        page.keyboard.press("Escape")
    scope.wait_for_motion()
    notebook.stop_training()


def test_a_hook_shows_itself_and_plays_its_tensor(open_notebook):
    loop = """
while not os.path.exists("stop"):
    stems = torch.rand(1, 3, 2, 16_000)
    stems[0, 1, 0, 5], stems[0, 1, 1, 9] = torch.nan, -4
    kept.append(hook(stems)[0, 1].clone())
    time.sleep(0.05)
torch.save(kept[2:], "conv2.pt")  # passes count from the end of the warm-up"""
    hook = "hook, kept = actiscope.VisualizationHook('stems', sample_rate=8000), []"
    notebook = open_notebook(f"import actiscope, os, time, torch\n{hook}", loop)
    notebook.run_all()
    scope, page = notebook.scope().wait_for_picture(), notebook.page
    scope.pick("Channel", "1")
    expect(scope.part("subject")).to_have_text("output spectrogram of sample 0, channel 1")
    page.evaluate(OVERHEAR)
    scope.root.get_by_role("button", name="Play Waveform").click()
    expect(scope.part("lamp")).to_have_text("frozen")
    number = int(scope.part("pass-label").inner_text().split("pass ")[1].replace(",", ""))
    left = lambda: scope.part("cursor").evaluate("line => parseFloat(line.style.left) || 0")  # noqa: E731
    first = eventually(left)
    eventually(lambda: left() > first)
    expect(scope.part("lamp")).to_have_text("live")
    expect(scope.part("cursor")).to_be_hidden()
    scope.root.get_by_role("button", name="Values").click()
    expect(scope.part("subject")).to_have_text("output [0, :, :, :]")

    notebook.stop_training()
    rate, heard = page.evaluate("heard")
    played = torch.load(notebook.folder / "conv2.pt")[number]
    assert rate == 8000
    np.testing.assert_array_equal(np.float32(heard), played.nan_to_num(0) / 4)

    # Running the cell again clears its output.
    (notebook.folder / "stop").unlink()
    notebook.run(1)
    expect(notebook.scope().reveal().part("lamp")).to_have_text("live")
    expect(page.locator(".actiscope")).to_have_count(1)
