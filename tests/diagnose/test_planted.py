"""Each training has one fault, which must be the one warning."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

import actiscope
from tests.diagnose.trainings import (
    GPT,
    Function,
    cnn,
    fit,
    images,
    loss_of,
    mlp,
    named,
    text,
    warnings_of,
)
from tests.support import BOTH_SCHEDULES


def from_call(number, usual, faulty):
    calls = itertools.count()
    return Function(lambda x: faulty(x) if next(calls) >= number else usual(x))


def log_of_a_negative():
    return mlp(log=from_call(137, torch.log1p, lambda x: (x - 0.5).log()))


@pytest.mark.parametrize("seed", range(3))
def test_a_high_learning_rate_kills_the_relu_that_hooks_say_dies_first(watch, seed):
    torch.manual_seed(seed)
    model, silent = cnn(), []
    for name in ("relu1", "relu2", "relu3"):
        hook = lambda _m, _i, out, name=name: silent.append((name, not out.any()))  # noqa: E731
        model.get_submodule(name).register_forward_hook(hook)
    scope = watch(model, every=1)
    fit(model, 40, lr=0.3)
    position = next(n for n, (_, is_dead) in enumerate(silent) if is_dead)
    (dead,) = (each for each in scope.findings if each.kind == "dead_units")
    assert (dead.level, dead.tap) == ("warning", silent[position][0])
    assert dead.cause.kind == "large_updates"
    assert dead.figures["all_silent_at_pass"] == position // 3


def test_a_functional_relu_is_blamed_on_the_layer_before_it(watch):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc1, self.fc2, self.head = nn.Linear(64, 32), nn.Linear(32, 32), nn.Linear(32, 10)

        def forward(self, x):
            return self.head(self.fc2(self.fc1(x.flatten(1)).relu()).relu())

    model = Net()
    nn.init.constant_(model.fc2.bias, -5)
    scope = watch(model, every=1)
    fit(model, 12)
    assert warnings_of(scope) == [("dead_units", "fc2")]


def test_twenty_sigmoid_layers(watch):
    layers = [each for _ in range(20) for each in (nn.Linear(64, 64), nn.Sigmoid())]
    model = nn.Sequential(nn.Flatten(), *layers, nn.Linear(64, 10))
    scope = watch(model, every=1)
    fit(model, 12, optimizer=torch.optim.SGD(model.parameters(), lr=0.1))
    assert warnings_of(scope) == [("vanishing_gradient", "1")]
    assert scope.findings[0].figures["ratio"] < 1e-10


@pytest.mark.parametrize("schedule", [{}, {"every": 1000}], ids=["defaults", "between strides"])
def test_the_log_of_a_negative_number_under_guard(watch, schedule):
    model, batches = log_of_a_negative(), []
    scope = watch(model, guard=True, **schedule)
    hidden = []
    model.act1.register_forward_hook(lambda _m, _i, out: hidden.append(out.detach()))
    fit(model, 140, lambda: (batches.append(images()), batches[-1])[1])
    (found,) = scope.findings
    bad = hidden[137] <= 0.5
    assert (found.kind, found.tap, found.step, found.ongoing) == ("nonfinite", "log", 137, True)
    assert found.figures["count"] == bad.sum()
    assert found.index == tuple(bad.nonzero()[0].tolist())
    assert (found.figures["inputs_finite"], found.figures["origin"]) == (True, "layer")
    assert torch.equal(found.batch.args[0], batches[137][0])
    assert torch.equal(~scope.tensor("log", pass_index=found.pass_index).isfinite(), bad)


def test_between_strides_the_output_gives_the_step_and_no_layer_is_named(watch):
    model = log_of_a_negative()
    scope = watch(model, every=10)
    fit(model, 150)
    (found,) = scope.findings
    assert (found.kind, found.tap, found.step) == ("nonfinite", "model", 137)
    assert found.figures["origin"] == "unknown"
    assert "guard=True" in found.advice


def test_by_default_a_nan_is_found_at_its_step_and_layer(watch):
    scope = watch(model := log_of_a_negative())
    fit(model, 140)
    (found,) = scope.findings
    assert (found.kind, found.tap, found.step) == ("nonfinite", "log", 137)
    assert scope.tensor("log", pass_index=137)[found.index].isnan()


@pytest.mark.parametrize(
    "options", [{"every": 1}, {"guard": True}, {"guard": True, "every": 1000}], ids=str
)
def test_a_root_of_zero_fails_only_in_backward(watch, options):
    model = mlp(root=from_call(5, torch.tanh, lambda x: x.square().sqrt()))
    scope = watch(model, **options)
    fit(model, 8)
    (found,) = scope.findings
    assert (found.kind, found.tap, found.step) == ("nonfinite", "root", 5)
    assert (found.figures["direction"], found.tensor) == ("backward", "input_grad")


def test_a_nan_in_the_loss_is_not_blamed_on_a_layer(watch):
    model = mlp()
    scope = watch(model, guard=True)
    fit(model, 2, loss=lambda scores, y: loss_of(scores, y) + (scores * 0).norm(dim=1).sqrt().sum())
    assert "in the loss" in scope.findings[0].message


@BOTH_SCHEDULES
def test_a_nan_in_the_data_is_said_to_come_with_the_batch(watch, schedule):
    def batch():
        x, y = images()
        x[9, 0, 2, 2] = torch.nan
        return x, y

    scope = watch(model := cnn(), guard=True, **schedule)
    fit(model, 2, batch)
    (found,) = scope.findings
    assert (found.tap, found.figures["sample"]) == ("conv1", 9)
    assert "came in with the batch" in found.message


def test_a_penalty_on_the_weights_can_be_the_cause(watch):
    model = mlp()
    nn.init.zeros_(model.head.bias)
    scope = watch(model, guard=True)
    fit(model, 1, loss=lambda scores, y: loss_of(scores, y) + model.head.bias.abs().sqrt().sum())
    (found,) = scope.findings
    assert (found.tap, found.tensor) == ("head", "bias.grad")


def test_a_detached_branch(watch):
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.main, self.side = mlp(), mlp()

        def forward(self, x):
            return self.main(x) + self.side(x).detach()

    scope = watch(model := Branches(), every=1)
    fit(model, 8)
    assert warnings_of(scope) == [("no_gradient", "side.head")]
    assert len(scope.findings[0].figures["parameters"]) == 6


def test_a_layer_that_is_never_called(watch):
    model = GPT()
    model.forgotten = nn.Linear(32, 32)
    scope = watch(model, every=1)
    fit(model, 8, text)
    assert [(each.level, each.tap) for each in scope.findings] == [("note", "forgotten")]
    fit(model, 32, text)
    assert warnings_of(scope) == [("no_gradient", "forgotten")]
    assert "no measured pass has called the layer" in scope.findings[0].message


def test_rounding_lets_no_gradient_through(watch):
    scope = watch(model := mlp(rounded=Function(lambda x: (4 * x).round())), every=1)
    fit(model, 14)
    assert warnings_of(scope) == [("no_gradient", "fc1")]


@pytest.mark.parametrize(("gain", "kind"), [(4e4, "near_overflow"), (4e5, "nonfinite")])
@BOTH_SCHEDULES
def test_float16_overflows(watch, gain, kind, schedule):
    wide = nn.Linear(64, 64)
    model = mlp(wide=wide, back=nn.LayerNorm(64))
    with torch.no_grad():
        size = wide(model[:3](images(1000)[0])).abs().max()
        for parameter in wide.parameters():
            parameter *= gain / size
    scope = watch(model, thresholds={"exploding": 1e9}, **schedule)
    with torch.autocast("cpu", torch.float16, cache_enabled=False):
        fit(model, 3, lr=1e-6)
    assert warnings_of(scope) == [(kind, "wide")]
    assert "float16" in scope.findings[0].message + scope.findings[0].advice


@pytest.mark.parametrize("act", [nn.Tanh, nn.ReLU])
def test_all_weights_zero(watch, act):
    model = mlp(act)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    scope = watch(model, every=1)
    fit(model, 2)
    assert warnings_of(scope) == []
    fit(model, 20)
    assert warnings_of(scope) == [("collapsed", "fc1")]


def test_pixels_that_were_not_scaled_saturate_tanh(watch):
    scope = watch(model := mlp(nn.Tanh), every=1)
    fit(model, 10, lambda: ((batch := images())[0] * 255, batch[1]))
    assert warnings_of(scope) == [("input_scale", "model"), ("saturated", "act1")]


def test_large_initial_weights_explode_with_depth(watch):
    model = nn.Sequential(nn.Flatten(), *(nn.Linear(64, 64) for _ in range(8)), nn.Linear(64, 10))
    for layer in model[1:]:
        nn.init.normal_(layer.weight)
    x = images(1000)[0]
    first = next(n for n in range(10) if model[: n + 1](x).square().mean().sqrt() > 1e4)
    scope = watch(model, every=1)
    fit(model, 6, lr=1e-5)
    assert warnings_of(scope)[0] == ("initial_scale", "1")
    assert ("exploding", str(first)) in warnings_of(scope)


def test_a_language_model_diverges(watch):
    scope = watch(model := GPT(), every=1)
    losses = fit(model, 5, text, torch.optim.SGD(model.parameters(), lr=30))
    assert losses[-1] > 100 * losses[0]
    kinds = ["large_updates", "exploding", "attention_logits"]
    assert [kind for kind, _ in warnings_of(scope)] == kinds
    assert {each.cause.kind for each in scope.findings[1:3]} == {"large_updates"}


@BOTH_SCHEDULES
def test_a_row_that_is_all_masked_is_found_at_its_softmax(watch, schedule):
    model = GPT()
    hide_all = lambda s: s.masked_fill(torch.ones_like(s).triu() > 0, -torch.inf)  # noqa: E731
    scope = watch(model, guard=True, **schedule)
    fit(model, 3, text)
    assert scope.findings == []
    model.blocks[1].attention.mask.function = hide_all
    fit(model, 2, text)
    assert warnings_of(scope) == [("nonfinite", "blocks.1.attention.softmax")]


def test_a_blank_image_needs_nothing_but_guard():
    def standardise(x):
        return (x - x.mean((2, 3), keepdim=True)) / x.std((2, 3), keepdim=True)

    steps, model = itertools.count(), cnn(norm=Function(standardise))

    def batch():
        x, y = images()
        x[11] *= next(steps) != 37
        return x, y

    with actiscope.watch(model, guard=True) as scope:
        fit(model, 40, batch)
    (found,) = scope.findings
    assert (found.tap, found.step, found.figures["sample"]) == ("norm", 37, 11)
    assert found.figures["count"] == 64
    assert not found.batch.args[0][11].any()


def test_history_calls_a_wholly_silent_layer_dead_at_its_next_sample(watch):
    model = named(flat=nn.Flatten(), fc=nn.Linear(64, 10), act=nn.ReLU(), head=nn.Linear(10, 10))
    scope = watch(model)
    fit(model, 450, lr=1e-4)
    model.fc.bias.data[:] = -9.0
    fit(model, 50, lr=1e-4)
    dead = scope.history("act")["dead"]
    assert dead[~np.isnan(dead)][-1] == 1.0


def test_thresholds_and_muting(watch):
    model = named(flat=nn.Flatten(), fc=nn.Linear(64, 10), act=nn.ReLU(), head=nn.Linear(10, 10))
    scope = watch(model, every=1, thresholds={"dead_units": 0.45})
    fit(model, 2, lr=1e-4)
    model.fc.bias.data[:] = torch.tensor([-9.0, 3.0]).repeat(5)
    fit(model, 9, lr=1e-4)
    (found,) = scope.findings
    assert (found.kind, found.figures["dead"]) == ("dead_units", 0.5)
    scope.mute("saturated")
    assert scope.findings == [found]
    scope.mute(found)
    assert scope.findings == []
    with pytest.raises(ValueError, match="Nearest: 'dead_units'"):
        scope.mute("dead")
    with pytest.raises(ValueError, match="Nearest: 'dead_units'"):
        actiscope.watch(model, thresholds={"dead": 0.5})
