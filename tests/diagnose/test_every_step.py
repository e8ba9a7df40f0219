"""By default the history has every step, whatever the load, and within the memory given."""

import contextlib
import logging
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from actiscope.api.cli.quickstart import code_cells
from actiscope.capture import kernels
from tests.diagnose import trainings
from tests.diagnose.runs import (
    LAYERS,
    assert_rows_describe,
    fit,
    loss_of,
    network,
    of_kind,
    record_outputs,
    rms,
    sgd,
)
from tests.support import assert_describes


def test_every_output_of_every_step_agrees_with_a_twin(watch):
    twin = network()
    outputs = record_outputs(twin)
    losses = fit(twin, sgd(twin), 300)
    scope = watch(model := network())
    assert fit(model, sgd(model), 300) == losses
    for name in (*LAYERS, "model"):
        assert scope.history(name)["step"].tolist() == list(range(300))
        assert_rows_describe(scope.history(name), outputs[name])


def test_gradients_weights_and_updates_agree_with_a_twin(watch):
    twin, expected = network(), []
    optimizer, gradients = sgd(twin), []
    twin.mid.register_forward_hook(lambda *call: call[2].register_hook(gradients.append) and None)
    for _ in range(60):
        before = twin.mid.weight.detach().clone()
        fit(twin, optimizer, 1)
        ratio = rms(twin.mid.weight - before) / rms(before)
        expected.append((rms(twin.mid.weight.grad), rms(before), ratio, rms(gradients[-1])))
    scope = watch(model := network())
    fit(model, sgd(model), 60)
    weight, output = scope.history("mid", "weight"), scope.history("mid")
    columns = (weight["grad_rms"], weight["rms"], weight["update_ratio"], output["grad_rms"])
    assert not np.isnan(weight["grad_rms"]).any()
    for found, true in zip(columns, np.array(expected).T, strict=True):
        is_sampled = ~np.isnan(found)
        assert is_sampled.sum() > 10
        np.testing.assert_allclose(found[is_sampled], true[is_sampled], rtol=1e-5)


def test_a_read_includes_the_step_that_has_just_ended(watch):
    scope, optimizer = watch(model := network()), sgd(model)
    for step in range(40):
        optimizer.zero_grad()
        (loss := (output := model(torch.randn(8, 6))).square().mean()).backward()
        optimizer.step()
        assert scope.stats("head").step == step
        assert_describes(scope.stats("head"), output)
        assert scope.history("loss")["value"][step:].tolist() == [loss.item()]
    model.gate.fault = torch.log
    loss_of(model)
    assert [(each.tap, each.step) for each in scope.findings] == [("gate", 40)]


def test_thinning_keeps_each_extreme_and_stays_within_memory(watch):
    def run(model):
        optimizer, losses = sgd(model, 1e-4), []
        for steps, fault in ((137, None), (1, lambda x: x * 50), (1862, None)):
            model.gate.fault = fault
            losses += fit(model, optimizer, steps)
        return losses

    outputs = record_outputs(twin := network())
    losses = run(twin)
    scope = watch(model := network(), memory="2MB")
    run(model)
    histories = {name: scope.history(name) for name in LAYERS}
    assert sum(column.nbytes for each in histories.values() for column in each.values()) < 2e5
    for name, history in histories.items():
        assert_rows_describe(history, outputs[name])
        assert history["max"].max() == np.max(outputs[name])
        assert history["min"].min() == np.min(outputs[name])
        assert history["step"][[0, -2, -1]].tolist() == [0, 1998, 1999]
        assert np.diff(history["step"]).max() < 800
    kept = scope.history("loss")["value"]
    assert (kept.min(), kept.max()) == (min(losses), max(losses))
    assert scope.coverage.startswith("all 2,000 steps")


def test_the_rows_that_thinning_keeps_do_not_depend_on_when_they_were_analysed(watch):
    def run(steps_between_reads):
        scope, optimizer = watch(model := network(), memory="1MB"), sgd(model)
        for _ in range(350 // steps_between_reads):
            fit(model, optimizer, steps_between_reads)
            assert scope.findings == []
        return [scope.history(*each) for each in (["mid"], ["mid", "weight"], ["loss"])]

    often, seldom = run(7), run(350)
    for found, expected in zip(often, seldom, strict=True):
        assert len(expected["step"]) < 100
        for column in expected:
            np.testing.assert_allclose(found[column], expected[column], rtol=1e-5, atol=1e-9)


@contextlib.contextmanager
def stalled_analysis(model):
    """Holds up the analysis thread in a log handler, by a NaN in an evaluation."""
    entered, released = threading.Event(), threading.Event()
    handler, logger = logging.Handler(), logging.getLogger("actiscope")
    handler.emit = lambda _record: (entered.set(), released.wait(60))
    logger.addHandler(handler)
    try:
        with torch.no_grad():
            model(torch.full((8, 6), torch.nan))
        assert entered.wait(60)
        yield
    finally:
        released.set()
        logger.removeHandler(handler)


def test_falling_behind_drops_rows_and_says_how_many(watch, monkeypatch):
    monkeypatch.setattr("actiscope.capture.analysis._MOST_ROWS", 2000)
    scope, optimizer = watch(model := network()), sgd(model)
    outputs = record_outputs(model)
    with stalled_analysis(model):
        fit(model, optimizer, 60)
    assert "dropped because the analysis fell behind" in scope.coverage
    fit(model, optimizer, 5)
    steps = scope.history("mid")["step"].tolist()
    assert 5 < len(steps) < 65
    assert steps[-5:] == [60, 61, 62, 63, 64]
    assert_rows_describe(scope.history("mid"), outputs["mid"])
    # The last step before the gap may have lost its gradients.
    assert scope.coverage.startswith((f"{len(steps)} of 65 ", f"{len(steps) - 1} of 65 "))
    assert f"{65 - len(steps)} passes dropped" in scope.coverage


def test_a_step_that_was_partly_dropped_has_its_true_loss_or_none(watch, monkeypatch):
    monkeypatch.setattr("actiscope.capture.analysis._MOST_ROWS", 1000)
    scope, optimizer = watch(model := network()), sgd(model)

    def half():
        (loss := loss_of(model)).backward()
        return loss.item()

    losses = []
    with contextlib.ExitStack() as stall:
        stall.enter_context(stalled_analysis(model))
        for step in range(22):
            optimizer.zero_grad()
            first = half()
            if step == 20:
                stall.close()
                assert "dropped" in scope.coverage
            losses.append(first + half())
            optimizer.step()
    history = scope.history("loss")
    assert history["step"][-1] == 21
    np.testing.assert_allclose(history["value"], np.array(losses)[history["step"]], rtol=1e-6)


def test_a_nan_in_a_step_that_was_dropped_blames_no_layer(watch, monkeypatch):
    monkeypatch.setattr("actiscope.capture.analysis._MOST_ROWS", 1000)
    scope, optimizer = watch(model := network()), sgd(model)
    with stalled_analysis(model):
        fit(model, optimizer, 40)
        model.gate.fault = torch.log
        fit(model, optimizer, 1)
        model.gate.fault = None
    assert "dropped" in scope.coverage
    fit(model, optimizer, 2)
    (finding,) = [each for each in scope.findings if each.phase == "train"]
    assert (finding.tap, finding.figures["origin"]) == ("model", "unknown")


@contextlib.contextmanager
def busy_cores():
    """Each child also ends by itself, if this process is killed."""
    code = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: pass"
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            child = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
            stack.enter_context(child)
            stack.callback(child.kill)
            child.stdout.readline()
        yield


@pytest.mark.slow
def test_a_seeded_run_gives_the_same_findings_and_history_under_load(watch):
    def run():
        torch.manual_seed(0)
        scope = watch(model := trainings.mlp())
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        trainings.fit(model, 120, optimizer=optimizer)
        model.fc2.bias.data[2:] = -50
        trainings.fit(model, 200, optimizer=optimizer)
        model.head.weight.data *= 1e8
        trainings.fit(model, 5, optimizer=optimizer)
        assert of_kind(scope, "dead_units")
        assert of_kind(scope, "exploding")
        histories = [scope.history(name) for name in (*scope.taps, "loss", "lr")]
        findings = [(e.kind, e.level, e.tap, e.step, e.ongoing, e.message) for e in scope.findings]
        return findings, scope.coverage, [*histories, scope.history("fc1", "weight")]

    *idle, idle_histories = run()
    with busy_cores():
        *busy, busy_histories = run()
    assert busy == idle
    for found, expected in zip(busy_histories, idle_histories, strict=True):
        for column in expected:
            np.testing.assert_allclose(found[column], expected[column], rtol=1e-5, atol=1e-9)


def test_the_quick_start_has_every_step_from_the_fused_kernel(monkeypatch):
    setup, training, *_ = code_cells()
    names, calls = {"__name__": "__main__"}, []
    exec(setup, names)
    kernels.load_for_cpu()
    fused = kernels.cpu_reduce
    monkeypatch.setattr(kernels, "cpu_reduce", lambda *args: calls.append(1) or fused(*args))
    exec(training.replace("range(50)", "range(6)"), names)
    with names["scope"] as scope:
        assert len(scope.taps) == 10
        for name in (*scope.taps, "loss", "lr"):
            assert scope.history(name)["step"].tolist() == list(range(144))
        assert scope.history("conv2", phase="eval")["step"].tolist() == list(range(24, 145, 24))
        assert len(calls) > 144 * 8
        assert scope.problems == []
