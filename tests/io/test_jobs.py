"""Under real torchrun, with gloo."""

import re

import pytest

import actiscope
from actiscope.io import discovery
from tests.browser.jupyter import free_port
from tests.io.launching import JOB, SECRET, banner, press, reporting_ranks, stream, torchrun
from tests.support import eventually, renderers

pytestmark = pytest.mark.slow


def assert_finds_the_nan(scope, launchers):
    assert scope.first_nonfinite_ranks == []
    launchers[0].tell("plant")
    eventually(lambda: "more had it later" in banner(scope))
    step = re.search(r"planted in step (\d+)", "".join(each.output for each in launchers))[1]
    assert scope.first_nonfinite_ranks == [1]
    assert banner(scope).startswith(f"Rank 1 had NaN or Inf first, in step {int(step):,}")
    scope.rank = 1
    assert min(each.step for each in scope.findings if each.kind == "nonfinite") == int(step)
    # Rank 0's own batch and backward were sound: it got the NaN with the averaged gradients.
    scope.rank = 0
    (received,) = [e for e in scope.findings if e.kind == "nonfinite" and e.tensor.endswith("grad")]
    assert "It began on another rank, or in backward" in received.message
    assert received.advice.startswith("Ranks share their gradients")


def assert_ends_cleanly(launchers, stages, ranks):
    for each in launchers:
        assert each.wait() == 0
    output = "".join(each.output for each in launchers)
    # A second launcher may complain that the first has already gone.
    output = re.sub(r"(?m)^.*torch/distributed/elastic/agent/.*$", "", output)
    assert re.findall(r"equal (\w+)", output) == ["True"] * stages * ranks
    assert set(re.findall(r"problem: (\w{4})", output)) == {"None"}
    assert not re.search(r"c10d|actiscope:|Traceback", output)


@pytest.mark.parametrize("kind", ["ddp", "fsdp"])
def test_attach_switch_rank_and_find_a_nan(launch, kind):
    job = launch(*torchrun(free_port(), 2), JOB, kind, "probe", "all", "first", "nan")
    job.says("training all")
    assert len(discovery.find()[0]) == 1
    with actiscope.attach(job.pid) as scope:
        stream(scope)
        assert scope.taps == ["up", "act", "down", "model"]
        eventually(lambda: scope.ranks == [0, 1])
        for rank in (1, 0, 1):
            scope.rank = rank
            assert scope.tensor("model", "input")[0, 0] == 10 + rank
            scope.select("act")
            step = scope.stats("act").step
            eventually(lambda: scope.stats("act").step > step + 5)  # noqa: B023
            assert scope._viewer.showing()[0].notes == (f"rank {rank}",)
        gradient = scope.stats("up", "weight.grad")
        if kind == "fsdp":
            assert (gradient.shape, gradient.note) == ((12, 8), "a shard of 24 × 8, along axis 0")
        else:
            assert (gradient.shape, gradient.note) == ((24, 8), None)
        assert not [each for each in scope.findings if each.level == "warning"]
        assert not [each for pid in scope._source.client.run.pids for each in renderers(pid)]
        job.tell("all")
        eventually(lambda: not scope.is_running)
        assert scope.tensor("model", "input")[0, 0] == 11

    job.says("training first")
    with actiscope.attach(job.pid) as scope:
        stream(scope)
        assert (scope.ranks, scope.stats("down").shape) == ([0], (5, 6))
        job.tell("first")

    job.says("training nan")
    with actiscope.attach(job.pid) as scope:
        assert_finds_the_nan(scope, [job])
        job.tell("nan")
    assert_ends_cleanly([job], stages=3, ranks=2)


def test_tensor_parallel_shards_are_labelled(launch):
    job = launch(*torchrun(free_port(), 2), JOB, "tp", "probe", "all", "first")
    job.says("training all")
    with actiscope.attach(job.pid, rank=1) as scope:
        stream(scope)
        notes = {kind: scope.stats("up", kind).note for kind in ("output", "weight")}
        assert notes == {
            "output": "a shard of 5 × 24, along axis 1",
            "weight": "a shard of 24 × 8, along axis 0",
        }
        assert scope.stats("down").note == "this rank's term of a sum over the ranks"
        assert scope.stats("down", "bias").note is None
        assert not [each for each in scope.findings if each.level == "warning"]
        job.tell("all")
    job.says("training first")
    job.tell("first")
    assert_ends_cleanly([job], stages=3, ranks=2)


def test_a_breakpoint_on_another_rank_is_shown_and_warns_of_the_timeout(launch):
    job = launch(*torchrun(free_port(), 2), JOB, "ddp", "break")
    job.says("training break")
    with actiscope.attach(job.pid) as scope:
        stream(scope)
        for _ in range(3):  # by the last, rank 1 knows that someone could resume it
            before = scope._source.ranks.latest.get(1)
            eventually(lambda: scope._source.ranks.latest.get(1) is not before)  # noqa: B023
        job.tell("plant")
        breaks = scope._source.data.breaks
        eventually(lambda: breaks.halt)
        assert (scope.rank, scope.first_nonfinite_ranks) == (1, [1])
        assert "their timeout is running" in banner(scope)
        assert scope.tensor("model", "input")[2, 3].isnan()
        scope.rank = 0
        assert "Rank 1 paused, and the job's timeout is running" in banner(scope)
        scope.rank = 1
        job.tell("break")
        for rank in (1, 0):  # which then gets the NaN with the gradients
            eventually(lambda: scope.rank == rank and breaks.halt)  # noqa: B023
            press(scope, "resume")
        assert job.wait() == 0
    assert "rank 1: Stopped at layer up" in job.output


def test_a_nan_in_the_last_step_is_heard_of(launch):
    job = launch(*torchrun(free_port(), 2), JOB, "ddp", "end")
    job.says("training end")
    with actiscope.attach(job.pid) as scope:
        eventually(lambda: reporting_ranks(scope) == [0, 1])
        job.tell("plant")
        eventually(lambda: not scope.is_running)
        assert (scope.first_nonfinite_ranks, scope.ranks) == ([1], [0, 1])
    assert job.wait() == 0


OWN_STORE = """
import os, sys, time, torch, torch.distributed as dist, actiscope
rank, *ports = map(int, sys.argv[1:])
if rank == 0:
    actiscope.watch(other := torch.nn.Sequential(torch.nn.ReLU()))
actiscope.watch(model := torch.nn.Sequential(torch.nn.Identity(), torch.nn.Identity()))
if rank == 0:
    actiscope.watch(model)
model(torch.full((2, 2), float(rank)))
for port in ports:
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    print("at", port)
    while not os.path.exists(str(port)):
        time.sleep(0.02)
    time.sleep(1.5 * rank)
    actiscope.watch(late := torch.nn.Tanh()).close()
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("by_store", [False, True])
def test_a_store_of_rank_0s_may_end_and_begin_again(launch, by_store):
    """Rank 0 also watches another model, and watches the common one twice."""
    ports = free_port(), free_port()
    apart = {"ACTISCOPE_RUNS": str(discovery.folder() / "apart")} if by_store else {}
    secret = {"ACTISCOPE_SECRET": SECRET} if by_store else {}
    ranks = [
        launch("-c", OWN_STORE, 0, *ports, **secret),
        launch("-c", OWN_STORE, 1, *ports, **secret, **apart),
    ]
    for port in ports:
        ranks[1].says(f"at {port}")
        ranks[0].says(f"at {port}")
        with actiscope.attach(ranks[0].pid, rank=1) as scope:
            assert scope.stats("0").max == 1
        ranks[0].tell(str(port))
    for each in ranks:
        assert each.wait() == 0
        assert not re.search(r"c10d|actiscope|Traceback", each.output)


def test_ranks_that_meet_by_a_file_are_one_run_too(launch, tmp_path):
    script = OWN_STORE.replace('f"tcp://127.0.0.1:{port}"', repr(f"file://{tmp_path}/store"))
    ranks = [launch("-c", script, rank, 1) for rank in range(2)]
    for each in ranks:
        each.says("at 1")
    with actiscope.attach(ranks[0].pid, rank=1) as scope:
        assert (scope.ranks, scope.stats("0").max) == ([0, 1], 1)
