"""What the kernel sends fits the declared schema, whatever text the user's model holds."""

import json

import msgspec
import numpy as np
import torch
from torch import nn

import actiscope
from actiscope.core.messages import as_json
from actiscope.render.pane_messages import decode_descriptions
from actiscope.ui.export_messages import ExportContent
from actiscope.ui.frame_messages import FrameUpdate
from actiscope.ui.menus import menus_for
from actiscope.ui.notebook.broadcaster import Broadcaster
from actiscope.ui.notebook.messages import KernelMessage
from actiscope.ui.notebook.requests import AskForOverview, DescribeViewport
from tests.internals import settle
from tests.views.looking import Look

ODD = "odd\udc80"  # a lone surrogate, as in a file name that is not UTF-8


def test_frames_the_overview_and_an_export_fit_the_schema(watch, tmp_path):
    model = nn.Sequential()
    model.add_module(ODD, nn.Linear(4, 4))
    scope = watch(model, every=1)
    scope.select(ODD)
    model(torch.ones(3, 4))
    model(torch.full((3, 4), torch.nan))
    settle(scope)
    sent = []

    def serve(viewer):
        broadcaster = Broadcaster(viewer, lambda *both: sent.append(both), lambda: False, True)
        broadcaster.receive(
            "a", DescribeViewport(640, 400, 1, [0, 0, 0], True, None, lists_taps=True)
        )
        broadcaster.receive("a", AskForOverview("std", False, [ODD], afresh=True, has_chart=True))
        broadcaster.refresh(showing := viewer.showing(), menus_for(viewer, showing[0]))

    Look(scope).do(serve)
    (frame, buffers), (overview, _) = sent
    frame = msgspec.convert(json.loads(json.dumps(frame)), FrameUpdate)
    assert frame.panes[0].tap == frame.findings.list[0].tap == frame.menus["tap"].chosen == ODD
    assert decode_descriptions(buffers[-1])[0].shape == (3, 4)
    assert list(msgspec.convert(json.loads(json.dumps(overview)), KernelMessage).rows) == [ODD]

    scope.export(tmp_path / "run.html")
    text = (tmp_path / "run.html").read_text().split('id="actiscope-content">')[1]
    content = msgspec.convert(json.loads(text.split("</script>")[0]), ExportContent)
    assert content.view.headings[0].tap == ODD


def test_labels_of_any_string_type_reach_the_description():
    with actiscope.show(torch.eye(2), labels=[np.str_("plain"), ODD]) as shown:
        assert {"plain", ODD} <= set(Look(shown).frame().texts("row", "foot"))


def test_numpy_scalars_and_subclasses_are_written_as_plain_values():
    class Word(str):
        pass

    assert as_json([np.float32(0.5), np.int64(2), np.True_, Word("a")]) == '[0.5,2,true,"a"]'
