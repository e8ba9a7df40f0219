"""A scope says what it has measured, and `every=` and `budget=` measure less."""

import re

import numpy as np
import torch

import actiscope
from tests.diagnose.runs import (
    LAYERS,
    assert_rows_describe,
    assert_series,
    fit,
    network,
    record_outputs,
    sgd,
)


def test_a_scope_its_repr_and_its_recordings_say_the_same(watch, tmp_path):
    scope = watch(model := network(), record=tmp_path / "live.actiscope")
    assert scope.coverage == "no pass yet"
    losses = fit(model, sgd(model), 250)
    sampled = np.count_nonzero(~np.isnan(scope.history("mid")["grad_rms"]))
    text = scope.coverage
    assert text.startswith("all 250 steps, 6 layers; ")
    assert text.endswith(f"; detailed statistics in {sampled} steps")
    assert text in repr(scope)
    scope.save(tmp_path / "saved.actiscope")
    scope.close()
    assert scope.coverage == text
    for name in ("live", "saved"):
        with actiscope.open(tmp_path / f"{name}.actiscope") as recording:
            assert recording.coverage == text
            assert recording.history("mid")["step"].tolist() == list(range(250))
            assert_series(recording, "loss", losses)


def test_what_was_left_out_is_said_with_the_reason(watch):
    scope = watch(model := network(), exclude=["mid", "gate"], gradients=False)
    fit(model, sgd(model), 3)
    assert scope.coverage.split("; ") == [
        "all 3 steps, 4 layers",
        "skipped 2 layers left out by include= or exclude=",
        "gradients were not watched",
    ]


def test_a_run_with_no_update_is_counted_in_passes(watch):
    scope = watch(model := network())
    with torch.no_grad():
        for _ in range(30):
            model(torch.randn(8, 6))
    assert scope.coverage.startswith("all 30 passes, 6 layers")
    assert scope.history("mid")["pass_index"].tolist() == list(range(30))


def test_every_measures_and_keeps_each_nth_step_and_the_loss_of_all(watch):
    outputs = record_outputs(twin := network())
    losses = fit(twin, sgd(twin), 47)
    scope = watch(model := network(), every=10)
    fit(model, sgd(model), 47)
    assert scope.coverage == "5 of 47 steps (every=10), 6 layers"
    assert_series(scope, "loss", losses)
    for name in (*LAYERS, "model"):
        assert scope.history(name)["step"].tolist() == [0, 10, 20, 30, 40]
        assert_rows_describe(scope.history(name), outputs[name])
        assert (scope.stats(name).step, scope.stats(name).max) == (40, outputs[name][40].max())
        np.testing.assert_array_equal(scope.tensor(name), outputs[name][40])


def test_a_budget_picks_a_stride_and_says_which(watch):
    outputs = record_outputs(twin := network())
    losses = fit(twin, sgd(twin), 100)
    scope = watch(model := network(), budget=1e-6)
    fit(model, sgd(model), 100)
    said = re.match(r"(\d+) of 100 steps \(budget=1e-06: now 1 in (\d+)\)", scope.coverage)
    assert int(said[1]) == len(scope.history("mid")["step"]) < 20
    assert int(said[2]) > 1
    assert_rows_describe(scope.history("mid"), outputs["mid"])
    assert_series(scope, "loss", losses)
