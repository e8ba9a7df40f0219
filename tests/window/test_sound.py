"""Through the real PortAudio, to an ALSA device that is a file."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from tests.internals import view_of
from tests.support import eventually

ALSA = 'pcm.default {{ type file; slave.pcm {{ type null }}; file "{}"; format raw }}'
PLAY = (570, 18)  # on the button, though it moves with the heading


@pytest.fixture
def playing(desktop, watch, monkeypatch, tmp_path):
    try:
        import sounddevice  # noqa: F401
    except OSError:
        pytest.skip("no PortAudio: apt-get install libportaudio2")

    def playing(tensor, configuration, **options):
        (tmp_path / "alsa.conf").write_text(configuration)
        monkeypatch.setenv("ALSA_CONFIG_PATH", str(tmp_path / "alsa.conf"))
        model = nn.Identity()
        # A self-test would take a core just while the cursor is being timed.
        scope = watch(model, show="window", renderer="cpu", **options)
        model(tensor)
        window = desktop.window()
        eventually(lambda: np.ptp(window.picture()[200, 100:], axis=1).mean() > 20)  # a spectrogram
        return scope, window

    return playing


def cursor_at(window):
    columns = np.flatnonzero((window.picture()[200] == (33, 130, 220)).all(axis=1))
    return columns[0] if len(columns) else None


def test_a_stem_reaches_the_sound_device_under_a_moving_cursor(playing, tmp_path):
    stems = torch.rand(1, 3, 2, 24_000) + 0.5
    stems[0, 1, 0, 5], stems[0, 1, 1, 9] = math.nan, 4
    scope, window = playing(stems, ALSA.format(tmp_path / "heard"), sample_rate=8000)
    window.press("c", "c")
    eventually(lambda: view_of(scope).panes[0].channel == 1)
    window.click(*PLAY)
    first = eventually(lambda: cursor_at(window))
    assert view_of(scope).frozen
    eventually(lambda: (cursor_at(window) or 0) > first)
    eventually(lambda: not view_of(scope).frozen and cursor_at(window) is None)

    heard = np.trim_zeros(np.fromfile(tmp_path / "heard", np.float32)).reshape(-1, 2)
    np.testing.assert_array_equal(heard.T, stems[0, 1].nan_to_num(0) / 4)


def test_keys_stop_the_sound_and_turn_the_spectrogram_off(playing, tmp_path):
    scope, window = playing(torch.rand(600_000), ALSA.format(tmp_path / "heard"), sample_rate=3000)
    for stopper in ("p", "w"):
        window.press("p")
        eventually(lambda: cursor_at(window))
        window.press(stopper)
        eventually(lambda: not view_of(scope).frozen and cursor_at(window) is None)
    assert view_of(scope).panes[0].view == "grid"


@pytest.mark.parametrize("configuration", ["pcm.default { type none }", ""], ids=["none", "faulty"])
def test_no_sound_device_gives_a_message(playing, configuration):
    scope, window = playing(torch.rand(5000), configuration, sample_rate=8000)
    window.press("p")
    eventually(lambda: window.picture()[0, 300].tolist() == [245, 124, 0])
    eventually(lambda: not view_of(scope).frozen)
