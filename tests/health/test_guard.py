"""A flaw at any place, in any pass, is named the same way whether or not that pass is surveyed."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import actiscope


class Saboteur(nn.Module):
    value, sample, is_backward = None, 0, False

    def forward(self, x):
        made = x.tanh()
        if self.value is None:
            return made
        flaw = torch.zeros_like(made)
        flaw[self.sample, 1:3] = self.value
        if self.is_backward:
            made.register_hook(lambda gradient: gradient + flaw)
        return made * 1 if self.is_backward else made + flaw


@settings(max_examples=40)
@given(
    st.integers(0, 2),
    st.integers(0, 3),
    st.integers(0, 4),
    st.sampled_from([torch.nan, torch.inf]),
    st.booleans(),
    st.sampled_from([1, 1000]),
    st.sampled_from([torch.float32, torch.bfloat16, torch.float16]),
)
def test_the_step_module_sample_and_count(block, step, sample, value, is_backward, every, dtype):
    blocks = (nn.Sequential(nn.Linear(4, 4), nn.ReLU(True), Saboteur()) for _ in range(3))
    model = nn.Sequential(*blocks, nn.Linear(4, 2)).to(dtype)
    optimizer, culprit = torch.optim.SGD(model.parameters(), lr=0.01), model[block][2]
    culprit.sample, culprit.is_backward = sample, is_backward
    with actiscope.watch(model, guard=True, every=every, renderer="cpu") as scope:
        for now in range(step + 2):
            culprit.value = value if now >= step else None
            for _ in range(2):
                model(torch.randn(5, 4, dtype=dtype)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    (found,) = (each for each in scope.findings if each.kind == "nonfinite")
    assert (found.tap, found.step, found.index) == (f"{block}.2", step, (sample, 1))
    direction = "backward" if is_backward else "forward"
    assert (found.figures["direction"], found.figures["count"]) == (direction, 2)
