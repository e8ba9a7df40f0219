import copy
import gc
import io
import pickle
import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn

import musicsep_visualizer
from actiscope import VisualizationHook
from tests.internals import hooks_are_off, hooks_scope, on_screen, press, rerun_one_cell
from tests.support import assert_describes, eventually, hook_count, renderers, rings, script, trace

# As a user of musicsep-visualizer has it, with no __main__ guard, but for the number of passes.
SCRIPT = """
import os, sys
import torch
import torch.nn as nn
from musicsep_visualizer import VisualizationHook

print("began", flush=True)
model = nn.Sequential(
    nn.Conv2d(3, 64, 3),
    VisualizationHook("encoder.conv1"),
    nn.ReLU(),
    nn.Conv2d(64, 64, 3),
    VisualizationHook("encoder.conv2", gamma=2.0),
)
for number in range(1000):
    model(torch.randn(1, 3, 512, 512))
    if os.path.exists("enough"):
        break
"""


@pytest.fixture(autouse=True)
def _stopped_afterwards():
    yield
    VisualizationHook.stop_visualization()


def hooked():
    hooks = VisualizationHook("a"), VisualizationHook("b", gamma=2.0)
    return nn.Sequential(
        nn.Linear(4, 8), hooks[0], nn.ReLU(inplace=True), nn.Linear(8, 3), hooks[1]
    )


def run(model, passes):
    return [model(torch.randn(5, 4)) for _ in range(passes)][-1]


@pytest.mark.slow
def test_a_musicsep_script_opens_a_window_and_ends_cleanly(desktop, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "train.py"], cwd=tmp_path, **pipes) as script:
        try:
            window = desktop.window()
            eventually(lambda: window.title == "encoder.conv1 – actiscope", 120)
            eventually(lambda: window.press("Right") or "conv2" in window.title, 120)
            eventually(lambda: window.picture().mean() > 40)
        finally:
            (tmp_path / "enough").touch()
        assert (*script.communicate(), script.returncode) == ("began\n", "", 0)
    eventually(lambda: not desktop.windows())


def test_it_opens_after_a_warm_up_and_stops_for_good_with_its_window(desktop):
    model = hooked()
    hooks = hook_count(model)
    run(model, 2)
    assert renderers(program="actiscope.ui.window") == []
    output = run(model, 1)
    assert_describes(hooks_scope().stats("b"), output)
    assert (hooks_scope().taps, sum(len(m._forward_hooks) for m in model.modules())) == (
        ["a", "b"],
        0,
    )

    desktop.window().press("Escape")
    eventually(lambda: hook_count(model) == hooks and not renderers())
    run(hooked(), 5)
    assert (hooks_scope(), desktop.windows()) == (None, [])


def test_stop_frees_everything_until_a_new_hook_is_made(desktop):
    gc.collect()
    model, before = hooked(), rings()
    hooks = hook_count(model)
    run(model, 4)
    desktop.window()
    VisualizationHook.stop_visualization()
    model[1].stop_visualization()
    run(model, 5)
    gc.collect()
    assert (renderers(), renderers(program="actiscope.ui.window")) == ([], [])
    assert (hook_count(model), rings()) == (hooks, before)
    run(hooked(), 3)
    assert hooks_scope().taps == ["a", "b"]


def test_hooks_of_one_name_are_told_apart_and_late_ones_join(desktop):
    twins = [VisualizationHook("same") for _ in range(2)]
    for _ in range(4):
        for number, hook in enumerate(twins):
            hook(torch.full((3,), float(number)))
        VisualizationHook("made anew")(torch.ones(2))
    late = VisualizationHook("late")
    late(torch.ones(2))
    scope = hooks_scope()
    assert scope.taps == ["same", "same (2)", "made anew", "late"]
    assert (scope.stats("same").mean, scope.stats("same (2)").mean) == (0, 1)


def tap_and_phase():
    pane = on_screen(hooks_scope()).pane
    return pane.tap, pane.phase


def test_the_picture_follows_a_new_model_and_a_new_phase(desktop):
    old, new = hooked(), hooked()
    run(old, 3)
    assert tap_and_phase() == ("a", "train")
    run(new, 1)
    assert tap_and_phase() == ("a (2)", "train")
    with torch.no_grad():
        eventually(lambda: run(new, 1) is None or tap_and_phase() == ("a (2)", "eval"))
    run(new, 1)
    assert tap_and_phase() == ("a (2)", "train")


def test_watch_takes_over_its_models_hooks_and_leaves_the_others(desktop, watch, monkeypatch):
    rerun_one_cell(monkeypatch)
    model, outside = hooked(), VisualizationHook("outside")
    outside(run(model, 3))
    watch(model)
    value = outside(torch.rand(3))
    assert torch.equal(hooks_scope().tensor("outside"), value)
    watch(outside)
    assert hooks_scope() is None
    eventually(lambda: not desktop.windows())


def test_only_the_first_rank_opens_a_window(desktop, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 1)
    run(hooked(), 5)
    assert (hooks_scope(), hooks_are_off()) == (None, True)


@pytest.mark.filterwarnings("error")
def test_its_warning_is_never_raised_into_a_forward():
    assert run(hooked(), 5).shape == (5, 3)
    assert hooks_are_off()


@pytest.mark.parametrize("display", [None, "/no/such/socket:0"])
def test_with_nowhere_to_show_it_warns_once_and_then_costs_nothing(monkeypatch, display):
    if display:
        monkeypatch.setenv("DISPLAY", display)
    model = hooked()
    hooks = hook_count(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run(model, 3)
        eventually(lambda: caught)
        run(hooked(), 10)
    (warning,) = caught
    assert "VisualizationHook will show nothing" in str(warning.message)
    assert "display" in str(warning.message)
    assert (hook_count(model), renderers(), hooks_are_off()) == (hooks, [], True)


def test_in_a_watched_model_it_is_one_more_tap_with_its_own_look(watch, recwarn):
    class Wired(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.body, self.again = nn.Tanh(), hooked(), VisualizationHook("b")

        def forward(self, x):
            return VisualizationHook("inline", 0.5)(self.again(self.a(self.body(x))))

    model = Wired()
    scope = watch(model, every=1)
    output = run(model, 5)
    names = ["body.0", "a (2)", "body.2", "body.3", "b", "body", "a", "b (2)", "inline", "model"]
    assert (scope.taps, hooks_scope(), len(recwarn)) == (names, None, 0)
    assert_describes(scope.stats("inline"), output)

    def look(tap):
        scope.select(tap)
        pane = on_screen(scope).pane
        return pane.gamma, pane.decibels and pane.decibel_range, pane.rows_up

    assert look("a (2)") == (2.2, (-115, 0), True)
    press(scope, "ArrowUp")
    looks = [look(tap) for tap in ("b", "a", "inline", "a (2)")]
    assert [each[0] for each in looks] == [2.0, 1.0, 0.5, 2.3]
    assert looks[1] == (1.0, False, False)


def saved_and_loaded(model, _batch):
    torch.save(model, file := io.BytesIO())
    return pickle.loads(pickle.dumps(torch.load(io.BytesIO(file.getvalue()), weights_only=False)))


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    "transform",
    [
        lambda model, _: copy.deepcopy(model),
        saved_and_loaded,
        lambda model, _: script(model),
        trace,
        lambda model, _: torch.fx.symbolic_trace(model),
        lambda model, batch: torch.export.export(model, (batch,), strict=False).module(),
        lambda model, batch: torch.export.export(model, (batch,), strict=True).module(),
        lambda model, _: torch.compile(model, fullgraph=True, backend="aot_eager"),
    ],
    ids=["deepcopy", "pickle", "script", "trace", "fx", "export", "strict export", "compile"],
)
def test_it_is_an_identity_that_survives_while_it_is_shown(desktop, transform):
    model, batch = hooked(), torch.randn(5, 4)
    run(model, 4)
    expected = model[3](model[0](batch).relu())
    transformed = transform(model, batch)
    for _ in range(3):
        assert torch.equal(transformed(batch), expected)
    assert model[1](batch) is batch
    assert list(model.state_dict()) == ["0.weight", "0.bias", "3.weight", "3.bias"]
    assert hooks_scope().problems == []


def test_training_is_unchanged(desktop):
    model = hooked()
    twin = copy.deepcopy(nn.Sequential(model[0], model[2], model[3]))
    afterwards = []
    for each in (model, twin):
        torch.manual_seed(1)
        optimizer = torch.optim.Adam(each.parameters())
        for _ in range(30):
            optimizer.zero_grad()
            run(each, 1).square().mean().backward()
            optimizer.step()
        afterwards.append([*each.parameters(), torch.rand(3)])
    assert all(map(torch.equal, *afterwards))
    stats = hooks_scope().stats("a", "grad")
    assert stats.std > 0
    assert list(hooks_scope().history("a")["step"][1:]) == list(range(3, 30))  # it opens at step 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"name": None}, TypeError, "name must be a non-empty string"),
        ({"name": "a", "gamma": 0}, ValueError, "gamma must be a number above 0"),
        ({"name": "a", "sample_rate": 44.1}, ValueError, "sample_rate must be from .* hertz"),
    ],
)
def test_mistakes(arguments, error, message):
    with pytest.raises(error, match=message):
        musicsep_visualizer.VisualizationHook(**arguments)
