"""A notebook attached to scripts and to a job."""

import io
import os
import re
import signal

import numpy as np
import PIL.Image
from playwright.sync_api import expect

from tests.browser.jupyter import free_port
from tests.io.launching import JOB, SCRIPT, torchrun
from tests.support import eventually, renderers

ATTACH = "import actiscope\nscope = actiscope.attach()"


def test_a_viewer_is_killed_and_comes_back_and_the_script_ends(open_notebook, launch, server):
    script = launch(SCRIPT)
    script.says("training")
    notebook = open_notebook("import os; print(os.getpid())", ATTACH)
    notebook.run_all()
    widget = notebook.scope().wait_for_picture()
    widget.wait_for_motion()
    expect(widget.dropdown("Run")).to_be_hidden()
    expect(widget.dropdown("Rank")).to_be_hidden()
    widget.pick("Layer", "head")
    expect(widget.statistic("shape")).to_have_text("4 × 3")
    widget.pick("Show", "weight")
    expect(widget.statistic("shape")).to_have_text("3 × 600")
    widget.part("pause").click()
    expect(widget.part("halt")).to_contain_text("Paused in step")

    os.kill(int(notebook.printed(0)), signal.SIGKILL)
    notebook.page.close()
    server.end_kernels()
    notebook = open_notebook(ATTACH)
    notebook.run_all()
    widget = notebook.scope().wait_for_picture()
    widget.pick("Layer", "act")
    expect(widget.part("name")).to_have_text("act")
    widget.wait_for_motion()
    assert not renderers(script.pid)

    script.tell("stop")
    expect(widget.part("halt")).to_have_text("The script has ended. This is its last state.")
    expect(widget.part("lamp")).to_have_text("ended")
    expect(widget.part("pause")).to_be_hidden()
    expect(widget.statistic("shape")).to_have_text("4 × 6 × 10 × 10")
    widget.pick("Layer", "flat")
    expect(widget.statistic("shape")).to_have_text("4 × 600")
    assert widget.all_pixels().std() > 10
    assert script.wait() == 0
    training, paused, resumed, equal = script.output.splitlines()
    assert (training, equal) == ("training", "equal: True")
    assert paused.startswith("actiscope: Paused in step")
    assert resumed.startswith("actiscope: Resumed by itself")


def test_choosing_a_run_and_a_rank_and_the_map(open_notebook, launch):
    job = launch(*torchrun(free_port(), 3), JOB, "ddp", "nan")
    job.says("training nan")
    launch(SCRIPT).says("training")
    notebook = open_notebook(ATTACH)
    notebook.run_all()
    widget = notebook.scope().wait_for_picture()
    expect(widget.part("name")).to_have_text("conv")
    widget.dropdown("Run").select_option(index=1)
    expect(widget.part("name")).to_have_text("up")
    widget.pick("Layer", "model")
    widget.pick("Show", "input")
    for rank in (2, 0):
        widget.pick("Rank", str(rank))
        expect(widget.statistic("max")).to_have_text(str(10 + rank))
        expect(widget.part("notes")).to_have_text(f"rank {rank}")
    widget.wait_for_motion()

    widget.part("open-ranks").click()
    panel = widget.part("ranks")
    heading = re.compile(r"median, at train step \d{1,3}(,\d{3})* · furthest: rank \d")
    expect(panel).to_contain_text(heading)
    job.tell("plant")
    expect(widget.part("halt")).to_contain_text("Rank 1 had NaN or Inf first")
    expect(panel.locator(".actiscope-first-rank")).to_have_count(1)
    plot = panel.locator(".actiscope-plot")
    spot = {"x": plot.bounding_box()["width"] / 2, "y": plot.bounding_box()["height"] * 0.4}
    plot.hover(position=spot)
    expect(panel).to_contain_text("rank 1 · act · NaN or Inf")
    plot.click(position=spot)
    expect(widget.part("name")).to_have_text("act")
    eventually(lambda: widget.dropdown("Rank").input_value() == "1")
    expect(widget.part("headline")).to_contain_text("NaN or Inf")


def test_a_rank_that_was_viewed_can_be_shown_after_its_job_has_ended(open_notebook, launch):
    job = launch(*torchrun(free_port(), 3), JOB, "ddp", "nan")
    job.says("training nan")
    notebook = open_notebook(ATTACH)
    notebook.run_all()
    widget = notebook.scope().wait_for_picture()
    widget.pick("Layer", "model")
    widget.pick("Show", "input")
    for is_over in (False, True):
        for rank in (2, 0):
            widget.pick("Rank", str(rank))
            expect(widget.statistic("max")).to_have_text(str(10 + rank))
            expect(widget.part("notes")).to_have_text(f"rank {rank}")
            expect(widget.row("up").locator(".actiscope-chosen")).to_have_text(re.compile(r"\d"))
        if not is_over:
            job.tell("nan")
        expect(widget.part("lamp")).to_have_text("ended")
    expect(widget.dropdown("Rank").locator("option")).to_have_text(["0", "2"])


def test_a_rank_with_no_statistics_does_not_look_like_one_at_the_median(open_notebook, launch):
    launch(*torchrun(free_port(), 2), JOB, "ddp", "first").says("training first")
    notebook = open_notebook(ATTACH)
    notebook.run_all()
    widget = notebook.scope().wait_for_picture()
    widget.press("Ranks")
    panel = widget.part("ranks")
    expect(panel).to_contain_text(re.compile("median of 1 of 2 ranks, .* hatched: not known"))
    plot = PIL.Image.open(io.BytesIO(panel.locator(".actiscope-plot").screenshot()))
    greys = np.array(plot.convert("L"))
    watched, unwatched = (half[9:-9, 9:-9] for half in np.array_split(greys, 2, axis=1))
    assert np.ptp(watched) == 0
    assert np.ptp(unwatched) > 60
