"""The instrument itself: its controls, its looks and its life in a notebook."""

import io
import re

import numpy as np
import PIL.Image
import psutil
from playwright.sync_api import expect

from tests.support import eventually, is_gone, renderers, rings

SET_UP = "import actiscope, digits, os, torch\nmodel = digits.cnn()\nprint(os.getpid())"


def corner_colour(scope):
    return PIL.Image.open(io.BytesIO(scope.image.screenshot())).convert("RGB").getpixel((3, 3))


def test_controls_on_a_dense_screen(open_notebook):
    evaluate = "with torch.no_grad():\n    model(digits.IMAGES[:5])"
    notebook = open_notebook(
        SET_UP, "actiscope.watch(model)", f"{evaluate}\ndigits.train(model)", density=2
    )
    notebook.run(0)
    notebook.run(1)
    scope, page = notebook.scope().reveal(), notebook.page
    expect(scope.part("message")).to_have_text("No forward pass yet.")
    expect(page.locator(".actiscope")).to_have_count(1)
    notebook.run(2)
    scope.wait_for_picture()
    expect(scope.part("lamp")).to_have_text("live")
    expect(scope.part("meters")).to_have_text(
        re.compile(r"[1-9][\d.]* fps.*adds .*% to step time.*on the [CG]PU")
    )

    scope.dropdown("batch index").fill("3")
    scope.pick("Channel", "2")
    expect(scope.part("subject")).to_have_text("output [3, 2, :, :]")
    scope.pick("Phase", "eval")
    expect(scope.statistic("shape")).to_have_text("5 × 6 × 8 × 8")
    scope.pick("Show", "output gradient")
    expect(scope.part("message")).to_contain_text("Gradients were turned off")
    scope.pick("Phase", "train")
    expect(scope.part("message")).to_be_hidden()

    scope.pick("Show", "input")
    expect(scope.statistic("shape")).to_have_text("16 × 1 × 8 × 8")
    scope.image.click()
    page.keyboard.press("ArrowRight")
    expect(scope.dropdown("Layer")).to_have_value("relu")
    expect(scope.statistic("shape")).to_have_text("16 × 6 × 8 × 8")
    page.keyboard.press("ArrowUp")
    expect(scope.part("gamma")).to_have_text("1.1")

    scope.root.get_by_role("button", name="Freeze").click()
    expect(scope.part("lamp")).to_have_text("frozen")
    frozen_at = scope.part("pass-label").inner_text()
    scope.pick("Colours", "gray")
    scope.pick("Scale", "dB")
    expect(scope.part("low")).to_have_text("-80 dB")
    pixels = np.array(PIL.Image.open(io.BytesIO(scope.image.screenshot())).convert("RGB"))
    assert np.median(np.ptp(pixels[50:-50, 200:-200], axis=-1)) == 0

    eventually(lambda: scope.image.evaluate("i => i.naturalHeight === 2 * i.height"))
    scope.point_at(0.5, 0.3)
    page.mouse.wheel(0, -720)
    expect(scope.part("notes")).to_contain_text("zoom")
    labels = scope.part("labels").inner_html()
    page.mouse.down()
    scope.point_at(0.05, 0.95)
    page.mouse.up()
    eventually(lambda: scope.part("labels").inner_html() != labels)
    scope.image.dblclick()
    expect(scope.part("notes")).not_to_contain_text("zoom")
    assert scope.part("pass-label").inner_text() == frozen_at
    scope.root.get_by_role("button", name="Freeze").click()
    scope.wait_for_motion()


def test_a_second_view_resizing_themes_and_hiding(open_notebook):
    notebook = open_notebook(SET_UP, "actiscope.watch(model)\ndigits.train(model)")
    notebook.run_all()
    scope, page = notebook.scope().wait_for_picture(), notebook.page

    def drawn_at_its_own_size(view):
        sizes = "i => Math.hypot(i.naturalWidth - i.width, i.naturalHeight - i.height) < 3"
        return view.image.evaluate(sizes)

    box, height = scope.part("view").bounding_box(), scope.image.evaluate("i => i.naturalHeight")
    x, y = box["x"] + box["width"] - 4, box["y"] + box["height"] - 4
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x, y - 100, steps=2)
    page.mouse.up()
    eventually(lambda: scope.image.evaluate("image => image.naturalHeight") == height - 100)

    notebook.activate(1)
    notebook.command("notebook:create-output-view")
    beside = notebook.scope(1).wait_for_picture()
    beside.wait_for_motion()
    eventually(lambda: drawn_at_its_own_size(scope) and drawn_at_its_own_size(beside))
    beside.pick("Layer", "scores")
    expect(scope.part("name")).to_have_text("scores")

    assert min(corner_colour(beside)) > 250
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    eventually(lambda: max(corner_colour(beside)) < 40)

    scope.root.evaluate("box => { box.style.display = 'none' }")
    beside.wait_for_motion(15)
    last = scope.part("pass-label").text_content()
    beside.wait_for_motion(15)
    assert scope.part("pass-label").text_content() == last


def test_rerun_interrupt_close_and_kill(open_notebook):
    hostile = """
odd = torch.nn.Sequential()
odd.add_module("<img src=x onerror=alert(1)>", torch.nn.ReLU())
actiscope.watch(odd)
odd(torch.tensor([1.0, torch.nan]));
"""
    fresh = "model = digits.cnn()\nscope = actiscope.watch(model, renderer='cpu')\nscope.widget"
    notebook = open_notebook(SET_UP, fresh, "digits.train(model)", "scope.close()", hostile)
    notebook.run(0)
    kernel = int(notebook.printed(0))
    notebook.run(1)
    scope = notebook.scope().reveal()
    (first,) = eventually(lambda: renderers(kernel))
    scope.pick("Layer", "conv2")
    expect(scope.part("name")).to_have_text("conv2")
    notebook.run(1)
    eventually(lambda: is_gone(first))
    expect(scope.part("message")).to_have_text("No forward pass yet.")
    expect(notebook.page.locator(".actiscope")).to_have_count(1)
    expect(scope.dropdown("Layer")).to_have_value("conv2")

    notebook.run(2)
    scope.wait_for_picture().wait_for_motion()
    (second,) = renderers(kernel)
    notebook.command("notebook:interrupt-kernel")
    assert notebook.printed(2) == "KeyboardInterrupt"
    scope.reveal().pick("Layer", "scores")
    expect(scope.statistic("shape")).to_have_text("16 × 10")
    assert not is_gone(second)

    notebook.run(3)
    expect(scope.part("lamp")).to_have_text("closed")
    expect(scope.dropdown("Layer")).to_be_disabled()
    expect(scope.statistic("shape")).to_have_text("16 × 10")
    eventually(lambda: not renderers(kernel) and not rings(kernel))

    notebook.run(4)
    odd = notebook.scope(1).wait_for_picture()
    expect(odd.part("name")).to_have_text("<img src=x onerror=alert(1)>")
    expect(odd.statistic("NaN")).to_have_text("1")
    expect(odd.part("marks")).to_have_text("NaN")
    expect(odd.image).to_have_count(1)
    children = renderers(kernel)
    psutil.Process(kernel).kill()
    eventually(lambda: children and all(map(is_gone, children)))
