"""The widget's layout, its one time cursor, and what a large model folds to."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.sick_models import CNN, GPT
from tests.browser.states import WIDTHS, bad_text, set_width, settled, states_of
from tests.support import eventually

PROBED = """
import actiscope, digits
model = digits.cnn()
scope = actiscope.watch(model)
scope.probe("fixed", lambda: model(digits.IMAGES[:4]), every=10)
digits.train(model, steps=35, step_time=0)
print("trained")
"""
FLAT = """
import actiscope, torch
model = torch.nn.Linear(4, 4)
scope = actiscope.watch(model)
for _ in range(3):
    model(torch.ones(2, 4))
"""
STEPS = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(28):
    (model(torch.ones(2, 4)).sum() * 0 + 2.3021 + step / 27 * 0.0009).backward()
    optimizer.step()
"""


def trained(open_notebook, cell):
    notebook = open_notebook(cell)
    notebook.run(0)
    eventually(lambda: "trained" in notebook.text(0), timeout=300)
    return notebook, notebook.scope().wait_for_picture()


def step_of(label):
    return int(re.search(r"step ([\d,]+)", label.inner_text())[1].replace(",", ""))


def test_a_large_models_sick_layer_is_found_rewound_and_compared_on_one_screen(open_notebook):
    notebook, widget = trained(open_notebook, GPT.cell)
    notebook.page.set_viewport_size({"width": 1280, "height": 720})
    expect(notebook.page.locator("#filebrowser")).to_be_visible()
    settled(widget).reveal()
    expect(widget.root).to_be_in_viewport(ratio=1)
    output = notebook.page.locator(".jp-OutputArea-output").first.bounding_box()
    assert widget.root.bounding_box()["width"] == pytest.approx(output["width"], abs=4)
    expect(widget.part("headline")).to_have_text(f"Exploding at {GPT.layer}")
    expect(widget.row(GPT.layer)).to_have_attribute("data-level", "warning")
    expect(widget.row("transformer.h.19")).to_have_attribute("aria-expanded", "false")

    widget.press("Before the problem")
    expect(widget.part("lamp")).to_have_text("rewound")
    expect(widget.part("name")).to_have_text(GPT.layer)
    step = step_of(widget.part("pass-label"))
    assert step < 36
    expect(widget.part("as-of")).to_have_text(f"at step {step}")
    before = float(widget.statistic("std").inner_text())
    listed = widget.row(GPT.layer).locator(".actiscope-chosen")
    assert float(listed.inner_text()) == pytest.approx(before, rel=0.05)
    widget.press("With the problem")
    eventually(lambda: float(widget.statistic("std").inner_text()) > 1000 * before)
    widget.press("Compare")
    widget.row(GPT.other).click()
    expect(widget.root.locator(".actiscope-title b")).to_have_text([GPT.layer, GPT.other])
    limits = widget.root.locator(".actiscope-essentials > .actiscope-caption")
    expect(limits).to_contain_text([" to ", " to "])
    assert limits.evaluate_all("all => all.map(e => e.scrollWidth - e.clientWidth)") == [0, 0]

    widget.row("transformer.h.20").locator(".actiscope-fold").click()
    expect(widget.row("transformer.h.20")).to_have_attribute("data-level", "warning")
    widget.dropdown("Find a layer").fill("c_proj")
    widget.pick("Statistic", "abs-max")
    widget.part("sort").click()
    expect(widget.root.get_by_role("treeitem").first).to_have_attribute("data-tap", GPT.layer)
    widget.press("Overview")
    titles = ["first layers", "norm", "attention", "MLP", "block output", "other layers"]
    expect(widget.root.locator(".actiscope-section bdi")).to_have_text(titles)
    widget.root.get_by_role("button", name="MLP 36 blocks").click()
    widget.root.get_by_title("Show each layer of transformer.h.20", exact=True).click()
    expect(widget.part("heat-map").get_by_title(GPT.layer)).to_have_text("mlp.c_proj")


def test_no_text_is_clipped_or_overlaps_in_any_state_at_any_width(open_notebook):
    notebook, widget = trained(open_notebook, CNN.cell)
    faults = []
    for width in WIDTHS:
        set_width(notebook, width)
        for state in states_of(widget.reveal(), CNN):
            faults += [(width, state, each) for each in bad_text(settled(widget))]
    assert not faults
    widget.press("Layer view")
    titles = settled(widget).root.locator(".actiscope-title-name")
    assert titles.evaluate_all("all => all.map(e => e.scrollWidth - e.clientWidth)") == [0] * 6
    widget.part("name").evaluate("name => { name.style.marginRight = '-20px' }")
    assert bad_text(widget) == ["overlapping: relu and output [0, :, :, :]"]


def test_panes_follow_a_probe_together_or_name_their_phases(open_notebook):
    _, widget = trained(open_notebook, PROBED)
    titles = widget.root.locator(".actiscope-title")
    widget.press("Compare")
    widget.pick("Layer", "conv2")
    expect(titles.nth(1)).to_contain_text("conv2")
    widget.pick("Phase", "fixed")
    for title in titles.all():
        expect(title).to_have_attribute("title", re.compile(" · fixed · "))

    widget.dropdown("Time").press("Home")
    expect(widget.part("pass-label")).to_contain_text("step 10 ")
    titles.nth(0).click()
    expect(widget.part("name")).to_have_text("conv1")
    widget.pick("Subtract", "this pass")
    expect(titles.nth(0)).to_contain_text("minus step 10")
    widget.press("Later")
    expect(widget.part("pass-label")).to_contain_text("step 20 ")
    titles.nth(1).click()
    expect(widget.dropdown("Subtract")).to_have_value("")
    widget.pick("Subtract", "this pass")
    expect(titles.nth(1)).to_contain_text("minus step 20")
    expect(titles.nth(0)).to_contain_text("minus step 10")

    widget.press("Close pane")
    expect(titles).to_have_count(1)
    widget.press("Compare")
    expect(titles).to_have_count(2)
    widget.pick("Phase", "train")
    expect(titles.locator(".actiscope-essentials")).to_contain_text(["fixed", "train"])


def test_a_nearly_flat_loss_has_two_ends_and_time_is_in_steps_once_there_are_any(open_notebook):
    notebook = open_notebook(FLAT, STEPS)
    notebook.run(0)
    widget = notebook.scope().wait_for_picture()
    expect(widget.part("as-of")).to_have_text("at pass 2")
    expect(widget.part("timeline-reading")).to_have_text("No loss seen")
    notebook.run(1)
    timeline = widget.reveal().part("timeline")
    expect(timeline.locator(".actiscope-range-high")).to_have_text("2.303")
    expect(timeline.locator(".actiscope-range-low")).to_have_text("2.302")
    expect(widget.part("as-of")).to_have_text(re.compile(r"at step \d+"))
    ends, plot = (timeline.locator(f".actiscope-{e}").bounding_box() for e in ("range", "plot"))
    assert ends["x"] + ends["width"] <= plot["x"]
