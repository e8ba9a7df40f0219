"""python -m tests.browser.states FOLDER: the widget in each of its states, to be looked at.

It writes a sheet of screenshots for each model, theme and window width, and prints any text that
is clipped or that overlaps other text.
"""

import io
import itertools
import sys
from pathlib import Path

import PIL.Image
from playwright.sync_api import expect

from tests.browser.gallery import opener
from tests.browser.sick_models import CNN, GPT, RESNET
from tests.support import eventually

WIDTHS, THEMES = (500, 900, 1440), ("Light", "Dark")
# Text that scrolls, or that ends in an ellipsis and has a tooltip, does not count as clipped.
_BAD_TEXT = """root => {
    const faults = [], boxes = [];
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const node = walker.currentNode, owner = node.parentElement, text = node.data.trim();
        if (!text || !owner.checkVisibility({visibilityProperty: true})) continue;
        const range = document.createRange();
        range.selectNode(node);
        for (const whole of range.getClientRects()) {
            let {left, top, right, bottom} = whole, isExcused = false;
            for (let up = owner; root.contains(up); up = up.parentElement) {
                const style = getComputedStyle(up), box = up.getBoundingClientRect();
                if (style.overflow === "visible") continue;
                isExcused ||= style.overflowY === "auto";
                isExcused ||= style.textOverflow === "ellipsis" && Boolean(up.closest("[title]"));
                [left, top] = [Math.max(left, box.left), Math.max(top, box.top)];
                [right, bottom] = [Math.min(right, box.right), Math.min(bottom, box.bottom)];
            }
            if (right - left < 1 || bottom - top < 3) continue;
            const isCut = right - left < whole.width - 1.5 || bottom - top < whole.height - 3;
            if (isCut && !isExcused) faults.push(`clipped: ${text}`);
            const layer = owner.closest(".actiscope-popover, .actiscope-keys, .actiscope-head");
            boxes.push({left, top, right, bottom, text, layer, node});
        }
    }
    for (const [at, a] of boxes.entries())
        for (const b of boxes.slice(at + 1))
            if (a.node !== b.node && a.layer === b.layer
                    && Math.min(a.right, b.right) > Math.max(a.left, b.left) + 1
                    && Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + 3)
                faults.push(`overlapping: ${a.text} and ${b.text}`);
    return faults;
}"""


def bad_text(widget):
    """Describes each text in the widget that is clipped, or that overlaps another."""
    return widget.root.evaluate(_BAD_TEXT)


def set_width(notebook, width):
    """The file browser is open only where there is room for it."""
    notebook.page.set_viewport_size({"width": width, "height": 1700})
    notebook.page.evaluate(f"jupyterapp.shell.{'expand' if width > 1200 else 'collapse'}Left()")


def states_of(widget, model):
    """Takes the widget of a finished run through its states, and yields the name of each."""
    widget.press("With the problem")
    expect(widget.part("name")).to_have_text(model.layer)
    yield "after"
    widget.press("Before the problem")
    expect(widget.part("lamp")).to_have_text("rewound")
    widget.press("Compare")
    widget.pick("Layer", model.other)
    expect(widget.part("name")).to_have_text(model.other)
    yield "before, compared"
    widget.press("Close pane")
    widget.press("Live")
    widget.press("Layer view")
    expect(widget.root.locator(".actiscope-title")).to_have_count(6)
    yield "layer view"
    widget.press("Layer view")
    widget.part("badge").click()
    yield "findings"
    widget.part("badge").click()
    with widget.options():
        yield "view options"
    widget.press("Table")
    widget.part("sort").click()
    widget.press("More")
    yield "sorted table, and more"
    widget.part("sort").click()
    widget.part("sort").click()
    widget.press("Layers")
    widget.press("Overview")
    expect(widget.part("readout")).to_contain_text("by layer and step")
    yield "overview"
    if (sections := widget.root.locator(".actiscope-section")).count():
        sections.nth(2).click()
        yield "overview, with a role open"
        widget.part("opens").click()
        expect(sections.last).to_be_visible()
        widget.root.locator(".actiscope-opens").first.wait_for(state="detached")
        yield "overview, with a block open"
        widget.root.locator(".actiscope-section[aria-expanded=true]").click()
    widget.press("Overview")
    widget.press("Graph")
    widget.root.get_by_role("application").press("?")
    yield "graph and keys"
    widget.root.get_by_role("application").press("?")
    widget.press("Layers")


def settled(widget):
    widget.page.mouse.move(0, 0)
    widget.page.wait_for_timeout(600)
    return widget


def sheet_of(pictures, most_width=2100):
    across = max(most_width // pictures[0].width, 1)
    rows = [pictures[at : at + across] for at in range(0, len(pictures), across)]
    tops = [0, *itertools.accumulate(max(each.height for each in row) + 8 for row in rows)]
    sheet = PIL.Image.new("RGB", (across * (pictures[0].width + 8), tops[-1]), "grey")
    for row, top in zip(rows, tops, strict=False):
        for number, picture in enumerate(row):
            sheet.paste(picture, (number * (picture.width + 8), top))
    return sheet


def photograph(notebook, name, model, folder, themes=THEMES, widths=WIDTHS):
    widget = notebook.scope()
    for theme in themes:
        notebook.set_theme(theme)
        for width in widths:
            set_width(notebook, width)
            pictures = []
            for state in states_of(widget.reveal(), model):
                for fault in bad_text(settled(widget.reveal())):
                    print(f"{name}, {theme}, {width} px, {state}: {fault}")
                pictures.append(PIL.Image.open(io.BytesIO(widget.root.screenshot())))
            sheet_of(pictures).save(folder / f"{name}-{theme.lower()}-{width}.png")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    with opener() as open_notebook:
        for name, model in {"cnn": CNN, "resnet50": RESNET, "gpt2": GPT}.items():
            notebook = open_notebook(None, model.cell)
            notebook.run(0)
            eventually(lambda n=notebook: "trained" in n.text(0), timeout=300)
            photograph(notebook, name, model, folder)
