"""The layer list, the timeline and the folded heat map, as a page is sent them."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn

from actiscope.ui.overview import FIRST_LEVEL, LEVELS
from tests.diagnose.test_history import Page, recorded
from tests.support import mlp, train
from tests.twins.zoo import timm, transformers


def gpt():
    sizes = {"n_layer": 5, "n_embd": 8, "n_head": 2, "vocab_size": 9}
    return transformers.GPT2Model(transformers.GPT2Config(**sizes)), torch.randint(9, (2, 4))


def bert():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 9}
    config = transformers.BertConfig(num_hidden_layers=3, **sizes)
    return transformers.BertModel(config), torch.randint(9, (2, 4))


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    return nn.TransformerEncoder(layer, 4), torch.randn(2, 4, 8)


def resnet():
    return timm.create_model("resnet26", stem_width=4), torch.randn(2, 3, 32, 32)


def sections_in(chart):
    bands = iter(chart["bands"])
    return {title: [next(bands) for _ in range(count)] for title, count in chart["sections"]}


TRANSFORMER = {"attention", "MLP", "norm", "block output"}


@pytest.mark.parametrize(
    ("make", "blocks", "roles", "tap", "role"),
    [
        (gpt, [f"h.{n}" for n in range(5)], TRANSFORMER, "h.3.attn.resid_dropout", "attention"),
        (
            bert,
            [f"encoder.layer.{n}" for n in range(3)],
            TRANSFORMER,
            "encoder.layer.1.output.dense",
            "MLP",
        ),
        (encoder, [f"layers.{n}" for n in range(4)], TRANSFORMER, "layers.2.linear1", "MLP"),
        (
            resnet,
            [f"layer{stage}.{n}" for stage in range(1, 5) for n in range(2)],
            {"convolution", "norm", "activation", "block output"},
            "layer2.0.downsample.0",
            "convolution",
        ),
    ],
)
def test_blocks_fold_by_role_and_every_tap_has_one_row(watch, make, blocks, roles, tap, role):
    model, batch = make()
    scope = watch(model)
    model(batch)
    scope.select(tap)
    page = Page(scope)
    chart = page.ask()[0]["chart"]
    sections = sections_in(chart)
    assert set(sections) - {"first layers", "other layers"} == roles
    for each in roles:
        assert [band["label"] for band in sections[each]] == blocks
    assert sum(band["taps"] for band in chart["bands"]) == len(scope.taps)
    (selected,) = chart["selected"]
    assert chart["bands"][selected] in sections[role]

    opened = sections_in(page.ask(opened=blocks[1])[0]["chart"])[blocks[1]]
    inside = [each for each in scope.taps if f"{each}.".startswith(f"{blocks[1]}.")]
    assert [band["label"] for band in opened] == inside


def test_a_folded_cell_has_its_largest_layer_and_a_click_goes_there(watch):
    model, batch = gpt()
    model.h[2].mlp.c_fc.weight.data *= 1e4
    outputs = recorded(model, "h.2.mlp.c_fc")
    scope = watch(model)
    model(batch)
    page = Page(scope)
    content, cells = page.ask("std")
    chart = content["chart"]
    band = chart["bands"].index(sections_in(chart)["MLP"][2])
    low, high, _ = chart["legend"]
    shown = low * (high / low) ** ((int(cells[band, 0]) - FIRST_LEVEL) / (LEVELS - 1))
    assert shown == pytest.approx(outputs[0].astype(np.float64).std(), rel=0.05)
    page.look.do(lambda _: page.overviews.click(band, 0))
    assert page.look.shown.pane.tap == "h.2.mlp.c_fc"


@pytest.fixture
def trained(watch):
    scope, losses = watch(model := mlp(), every=1), []
    outputs = {name: recorded(model, name) for name in ("first", "act", "last")}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(30):
        optimizer.zero_grad()
        (loss := model((1 + step % 7) * torch.randn(3, 4)).tanh().square().mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    page = Page(scope)
    page.model = model
    return page, outputs, losses


@pytest.mark.parametrize("step", [0, 12, 29])
def test_the_list_its_order_and_the_loss_are_of_the_pictures_step(trained, step):
    page, outputs, losses = trained
    page.look.request(type="rewind", to=step)
    content, _ = page.ask("abs_max", rows=outputs, is_sorted=True)
    assert page.look.shown.snapshot.step == step
    values = dict(zip((each[0] for each in content["tree"]), content["values"], strict=True))
    for name, each in outputs.items():
        row = content["rows"][name]
        assert (row["time"], row["isStale"]) == (step, False)
        assert row["statistics"]["mean"] == pytest.approx(each[step].mean(), rel=1e-3)
        assert values[name] == pytest.approx(np.abs(each[step]).max(), rel=1e-3)
    when = f" (step {step})" if step < len(losses) - 1 else ""
    assert content["scalars"][0] == ("loss", f"{losses[step]:.4g}{when}")
    timeline = content["timeline"]
    assert (timeline["unit"], timeline["end"]) == ("step", 29)
    assert timeline["scalars"][0]["highs"] == pytest.approx(losses, rel=1e-6)


def test_going_back_finds_the_nearest_picture_or_the_last_one_before(watch):
    scope = watch(model := mlp())
    train(model, 200, torch.optim.SGD(model.parameters(), lr=0.01))
    look = (page := Page(scope)).look
    page.ask()
    stops = look.viewer.data.timeline(look.shown.pane)
    pictured = np.array([*stops.pictured, look.shown.snapshot.pass_index])
    for wanted in (1, 50, 77, 120):
        look.request(type="rewind", to=wanted)
        assert abs(look.shown.snapshot.pass_index - wanted) == np.abs(pictured - wanted).min()
        look.request(type="rewind", to=wanted, picture="before")
        assert look.shown.snapshot.pass_index == pictured[pictured < wanted].max()
    look.request(type="rewind", to=77, picture=None)
    assert look.settings.rewound == (77, "step 77")


def test_the_timeline_of_a_short_capture_in_a_long_run_spans_that_capture(watch):
    scope = watch(model := mlp())
    train(model, 100)
    with scope.capture("first"):
        train(model, 6)
    scope.select("first")
    timeline = Page(scope).ask()[0]["timeline"]
    assert (timeline["first"], timeline["last"], timeline["pictures"]) == (100, 105, [*range(6)])


def test_a_loss_from_before_the_pictures_step_says_so(trained):
    page, _, losses = trained
    page.model(torch.ones(3, 4))
    page.look.handle("f")
    assert page.ask()[0]["scalars"][0] == ("loss", f"{losses[29]:.4g} (step 29)")


def test_the_list_has_class_names_after_the_model_has_been_freed(watch):
    scope = watch(model := nn.Sequential(nn.Linear(4, 4), nn.GELU()))
    model(torch.ones(2, 4))
    page, reference = Page(scope), weakref.ref(model[0])
    del model
    gc.collect()
    assert reference() is None
    assert [each[2] for each in page.ask()[0]["tree"]] == ["Sequential", "Linear", "GELU"]
