import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.jupyter import Notebook, Server

CALM = {
    *("Layer", "Show", "No findings", "Pause", "Step", "Pop out"),
    *("Layers", "Table", "Graph", "Overview"),
    *("Freeze", "Compare", "Layer view", "View options", "Lock"),
}


@pytest.fixture
def demo(browser, tmp_path):
    """The notebook that `actiscope demo` opens."""
    server = Server(tmp_path, [Path(sys.executable).with_name("actiscope"), "demo"])
    try:
        with browser.new_page(viewport={"width": 1300, "height": 1900}) as page:
            yield Notebook(page, server, None)
    finally:
        server.close()


def printed(notebook, cell_id):
    return notebook.printed([cell["id"] for cell in notebook.cells()].index(cell_id))


def accuracy_and_loss(notebook, cell_id):
    found = re.search(r"digits: (\S+)%, with a loss of (\S+)", printed(notebook, cell_id))
    return map(float, found.groups())


def assert_learned_with_no_findings(notebook, cell_id, widget):
    accuracy, loss = accuracy_and_loss(notebook, cell_id)
    assert accuracy > 93
    assert loss < 0.25
    widget.wait_for_picture()
    expect(widget.root).to_contain_text("all 1,200 steps")  # so the badge is about the whole run
    expect(widget.part("badge")).to_have_text("No findings")


def test_the_demo_shows_a_healthy_run_then_names_a_mistake_and_fixes_it(demo):
    assert "actiscope quick start" in demo.cells()[0]["source"]
    demo.run_all()
    healthy, broken, fixed = map(demo.scope, range(3))

    healthy.wait_for_picture().wait_for_motion()
    on_show = healthy.root.locator("button:visible, label:visible").all_inner_texts()
    assert set(map(str.strip, on_show)) - {""} == CALM
    assert_learned_with_no_findings(demo, "healthy", healthy)

    accuracy, loss = accuracy_and_loss(demo, "broken")
    assert accuracy < 20
    assert loss > 5
    broken.wait_for_picture()
    expect(broken.root.get_by_text("Gradients not cleared").filter(visible=True)).to_have_count(1)
    # What the notebook's text tells the reader to do.
    broken.part("badge").click()
    findings = broken.root.locator(".actiscope-finding")
    expect(findings.first).to_contain_text(re.compile(r"^Gradients not cleared.*zero_grad\(\)"))
    findings.filter(has_text="Dead units").get_by_role("button", name="Show").first.click()
    expect(broken.statistic("zeros")).to_have_text("100%")

    assert_learned_with_no_findings(demo, "fixed", fixed)
    assert "optimizer.zero_grad()" in printed(demo, "findings")

    # Beside an earlier picture the loss names its step, which must not be cut off.
    healthy.root.get_by_role("button", name="Earlier").click()
    reading = healthy.part("timeline-reading")
    expect(reading).to_have_text(re.compile(r"loss [\d.]+ \(step [\d,]+\)"))
    assert reading.evaluate("e => e.scrollWidth <= e.clientWidth")
