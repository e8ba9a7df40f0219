"""The functions besides `watch`, given a model on a real GPU."""

import copy

import pytest
import torch
from torch import nn

import actiscope
from tests.gpu.test_training import network, stepper, witness
from tests.support import assert_describes
from tests.twins.oracle import assert_same
from tests.wiring.models import padded

ZOO = pytest.importorskip("tests.twins.zoo", reason="it needs timm and transformers").ZOO


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert", "t5", "resnet", "convnext", "vit"])
def test_check_gives_the_results_that_it_gives_on_the_cpu(gpu, name):
    subject = ZOO[name]()
    x = subject.batch()
    given = {} if x.is_floating_point() else {"attention_mask": padded((8, 5))[1], "labels": x}
    expected = actiscope.check(subject.model, x, **given).results
    model, given = subject.model.cuda(), {key: each.cuda() for key, each in given.items()}
    before = copy.deepcopy(model.state_dict()), torch.cuda.get_rng_state()
    result = actiscope.check(model, x.cuda(), **given)
    assert result.results == expected, result
    assert_same((model.state_dict(), torch.cuda.get_rng_state()), before)


def test_check_finds_mixed_samples(gpu):
    model = nn.Sequential(nn.Linear(6, 4), nn.Softmax(0), nn.Linear(4, 2)).cuda()
    assert actiscope.check(model, torch.randn(8, 6).cuda()).results["samples"] == "failed"


def test_compare_finds_the_changed_layer_across_devices(gpu):
    model = network(gpu).eval()
    other = copy.deepcopy(model).cpu()
    nn.init.normal_(other[3].weight)
    assert actiscope.compare(model, other, torch.randn(8, 64)).first.tap == "3"


def test_inspect_and_show_read_tensors_on_the_gpu(gpu):
    model = network(gpu)
    report = actiscope.inspect(model)
    assert torch.equal(report.tensor("3.weight").cpu(), model[3].weight.cpu())
    with actiscope.show(model[0].weight) as ours, actiscope.show(model[0].weight.cpu()) as expected:
        assert (ours.screenshot()[100:500] == expected.screenshot()[100:500]).all()


@pytest.mark.parametrize("route", ["interop", "gpu", "cpu"])
def test_a_recording_has_the_last_step(gpu, watch, tmp_path, route):
    model = network(gpu)
    step, seen = stepper(model, gpu), witness(model[0])
    with watch(model, renderer=route, record=tmp_path / "run.actiscope") as scope:
        for _ in range(5):
            step()
        assert scope.screenshot()[100:500, 100:800].std() > 0
    with actiscope.open(tmp_path / "run.actiscope") as recording:
        assert len(recording.history("loss")["value"]) == 5
        assert_describes(recording.stats("0"), seen["output"].cpu())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_layers_inside_a_compiled_model_are_measured_at_every_step(gpu, watch, mode):
    torch.compiler.reset()
    model = network(gpu)
    scope, compiled = watch(model, compiled=True, every=None), torch.compile(model, mode=mode)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(14):
        x = torch.randn(256, 64, device="cuda")
        expected = nn.functional.linear(x, model[0].weight, model[0].bias).std().item()
        optimizer.zero_grad()
        compiled(x).square().mean().backward()
        optimizer.step()
        stats = scope.stats("0")
        assert (stats.step, stats.std) == (step, pytest.approx(expected, rel=1e-4))


def test_a_run_that_fits_unwatched_fits_when_watched(gpu, watch):
    """The GPU is full but for a tenth more than the unwatched step needs."""
    model = nn.Sequential(nn.Linear(64, 4096), nn.GELU(), nn.Linear(4096, 4096)).cuda()
    step = stepper(model, gpu, rows=16_384)
    step()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    step()
    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction(1.1 * torch.cuda.max_memory_reserved() / total)
    try:
        scope = watch(model, every=None)
        for _ in range(12):
            step()
        assert scope.stats("1").step == 11
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
