"""The tensors that every reduction is tested on, and a way to have them measured by `watch`."""

import contextlib
import math

import numpy as np
import pytest
import torch
from torch import nn

import actiscope
from tests.internals import sample_only_first_passes
from tests.support import assert_describes

FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
OTHERS = (
    *(torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64),
    *(torch.float8_e4m3fn, torch.complex64, torch.complex128),
)


def _with(values, random, share, *others):
    """Put each of `others` in about that share of the places, and in at least one."""
    for other in others:
        values[random.integers(len(values), size=math.ceil(share * len(values)))] = other
    return values


# Each is given values from N(0, 1), a random generator, and the limits of the dtype.
DISTRIBUTIONS = {
    "N(0, 1)": lambda x, random, limits: x,
    "N(1000, 1)": lambda x, random, limits: x + 1000,
    "rectified": lambda x, random, limits: np.maximum(x, 0),
    "negative, with -0": lambda x, random, limits: -np.maximum(x, 0.0),
    "drifting": lambda x, random, limits: x + np.linspace(-1000, 5000, len(x)),
    "heavy-tailed": lambda x, random, limits: np.exp(2 * x),
    "constant": lambda x, random, limits: np.full_like(x, 1000 * x[0]),
    "nearly constant": lambda x, random, limits: _with(np.full_like(x, 0.1), random, 1e-9, 0.11),
    # In the narrower dtypes, these are all ±Inf.
    "±1e200": lambda x, random, limits: np.sign(x) * 1e200,
    "a few ±1e200": lambda x, random, limits: _with(x, random, 1e-3, 1e200, -1e200),
    "largest": lambda x, random, limits: np.tanh(x) * limits.max,
    "smallest": lambda x, random, limits: (x + np.sign(x)) * limits.tiny,
    "subnormal": lambda x, random, limits: x * limits.tiny / 4,
    "a few flaws": lambda x, random, limits: _with(x + 1000, random, 1e-4, np.nan, np.inf, -np.inf),
    "many flaws": lambda x, random, limits: _with(x, random, 0.2, np.nan, np.inf, -np.inf, 0),
    "one NaN in zeros": lambda x, random, limits: _with(0 * x, random, 1e-9, np.nan),
    "masked": lambda x, random, limits: _with(x + 1000, random, 0.5, -np.inf),
    "masked at first": lambda x, random, limits: np.where(
        np.arange(len(x)) < 0.7 * len(x), -np.inf, x + 1000
    ),
    "all masked": lambda x, random, limits: np.full_like(x, -np.inf),
    "all NaN": lambda x, random, limits: np.full_like(x, np.nan),
}


def _with_gaps(values):
    """The gaps hold a value that would show if it were read."""
    return torch.stack([values, torch.full_like(values, 77)], -1)[..., 0]


def _unaligned(values):
    edge = values.new_full((1,), 77)
    return torch.cat([edge, values.flatten(), edge])[1:-1].view(values.shape)


# Each is given a contiguous tensor with four axes.
LAYOUTS = {
    "contiguous": lambda values: values,
    "channels last": lambda values: values.contiguous(memory_format=torch.channels_last),
    "strided": _with_gaps,
    "transposed": lambda values: values.transpose(0, 3),
    "unaligned": _unaligned,
    "broadcast": lambda values: values[:1].expand(values.shape),
    "sliced": lambda values: values[..., : (values.shape[-1] + 1) // 2],
}


def _shape(random, most):
    """Half of them are near `most`. The others are at the edges of blocks, or of any size."""
    kind = random.integers(4)
    if kind == 0:
        return 1, 1, 1, int(random.choice([1, 2, 17, 2047, 2048, 2049, 4096, 4097]))
    size = most ** random.random() if kind == 1 else most * random.uniform(0.5, 1)
    leading = random.integers(2, 6, 3).tolist()
    return *leading, math.ceil(size / math.prod(leading))


def cases(dtype, most, rounds=None, device="cpu", without=()):
    """Yield a label and a tensor of up to about `most` values, `rounds` times for a distribution.

    Each round has another layout, and by default there is one round for each.
    """
    random, layouts = np.random.default_rng(FLOATS.index(dtype)), list(LAYOUTS)
    rounds = rounds or len(layouts)
    for number, name in enumerate(each for each in DISTRIBUTIONS if each not in without):
        for turn in range(rounds):
            shape, layout = _shape(random, most), layouts[(number * rounds + turn) % len(layouts)]
            normal = random.standard_normal(math.prod(shape))
            values = torch.from_numpy(DISTRIBUTIONS[name](normal, random, torch.finfo(dtype)))
            tensor = LAYOUTS[layout](values.to(dtype).view(shape).to(device))
            yield f"{name}, {layout}, {dtype}, {shape}", tensor


def other_cases(device="cpu"):
    """Yield tensors of the dtypes that no fused kernel reads as they are, and lazy ones."""
    yield "zeros with no memory", torch._efficientzerotensor((3, 5), device=device)
    yield "negated when read", torch._neg_view(torch.arange(15.0, device=device))
    generator = torch.Generator().manual_seed(0)
    for dtype in OTHERS:
        wide = torch.complex128 if dtype.is_complex else torch.float64
        values = torch.randn(2, 3, 5, 101, generator=generator, dtype=wide)
        values = values if dtype.is_complex else values.relu() * 40
        if dtype in (torch.int32, torch.int64):
            values += 2**30  # where float32 would round them
        for layout in ("contiguous", "transposed", "sliced"):
            yield f"{layout}, {dtype}", LAYOUTS[layout](values.to(dtype).to(device))


class _Layer(nn.Module):
    def forward(self, make):
        return make()


class _Model(nn.Module):
    """Its layer's output is neither its input nor its output, and so is measured only once."""

    def __init__(self):
        super().__init__()
        self.layer = _Layer()

    def forward(self, make):
        self.layer(make)


@contextlib.contextmanager
def measuring(device="cpu", problems=()):
    """Give a function that returns `scope.stats` for a tensor, as a layer's output.

    The pass is an ordinary one. One that is copied would be described from its copy.
    """
    model = _Model()
    with pytest.MonkeyPatch.context() as monkeypatch:
        sample_only_first_passes(monkeypatch)
        with actiscope.watch(model) as scope:

            def measure(tensor):
                with torch.no_grad():
                    model(lambda: tensor)
                return scope.stats("layer")

            def measure_uncopied(tensor):
                stats = measure(tensor)
                assert "tensor() gives the values from" in stats.note
                assert stats.shape == tensor.shape
                return stats

            for _ in range(3):
                measure(torch.ones(2, device=device))
            yield measure_uncopied
    assert scope.problems == list(problems), scope.problems


def disagreements(measure, labelled):
    """Return what `measure` gets wrong about each tensor, by float64 NumPy."""
    found = []
    for label, tensor in labelled:
        stats = measure(tensor)
        try:
            assert_describes(stats, tensor.clone().cpu())
        except AssertionError as error:
            found.append(f"{label}: {error}")
    return found
