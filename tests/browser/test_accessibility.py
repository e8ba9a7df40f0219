"""axe's rules, on each screen, in both of JupyterLab's themes."""

from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect

import actiscope
from tests.browser.jupyter import Widget, free_port
from tests.diagnose.trainings import cnn, fit
from tests.io.launching import JOB, torchrun

AXE = Path(__file__).parents[2] / "js/node_modules/axe-core/axe.min.js"
RUN = """import digits, torch, actiscope
model = digits.cnn()
scope = actiscope.watch(model, every=1)
model(digits.IMAGES[:16])  # a healthy pass, for "Before the problem"
torch.nn.init.constant_(model.conv1.bias, -9)
scope.log(loss=1.0)
digits.train(model)"""
TRACE = "actiscope.trace(model, digits.IMAGES[:2])"
REPORT = "(report := actiscope.inspect(model))"
DIFF = "report.diff(digits.cnn())"
TEXT = "actiscope.show(torch.arange(6)[None], dims='batch token', tokenizer=str, view='text')"

pytestmark = pytest.mark.skipif(not AXE.exists(), reason="no axe: make js/node_modules")


class Audit:
    def __init__(self, page):
        self.page, self.faults = page, set()
        page.evaluate(AXE.read_text(encoding="utf-8"))

    def __repr__(self):
        return "\n".join(map(str, sorted(self.faults)))

    def check(self, root, *buttons):
        """As it is, and after each of these is pressed."""
        for name in (None, *buttons):
            if name is not None:
                root.get_by_role("button", name=name).first.click()
            self.page.mouse.move(0, 0)
            self.page.wait_for_timeout(700)
            for rule in root.evaluate("root => axe.run(root)")["violations"]:
                self.faults |= {(rule["id"], node["html"][:120]) for node in rule["nodes"]}


@pytest.mark.parametrize("theme", ["Light", "Dark"])
def test_the_widgets(open_notebook, theme):
    notebook = open_notebook(RUN, TRACE, REPORT, DIFF, TEXT)
    notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
    notebook.run(0)
    audit, live = Audit(notebook.page), notebook.scope().wait_for_picture()
    expect(live.part("headline")).to_contain_text("Dead units")
    audit.check(live.root, "warning", "Overview", "More", "View options", "Table", "Sort", "Graph")
    audit.check(live.root, "Pause", "Layer view", "Resume", "Before the problem")
    live.root.get_by_role("application").press("?")
    audit.check(live.root)
    notebook.stop_training()

    notebook.run(1)
    audit.check(notebook.scope(1).wait_for_picture().root, "Next operation", "Memory", "Build")
    for cell, tabs in ((2, ("Layers", "Graph", "Plots")), (3, ())):
        notebook.run(cell)
        audit.check(notebook.page.locator(".actiscope-report").nth(cell - 2), *tabs)
    notebook.run(4)
    text = notebook.scope(2).wait_for_picture()
    text.part("token").wait_for()
    audit.check(text.root)
    assert not audit.faults, repr(audit)


@pytest.mark.parametrize("theme", ["Light", "Dark"])
def test_a_job_and_the_browser_window(open_notebook, launch, theme):
    job = launch(*torchrun(free_port(), 2), JOB, "ddp", "nan")
    job.says("training nan")
    notebook = open_notebook("import actiscope\nactiscope.attach()")
    notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
    notebook.run(0)
    audit, widget = Audit(notebook.page), notebook.scope().wait_for_picture()
    audit.check(widget.root, "Ranks")
    job.tell("plant")
    expect(widget.part("first-rank")).to_have_count(1)
    audit.check(widget.root)
    assert not audit.faults, repr(audit)

    with notebook.page.expect_popup() as opening:
        widget.part("pop-out").click()
    audit, root = Audit(opening.value), opening.value.locator("html")
    expect(Widget(root).part("headline")).to_contain_text("NaN or Inf")
    audit.check(root, "warning", "Overview")
    assert not audit.faults, repr(audit)


def test_the_exported_pages_which_also_scroll(browser, watch, tmp_path):
    scope = watch(model := cnn(), every=1)
    torch.nn.init.constant_(model.conv1.bias, -9)
    fit(model, 8)
    scope.export(tmp_path / "run.html")
    with actiscope.inspect(model) as report:
        report.export(tmp_path / "report.html")
    for name, tabs in (("run", ()), ("report", ("Layers", "Graph", "Plots"))):
        with browser.new_page(viewport={"width": 1200, "height": 500}) as page:
            page.goto((tmp_path / f"{name}.html").as_uri())
            audit = Audit(page)
            audit.check(page.locator("html"), *tabs)
            assert not audit.faults, repr(audit)
            page.mouse.wheel(0, 200)
            page.wait_for_function("() => scrollY > 0")
