"""Views of a watched model: guessed axes, the input beside a tap, panes and differences."""

import copy
import json
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import actiscope
from actiscope.core.actions import Click, Zoom
from tests.internals import copy_next_pass, keep_next_pass, scalar_trace
from tests.support import mlp, train
from tests.views.looking import Look


def cnn():
    layers = {
        "conv": nn.Conv2d(3, 4, 4, 4),
        "relu": nn.ReLU(),
        "flat": nn.Flatten(),
        "wide": nn.Linear(64, 5),
    }
    return nn.Sequential(OrderedDict(layers | {"head": nn.Linear(5, 5)}))


def numbers(frame, pane=0):
    labels = frame.panes[pane]["labels"]
    return [float(text) for role, _, _, text in labels if role in ("light", "dark")]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.gelu = nn.Conv2d(3, 6, 1), nn.LayerNorm(6), nn.GELU()
        self.line, self.tanh = nn.Conv1d(6, 7, 1), nn.Tanh()
        self.old, self.after, self.new = (
            nn.LSTM(7, 8),
            nn.Linear(8, 9),
            nn.GRU(9, 3, batch_first=True),
        )

    def forward(self, x):
        x = self.gelu(self.norm(self.conv(x).permute(0, 2, 3, 1)))
        x = self.tanh(self.line(x.flatten(1, 2).mT)).permute(2, 0, 1)
        return self.new(self.after(self.old(x)[0]).transpose(0, 1))[0]


def test_axes_are_guessed_from_the_modules_and_can_be_overruled(watch):
    model = Mixed()
    scope = watch(model)
    model(torch.randn(2, 3, 4, 5))
    look = Look(scope)
    expected = {
        ("conv", "output"): ("batch channel height width", "[0, :, :, :]"),
        ("conv", "weight"): ("out in height width", "[:, :, 0, 0]"),
        ("norm", "output"): ("batch height width channel", "[0, :, :, :]"),
        ("gelu", "output"): ("batch height width channel", "[0, :, :, :]"),
        ("tanh", "output"): ("batch channel time", "[0, :, :]"),
        ("old", "output"): ("token batch feature", "[:, 0, :]"),
        ("old[1][0]", "output"): ("layer batch feature", "[:, 0, :]"),
        ("after", "output"): ("token batch feature", "[:, 0, :]"),
        ("new", "output"): ("batch token feature", "[0, :, :]"),
    }
    for address, guess in expected.items():
        scope.select(*address, view="grid")
        assert (look.settings.dims, look.frame()["slice"]) == guess, address
        assert look.settings.guessed
    scope.select("gelu")
    assert len(look.frame().texts("tile")) == 6

    scope.select("tanh", dims="head query batch")
    assert (look.settings.guessed, look.frame()["slice"]) == (False, "[:, :, 0]")
    look.choose(tap="line")
    assert look.settings.dims == "head query batch"  # it has the same shape
    look.choose(tap="new")
    assert look.settings.guessed
    look.choose(tap="tanh")
    assert look.settings.dims == "head query batch"


@pytest.mark.parametrize(
    "how",
    [
        {"axes": {"batch": "std", "channel": 2}},
        {"axes": {"channel": "abs-max", "batch": 5}},
        {"pattern": "b c h w -> c h (b w)", "axes": {"c": 1}},
        {"view": "rgb"},
    ],
    ids=str,
)
def test_a_tensor_too_large_to_keep_is_laid_out_before_it_is_cut(watch, how):
    x, frames = torch.randn(12, 40, 16, 16).abs(), []
    for memory in ("1MB", "256MB"):
        model = nn.Identity()
        scope = watch(model, every=1, memory=memory)
        look = Look(scope, watching=True)
        model(x)
        scope.select("model", **how)
        frames.append(look.frame())
        model(x)
        frames.append(look.frame((330, 200)))
        assert scope.stats("model").mean == pytest.approx(x.double().mean().item())
    early, small, _, roomy = frames
    assert early.panes == [None] or "too little of the tensor was kept" in early["notes"][0]
    assert (small["slice"], small["hover"]["index"]) == (roomy["slice"], roomy["hover"]["index"])
    if "view" not in how:
        assert float(small["hover"]["value"]) == pytest.approx(
            float(roomy["hover"]["value"]), rel=1e-5
        )


def test_an_overlay_lies_on_its_own_samples_image(watch):
    model, images = cnn(), torch.zeros(2, 3, 16, 16)
    images[0, :, :, :8], images[1, :, :8] = 1, 1
    nn.init.zeros_(model.conv.weight)
    scope = watch(model)
    model(images)
    look = Look(scope)
    scope.select("conv", view="overlay", axes={"channel": 0})
    for bright, dark in (((260, 300), (420, 100)), ((420, 100), (260, 300))):
        pixels = look.frame().pixels
        assert (pixels[bright[::-1]] - pixels[dark[::-1]] > 100).all()
        look.handle("s")
    scope.select("wide")
    assert "overlay" not in look.shown.views


def test_labels_name_the_last_layers_classes_only(watch):
    model = cnn()
    scope = watch(model, labels={str(n): name for n, name in enumerate("abcde")})
    scores = model(torch.randn(3, 3, 16, 16))
    look = Look(scope)
    scope.select("wide")
    assert (look.shown.view, look.frame().texts("foot")) == ("grid", [])
    scope.select("model", view="top", axes={"batch": 1})
    assert look.frame().texts("row")[::2] == [
        "abcde"[n] for n in scores[1].argsort(descending=True)
    ]


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.pos, self.words, self.mix = nn.Embedding(9, 4), nn.Embedding(26, 4), nn.Linear(4, 4)

    def forward(self, ids):
        return self.mix(self.pos(torch.arange(ids.shape[1])[None]) + self.words(ids))


@pytest.mark.parametrize("has_batch_axis", [False, True])
def test_a_large_position_embedding_with_any_name_gives_no_labels(watch, has_batch_axis):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.p, self.e, self.mix = nn.Embedding(99, 4), nn.Embedding(26, 4), nn.Linear(4, 4)

        def forward(self, ids):
            places = torch.arange(ids.shape[1])
            return self.mix(self.e(ids) + self.p(places[None] if has_batch_axis else places))

    scope = watch(model := Model(), tokenizer=lambda number: chr(97 + number))
    model(torch.tensor([[ord(letter) - 97 for letter in text] for text in ("cat", "dog")]))
    scope.select("mix")
    assert Look(scope).frame().texts("row") == list("cat")


def test_tokens_are_those_of_the_pass_and_the_sample_on_screen(watch):
    model = Reader()
    scope = watch(model, every=1000, tokenizer=lambda number: chr(97 + number))
    look = Look(scope, watching=True)

    def read(*texts):
        copy_next_pass(scope)
        model(torch.tensor([[ord(letter) - 97 for letter in text] for text in texts]))

    with torch.no_grad():
        read("old", "one")
        scope.select("mix")
        read("cat", "dog")
        assert look.frame().texts("row") == list("cat")
        look.handle("s", "f")
        keep_next_pass(scope)
        read("cow", "hen")
        assert look.frame().texts("row") == list("dog")
        look.handle("f")
        assert look.frame().texts("row") == list("hen")
        scope.select("mix", view="boxes")
        assert not set(look.frame().texts("row")) & set("cowhen")
        scope.select("pos", "input")
        assert "text" not in look.shown.views
        scope.select("model", "input")
        assert [each[1] for each in look.frame()["text"]] == list("hen")


def test_a_scalar_is_traced_over_steps_and_thinning_keeps_its_spike(watch):
    model = nn.Identity()
    scope = watch(model, every=1)
    look = Look(scope)
    for step in range(5000):
        scope.set_step(step)
        model(torch.tensor({1234: 50.0, 777: np.nan}.get(step, step / 5000)))
    frame = look.frame()
    assert (frame.texts("large"), frame["legend"]["high"]) == ([str(np.float32(0.9998))], 50)
    x = frame.place("1,000", "column")[0] + 0.234 * 576 / 5
    assert {look.hover(x + dx / 10, 100)["index"] for dx in range(-15, 15)} >= {"at 1,234"}
    assert frame.has((255, 0, 255))
    assert len(scalar_trace(scope, "model")) <= 2048


def test_a_recorded_infinity_is_never_given_the_wrong_sign(watch, tmp_path):
    scope = watch(model := nn.Identity(), every=1)
    for value in (-np.inf, 1.0, 2.0):
        model(torch.tensor(value))
    scope.save(tmp_path / "run")
    with actiscope.open(tmp_path / "run") as recording:
        look = Look(recording)
        tip = look.hover(look.frame().place("0", "column")[0], 100)
        assert (tip["index"], tip["value"]) == ("at 0", "±inf")


@torch.no_grad()
def test_panes_show_one_pass_and_share_sample_and_zoom(watch):
    model, batches = cnn(), torch.randn(3, 2, 3, 16, 16)
    scope = watch(model, every=1000)
    look = Look(scope, watching=True)
    model(batches[0])
    scope.select("conv")
    model(batches[1])  # only the first pane sees this one
    assert look.shown.snapshot.info.pass_index == 1
    scope.pin("relu")
    scope.pin("conv", "input", view="grid")
    scope.pin("conv", "weight")
    with pytest.raises(ValueError, match="room for 4"):
        scope.pin("head")

    def passes():
        look.frame()
        return [each.snapshot.info.pass_index for each in look.do(lambda v: v.showing())]

    assert passes() == [0] * 4
    model(batches[2])
    assert passes() == [2] * 4
    look.handle(Click(100, 100), "s", Zoom(3, 100, 100))
    frame = look.frame()
    assert [(p["slice"], p["zoom"]) for p in frame.panes[:3]] == [("[1, :, :, :]", 3)] * 3
    hover = next(filter(None, (look.hover(x, 320) for x in range(150, 200))))
    assert np.float32(hover["value"]) == batches[2][tuple(json.loads(hover["index"]))]
    look.handle("2", "u")
    assert [each.tap for each in look.viewer.view.panes] == ["conv"] * 3
    assert scope.screenshot().shape[1] == 960


def test_the_difference_from_a_kept_step_and_a_locked_range(watch):
    model = mlp(3)
    scope = watch(model, every=1)
    look = Look(scope, watching=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    train(model, 3, optimizer)
    scope.select("first", "weight")
    before, limits = scope.tensor("first", "weight"), look.frame()["legend"]["high"]
    look.handle("m")
    assert numbers(look.frame()) == [0] * 12
    for _ in range(9):  # more passes than the ring has slots
        copy_next_pass(scope)
        train(model, 1, optimizer)
        frame = look.frame()
    assert frame["notes"][0] == "minus step 2"
    change = (scope.tensor("first", "weight") - before).flatten().tolist()
    assert numbers(frame) == pytest.approx(change, rel=0.01)

    look.handle("m", "l")
    limits = look.frame()["legend"]["high"]
    model.first.weight.data *= 100
    train(model)
    legend = look.frame()["legend"]
    assert (legend["high"], "clipped above" in dict(legend["marks"]).values()) == (limits, True)
    look.handle("l")
    assert look.frame()["legend"]["high"] > 10 * limits


@pytest.mark.parametrize("apart", [False, True], ids=["one scope", "two scopes"])
def test_the_difference_from_another_model_follows_training(watch, apart):
    a = mlp(3)
    b = copy.deepcopy(a)
    if apart:
        scope, other, tap = watch(a, every=1000), watch(b, every=1000), "first"
    else:
        scope, other, tap = watch({"a": a, "b": b}, every=1000), "b", "a.first"
    look, outputs = Look(scope, watching=True), {}
    optimizers = [torch.optim.SGD(m.parameters(), rate) for m, rate in ((a, 0.1), (b, 0.3))]
    for step in range(8):
        x = torch.randn(2, 4)
        for model, optimizer in zip((a, b), optimizers, strict=True):
            copy_next_pass(scope)
            outputs[model, step] = (x @ model.first.weight.T + model.first.bias).detach()
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            if step > 2:
                shown, frame = look.shown, look.frame()
                at = shown.snapshot.info.step
                change = (outputs[a, at] - outputs[b, at]).flatten().tolist()
                assert numbers(frame) == pytest.approx(change, rel=0.01, abs=1e-6)
        if not step:
            scope.select(tap, minus=other)
    assert at >= 5
    with pytest.raises(ValueError, match="minus can be: 'kept'"):
        scope.select(tap, minus="c")


class Translator(nn.Module):
    def __init__(self, names):
        super().__init__()
        self.embeddings = nn.ModuleDict({name: nn.Embedding(26, 4) for name in names})
        self.core, self.out = nn.Transformer(4, 1, 1, 1, 4, batch_first=True), nn.Linear(4, 4)

    def forward(self, *ids):
        return self.out(
            self.core(*(e(x) for e, x in zip(self.embeddings.values(), ids, strict=True)))
        )


@pytest.mark.parametrize("names", [("src_emb", "tgt_emb"), ("one", "two")])
def test_source_and_target_of_one_length_are_never_confused(watch, names):
    model = Translator(names)
    scope = watch(model, tokenizer=lambda number: chr(97 + number))
    look = Look(scope)
    scope.select("core.decoder.layers.0.multihead_attn", "attention")
    model(torch.tensor([[0, 1, 2]]), torch.tensor([[23, 24, 25]]))
    for address, rows, columns in (
        (("core.decoder.layers.0.multihead_attn", "attention"), "xyz", "abc"),
        (("core.encoder.layers.0.self_attn", "attention"), "abc", "abc"),
        (("core.encoder",), "abc", ""),
        (("out",), "xyz", ""),
    ):
        scope.select(*address)
        frame = look.frame()
        words = ["".join(filter(str.isalpha, frame.texts(role))) for role in ("row", "below")]
        assert words == ([rows, columns] if names[0] == "src_emb" else ["", ""]), address


def test_the_names_of_classes_are_not_taken_for_tokens(watch):
    model = Reader()
    scope = watch(model, labels=["no", "yes"])
    model(torch.tensor([[1, 0, 1]]))
    scope.select("mix")
    assert Look(scope).frame().texts("row") == list("012")


def test_keys_work_where_there_is_no_picture_and_kept_means_now(watch):
    model = nn.Sequential(nn.ReLU(), nn.Tanh())
    scope = watch(model, every=1, memory="1MB")
    look = Look(scope)
    model(torch.randn(12, 40, 16, 16))
    scope.select("1", axes={"batch": 2})
    assert "only sample 0 was kept" in look.shown.message
    look.handle(Zoom(2, 9, 9), Click(99, 99), "c", "ArrowLeft")
    assert look.shown.pane.tap == "0"
    for index in (1, 2):
        look.frame()
        model(torch.randn(2, 3))
        scope.select("0", minus="kept")
        assert look.frame()["notes"][0] == f"minus pass {index}"


def too_large_to_keep(watch, view):
    """Returns the frame of a Gaussian row that is kept only as the peaks of blocks."""
    scope = watch(model := nn.Sequential(nn.Identity()), every=1, memory=8_000_000)
    model(values := torch.randn(1, 1_000_000))
    look = Look(scope, watching=True)
    look.choose(tap="0", view=view)
    for _ in range(3):
        model(values)
    return look.frame()


def test_a_line_of_peaks_has_the_histogram_of_all_the_values(watch):
    frame = too_large_to_keep(watch, "line")
    counts = np.array(frame["legend"]["counts"])
    middles = np.linspace(frame["legend"]["low"], frame["legend"]["high"], 2 * len(counts) + 1)[
        1::2
    ]
    assert counts[abs(middles) < 1].sum() / counts.sum() == pytest.approx(0.68, abs=0.1)


def test_a_view_that_can_never_fit_does_not_promise_the_next_pass(watch):
    assert (
        "too little of the tensor was kept for that view; a larger memory= would show it"
        in (too_large_to_keep(watch, "top")["notes"])
    )
