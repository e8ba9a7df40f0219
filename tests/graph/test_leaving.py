"""Each case runs with a trace in the middle and without one, and must end the same."""

import pytest
import torch
from torch import nn

from tests.graph.checks import traced

HOW = {
    "argument": lambda trace, model, *args: trace(model, *args),
    "variable": lambda trace, model, *args: trace(lambda: model(*args)),
}


def written_input_with_a_history(trace):
    w = torch.randn(4, requires_grad=True)
    h = w * 1
    pending = h.sin()
    trace(nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 1)), h)
    (h + pending).sum().backward()
    return w.grad


def parameter_added_to_a_slice_of_the_data(trace):
    class Positions(nn.Linear):
        def forward(self, x):
            x += self.bias
            return super().forward(x)

    model, x = Positions(2, 2), torch.randn(9, 2)[:3]
    trace(model, x)
    model(x).sum().backward()
    return model.bias.grad


def written_data_that_backward_still_needs(trace):
    layer, x = nn.Linear(4, 1), torch.randn(3, 4)
    pending = layer(x)
    trace(nn.ReLU(inplace=True), x)
    pending.sum().backward()
    return layer.weight.grad


def cache_in_an_attribute(trace):
    class Caching(nn.Linear):
        def forward(self, x):
            self.cache[:8] = super().forward(x).tanh()
            return self.cache[:8] * 2

    model, x = Caching(4, 4), torch.randn(8, 4)
    model.cache = torch.zeros(16, 4)
    trace(model, x)
    model(x).sum().backward()
    return model.weight.grad


def recurrent_state(trace):
    cell, x = nn.GRUCell(4, 4), torch.randn(2, 4)
    h = cell(x)
    h.retain_grad()
    trace(cell, x, h)
    cell(x, h).sum().backward()
    return torch.cat([cell.weight_ih.grad, h.grad])


def state_deep_in_an_object(trace):
    cell, x = nn.GRUCell(4, 4), torch.randn(2, 4)
    h = cell(x)
    trace(lambda states: cell(x, next(states)), iter([h]))
    h.sum().backward()
    return cell.weight_ih.grad


def frozen_until_after_backward(trace):
    critic = nn.Linear(4, 1)

    def step():
        critic.weight.requires_grad_(False)
        critic.bias.requires_grad = False
        critic(torch.randn(2, 4, requires_grad=True)).sum().backward()

    trace(step)
    return torch.tensor([each.requires_grad for each in critic.parameters()])


def reshaped_in_place(trace):
    x = torch.randn(2, 3)
    trace(lambda x: x.t_().unsqueeze_(0), x)
    return x


def stepped_without_backward(trace):
    model = nn.Linear(2, 1, bias=False)
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        (model.weight.grad,) = torch.autograd.grad(model(torch.ones(2)).sum(), [model.weight])
        optimizer.step()

    trace(step)
    return torch.tensor(len(optimizer.state))


def generator_of_its_own(trace):
    generator = torch.Generator().manual_seed(0)
    trace(lambda: torch.randn(2, generator=generator))
    return torch.randn(1, generator=generator)


@pytest.mark.parametrize("how", HOW)
@pytest.mark.parametrize(
    "case",
    [
        written_input_with_a_history,
        parameter_added_to_a_slice_of_the_data,
        written_data_that_backward_still_needs,
        cache_in_an_attribute,
        recurrent_state,
        state_deep_in_an_object,
        frozen_until_after_backward,
        reshaped_in_place,
        stepped_without_backward,
        generator_of_its_own,
    ],
)
def test_what_follows_is_unchanged(case, how):
    torch.manual_seed(0)
    expected = case(lambda *_: None)
    torch.manual_seed(0)
    assert torch.equal(case(lambda *args: HOW[how](traced, *args)), expected)


@pytest.mark.parametrize("how", HOW)
def test_an_input_with_a_history_has_its_name_and_gradient(how):
    h = torch.randn(3, requires_grad=True) * 1
    trace = HOW[how](traced, lambda h: h.relu_().square(), h)
    name = {"argument": "h", "variable": "args[0]"}[how]
    assert torch.equal(trace.tensor(name), h)
    assert torch.equal(trace.tensor(name, "grad"), 2 * h.relu())
