import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.graph.checks import traced


def test_tied_weights_and_views_count_once():
    model = nn.Sequential(
        nn.Linear(8, 8), nn.Tanh(), nn.Flatten(), nn.Unflatten(1, (5, 8)), nn.Linear(8, 8, False)
    )
    model[4].weight, model[0].bias.requires_grad = model[0].weight, False
    optimizer, data = (
        torch.optim.SGD(model.parameters(), 0.1, momentum=0.9),
        torch.randn(1000, 5, 8),
    )
    model(data[:2]).sum().backward()
    optimizer.step()
    memory = traced(model, data[:2]).memory
    activation = 2 * 5 * 8 * 4
    assert memory.modules == {
        "0": {"parameters": 72 * 4, "gradients": 64 * 4, "optimizer": 64 * 4, "saved": activation},
        "1": {"parameters": 0, "gradients": 0, "optimizer": 0, "saved": activation},
    }


def test_a_checkpoint_saves_only_its_input():
    x = torch.randn(100, requires_grad=True)
    for is_reentrant in (False, True):
        trace = traced(
            lambda r=is_reentrant: checkpoint(lambda y: y.sin().sin(), x * 2, use_reentrant=r)
        )
        assert trace.memory.saved == pytest.approx(400, abs=8)
        assert x.grad is None
        assert torch.equal(
            trace.tensor("x", "grad"), *torch.autograd.grad((x * 2).sin().sin().sum(), x)
        )


def test_bytes_alive_rise_and_fall():
    def function(x):
        wide = x.repeat(10)
        total = wide.view(10, -1).sum(0)
        del wide
        return total + 1

    memory = traced(function, torch.ones(25)).memory
    assert memory.timeline == [("repeat", 1100), ("view", 1100), ("sum", 1200), ("add", 300)]
    assert (memory.peak, memory.peak_at) == (1200, "sum")


def test_the_peak_is_near_the_allocators():
    model = nn.Sequential(*(layer for _ in range(12) for layer in (nn.Linear(64, 64), nn.GELU())))
    x = torch.randn(512, 64)
    with torch.profiler.profile(profile_memory=True) as profile:
        model(x).sum().backward()
    events = [
        each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"
    ]
    changes = [each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())]
    memory = traced(model, x).memory
    truth = torch.tensor(changes).cumsum(0).max().item() + memory.parameters + x.nbytes
    assert memory.peak == pytest.approx(truth, rel=0.1)
    assert memory.peak_at.startswith("gradient of")


def test_weights_that_the_pass_does_not_use_are_alive_too():
    model = nn.ModuleDict({"used": nn.Linear(4, 4), "idle": nn.Linear(100, 100)})
    with torch.no_grad():
        memory = traced(lambda: model["used"](torch.ones(4))).memory
    assert (memory.parameters, memory.gradients) == (4 * (20 + 10_100), 0)
    assert memory.peak == memory.parameters + 4 * (4 + 4)
