"""The interop route in a busy notebook, over the stand-in driver."""

import json
import re
from pathlib import Path

import numpy as np
import torch
from playwright.sync_api import expect

from tests.support import eventually, require_backend

SET_UP = """
import actiscope, digits, pytest, sys
sys.path.append({checkout!r})
from tests.standin.gpu import StandIn
StandIn(pytest.MonkeyPatch(), {folder!r})
model = digits.cnn()
actiscope.watch(model, memory="16MB")
"""


def test_auto_moves_to_interop_and_back_while_the_cell_runs(open_notebook, standin, tmp_path):
    require_backend("OpenGL")
    set_up = SET_UP.format(checkout=str(Path(__file__).parents[2]), folder=str(tmp_path))
    notebook = open_notebook(set_up, "digits.train(model)")
    notebook.run_all()
    scope = notebook.scope().wait_for_picture()
    route, memory = scope.part("route"), scope.part("memory")
    expect(route).to_have_text("drawn from GPU memory", timeout=120_000)
    expect(memory).to_have_text(re.compile(r"RAM \d+ MB, GPU 407 MB"))
    scope.pick("Layer", "conv2")
    expect(scope.statistic("shape")).to_have_text("16 × 12 × 6 × 6")
    scope.pick("Channel", "4")
    expect(scope.part("subject")).to_have_text("output [0, 4, :, :]")
    scope.wait_for_motion()
    # The self-test makes seven. Frames of stored passes make none, as they come from the host.
    eventually(lambda: len((tmp_path / "gl writes").read_text().split()) > 7 + 4)
    scope.point_at(0.5, 0.5)
    number, index, value = scope.hovered()

    faults = {"faults": {"child cuGraphicsMapResources": "crash"}}
    (tmp_path / "draft").write_text(json.dumps(faults))
    (tmp_path / "draft").replace(tmp_path / "settings")
    expect(route).to_have_text("drawn on the CPU", timeout=120_000)
    expect(route).to_have_attribute("title", re.compile("the interop renderer died of SIGABRT"))
    scope.wait_for_motion()
    expect(memory).to_have_text(re.compile(r"RAM \d+ MB$"))

    notebook.stop_training()
    assert np.float32(value) == torch.load(notebook.folder / "conv2.pt")[number][tuple(index)]
    assert not (tmp_path / "breaches").exists()
