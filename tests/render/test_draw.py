"""What a finished frame shows, checked against the array that it was drawn from."""

import io
import json

import cmap
import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from actiscope.capture.cropping import keep
from actiscope.capture.tensors import measure
from actiscope.core.form import form_of
from actiscope.core.stats import TensorInfo
from actiscope.core.view import Pane, Screen
from actiscope.render.draw import draw
from actiscope.render.jobs import PaneJob, RenderJob
from actiscope.render.numpy_painter import NumpyPainter
from actiscope.run.ring import HostReader, HostRing
from actiscope.run.rings import Readers


@pytest.fixture(scope="module")
def render():
    ring = HostRing(100_000_000)
    reader = Readers(HostReader(ring.handle))

    def render(*arrays, screen=Screen(400, 300), limit=10**7, job=(), **choices):  # noqa: B008
        lease, panes = ring.claim(), []
        for array in arrays:
            tensor, form, pane = (
                torch.from_numpy(array),
                form_of(array.shape, True),
                Pane(**choices),
            )
            info = TensorInfo(array.shape, str(array.dtype), "cpu", 0, 0, "train")
            kept = keep(tensor, form, form.select(pane.sample), limit, lease.allocate)
            subsample = kept.subsample and kept.subsample.place
            panes.append(
                PaneJob(pane, info, measure(tensor), form, kept.cut, kept.values.place, subsample)
            )
        work = RenderJob(tuple(panes), screen, "best")._replace(**dict(job))
        image, description = draw(work, reader, NumpyPainter())
        render.image = image
        return np.array(PIL.Image.open(io.BytesIO(image.data))), json.loads(description)[0]

    yield render
    ring.close()


def has_colour(pixels, colour):
    return (pixels == list(bytes.fromhex(colour[1:]))).all(axis=-1).any()


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


@given(
    shape=st.lists(st.integers(1, 40), max_size=5).filter(lambda shape: np.prod(shape) < 300_000),
    sample=st.integers(0, 2),
    channel=st.none() | st.integers(0, 2),
    zoom=st.floats(1, 20),
    pointer=st.tuples(st.integers(150, 280), st.integers(100, 200)),
)
def test_hover_and_colour_are_those_of_the_element(render, shape, sample, channel, zoom, pointer):
    array = np.asarray(np.random.default_rng(0).random(shape), np.float32)
    choices = {"sample": sample, "channel": channel, "zoom": zoom}
    pixels, described = render(array, job={"pointer": pointer}, **choices)
    colour, hover, legend = pixels[pointer[::-1]], described.get("hover"), described["legend"]
    if hover is None:
        assert colour.tolist() == [255, 255, 255]
        return
    index = tuple(json.loads(hover["index"]))
    assert np.float32(hover["value"]) == array[index]
    for at, chosen in zip(index, described["slice"][1:-1].split(", "), strict=False):
        assert chosen in (":", str(at))
    if legend["low"] <= array[index] <= legend["high"]:
        share = (array[index] - legend["low"]) / (legend["high"] - legend["low"])
        expected = cmap.Colormap("viridis")(float(share), N=4096).rgba8[:3]
        assert np.abs(colour.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("limit", [10**7, 20_000], ids=["whole", "peaks"])
@pytest.mark.parametrize("shape", [(1500, 1500), (1, 3000, 20, 20), (2_000_000,)])
@pytest.mark.parametrize(
    ("value", "mark"),
    [(np.nan, "NaN"), (-np.inf, "Inf"), (1e4, "clipped above"), (-1e4, "clipped below")],
)
def test_one_odd_value_among_millions_is_seen_and_leaves_the_scale_alone(
    render, shape, limit, value, mark
):
    array = normal(*shape).clip(-3, 3)
    array.flat[array.size // 3 + 7] = value
    pixels, described = render(array, limit=limit)
    ((colour, text),) = described["legend"]["marks"]
    assert text == mark
    assert has_colour(pixels, colour)
    assert 3 <= described["legend"]["high"] <= 5
    assert described["legend"]["estimatedFrom"] < array.size
    assert bool(described["notes"]) == (limit < array.nbytes)


@pytest.mark.parametrize(
    ("array", "low", "high"),
    [
        (np.array([-1.0, 0.2, 3.0]), -3, 3),
        (np.array([0.0, 0.2, 3.0]), 0, 3),
        (np.array([-8.0, -0.5, 0.0]), -8, 0),
        (np.array([0.9, 1.0, 1.1]), 0.9, 1.1),
        (np.array([-1e-200, 1e-200]), -1e-200, 1e-200),
        (np.zeros(3), 0, 1),
    ],
    ids=["signed", "positive", "negative", "huddled", "tiny", "zeros"],
)
def test_limits_suit_the_data(render, array, low, high):
    pixels, described = render(array)
    legend = described["legend"]
    assert (legend["low"], legend["high"], legend["marks"]) == (low, high, [])
    assert (sum(legend["counts"]), legend["estimatedFrom"]) == (array.size, None)
    assert len(np.unique(pixels.reshape(-1, 3), axis=0)) == len(np.unique(array)) + 1


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_mask_does_not_hide_the_scores(render, fill):
    _, described = render(normal(50, 50) + np.triu(np.full((50, 50), fill, np.float32), 1))
    assert 3 <= described["legend"]["high"] <= 5
    assert [text for _, text in described["legend"]["marks"]] == ["clipped below"]


def test_gamma_and_decibels_move_the_colours_as_the_colour_bar_says(render):
    array = np.array([0.0, 0.25, 1.0], np.float32)
    pixels, described = render(array, gamma=0.5, colours="gray")
    assert has_colour(pixels, "#808080")
    assert described["legend"]["gradient"][8] == "#808080"
    pixels, _ = render(array * 0.4, colours="gray", decibels=True, decibel_range=(-80, 20))
    assert has_colour(pixels, "#999999")  # 0.1 is -20 dB, 60% of the way up


def test_a_faint_sample_gets_its_own_scale_and_says_so(render):
    array = normal(4, 30, 30)
    array[1] *= 1e-3
    (_, usual), (_, faint) = render(array, sample=0), render(array, sample=1)
    assert usual["notes"] == []
    assert faint["notes"] == ["this sample's values are small, so it has its own colour limits"]
    assert faint["legend"]["high"] < 0.01 < 1 < usual["legend"]["high"]


def test_channels_are_labelled(render):
    _, described = render(normal(2, 6, 8, 8))
    assert [label[3] for label in described["labels"]] == list("012345")


def test_a_frame_shrinks_to_fit_a_slow_link(render):
    job = {"encoding": "fast", "max_bytes": 15_000}
    render(normal(500, 900), screen=Screen(), job=job)
    assert render.image.squeezed
    assert len(render.image.data) <= 15_000


def test_two_panes_stand_side_by_side(render):
    left, right = normal(5, 6), normal(7, 8)
    both, _ = render(left, right, screen=Screen(800, 320))
    np.testing.assert_array_equal(both[20:], np.hstack([render(left)[0], render(right)[0]]))


def test_many_kernels_form_a_table_of_outputs_by_inputs(render):
    _, described = render(normal(1, 64, 32, 3, 3), screen=Screen())
    last = {role: int(text) for role, _, _, text in described["labels"]}
    assert 55 < last["row"] < 64
    assert 28 < last["column"] < 32
