"""A recording says what its run said."""

import copy
import dataclasses
import math
import shutil
import threading

import numpy as np
import pytest
import torch
from torch import nn

import actiscope
from actiscope.io.database import FileWriter
from tests.internals import flush_recording, last_pass_followed, on_screen, settle, time_slider
from tests.support import assert_describes, eventually, mlp, renderers, train


def outputs_of(module):
    seen = []
    module.register_forward_hook(lambda _m, _i, y: seen.append(y.detach().clone()))
    return seen


def assert_same_history(first, second, *asked):
    np.testing.assert_equal(first.history(*asked), second.history(*asked))


def plain(finding):
    return dataclasses.asdict(dataclasses.replace(finding, batch=None))


def test_recording_changes_nothing_and_keeps_every_step(watch, tmp_path, monkeypatch):
    writers, add = set(), FileWriter.add
    monkeypatch.setattr(
        FileWriter, "add", lambda *args: writers.add(threading.current_thread()) or add(*args)
    )
    model = mlp()
    twin, seen = copy.deepcopy(model), outputs_of(model.last)
    scope = watch(model, every=1, record=(path := tmp_path / "runs" / "a?b #1%20.actiscope"))
    scope.select("last")
    for each in (twin, model):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for step in range(40):
            train(each, 1, optimizer)
            if each is model:
                scope.log(loss=step / 2)
    scope.close()

    assert all(map(torch.equal, model.parameters(), twin.parameters()))
    assert writers
    assert threading.main_thread() not in writers
    assert list(path.parent.iterdir()) == [path]
    with actiscope.open(path) as recording:
        assert recording.taps == scope.taps
        for asked in (["first"], ["last"], ["last", "weight"], ["loss"]):
            assert_same_history(recording, scope, *asked)
        means = [each.double().mean().item() for each in seen]
        assert recording.history("last")["mean"] == pytest.approx(means, rel=1e-5, abs=1e-7)
        assert_describes(recording.stats("last"), seen[-1])
        for index in (0, 17, 39):
            assert torch.equal(recording.tensor("last", pass_index=index), seen[index])
        assert torch.equal(recording.tensor("first", "weight.grad"), model.first.weight.grad)
        assert renderers() == []


@pytest.mark.parametrize("how", ["record", "save"])
def test_the_view_the_findings_and_their_evidence_come_back(watch, tmp_path, how):
    model, path = mlp(64), tmp_path / "run"
    model.first.bias.data[:60] = -100
    scope = watch(
        model, every=1, guard=True, record=path if how == "record" else None, renderer="cpu"
    )
    train(model, 60, optimizer := torch.optim.SGD(model.parameters(), lr=0.01))
    model.last.bias.data[1] = math.inf
    seen = outputs_of(model.last)
    train(model, 3, optimizer)
    scope.select("act", "grad", scale="log", dims="batch unit")
    scope.pin("last", "weight", order="energy")
    picture, findings = scope.screenshot(), scope.findings
    assert {each.kind for each in findings} >= {"nonfinite", "dead_units"}
    scope.save(path) if how == "save" else scope.close()

    with actiscope.open(path) as recording:
        np.testing.assert_equal([*map(plain, recording.findings)], [*map(plain, findings)])
        assert np.array_equal(recording.screenshot(), picture)
        assert torch.equal(recording.tensor("last", pass_index=60), seen[0])


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor(2.5),
        torch.tensor([[True, False]]),
        torch.arange(2**60, 2**60 + 6).reshape(2, 3),
        torch.tensor([[math.nan, -math.inf, -0.0, 1e-40]]),
        *(
            torch.linspace(-3, 3, 120).reshape(2, 3, 4, 5).to(dtype)
            for dtype in (torch.bfloat16, torch.float16, torch.float64, torch.int8)
        ),
        torch.polar(torch.ones(2, 3, 2), torch.arange(12.0).reshape(2, 3, 2)),
        torch.linspace(0, 1, 64).reshape(2, 2, 2, 2, 2, 2).to(torch.complex128),
    ],
    ids=lambda tensor: f"{tensor.dtype}-{tensor.dim()}",
)
def test_any_tensor_comes_back_bit_for_bit(watch, tmp_path, tensor):
    scope = watch(model := nn.ModuleDict({"層\n'": nn.Identity()}))
    name, layer = next(iter(model.items()))
    layer(tensor)
    scope.save(tmp_path / "run")
    with actiscope.open(tmp_path / "run") as recording:
        torch.testing.assert_close(recording.tensor(name), tensor, rtol=0, atol=0, equal_nan=True)
        assert repr(recording.stats(name)) == repr(scope.stats(name))


def test_words_phases_and_a_probe_need_no_tokenizer_or_model(watch, tmp_path):
    model = nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 9))
    scope = watch(model, tokenizer=lambda n: f"word{n}", renderer="cpu")
    fixed = torch.tensor([[1, 5, 2, 8]])
    scope.probe("fixed", lambda: model(fixed), every=2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(6):
        model(torch.randint(9, (2, 4))).square().mean().backward()
        optimizer.step()
    scope.select("1", phase="fixed", view="top")
    scope.save(tmp_path / "run")
    with actiscope.open(tmp_path / "run") as recording:
        assert np.array_equal(recording.screenshot(), scope.screenshot())
        for each in (scope, recording):
            each.select("0", "input", view="text")
        assert np.array_equal(recording.screenshot(), scope.screenshot())
        stops = [time_slider(each, "1", "fixed") for each in (scope, recording)]
        assert len(stops[0].pictured) >= 3
        assert stops[0].passes == stops[1].passes


def test_a_growing_file_is_followed(watch, tmp_path):
    model, path = mlp(), tmp_path / "run"
    scope = watch(model, every=1, record=path)
    with actiscope.open(path) as recording:
        assert recording.taps == []
        for rounds in (1, 2):
            train(model, 5)
            eventually(lambda n=rounds: last_pass_followed(recording) == 5 * n - 1)
        scope.close()
        assert_same_history(recording, scope, "act")


def test_a_file_that_is_replaced_is_not_mixed_with_the_new_one(watch, tmp_path):
    model, path = mlp(), tmp_path / "run"
    scope = watch(model, every=1, record=tmp_path / "first")
    train(model, 2)
    settle(scope)
    flush_recording(scope)
    shutil.copy(tmp_path / "first", path)
    with actiscope.open(path) as recording:
        train(model, 3)
        scope.save(path, overwrite=True)
        assert len(recording.history("last")["step"]) == 2
        (problem,) = recording.problems
        assert "has been moved, deleted or replaced" in problem


def test_the_limit_holds_and_the_whole_run_stays_in_sight(watch, tmp_path):
    model, path = nn.Sequential(nn.Identity(), nn.Identity()), tmp_path / "run"
    scope, spike = watch(model, every=1, record=path, record_limit="1MB"), 123
    for index in range(4000):
        model(torch.full((2, 300), 1e6 if index == spike else float(index)))
        if index % 10 == 0:
            flush_recording(scope)
            assert path.stat().st_size <= 10**6
    scope.close()
    with actiscope.open(path) as recording:
        history = recording.history("0")
        passes = history["pass_index"]
        assert len(passes) < 4000
        assert (passes[0], list(passes[-200:])) == (0, list(range(3800, 4000)))
        assert history["max"][passes == spike] == 1e6
        stops = time_slider(recording, "0")
        pictured = sorted(stops.pictured)
        assert max(np.diff([0, *pictured, 4000])) < 200
        for index in pictured:
            assert recording.tensor("0", pass_index=index)[0, 0] in (index, 1e6)


def test_a_tensor_too_large_for_the_limit_is_cut_and_says_so(watch, tmp_path):
    model, path = nn.Sequential(nn.Identity()), tmp_path / "run"
    scope, batch = watch(model, record=path, record_limit="4MB"), torch.randn(16, 8, 64, 64)
    model(batch)
    scope.close()
    with actiscope.open(path) as recording:
        assert_describes(recording.stats("0"), batch)
        assert recording.screenshot().std() > 0
        with pytest.raises(LookupError, match="Only part of the output of '0' was kept"):
            recording.tensor("0")


def test_a_tensor_that_was_cut_to_fit_can_be_shown(watch, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1))
    scope, x = watch(model, record=tmp_path / "run", record_limit="4MB"), torch.randn(8, 3, 32, 32)
    seen = outputs_of(model[1])
    model(x)
    scope.close()
    with actiscope.open(tmp_path / "run") as recording:
        for tap in recording.taps:
            recording.select(tap)
            assert recording.screenshot().std() > 10
        recording.select("1")
        kept = on_screen(recording).snapshot.kept
        assert np.array_equal(kept.values.array, seen[0][:1])


def test_numbers_that_are_logged_again_are_all_kept(watch, tmp_path):
    scope, rewards = watch(model := mlp(), record=tmp_path / "run"), [1, 0, 1, 1, 1, 0]
    train(model)
    for reward in rewards:
        scope.log(reward=reward)
    scope.save(tmp_path / "saved")
    scope.close()
    for name in ("run", "saved"):
        with actiscope.open(tmp_path / name) as recording:
            assert list(recording.history("reward")["value"]) == rewards
