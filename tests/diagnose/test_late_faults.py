"""Dead, saturated and exploding layers are found when they begin, and end when they recover."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from actiscope.capture import kernels
from tests.diagnose.runs import fit, of_kind, sgd
from tests.diagnose.trainings import GPT, named
from tests.support import assert_describes


class Functional(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.mid, self.head = nn.Linear(6, 32), nn.Linear(32, 32), nn.Linear(16, 2)
        self.function = function

    def forward(self, x):
        x = self.function(self.mid(self.function(self.first(x))))
        return self.head(functional.max_pool1d(x, 2))


class Branches(nn.Module):
    """Neither branch depends on the other, and the output stays small whatever they do."""

    def __init__(self):
        super().__init__()
        self.left = named(linear=nn.Linear(6, 16), act=nn.ReLU(), norm=nn.LayerNorm(16))
        self.right = named(linear=nn.Linear(6, 16), act=nn.ReLU(), norm=nn.LayerNorm(16))
        self.skip, self.head = nn.Linear(6, 16), nn.Linear(16, 2)

    def forward(self, x):
        return self.head(self.left(x) + self.right(x) + self.skip(x))


def states(scope, kind):
    return [(each.tap, each.ongoing) for each in of_kind(scope, kind) if each.level == "warning"]


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (functional.relu, "dead_units"),
        (torch.relu_, "dead_units"),
        (functional.gelu, "dead_units"),
        (functional.silu, "dead_units"),
        (torch.tanh, "saturated"),
        (torch.sigmoid, "saturated"),
    ],
)
def test_an_activation_that_is_a_function_is_judged(watch, function, kind):
    scope, optimizer = watch(model := Functional(function)), sgd(model)
    fit(model, optimizer, 10)
    assert scope.findings == []
    model.mid.bias.data.fill_(-40)
    fit(model, optimizer, 30)
    assert [(each.kind, each.tap, each.level) for each in scope.findings] == [
        (kind, "mid", "warning")
    ]


def test_a_layer_that_dies_late_is_found_at_that_step(watch):
    scope, optimizer = watch(model := Branches()), sgd(model)
    fit(model, optimizer, 333)
    model.right.linear.bias.data.fill_(-40)
    fit(model, optimizer, 12)
    assert [(e.kind, e.tap, e.step) for e in scope.findings] == [("dead_units", "right.act", 333)]


@pytest.mark.parametrize(("first", "second"), [("left", "right"), ("right", "left")])
@pytest.mark.parametrize(
    ("kind", "layer", "bias"), [("dead_units", "act", -40), ("exploding", "linear", 1e7)]
)
def test_a_layer_that_has_recovered_hides_no_other(watch, first, second, kind, layer, bias):
    scope, optimizer = watch(model := Branches()), sgd(model, 1e-6)
    for branch, value in ((first, 0), (first, bias), (second, bias), (first, 0)):
        getattr(model, branch).linear.bias.data.fill_(value)
        fit(model, optimizer, 25)
    assert states(scope, kind) == [(f"{first}.{layer}", False), (f"{second}.{layer}", True)]
    getattr(model, second).linear.bias.data.fill_(0)
    fit(model, optimizer, 25)
    assert states(scope, kind) == [(f"{first}.{layer}", False), (f"{second}.{layer}", False)]


@pytest.mark.parametrize(("first", "second"), [("left", "right"), ("right", "left")])
@pytest.mark.parametrize(
    ("kind", "layer", "bias"), [("dead_units", "act", -40), ("exploding", "linear", 1e7)]
)
def test_a_problem_that_has_come_back_is_not_over(watch, first, second, kind, layer, bias):
    scope, optimizer = watch(model := Branches()), sgd(model, 1e-6)
    for branch, value in ((first, 0), (first, bias), (first, 0), (second, bias), (first, bias)):
        getattr(model, branch).linear.bias.data.fill_(value)
        fit(model, optimizer, 25)
    assert states(scope, kind) == [(f"{first}.{layer}", True), (f"{second}.{layer}", True)]
    for branch in (first, second):
        getattr(model, branch).linear.bias.data.fill_(0)
    fit(model, optimizer, 60)  # until a sampled step has seen the channels again
    assert states(scope, kind) == [(f"{first}.{layer}", False), (f"{second}.{layer}", False)]


def test_small_updates_are_over_once_the_rate_has_been_raised(watch):
    scope, optimizer = watch(model := Branches()), sgd(model, 1e-9)
    fit(model, optimizer, 60)
    assert states(scope, "small_updates") == [("model", True)]
    optimizer.param_groups[0]["lr"] = 0.05
    fit(model, optimizer, 60)
    assert states(scope, "small_updates") == [("model", False)]


@pytest.mark.parametrize("ready_at", [3, 60])
@pytest.mark.parametrize("kind", ["not_in_optimizer", "no_step"])
def test_weights_do_not_seem_to_change_with_the_kernel(watch, monkeypatch, kind, ready_at):
    """A scope that began on a GPU gets the CPU's kernel only when another scope loads it."""
    scope = watch(model := Functional(functional.relu))
    trained = nn.ModuleList([model.first, model.mid]) if kind != "no_step" else nn.Linear(1, 1)
    optimizer = sgd(trained)
    with monkeypatch.context() as patch:
        patch.setattr(kernels, "cpu_reduce", None)
        fit(model, optimizer, ready_at)
    fit(model, optimizer, 100 - ready_at)
    assert [(each.step, each.ongoing) for each in of_kind(scope, kind)] == [(0, True)]


def test_a_muted_explosion_hides_what_it_causes_and_no_other(watch):
    scope, optimizer = watch(model := Branches()), sgd(model, 1e-6)
    fit(model, optimizer, 5)
    model.left.linear.bias.data.fill_(1e7)
    fit(model, optimizer, 5)
    scope.mute(*of_kind(scope, "exploding"))
    fit(model, optimizer, 5)
    assert states(scope, "exploding") == []
    model.right.linear.bias.data.fill_(1e7)
    fit(model, optimizer, 5)
    assert states(scope, "exploding") == [("right.linear", True)]


@pytest.mark.parametrize(("token", "expected"), [(0, []), (1, [("embed", 60)])])
def test_a_late_explosion_in_padding_alone_is_withdrawn(watch, token, expected):
    model = named(embed=nn.Embedding(4, 16), norm=nn.LayerNorm(16), head=nn.Linear(16, 2))
    scope, optimizer = watch(model), sgd(model, 1e-6)
    ids = torch.tensor([[1, 2, 3, 2], [3, 2, 0, 0]])

    def loss(model):
        scope.mask(ids > 0)
        return model(ids).square().mean()

    fit(model, optimizer, 60, loss)
    model.embed.weight.data[token] *= 1e7
    fit(model, optimizer, 30, loss)
    assert [(each.tap, each.step) for each in of_kind(scope, "exploding")] == expected


def test_a_layer_that_has_left_the_edge_of_float16_hides_no_other(watch):
    scope = watch(model := Branches().half(), thresholds={"exploding": 1e9})
    for branch, value in (("left", 0), ("left", 4e4), ("right", 4e4), ("left", 0)):
        getattr(model, branch).linear.bias.data[0] = value
        with torch.no_grad():
            model(torch.randn(8, 6).half())
    assert states(scope, "near_overflow") == [("left.linear", False), ("right.linear", True)]


@pytest.mark.parametrize("least_id", [0, 30_000])
def test_a_late_explosion_has_its_step_whatever_the_size_of_the_token_ids(watch, least_id):
    model = GPT()
    model.tokens = nn.Embedding(least_id + 128, 32)
    scope, optimizer = watch(model), sgd(model)

    def loss(model):
        ids = torch.randint(128, (2, 8))
        return functional.cross_entropy(model(ids + least_id).flatten(0, 1), ids.flatten())

    fit(model, optimizer, 77, loss)
    model.blocks[1].mlp.down.weight.data *= 1e6
    fit(model, optimizer, 3, loss)
    (finding,) = of_kind(scope, "exploding")
    assert (finding.tap, finding.step) == ("blocks.1.mlp.down", 77)


def test_a_view_that_is_changed_in_place_keeps_its_own_values_and_gradient(watch):
    def build(inplace):
        torch.manual_seed(0)
        view, act = nn.Unflatten(1, (4, 4)), nn.ReLU(inplace)
        return named(first=nn.Linear(6, 16), view=view, act=act, head=nn.Linear(4, 2))

    twin, batch, outputs = build(False), torch.randn(8, 6), {}
    value = batch
    for name, layer in twin.named_children():
        outputs[name] = value = layer(value)
        value.retain_grad()
    value.square().sum().backward()
    scope = watch(model := build(True))
    model(batch).square().sum().backward()
    for name, output in outputs.items():
        assert torch.equal(scope.tensor(name), output)
        assert torch.equal(scope.tensor(name, "grad"), output.grad)
        assert_describes(scope.stats(name, "grad"), output.grad)
