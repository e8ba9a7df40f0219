"""Each view of a tensor at hand, against the array itself."""

import itertools
import math

import cmap
import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

import actiscope
from actiscope.core.view import Screen
from actiscope.render.colour_image import components
from actiscope.render.picture import SHADES, category_table, colour_table
from tests.support import eventually, renderers, run_pasted
from tests.views.looking import Look
from tests.views.test_layouts import MAGENTA, normal

INK = (0x5B, 0x87, 0xBD)
WORDS = ["zero", " one", "<b>", "three\n"]


@pytest.mark.parametrize(
    ("array", "how", "view"),
    [
        (np.float32(3), {}, "trace"),
        (normal(10), {}, "bars"),
        (normal(3000), {}, "line"),
        (normal(50), {"labels": range(50)}, "top"),
        (normal(2, 8000), {}, "grid"),
        (normal(2, 8000), {"sample_rate": 8000}, "spectrogram"),
        (normal(3, 2, 8000), {"sample_rate": 8000}, "spectrogram"),
        (normal(20, 30), {}, "grid"),
        (normal(3, 20, 30), {}, "rgb"),
        (normal(20, 30, 3), {}, "rgb"),
        (normal(5, 3, 20, 30), {}, "rgb"),
        (normal(5, 8, 20, 30), {}, "boxes"),
        (np.arange(4), {"labels": WORDS}, "text"),
        (np.arange(6).reshape(2, 3), {"tokenizer": str}, "text"),
        (normal(4), {"labels": WORDS, "dims": "token"}, "text"),
        (normal(2, 4, 4), {"labels": WORDS}, "grid"),
        (normal(4, 4) * 1j, {}, "magnitude"),
    ],
    ids=lambda each: str(getattr(each, "shape", each))[:30],
)
def test_the_default_suits_the_data_and_every_other_view_draws(show, array, how, view):
    look = show(array, **how)
    views = look.shown.views
    assert look.shown.view == view
    seen = set()
    for _ in views:
        look.handle("v")
        seen.add(look.shown.view)
        for screen in (Screen(300, 200, 2, (17, 17, 17)), Screen(3, 2)):
            assert look.frame((150, 100), screen).pixels.shape == (screen.height, screen.width, 3)
    assert seen == set(views)


@pytest.mark.parametrize("fill", [np.nan, np.inf, 0, 1e308, -5e-324])
@pytest.mark.parametrize("scale", ["linear", "log", "dB"])
def test_no_view_fails_on_odd_values(show, fill, scale):
    array = np.full((2, 3, 6, 6), fill, np.float64)
    array[..., 0] *= -1
    look = show(array, scale=scale)
    for _ in look.shown.views:
        look.handle("v")
        frame = look.frame((300, 200))
        assert frame.has(MAGENTA) == (
            math.isnan(fill) or (math.isinf(fill) and look.shown.view == "components")
        )


def test_an_image_has_its_own_colours_and_a_nan_in_one_channel_shows(show):
    image = np.random.default_rng(0).integers(0, 256, (2, 6, 8, 3), np.uint8)
    look = show(image)
    frame = look.frame()
    x, y = frame.place("batch 1", "tile")
    assert frame.pixels[y + 2, x + 2].tolist() == image[1, 0, 0].tolist()
    hover = look.hover(x + 2, y + 2)
    assert (hover["index"], hover["value"].split()) == (
        "[1, 0, 0, :]",
        list(map(str, image[1, 0, 0])),
    )

    features = np.random.default_rng(0).random((7, 900, 900), np.float32)
    features[1, 400, 400] = np.nan
    frame = show(features, view="rgb").frame()
    assert (frame.has(MAGENTA), frame["slice"]) == (True, "[:3, :, :] as RGB")


@pytest.mark.parametrize("shape", [(12, 9, 11), (300, 4, 5)])
def test_components_are_scikit_learns(shape):
    planes = normal(*shape) * np.linspace(1, 5, shape[0])[:, None, None] + 3
    scores, share = components(planes)
    pca = PCA(3, svd_solver="full")
    expected = pca.fit_transform(planes.reshape(len(planes), -1).T.astype(np.float64))
    for ours, theirs in zip(scores.reshape(3, -1), (expected / expected.std(0)).T, strict=True):
        np.testing.assert_allclose(ours, theirs * np.sign(ours @ theirs), atol=1e-5)
    assert share == pytest.approx(pca.explained_variance_ratio_.sum())


def test_bars_reach_their_values_on_the_labelled_axis(show):
    look = show(np.array([1.0, -2, 4, np.nan]), labels=WORDS)
    frame = look.frame()
    assert frame.texts("foot") == ["zero", "one", "<b>", "three\\n"]
    for word, value in (("zero", "1"), ("one", "-2"), ("<b>", "4")):
        x = frame.place(word, "foot")[0]
        rows = np.flatnonzero((frame.pixels[:, x] == INK).all(axis=-1))
        ends = sorted(frame.place(each, "row")[1] for each in ("0", value))
        assert [rows[0], rows[-1]] == pytest.approx(ends, abs=2)
        assert look.hover(x, 200)["where"].endswith(f"“{word}”")
    assert frame.has(MAGENTA)


def test_a_long_line_is_an_envelope_that_keeps_a_click(show):
    signal = np.zeros(1_000_000, np.float32)
    signal[250_000], signal[750_000] = 1, -1
    frame = show(signal, view="line").frame()
    for row, share in ((25, 0.25), (385, 0.75)):
        (xs,) = np.nonzero((frame.pixels[row] == INK).all(axis=-1))
        assert xs.tolist() == pytest.approx([56 + share * 576], abs=1)


def test_top_k_is_torchs(show):
    logits = torch.randn(3, 1000)
    look = show(
        logits, dims="batch class", labels=[f"class {n}" for n in range(1000)], axes={"batch": 2}
    )
    texts = look.frame().texts("row")
    values, indices = logits[2].topk(len(texts) // 2)
    assert texts[::2] == [f"class {n}" for n in indices]
    assert list(map(float, texts[1::2])) == pytest.approx(values.tolist(), rel=1e-3)
    assert look.hover(300, 20)["index"] == f"[2, {indices[0]}]"


def test_text_has_each_token_in_its_values_colour(show):
    values = np.array([[0.0, 1], [-3, 2], [0, 4], [0.5, 0]])
    frame = show(values, dims="token feature", labels=WORDS, view="text").frame()
    assert [(word, float(value)) for _, word, value, _, _ in frame["text"]] == list(
        zip(WORDS, [1, 3, 4, 0.5], strict=True)
    )
    assert frame["text"][2][3:] == [cmap.Colormap("viridis")(1.0).hex.lower(), "dark"]
    ids = show(torch.tensor([[1, 3, -100], [0, 0, 2]]), labels=WORDS)
    assert [each[1] for each in ids.frame()["text"]] == [" one", "three\n", "<-100>"]
    ids.handle("s")
    assert [each[1] for each in ids.frame()["text"]] == ["zero", "zero", "<b>"]


def test_attention_has_tokens_on_both_axes_and_hover_names_both(show):
    weights = normal(2, 4, 4)
    look = show(weights, labels=WORDS)
    frame = look.frame()
    x, y = frame.place("<b>", "foot")[0], frame.place("one", "row")[1]
    hover = look.hover(x, y)
    assert hover["where"] == "head 0 · query 1 “one” · key 2 “<b>”"
    assert np.float32(hover["value"]) == weights[0, 1, 2]


@pytest.mark.parametrize(("dtype", "middle", "reach"), [("int16", 0, 2**15), ("uint8", 128, 2**7)])
def test_integers_with_a_sample_rate_are_audio_at_their_full_scale(show, dtype, middle, reach):
    wave = 0.25 * np.sin(np.arange(8000) * 2 * np.pi * 440 / 8000)
    look = show((wave * reach + middle).round().astype(dtype), sample_rate=8000)
    assert look.shown.view == "spectrogram"
    assert look.frame()["sound"]
    np.testing.assert_allclose(look.shown.audio()[0], wave, atol=1 / reach)


def test_a_pattern_may_have_an_axis_named_x():
    with actiscope.show(values := torch.randn(12), pattern="(y x) -> y x", x=4) as shown:
        assert torch.equal(run_pasted(Look(shown).frame()["python"]), values.view(3, 4))


def test_a_diffs_two_sides_share_a_scale_and_each_pane_has_code():
    old = torch.randn(6, 6)
    with actiscope.inspect({"a.weight": old}).diff({"a.weight": 3 * old}) as diff:
        diff._open(0, 0)
        before, after, _ = panes = Look(diff._viewer).frame().panes
        assert (
            before["legend"]["high"]
            == after["legend"]["high"]
            == pytest.approx(3 * old.abs().max())
        )
        for pane, expected in zip(panes, (old, 3 * old, 3 * old - old), strict=True):
            assert torch.equal(run_pasted(pane["python"]), expected)


def test_the_parts_of_a_complex_number(show):
    z = torch.tensor([[3 + 4j, -1 + 1e-9j], [-1 - 1e-9j, 2j]])
    look, values = show(z), {}
    legend = look.frame()["legend"]
    assert (legend["unit"], legend["high"]) == ("dB", 15)
    assert "statistics are of the magnitude" in look.frame()["notes"]
    x, y = look.frame().place("0", "column")[0], look.frame().place("0", "row")[1]
    assert look.hover(x, y)["note"] == "14.0 dB"
    for view in ("real", "imaginary", "phase"):
        look.choose(view=view)
        frame = look.frame()
        values[view] = float(look.hover(x, y)["value"])
        part = run_pasted(frame["python"]).numpy()
        assert part[0, 0] == pytest.approx(values[view])
        assert (frame["min"], frame["mean"]) == pytest.approx((part.min(), part.mean()), abs=1e-6)
        assert any(view in each and "statistics are of" in each for each in frame["notes"])
    assert values == pytest.approx({"real": 3, "imaginary": 4, "phase": math.atan2(4, 3)})
    assert np.abs(frame.pixels[y, x + 96] - frame.pixels[y + 96, x]).max() <= 2  # +π meets -π
    assert frame["legend"]["marks"] == []


@pytest.mark.parametrize(
    ("array", "names"),
    [
        (np.eye(3, dtype=bool), ["False", "True"]),
        (np.array([[2, 5], [1, 1]]), list("012345")),
        (-np.eye(2, dtype=int), ["-1", "0"]),
    ],
)
def test_small_integers_are_categories(show, array, names):
    look = show(array)
    frame = look.frame()
    colours = {name: colour for colour, name in frame["legend"]["marks"]}
    assert (list(colours), len(set(colours.values()))) == (names, len(names))
    for _, x, y, _ in (each for each in frame["labels"] if each[0] in ("light", "dark")):
        assert "#" + bytes(frame.pixels[y, x].tolist()).hex() == colours[look.hover(x, y)["value"]]
    assert len(frame.texts("light", "dark")) == array.size


def test_a_log_scale_gives_each_decade_the_same_step(show):
    look = show(np.array([[-1000.0, 0, 1, 10, 100, 1000]]), view="grid", scale="log")
    frame = look.frame()
    theirs = cmap.Colormap("colorbrewer:RdBu_r").lut(4096)[:, :3] * 255
    for text in ("-1000", "0", "1", "10", "100", "1000"):
        x, y = frame.place(text, "light", "dark")
        position = math.copysign(
            math.log10(1 + abs(float(text)) * 10) / math.log10(10001), float(text)
        )
        assert np.abs(frame.pixels[y, x] - theirs[round((1 + position) / 2 * 4095)]).max() <= 1.5


# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
DEFICIENCIES = {
    "none": np.eye(3),
    "protan": [
        [0.152286, 1.052583, -0.204868],
        [0.114503, 0.786281, 0.099216],
        [-0.003882, -0.048116, 1.051998],
    ],
    "deutan": [
        [0.367322, 0.860646, -0.227968],
        [0.280085, 0.672501, 0.047413],
        [-0.011820, 0.042940, 0.968881],
    ],
    "tritan": [
        [1.255528, -0.076749, -0.178779],
        [-0.078411, 0.930809, 0.147602],
        [0.004733, 0.691367, 0.303900],
    ],
}


def as_seen(colours, deficiency):
    """In CIELAB, where about 2 is just noticeable."""
    linear = ((colours[:, :3] / 255) ** 2.2 @ np.transpose(DEFICIENCIES[deficiency])).clip(0, 1)
    xyz = linear @ np.transpose(
        [[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]]
    )
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=1)


@pytest.mark.parametrize("deficiency", DEFICIENCIES)
@pytest.mark.parametrize("background", [(255, 255, 255), (33, 33, 33)])
def test_colour_blind_readers_can_tell_values_apart(deficiency, background):
    screen = Screen(background=background)
    maps = {
        name: colour_table(name, diverging=name == "auto", screen=screen)[: SHADES : SHADES // 8]
        for name in ("auto", "viridis", "inferno", "gray", "cyclic")
    }
    maps["categories"] = category_table(10, screen)[SHADES // 20 : SHADES : SHADES // 10]
    for name, colours in maps.items():
        pairs = itertools.combinations(as_seen(colours, deficiency), 2)
        assert min(np.linalg.norm(a - b) for a, b in pairs) > 8, name


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4)[::-1, ::2],
        np.arange(12, dtype=">i4").reshape(3, 4),
        np.broadcast_to(np.longdouble(2), (3, 4)),
        np.asfortranarray(normal(3, 4)),
        np.ma.masked_less(np.arange(12).reshape(3, 4), 2),
        [[1, 2], [3.5, 4]],
        torch.randn(3, 4, requires_grad=True).bfloat16().T,
        torch.eye(3).to_sparse(),
    ],
    ids=["reversed", "big-endian", "long", "fortran", "masked", "list", "bfloat16", "sparse"],
)
def test_arrays_as_people_have_them(show, array):
    expected = (
        array.to_dense().detach().double().numpy()
        if torch.is_tensor(array)
        else np.ma.filled(np.ma.array(array, np.float64), np.nan)
    )
    frame = show(array).frame()
    numbers = [float(text) for text in frame.texts("light", "dark")]
    np.testing.assert_allclose(numbers, expected.ravel(), rtol=1e-3)


def test_it_shows_a_copy(show):
    array = np.ones((2, 2))
    look = show(array)
    array[:] = 7
    assert look.frame().texts("light", "dark") == ["1"] * 4


@pytest.mark.parametrize(
    ("x", "how", "error", "message"),
    [
        ("text", {}, TypeError, "not str"),
        ([torch.ones(2)] * 2, {}, TypeError, "torch.stack"),
        (np.zeros((1,) * 9), {}, ValueError, "up to 8 axes"),
        (np.broadcast_to(0.0, (10**6, 10**6)), {}, ValueError, "8 GB"),
        (torch.ones(0, 3), {}, ValueError, "This tensor is empty"),
        (normal(3, 4), {"dims": "a b c"}, ValueError, "3 names for the 2 axes"),
        (normal(3, 4), {"view": "rgb"}, ValueError, "These do: 'grid'"),
        (normal(3, 4), {"veiw": "rgb"}, TypeError, "no argument 'veiw'"),
        (normal(3, 4), {"dims": "a b", "axes": {"c": "mean"}}, ValueError, "no axis named 'c'"),
        (normal(3, 4), {"dims": "a b", "axes": {"a": 3}}, ValueError, "has length 3"),
        (normal(3, 4), {"labels": "ab"}, ValueError, "2 labels"),
        (normal(3, 4), {"pattern": "a b -> a"}, ValueError, "only on one side"),
        (np.array([1, 0]), {"labels": "ab"}, ValueError, "values, or the positions"),
        (np.arange(3), {"tokenizer": ["a"]}, TypeError, "use labels="),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_mistakes_are_named_and_leave_nothing_open(x, how, error, message):
    with pytest.raises(error, match=message):
        actiscope.show(x, **how)
    assert not actiscope.api.display.open_displays()


def test_a_huge_tensor_is_drawn_from_peaks_until_it_is_zoomed_into(show, monkeypatch):
    monkeypatch.setattr("actiscope.api.show._DRAWN_WHOLE", 100_000)
    array = normal(900, 800, 2)
    look = show(array, dims="height width channel")
    assert "largest magnitude" in look.frame()["notes"][0]
    look.handle(*"zzzzzz")
    hover = look.hover(300, 200) or look.hover(400, 200)
    assert np.float32(hover["value"]) == array[tuple(eval(hover["index"]))]


def test_an_idle_picture_gives_its_process_back_and_still_draws(monkeypatch):
    monkeypatch.setattr("actiscope.api.show.Shown._IDLE_SECONDS", 0.1)
    with actiscope.show(np.arange(4), labels=["a", "b", "c", "d", "e"], view="grid") as shown:
        first = shown.screenshot()
        eventually(lambda: not renderers())
        np.testing.assert_array_equal(shown.screenshot(), first)


def test_only_the_newest_stay_open(monkeypatch):
    monkeypatch.setattr("actiscope.api.show.Shown._MOST_OPEN", 2)
    first, *rest = (actiscope.show(normal(3)) for _ in range(3))
    assert rest == actiscope.api.display.open_displays()
    with pytest.raises(RuntimeError, match="closed"):
        first.screenshot()
    for each in rest:
        each.close()
