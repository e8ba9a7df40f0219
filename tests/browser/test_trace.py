import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from playwright.sync_api import expect

from tests.browser.jupyter import Widget
from tests.support import eventually

NASTY = "<img src=x onerror=hacked=1>"
TRACE = f"""import collections, torch, actiscope
from torch import nn
first = nn.Sequential(nn.Conv2d(1, 1, 3), nn.Tanh())
model = nn.Sequential(collections.OrderedDict([("first", first), ({NASTY!r}, nn.Conv2d(1, 1, 3))]))
trace = actiscope.trace(model, torch.randn(1, 1, 12, 12))
trace"""
CLASH = "W, x = torch.ones(6, 4), torch.ones(5)\nactiscope.trace(lambda: W @ x.exp())"
LIVE = """import os
net = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
net[1].bias.data -= 100
scope, optimizer = actiscope.watch(net), torch.optim.SGD(net.parameters(), 0.01)
while not os.path.exists("stop"):
    optimizer.zero_grad()
    net(torch.randn(64, 8)).square().mean().backward()
    optimizer.step()"""

CHECK = """import actiscope
from tests.wiring.models import Text, padded
actiscope.check(Text("no causal mask"), *padded(), causal=True)"""
NO_RESIDUAL = """from benchmarks.diagnosis.parts import GPT, text, train
gpt = GPT(depth=4)
for block in gpt.blocks:
    block.residual = 0
scope = actiscope.watch(gpt)
losses = train(gpt, batch=text)"""


def press(widget, name):
    widget.root.get_by_role("button", name=name, exact=True).click()


def test_a_chain_survives_a_reload_and_fits_a_small_screen(open_notebook):
    cell = "import actiscope, digits\nactiscope.trace(digits.cnn(), digits.IMAGES[:8])"
    notebook = open_notebook(cell, "actiscope.trace(digits.cnn(), digits.IMAGES[:8, None])")
    notebook.page.set_viewport_size({"width": 1280, "height": 720})
    notebook.run(0)
    widget = notebook.scope().wait_for_picture()
    hidden = "e => e.scrollWidth - e.clientWidth + e.scrollHeight - e.clientHeight"
    assert widget.part("equation").evaluate(hidden) == 0
    assert widget.part("equation").bounding_box()["height"] < 100  # one row
    press(widget, "Build")
    widget.root.get_by_label("Start from").fill("conv2")
    for block in ("+ activation", "+ pool", "+ reduce"):
        press(widget, block)
    expect(widget.statistic("shape")).to_have_text("12 × 3 × 3")
    notebook.save()
    notebook.page.reload()
    widget.reveal()
    outcomes = ["8 × 12 × 6 × 6", "8 × 12 × 6 × 6", "8 × 12 × 3 × 3", "12 × 3 × 3"]
    expect(widget.root.locator(".actiscope-outcome")).to_have_text(outcomes)
    expect(widget.part("program")).to_contain_text("x = x.mean(0)")
    assert widget.part("program").evaluate(hidden) == 0
    widget.root.get_by_label("size", exact=True).first.click()
    expect(widget.part("program")).not_to_contain_text("mean")
    notebook.run(1)
    failed = notebook.scope(1).wait_for_picture()
    expect(failed.part("usual-fix")).to_contain_text("would make [8, 1, 1, 8, 8] fit")
    expect(failed.part("clashing")).to_have_text("(5 axes)")


def titles(widget):
    return widget.root.locator(".actiscope-title-name")


def test_stepping_following_building_and_the_live_graph(open_notebook, server):
    check = "*code, last = open('chain.py').readlines(); exec(''.join(code)); x = eval(last)\n"
    check += "print(x.shape, f'{x.max():.4g}')"
    notebook = open_notebook(TRACE, check, CLASH, LIVE)
    page = notebook.page
    page.set_viewport_size({"width": 1650, "height": 1200})
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    notebook.run(0)
    widget = notebook.scope().wait_for_picture()
    expect(widget.part("position")).to_have_text("forward 1 of 3")

    press(widget, "Next operation")
    expect(titles(widget)).to_have_text(["first.0:conv2d", "first.1:tanh"])
    widget.part("port").press("ArrowRight")
    expect(widget.part("position")).to_have_text("forward 3 of 3")
    expect(titles(widget)).to_have_count(4)
    before = widget.all_pixels()

    # The result is the last of four panes, and 8 × 8.
    box = widget.image.bounding_box()
    widget.image.click(position={"x": 0.76 * box["width"], "y": 0.8 * box["height"]})
    expect(widget.part("meaning")).to_contain_text("for any input and weights")
    row, column = map(int, re.findall(r"\d+", widget.part("element").inner_text())[-2:])
    expect(widget.part("depends")).to_contain_text(
        f"input[0, 0, {row}:{row + 5}, {column}:{column + 5}]"
    )
    expect(widget.root.locator(".actiscope-node[data-influence=up]")).to_have_count(3)

    def coloured(pixels):
        return np.count_nonzero(
            np.ptp(pixels[: len(pixels) // 2, : pixels.shape[1] // 2], axis=-1) > 8
        )

    eventually(lambda: 0.04 < coloured(widget.all_pixels()) / coloured(before) < 0.14)  # 9 of 100
    press(widget, "By gradient")
    expect(widget.part("meaning")).to_contain_text("The colours are derivatives")
    press(widget, "The sum")
    expect(titles(widget).first).to_have_text("window")
    total, element = re.findall(r"-?[\d.]+\d", widget.part("sum").inner_text())[-2:]
    assert abs(float(total) - float(element)) < 1e-4

    press(widget, "Let go")
    press(widget, "Play")
    expect(widget.part("position")).to_have_text("backward 3 of 3")
    expect(titles(widget).first).to_have_text("∇ first.0:conv2d")

    with page.expect_download() as download:
        press(widget, "Save SVG")
    drawing = ElementTree.parse(download.value.path()).getroot()
    assert any(NASTY in text for text in drawing.itertext())
    assert not [each for each in drawing.iter() if each.tag.endswith("img")]
    press(widget, "Memory")
    expect(widget.part("memory-map")).to_contain_text("parameters 80 B")

    press(widget, "Build")
    press(widget, "+ pool")
    press(widget, "+ einops")
    widget.root.get_by_label("pattern", exact=True).first.fill("a b -> b a")
    expect(widget.root.locator(".actiscope-outcome").last).to_contain_text("expected 2 dims")
    widget.root.get_by_label("pattern", exact=True).first.fill("1 1 h w -> (w h)")
    expect(widget.statistic("shape")).to_have_text("25")
    widget.part("copy-program").click()
    (server.folder / "chain.py").write_text(page.evaluate("navigator.clipboard.readText()"))
    notebook.run(1)
    assert notebook.printed(1) == f"torch.Size([25]) {widget.statistic('max').inner_text()}\n"

    notebook.run(2)
    second = notebook.scope(1).wait_for_picture()
    expect(second.root.locator(".actiscope-clashing")).to_have_text(["4", "5"])
    expect(widget.part("lamp")).to_be_hidden()

    notebook.run(3)
    live = notebook.scope(2).wait_for_picture()
    press(live, "Graph")
    sick = live.root.locator(".actiscope-node[data-health=warning]")
    expect(sick).to_contain_text("ReLU", timeout=30_000)
    sick.click()
    expect(live.part("name")).to_have_text("2")
    assert notebook.status() == "busy"
    (server.folder / "stop").touch()
    assert (notebook.errors, page.evaluate("window.hacked")) == ([], None)


def test_a_reopened_notebook_has_the_checklist_and_no_error_for_its_buttons(open_notebook, server):
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
    notebook = open_notebook(start + CHECK)
    notebook.run(0)
    page = notebook.page
    expect(page.get_by_role("button", name="Trace layers.1.mix")).to_be_visible(timeout=60_000)
    notebook.save()
    server.end_kernels()
    page.reload()
    expect(page.get_by_text("Output depends on later tokens at layers.1.mix")).to_be_visible()
    expect(page.get_by_text("model not found")).to_have_count(1)
    expect(page.get_by_text("model not found")).to_be_hidden()


def test_a_checks_failure_opens_in_the_trace_and_signals_in_the_overview(open_notebook):
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
    notebook = open_notebook(start + CHECK, NO_RESIDUAL)
    notebook.run_all()
    output = notebook.page.locator(".jp-OutputArea").first
    expect(output).to_contain_text("Output depends on later tokens at layers.1.mix", timeout=60_000)
    output.get_by_role("button", name="Trace layers.1.mix").click()
    traced = Widget(output.locator(".actiscope")).wait_for_picture()
    expect(titles(traced).last).to_contain_text("1.mix.out:linear")

    scope = Widget(notebook.page.locator(".jp-OutputArea").nth(1).locator(".actiscope"))
    expect(scope.part("headline")).to_contain_text("Tokens become alike at blocks.", timeout=60_000)
    scope.part("badge").click()
    scope.part("show").click()
    expect(scope.root.locator("[data-statistic=token_similarity]")).to_be_visible()
    offered = scope.root.locator(".actiscope-choose option:not([hidden])")
    expect(offered.filter(has_text="attention")).to_have_count(2)
    expect(offered.filter(has_text="expert")).to_have_count(0)
    expect(scope.root.locator("[role=treeitem][aria-selected=true]")).to_have_attribute(
        "data-level", "warning"
    )
