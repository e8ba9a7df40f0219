"""Pausing a cell, breakpoints, findings and the overview, as a user meets them."""

import pytest
from playwright.sync_api import expect

from tests.support import eventually

TWINS = """
import actiscope, copy, digits, torch
model = digits.cnn()
twin = copy.deepcopy(model)
scope = actiscope.watch(model)
torch.manual_seed(1)
digits.train(model)
steps = len(torch.load("conv2.pt"))
digits.Path("stop").unlink()
torch.manual_seed(1)
digits.train(twin, steps=steps, step_time=0)
print(all(map(torch.equal, model.parameters(), twin.parameters())))
"""
BREAKING = """
import actiscope, digits, torch
from torch import nn
class Log(nn.Module):
    calls = 0
    def forward(self, x):
        self.calls += 1
        return (x + (1 if self.calls < 30 else -1)).log()
model = digits.cnn()
model.relu = nn.Sequential(nn.ReLU(), Log())
model.spare = nn.Sequential(*(nn.Identity() for _ in range(300)))
scope = actiscope.watch(model, break_on="nonfinite")
digits.train(model)
"""


def step_in(scope):
    return int(scope.part("halt").inner_text().split()[3].replace(",", ""))


@pytest.mark.parametrize("kernel", ["ipykernel7", "ipykernel6"])
def test_pausing_stepping_browsing_and_resuming_change_nothing(open_notebook, kernel):
    notebook = open_notebook(TWINS, kernel=kernel)
    notebook.run(0)
    scope = notebook.scope().wait_for_picture()
    scope.wait_for_motion()
    scope.part("pause").click()
    expect(scope.part("halt")).to_contain_text("before the update")
    step = step_in(scope)
    scope.part("step").click()
    expect(scope.part("halt")).to_have_text(f"Paused in step {step + 1:,}, before the update.")
    scope.pick("Layer", "scores")
    expect(scope.statistic("shape")).to_have_text("16 × 10")
    expect(scope.part("pass-label")).to_contain_text(f"step {step + 1:,} ")
    scope.part("layer").click()
    expect(scope.root.locator(".actiscope-title")).to_have_count(6)
    expect(scope.root.locator(".actiscope-title").nth(4)).to_contain_text("weight gradient")
    scope.part("module").click()
    expect(scope.part("halt")).to_have_text(f"Paused in step {step + 2:,}, after conv1.")
    expect(scope.part("name")).to_have_text("conv1")
    assert (notebook.status(), scope.part("lamp").inner_text()) == ("busy", "paused")
    scope.part("pause").click()
    scope.wait_for_motion()

    scope.drag_time(0.3)
    expect(scope.part("lamp")).to_have_text("rewound")
    scope.part("live").click()
    expect(scope.part("lamp")).to_have_text("live")
    (notebook.folder / "stop").touch()
    eventually(lambda: notebook.text(0).endswith("True\n"), timeout=120)
    assert notebook.text(0).splitlines() == [
        f"actiscope: Paused in step {step:,}, before the update. Press Resume to go on.",
        "actiscope: Resumed.",
        "True",
    ]


def test_pause_while_the_kernel_is_idle_holds_up_no_later_cell(open_notebook):
    first = "import actiscope, digits\nactiscope.watch(model := digits.cnn())\n"
    notebook = open_notebook(f"{first}digits.train(model, steps=3)", "len(model(digits.IMAGES))")
    notebook.run(0)
    scope = notebook.scope().wait_for_picture()
    eventually(lambda: notebook.cells()[0]["execution_count"])
    scope.part("pause").click()
    expect(scope.part("halt")).to_have_text("There is nothing to pause: no cell is running.")
    expect(scope.part("pause")).to_have_text("Pause")
    notebook.run(1)
    assert notebook.printed(1) == "1797"


def test_a_dropped_models_scope_answers_until_its_output_is_cleared(open_notebook):
    job = """import actiscope, digits, threading, time
def job():
    actiscope.watch(model := digits.cnn())
    digits.train(model, steps=3)
job()"""
    wait = """while any(each.name == "actiscope" for each in threading.enumerate()):
    time.sleep(0.1)
print("freed")"""
    notebook = open_notebook(job, wait)
    notebook.run_all()
    scope = notebook.scope().wait_for_picture()
    eventually(lambda: notebook.cells()[0]["execution_count"])
    scope.pick("Layer", "scores")
    expect(scope.statistic("shape")).to_have_text("16 × 10")
    assert not notebook.text(1)
    notebook.activate(0)
    notebook.command("notebook:clear-cell-output")
    assert notebook.printed(1) == "freed\n"


def test_a_breakpoint_its_finding_the_overview_and_an_interrupt(open_notebook):
    notebook = open_notebook(BREAKING)
    notebook.run(0)
    scope = notebook.scope().wait_for_picture()
    expect(scope.part("halt")).to_contain_text("Stopped at relu.1, step 29.")
    expect(scope.root.get_by_role("button", name="Resume")).to_be_visible()
    expect(scope.dropdown("Colours")).to_be_hidden()
    expect(scope.part("name")).to_have_text("relu.1")
    expect(scope.part("marked")).to_be_visible()
    expect(scope.part("badge")).to_have_text("1 warning")
    expect(scope.part("headline")).to_have_text("NaN or Inf at relu.1")

    scope.press("Table")
    rows = scope.root.get_by_role("treeitem")
    row = scope.root.locator("[data-tap=conv2]")
    expect(row).to_contain_text("16×12×6×6")
    assert rows.count() < 40
    scope.root.get_by_label("trainable only").check()
    expect(rows).to_have_count(4)
    row.click()
    expect(scope.part("name")).to_have_text("conv2")
    scope.root.get_by_label("trainable only").uncheck()
    scope.root.get_by_label("Find a layer").fill("spare.299")
    expect(rows).to_have_count(3)
    expect(rows.last.locator(".actiscope-own")).to_have_text("299")
    scope.press("Overview")
    scope.part("heat-map").locator(".actiscope-plot").click(position={"x": 1, "y": 0})
    expect(scope.part("pass-label")).to_contain_text("step 0")

    scope.part("badge").click()
    scope.part("show").click()
    expect(scope.part("name")).to_have_text("relu.1")
    scope.part("badge").click()
    scope.part("mute").click()
    expect(scope.part("badge")).to_have_text("1 muted")
    expect(scope.part("findings")).to_contain_text("Every finding is muted.")
    notebook.command("kernelmenu:interrupt")
    eventually(lambda: notebook.text(0).endswith("KeyboardInterrupt"))
    assert "actiscope: Stopped at relu.1, step 29." in notebook.text(0)
    expect(scope.part("pause")).to_have_text("Pause")


MISTAKE = """
import torch, actiscope
from torch import nn
from sklearn.datasets import load_digits
torch.manual_seed(0)
pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scope = actiscope.watch(model)
for step in range(120):
    chosen = torch.randint(len(labels), (64,))
    nn.functional.cross_entropy(model(pixels[chosen].float() / 16), labels[chosen]).backward()
    optimizer.step()
"""


def test_the_widget_names_the_cause_and_show_opens_its_chart(open_notebook):
    notebook = open_notebook(MISTAKE, "scope.report()")
    notebook.run_all()
    scope = notebook.scope()
    expect(scope.part("headline")).to_have_text("Gradients not cleared", timeout=60_000)
    scope.part("badge").click()
    rows = scope.root.locator(".actiscope-finding")
    expect(rows.nth(0)).to_contain_text("optimizer.zero_grad()")
    expect(rows.nth(1)).to_have_attribute("data-effect", "")
    expect(scope.part("overview")).to_be_hidden()
    rows.nth(0).get_by_role("button", name="Show").click()
    expect(scope.part("overview")).to_contain_text("by layer and step")
    expect(notebook.page.get_by_text("Not checked: evaluation")).to_be_visible()
