"""The grouping of findings under their cause, and `report()`."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import actiscope
from actiscope.core.findings import KINDS, Finding
from actiscope.run.causes import causes_first
from actiscope.ui.notebook.settings import findings
from benchmarks.diagnosis.parts import adam, cnn, cross_entropy, digits, mlp, sgd, train
from tests.diagnose.trainings import named
from tests.views.looking import Look


def wrecked(watch):
    """Returns a scope on a run with unscaled pixels, and its losses."""
    scope = watch(model := mlp())
    return scope, train(
        model, sgd(model), steps=20, batch=lambda s: (255 * digits(s)[0], digits(s)[1])
    )


def kinds(scope):
    return [(each.kind, each.level) for each in scope.findings]


def test_effects_come_under_their_cause_and_give_no_advice_of_their_own(watch):
    scope, _ = wrecked(watch)
    cause, *effects = scope.findings
    assert (cause.kind, cause.cause) == ("input_scale", None)
    assert {"large_updates", "dead_units"} <= {each.kind for each in effects}
    assert all(each.cause == cause and "Input not scaled" in each.advice for each in effects)
    scope.mute(cause)
    assert "Input not scaled" not in "".join(each.advice for each in scope.findings)


def test_only_the_cause_is_logged(watch, caplog):
    scope, _ = wrecked(watch)
    assert [scope.findings[0].message in each for each in caplog.messages] == [True]


@given(
    st.lists(st.tuples(st.sampled_from(KINDS), st.booleans(), st.integers(0, 300), st.booleans()))
)
def test_grouping_loses_no_finding_and_never_puts_a_warning_under_a_note(drawn):
    rest = {"unit": "step", "phase": "train", "message": "", "advice": "", "figures": {}}
    rest |= {"pass_index": 0, "tensor": "output", "index": None}
    found = [
        Finding(
            kind=kind,
            level="warning" if is_bad else "note",
            tap=str(n),
            step=step,
            ongoing=goes_on,
            **rest,
        )
        for n, (kind, is_bad, step, goes_on) in enumerate(drawn)
    ]
    grouped, root = causes_first(found, ["model"] * len(found)), None
    assert sorted(each.tap for each in grouped) == sorted(each.tap for each in found)
    for each in grouped:
        root = root if each.cause else each
        assert each.cause in (None, root)
        assert root.level == "warning" or each.level == "note"


def test_the_report_is_text_html_and_json_and_the_same_from_a_recording(watch, tmp_path):
    scope, losses = wrecked(watch)
    report = scope.report()
    content = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert [each["kind"] for each in content["findings"]] == [each.kind for each in scope.findings]
    assert [each["cause"] for each in content["findings"][:2]] == [None, 0]
    assert content["scalars"]["loss"] == pytest.approx([losses[0], losses[-1]])
    assert [each["name"] for each in content["layers"]] == scope.taps
    assert content["layers"][0]["std"] == pytest.approx(scope.history("0")["std"][-1])
    assert list(content["not_checked"]) == ["evaluation"]
    for text in (str(report), report._repr_html_()):
        assert "divide the input by 255" in text
        assert "all 20 steps" in text
    scope.save(tmp_path / "run.actiscope")
    with actiscope.open(tmp_path / "run.actiscope") as recording:
        saved = recording.report().to_dict()
    assert (saved["findings"], saved["checked"]) == (content["findings"], content["checked"])


def test_a_report_says_what_it_could_not_check_and_keeps_names_as_text(watch):
    scope = watch(model := named(**{"<img src=x>\x1b": nn.Linear(4, 2)}), gradients=False)
    assert "No findings." in str(scope.report())
    model(torch.ones(3, 4))
    report = scope.report()
    assert report.checked == ["outputs and inputs"]
    assert "Not checked: the loss" in str(report)
    assert "<img" not in report._repr_html_()
    assert "\x1b" not in str(report)
    scope.close()
    assert "closed its scope" in scope.report().ending


def test_a_large_model_has_a_short_table_and_a_whole_dict(watch):
    scope = watch(model := nn.Sequential(*(nn.Tanh() for _ in range(300))))
    model(torch.ones(1, 4))
    assert len(str(scope.report()).splitlines()) < 70
    assert len(scope.report().to_dict()["layers"]) == 301


def test_the_figures_of_a_finding_are_true(watch):
    scope, optimizer = watch(model := mlp()), sgd(model)
    norms = []
    for _ in range(4):
        x, y = digits()
        optimizer.zero_grad()
        cross_entropy(model(x), y).backward()
        norms.append(np.sqrt(sum((p.grad.double().numpy() ** 2).sum() for p in model.parameters())))
        nn.utils.clip_grad_norm_(model.parameters(), 1e-4)
        optimizer.step()
    expected = {"norm": norms[-1], "clipped_norm": 1e-4}
    assert scope.findings[0].figures == pytest.approx(expected, rel=1e-4)


def test_running_statistics_that_one_skipped_batch_has_ruined(watch):
    scope, optimizer = watch(model := cnn()), adam(model)
    model(torch.full((4, 64), torch.nan))  # the loop sees a NaN loss, and skips the batch
    train(model, optimizer, steps=5)
    (found,) = (each for each in scope.findings if each.ongoing)
    assert (found.kind, found.tap, found.figures) == ("nonfinite_state", "2", {"norms": 2})


def test_an_optimizers_state_that_has_overflowed(watch):
    scope, optimizer = watch(model := mlp()), adam(model)
    train(model, optimizer, steps=1, loss=lambda out, y: 1e25 * cross_entropy(out, y))
    train(model, optimizer, steps=5)
    assert optimizer.state[model[0].weight]["exp_avg_sq"].isinf().any()
    assert ("nonfinite_state", "warning") in kinds(scope)


def test_weights_that_all_start_alike(watch):
    for each in (model := mlp(activation=nn.Tanh)).parameters():
        nn.init.constant_(each, 0.01)
    scope = watch(model)
    train(model, sgd(model), steps=12)
    assert model[0].weight.std(0).max() < 1e-6
    assert (scope.findings[0].kind, scope.findings[0].tap) == ("symmetric", "0")


@pytest.mark.parametrize("order", ["backward zero step", "zero step backward"])
def test_gradients_that_are_gone_by_the_update(watch, order):
    scope, optimizer = watch(model := mlp()), adam(model)
    for _ in range(12):
        x, y = digits()
        calls = {"zero": optimizer.zero_grad, "step": optimizer.step}
        calls["backward"] = cross_entropy(model(x), y).backward
        for name in order.split():
            calls[name]()
    assert kinds(scope) == [("gradient_discarded", "warning")]


def test_gradients_that_are_cleared_through_data_are_known_to_be_cleared(watch):
    scope, optimizer = watch(model := mlp()), adam(model)
    for _ in range(20):
        x, y = digits()
        cross_entropy(model(x), y).backward()
        optimizer.step()
        for each in model.parameters():
            each.grad.data.zero_()
    assert kinds(scope) == []


def test_a_loss_with_the_wrong_sign(watch):
    scope = watch(model := mlp())
    train(model, steps=48, loss=lambda out, y: -functional.cross_entropy(out, y))
    assert "minus sign" in scope.findings[0].advice


def test_a_backbone_that_the_optimizer_lacks_is_only_a_note(watch):
    scope = watch(model := mlp())
    train(model, adam(model[4]), steps=45)
    assert kinds(scope) == [("not_in_optimizer", "note")]


def test_the_widget_is_told_which_findings_are_effects_and_which_have_a_chart(watch):
    scope, _ = wrecked(watch)
    listed = Look(scope).do(lambda viewer: findings(viewer.data)).list
    assert [each.is_effect for each in listed] == [False] + [True] * (len(listed) - 1)
    assert {each.kind: each.chart is not None for each in listed}.items() >= {
        ("input_scale", False),
        ("large_updates", True),
    }


def test_a_long_runs_loss_is_given_as_means(watch):
    scope = watch(model := mlp())
    losses = train(model, adam(model), steps=100)
    first, last = np.mean(losses[:10]), np.mean(losses[-10:])
    expected = (
        f"loss: {first:.4g} at the start, {last:.4g} at the end (each is the mean of 10 losses)"
    )
    assert expected in str(scope.report())
