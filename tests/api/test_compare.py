import copy
import types

import numpy as np
import pytest
import torch
from torch import nn

import actiscope
from tests.support import hook_count


def network():
    block = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.GELU())
    return nn.Sequential(nn.ReLU(inplace=True), nn.Linear(8, 16), block, nn.Linear(16, 3))


def test_twins_agree_and_are_left_as_they_were():
    a, x = network(), torch.randn(9, 8)
    b, given, state = copy.deepcopy(a), x.clone(), torch.get_rng_state()
    before = copy.deepcopy(a.state_dict())
    result = actiscope.compare(a, b, x)
    assert (result.first, {each.relative for each in result.ranked}) == (None, {0})
    assert "None of 9 layers" in repr(result)
    assert all(
        map(
            torch.equal,
            (x, state, *before.values()),
            (given, torch.get_rng_state(), *a.state_dict().values()),
        )
    )
    assert hook_count(a) == hook_count(b) == 0


def test_the_first_to_diverge_is_named_and_errors_are_numpys():
    a, x = network().eval(), torch.randn(9, 8).abs()
    b = copy.deepcopy(a)
    b[2][3] = nn.GELU("tanh")
    b.add_module("<extra>", nn.Identity())
    result = actiscope.compare(a, b, x)
    assert (result.first.tap, result.only_in_b, result.tolerance) == ("2.3", ["<extra>"], 1e-5)
    ya, yb = (model(x).detach().numpy().astype(np.float64) for model in (a, b))
    (root,) = (each for each in result.ranked if each.tap == "model")
    assert root[1:3] == pytest.approx(
        (np.linalg.norm(yb - ya) / np.linalg.norm(ya), np.abs(yb - ya).max())
    )
    errors = [each.relative for each in result.ranked]
    assert errors == sorted(errors, reverse=True)
    assert "&lt;extra&gt;" in result._repr_html_()


def test_rounding_alone_is_no_divergence_but_an_overflow_is():
    a, x = network().eval(), torch.randn(9, 8)
    result = actiscope.compare(a, copy.deepcopy(a).bfloat16(), x)
    assert (result.first, result.ranked[0].relative > 1e-3) == (None, True)
    assert actiscope.compare(a, copy.deepcopy(a).bfloat16(), x, tolerance=1e-4).first.tap == "0"
    a[1].weight.data *= 300
    a[2][0].weight.data *= 3000
    first = actiscope.compare(a, copy.deepcopy(a).half(), input=x).first
    assert (first.tap, first.relative, "NaN or Inf" in first.note) == ("2.0", np.inf, True)


def test_other_shapes_mistakes_and_the_memory_limit():
    assert (
        "2 × 3 and 2 × 5"
        in actiscope.compare(nn.Linear(4, 3), nn.Linear(4, 5), torch.ones(2, 4)).first.note
    )
    model = nn.Linear(4, 1000)
    with pytest.raises(TypeError, match="not a function"):
        actiscope.compare(model, lambda x: x)
    with pytest.raises(MemoryError, match="raise memory="):
        actiscope.compare(model, model, torch.ones(1000, 4), memory="1MB")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        actiscope.compare(model, model, torch.ones(1, 5))
    assert hook_count(model) == 0


def test_inputs_in_any_container_are_copied_and_a_scope_keeps_its_own_passes(watch):
    class Cached(nn.Linear):
        def forward(self, cache):
            cache.items.append(cache.items[0].mul_(2))
            return super().forward(sum(cache.items))

    a, cache = Cached(4, 2), types.SimpleNamespace(items=[torch.ones(4, requires_grad=True) + 1])
    scope = watch(a)
    assert actiscope.compare(a, copy.deepcopy(a).double(), cache).first is None
    assert ([each.tolist() for each in cache.items], scope.stats("model").phase) == (
        [[2] * 4],
        "compare",
    )


def test_a_compiled_model_is_run_compiled():
    model = nn.Linear(4, 2)
    wrong = torch.compile(model, backend=lambda graph, _: lambda *x: [y + 1 for y in graph(*x)])
    assert actiscope.compare(model, wrong, torch.ones(1, 4)).first.largest == pytest.approx(1)
    assert "Nothing was compared" in repr(actiscope.compare(model, model, torch.ones(0, 4)))
