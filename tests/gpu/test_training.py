"""Watching a model on a GPU. tests/cuda/test_rehearsal.py runs these on the stand-in too."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from actiscope.run import cuda_driver
from actiscope.run.gpu_ring import GpuRing
from tests.gpu.viewing import Onlooker
from tests.support import assert_describes

ROUTES = ["interop", "cpu"]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e5m2]


def network(gpu):
    layers = nn.Linear(64, 512), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(512, 10)
    return nn.Sequential(*layers).to(gpu.device)


def stepper(model, gpu, rows=256):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    def step():
        optimizer.zero_grad()
        model(torch.randn(rows, 64, device=gpu.device)).square().mean().backward()
        optimizer.step()

    return step


def witness(module):
    """An independent hook's copies of the latest output and its gradient."""
    seen = {}

    def hook(_module, _args, output):
        seen["output"] = output.detach().clone()
        if output.requires_grad:
            output.register_hook(lambda gradient: seen.update(grad=gradient.clone()))

    module.register_forward_hook(hook)
    return seen


@pytest.mark.parametrize("route", ROUTES)
def test_a_watched_model_trains_as_its_twin_does(gpu, watch, route):
    model = network(gpu)
    twin = copy.deepcopy(model)
    onlooker = Onlooker(watch(model, renderer=route, memory=gpu.memory), "0", "grad")
    afterwards = []
    for each in (model, twin):
        torch.manual_seed(1)
        step = stepper(each, gpu)
        for _ in range(20):
            step()
            onlooker.look()
        afterwards.append([*each.parameters(), torch.rand(9, device=gpu.device)])
    assert onlooker.on_gpu == (route == "interop")
    assert all(map(torch.equal, *afterwards))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("memory", ["1MB", "16MB"], ids=["peaks", "whole"])
def test_no_hook_waits_for_the_gpu(gpu, watch, route, memory):
    model = network(gpu)
    step, seen = stepper(model, gpu), witness(model[0])
    scope = watch(model, renderer=route, memory=memory)
    onlooker = Onlooker(scope, "0")
    with scope.capture("3"):
        for _ in range(3):  # CUDA may wait while it loads a kernel for the first time
            step()
            onlooker.look()
    with scope.capture("3") as run, gpu.busy(), gpu.no_sync():
        step()
    assert onlooker.snapshot.info.pass_index == 3
    assert onlooker.on_gpu == (route == "interop")
    assert_describes(scope.stats("0"), seen["output"].cpu())
    assert_describes(scope.stats("0", "grad"), seen["grad"].cpu())
    assert_describes(scope.stats("3"), run["3"][0])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["output", "grad"])
def test_the_ring_is_exact_on_side_streams_and_under_load(gpu, watch, route, kind):
    model = network(gpu)
    step, seen = stepper(model, gpu), witness(model[0])
    scope = watch(model, renderer=route, memory=gpu.memory, every=1000)
    onlooker = Onlooker(scope, "0", kind)
    step()
    for number in range(1, 15):
        onlooker.look()
        with gpu.side_stream():
            step()
            # These take the memory that the step has just freed.
            for _ in range(8):
                torch.full((256, 512), math.nan, device=gpu.device)
        assert (onlooker.snapshot.info.pass_index, onlooker.on_gpu) == (
            number,
            route == "interop",
        )
        assert torch.equal(scope.tensor("0", kind), seen[kind].cpu())


@pytest.mark.parametrize(
    "dtype", [*FLOATS, torch.int64, torch.uint8, torch.bool, torch.complex64], ids=str
)
def test_statistics_match_numpy(gpu, watch, dtype):
    values = (torch.randn(3, 1200, 1201) * 30).clamp(min=-40)
    values[0, :5] = 0
    if dtype.is_floating_point:
        values[2, 7, 1:4] = torch.tensor([math.nan, math.inf, -math.inf])
    tensor = (values if dtype.is_signed else values.abs()).to(dtype)
    model = nn.Identity()
    scope = watch(model, memory="4MB")
    model(tensor.to(gpu.device)[:, 1:].mT)
    assert_describes(scope.stats("model"), tensor[:, 1:])
    assert scope.screenshot()[100:500, 100:800].std() > 0


def test_a_gpu_that_is_far_behind_loses_values_but_not_statistics(gpu, watch):
    model = nn.Identity()
    scope = watch(model, memory="1MB", every=1)
    batches = [torch.full((100, 100), float(number), device=gpu.device) for number in range(20)]
    model(torch.zeros(500, 100, device=gpu.device))
    with gpu.busy():
        for batch in batches:
            model(batch)
    stats, shown = scope.stats("model"), Onlooker(scope).snapshot
    assert (stats.pass_index, stats.mean) == (20, 19)
    assert stats.note == f"tensor() gives the values from pass {shown.info.pass_index}"
    assert 1 < shown.info.pass_index < 20
    assert shown.stats.mean == shown.info.pass_index - 1


def test_nothing_goes_into_a_cuda_graph_or_breaks_it(gpu, watch):
    model, batch = network(gpu).eval(), torch.randn(8, 64, device=gpu.device)
    scope, outputs = watch(model), []

    def work():
        outputs.extend(model(batch) for _ in range(5))
        # As the self-test's thread may do at any moment.
        with ThreadPoolExecutor() as elsewhere:
            outputs.insert(0, elsewhere.submit(GpuRing, cuda_driver.gpus()[0], 1024).result())

    with torch.no_grad():
        with gpu.side_stream():
            expected = model(batch)
        replay = gpu.graphed(work)
    replay()
    outputs[0].close()
    assert torch.equal(outputs[-1], expected)
    assert scope.stats("3").pass_index == 0
    assert torch.equal(scope.tensor("3"), expected.cpu())


@pytest.mark.parametrize("rows", [5, 500], ids=["staged", "too large to stage"])
def test_capture_keeps_every_pass_whole(gpu, watch, rows):
    model, batches = nn.Identity(), torch.randn(3, 400, rows).bfloat16().mT
    scope = watch(model, memory="1MB")
    with scope.capture("model") as run:
        for batch in batches.to(gpu.device):
            model(batch)
    assert torch.equal(torch.stack(run["model"]), batches)
    assert rows > 5 or not run["model"][0].is_pinned()


def test_between_strides_a_nan_in_the_output_is_still_found(gpu, watch):
    model = nn.Identity()
    scope = watch(model, every=1000)
    for value in (1, 1, math.nan):
        model(torch.tensor([1.0, value], device=gpu.device))
    assert [(each.kind, each.step) for each in scope.findings] == [("nonfinite", 2)]


@pytest.mark.parametrize("route", ROUTES)
def test_attention_a_reduction_and_a_probe_do_not_wait_for_the_gpu(gpu, watch, route):
    class Attention(nn.Linear):
        def forward(self, x):
            heads = super().forward(x).view(4, -1, 8, 64).transpose(1, 2)
            self.heads = [heads.detach()]
            return nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    model = Attention(64, 512).to(gpu.device)
    scope, x = watch(model, renderer=route, memory="4MB"), torch.randn(8, 64).to(gpu.device)
    onlooker, step = Onlooker(scope), stepper(model, gpu)
    scope.probe("fixed", lambda: model(x), every=1)
    step()
    scope.select("model", "attention", axes={"batch": "mean", "head": 3})
    step()  # CUDA may wait while it loads a kernel for the first time
    onlooker.look()
    with gpu.no_sync():
        step()
    hover = onlooker.frame((120, 170))[1]["hover"]
    _, head, query, key = hover["index"][1:-1].split(", ")
    heads = model.heads[0].cpu().double()[:, int(head), : int(query) + 1]
    expected = (heads @ heads.mT / 8).softmax(-1)[:, -1, int(key)].mean()
    assert float(hover["value"]) == pytest.approx(expected.item(), rel=1e-2)
    assert scope.stats("model", phase="fixed").step == 3
