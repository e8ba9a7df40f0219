"""With no budget left, most passes take a short cut. Nothing may be lost on it."""

import pytest
import torch

from tests.internals import end_cell, only_counting_passes, refresh_viewer, use_up_the_budget
from tests.support import mlp, train

X = torch.ones(3, 4)


@pytest.fixture
def lulled(watch, monkeypatch):
    """After 20 steps, in a lull that would last."""
    use_up_the_budget(monkeypatch)
    model = mlp()
    scope = watch(model, budget=1e-12)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    train(model, 5, optimizer)
    refresh_viewer(scope)  # its first choice of layer ends a lull
    train(model, 5, optimizer)
    with only_counting_passes():
        train(model, 10, optimizer)
    return scope, model


def test_passes_steps_and_turns_are_counted_and_capture_gets_every_pass(lulled):
    scope, model = lulled
    model(X)
    with scope.capture("last") as run:
        outputs = [model(X * number) for number in range(5)]
    assert torch.equal(torch.stack(run["last"]), torch.stack(outputs))
    model(X)
    end_cell(scope)
    model(X)
    stats = scope.stats("last", turn=3)
    assert (stats.step, stats.pass_index) == (20, 27)


def test_another_phase_or_a_part_alone_is_surveyed_at_once(lulled):
    scope, model = lulled
    assert torch.equal(model.first(X), scope.tensor("first"))
    with torch.no_grad():
        assert torch.equal(model(2 * X), scope.tensor("last", phase="eval"))
    with scope.phase("mine"):
        assert torch.equal(model(3 * X), scope.tensor("last", phase="mine"))


def test_a_pass_that_fails_leaves_the_next_ones_true(lulled):
    scope, model = lulled
    with pytest.raises(RuntimeError):
        model(torch.ones(3, 5))
    end_cell(scope)
    assert torch.equal(model(X), scope.tensor("last"))
    assert scope.stats("last").pass_index == 21
