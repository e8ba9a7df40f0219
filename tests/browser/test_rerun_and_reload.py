"""The view outlasts what people do to a notebook: run a cell again, save, reload and restart."""

import json

import pytest
import torch
from playwright.sync_api import expect

import actiscope
from tests.browser.jupyter import Widget
from tests.support import eventually

LOOP = """
import actiscope, digits, os
{setting}
model = digits.cnn()
scope = actiscope.watch(model)
scope.probe("fixed", lambda: model(digits.IMAGES[:4]), every=5)
digits.train(model)
"""
NO_DISPLAY = LOOP.format(setting="os.environ.pop('DISPLAY', None)")
SHORT = """
import actiscope, digits
actiscope.watch(model := digits.cnn())
digits.train(model, steps=3)
"""
TWO = """
import actiscope, digits
models = digits.cnn(), digits.cnn()
first, second = map(actiscope.watch, models)
first.select("relu")
first.pin("conv2")
digits.train(*models, steps=3)
"""


def run_again(notebook, cell=0):
    notebook.stop_training()
    for name in ("stop", "conv2.pt"):
        (notebook.folder / name).unlink()
    notebook.run(cell)


def saved_text(notebook):
    """The static preview's text in the file, after a save."""
    notebook.save()
    name = notebook.page.evaluate("jupyterapp.shell.currentWidget.context.path")
    outputs = json.loads((notebook.folder / name).read_text())["cells"][0]["outputs"]
    previews = [each["data"] for each in outputs if "text/html" in each.get("data", {})]
    return "".join(
        "".join(each["text/plain"]) for each in previews if "<img" in "".join(each["text/html"])
    )


def test_a_browser_window_and_the_panes_follow_a_cell_that_is_run_again(open_notebook):
    notebook = open_notebook(NO_DISPLAY)
    notebook.run(0)
    widget = notebook.scope().wait_for_picture()
    widget.press("Compare")
    widget.pick("Layer", "conv2")
    expect(widget.part("name")).to_have_text("conv2")
    chosen = {"Phase": "fixed", "View": "boxes", "Order": "energy", "Subtract": "kept"}
    for menu, key in chosen.items():
        widget.pick(menu, key)
    with notebook.page.expect_popup() as opening:
        widget.press("Pop out")
    alone = Widget(opening.value.locator("body"))
    alone.wait_for_motion(3)

    notebook.stop_training()
    old = widget.root.element_handle()
    run_again(notebook)
    eventually(lambda: not old.evaluate("box => box.isConnected"))
    for view in (widget.wait_for_picture(), alone):
        expect(view.part("lamp")).to_have_text("live")
        view.wait_for_motion(3)
        expect(view.root.locator(".actiscope-title b")).to_have_text(["conv1", "conv2"])
        for menu, key in chosen.items():
            expect(view.dropdown(menu)).to_have_value(key)
    alone.row("relu").click()
    expect(widget.dropdown("Layer")).to_have_value("relu")
    assert len(notebook.page.context.pages) == 2


def test_the_desktop_window_follows_a_cell_that_is_run_again(open_notebook, desktop):
    notebook = open_notebook(LOOP.format(setting=f"os.environ['DISPLAY'] = {desktop.display!r}"))
    notebook.run(0)
    widget = notebook.scope().wait_for_picture()
    widget.pick("Layer", "relu")
    widget.press("Pop out")
    window, before = desktop.window(), desktop.windows()
    eventually(lambda: window.title == "relu – actiscope")
    notebook.stop_training()
    old = widget.root.element_handle()
    run_again(notebook)
    eventually(lambda: not old.evaluate("box => box.isConnected"))
    widget.wait_for_picture().pick("Layer", "conv2")
    eventually(lambda: window.title == "conv2 – actiscope")
    pictures = set()
    eventually(lambda: pictures.add(window.picture().tobytes()) or len(pictures) > 3)
    window.press("Right")
    expect(widget.dropdown("Layer")).to_have_value("flatten")
    assert desktop.windows() == before


def test_each_scope_of_a_cell_keeps_its_view_and_its_pins_do_not_pile_up(open_notebook):
    notebook = open_notebook(TWO)
    notebook.run(0)
    first, second = notebook.scope(0).wait_for_picture(), notebook.scope(1).wait_for_picture()
    eventually(lambda: notebook.cells()[0]["execution_count"])
    second.pick("Layer", "scores")
    expect(second.part("name")).to_have_text("scores")
    first.reveal().press("Compare")
    first.pick("Layer", "flatten")
    expect(first.part("name")).to_have_text("flatten")
    for count in (2, 3):
        notebook.run(0)
        eventually(lambda n=count: notebook.cells()[0]["execution_count"] == n)
        titles = first.reveal().root.locator(".actiscope-title b")
        expect(titles).to_have_text(["relu", "conv2", "flatten"])
        expect(second.reveal().part("name")).to_have_text("scores")


def test_a_save_has_the_picture_on_screen_also_after_a_reload(open_notebook):
    notebook = open_notebook(NO_DISPLAY)
    notebook.run(0)
    widget = notebook.scope().wait_for_picture()
    # The preview is otherwise renewed only every 30 s.
    eventually(lambda: saved_text(notebook).startswith("conv1 output"), timeout=10)
    widget.pick("Layer", "conv2")
    eventually(lambda: saved_text(notebook).startswith("conv2 output"), timeout=10)
    notebook.page.reload()
    widget.wait_for_picture().pick("Layer", "scores")
    eventually(lambda: saved_text(notebook).startswith("scores output"), timeout=10)
    assert len(notebook.cells()[0]["outputs"]) == 2


# The widget manager waits 4 s for the kernel. A slow link or a busy machine uses up some of that.
LESS_PATIENT = """
const wait = window.setTimeout;
window.setTimeout = (work, time, ...rest) => wait(work, time === 4000 ? 2900 : time, ...rest);
"""


@pytest.mark.parametrize("kernel", ["ipykernel7", "ipykernel6"])
def test_a_slow_reload_in_mid_cell_brings_the_widget_back(open_notebook, kernel):
    notebook = open_notebook(NO_DISPLAY, kernel=kernel)
    notebook.run(0)
    widget = notebook.scope().wait_for_picture()
    notebook.save()
    notebook.page.on("dialog", lambda dialog: dialog.accept())
    notebook.page.add_init_script(LESS_PATIENT)
    notebook.page.reload()
    widget.wait_for_picture().wait_for_motion(3)
    assert notebook.status() == "busy"


@pytest.mark.parametrize("has_older_output", [False, True])
def test_a_reload_before_saving_brings_the_view_back(open_notebook, has_older_output):
    notebook = open_notebook(NO_DISPLAY)
    notebook.run(0)
    widget = notebook.scope().wait_for_picture()
    if has_older_output:
        eventually(lambda: saved_text(notebook))
        old = widget.root.element_handle()
        run_again(notebook)
        eventually(lambda: not old.evaluate("box => box.isConnected"))
    widget.wait_for_picture().wait_for_motion(3)
    notebook.page.on("dialog", lambda dialog: dialog.accept())
    notebook.page.reload()
    widget.wait_for_picture().wait_for_motion(3)
    widget.pick("Layer", "scores")
    expect(widget.statistic("shape")).to_have_text("16 × 10")
    expect(notebook.page.get_by_text("model not found")).to_have_count(0)
    assert len(notebook.cells()[0]["outputs"]) == 2

    # An output that the user has cleared stays so, and the run can still be reached.
    notebook.activate(0)
    notebook.command("notebook:clear-cell-output")
    with actiscope.attach() as attached:
        assert attached.is_running
        assert attached.stats("scores").shape == (16, 10)
    notebook.save()
    notebook.page.reload()
    eventually(lambda: notebook.page.evaluate("window.jupyterapp?.shell.currentWidget?.model"))
    notebook.page.wait_for_timeout(4000)
    assert notebook.cells()[0]["outputs"] == []


@pytest.mark.parametrize("ending", ["restart", "shutdown"])
def test_widgets_say_that_their_kernel_has_gone(open_notebook, server, ending):
    torch.save({"weight": torch.eye(3)}, server.folder / "eye.pt")
    notebook = open_notebook(SHORT, "actiscope.inspect('eye.pt')")
    notebook.run_all()
    widget, page = notebook.scope().wait_for_picture(), notebook.page
    report = Widget(page.locator(".actiscope-report"))
    report.press("Layers")
    with page.expect_popup() as opening:
        widget.part("pop-out").click(modifiers=["Shift"])
    alone = Widget(opening.value.locator("body"))
    context = "jupyterapp.shell.currentWidget.sessionContext"
    page.evaluate(f"{context}.{'restartKernel' if ending == 'restart' else 'shutdown'}()")
    expect(widget.part("lamp")).to_have_text("disconnected")
    expect(widget.part("problem")).to_contain_text("Run the cell again")
    for menu in ("Layer", "Show"):
        expect(widget.dropdown(menu)).to_be_disabled()
    expect(widget.part("pause")).to_be_hidden()
    expect(widget.statistic("shape")).to_have_text("16 × 6 × 8 × 8")
    report.row("weight").click()
    expect(report.part("report-notice")).to_contain_text("restarted or shut down")
    expect(alone.part("lamp")).to_have_text("disconnected")
    if ending == "restart":
        eventually(lambda: notebook.status() == "idle")
        notebook.run(0)
        expect(alone.part("pause")).to_be_visible(timeout=120_000)


@pytest.mark.parametrize("kernel", ["ipykernel7", "ipykernel6"])
def test_jupyters_status_stays_busy_while_the_widget_is_used(open_notebook, server, kernel):
    notebook = open_notebook(NO_DISPLAY, kernel=kernel)
    notebook.run(0)
    widget = notebook.scope().wait_for_picture()
    notebook.page.evaluate(
        """() => {
            window.statuses = [];
            const context = jupyterapp.shell.currentWidget.sessionContext;
            context.statusChanged.connect((_, status) => statuses.push(status));
        }"""
    )
    for layer in ("relu", "conv2", "scores"):
        widget.pick("Layer", layer)
        expect(widget.part("name")).to_have_text(layer)
        widget.wait_for_motion()
    assert notebook.page.evaluate("statuses") == []
    notebook.stop_training()
    assert notebook.page.evaluate("statuses")[0] == "idle"
