"""Whatever becomes of the renderer or the browser, training goes on and the viewer recovers."""

import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

from actiscope.render import child_process
from tests.faults.audience import Audience
from tests.internals import (
    is_copying_for_a_viewer,
    jobs_waiting,
    skip_the_renderers_rest,
    viewer_thread,
)
from tests.support import eventually, is_gone, mlp, renderers, train


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_it_is_replaced_with_no_word(watch, fault):
    model = mlp()
    scope = watch(model, every=1, renderer="cpu")
    audience = Audience(scope)
    train(model)
    before = scope.screenshot()
    (process,) = renderers()
    process.send_signal(fault)
    np.testing.assert_array_equal(scope.screenshot(), before)
    assert is_gone(process)
    train(model, 3)
    eventually(lambda: audience.pass_shown == 3)
    assert not any("renderer" in each for each in audience.messages)


def test_one_that_crashes_at_each_start_is_rested_reported_and_tried_again(
    watch, monkeypatch, tmp_path
):
    starts, command = tmp_path / "starts", child_process._COMMAND
    crash = f"print(file=open({str(starts)!r}, 'a')); raise SystemExit('no such library')"
    monkeypatch.setattr(child_process, "_COMMAND", (sys.executable, "-c", crash))
    monkeypatch.setattr("actiscope.render.renderer._FIRST_REST", 1000)
    model = mlp()
    scope = watch(model, every=1, renderer="cpu")
    audience = Audience(scope)
    train(model)
    eventually(lambda: any("no such library" in each for each in audience.messages))

    updates = audience.updates
    while audience.updates < updates + 10:
        train(model)
    assert len(starts.read_text()) == 3
    assert len([each for each in audience.messages if "renderer" in each]) == 1

    monkeypatch.setattr(child_process, "_COMMAND", command)
    skip_the_renderers_rest(scope)
    eventually(lambda: audience.pass_shown == scope.stats("first").pass_index)


def test_training_does_not_wait_for_a_viewer_that_is_stuck(watch):
    model, release = mlp(), threading.Event()
    scope = watch(model, every=1)
    Audience(scope)
    train(model)
    viewer_thread(scope).post(release.wait)
    try:
        train(model, 300)
        assert scope.stats("last", "grad").pass_index == 300
        assert jobs_waiting(scope) <= 2
    finally:
        release.set()


def test_with_the_browser_gone_the_tensor_on_screen_is_no_longer_copied(watch, monkeypatch):
    monkeypatch.setattr("actiscope.ui.notebook.stream._STALLED_AFTER", 0.1)
    model = mlp()
    scope = watch(model, every=10**6)
    audience = Audience(scope)
    eventually(lambda: train(model) or (audience.pass_shown or 0) > 1)
    audience.answers = False
    eventually(lambda: train(model) or not is_copying_for_a_viewer(scope))
    last = scope.stats("first").pass_index
    train(model, 300)
    assert scope.stats("first").pass_index == last


def test_nothing_is_kept_in_dev_shm_so_its_size_cannot_matter(watch):
    model = mlp()
    scope = watch(model, renderer="cpu")
    train(model)
    scope.screenshot()
    for process in (psutil.Process(), *renderers()):
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        paths = [os.path.realpath(each) for each in links]
        paths += [each.path for each in process.memory_maps()]
        ours = [each for each in paths if "actiscope-ring" in each]
        assert ours
        assert all("/memfd:" in each for each in ours)
