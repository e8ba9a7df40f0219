"""What the window says, from its real host and page but with no process between them."""

import math
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import actiscope
from actiscope.core.view import Screen
from actiscope.render import fonts
from actiscope.render.annotations import Pen
from actiscope.run.shared_memory import SharedMemory
from actiscope.ui.window import host
from actiscope.ui.window.page import HEADER, WIDTH, Page
from tests.internals import settle
from tests.support import mlp, train
from tests.views.looking import Look

DARK = (17, 17, 17)


def page_of(display):
    """As it is once a picture has stopped being recent."""
    look, page = Look(display), Page(DARK)
    window = SimpleNamespace(
        _viewer=look.viewer,
        _screen=Screen(640, 400),
        _pointer=None,
        _sent=(None, None),
        _sent_taps=[],
        _unanswered=False,
        send=lambda update: page.take(update, None),
    )
    window._frame_for = lambda screen: SharedMemory.create(4 * screen.width * screen.height)
    look.do(lambda viewer: host._WindowHost.refresh(window, viewer.showing()))
    page._taken_at = time.perf_counter() - 60
    return page


def test_the_lamp(watch, tmp_path):
    scope = watch(model := mlp(), every=1)
    train(model, 3, torch.optim.SGD(model.parameters(), lr=0.1))
    assert page_of(scope).clock()[1] == "idle"
    scope.save(tmp_path / "run")
    with actiscope.open(tmp_path / "run") as recording:
        page = page_of(recording)
        assert page.clock()[1] == "recorded"
        page.update = page.update._replace(run="ended")
        assert page.clock()[1] == "ended"
        Look(recording).rewind(0)
        assert page_of(recording).clock()[1] == "rewound"
        Look(recording).handle("f")
        assert page_of(recording).clock()[1] == "frozen"


@pytest.mark.parametrize("unit", ["step", "pass"])
def test_a_warning_is_red_and_a_notice_amber(watch, unit):
    scope = watch(model := mlp(), every=1)
    if unit == "step":
        train(model, 2, torch.optim.SGD(model.parameters(), lr=0.1))
    else:
        model(torch.ones(3, 4)), model(torch.ones(3, 4))
    model.first.bias.data[:] = math.nan
    model(torch.ones(3, 4))
    settle(scope)
    page = page_of(scope)
    assert (
        page.update.banner.text == f"NaN or Inf at layer first, since {unit} 2. Press J to show it."
    )
    assert page.draw((900, 500), 1, None).getpixel((500, HEADER)) == (255, 110, 100)
    scope._viewer.problem = "The viewer failed."
    assert page_of(scope).draw((900, 500), 1, None).getpixel((500, HEADER)) == (245, 124, 0)
    scope._viewer.problem = None


@pytest.mark.parametrize("stepped", [True, False])
def test_the_png_says_what_the_window_does(watch, monkeypatch, stepped):
    scope = watch(model := nn.ReLU())
    if stepped:
        scope.set_step(7)
    model((torch.arange(10**6) >= 996_000).float().view(1, 1000, 1000))
    scope.select("model", "output")
    page, written, write = page_of(scope), [], Pen.write
    monkeypatch.setattr(Pen, "write", lambda *a, **k: written.append(a[3]) or write(*a, **k))
    moment = "train · step 7 · pass 0" if stepped else "train · pass 0"
    for draw in (lambda: page.draw((1200, 600), 1, None), scope.screenshot):
        written.clear()
        draw()
        for text in (moment, "estimate", "zeros 99.6%", "1 × 1000 × 1000"):
            assert text in " ".join(written)


def test_the_sidebar_marks_the_layer_that_has_a_warning(watch):
    scope = watch(model := mlp(), every=1)
    model.last.bias.data[:] = math.nan
    model(torch.ones(3, 4))
    settle(scope)
    page = page_of(scope)
    sidebar = np.array(page.draw((900, 500), 1, None))[:, : WIDTH - 10]
    rows = np.argwhere((sidebar == (255, 110, 100)).all(axis=2))[:, 0]
    assert {page.sidebar.tap_at((50, int(each))) for each in rows} == {"last"}


@pytest.mark.parametrize(
    "names", [("卷积", "注意"), ("입력", "출력"), ("\U000f0000", "\U000f0001")]
)
def test_names_in_other_scripts_are_told_apart(names):
    """Missing glyphs would all be the same box. No font has the last pair."""
    one, other = (np.array(fonts.mask_of(each, 14)) for each in names)
    assert one.any()
    assert not np.array_equal(one, other)


def test_a_script_that_an_installed_font_has_is_drawn_in_it():
    """`.ci/run` installs a Chinese font, whose glyphs are squares of the font's size."""
    assert fonts.length_of("卷积层", 20) == pytest.approx(60, abs=1)
