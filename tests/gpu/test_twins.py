"""Real architectures and the loops that people run on a GPU, against an unwatched twin."""

import copy
import functools
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn

from actiscope.capture import kernels
from tests.gpu.test_training import witness
from tests.internals import sample_only_first_passes
from tests.support import assert_describes
from tests.twins.loops import LOOPS
from tests.twins.oracle import assert_same

ZOO = pytest.importorskip("tests.twins.zoo", reason="it needs timm and transformers").ZOO

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _repeatable(gpu, monkeypatch):
    """Two unwatched runs on a GPU are equal only with torch's deterministic algorithms."""
    gpu.load_kernel()
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)
    assert kernels.problem is None


def outcome(loop, model, subject):
    torch.manual_seed(1)
    with torch.device("cuda"):
        losses = [LOOPS[loop](subject._replace(model=model)) for _ in range(2)]
    return losses, model.state_dict(), torch.cuda.get_rng_state()


@pytest.mark.parametrize("name", ZOO)
def test_an_architecture_trains_as_its_twin_does(watch, monkeypatch, name):
    sample_only_first_passes(monkeypatch)
    subject = ZOO[name]()
    for loop in ("plain", "accumulated", "checkpointed", "reentrant", "inferred"):
        model, twin = (copy.deepcopy(subject.model).cuda() for _ in range(2))
        with watch(model, every=None) as scope:
            assert_same(outcome(loop, model, subject), outcome(loop, twin, subject))
            assert [str(each) for each in scope.findings if each.kind == "nonfinite"] == []


class Mixed(nn.Module):
    """Has layers that run in cuDNN and in a fused attention kernel."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16)
        self.relu, self.lstm = nn.ReLU(inplace=True), nn.LSTM(16, 64, batch_first=True)
        self.qkv, self.drop, self.head = nn.Linear(64, 192), nn.Dropout(0.1), nn.Linear(64, 10)

    def forward(self, x):
        x = self.relu(self.norm(self.conv(x))).flatten(2).mT
        x = self.lstm(x)[0] if self.lstm else x.repeat(1, 1, 4)
        heads = self.qkv(x).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        x = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        return self.head(self.drop(x.transpose(1, 2).flatten(2)).mean(1))


def twins(*, has_lstm=True):
    model = Mixed().to("cuda", memory_format=torch.channels_last)
    if not has_lstm:
        model.lstm = None
    return model, copy.deepcopy(model)


def train(model, steps=14, dtype=torch.bfloat16, **options):
    torch.manual_seed(1)
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    # The scale starts too high, so the first updates are skipped, as in a real run.
    scaler, losses = torch.GradScaler("cuda", 2.0**22, enabled=dtype == torch.float16), []
    for _ in range(steps):
        images = torch.randn(8, 3, 8, 8, device="cuda").to(memory_format=torch.channels_last)
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype):
            loss = nn.functional.cross_entropy(model(images), torch.arange(8, device="cuda"))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.detach().clone())
    return (
        losses,
        [each.detach().clone() for each in model.parameters()],
        torch.cuda.get_rng_state(),
    )


def assert_followed(scope, losses):
    """Only the last losses are compared, since a skipped update is not a step."""
    expected = [each.item() for each in losses[-6:]]
    assert scope.history("loss")["value"][-6:].tolist() == pytest.approx(expected)
    assert [str(each) for each in scope.findings if each.level == "warning"] == []


@pytest.mark.parametrize("fused", [False, True], ids=["foreach", "fused"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_mixed_precision(watch, dtype, fused):
    model, twin = twins()
    scope, seen = watch(model, every=None), witness(twin.conv)
    found = train(model, dtype=dtype, fused=fused)
    assert_same(found, train(twin, dtype=dtype, fused=fused))
    assert_followed(scope, found[0])
    assert_describes(scope.stats("conv"), seen["output"].cpu())


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model(watch, mode):
    torch.compiler.reset()
    model, twin = twins(has_lstm=False)
    expected = train(torch.compile(twin, mode=mode))
    scope = watch(model, every=None)
    assert_same(train(torch.compile(model, mode=mode)), expected)
    assert_followed(scope, expected[0])


def test_a_whole_step_in_a_cuda_graph(gpu, watch):
    """It is captured on the stream of the steps before, while those are still being analysed."""

    def replayed(model):
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
        torch.manual_seed(1)
        images = torch.randn(8, 3, 8, 8, device="cuda")

        def step():
            optimizer.zero_grad()
            model(images).square().mean().backward()
            optimizer.step()

        def slow_step():
            step()
            time.sleep(1)

        with gpu.side_stream():
            for _ in range(3):
                step()
            stream = torch.cuda.current_stream()
        replay = gpu.graphed(slow_step, stream)
        for _ in range(3):
            replay()
            torch.ones(9).pin_memory()  # which fails if the graph has one of the allocator's events
        return model.state_dict()

    model, twin = twins(has_lstm=False)
    scope = watch(model, every=None)
    assert_same(replayed(model), replayed(twin))
    assert len(scope.history("loss")["value"]) == 3


@pytest.fixture
def _process_group(tmp_path):
    dist.init_process_group("nccl", f"file://{tmp_path}/store", world_size=1, rank=0)
    yield
    dist.destroy_process_group()


@pytest.mark.usefixtures("_process_group")
@pytest.mark.parametrize("kind", ["DDP", "FSDP", "fully_shard"])
def test_a_distributed_model_with_one_rank(watch, kind):
    from torch.distributed import fsdp

    wrap = {
        "DDP": nn.parallel.DistributedDataParallel,
        "FSDP": functools.partial(fsdp.FullyShardedDataParallel, use_orig_params=True),
        "fully_shard": fsdp.fully_shard,
    }[kind]
    model, twin = (
        wrap(each.to(memory_format=torch.contiguous_format)) for each in twins(has_lstm=False)
    )
    scope = watch(model, every=None)
    found = train(model)
    assert_same(found[::2], train(twin)[::2])
    assert_followed(scope, found[0])
