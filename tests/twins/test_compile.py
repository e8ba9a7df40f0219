"""torch.compile: unseen by default, and seen through with compiled=True."""

import copy
import io
import pickle
import shutil
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import actiscope
from tests.support import BOTH_SCHEDULES, hook_count, script
from tests.twins.oracle import Oracle, assert_holds, assert_same
from tests.twins.zoo import ZOO
from tests.widget import first_update

pytestmark = pytest.mark.slow


class Pair(NamedTuple):
    sum: torch.Tensor
    gate: torch.Tensor


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 4)
        self.squash = nn.Tanh()

    def forward(self, x):
        gate = self.squash(self.down(self.act(self.up(x))))
        return Pair(self.squash(x) + actiscope.tap(2 * gate, "doubled"), gate)


class Net(nn.Module):
    def __init__(self, run=lambda block, x: block(x)):
        super().__init__()
        self.stem, self.blocks = nn.Linear(4, 4), nn.ModuleList([Block(), Block()])
        self.unused, self.head, self.run = nn.Linear(1, 1), nn.Linear(4, 2), run

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = self.run(block, x)[0]
        return self.head(x)


def whole(model, **options):
    return torch.compile(model, fullgraph=True, **options)


def in_place(model, **options):
    model.compile(fullgraph=True, **options)
    return model


def inside_a_function(model, **options):
    return torch.compile(lambda x: model(x), fullgraph=True, **options)


def by_block(model, **options):
    for block in model.blocks:
        block.compile(fullgraph=True, **options)
    return model


REGION = torch.compiler.nested_compile_region(lambda model, x: model(x))
WAYS = [whole, in_place, inside_a_function, by_block]


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def fit(model, call, before_pass=lambda: None, update=None):
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    update = update(optimizer) if update else optimizer.step
    for _ in range(3):
        before_pass()
        optimizer.zero_grad()
        call(torch.randn(2, 3, 4)).square().mean().backward()
        update()
    return model.state_dict(), torch.get_rng_state()


def eager_truth(model):
    twin = copy.deepcopy(model)
    with Oracle(twin) as oracle:
        fit(twin, twin, oracle.new_pass)
    return oracle.tensors


def assert_near(scope, tensors):
    assert len(tensors) > 20
    for address, expected in tensors.items():
        torch.testing.assert_close(scope.tensor(*address), expected)


def weights_in(tensors):
    return {at: each for at, each in tensors.items() if at[1] not in ("output", "grad")}


@pytest.mark.parametrize("first", ["compile", "watch"])
@pytest.mark.parametrize("way", WAYS)
@BOTH_SCHEDULES
def test_by_default_the_same_graphs_run_and_weights_are_shown(watch, way, first, schedule):
    model = Net()
    truth, twin = eager_truth(model), copy.deepcopy(model)
    theirs, ours = (CompileCounterWithBackend("aot_eager") for _ in range(2))
    expected = fit(twin, way(twin, backend=theirs))
    torch.compiler.reset()

    if first == "watch":
        scope = watch(model, **schedule)
    call = way(model, backend=ours)
    if first == "compile":
        call(torch.zeros(2, 3, 4))
        scope = watch(model, **schedule)
    assert_same(fit(model, call), expected)

    assert (ours.frame_count, ours.op_count) == (theirs.frame_count, theirs.op_count)
    if "every" in schedule:
        outside = ("stem", "head") if way is by_block else ()
        uncompiled = {at: each for at, each in truth.items() if at[0] in outside}
        assert_holds(scope, weights_in(truth) | uncompiled)
    assert "compiled=True" in first_update(scope)["problem"]
    with pytest.raises(LookupError, match="compiled=True"):
        scope.stats("blocks.1.act")
    assert scope.screenshot().std() > 0
    scope.close()
    call(torch.zeros(2, 3, 4))
    assert ours.frame_count == theirs.frame_count


@pytest.mark.parametrize("first", ["compile", "watch"])
@pytest.mark.parametrize("make", [Net, lambda: nn.Sequential(nn.Linear(4, 4), nn.Tanh())])
def test_by_default_the_models_input_and_output_are_seen(watch, make, first):
    model, counter = make(), CompileCounterWithBackend("aot_eager")
    truth = eager_truth(model)
    scope = watch(model) if first == "watch" else None
    call = whole(model, backend=counter)
    scope = scope or watch(model)
    fit(model, call)
    assert counter.frame_count == 1
    assert list(scope.history("model")["step"][-2:]) == [1, 2]
    assert_same(scope.tensor("model"), truth["head" if make is Net else "1", "output"])
    assert "inside torch.compile" in scope.coverage

    call(torch.full((2, 3, 4), torch.nan)).sum().backward()
    assert [(each.step, each.figures["origin"]) for each in scope.findings] == [(3, "batch")]
    scope.close()
    assert hook_count(call) == 0


@pytest.mark.parametrize("compiled", [False, True])
@BOTH_SCHEDULES
def test_a_compiled_optimizer_compiles_as_it_would_unwatched(watch, compiled, schedule):
    model = Net()
    twin = copy.deepcopy(model)
    theirs, ours = (CompileCounterWithBackend("eager") for _ in range(2))
    expected = fit(twin, twin, update=lambda o: torch.compile(lambda: o.step(), backend=theirs))
    torch.compiler.reset()
    scope = watch(model, **schedule, compiled=compiled)
    found = fit(model, model, update=lambda o: torch.compile(lambda: o.step(), backend=ours))
    assert_same(found, expected)
    assert (ours.frame_count, ours.op_count) == (theirs.frame_count, theirs.op_count)
    if "every" in schedule:
        assert scope.stats("head").step == 2
        assert_same(scope.tensor("head", "weight.grad"), twin.head.weight.grad)


@pytest.mark.parametrize("compiled", [False, True])
@BOTH_SCHEDULES
def test_a_whole_step_compiled_still_shows_weights_and_their_gradients(watch, compiled, schedule):
    def run(model, backend):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        @torch.compile(backend=backend)
        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        torch.manual_seed(1)
        for _ in range(3):
            step(torch.randn(2, 3, 4))

    model = Net()
    truth, twin = eager_truth(model), copy.deepcopy(model)
    theirs, ours = (CompileCounterWithBackend("aot_eager") for _ in range(2))
    run(twin, theirs)
    torch.compiler.reset()
    scope = watch(model, **schedule, compiled=compiled)
    run(model, ours)
    assert_same(model.state_dict(), twin.state_dict())
    assert ours.frame_count == theirs.frame_count
    if "every" in schedule:
        assert_near(scope, truth if compiled else weights_in(truth))
        assert scope.stats("head", "weight.grad").step == 2


@pytest.mark.parametrize(
    ("way", "backend"), [*((way, "aot_eager") for way in WAYS), (inside_a_function, "eager")]
)
def test_compiled_true_sees_all_that_eager_hooks_do_in_one_graph(watch, way, backend):
    model, counter = Net(), CompileCounterWithBackend(backend)
    truth, twin = eager_truth(model), copy.deepcopy(model)
    call = way(model, backend=counter)
    call(torch.zeros(2, 3, 4))
    scope = watch(model, every=1, compiled=True)
    assert_same(fit(model, call), fit(twin, twin))

    assert counter.frame_count == 2  # before watch(), and after
    assert_holds(scope, truth)
    assert_same(scope.tensor("blocks.1.gate"), truth["blocks.1.squash", "output"])
    assert_same(scope.tensor("doubled#2"), 2 * truth["blocks.1.squash", "output"])
    assert_same(scope.tensor("doubled#2", "grad"), truth["blocks.1", "grad"])
    assert_same(scope.tensor("blocks.0.act", "input"), truth["blocks.0.up", "output"])
    assert_same(scope.tensor("blocks.0.up", "grad").ne(0), truth["blocks.0.act", "output"].ne(0))
    assert (scope.stats("model").pass_index, scope.stats("blocks.0.up").step) == (2, 2)
    assert first_update(scope)["problem"] is None

    with torch.no_grad():
        output = call(torch.ones(2, 3, 4))
    assert_same(scope.tensor("head", phase="eval"), output)
    scope.close()
    assert hook_count(model) == 0
    with torch.no_grad():
        assert_same(call(torch.ones(2, 3, 4)), output)


@pytest.mark.parametrize(
    ("way", "reentrant"), [(whole, False), (by_block, False), (by_block, True)]
)
def test_compiled_true_with_checkpoints(watch, way, reentrant):
    model = Net(lambda block, x: checkpoint(block, x, use_reentrant=reentrant))
    twin = copy.deepcopy(model)
    twin.run = lambda block, x: block(x)
    truth = eager_truth(twin)
    scope = watch(model, every=1, compiled=True)
    assert_same(fit(model, way(model, backend="aot_eager")), fit(twin, twin))
    assert_holds(scope, truth)


def test_compiled_true_across_a_graph_break(watch):
    def broken(block, x):
        torch._dynamo.graph_break()
        return block(x)

    model = Net(broken)
    truth = eager_truth(model)
    scope = watch(model, every=1, compiled=True)
    fit(model, torch.compile(lambda x: model(x), backend="aot_eager"))
    assert_holds(scope, truth)
    assert scope.stats("model").pass_index == 2


def test_compiled_true_shows_a_visualization_hook(watch):
    model = nn.Sequential(nn.Linear(4, 2), actiscope.VisualizationHook("mine"))
    scope = watch(model, compiled=True)
    assert_same(whole(model, backend="aot_eager")(torch.ones(3, 4)), scope.tensor("mine"))


@pytest.mark.parametrize(
    "use",
    [
        lambda model, x: torch.vmap(lambda y: model(y))(x),
        lambda model, x: torch.cond(x.sum() > 0, lambda y: model(y), lambda y: -model(y), (x,)),
        lambda model, x: REGION(model, x) + REGION(model, 2 * x),
    ],
    ids=["vmap", "cond", "region"],
)
def test_compiled_true_stays_out_of_what_cannot_take_it(watch, use):
    def run(model):
        torch.compiler.reset()
        return fit(model, whole(lambda x: use(model, x), backend="aot_eager"))

    model = nn.Sequential(nn.Linear(4, 2), nn.Tanh())
    expected = run(copy.deepcopy(model))
    scope = watch(model, every=1, compiled=True)
    assert_same(run(model), expected)
    with pytest.raises(LookupError, match="compiled=True cannot see into"):
        scope.stats("0")


def test_compiled_true_with_a_checkpoint_that_begins_the_graph(watch):
    model = Net()
    truth = eager_truth(model)
    scope = watch(model, every=1, compiled=True)
    fit(model, whole(lambda x: checkpoint(model, x, use_reentrant=False), backend="aot_eager"))
    assert_holds(scope, truth)


def test_compiled_true_beside_an_unwatched_copy_that_is_compiled_first(watch):
    model, x = Net(), torch.randn(3, 4)
    teacher = whole(copy.deepcopy(model), backend="eager")
    scope = watch(model, compiled=True)
    teacher(2 * x)
    assert_same(whole(model, backend="eager")(x), scope.tensor("head"))
    scope.close()
    assert torch._dynamo.config.skip_nnmodule_hook_guards


@BOTH_SCHEDULES
def test_an_eager_run_does_not_blame_the_compiler(watch, schedule):
    torch._dynamo.utils.counters.clear()
    model = nn.ModuleDict({"table": nn.Embedding(3, 4), "layer": nn.Linear(4, 2)})
    scope = watch(model, **schedule)
    fit(model, lambda _: model["layer"](model["table"].weight))
    assert first_update(scope)["problem"] is None


def test_each_gradient_finds_its_own_pass(watch):
    model = Net()
    scope, call = watch(model, compiled=True), whole(model, backend="aot_eager")
    first, second = call(torch.randn(3, 4)), call(torch.randn(3, 4))
    (2 * first + 3 * second).sum().backward()
    assert [scope.stats("head", "grad", turn=turn).mean for turn in (0, 1)] == [2, 3]


def test_compiled_true_on_a_transformer(watch):
    subject = ZOO["llama"]()
    subject.model.config.use_cache = False  # which torch 2.8 cannot compile
    twin, batch = copy.deepcopy(subject.model), subject.batch()
    with Oracle(twin) as oracle:
        subject.loss(twin, batch).backward()
    scope = watch(subject.model, compiled=True)
    subject.loss(whole(subject.model, backend="aot_eager"), batch).backward()
    assert_near(scope, oracle.tensors)


@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler: apt-get install g++")
def test_compiled_true_under_inductor(watch):
    model = Net()
    truth = eager_truth(model)
    scope = watch(model, every=1, compiled=True)
    fit(model, whole(model))
    assert_near(scope, truth)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@BOTH_SCHEDULES
def test_compiled_true_leaves_no_trace_in_copies_scripts_or_exports(watch, schedule):
    model, x = nn.Sequential(nn.Linear(4, 2), nn.Tanh()), torch.randn(3, 4)
    # torch 2.8 cannot export its own modules strictly if they have any hook.
    stricts = (False,) if torch.__version__ < "2.9" else (False, True)

    def products():
        exports = [torch.export.export(model, (x,), strict=strict) for strict in stricts]
        graphs = [each.graph_module.code for each in exports]
        return graphs, script(model).code, pickle.loads(pickle.dumps(model))(x).tolist()

    before = products()
    watch(model, compiled=True, **schedule)
    assert products() == before
    torch.save(model, file := io.BytesIO())
    assert b"actiscope" not in file.getvalue()
