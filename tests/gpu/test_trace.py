import numpy as np
import torch

from tests.gpu.test_training import network
from tests.graph.checks import ops, traced


def test_a_trace_keeps_nothing_on_the_gpu_and_leaves_its_generator(gpu):
    model = network(gpu).append(torch.nn.Dropout())
    x = torch.randn(8, 64, device=gpu.device, requires_grad=True)
    generator = torch.get_device_module(x.device) if x.is_cuda else torch
    state = generator.get_rng_state()
    trace = traced(model, x)
    assert torch.equal(state, generator.get_rng_state())
    (expected,) = torch.autograd.grad((output := model(x)).sum(), x, retain_graph=True)
    assert trace.tensor("input", "grad").is_cpu
    torch.testing.assert_close(trace.tensor("input", "grad"), expected.cpu())
    index = np.unravel_index(output.abs().argmax().item(), output.shape)
    found = trace.influence(ops(trace)[-1], index, by="gradient")["input"]
    np.testing.assert_allclose(found, torch.autograd.grad(output[index], x)[0].cpu(), atol=1e-3)
