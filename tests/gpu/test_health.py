"""Findings and breakpoints on a GPU, or on the stand-in by way of tests/cuda/test_rehearsal.py."""

import pytest
import torch
from torch import nn

import actiscope
from tests.diagnose.trainings import Function, warnings_of
from tests.gpu.test_training import network, stepper


def spoilt(gpu, at):
    model, gains = network(gpu), torch.ones(9, 256, 1)
    gains[at, 11] = torch.nan
    each = iter(gains.to(gpu.device))
    return model.insert(2, Function(lambda x: x * next(each)))


def test_guard_and_log_never_wait_and_name_the_step_and_the_sample(gpu, watch):
    model = spoilt(gpu, at=5)
    scope, step = watch(model, guard=True, every=4), stepper(model, gpu)
    loss = torch.full((), 2.5, device=gpu.device)
    for _ in range(3):  # CUDA may wait while it loads a kernel for the first time
        step()
        scope.log(loss=loss)
    with gpu.busy():
        for _ in range(3):
            step()
            scope.log(loss=loss)
    (found,) = scope.findings
    assert (found.tap, found.step, found.figures["sample"]) == ("2", 5, 11)
    assert (found.figures["count"], found.batch.args[0].shape) == (512, (256, 64))
    assert scope.history("loss")["value"].tolist() == [2.5] * 6


def test_a_breakpoint_comes_before_the_update(gpu, watch):
    model = spoilt(gpu, at=2)
    scope, step = watch(model, break_on="nonfinite", every=100, memory="1MB"), stepper(model, gpu)
    step()
    step()
    with pytest.raises(actiscope.Breakpoint, match="Stopped at layer 2, step 2"):
        step()
    assert all(each.isfinite().all() for each in model.parameters())
    assert scope.tensor("2").isnan().any(1).nonzero().tolist() == [[11]]


def test_dead_units_and_the_update_ratio(gpu, watch):
    model = network(gpu)
    nn.init.constant_(model[0].bias, -9)
    scope, step = watch(model), stepper(model, gpu)
    for _ in range(6):
        before = model[3].bias.detach().clone()
        step()
        scope._source.settle()
    assert [kind for kind, _ in warnings_of(scope)] == ["dead_units"]
    ratio = ((model[3].bias - before).norm() / before.norm()).item()
    assert scope.history("3", "bias")["update_ratio"][-1] == pytest.approx(ratio, rel=1e-4)


def test_signals_never_wait_and_equal_those_of_eager_attention(gpu, watch):
    class Attend(nn.Module):
        def forward(self, x):
            return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    x = torch.randn(2, 3, 16, 8)
    scope, on_gpu = watch(model := Attend(), every=None), x.to(gpu.device)
    for _ in range(3):
        model(on_gpu)
    with gpu.busy():
        model(on_gpu)
    scores = (x.double() @ x.double().mT / 8**0.5).masked_fill(
        torch.ones(16, 16).triu(1) > 0, -torch.inf
    )
    entropies = torch.special.entr(scores.softmax(-1)).sum(-1).mean((0, 2))
    for name, expected in (("logit", scores.max()), ("entropy", entropies.min())):
        found = scope.history("model", f"attention_{name}")["value"].tolist()
        assert found == pytest.approx([expected.item()] * 4, rel=1e-2)
