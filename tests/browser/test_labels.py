"""The widget's labels and tooltips, which must say only what applies to the picture."""

import re

from playwright.sync_api import expect

BROKEN_FROM_THE_START = """import torch, actiscope
model = torch.nn.TransformerEncoderLayer(8, 4, 512, batch_first=True)
model.norm2.bias.data[0] = torch.nan
scope = actiscope.watch(model, renderer="cpu")
model(torch.randn(8, 12, 8))
scope.select("self_attn", "attention")"""


def test_labels_follow_the_tensor_and_the_finding(open_notebook):
    notebook = open_notebook(BROKEN_FROM_THE_START)
    notebook.page.set_viewport_size({"width": 1280, "height": 900})
    notebook.run(0)
    widget = notebook.scope().wait_for_picture()
    widget.pick("Head", "2")
    expect(widget.part("subject")).to_have_text("attention [0, 2, :, :]")
    expect(widget.part("notes")).to_have_text("recomputed from queries and keys, before dropout")
    expect(widget.part("basis")).to_have_attribute("title", "")
    expect(widget.part("lamp")).to_have_text("idle")
    expect(widget.part("before-after").get_by_role("button")).to_have_text(["Show layer"])

    widget.pick("Layer", "linear1")
    widget.pick("Show", "output")
    expect(widget.part("basis")).to_have_text("limits estimated")
    expect(widget.part("basis")).to_have_attribute("title", re.compile(r"from [\d,]+ evenly"))
