"""A fixed input, and the slider over its runs and over a capture() block."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import actiscope
from tests.internals import time_slider
from tests.support import mlp, run_pasted, train
from tests.views.looking import Look
from tests.views.test_live import numbers
from tests.widget import first_update


def noisy_model():
    return nn.Sequential(
        nn.Linear(4, 6),
        nn.BatchNorm1d(6),
        nn.Dropout(),
        nn.utils.parametrizations.spectral_norm(nn.Linear(6, 2)),
    )


@pytest.mark.parametrize("autocast", [False, True])
def test_training_is_bit_for_bit_the_same_whatever_the_probe_does(watch, autocast):
    results, calls = [], []
    for probed in (False, True):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(0)
        model = noisy_model()

        def meddle(model=model):
            calls.append((random.random(), np.random.rand(), torch.rand(1).item()))
            with torch.enable_grad():
                model(torch.randn(5, 4)).sum().backward()
            model.eval()(torch.ones(5, 4))

        if probed:
            watch(model).probe("fixed", meddle, every=2)
        optimizer = torch.optim.Adam(model.parameters())
        with torch.autocast("cpu", enabled=autocast):
            for _ in range(7):  # gradients pile up, as no zero_grad hides a change to them
                model(torch.randn(8, 4) * random.random() * np.random.rand()).sum().backward()
                optimizer.step()
        results.append([*model.state_dict().values(), torch.get_rng_state()])
    assert all(map(torch.equal, *results))
    assert calls == [calls[0]] * 3


def test_the_slider_goes_over_updates(watch):
    model, x, expected = mlp(3), torch.randn(2, 4), []
    scope = watch(model)
    scope.probe("fixed", lambda: expected.append(model(x)), every=3)
    train(model, 10)
    assert scope.stats("last").phase == "train"
    scope.select("last", phase="fixed")
    look = Look(scope)
    for at, step in enumerate((3, 6, 9)):
        look.rewind(at)
        frame = look.frame()
        assert (len(look.stops), look.settings.rewound) == (3, (look.stops[at], f"step {step}"))
        assert numbers(frame) == pytest.approx(expected[at].flatten().tolist(), rel=0.01)
        assert torch.equal(run_pasted(frame["python"]), expected[at])
    look.handle(",", ",", ",", "m", ".", ".", ".")
    assert look.settings.rewound is None
    change = expected[2] - expected[0]
    assert numbers(look.frame()) == pytest.approx(change.flatten().tolist(), rel=0.01)
    look.handle("ArrowLeft")
    assert look.frame()["notes"][0] == "minus step 3"


def test_a_long_run_is_thinned_evenly_within_its_memory(watch):
    model, x = mlp(500), torch.randn(4, 4)
    scope = watch(model, every=1000)
    scope.probe("fixed", lambda: model(x), every=1, memory="1MB")
    train(model, 200)
    scope.select("first", phase="fixed")
    stops = time_slider(scope, "first", "fixed")
    steps = [int(stops.text(each).split()[1]) for each in stops.passes]
    assert (steps[0], steps[-1], len(set(np.diff(steps[:-1])))) == (1, 200, 1)
    assert 8 <= len(steps) < 100
    assert 400_000 < scope._source._probe_runs[scope._source.data.phases[-1]].nbytes <= 1_000_000


def test_a_probe_that_fails_is_stopped_and_training_goes_on(caplog):
    model, calls = noisy_model(), []
    with actiscope.watch(model, renderer="cpu", every=1) as scope:
        scope.probe("bad", lambda: (calls.append(1), model.eval()(torch.ones(2, 99))), every=1)
        train(model, 3)
        assert (calls, model.training, scope.stats("0").step) == ([1], True, 2)
        assert "the probe 'bad' was stopped by RuntimeError" in caplog.text
        for arguments, error in (
            (("train", print), ValueError),
            (("a", model), TypeError),
            (("a", print, 0), ValueError),
        ):
            with pytest.raises(error):
                scope.probe(*arguments)


def test_a_capture_block_can_be_scrubbed(watch):
    model, x = mlp(3), torch.randn(2, 4)
    scope = watch(model, every=1000)
    with torch.no_grad(), scope.capture("first") as run:
        for _ in range(5):
            x = x - model(x).mean()
            model(x)
    scope.select("first")
    look = Look(scope)
    look.rewind(6)
    frame = look.frame()
    assert (len(look.stops), look.settings.rewound) == (10, (6, "pass 6"))
    assert numbers(frame) == pytest.approx(run["first"][6].flatten().tolist(), rel=0.01)
    assert torch.equal(run_pasted(frame["python"]), run["first"][6])
    look.choose(tap="last")  # which was not captured, but was copied once
    assert len(look.stops) == 1


class Stateful(nn.Module):
    """A cache that grows, a carried state, and weights that eval() merges, as LoRA's are."""

    def __init__(self):
        super().__init__()
        self.weight, self.extra = nn.Parameter(torch.randn(4, 4)), nn.Parameter(torch.randn(4, 4))
        self.words, self.rows, self.carried = nn.Embedding(9, 4, max_norm=0.5), 0, 0
        self.register_buffer("cache", torch.zeros(0, 1))

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += self.extra.data * (-1 if mode else 1)
        return super().train(mode)

    def forward(self, x):
        if len(x) > self.rows:
            self.rows, self.cache = len(x), torch.arange(len(x))[:, None] / len(x)
        y = (
            x + self.cache[: len(x)] + self.words(torch.arange(len(x)))
        ) @ self.weight + self.carried
        self.carried = y.detach().mean()
        return y


def test_nor_does_state_that_is_no_buffer_or_a_module_that_is_not_watched_change(watch):
    results = []
    for probed in (False, True):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), Stateful(), nn.BatchNorm1d(4))
        if probed:
            scope = watch(model[0])
            scope.probe("a", lambda model=model: model(torch.ones(9, 4)), every=1)
            scope.probe("b", lambda model=model: model.eval()(torch.ones(9, 4)), every=1)
        train(model, 4)
        results.append(model.state_dict().values())
    assert all(map(torch.equal, *results))
    assert scope.stats("model", phase="b").step == 4
    assert "__getattribute__" not in vars(nn.Module)


def test_it_keeps_time_with_one_optimizer_and_says_when_there_is_none(watch):
    g, d, calls = mlp(), mlp(), []
    scope = watch({"g": g, "d": d})
    scope.probe("fixed", lambda: calls.append(1), every=2)
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (d, g)]
    for _ in range(4):
        train(d, 3, optimizers[0])
        train(g, 1, optimizers[1])
    assert len(calls) == 6
    train(d, 2)  # a new optimizer takes over
    assert len(calls) == 7

    by_hand = mlp()
    scope = watch(by_hand)
    scope.probe("fixed", print, every=1)
    for _ in range(3):
        by_hand(torch.ones(1, 4)).sum().backward()
        with torch.no_grad():
            by_hand.first.weight -= by_hand.first.weight.grad
    assert "needs a torch.optim optimizer" in first_update(scope)["problem"]


def test_a_stop_never_shows_another_steps_tensor(watch):
    model, x = mlp(), torch.ones(1, 4)
    scope, parts = watch(model, every=1), [model.first]
    scope.probe("fixed", lambda: parts[0](x), every=1)
    train(model, 2)
    parts[0] = model
    train(model, 2)
    scope.select("last", phase="fixed")
    look = Look(scope)
    look.rewind(0)
    assert look.shown.message == "This run of the probe did not keep this tensor."

    with scope.capture("last") as run:
        model(x), model(x)
    scope.select("last")
    look.rewind(0)
    assert look.shown.snapshot is not None
    run["last"][0].zero_()
    assert "changed in place" in look.shown.message
    look.choose(tap="first")
    assert torch.equal(run_pasted(look.frame()["python"]), model.first(x)[0])


def test_passes_that_are_captured_during_a_probe_add_no_stops_to_it(watch):
    scope, x = watch(model := mlp()), torch.ones(1, 4)
    scope.probe("fixed", lambda: (model(x), model(2 * x)), every=1)
    with scope.capture("last"):
        train(model, 3)
    assert len(time_slider(scope, "last", "fixed").passes) == 3
