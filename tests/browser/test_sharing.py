"""An exported page, a recording's widget, and a notebook that is read with no kernel."""

import base64
import io
import math
import re
import subprocess
import sys
from collections import OrderedDict

import nbformat
import numpy as np
import PIL.Image
import pytest
import torch
from playwright.sync_api import expect
from torch import nn

from tests.browser.jupyter import Notebook, Widget
from tests.support import eventually, train

NASTY = "</script><b>x"
WATCH = "import actiscope, digits\nmodel = digits.cnn()\nscope = actiscope.watch(model, every=1)"


def preview_of(cell):
    """Its picture and its text."""
    data = cell["outputs"][1]["data"]
    encoded = re.search(r'base64,([^"]+)', "".join(data["text/html"]))
    picture = encoded and PIL.Image.open(io.BytesIO(base64.b64decode(encoded[1])))
    return picture, "".join(data["text/plain"])


def test_an_exported_page_works_offline_and_names_stay_text(browser, watch, tmp_path):
    layers = {"constructor": nn.Linear(4, 8), "<!--<script>": nn.Tanh(), NASTY: nn.Linear(8, 2)}
    model = type(NASTY, (nn.Sequential,), {})(OrderedDict(layers))
    scope = watch(model, every=1, guard=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(20):
        train(model, 1, optimizer)
        scope.log(**{NASTY: step})
    model[2].bias.data[1] = math.inf
    model(torch.randn(3, 4))
    scope.select("constructor", "weight")
    scope.export(path := tmp_path / "run.html")

    with browser.new_context(offline=True, viewport={"width": 1100, "height": 1200}) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda each: errors.append(each))
        page.on("console", lambda each: errors.append(each))
        page.goto(path.as_uri())
        view = Widget(page.locator(".actiscope-view"))
        expect(view.part("subject")).to_contain_text("weight")
        expect(view.statistic("shape")).to_have_text("8 × 4")
        assert view.all_pixels().std() > 10
        expect(view.part("what")).to_have_text(f"NaN or Inf at {NASTY}")
        expect(view.root.locator(".actiscope-scalar").first).to_contain_text(NASTY)
        expect(view.root.get_by_role("treeitem")).to_have_count(4)

        view.root.get_by_role("button", name="Show").click()
        expect(view.part("name")).to_have_text(NASTY)
        expect(view.statistic("Inf")).to_have_text("3")
        expect(view.part("marked")).to_be_visible()
        for tap in list(layers)[:2]:
            view.root.get_by_role("treeitem").filter(has_text=tap).click()
            expect(view.part("spread")).to_contain_text(tap)
            shown = float(view.statistic("max").text_content())
            assert shown == pytest.approx(scope.stats(tap).max, rel=1e-3)
        view.root.get_by_role("combobox").select_option("grad_rms")
        expect(view.part("readout")).to_contain_text("grad RMS, by layer and step")
        view.part("sort").click()
        listed = view.root.get_by_role("treeitem").locator(".actiscope-chosen")
        sizes = sorted(scope.history(tap, "output")["grad_rms"][-2] for tap in scope.taps)[::-1]
        eventually(
            lambda: [*map(float, listed.all_inner_texts())] == pytest.approx(sizes, rel=0.05)
        )
        view.part("back").click()
        expect(view.statistic("shape")).to_have_text("8 × 4")

        assert page.title() == NASTY
        assert page.locator("b:not([class])").count() == 0
        assert (requests, errors) == ([path.as_uri()], [])


def test_a_recording_is_followed_and_rewound_in_the_widget(open_notebook, server, watch):
    model, seen = nn.Sequential(nn.Linear(4, 8), nn.Tanh()), []
    model[0].register_forward_hook(lambda *call: seen.append(call[2].max().item()))
    scope = watch(model, every=1, record=server.folder / "followed.actiscope")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    notebook = open_notebook("import actiscope\nactiscope.open('followed.actiscope')")
    notebook.run_all()
    widget = notebook.scope().reveal()
    expect(widget.part("message")).to_have_text("No forward pass has been recorded.")
    for last in (4, 9):
        train(model, 5, optimizer)
        expect(widget.part("pass-label")).to_contain_text(f"step {last} ")
    scope.close()

    expect(widget.part("lamp")).to_have_text("recorded")
    expect(widget.part("pause")).to_be_hidden()
    widget.drag_time(0.25)
    expect(widget.part("pass-label")).to_contain_text("step 2 ")
    assert float(widget.statistic("max").text_content()) == pytest.approx(seen[2], rel=1e-3)
    widget.root.get_by_role("button", name="Latest").click()
    widget.pick("Layer", "1")
    expect(widget.part("name")).to_have_text("1")
    expect(widget.part("pass-label")).to_contain_text("step 9 ")
    expect(widget.root.get_by_role("treeitem")).to_have_count(3)


def test_a_saved_notebook_shows_the_last_picture_with_no_kernel(open_notebook, server, browser):
    notebook = open_notebook(WATCH, "digits.train(model, steps=30)")
    notebook.run_all()
    widget, still = notebook.scope().wait_for_picture(), notebook.page.get_by_alt_text("The last")
    eventually(lambda: "conv1 output, train step 29" in preview_of(notebook.cells()[0])[1])
    widget.pick("Layer", "conv2")
    eventually(lambda: "conv2 output, train step 29" in preview_of(notebook.cells()[0])[1])
    expect(still).to_be_hidden()
    notebook.save()
    name = notebook.page.evaluate("jupyterapp.shell.currentWidget.context.path")
    eventually(lambda: "conv2 output" in (server.folder / name).read_text())
    notebook.page.close()
    server.end_kernels()

    with browser.new_page() as page:
        Notebook(page, server, name)
        expect(page.get_by_alt_text("The last picture")).to_be_visible()
        expect(page.get_by_text("conv2 output, train step 29: 16 × 12 × 6 × 6")).to_be_visible()
        expect(page.get_by_text("This is a saved picture, not a live one.")).to_be_visible()
        error = page.get_by_text("model not found")
        expect(error).to_have_count(1)
        expect(error).to_be_hidden()


def test_nbconvert_keeps_one_small_picture_and_the_printers_images(tmp_path):
    """Noise is the picture that compresses least."""
    cells = [
        "import actiscope, torch\nmodel = torch.nn.Sequential(torch.nn.Identity())\n"
        "scope = actiscope.watch(model, every=1)",
        *["x = model(torch.randn(1, 1, 600, 1600))"] * 8,
        "print(f'max {x.max():.4g}')",
        "scope.close()\nx = torch.zeros(2, 5, 8, 8)\nx[0, 0] = x[1, 2] = 1\n"
        "with actiscope.ModelActivationPrinter(model, images=True):\n    model(x)",
    ]
    path = tmp_path / "run.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)]), path)
    command = [sys.executable, "-m", "nbconvert", "--to=notebook", "--execute", "--inplace", path]
    subprocess.run([*command, "--ExecutePreprocessor.store_widget_state=False"], check=True)

    first, *_, printed, drawn = nbformat.read(path, 4).cells
    picture, text = preview_of(first)
    assert printed.outputs[0].text.strip() in text
    assert "train pass 7:" in text  # there is no optimizer, and so no step
    assert np.array(picture).std() > 10
    assert path.stat().st_size < 10**6

    line, image = drawn.outputs
    assert "0 output" in line.text
    assert "\x1b[" in line.text
    pixels = np.array(PIL.Image.open(io.BytesIO(base64.b64decode(image.data["image/png"]))))
    red, blue = (np.argwhere((pixels == each).all(2)) for each in ([255, 0, 0], [0, 0, 255]))
    assert len(red) == len(blue) > 1000
    assert red[:, 1].max() < blue[:, 1].min()
