"""A checkpoint's report in a notebook, and as a page of its own."""

import math
from xml.etree import ElementTree

import pytest
import torch
from playwright.sync_api import expect

from tests.checkpoint.checks import command, net

NASTY = "<img src=x onerror=hacked=1><script>hacked=1<!--</script>"


@pytest.fixture
def state(server):
    """Saved as before.pt, and with one weight doubled and the counters moved on as after.pt."""
    state = net().state_dict() | {f"{NASTY}.weight": torch.tensor([[math.nan, 2], [3, 4]])}
    torch.save({"model": state, "epoch": 7, NASTY: NASTY}, server.folder / "before.pt")
    counters = {name: state[name] + 500 for name in state if name.endswith("tracked")}
    torch.save(state | counters | {"4.weight": state["4.weight"] * 2}, server.folder / "after.pt")
    return state


def press(root, name):
    root.get_by_role("button", name=name, exact=True).click()


def fact(root, label):
    return root.locator(f'.actiscope-fact[data-label="{label}"]')


def visit_each_tab(root, state):
    expect(fact(root, "Epoch")).to_have_text("7")
    expect(root.locator(".actiscope-finding[data-level=warning]")).to_contain_text(NASTY)
    expect(root.locator(".actiscope-entry").last).to_have_text(f"{NASTY}: {NASTY}")
    press(root, "Show")
    expect(fact(root, "NaN")).to_have_text("1")

    press(root, "Plots")
    expect(root.locator(".actiscope-profile [data-statistic=std]")).to_have_count(3)
    expect(
        root.locator(".actiscope-profile [data-statistic=std][data-state=broken]")
    ).to_have_count(1)
    root.locator('.actiscope-size-bar[title="0.weight"]').click()
    expect(root.locator(".actiscope-detail b")).to_have_text("0.weight")

    press(root, "Graph")
    expect(root.locator(".actiscope-node")).to_have_count(4)
    with root.page.expect_download() as download:
        press(root, "Save SVG")
    drawing = ElementTree.parse(download.value.path()).getroot()
    assert not {"img", "script"} & {each.tag.rpartition("}")[2] for each in drawing.iter()}
    text = "".join(drawing.itertext())
    assert NASTY in text
    assert "inferred" in text

    press(root, "Layers")
    root.locator('.actiscope-branch[data-tap="4.weight"]').click()
    expect(root.locator(".actiscope-detail b")).to_have_text("4.weight")
    shown = float(fact(root, "max").inner_text())
    assert shown == pytest.approx(state["4.weight"].max().item(), rel=1e-3)
    assert root.page.evaluate("window.hacked") is None


def test_a_report_and_a_diff_open_tensors_in_the_viewer(open_notebook, state):
    notebook = open_notebook(
        "import actiscope\n(report := actiscope.inspect('before.pt'))", "report.diff('after.pt')"
    )
    notebook.run(0)
    reports = notebook.page.locator(".actiscope-report")
    visit_each_tab(reports.first, state)
    viewer = notebook.scope().wait_for_picture()
    expect(viewer.root.locator(".actiscope-title-name")).to_have_text(["4.weight"])
    viewer.point_at(0.4, 0.5)
    expect(viewer.part("tip")).to_be_visible()
    index, value = (viewer.part(each).inner_text() for each in ("index", "value"))
    row, column = map(int, index.strip("[]").split(","))
    assert float(value) == pytest.approx(state["4.weight"][row, column].item(), rel=1e-3)

    notebook.run(1)
    changed = reports.nth(1).locator('.actiscope-branch[data-tap="4.weight"]')
    expect(changed.locator("[data-state=changed]")).to_have_text("1")
    rows = reports.nth(1).locator(".actiscope-branch[data-tap]")
    expect(rows.first).to_have_attribute("data-tap", "4.weight")
    reports.nth(1).get_by_label("largest first").uncheck()
    expect(rows.first).to_have_attribute("data-tap", "0.weight")
    reports.nth(1).get_by_label("largest first").check()
    changed.click()
    titles = notebook.scope(1).wait_for_picture().root.locator(".actiscope-title-name")
    expect(titles).to_have_text(["4.weight, before", "4.weight, after", "after − before"])


def test_a_reopened_notebook_has_the_report_as_text(open_notebook, server, state):
    notebook = open_notebook("import actiscope\nactiscope.inspect('before.pt')")
    notebook.run(0)
    page, saved = notebook.page, notebook.page.locator("[class^=actiscope-preview-]")
    expect(fact(page.locator(".actiscope-report"), "Epoch")).to_have_text("7")
    expect(saved).to_be_hidden()
    notebook.save()
    server.end_kernels()
    page.reload()
    expect(saved).to_be_visible()
    expect(saved).to_contain_text(f"{NASTY}.weight: 1 NaN among 4 values.")
    expect(page.get_by_text("model not found")).to_have_count(1)
    expect(page.get_by_text("model not found")).to_be_hidden()
    assert page.evaluate("window.hacked") is None


def test_the_page_needs_no_network(browser, server, state, tmp_path):
    command(server.folder / "before.pt", "--html", path := tmp_path / "page.html")
    with browser.new_context(offline=True) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda each: errors.append(each))
        page.goto(path.as_uri())
        visit_each_tab(page.locator(".actiscope-report"), state)
    assert ([each for each in requests if not each.startswith("blob:")], errors) == (
        [path.as_uri()],
        [],
    )
