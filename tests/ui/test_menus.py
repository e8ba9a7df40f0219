"""Which menus are offered, and what a choice from one does to the panes."""

import pytest
import torch
from torch import nn

import actiscope
from actiscope.ui.notebook.settings import findings
from tests.internals import settle
from tests.support import mlp, train
from tests.views.looking import Look


def choose(look, **choices):
    for menu, key in choices.items():
        look.request(type="choose", menu=menu, key=key)


@pytest.fixture
def probed(watch):
    scope, x = watch(model := mlp(), every=1), torch.randn(2, 4)
    scope.probe("fixed", lambda: model(x), every=3)
    train(model, 10)
    settle(scope)
    return Look(scope)


def test_a_menu_is_offered_only_where_it_applies(watch):
    with actiscope.show(torch.ones(3, 4, 5, 5)) as shown:
        assert set(Look(shown).menus) == {"view", "channel", "order", "colours", "scale"}
    scope = watch(model := nn.Linear(4, 4), every=1)
    model(torch.ones(3, 4))
    look = Look(scope)
    assert set(look.menus) == {"tap", "kind", "minus", "view", "colours", "scale"}
    with torch.no_grad():
        model.eval()(torch.ones(3, 4))
    assert look.menus["phase"].options == [("train", "train"), ("eval", "eval")]


def test_weights_are_offered_where_there_are_some_and_stay_chosen_elsewhere(watch):
    scope = watch(model := nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4)), every=1)
    model(torch.ones(3, 4))
    look = Look(scope)
    usual = {"output": "output", "input": "input"}
    usual |= {"grad": "output gradient", "input_grad": "input gradient"}
    choose(look, tap="1")
    assert dict(look.menus["kind"].options) == usual
    choose(look, tap="0", kind="weight.grad")
    own = {"weight": "weight", "weight.grad": "weight gradient"}
    own |= {"bias": "bias", "bias.grad": "bias gradient"}
    assert dict(look.menus["kind"].options) == usual | own
    for tap in "12":
        choose(look, tap=tap)
        assert look.menus["kind"].chosen == "weight.grad"


def test_the_arrow_keys_keep_the_head_between_layers_with_as_many_heads(watch):
    layers = (nn.TransformerEncoderLayer(8, heads, 8, batch_first=True) for heads in (4, 4, 2))
    scope = watch(model := nn.Sequential(*layers), every=1)
    model(torch.randn(2, 5, 8))
    scope.select("0.self_attn", "attention")
    look = Look(scope)
    choose(look, channel="3")
    assert look.menus["channel"].title == "Head"
    look.handle("ArrowRight")
    assert look.shown.pane.tap.startswith("1.self_attn")
    assert look.frame()["slice"] == "[0, 3, :, :]"
    look.handle("ArrowRight")
    assert look.shown.pane.tap.startswith("2.self_attn")
    assert look.shown.pane.channel is None


@pytest.mark.parametrize("healthy_passes", [0, 1])
def test_a_finding_has_a_before_only_if_a_pass_preceded_it(watch, healthy_passes):
    scope = watch(model := mlp(), every=1)
    for _ in range(healthy_passes):
        model(torch.ones(2, 4))
    model.last.bias.data[:] = torch.nan
    model(torch.ones(2, 4))
    settle(scope)
    (listed,) = Look(scope).do(lambda viewer: findings(viewer.data)).list
    assert listed.has_before == bool(healthy_passes)


@pytest.mark.parametrize(("menu", "key"), [("tap", "nope"), ("channel", "-1"), ("rank", "x")])
def test_a_choice_that_is_not_on_offer_changes_nothing(probed, menu, key):
    before = probed.viewer.view
    choose(probed, **{menu: key})
    assert probed.viewer.view == before


def phases_in(look):
    return [each.snapshot.info.phase for each in look.do(lambda viewer: viewer.showing())]


def test_panes_change_phase_together_unless_they_compare_phases(probed):
    probed.handle("n")
    choose(probed, tap="last", phase="fixed")
    assert phases_in(probed) == ["fixed", "fixed"]
    probed.handle("e")
    assert phases_in(probed) == ["train", "train"]
    probed.handle("n")
    choose(probed, phase="fixed")
    assert phases_in(probed) == ["fixed", "train", "fixed"]


def test_minus_this_pass_subtracts_the_pass_on_screen_in_each_pane(probed):
    choose(probed, phase="fixed")
    probed.handle("n")
    choose(probed, tap="last")
    probed.rewind(0)
    probed.handle("1", "m", "2")
    probed.rewind(1)
    assert dict(probed.menus["minus"].options)["kept"] == "this pass"
    choose(probed, minus="kept")
    showing = probed.do(lambda viewer: viewer.showing())
    assert [(each.snapshot.step, each.reference.step) for each in showing] == [(6, 3), (6, 6)]
    assert dict(probed.menus["minus"].options)["kept"] == "step 6"


def test_an_inherited_phase_is_taken_up_only_once_it_has_run(probed, watch):
    choose(probed, phase="fixed")
    scope = watch(model := mlp(), every=1)
    look = Look(scope)
    look.do(lambda viewer: viewer.panes.inherit(probed.viewer.view, ()))
    train(model)
    assert phases_in(look) == ["train"]
    with scope.phase("fixed"):
        model(torch.ones(2, 4))
    assert phases_in(look) == ["fixed"]


def test_a_finding_is_shown_in_the_pane_that_has_its_layer(watch):
    scope = watch(model := mlp(), every=1)
    model.last.bias.data[:] = torch.nan
    model(torch.ones(2, 4))
    scope.select("last")
    scope.pin("first")
    look = Look(scope)
    look.request(type="finding", kind="nonfinite", tap="last")
    assert [each.tap for each in look.viewer.view.panes] == ["last", "first"]
