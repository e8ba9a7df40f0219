"""Pictures and animations. The page is in tests/browser/test_sharing.py."""

import math

import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest
import torch
from torch import nn

import actiscope
from actiscope.ui import export
from tests.internals import view_of
from tests.support import mlp, train

MAGENTA = (255, 0, 255)


def frames_of(path):
    with PIL.Image.open(path) as file:
        return [np.array(each.convert("RGB")) for each in PIL.ImageSequence.Iterator(file)]


def test_a_png_is_the_view(watch, tmp_path):
    scope = watch(model := mlp(), renderer="cpu")
    train(model)
    scope.pin("last", "weight")
    scope.export(tmp_path / "new folder" / "view.PNG")
    assert np.array_equal(frames_of(tmp_path / "new folder" / "view.PNG"), [scope.screenshot()])


@pytest.mark.parametrize("suffix", [".gif", ".webp"])
def test_an_animation_has_each_pass_in_order(watch, tmp_path, suffix):
    """A lone NaN moves to the right, one pass at a time."""
    scope = watch(model := nn.Sequential(nn.Identity()))
    with scope.capture("0"):
        for number in range(5):
            batch = torch.randn(1, 1, 40, 60)
            batch[0, 0, 20, 10 * number + 5] = math.nan
            model(batch)
    before = view_of(scope)
    scope.export(path := tmp_path / f"tap{suffix}")

    places = []
    for frame in frames_of(path):
        distance = np.abs(frame[30:400].astype(int) - MAGENTA).max(axis=2)
        places.append(np.argwhere(distance <= (24 if suffix == ".gif" else 0))[:, 1].mean())
    assert len(places) == 5
    assert np.diff(places) == pytest.approx([places[1] - places[0]] * 4, abs=1.5)
    assert places[1] > places[0] + 50
    assert view_of(scope) == before


def test_a_long_recording_is_thinned_evenly(watch, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "MOST_FRAMES", 6)
    scope = watch(model := mlp())
    with scope.capture("first"):
        train(model, 30)
    scope.save(tmp_path / "run")
    with actiscope.open(tmp_path / "run") as recording:
        recording.export(tmp_path / "tap.webp")
    assert len(frames_of(tmp_path / "tap.webp")) == 5


def test_what_cannot_be_written_says_why_and_leaves_an_older_file(watch, tmp_path):
    scope = watch(model := mlp())
    (old := tmp_path / "old.gif").write_text("old")
    with pytest.raises(ValueError, match=r"'x\.mp4'.*\.html, \.png, \.gif, \.webp"):
        scope.export(tmp_path / "x.mp4")
    with pytest.raises(LookupError, match="No forward pass yet"):
        scope.export(tmp_path / "x.png")
    train(model)
    with pytest.raises(LookupError, match=r"needs two pictures of 'first', and 1 was kept.*probe"):
        scope.export(old)
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "old")
