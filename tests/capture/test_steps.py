"""Passes, steps, phases and turns."""

import torch
from torch import nn

from tests.support import mlp, train


def when(stats):
    return stats.phase, stats.step, stats.pass_index


def test_a_gan_keeps_each_pass_and_each_optimizers_count_apart(watch):
    generator, critic = nn.Linear(2, 4), mlp()
    update_g, update_d = (torch.optim.SGD(m.parameters(), lr=0.01) for m in (generator, critic))
    scope = watch({"G": generator, "D": critic}, every=1)
    for _ in range(3):
        for _ in range(2):
            real, fake = torch.randn(5, 4), generator(torch.randn(5, 2)).detach()
            (critic(fake) - critic(real)).sum().backward()
            update_d.step()
        for_generator = generator(torch.randn(5, 2))
        critic(for_generator).sum().backward()
        update_g.step()

    assert scope.taps == ["G", "D.first", "D.act", "D.last", "D"]
    assert when(scope.stats("G")) == ("train", 2, 22)
    assert when(scope.stats("D.act")) == ("train", 6, 23)
    assert torch.equal(scope.tensor("D", "input", turn=0), for_generator)
    assert torch.equal(scope.tensor("D", "input", turn=1), real)
    assert torch.equal(scope.tensor("D", "grad", turn=1), -torch.ones(5, 2))
    assert when(scope.stats("D", turn=2)) == ("train", 4, 18)


def test_a_weight_that_no_optimizer_has_still_shows_its_latest_gradient(watch):
    scope = watch(model := mlp(), every=1)
    train(model, 5, torch.optim.SGD(model.first.parameters(), lr=0.01))
    assert when(scope.stats("last", "weight.grad")) == ("train", 4, 4)
    assert torch.equal(scope.tensor("last", "weight.grad"), model.last.weight.grad)


def test_accumulation_and_evaluation(watch):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    scope = watch(model, every=1)
    for _ in range(5):
        for _ in range(8):
            trained = model(torch.randn(3, 4))
            trained.sum().backward()
        optimizer.step()
        with torch.no_grad():
            tested = model(torch.randn(7, 4))

    assert when(scope.stats("last")) == when(scope.stats("last", "grad")) == ("train", 4, 43)
    assert when(scope.stats("last", phase="eval")) == ("eval", 5, 44)
    assert when(scope.stats("last", turn=0)) == ("train", 4, 36)
    assert torch.equal(scope.tensor("last"), trained)
    assert torch.equal(scope.tensor("last", phase="eval"), tested)


def test_an_agent_with_no_forward(watch):
    agent = nn.ModuleDict({"actor": mlp(), "critic": mlp(), "target": mlp().requires_grad_(False)})
    optimizer = torch.optim.SGD([p for p in agent.parameters() if p.requires_grad], lr=0.01)
    scope = watch(agent, every=1)
    for _ in range(3):
        with scope.phase("rollout"), torch.no_grad():
            actions = [agent["actor"](torch.randn(1, 4)) for _ in range(10)]
        states = torch.randn(10, 4)
        with torch.no_grad():
            goal = agent["target"](states)
        (agent["actor"](states) * (agent["critic"](states) - goal)).sum().backward()
        optimizer.step()

    assert "model" not in scope.taps
    assert when(scope.stats("actor.act", phase="rollout")) == ("rollout", 2, 35)
    assert when(scope.stats("target.act")) == ("eval", 2, 36)
    assert when(scope.stats("actor.act")) == ("train", 2, 37)
    assert when(scope.stats("critic.act", "grad")) == ("train", 2, 38)
    assert torch.equal(scope.tensor("actor", phase="rollout"), actions[-1])


def test_a_call_of_forward_is_one_pass(watch):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scope = watch(model, every=1)
    train(model, 2, optimizer)
    train(model.forward, 3, optimizer)
    assert when(scope.stats("first")) == when(scope.stats("last", "grad")) == ("train", 4, 4)


def test_only_the_owning_optimizer_counts_and_only_once_a_step(watch):
    class Clipped(torch.optim.SGD):
        def step(self):
            super().step()

    model = mlp()
    scope = watch(model, every=1)
    train(mlp(), 5)
    train(model, 4, Clipped(model.parameters(), lr=0.01))
    assert scope.stats("last").step == 3


def test_steps_count_on_from_set_step(watch):
    model = mlp()
    scope = watch(model, every=1)
    scope.set_step(5000)
    train(model, 2)
    assert when(scope.stats("last")) == ("train", 5001, 1)


def test_every_counts_steps_or_with_no_optimizer_passes(watch):
    model = mlp()
    scope = watch(model, every=10)
    with torch.no_grad():
        for _ in range(17):
            model(torch.ones(4))
    assert scope.stats("last").pass_index == 10
    train(model, 28)
    assert scope.stats("last").step == 20


def test_every_keeps_evaluation_fresh_between_nth_steps(watch):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scope = watch(model, every=10)
    for _ in range(5):
        train(model, 7, optimizer)
        with torch.no_grad():
            model(torch.ones(4))
    assert scope.stats("last", phase="eval").step == 35
